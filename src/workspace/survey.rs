//! Finds the repositories that came with the checkout, and those among them that run programs.
//!
//! A clone can bring a bare repository as ordinary files, and the index lists those. An archive
//! can bring anything, and only a walk would find it all, so the walk here is a short one. The
//! result is remembered until the index or the root directory changes.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cordon_policy::Rule;
use serde::{Deserialize, Serialize};

use super::git::content::{Meaning, Role};
use super::git::layout::{GitDir, dot_git_target, is_head};
use super::git::paths::{Bounds, Route, Site};
use super::protect::{GIT_CONTROL, List};
use super::state::{Node, Time};
use super::stored::{self, Format};
use super::{Doing, Error, Workspace};

pub(super) const FORMAT: Format = Format("cordon survey 1\n");

/// How many directory entries are looked at in a new workspace, and after a change.
const FIRST_WALK: usize = 5000;
const LATER_WALK: usize = 500;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Remembered {
    /// When the index and the root last changed.
    stamps: [Option<Time>; 2],
    #[serde(with = "stored::paths")]
    nested: Vec<PathBuf>,
    #[serde(with = "stored::paths")]
    pub armed: Vec<PathBuf>,
    /// The armed ones that the user has been told of.
    #[serde(with = "stored::paths")]
    told: Vec<PathBuf>,
}

#[derive(Debug, Clone, Default)]
pub struct Survey {
    /// Directories that are, or have, another git directory.
    pub nested: Vec<PathBuf>,
    pub armed: Vec<Armed>,
    file: PathBuf,
    remembered: Remembered,
}

#[derive(Debug, Clone)]
pub struct Armed {
    pub dir: PathBuf,
    pub why: String,
    /// For the `cordon.gitControl` list.
    pub protected: Vec<(PathBuf, Rule)>,
    is_embedded: bool,
}

impl Workspace {
    pub fn survey(&self, state_dir: &Path) -> Result<Survey, Error> {
        let file = self.store(state_dir).join("survey");
        let index = self.git_dir.as_ref().map(|git_dir| git_dir.join("index"));
        let stamp = |path: &PathBuf| Some(Node::new(&rustix::fs::stat(path).ok()?).changed);
        let stamps = [index.as_ref().and_then(stamp), stamp(&self.root)];
        let known: Option<Remembered> = FORMAT.read(&file).ok();
        let budget = if known.is_some() {
            LATER_WALK
        } else {
            FIRST_WALK
        };
        let mut remembered = known.unwrap_or_default();
        let is_stale = remembered.stamps != stamps;
        if is_stale {
            let mut dirs: BTreeSet<_> = remembered.nested.drain(..).collect();
            if let Some(index) = index.filter(|_| remembered.stamps[0] != stamps[0]) {
                self.in_index(&index, &mut dirs).doing("read", &index)?;
            }
            self.walk(budget, &mut dirs);
            dirs.remove(&self.root);
            let is_real = |dir: &PathBuf| fs::canonicalize(dir).is_ok_and(|real| real == *dir);
            dirs.retain(|dir| (is_embedded(dir) || dot_git_target(dir).is_some()) && is_real(dir));
            remembered.nested = dirs.into_iter().collect();
            remembered.stamps = stamps;
        }
        let suspects = if is_stale {
            &remembered.nested
        } else {
            &remembered.armed
        };
        let mut armed = Vec::new();
        for dir in suspects {
            armed.extend(
                self.armed(dir, state_dir)
                    .doing("read git's files in", dir)?,
            );
        }
        let mut survey = Survey {
            nested: remembered.nested.clone(),
            armed,
            file,
            remembered,
        };
        if is_stale {
            survey.remembered.armed = survey.armed.iter().map(|armed| armed.dir.clone()).collect();
            survey.save(&survey.remembered);
        }
        Ok(survey)
    }

    fn in_index(&self, index: &Path, dirs: &mut BTreeSet<PathBuf>) -> io::Result<()> {
        // A split index has most of its entries in a file beside it.
        let beside = fs::read_dir(index.with_file_name(""))
            .into_iter()
            .flatten()
            .flatten();
        let shared =
            beside.filter(|entry| entry.file_name().as_bytes().starts_with(b"sharedindex."));
        for file in shared.map(|entry| entry.path()).chain([index.to_owned()]) {
            let names = self.host.index(&file)?.unwrap_or_default().repositories;
            dirs.extend(
                names
                    .iter()
                    .map(|name| self.root.join(OsStr::from_bytes(name))),
            );
        }
        // A crafted index can name anything. A path with `..` is dropped later, as not real.
        dirs.retain(|dir| dir.starts_with(&self.root));
        Ok(())
    }

