//! Finds the repositories that came with the checkout, and those among them that run programs.
//!
//! A clone can bring a bare repository as ordinary files, and the index lists those. An archive
//! can bring anything, and only a walk would find it all, so the walk here is a short one. The
//! result is remembered until the index or the root directory changes.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_files::{open_regular, read_regular};
use cordon_policy::Rule;
use serde::{Deserialize, Serialize};

use super::Workspace;
use super::git::config::MAX_SIZE;
use super::git::keys::{Danger, Place};
use super::git::layout::{GitDir, dot_git_target, is_head};
use super::git::{content, index};
use super::protect::{KEY, List};
use super::state::{Node, Time};
use super::stored::{self, Format};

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
    pub fn survey(&self, state_dir: &Path, home: &Path) -> Survey {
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
                self.in_index(&index, &mut dirs);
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
        let armed: Vec<_> = suspects
            .iter()
            .filter_map(|dir| self.armed(dir, home))
            .collect();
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
        survey
    }

    fn in_index(&self, index: &Path, dirs: &mut BTreeSet<PathBuf>) {
        let Ok(index) = open_regular(index) else {
            return;
        };
        index::scan(index, |name, mode| {
            if let Some(dir) = name
                .strip_suffix(b"/HEAD")
                .or((mode == index::GITLINK).then_some(name))
            {
                dirs.insert(self.root.join(OsStr::from_bytes(dir)));
            }
        });
        // A crafted index can name anything. A path with `..` is dropped later, as not real.
        dirs.retain(|dir| dir.starts_with(&self.root));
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

    fn armed(&self, dir: &Path, home: &Path) -> Option<Armed> {
        let inspect = |git_dir: &Path, is_embedded: bool| {
            let git = GitDir::assume(git_dir)
                .filter(|git| Some(&git.common) != self.common_dir.as_ref())?;
            let place = Place {
                git_dir: &git.path,
                trees: std::slice::from_ref(&self.root),
            };
            let files = [git.common.join("config"), git.path.join("config.worktree")];
            let texts = files
                .iter()
                .filter_map(|file| read_regular(file, MAX_SIZE).ok());
            let mut risks = texts.flat_map(|text| content::in_config(&text, place));
            let why = risks.find(|risk| risk.danger != Danger::Unknown)?.why;
            let mut list = List::new(home, dir);
            list.repository(&git);
            let mut protected = list.into_rules();
            if is_embedded || !dir.join(".git").is_dir() {
                let path = if is_embedded {
                    dir.to_owned()
                } else {
                    dir.join(".git")
                };
                protected.push((path, Rule::built_in(KEY, "")));
            }
            // A stranger's configuration must not get to say what else is unwritable.
            protected.retain(|(path, _)| {
                path.starts_with(dir) || path.starts_with(&git.common) && git.common != self.root
            });
            for (_, rule) in &mut protected {
                rule.text = "a repository within the workspace that runs programs".to_owned();
            }
            Some(Armed {
                dir: dir.to_owned(),
                why,
                protected,
                is_embedded,
            })
        };
        let embedded = is_embedded(dir).then(|| inspect(dir, true)).flatten();
        embedded.or_else(|| inspect(&dot_git_target(dir)?, false))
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
