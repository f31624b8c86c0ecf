//! Carries out a plan.
//!
//! 1. Each old file is made ready in a staging folder in the workspace: copied from what was kept,
//!    or moved from where the command moved it. If one cannot be, nothing else is touched.
//! 2. What the command made is removed, deepest first.
//! 3. What it removed or replaced is put in place, shallowest first.
//! 4. Directories get their modes, last, since a mode may forbid the rest.

use std::collections::{HashMap, HashSet};
use std::fs::{FileTimes, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, FileType, Mode};
use rustix::io::Errno;

use super::plan::{Plan, is_dir};
use crate::history::{Change, Content};
use crate::journal::{Intent, Journal};
use crate::session::{Ending, Session};
use crate::state::{Inode, Node};
use crate::tree::{CHANGE, SEARCH, Tree, copy, create_at};
use crate::{Doing, Error, stored};

pub struct Undone {
    pub failures: Vec<Error>,
    /// Of the undo's own session.
    pub ending: Ending,
}

struct Undo<'a> {
    plan: &'a Plan<'a>,
    journal: Journal,
    tree: Tree,
    stage: PathBuf,
    /// For each old file, a path that has it now.
    ready: HashMap<Inode, PathBuf>,
    /// The paths that staging has emptied, and where their files went.
    vacated: HashMap<&'a Path, PathBuf>,
}

/// `session` has to cover the trees of the session that is undone.
pub fn apply(plan: &Plan<'_>, session: Session) -> Result<Undone, Error> {
    let header = &plan.past.outcome.header;
    let mut undo = Undo {
        plan,
        journal: Journal::new(session.header(), session.descriptors()?)
            .doing("start a journal for", &header.root)?,
        tree: plan.past.tree(),
        stage: header
            .root
            .join(format!(".cordon-undo-{}", stored::random_name())),
        ready: HashMap::new(),
        vacated: HashMap::new(),
    };
    let steps = plan.steps.iter().filter(|change| undo.is_users_own(change));
    let vouched: HashSet<_> = steps.map(|change| change.path.clone()).collect();
    let failures = undo.run();
    drop(undo);
    Ok(Undone {
        ending: session.finish_vouching(vouched)?,
        failures,
    })
}

