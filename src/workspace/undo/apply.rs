//! Carries out a plan.
//!
//! 1. What the command made is removed, deepest first, which frees space for the rest.
//! 2. What it removed, replaced or moved is put in place, shallowest first. A file that has yet to
//!    move back and is in the way is set aside next to that place.
//! 3. Directories that held such files are removed.
//! 4. Directories get their modes, last, since a mode may forbid the rest.
//!
//! Each file arrives whole, by a rename. The journal follows all of it, so after a kill the history
//! knows what is left to do.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{File, FileTimes, Permissions};
use std::io;
use std::ops::Bound;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cordon_text::progress;
use rustix::fs::{self, AtFlags, FileType, Mode};
use rustix::io::Errno;

use super::plan::Plan;
use super::reasons::Warning;
use super::select::is_dir;
use super::space;
use crate::history::{Change, Content, UNDO_PREFIX};
use crate::journal::{Intent, Journal};
use crate::packed::PackedMap;
use crate::session::{Ending, Session};
use crate::state::{Inode, Node};
use crate::tree::{CHANGE, SEARCH, Tree, copy, create_at};
use crate::{Doing, Error, reserve, stored};

/// An undo that has been carried out, and not yet scrubbed and filed. The plan is not needed for that.
pub struct Applied {
    pub failures: Vec<Error>,
    session: Session,
    vouched: HashSet<PathBuf>,
}

impl Applied {
    /// Ends the undo's own session.
    pub fn finish(self) -> Result<Ending, Error> {
        self.session.finish_vouching(self.vouched)
    }
}

struct Undo<'a> {
    plan: &'a Plan<'a>,
    journal: Journal,
    tree: Tree,
    /// Starts the names of this undo's temporary files.
    prefix: String,
    /// For each old file that is in its place, one such path.
    ready: PackedMap<Inode, OsString>,
    /// The old files that have yet to move back, by where the session left them.
    holders: PackedMap<OsStr, Inode>,
    /// Where each of those is now.
    sources: PackedMap<Inode, OsString>,
    /// The directories that have to go once those have left.
    doomed: BTreeSet<PathBuf>,
}

/// Frees the space that an undo needs even for its log and journal: removes the new files that the
/// plan gives up, and draws on the reserve.
pub fn make_room(plan: &Plan<'_>) {
    let mut tree = plan.past.tree();
    for (path, warnings) in plan.warnings.iter() {
        if warnings.contains(&Warning::Discarded)
            && let Some(change) = plan.past.outcome.changes.get(&path)
            && change.before.is_none()
            && let Ok((dir, name)) = tree.parent(&change.path, CHANGE)
        {
            let _ = fs::unlinkat(dir, name, AtFlags::empty());
        }
    }
    let state_dir = crate::state_dir_of(plan.past.store());
    let free = File::open(state_dir).ok().and_then(space::measure);
    if free.is_some_and(|(_, free)| free < 2 * space::overhead(plan.steps.len())) {
        reserve::release(state_dir, u64::MAX);
    }
}

/// `session` has to cover the trees of the session that is undone.
pub fn apply(plan: &Plan<'_>, mut session: Session) -> Result<Applied, Error> {
    let _task = progress::begin("undoing", 0);
    let mut undo = Undo {
        plan,
        journal: session.begin_undo(plan.past)?,
        tree: plan.past.tree(),
        prefix: format!("{UNDO_PREFIX}{}", stored::random_name()),
        ready: PackedMap::default(),
        holders: PackedMap::default(),
        sources: PackedMap::default(),
        doomed: BTreeSet::new(),
    };
    let steps = plan.steps().filter(|change| undo.is_users_own(change));
    let vouched: HashSet<_> = steps.map(|change| change.path).collect();
    let failures = undo.run();
    drop(undo);
    if failures.is_empty() {
        session.complete_undo(plan.past)?;
    }
    Ok(Applied {
        failures,
        session,
        vouched,
    })
}

