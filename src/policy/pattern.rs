//! Path patterns: a literal base, then names that may hold `*`, `?`, `[…]` or be `**`.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// An absolute pattern. The base is never read as a glob, whatever its names contain.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pattern {
    base: Vec<u8>,
    /// Empty, or starts with a segment that is no plain name.
    tail: Vec<Segment>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Segment {
    Name(String),
    /// As written, and as parsed.
    Glob(String, Vec<Token>),
    /// `**`: any number of names, or none.
    AnyDepth,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Token {
    Text(String),
    Star,
    Class(Class),
}

/// One character out of a set. `?` is the negation of the empty set.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Class {
    pub negated: bool,
    pub ranges: Vec<(char, char)>,
}

impl Pattern {
    /// Exactly this absolute path.
    pub fn literal(path: &Path) -> Self {
        let mut base = Vec::with_capacity(path.as_os_str().len());
        for name in names(path) {
            base.push(b'/');
            base.extend_from_slice(name);
        }
        if base.is_empty() {
            base.push(b'/');
        }
        Self {
            base,
            tail: Vec::new(),
        }
    }

    /// `glob`, starting at the absolute path `anchor`. Any text is a pattern: a `[` that is never
    /// closed stands for itself.
    pub fn new(anchor: &Path, glob: &str) -> Self {
        let mut pattern = Self::literal(anchor);
        for name in glob.split('/') {
            match name {
                "" | "." => {}
                ".." => pattern.pop(),
                _ => pattern.push(Segment::parse(name)),
            }
        }
        pattern
    }

    fn push(&mut self, segment: Segment) {
        match segment {
            Segment::Name(name) if self.tail.is_empty() => {
                if self.base != b"/" {
                    self.base.push(b'/');
                }
                self.base.extend_from_slice(name.as_bytes());
            }
            Segment::AnyDepth if self.ends_at_any_depth() => {}
            _ => self.tail.push(segment),
        }
    }

    fn pop(&mut self) {
        if self.tail.pop().is_none() {
            let slash = self.base.iter().rposition(|&byte| byte == b'/');
            self.base.truncate(slash.unwrap_or(0).max(1));
        }
    }

    /// The literal prefix.
    pub fn base(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.base))
    }

    pub fn is_glob(&self) -> bool {
        !self.tail.is_empty()
    }

    /// The same pattern beneath another base.
    pub fn rebased(&self, base: &Path) -> Self {
        Self {
            tail: self.tail.clone(),
            ..Self::literal(base)
        }
    }

    /// Drops a final `/**`, and says whether there was one. A match on a directory covers its
    /// contents anyway.
    pub fn drop_final_any_depth(&mut self) -> bool {
        self.ends_at_any_depth() && self.tail.pop().is_some()
    }

    /// For `base/**/a/b`, the path `base/a/b`.
    pub fn topmost_instance(&self) -> Option<PathBuf> {
        let [Segment::AnyDepth, rest @ ..] = self.tail.as_slice() else {
            return None;
        };
        rest.iter()
            .try_fold(self.base().to_owned(), |mut path, segment| {
                let Segment::Name(name) = segment else {
                    return None;
                };
                path.push(name);
                Some(path)
            })
    }

    /// For `x/a/**/a/b`, the pattern `x/a/b`: the instances that begin inside the base.
    pub fn instances_straddling_base(&self) -> Vec<Self> {
        let [Segment::AnyDepth, rest @ ..] = self.tail.as_slice() else {
            return Vec::new();
        };
        let straddles = |&count: &usize| {
            let mut base = names(self.base()).rev();
            rest[..count].iter().rev().all(|segment| {
                matches!(segment, Segment::Name(name) if base.next() == Some(name.as_bytes()))
            })
        };
        let instance = |count: usize| {
            let mut pattern = Self::literal(self.base());
            rest[count..].iter().for_each(|s| pattern.push(s.clone()));
            pattern
        };
        (1..=rest.len()).filter(straddles).map(instance).collect()
    }

    pub fn has_any_depth(&self) -> bool {
        self.tail.contains(&Segment::AnyDepth)
    }

    /// For `a/**/b/c`, the pattern `dir/**/b/c`.
    pub(super) fn floating_in(&self, dir: &Path) -> Option<Self> {
        let last = self
            .tail
            .iter()
            .rposition(|part| *part == Segment::AnyDepth)?;
        Some(Self {
            tail: self.tail[last..].to_vec(),
            ..Self::literal(dir)
        })
    }

    /// For `/a/**/b/c`, the patterns `/a/**/b` and `/a`.
    pub(super) fn named_ancestors(&self) -> Vec<Self> {
        let parent = |pattern: &Self| {
            let mut parent = pattern.clone();
            parent.pop();
            (parent.is_glob() || parent.base != b"/").then_some(parent)
        };
        let ancestors = std::iter::successors(parent(self), parent);
        ancestors
            .filter(|pattern| !pattern.ends_at_any_depth())
            .collect()
    }

    pub(super) fn tail(&self) -> &[Segment] {
        &self.tail
    }

    pub(super) fn base_depth(&self) -> usize {
        names(self.base()).count()
    }

    pub(super) fn ends_in_a_name(&self) -> bool {
        matches!(self.tail.last(), None | Some(Segment::Name(_)))
    }

    pub(super) fn ends_at_any_depth(&self) -> bool {
        self.tail.last() == Some(&Segment::AnyDepth)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.base != b"/" || self.tail.is_empty() {
            write!(f, "{}", self.base().display())?;
        }
        self.tail.iter().try_for_each(|segment| match segment {
            Segment::Name(text) | Segment::Glob(text, _) => write!(f, "/{text}"),
            Segment::AnyDepth => f.write_str("/**"),
        })
    }
}

