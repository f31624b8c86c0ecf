//! A draft's folder, `drafts/NAME` in its workspace's store.
//!
//! | Entry | Holds |
//! |---|---|
//! | `header` | Which checkout it was made on |
//! | `0`, `1` | The layers of each tree: the workspace, and a git directory outside it |
//! | `bases`, `saved` | What its changes started from |
//! | `applied` | What the parts that have been applied replaced |
//! | `running` | When a run began whose bases have yet to be noted |

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use cordon_text::printable;
use rustix::fs::XattrFlags;
use serde::{Deserialize, Serialize};

use super::bases::Run;
use super::contents::{self, Contents};
use super::references;
use crate::state::{self, Time};
use crate::stored::{self, Format};
use crate::tree::Tree;
use crate::{Doing, Error, Workspace, reserve};

/// The folders of one tree's overlay, and the one on which it is first mounted.
pub const UPPER: &str = "upper";
pub const WORK: &str = "work";
pub const STAGE: &str = "mount";

const ALL: &str = "drafts";
const HEADER: (&str, Format) = ("header", Format("cordon draft 1\n"));
const RUNNING: (&str, Format) = ("running", Format("cordon draft run 1\n"));
const LONGEST_NAME: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(
        "\"{}\" cannot name a draft: use at most {} letters, digits, `-`, `_` and `.`, as in a branch's name",
        printable(.0), LONGEST_NAME
    )]
    BadName(String),
    #[error("draft {0} is in use by another command: wait for that to end, or use another draft")]
    InUse(String),
    #[error("this workspace has no draft {0}; `cordon draft list --all` lists them")]
    Missing(String),
    #[error(
        "draft {} was made on {}, which has been moved or deleted. The draft is kept: put the checkout back, or run `cordon draft drop {}`",
        .0, printable(.1), .0
    )]
    Stranded(String, PathBuf),
    #[error(
        "the checkout has been replaced since draft {0} was made on it. The draft is kept: put the old one back, or run `cordon draft apply --new-checkout {0}`"
    )]
    Replaced(String),
    #[error(
        "the checkout's git directory has moved since draft {0} was made. The draft is kept: put that back, or drop the draft"
    )]
    Rearranged(String),
    #[error(
        "a draft cannot cover {}, which holds Cordon's own state: start in a project's folder",
        printable(.0)
    )]
    HoldsState(PathBuf),
    #[error("draft {} changes nothing at {}", .0, printable(.1))]
    Untouched(String, PathBuf),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Header {
    #[serde(with = "stored::path")]
    pub root: PathBuf,
    #[serde(with = "stored::paths")]
    pub trees: Vec<PathBuf>,
    identity: Identity,
    pub created: Time,
}

/// Tells a folder from a later one of the same name: its inode's number, and its time of birth.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Identity(u64, Option<Time>);

impl Identity {
    fn of(dir: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(dir)?;
        let born = metadata.created().ok();
        let born = born.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let born = born.map(|age| (age.as_secs() as i64, age.subsec_nanos()));
        Ok(Self(metadata.ino(), born))
    }
}

impl Header {
    /// Whether the folder that the draft was made on is still at its path.
    pub fn has_its_checkout(&self) -> bool {
        Identity::of(&self.root).is_ok_and(|now| now == self.identity)
    }
}

/// A draft, which need not exist.
#[derive(Debug, Clone)]
pub struct Draft {
    pub name: String,
    pub dir: PathBuf,
}

/// The sole use of a draft.
pub struct Claim {
    pub draft: Draft,
    pub header: Header,
    _lock: File,
}

