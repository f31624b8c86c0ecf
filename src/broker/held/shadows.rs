//! The shadows that a sandbox has, and their mounts.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use cordon_audit::{Event, Kind};
use cordon_files::read_limited;
use cordon_policy::{Decision, Rule};
use cordon_protocol::Channel;
use cordon_protocol::broker::Report;
use cordon_workspace::git::config::{self, Entry, MAX_SIZE};
use cordon_workspace::git::held_keys;
use cordon_workspace::held::earlier::{self, Earlier};
use cordon_workspace::held::shadow::{Folder, Note, SETTINGS, VIEW};
use cordon_workspace::held::{Change, files};
use cordon_workspace::state::Node;
use cordon_workspace::{Intent, Tree};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::mounter::Mounter;
use super::rules::Rules;
pub use super::rules::Scene;
use crate::object::Inode;
use crate::paths::open_real;

/// How much of this a sandbox can do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Nothing,
    /// It cannot mount, and so only lets nested projects be removed.
    Removals,
    Files,
}

pub struct Holder {
    pub(super) holds: Holds,
    rules: OnceLock<Rules>,
    /// Hidden files that have a second name, under which they must not be copied.
    hidden: HashSet<Inode>,
    shadows: Mutex<Shadows>,
    is_active: AtomicBool,
    pub(super) has_pretended: AtomicBool,
}

pub struct Shadows {
    pub all: BTreeMap<PathBuf, Shadow>,
    pub mounter: Mounter,
    count: u32,
}

pub struct Shadow {
    number: u32,
    pub folder: Folder,
    pub note: Note,
    /// The root of its mount. It has none while the command takes it for missing.
    pub mount: Option<OwnedFd>,
    /// The host has nothing there that its removal would lose.
    pub is_over_nothing: bool,
    /// The command has removed it, and the host keeps its own.
    pub is_pretended: bool,
    pub has_aside: bool,
}

/// Finds `path` itself, following no symlink.
pub fn locate(path: &Path) -> rustix::io::Result<OwnedFd> {
    open_real(path.as_os_str().as_bytes(), OFlags::NOFOLLOW)
}

/// A tree in which `path` can be reached.
pub fn tree_around(path: &Path) -> io::Result<Tree> {
    let parent = path.parent().ok_or(Errno::INVAL)?;
    Ok(Tree::new(vec![(parent.to_owned(), locate(parent)?)]))
}

impl Shadow {
    pub fn mount(&mut self, mounter: &mut Mounter) -> io::Result<()> {
        let target = locate(&self.note.path)?;
        self.mount = Some(mounter.mount(self.number, target.as_fd())?);
        Ok(())
    }

    pub fn unmount(&mut self, mounter: &mut Mounter) -> io::Result<()> {
        if self.mount.is_some() {
            mounter.unmount(self.number)?;
        }
        self.mount = None;
        Ok(())
    }

    /// Whether others have since replaced, moved or made what it covers.
    pub fn is_stale(&self) -> bool {
        let inode = |file: &OwnedFd| rustix::fs::fstat(file).ok().map(|stat| Inode::of(&stat));
        let found = locate(&self.note.path).ok();
        match &self.mount {
            Some(mount) => found.as_ref().and_then(inode) != inode(mount),
            None => self.note.keys.is_none() && found.is_some() != self.is_pretended,
        }
    }

    /// A file in a new repository may come to stay, and then an undo has to know of it.
    pub fn record(&self, scene: Scene<'_>, path: &Path, is_dir: bool) -> io::Result<()> {
        match (self.note.new_folders.is_empty(), is_dir) {
            (true, _) => Ok(()),
            (_, true) => scene.journal.before(Intent::CreateDir(path)),
            (_, false) => scene.journal.before(Intent::Create(path)),
        }
    }

    /// The entries that are held, for a shadow of git's configuration.
    pub fn settings(&self) -> Vec<Entry> {
        config::parse(&self.folder.read(SETTINGS).unwrap_or_default()).0
    }

    /// Makes these the held entries, and shows them after the host's. It must not be mounted.
    pub fn set_settings(&mut self, entries: &[Entry], mounter: &mut Mounter) -> io::Result<()> {
        let keys: Vec<_> = entries.iter().take(4).map(Entry::to_string).collect();
        let more = if entries.len() > 4 { " and more" } else { "" };
        self.note.keys = Some(keys.join(", ") + more);
        self.folder.save(&self.note)?;
        if entries.is_empty() {
            self.folder.remove(SETTINGS);
            return Ok(());
        }
        let lines = held_keys::lines(entries);
        self.folder.write(SETTINGS, &lines, 0o600)?;
        let (own, mode) = read_configuration(&self.note.path)?;
        let view = held_keys::appended(own, &lines);
        self.folder.write(VIEW, &view, mode)?;
        self.mount(mounter)
    }
}

