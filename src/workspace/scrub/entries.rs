//! Holds the entries of one git directory to [`classify`]'s table.

use std::fs::{self, FileTimes, Permissions};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use cordon_files::replace_at;
use rustix::fs::FileType;

use crate::git::names::{Class, Syntax, classify, in_dot_git, is_dot_git};
use crate::git::{HostGit, content};
use crate::state::Node;
use crate::tree::{CHANGE, LIST, MAX_PATH, Tree, copy, open_file_at};

pub enum Fault {
    /// It must go, for this reason.
    Refused(String),
    /// It is not in the table.
    Unknown,
    /// It has another name, and git would write to both.
    Shared,
}

/// Whether nothing but git's own files has a place in `git_dir`. A bare repository may share its
/// folder with anything.
pub fn is_gits_alone(git_dir: &Path) -> bool {
    let is_inner =
        |dir: &Path| (dir.ends_with("modules") || dir.ends_with("worktrees")) && in_dot_git(dir);
    is_dot_git(git_dir) || git_dir.ancestors().any(is_inner)
}

/// What is wrong with `node`, which stands at `path`. The hooks and the files of
/// [`control_files`](crate::git::names::control_files) are for `hazards` to read.
pub fn fault(
    git_dir: &Path,
    path: &Path,
    node: &Node,
    tree: &mut Tree,
    host: &HostGit,
) -> io::Result<Option<Fault>> {
    let refused = |why: &str| Ok(Some(Fault::Refused(why.to_owned())));
    let name = path.strip_prefix(git_dir).unwrap_or(path);
    let class = classify(name);
    match (class, node.kind()) {
        (Class::Unknown, kind) if kind == FileType::Symlink || is_gits_alone(git_dir) => {
            return Ok(Some(Fault::Unknown));
        }
        (Class::Unknown, _) | (_, FileType::Directory | FileType::Socket) => return Ok(None),
        (_, FileType::RegularFile) => {}
        (_, FileType::Symlink) => {
            return refused("it is a link, and git would read or write through it");
        }
        _ => return refused("it is a special file, on which git would hang"),
    }
    match class {
        Class::Refused if !name.starts_with("hooks") => {
            return refused("git takes orders from it, in a form that is not vetted");
        }
        Class::Vetted(syntax @ (Syntax::Ref | Syntax::Index)) => {
            let mut lines = if syntax == Syntax::Ref {
                // Its first word is all that counts, and takes no parser.
                let mut start = Vec::new();
                tree.open_file(path)?.take(4096).read_to_end(&mut start)?;
                content::inspect(syntax, &start)
            } else {
                host.inspect(syntax, path)?
            };
            if let Some(line) = lines.pop() {
                return refused(&line.text);
            }
        }
        _ => {}
    }
    let may_be_shared = matches!(class, Class::Object | Class::Nested);
    Ok((node.links > 1 && !may_be_shared).then_some(Fault::Shared))
}

/// All that git could come to use in `git_dir`, but for its objects, with parents first.
pub fn walk(git_dir: &Path, tree: &mut Tree) -> Vec<PathBuf> {
    let (mut all, mut waiting) = (Vec::new(), vec![git_dir.to_owned()]);
    while let Some(dir) = waiting.pop() {
        // That opens up a directory whose mode shuts its owner out.
        let listing = tree.dir(&dir, LIST).and_then(|_| fs::read_dir(&dir));
        for entry in listing.into_iter().flatten().flatten() {
            let (path, kind) = (entry.path(), entry.file_type().ok());
            let class = classify(path.strip_prefix(git_dir).unwrap_or(&path));
            let is_file = kind.is_some_and(|kind| kind.is_file());
            if class == Class::Unknown && !is_gits_alone(git_dir)
                || is_file && matches!(class, Class::Object | Class::Nested)
            {
                continue;
            }
            if kind.is_some_and(|kind| kind.is_dir())
                && class != Class::Unknown
                && path.as_os_str().len() <= MAX_PATH
            {
                waiting.push(path.clone());
            }
            all.push(path);
        }
    }
    all
}

/// Gives `path` a copy of its own.
pub fn unshare(path: &Path, tree: &mut Tree) -> io::Result<()> {
    let (dir, name) = tree.parent(path, CHANGE)?;
    let mut shared = open_file_at(dir.as_fd(), name)?;
    let node = shared.metadata()?;
    replace_at(dir.as_fd(), name, |file| {
        copy(&mut shared, file)?;
        file.set_times(FileTimes::new().set_modified(node.modified()?))?;
        file.set_permissions(Permissions::from_mode(node.mode() & 0o777))
    })?;
    Ok(())
}
