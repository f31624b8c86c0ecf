//! Work on layers that no sandbox is writing to. A command made their content, so no symlink is
//! followed. What fails is passed over, since the worst outcome is another download.
//!
//! The kernel's `overlayfs.rst` describes the whiteouts and the two attributes.

use std::ffi::OsStr;
use std::fs::{self, Metadata, Permissions};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// On a folder that hides the one beneath it.
const OPAQUE: &str = "user.overlay.opaque";
/// On a folder that continues the one beneath it.
const ORIGIN: &str = "user.overlay.origin";

/// The endings of an SQLite database's files, which are sound only together.
const DATABASE: [&str; 4] = ["-wal", "-shm", "-journal", ""];

/// In order of name.
pub fn entries(dir: &Path) -> Vec<PathBuf> {
    let listing = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut paths: Vec<_> = listing.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn remove(path: &Path) {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => crate::removal::remove(path),
        _ => drop(fs::remove_file(path)),
    }
}

/// Where the user has changed or removed something in `real` since `private` got its own version,
/// drops that version. Only folders that both have are entered. Says whether anything is left.
///
/// Unless the layer `is_alone`, what `real` lacks may be another layer's.
pub fn refresh(private: &Path, real: &Path, is_alone: bool) -> bool {
    let mut is_used = false;
    let listing: Vec<_> = fs::read_dir(private)
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    let listing = listing
        .into_iter()
        .filter_map(|entry| Some((entry.file_name(), entry.file_type().ok()?)));
    for (name, kind) in listing.collect::<Vec<_>>() {
        if kind.is_dir() && is_part_of_a_hash(&name) {
            is_used = true;
            continue;
        }
        let (own, users) = (private.join(&name), real.join(&name));
        let is_outdated = match fs::symlink_metadata(&users) {
            Err(error) => {
                is_alone
                    && error.kind() == ErrorKind::NotFound
                    && (kind.is_char_device() || kind.is_dir() && has(&own, ORIGIN))
            }
            Ok(found) if kind.is_dir() && found.is_dir() && !has(&own, OPAQUE) => {
                refresh(&own, &users, is_alone);
                false
            }
            Ok(_) => {
                let born =
                    fs::symlink_metadata(&own).map(|own| own.created().unwrap_or(changed(&own)));
                let found = with_companions(&users)
                    .into_iter()
                    .flat_map(fs::symlink_metadata);
                let last_change = found.map(|found| changed(&found)).max();
                born.is_ok_and(|born| last_change > Some(born))
            }
        };
        match is_outdated {
            true if kind.is_char_device() && !users.exists() => remove(&own),
            true => with_companions(&own).iter().for_each(|file| remove(file)),
            false => is_used = true,
        }
    }
    is_used
}

/// Stores spread their files over such folders by the thousand, and there a name decides the content.
fn is_part_of_a_hash(name: &OsStr) -> bool {
    name.len() == 2 && name.as_bytes().iter().all(u8::is_ascii_hexdigit) && name != "db"
}

fn with_companions(path: &Path) -> Vec<PathBuf> {
    let text = path.as_os_str().as_bytes();
    let stem = (DATABASE.iter()).find_map(|ending| text.strip_suffix(ending.as_bytes()));
    match stem.filter(|stem| !stem.ends_with(b"/") && !stem.ends_with(b".") && !path.is_dir()) {
        Some(stem) => (DATABASE.iter())
            .map(|ending| OsStr::from_bytes(&[stem, ending.as_bytes()].concat()).into())
            .collect(),
        None => vec![path.to_owned()],
    }
}

/// Moves `from` into `to`. Both stand for the host's `real`. Of two files, the later one stays.
pub fn merge(from: &Path, to: &Path, real: &Path) {
    let Ok(new) = fs::symlink_metadata(from) else {
        return;
    };
    let (old, is_on_the_host) = (fs::symlink_metadata(to), real.symlink_metadata().is_ok());
    // A folder has to be writable to be emptied, and to be moved.
    let open_up = |dir: &Path| drop(fs::set_permissions(dir, Permissions::from_mode(0o700)));
    if new.is_dir() {
        open_up(from);
    }
    match old {
        Ok(old) if old.is_dir() && new.is_dir() && !has(from, OPAQUE) => {
            open_up(to);
            if !is_on_the_host {
                let _ = rustix::fs::lremovexattr(to, ORIGIN);
            }
            for entry in entries(from) {
                let name = entry.file_name().unwrap_or_default();
                merge(&entry, &to.join(name), &real.join(name));
            }
        }
        Ok(old) if !old.is_dir() && !new.is_dir() && changed(&old) > changed(&new) => return,
        _ => {
            remove(to);
            let hides_nothing = new.file_type().is_char_device() && !is_on_the_host;
            if hides_nothing || fs::rename(from, to).is_err() {
                return;
            }
        }
    }
    if new.is_dir() {
        let _ = fs::set_permissions(to, new.permissions());
    }
}

fn has(dir: &Path, attribute: &str) -> bool {
    rustix::fs::lgetxattr(dir, attribute, &mut [0u8; 0][..]).is_ok()
}

/// Unlike the time of modification, no program can set it.
fn changed(file: &Metadata) -> SystemTime {
    let seconds = file.ctime().try_into().unwrap_or(0);
    SystemTime::UNIX_EPOCH + Duration::new(seconds, file.ctime_nsec() as u32)
}
