//! Finished sessions, and how long they are remembered.

mod changes;
mod contents;
mod format;
mod ignored;
mod join;
mod observe;
mod outcome;
mod past;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

pub use changes::{Change, Changes, Content};
pub(crate) use observe::{End, back_up, observe};
pub(crate) use outcome::UNDO_PREFIX;
pub use outcome::{Outcome, whole};
pub use past::{Condition, Past};

use super::journal::record::JOURNAL;
use super::state::{self, Time};
use super::stored::{self, Format};
use super::{Doing, Error};
use join::Part;
use outcome::is_part;

const OUTCOME: &str = "outcome";

/// In an undo's folder: the names of the parts that it takes back.
const UNDO_FORMAT: Format = Format("cordon undo 1\n");
/// That file's name until all is done, and from then on.
const UNDOING: &str = "undoing";
const UNDONE: &str = "undone";
/// Marks a session that is filed only for the ignored code that it changed.
const CODE_ONLY: &str = "code-only";

/// A workspace keeps this many sessions, for this many seconds, in this many bytes. The latest is
/// subject to the age alone. Each [`Class`] is counted apart, so that none evicts another.
pub const MAX_SESSIONS: usize = 50;
pub const MAX_AGE: i64 = 14 * DAY;
pub const MAX_BYTES: u64 = 2 << 30;

const DAY: i64 = 24 * 60 * 60;
const PRUNE_SECONDS: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Class {
    Work,
    Undo,
    CodeOnly,
}

fn class(dir: &Path) -> Class {
    let has = |name| dir.join(name).exists();
    if has(UNDOING) || has(UNDONE) {
        Class::Undo
    } else if has(CODE_ONLY) {
        Class::CodeOnly
    } else {
        Class::Work
    }
}

/// Marks the running session in `dir` as an undo of `past`.
pub(crate) fn begin_undo(dir: &Path, past: &Past) -> Result<(), Error> {
    UNDO_FORMAT.write(&dir.join(UNDOING), &past.parts)
}

pub(crate) fn complete_undo(dir: &Path) -> Result<(), Error> {
    fs::rename(dir.join(UNDOING), dir.join(UNDONE)).doing("complete", dir)
}

pub(crate) fn is_undo(dir: &Path) -> bool {
    class(dir) == Class::Undo
}

/// One workspace's finished sessions. A folder's name is its session's end, its size and its name.
pub struct History {
    dir: PathBuf,
}

