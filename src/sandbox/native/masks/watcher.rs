//! The process that puts a mask on each hidden file that appears, or is replaced, on the host.
//!
//! Its root is the host's, where the changes happen even if the sandbox shows them through an
//! overlay. Its mount namespace and its current directory are the sandbox's. If it cannot watch or
//! mask something it ends, and each broker then ends its command.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_policy::{Access, View};
use cordon_protocol::Channel;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::ReadFlags;
use rustix::fs::{FileType, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::mount::MoveMountFlags;
use rustix::thread::{CapabilitySet, LinkNameSpaceType, move_into_link_name_space};

use super::messages::{Brief, Message, is_readable};
use super::nodes::{self, Mask, Shape};
use crate::native::walk::{Walk, kind_at};
use crate::native::watches::Watches;
use crate::native::{locate, namespaces, stat_masks};
use crate::wire;

const RETRY: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 250_000_000,
};
/// The size of `struct inotify_event` without its name.
const EVENT: usize = 16;

struct Watcher<'a> {
    view: &'a View,
    walk: Walk<'a>,
    watches: &'a Watches,
    writable: Vec<PathBuf>,
    server: Channel,
    /// The root of the masks' file system.
    root: OwnedFd,
    /// The devices of masks and stand-ins.
    covers: [u64; 2],
    numbers: HashMap<(PathBuf, Shape), usize>,
    next_number: usize,
    /// Hidden files that the sandbox does not show yet. An overlay remembers that a name was
    /// missing from its lower layer, until the kernel needs the memory.
    unseen: BTreeSet<PathBuf>,
}

/// Returns when no broker is left, or when it cannot do its job.
pub fn run(view: &View, brief: Brief, files: Vec<OwnedFd>) -> Option<()> {
    let _ = rustix::thread::set_name(c"mask-watcher");
    let [inotify, mounts, root, server, brokers] = wire::exactly(files).ok()?;
    let watches = Watches::resume(inotify, brief.table);
    let brokers = Channel::from(brokers);
    straddle(&mounts).ok()?;
    let mut walk = Walk::new(view, Access::Read);
    walk.watches = Some(&watches);
    let mut watcher = Watcher {
        view,
        walk,
        watches: &watches,
        writable: brief.writable.into_iter().map(PathBuf::from).collect(),
        server: server.into(),
        covers: [rustix::fs::fstat(&root).ok()?.st_dev, brief.stand_in_device],
        root,
        numbers: HashMap::new(),
        next_number: brief.next_number,
        unseen: brief.links.into_iter().map(PathBuf::from).collect(),
    };
    loop {
        // Whoever asks is answered once all that had happened by then has been dealt with.
        let mut askers = Vec::new();
        while is_readable(&brokers) {
            askers.extend(brokers.receive::<()>().ok()??.1);
        }
        watcher.catch_up()?;
        for asker in askers {
            let _ = rustix::io::write(asker, &[0]);
        }
        let mut sources = [
            PollFd::new(&brokers, PollFlags::IN),
            PollFd::new(&watches.inotify, PollFlags::IN),
        ];
        let patience = (!watcher.unseen.is_empty()).then_some(&RETRY);
        retry_on_intr(|| poll(&mut sources, patience)).ok()?;
    }
}

fn straddle(mounts: &OwnedFd) -> rustix::io::Result<()> {
    let host = locate(Path::new("/"))?;
    move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))?;
    let sandbox = locate(Path::new("/"))?;
    rustix::process::fchdir(host)?;
    rustix::process::chroot(".")?;
    rustix::process::fchdir(sandbox)?;
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::DAC_READ_SEARCH;
    namespaces::hold(needed, needed)
}

