//! What a confined command may read and write.
//!
//! Everything is readable until a deny says otherwise, and nothing is writable until an allow
//! does. A read deny yields to a narrower allow of at least its [`Standing`]. A write deny yields
//! to no allow. Either yields to a later `!pattern` in its own list.
//!
//! A deny also holds wherever a [`Mirror`] shows the same files. An allow holds only where it says.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::matcher::{Case, Hit, Hits, Matcher};
use super::mirror::{Mirror, depth, is_within};
use super::pattern::Pattern;
use super::{Layer, Rule};

/// How closely reads are watched. A greater level is stricter.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Reads {
    /// Masks alone: only what existed at the start is hidden, and no event is made.
    Walls,
    /// As `Logged`, but masks may report in a writable tree too, where a running program that
    /// waits for a late file can read it before its mask comes.
    Masks,
    /// The broker looks at each open, then refuses it or lets it continue.
    #[default]
    Logged,
    /// The broker performs each open.
    Exact,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    AllowRead,
    DenyRead,
    AllowWrite,
    DenyWrite,
    /// A write deny to which the broker may make vetted exceptions.
    GitControl,
}

/// Who stands behind a rule. An allow reopens only denies of its own standing or a lower one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Standing {
    Untrusted,
    Ordinary,
    /// An allow in a managed file with a scope. Of the managed denies it reopens only its own file's.
    Scoped,
    Managed,
    /// Cordon's protection of itself.
    Absolute,
}

/// The answer for one path.
#[derive(Debug, Clone, Copy)]
pub struct Verdict<'a> {
    pub allowed: bool,
    /// The rule that decided, or the default one where none matched.
    pub rule: &'a Rule,
    /// The write is denied by the `cordon.gitControl` list and by nothing else.
    pub git_control: bool,
    /// No rule matched.
    pub by_default: bool,
}

/// One rule in outline. Whether it prevails at `base` is for [`FileRules::read`] and
/// [`FileRules::write`] to say: an allow may be overruled there, and a deny reopened.
#[derive(Debug, Clone, Copy)]
pub struct PathRule<'a> {
    pub effect: Effect,
    /// The literal prefix, in its written case.
    pub base: &'a Path,
    pub is_glob: bool,
    pub rule: &'a Rule,
}

/// A rule as it is added.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileRule {
    pub effect: Effect,
    pub pattern: Pattern,
    pub rule: Rule,
    pub standing: Standing,
    /// Identifies the list that the rule was written in.
    pub list: u32,
    /// A `!pattern`, which cuts a hole in the denies before it in the same list.
    pub is_exception: bool,
}

