//! Finds what exists of the things that the rules name, so that mounts can be put on them.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cordon_broker::Inode;
use cordon_policy::{Access, Backing, Effect, Layer, Rule, View};
use cordon_protocol::broker::Failure;
use rustix::fs::FileType;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::listings::Shelf;
use super::mirrors;
use super::walk::{Walk, kind_at};
use super::watches::Watches;
use crate::failure::Step;

/// The state of the host's tree at the start.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Sent", from = "Sent")]
pub struct Survey {
    /// Every existing path at which the read verdict may change.
    pub edges: BTreeMap<PathBuf, FileType>,
    /// The outermost directories beneath which something may be written.
    pub writable: Vec<PathBuf>,
    /// Hidden files that have a second name.
    pub hidden_inodes: HashMap<Inode, Rule>,
}

/// A survey on its way to another process. Serde refuses a `PathBuf` that is not UTF-8.
#[derive(Serialize, Deserialize)]
struct Sent(Vec<(OsString, u32)>, Vec<OsString>, HashMap<Inode, Rule>);

impl From<Survey> for Sent {
    fn from(survey: Survey) -> Self {
        let edges = survey.edges.into_iter();
        let edges = edges.map(|(path, kind)| (path.into(), kind.as_raw_mode()));
        let writable = survey.writable.into_iter().map(OsString::from);
        Self(edges.collect(), writable.collect(), survey.hidden_inodes)
    }
}

impl From<Sent> for Survey {
    fn from(Sent(edges, writable, hidden_inodes): Sent) -> Self {
        let edge = |(path, mode): (OsString, _)| (path.into(), FileType::from_raw_mode(mode));
        Self {
            edges: edges.into_iter().map(edge).collect(),
            writable: writable.into_iter().map(PathBuf::from).collect(),
            hidden_inodes,
        }
    }
}

/// `path` if it is a directory, or else the nearest one above it. A rule that is spelt through a
/// symlink has a twin with the real path, and gets `None`.
fn nearest_directory(path: &Path) -> Option<&Path> {
    for ancestor in path.ancestors() {
        match kind_at(ancestor) {
            Ok(FileType::Directory) => return Some(ancestor),
            Ok(FileType::Symlink) | Err(Errno::LOOP) => return None,
            _ => {}
        }
    }
    None
}

fn outermost(mut paths: Vec<&Path>) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths.into_iter().map(PathBuf::from).collect()
}

/// Surveys the tree. `view` comes to hide the target of a hidden symlink too, and to keep its denies
/// on the other mounts of each file system.
pub fn take(view: &mut View, shelf: &Shelf, watches: Option<&Watches>) -> Result<Survey, Failure> {
    watches.inspect(|watches| watches.add_ways(view));
    let mut edges = BTreeMap::new();
    let mut to_walk = Vec::new();
    for rule in view
        .files
        .rules()
        .filter(|rule| matches!(rule.effect, Effect::DenyRead | Effect::AllowRead))
    {
        let found = kind_at(rule.base).map(|kind| edges.insert(rule.base.to_owned(), kind));
        // What a person wrote may exist in another letter case.
        let may_be_respelt = found == Err(Errno::NOENT) && rule.rule.origin.layer != Layer::Default;
        if rule.is_glob || may_be_respelt {
            to_walk.extend(nearest_directory(rule.base));
        }
    }
    to_walk.sort();
    to_walk.dedup();
    let mut walk = Walk::new(view, Access::Read);
    (walk.shelf, walk.watches) = (Some(shelf), watches);
    let found = walk.beneath(&to_walk)?;
    edges.extend(found.edges);
    hide_targets(view, &mut edges);
    if let Some(watches) = watches {
        watches.add_ways(view);
        let hidden_links = edges.iter().filter(|&(path, &kind)| {
            kind == FileType::Symlink && view.refuses_alias(Access::Read, path).is_some()
        });
        watches.require_direct_links(hidden_links.map(|(path, _)| path));
        watches.add_links(view, found.links);
    }
    let mirrors = mirrors::find(&view.files).step("reading the mount table")?;
    view.files.set_mirrors(mirrors);
    edges.extend(mirrored_edges(view, &edges));

    let cache = view
        .places()
        .iter()
        .filter(|place| place.backing == Backing::Cache)
        .map(|place| place.path());
    let shared = view.places().iter().flat_map(|place| place.shared());
    let mut others: Vec<PathBuf> = shared.chain(cache.clone()).map(PathBuf::from).collect();
    // Nothing can be mounted over the root itself.
    if edges.remove(Path::new("/")).is_some() {
        let entries = std::fs::read_dir("/").step("listing /")?;
        others.extend(entries.flatten().map(|entry| entry.path()));
    }
    edges.extend(
        others
            .into_iter()
            .filter_map(|path| kind_at(&path).ok().map(|kind| (path, kind))),
    );

    let allowed = view
        .files
        .rules()
        .filter(|rule| rule.effect == Effect::AllowWrite)
        .map(|rule| rule.base);
    let is_kernels = |path: &Path| {
        path.starts_with("/proc") || path.starts_with("/dev") && !path.starts_with("/dev/shm")
    };
    let writable = outermost(
        allowed
            .chain(cache)
            .filter(|path| !is_kernels(path))
            .filter_map(nearest_directory)
            .collect(),
    );
    Ok(Survey {
        hidden_inodes: hidden_inodes(view, &edges),
        edges,
        writable,
    })
}