fn read_configuration(path: &Path) -> io::Result<(Vec<u8>, u32)> {
    let file = tree_around(path)?.open_file(path)?;
    let mode = rustix::fs::fstat(&file)?.st_mode & 0o777;
    Ok((read_limited(file, MAX_SIZE)?, mode))
}

impl Shadows {
    /// A shadow with nothing in it, and no note yet.
    pub fn create(&mut self, scene: Scene<'_>, top: &Path) -> io::Result<Shadow> {
        self.count += 1;
        Ok(Shadow {
            number: self.count,
            folder: Folder::create(scene.journal.folder()?.as_fd(), self.count)?,
            note: Note {
                path: top.to_owned(),
                origin: top.to_owned(),
                ..Note::default()
            },
            mount: None,
            is_over_nothing: false,
            is_pretended: false,
            has_aside: false,
        })
    }

    /// Gives up the shadow of `top` if it is stale. What it holds is settled all the same.
    pub fn drop_if_stale(&mut self, top: &Path) -> io::Result<()> {
        if let Some(shadow) = self.all.get_mut(top).filter(|shadow| shadow.is_stale()) {
            shadow.unmount(&mut self.mounter)?;
            self.all.remove(top);
        }
        Ok(())
    }
}

impl Holder {
    /// `proc` is the sandbox's `/proc`.
    pub fn new(
        holds: Holds,
        supervisor: Arc<Channel>,
        proc: OwnedFd,
        hidden: HashSet<Inode>,
    ) -> Self {
        Self {
            holds,
            rules: OnceLock::new(),
            hidden,
            shadows: Mutex::new(Shadows {
                all: BTreeMap::new(),
                mounter: Mounter::new(supervisor, proc),
                count: 0,
            }),
            is_active: AtomicBool::new(false),
            has_pretended: AtomicBool::new(false),
        }
    }

