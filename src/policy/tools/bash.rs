//! Decides a call of the Bash tool.
//!
//! A deny or ask needs one command anywhere in the line, under any of its spellings. An allow needs
//! every command, as written, in a line that is simple enough to be sure of.

use std::path::{Path, PathBuf};

use super::command_pattern::CommandPattern;
use super::paths::{Situation, Target};
use super::programs;
use super::rules::{Mode, Subject, ToolRule, Tools};
use super::ruling::{Placement, Reason, Ruling};
use super::script::{MAX_NESTING, Part, Script, Unparsed, Word};
use crate::{Access, Decision, Policy, Rule};

const UNPARSED: &str = "Cordon could not parse the line";
const REMOVERS: [&str; 2] = ["rm", "rmdir"];
const FREE_DEVICES: [&str; 4] = ["/dev/null", "/dev/stdout", "/dev/stderr", "/dev/stdin"];

/// A command line, parsed.
pub struct Line<'a> {
    text: &'a str,
    script: &'a Script,
}

impl<'a> Line<'a> {
    pub fn new(text: &'a str, script: &'a Script) -> Self {
        let text = text.trim();
        Self { text, script }
    }

    /// Every command, wrapped ones too.
    fn commands(&self) -> impl Iterator<Item = &[Word]> {
        self.script.parts.iter().flat_map(commands_of)
    }

    /// The commands that the line itself runs.
    fn own_parts(&self) -> impl Iterator<Item = &Part> {
        self.script.parts.iter().filter(|part| !part.is_quoted)
    }

    /// Whether it may run a command that its text does not show.
    pub fn is_obscure(&self) -> bool {
        let is_computed = |words: &[Word]| words.first().is_some_and(|word| word.is_dynamic);
        self.script.is_guessed || self.commands().any(is_computed)
    }

    /// By the bare text, in which a backslash may or may not join two lines.
    fn mentions_removal(&self) -> bool {
        [self.text, &self.text.replace("\\\n", "")]
            .iter()
            .any(|text| {
                let text = text.replace(['"', '\'', '\\'], "");
                let mut names = text.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c));
                names.any(|name| REMOVERS.contains(&name))
            })
    }

    fn is_simple(&self) -> bool {
        !self.script.is_intricate && !self.script.is_guessed
    }

    /// The strictest `Bash(…)` deny or ask that matches.
    pub fn restriction<'t>(&self, tools: &'t Tools) -> Option<&'t ToolRule> {
        let mut spellings: Vec<_> = self.commands().flat_map(programs::spellings).collect();
        spellings.push(self.text.split_whitespace().collect::<Vec<_>>().join(" "));
        spellings.extend_from_slice(&self.script.pipelines);
        let matches = |(pattern, rule): &(&CommandPattern, &ToolRule)| {
            rule.decision != Decision::Allow && spellings.iter().any(|text| pattern.matches(text))
        };
        let matching = tools.patterns().filter(matches).map(|(_, rule)| rule);
        matching.max_by_key(|rule| (rule.decision, rule.rule.origin.layer))
    }

    /// The `excludedCommands` entry by which the line leaves the sandbox. Every command must be
    /// listed, and substitutions, variables and redirections gain nothing.
    pub fn exclusion<'t>(&self, tools: &'t Tools) -> Option<&'t Rule> {
        let excluding = |part: &Part| {
            let is_plain = part
                .assigned
                .iter()
                .all(|name| programs::is_harmless_variable(name))
                && part.redirections.iter().all(|(_, file)| is_free(file))
                && !part.words.iter().any(|word| word.is_dynamic);
            let text = as_written(&part.words);
            let mut entries = tools.excluded.iter();
            entries.find(|(pattern, _)| is_plain && pattern.matches(&text))
        };
        let entries: Option<Vec<_>> = self.own_parts().map(excluding).collect();
        entries?
            .first()
            .filter(|_| self.is_simple())
            .map(|entry| &entry.1)
    }
}

