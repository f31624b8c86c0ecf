//! The mounts of copy-on-write cache folders.
//!
//! 1. [`mount_overlays`] puts each overlay on its own upper folder, in Cordon's hidden state. That
//!    happens once, so the sandboxes of a live session share it whatever becomes of the policy. An
//!    overlay costs as much as thirty bind mounts, so one serves the whole home where it can.
//! 2. [`show`] binds each cache folder's part at the folder's own path. It comes after the survey,
//!    which must see the host's files, and before the masks, which must cover these.
//! 3. A folder that the user lacks is bound when a command makes it, by [`mount_in`]. The broker has
//!    given up the right to mount, so it asks the supervisor.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use cordon_audit::{Event, Kind};
use cordon_policy::{Decision, Effect, Rule};
use cordon_protocol::Channel;
use cordon_protocol::broker::Failure;
use cordon_sys as sys;
use cordon_sys::portable::find_at;
use cordon_text::printable;
use landlock::AccessFs;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Result;
use rustix::mount::{MountAttrFlags, MountPropagationFlags, OpenTreeFlags};
use rustix::thread::{ThreadNameSpaceType, UnshareFlags, move_into_thread_name_spaces};

use super::landlock::{Abi, Domain};
use super::locate;
use super::mounts::{attach, clone_host};
use super::overlay::{self, Layers};
use super::survey::Survey;
use crate::caches::{Beneath, Folder, Layout, private_part};
use crate::failure::Step;
use crate::{Plan, Role, wire};

/// The kernel takes 255 bytes for the names of all lower layers.
const MOST_OTHER_LAYERS: usize = 10;

