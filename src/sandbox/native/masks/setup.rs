//! The part of the sandbox's first process: it decides whether masks can do the broker's looking,
//! and if so makes them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use cordon_policy::{Access, Backing, Effect, Layer, Reads};
use cordon_protocol::Channel;
use cordon_protocol::broker::Failure;
use cordon_text::printable;
use rustix::fs::{FileType, Mode, OFlags};
use rustix::mount::{MountPropagationFlags as Propagation, MoveMountFlags, mount_change};

use super::fuse;
use super::link::Reading;
use super::messages::{Brief, Commission, Message};
use super::nodes::{self, Mask, Shape};
use crate::failure::Step;
use crate::native::layout::{Mounts, Source};
use crate::native::stat_masks;
use crate::native::survey::Survey;
use crate::native::watches::Watches;
use crate::{Plan, Role};

/// A file system and its server, for masks that may report. Or else the way that reads are watched.
pub struct Offer(Result<Masks, Reading>);

pub struct Masks {
    server: Channel,
    root: OwnedFd,
    watches: Watches,
    numbers: HashMap<PathBuf, usize>,
}

impl Offer {
    /// Needs no plan, and waits for nothing. `launcher` leads to the supervisor's helper.
    pub fn make(launcher: Option<&Channel>, is_one_of_many: bool) -> Self {
        let make = |launcher: &Channel| {
            let watches = Watches::new().step("inotify fails")?;
            let (device, root) = fuse::mount().step("FUSE cannot be mounted")?;
            let (server, theirs) = Channel::pair().step("no socket can be made")?;
            let users = own_namespace("user")?;
            let files = [device.as_fd(), users.as_fd(), theirs.as_fd()];
            let sent = launcher.send(&Commission { is_one_of_many }, &files);
            sent.step("the mask server has not started")?;
            Ok(Masks {
                server,
                root,
                watches,
                numbers: HashMap::new(),
            })
        };
        let instead = |failure: Failure| Reading::ByTheBroker(failure.cause().into());
        Self(launcher.map_or(Err(Reading::AsLogged), |it| make(it).map_err(instead)))
    }

    /// Comes before the survey.
    pub fn for_plan(self, plan: &Plan) -> Self {
        if !matches!(plan.reads, Reads::Logged | Reads::Masks) {
            return Self(Err(Reading::AsLogged));
        }
        self.unless(|masks| match masks.server.receive::<()>() {
            Ok(Some(_)) => obstacle_in(plan),
            _ => Some("the mask server has not started".into()),
        })
    }

    /// For the survey to add to.
    pub fn watches(&self) -> Option<&Watches> {
        self.0.as_ref().ok().map(|masks| &masks.watches)
    }

    pub fn after(self, plan: &Plan, survey: &Survey) -> Self {
        self.unless(|masks| {
            // A mask covers one name.
            let linked = survey.hidden_inodes.values().next();
            let linked = linked.map(|rule| {
                let rule = printable(rule.to_string());
                format!("a file that {rule} hides has a second hard link")
            });
            let gap = masks.watches.table().gap.take();
            linked.or(gap).or_else(|| race_in(plan))
        })
    }

    fn unless(self, obstacle: impl FnOnce(&Masks) -> Option<String>) -> Self {
        Self(self.0.and_then(|masks| {
            let Some(why) = obstacle(&masks) else {
                return Ok(masks);
            };
            let Masks {
                server, watches, ..
            } = masks;
            let _ = server.send(&Message::Discard, &[watches.inotify.as_fd()]);
            drop(watches);
            drop(server);
            Err(Reading::ByTheBroker(why))
        }))
    }

    pub fn masks(&mut self) -> Option<&mut Masks> {
        self.0.as_mut().ok()
    }

    /// Hands the finished mounts to the watcher.
    pub fn begin(
        self,
        plan: &Plan,
        survey: &Survey,
        proc: &OwnedFd,
        stand_in_device: u64,
    ) -> Result<Reading, Failure> {
        let masks = match self.0 {
            Ok(masks) => masks,
            Err(reading) => return Ok(reading),
        };
        if plan.role == Role::Commands {
            lead_copies(plan).step("sharing the mounts")?;
        }
        let links = survey
            .edges
            .iter()
            .filter(|&(path, &kind)| kind == FileType::Symlink && !plan.view.read(path).allowed);
        let brief = Brief {
            table: std::mem::take(&mut *masks.watches.table()),
            writable: survey.writable.iter().map(OsString::from).collect(),
            links: links.map(|(path, _)| path.into()).collect(),
            next_number: masks.numbers.len(),
            stand_in_device,
        };
        let (watcher, theirs) = Channel::pair().step("making a socket pair")?;
        let (mounts, server) = (own_namespace("mnt")?, masks.server);
        let files = [
            masks.watches.inotify.as_fd(),
            mounts.as_fd(),
            masks.root.as_fd(),
            server.as_fd(),
            theirs.as_fd(),
            proc.as_fd(),
        ];
        let message = Message::Begin(Box::new(plan.view.clone()), Box::new(brief));
        let sent = server.send(&message, &files);
        sent.step("starting the masks' watcher")?;
        Ok(Reading::ByMasks { server, watcher })
    }
}