fn hide_targets(view: &mut View, edges: &mut BTreeMap<PathBuf, FileType>) {
    let links: Vec<PathBuf> = edges
        .iter()
        .filter(|&(_, &kind)| kind == FileType::Symlink)
        .map(|(path, _)| path.clone())
        .collect();
    for link in links {
        let verdict = view.read(&link);
        if !verdict.allowed
            && let Ok(target) = link.canonicalize()
            && view
                .place_of(&target)
                .is_none_or(|place| place.backing == Backing::Temporary)
            && view.read(&target).allowed
            && let Ok(kind) = kind_at(&target)
        {
            let rule = verdict.rule.clone();
            view.files.deny_too(Effect::DenyRead, &target, rule);
            edges.insert(target, kind);
        }
    }
}

/// Where the mirrors show what is hidden, and what is shown again inside that.
fn mirrored_edges(view: &View, edges: &BTreeMap<PathBuf, FileType>) -> BTreeMap<PathBuf, FileType> {
    let mut images = Vec::new();
    for mirror in view.files.mirrors() {
        // What cannot be reached by the rule's own path may be reachable by the mirror's.
        let named = view
            .files
            .rules()
            .filter(|rule| rule.effect == Effect::DenyRead)
            .map(|rule| rule.base);
        let originals = edges.keys().map(PathBuf::as_path).chain(named);
        images.extend(originals.filter_map(|original| mirror.image_of(original)));
        images.push(mirror.path().into());
    }
    let is_edge = |path: &PathBuf| {
        path.parent()
            .is_some_and(|parent| view.read(parent).allowed != view.read(path).allowed)
    };
    let found = images
        .into_iter()
        .filter_map(|path| kind_at(&path).ok().map(|kind| (path, kind)));
    found
        .filter(|(path, _)| view.place_of(path).is_none() && is_edge(path))
        .collect()
}

/// Looks at the hidden files, and at those directly in a hidden folder. Going deeper would cost a
/// walk of the whole home directory where that is hidden.
fn hidden_inodes(view: &View, edges: &BTreeMap<PathBuf, FileType>) -> HashMap<Inode, Rule> {
    let mut inodes = HashMap::new();
    let mut note = |path: &Path| {
        if let Ok(stat) = rustix::fs::lstat(path)
            && stat.st_nlink > 1
            && !view.read(path).allowed
        {
            inodes.insert(Inode::of(&stat), view.read(path).rule.clone());
        }
    };
    for (path, kind) in edges.iter().filter(|(path, _)| !view.read(path).allowed) {
        match kind {
            FileType::RegularFile => note(path),
            FileType::Directory => {
                let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
                entries
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
                    .for_each(|file| note(&file.path()));
            }
            _ => {}
        }
    }
    inodes
}
