//! The syntax of one permission rule, `Tool` or `Tool(spec)`, and the slips that people make in it.

/// The tools whose names are put right when written in another letter case.
pub const TOOLS: [&str; 16] = [
    "Agent",
    "AskUserQuestion",
    "Bash",
    "Edit",
    "ExitPlanMode",
    "Glob",
    "Grep",
    "LS",
    "MultiEdit",
    "NotebookEdit",
    "Read",
    "Skill",
    "TodoWrite",
    "WebFetch",
    "WebSearch",
    "Write",
];

/// A rule in its evident meaning.
#[derive(Debug, PartialEq, Eq)]
pub struct Parsed<'a> {
    pub tool: &'a str,
    pub spec: Option<&'a str>,
    /// What is wrong with the way it is written.
    pub slip: Option<&'static str>,
}

/// The sandbox's rules that a permission rule adds to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feeds {
    Files,
    Network,
}

pub fn feeds(text: &str) -> Option<Feeds> {
    let parsed = parse(text)?;
    parsed.spec?;
    match parsed.tool {
        "WebFetch" => Some(Feeds::Network),
        tool => path_tool(tool).map(|_| Feeds::Files),
    }
}

/// `Read` or `Edit`, whichever has the path rules that govern `tool`.
pub fn path_tool(tool: &str) -> Option<&'static str> {
    match tool {
        "Read" | "Glob" | "Grep" | "LS" => Some("Read"),
        "Edit" | "Write" | "MultiEdit" | "NotebookEdit" => Some("Edit"),
        _ => None,
    }
}

/// Nothing if the text has no evident meaning.
pub fn parse(text: &str) -> Option<Parsed<'_>> {
    let text = text.trim();
    let (name, spec) = match text.split_once('(') {
        Some((name, rest)) => (name, Some(rest)),
        None => (text, None),
    };
    let mut slip = None;
    let mut tool = name.trim_end();
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_-*".contains(c);
    if tool.is_empty() || !(tool.chars().all(is_name) || tool.starts_with("mcp__")) {
        return without_brackets(text);
    }
    if tool != name {
        slip = Some("there is a space before the bracket");
    }
    if let Some(known) = known_tool(tool).filter(|known| *known != tool) {
        slip = Some("the tool's name is in the wrong letter case");
        tool = known;
    }
    if tool == "Task" {
        tool = "Agent";
    }
    let spec = spec.map(|rest| {
        rest.strip_suffix(')').unwrap_or_else(|| {
            slip = Some("it does not end with a closing bracket");
            rest.rsplit_once(')').map_or(rest, |(spec, _)| spec)
        })
    });
    if spec.is_some_and(|spec| spec.trim().is_empty()) {
        slip = Some("the brackets are empty");
    }
    let is_everything =
        |spec: &str| spec.trim().is_empty() || spec == "*" && path_tool(tool).is_none();
    let spec = spec.filter(|spec| !is_everything(spec));
    Some(Parsed { tool, spec, slip })
}

pub fn known_tool(name: &str) -> Option<&'static str> {
    TOOLS
        .into_iter()
        .find(|tool| tool.eq_ignore_ascii_case(name))
}

/// `Bash: rm *`, `rm -rf *` or `~/.ssh`.
fn without_brackets(text: &str) -> Option<Parsed<'_>> {
    let named = text.split_once([':', ' ']);
    let named = named.and_then(|(name, spec)| Some((known_tool(name)?, spec.trim())));
    let (tool, spec) = match named {
        Some(named) => named,
        None if text.is_empty() || text.starts_with('(') || wraps_a_rule(text) => return None,
        None if text.contains([' ', ':']) => ("Bash", text),
        None => ("Read", text),
    };
    Some(Parsed {
        tool,
        spec: Some(spec).filter(|spec| !spec.is_empty()),
        slip: Some("a rule is written Tool or Tool(…)"),
    })
}

/// As `"Bash(rm *)"` and `- Read(a)` do, or `Read（a）` with its wide brackets.
fn wraps_a_rule(text: &str) -> bool {
    let name = text.split_once(['(', '（']);
    name.is_some_and(|(name, _)| TOOLS.iter().any(|tool| name.ends_with(tool)))
}

/// The tool that a deny or ask of `name` was probably meant for.
pub fn meant_tool(name: &str) -> Option<&'static str> {
    if name.contains('*') || name.starts_with("mcp__") || TOOLS.contains(&name) {
        return None;
    }
    match name.to_ascii_lowercase().replace(['_', '-'], "").as_str() {
        "shell" | "terminal" | "exec" | "command" | "runshellcommand" => Some("Bash"),
        "readfile" => Some("Read"),
        "writefile" | "editfile" => Some("Edit"),
        "fetch" => Some("WebFetch"),
        // Claude Code has a tool named LSP.
        _ => super::unknown::closest(name, TOOLS.into_iter().filter(|&tool| tool != "LS")),
    }
}

/// Whether the text is `Read(a), Read(b)` or `Bash, Write`.
pub fn is_several(text: &str) -> bool {
    let is_gap = |c: char| c.is_whitespace() || ",;|".contains(c);
    let starts_a_rule = |rest: &str| {
        let name = rest.trim_start_matches(is_gap).split_once('(');
        name.is_some_and(|(name, _)| TOOLS.contains(&name))
    };
    let names: Vec<_> = text.split(is_gap).filter(|name| !name.is_empty()).collect();
    text.split(')').skip(1).any(starts_a_rule)
        || names.len() > 1 && names.iter().all(|name| TOOLS.contains(name))
}
