//! The sandbox's file tree.
//!
//! 1. The host's whole tree becomes read-only, but for the writable roots.
//! 2. Whatever must show through a mask or a private folder is cloned while it is still visible.
//! 3. Masks, stand-in files and `/dev` are made in one small tmpfs, which then becomes read-only.
//! 4. Everything is attached, parents first, each to a descriptor that no symlink led to.
//!
//! Nothing is created on the host: a mount point that is missing is made only in a tmpfs of ours.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use cordon_policy::{Backing, DEVICES};
use cordon_protocol::broker::Failure;
use cordon_sys::{self as sys, errno_of};
use cordon_text::printable;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags as Attributes, MoveMountFlags, OpenTreeFlags,
};

use super::layout::{self, Mount, Mounts, Source};
use super::locate;
use super::masks::Masks;
use super::stat_masks::{self, StatMasks};
use super::survey::Survey;
use super::write_mounts::{self, WriteMounts};
use crate::Plan;
use crate::failure::{Needs, Step};
use crate::remedy::{FRESH_PROC, MOUNT_CALLS};

const INERT: Attributes = Attributes::MOUNT_ATTR_NOSUID.union(Attributes::MOUNT_ATTR_NODEV);
const READ_ONLY: Attributes = Attributes::MOUNT_ATTR_RDONLY;
const DEV_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// What the broker needs of the finished tree.
pub struct Tree {
    pub proc: OwnedFd,
    /// The device of the tmpfs that holds masks and stand-ins.
    pub stand_in_device: u64,
    private: Private,
    proc_masks: Vec<PathBuf>,
}

/// The file system of each temporary folder.
pub type Private = BTreeMap<PathBuf, OwnedFd>;

impl Tree {
    /// The temporary folders with their content, ready to be attached in another namespace.
    pub fn copy_private(&self) -> Result<Private> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH;
        let copy = |(path, tree): (&PathBuf, _)| {
            Ok((path.clone(), rustix::mount::open_tree(tree, "", flags)?))
        };
        self.private.iter().map(copy).collect()
    }

    /// In a copy of the tree, covers `/proc` with that of this process's pid namespace.
    pub fn renew_proc(&self) -> Result<OwnedFd> {
        let masks = self.proc_masks.iter().map(|path| clone_host(path));
        let masks = masks.collect::<Vec<_>>();
        let proc = fresh_proc()?;
        attach(&proc, Path::new("/proc"))?;
        for (path, mask) in self.proc_masks.iter().zip(masks) {
            match mask.and_then(|mask| attach(&mask, path)) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(proc)
    }
}

/// Tries the kinds of mount that a sandbox needs.
pub fn probe() -> std::result::Result<(), Failure> {
    super::automounts::follow_the_host()
        .needs_namespaces("cannot change mounts in a user namespace")?;
    let proc = match fresh_proc() {
        Err(Errno::NOSYS) => Err(Errno::NOSYS).needs("cannot make mounts", MOUNT_CALLS),
        proc => proc.needs("cannot mount a new /proc", FRESH_PROC),
    }?;
    sys::fs::restrict_mounts(proc, READ_ONLY).needs("cannot make mounts read-only", MOUNT_CALLS)
}

/// Temporary folders start empty, but for those in `private`. Without `masks`, plain ones are made.
pub fn build(
    plan: &Plan,
    survey: &Survey,
    private: &Private,
    mut masks: Option<&mut Masks>,
) -> std::result::Result<Tree, Failure> {
    let mut mounts = devices().step("preparing /dev")?;
    let proc = fresh_proc().step("mounting a new /proc")?;
    let ready = |fd| Mount {
        source: Source::Ready(fd),
        is_directory: true,
    };
    mounts.insert(
        "/proc".into(),
        ready(proc.try_clone().step("preparing /proc")?),
    );
    restrict_host(&write_mounts::lay_out(plan, survey)?)?;
    add_temporary(plan, private, &mut mounts).step("preparing the temporary folders")?;
    layout::add_edges(plan, survey, &mut mounts);
    clone_shown(&mut mounts)?;
    let (workshop, made) = furnish(&mounts).step("preparing the masks")?;
    if let Some(masks) = &mut masks {
        let furnished = masks.furnish(&mounts, survey, (&workshop, stat_masks::MOUNT_POINT));
        furnished.step("preparing the masks")?;
    }
    let mut stat_masks = StatMasks::new(&workshop, &survey.writable);
    for ((path, mount), made) in mounts.iter().zip(made) {
        let attached = match (&mount.source, made) {
            (Source::Ready(tree) | Source::Private(tree), _) => attach(tree, path),
            _ if let Some(mask) = masks.as_ref().and_then(|masks| masks.take(path)) => {
                mask.and_then(|mask| attach(&mask, path))
            }
            (Source::Hollow(_), _)
                if !mount.is_directory
                    && let Some(mask) = stat_masks.make(path) =>
            {
                attach(&mask, path)
            }
            (_, Some(name)) => clone(&workshop, &name).and_then(|tree| attach(&tree, path)),
            (_, None) => Ok(()),
        };
        match attached {
            // There is nothing to hide, or to stand in for.
            Err(Errno::NOENT) if matches!(mount.source, Source::Hollow(_) | Source::Text(_)) => {}
            Err(Errno::NOSPC) => return Err(Failure::Setup(
                "the read rules match more files than the sysctl fs.mount-max allows mounts; deny their folders instead".into(),
            )),
            other => other.step(format_args!("mounting on {}", printable(path)))?,
        }
    }
    let (mut private, mut proc_masks) = (Private::new(), Vec::new());
    for (path, mount) in mounts {
        match mount.source {
            Source::Private(tree) => drop(private.insert(path, tree)),
            Source::Hollow(_) if path.starts_with("/proc") => proc_masks.push(path),
            _ => {}
        }
    }
    Ok(Tree {
        proc,
        private,
        proc_masks,
        stand_in_device: rustix::fs::fstat(workshop)
            .step("preparing the masks")?
            .st_dev,
    })
}

