//! The front matter of a skill or a command. It may have none.

use serde_json::{Map, Value};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use crate::context::front_matter::{self, Entry, Role, plain};

/// Keys that must not be lost to a slip of the fingers.
const RESTRICTING: [&str; 3] = ["disablemodelinvocation", "disallowedtools", "userinvocable"];
const FOLLOWED: &str =
    "name argumenthint arguments allowedtools model context agent hooks paths shell";
/// These say something about the file, and ask for nothing.
const DESCRIPTIVE: &str = "version license author metadata compatibility tags category homepage";
const DEEPEST: usize = 16;

#[derive(Debug, Default, PartialEq)]
pub struct Header {
    pub name: Option<String>,
    pub description: String,
    when_to_use: Option<String>,
    /// Patterns of the files that it is meant for.
    paths: Option<String>,
    pub argument_hint: String,
    /// The names of its arguments, in order.
    pub arguments: Vec<String>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub hooks: Option<Value>,
    pub model: Option<String>,
    /// The kind of sub-agent that it runs in.
    pub fork: Option<String>,
    pub is_for_user: bool,
    pub is_for_model: bool,
    /// Whether the model is told more than its name.
    pub is_described: bool,
    pub unfollowed: Vec<String>,
}

impl Header {
    /// For the model, on one line.
    pub fn about(&self) -> String {
        let when = self.when_to_use.as_ref().map(|when| format!(" - {when}"));
        let paths = self
            .paths
            .as_ref()
            .map(|paths| format!(" (only for work on {paths})"));
        let about = [Some(self.description.clone()), when, paths]
            .into_iter()
            .flatten();
        about.collect::<String>().replace('\n', " ")
    }
}

/// Gives the text after the header too.
pub fn read(text: &str) -> Result<(Header, String), String> {
    let (entries, body) = match text.trim_start().lines().next().map(str::trim_end) {
        Some("---") => front_matter::read(text, role)?,
        _ => (Vec::new(), text.to_owned()),
    };
    let all = |key: &'static str| {
        entries
            .iter()
            .filter(move |it| restricting(&it.key).unwrap_or(&it.key) == key)
    };
    let scalar = |key| {
        all(key)
            .next_back()
            .map(|it| it.scalars.join(" ").trim().to_owned())
            .filter(|it| !it.is_empty())
    };
    let switch = |key, shown: &str, usual| match scalar(key).map(|it| it.to_lowercase()).as_deref()
    {
        None => Ok(usual),
        Some("true" | "yes" | "on" | "1") => Ok(true),
        Some("false" | "no" | "off" | "0") => Ok(false),
        Some(other) => Err(format!(
            "{shown} must be true or false, not \"{other:.40}\""
        )),
    };
    if all("allowedtools")
        .chain(all("disallowedtools"))
        .any(|it| it.is_table)
    {
        return Err("its tools must be a list, and not a table".to_owned());
    }
    if let Some(shell) = scalar("shell").filter(|shell| shell != "bash") {
        return Err(format!(
            "its commands are for {shell:.40}, and only bash is offered"
        ));
    }
    let first_line = body
        .lines()
        .map(|line| line.trim_start_matches('#').trim())
        .find(|it| !it.is_empty());
    // As YAML, `[file]` would lose its brackets.
    let hint = written(text, "argumenthint").map(|it| it.trim().to_owned());
    let hooks = match written(text, "hooks") {
        Some(hooks) => Some(tree(&hooks).ok_or("its hooks are not valid YAML")?),
        None if scalar("hooks").is_some() => {
            return Err("its hooks must start a line of their own".to_owned());
        }
        None => None,
    };
    let forks = match scalar("context").as_deref() {
        None | Some("inline") => false,
        Some("fork") => true,
        Some(other) => {
            return Err(format!(
                "context must be fork or inline, not \"{other:.40}\""
            ));
        }
    };
    let is_other = |entry: &&Entry| role(&entry.key) == Role::Unknown;
    let header = Header {
        name: scalar("name"),
        description: scalar("description")
            .unwrap_or(format!("{:.100}", first_line.ok_or("it is empty")?)),
        when_to_use: scalar("whentouse"),
        paths: scalar("paths"),
        argument_hint: hint
            .filter(|it| it.starts_with('['))
            .or(scalar("argumenthint"))
            .unwrap_or_default(),
        arguments: all("arguments")
            .filter(|it| !it.is_table)
            .flat_map(words)
            .collect(),
        allow: all("allowedtools").flat_map(words).collect(),
        deny: all("disallowedtools").flat_map(words).collect(),
        hooks: hooks.filter(Value::is_object),
        model: scalar("model").filter(|model| model != "inherit"),
        fork: forks.then(|| scalar("agent").unwrap_or("general-purpose".to_owned())),
        is_for_user: switch("userinvocable", "user-invocable", true)?,
        is_for_model: !switch("disablemodelinvocation", "disable-model-invocation", false)?,
        is_described: true,
        unfollowed: entries
            .iter()
            .filter(is_other)
            .map(|it| spelling(text, &it.key))
            .collect(),
    };
    Ok((header, body))
}

fn restricting(key: &str) -> Option<&'static str> {
    let is_meant =
        |name: &&str| name.len().abs_diff(key.len()) <= 1 && strsim::osa_distance(key, name) <= 1;
    RESTRICTING.into_iter().find(is_meant)
}