#[derive(Clone)]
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

    /// Moves a session's folder into the history, and forgets what is past the retention. Says
    /// whether the session was worth that.
    pub(super) fn file(&self, dir: &Path, outcome: &Outcome) -> Result<bool, Error> {
        if !is_undo(dir) && !outcome.is_work() {
            if outcome.notes.code_trees.is_empty() {
                return Ok(false);
            }
            File::create(dir.join(CODE_ONLY)).doing("write", dir)?;
        }
        format::write(&dir.join(OUTCOME), outcome)?;
        stored::make_dir(&self.dir)?;
        let backups = outcome
            .changes
            .iter()
            .filter(|change| change.content == Content::Saved);
        let size: u64 = backups
            .filter_map(|change| Some(change.before.as_ref()?.size))
            .sum();
        // The fine clock, since two sessions can end within one tick of the coarse one.
        let (seconds, nanos) = if outcome.crashed {
            outcome.ended.min(state::precise_now())
        } else {
            state::precise_now()
        };
        let filed = self.dir.join(format!(
            "{seconds:012}.{nanos:09}_{size}_{}",
            outcome.header.session
        ));
        fs::rename(dir, &filed).doing("create", &filed)?;
        let _ = fs::remove_file(filed.join(JOURNAL));
        if is_time_to_prune() {
            self.prune();
            self.prune_others();
        }
        Ok(true)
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
        let (now, mut counts) = (state::now().0, HashMap::<_, (usize, u64)>::new());
        for parts in self.grouped().unwrap_or_default() {
            let class = parts.iter().map(|part| class(&part.dir)).min();
            let (count, total) = counts.entry(class).or_default();
            *count += 1;
            *total = parts
                .iter()
                .fold(*total, |sum, part| sum.saturating_add(part.size));
            if now - parts[0].ended > MAX_AGE
                || *count > MAX_SESSIONS
                || *count > 1 && *total > MAX_BYTES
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

    /// What `cordon undo` takes back: as [`Self::find`], but with no name it passes over sessions
    /// that only changed ignored code. An undo that was interrupted is taken up again.
    pub fn to_undo(&self, name: Option<&str>) -> Result<Option<Past>, Error> {
        let groups = self.grouped()?;
        let target = |attempts: &[Filed]| {
            UNDO_FORMAT
                .read::<Vec<String>>(&attempts[0].dir.join(UNDOING))
                .ok()
        };
        let resume = |attempts: &[Filed], names: Vec<String>| {
            let parts = groups
                .iter()
                .flatten()
                .filter(|part| names.contains(&part.session));
            let parts: Vec<_> = attempts.iter().chain(parts).cloned().collect();
            let past = load(parts)?.map(|past| Past {
                parts: names,
                interrupted: Some(format!(
                    "{}.{}",
                    whole(&attempts[0].session),
                    attempts.len()
                )),
                ..past
            });
            Ok(past)
        };
        // A live session's own undo is a part of that session, and goes with it.
        let is_undo = |parts: &[Filed]| parts.iter().all(|part| is_undo(&part.dir));
        if name.is_none() {
            for parts in &groups {
                if let Some(names) = target(parts).filter(|_| is_undo(parts)) {
                    return resume(parts, names);
                } else if let Some(past) =
                    load(parts.clone())?.filter(|past| past.outcome.has_changes())
                {
                    return Ok(Some(past));
                }
            }
            return Ok(None);
        }
        let past = self.find(name)?;
        let is_of_it = |names: &Vec<String>| past.as_ref().is_some_and(|past| past.parts == *names);
        let mut undos = groups.iter().filter(|parts| is_undo(parts));
        match undos.find_map(|parts| Some((parts, target(parts).filter(is_of_it)?))) {
            Some((attempts, names)) => resume(attempts, names),
            None => Ok(past),
        }
    }

    /// The sessions and parts that were running at some time between these two, but for the names
    /// that are `known`.
    pub(crate) fn during<F: Fn(&str) -> bool>(
        &self,
        from: Time,
        to: Time,
        known: F,
    ) -> impl Iterator<Item = Outcome> + use<F> {
        let filed = self.filed().unwrap_or_default().into_iter();
        let filed = filed.filter(move |part| part.ended >= from.0 && !known(&part.session));
        let outcomes = filed.filter_map(|part| read_outcome(&part.dir).ok());
        outcomes.filter(move |other| other.ended > from && other.header.started < to)
    }

    /// Keeps other undos out for as long as the result lives. `waiting` is called if one is at work.
    pub fn lock(&self, waiting: impl FnOnce()) -> Result<Option<File>, Error> {
        let lock = match File::open(&self.dir) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            lock => lock.doing("open", &self.dir)?,
        };
        if lock.try_lock().is_err() {
            waiting();
            lock.lock().doing("lock", &self.dir)?;
        }
        Ok(Some(lock))
    }
}

/// A live session's history grows with each command, so its commands do not all list it.
fn is_time_to_prune() -> bool {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let now = state::now().0;
    let is_due = |last: i64| (now.abs_diff(last) >= PRUNE_SECONDS).then_some(now);
    LAST.fetch_update(Relaxed, Relaxed, is_due).is_ok()
}

fn read_outcome(dir: &Path) -> Result<Outcome, Error> {
    let mut outcome = format::read(&dir.join(OUTCOME))?;
    outcome.notes.has_held = crate::held::were_changed_by(dir);
    Ok(outcome)
}

/// As [`load`], for a session that is worth showing.
fn read(parts: Vec<Filed>) -> Option<Result<Past, Error>> {
    let is_listed = |past: &Past| past.outcome.is_listed();
    load(parts).map(|past| past.filter(is_listed)).transpose()
}

/// `filed` are the latest first.
fn load(filed: Vec<Filed>) -> Result<Option<Past>, Error> {
    let filed = filed.into_iter().rev();
    let part = |Filed { dir, .. }| {
        let (outcome, is_undo) = (read_outcome(&dir)?, is_undo(&dir));
        Ok(Part {
            dir,
            outcome,
            is_undo,
        })
    };
    let parts = filed
        .filter(|part| part.dir.join(OUTCOME).exists())
        .map(part);
    let mut parts: Vec<Part> = parts.collect::<Result<_, Error>>()?;
    let names: Vec<_> = parts
        .iter()
        .map(|part| part.outcome.header.session.clone())
        .collect();
    let Some(dir) = parts.first().map(|part| part.dir.clone()) else {
        return Ok(None);
    };
    let (outcome, backups) = match &names[..] {
        [name] if !is_part(name) => (parts.remove(0).outcome, Default::default()),
        _ => join::join(parts),
    };
    Ok(Some(Past {
        dir,
        backups,
        parts: names,
        interrupted: None,
        outcome,
    }))
}