    pub(super) fn rules(&self, scene: Scene<'_>) -> &Rules {
        self.rules.get_or_init(|| Rules::of(scene))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Shadows> {
        self.is_active.store(true, SeqCst);
        self.shadows.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether there may be any shadow.
    pub(super) fn is_active(&self) -> bool {
        self.is_active.load(SeqCst)
    }

    pub(super) fn has_pretended(&self) -> bool {
        self.has_pretended.load(SeqCst)
    }

    pub(super) fn is_hidden(&self, stat: &rustix::fs::Stat) -> bool {
        self.hidden.contains(&Inode::of(stat))
    }

    pub(super) fn top_of(&self, scene: Scene<'_>, path: &Path, is_link: bool) -> Option<PathBuf> {
        let rules = (self.holds != Holds::Nothing).then(|| self.rules(scene))?;
        rules.top_of(scene, path, is_link)
    }

    /// Whether a shadow is mounted at or above `path`. Git's configuration counts only `with_settings`.
    pub(super) fn covers(&self, path: &Path, with_settings: bool) -> bool {
        self.is_active() && {
            let shadows = self.lock();
            let nearest = path.ancestors().find_map(|top| shadows.all.get(top));
            nearest
                .is_some_and(|it| it.mount.is_some() && (with_settings || it.note.keys.is_none()))
        }
    }

    /// Sees to it that `top` has a shadow. A new one is a copy of the host's, which `adjust` may change.
    pub(super) fn open(
        &self,
        shadows: &mut Shadows,
        scene: Scene<'_>,
        top: &Path,
        adjust: impl FnOnce(&Folder) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.holds != Holds::Files {
            return Err(Errno::NOTSUP.into());
        }
        shadows.drop_if_stale(top)?;
        if shadows.all.contains_key(top) {
            return Ok(());
        }
        shadows.mounter.connect()?;
        let mut shadow = shadows.create(scene, top)?;
        let may_copy = |path: &Path, node: &Node| {
            let is_hidden = || rustix::fs::lstat(path).is_ok_and(|stat| self.is_hidden(&stat));
            scene.view.read(path).allowed && !(node.links > 1 && is_hidden())
        };
        let folder = &shadow.folder;
        let count = folder.copy_in(&mut tree_around(top)?, top, may_copy)?;
        shadow.is_over_nothing = count == 1 && folder.manifest(VIEW)?.is_empty();
        adjust(folder)?;
        shadow.note.before = folder.manifest(VIEW)?;
        shadow.note.new_folders = self.rules(scene).new_folders(scene, top);
        folder.save(&shadow.note)?;
        if count > 0 {
            shadow.mount(&mut shadows.mounter)?;
        }
        shadows.all.insert(top.to_owned(), shadow);
        Ok(())
    }

    /// Shows the command what earlier ones have left held, as far as this policy would hold it too.
    pub fn show_earlier(&self, scene: Scene<'_>, supervisor: &Channel) -> io::Result<()> {
        let Some((all, dir)) = earlier::receive(scene.journal.folder()?.as_fd())? else {
            return Ok(());
        };
        let mut by_top = BTreeMap::<_, Vec<_>>::new();
        for earlier in &all {
            by_top.entry(&earlier.held.top).or_default().push(earlier);
        }
        for (top, changes) in by_top {
            // Only a command that can change a repository can miss its hooks.
            let matters = top.parent().is_some_and(|it| scene.view.write(it).allowed);
            if let Err(error) = self.show(scene, top, &changes, dir.as_fd())
                && matters
            {
                let rule = Rule::built_in("held", "a command sees what earlier ones left held");
                let mut detail = format!("this command goes without what is held there ({error})");
                if changes.iter().any(|it| it.path.ends_with("pre-push")) {
                    detail += ", so its `git push` uploads no Git LFS files";
                }
                let event = Event {
                    path: Some(top.clone()),
                    detail: Some(detail),
                    ..Event::new(Kind::Limit, Decision::Allow, rule)
                };
                supervisor.send(&Report::Event(Box::new(event)), &[])?;
            }
        }
        Ok(())
    }

    fn show(
        &self,
        scene: Scene<'_>,
        top: &Path,
        changes: &[&Earlier],
        dir: BorrowedFd<'_>,
    ) -> io::Result<()> {
        let shadows = &mut *self.lock();
        if let Some(last) = changes.last()
            && last.held.change == Change::Settings
        {
            if self.holds != Holds::Files || !scene.view.write(top).git_control {
                return Err(Errno::ACCESS.into());
            }
            let file = rustix::fs::openat(dir, &last.file, OFlags::CLOEXEC, Mode::empty())?;
            let lines = read_limited(file.into(), MAX_SIZE)?;
            // The user may have set them since.
            let (_, entries) = held_keys::split(&read_configuration(top)?.0, &lines);
            let mut shadow = shadows.create(scene, top)?;
            shadow.folder.write(SETTINGS, &lines, 0o600)?;
            shadow.note.before = shadow.folder.manifest(SETTINGS)?;
            shadow.set_settings(&entries, &mut shadows.mounter)?;
            shadows.all.insert(top.to_owned(), shadow);
            return Ok(());
        }
        let is_held = |earlier: &&Earlier| {
            self.top_of(scene, &earlier.path, earlier.path == top)
                .as_deref()
                == Some(top)
        };
        if !changes.iter().all(is_held) {
            return Err(Errno::ACCESS.into());
        }
        self.open(shadows, scene, top, |folder| {
            changes.iter().try_for_each(|earlier| {
                let file = (dir, OsStr::new(&earlier.file));
                let file = Some(file).filter(|_| earlier.held.change == Change::Write);
                folder.apply((top, &earlier.path), file)
            })
        })
    }

    /// Comes before a folder's contents are judged. A mount that others have moved could hide some.
    pub(crate) fn drop_stale(&self) -> io::Result<()> {
        if !self.is_active() {
            return Ok(());
        }
        let mut shadows = self.lock();
        let tops: Vec<_> = shadows.all.keys().cloned().collect();
        tops.iter().try_for_each(|top| shadows.drop_if_stale(top))
    }

    /// Follows a rename. A mount that lands on no held name is given up.
    pub(crate) fn follow(&self, scene: Scene<'_>, from: &Path, to: &Path) -> io::Result<()> {
        if !self.is_active() {
            return Ok(());
        }
        let shadows = &mut *self.lock();
        let within = shadows.all.range(from.to_owned()..).map(|(top, _)| top);
        let within = within.take_while(|top| top.starts_with(from));
        for old in within.cloned().collect::<Vec<_>>() {
            let Some(mut shadow) = shadows.all.remove(&old) else {
                continue;
            };
            let new = files::rebased(&old, from, to);
            shadow.note.path.clone_from(&new);
            let is_held = match shadow.note.keys {
                Some(_) => scene.guard.is_in_git_dir(&new),
                None => self.top_of(scene, &new, true).as_ref() == Some(&new),
            };
            if shadow.mount.is_none() {
                continue;
            } else if shadow.note.keys.is_none() {
                shadow.note.new_folders = self.rules(scene).new_folders(scene, &new);
            }
            let saved = shadow.folder.save(&shadow.note).and_then(|()| {
                let all = shadow.folder.list(&new)?;
                all.iter()
                    .try_for_each(|(path, node)| shadow.record(scene, path, node.is_dir()))
            });
            let is_kept = is_held || shadow.unmount(&mut shadows.mounter).is_err();
            shadow.has_aside = false;
            if is_kept {
                // Under its old path it counts as stale, and its unmounting is tried again.
                let top = if is_held { new } else { old };
                shadow.note.path.clone_from(&top);
                shadows.all.insert(top, shadow);
            }
            saved?;
        }
        Ok(())
    }
}
