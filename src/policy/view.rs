//! The file rules as they hold inside a sandbox, which has a few places of its own.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::mirror::is_within;
use super::{Access, Drafting, Effect, FileRules, Layer, Rule, Standing, Verdict};

/// Each sandbox gets its own of these, unless a rule makes the host's writable.
const TEMPORARY: [&str; 2] = ["/tmp", "/dev/shm"];

/// The host's devices that a sandbox has.
pub const DEVICES: [&str; 6] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
];

/// What a place is made of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backing {
    /// Memory that starts empty and is gone with the session.
    Temporary,
    /// A folder that Cordon keeps for this workspace.
    Cache,
    /// One of the user's cache folders, whose changes go to a layer that Cordon keeps.
    CopyOnWrite,
    /// Devices, terminals and `/proc`, where the kernel's own checks are enough.
    Kernel,
    /// One of the host's temporary folders, of which only what the session makes is its own.
    Borrowed,
}

/// Knows what a session has made in a [`Backing::Borrowed`] folder.
pub trait Claimant: std::fmt::Debug + Send + Sync {
    /// Whether this entry of the folder is the session's, or free for it.
    fn holds(&self, entry: &Path) -> bool;
}

/// A place that belongs to the sandbox, and is open although no rule allows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Place {
    path: OsString,
    pub backing: Backing,
    /// Entries that are the host's after all, because the workspace or an allowed path lies in them.
    shared: Vec<OsString>,
    /// No rule can match inside, so the walls may grant all of it.
    pub is_plain: bool,
}

impl Place {
    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    pub fn shared(&self) -> impl Iterator<Item = &Path> {
        self.shared.iter().map(Path::new)
    }

    fn holds(&self, path: &Path) -> bool {
        is_within(path, self.path()) && !self.shared().any(|shared| is_within(path, shared))
    }
}

/// What a confined command may read and write.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct View {
    pub files: FileRules,
    pub draft: Drafting,
    places: Vec<Place>,
    own: Rule,
    /// Only a broker has one. For anybody else, a borrowed folder follows the rules.
    #[serde(skip)]
    pub claimant: Option<Arc<dyn Claimant>>,
}

impl View {
    /// `needed` are host paths that must stay visible even if they lie in a temporary folder.
    pub fn new(files: FileRules, cache: &Path, needed: &[PathBuf]) -> Self {
        let plain = |path: &Path, backing| Place {
            path: path.into(),
            backing,
            shared: Vec::new(),
            is_plain: true,
        };
        let mut places = vec![plain(cache, Backing::Cache)];
        for dir in TEMPORARY.map(Path::new) {
            if !files.write(dir).allowed {
                places.push(temporary(dir, &files, cache, needed));
            }
        }
        for path in DEVICES
            .into_iter()
            .chain(["/dev/ptmx", "/dev/pts", "/proc"])
        {
            places.push(Place {
                is_plain: !may_deny_within(&files, Path::new(path)),
                ..plain(Path::new(path), Backing::Kernel)
            });
        }
        let own = Rule::built_in(
            "default",
            "the sandbox's own temporary folders, cache and devices",
        );
        Self {
            files,
            draft: Drafting::default(),
            places,
            own,
            claimant: None,
        }
    }

    /// Lets a sandbox that has no mounts add to the host's temporary folders. It gets no name there
    /// that a rule has, or that would make a repository of the folder, and nothing in a `home`.
    pub fn borrow_temporary_folders(&mut self, home: Option<&Path>) {
        let is_wanted =
            |place: &&mut Place| place.backing == Backing::Temporary && Some(place.path()) != home;
        for place in self.places.iter_mut().filter(is_wanted) {
            let dir = place.path().to_owned();
            let bases = self.files.rules().map(|rule| rule.base);
            let named =
                bases.filter_map(|base| base.ancestors().find(|it| it.parent() == Some(&dir)));
            place.shared.extend(named.map(OsString::from));
            place
                .shared
                .extend([".git", "HEAD"].map(|name| dir.join(name).into()));
            place.shared.sort();
            place.shared.dedup();
            (place.backing, place.is_plain) = (Backing::Borrowed, false);
        }
    }

    /// Whether `path` is the session's own in one of the host's temporary folders.
    pub fn is_borrowed(&self, path: &Path) -> bool {
        let place = self.claimant.as_ref().and_then(|_| self.place_of(path));
        place.is_some_and(|place| place.backing == Backing::Borrowed)
    }