impl FileRule {
    /// A rule of ordinary standing that belongs to no list.
    pub fn new(effect: Effect, pattern: Pattern, rule: Rule) -> Self {
        Self {
            effect,
            pattern,
            rule,
            standing: Standing::Ordinary,
            list: u32::MAX,
            is_exception: false,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Entry {
    rule: FileRule,
    base_depth: u32,
    /// Written as `dir/**`, so that an exception may name something inside.
    is_contents: bool,
}

/// All path rules. Paths given to it are absolute, and free of symlinks and dots.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileRules {
    entries: Vec<Entry>,
    allow_read: Matcher,
    deny_read: Matcher,
    except_read: Matcher,
    allow_write: Matcher,
    deny_write: Matcher,
    except_write: Matcher,
    mirrors: Vec<Mirror>,
    readable: Rule,
    unwritable: Rule,
    /// These rules as they would be if the report-only files were enforced.
    trial: Option<Box<Self>>,
}

impl Default for FileRules {
    fn default() -> Self {
        Self::with_allows(Case::Exact)
    }
}

impl FileRules {
    /// Denies always ignore letter case, since the volume may.
    pub(super) fn with_allows(case: Case) -> Self {
        Self {
            entries: Vec::new(),
            allow_read: Matcher::new(case),
            deny_read: Matcher::new(Case::Ignored),
            except_read: Matcher::new(Case::Ignored),
            allow_write: Matcher::new(case),
            deny_write: Matcher::new(Case::Ignored),
            except_write: Matcher::new(Case::Ignored),
            mirrors: Vec::new(),
            readable: Rule::built_in("default", "what no rule hides is readable"),
            unwritable: Rule::built_in("default", "only the workspace is writable"),
            trial: None,
        }
    }

    pub(super) fn set_trial(&mut self, trial: Self) {
        self.trial = Some(Box::new(trial));
    }

    pub fn trial(&self) -> Option<&Self> {
        self.trial.as_deref()
    }

    /// Whether a report-only file bears on reads. No mask can report a read that it lets through.
    pub fn has_reads_on_trial(&self) -> bool {
        fn of(files: &FileRules) -> impl Iterator<Item = (&Rule, Standing)> {
            let is_of_reads =
                |it: &&FileRule| matches!(it.effect, Effect::AllowRead | Effect::DenyRead);
            files
                .as_added()
                .filter(is_of_reads)
                .map(|it| (&it.rule, it.standing))
        }
        self.trial().is_some_and(|trial| !of(trial).eq(of(self)))
    }

    pub fn add(&mut self, mut rule: FileRule) {
        if let Some(trial) = &mut self.trial {
            trial.add(rule.clone());
        }
        // An exception keeps its `**`, to match at each depth at which a deny might.
        let is_contents = !rule.is_exception && rule.pattern.drop_final_any_depth();
        let matcher = match (rule.effect, rule.is_exception) {
            (Effect::AllowRead | Effect::AllowWrite, true) => return,
            (Effect::AllowRead, false) => &mut self.allow_read,
            (Effect::AllowWrite, false) => &mut self.allow_write,
            (Effect::DenyRead, false) => &mut self.deny_read,
            (Effect::DenyRead, true) => &mut self.except_read,
            (Effect::DenyWrite | Effect::GitControl, false) => &mut self.deny_write,
            (Effect::DenyWrite | Effect::GitControl, true) => &mut self.except_write,
        };
        matcher.insert(&rule.pattern, self.entries.len() as u32);
        self.entries.push(Entry {
            base_depth: rule.pattern.base_depth() as u32,
            is_contents,
            rule,
        });
    }

    /// Adds a literal deny that nothing reopens.
    pub fn deny_too(&mut self, effect: Effect, real_path: &Path, rule: Rule) {
        self.add(FileRule {
            standing: Standing::Absolute,
            ..FileRule::new(effect, Pattern::literal(real_path), rule)
        });
    }

    /// The mirror by which `path` shows what lies at `original`, on the mount at `mount_point`.
    /// There is none if it would carry no deny.
    pub fn mirror(&self, original: &Path, mount_point: &Path, path: &Path) -> Option<Mirror> {
        let holds_a_grant = self
            .rules()
            .any(|rule| rule.effect == Effect::AllowWrite && is_within(rule.base, path));
        let mirror = Mirror::new(original, mount_point, path, holds_a_grant);
        let carries = |denies: &Matcher| {
            denies.goes_beneath(original) || !carried(denies, &mirror, original).is_empty()
        };
        (carries(&self.deny_read) || carries(&self.deny_write)).then_some(mirror)
    }

    pub fn set_mirrors(&mut self, mirrors: Vec<Mirror>) {
        self.mirrors = mirrors;
    }

    pub fn mirrors(&self) -> &[Mirror] {
        &self.mirrors
    }

    /// Whether a mirror lies at or beneath `dir`.
    pub fn holds_a_mirror(&self, dir: &Path) -> bool {
        self.mirrors
            .iter()
            .any(|mirror| is_within(mirror.path(), dir))
    }

    /// The other paths of the file at `path`.
    fn originals(&self, path: &Path) -> impl Iterator<Item = (&Mirror, PathBuf)> {
        let mirrors = self.mirrors.iter();
        mirrors.filter_map(move |mirror| Some((mirror, mirror.original_of(path)?)))
    }

    pub fn read(&self, path: &Path) -> Verdict<'_> {
        let here = self.read_against(self.deny_read.hits(path), path);
        if !here.allowed {
            return here;
        }
        let mut elsewhere = self.originals(path).map(|(mirror, original)| {
            let mut denies = carried(&self.deny_read, mirror, &original);
            denies.retain(|deny| !self.reopens_in(mirror, path, *deny));
            self.read_against(denies, &original)
        });
        elsewhere.find(|verdict| !verdict.allowed).unwrap_or(here)
    }

    /// Whether an allow of `path` that is written for the mirror is narrower than a carried deny.
    fn reopens_in(&self, mirror: &Mirror, path: &Path, deny: Hit) -> bool {
        let top = depth(mirror.path());
        let depth = (deny.depth + top).saturating_sub(depth(mirror.original()));
        self.allow_read.hits(path).into_iter().any(|allow| {
            self.entries[allow.id as usize].base_depth >= top
                && self.reopens(allow, Hit { depth, ..deny })
        })
    }

    fn read_against(&self, denies: Hits, path: &Path) -> Verdict<'_> {
        let mut rule = &self.readable;
        if !denies.is_empty() {
            let allows = self.allow_read.hits(path);
            let exceptions = self.except_read.hits(path);
            let mut prevailing = None;
            for &deny in &denies {
                let allow = allows.iter().find(|&&allow| self.reopens(allow, deny));
                match allow.or_else(|| exceptions.iter().find(|&&e| self.excepts(e, deny))) {
                    Some(opening) => rule = &self.entry(*opening).rule,
                    None => prevailing = self.weightier(prevailing, deny),
                }
            }
            if let Some(deny) = prevailing {
                return self.denial(deny);
            }
        }
        Verdict {
            allowed: true,
            rule,
            git_control: false,
            by_default: denies.is_empty(),
        }
    }

