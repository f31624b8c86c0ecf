//! Writes one session's log.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::rand::{GetRandomFlags, getrandom};

use super::fold::Folder;
use super::{Error, Event, Kind, Record};
use crate::policy::Decision;

/// How often the counts of a running flood are written.
const FOLD_INTERVAL: Duration = Duration::from_secs(1);

/// A handle on the session's log, for any thread.
#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    session: String,
    path: PathBuf,
    state: Mutex<State>,
}

struct State {
    file: File,
    folder: Folder,
    drained: Instant,
    seq: u64,
    notable: u64,
    /// The last write failed, and may have left half a line.
    torn: bool,
    lost: u64,
    first_failure: Option<io::Error>,
    observers: Vec<Observer>,
}

type Observer = Box<dyn Fn(&Record) + Send>;

/// What a finished session logged. The summary reads the particulars back from the file.
#[derive(Debug, Clone)]
pub struct Tally {
    pub file: PathBuf,
    pub session: String,
    /// The number of refusals, scrubs and limits hit.
    pub notable: u64,
}

impl Log {
    /// Starts a session, and creates its file, which only the user can read.
    pub fn create(state_dir: &Path) -> Result<Self, Error> {
        let dir = super::directory(state_dir);
        Self::create_in(&dir).map_err(|source| Error::Create { dir, source })
    }

    fn create_in(dir: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let session = new_session_name()?;
        let path = dir.join(format!("{session}.jsonl"));
        let mut options = OpenOptions::new();
        let file = options.append(true).create_new(true).mode(0o600);
        let state = Mutex::new(State {
            file: file.open(&path)?,
            folder: Folder::default(),
            drained: Instant::now(),
            seq: 0,
            notable: 0,
            torn: false,
            lost: 0,
            first_failure: None,
            observers: Vec::new(),
        });
        Ok(Self(Arc::new(Shared {
            session,
            path,
            state,
        })))
    }

    /// The session's name. It is safe as a file name, and names sort by starting time.
    pub fn session(&self) -> &str {
        &self.0.session
    }

    /// Shows `observer` each record as it is written. It must not wait, nor use this log.
    pub fn observe(&self, observer: impl Fn(&Record) + Send + 'static) {
        self.state().observers.push(Box::new(observer));
    }

    /// Logs an event. A failure to write is reported by [`finish`](Self::finish).
    pub fn record(&self, event: Event) {
        let mut state = self.state();
        if event.decision == Decision::Deny || matches!(event.kind, Kind::Scrub | Kind::Limit) {
            state.notable = state.notable.saturating_add(event.count);
        }
        for due in state.folder.add(event) {
            state.write(self.session(), due);
        }
        if state.drained.elapsed() >= FOLD_INTERVAL {
            state.write_counts(self.session());
        }
    }

    /// Writes the counts that are still held back. Fails if any event could not be written.
    pub fn finish(&self) -> Result<Tally, Error> {
        let mut state = self.state();
        state.write_counts(self.session());
        let file = self.0.path.clone();
        match state.first_failure.take() {
            Some(source) => Err(Error::Lost {
                file,
                lost: state.lost,
                source,
            }),
            None => Ok(Tally {
                file,
                session: self.0.session.clone(),
                notable: state.notable,
            }),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn write_counts(&mut self, session: &str) {
        for due in self.folder.drain() {
            self.write(session, due);
        }
        self.drained = Instant::now();
    }

    fn write(&mut self, session: &str, event: Event) {
        self.seq += 1;
        let record = Record::new(session, self.seq, event);
        let outcome = self.append(&record);
        self.observers.iter().for_each(|observer| observer(&record));
        self.torn = outcome.is_err();
        if let Err(error) = outcome {
            self.lost = self.lost.saturating_add(record.count);
            self.first_failure.get_or_insert(error);
        }
    }

    /// One `write` for each line, so that a crash tears the last line at most.
    fn append(&mut self, record: &Record) -> io::Result<()> {
        let mut line = Vec::with_capacity(512);
        if self.torn {
            line.push(b'\n');
        }
        serde_json::to_writer(&mut line, record)?;
        line.push(b'\n');
        self.file.write_all(&line)
    }
}

fn new_session_name() -> io::Result<String> {
    let mut random = [0; 4];
    getrandom(&mut random, GetRandomFlags::empty())?;
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%3fZ");
    Ok(format!("{time}-{}", hex::encode(random)))
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::audit::Reader;
    use crate::policy::Rule;

    fn refusal() -> Event {
        Event {
            path: Some(OsStr::from_bytes(b"/w/caf\xe9\n").into()),
            ..Event::new(Kind::FsWrite, Decision::Deny, Rule::built_in("key", "text"))
        }
    }

    fn records(log: &Log) -> Vec<Record> {
        let lines = Reader::open(&log.0.path).unwrap();
        lines.map(|line| line.unwrap().record().unwrap()).collect()
    }

    #[test]
    fn the_log_is_private_and_holds_a_refusal_at_once_with_its_exact_path() {
        let state = tempfile::tempdir().unwrap();
        let log = Log::create(state.path()).unwrap();
        log.record(refusal());
        assert_eq!(records(&log)[0].exact_path(), refusal().path);
        let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
        assert_eq!(mode(&log.0.path), 0o600);
        assert_eq!(mode(&state.path().join("audit")), 0o700);
    }

    #[test]
    fn a_flood_from_many_threads_keeps_its_total_in_a_few_numbered_records() {
        let state = tempfile::tempdir().unwrap();
        let log = Log::create(state.path()).unwrap();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..5000).for_each(|_| log.record(refusal())));
            }
        });
        assert_eq!(log.finish().unwrap().notable, 20_000);
        let records = records(&log);
        assert_eq!(records.iter().map(|r| r.count).sum::<u64>(), 20_000);
        assert!(records.len() < 200);
        assert!(records.iter().zip(1..).all(|(r, seq)| r.seq == seq));
    }

    #[test]
    fn a_full_disk_is_reported_with_the_number_of_events_lost() {
        let state = tempfile::tempdir().unwrap();
        let log = Log::create(state.path()).unwrap();
        log.state().file = File::options().write(true).open("/dev/full").unwrap();
        (0..3).for_each(|_| log.record(refusal()));
        assert!(matches!(log.finish(), Err(Error::Lost { lost: 3, .. })));
    }

    #[test]
    fn secrets_never_reach_the_file() {
        let state = tempfile::tempdir().unwrap();
        let log = Log::create(state.path()).unwrap();
        log.record(Event {
            command: Some("NPM_TOKEN=hunter2 make".to_owned()),
            detail: Some("GET http://me:hunter2@a.test/".to_owned()),
            ..refusal()
        });
        let text = std::fs::read_to_string(&log.0.path).unwrap();
        assert!(text.contains("NPM_TOKEN=") && !text.contains("hunter2"));
    }
}
