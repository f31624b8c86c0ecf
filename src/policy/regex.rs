//! Path patterns as regular expressions, for a kernel that takes nothing else.
//!
//! They use only groups, alternatives, bracketed ranges, `*`, `+` and anchors, and mean the same
//! whether the engine reads bytes or characters. For printable ASCII they are exact. For other
//! names they lean to the safe side, which [`Leaning`] names.

use std::collections::BTreeSet;

use unicode_normalization::UnicodeNormalization;

use super::matcher::Case;
use super::pattern::{Class, Pattern, Segment, Token, names};

const NAME: &str = "[^/]+";
/// A byte, or a character, that is not printable ASCII.
const OTHER: &str = "[^ -~]";
/// What a case-folding volume takes for these letters.
const FOLDED: [(&str, &str); 7] = [
    ("ff", "\u{fb00}"),
    ("fi", "\u{fb01}"),
    ("fl", "\u{fb02}"),
    ("ss", "\u{df}|\u{1e9e}"),
    ("st", "\u{fb05}|\u{fb06}"),
    ("s", "\u{17f}"),
    ("k", "\u{212a}"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Leaning {
    /// For a deny: it ignores letter case, and may match more.
    Wide,
    /// For an allow: it may match less.
    Narrow,
}

impl Pattern {
    /// Anchored at the start. `$` after it gives the paths that match, `/` those beneath one.
    pub fn regex(&self, leaning: Leaning) -> String {
        let name = |name| format!("/{}", text(&String::from_utf8_lossy(name), leaning));
        let base: String = names(self.base()).map(name).collect();
        let tail: String = self
            .tail()
            .iter()
            .map(|part| segment(part, leaning))
            .collect();
        format!("^{base}{tail}")
    }

    /// The last name, with its slash. `None` for the root.
    pub(super) fn last_regex(&self) -> Option<String> {
        match self.tail().last() {
            Some(last) => Some(segment(last, Leaning::Wide)),
            None => {
                let name = self.base().file_name()?.to_string_lossy();
                Some(format!("/{}", text(&name, Leaning::Wide)))
            }
        }
    }
}

/// Any number of names.
pub(super) const ANY_DEPTH: &str = "(/[^/]+)*";

fn segment(segment: &Segment, leaning: Leaning) -> String {
    match segment {
        Segment::AnyDepth => ANY_DEPTH.to_owned(),
        Segment::Name(name) => format!("/{}", text(name, leaning)),
        Segment::Glob(_, tokens) if tokens[..] == [Token::Star] => format!("/{NAME}"),
        Segment::Glob(_, tokens) => {
            let token = |token: &Token| match token {
                Token::Text(literal) => text(literal, leaning),
                Token::Star => "[^/]*".to_owned(),
                Token::Class(members) => class(members, leaning),
            };
            format!("/{}", tokens.iter().map(token).collect::<String>())
        }
    }
}

fn text(text: &str, leaning: Leaning) -> String {
    if leaning == Leaning::Narrow {
        return text.chars().map(escaped).collect();
    }
    let composed: String = text.nfc().collect();
    let (mut rest, mut regex) = (composed.as_str(), String::new());
    while let Some(first) = rest.chars().next() {
        let begins = |(plain, _): &&(&str, &str)| {
            rest.get(..plain.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(plain))
        };
        let taken = match FOLDED.iter().find(begins) {
            Some((plain, others)) => {
                let letters: String = plain
                    .chars()
                    .map(|c| either_case(c, plain.len() > 1))
                    .collect();
                regex += &format!("({letters}|{others})");
                plain.len()
            }
            None => {
                regex += &either_case(first, false);
                first.len_utf8()
            }
        };
        rest = &rest[taken..];
    }
    regex
}

fn either_case(c: char, with_long_s: bool) -> String {
    if c == 's' && with_long_s {
        return "([sS]|\u{17f})".to_owned();
    } else if c.is_ascii_alphabetic() {
        return format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase());
    } else if c.is_ascii() {
        return escaped(c);
    }
    let cases: [String; 3] = [
        c.into(),
        c.to_lowercase().collect(),
        c.to_uppercase().collect(),
    ];
    let forms = cases
        .iter()
        .flat_map(|case| [case.nfc().collect(), case.nfd().collect()]);
    let forms: BTreeSet<String> = forms.collect();
    format!("({})", Vec::from_iter(forms).join("|"))
}

fn escaped(c: char) -> String {
    match r"\.+*?()|[]{}^$".contains(c) {
        true => format!("\\{c}"),
        false => c.into(),
    }
}

fn class(class: &Class, leaning: Leaning) -> String {
    let case = match leaning {
        Leaning::Wide => Case::Ignored,
        Leaning::Narrow => Case::Exact,
    };
    let members: Vec<char> = (' '..='~')
        .filter(|&c| c != '/' && case.is_member(c, class))
        .collect();
    // Engines differ on how these are written between brackets, so none ever is.
    let is_awkward = |c: &char| r"\[]^-&".contains(*c);
    let (mut ranges, mut choices) = (String::new(), Vec::new());
    for run in members.chunk_by(|&one, &next| one as u32 + 1 == next as u32) {
        let inner = run
            .iter()
            .position(|c| !is_awkward(c))
            .zip(run.iter().rposition(|c| !is_awkward(c)));
        let (first, end) = inner.map_or((0, 0), |(first, last)| (first, last + 1));
        choices.extend(run[..first].iter().chain(&run[end..]).map(|&c| escaped(c)));
        match run[first..end] {
            [] => {}
            [only] => ranges.push(only),
            [first, .., last] => ranges.extend([first, '-', last]),
        }
    }
    choices.extend((!ranges.is_empty()).then(|| format!("[{ranges}]")));
    match leaning {
        // One character may be several bytes, or a letter and its accents.
        Leaning::Wide => {
            choices.push(OTHER.to_owned());
            format!("({}){OTHER}*", choices.join("|"))
        }
        // No path has two slashes in a row.
        Leaning::Narrow if choices.is_empty() => "//".to_owned(),
        Leaning::Narrow => format!("({})", choices.join("|")),
    }
}