fn role(key: &str) -> Role {
    let is_among = |keys: &str| keys.split_whitespace().any(|known| known == key);
    match key {
        "description" | "whentouse" => Role::Prose,
        _ if restricting(key).is_some() => Role::Restricts,
        _ if is_among(FOLLOWED) || is_among(DESCRIPTIVE) => Role::Other,
        _ => Role::Unknown,
    }
}

/// The header's lines from the one that starts with `key`.
fn lines_from<'a>(text: &'a str, key: &str) -> impl Iterator<Item = &'a str> {
    let mut lines = text.trim_start().lines();
    let has_header = lines.next().is_some_and(|line| line.trim_end() == "---");
    let starts = move |line: &&str| {
        !line.starts_with([' ', '\t', '#'])
            && line
                .split_once(':')
                .is_some_and(|(name, _)| plain(name) == key)
    };
    let header = lines.take_while(move |line| has_header && line.trim_end() != "---");
    header.skip_while(move |line| !starts(line))
}

/// The key as its author wrote it.
fn spelling(text: &str, key: &str) -> String {
    let line = lines_from(text, key)
        .next()
        .and_then(|line| line.split(':').next());
    format!("{:.40}", line.unwrap_or(key))
}

/// The key's value as its author wrote it.
fn written(text: &str, key: &str) -> Option<String> {
    let mut lines = lines_from(text, key);
    let (_, first) = lines.next()?.split_once(':')?;
    let rest = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t', '#']));
    Some(
        [first]
            .into_iter()
            .chain(rest)
            .collect::<Vec<_>>()
            .join("\n"),
    )
}

/// They are parted by commas or spaces, except within brackets.
fn words(entry: &Entry) -> Vec<String> {
    let (text, mut depth) = (entry.scalars.join(","), 0);
    let is_gap = |c: char| {
        depth = (depth + i32::from(c == '(') - i32::from(c == ')')).max(0);
        depth == 0 && (",[]\"".contains(c) || c.is_whitespace())
    };
    text.split(is_gap)
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}

/// Aliases and great depth are refused, so that the cost is that of the text's length.
fn tree(text: &str) -> Option<Value> {
    let mut parser = Parser::new_from_str(text);
    // Each open list or table, with its items, or with its keys and values in turn.
    let mut open: Vec<Vec<Value>> = vec![Vec::new()];
    loop {
        let value = match parser.next_token().ok()?.0 {
            Event::StreamEnd => return Some(open.pop()?.pop().unwrap_or_default()),
            Event::MappingStart(..) | Event::SequenceStart(..) if open.len() < DEEPEST => {
                open.push(Vec::new());
                continue;
            }
            Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => continue,
            Event::SequenceEnd => open.pop()?.into(),
            Event::MappingEnd => {
                let pair =
                    |it: &[Value]| Some((it.first()?.as_str()?.to_owned(), it.get(1)?.clone()));
                open.pop()?
                    .chunks(2)
                    .map(pair)
                    .collect::<Option<Map<_, _>>>()?
                    .into()
            }
            Event::Scalar(text, TScalarStyle::Plain, ..) => {
                serde_json::from_str(&text).unwrap_or(text.into())
            }
            Event::Scalar(text, ..) => text.into(),
            _ => return None,
        };
        open.last_mut()?.push(value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(lines: &str) -> Result<Header, String> {
        read(&format!("---\n{lines}\n---\nGo.")).map(|it| it.0)
    }

    #[test]
    fn tools_read_the_same_however_they_are_listed() {
        for line in [
            "allowed-tools: Bash(git add:*), Read",
            "allowed-tools: Bash(git add:*) Read",
            "allowed-tools: [\"Bash(git add:*)\", Read]",
            "allowed-tools: [Bash(git add:*), Read]",
            "allowedTools:\n  - Bash(git add:*)\n  - Read # to look",
        ] {
            for before in [
                "description: a",
                "description: Use when: x\nargument-hint: [a] [b]",
            ] {
                assert_eq!(
                    header(&format!("{before}\n{line}")).unwrap().allow,
                    ["Bash(git add:*)", "Read"],
                    "{line}"
                );
            }
        }
    }

    #[test]
    fn a_restriction_holds_however_it_is_typed_or_the_file_is_left_out() {
        for line in [
            "disable-model-invocation: True",
            "disable_model_invocation: \"yes\"",
            "disable-model-invocaton: true",
        ] {
            assert!(!header(line).unwrap().is_for_model, "{line}");
        }
        for line in [
            "disable-model-invocation: perhaps",
            "hooks: &a\n  x: *a",
            "disallowed-tools:\n  Bash: true",
        ] {
            assert!(header(line).is_err(), "{line}");
        }
        assert!(header(&format!("hooks: {}", "[".repeat(100_000))).is_err());
    }

    #[test]
    fn hooks_keep_their_shape_and_other_keys_are_named() {
        let read = header("hooks:\n  Stop:\n    - hooks:\n        - {type: command, timeout: 5}\nmy-key: 1\nlicense: MIT").unwrap();
        assert_eq!(
            read.hooks,
            Some(serde_json::json!({"Stop": [{"hooks": [{"type": "command", "timeout": 5}]}]}))
        );
        assert_eq!(read.unfollowed, ["my-key"]);
    }
}