impl Undo<'_> {
    /// Whether `change` puts back a part of a `.git` that no command can have had a hand in. Such
    /// a repository keeps its hooks through the scrub.
    fn is_users_own(&self, change: &Change) -> bool {
        let outcome = &self.plan.past.outcome;
        let Some(old) = &change.before else {
            return false;
        };
        let is_genuine = || match &change.content {
            // A later command could have rewritten it there, and forged its size and times.
            Content::At(place) => {
                let left = outcome.change_at(place).and_then(|holder| holder.after);
                let now = fs::lstat(place).map(|stat| Node::new(&stat));
                left.zip(now.ok())
                    .is_some_and(|(left, now)| (left.changed, left.size) == (now.changed, now.size))
            }
            _ => true,
        };
        change.path.iter().any(|name| name == ".git")
            && (old.is_dir()
                || old.links == 1 && old.changed < outcome.header.settled && is_genuine())
    }

    fn run(&mut self) -> Vec<Error> {
        let plan = self.plan;
        // Opening a directory up would falsify the mode that the journal records for it.
        let mut dirs = plan.steps().filter(|change| is_dir(&change.after));
        let noted = dirs.try_for_each(|change| self.journal.before(Intent::Metadata(&change.path)));
        if let Err(error) = noted.doing("record", &plan.past.outcome.header.root) {
            return vec![error];
        }
        self.find_files();
        let mut failures = Vec::new();
        let (changes, count) = (&plan.past.outcome.changes, plan.steps.len());
        let backwards = plan.steps.iter_back();
        let backwards = backwards.filter_map(|(path, _)| changes.get(&path));
        for change in progress::each("removing what was made", count, backwards) {
            failures.extend(self.clear(&change).doing("remove", &change.path).err());
        }
        let mut dirs = PackedMap::default();
        for change in progress::each("restoring the files", count, plan.steps()) {
            failures.extend(self.restore(&change).doing("restore", &change.path).err());
            if let Some(old) = change.before.filter(Node::is_dir) {
                dirs.insert(change.path.as_os_str(), old);
            }
        }
        while let Some(dir) = self.doomed.pop_last() {
            failures.extend(self.remove(&dir, true).doing("remove", &dir).err());
        }
        for (dir, old) in dirs.iter_back() {
            failures.extend(self.chmod(&dir, &old).doing("restore", &dir).err());
        }
        failures
    }

    /// Finds the old files that are in their places, and those that can move back.
    fn find_files(&mut self) {
        let (plan, past) = (self.plan, self.plan.past);
        let mut wanted = PackedMap::default();
        for change in plan.steps() {
            if let Some(old) = change.before.as_ref().filter(|_| !self.stays(&change)) {
                wanted.insert(&old.inode, ());
            }
        }
        for change in past.outcome.bystanders.iter() {
            if let Some(old) = &change.before
                && wanted.contains_key(&old.inode)
                && past.is_as_left(&mut self.tree, &change.path)
            {
                self.ready.insert(&old.inode, change.path.into());
            }
        }
        for change in plan.steps() {
            let old = change.before.as_ref();
            let Some(old) = old.filter(|old| wanted.contains_key(&old.inode)) else {
                continue;
            };
            let place = plan.place(&change);
            let Some(holder) = place.and_then(|place| past.outcome.change_at(place)) else {
                continue;
            };
            if holder.stays() {
                self.ready.insert(&old.inode, holder.path.into());
            } else if !self.ready.contains_key(&old.inode)
                && (holder.ignored || plan.has_step(&holder.path))
            {
                self.holders.insert(holder.path.as_os_str(), old.inode);
                self.sources.insert(&old.inode, holder.path.into());
            }
        }
    }

    fn holders_within(&self, path: &Path) -> impl Iterator<Item = (PathBuf, Inode)> {
        let own = self.holders.get(path.as_os_str());
        let own = own.map(|inode| (path.to_owned(), inode));
        own.into_iter()
            .chain(self.holders.beneath(path.as_os_str()))
    }

    /// Moves the files that have yet to go back out of the way of what belongs at `path`.
    fn make_way(&mut self, path: &Path) -> io::Result<()> {
        for (holder, inode) in self.holders_within(path).collect::<Vec<_>>() {
            let aside = path.with_file_name(format!("{}-{}", self.prefix, inode.backup_name()));
            self.rename(&holder, &aside)?;
            self.holders.remove(holder.as_os_str());
            self.sources.insert(&inode, aside.into());
        }
        let from = (Bound::Included(path), Bound::Unbounded);
        let dirs = self.doomed.range::<Path, _>(from);
        let dirs = dirs.take_while(|dir| dir.starts_with(path));
        for dir in dirs.cloned().collect::<Vec<_>>().into_iter().rev() {
            self.remove(&dir, true)?;
            self.doomed.remove(&dir);
        }
        Ok(())
    }

    /// Has `make` put a file next to `path`, which then takes its place.
    fn replace(
        &mut self,
        path: &Path,
        make: impl FnOnce(&mut Self, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let draft = path.with_file_name(&self.prefix);
        let replaced = make(self, &draft).and_then(|()| self.rename(&draft, path));
        replaced.inspect_err(|_| drop(self.remove(&draft, false)))
    }

    fn fill(&mut self, mut content: File, old: &Node, to: &Path) -> io::Result<()> {
        self.journal.before(Intent::Create(to))?;
        let (dir, name) = self.tree.parent(to, CHANGE)?;
        let mut file = create_at(dir.as_fd(), name)?;
        copy(&mut content, &mut file)?;
        let (seconds, nanos) = old.modified;
        let modified = SystemTime::UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanos);
        file.set_times(FileTimes::new().set_modified(modified))?;
        file.set_permissions(Permissions::from_mode(old.permissions()))
    }

    /// Whether the file at the path of `change` is the old one, and stays there.
    fn stays(&self, change: &Change) -> bool {
        change.stays() && self.plan.place(change).is_some()
    }

    fn clear(&mut self, change: &Change) -> io::Result<()> {
        let (path, Some(new)) = (change.path.as_path(), &change.after) else {
            return Ok(());
        };
        if self.plan.warns(path, &Warning::Discarded) {
            if self.tree.state(path)?.is_none() {
                return Ok(());
            }
            self.journal.give_up(path)?;
            return self.remove(path, false);
        }
        // A file is replaced in one step, so that it is never missing.
        let is_replaced = change.before.as_ref().is_some_and(Node::is_file) && !new.is_dir();
        if is_replaced || new.is_dir() && is_dir(&change.before) {
            return Ok(());
        }
        if self.holders_within(path).next().is_none() {
            return self.remove(path, new.is_dir());
        }
        self.doomed.extend(new.is_dir().then(|| path.to_owned()));
        Ok(())
    }

    fn restore(&mut self, change: &Change) -> io::Result<()> {
        let (path, Some(old)) = (&change.path, &change.before) else {
            return Ok(());
        };
        if old.is_dir() && is_dir(&change.after) {
            return Ok(());
        }
        self.make_way(path)?;
        if change.after.is_none() {
            self.make_folders(path)?;
        }
        match (old.kind(), &old.target) {
            (FileType::Directory, _) => self.make_dir(path, Mode::RWXU),
            (FileType::RegularFile, _) => {
                if !self.stays(change) {
                    self.place(change, old)?;
                }
                self.chmod(path, old)
            }
            (_, target) => {
                self.journal.before(Intent::Create(path))?;
                let (dir, name) = self.tree.parent(path, CHANGE)?;
                match target {
                    Some(target) => Ok(fs::symlinkat(target, &dir, name)?),
                    None => {
                        fs::mknodat(&dir, name, FileType::Fifo, Mode::RUSR, 0)?;
                        self.chmod(path, old)
                    }
                }
            }
        }
    }

    /// Gives the old file its name: the first by a move or a copy, any others by links.
    fn place(&mut self, change: &Change, old: &Node) -> io::Result<()> {
        let path = &change.path;
        let is_elsewhere = |error: &io::Error| Errno::from_io_error(error) == Some(Errno::XDEV);
        if let Some(ready) = self.ready.get(&old.inode).map(PathBuf::from) {
            return self.replace(path, |undo, draft| match undo.link(&ready, draft) {
                Err(error) if is_elsewhere(&error) => {
                    let content = undo.tree.open_file(&ready)?;
                    undo.fill(content, old, draft)
                }
                linked => linked,
            });
        }
        if let Some(source) = self.sources.get(&old.inode).map(PathBuf::from) {
            match self.rename(&source, path) {
                Err(error) if is_elsewhere(&error) => {
                    let content = self.tree.open_file(&source)?;
                    self.replace(path, |undo, draft| undo.fill(content, old, draft))?;
                    self.remove(&source, false)?;
                }
                moved => moved?,
            }
            self.holders.remove(source.as_os_str());
        } else {
            let content = self.plan.past.old_content(&mut self.tree, change)?;
            self.replace(path, |undo, draft| undo.fill(content, old, draft))?;
        }
        self.ready.insert(&old.inode, path.into());
        Ok(())
    }

    /// Makes the missing folders above `path`, as `mkdir -p` would.
    fn make_folders(&mut self, path: &Path) -> io::Result<()> {
        let is_missing = |dir: &&Path| matches!(self.tree.state(dir), Ok(None));
        let missing: Vec<_> = path.ancestors().skip(1).take_while(is_missing).collect();
        let mut missing = missing.into_iter().rev();
        missing.try_for_each(|dir| self.make_dir(dir, Mode::RWXU | Mode::RWXG | Mode::RWXO))
    }

    fn make_dir(&mut self, path: &Path, mode: Mode) -> io::Result<()> {
        self.journal.before(Intent::CreateDir(path))?;
        let (dir, name) = self.tree.parent(path, CHANGE)?;
        Ok(fs::mkdirat(dir, name, mode)?)
    }

    fn remove(&mut self, path: &Path, is_dir: bool) -> io::Result<()> {
        self.journal.before(Intent::Remove(path))?;
        let (dir, name) = self.tree.parent(path, CHANGE)?;
        Ok(fs::unlinkat(
            dir,
            name,
            if is_dir {
                AtFlags::REMOVEDIR
            } else {
                AtFlags::empty()
            },
        )?)
    }

    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.journal.before(Intent::Rename {
            from,
            to,
            exchange: false,
        })?;
        let ((from, old), (to, new)) = (
            self.tree.parent(from, CHANGE)?,
            self.tree.parent(to, CHANGE)?,
        );
        Ok(fs::renameat(from, old, to, new)?)
    }

    fn link(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.journal.before(Intent::Link {
            from: Some(from),
            to,
        })?;
        let ((from, old), (to, new)) = (
            self.tree.parent(from, SEARCH)?,
            self.tree.parent(to, CHANGE)?,
        );
        Ok(fs::linkat(from, old, to, new, AtFlags::empty())?)
    }

    fn chmod(&mut self, path: &Path, old: &Node) -> io::Result<()> {
        self.journal.before(Intent::Metadata(path))?;
        self.tree.chmod(path, old.permissions())
    }
}
