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
    let mut real = PathBuf::new();
    // The kernel gives up after as many.
    walk(&mut real, path, &mut 40, passed);
    real
}
