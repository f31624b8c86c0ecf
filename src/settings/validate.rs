//! Checks one document against the declared keys, and takes it apart into settings.

use std::sync::Arc;

use super::document::{Member, Node, Position, Value};
use super::finding::{Error, Findings, Kind};
use super::key::{Key, Shape, Support, is_beneath};
use super::keys;
use super::setting::{Setting, Status};
use super::source::Source;
use super::unknown::{self, closest};

/// The most list entries and values that one file may hold.
pub const MAX_SETTINGS: usize = 50_000;

pub fn settings(
    source: &Arc<Source>,
    root: Node,
    findings: &mut Findings,
) -> Result<Vec<Setting>, Error> {
    let mut reader = Reader {
        source,
        findings,
        settings: Vec::new(),
        count: 0,
    };
    reader.table("", root)?;
    Ok(reader.settings)
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    findings: &'a mut Findings,
    settings: Vec<Setting>,
    count: usize,
}

impl Reader<'_> {
    fn table(&mut self, table: &str, node: Node) -> Result<(), Error> {
        let Value::Table(members) = node.value else {
            return Err(self.mistyped(table, Shape::Table, &node));
        };
        for Member { name, at, node } in members {
            if is_comment(&name) {
                continue;
            }
            let path = match table {
                "" => name,
                _ => format!("{table}.{name}"),
            };
            if is_blank_scope(&path, &node) {
                let message = format!(
                    "{path} is empty, so the file would count more widely than it says: fill it, or remove it"
                );
                return Err(Error::new(self.source.place(at), message));
            }
            if matches!(node.value, Value::Null) {
                continue;
            }
            match keys::named(&path) {
                Some(key) if key.support == Support::Irrelevant => {
                    self.strays(node.members(), true)
                }
                Some(key) => self.value(key, key.shape, None, node)?,
                None if keys::is_table(&path) => self.table(&path, node)?,
                None => self.unknown(&path, at, &node)?,
            }
        }
        Ok(())
    }

    fn value(
        &mut self,
        key: &'static Key,
        shape: Shape,
        member: Option<&str>,
        node: Node,
    ) -> Result<(), Error> {
        match (shape, node.value) {
            (Shape::List(entry), Value::List(items)) => {
                let mut items = items.into_iter();
                items.try_for_each(|item| self.value(key, *entry, member, item))
            }
            (Shape::Map(entry), Value::Table(members)) => {
                self.strays(&members, true);
                let mut members = members.into_iter().filter(|member| {
                    !matches!(member.node.value, Value::Null)
                        && !member.name.starts_with(['$', '/'])
                });
                members.try_for_each(|m| self.value(key, *entry, Some(&m.name), m.node))
            }
            (_, value) => {
                let node = Node { value, at: node.at };
                if let Some((shape, misfit)) = misfit(shape, &node) {
                    let subject = match key.shape {
                        Shape::Map(_) if member.is_some() => format!("a value in {}", key.name),
                        Shape::List(_) | Shape::Set(_) if !is_list(shape) => {
                            format!("an entry of {}", key.name)
                        }
                        _ => key.name.to_owned(),
                    };
                    return Err(self.mistyped(&subject, shape, misfit));
                }
                self.count(node.at)?;
                let entries = std::iter::once(&node).chain(node.items());
                // The auto mode has a `deny` of its own.
                for entry in entries.filter(|_| key.name != "autoMode") {
                    self.strays(
                        entry.members(),
                        matches!(key.name, "mcpServers" | "managedMcpServers"),
                    );
                }
                self.settings.push(Setting {
                    key,
                    source: Arc::clone(self.source),
                    member: member.map(str::to_owned),
                    node,
                    status: Status::InForce,
                    is_grant: false,
                });
                Ok(())
            }
        }
    }

    fn count(&mut self, at: Position) -> Result<(), Error> {
        self.count += 1;
        if self.count > MAX_SETTINGS {
            let message = format!("a file may hold at most {MAX_SETTINGS} rules and values");
            return Err(Error::new(self.source.place(at), message));
        }
        Ok(())
    }

    fn mistyped(&self, subject: &str, shape: Shape, node: &Node) -> Error {
        let found = match (&node.value, shape) {
            (Value::Text(text), _) if text.trim().is_empty() => "empty".to_owned(),
            (Value::Text(text), _) if text.contains('\0') => "text with a NUL in it".to_owned(),
            (Value::Text(text), Shape::Choice(words)) => match closest(text, words.iter().copied())
            {
                Some(word) => format!("\"{text}\" (did you mean \"{word}\"?)"),
                None => format!("\"{text}\""),
            },
            (Value::Integer(_) | Value::Float(_), Shape::Integer(..)) => node.to_string(),
            _ => node.kind().to_owned(),
        };
        let message = format!("{subject} must be {}, not {found}", describe(shape));
        Error::new(self.source.place(node.at), message)
    }

    fn unknown(&mut self, path: &str, at: Position, value: &Node) -> Result<(), Error> {
        self.count(at)?;
        // Without it, the file would count more widely than was meant.
        if is_beneath(path, keys::scope::TABLE) {
            let message =
                format!("unknown key \"{path}\": a scope has users, groups, hosts and expires");
            return Err(Error::new(self.source.place(at), message));
        }
        match unknown::judge(path, value, self.source.is_shared) {
            Some((kind, message)) => self.findings.add(kind, self.source.place(at), message),
            None => self.findings.pass_over(&self.source.name, path),
        }
        Ok(())
    }

    /// Looks for restrictions among members that no declaration covers.
    fn strays(&mut self, members: &[Member], are_names_free: bool) {
        for member in members {
            let scope = || unknown::scope(&member.name).filter(|_| !are_names_free);
            if let Some(message) = unknown::stray(member).or_else(scope) {
                let place = self.source.place(member.at);
                self.findings.add(Kind::Unenforced, place, message);
            }
        }
    }
}