/// What became of the folders.
#[derive(Default)]
pub struct Shown {
    /// Each with the paths in it that stay the host's.
    pub folders: Vec<(PathBuf, Vec<PathBuf>)>,
    /// What the broker links from, and where mounts are yet to come.
    granted: Vec<OwnedFd>,
    /// In a draft, the private parts of the folders that the user lacks.
    pub unmounted: Vec<OwnedFd>,
    /// The folders under which the host's mount is writable.
    exposed: Vec<PathBuf>,
    /// The folders that should have had an overlay, and why they have none.
    missed: Vec<(PathBuf, &'static str)>,
}

/// A folder for which this fails is passed over by [`show`].
pub fn mount_overlays(layout: &Layout) {
    let home = Path::new(&layout.home);
    let wanted = (layout.folders.iter()).filter(|folder| folder.beneath == Beneath::Content);
    let (mut inside, mut apart): (Vec<_>, Vec<_>) =
        (wanted.map(Folder::path)).partition(|path| path.starts_with(home));
    // The kernel refuses if there is a mount beneath the home.
    if !inside.is_empty() && mount_overlay(layout, home, 0).is_err() {
        apart.append(&mut inside);
    }
    for (index, folder) in apart.into_iter().enumerate() {
        let _ = mount_overlay(layout, folder, index + 1);
    }
}

fn mount_overlay(layout: &Layout, lower: &Path, number: usize) -> Result<()> {
    let upper = private_part(&layout.layer, lower);
    let work = Path::new(&layout.layer).join(format!("work-{number}"));
    rustix::fs::mkdir(&work, Mode::RWXU)?;
    let others = (layout.others.iter()).flat_map(|other| locate(&private_part(other, lower)));
    let others: Vec<_> = others.take(MOST_OTHER_LAYERS).collect();
    let folders = [locate(lower)?, locate(&upper)?, locate(&work)?];
    let [lower, changes, work] = folders.each_ref().map(AsFd::as_fd);
    let layers = Layers {
        lower,
        upper: changes,
        work,
    };
    let mount = overlay::mount_volatile(&layers, &others)?;
    // The kernel gives these no mode at all, which would stop the user's own `rm -r` and `du`.
    let marks = Path::new("work/incompat/volatile/dirty").ancestors();
    for mark in marks.filter(|mark| !mark.as_os_str().is_empty()) {
        let _ = rustix::fs::chmodat(work, mark, Mode::RWXU, AtFlags::empty());
    }
    attach(&mount, &upper)
}

/// The folders that it mounts join those that the `survey` has found writable.
pub fn show(plan: &Plan, survey: &mut Survey) -> std::result::Result<Shown, Failure> {
    let (layout, view, mut shown) = (&plan.caches, &plan.view, Shown::default());
    if layout.folders.is_empty() {
        return Ok(shown);
    }
    let grants = view
        .files
        .rules()
        .filter(|it| it.effect == Effect::AllowWrite);
    let grants: Vec<_> = grants.map(|rule| rule.base).collect();
    let sockets = plan
        .network
        .unix_sockets
        .iter()
        .map(|(path, _)| Path::new(path));
    let sockets: Vec<_> = sockets.filter(|path| locate(path).is_ok()).collect();
    let workspace = Path::new(&layout.workspace);
    let device = |path: &Path| rustix::fs::stat(path).map(|stat| stat.st_dev);
    let layers_device = device(Path::new(&layout.layer));

    // A later mount is of the host's own folder, which an overlay may cover here.
    let bare_layer = view.draft.is_on().then(|| {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        rustix::mount::open_tree(rustix::fs::CWD, Path::new(&layout.layer), flags)
    });
    let bare_layer = bare_layer.transpose().step("opening the caches")?;
    let mut granted = vec![PathBuf::from(&layout.layer)];
    let mut mounted = Vec::new();
    for folder in &layout.folders {
        let (path, part) = (folder.path(), private_part(&layout.layer, folder.path()));
        let is_exposed =
            plan.asks_for_folders || survey.writable.iter().any(|root| path.starts_with(root));
        let mut kept = grants.clone();
        kept.push(workspace);
        if !view.write(path).by_default || grants.iter().any(|base| path.starts_with(base)) {
            continue;
        }
        kept.retain(|inner| inner.starts_with(path));
        // What a rule lets the command make or replace there has to reach the host.
        if !kept.iter().all(|inner| *inner != path && inner.is_dir()) {
            continue;
        }
        kept.retain(|inner| locate(inner).is_ok());
        kept.extend(sockets.iter().filter(|socket| socket.starts_with(path)));
        kept.sort();
        kept.dedup_by(|inner, outer| inner.starts_with(outer));

        match folder.beneath {
            Beneath::Nothing => {
                let mut above = path.ancestors().skip(1);
                let parent = above.find(|dir| granted.iter().any(|it| it == dir) || dir.is_dir());
                match parent.filter(|parent| !is_exposed && view.read(parent).allowed) {
                    Some(parent) => granted.push(parent.to_owned()),
                    None => continue,
                }
                let inner = part.strip_prefix(&layout.layer).unwrap_or(&part);
                let find = |layer: &OwnedFd| find_at(layer.as_fd(), inner, OFlags::DIRECTORY).ok();
                shown.unmounted.extend(bare_layer.as_ref().and_then(find));
            }
            Beneath::Content if device(&part) == layers_device => {
                let why = "the kernel would not mount an overlay there";
                shown.missed.push((path.to_owned(), why));
                continue;
            }
            // Through an overlay, the broker could not know such a file by its inode.
            Beneath::Content if !survey.hidden_inodes.is_empty() => {
                let why = "a hidden file has a second hard link";
                shown.missed.push((path.to_owned(), why));
                continue;
            }
            _ => {
                granted.push(path.to_owned());
                mounted.push((path, part, kept.clone()));
            }
        }
        shown.exposed.extend(is_exposed.then(|| path.to_owned()));
        let kept = kept.into_iter().map(PathBuf::from).collect();
        shown.folders.push((path.to_owned(), kept));
    }
    granted.sort();
    granted.dedup_by(|inner, outer| inner.starts_with(outer));
    shown.granted = granted.iter().flat_map(|dir| locate(dir)).collect();
    for (path, part, kept) in mounted {
        cover(path, &part, &kept).step(format_args!("mounting on {}", printable(path)))?;
        survey.writable.push(path.to_owned());
    }
    Ok(shown)
}

/// Shows `part` at `path`, and the host's own files again at each of `kept`.
fn cover(path: &Path, part: &Path, kept: &[&Path]) -> Result<()> {
    let hosts: Vec<_> = kept.iter().map(|inner| clone_host(inner)).collect();
    attach(&clone_host(part)?, path)?;
    let mut pairs = hosts.into_iter().zip(kept);
    pairs.try_for_each(|(tree, inner)| attach(&tree?, inner))
}

impl Shown {
    /// No rule can be added for a later mount, and a link needs as many rights at its source as at
    /// its destination. In the sandbox's own tree, the host's files there stay read-only.
    pub fn grant(
        &self,
        abi: Abi,
        broker: &mut Domain,
        command: &mut Domain,
    ) -> std::result::Result<(), Failure> {
        self.granted.iter().try_for_each(|dir| {
            broker.grant_changes(abi, dir)?;
            command.grant(dir, AccessFs::MakeSock.into())
        })
    }

