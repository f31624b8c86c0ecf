//! Tools' cache folders, shown at their usual paths with every change kept in a private layer.
//!
//! This is the host's half. [`Caches::claim`] takes a layer of the workspace's for one sandbox, brings
//! it up to date, and describes it in a [`Layout`]. `native/caches` makes the mounts. Whatever gets
//! no mount keeps the variables that lead to the workspace's plain cache folder: see `variables`.

mod layers;
mod mount_points;
pub mod stores;
mod upkeep;
pub(crate) mod variables;

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cordon_files::resolve;
use cordon_policy::{Backend, Policy};
use cordon_workspace::Workspace;
use rustix::fs::Access;
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use super::Role;
use layers::Layer;
use mount_points::MountPoints;
use stores::{Cleaner, Tenancy};

/// What one sandbox holds of its workspace's caches. It must outlive the sandbox's processes.
pub struct Caches {
    layout: Mutex<Layout>,
    has_grown: AtomicBool,
    /// `None` where caches are redirected.
    private: Option<(MountPoints, Layer)>,
    _tenancy: Tenancy,
    _cleaner: Option<Cleaner>,
}

/// The folders to show, and where their changes go.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Layout {
    /// This sandbox's own.
    pub layer: OsString,
    /// Those of other sandboxes of the workspace, whose content shows through as well.
    pub others: Vec<OsString>,
    pub home: OsString,
    pub workspace: OsString,
    /// None lies in another.
    pub folders: Vec<Folder>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Folder {
    /// As the settings or a variable spell it.
    named: OsString,
    path: OsString,
    pub beneath: Beneath,
}

/// What lies under a folder's private part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Beneath {
    /// Files that must show through, which takes an overlay.
    Content,
    /// Only an empty folder to mount on.
    MountPoint,
    /// Not even that. It is made when a command first asks for the folder.
    Nothing,
}

impl Folder {
    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }
}

/// Where `layer` keeps the changes to the host's `path`.
pub fn private_part(layer: impl AsRef<Path>, path: &Path) -> PathBuf {
    let mut part = layer.as_ref().join(layers::UPPER);
    part.extend(path.iter().skip(1));
    part
}

impl Caches {
    pub fn claim(
        policy: &Policy,
        (role, backend): (Role, Backend),
        workspace: &Workspace,
        state_dir: &Path,
    ) -> io::Result<Self> {
        let store = workspace.store(state_dir);
        let tenancy = Tenancy::begin(&store, &workspace.root)?;
        stores::make_folder(&role.cache(&store))?;
        let (mut layout, mut private, mut has_discarded) = (Layout::default(), None, false);
        // Only a broker can keep the rules inside such a folder, and only namespaces can show it.
        if backend == Backend::Native {
            let mount_points = MountPoints::hold(state_dir)?;
            let (is_drafted, usual) = (policy.draft.is_on(), role.layers(&store));
            let mut layer = match is_drafted {
                true => Layer::claim(&role.draft_layers(&store))?,
                false => Layer::claim(&usual)?,
            };
            if is_drafted {
                layer.others.extend(upkeep::entries(&usual));
            }
            has_discarded = layer.discard_work(state_dir)?;
            let folders = candidates(policy, state_dir).into_iter();
            let ready = |folder| prepare(folder, policy, &layer, &mount_points);
            layout = Layout {
                layer: layer.dir.clone().into(),
                others: layer.others.iter().map(OsString::from).collect(),
                home: policy.home.clone().into(),
                workspace: workspace.root.clone().into(),
                folders: folders.filter_map(ready).collect(),
            };
            private = Some((mount_points, layer));
        }
        Ok(Self {
            layout: Mutex::new(layout),
            has_grown: AtomicBool::new(false),
            private,
            _cleaner: Cleaner::start(state_dir, tenancy.is_first, has_discarded),
            _tenancy: tenancy,
        })
    }

    pub fn layout(&self) -> Layout {
        self.locked().clone()
    }

    pub fn has_layer(&self, dir: &Path) -> bool {
        (self.private.as_ref()).is_some_and(|(_, layer)| layer.dir == dir)
    }

    /// Whether a folder has been made since the last call.
    pub fn take_growth(&self) -> bool {
        self.has_grown.swap(false, Ordering::SeqCst)
    }

