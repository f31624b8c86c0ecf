//! Checks one document against the declared keys, and takes it apart into settings.

use std::sync::Arc;

use super::document::{Member, Node, Position, Value};
use super::finding::{Error, Findings, Kind};
use super::key::{Key, Shape, Support};
use super::setting::{Setting, Status};
use super::source::Source;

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
            if matches!(node.value, Value::Null) || is_comment(&name) {
                continue;
            }
            let path = match table {
                "" => name,
                _ => format!("{table}.{name}"),
            };
            match Key::named(&path) {
                Some(key) if key.support == Support::Irrelevant => {}
                Some(key) => self.value(key, key.shape, None, node)?,
                None if Key::beneath(&path).next().is_some() => self.table(&path, node)?,
                None => self.unknown(&path, at)?,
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

    /// The top level is shared with other programs, so only near misses count there. A key that
    /// seems meant to restrict stops the start, because going on would drop the restriction.
    fn unknown(&mut self, path: &str, at: Position) -> Result<(), Error> {
        self.count(at)?;
        let (table, name) = path.rsplit_once('.').unwrap_or(("", path));
        let meant = meant_key(table, name);
        if table.is_empty() && meant.is_none() {
            return Ok(());
        }
        let restricts = match meant {
            Some(meant) => Key::named(meant).is_none_or(Key::restricts),
            None => [
                "deny",
                "denied",
                "block",
                "refuse",
                "require",
                "allowManaged",
            ]
            .iter()
            .any(|word| name.starts_with(word)),
        };
        let hint = match meant.map(|meant| (meant, meant.rsplit_once('.').unwrap_or(("", meant)))) {
            Some((_, (parent, last))) if parent == table => format!(" (did you mean \"{last}\"?)"),
            Some((meant, _)) => format!(" (did you mean \"{meant}\"?)"),
            None if restricts => ", which seems to restrict something: remove it".to_owned(),
            None => format!(" in {table}"),
        };
        let kind = if restricts {
            Kind::Unenforced
        } else {
            Kind::UnknownKey
        };
        let message = format!("unknown key \"{name}\"{hint}");
        self.findings.add(kind, self.source.place(at), message);
        Ok(())
    }
}

/// JSON has no comments, so people write them as keys.
fn is_comment(name: &str) -> bool {
    name.starts_with(['$', '_', '/', '#']) || name == "comment" || name == "description"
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

/// The key or table that an unknown `name` in `table` was probably meant to be: a near miss in the
/// same table, or else the same name in another.
pub fn meant_key(table: &str, name: &str) -> Option<&'static str> {
    let paths = || {
        Key::all().flat_map(|key| {
            let ends = key.name.match_indices('.').map(|(end, _)| end);
            ends.chain([key.name.len()]).map(|end| {
                let path = &key.name[..end];
                let (parent, last) = path.rsplit_once('.').unwrap_or(("", path));
                (path, parent, last)
            })
        })
    };
    let siblings = || paths().filter(|&(_, parent, _)| parent == table);
    let mut names: Vec<_> = siblings().map(|(_, _, last)| last).collect();
    names.dedup();
    if let Some(near) = closest(name, names.into_iter()) {
        return siblings().find(|path| path.2 == near).map(|path| path.0);
    }
    // At the top level, plain words such as `default` are likely to be another program's.
    let is_ours = |last: &str| {
        !table.is_empty()
            || last.contains(char::is_uppercase)
            || matches!(last, "deny" | "filesystem" | "network")
    };
    let mut elsewhere = paths().filter(|&(path, _, last)| {
        last.eq_ignore_ascii_case(name)
            && is_ours(last)
            && Key::named(path).is_none_or(|key| key.support != Support::Irrelevant)
    });
    elsewhere.next().map(|path| path.0)
}

/// The candidate that `word` is a slip of, if any. Letter case, `_` and `-` make no difference.
pub fn closest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |word: &str| word.replace(['_', '-', ' '], "").to_lowercase();
    let word = plain(word);
    let slips = if word.len() > 6 { 2 } else { 1 };
    candidates
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= slips + 1)
        .map(|candidate| (strsim::osa_distance(&word, &plain(candidate)), candidate))
        .filter(|&(distance, _)| distance <= slips)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}
