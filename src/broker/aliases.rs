//! Protected files that had a second hard link before the start, and so are known by inode.
//!
//! A command cannot make such a link. Finding the existing ones takes a walk, which is put off
//! until a command first alters a file that has several names.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cordon_policy::{Effect, Rule, View};
use rustix::fs::{AtFlags, CWD, FileType, Stat};
use rustix::io::Result;

use super::link_counts::LinkCounts;
use super::object::{Inode, kind_of};
use super::walk::{self, Unlistable};

pub struct Aliases {
    /// Noted before the masks covered them.
    hidden: HashMap<Inode, Rule>,
    pub(super) links: LinkCounts,
    /// Or the rule that stands in for all of them, if the walk failed.
    protected: OnceLock<std::result::Result<HashMap<Inode, Rule>, Rule>>,
}

impl Aliases {
    pub fn new(hidden: HashMap<Inode, Rule>, writable_roots: Vec<PathBuf>) -> Self {
        Self {
            hidden,
            links: LinkCounts::new(writable_roots),
            protected: OnceLock::new(),
        }
    }

    pub(super) fn any_hidden(&self) -> bool {
        !self.hidden.is_empty()
    }

    /// The rule that hides this file under another name.
    pub(super) fn hiding(&self, stat: &Stat) -> Option<&Rule> {
        self.hidden.get(&Inode::of(stat))
    }

    /// The rule that protects this file under another name.
    pub(super) fn protecting(&self, stat: &Stat, view: &View) -> Option<&Rule> {
        let search = || {
            self.search(view).map_err(|errno| {
                Rule::built_in(
                    "default",
                    &format!(
                        "a file with several names is writable only if all can be found ({errno})"
                    ),
                )
            })
        };
        self.hiding(stat)
            .or_else(|| match self.protected.get_or_init(search) {
                Ok(protected) => protected.get(&Inode::of(stat)),
                Err(rule) => Some(rule),
            })
    }

    fn search(&self, view: &View) -> Result<HashMap<Inode, Rule>> {
        // A glob is looked for where the command can write, and a plain name wherever it is.
        let mut tops: Vec<&Path> = Vec::new();
        for rule in view
            .files
            .rules()
            .filter(|rule| matches!(rule.effect, Effect::DenyWrite | Effect::GitControl))
        {
            let roots = self.links.writable_roots.iter().map(PathBuf::as_path);
            if !rule.is_glob || roots.clone().any(|root| rule.base.starts_with(root)) {
                tops.push(rule.base);
            } else {
                tops.extend(roots.filter(|root| root.starts_with(rule.base)));
            }
        }
        tops.sort();
        tops.dedup_by(|inner, outer| inner.starts_with(outer));

        let mut protected = HashMap::new();
        let mut note = |path: &Path, stat: &dyn Fn() -> Result<Stat>| {
            let verdict = view.write(path);
            if !verdict.allowed
                && !verdict.by_default
                && let Ok(stat) = stat()
                && kind_of(&stat) == FileType::RegularFile
                && stat.st_nlink > 1
            {
                protected.insert(Inode::of(&stat), verdict.rule.clone());
            }
        };
        for top in tops {
            note(top, &|| rustix::fs::lstat(top));
            walk::beneath(CWD.as_fd(), top.as_os_str(), Unlistable::Skip, |found| {
                let path = top.join(found.relative);
                note(&path, &|| {
                    rustix::fs::statat(found.dir, found.name, AtFlags::SYMLINK_NOFOLLOW)
                });
                Ok(found.kind == FileType::Directory && view.place_of(&path).is_none())
            })?;
        }
        Ok(protected)
    }
}
