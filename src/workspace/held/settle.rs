//! Turns what a command changed in its shadows into items of the quarantine.
//!
//! It may be done any number of times, also while some of the command's processes are running.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use cordon_files::read_limited;
use rustix::fs::AtFlags;

use super::change::{Change, Held};
use super::files::{self, Digest, MAX_BYTES, copy_at, rebased};
use super::shadow::{self, FORMAT, HELD, NOTE, Note, SETTINGS, VIEW};
use super::{items, lfs};
use crate::git::names;
use crate::journal::Header;
use crate::quarantine::{Item, Quarantine};
use crate::tree::{CHANGE, SEARCH, Tree};
use crate::{Doing, Error, stored};

#[derive(Default)]
pub struct Settled {
    pub items: Vec<Item>,
    /// The files that the host got after all, as copies of the workspace's own.
    pub copied: Vec<PathBuf>,
    pub failures: Vec<Error>,
}

struct Settle<'a> {
    state_dir: &'a Path,
    header: &'a Header,
    session: &'a Path,
    host: &'a mut Tree,
    shadows: Tree,
    /// What is held at each path so far.
    standing: BTreeMap<PathBuf, Vec<Item>>,
    done: Settled,
}

/// `session` is the session's folder, and `host` has its trees.
pub fn settle(state_dir: &Path, header: &Header, session: &Path, host: &mut Tree) -> Settled {
    let top = session.join(HELD);
    let number = |folder: &PathBuf| folder.file_name()?.to_str()?.parse::<u32>().ok();
    let mut folders = stored::entries(&top).unwrap_or_default();
    folders.retain(|folder| folder.join(NOTE).exists());
    folders.sort_by_key(number);
    if folders.is_empty() {
        return Settled::default();
    }
    let mut settle = Settle {
        state_dir,
        header,
        session,
        host,
        shadows: Tree::open(&[top]),
        standing: BTreeMap::new(),
        done: Settled::default(),
    };
    for item in items::in_effect(state_dir, &header.trees) {
        let at_path = settle.standing.entry(item.path.clone()).or_default();
        at_path.push(item);
    }
    for folder in folders {
        let settled = settle.shadow(&folder);
        settle.done.failures.extend(settled.err());
    }
    // A summary names only the first few, and without this one data can be left behind.
    let items = &mut settle.done.items;
    items.sort_by_key(|item| !item.path.ends_with(lfs::HOOK));
    settle.done
}

