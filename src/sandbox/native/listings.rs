//! What an earlier walk found in each directory, so that the next need not list it again.
//!
//! No entry can come, go or change its type without its directory's change time moving, and no
//! program can set that time. So a listing holds for as long as the directory's [`Stamp`] does.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cordon_policy::{Effect, View};
use rustix::fs::Stat;
use serde::{Deserialize, Serialize};

use crate::Plan;

const FORMAT: &[u8] = b"cordon listings 1\n";
/// How many sets of rules a workspace keeps listings for.
const SLOTS: u64 = 4;
const EROFS: u32 = 0xe0f5_e1e2;
const SQUASHFS: u32 = 0x7371_7368;

/// A directory's device, inode number and change time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp(u64, u64, i64, u32);

/// A directory's path, its stamp, and the walk's notes on its entries.
pub type Listing<'a> = (&'a [u8], Stamp, &'a [u8]);

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        let nanoseconds = stat.st_ctime_nsec as u32;
        Self(stat.st_dev, stat.st_ino, stat.st_ctime, nanoseconds)
    }

    /// Whether the file system's clock has ticked since, so that a change would show.
    pub fn is_settled(self, now: SystemTime) -> bool {
        let Self(.., seconds, nanoseconds) = self;
        let tick = Duration::from_millis(if nanoseconds == 0 { 2000 } else { 100 });
        let changed = Duration::new(seconds.max(0) as u64, nanoseconds);
        let now = now.duration_since(SystemTime::UNIX_EPOCH);
        now.is_ok_and(|now| changed + tick < now)
    }
}

/// Whether `dir` lies in an image. Its times are whatever its maker chose, so another image that is
/// mounted in its place can have the same stamps.
pub fn is_in_an_image(dir: impl AsFd) -> bool {
    rustix::fs::fstatfs(dir).is_ok_and(|found| [EROFS, SQUASHFS].contains(&(found.f_type as u32)))
}

/// Whether every change beneath `dir` is this kernel's own doing, and so shows in a change time
/// and to inotify. That is not so for a share, FUSE, `/proc` or `/sys`.
pub fn is_local(dir: impl AsFd) -> bool {
    const BCACHEFS: u32 = 0xca45_1a4e;
    const ZFS: u32 = 0x2fc1_2fc1;
    let usual = [
        libc::BTRFS_SUPER_MAGIC,
        libc::EXT4_SUPER_MAGIC,
        libc::F2FS_SUPER_MAGIC,
        libc::OVERLAYFS_SUPER_MAGIC,
        libc::TMPFS_MAGIC,
        libc::XFS_SUPER_MAGIC,
    ];
    rustix::fs::fstatfs(dir).is_ok_and(|found| {
        let kind = found.f_type as u32;
        usual.iter().any(|&magic| magic as u32 == kind)
            || [BCACHEFS, EROFS, SQUASHFS, ZFS].contains(&kind)
    })
}

/// Where listings are kept.
pub struct Shelf {
    /// Cordon's folder for the workspace, which no command can write.
    pub store: PathBuf,
    /// A hidden folder whose name is new in each run.
    pub scratch: Option<PathBuf>,
}

impl Shelf {
    pub fn of(plan: &Plan) -> Self {
        Self {
            store: plan.store.clone().into(),
            scratch: plan.scratch.clone().map(PathBuf::from),
        }
    }
}

/// The listings that were made under one set of read rules.
pub struct Listings {
    path: PathBuf,
    /// All that a listing depends on besides its directory.
    rules: Vec<u8>,
    stored: Vec<u8>,
}

impl Listings {
    pub fn load(shelf: &Shelf, view: &View) -> Option<Self> {
        let lasts = |path: &Path| !shelf.scratch.iter().any(|dir| path.starts_with(dir));
        let rules = view.files.as_added().filter(|rule| {
            matches!(rule.effect, Effect::AllowRead | Effect::DenyRead)
                && lasts(rule.pattern.base())
        });
        let rules = rules.map(|it| {
            let weight = (it.standing, it.rule.origin.layer, it.list);
            (it.effect, &it.pattern, it.is_exception, weight)
        });
        let places = view.places().iter().filter(|place| lasts(place.path()));
        let rules = postcard::to_stdvec(&(
            env!("CARGO_PKG_VERSION"),
            Vec::from_iter(rules),
            Vec::from_iter(places),
            view.files.mirrors(),
        ));
        let (rules, mut hasher) = (rules.ok()?, DefaultHasher::new());
        rules.hash(&mut hasher);
        let name = format!("listings-{}", hasher.finish() % SLOTS);
        let path = shelf.store.join(name);
        Some(Self {
            stored: std::fs::read(&path).unwrap_or_default(),
            path,
            rules,
        })
    }

    /// Empty if the file is missing, damaged, of another version or for other rules.
    pub fn by_path(&self) -> HashMap<&[u8], (Stamp, &[u8])> {
        let stored = parse(&self.stored).filter(|(rules, _)| *rules == self.rules);
        let listings = stored.map(|(_, listings)| listings).unwrap_or_default();
        let by_path = listings.into_iter();
        by_path
            .map(|(path, at, notes)| (path, (at, notes)))
            .collect()
    }

    /// A failure costs the next start only time.
    pub fn replace(&self, listings: &[Listing<'_>]) {
        if let Ok(mut bytes) = postcard::to_extend(&(&self.rules, listings), FORMAT.to_vec()) {
            bytes.extend(checksum(&bytes[FORMAT.len()..]));
            let _ = cordon_files::replace(&self.path, &bytes);
        }
    }
}

fn parse(stored: &[u8]) -> Option<(&[u8], Vec<Listing<'_>>)> {
    let (body, sum) = stored.strip_prefix(FORMAT)?.split_last_chunk()?;
    (checksum(body) == *sum).then(|| postcard::from_bytes(body).ok())?
}

/// A crash can leave holes in a file that was not synced, and a hole would lose a mask.
fn checksum(bytes: &[u8]) -> [u8; 8] {
    let mix =
        |sum: u64, word: u64| (sum.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().map(|&word| u64::from_le_bytes(word));
    let words = words.chain(rest.iter().map(|&byte| u64::from(byte)));
    words.fold(bytes.len() as u64, mix).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &[u8] = include_bytes!("../../../tests/fixtures/listings-v1");

    #[test]
    fn listings_of_version_1_open() {
        let listing: Listing<'_> = (b"/srv/project", Stamp(1, 2, 3, 4), b"/src\0\x08.env\0");
        assert_eq!(parse(SAMPLE), Some((&b"rules"[..], vec![listing])));
    }

    #[test]
    fn listings_that_are_cut_or_changed_at_any_byte_are_not_used() {
        for at in 0..SAMPLE.len() {
            let mut changed = SAMPLE.to_vec();
            changed[at] ^= 1;
            assert_eq!((parse(&changed), parse(&SAMPLE[..at])), (None, None));
        }
    }

    #[test]
    fn a_directory_that_has_only_just_changed_is_not_remembered() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_millis(100_500);
        assert!(Stamp(0, 0, 100, 1).is_settled(now));
        assert!(!Stamp(0, 0, 100, 450_000_000).is_settled(now));
        assert!(!Stamp(0, 0, 99, 0).is_settled(now));
        assert!(!Stamp(0, 0, 200, 1).is_settled(now));
    }
}
