//! A session's folder, from its start to its place in the history, and recovery after a crash.
//!
//! A session lives in `running/` of the state folder until its scrub is done. Its supervisor holds
//! a lock on that folder, and the broker one on the journal. The kernel drops each lock when its
//! holder dies, so a folder that can be locked belongs to nobody, whatever became of process ids.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cordon_text::progress;

use super::changed::Changed;
use super::held;
use super::history::{self, End, History, Past};
use super::journal::record::{FORMAT, Header, JOURNAL, Recorded, push_frame};
use super::quarantine::{Item, Quarantine};
use super::scrub::scrub;
use super::state::{self, Time};
use super::tree::Tree;
use super::undo::Obstacle;
use super::{Doing, Error, HostGit, Journal, Workspace, inventory, reserve, stored};

/// Paths that end in NUL, from the sessions that ended during this one. See `scrub::Scrubbed`.
const SUSPECTS: &str = "suspects";

/// How long recovery waits for the sandbox of a dead supervisor to follow it.
const PATIENCE: Duration = Duration::from_secs(2);

/// What a session starts from.
pub struct Start<'a> {
    pub workspace: &'a Workspace,
    pub state_dir: &'a Path,
    pub home: &'a Path,
    /// Safe as a file name.
    pub name: &'a str,
    pub command: String,
    /// The host's directories in which the command may write.
    pub trees: Vec<PathBuf>,
    /// See [`Header`].
    pub grants: Vec<PathBuf>,
    pub guarded: Vec<PathBuf>,
    pub nested: Vec<PathBuf>,
}

/// Dropping it unfinished leaves the work to the next start.
pub struct Session {
    header: Header,
    state_dir: PathBuf,
    host: HostGit,
    dir: PathBuf,
    _lock: File,
    journal: File,
    /// The journal's length without any record. 0 if that says nothing of what has changed.
    empty: u64,
    tree: Tree,
}

/// What finishing a session came to.
#[derive(Debug, Default)]
pub struct Ending {
    pub session: String,
    pub root: PathBuf,
    /// What the scrub took, and what is held.
    pub quarantined: Vec<Item>,
    /// The held files that a new repository got after all, as copies of the workspace's own.
    pub copied: Vec<PathBuf>,
    /// What the scrub could not inspect or disarm.
    pub failures: Vec<Error>,
    /// Why the session cannot be undone at all.
    pub unrecorded: Option<Error>,
    /// The files whose old content was past the budget, or could not be copied.
    pub unsaved: Vec<(PathBuf, Obstacle)>,
    /// Unknown under a backend that keeps no journal.
    pub changed: Option<Changed>,
}

impl Session {
    pub fn begin(start: Start<'_>) -> Result<Self, Error> {
        let running = start.state_dir.join("running");
        let dir = running.join(start.name);
        let lock = claim(&dir)?;
        reserve::fill(start.state_dir);
        let started = state::now();
        let others = stored::entries(&running)?
            .into_iter()
            .filter(|other| *other != dir);
        let settled = others
            .filter_map(|other| start_of(&other))
            .fold(started, Time::min);
        let workspace = start.workspace;
        let tree = Tree::open(&start.trees);
        let header = Header {
            session: start.name.to_owned(),
            command: start.command,
            started,
            settled,
            root: workspace.root.clone(),
            home: start.home.to_owned(),
            own: workspace
                .git_dir
                .iter()
                .chain(&workspace.common_dir)
                .cloned()
                .collect(),
            trees: tree.roots().iter().map(|(path, _)| path.clone()).collect(),
            grants: start.grants,
            guarded: start.guarded,
            nested: start.nested,
        };
        let path = dir.join(JOURNAL);
        let mut bytes = FORMAT.0.as_bytes().to_vec();
        let mut create = || {
            push_frame(&mut bytes, &header)?;
            let mut journal = OpenOptions::new()
                .append(true)
                .create_new(true)
                .mode(0o600)
                .open(&path)?;
            journal.lock()?;
            journal.write_all(&bytes)?;
            io::Result::Ok(journal)
        };
        Ok(Self {
            journal: create().doing("create", &path)?,
            empty: bytes.len() as u64,
            header,
            state_dir: start.state_dir.to_owned(),
            host: workspace.host.clone(),
            dir,
            _lock: lock,
            tree,
        })
    }

