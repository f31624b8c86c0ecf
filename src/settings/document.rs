//! JSON and TOML, read into one tree in which every value knows its line and column.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use toml::de::{DeTable, DeValue};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Json,
    Toml,
}

impl Syntax {
    /// By the file's extension, or else by its first character.
    pub fn of(path: &Path, text: &[u8]) -> Self {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        match path.extension().and_then(OsStr::to_str) {
            Some("json" | "jsonc") => Self::Json,
            Some("toml") => Self::Toml,
            _ if matches!(text.trim_ascii_start().first(), Some(b'{' | b'/')) => Self::Json,
            _ => Self::Toml,
        }
    }
}

/// Both count from 1, the column in characters. A value from a flag has neither, and holds zeros.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

#[derive(Debug, Clone)]
pub struct Node {
    pub value: Value,
    pub at: Position,
}

#[derive(Debug, Clone)]
pub enum Value {
    Null,
    Flag(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    List(Vec<Node>),
    /// In written order. A name that JSON repeats is kept twice, so that no deny is lost.
    Table(Vec<Member>),
}

#[derive(Debug, Clone)]
pub struct Member {
    pub name: String,
    pub at: Position,
    pub node: Node,
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn flag(&self) -> Option<bool> {
        match self.value {
            Value::Flag(flag) => Some(flag),
            _ => None,
        }
    }

    pub fn integer(&self) -> Option<i64> {
        match self.value {
            Value::Integer(number) => Some(number),
            _ => None,
        }
    }

    /// A list's entries; none for anything else.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    /// A table's members; none for anything else.
    pub fn members(&self) -> &[Member] {
        match &self.value {
            Value::Table(members) => members,
            _ => &[],
        }
    }

    /// A table's member, unless it is `null`.
    pub fn get(&self, name: &str) -> Option<&Node> {
        let member = self.members().iter().rfind(|member| member.name == name);
        member
            .map(|member| &member.node)
            .filter(|node| !matches!(node.value, Value::Null))
    }

    pub fn is_table(&self) -> bool {
        matches!(self.value, Value::Table(_))
    }

    /// Whether this is `null`, an empty list, or a table that holds nothing else.
    pub fn is_empty(&self) -> bool {
        match &self.value {
            Value::Null => true,
            Value::List(items) => items.is_empty(),
            Value::Table(members) => members.iter().all(|member| member.node.is_empty()),
            _ => false,
        }
    }

    /// For a value whose text was not what its author wrote.
    pub fn forget_positions(&mut self) {
        self.at = Position::default();
        match &mut self.value {
            Value::List(items) => items.iter_mut().for_each(Self::forget_positions),
            Value::Table(members) => members.iter_mut().for_each(|member| {
                member.at = Position::default();
                member.node.forget_positions();
            }),
            _ => {}
        }
    }

    /// What kind of value this is, for a message.
    pub fn kind(&self) -> &'static str {
        match self.value {
            Value::Null => "null",
            Value::Flag(_) => "a boolean",
            Value::Integer(_) | Value::Float(_) => "a number",
            Value::Text(_) => "a string",
            Value::List(_) => "a list",
            Value::Table(_) => "a table",
        }
    }

    /// Members are in the order of their names, since stored trust and the log have hashes of this.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Flag(flag) => (*flag).into(),
            Value::Integer(number) => (*number).into(),
            Value::Float(number) => (*number).into(),
            Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Table(members) => {
                let members = members.iter().map(|m| (m.name.clone(), m.node.to_json()));
                let mut table: serde_json::Map<_, _> = members.collect();
                table.sort_keys();
                table.into()
            }
        }
    }
}

/// A string as it is, and anything else as JSON.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.text() {
            Some(text) => f.write_str(text),
            None => self.to_json().fmt(f),
        }
    }
}

/// Reads a document whose top level is a table. One with nothing but comments is an empty table.
/// The error's text never quotes the document, which may be any file that a link leads to.
pub fn parse(bytes: &[u8], syntax: Syntax) -> Result<Node, (Position, String)> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let lines = Lines::new(bytes);
    let text = str::from_utf8(bytes).map_err(|error| {
        let message = "this is not UTF-8 text: save the file as UTF-8";
        (lines.locate(error.valid_up_to()), message.to_owned())
    })?;
    let root = match syntax {
        Syntax::Json => parse_json(text, &lines)?,
        Syntax::Toml => parse_toml(text, &lines)?,
    };
    if !root.is_table() {
        let message = format!("settings must be a table, and this is {}", root.kind());
        return Err((root.at, message));
    }
    Ok(root)
}

