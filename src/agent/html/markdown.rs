//! htmd's conversion, but for the elements whose Markdown could be far larger than their HTML.

use std::{io, iter};

use htmd::element_handler::{HandlerResult, Handlers};
use htmd::node::Node;
use htmd::{Element, HtmlToMarkdown};

const SKIPPED: [&str; 5] = ["script", "style", "noscript", "template", "svg"];
/// Each of these puts a prefix on every line inside it.
const INDENTING: [&str; 4] = ["blockquote", "ol", "ul", "li"];
/// Inside this many of those, the next adds none.
const DEEPEST_INDENT: usize = 16;

pub fn convert(page: &str) -> io::Result<String> {
    let builder = HtmlToMarkdown::builder()
        .skip_tags(SKIPPED.into())
        .add_handler(INDENTING.into(), indented)
        .add_handler(vec!["table"], table);
    builder.build().convert(page)
}

fn indented(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    match ancestors(element.node, &INDENTING).nth(DEEPEST_INDENT - 1) {
        None => handlers.fallback(element),
        Some(_) => Some(plain(handlers, element)),
    }
}

fn plain(handlers: &dyn Handlers, element: &Element) -> HandlerResult {
    let content = handlers.walk_children_content(element.node, element.context);
    format!("\n\n{}\n\n", content.trim_matches('\n')).into()
}

/// No cell is padded to its column's width, and no row but the first to the table's.
fn table(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let sections = children(element.node, &["thead", "tbody", "tfoot"]);
    let rows = sections.flat_map(|section| children(&section, &["tr"]));
    let rows: Vec<Vec<_>> = rows
        .map(|row| children(&row, &["th", "td"]).collect())
        .collect();
    let has_header = children(element.node, &["thead"]).next().is_some()
        || rows
            .iter()
            .flatten()
            .any(|cell| cell.tag_name() == Some("th"));
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    // Any other table only lays the page out.
    if !has_header || columns == 0 || ancestors(element.node, &["th", "td"]).next().is_some() {
        return Some(plain(handlers, element));
    }
    let content = |node: &Node| {
        let converted = handlers.handle(node, element.context);
        converted.map_or_else(String::new, |converted| {
            converted.content.trim().replace('\n', " ")
        })
    };
    let mut text = "\n\n".to_owned();
    text.extend(children(element.node, &["caption"]).map(|caption| content(&caption) + "\n\n"));
    for (index, row) in rows.iter().filter(|row| !row.is_empty()).enumerate() {
        text.extend(
            row.iter()
                .map(|cell| format!("| {} ", content(cell).replace('|', "\\|"))),
        );
        if index == 0 {
            text += &format!(
                "{}|\n{}",
                "| ".repeat(columns - row.len()),
                "| - ".repeat(columns)
            );
        }
        text += "|\n";
    }
    Some((text + "\n").into())
}

fn is_one_of(tags: &[&str], node: &Node) -> bool {
    node.tag_name().is_some_and(|tag| tags.contains(&tag))
}

fn ancestors<'a>(
    node: &Node<'a>,
    tags: &'static [&str],
) -> impl Iterator<Item = Node<'a>> + use<'a> {
    iter::successors(node.parent(), Node::parent).filter(move |node| is_one_of(tags, node))
}

fn children<'a>(
    node: &Node<'a>,
    tags: &'static [&str],
) -> impl Iterator<Item = Node<'a>> + use<'a> {
    iter::successors(node.first_child(), Node::next_sibling)
        .filter(move |node| is_one_of(tags, node))
}