impl Draft {
    pub fn named(name: &str, workspace: &Workspace, state_dir: &Path) -> Result<Self, Error> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let is_valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(is_plain)
            && name.len() <= LONGEST_NAME
            && !(name.contains("..") || name.ends_with('.') || name.ends_with(".lock"))
            && name != "HEAD";
        if !is_valid {
            return Err(Problem::BadName(name.to_owned()).into());
        }
        Ok(Self {
            name: name.to_owned(),
            dir: workspace.store(state_dir).join(ALL).join(name),
        })
    }

    /// The drafts in one workspace's `store`, in order of name.
    pub fn all_in(store: &Path) -> Result<Vec<Self>, Error> {
        let draft = |dir: PathBuf| {
            let name = dir.file_name()?.to_str()?.to_owned();
            let is_whole = !name.starts_with('.') && dir.join(HEADER.0).exists();
            is_whole.then_some(Self { name, dir })
        };
        let dirs = stored::entries(&store.join(ALL))?;
        Ok(dirs.into_iter().filter_map(draft).collect())
    }

    /// The drafts of every workspace.
    pub fn all(state_dir: &Path) -> Result<Vec<Self>, Error> {
        let stores = stored::entries(&state_dir.join("workspaces"))?;
        // The history keeps a file among them.
        let stores = stores.iter().filter(|store| store.is_dir());
        let all: Result<Vec<_>, _> = stores.map(|store| Self::all_in(store)).collect();
        Ok(all?.concat())
    }

    pub fn header(&self) -> Result<Header, Error> {
        HEADER.1.read(&self.dir.join(HEADER.0))
    }

    pub fn exists(&self) -> bool {
        self.dir.join(HEADER.0).exists()
    }

    pub fn is_in_use(&self) -> bool {
        let is_locked = || File::open(&self.dir).is_ok_and(|dir| dir.try_lock_shared().is_err());
        self.dir.join(RUNNING.0).exists() && is_locked()
    }

    /// Other workspaces' drafts of this name whose checkouts are gone.
    pub fn stranded_namesakes(&self) -> Vec<(Self, Header)> {
        let stores = stored::entries(&self.state_dir().join("workspaces"));
        let namesake = |store: PathBuf| {
            let (name, dir) = (self.name.clone(), store.join(ALL).join(&self.name));
            let other = Self { name, dir };
            let header = other.header().ok()?;
            (other.dir != self.dir && !header.has_its_checkout()).then_some((other, header))
        };
        stores.into_iter().flatten().filter_map(namesake).collect()
    }

    fn state_dir(&self) -> &Path {
        crate::state_dir_of(self.dir.ancestors().nth(2).unwrap_or(&self.dir))
    }

    /// Each tree that a draft of `workspace` covers, with the folder of its layers.
    pub fn layers(&self, workspace: &Workspace) -> Vec<(OsString, OsString)> {
        let layer = |(number, tree): (usize, PathBuf)| (tree.into(), self.layer(number).into());
        trees(workspace)
            .into_iter()
            .enumerate()
            .map(layer)
            .collect()
    }

    fn layer(&self, number: usize) -> PathBuf {
        self.dir.join(number.to_string())
    }

    /// The real path that `path` has for a command in this draft.
    pub fn resolver(&self, workspace: &Workspace) -> impl Fn(&Path) -> PathBuf + use<> {
        let uppers = self.uppers(&trees(workspace));
        move |path| contents::resolve(&uppers, path)
    }

    /// Each of `trees`, with its upper layer.
    fn uppers(&self, trees: &[PathBuf]) -> Vec<(PathBuf, PathBuf)> {
        let upper = |(number, tree): (_, &PathBuf)| (tree.clone(), self.layer(number).join(UPPER));
        trees.iter().enumerate().map(upper).collect()
    }

    /// Takes the draft for a run, and makes it if it is new. [`Claim::settle`] ends the run.
    pub fn begin_run(&self, workspace: &Workspace) -> Result<Claim, Error> {
        let trees = trees(workspace);
        if let Some(tree) = trees.iter().find(|tree| self.dir.starts_with(tree)) {
            return Err(Problem::HoldsState(tree.clone()).into());
        }
        let identity = Identity::of(&workspace.root).doing("inspect", &workspace.root)?;
        if !self.exists() {
            let mut stranded = self.stranded_namesakes().into_iter();
            if let Some((_, old)) = stranded.find(|(_, old)| old.identity == identity) {
                return Err(Problem::Stranded(self.name.clone(), old.root).into());
            }
            stored::make_dir(&self.dir)?;
        }
        let lock = self.lock()?;
        if !self.exists() {
            self.create(Header {
                root: workspace.root.clone(),
                trees,
                identity,
                created: state::now(),
            })?;
        }
        let claim = self.claim_with(lock, workspace)?;
        claim.require_its_checkout()?;
        claim.settle()?;
        let run = Run {
            started: state::precise_now(),
            commit: references::head_commit(workspace),
        };
        RUNNING.1.write(&self.dir.join(RUNNING.0), &run)?;
        Ok(claim)
    }

    /// Takes a draft that exists.
    pub fn claim(&self, workspace: &Workspace) -> Result<Claim, Error> {
        if !self.exists() {
            let name = self.name.clone();
            return Err(match self.stranded_namesakes().pop() {
                Some((_, header)) => Problem::Stranded(name, header.root).into(),
                None => Problem::Missing(name).into(),
            });
        }
        self.claim_with(self.lock()?, workspace)
    }

    fn claim_with(&self, lock: File, workspace: &Workspace) -> Result<Claim, Error> {
        let header = self.header()?;
        if header.trees != trees(workspace) {
            return Err(Problem::Rearranged(self.name.clone()).into());
        }
        Ok(Claim {
            draft: self.clone(),
            header,
            _lock: lock,
        })
    }

    fn lock(&self) -> Result<File, Error> {
        let lock = File::open(&self.dir).doing("open", &self.dir)?;
        let inode = |metadata: io::Result<fs::Metadata>| metadata.map(|it| it.ino()).ok();
        // It may have been dropped since it was opened.
        if lock.try_lock().is_err() || inode(lock.metadata()) != inode(self.dir.metadata()) {
            return Err(Problem::InUse(self.name.clone()).into());
        }
        // The sandbox of a supervisor that was killed holds this until it has followed.
        if let Ok(mounted) = File::open(self.layer(0)) {
            mounted.lock().doing("lock", &self.dir)?;
        }
        Ok(lock)
    }

    /// The header comes last, so a draft that has one is whole.
    fn create(&self, header: Header) -> Result<(), Error> {
        for (number, tree) in header.trees.iter().enumerate() {
            let layer = self.layer(number);
            for name in [UPPER, WORK, STAGE] {
                stored::make_dir(&layer.join(name))?;
            }
            // Without these the kernel mounts all the same, and fails in the middle of a run.
            let marked = rustix::fs::setxattr(&layer, "user.cordon", b"", XattrFlags::empty());
            marked.doing("keep a draft, which needs extended attributes, in", &layer)?;
            let mode = fs::metadata(tree).doing("inspect", tree)?.permissions();
            fs::set_permissions(layer.join(UPPER), mode).doing("create", &layer)?;
        }
        HEADER.1.write(&self.dir.join(HEADER.0), &header)
    }

    /// Removes the draft. It needs neither its checkout nor room on the disk.
    pub fn discard(&self) -> Result<(), Error> {
        let _lock = self.lock()?;
        self.remove()
    }

    fn remove(&self) -> Result<(), Error> {
        // A kill must not leave half a draft, which an apply would take for a whole one.
        let all = self.dir.parent().unwrap_or(&self.dir);
        let doomed = all.join(format!(".{}", stored::random_name()));
        let rename = || fs::rename(&self.dir, &doomed).doing("remove", &self.dir);
        reserve::with_room(self.state_dir(), rename)?;
        // Those that a kill has left go too.
        for other in stored::entries(all)?
            .iter()
            .filter(|other| **other != doomed)
        {
            let name = other.file_name().unwrap_or_default().as_encoded_bytes();
            if name.starts_with(b".") && File::open(other).is_ok_and(|it| it.try_lock().is_ok()) {
                let _ = remove_tree(other);
            }
        }
        remove_tree(&doomed).doing("remove", &doomed)
    }
}