    /// Without namespaces, `/tmp` and `/proc` are the host's and follow the rules. The folder
    /// `temporary` is the sandbox's instead.
    pub fn share_the_host(&mut self, temporary: &Path) {
        let is_hosts = |place: &Place| place.backing == Backing::Temporary || place.path == "/proc";
        self.places.retain(|place| !is_hosts(place));
        self.places.push(Place {
            path: temporary.into(),
            backing: Backing::Temporary,
            shared: Vec::new(),
            is_plain: true,
        });
    }

    /// Makes the folder at `path` the sandbox's own, but for the paths in it that are `shared`.
    pub fn add_cache(&mut self, path: PathBuf, shared: Vec<PathBuf>) {
        self.places.push(Place {
            path: path.into(),
            backing: Backing::CopyOnWrite,
            shared: shared.into_iter().map(OsString::from).collect(),
            is_plain: false,
        });
    }

    /// The copy-on-write folder that `path` lies in.
    pub fn cache_of(&self, path: &Path) -> Option<&Path> {
        let place = self.place_of(path)?;
        (place.backing == Backing::CopyOnWrite).then(|| place.path())
    }

    /// Whether a copy-on-write folder lies at or beneath `dir`.
    pub fn leads_to_a_cache(&self, dir: &Path) -> bool {
        let mut places = self.places.iter();
        places.any(|place| place.backing == Backing::CopyOnWrite && is_within(place.path(), dir))
    }

    pub fn places(&self) -> &[Place] {
        &self.places
    }

    /// The sandbox's own place that `path` lies in.
    pub fn place_of(&self, path: &Path) -> Option<&Place> {
        let is_claimed = |dir: &Path| {
            let entry = path.ancestors().find(|entry| entry.parent() == Some(dir));
            entry
                .zip(self.claimant.as_ref())
                .is_some_and(|(entry, claimant)| claimant.holds(entry))
        };
        self.places.iter().find(|place| {
            place.holds(path) && (place.backing != Backing::Borrowed || is_claimed(place.path()))
        })
    }

    pub fn read(&self, path: &Path) -> Verdict<'_> {
        self.decide(Access::Read, path)
    }

    pub fn write(&self, path: &Path) -> Verdict<'_> {
        self.decide(Access::Write, path)
    }

    pub fn decide(&self, access: Access, path: &Path) -> Verdict<'_> {
        self.decide_by(&self.files, access, path)
    }

    /// The rule by which report-only files would refuse what is allowed now.
    pub fn would_refuse(&self, access: Access, path: &Path) -> Option<&Rule> {
        let verdict = self.decide_by(self.files.trial()?, access, path);
        (!verdict.allowed && self.decide(access, path).allowed).then_some(verdict.rule)
    }

    fn decide_by<'a>(&'a self, files: &'a FileRules, access: Access, path: &Path) -> Verdict<'a> {
        let Some(place) = self.place_of(path) else {
            return match access {
                Access::Read => files.read(path),
                Access::Write => self.draft.write(files, path),
            };
        };
        let deny = match place.backing {
            Backing::CopyOnWrite => Self::deny_in_cache(files, place, access, path),
            _ if place.is_plain => None,
            _ => files.aimed_at(place.path(), access, path),
        };
        if let Some(deny) = deny {
            return deny;
        }
        Verdict {
            allowed: true,
            rule: &self.own,
            git_control: false,
            by_default: false,
        }
    }

    /// The user's files show there, so every read rule holds. No change reaches the host, so of the
    /// built-in write rules only those that protect Cordon do.
    fn deny_in_cache<'a>(
        files: &'a FileRules,
        place: &Place,
        access: Access,
        path: &Path,
    ) -> Option<Verdict<'a>> {
        let read = files.read(path);
        if !read.allowed || access == Access::Read {
            return Some(read).filter(|read| !read.allowed);
        }
        let deny = files.write_deny(path)?;
        match deny.rule.key == "protected" {
            true => Some(deny),
            false => files.aimed_at(place.path(), access, path),
        }
    }

    /// The deny that names `alias`, a path that leads somewhere else through a symlink.
    pub fn refuses_alias(&self, access: Access, alias: &Path) -> Option<Verdict<'_>> {
        let verdict = self.decide(access, alias);
        // A symlink that merely lies in a hidden tree, such as `/lib` in `/`, hides nothing.
        let lies_in_hidden_root = || {
            let root = self.read(Path::new("/"));
            !root.allowed && root.rule == verdict.rule
        };
        let is_a_deny = !verdict.allowed && !verdict.by_default && !verdict.git_control;
        (is_a_deny && !lies_in_hidden_root()).then_some(verdict)
    }

    /// See [`FileRules::guards_beneath`].
    pub fn guards_beneath(&self, path: &Path) -> Option<Verdict<'_>> {
        let verdict = self.files.guards_beneath(path)?;
        if self.draft.defers(path) && verdict.rule.origin.layer == Layer::Default {
            return None;
        }
        let applies =
            |place: &Place| !place.is_plain && verdict.rule.origin.layer != Layer::Default;
        self.place_of(path).is_none_or(applies).then_some(verdict)
    }

    /// Whether `dir` has to be made before an allowed path that does not exist yet can be.
    pub fn leads_to_a_grant(&self, dir: &Path) -> bool {
        self.files
            .rules()
            .any(|rule| rule.effect == Effect::AllowWrite && rule.base.starts_with(dir))
    }
}

