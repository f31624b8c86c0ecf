//! Where a path that one of git's files names may lead.
//!
//! The scrub vets every repository in the writable trees, and a command cannot change those outside.
//! That leaves Cordon's own folders, such as the cache, which a command can write and nothing vets.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use cordon_files::read_regular;

use super::content::Role;
use super::layout::{GitDir, MAX_POINTER, dot_git_target, is_head, is_missing, pointer_target};
use super::names::in_dot_git;

/// What holds for every path of one session. All are real paths.
#[derive(Debug, Clone, Copy)]
pub struct Bounds<'a> {
    /// Where the command may write.
    pub trees: &'a [PathBuf],
    pub state_dir: &'a Path,
    pub home: &'a Path,
}

/// Where git is when it follows a path.
#[derive(Debug, Clone, Copy)]
pub struct Site<'a> {
    /// The directory that holds the file which names the path.
    pub holder: &'a Path,
    pub git_dir: &'a Path,
    /// Git's current directory: the working tree or, without one, the git directory.
    pub base: &'a Path,
}

/// What was met on the way.
#[derive(Debug, Default)]
pub struct Route {
    /// The links and pointer files that chose it.
    pub turns: Vec<PathBuf>,
    /// Each place at which a change could make it lead elsewhere.
    pub steps: Vec<PathBuf>,
    /// The git directories in which git would run.
    pub repositories: Vec<PathBuf>,
    pub work_tree: Option<PathBuf>,
}

/// Completes a sentence about the path.
pub type Fault = &'static str;

const UNVETTED: Fault = "leads into Cordon's own folders, where a command can plant a repository";
const UNCLEAR: Fault = "leads where Cordon cannot follow";
const ELSEWHERE: Fault = "sends git elsewhere";