impl Claim {
    pub fn require_its_checkout(&self) -> Result<(), Error> {
        match self.header.has_its_checkout() {
            true => Ok(()),
            false => Err(Problem::Replaced(self.draft.name.clone()).into()),
        }
    }

    /// Notes the bases of what the last run changed, unless that has been done. Says whether that
    /// run has left anything in the draft.
    pub fn settle(&self) -> Result<bool, Error> {
        let running = self.draft.dir.join(RUNNING.0);
        if !running.exists() {
            return Ok(false);
        }
        let run: Run = RUNNING.1.read(&running)?;
        let is_used = reserve::with_room(self.draft.state_dir(), || self.open()?.settle(&run))?;
        fs::remove_file(&running).doing("remove", &running)?;
        Ok(is_used)
    }

    pub fn contents(&self) -> Result<Contents, Error> {
        self.settle()?;
        self.open()
    }

    /// The contents as the last run that has ended left them.
    pub fn open(&self) -> Result<Contents, Error> {
        Contents::open(&self.draft.dir, self.draft.uppers(&self.header.trees))
    }

    /// Keeps other applies out of the workspace while the result is held.
    pub fn take_turn(&self) -> Result<File, Error> {
        let all = self.draft.dir.parent().unwrap_or(&self.draft.dir);
        let turn = File::open(all).and_then(|turn| turn.lock().map(|()| turn));
        turn.doing("lock", all)
    }

    pub fn discard(self) -> Result<(), Error> {
        self.draft.remove()
    }
}

/// The outermost of the workspace's trees. People keep linked worktrees in a bare repository.
fn trees(workspace: &Workspace) -> Vec<PathBuf> {
    let all = workspace.writable();
    let is_outermost = |tree: &&PathBuf| !all.iter().any(|it| it != *tree && tree.starts_with(it));
    all.iter().filter(is_outermost).cloned().collect()
}

/// The kernel and commands leave folders that their owner cannot empty.
fn remove_tree(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    let mut tree = Tree::open(&folders);
    while let Some(folder) = folders.pop() {
        tree.chmod(&folder, 0o700)?;
        let inner = tree.list(&folder)?.into_iter().filter(|it| it.is_dir);
        folders.extend(inner.map(|child| folder.join(child.name)));
    }
    fs::remove_dir_all(top)
}