    /// What cannot be read cannot be written.
    pub fn write(&self, path: &Path) -> Verdict<'_> {
        let read = self.read(path);
        if !read.allowed {
            return read;
        }
        let allow = self.write_allow(path);
        match self.write_deny(path) {
            Some(deny) if !deny.git_control || allow.is_some() => deny,
            Some(deny) => Verdict {
                git_control: false,
                ..deny
            },
            None => Verdict {
                allowed: allow.is_some(),
                rule: allow.unwrap_or(&self.unwritable),
                git_control: false,
                by_default: allow.is_none(),
            },
        }
    }

    /// The write deny that prevails at `path`, whatever the allows and the read rules say.
    pub(super) fn write_deny(&self, path: &Path) -> Option<Verdict<'_>> {
        let here = self.write_deny_among(self.deny_write.hits(path), path);
        let elsewhere = self.originals(path).filter_map(|(mirror, original)| {
            self.write_deny_among(carried(&self.deny_write, mirror, &original), &original)
        });
        let prevailing = elsewhere.fold(here, |best, deny| self.weightier(best, deny))?;
        let verdict = self.denial(prevailing);
        // The broker's exceptions go by the path, and so cannot be made to another path's deny.
        let is_here = here.is_some_and(|here| here.id == prevailing.id);
        Some(Verdict {
            git_control: verdict.git_control && is_here,
            ..verdict
        })
    }

    fn write_deny_among(&self, denies: Hits, path: &Path) -> Option<Hit> {
        if denies.is_empty() {
            return None;
        }
        let exceptions = self.except_write.hits(path);
        let holding = denies
            .into_iter()
            .filter(|&deny| !exceptions.iter().any(|&e| self.excepts(e, deny)));
        holding.fold(None, |best, deny| self.weightier(best, deny))
    }

    /// The deny that holds at `path` in `place`, which is the sandbox's own. The built-in rules protect
    /// the host, and so does one that covers the place's parent, so neither counts.
    pub(super) fn aimed_at(
        &self,
        place: &Path,
        access: Access,
        path: &Path,
    ) -> Option<Verdict<'_>> {
        let depth = depth(place);
        let aimed = |denies: &Matcher| -> Hits {
            let all = denies.hits(path);
            let is_wider = |hit: &Hit| {
                all.iter()
                    .any(|other| other.id == hit.id && other.depth < depth)
            };
            let is_written = |hit: &Hit| self.entry(*hit).rule.origin.layer != Layer::Default;
            all.iter()
                .copied()
                .filter(|hit| is_written(hit) && !is_wider(hit))
                .collect()
        };
        let read = self.read_against(aimed(&self.deny_read), path);
        if !read.allowed || access == Access::Read {
            return Some(read).filter(|read| !read.allowed);
        }
        let deny = self.denial(self.write_deny_among(aimed(&self.deny_write), path)?);
        Some(Verdict {
            git_control: deny.git_control && self.write_allow(path).is_some(),
            ..deny
        })
    }

    pub(super) fn write_allow(&self, path: &Path) -> Option<&Rule> {
        let allows = self.allow_write.hits(path);
        allows.first().map(|&allow| &self.entry(allow).rule)
    }

    /// The read allow that covers `path`, whatever the denies say.
    pub fn read_allow(&self, path: &Path) -> Option<&Rule> {
        let allows = self.allow_read.hits(path);
        allows.first().map(|&allow| &self.entry(allow).rule)
    }

    /// Every rule. An exception to a read deny counts as an allow here.
    pub fn rules(&self) -> impl Iterator<Item = PathRule<'_>> {
        self.as_added().filter_map(|rule| {
            let effect = match (rule.effect, rule.is_exception) {
                (effect, false) => effect,
                (Effect::DenyRead, true) => Effect::AllowRead,
                (_, true) => return None,
            };
            Some(PathRule {
                effect,
                base: rule.pattern.base(),
                is_glob: rule.pattern.is_glob(),
                rule: &rule.rule,
            })
        })
    }

    /// Every rule in full, in the order of adding.
    pub fn as_added(&self) -> impl Iterator<Item = &FileRule> + Clone {
        self.entries.iter().map(|entry| &entry.rule)
    }

    /// Likewise, each with whether it was written as `dir/**`.
    pub(super) fn with_contents(&self) -> impl Iterator<Item = (&FileRule, bool)> {
        self.entries
            .iter()
            .map(|entry| (&entry.rule, entry.is_contents))
    }

    /// Whether something beneath `dir` could get another verdict than `dir` does.
    pub fn varies_beneath(&self, access: Access, dir: &Path) -> bool {
        let reaches = |rules: &Matcher| {
            rules.goes_beneath(dir)
                || self
                    .originals(dir)
                    .any(|(_, original)| rules.goes_beneath(&original))
        };
        let is_readable = self.read(dir).allowed;
        let reads_vary = match is_readable {
            true => reaches(&self.deny_read),
            false => reaches(&self.allow_read) || reaches(&self.except_read),
        };
        let writes_vary = || match self.write(dir) {
            verdict if verdict.allowed => reaches(&self.deny_write) || self.holds_a_mirror(dir),
            verdict if verdict.by_default => self.allow_write.goes_beneath(dir),
            _ => is_readable && reaches(&self.except_write),
        };
        reads_vary || access == Access::Write && writes_vary()
    }

    /// The deny that names `path` as an ancestor of what it protects: `.claude` for
    /// `**/.claude/settings.json`, but not just any directory under a `**`. A symlink there would
    /// lead the protected name to an unprotected place.
    pub fn guards_beneath(&self, path: &Path) -> Option<Verdict<'_>> {
        let mut elsewhere = self.originals(path);
        self.guards_beneath_here(path)
            .or_else(|| elsewhere.find_map(|(_, original)| self.guards_beneath_here(&original)))
    }

    fn guards_beneath_here(&self, path: &Path) -> Option<Verdict<'_>> {
        let depth = depth(path);
        let mut prevailing = None;
        for (denies, exceptions) in [
            (&self.deny_write, &self.except_write),
            (&self.deny_read, &self.except_read),
        ] {
            let mut denies = denies.naming_as_ancestor(path).peekable();
            if denies.peek().is_none() {
                continue;
            }
            // Only an exception for a whole tree covers all that could lie beneath.
            let mut exceptions = exceptions.hits(path);
            exceptions.retain(|e| self.entry(*e).pattern.ends_at_any_depth());
            for deny in denies.map(|id| Hit { id, depth }) {
                if !exceptions.iter().any(|&e| self.excepts(e, deny)) {
                    prevailing = self.weightier(prevailing, deny);
                }
            }
        }
        prevailing.map(|deny| self.denial(deny))
    }

    fn entry(&self, hit: Hit) -> &FileRule {
        &self.entries[hit.id as usize].rule
    }

    fn denial(&self, deny: Hit) -> Verdict<'_> {
        Verdict {
            allowed: false,
            rule: &self.entry(deny).rule,
            git_control: self.entry(deny).effect == Effect::GitControl,
            by_default: false,
        }
    }

    /// Of two denies that hold, the one to report: that which is harder to lift.
    fn weightier(&self, best: Option<Hit>, other: Hit) -> Option<Hit> {
        let weight = |hit: Hit| {
            let entry = self.entry(hit);
            let is_firm = entry.effect != Effect::GitControl;
            (is_firm, entry.standing, entry.rule.origin.layer)
        };
        best.filter(|&best| weight(best) >= weight(other))
            .or(Some(other))
    }

    /// An allow is narrower if it names something inside what the deny matched, or gives one name
    /// where the deny has a glob. A default deny also yields to an allow of the very same path.
    fn reopens(&self, allow: Hit, deny: Hit) -> bool {
        let (allowing, denying) = (self.entry(allow), self.entry(deny));
        let starts_inside = self.entries[allow.id as usize].base_depth >= deny.depth;
        let is_narrower = if allow.depth == deny.depth {
            allowing.pattern.ends_in_a_name() && !denying.pattern.ends_in_a_name()
                || starts_inside && denying.pattern.is_glob()
                || starts_inside && denying.rule.origin.layer == Layer::Default
        } else {
            starts_inside
        };
        let is_own = allowing.standing == Standing::Scoped && allowing.list == denying.list;
        is_narrower && (allowing.standing >= denying.standing || is_own)
    }

    fn excepts(&self, exception: Hit, deny: Hit) -> bool {
        let excepting = &self.entries[exception.id as usize];
        let denying = &self.entries[deny.id as usize];
        let reaches = exception.depth == deny.depth
            || denying.is_contents
                && (exception.depth == deny.depth + 1 || excepting.base_depth > deny.depth);
        reaches && exception.id > deny.id && excepting.rule.list == denying.rule.list
    }
}

/// The denies of `original` that hold in `mirror` too.
fn carried(denies: &Matcher, mirror: &Mirror, original: &Path) -> Hits {
    let mut hits = denies.hits(original);
    hits.retain(|hit| hit.depth >= mirror.least_depth);
    hits
}
