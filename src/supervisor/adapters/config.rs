//! An agent's own files: JSON, TOML, `NAME=value` lines, and the top level of YAML.

use std::path::Path;

use anyhow::{Context as _, anyhow};
use cordon_policy::network::wildcard;
use cordon_settings::document::{self, Syntax};
use cordon_settings::{Node, Value as Parsed};
use cordon_text::printable;
use serde_json::{Map, Value, json};

pub const LARGEST: u64 = 4 << 20;

pub struct Config {
    /// Always a table.
    pub value: Value,
    form: Form,
}

enum Form {
    Tree(Syntax),
    /// Each top-level name with its lines. These are kept or left out, and never rewritten.
    Lines {
        entries: Vec<(String, String)>,
        is_yaml: bool,
    },
}

impl Config {
    /// The name tells the syntax.
    pub fn parse(path: &Path, bytes: &[u8]) -> anyhow::Result<Self> {
        let name = path.to_string_lossy();
        let is_yaml = name.ends_with(".yml") || name.ends_with(".yaml");
        if is_yaml || name.ends_with(".env") {
            let text = str::from_utf8(bytes);
            let text = text.with_context(|| format!("{} is not UTF-8 text", printable(path)))?;
            return Ok(Self::of_lines(text.trim_start_matches('\u{feff}'), is_yaml));
        }
        let syntax = Syntax::of(path, bytes);
        let root = document::parse(bytes, syntax);
        let root = root
            .map_err(|(at, why)| anyhow!("{}:{}:{}: {why}", printable(path), at.line, at.column))?;
        Ok(Self {
            value: in_order(&root),
            form: Form::Tree(syntax),
        })
    }

    fn of_lines(text: &str, is_yaml: bool) -> Self {
        let (mut value, mut entries) = (Map::new(), Vec::<(String, String)>::new());
        // YAML ends a line at each of these.
        for line in text.split(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']) {
            let content = line.trim();
            if content.is_empty() || content.starts_with('#') || line.trim_end() == "---" {
                continue;
            }
            let continues = is_yaml && line.starts_with([' ', '\t', '-']);
            if let Some((name, lines)) = entries.last_mut().filter(|_| continues) {
                lines.extend([line, "\n"]);
                let item = content.strip_prefix("- ").map(scalar);
                if let Some((key, text)) = item.and_then(|item| item.split_once('=')) {
                    super::description::extend(&mut value[name.as_str()], json!({key: text}));
                }
                continue;
            }
            let line = if is_yaml { line } else { content };
            let split = line.split_once(if is_yaml { ':' } else { '=' });
            let (name, text) = split.unwrap_or(("an unreadable line", ""));
            let name = name
                .strip_prefix("export ")
                .filter(|_| !is_yaml)
                .unwrap_or(name)
                .trim_end();
            let member = match scalar(text).split_once('=').filter(|_| is_yaml) {
                Some((key, text)) if !text.is_empty() && text != "=" => json!({key: text}),
                _ => scalar(text).into(),
            };
            value.insert(name.to_owned(), member);
            entries.push((name.to_owned(), format!("{line}\n")));
        }
        Self {
            value: value.into(),
            form: Form::Lines { entries, is_yaml },
        }
    }

    pub fn to_bytes(&self) -> anyhow::Result<Vec<u8>> {
        let text = match &self.form {
            Form::Tree(Syntax::Json) => format!("{:#}\n", self.value),
            Form::Tree(Syntax::Toml) => toml::to_string(&self.value)?,
            Form::Lines { is_yaml: true, .. } if self.value == json!({}) => "{}\n".to_owned(),
            Form::Lines { entries, .. } => {
                let kept = entries.iter().filter(|it| self.value.get(&it.0).is_some());
                kept.map(|(_, lines)| lines.as_str()).collect()
            }
        };
        Ok(text.into_bytes())
    }
}

/// A value without its quotes, or the comment after it.
fn scalar(text: &str) -> &str {
    let text = text.trim();
    let quoted = |quote| Some(text.strip_prefix(quote)?.split_once(quote)?.0);
    let plain = || text.split(" #").next().unwrap_or(text).trim_end();
    quoted('"').or(quoted('\'')).unwrap_or_else(plain)
}