/// JSON has no comments, so people write them as keys.
pub fn is_comment(name: &str) -> bool {
    name.starts_with(['$', '_', '/', '#']) || name == "comment" || name == "description"
}

/// A template whose value was missing leaves such a scope.
fn is_blank_scope(path: &str, node: &Node) -> bool {
    let is_table = path == keys::scope::TABLE;
    match &node.value {
        Value::Null => is_table || is_beneath(path, keys::scope::TABLE),
        Value::Table(members) => is_table && members.iter().all(|it| is_comment(&it.name)),
        _ => false,
    }
}

fn is_list(shape: Shape) -> bool {
    matches!(shape, Shape::List(_) | Shape::Set(_))
}

/// The first part of `node` that does not have its shape.
fn misfit(shape: Shape, node: &Node) -> Option<(Shape, &Node)> {
    let fits = match (shape, &node.value) {
        (Shape::Any, _) | (Shape::Flag, Value::Flag(_)) | (Shape::Table, Value::Table(_)) => true,
        (Shape::Integer(least, most), Value::Integer(number)) => (least..=most).contains(number),
        (Shape::String, Value::Text(text)) => !text.contains('\0'),
        (Shape::Text, Value::Text(text)) => !text.trim().is_empty() && !text.contains('\0'),
        (Shape::Choice(words), Value::Text(text)) => words.contains(&text.as_str()),
        (Shape::Either(shapes), _) => shapes.iter().any(|&shape| misfit(shape, node).is_none()),
        (Shape::List(entry) | Shape::Set(entry), Value::List(items)) => {
            return items.iter().find_map(|item| misfit(*entry, item));
        }
        _ => false,
    };
    (!fits).then_some((shape, node))
}

fn describe(shape: Shape) -> String {
    let either = |words: Vec<String>| words.join(" or ");
    match shape {
        Shape::Flag => "true or false".to_owned(),
        Shape::Integer(i64::MIN, _) => "a whole number".to_owned(),
        Shape::Integer(least, i64::MAX) => format!("a whole number of at least {least}"),
        Shape::Integer(least, most) => format!("a whole number from {least} to {most}"),
        Shape::Text | Shape::String => "a string".to_owned(),
        Shape::Choice(words) => either(words.iter().map(|word| format!("\"{word}\"")).collect()),
        Shape::Either(shapes) => either(shapes.iter().copied().map(describe).collect()),
        Shape::Table | Shape::Map(_) => "a table".to_owned(),
        Shape::List(_) | Shape::Set(_) => "a list".to_owned(),
        Shape::Any => "a value".to_owned(),
    }
}