    /// Prepares for a sandbox that has no broker to keep the journal.
    pub fn go_unwatched(&mut self) -> Result<(), Error> {
        let journal = Journal::new(&self.header, self.descriptors()?, self.host.parser.clone());
        let taken = journal.and_then(|journal| inventory::take(&mut self.tree, &journal));
        self.tree.relock();
        let marked = taken.and_then(|()| File::create(self.dir.join(inventory::MARKER)));
        marked.doing("take stock of", &self.header.root)?;
        self.empty = 0;
        Ok(())
    }

    /// Makes this session an undo of `past`, which counts as interrupted until it is completed.
    pub(super) fn begin_undo(&mut self, past: &Past) -> Result<Journal, Error> {
        history::begin_undo(&self.dir, past)?;
        self.empty = 0;
        let journal = Journal::new(&self.header, self.descriptors()?, self.host.parser.clone());
        Ok(journal
            .doing("start a journal for", &self.header.root)?
            .for_undo())
    }

    /// Has the command see what earlier ones left held, if its sandbox `can_show` that. Returns what
    /// the user has to be told before it runs.
    pub fn take_up_held(&mut self, can_show: bool) -> Result<Vec<String>, Error> {
        let (state_dir, header) = (&self.state_dir, &self.header);
        let shown = match can_show {
            true => held::earlier::hand_over(state_dir, header, &self.dir, &mut self.tree),
            false => Ok(Vec::new()),
        };
        let warnings = shown.map(|shown| {
            let parser = &self.host.parser;
            let unseen = held::unseen::warning(state_dir, header, &shown, &mut self.tree, parser);
            let lfs = held::lfs::warnings(header, &shown);
            lfs.into_iter().chain(unseen).collect()
        });
        self.tree.relock();
        warnings
    }

    pub(super) fn complete_undo(&self, past: &Past) -> Result<(), Error> {
        held::undo(past.store(), &past.parts, &self.dir, past.is_undo())?;
        history::complete_undo(&self.dir)
    }