impl Settle<'_> {
    fn shadow(&mut self, folder: &Path) -> Result<(), Error> {
        let note: Note = FORMAT.read(&folder.join(NOTE))?;
        if note.is_placeholder {
            let removed = self.remove_placeholder(&note.path);
            removed.doing("remove", &note.path)?;
        }
        let source = folder.join(if note.keys.is_some() { SETTINGS } else { VIEW });
        let now = shadow::manifest(&mut self.shadows, &source).doing("hold", &note.path)?;
        let has_moved = note.origin != note.path;
        let top = Path::new("");
        for name in note.before.keys().filter(|_| has_moved) {
            self.retire(&rebased(name.as_ref(), top, &note.origin))?;
        }
        // What an earlier settling of this session held may have been changed back since.
        let within = self.standing.range(note.path.clone()..);
        let within = within.take_while(|(path, _)| path.starts_with(&note.path));
        let mut names: BTreeSet<_> = within
            .filter(|(_, items)| items.iter().any(|it| it.session == self.header.session))
            .map(|(path, _)| rebased(path, &note.path, top).into_os_string())
            .collect();
        let all = now.keys().chain(note.before.keys());
        let changed = all.filter(|name| has_moved || now.get(*name) != note.before.get(*name));
        names.extend(changed.cloned());
        for name in names {
            let [path, file] = [&note.path, &source].map(|to| rebased(name.as_ref(), top, to));
            let settled = self.file(&note, &path, &file, now.get(&name).copied());
            self.done.failures.extend(settled.err());
        }
        Ok(())
    }

    /// One that the user has written in is the user's. A folder stays, to mount on again.
    fn remove_placeholder(&mut self, path: &Path) -> io::Result<()> {
        let node = self.host.state(path)?;
        if node.is_some_and(|node| node.is_file() && node.size == 0) {
            let (dir, name) = self.host.parent(path, CHANGE)?;
            rustix::fs::unlinkat(&dir, name, AtFlags::empty())?;
        }
        Ok(())
    }

    /// Settles `path`, where the command has left `new`, which lies at `file`.
    fn file(
        &mut self,
        note: &Note,
        path: &Path,
        file: &Path,
        new: Option<Digest>,
    ) -> Result<(), Error> {
        let mut old = match note.keys {
            Some(_) => None,
            None => files::digest(self.host, path).doing("read", path)?,
        };
        if let Some(twin) = self.twin(note, path, new)
            && (old.is_none() || old == new)
        {
            if old.is_none() {
                self.copy(&twin, &note.path, path).doing("create", path)?;
            }
            self.done.copied.push(path.to_owned());
            old = new;
        }
        let is_this = |item: &Item| {
            let held = item.held.as_ref();
            item.session == self.header.session && held.is_some_and(|held| held.new == new)
        };
        if old != new && self.standing.get(path).into_iter().flatten().any(is_this) {
            return Ok(());
        }
        self.retire(path)?;
        // A new repository gets these after its template's hooks, and git runs none.
        let is_sample = note.path.ends_with("hooks")
            && names::in_dot_git(path)
            && !self
                .header
                .own
                .iter()
                .any(|own| note.path.parent() == Some(own))
            && path.extension().is_some_and(|end| end == "sample");
        if old == new || old.is_none() && is_sample {
            return Ok(());
        }
        let change = match (&note.keys, new) {
            (Some(_), _) => Change::Settings,
            (None, Some(_)) => Change::Write,
            (None, None) => Change::Remove,
        };
        let top = note.path.clone();
        let held = Held {
            change,
            top,
            old,
            new,
        };
        let why = self.consequence(note, path, file, &held);
        let store = crate::store_of(&self.header.root, self.state_dir);
        let item = Quarantine::new(&store).new_item(path, &why, &self.header.session, Some(held));
        let (dir, name) = match change {
            Change::Remove => self.host.parent(path, SEARCH),
            _ => self.shadows.parent(file, SEARCH),
        }
        .doing("hold", path)?;
        items::add(self.state_dir, &item, (dir.as_fd(), name), self.session)?;
        self.standing.insert(path.to_owned(), vec![item.clone()]);
        self.done.items.push(item);
        Ok(())
    }

    /// Ends what was held at `path` before.
    fn retire(&mut self, path: &Path) -> Result<(), Error> {
        for item in self.standing.remove(path).unwrap_or_default() {
            self.done.items.retain(|other| other.id != item.id);
            items::retire(self.state_dir, &item, self.session)?;
        }
        Ok(())
    }

    /// The workspace's own file that `new` is a copy of, if `path` has the same place in a repository
    /// that the session made. A link is no copy, since it leads elsewhere from there.
    fn twin(&mut self, note: &Note, path: &Path, new: Option<Digest>) -> Option<PathBuf> {
        let host = &mut *self.host;
        let is_repository = |dir: &&PathBuf| matches!(host.state(&dir.join(".git")), Ok(Some(_)));
        let repository = note.new_folders.iter().find(is_repository)?;
        let twin = rebased(path, repository, &self.header.root);
        let is_file = host.state(&twin).ok()??.is_file();
        (is_file && files::digest(host, &twin).ok()? == new).then_some(twin)
    }

    fn copy(&mut self, twin: &Path, top: &Path, path: &Path) -> io::Result<()> {
        files::make_parents(self.host, top, path)?;
        let (from, old) = self.host.parent(twin, SEARCH)?;
        let (to, new) = self.host.parent(path, CHANGE)?;
        copy_at((from.as_fd(), old), (to.as_fd(), new))
    }

    /// What does not work until the change is released.
    fn consequence(&mut self, note: &Note, path: &Path, file: &Path, held: &Held) -> String {
        if let Some(keys) = &note.keys {
            return format!("outside Cordon, git goes without {keys}");
        }
        let mut uploads = || {
            let bytes = self.shadows.open_file(file);
            let bytes = bytes.and_then(|file| read_limited(file, MAX_BYTES));
            bytes.is_ok_and(|bytes| bytes.contains_str("git lfs") || bytes.contains_str("git-lfs"))
        };
        let is_hook = names::hooks().any(|hook| path.ends_with(hook));
        match (held.change, held.old) {
            (Change::Remove, _) => "it was removed, and outside Cordon it is still there",
            _ if path.ends_with(lfs::HOOK) && uploads() => {
                "outside Cordon, git does not run it, so a push from there uploads no Git LFS files"
            }
            (_, None) if is_hook => "outside Cordon, git does not run it",
            (_, Some(_)) if is_hook => "outside Cordon, git still runs the old one",
            (_, None) if held.top == path => {
                "it is missing for now, and if git tracks it, `git commit -a` would delete it"
            }
            (_, None) => "outside Cordon it is missing, and git may list it as deleted",
            (_, Some(_)) => "outside Cordon it is as before, and git may list it as modified",
        }
        .to_owned()
    }
}
