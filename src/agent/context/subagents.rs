//! The kinds of sub-agent: two that are built in, and those of `.claude/agents/*.md`.

use std::collections::BTreeMap;
use std::fs;

use cordon_policy::network::wildcard;
use cordon_protocol::agent::Setup;

use super::front_matter::{self, Entry, Role, plain};
use crate::frontend::Frontend;

const BUILT_IN: [&str; 2] = [
    include_str!("general-purpose.md"),
    include_str!("explore.md"),
];

/// The header's keys that restrict a sub-agent.
#[derive(Clone, Copy)]
enum Restriction {
    Tools,
    Without,
    Mode,
    Turns,
    /// Another program's, which Cordon cannot follow.
    Foreign,
}

/// Each, under the names that people give it.
const RESTRICTIONS: [(Restriction, &str); 5] = [
    (Restriction::Tools, "tools allowedtools allowtools"),
    (
        Restriction::Without,
        "disallowedtools disallowtools disallowed deniedtools denytools deny blockedtools disabledtools excludetools forbiddentools",
    ),
    (Restriction::Mode, "permissionmode"),
    (Restriction::Turns, "maxturns"),
    (Restriction::Foreign, "permissions readonly"),
];

/// The modes that add no restriction to the parent's.
const OTHER_MODES: &str =
    "default manual acceptedits auto dontask bypasspermissions delegate inherit";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Kind {
    pub description: String,
    pub prompt: String,
    pub model: Option<String>,
    pub max_turns: Option<u32>,
    /// A tool must be on each of these lists. Names are in lower case.
    tools: Vec<Vec<String>>,
    without: Vec<String>,
    pub only_reads: bool,
}

impl Kind {
    /// A list can only leave out what the parent has. `Bash(git *)` is not a name, and so gives
    /// no tool in `tools`, while it takes the whole tool away in `disallowedTools`.
    pub fn may_use(&self, tool: &str) -> bool {
        let tool = tool.to_lowercase();
        let names = |name: &str| {
            wildcard(name, &tool)
                || name.starts_with("mcp__") && tool.starts_with(&format!("{name}__"))
        };
        let means = |entry: &String| {
            let name = entry.split(['(', ':']).next().unwrap_or(entry);
            names(name)
                || is_slip_of(&plain(name), &plain(&tool))
                || (name, tool.as_str()) == ("shell", "bash")
        };
        let lists = |list: &Vec<String>| list.iter().any(|name| names(name));
        self.tools.iter().all(lists) && !self.without.iter().any(means)
    }

    fn restrict(&mut self, restriction: Restriction, entry: &Entry) -> Result<(), String> {
        let (key, text) = (&entry.key, entry.scalars.join(" "));
        match restriction {
            Restriction::Foreign if text == "false" => {}
            Restriction::Foreign => {
                return Err(format!(
                    "Cordon cannot follow \"{key}\": write tools, disallowedTools or permissionMode"
                ));
            }
            _ if entry.is_table => return Err(format!("\"{key}\" cannot be a table")),
            Restriction::Tools => self.tools.push(tool_names(&text)),
            Restriction::Without => self.without.extend(tool_names(&text)),
            Restriction::Mode => match plain(&text).as_str() {
                "plan" => self.only_reads = true,
                mode if mode.is_empty() || OTHER_MODES.split(' ').any(|other| other == mode) => {}
                _ => return Err(format!("there is no permissionMode \"{text}\"")),
            },
            Restriction::Turns if text.is_empty() => {}
            Restriction::Turns => {
                let turns = text.parse().map_err(|_| "maxTurns must be a number")?;
                self.max_turns = self.max_turns.into_iter().chain([turns]).min();
            }
        }
        Ok(())
    }
}

/// By name. The administrator's beat the project's, which beat the user's.
pub fn load(setup: &Setup, frontend: &Frontend) -> BTreeMap<String, Kind> {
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
                Err(why) => frontend.notice(format!("{} is left out: {why}", path.display())),
            }
        }
    }
    kinds
}