    /// Where it is kept while it runs.
    pub fn folder(&self) -> &Path {
        &self.dir
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// What [`Journal::new`](super::Journal::new) needs: the journal, the folder for old content,
    /// and each tree. They are of the host's mounts, so that a file can be linked from one to another.
    pub fn descriptors(&self) -> Result<Vec<OwnedFd>, Error> {
        let open = || {
            // Opened anew, or the folder's lock would go along.
            let mut all = vec![
                self.journal.try_clone()?.into(),
                File::open(&self.dir)?.into(),
            ];
            for (_, tree) in self.tree.roots() {
                all.push(tree.try_clone()?);
            }
            io::Result::Ok(all)
        };
        open().doing("open", &self.dir)
    }

    /// Scrubs what is on record so far, while processes of the sandbox may still be running.
    pub fn scrub(&mut self) -> Result<Ending, Error> {
        let Some(recorded) = self.read()? else {
            return Ok(Ending::default());
        };
        let ending = disarm(
            (&self.state_dir, &self.host),
            &self.dir,
            &recorded,
            &mut self.tree,
            HashSet::new(),
        );
        self.tree.relock();
        Ok(ending)
    }

    /// Whether nothing is on record so far.
    pub fn is_blank(&self) -> bool {
        self.journal
            .metadata()
            .is_ok_and(|journal| journal.len() == self.empty)
            && !held::shadow::any_in(&self.dir)
    }

    /// `None` if nothing is on record.
    fn read(&self) -> Result<Option<Recorded>, Error> {
        let path = self.dir.join(JOURNAL);
        if self.is_blank() {
            return Ok(None);
        }
        Recorded::read(&path)?.ok_or(Error::Format(path)).map(Some)
    }

    /// Scrubs, and files the session for `undo`. Nothing confined may be running any more.
    pub fn finish(self) -> Result<Ending, Error> {
        self.finish_vouching(HashSet::new())
    }

    pub(super) fn finish_vouching(mut self, vouched: HashSet<PathBuf>) -> Result<Ending, Error> {
        let _task = progress::begin("recording the changes", 0);
        let Some(recorded) = self.read()? else {
            return discard(&self.dir).map(|()| Ending {
                changed: Some(Changed::default()),
                ..Ending::default()
            });
        };
        self.tree.extend(&recorded.header.trees);
        conclude(
            (&self.state_dir, &self.host),
            &self.dir,
            &recorded,
            &mut self.tree,
            vouched,
            None,
        )
    }
}

/// Finishes every session whose supervisor died, in whichever workspace.
pub fn recover(state_dir: &Path, host: &HostGit) -> Vec<Result<Ending, Error>> {
    match stored::entries(&state_dir.join("running")) {
        Ok(dirs) => dirs
            .iter()
            .filter_map(|dir| recover_one(state_dir, host, dir).transpose())
            .collect(),
        Err(error) => vec![Err(error)],
    }
}

fn recover_one(state_dir: &Path, host: &HostGit, dir: &Path) -> Result<Option<Ending>, Error> {
    let Some(_lock) = File::open(dir)
        .ok()
        .filter(|lock| lock.try_lock().is_ok() && dir.exists())
    else {
        return Ok(None);
    };
    let path = dir.join(JOURNAL);
    let journal = match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return discard(dir).map(|()| None);
        }
        journal => journal.doing("open", &path)?,
    };
    let waiting = Instant::now();
    while journal.try_lock().is_err() {
        if waiting.elapsed() > PATIENCE {
            return Err(io::Error::other("its sandbox is still running"))
                .doing("finish the session", dir);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    let _task = progress::begin("finishing a session that was cut short", 0);
    let Some(recorded) = Recorded::read(&path)? else {
        return discard(dir).map(|()| None);
    };
    let last_alive = journal.metadata().doing("inspect", &path)?;
    let last_alive = (last_alive.mtime(), last_alive.mtime_nsec() as u32);
    // The workspace may be on a disk that is not mounted yet.
    if !recorded.header.root.exists() && state::now().0 - last_alive.0 < history::MAX_AGE {
        return Ok(None);
    }
    let mut tree = Tree::open(&recorded.header.trees);
    conclude(
        (state_dir, host),
        dir,
        &recorded,
        &mut tree,
        HashSet::new(),
        Some(last_alive),
    )
    .map(Some)
}

/// Each step can be done twice, so a kill in here is one more crash to recover from.
fn conclude(
    (state_dir, host): (&Path, &HostGit),
    dir: &Path,
    recorded: &Recorded,
    tree: &mut Tree,
    vouched: HashSet<PathBuf>,
    last_alive: Option<Time>,
) -> Result<Ending, Error> {
    let ending = disarm((state_dir, host), dir, recorded, tree, vouched);
    held::shadow::clear(dir);
    if dir.join(inventory::MARKER).exists() {
        tree.relock();
        return discard(dir).map(|()| ending);
    }
    let store = super::store_of(&ending.root, state_dir);
    back_up_taken(recorded, dir, &Quarantine::new(&store), &ending.quarantined);
    let taken = ending.quarantined.iter().map(|item| item.path.as_path());
    let taken = taken.chain(ending.copied.iter().map(PathBuf::as_path));
    let end = End {
        dir,
        last_alive,
        parser: &host.parser,
        taken: taken.collect(),
        is_undo: history::is_undo(dir),
    };
    let mut outcome = history::observe(recorded, tree, &end);
    outcome.notes.has_held = held::were_changed_by(dir);
    tree.relock();
    let filed = reserve::with_room(state_dir, || History::new(&store).file(dir, &outcome));
    let filed = filed.and_then(|is_filed| if is_filed { Ok(()) } else { discard(dir) });
    Ok(Ending {
        unsaved: outcome
            .unsaved()
            .map(|(path, loss)| (path, Obstacle::Unsaved(loss)))
            .collect(),
        unrecorded: filed.err(),
        changed: Some(Changed::by(&outcome)),
        ..ending
    })
}

/// A file that the session only moved has no backup, and an undo needs one once the scrub has it.
fn back_up_taken(recorded: &Recorded, dir: &Path, quarantine: &Quarantine, items: &[Item]) {
    for item in items {
        if let Some(inode) = item.inode
            && let id = *recorded.reused.get(&inode).unwrap_or(&inode)
            && !dir.join(id.backup_name()).exists()
            && recorded
                .before
                .iter()
                .filter_map(|(_, before)| before.state)
                .any(|old| old.inode == id)
            && let Ok(file) = quarantine.open(item)
        {
            history::back_up(file, dir, id);
        }
    }
}

fn disarm(
    (state_dir, host): (&Path, &HostGit),
    dir: &Path,
    recorded: &Recorded,
    tree: &mut Tree,
    vouched: HashSet<PathBuf>,
) -> Ending {
    let header = &recorded.header;
    let mut held = held::settle(state_dir, header, dir, tree);
    let suspects = fs::read(dir.join(SUSPECTS)).unwrap_or_default();
    let suspects = suspects
        .split(|&byte| byte == 0)
        .map(|path| PathBuf::from(OsStr::from_bytes(path)));
    let mut suspects: Vec<_> = suspects.filter(|path| tree.covers(path)).collect();
    let mut recorded = Cow::Borrowed(recorded);
    if dir.join(inventory::MARKER).exists() {
        inventory::complete(recorded.to_mut(), tree);
        suspects.extend(header.trees.iter().cloned());
    }
    let scrubbed = scrub(&recorded, dir, tree, (state_dir, host), &suspects, vouched);
    hand_over(dir, &scrubbed.suspects);
    held.items.extend(scrubbed.items);
    held.failures.extend(scrubbed.failures);
    Ending {
        session: header.session.clone(),
        root: header.root.clone(),
        quarantined: held.items,
        copied: held.copied,
        failures: held.failures,
        ..Ending::default()
    }
}

fn hand_over(dir: &Path, suspects: &[PathBuf]) {
    if suspects.is_empty() {
        return;
    }
    let paths = suspects
        .iter()
        .flat_map(|path| [path.as_os_str().as_bytes(), b"\0"]);
    let bytes = paths.collect::<Vec<_>>().concat();
    let others = dir
        .parent()
        .and_then(|running| stored::entries(running).ok());
    for other in others.into_iter().flatten().filter(|other| other != dir) {
        // It fails for a session that has just ended.
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .open(other.join(SUSPECTS));
        let _ = file.and_then(|mut file| file.write_all(&bytes));
    }
}

/// Makes and locks a session's folder. Until it is locked, recovery may take it for a leftover.
fn claim(dir: &Path) -> Result<File, Error> {
    loop {
        stored::make_dir(dir)?;
        let lock = match File::open(dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            lock => lock.doing("open", dir)?,
        };
        lock.lock().doing("lock", dir)?;
        if dir.exists() {
            return Ok(lock);
        }
    }
}

fn start_of(dir: &Path) -> Option<Time> {
    Header::read(&dir.join(JOURNAL)).map(|header| header.started)
}

fn discard(dir: &Path) -> Result<(), Error> {
    // With the journal gone first, no half-emptied folder is ever taken for a session.
    let _ = fs::remove_file(dir.join(JOURNAL));
    let removed = fs::remove_dir(dir).or_else(|_| fs::remove_dir_all(dir));
    // Another session may have handed over its suspects just then.
    removed
        .or_else(|_| fs::remove_dir_all(dir))
        .doing("remove", dir)
}
