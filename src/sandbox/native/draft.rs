//! Shows a draft in place of the workspace.
//!
//! - A session mounts each overlay once, since two mounts must not share an upper layer. It waits
//!   in the draft's own folder, and each sandbox gets a copy of the mount.
//! - The survey looks at the checkout, and the overlay comes after it. So nothing that an earlier
//!   run did in the draft can change what is hidden.
//! - The masks go on top.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use cordon_broker::{Inode, Stdio};
use cordon_policy::{Backing, Drafting, Effect, Layer, Place, Reads, Rule, View};
use cordon_protocol::Channel;
use cordon_protocol::broker::{Failure, Report};
use cordon_text::printable;
use cordon_workspace::draft::{STAGE, UPPER, WORK};
use rustix::fs::FileType;
use rustix::io::{Errno, Result};
use rustix::mount::{MoveMountFlags, OpenTreeFlags};

use super::caches::Shown;
use super::landlock::{Abi, Domain};
use super::survey::Survey;
use super::{locate, overlay};
use crate::failure::Step;
use crate::{Plan, Role, wire};

const NEEDS: &str = "A draft needs overlayfs in a user namespace, no other mount inside the \
    workspace, and Cordon's state on a local file system that is no overlay itself";

/// Mounts the draft of `plan`, if it has one. An agent is sent the mounts that its commands'
/// zygote has made.
pub fn stage(supervisor: &Channel, plan: &Plan) -> std::result::Result<(), Failure> {
    let draft = &plan.view.draft;
    if !draft.is_on() {
        return Ok(());
    }
    let mounts = match plan.role {
        Role::Agent => wire::receive::<()>(supervisor)?.1,
        Role::Run | Role::Commands => {
            let mounts = layers(draft).map(|(tree, folder)| mount(tree, folder));
            mounts.collect::<std::result::Result<_, _>>()?
        }
    };
    if mounts.len() != draft.trees.len() {
        return Err(Failure::Setup("the draft's mounts did not come".into()));
    }
    for ((_, folder), mount) in layers(draft).zip(mounts) {
        attach(&mount, &folder.join(STAGE)).step("mounting the draft")?;
    }
    if plan.role == Role::Commands {
        let spares: Result<Vec<_>> = layers(draft).map(|(_, folder)| copy(folder)).collect();
        let spares = spares.step("mounting the draft")?;
        let sent = supervisor.send(&Report::Ready, &wire::borrow(&spares));
        sent.step("reporting")?;
    }
    Ok(())
}

fn layers(draft: &Drafting) -> impl Iterator<Item = (&Path, &Path)> {
    let trees = draft.trees.iter();
    trees.map(|(tree, folder)| (Path::new(tree), Path::new(folder)))
}

fn mount(tree: &Path, folder: &Path) -> std::result::Result<OwnedFd, Failure> {
    // If the supervisor is killed, the next user of the draft waits for this process to follow.
    let lock = File::open(folder).and_then(|lock| lock.lock_shared().map(|()| lock));
    std::mem::forget(lock.step("opening the draft")?);
    let open = |path: &Path| locate(path).step(format_args!("opening {}", printable(path)));
    let (lower, upper) = (open(tree)?, open(&folder.join(UPPER))?);
    let work = open(&folder.join(WORK))?;
    let layers = overlay::Layers {
        lower: lower.as_fd(),
        upper: upper.as_fd(),
        work: work.as_fd(),
    };
    // The kernel leaves this mark, and would not mount on it again.
    let _ = fs::remove_dir_all(folder.join(WORK).join("work/incompat"));
    overlay::mount_volatile(&layers, &[]).map_err(|errno| {
        let tree = printable(tree);
        Failure::Setup(format!(
            "cannot mount a draft over {tree}: {errno}. {NEEDS}"
        ))
    })
}

fn copy(folder: &Path) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    rustix::mount::open_tree(locate(&folder.join(STAGE))?, "", flags)
}

fn attach(mount: &OwnedFd, path: &Path) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    rustix::mount::move_mount(mount, "", locate(path)?, "", flags)
}

