//! Which mount goes where, whoever makes them.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use cordon_policy::Backing;
use rustix::fs::FileType;

use super::survey::Survey;
use crate::Plan;

pub enum Source<'a> {
    /// The host's file of the same path.
    Host,
    /// A mount that is not attached yet: part of the host's tree, or a kernel file system.
    Ready(OwnedFd),
    /// An empty, writable tmpfs that has yet to be made.
    Temporary,
    /// One that has been.
    Private(OwnedFd),
    /// Nothing but the mount points of what lies beneath, with this mode if there are any.
    Hollow(u32),
    Text(&'a [u8]),
    Symlink(PathBuf),
}

pub struct Mount<'a> {
    pub source: Source<'a>,
    pub is_directory: bool,
}

/// Parents sort first.
pub type Mounts<'a> = BTreeMap<PathBuf, Mount<'a>>;

impl<'a> Mount<'a> {
    pub fn directory(source: Source<'a>) -> Self {
        Self {
            source,
            is_directory: true,
        }
    }
}

/// Adds a mask where something visible is hidden, the host's file where something that is covered
/// is readable, and the stand-ins.
pub fn add_edges<'a>(plan: &'a Plan, survey: &Survey, mounts: &mut Mounts<'a>) {
    let view = &plan.view;
    for (path, &kind) in &survey.edges {
        let cover = path
            .ancestors()
            .find_map(|above| Some((above, &mounts.get(above)?.source)));
        let is_own = view
            .place_of(path)
            .is_some_and(|place| place.backing != Backing::Cache);
        let source = match (view.read(path).allowed, cover) {
            // The host's other devices are not there, whatever the rules say.
            (_, Some((above, _))) if above == Path::new("/dev") => continue,
            (false, Some((_, Source::Hollow(_)))) => continue,
            (false, _) if kind == FileType::Symlink => continue,
            (false, _) => Source::Hollow(0o111),
            (true, None | Some((_, Source::Ready(_) | Source::Host))) => continue,
            (true, _) if is_own => continue,
            (true, _) if kind == FileType::Symlink => match std::fs::read_link(path) {
                Ok(target) => Source::Symlink(target),
                Err(_) => continue,
            },
            (true, _) => Source::Host,
        };
        let is_directory = kind == FileType::Directory;
        mounts.insert(
            path.clone(),
            Mount {
                source,
                is_directory,
            },
        );
    }
    for stand_in in &plan.stand_ins {
        let mount = Mount {
            source: Source::Text(&stand_in.bytes),
            is_directory: false,
        };
        mounts.insert(stand_in.path.clone().into(), mount);
    }
}