    fn walk(&self, mut budget: usize, dirs: &mut BTreeSet<PathBuf>) {
        let mut queue = VecDeque::from([self.root.clone()]);
        while let Some(dir) = queue.pop_front().filter(|_| budget > 0) {
            // Opening a directory costs about as much as reading ten entries.
            budget = budget.saturating_sub(10);
            for entry in fs::read_dir(&dir)
                .into_iter()
                .flatten()
                .flatten()
                .take(budget)
            {
                budget -= 1;
                let name = entry.file_name();
                if name == ".git" || name == "HEAD" {
                    dirs.insert(dir.clone());
                } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    queue.push_back(entry.path());
                }
            }
        }
    }

    fn armed(&self, dir: &Path, state_dir: &Path) -> io::Result<Option<Armed>> {
        let embedded = is_embedded(dir).then(|| (dir.to_owned(), true));
        let own = dot_git_target(dir).map(|git_dir| (git_dir, false));
        for (git_dir, is_embedded) in embedded.into_iter().chain(own) {
            if GitDir::assume(&git_dir).is_ok_and(|git| Some(git.common) == self.common_dir) {
                continue;
            }
            let mut list = List::new(&self.host, dir);
            let git = list.repository(&git_dir)?;
            let unreadable = list.unreadable.take().map(|(file, why)| {
                format!(
                    "{}: {why}",
                    cordon_text::printable(file.file_name().unwrap_or_default())
                )
            });
            let why = match list.danger.take().or(unreadable) {
                None => self.stray_work_tree(&git, state_dir)?,
                why => why,
            };
            let Some(why) = why else { continue };
            let mut protected = list.into_rules();
            if is_embedded || !dir.join(".git").is_dir() {
                let path = if is_embedded {
                    dir.to_owned()
                } else {
                    dir.join(".git")
                };
                protected.push((path, Rule::built_in(GIT_CONTROL, "")));
            }
            // A stranger's configuration must not get to say what else is unwritable.
            protected.retain(|(path, _)| {
                path.starts_with(dir) || path.starts_with(&git.common) && git.common != self.root
            });
            for (_, rule) in &mut protected {
                rule.text = "a repository within the workspace that runs programs".to_owned();
            }
            let dir = dir.to_owned();
            return Ok(Some(Armed {
                dir,
                why,
                protected,
                is_embedded,
            }));
        }
        Ok(None)
    }

    /// Says so if a checkout in this repository would write where no submodule's does.
    fn stray_work_tree(&self, git: &GitDir, state_dir: &Path) -> io::Result<Option<String>> {
        let trees = std::slice::from_ref(&self.root);
        let bounds = Bounds {
            trees,
            state_dir,
            home: &self.host.home,
        };
        let site = Site {
            holder: &git.common,
            git_dir: &git.path,
            base: &git.path,
        };
        let files = self.host.config([git.common.join("config")])?;
        let mut lines = files.iter().flat_map(|(_, lines)| lines);
        Ok(lines.find_map(|line| match &line.meaning {
            Meaning::Path(role @ Role::WorkTree { .. }, path) => {
                let fault = bounds
                    .follow(*role, path, site, &mut Route::default())
                    .err()?;
                Some(format!("{} {fault}", line.text))
            }
            _ => None,
        }))
    }
}

impl Survey {
    /// The armed repositories to tell the user of now. One with a `.git` is most often the user's
    /// own, and is named once. An embedded one is named every time.
    pub fn to_report(&self) -> Vec<&Armed> {
        let is_new = |armed: &Armed| !self.remembered.told.contains(&armed.dir);
        if self.armed.iter().any(is_new) {
            let armed: Vec<_> = self.armed.iter().map(|armed| armed.dir.clone()).collect();
            let (stamps, nested) = (self.remembered.stamps, self.nested.clone());
            self.save(&Remembered {
                stamps,
                nested,
                told: armed.clone(),
                armed,
            });
        }
        self.armed
            .iter()
            .filter(|armed| armed.is_embedded || is_new(armed))
            .collect()
    }

    /// If this fails, the next start merely looks again.
    fn save(&self, remembered: &Remembered) {
        let store = self.file.parent().unwrap_or(&self.file);
        let _ = stored::make_dir(store).and_then(|()| FORMAT.write(&self.file, remembered));
    }
}

/// Git tracks no empty directories, so `objects` and `refs` may be yet to come.
fn is_embedded(dir: &Path) -> bool {
    is_head(&dir.join("HEAD")) && (dir.join("config").is_file() || dir.join("commondir").is_file())
}