/// Puts the draft over the trees that `survey` has seen, and fits that to what is there now.
pub fn cover(view: &mut View, mut survey: Survey) -> std::result::Result<Survey, Failure> {
    if !view.draft.is_on() {
        return Ok(survey);
    }
    // An overlay gives its files another device, so these are hidden by name there.
    for (path, rule) in names_of(&survey.hidden_inodes, &view.draft) {
        view.files.deny_too(Effect::DenyRead, &path, rule);
        survey.edges.insert(path, FileType::RegularFile);
    }
    for (tree, folder) in layers(&view.draft) {
        let covered = copy(folder).and_then(|mount| attach(&mount, tree));
        covered.step(format_args!("mounting the draft on {}", printable(tree)))?;
    }
    let drafted = survey.edges.keys().filter(|path| view.draft.holds(path));
    for path in Vec::from_iter(drafted.cloned()) {
        match locate(&path).and_then(rustix::fs::fstat) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => survey.edges.remove(&path),
            stat => {
                let stat = stat.step(format_args!("looking at {}", printable(&path)))?;
                let kind = FileType::from_raw_mode(stat.st_mode);
                survey.edges.insert(path, kind)
            }
        };
    }
    Ok(survey)
}

/// Where the drafted trees have these files. Few policies hide a file that has several names, so
/// there is seldom a walk.
fn names_of(inodes: &HashMap<Inode, Rule>, draft: &Drafting) -> Vec<(PathBuf, Rule)> {
    let mut names = Vec::new();
    let mut folders: Vec<_> = draft.roots().map(Path::to_owned).collect();
    while let Some(folder) = folders.pop().filter(|_| !inodes.is_empty()) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            } else if inodes.keys().any(|inode| inode.number() == entry.ino())
                && let Ok(stat) = rustix::fs::lstat(entry.path())
                && let Some(rule) = inodes.get(&Inode::of(&stat))
            {
                names.push((entry.path(), rule.clone()));
            }
        }
    }
    names
}

/// Lets the command make, write and remove files by itself, if the walls alone give each such call
/// a safe result: nothing is writable but the draft and the sandbox's own places, and no name in
/// those has to be judged now. Says whether that is so.
pub fn grant_direct_writes(
    plan: &Plan,
    survey: &Survey,
    (stdio, caches): (&Stdio, &Shown),
    (abi, domain): (Abi, &mut Domain),
) -> std::result::Result<bool, Failure> {
    let view = &plan.view;
    let is_ours = |path: &PathBuf| view.draft.holds(path) || view.place_of(path).is_some();
    // It lies on a writable mount of the host's, where nothing would keep its times from being set.
    let mut streams = stdio.streams().iter();
    let has_input_file = streams.any(|it| it.kind == FileType::RegularFile && !it.writable);
    let is_safe = view.draft.defers_all(&view.files)
        && !view.draft.logs_all
        && plan.reads != Reads::Exact
        && view.files.trial().is_none()
        && survey.writable.iter().all(is_ours)
        && !plan.asks_for_folders
        && view.places().iter().all(|place| is_open(view, place))
        && !has_input_file;
    if !is_safe {
        return Ok(false);
    }
    // A rule cannot be added when a cache folder is made, but it can name what will be mounted there.
    for part in &caches.unmounted {
        domain.grant_changes(abi, part)?;
    }
    let is_mounted = |place: &&Place| match place.backing {
        Backing::Kernel => false,
        Backing::CopyOnWrite => survey.writable.iter().any(|root| root == place.path()),
        _ => true,
    };
    let places = view.places().iter().filter(is_mounted);
    for path in view.draft.roots().chain(places.map(|place| place.path())) {
        // A place that lies under a mask is not there.
        if let Ok(dir) = locate(path) {
            domain.grant_changes(abi, dir)?;
        }
    }
    Ok(true)
}

/// Whether no write rule can refuse anything in `place`. What is hidden in a cache has its mask.
fn is_open(view: &View, place: &Place) -> bool {
    let mut rules = view.files.rules();
    place.is_plain
        || place.backing == Backing::CopyOnWrite
            && !rules.any(|rule| {
                let is_above = rule.is_glob && place.path().starts_with(rule.base);
                rule.effect == Effect::DenyWrite
                    && rule.rule.origin.layer != Layer::Default
                    && (rule.base.starts_with(place.path()) || is_above)
            })
}