impl Tools {
    /// Whether the text holds the first word of a deny or an exclusion. If not, it need not be
    /// parsed for [`Self::bearing_on`], which keeps every start cheap.
    pub fn may_bear_on(&self, text: &str) -> bool {
        let denies = self
            .patterns()
            .filter(|(_, rule)| rule.decision == Decision::Deny);
        let mut patterns = denies
            .map(|deny| deny.0)
            .chain(self.excluded.iter().map(|entry| &entry.0));
        patterns.any(|pattern| text.contains(pattern.first_word()))
    }

    /// The deny that names this line, or else the exclusion, as an allow.
    pub fn bearing_on(&self, line: &Line) -> Option<(Decision, &Rule)> {
        let deny = line
            .restriction(self)
            .filter(|rule| rule.decision == Decision::Deny);
        let deny = deny.map(|deny| (Decision::Deny, &deny.rule));
        deny.or_else(|| Some((Decision::Allow, line.exclusion(self)?)))
    }

    /// Why a line stays confined although `excludedCommands` lists a command in it.
    pub fn missed_exclusion(&self, line: &Line) -> Option<String> {
        let is_listed = |words: &[Word]| {
            let text = as_written(words);
            self.excluded.iter().any(|entry| entry.0.matches(&text))
        };
        if line.exclusion(self).is_some() || !line.commands().any(is_listed) {
            return None;
        }
        let unlisted = line.own_parts().find(|part| !is_listed(&part.words));
        Some(match unlisted.filter(|part| !part.words.is_empty()) {
            _ if !line.is_simple() => "no loop, group, substitution or & is excluded".to_owned(),
            Some(part) => format!("`{}` is not in excludedCommands", as_written(&part.words)),
            None => "no variable or redirection to a file is excluded".to_owned(),
        })
    }

    fn patterns(&self) -> impl Iterator<Item = (&CommandPattern, &ToolRule)> {
        self.rules.iter().filter_map(|rule| match &rule.subject {
            Subject::Command(pattern) => Some((pattern, rule)),
            _ => None,
        })
    }
}

/// A deny that matches the bare text tells more than the parser's failure does.
pub(super) fn refuse_unparsed(tools: &Tools, text: &str, why: &Unparsed) -> Ruling {
    let named = Line::new(text, &Script::default()).restriction(tools);
    let deny = named.filter(|rule| rule.decision == Decision::Deny);
    deny.map(ToolRule::ruling).unwrap_or_else(|| {
        let why = format!("{UNPARSED}: {why}");
        Ruling::built_in(Decision::Deny, Reason::Unparsed, &why)
    })
}

/// `whole` is the strictest rule on the tool as a whole.
pub(super) fn decide(
    policy: &Policy,
    line: Line,
    whole: Option<Ruling>,
    situation: &Situation,
) -> Ruling {
    let exclusion = line.exclusion(&policy.tools).cloned();
    let is_confined = exclusion.is_none();
    let judge = Judge {
        tools: &policy.tools,
        files: files(policy, &line, situation),
        line,
        situation,
    };
    Ruling {
        placement: Some(exclusion.map_or(Placement::Sandbox, Placement::Excluded)),
        ..judge.decide(whole, is_confined)
    }
}

/// A file that the line names.
struct File<'a> {
    /// Nothing if only running the line would tell.
    target: Option<Target<'a>>,
    access: Access,
    is_redirection: bool,
    is_removed: bool,
}

