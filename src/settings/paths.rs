//! Turns a path as it is written in a setting into absolute patterns.
//!
//! An allow has one reading. A deny that can be read in several ways applies in all of them.

use std::path::{Path, PathBuf};

use cordon_policy::{Layer, Pattern};

use super::places::Places;
use super::source::Source;

/// The most alternatives that the braces of one pattern may give.
const MAX_ALTERNATIVES: usize = 64;

/// Top-level directories without which no program starts, and whose names projects use too.
const VITAL: [&str; 8] = ["bin", "sbin", "lib", "lib64", "usr", "dev", "proc", "sys"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Allow,
    Deny,
}

/// The path that an entry of `sandbox.filesystem` names, read with no regard to glob characters.
pub fn literal(text: &str, source: &Source, places: &Places) -> PathBuf {
    let path = match home_relative(text) {
        Some(rest) => places.home.join(rest),
        None => source.base.join(text),
    };
    without_dots(&path)
}

pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            std::path::Component::ParentDir => drop(plain.pop()),
            _ => plain.push(component),
        }
    }
    plain
}

/// An entry of `sandbox.filesystem`: `/x` is absolute, and `x` starts at the project.
pub fn sandbox(
    text: &str,
    is_literal: bool,
    intent: Intent,
    source: &Source,
    places: &Places,
) -> Vec<Pattern> {
    let mut starts = home_starts(text, intent, source, places);
    if text.starts_with('/') {
        starts.push((Path::new("/"), text));
    } else if starts.is_empty() {
        starts.push((&source.base, text));
        if intent == Intent::Deny && source.path.is_some() && source.layer == Layer::User {
            starts.push((&places.workspace.root, text));
        }
    }
    let mut patterns = Vec::new();
    for (anchor, rest) in starts {
        let exact = || Pattern::literal(&without_dots(&anchor.join(rest.trim_start_matches('/'))));
        if !is_literal {
            patterns.extend(globs(anchor, rest, intent));
        }
        // Names such as `app/[id]` are common.
        let is_special = |byte: &u8| matches!(byte, b'[' | b'?' | b'\\');
        let looks_special = || rest.as_bytes().iter().any(is_special) && !rest.contains('*');
        if is_literal || looks_special() && (intent == Intent::Deny || exact().base().exists()) {
            patterns.push(exact());
        }
    }
    distinct(patterns)
}

/// The path in `Read(…)` or `Edit(…)`, in gitignore's syntax: `//x` is absolute, `/x` starts at
/// the source's own directory, and a name without a slash matches at any depth.
pub fn permission(text: &str, intent: Intent, source: &Source, places: &Places) -> Vec<Pattern> {
    let mut starts = home_starts(text, intent, source, places);
    let floating;
    if text.starts_with("//") {
        starts.push((Path::new("/"), text));
    } else if text.starts_with('/') {
        starts.push((&source.rule_base, text));
        if intent == Intent::Deny && may_be_absolute(text, source, places) {
            starts.push((Path::new("/"), text));
        }
    } else if starts.is_empty() {
        let mut rest = text.strip_prefix("./").unwrap_or(text);
        let name = match intent {
            Intent::Allow => rest,
            Intent::Deny => rest.strip_suffix("/**").unwrap_or(rest),
        };
        let name = name.trim_end_matches('/');
        let floats = !name.contains('/') && !matches!(name, "" | "." | "..");
        if floats {
            floating = format!("**/{rest}");
            rest = &floating;
        }
        // A project's rules mean the same from whichever of its folders the run starts.
        let project = match source.is_project() {
            true => &source.base,
            false => &places.workspace.root,
        };
        if intent == Intent::Deny || source.is_project() {
            starts.push((project, rest));
        }
        let is_covered = !starts.is_empty() && rest.starts_with("**/");
        if (intent == Intent::Deny || !source.is_project()) && !is_covered {
            starts.push((&places.cwd, rest));
        }
    }
    let mut patterns = Vec::new();
    for (anchor, rest) in starts {
        patterns.extend(globs(anchor, rest, intent));
        if intent == Intent::Deny && rest.contains('[') {
            patterns.push(Pattern::new(anchor, &rest.replace('[', "\\[")));
        }
    }
    distinct(patterns)
}

