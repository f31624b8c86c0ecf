//! The kinds of sub-agent: two that are built in, and those of `.claude/agents/*.md`.

use std::collections::BTreeMap;
use std::fs;

use cordon_protocol::agent::Setup;

use crate::desk::Desk;

const BUILT_IN: [&str; 2] = [
    include_str!("general-purpose.md"),
    include_str!("explore.md"),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Kind {
    pub description: String,
    pub prompt: String,
    pub model: Option<String>,
    pub max_turns: Option<u32>,
    /// `None` is all of the parent's.
    tools: Option<Vec<String>>,
    without: Vec<String>,
    pub only_reads: bool,
}

impl Kind {
    /// A list can only leave out what the parent has. `Bash(git *)` is not a name, and so gives
    /// no tool in `tools`, while it takes the whole tool away in `disallowedTools`.
    pub fn may_use(&self, tool: &str) -> bool {
        let names = |name: &str| {
            let server = name.trim_end_matches("__*");
            name == "*"
                || name == tool
                || server.starts_with("mcp__") && tool.starts_with(&format!("{server}__"))
        };
        self.tools
            .as_ref()
            .is_none_or(|tools| tools.iter().any(|name| names(name)))
            && !self
                .without
                .iter()
                .any(|name| names(name.split('(').next().unwrap_or(name)))
    }
}

/// By name. The administrator's beat the project's, which beat the user's.
pub fn load(setup: &Setup, desk: &Desk) -> BTreeMap<String, Kind> {
    let mut kinds: BTreeMap<_, _> = BUILT_IN.into_iter().flat_map(parse).collect();
    let mut dirs = vec![
        setup.user_dir.clone(),
        setup.root.join(".claude"),
        setup.cwd.join(".claude"),
    ];
    dirs.push(setup.managed_dir.join(".claude"));
    dirs.dedup();
    for dir in dirs {
        let entries = fs::read_dir(dir.join("agents"))
            .into_iter()
            .flatten()
            .flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.retain(|path| {
            path.extension()
                .is_some_and(|end| end.eq_ignore_ascii_case("md"))
        });
        paths.sort();
        for path in paths {
            let text = super::read_small(&path).map_err(|error| error.to_string());
            match text.and_then(|text| parse(&text)) {
                Ok((name, kind)) => drop(kinds.insert(name, kind)),
                Err(why) => desk.notice(format!("{} is left out: {why}", path.display())),
            }
        }
    }
    kinds
}

fn parse(text: &str) -> Result<(String, Kind), String> {
    let mut lines = text.trim_start().lines();
    let is_fence = |line: &str| line.trim_end() == "---";
    if !lines.next().is_some_and(is_fence) || !lines.clone().any(is_fence) {
        return Err("it must start with a header between two lines of ---".to_owned());
    }
    let header = read_header(lines.by_ref().take_while(|line| !is_fence(line)));
    let scalar = |key| {
        header
            .get(key)
            .map(|lines| unquote(&lines.join(" ")).to_owned())
            .filter(|v| !v.is_empty())
    };
    let list = |key| header.get(key).map(|lines| read_list(lines));
    let required = |key| scalar(key).ok_or(format!("its header has no \"{key}\""));
    let max_turns = scalar("maxturns").map(|count| count.parse()).transpose();
    let kind = Kind {
        description: required("description")?,
        prompt: lines.collect::<Vec<_>>().join("\n").trim().to_owned(),
        model: scalar("model").filter(|model| model != "inherit"),
        max_turns: max_turns.map_err(|_| "maxTurns must be a number")?,
        tools: list("tools"),
        without: list("disallowedtools").unwrap_or_default(),
        only_reads: scalar("permissionmode").is_some_and(|mode| mode == "plan"),
    };
    Ok((required("name")?, kind))
}

/// Each key in lower case, with its value's lines. Headers look like YAML, but real ones hold
/// unquoted prose with colons, which a YAML parser refuses.
fn read_header<'a>(lines: impl Iterator<Item = &'a str>) -> BTreeMap<String, Vec<&'a str>> {
    let (mut header, mut key) = (BTreeMap::<_, Vec<_>>::new(), String::new());
    for line in lines.filter(|line| !line.trim_start().starts_with('#')) {
        let mut value = line;
        if let Some((name, rest)) = line
            .split_once(':')
            .filter(|_| line.starts_with(char::is_alphabetic))
        {
            (key, value) = (name.trim().to_lowercase().replace(['-', '_'], ""), rest);
        }
        let value = match key.as_str() {
            "description" => value.trim(),
            _ => value.split(" #").next().unwrap_or(value).trim(),
        };
        let is_block_mark = matches!(value.trim_end_matches(['-', '+']), "|" | ">");
        header
            .entry(key.clone())
            .or_default()
            .extend((!is_block_mark).then_some(value));
    }
    header
}

fn read_list(lines: &[&str]) -> Vec<String> {
    let mut depth = 0;
    let is_gap = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth <= 0 && ", \t[]".contains(c)
    };
    let joined = lines.join(" ");
    let words = joined.split(is_gap);
    words
        .map(unquote)
        .filter(|word| !matches!(*word, "" | "-"))
        .map(str::to_owned)
        .collect()
}

fn unquote(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_reads_the_same_however_it_is_written() {
        let plain =
            parse("---\nname: a\ndescription: Use when: x\ntools: Read, Grep\n---\nGo.").unwrap();
        assert!(plain.1.may_use("Grep") && !plain.1.may_use("Bash"));
        for header in [
            "name: \"a\"\ndescription: 'Use when: x'\ntools: [\"Read\", 'Grep',]",
            "# mine\nName: a # short\ndescription: >-\n  Use when:\n  x\ntools:\n  - Read\n  - Grep\n",
            "name:\ta  \ndescription: Use when: x\ntools:\n- Read\n- Grep",
        ] {
            assert_eq!(
                parse(&format!("\n--- \n{header}\n---\n\nGo.\n")).unwrap(),
                plain,
                "{header}"
            );
        }
        assert!(BUILT_IN.iter().all(|text| parse(text).is_ok()));
    }

    #[test]
    fn a_rule_in_a_list_of_tools_errs_towards_less() {
        let kind = |line| {
            parse(&format!("---\nname: a\ndescription: b\n{line}\n---"))
                .unwrap()
                .1
        };
        assert!(!kind("tools: Bash(git *)").may_use("Bash"));
        assert!(!kind("tools: Bash(git * x)").may_use("Write"));
        assert!(!kind("disallowedTools: Bash(rm *)").may_use("Bash"));
        assert!(!kind("tools: []").may_use("Read"));
        assert!(kind("tools: mcp__db").may_use("mcp__db__query"));
    }
}