impl Segment {
    fn parse(name: &str) -> Self {
        if name == "**" {
            return Self::AnyDepth;
        }
        let is_special = |byte: &u8| matches!(byte, b'*' | b'?' | b'[' | b'\\');
        if !name.as_bytes().iter().any(is_special) {
            return Self::Name(name.to_owned());
        }
        let mut tokens = Vec::new();
        let mut chars = name.chars();
        while let Some(c) = chars.next() {
            let literal = match c {
                '*' => {
                    if tokens.last() != Some(&Token::Star) {
                        tokens.push(Token::Star);
                    }
                    continue;
                }
                '?' => {
                    tokens.push(Token::Class(Class {
                        negated: true,
                        ranges: Vec::new(),
                    }));
                    continue;
                }
                '[' => match Class::parse(chars.as_str()) {
                    Some((class, rest)) => {
                        tokens.push(Token::Class(class));
                        chars = rest.chars();
                        continue;
                    }
                    None => c,
                },
                '\\' => chars.next().unwrap_or(c),
                _ => c,
            };
            match tokens.last_mut() {
                Some(Token::Text(text)) => text.push(literal),
                _ => tokens.push(Token::Text(literal.into())),
            }
        }
        match tokens.as_mut_slice() {
            // An escaped dot must not put `..` into a base.
            [Token::Text(text)] if text != "." && text != ".." => Self::Name(std::mem::take(text)),
            _ => Self::Glob(name.to_owned(), tokens),
        }
    }
}

impl Class {
    /// Reads what follows a `[`, and returns the text after the `]`.
    fn parse(text: &str) -> Option<(Self, &str)> {
        let body = text.strip_prefix(['!', '^']).unwrap_or(text);
        // A `]` in first place is a member.
        let (end, _) = body.char_indices().skip(1).find(|&(_, c)| c == ']')?;
        let members: Vec<char> = body[..end].chars().collect();
        let mut members = members.as_slice();
        let mut ranges = Vec::new();
        while let [first, rest @ ..] = members {
            let (last, rest) = match rest {
                ['-', last, rest @ ..] => (last, rest),
                _ => (first, rest),
            };
            ranges.push((*first, *last));
            members = rest;
        }
        let negated = body.len() != text.len();
        Some((Self { negated, ranges }, &body[end + 1..]))
    }
}

/// The names that make up an absolute path.
pub(super) fn names(path: &Path) -> impl DoubleEndedIterator<Item = &[u8]> {
    let names = path.as_os_str().as_bytes().split(|&byte| byte == b'/');
    names.filter(|name| !name.is_empty())
}