fn temporary(dir: &Path, files: &FileRules, cache: &Path, needed: &[PathBuf]) -> Place {
    let mut shared: Vec<OsString> = files
        .as_added()
        // Showing a host's folder is a grant, which neither a deny nor an untrusted project makes.
        .filter(|rule| {
            matches!(rule.effect, Effect::AllowRead | Effect::AllowWrite)
                && rule.standing > Standing::Untrusted
        })
        .map(|rule| rule.pattern.base())
        .chain(needed.iter().map(PathBuf::as_path))
        .chain([cache])
        .filter_map(|path| path.ancestors().find(|entry| entry.parent() == Some(dir)))
        .map(OsString::from)
        .collect();
    shared.sort();
    shared.dedup();
    Place {
        path: dir.into(),
        backing: Backing::Temporary,
        // A Landlock grant on the folder would reach into the host's entries too.
        is_plain: shared.is_empty() && !may_deny_within(files, dir),
        shared,
    }
}

fn may_deny_within(files: &FileRules, dir: &Path) -> bool {
    files.rules().any(|rule| {
        matches!(rule.effect, Effect::DenyRead | Effect::DenyWrite)
            && rule.rule.origin.layer != Layer::Default
            && (is_within(rule.base, dir) || rule.is_glob && dir.starts_with(rule.base))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FileRule, Pattern};

    fn view(rules: &[(Effect, &str)]) -> View {
        let mut files = FileRules::default();
        for &(effect, glob) in rules {
            let mut rule = Rule::built_in("test", glob);
            rule.origin.layer = Layer::User;
            files.add(FileRule::new(
                effect,
                Pattern::new(Path::new("/"), glob),
                rule,
            ));
        }
        View::new(files, Path::new("/state/cache"), &[])
    }

    fn writable(view: &View, path: &str) -> bool {
        view.write(Path::new(path)).allowed
    }

    #[test]
    fn the_sandboxs_own_places_are_writable_without_a_rule() {
        let view = view(&[(Effect::DenyRead, "/state")]);
        for path in ["/tmp/a", "/dev/shm/a", "/dev/null", "/state/cache/a"] {
            assert!(writable(&view, path), "{path}");
        }
        for path in ["/tmpx", "/dev/sda", "/state/cache2", "/state/log"] {
            assert!(!writable(&view, path), "{path}");
        }
    }

    #[test]
    fn the_neighbours_of_a_workspace_under_tmp_follow_the_rules() {
        let view = view(&[(Effect::AllowWrite, "/tmp/a/project")]);
        assert!(writable(&view, "/tmp/a/project/file"));
        assert!(!writable(&view, "/tmp/a/file"));
        assert!(writable(&view, "/tmp/b"));
        assert!(!view.place_of(Path::new("/tmp/b")).unwrap().is_plain);
    }

    #[test]
    fn a_deny_holds_in_an_own_place_only_if_it_is_aimed_there() {
        assert!(!writable(
            &view(&[(Effect::DenyWrite, "/**/*.key")]),
            "/tmp/a.key"
        ));
        assert!(!writable(&view(&[(Effect::DenyWrite, "/tmp")]), "/tmp/a"));
        assert!(writable(&view(&[(Effect::DenyRead, "/")]), "/tmp/a"));
        for effect in [Effect::DenyRead, Effect::DenyWrite] {
            let both = [(Effect::DenyRead, "/"), (effect, "/tmp/a")];
            assert!(!writable(&view(&both), "/tmp/a"));
        }
    }
}