fn parse(text: &str) -> Result<(String, Kind), String> {
    let (header, prompt) = front_matter::read(text, |key| match key {
        "description" => Role::Prose,
        "name" | "model" | "color" | "hooks" | "skills" | "memory" | "mcpservers" => Role::Other,
        _ if restriction(key).is_some() => Role::Restricts,
        _ => Role::Unknown,
    })?;
    let scalar = |key: &str| {
        let entry = header.iter().rfind(|entry| entry.key == key)?;
        Some(entry.scalars.join(" ").trim().to_owned()).filter(|text| !text.is_empty())
    };
    let required = |key| scalar(key).ok_or(format!("its header has no \"{key}\""));
    let mut kind = Kind {
        description: required("description")?,
        prompt: prompt.trim().to_owned(),
        model: scalar("model").filter(|model| model != "inherit"),
        ..Kind::default()
    };
    for entry in &header {
        if let Some(restriction) = restriction(&entry.key) {
            kind.restrict(restriction, entry)?;
        }
    }
    let hooks = scalar("hooks").map(|hooks| plain(&hooks));
    if hooks.is_some_and(|all| all.contains("pretooluse") || all.contains("permissionrequest")) {
        return Err("Cordon does not run a header's hooks: move them to the settings".to_owned());
    }
    Ok((required("name")?, kind))
}

fn restriction(key: &str) -> Option<Restriction> {
    let is_named = |names: &str| names.split(' ').any(|name| is_slip_of(key, name));
    let found = RESTRICTIONS.iter().find(|(_, names)| is_named(names));
    found.map(|&(restriction, _)| restriction)
}

/// Whether `word` is `name`, or one slip of the fingers from it.
fn is_slip_of(word: &str, name: &str) -> bool {
    word.len().abs_diff(name.len()) <= 1 && strsim::osa_distance(word, name) <= 1
}

/// Whatever cannot be part of a name parts two names, except within brackets.
fn tool_names(text: &str) -> Vec<String> {
    let mut depth = 0;
    let is_gap = |c: char| {
        depth = (depth + i32::from(c == '(') - i32::from(c == ')')).max(0);
        depth == 0 && !c.is_alphanumeric() && !"_-*:".contains(c)
    };
    let text = text.to_lowercase().replace(" (", "(");
    let words = text.split(is_gap).map(|word| word.trim_start_matches('-'));
    let words = words.filter(|word| !word.is_empty());
    words.map(str::to_owned).collect()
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

    #[test]
    fn a_restriction_holds_however_it_is_typed_or_the_file_is_left_out() {
        let kind = |about, line| parse(&format!("---\nname: a\ndescription: {about}\n{line}\n---"));
        for about in [
            "b",
            "Use when: x",
            ">\n  b",
            "Like so:\nuser: \"hi\"\n<example>",
        ] {
            assert!(kind(about, "color: red").unwrap().1.may_use("Bash"));
            for line in [
                "disallowedTools: bash, write",
                "disallowedTools: Write; Bash",
                "disallowedTools: Write|Bsah",
                "disallowedTools: [Write,\u{a0}“Bash”",
                "disallowedTools:\n\t- Write\n\t- Bash",
                "disallowedTools: Bash\ndisallowedTools: Write",
                "disalowed-tools: Bash",
                "\"tools\": Read",
                "  tools: Read",
                "tools:Read",
                "tools = Read",
                "tools: Read # not Bash",
                "tools: Read, Bash (git *)",
                "allowed-tools: read",
                "metadata:\n  tools: Read",
            ] {
                let kind = kind(about, line).unwrap().1;
                assert!(
                    !kind.may_use("Bash") && kind.may_use("Read"),
                    "{about} {line}"
                );
            }
            assert!(kind(about, "permissionMode: Plan").unwrap().1.only_reads);
            assert!(kind(about, "tools: *").unwrap().1.may_use("Bash"));
            for line in [
                "permissionMode: read-only",
                "\u{1b}[32mtools: Read\u{1b}[0m",
                "tools:\n  bash: false",
                "permission:\n  bash: deny",
                "hooks:\n  PreToolUse:\n    - matcher: Bash",
            ] {
                assert!(kind(about, line).is_err(), "{about} {line}");
            }
        }
    }

    #[test]
    fn deep_nesting_and_aliases_lose_no_restriction() {
        let aliases = "a: &a [x, x]\nb: &b [*a, *a]\nc: [*b, *b]".to_owned();
        for other in [aliases, format!("a: {}", "[".repeat(100_000))] {
            let text = format!("---\nname: a\n{other}\ndescription: b\ntools: Read\n---");
            assert!(!parse(&text).unwrap().1.may_use("Bash"));
        }
    }
}