fn restrict_host(write_mounts: &WriteMounts) -> std::result::Result<(), Failure> {
    let root = locate(Path::new("/")).step("opening /")?;
    sys::fs::restrict_mounts(&root, INERT).step("restricting the host's mounts")?;
    let doing = |path| format!("mounting on {}", printable(path));
    let mut trees = Vec::new();
    for (path, is_writable) in write_mounts
        .iter()
        .filter(|(path, _)| path.parent().is_some())
    {
        let tree = clone_host(path).step(doing(path))?;
        if !is_writable {
            sys::fs::restrict_mounts(&tree, READ_ONLY).step(doing(path))?;
        }
        trees.push((path, tree));
    }
    if write_mounts.get(Path::new("/")) != Some(&true) {
        sys::fs::restrict_mounts(&root, READ_ONLY).step("making the host's mounts read-only")?;
    }
    trees
        .into_iter()
        .try_for_each(|(path, tree)| attach(&tree, path).step(doing(path)))
}

fn devices() -> Result<Mounts<'static>> {
    let mut mounts = Mounts::new();
    let mut add = |path: &str, source, is_directory| {
        mounts.insert(
            path.into(),
            Mount {
                source,
                is_directory,
            },
        )
    };
    add("/dev", Source::Hollow(0o755), true);
    // The user's terminal has a name inside, so that `ttyname` works, but its siblings have none.
    let streams = [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ];
    let terminal = streams.into_iter().find(|fd| rustix::termios::isatty(fd));
    let terminal = terminal
        .and_then(|fd| std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())).ok());
    let nodes = DEVICES.iter().map(|&path| (path, Path::new(path)));
    for (path, host) in nodes.chain(terminal.as_deref().map(|host| ("/dev/console", host))) {
        let node = match clone_host(host) {
            Err(Errno::NOENT) => continue,
            node => node?,
        };
        sys::fs::restrict_mounts(&node, READ_ONLY)?;
        add(path, Source::Ready(node), false);
    }
    for (path, target) in DEV_LINKS {
        add(path, Source::Symlink(target.into()), false);
    }
    let options = [("ptmxmode", "666"), ("mode", "620")];
    add(
        "/dev/pts",
        Source::Ready(new_file_system(
            "devpts",
            &options,
            Attributes::MOUNT_ATTR_NOSUID,
        )?),
        true,
    );
    Ok(mounts)
}

fn fresh_proc() -> Result<OwnedFd> {
    let proc = new_file_system("proc", &[], INERT | Attributes::MOUNT_ATTR_NOEXEC)?;
    // Root may write the machine's sysctls with no capability, merely as their owner.
    if rustix::fs::fstat(&proc)?.st_uid == rustix::process::geteuid().as_raw() {
        sys::fs::restrict_mounts(&proc, READ_ONLY)?;
    }
    Ok(proc)
}

fn add_temporary(plan: &Plan, private: &Private, mounts: &mut Mounts<'_>) -> Result<()> {
    let bounds = super::limits::tmpfs_options(&plan.limits);
    let bounds = bounds.iter().map(|(key, value)| (*key, value.as_str()));
    let options: Vec<_> = bounds.chain([("mode", "1777")]).collect();
    for place in plan
        .view
        .places()
        .iter()
        .filter(|place| place.backing == Backing::Temporary)
    {
        let source = Source::Private(match private.get(place.path()) {
            Some(tree) => rustix::io::fcntl_dupfd_cloexec(tree, 0)?,
            None => new_file_system("tmpfs", &options, INERT)?,
        });
        mounts.insert(
            place.path().into(),
            Mount {
                source,
                is_directory: true,
            },
        );
    }
    let shared_memory = Path::new("/dev/shm");
    if !mounts.contains_key(shared_memory) {
        let source = Source::Ready(clone_host(shared_memory)?);
        mounts.insert(
            shared_memory.into(),
            Mount {
                source,
                is_directory: true,
            },
        );
    }
    Ok(())
}