/// OpenCode's permission rules depend on their order.
fn in_order(node: &Node) -> Value {
    match &node.value {
        Parsed::List(items) => items.iter().map(in_order).collect(),
        Parsed::Table(members) => {
            let members = members
                .iter()
                .map(|it| (it.name.clone(), in_order(&it.node)));
            Value::Object(members.collect())
        }
        _ => node.to_json(),
    }
}

/// The JSON pointers of the members that one of `patterns` names. A pattern is names joined by
/// dots, in which `*` is a wildcard.
pub fn select(value: &Value, patterns: &[String]) -> Vec<String> {
    let mut selected = Vec::new();
    for pattern in patterns {
        let mut reached = vec![(String::new(), value)];
        for part in pattern.split('.') {
            let mut next = Vec::new();
            for (pointer, table) in reached {
                let members = table.as_object().into_iter().flatten();
                for (name, member) in members.filter(|(name, _)| wildcard(part, name)) {
                    let name = name.replace('~', "~0").replace('/', "~1");
                    next.push((format!("{pointer}/{name}"), member));
                }
            }
            reached = next;
        }
        selected.extend(reached.into_iter().map(|(pointer, _)| pointer));
    }
    selected
}

/// Takes out of `value` each member that `patterns` do not name, and gives their names.
pub fn retain(value: &mut Value, patterns: &[&str]) -> Vec<String> {
    let mut removed = Vec::new();
    let Value::Object(members) = value else {
        return removed;
    };
    members.retain(|name, member| {
        let parts = patterns
            .iter()
            .map(|it| it.split_once('.').unwrap_or((it, "")));
        let inner = parts.filter(|(first, _)| wildcard(first, name));
        let inner = Vec::from_iter(inner.map(|(_, rest)| rest));
        if inner.contains(&"") {
            return true;
        } else if inner.is_empty() || !member.is_object() {
            removed.push(name.clone());
            return false;
        }
        removed.extend(
            retain(member, &inner)
                .iter()
                .map(|it| format!("{name}.{it}")),
        );
        true
    });
    removed
}

/// Lays `more` over `base`. Tables merge, and any other value is replaced.
pub fn overlay(base: &mut Value, more: Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => {
            for (name, value) in more {
                overlay(base.entry(name).or_insert(Value::Null), value);
            }
        }
        (base, more) => *base = more,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(name: &str, text: &str, patterns: &[&str]) -> String {
        let mut config = Config::parse(Path::new(name), text.as_bytes()).unwrap();
        retain(&mut config.value, patterns);
        String::from_utf8(config.to_bytes().unwrap()).unwrap()
    }

    #[test]
    fn no_way_of_writing_yaml_slips_a_name_past_the_list() {
        for hidden in [
            "set-env: A=1",
            "set-env:\n  - A=1\n- B=2",
            "\"set-env\": A=1",
            "? set-env\n: A=1",
            "# a remark\u{2028}set-env: A=1",
            "# a remark\rset-env: A=1",
        ] {
            let text = format!("model: m\n{hidden}\nread:\n  - a\n");
            assert_eq!(
                shown("a.yml", &text, &["model", "read"]),
                "model: m\nread:\n  - a\n"
            );
        }
        assert_eq!(
            shown("a.yml", "  model: m\n  set-env: A=1", &["model"]),
            "{}\n"
        );
        assert_eq!(
            shown("a.yml", "{model: m, set-env: A=1}", &["model"]),
            "{}\n"
        );
    }

    #[test]
    fn a_value_is_read_as_people_type_it() {
        for text in [
            "K=v",
            "\u{feff}export K=\"v\"\r\n",
            "# c\n K = 'v' # c",
            "K=v # c",
        ] {
            let config = Config::parse(Path::new(".env"), text.as_bytes()).unwrap();
            assert_eq!(config.value, json!({"K": "v"}), "{text}");
        }
        for text in ["api-key: k=v", "---\r\napi-key:\r\n  - \"k=v\" # c\r\n"] {
            let config = Config::parse(Path::new("a.yml"), text.as_bytes()).unwrap();
            assert_eq!(config.value, json!({"api-key": {"k": "v"}}), "{text}");
        }
    }

    #[test]
    fn a_pattern_keeps_part_of_a_table_and_the_order_stays() {
        let text = r#"{"z": {"b": 1, "run": 2, "a": 3}, "y": 4, "x": 5}"#;
        let shown = shown("a.json", text, &["y.inner", "z.a", "z.b*"]);
        assert_eq!(shown.replace([' ', '\n'], ""), r#"{"z":{"b":1,"a":3}}"#);
    }
}
