//! The YAML header of a Markdown file.
//!
//! People write headers that YAML refuses, most often a description with a colon in it. Such a
//! header is cut at its keys, and each value is read alone.

use yaml_rust2::parser::{Event, Parser};

#[derive(Debug)]
pub struct Entry {
    /// See [`plain`].
    pub key: String,
    /// Every scalar in the value, in order. A table's keys are among them.
    pub scalars: Vec<String>,
    pub is_table: bool,
}

/// What the caller knows of a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Its value is prose, in which only a known key starts another entry.
    Prose,
    /// It must not be lost, so it counts however it is indented.
    Restricts,
    Other,
    Unknown,
}

/// The header's entries, and the text after it.
pub fn read(text: &str, role: impl Fn(&str) -> Role) -> Result<(Vec<Entry>, String), String> {
    let mut lines = text.trim_start().split(['\n', '\r']);
    let is_fence = |line: &str| line.trim_end() == "---";
    if !lines.next().is_some_and(is_fence) || !lines.clone().any(is_fence) {
        return Err("it must start with a header between two lines of ---".to_owned());
    }
    let header: Vec<_> = lines.by_ref().take_while(|line| !is_fence(line)).collect();
    if header
        .iter()
        .any(|line| line.contains(|c: char| c.is_control() && c != '\t'))
    {
        return Err("its header has control characters, such as a terminal's colours".to_owned());
    }
    let pieces = cut_at_keys(&header, &role);
    let restricts = |key: &str| role(key) == Role::Restricts;
    let written = pieces.iter().filter(|(key, _)| restricts(key)).count();
    let entries = yaml(&header.join("\n"))
        .filter(|entries| entries.iter().filter(|e| restricts(&e.key)).count() >= written)
        .unwrap_or_else(|| {
            let read = |(key, value): (String, String)| {
                let is_prose = role(&key) == Role::Prose;
                alone(key, &value, is_prose)
            };
            pieces.into_iter().map(read).collect()
        });
    Ok((entries, lines.collect::<Vec<_>>().join("\n")))
}

/// A name's letters and digits, in lower case.
pub fn plain(name: &str) -> String {
    let kept = name.chars().filter(|c| c.is_alphanumeric());
    kept.flat_map(char::to_lowercase).collect()
}

/// Nothing unless the text is one YAML table. Events are read one by one and aliases are refused,
/// so that neither depth nor repetition costs more than the text's length.
fn yaml(text: &str) -> Option<Vec<Entry>> {
    let mut parser = Parser::new_from_str(text);
    let mut entries: Vec<Entry> = Vec::new();
    let (mut depth, mut wants_key) = (0, true);
    loop {
        let event = parser.next_token().ok()?.0;
        let value = entries.last_mut().filter(|_| !wants_key);
        match (event, value) {
            (Event::StreamEnd, _) => return Some(entries),
            (Event::StreamStart | Event::DocumentStart | Event::DocumentEnd, _) => continue,
            (Event::MappingStart(..), None) if depth == 0 => {
                depth = 1;
                continue;
            }
            (Event::Scalar(key, ..), None) if depth == 1 => {
                entries.push(Entry {
                    key: plain(&key),
                    scalars: Vec::new(),
                    is_table: false,
                });
                wants_key = false;
                continue;
            }
            (Event::Scalar(text, ..), Some(entry)) => entry.scalars.push(text),
            (Event::MappingStart(..), Some(entry)) => (entry.is_table, depth) = (true, depth + 1),
            (Event::SequenceStart(..), Some(_)) => depth += 1,
            (Event::MappingEnd | Event::SequenceEnd, _) => depth -= 1,
            _ => return None,
        }
        wants_key = depth <= 1;
    }
}

/// Each key, with the text up to the next.
fn cut_at_keys(lines: &[&str], role: impl Fn(&str) -> Role) -> Vec<(String, String)> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let is_blank = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let margin = lines.iter().find(|line| !is_blank(line));
    let margin = margin.map_or(0, |line| indent(line));
    let mut pieces: Vec<(String, String)> = Vec::new();
    for line in lines.iter().filter(|line| !is_blank(line)) {
        let in_prose = pieces
            .last()
            .is_some_and(|last| role(&last.0) == Role::Prose);
        let split = line.split_once([':', '=', '：']);
        let split = split.map(|(name, value)| (plain(name), value));
        let starts = |(key, _): &(String, &str)| match role(key) {
            Role::Restricts => true,
            _ if indent(line) > margin || line.trim_start().starts_with('-') => false,
            Role::Unknown => !in_prose,
            Role::Prose | Role::Other => true,
        };
        match (split.filter(starts), pieces.last_mut()) {
            (Some((key, value)), _) => pieces.push((key, value.trim().to_owned())),
            (None, Some((_, value))) => value.extend(["\n ", &line.replace('\t', " ")]),
            (None, None) => {}
        }
    }
    pieces
}

/// The value as YAML if it is that, and otherwise as it stands.
fn alone(key: String, value: &str, is_prose: bool) -> Entry {
    let read = yaml(&format!("key: {value}")).and_then(|mut entries| entries.pop());
    let as_it_stands = || {
        let lines = value.lines().map(|line| match is_prose {
            true => line.trim(),
            false => line.split(" #").next().unwrap_or(line).trim(),
        });
        (vec![lines.collect::<Vec<_>>().join(" ")], false)
    };
    let read = read.filter(|entry| !(is_prose && entry.is_table));
    let (scalars, is_table) = read.map_or_else(as_it_stands, |e| (e.scalars, e.is_table));
    Entry {
        key,
        scalars,
        is_table,
    }
}
