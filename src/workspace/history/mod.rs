//! Finished sessions, and how long they are remembered.

mod join;
mod outcome;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

pub use outcome::{Change, Content, Outcome};

use super::state;
use super::stored::{self, Format};
use super::tree::Tree;
use super::{Doing, Error};
use join::{Version, is_part, version, whole};
use outcome::open_backup;

const FORMAT: Format = Format("cordon outcome 1\n");
const OUTCOME: &str = "outcome";

/// A workspace keeps this many sessions, for this many seconds, in this many bytes. The latest is
/// subject to the age alone.
pub const MAX_SESSIONS: usize = 50;
pub const MAX_AGE: i64 = 14 * DAY;
pub const MAX_BYTES: u64 = 2 << 30;

const DAY: i64 = 24 * 60 * 60;
const PRUNE_SECONDS: u64 = 10;

/// A session in the history.
pub struct Past {
    dir: PathBuf,
    /// In a session of several parts, the folder that has each kept file.
    backups: HashMap<Version, PathBuf>,
    pub outcome: Outcome,
}

impl Past {
    /// The content that `change` had before, from wherever it is now.
    pub fn old_content(&self, tree: &mut Tree, change: &Change) -> io::Result<File> {
        let gone = || io::Error::other("its old content is gone");
        let old = change.before.as_ref().ok_or_else(gone)?;
        let file = match &change.content {
            Content::Saved => open_backup(
                self.backups.get(&version(old)).unwrap_or(&self.dir),
                old.inode,
            )?,
            Content::At(path) if self.is_as_left(tree, path) => tree.open_file(path)?,
            _ => return Err(gone()),
        };
        if file.metadata()?.len() == old.size {
            Ok(file)
        } else {
            Err(gone())
        }
    }

    /// Whether `path` is as the session left it.
    pub fn is_as_left(&self, tree: &mut Tree, path: &Path) -> bool {
        let change = self.outcome.change_at(path);
        change.is_some_and(|change| {
            let now = tree.state(path);
            !change.doubtful
                && (now.is_ok_and(|now| state::look_alike(&now, &change.after))
                    || self.outcome.is_only_refreshed(tree, change))
        })
    }

    pub fn tree(&self) -> Tree {
        Tree::open(&self.outcome.header.trees)
    }
}

/// One workspace's finished sessions. A folder's name is its session's end, its size and its name.
pub struct History {
    dir: PathBuf,
}

struct Filed {
    dir: PathBuf,
    ended: i64,
    size: u64,
    session: String,
}

impl History {
    pub fn new(store: &Path) -> Self {
        Self {
            dir: store.join("history"),
        }
    }

    /// Moves a session's folder into the history, and forgets what is past the retention.
    pub(super) fn file(&self, dir: &Path, outcome: &Outcome) -> Result<(), Error> {
        FORMAT.write(&dir.join(OUTCOME), outcome)?;
        stored::make_dir(&self.dir)?;
        let backups = outcome
            .changes
            .iter()
            .filter(|change| change.content == Content::Saved);
        let size: u64 = backups
            .filter_map(|change| Some(change.before.as_ref()?.size))
            .sum();
        // The fine clock, since two sessions can end within one tick of the coarse one.
        let now = jiff::Timestamp::now();
        let (seconds, nanos) = if outcome.crashed {
            outcome.ended
        } else {
            (now.as_second(), now.subsec_nanosecond() as u32)
        };
        let filed = self.dir.join(format!(
            "{seconds:012}.{nanos:09}_{size}_{}",
            outcome.header.session
        ));
        fs::rename(dir, &filed).doing("create", &filed)?;
        let _ = fs::remove_file(filed.join("journal"));
        if is_time_to_prune() {
            self.prune();
            self.prune_others();
        }
        Ok(())
    }

    /// Newest first.
    fn filed(&self) -> Result<Vec<Filed>, Error> {
        let parse = |dir: PathBuf| {
            let name = dir.file_name()?.to_str()?;
            let (ended, rest) = name.split_once('_')?;
            let (size, session) = rest.split_once('_')?;
            let ended = ended.split_once('.')?.0.parse().ok()?;
            Some(Filed {
                ended,
                size: size.parse().ok()?,
                session: session.to_owned(),
                dir,
            })
        };
        Ok(stored::entries(&self.dir)?
            .into_iter()
            .rev()
            .filter_map(parse)
            .collect())
    }