/// Whether a permission rule's `/x` can have been meant as an absolute path. Only a project's own
/// rules are judged by what the project holds, so that a repository cannot sway another's deny.
pub fn may_be_absolute(text: &str, source: &Source, places: &Places) -> bool {
    let pattern = Pattern::new(Path::new("/"), text);
    let mut names = pattern.base().iter().skip(1);
    match (names.next(), names.next()) {
        (None, _) => false,
        (Some(_), Some(_)) => true,
        (Some(name), None) => {
            let is_the_projects = || {
                source.rule_base.join(name).exists()
                    || places.workspace.root.starts_with(pattern.base())
            };
            let is_vital = VITAL.iter().any(|vital| name == *vital);
            !(is_vital || source.is_project() && is_the_projects())
        }
    }
}

/// What follows `~/`, `$HOME/` or `${HOME}/`.
pub fn home_relative(text: &str) -> Option<&str> {
    ["~", "$HOME", "${HOME}"].iter().find_map(|home| {
        let rest = text.strip_prefix(home)?;
        (rest.is_empty() || rest.starts_with('/')).then(|| rest.trim_start_matches('/'))
    })
}

/// No variable may take a default or managed deny off its target: it holds in the account's own
/// home whatever `HOME` says, and a default one follows a store to where a variable has moved it.
fn home_starts<'a>(
    text: &'a str,
    intent: Intent,
    source: &Source,
    places: &'a Places,
) -> Vec<(&'a Path, &'a str)> {
    let Some(rest) = home_relative(text) else {
        return Vec::new();
    };
    let mut starts = vec![(places.home.as_path(), rest)];
    if intent == Intent::Deny && matches!(source.layer, Layer::Default | Layer::Managed) {
        starts.extend(places.account_home.as_deref().map(|home| (home, rest)));
    }
    if intent == Intent::Deny && source.layer == Layer::Default {
        starts.extend(moved(rest, places));
    }
    starts
}

/// Where variables have moved `path`, which is relative to the home directory, or a part of it.
pub fn moved<'a>(path: &'a str, places: &'a Places) -> impl Iterator<Item = (&'a Path, &'a str)> {
    let is_inside = |inner: &str, outer: &str| {
        let rest = inner.strip_prefix(outer);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    // `NETRC=/dev/null` is a way to say "none".
    let real = places
        .moved
        .iter()
        .filter(|(_, to)| !to.starts_with("/dev"));
    real.filter_map(move |(usual, to)| match is_inside(path, usual) {
        true => Some((to.as_path(), &path[usual.len()..])),
        false => is_inside(usual, path).then_some((to.as_path(), "")),
    })
}

/// Braces are ordinary characters in both syntaxes, but a deny that uses them means alternatives.
fn globs(anchor: &Path, glob: &str, intent: Intent) -> impl Iterator<Item = Pattern> {
    let mut texts = Vec::new();
    if intent == Intent::Deny && glob.contains('{') {
        expand_braces(glob, &mut texts);
    }
    let alternatives = texts.into_iter().map(|text| Pattern::new(anchor, &text));
    std::iter::once(Pattern::new(anchor, glob)).chain(alternatives)
}

fn expand_braces(glob: &str, texts: &mut Vec<String>) {
    let mut pending = vec![glob.to_owned()];
    while let Some(text) = pending.pop() {
        let group = text
            .find('}')
            .and_then(|close| Some((text[..close].rfind('{')?, close)));
        let Some((open, close)) = group.filter(|&(open, close)| text[open..close].contains(','))
        else {
            texts.push(text);
            continue;
        };
        let (before, after) = (&text[..open], &text[close + 1..]);
        let choices = text[open + 1..close].split(',');
        if texts.len() + pending.len() + choices.clone().count() > MAX_ALTERNATIVES {
            // Too many to list: a star covers them.
            pending.push(format!("{before}*{after}"));
        } else {
            pending.extend(choices.map(|choice| format!("{before}{choice}{after}")));
        }
    }
}

fn distinct(patterns: Vec<Pattern>) -> Vec<Pattern> {
    if patterns.len() < 2 {
        return patterns;
    }
    let mut kept = Vec::new();
    for pattern in patterns {
        if !kept.contains(&pattern) {
            kept.push(pattern);
        }
    }
    kept
}
