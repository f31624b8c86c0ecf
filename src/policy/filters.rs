//! The file rules as conditions on a whole path, for a kernel that judges by those.
//!
//! [`FileRules`] weighs a deny against an allow by the depth at which each matched, which such a
//! condition cannot ask. Where the two forms differ, this one denies more.

use std::path::{Path, PathBuf};

use super::matcher::{Case, Matcher};
use super::pattern::Pattern;
use super::regex::{ANY_DEPTH, Leaning};
use super::{Effect, FileRule, FileRules, Layer};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Filter {
    Exactly(PathBuf),
    /// The path, and all that lies beneath it.
    Tree(PathBuf),
    Regex(String),
    Not(Box<Filter>),
    All(Vec<Filter>),
    Any(Vec<Filter>),
}

impl Filter {
    /// What `pattern` matches, and all that lies beneath.
    pub fn tree(pattern: &Pattern, leaning: Leaning) -> Self {
        if pattern.is_glob() || leaning == Leaning::Wide && pattern.base().parent().is_some() {
            Self::Regex(format!("{}(/|$)", pattern.regex(leaning)))
        } else {
            Self::Tree(pattern.base().into())
        }
    }

    fn itself(pattern: &Pattern, leaning: Leaning) -> Self {
        Self::Regex(format!("{}$", pattern.regex(leaning)))
    }

    fn any(mut filters: Vec<Self>) -> Self {
        match filters.len() {
            1 => filters.remove(0),
            _ => Self::Any(filters),
        }
    }

    fn without(self, holes: Vec<Self>) -> Self {
        match holes.is_empty() {
            true => self,
            false => Self::All(vec![self, Self::Not(Box::new(Self::any(holes)))]),
        }
    }
}

/// What one deny comes to.
pub struct Denial<'a> {
    pub rule: &'a FileRule,
    pub paths: Filter,
    /// The folders that it names on the way. If one could be renamed, so could what it protects.
    pub ancestors: Vec<Filter>,
    /// For a read deny with a `**`: the same names in the other writable trees, to which a folder
    /// that holds one could be moved.
    pub elsewhere: Vec<Filter>,
}

impl FileRules {
    /// Every deny. `writable` are the tops of all the trees in which a command may write.
    pub fn denials(&self, writable: &[&Path]) -> Vec<Denial<'_>> {
        let rules: Vec<_> = self.with_contents().collect();
        let is_deny = |rule: &FileRule| {
            !rule.is_exception && !matches!(rule.effect, Effect::AllowRead | Effect::AllowWrite)
        };
        let denies = rules
            .iter()
            .enumerate()
            .filter(|(_, (rule, _))| is_deny(rule));
        let denial = |(index, &(rule, is_contents)): (usize, &(&'_ FileRule, bool))| {
            let mut holes = Holes::default();
            let is_read = rule.effect == Effect::DenyRead;
            for (allow, _) in rules.iter().filter(|_| is_read) {
                if allow.effect == Effect::AllowRead && allow.standing >= rule.standing {
                    holes.reopen(rule, &allow.pattern);
                }
            }
            let later = rules[index..].iter().map(|(later, _)| later);
            for exception in later.filter(|later| later.is_exception && later.list == rule.list) {
                if is_read == (exception.effect == Effect::DenyRead) {
                    holes.except(rule, is_contents, &exception.pattern);
                }
            }
            let is_near = |top: &&Path| {
                top.starts_with(rule.pattern.base()) || rule.pattern.base().starts_with(top)
            };
            let floats = is_read && writable.iter().any(is_near);
            let elsewhere = writable
                .iter()
                .filter(|top| floats && !top.starts_with(rule.pattern.base()));
            let elsewhere = elsewhere.filter_map(|top| rule.pattern.floating_in(top));
            let ancestors = rule.pattern.named_ancestors().into_iter();
            let ancestors = ancestors.filter(|dir| match dir.is_glob() {
                true => writable.iter().any(is_near),
                false => writable.iter().any(|top| dir.base().starts_with(top)),
            });
            let named = |dir| Filter::itself(&dir, Leaning::Wide).without(holes.excepted(&dir));
            (
                index,
                holes.cut_from(&rule.pattern),
                ancestors.map(named).collect(),
                elsewhere.map(|pattern| holes.cut_from(&pattern)).collect(),
            )
        };
        let whole = |(index, paths, ancestors, elsewhere): (usize, _, _, _)| Denial {
            rule: rules[index].0,
            paths,
            ancestors,
            elsewhere,
        };
        denies.map(denial).map(whole).collect()
    }
}