    /// Each session's parts, the latest session and part first.
    fn grouped(&self) -> Result<Vec<Vec<Filed>>, Error> {
        let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
        for filed in self.filed()? {
            let at = *places
                .entry(whole(&filed.session).to_owned())
                .or_insert(groups.len());
            groups.resize_with(groups.len().max(at + 1), Vec::new);
            groups[at].push(filed);
        }
        Ok(groups)
    }

    fn prune(&self) {
        let (now, mut total) = (state::now().0, 0u64);
        for (rank, parts) in self.grouped().unwrap_or_default().iter().enumerate() {
            total = parts
                .iter()
                .fold(total, |sum, part| sum.saturating_add(part.size));
            if now - parts[0].ended > MAX_AGE
                || rank >= MAX_SESSIONS
                || rank > 0 && total > MAX_BYTES
            {
                for part in parts {
                    // With the outcome gone first, no half-emptied folder is ever offered.
                    let _ = fs::remove_file(part.dir.join(OUTCOME));
                    let _ = fs::remove_dir_all(&part.dir);
                }
            }
        }
    }

    /// Once a day, for the sake of workspaces in which nothing runs any more.
    fn prune_others(&self) {
        let Some(stores) = self.dir.ancestors().nth(2) else {
            return;
        };
        let stamp = stores.join("pruned");
        let age = fs::metadata(&stamp)
            .and_then(|stamp| stamp.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age.is_none_or(|age| age.as_secs() > DAY as u64) && File::create(&stamp).is_ok() {
            for store in stored::entries(stores).unwrap_or_default() {
                Self::new(&store).prune();
            }
        }
    }

    /// Newest first, each read when it is reached.
    pub fn sessions(&self) -> Result<impl Iterator<Item = Result<Past, Error>>, Error> {
        Ok(self.grouped()?.into_iter().filter_map(read))
    }

    /// The name of every session, and of every command of a live one.
    pub fn names(&self) -> Result<Vec<String>, Error> {
        Ok(self
            .filed()?
            .into_iter()
            .map(|filed| filed.session)
            .collect())
    }

    /// These commands of a live session as one, unless together they have changed nothing.
    pub fn joined(&self, names: &HashSet<String>) -> Result<Option<Past>, Error> {
        let mut parts = self.filed()?;
        parts.retain(|part| names.contains(&part.session));
        read(parts).transpose()
    }

    /// The latest session, or the one whose name starts or ends with `name`. With `.N` after it,
    /// that command of a live session alone.
    pub fn find(&self, name: Option<&str>) -> Result<Option<Past>, Error> {
        let Some(name) = name else {
            return self.sessions()?.next().transpose();
        };
        let (stem, suffix) = name.split_at(whole(name).len());
        let is_named = |part: &Filed| {
            let session = whole(&part.session);
            (session.starts_with(stem) || session.ends_with(stem)) && part.session.ends_with(suffix)
        };
        let named = |parts: Vec<Filed>| read(parts.into_iter().filter(is_named).collect());
        let mut found = self.grouped()?.into_iter().filter_map(named);
        match (found.next(), found.next()) {
            (Some(past), None) => past.map(Some),
            (None, _) => Err(Error::NoSession(name.to_owned())),
            _ => Err(Error::Ambiguous(name.to_owned())),
        }
    }

    /// Keeps other undos out for as long as the result lives.
    pub fn lock(&self) -> Result<File, Error> {
        stored::make_dir(&self.dir)?;
        let lock = File::open(&self.dir).doing("open", &self.dir)?;
        lock.lock().doing("lock", &self.dir)?;
        Ok(lock)
    }
}

/// A live session's history grows with each command, so its commands do not all list it.
fn is_time_to_prune() -> bool {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let now = state::now().0;
    let is_due = |last: i64| (now.abs_diff(last) >= PRUNE_SECONDS).then_some(now);
    LAST.fetch_update(Relaxed, Relaxed, is_due).is_ok()
}

/// `parts` are the latest first.
fn read(parts: Vec<Filed>) -> Option<Result<Past, Error>> {
    let parts = parts
        .into_iter()
        .rev()
        .filter(|part| part.dir.join(OUTCOME).exists());
    let read = |Filed { dir, .. }| {
        let outcome = FORMAT.read(&dir.join(OUTCOME))?;
        Ok(Past {
            outcome,
            dir,
            backups: HashMap::new(),
        })
    };
    let all: Result<Vec<_>, Error> = parts.map(read).collect();
    let one = |mut all: Vec<Past>| match is_part(&all.first()?.outcome.header.session) {
        true => Some(join::join(all)).filter(|past| !past.outcome.is_empty()),
        false => all.pop(),
    };
    all.map(one).transpose()
}
