//! Adds entries to the lists of a TOML settings file, and leaves the rest as its author wrote it.

use toml_edit::{Array, DocumentMut, InlineTable, Item, RawString, Table, TableLike, Value};

use cordon_text::printable;

const BOM: &str = "\u{feff}";

/// One more entry for the list `key`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Addition {
    pub key: &'static str,
    pub value: Entry,
    /// Becomes a comment beside it.
    pub why: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entry {
    /// A path that would be read as a glob.
    Literal(String),
    Text(String),
    Port(u16),
}

impl Entry {
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Text(text) => text.as_str().into(),
            Self::Literal(path) => serde_json::json!({"path": path, "literal": true}),
            Self::Port(port) => (*port).into(),
        }
    }

    pub fn to_toml(&self) -> Value {
        match self {
            Self::Text(text) => text.into(),
            Self::Literal(path) => {
                let members = [("path", Value::from(path)), ("literal", true.into())];
                InlineTable::from_iter(members).into()
            }
            Self::Port(port) => i64::from(*port).into(),
        }
    }

    fn is(&self, value: &Value) -> bool {
        match self {
            Self::Text(text) => value.as_str() == Some(text),
            Self::Literal(path) => {
                let written = value.as_inline_table().and_then(|table| table.get("path"));
                written.and_then(Value::as_str) == Some(path)
            }
            Self::Port(port) => value.as_integer() == Some((*port).into()),
        }
    }
}

/// `text` with each addition that it lacks. The error says what is in the way.
pub fn amend(text: &str, additions: &[Addition]) -> Result<String, String> {
    let body = text.strip_prefix(BOM).unwrap_or(text);
    let mut document: DocumentMut = body.parse().map_err(|_| "it is not valid TOML")?;
    let mut amended = String::new();
    // Comments with no key after them would otherwise end up below the new tables.
    if document.is_empty() && !body.trim().is_empty() {
        amended = format!("{}\n\n", body.trim_end());
        document.set_trailing("");
    }
    let mut has_changed = false;
    for Addition { key, value, why } in additions {
        let list = list_at(document.as_table_mut(), key)
            .ok_or_else(|| format!("{key} is not written as a list in square brackets"))?;
        if !list.iter().any(|written| value.is(written)) {
            append(list, value.to_toml(), why);
            has_changed = true;
        }
    }
    if !has_changed {
        return Ok(text.to_owned());
    }
    amended += &document.to_string();
    if body.contains("\r\n") {
        amended = amended.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    Ok(format!("{}{amended}", &text[..text.len() - body.len()]))
}

fn list_at<'a>(table: &'a mut dyn TableLike, key: &str) -> Option<&'a mut Array> {
    let Some((name, rest)) = key.split_once('.') else {
        if !table.contains_key(key) {
            table.insert(key, toml_edit::value(Array::new()));
        }
        return table.get_mut(key)?.as_array_mut();
    };
    if !table.contains_key(name) {
        let mut inner = Table::new();
        inner.set_implicit(true);
        table.insert(name, Item::Table(inner));
    }
    list_at(table.get_mut(name)?.as_table_like_mut()?, rest)
}

/// A comment after an entry is kept with whatever follows the entry.
fn append(list: &mut Array, value: Value, why: &str) {
    let text = |raw: Option<&RawString>| raw.and_then(RawString::as_str).map(str::to_owned);
    let mut before = String::new();
    if let Some(last) = list.iter_mut().last() {
        before.extend(text(last.decor().suffix()));
        last.decor_mut().set_suffix("");
    }
    before.extend(text(Some(list.trailing())));
    list.push_formatted(value.decorated(format!("{}\n  ", before.trim_end()), ""));
    list.set_trailing_comma(true);
    list.set_trailing(format!("  # {}\n", printable(why)));
}