    /// Makes `path`, which is a cache folder or leads to one. `mount` is given a cache folder's
    /// private part, to show it there.
    pub fn provide(
        &self,
        path: &Path,
        mount: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut layout = self.locked();
        let mut folders = layout.folders.iter_mut();
        let folder = folders.find(|folder| folder.path().starts_with(path));
        let (folder, (mount_points, layer)) =
            (folder.zip(self.private.as_ref())).ok_or(io::ErrorKind::NotFound)?;
        mount_points.make(path)?;
        if folder.path() != path {
            return Ok(());
        }
        mount(&layer.make_part(path)?)?;
        if folder.beneath == Beneath::Nothing {
            folder.beneath = Beneath::MountPoint;
            self.has_grown.store(true, Ordering::SeqCst);
        }
        Ok(())
    }

    fn locked(&self) -> MutexGuard<'_, Layout> {
        self.layout.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A listed folder, and what the host has there.
struct Candidate {
    named: PathBuf,
    path: PathBuf,
    found: Option<fs::Metadata>,
}

/// The outermost of the listed folders that are the user's own, and on which no rule speaks.
fn candidates(policy: &Policy, state_dir: &Path) -> Vec<Candidate> {
    let home = &policy.home;
    // An overlay cannot copy what belongs to an id that the sandbox lacks.
    let ids = (geteuid().as_raw(), getegid().as_raw());
    let is_own = |found: &fs::Metadata| found.is_dir() && (found.uid(), found.gid()) == ids;
    let may_grow = rustix::fs::access(home, Access::WRITE_OK).is_ok();
    let look = |named: &PathBuf| {
        let (mut path, mut found) = (named.clone(), fs::symlink_metadata(named));
        if named.parent() != Some(home) || found.as_ref().is_ok_and(fs::Metadata::is_symlink) {
            path = resolve(named);
            if path != *named {
                found = fs::symlink_metadata(&path);
            }
        }
        let is_usable = match &found {
            Ok(found) => is_own(found),
            Err(error) => error.kind() == io::ErrorKind::NotFound && may_grow,
        };
        let is_apart = !home.starts_with(&path) && !state_dir.starts_with(&path);
        (is_usable && is_apart && policy.files.write(&path).by_default).then(|| Candidate {
            named: named.clone(),
            path,
            found: found.ok(),
        })
    };
    let mut all: Vec<_> = policy.caches.iter().filter_map(look).collect();
    all.sort_by(|one, other| {
        one.path
            .as_os_str()
            .len()
            .cmp(&other.path.as_os_str().len())
    });
    let mut outermost: Vec<Candidate> = Vec::new();
    for candidate in all {
        if !(outermost.iter()).any(|outer| candidate.path.starts_with(&outer.path)) {
            outermost.push(candidate);
        }
    }
    outermost
}

/// Makes all that the folder's mount needs, unless that can wait.
fn prepare(
    Candidate { named, path, found }: Candidate,
    policy: &Policy,
    layer: &Layer,
    mount_points: &MountPoints,
) -> Option<Folder> {
    let (is_drafted, is_there) = (policy.draft.is_on(), found.is_some());
    let has_content = found.is_some_and(|found| !mount_points.adopt(&path, &found));
    let is_used = layer.refresh(&path);
    let is_filled = |part| fs::read_dir(part).is_ok_and(|mut entries| entries.next().is_some());
    let is_in_others = (layer.others.iter()).any(|other| is_filled(private_part(other, &path)));
    // Outside the home it may prove impossible to make, and then tools must be led elsewhere.
    // In a draft, the broker need not hear of a write to a folder that is there.
    let cannot_wait = !path.starts_with(&policy.home) || is_drafted && is_there;
    // pip gives its cache up if the nearest folder that exists is not writable.
    let cannot_wait = cannot_wait || named == policy.home.join(".cache");
    let beneath = if has_content || is_in_others {
        Beneath::Content
    } else if is_used || cannot_wait {
        Beneath::MountPoint
    } else {
        Beneath::Nothing
    };
    if beneath != Beneath::Nothing {
        mount_points.make(&path).ok()?;
        layer.make_part(&path).ok()?;
    } else if is_drafted && !private_part(&layer.dir, &path).exists() {
        layer.make_part(&path).ok()?;
    }
    Some(Folder {
        named: named.into(),
        path: path.into(),
        beneath,
    })
}