impl Masks {
    /// Has the server make a mask for each hollow mount but `/dev`. `mount_point` is a folder of
    /// `workshop`: only an attached mount can be cloned.
    pub fn furnish(
        &mut self,
        mounts: &Mounts<'_>,
        survey: &Survey,
        (workshop, mount_point): (&OwnedFd, &str),
    ) -> std::io::Result<()> {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        rustix::mount::move_mount(&self.root, "", workshop, mount_point, flags)?;
        let mut masks: Vec<Mask> = Vec::new();
        for (path, mount) in mounts {
            let shape = match &mount.source {
                Source::Symlink(target) => Shape::Symlink(Some(target.into())),
                _ if mount.is_directory => Shape::Folder,
                _ => Shape::File,
            };
            let above = path.ancestors().skip(1).find(|it| mounts.contains_key(*it));
            if let Some(above) = above
                && let Some(&number) = self.numbers.get(above)
                && let Ok(relative) = path.strip_prefix(above)
            {
                masks[number].inside.push((relative.into(), shape.clone()));
            }
            if matches!(mount.source, Source::Hollow(_)) && path != Path::new("/dev") {
                self.numbers.insert(path.clone(), masks.len());
                masks.push(Mask {
                    number: masks.len(),
                    path: path.into(),
                    is_tracked: shape == Shape::File
                        && stat_masks::tracking_root(path, &survey.writable).is_some(),
                    shape,
                    inside: Vec::new(),
                });
            }
        }
        self.server.send(&Message::Add(masks), &[])
    }

    /// The mask that was furnished for `path`, ready to be attached.
    pub fn take(&self, path: &Path) -> Option<rustix::io::Result<OwnedFd>> {
        let mask = nodes::clone(&self.root, *self.numbers.get(path)?);
        // `ENOENT` would pass for there being nothing to hide.
        Some(mask.map_err(|errno| match errno {
            rustix::io::Errno::NOENT => rustix::io::Errno::IO,
            errno => errno,
        }))
    }
}

/// What the broker refuses by name, and no mask can.
fn obstacle_in(plan: &Plan) -> Option<String> {
    let view = &plan.view;
    if view.files.has_reads_on_trial() {
        return Some("a report-only file has rules on reads".into());
    }
    if plan.limits.processes.is_some() && !plan.in_cgroup {
        return Some("the limit on processes would count the masks' own".into());
    }
    // An overlay may go on showing a folder of its lower layer under a name that it has lost.
    let varies = |root: &Path| view.files.varies_beneath(Access::Read, root);
    if view.draft.roots().any(varies) {
        return Some("a read deny reaches into the draft".into());
    }
    let places = view.places().iter();
    let places = places.filter(|it| matches!(it.backing, Backing::Temporary | Backing::Kernel));
    let denies = view
        .files
        .rules()
        .filter(|it| it.effect == Effect::DenyRead);
    for deny in denies.filter(|deny| deny.rule.origin.layer != Layer::Default) {
        let holder = view.place_of(deny.base).map(|place| place.path());
        let mut places = places.clone().map(|place| place.path());
        let reaches =
            |dir: &&Path| holder == Some(dir) || deny.is_glob && dir.starts_with(deny.base);
        if let Some(dir) = places.find(reaches) {
            let (rule, dir) = (printable(deny.rule.to_string()), printable(dir));
            return Some(format!("{rule} reaches into the sandbox's own {dir}"));
        }
    }
    // It lies on the host's mount, where `/dev/stdout` would open it for reading.
    let outputs = ["/proc/self/fd/1", "/proc/self/fd/2"].map(std::fs::read_link);
    let is_hidden = |path: &PathBuf| !view.files.read(path).allowed && path.is_file();
    let output = outputs.into_iter().flatten().find(is_hidden)?;
    Some(format!(
        "output goes to {}, which is hidden",
        printable(&output)
    ))
}

/// A development server hears of a changed file when the watcher does, and often reads it first.
fn race_in(plan: &Plan) -> Option<String> {
    let files = &plan.view.files;
    let mut trees = files.rules().filter(|it| it.effect == Effect::AllowWrite);
    let is_raced = plan.reads == Reads::Logged
        && trees.any(|tree| files.varies_beneath(Access::Read, tree.base));
    is_raced.then(|| "a read deny reaches a writable folder".into())
}

/// Lets each mask that comes later appear in the copies of this mount namespace too.
fn lead_copies(plan: &Plan) -> rustix::io::Result<()> {
    mount_change("/", Propagation::SHARED | Propagation::REC)?;
    // The next policy's walls take these over, and must mount nothing in this one's.
    let places = plan.view.places().iter();
    let mut temporary = places.filter(|place| place.backing == Backing::Temporary);
    temporary.try_for_each(|place| mount_change(place.path(), Propagation::PRIVATE))
}

/// In a new copy of a live session's mounts: takes later masks, and passes nothing back.
pub fn follow_original() -> rustix::io::Result<()> {
    mount_change("/", Propagation::DOWNSTREAM | Propagation::REC)
}

fn own_namespace(kind: &str) -> Result<OwnedFd, Failure> {
    let path = format!("/proc/self/ns/{kind}");
    rustix::fs::open(&path, OFlags::CLOEXEC, Mode::empty()).step(format_args!("opening {path}"))
}
