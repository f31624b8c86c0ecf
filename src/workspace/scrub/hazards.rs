//! Finds what would make git run something, or write elsewhere, in one repository as it now is.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cordon_files::{resolve, resolve_noting};

use crate::git::content::{Line, Mark, Meaning, Role, STRAY_COMMON_DIR, Source};
use crate::git::keys::Danger;
use crate::git::layout::{GitDir, is_missing};
use crate::git::names::{self, SERVER_HOOKS, Syntax, in_dot_git};
use crate::git::paths::{Bounds, Route, Site};
use crate::git::{HostGit, Inspected};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Git would run it, or do as it says.
    Armed,
    /// A line that is only not on the allow list.
    Unlisted,
    /// A program among the hooks that git itself does not run.
    Idle,
    /// A path that leads where it must not. A relative one does so from here, and perhaps not from
    /// where the file was before.
    Path { is_relative: bool },
    /// An address of another repository, which runs programs for its clients.
    Server,
}

#[derive(Debug)]
pub struct Hazard {
    /// As git would spell it, which may be through symbolic links.
    pub file: PathBuf,
    /// The real paths that may be to blame: the links on the way to the file, and then the file.
    pub way: Vec<PathBuf>,
    /// `None` where the file is a danger as a whole.
    pub line: Option<Mark>,
    /// The links and pointer files that take the path in that line to where it leads.
    pub turns: Vec<PathBuf>,
    pub kind: Kind,
    pub why: String,
}

impl Hazard {
    pub fn new(file: &Path, kind: Kind, why: impl Into<String>) -> Self {
        let mut way = Vec::new();
        let real = resolve_noting(file, &mut |link| way.push(link.to_owned()));
        way.push(real);
        let (file, why) = (file.to_owned(), why.into());
        Self {
            file,
            way,
            line: None,
            turns: Vec::new(),
            kind,
            why,
        }
    }
}

/// What holds for every repository that one scrub inspects.
pub struct Surroundings<'a> {
    pub host: &'a HostGit,
    pub bounds: Bounds<'a>,
    /// The workspace's own git directories.
    pub own: &'a [PathBuf],
    /// The relative paths in the user's own configuration, which applies in each repository.
    pub user_sources: Vec<(Source, PathBuf)>,
}

#[derive(Default)]
pub struct Findings {
    pub hazards: Vec<Hazard>,
    /// Where a change could make one of the repository's paths lead elsewhere.
    pub steps: Vec<PathBuf>,
    /// The working trees that the repository names as its own.
    pub work_trees: Vec<PathBuf>,
}

struct Search<'a> {
    around: &'a Surroundings<'a>,
    git: &'a GitDir,
    /// Where git runs hooks: the working tree or, without one, the git directory.
    base: &'a Path,
    visited: HashSet<PathBuf>,
    found: Findings,
}

/// Fails only if there is no parser.
pub fn find(git: &GitDir, base: &Path, around: &Surroundings<'_>) -> io::Result<Findings> {
    let mut search = Search {
        around,
        git,
        base,
        visited: HashSet::new(),
        found: Findings::default(),
    };
    if git.common != git.path {
        if !git.is_linked() {
            let mut pointer =
                Hazard::new(&git.path.join("commondir"), Kind::Armed, STRAY_COMMON_DIR);
            pointer.way.truncate(1);
            search.found.hazards.push(pointer);
        }
        search.directory(&git.common)?;
    }
    search.directory(&git.path)?;
    for (source, path) in &around.user_sources {
        search.source(*source, path);
    }
    if base != git.path {
        search.submodules()?;
        if around.own.contains(&git.common) {
            search.usual_remotes()?;
        }
    }
    Ok(search.found)
}