    /// What the log says of folders that are not copy-on-write after all.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        self.missed.iter().map(|(path, why)| {
            let rule = Rule::built_in("cordon.caches", "a cache folder is copy-on-write");
            Event {
                path: Some(path.clone()),
                detail: Some(format!(
                    "this cache is read-only, and variables lead tools to another: {why}"
                )),
                ..Event::new(Kind::Policy, Decision::Allow, rule)
            }
        })
    }

    pub fn for_broker(self, layout: &Layout, role: Role) -> cordon_broker::Caches {
        // A sibling could keep a file open, and change it after the scrub that follows the link.
        let upper = (role != Role::Commands).then(|| private_part(&layout.layer, Path::new("/")));
        cordon_broker::Caches::new(layout.layer.clone(), upper, self.exposed)
    }
}

/// Shows the host's `part` at `path` in the sandbox whose first process has the pidfd `sandbox`.
/// Only a process with one thread can enter a user namespace, so this starts one.
pub fn mount_in(sandbox: OwnedFd, part: &Path, path: &Path) -> io::Result<()> {
    let (channel, inside) = Channel::pair()?;
    channel.send(&(part.as_os_str(), path.as_os_str()), &[sandbox.as_fd()])?;
    let mut command = Command::new(sys::process::own_binary()?);
    command.arg(OsStr::from_bytes(wire::MOUNTER.to_bytes()));
    command
        .env_clear()
        .stdin(inside.as_fd().try_clone_to_owned()?);
    let status = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()?;
    match status.code() {
        Some(0) => Ok(()),
        code => Err(io::Error::from_raw_os_error(code.unwrap_or(libc::EINTR))),
    }
}

/// The process that [`mount_in`] starts. Its status is an error number.
pub fn mounter() -> ExitCode {
    let order = wire::channel_on_stdin().and_then(|channel| wire::receive(&channel).ok());
    let Some(((part, path), descriptors)): Option<((OsString, OsString), _)> = order else {
        return wire::misused();
    };
    let Ok([sandbox]) = wire::exactly(descriptors) else {
        return wire::misused();
    };
    let mount = || {
        let enter = |kind| move_into_thread_name_spaces(sandbox.as_fd(), kind);
        enter(ThreadNameSpaceType::USER)?;
        // The part is hidden in the sandbox, so it is taken from a copy of the host's mounts.
        sys::process::unshare(UnshareFlags::NEWNS)?;
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        rustix::mount::mount_change("/", private)?;
        let tree = clone_host(Path::new(&part))?;
        let inert = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
        sys::fs::restrict_mounts(&tree, inert)?;
        enter(ThreadNameSpaceType::MOUNT)?;
        attach(&tree, Path::new(&path))
    };
    mount().map_or_else(
        |errno| (errno.raw_os_error() as u8).into(),
        |()| ExitCode::SUCCESS,
    )
}
