//! Reads the managed layer, and refuses files that anyone but root could have changed.
//!
//! The directories are fixed. No flag or variable moves them.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_files::resolve_noting;
use cordon_policy::Layer;

use super::finding::{Error, Place};
use super::places::Places;
use super::source::{Document, read_if_present, unreadable};

/// Each directory, with its main file and its folder of drop-ins.
#[cfg(not(target_os = "macos"))]
pub const DIRECTORIES: [[&str; 3]; 2] = [
    [
        "/etc/claude-code",
        "managed-settings.json",
        "managed-settings.d",
    ],
    ["/etc/cordon", "policy.toml", "policy.d"],
];
#[cfg(target_os = "macos")]
pub const DIRECTORIES: [[&str; 3]; 2] = [
    [
        "/Library/Application Support/ClaudeCode",
        "managed-settings.json",
        "managed-settings.d",
    ],
    [
        "/Library/Application Support/Cordon",
        "policy.toml",
        "policy.d",
    ],
];

/// Every folder that may hold a managed file.
pub fn folders() -> Vec<PathBuf> {
    let both = |[dir, _, drop_ins]: [&str; 3]| [dir.into(), Path::new(dir).join(drop_ins)];
    DIRECTORIES.into_iter().flat_map(both).collect()
}

pub fn local_documents(places: &Places) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    for [dir, main, drop_ins] in DIRECTORIES {
        let dir = Path::new(dir);
        if !check(dir)? {
            continue;
        }
        let mut files = vec![dir.join(main)];
        files.extend(drop_ins_of(&dir.join(drop_ins))?);
        for file in files {
            if check(&file)?
                && let Some(bytes) = read_if_present(&file)?
            {
                documents.push(Document::from_file(Layer::Managed, &file, &bytes, places)?);
            }
        }
    }
    Ok(documents)
}

/// The path and content of `managed-mcp.json`, if there is one.
pub fn servers() -> Result<Option<(PathBuf, Vec<u8>)>, Error> {
    let file = Path::new(DIRECTORIES[0][0]).join("managed-mcp.json");
    match check(&file)? {
        true => Ok(read_if_present(&file)?.map(|bytes| (file, bytes))),
        false => Ok(None),
    }
}

/// The JSON and TOML files, in the order of their names. Hidden ones are editors' leavings.
fn drop_ins_of(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    if !check(dir)? {
        return Ok(Vec::new());
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).map_err(|cause| unreadable(dir, &cause))? {
        let name = entry.map_err(|cause| unreadable(dir, &cause))?.file_name();
        let lower = name.as_bytes().to_ascii_lowercase();
        if !lower.starts_with(b".") && (lower.ends_with(b".json") || lower.ends_with(b".toml")) {
            files.push(dir.join(name));
        }
    }
    files.sort();
    Ok(files)
}

/// Says whether `path` exists, and fails unless it and every directory on the way are root's alone.
pub(super) fn check(path: &Path) -> Result<bool, Error> {
    if fs::symlink_metadata(path).is_err_and(|cause| cause.kind() == ErrorKind::NotFound) {
        return Ok(false);
    }
    let mut ways = Vec::new();
    let real = resolve_noting(path, &mut |link| ways.push(link.to_owned()));
    ways.push(real.clone());
    for step in ways.iter().flat_map(|way| way.ancestors()) {
        let metadata = fs::symlink_metadata(step).map_err(|cause| unreadable(path, &cause))?;
        // In a sticky directory such as `/nix/store`, others can add entries but not replace root's.
        let is_sticky = metadata.is_dir() && metadata.mode() & 0o1000 != 0 && step != real;
        let (fault, remedy) = if !is_roots(&metadata) {
            ("does not belong to root", "chown root")
        } else if metadata.mode() & 0o022 != 0 && !metadata.is_symlink() && !is_sticky {
            ("is writable by others than root", "chmod go-w")
        } else {
            continue;
        };
        let step = step.display();
        let message = format!("managed settings are unsafe: {step} {fault} (`{remedy} {step}`)");
        return Err(Error::new(Place::whole(path.to_string_lossy()), message));
    }
    Ok(true)
}

/// In a user namespace that does not map the host's root, its files show the overflow id. They
/// count as root's if no user of the namespace can have that id.
pub fn is_roots(metadata: &Metadata) -> bool {
    let is_mapped = |line: &str| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        let uid = u64::from(metadata.uid());
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&uid))
    };
    metadata.uid() == 0
        || fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !map.lines().any(is_mapped))
}