impl Bounds<'_> {
    pub fn holds(&self, path: &Path) -> bool {
        self.trees.iter().any(|tree| path.starts_with(tree))
    }

    pub fn follow(
        &self,
        role: Role,
        path: &OsStr,
        site: Site<'_>,
        route: &mut Route,
    ) -> Result<(), Fault> {
        let path = Path::new(path);
        match role {
            Role::Remote | Role::PushOnly | Role::Origin => {
                let path = match path.strip_prefix("~") {
                    Ok(rest) => self.home.join(rest),
                    Err(_) => site.base.join(path),
                };
                self.address(&path, route)?;
                // A confined push there would fail, so only the user's own push could be meant.
                let is_outside = route.repositories.iter().any(|dir| !self.holds(dir));
                require(role != Role::PushOnly || !is_outside)
            }
            Role::Alternate => {
                let objects = self.walk(&site.holder.join("objects").join(path), route)?;
                let repository = objects.parent().filter(|_| objects.ends_with("objects"));
                repository.map_or(Ok(()), |dir| self.check_git_dir(dir))?;
                let repository = repository.filter(|dir| GitDir::open(dir).is_some());
                route.repositories.extend(repository.map(Path::to_owned));
                // Only in a repository are the alternates that it has in its turn vetted.
                let further = self.walk(&objects.join("info/alternates"), route)?;
                let is_vetted = repository.is_some() || !self.holds(&further) || !further.exists();
                route.turns.extend((!is_vetted).then_some(further));
                require(is_vetted)
            }
            // Git sets it for a submodule, whose tree lies within its superproject's.
            Role::WorkTree { is_shared } => {
                let git_dir = if is_shared { site.git_dir } else { site.holder };
                let tree = self.walk(&git_dir.join(path), route)?;
                let is_module = git_dir.iter().any(|name| name == "modules") && in_dot_git(git_dir);
                let is_apart = !in_dot_git(&tree) && !git_dir.starts_with(&tree);
                require(is_module && is_apart && self.holds(&tree))?;
                route.work_tree = Some(tree);
                Ok(())
            }
            // `git worktree repair` would put a `.git` into whatever folder this names.
            Role::Backlink => {
                let pointer = site.holder.join(path);
                let tree = pointer.parent().filter(|_| pointer.ends_with(".git"));
                let tree = self.walk(tree.unwrap_or(&pointer), route)?;
                let names_back = dot_git_target(&tree).is_some_and(|dir| dir == site.holder);
                require(names_back || self.holds(&tree) || !tree.exists())?;
                route.work_tree = names_back.then_some(tree);
                Ok(())
            }
            Role::File => {
                let start = path.as_os_str().as_encoded_bytes();
                let is_expanded = matches!(start, [b'~', ..] | [b':' | b'%', b'(', ..]);
                let file = self.walk(&site.base.join(path), route)?;
                let is_in_git = site.base != site.git_dir && in_dot_git(&file);
                require(!is_expanded && self.holds(&file) && !is_in_git)
            }
        }
    }

    /// Tries each name that git tries for a local address. A file there is a pointer.
    fn address(&self, path: &Path, route: &mut Route) -> Result<(), Fault> {
        let text = path.as_os_str().as_encoded_bytes();
        let slashes = text.iter().rev().take_while(|byte| **byte == b'/').count();
        let stem = &text[..(text.len() - slashes).max(1)];
        for suffix in ["/.git", "", ".git/.git", ".git"] {
            let name = [stem, suffix.as_bytes()].concat();
            let name = Path::new(OsStr::from_bytes(&name));
            let mut end = self.walk(name, route)?;
            if end.is_file() {
                route.turns.push(end.clone());
                match read_regular(&end, MAX_POINTER)
                    .as_deref()
                    .map(pointer_target)
                {
                    Ok(Some(target)) => {
                        end = self.walk(&name.with_file_name("").join(target), route)?
                    }
                    Err(error)
                        if error.kind() == io::ErrorKind::PermissionDenied && self.holds(&end) =>
                    {
                        return Err(UNCLEAR);
                    }
                    _ => continue,
                }
            }
            self.check_git_dir(&end)?;
            if is_head(&end.join("HEAD")) && !route.repositories.contains(&end) {
                route.repositories.push(end);
            }
        }
        Ok(())
    }

    /// Git writes files called `HEAD` among references and their logs, and folders of any name. So
    /// there the user's own git could complete a repository that the scrub had taken for none.
    pub fn check_git_dir(&self, dir: &Path) -> Result<(), Fault> {
        let is = |dir: &Path, name: &str| {
            dir.file_name()
                .is_some_and(|own| own.eq_ignore_ascii_case(name))
        };
        let is_module = |dir: &Path| {
            dir.parent()
                .is_some_and(|dir| is(dir, "modules") || is(dir, "worktrees"))
        };
        let mut dirs = dir
            .ancestors()
            .take_while(|dir| dir.parent().is_some_and(|dir| self.holds(dir)));
        match dirs.any(|above| {
            (is(above, "refs") || above == dir && is(dir, "logs")) && !is_module(above)
        }) {
            true => Err("leads among git's references or their logs"),
            false => Ok(()),
        }
    }

    /// The real path that the absolute `path` has, or will have once its missing parts are made.
    pub fn walk(&self, path: &Path, route: &mut Route) -> Result<PathBuf, Fault> {
        let identity = |node: &fs::Metadata| (node.dev(), node.ino());
        let state = fs::metadata(self.state_dir)
            .ok()
            .map(|node| identity(&node));
        let (mut real, mut rest) = (PathBuf::new(), path.to_owned());
        // The kernel gives up after as many links.
        'links: for _ in 0..=40 {
            let mut names = rest.components();
            while let Some(name) = names.next() {
                match name {
                    Component::CurDir => continue,
                    Component::ParentDir => {
                        real.pop();
                        continue;
                    }
                    name => real.push(name),
                }
                route.steps.push(real.clone());
                let node = fs::symlink_metadata(&real);
                // Another mount or another spelling may lead there too.
                if real == self.state_dir
                    || node
                        .as_ref()
                        .is_ok_and(|node| Some(identity(node)) == state)
                {
                    return Err(UNVETTED);
                }
                match node {
                    // Its links lead elsewhere for git than they do here.
                    _ if real.starts_with("/proc") => return Err(UNCLEAR),
                    Ok(node) if node.is_symlink() => {
                        route.turns.push(real.clone());
                        rest = fs::read_link(&real)
                            .map_err(|_| UNCLEAR)?
                            .join(names.as_path());
                        real.pop();
                        continue 'links;
                    }
                    Err(error) if !is_missing(&error) && self.holds(&real) => return Err(UNCLEAR),
                    _ => {}
                }
            }
            return Ok(real);
        }
        Err(UNCLEAR)
    }
}

fn require(condition: bool) -> Result<(), Fault> {
    if condition { Ok(()) } else { Err(ELSEWHERE) }
}
