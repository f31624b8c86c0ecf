//! `keybindings.json`, in Claude Code's format.

use jsonc_parser::ast::{Object, Value};
use jsonc_parser::common::Ranged;

use super::actions::{ACTIONS, Context, FOREIGN_CONTEXTS};
use super::{Binding, Bound, keys};

/// Where it is in the text, and what is wrong there.
type Fault = (usize, String);

#[derive(Default)]
pub struct Bindings {
    pub bindings: Vec<Binding>,
    /// Why each of the others is left out, after its line number.
    pub remarks: Vec<String>,
}

/// The error starts with the line number.
pub fn parse(bytes: &[u8]) -> Result<Bindings, String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let place = |(at, what): Fault| {
        let line = bytes[..at].split(|&byte| byte == b'\n').count();
        format!("{line}: {what}")
    };
    let mut reader = Reader::default();
    let text = str::from_utf8(bytes)
        .map_err(|error| (error.valid_up_to(), "this is not UTF-8 text".to_owned()));
    text.and_then(|text| reader.file(text)).map_err(place)?;
    Ok(Bindings {
        bindings: reader.bindings,
        remarks: reader.left_out.into_iter().take(10).map(place).collect(),
    })
}

#[derive(Default)]
struct Reader {
    bindings: Vec<Binding>,
    left_out: Vec<Fault>,
}

impl Reader {
    fn file(&mut self, text: &str) -> Result<(), Fault> {
        let options = jsonc_parser::ParseOptions {
            allow_missing_commas: false,
            allow_loose_object_property_names: false,
            ..Default::default()
        };
        let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &options);
        let parsed = parsed.map_err(|error| {
            (
                error.range().start,
                format!("invalid JSON: {}", error.kind()),
            )
        })?;
        let Some(root) = &parsed.value else {
            return Ok(());
        };
        let list = root
            .as_array()
            .or_else(|| root.as_object()?.get_array("bindings"));
        let list = list.ok_or((root.start(), "\"bindings\" must be a list".to_owned()))?;
        for block in &list.elements {
            let fault = "an entry needs \"context\", and \"bindings\" or \"key\" and \"action\"";
            let read = block.as_object().and_then(|block| self.block(block));
            read.unwrap_or(Err((block.start(), fault.to_owned())))?;
        }
        Ok(())
    }

    /// `None` if it has another shape.
    fn block(&mut self, block: &Object) -> Option<Result<(), Fault>> {
        let name = block.get_string("context")?;
        let pairs: Vec<_> = match block.get_object("bindings") {
            Some(table) => {
                let members = table.properties.iter();
                members
                    .map(|member| (member.name.as_str(), &member.value))
                    .collect()
            }
            None => vec![(
                &*block.get_string("key")?.value,
                &block.get("action")?.value,
            )],
        };
        let lower = name.value.trim().to_lowercase();
        let Some(context) = Context::named(&lower) else {
            if !FOREIGN_CONTEXTS.contains(&lower.as_str()) {
                self.left_out.push((
                    name.start(),
                    format!("there is no context \"{}\"", name.value),
                ));
            }
            return Some(Ok(()));
        };
        Some(
            pairs
                .into_iter()
                .try_for_each(|(keys, action)| self.binding(context, keys, action)),
        )
    }

    fn binding(&mut self, context: Context, chord: &str, action: &Value) -> Result<(), Fault> {
        let at = action.start();
        let keys = keys::parse(chord).ok_or((
            at,
            format!("\"{chord}\" is no key: write it as in \"ctrl+x ctrl+e\""),
        ))?;
        let bound = match action {
            Value::NullKeyword(_) => Some(Bound::Nothing),
            Value::StringLit(name) => bound(name.value.trim()),
            _ => return Err((at, "an action must be a string, or null".to_owned())),
        };
        match (bound, action.as_string_lit()) {
            _ if keys.iter().any(|&key| super::is_interrupt(key)) => {
                self.left_out
                    .push((at, "ctrl+c always interrupts".to_owned()));
            }
            (Some(bound), _) => self.bindings.push(Binding {
                context,
                keys,
                bound,
            }),
            (None, name) => {
                let name = name.map_or("", |name| &name.value);
                self.left_out
                    .push((at, format!("Cordon has no action \"{name}\"")));
            }
        }
        Ok(())
    }
}

fn bound(name: &str) -> Option<Bound> {
    if let Some(command) = name.strip_prefix("command:") {
        return Some(Bound::Command(format!("/{command}")));
    }
    let found = ACTIONS
        .iter()
        .find(|action| action.0.eq_ignore_ascii_case(name));
    found.map(|action| Bound::Action(action.1))
}
