//! Decides what an undo has to destroy without a backup, because a disk is full.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use crate::reserve;
use crate::state::Node;
use crate::tree::Tree;

/// For the log and the session's folder, and for each step's records.
const OVERHEAD: u64 = 256 << 10;
const OVERHEAD_PER_STEP: u64 = 1 << 10;
/// A disk with less to spare than this is full.
const COMFORT: u64 = 1 << 20;

/// What one step does to the disk.
pub struct Need {
    pub path: PathBuf,
    /// The size of a file that it copies back.
    pub restores: u64,
    /// A file that it removes or replaces.
    pub destroys: Option<Node>,
}

#[derive(Default)]
struct Disk {
    free: u64,
    needed: u64,
    /// What destroying each file without a backup would gain.
    gains: Vec<(u64, PathBuf)>,
}

pub fn overhead(steps: usize) -> u64 {
    OVERHEAD + OVERHEAD_PER_STEP * steps as u64
}

/// A directory's device, and the bytes that are free there if it tells.
pub fn measure(dir: impl AsFd) -> Option<(u64, u64)> {
    let disk = rustix::fs::fstatvfs(&dir)
        .ok()
        .filter(|disk| disk.f_blocks > 0)?;
    let device = Node::new(&rustix::fs::fstat(&dir).ok()?).inode.device;
    Some((device, disk.f_bavail.saturating_mul(disk.f_frsize)))
}

/// What the steps need of each disk. The gains are listed only `with_gains`.
fn tally(
    (tree, state_dir): (&Tree, &Path),
    needs: impl Iterator<Item = Need>,
    with_gains: bool,
) -> HashMap<u64, Disk> {
    let mut disks = HashMap::<u64, Disk>::new();
    let mut open = |(device, free)| {
        disks.entry(device).or_default().free = free;
        device
    };
    let state = std::fs::File::open(state_dir)
        .ok()
        .and_then(measure)
        .map(&mut open);
    let roots = tree.roots().iter();
    let roots: Vec<_> = roots
        .filter_map(|(root, dir)| Some((root, open(measure(dir)?))))
        .collect();
    let mut add = |device: Option<u64>, needed, gain: Option<(u64, PathBuf)>| {
        if let Some(disk) = device.and_then(|device| disks.get_mut(&device)) {
            disk.needed = disk.needed.saturating_add(needed);
            disk.gains
                .extend(gain.filter(|(gain, _)| with_gains && *gain > 0));
        }
    };
    add(state, OVERHEAD, None);
    let blocks = |size: u64| size.next_multiple_of(4096);
    for need in needs {
        add(state, OVERHEAD_PER_STEP, None);
        let device = roots.iter().find(|(root, _)| need.path.starts_with(root));
        let device = device.map(|(_, device)| *device);
        add(device, blocks(need.restores), None);
        let Some(node) = need.destroys else { continue };
        let gain = Some((blocks(node.size), need.path));
        if device == state && node.links == 1 {
            // Its backup is a link, which takes no room and frees none.
            add(device, 0, gain);
        } else {
            add(state, blocks(node.size), gain);
        }
    }
    disks
}

/// The fewest files, largest first, without whose backups the steps fit.
pub fn to_discard<I: Iterator<Item = Need>>(
    tree: &Tree,
    state_dir: &Path,
    needs: impl Fn() -> I,
) -> Vec<PathBuf> {
    let has_room = |disk: &Disk| disk.needed.saturating_add(COMFORT) <= disk.free;
    if tally((tree, state_dir), needs(), false)
        .values()
        .all(has_room)
    {
        return Vec::new();
    }
    let disks = tally((tree, state_dir), needs(), true);
    let state = std::fs::File::open(state_dir).ok().and_then(measure);
    let state = state.map(|(device, _)| device);
    let mut discarded = Vec::new();
    for (
        device,
        Disk {
            free,
            needed,
            mut gains,
        },
    ) in disks
    {
        gains.sort_unstable_by(|one, other| other.cmp(one));
        let most = gains
            .iter()
            .fold(0u64, |sum, (gain, _)| sum.saturating_add(*gain));
        let mut short = needed.saturating_add(COMFORT).saturating_sub(free);
        if short > most {
            // The session did not fill this disk, so no more goes than has to.
            let reserve = if Some(device) == state {
                reserve::size(state_dir)
            } else {
                0
            };
            short = needed.saturating_sub(free + reserve);
        }
        for (gain, path) in gains {
            if short > 0 {
                discarded.push(path);
            }
            short = short.saturating_sub(gain);
        }
    }
    discarded
}