fn parse_json(text: &str, lines: &Lines) -> Result<Node, (Position, String)> {
    let options = jsonc_parser::ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &options);
    let parsed = parsed.map_err(|error| {
        let message = format!("invalid JSON: {}", error.kind());
        (lines.locate(error.range().start), message)
    })?;
    Ok(match parsed.value {
        Some(value) => from_json(value, lines),
        None => Node {
            value: Value::Table(Vec::new()),
            at: lines.locate(0),
        },
    })
}

fn from_json(value: ast::Value, lines: &Lines) -> Node {
    let at = lines.locate(value.start());
    let value = match value {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::BooleanLit(flag) => Value::Flag(flag.value),
        ast::Value::StringLit(text) => Value::Text(text.value.into_owned()),
        ast::Value::NumberLit(number) => from_float(number.value),
        ast::Value::Array(list) => {
            let items = list.elements.into_iter();
            Value::List(items.map(|item| from_json(item, lines)).collect())
        }
        ast::Value::Object(table) => {
            let members = table.properties.into_iter().map(|property| Member {
                at: lines.locate(property.range.start),
                name: property.name.into_string(),
                node: from_json(property.value, lines),
            });
            Value::Table(members.collect())
        }
    };
    Node { value, at }
}

/// `8080.0` is the whole number 8080.
fn from_float(text: &str) -> Value {
    if let Ok(number) = text.parse() {
        return Value::Integer(number);
    }
    let number = text.parse().unwrap_or(f64::NAN);
    if number as i64 as f64 == number {
        Value::Integer(number as i64)
    } else {
        Value::Float(number)
    }
}

fn parse_toml(text: &str, lines: &Lines) -> Result<Node, (Position, String)> {
    let table = DeTable::parse(text).map_err(|error| {
        let at = lines.locate(error.span().map_or(0, |span| span.start));
        (at, format!("invalid TOML: {}", error.message()))
    })?;
    Ok(from_toml(DeValue::Table(table.into_inner()), 0, lines))
}

fn from_toml(value: DeValue, start: usize, lines: &Lines) -> Node {
    let nested = |value: toml::Spanned<DeValue>| {
        let start = value.span().start;
        from_toml(value.into_inner(), start, lines)
    };
    let value = match value {
        DeValue::Boolean(flag) => Value::Flag(flag),
        DeValue::String(text) => Value::Text(text.into_owned()),
        DeValue::Datetime(time) => Value::Text(time.to_string()),
        DeValue::Float(number) => from_float(number.as_str()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map_or(Value::Float(f64::INFINITY), Value::Integer),
        DeValue::Array(list) => Value::List(list.into_iter().map(nested).collect()),
        DeValue::Table(table) => {
            let members = table.into_iter().map(|(name, value)| Member {
                at: lines.locate(name.span().start),
                name: name.into_inner().into_owned(),
                node: nested(value),
            });
            let mut members: Vec<_> = members.collect();
            members.sort_by_key(|member| member.at);
            Value::Table(members)
        }
    };
    let at = lines.locate(start);
    Node { value, at }
}

/// Turns byte offsets into positions, at a cost that does not grow with the length of a line.
struct Lines<'a> {
    bytes: &'a [u8],
    /// The position at every `STRIDE`th byte.
    marks: Vec<Position>,
}

impl<'a> Lines<'a> {
    const STRIDE: usize = 64;

    fn new(bytes: &'a [u8]) -> Self {
        let mut at = Position { line: 1, column: 1 };
        let mut marks = vec![at];
        for chunk in bytes.chunks(Self::STRIDE) {
            at = Self::advance(at, chunk);
            marks.push(at);
        }
        Self { bytes, marks }
    }

    fn locate(&self, offset: usize) -> Position {
        let offset = offset.min(self.bytes.len());
        let mark = offset / Self::STRIDE;
        Self::advance(self.marks[mark], &self.bytes[mark * Self::STRIDE..offset])
    }

    fn advance(mut at: Position, bytes: &[u8]) -> Position {
        for &byte in bytes {
            if byte == b'\n' {
                at.line += 1;
                at.column = 1;
            } else {
                // UTF-8's continuation bytes begin no character.
                at.column += u32::from(byte & 0xc0 != 0x80);
            }
        }
        at
    }
}
