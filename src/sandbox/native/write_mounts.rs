//! Write rules as mounts, for when there is no broker. They hold for what exists at the start.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cordon_policy::{Access, Backing};
use cordon_protocol::broker::Failure;
use rustix::fs::FileType;

use super::survey::Survey;
use super::walk::Walk;
use crate::Plan;

/// Each path that gets a mount of its own, and whether that is writable. Parents sort first.
pub type WriteMounts = BTreeMap<PathBuf, bool>;

pub fn lay_out(plan: &Plan, survey: &Survey) -> Result<WriteMounts, Failure> {
    let view = &plan.view;
    let roots = survey.writable.iter();
    if plan.backend.has_a_broker() {
        let all = plan.asks_for_folders.then(|| PathBuf::from("/"));
        return Ok(roots.cloned().chain(all).map(|root| (root, true)).collect());
    }
    let tops: Vec<&Path> = roots.map(PathBuf::as_path).collect();
    let caches = view
        .places()
        .iter()
        .filter(|place| place.backing == Backing::Cache);
    let open = tops.iter().copied().chain(caches.map(|place| place.path()));
    let open = open.filter(|path| view.write(path).allowed);
    let mut write_mounts: WriteMounts = open.map(|path| (path.into(), true)).collect();
    for (path, kind) in Walk::new(view, Access::Write).beneath(&tops)?.edges {
        let is_writable = view.write(&path).allowed;
        let is_own = view.place_of(&path).is_some()
            || path.starts_with("/dev") && !path.starts_with("/dev/shm");
        if !(is_own || is_writable && kind == FileType::Symlink) {
            write_mounts.insert(path, is_writable);
        }
    }
    // A mount point cannot be renamed, so nothing can take the name of a protected file's folder.
    let closed = write_mounts
        .iter()
        .filter(|(_, is_writable)| !**is_writable);
    let pins = closed.flat_map(|(path, _)| path.ancestors().skip(1));
    let pins = pins.filter(|dir| view.write(dir).allowed && view.guards_beneath(dir).is_some());
    let pins: Vec<_> = pins.map(|dir| (dir.to_owned(), true)).collect();
    write_mounts.extend(pins);
    Ok(write_mounts)
}
