//! Follows symbolic links in rules' paths, looking at each name once however many rules share it.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_files::resolve_noting;
use rustc_hash::FxHashMap;

/// Where a path really leads, and the links on the way.
#[derive(Debug)]
pub struct Detour {
    pub real: PathBuf,
    pub links: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Found {
    Plain,
    Missing,
    Link,
}

#[derive(Debug, Default)]
pub struct Links {
    directories: FxHashMap<OsString, Found>,
}

impl Links {
    /// Nothing if `path`, which is absolute and free of dots, passes no link.
    pub fn detour(&mut self, path: &Path) -> Option<Detour> {
        let known = self.directories.get(path.as_os_str()).copied();
        (known.unwrap_or_else(|| self.look(path)) == Found::Link).then(|| {
            let mut links = Vec::new();
            let real = resolve_noting(path, &mut |link| links.push(link.to_owned()));
            Detour { real, links }
        })
    }

    fn look(&mut self, path: &Path) -> Found {
        // The kernel takes no longer path, and this bounds the recursion.
        if path.as_os_str().as_bytes().len() >= 4096 {
            return Found::Missing;
        }
        let Some(parent) = path.parent() else {
            return Found::Plain;
        };
        let above = match self.directories.get(parent.as_os_str()) {
            Some(&found) => found,
            None => {
                let found = self.look(parent);
                self.directories.insert(parent.into(), found);
                found
            }
        };
        if above != Found::Plain {
            return above;
        }
        match fs::read_link(path) {
            Ok(_) => Found::Link,
            Err(cause) if cause.kind() == ErrorKind::InvalidInput => Found::Plain,
            Err(_) => Found::Missing,
        }
    }
}