impl Watcher<'_> {
    fn catch_up(&mut self) -> Option<()> {
        for path in std::mem::take(&mut self.unseen) {
            self.cover(&path)?;
        }
        let inotify = &self.watches.inotify;
        let mut queue = vec![0; rustix::io::ioctl_fionread(inotify).ok()? as usize];
        if !queue.is_empty() {
            let count = rustix::io::read(inotify, &mut queue).ok()?;
            queue.truncate(count);
        }
        let mut rest = &queue[..];
        while let Some((head, after)) = rest.split_first_chunk::<EVENT>() {
            let word = |index: usize| u32::from_ne_bytes(head.as_chunks().0[index]);
            let (name, after) = after.split_at_checked(word(3) as usize)?;
            let name = OsStr::from_bytes(name.split(|&byte| byte == 0).next()?);
            self.hear(word(0) as i32, ReadFlags::from_bits_retain(word(1)), name)?;
            rest = after;
        }
        self.watches.table().gap.is_none().then_some(())
    }

    fn hear(&mut self, watch: i32, what: ReadFlags, name: &OsStr) -> Option<()> {
        if what.contains(ReadFlags::QUEUE_OVERFLOW) {
            return self.look_everywhere();
        } else if what.contains(ReadFlags::IGNORED) {
            self.watches.table().folders.remove(&watch);
        }
        let folders = self.watches.table().folders.get(&watch).cloned();
        for folder in folders.into_iter().flatten().filter(|_| !name.is_empty()) {
            let path = Path::new(&folder).join(name);
            if self.is_edge(&path) {
                self.hide(&path)?;
            } else if !what.contains(ReadFlags::ISDIR) {
                self.block_detour(&path)?;
            } else if self.walk.enters(&path) {
                self.look_beneath(&[&path])?;
            }
        }
        Some(())
    }

    /// Events have been lost, so anything may have changed.
    fn look_everywhere(&mut self) -> Option<()> {
        let folders: Vec<OsString> = {
            let table = self.watches.table();
            table.folders.values().flatten().cloned().collect()
        };
        self.look_beneath(&Vec::from_iter(folders.iter().map(Path::new)))?;
        for entry in std::fs::read_dir("/").ok()? {
            let path = entry.ok()?.path();
            if self.is_edge(&path) {
                self.hide(&path)?;
            }
        }
        Some(())
    }

    fn look_beneath(&mut self, tops: &[&Path]) -> Option<()> {
        let found = self.walk.beneath(tops).ok()?;
        for (path, _) in found.edges {
            if self.is_edge(&path) {
                self.hide(&path)?;
            }
        }
        found.links.iter().try_for_each(|it| self.block_detour(it))
    }

    /// Whether `path` is hidden, and not by a mask further up. The root can have none.
    fn is_edge(&self, path: &Path) -> bool {
        let is_shown = |dir: &Path| dir.parent().is_none() || self.view.read(dir).allowed;
        !self.view.read(path).allowed && path.parent().is_some_and(is_shown)
    }

    /// A new symlink in the way of a rule would lead its name to a file that has no mask.
    fn block_detour(&mut self, path: &Path) -> Option<()> {
        let is_new = |target: PathBuf| {
            let table = self.watches.table();
            table.links.get(path.as_os_str()) != Some(&target.into_os_string())
        };
        let is_detour = self.walk.is_on_a_way(path)
            && self.walk.enters(path)
            && path.read_link().is_ok_and(is_new)
            && !path.is_file();
        if is_detour { self.hide(path) } else { Some(()) }
    }

    fn hide(&mut self, path: &Path) -> Option<()> {
        let view = self.view;
        let images = view.files.mirrors().iter().flat_map(|it| it.image_of(path));
        for image in images {
            if self.is_edge(&image) {
                self.cover(&image)?;
            }
        }
        self.cover(path)
    }

    fn cover(&mut self, path: &Path) -> Option<()> {
        let kind_on_host = match kind_at(path) {
            Ok(kind) => kind,
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Some(()),
            Err(Errno::ACCESS) => {
                self.walk.give_up_on(path);
                return Some(());
            }
            Err(_) => return None,
        };
        // Its target has a mask, or shows what it should.
        let leads_to_hidden = || {
            let is_hidden = |target: PathBuf| !self.view.read(&target).allowed;
            path.canonicalize().is_ok_and(is_hidden) && !self.watches.loses_track_of(path)
        };
        // As `/lib` does when all but the system is hidden.
        let lies_in_hidden_root = || {
            !self.view.read(path).allowed && self.view.refuses_alias(Access::Read, path).is_none()
        };
        if kind_on_host == FileType::Symlink && (lies_in_hidden_root() || leads_to_hidden()) {
            return Some(());
        }
        match self.attach(path) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => _ = self.unseen.insert(path.into()),
            // It lies under a mask, or in a folder that no command can enter either.
            Ok(()) | Err(Errno::ACCESS) => {}
            Err(_) => return None,
        }
        Some(())
    }

    fn attach(&mut self, path: &Path) -> rustix::io::Result<()> {
        let inside = [b".", path.as_os_str().as_bytes()].concat();
        let target = cordon_broker::open_real(&inside, OFlags::NOFOLLOW)?;
        let stat = rustix::fs::fstat(&target)?;
        if self.covers.contains(&stat.st_dev) {
            return Ok(());
        }
        let shape = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => Shape::Folder,
            FileType::Symlink => Shape::Symlink(None),
            _ => Shape::File,
        };
        // No failure to make the mask may pass for one of those that `cover` excuses.
        let number = self.number_of(path, shape).ok_or(Errno::IO)?;
        let mask = nodes::clone(&self.root, number).map_err(|_| Errno::IO)?;
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        rustix::mount::move_mount(mask, "", target, "", flags).map_err(|errno| match errno {
            Errno::NOENT => errno,
            _ => Errno::IO,
        })
    }

    fn number_of(&mut self, path: &Path, shape: Shape) -> Option<usize> {
        let key = (path.to_owned(), shape.clone());
        if let Some(&number) = self.numbers.get(&key) {
            return Some(number);
        }
        let number = self.next_number;
        let may_be_tracked = stat_masks::tracking_root(path, &self.writable).is_some();
        let mask = Mask {
            number,
            path: path.into(),
            is_tracked: may_be_tracked && shape != Shape::Folder,
            shape,
            inside: Vec::new(),
        };
        self.server.send(&Message::Add(vec![mask]), &[]).ok()?;
        self.next_number += 1;
        self.numbers.insert(key, number);
        Some(number)
    }
}