/// A `cd` may fail or be skipped, so a relative path is judged from every directory so far.
fn files<'a>(policy: &'a Policy, line: &Line, situation: &Situation) -> Vec<File<'a>> {
    let mut directories = vec![situation.cwd.to_owned()];
    let mut files = Vec::new();
    for part in &line.script.parts {
        let redirections = part.redirections.iter().cloned();
        let mut named: Vec<_> = redirections
            .map(|(access, word)| (access, word, ""))
            .collect();
        for words in commands_of(part) {
            let operands = programs::files_of(words).unwrap_or_default().into_iter();
            named.extend(operands.map(|(access, word)| (access, word, programs::name(words))));
        }
        for (access, word, program) in named.into_iter().filter(|(_, word, _)| !is_free(word)) {
            let file = |target| File {
                target,
                access,
                is_redirection: program.is_empty(),
                is_removed: REMOVERS.contains(&program),
            };
            let Some(path) = path_of(&word, situation.home) else {
                files.push(file(None));
                continue;
            };
            let mut paths: Vec<_> = directories.iter().map(|dir| dir.join(&path)).collect();
            paths.dedup();
            files.extend(
                paths
                    .iter()
                    .map(|path| file(Some(Target::new(policy, access, path, situation)))),
            );
            if word.is_dynamic || program == "cd" && directories.len() > MAX_NESTING {
                files.push(file(None));
            } else if program == "cd" {
                directories.extend(paths.pop());
            }
        }
    }
    files
}

fn path_of(word: &Word, home: &Path) -> Option<PathBuf> {
    let starts: &[&str] = match word.is_dynamic {
        true => &["$HOME", "${HOME}"],
        false if word.is_from_home => &["~"],
        false => return Some(PathBuf::from(&word.text)),
    };
    let rest = starts
        .iter()
        .find_map(|start| word.text.strip_prefix(start))?;
    (rest.is_empty() || rest.starts_with('/')).then(|| home.join(rest.trim_start_matches('/')))
}

struct Judge<'a> {
    tools: &'a Tools,
    line: Line<'a>,
    files: Vec<File<'a>>,
    situation: &'a Situation<'a>,
}