impl Search<'_> {
    fn add(&mut self, file: &Path, kind: Kind, why: impl Into<String>) {
        self.found.hazards.push(Hazard::new(file, kind, why));
    }

    fn directory(&mut self, dir: &Path) -> io::Result<()> {
        let host = self.around.host;
        for (name, syntax) in names::control_files() {
            let file = dir.join(name);
            if fs::symlink_metadata(&file).is_err_and(|error| is_missing(&error)) {
                continue;
            }
            let files = match syntax {
                Syntax::Config => host.config([file])?,
                _ => vec![(file.clone(), host.inspect(*syntax, &file)?)],
            };
            for (file, lines) in &files {
                self.link(file);
                self.lines(dir, file, lines)?;
                for (source, path) in host.sources(lines) {
                    self.source(source, &path);
                }
            }
        }
        self.hooks(&dir.join("hooks"));
        Ok(())
    }

    /// Git takes little from this file, but `git submodule update` does clone what it names.
    fn submodules(&mut self) -> io::Result<()> {
        let file = self.base.join(".gitmodules");
        let mut lines = self.around.host.inspect(Syntax::Config, &file)?;
        lines.retain(|line| matches!(line.meaning, Meaning::Path(Role::Origin, _)));
        self.lines(&self.git.path, &file, &lines)
    }

    /// People type these names out of habit. If no such remote is set, git takes the name for a path.
    fn usual_remotes(&mut self) -> io::Result<()> {
        // The workspace is looked at in any case.
        let watched = self.found.steps.len();
        for name in ["origin", "upstream"] {
            if let Some((kind, fault, turns)) =
                self.path(&self.git.path, Role::Remote, name.as_ref())?
            {
                let (file, why) = (
                    self.git.common.join("config"),
                    format!("the name {name} {fault}"),
                );
                self.found.hazards.push(Hazard {
                    file,
                    way: Vec::new(),
                    line: None,
                    turns,
                    kind,
                    why,
                });
            }
        }
        self.found.steps.truncate(watched);
        Ok(())
    }

    fn lines(&mut self, holder: &Path, file: &Path, lines: &[Line]) -> io::Result<()> {
        let mut way = None;
        for line in lines {
            let (kind, why, turns) = match &line.meaning {
                Meaning::Danger(Danger::Unknown) => (Kind::Unlisted, line.text.clone(), Vec::new()),
                Meaning::Danger(_) => (Kind::Armed, line.text.clone(), Vec::new()),
                Meaning::Path(role, path) => match self.path(holder, *role, path)? {
                    Some((kind, fault, turns)) => (kind, format!("{} {fault}", line.text), turns),
                    None => continue,
                },
                Meaning::Source(..) | Meaning::Bare | Meaning::ObjectFormat { .. } => continue,
            };
            let way = way
                .get_or_insert_with(|| Hazard::new(file, kind, "").way)
                .clone();
            let (file, line) = (file.to_owned(), Some(line.mark));
            self.found.hazards.push(Hazard {
                file,
                way,
                line,
                turns,
                kind,
                why,
            });
        }
        Ok(())
    }

    /// What is wrong with a path, and the turns that it took.
    fn path(
        &mut self,
        holder: &Path,
        role: Role,
        path: &OsStr,
    ) -> io::Result<Option<(Kind, &'static str, Vec<PathBuf>)>> {
        let Surroundings { bounds, own, .. } = self.around;
        let site = Site {
            holder,
            git_dir: &self.git.path,
            base: self.base,
        };
        let mut route = Route::default();
        let followed = bounds.follow(role, path, site, &mut route);
        self.found.steps.append(&mut route.steps);
        self.found.work_trees.extend(route.work_tree);
        if let Err(fault) = followed {
            let is_relative = !matches!(path.as_encoded_bytes(), [b'/' | b'~', ..]);
            return Ok(Some((Kind::Path { is_relative }, fault, route.turns)));
        }
        for dir in route.repositories.iter().filter(|_| role != Role::Origin) {
            let server = GitDir::assume(dir).unwrap_or_else(|_| GitDir::alone(dir));
            // A clone of one of the user's repositories is meant to push there.
            let matters = bounds.holds(dir) && !in_dot_git(dir)
                || own.contains(&self.git.common) && role != Role::Alternate;
            if matters
                && server.common != self.git.common
                && !own.contains(&server.common)
                && self.serves_programs(&server)?
            {
                let fault = "leads to a repository that would run programs";
                return Ok(Some((Kind::Server, fault, route.turns)));
            }
        }
        Ok(None)
    }

    /// Whether a fetch from `git` or a push to it runs something. A bare repository may have come
    /// with a stranger's checkout, so in one every key that names a program counts.
    fn serves_programs(&self, git: &GitDir) -> io::Result<bool> {
        let host = self.around.host;
        let files: Vec<Inspected> =
            host.config([git.common.join("config"), git.path.join("config.worktree")])?;
        let mut hooks = vec![git.common.join("hooks")];
        for (_, lines) in &files {
            let is_armed = |line: &Line| matches!(line.meaning, Meaning::Danger(danger) if danger != Danger::Unknown);
            if !in_dot_git(&git.common) && lines.iter().any(is_armed) {
                return Ok(true);
            }
            let named = host
                .sources(lines)
                .filter(|(source, _)| *source == Source::Hooks);
            hooks.extend(named.map(|(_, dir)| git.path.join(dir)));
        }
        Ok(hooks
            .iter()
            .any(|dir| SERVER_HOOKS.iter().any(|hook| is_program(&dir.join(hook)))))
    }

    /// Through a link, a later command could arm the repository without touching it.
    fn link(&mut self, path: &Path) {
        let is_link = |node: fs::Metadata| node.is_symlink() || node.is_file() && node.nlink() > 1;
        if fs::symlink_metadata(path).is_ok_and(is_link) {
            let why = "it is a link, so what git reads there could be changed from elsewhere";
            let mut hazard = Hazard::new(path, Kind::Armed, why);
            hazard.way.truncate((hazard.way.len() - 1).max(1));
            self.found.hazards.push(hazard);
        }
    }

    fn source(&mut self, source: Source, path: &Path) {
        let path = self.base.join(path);
        match source {
            Source::Hooks => self.hooks(&path),
            Source::Monitor if path.exists() => {
                self.add(&path, Kind::Armed, "core.fsmonitor names it")
            }
            _ => {}
        }
    }

    fn hooks(&mut self, dir: &Path) {
        const WHY: &str = "git would run it as a hook";
        let real = resolve(dir);
        let holds_other_files = self.base.starts_with(&real);
        if !self.visited.insert(real) {
            return;
        }
        self.link(dir);
        // Husky runs the scripts one level up through a shell, whatever their modes.
        let husky = dir.ends_with(".husky/_");
        let listing = match fs::read_dir(dir) {
            Ok(listing) => listing,
            Err(error) if is_missing(&error) => return,
            Err(error) => {
                return self.add(dir, Kind::Armed, format!("it cannot be inspected: {error}"));
            }
        };
        for entry in listing.flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            if !names::is_hook(&name) {
                continue;
            }
            if names::hooks().any(|hook| name.eq_ignore_ascii_case(hook)) {
                self.link(&path);
                if is_program(&path) {
                    self.add(&path, Kind::Armed, WHY);
                }
                if husky && dir.with_file_name(&name).exists() {
                    self.add(&dir.with_file_name(&name), Kind::Armed, WHY);
                }
            } else if !holds_other_files && (husky || is_program(&path)) {
                self.add(&path, Kind::Idle, "it is a program among git's hooks");
            }
        }
    }
}

fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|node| node.is_file() && node.mode() & 0o111 != 0)
}