#[derive(Default)]
struct Holes {
    whole: Vec<Filter>,
    /// These lift a match of the deny on the very same path, and none on an ancestor.
    points: Vec<Filter>,
    /// The tops of exceptions that end in `**`. They lift the matches that lie in them.
    trees: Vec<Pattern>,
}

impl Holes {
    fn reopen(&mut self, rule: &FileRule, allow: &Pattern) {
        let deny = &rule.pattern;
        let tree = Filter::tree(allow, Leaning::Narrow);
        if !deny.is_glob() {
            let is_narrower = allow.base() != deny.base()
                || allow.is_glob()
                || rule.rule.origin.layer == Layer::Default;
            if allow.base().starts_with(deny.base()) && is_narrower {
                self.whole.push(tree);
            }
            return;
        }
        let mut matcher = Matcher::new(Case::Ignored);
        matcher.insert(deny, 0);
        if !matcher.hits(allow.base()).is_empty() {
            // A `**` can match again beneath the allow, and that match stands.
            let start = Pattern::literal(allow.base()).regex(Leaning::Wide);
            let again = deny.last_regex().filter(|_| deny.has_any_depth());
            let again = again.map(|last| Filter::Regex(format!("{start}{ANY_DEPTH}{last}(/|$)")));
            self.whole.push(tree.without(Vec::from_iter(again)));
        } else if allow.is_glob() && allow.ends_in_a_name() && !deny.ends_in_a_name() {
            self.points.push(Filter::itself(allow, Leaning::Narrow));
        }
    }

    fn except(&mut self, rule: &FileRule, is_contents: bool, exception: &Pattern) {
        let (deny, mut top) = (&rule.pattern, exception.clone());
        let is_tree = top.drop_final_any_depth();
        let is_a_child = top.base_depth() + top.tail().len() == deny.base_depth() + 1;
        let is_inside = top.base_depth() > deny.base_depth() || is_a_child && !top.has_any_depth();
        if is_contents && !deny.is_glob() && is_inside {
            self.whole.push(Filter::tree(&top, Leaning::Narrow));
        } else if !is_tree {
            self.points.push(Filter::itself(exception, Leaning::Narrow));
        } else if rule.effect != Effect::DenyRead || !deny.has_any_depth() {
            // For reads, a folder with a hidden file in it could be moved into the exception.
            self.trees.push(top);
        }
    }

    /// The excepted trees, but for where one begins beneath a match of `deny` and so is too late.
    fn excepted(&self, deny: &Pattern) -> Vec<Filter> {
        if self.trees.is_empty() {
            return Vec::new();
        }
        let mut lasts: Vec<_> = self.trees.iter().filter_map(Pattern::last_regex).collect();
        lasts.sort();
        lasts.dedup();
        let start = deny.regex(Leaning::Wide);
        let late = Filter::Regex(format!("{start}{ANY_DEPTH}({})(/|$)", lasts.join("|")));
        let trees = self
            .trees
            .iter()
            .map(|top| Filter::tree(top, Leaning::Narrow));
        let late = Vec::from_iter((!lasts.is_empty()).then_some(late));
        vec![Filter::any(trees.collect()).without(late)]
    }

    fn cut_from(&self, deny: &Pattern) -> Filter {
        let all = match self.points.is_empty() {
            true => Filter::tree(deny, Leaning::Wide),
            false => Filter::Any(vec![
                Filter::itself(deny, Leaning::Wide).without(self.points.clone()),
                Filter::Regex(format!("{}/", deny.regex(Leaning::Wide))),
            ]),
        };
        all.without([self.whole.clone(), self.excepted(deny)].concat())
    }
}