impl Judge<'_> {
    fn decide(&self, whole: Option<Ruling>, is_confined: bool) -> Ruling {
        let tools = self.tools;
        let by_pattern = self.line.restriction(tools).map(ToolRule::ruling);
        let by_path = self.targets().filter_map(Target::restriction);
        let restrictions = by_path.chain(by_pattern).chain(whole.clone());
        let strictest = restrictions.max_by_key(|ruling| ruling.decision);
        if let Some(ruling) = strictest.filter(|ruling| ruling.decision != Decision::Allow) {
            return ruling;
        }
        let has_restrictions = || {
            tools
                .patterns()
                .any(|(_, rule)| rule.decision != Decision::Allow)
        };
        if self.line.script.is_guessed && has_restrictions() {
            return Ruling::safeguard(&format!("{UNPARSED}, so the rules cannot be checked"));
        }
        if self.line.script.is_guessed && self.line.mentions_removal() {
            return Ruling::safeguard(&format!("{UNPARSED}, so it cannot tell what is removed"));
        }
        if self.removes_a_vital_directory() {
            return Ruling::safeguard("it removes a top-level, home or working directory");
        }
        if tools.mode == Mode::BypassPermissions {
            return tools.by_mode(Decision::Allow, Reason::Mode);
        }
        if let Some(rule) = tools
            .auto_allow
            .as_ref()
            .filter(|_| is_confined && tools.mode != Mode::Plan)
        {
            return Ruling::by_rule(Decision::Allow, rule);
        }
        if let Some(caution) = self.targets().find_map(Target::caution) {
            return caution;
        }
        whole.unwrap_or_else(|| self.by_parts())
    }

    fn targets(&self) -> impl Iterator<Item = &Target<'_>> {
        self.files.iter().filter_map(|file| file.target.as_ref())
    }

    fn removes_a_vital_directory(&self) -> bool {
        let removed = self.files.iter().filter(|file| file.is_removed);
        removed
            .filter_map(|file| file.target.as_ref())
            .any(|target| {
                let (cwd, home) = (self.situation.cwd, self.situation.home);
                let emptied = target
                    .real
                    .parent()
                    .filter(|dir| target.real.ends_with("*") && *dir != cwd);
                let path = emptied.unwrap_or(&target.real);
                path.components().count() <= 2 || cwd.starts_with(path) || home.starts_with(path)
            })
    }

    fn by_parts(&self) -> Ruling {
        let ask = |why| Ruling::built_in(Decision::Ask, Reason::Unmatched, why);
        let changes_directory = self
            .line
            .commands()
            .any(|words| programs::name(words) == "cd");
        for file in &self.files {
            let Some(target) = &file.target else {
                return ask("a file's name is known only when the command runs");
            };
            if file.access == Access::Write && changes_directory {
                return ask("it changes directory and writes");
            }
            // Writing by redirection is no part of any command that a rule names.
            let is_edit = file.is_redirection && file.access == Access::Write;
            let is_open = !is_edit || self.tools.mode.accepts_edits();
            if target.allow().is_none() && !(is_open && target.is_in_working_directories()) {
                return ask(match is_edit {
                    true => "a redirection needs an Edit allow",
                    false => "it names a file outside the working directories",
                });
            }
        }
        if let Some(rule) =
            self.allow(|pattern| pattern.is_exact() && pattern.matches(self.line.text))
        {
            return rule;
        }
        if !self.line.is_simple() {
            return ask("only an exact rule allows substitutions, compound commands and &");
        }
        let parts = self
            .line
            .own_parts()
            .map(|part| self.allow_part(part, changes_directory));
        let rulings: Option<Vec<_>> = parts.collect();
        let telling =
            rulings.and_then(|rulings| rulings.into_iter().max_by_key(|a| a.rule.origin.layer));
        telling.unwrap_or_else(|| self.tools.by_mode(Decision::Ask, Reason::Unmatched))
    }

    fn allow(&self, matches: impl Fn(&CommandPattern) -> bool) -> Option<Ruling> {
        let mut rules = self.tools.patterns();
        let found =
            rules.find(|(pattern, rule)| rule.decision == Decision::Allow && matches(pattern));
        found.map(|(_, rule)| rule.ruling())
    }

    fn allow_part(&self, part: &Part, changes_directory: bool) -> Option<Ruling> {
        if !part
            .assigned
            .iter()
            .all(|name| programs::is_harmless_variable(name))
        {
            // The rule has to spell out the variables too.
            let assignments = self.line.text.split_once(&as_written(&part.words))?.0;
            let is_alone = self.line.own_parts().count() == 1 && !part.words.is_empty();
            let spells = |p: &CommandPattern| {
                p.example().starts_with(assignments) && p.matches(self.line.text)
            };
            return self
                .allow(spells)
                .filter(|_| is_alone && !assignments.is_empty());
        }
        let (words, has_more) = programs::unwrapped(&part.words);
        if has_more && programs::files_of(words).is_some() || words.first()?.is_dynamic {
            return None;
        }
        let texts = [as_written(&part.words), as_written(words)];
        let by_rule = self.allow(|pattern| {
            let mut matching = texts.iter().filter(|text| pattern.matches(text));
            match pattern.is_exact() {
                true => !has_more && matching.any(|text| self.line.text.contains(text)),
                false => !programs::needs_an_exact_rule(words) && matching.next().is_some(),
            }
        });
        if by_rule.is_some() || has_more || words.iter().any(|word| word.is_dynamic) {
            return by_rule;
        }
        if self.tools.mode.accepts_edits() && programs::is_simple_edit(words) {
            return Some(self.tools.by_mode(Decision::Allow, Reason::Mode));
        }
        // In another directory git may find a repository whose configuration runs programs.
        let is_read_only =
            programs::is_read_only(words) && !(changes_directory && words[0].text == "git");
        is_read_only.then(|| Ruling::harmless("a read-only command"))
    }
}

/// Wrappers nest within the limit in every part that was parsed. A guessed one may not.
fn commands_of(part: &Part) -> Vec<&[Word]> {
    let commands = programs::commands_in(&part.words).unwrap_or_else(|_| vec![&part.words]);
    commands
        .into_iter()
        .filter(|words| !words.is_empty())
        .collect()
}

fn as_written(words: &[Word]) -> String {
    let raw: Vec<_> = words.iter().map(|word| word.raw.as_str()).collect();
    raw.join(" ")
}

fn is_free(file: &Word) -> bool {
    FREE_DEVICES.contains(&file.text.as_str())
}