impl<'a> Undo<'a> {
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
                let left = outcome
                    .change_at(place)
                    .and_then(|holder| holder.after.as_ref());
                let now = fs::lstat(place).map(|stat| Node::new(&stat));
                left.zip(now.ok())
                    .is_some_and(|(left, now)| left.is_untouched(&now))
            }
            _ => true,
        };
        change.path.iter().any(|name| name == ".git")
            && (old.is_dir()
                || old.links == 1 && old.changed < outcome.header.settled && is_genuine())
    }

    fn run(&mut self) -> Vec<Error> {
        let steps = &self.plan.steps;
        let stage = self.stage.clone();
        let mut failures = Vec::new();
        // Opening a directory up would falsify the mode that the journal records for it.
        let mut dirs = steps.iter().filter(|change| is_dir(&change.after));
        let noted = dirs.try_for_each(|change| self.journal.before(Intent::Metadata(&change.path)));
        if let Err(error) = noted
            .and_then(|()| self.make_dir(&stage))
            .doing("create", &stage)
        {
            return vec![error];
        }
        if let Err(error) = self.stage_all() {
            failures.push(error);
            for (place, staged) in std::mem::take(&mut self.vacated) {
                failures.extend(self.rename(&staged, place).doing("put back", place).err());
            }
        } else {
            for change in steps.iter().rev() {
                failures.extend(self.clear(change).doing("remove", &change.path).err());
            }
            for change in steps {
                failures.extend(self.restore(change).doing("restore", &change.path).err());
            }
            for change in steps.iter().rev() {
                if let Some(old) = change.before.as_ref().filter(|old| old.is_dir()) {
                    failures.extend(
                        self.chmod(&change.path, old)
                            .doing("restore", &change.path)
                            .err(),
                    );
                }
            }
        }
        // A moved file that could not be put in place is the only copy, and keeps the folder there.
        let precious: HashSet<_> = self.vacated.values().cloned().collect();
        for child in self.tree.list(&stage).unwrap_or_default() {
            let path = stage.join(child.name);
            if !precious.contains(&path) {
                let _ = self.remove(&path, false);
            }
        }
        failures.extend(self.remove(&stage, true).doing("remove", &stage).err());
        failures
    }

    fn stage_all(&mut self) -> Result<(), Error> {
        let plan = self.plan;
        let past = plan.past;
        for change in &past.outcome.bystanders {
            if let Some(old) = &change.before
                && past.is_as_left(&mut self.tree, &change.path)
            {
                self.ready.insert(old.inode, change.path.clone());
            }
        }
        let leaving: HashSet<_> = plan
            .steps
            .iter()
            .map(|change| change.path.as_path())
            .collect();
        for &change in &plan.steps {
            let Some(old) = change
                .before
                .as_ref()
                .filter(|old| old.is_file() && !self.ready.contains_key(&old.inode))
            else {
                continue;
            };
            let staged = self.stage.join(old.inode.backup_name());
            let ready = match &change.content {
                // Only its mode has changed.
                Content::At(place)
                    if past.outcome.change_at(place).is_some_and(|holder| {
                        holder
                            .before
                            .as_ref()
                            .is_some_and(|node| node.inode == old.inode)
                    }) =>
                {
                    place.clone()
                }
                Content::At(place)
                    if leaving.contains(place.as_path())
                        || past
                            .outcome
                            .change_at(place)
                            .is_some_and(|holder| holder.ignored) =>
                {
                    match self.rename(place, &staged) {
                        Ok(()) => drop(self.vacated.insert(place, staged.clone())),
                        Err(error) if Errno::from_io_error(&error) == Some(Errno::XDEV) => {
                            self.copy_old(change, old, &staged)
                                .doing("restore", &change.path)?;
                        }
                        result => result.doing("move", place)?,
                    }
                    staged
                }
                _ => self
                    .copy_old(change, old, &staged)
                    .map(|()| staged)
                    .doing("restore", &change.path)?,
            };
            self.ready.insert(old.inode, ready);
        }
        Ok(())
    }

    fn copy_old(&mut self, change: &Change, old: &Node, to: &Path) -> io::Result<()> {
        let content = self.plan.past.old_content(&mut self.tree, change)?;
        self.fill(content, old, to)
    }

    fn fill(&mut self, mut content: std::fs::File, old: &Node, to: &Path) -> io::Result<()> {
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
        let inodes = change.before.as_ref().zip(change.after.as_ref());
        matches!(change.content, Content::At(_))
            && inodes.is_some_and(|(old, new)| old.inode == new.inode)
            && !self.vacated.contains_key(change.path.as_path())
    }

    fn clear(&mut self, change: &Change) -> io::Result<()> {
        let Some(new) = &change.after else {
            return Ok(());
        };
        let is_file = |state: &Option<Node>| state.as_ref().is_some_and(Node::is_file);
        // A file is replaced in one step, so that it is never missing.
        let is_replaced = is_file(&change.before) && !new.is_dir();
        if is_replaced
            || new.is_dir() && is_dir(&change.before)
            || self.vacated.contains_key(change.path.as_path())
        {
            return Ok(());
        }
        self.remove(&change.path, new.is_dir())
    }

    fn restore(&mut self, change: &Change) -> io::Result<()> {
        let (path, Some(old)) = (&change.path, &change.before) else {
            return Ok(());
        };
        match (old.kind(), &old.target) {
            (FileType::Directory, _) if is_dir(&change.after) => Ok(()),
            (FileType::Directory, _) => self.make_dir(path),
            (FileType::RegularFile, _) => {
                if !self.stays(change) {
                    self.place(old, path)?;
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

    /// Gives the old file the name `path`: its first by a rename, any others by links.
    fn place(&mut self, old: &Node, path: &Path) -> io::Result<()> {
        let ready = self.ready.get(&old.inode).ok_or(Errno::NOENT)?.clone();
        let is_first = ready.starts_with(&self.stage);
        let spare = self.stage.join(format!("{}.link", old.inode.backup_name()));
        let placed = if is_first {
            self.rename(&ready, path)
        } else {
            self.link(&ready, &spare)
                .and_then(|()| self.rename(&spare, path))
        };
        match placed {
            // The path is on another file system than the workspace's root.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::XDEV) => {
                let draft = path.with_file_name(self.stage.file_name().unwrap_or_default());
                let content = self.tree.open_file(&ready)?;
                self.fill(content, old, &draft)?;
                self.rename(&draft, path)?;
            }
            placed => placed?,
        }
        self.ready.insert(old.inode, path.to_owned());
        Ok(())
    }

    fn make_dir(&mut self, path: &Path) -> io::Result<()> {
        self.journal.before(Intent::CreateDir(path))?;
        let (dir, name) = self.tree.parent(path, CHANGE)?;
        Ok(fs::mkdirat(dir, name, Mode::RWXU)?)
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
