//! Matches a path against many patterns at once.
//!
//! The patterns form a trie of names, which a path walks with a set of live nodes. Plain names are
//! found by hash. The globs that leave one node form a second trie, of characters. So the cost of
//! a match follows the path's length and the number of patterns that fit it so far, and not the
//! number of patterns.

use std::path::Path;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use unicode_normalization::UnicodeNormalization;

use super::pattern::{Class, Pattern, Segment, Token, names};

type Live = SmallVec<[u32; 16]>;
type Name = SmallVec<[u8; 64]>;

/// A pattern that matched the path or one of its ancestors.
#[derive(Debug, Clone, Copy)]
pub(super) struct Hit {
    pub id: u32,
    /// The number of names in what it matched.
    pub depth: u32,
}

pub(super) type Hits = SmallVec<[Hit; 8]>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Case {
    Exact,
    Ignored,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Matcher {
    case: Case,
    nodes: Vec<Node>,
    names: FxHashMap<Vec<u8>, u32>,
    /// From a node, by a name's number.
    by_name: FxHashMap<(u32, u32), u32>,
    letters: Vec<Letter>,
    /// The names of the last base, each with its node. Most rules start as the one before does.
    #[serde(skip)]
    trail: Vec<(Vec<u8>, u32)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Node {
    /// The patterns that end here.
    ends: Vec<u32>,
    /// The patterns that go on from here.
    beneath: Vec<u32>,
    any_depth: Option<u32>,
    is_any_depth: bool,
    /// The root of this node's trie of globs.
    globs: Option<u32>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Letter {
    /// Sorted.
    by_char: Vec<(char, u32)>,
    by_class: Vec<(Class, u32)>,
    star: Option<u32>,
    /// Where a glob that ends here leads.
    node: Option<u32>,
}

impl Matcher {
    pub fn new(case: Case) -> Self {
        Self {
            case,
            nodes: vec![Node::default()],
            names: FxHashMap::default(),
            by_name: FxHashMap::default(),
            letters: Vec::new(),
            trail: Vec::new(),
        }
    }

    pub fn insert(&mut self, pattern: &Pattern, id: u32) {
        let mut at = 0;
        for (depth, name) in names(pattern.base()).enumerate() {
            self.nodes[at as usize].beneath.push(id);
            at = match self.trail.get(depth) {
                Some((last, node)) if last == name => *node,
                _ => {
                    let node = self.insert_name(at, name);
                    self.trail.truncate(depth);
                    self.trail.push((name.to_vec(), node));
                    node
                }
            };
        }
        for segment in pattern.tail() {
            self.nodes[at as usize].beneath.push(id);
            at = match segment {
                Segment::Name(name) => self.insert_name(at, name.as_bytes()),
                Segment::Glob(_, tokens) => self.insert_glob(at, tokens),
                Segment::AnyDepth => {
                    let next = child(&mut self.nodes, at, |node| &mut node.any_depth);
                    self.nodes[next as usize].is_any_depth = true;
                    next
                }
            };
        }
        self.nodes[at as usize].ends.push(id);
    }

    fn insert_name(&mut self, at: u32, name: &[u8]) -> u32 {
        let mut buffer = Name::new();
        let name = self.case.key(name, &mut buffer);
        let name = self.names.get(name).copied().unwrap_or_else(|| {
            let number = self.names.len() as u32;
            self.names.insert(name.to_vec(), number);
            number
        });
        let next = self.by_name.entry((at, name));
        *next.or_insert_with(|| append(&mut self.nodes))
    }

    fn insert_glob(&mut self, at: u32, tokens: &[Token]) -> u32 {
        let letters = &mut self.letters;
        let root = &mut self.nodes[at as usize].globs;
        let mut at = *root.get_or_insert_with(|| append(letters));
        for token in tokens {
            match token {
                Token::Star => {
                    at = child(letters, at, |letter| &mut letter.star);
                }
                Token::Class(class) => {
                    let known = letters[at as usize].by_class.iter().find(|e| e.0 == *class);
                    at = known.map(|edge| edge.1).unwrap_or_else(|| {
                        let next = append(letters);
                        letters[at as usize].by_class.push((class.clone(), next));
                        next
                    });
                }
                Token::Text(text) => {
                    let mut buffer = Name::new();
                    let text = self.case.key(text.as_bytes(), &mut buffer);
                    for c in String::from_utf8_lossy(text).chars() {
                        let edges = &letters[at as usize].by_char;
                        at = match edges.binary_search_by_key(&c, |edge| edge.0) {
                            Ok(index) => edges[index].1,
                            Err(index) => {
                                let next = append(letters);
                                letters[at as usize].by_char.insert(index, (c, next));
                                next
                            }
                        };
                    }
                }
            }
        }
        let end = &mut letters[at as usize].node;
        *end.get_or_insert_with(|| append(&mut self.nodes))
    }

    /// Every match on `path` or on an ancestor, outermost first.
    pub fn hits(&self, path: &Path) -> Hits {
        let mut hits = Hits::new();
        self.walk(path, |node, depth| {
            for &id in &node.ends {
                hits.push(Hit { id, depth });
            }
        });
        hits
    }

    /// Whether some pattern could match beneath `dir`.
    pub fn goes_beneath(&self, dir: &Path) -> bool {
        let mut live = self.walk(dir, |_, _| {}).into_iter();
        live.any(|at| {
            let node = &self.nodes[at as usize];
            node.is_any_depth || !node.beneath.is_empty()
        })
    }

    /// The patterns that name `path` as an ancestor of what they match, other than by a `**`.
    pub fn naming_as_ancestor(&self, path: &Path) -> impl Iterator<Item = u32> {
        let live = self.walk(path, |_, _| {}).into_iter();
        live.map(|at| &self.nodes[at as usize])
            .filter(|node| !node.is_any_depth)
            .flat_map(|node| node.beneath.iter().copied())
    }

    /// Shows `visit` each live node at each depth, and returns those that are live at the end.
    fn walk(&self, path: &Path, mut visit: impl FnMut(&Node, u32)) -> Live {
        let (mut first, mut second) = (Live::new(), Live::new());
        let (mut live, mut next) = (&mut first, &mut second);
        let mut buffer = Name::new();
        let mut names = names(path);
        self.enter(0, live);
        for depth in 0.. {
            for &at in live.iter() {
                visit(&self.nodes[at as usize], depth);
            }
            let Some(name) = names.next().filter(|_| !live.is_empty()) else {
                break;
            };
            let key = self.case.key(name, &mut buffer);
            let number = self.names.get(key);
            next.clear();
            for &at in live.iter() {
                let node = &self.nodes[at as usize];
                if node.is_any_depth {
                    self.enter(at, next);
                }
                if let Some(&to) = number.and_then(|&name| self.by_name.get(&(at, name))) {
                    self.enter(to, next);
                }
                if let Some(globs) = node.globs {
                    self.match_globs(globs, name, next);
                    // Folding can change the number of characters, which `?` counts.
                    if !name.is_ascii() && key != name {
                        self.match_globs(globs, key, next);
                    }
                }
            }
            std::mem::swap(&mut live, &mut next);
        }
        std::mem::take(live)
    }

    fn enter(&self, at: u32, live: &mut Live) {
        add(live, at);
        if let Some(any_depth) = self.nodes[at as usize].any_depth {
            add(live, any_depth);
        }
    }

    fn match_globs(&self, root: u32, name: &[u8], nodes: &mut Live) {
        // A star that is reached stays live, so stars are kept apart from the other states.
        let mut stars = Live::new();
        let (mut first, mut second) = (Live::new(), Live::new());
        let (mut live, mut next) = (&mut first, &mut second);
        live.push(root);
        stars.extend(self.letters[root as usize].star);
        for c in String::from_utf8_lossy(name).chars() {
            let key = self.case.letter(c);
            next.clear();
            for &at in live.iter().chain(&stars) {
                let letter = &self.letters[at as usize];
                if let Ok(index) = letter.by_char.binary_search_by_key(&key, |edge| edge.0) {
                    next.push(letter.by_char[index].1);
                }
                for (class, to) in &letter.by_class {
                    if self.case.is_member(c, class) {
                        next.push(*to);
                    }
                }
            }
            for &at in next.iter() {
                if let Some(star) = self.letters[at as usize].star {
                    add(&mut stars, star);
                }
            }
            if next.is_empty() && stars.is_empty() {
                return;
            }
            std::mem::swap(&mut live, &mut next);
        }
        for &at in live.iter().chain(&stars) {
            if let Some(node) = self.letters[at as usize].node {
                self.enter(node, nodes);
            }
        }
    }
}

impl Case {
    /// The spelling that all names share which a case-folding volume takes for the same.
    fn key<'a>(self, name: &'a [u8], buffer: &'a mut Name) -> &'a [u8] {
        let is_plain = |byte: &u8| byte.is_ascii() && !byte.is_ascii_uppercase();
        if self == Self::Exact || name.iter().all(is_plain) {
            return name;
        }
        buffer.clear();
        if name.is_ascii() {
            buffer.extend(name.iter().map(u8::to_ascii_lowercase));
            return buffer;
        }
        for chunk in name.utf8_chunks() {
            let chars = chunk.valid().chars().filter(|&c| !is_ignorable(c)).nfd();
            // The way through upper case turns `ſ` into `s` and `ﬁ` into `fi`.
            let upper = chars
                .flat_map(char::to_lowercase)
                .flat_map(char::to_uppercase);
            for c in upper.flat_map(char::to_lowercase).nfc() {
                buffer.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
            }
            buffer.extend_from_slice(chunk.invalid());
        }
        buffer
    }

    fn letter(self, c: char) -> char {
        match self {
            Self::Exact => c,
            Self::Ignored if c.is_ascii() => c.to_ascii_lowercase(),
            Self::Ignored => c.to_lowercase().next().unwrap_or(c),
        }
    }

    pub fn is_member(self, c: char, class: &Class) -> bool {
        let listed = |c: char| class.ranges.iter().any(|&(a, z)| (a..=z).contains(&c));
        if class.negated {
            return !listed(c);
        }
        listed(c) || self == Self::Ignored && c.to_lowercase().chain(c.to_uppercase()).any(listed)
    }
}

/// The invisible characters that HFS+ and ext4's case folding leave out when they compare names.
fn is_ignorable(c: char) -> bool {
    matches!(
        c,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
            | '\u{ffa0}' | '\u{fff0}'..='\u{fff8}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}'
    )
}

fn add(live: &mut Live, at: u32) {
    if !live.contains(&at) {
        live.push(at);
    }
}

fn append<T: Default>(items: &mut Vec<T>) -> u32 {
    items.push(T::default());
    items.len() as u32 - 1
}

/// The item that `link` leads to from item `at`, made if there is none.
fn child<T: Default>(items: &mut Vec<T>, at: u32, link: fn(&mut T) -> &mut Option<u32>) -> u32 {
    let next = (*link(&mut items[at as usize])).unwrap_or_else(|| append(items));
    *link(&mut items[at as usize]) = Some(next);
    next
}
