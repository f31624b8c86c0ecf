//! A dry run of the HTML parser, which builds no tree and can stop early.
//!
//! Each tag costs the parser time in proportion to the elements that are open, and only the parser
//! knows which those are: many tags close others, or open them again.

use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;

use encoding_rs::Encoding;
use html5ever::interface::{ElementFlags, NodeOrText, QuirksMode, Tracer, TreeSink};
use html5ever::tendril::StrTendril;
use html5ever::{Attribute, ParseOpts, QualName, TokenizerResult, local_name, ns, parse_document};

/// Browsers stop nesting here. An unclosed formatting element such as `<b>` counts twice.
const DEEPEST: usize = 512;
/// How much is parsed between two looks at the limits, in bytes.
const STEP: usize = 512;

/// Gives the encoding that the page declares, or says why the page is refused.
pub fn check(page: &str) -> Result<Option<&'static Encoding>, String> {
    let parser = parse_document(Counter::default(), ParseOpts::default());
    let (builder, mut declared, mut rest) = (&parser.tokenizer.sink, None, page);
    while !rest.is_empty() {
        let step;
        (step, rest) = rest.split_at(rest.ceil_char_boundary(STEP));
        parser.input_buffer.push_back(step.into());
        loop {
            match parser.tokenizer.feed(&parser.input_buffer) {
                TokenizerResult::Done => break,
                TokenizerResult::Script(_) => {}
                TokenizerResult::EncodingIndicator(label) => {
                    declared = declared.or(Encoding::for_label(label.as_bytes()));
                }
            }
        }
        let open = Counter::default();
        builder.trace_handles(&open);
        if open.0.get() > DEEPEST {
            return Err(format!("its elements are nested more than {DEEPEST} deep"));
        }
        // A tag takes three bytes, and implies few others.
        if builder.sink.0.get() > page.len() / 2 + DEEPEST {
            return Err("it has too many unclosed formatting elements".to_owned());
        }
    }
    // A page whose tags could be read as ASCII is not in UTF-16, whatever it says.
    Ok(declared.map(Encoding::output_encoding))
}

/// Counts the elements that are made, or those that are open.
#[derive(Default)]
struct Counter(Cell<usize>);

type Handle = Rc<QualName>;

fn nameless() -> Handle {
    Rc::new(QualName::new(None, ns!(), local_name!("")))
}

impl Tracer for Counter {
    type Handle = Handle;

    fn trace_handle(&self, _: &Handle) {
        self.0.update(|count| count + 1);
    }
}

#[rustfmt::skip]
impl TreeSink for Counter {
    type Handle = Handle;
    type Output = ();
    type ElemName<'a> = &'a QualName;

    fn create_element(&self, name: QualName, _: Vec<Attribute>, _: ElementFlags) -> Handle {
        self.0.update(|count| count + 1);
        Rc::new(name)
    }

    fn elem_name<'a>(&'a self, element: &'a Handle) -> &'a QualName { element }
    fn same_node(&self, one: &Handle, other: &Handle) -> bool { Rc::ptr_eq(one, other) }
    fn get_document(&self) -> Handle { nameless() }
    fn get_template_contents(&self, _: &Handle) -> Handle { nameless() }
    fn create_comment(&self, _: StrTendril) -> Handle { nameless() }
    fn create_pi(&self, _: StrTendril, _: StrTendril) -> Handle { nameless() }
    fn finish(self) {}
    fn parse_error(&self, _: Cow<'static, str>) {}
    fn set_quirks_mode(&self, _: QuirksMode) {}
    fn append(&self, _: &Handle, _: NodeOrText<Handle>) {}
    fn append_based_on_parent_node(&self, _: &Handle, _: &Handle, _: NodeOrText<Handle>) {}
    fn append_before_sibling(&self, _: &Handle, _: NodeOrText<Handle>) {}
    fn append_doctype_to_document(&self, _: StrTendril, _: StrTendril, _: StrTendril) {}
    fn add_attrs_if_missing(&self, _: &Handle, _: Vec<Attribute>) {}
    fn remove_from_parent(&self, _: &Handle) {}
    fn reparent_children(&self, _: &Handle, _: &Handle) {}
}
