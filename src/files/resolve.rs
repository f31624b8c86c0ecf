//! Real paths, also of files that do not exist yet.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// The real path that `path` has, or will have once its missing parts are made.
pub fn resolve(path: &Path) -> PathBuf {
    resolve_noting(path, &mut |_| ())
}

/// As [`resolve`], and tells `passed` of each symbolic link on the way.
pub fn resolve_noting(path: &Path, passed: &mut dyn FnMut(&Path)) -> PathBuf {
    fn walk(real: &mut PathBuf, path: &Path, links: &mut u32, passed: &mut dyn FnMut(&Path)) {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(real.pop()),
                Component::RootDir => real.push(component),
                other => {
                    real.push(other);
                    if *links > 0
                        && let Ok(target) = fs::read_link(&*real)
                    {
                        *links -= 1;
                        passed(real);
                        real.pop();
                        walk(real, &target, links, passed);
                    }
                }
            }
        }
    }
    if has_no_link(path) {
        return path.components().collect();
    }
    let mut real = PathBuf::new();
    // The kernel gives up after as many.
    walk(&mut real, path, &mut 40, passed);
    real
}

/// Whether one call shows that `path` is real: it meets no link before it ends, or is missing.
#[cfg(target_os = "linux")]
fn has_no_link(path: &Path) -> bool {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let open = || openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    path.is_absolute()
        && !path.components().any(|part| part == Component::ParentDir)
        && matches!(open(), Ok(_) | Err(rustix::io::Errno::NOENT))
}

#[cfg(not(target_os = "linux"))]
fn has_no_link(_: &Path) -> bool {
    false
}
