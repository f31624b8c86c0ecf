//! Finds the files that the mount table shows at more than one path.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use cordon_broker::Inode;
use cordon_policy::{FileRules, Mirror};
use rustix::io::Errno;

use super::locate;

/// A line of `mountinfo`: the folder `root` of a file system is shown at `point`.
struct Attachment {
    root: PathBuf,
    point: PathBuf,
}

/// Every mirror that carries one of the denies in `files`.
pub fn find(files: &FileRules) -> std::io::Result<Vec<Mirror>> {
    let mut table = Vec::with_capacity(16 << 10);
    std::fs::File::open("/proc/self/mountinfo")?.read_to_end(&mut table)?;
    let mut mirrors = Vec::new();
    for mounts in by_file_system(&table).values() {
        for (wide, narrow) in mounts
            .iter()
            .flat_map(|wide| mounts.iter().map(move |narrow| (wide, narrow)))
        {
            let Ok(rest) = narrow.root.strip_prefix(&wide.root) else {
                continue;
            };
            let part: PathBuf = wide.point.iter().chain(rest).collect();
            if part == narrow.point {
                continue;
            }
            let both = [
                files.mirror(&part, &wide.point, &narrow.point),
                files.mirror(&narrow.point, &narrow.point, &part),
            ];
            for mirror in both.into_iter().flatten() {
                if !mirrors.contains(&mirror) && !is_covered(&mirror) {
                    mirrors.push(mirror);
                }
            }
        }
    }
    Ok(mirrors)
}

/// Whether a later mount lies over one of the two ends. One that cannot be looked at may not be.
fn is_covered(mirror: &Mirror) -> bool {
    let inode = |path: &Path| Ok(Inode::of(&rustix::fs::fstat(locate(path)?)?));
    match (inode(mirror.original()), inode(mirror.path())) {
        (Ok(original), Ok(image)) => original != image,
        (Err(Errno::NOENT), _) | (_, Err(Errno::NOENT)) => true,
        _ => false,
    }
}

/// See `proc_pid_mountinfo(5)`.
fn by_file_system(table: &[u8]) -> HashMap<&[u8], Vec<Attachment>> {
    let mut devices = HashMap::<_, Vec<_>>::new();
    for line in table.split_str("\n") {
        let mut fields = line.split_str(" ").skip(2);
        if let (Some(device), Some(root), Some(point)) =
            (fields.next(), fields.next(), fields.next())
        {
            let (root, point) = (unescape(root), unescape(point));
            devices
                .entry(device)
                .or_default()
                .push(Attachment { root, point });
        }
    }
    devices
}

/// The backslash comes last, so that what it uncovers is not read as an escape.
fn unescape(field: &[u8]) -> PathBuf {
    let escapes = [
        (r"\040", " "),
        (r"\011", "\t"),
        (r"\012", "\n"),
        (r"\134", r"\"),
    ];
    let mut path = field.to_vec();
    if field.contains(&b'\\') {
        for (escape, byte) in escapes {
            path = path.replace(escape, byte);
        }
    }
    OsString::from_vec(path).into()
}