/// Takes hold of each of the host's files that is to show through, while it is still visible.
fn clone_shown(mounts: &mut Mounts<'_>) -> std::result::Result<(), Failure> {
    for (path, mount) in &mut *mounts {
        if matches!(mount.source, Source::Host) {
            match clone_host(path) {
                Err(Errno::NOENT) => {}
                tree => {
                    mount.source =
                        Source::Ready(tree.step(format_args!("showing {}", printable(path)))?)
                }
            }
        }
    }
    mounts.retain(|_, mount| !matches!(mount.source, Source::Host));
    Ok(())
}

/// Makes masks, stand-ins and missing mount points. Returns the tmpfs that holds the first two,
/// and for each mount the name of its source there.
fn furnish(mounts: &Mounts<'_>) -> Result<(OwnedFd, Vec<Option<PathBuf>>)> {
    let workshop = new_file_system("tmpfs", &[("mode", "700")], INERT)?;
    // Only an attached mount can be cloned. The sandbox's own `/dev` will cover it.
    attach(&workshop, Path::new("/dev"))?;
    rustix::fs::mkdirat(&workshop, stat_masks::EMPTY, Mode::empty())?;
    rustix::fs::mkdirat(&workshop, stat_masks::MOUNT_POINT, Mode::empty())?;
    create_file(&workshop, Path::new("file"), Mode::empty())?;

    let mut homes: BTreeMap<&Path, PathBuf> = BTreeMap::new();
    let mut made = Vec::new();
    let mut entries = mounts.iter().enumerate().peekable();
    while let Some((index, (path, mount))) = entries.next() {
        let parent = path
            .ancestors()
            .skip(1)
            .find_map(|above| Some((above, &mounts.get(above)?.source)));
        if let Some((above, cover)) = parent {
            let relative = path.strip_prefix(above).unwrap_or(path);
            match (cover, homes.get(above)) {
                (Source::Private(tree), _) => make_mount_point(tree, relative, mount, 0o755)?,
                (&Source::Hollow(mode), Some(home)) => {
                    make_mount_point(&workshop, &home.join(relative), mount, mode)?
                }
                _ => {}
            }
        }
        let own_name = PathBuf::from(index.to_string());
        let has_children = entries
            .peek()
            .is_some_and(|(_, (next, _))| next.starts_with(path));
        made.push(match mount.source {
            Source::Hollow(mode) if has_children => {
                rustix::fs::mkdirat(&workshop, &own_name, Mode::from_bits_retain(mode))?;
                homes.insert(path, own_name.clone());
                Some(own_name)
            }
            Source::Hollow(_) if mount.is_directory => Some(stat_masks::EMPTY.into()),
            Source::Hollow(_) => Some("file".into()),
            Source::Text(bytes) => {
                let mut mode = Mode::RUSR;
                mode.set(Mode::XUSR, bytes.starts_with(b"#!"));
                let mut file = std::fs::File::from(create_file(&workshop, &own_name, mode)?);
                file.write_all(bytes).map_err(|error| errno_of(&error))?;
                Some(own_name)
            }
            _ => None,
        });
    }
    sys::fs::restrict_mounts(&workshop, READ_ONLY)?;
    Ok((workshop, made))
}

/// Makes what `mount` will be attached to at `path` in `tree`, and the folders that lead there.
/// A temporary folder may hold what earlier commands left, so no symlink is followed.
fn make_mount_point(tree: &OwnedFd, path: &Path, mount: &Mount<'_>, mode: u32) -> Result<()> {
    let unless_there =
        |made: Result<()>| made.or_else(|e| (e == Errno::EXIST).then_some(()).ok_or(e));
    let folders = if mount.is_directory {
        Some(path)
    } else {
        path.parent()
    };
    let mut inner = None;
    for name in folders.into_iter().flatten() {
        let dir = inner.as_ref().unwrap_or(tree);
        unless_there(rustix::fs::mkdirat(dir, name, Mode::from_bits_retain(mode)))?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        inner = Some(rustix::fs::openat(dir, name, flags, Mode::empty())?);
    }
    let (dir, name) = (
        inner.as_ref().unwrap_or(tree),
        path.file_name().unwrap_or_default(),
    );
    unless_there(match &mount.source {
        Source::Symlink(target) => rustix::fs::symlinkat(target, dir, name),
        _ if mount.is_directory => Ok(()),
        _ => create_file(dir, name.as_ref(), Mode::empty()).map(drop),
    })
}

fn create_file(dir: &OwnedFd, path: &Path, mode: Mode) -> Result<OwnedFd> {
    rustix::fs::openat(
        dir,
        path,
        OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC,
        mode,
    )
}

fn new_file_system(
    kind: &str,
    options: &[(&str, &str)],
    attributes: Attributes,
) -> Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in [("source", kind)].iter().chain(options) {
        rustix::mount::fsconfig_set_string(&context, key, value)?;
    }
    rustix::mount::fsconfig_create(&context)?;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
}

pub fn clone_host(path: &Path) -> Result<OwnedFd> {
    clone(locate(path)?, Path::new(""))
}

fn clone(dir: impl AsFd, name: &Path) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    rustix::mount::open_tree(dir, name, flags)
}

pub fn attach(tree: &OwnedFd, path: &Path) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    rustix::mount::move_mount(tree, "", locate(path)?, "", flags)
}
