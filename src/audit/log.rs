//! One session's log, as the rest of Cordon sees it.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cordon_policy::{AuditPolicy, Decision, Rule};
use cordon_text::printable;

use super::fold::Folder;
use super::sinks::{Sinks, cite};
use super::watch::Watch;
use super::{Account, Error, Event, Kind, Record, Severity, Store, Writer, new_session_name};

/// How often the counts of a running flood are written.
const FOLD_INTERVAL: Duration = Duration::from_secs(1);

/// What the person or the job that starts a session says of it.
pub type Labels = BTreeMap<String, String>;

/// A handle on the session's log, for any thread. Dropping the last one seals the log.
#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    session: String,
    /// Shutting the second end makes the first readable.
    alarm: Option<(UnixStream, UnixStream)>,
    state: Mutex<State>,
}

struct State {
    writer: Writer,
    sinks: Sinks,
    folder: Folder,
    watch: Watch,
    labels: Option<Labels>,
    drained: Instant,
    notable: u64,
    stop_on_failure: Option<Rule>,
    lost: u64,
    first_failure: Option<io::Error>,
    observers: Vec<Observer>,
}

type Observer = Box<dyn Fn(&Record) + Send>;

/// What a finished session logged. The summary reads the particulars back from the files.
#[derive(Debug, Clone)]
pub struct Tally {
    pub files: Vec<PathBuf>,
    pub session: String,
    /// The number of refusals, dropped variables, scrubs and limits hit.
    pub notable: u64,
    /// Without routine probes.
    pub refusals: u64,
    /// The highest severity, without what report-only rules let through.
    pub worst: Severity,
    /// What went wrong with the log itself, fit for a terminal.
    pub warnings: Vec<String>,
}

impl Log {
    /// Starts a log for which no policy asks anything, so that it is neither collected nor forwarded.
    pub fn create(state_dir: &Path) -> Result<Self, Error> {
        Self::open(&Store::new(state_dir), &AuditPolicy::default())
    }

    /// Starts a session, and creates its file, which only the user can read.
    pub fn open(store: &Store, policy: &AuditPolicy) -> Result<Self, Error> {
        let failed = |source| Error::Create {
            dir: store.logs(),
            source,
        };
        let mut sinks = Sinks::connect(policy)?;
        let session = match sinks.session() {
            Some(name) => name.to_owned(),
            None => new_session_name().map_err(failed)?,
        };
        let writer = Writer::create(store, &session, policy)?.owned_by(&Account::current());
        let forwarded = sinks.forward(store, &session, &policy.forwarding);
        forwarded.map_err(failed)?;
        let stops = policy.stop_on_failure.as_ref();
        let may_stop = stops.or(sinks.required_by.as_ref());
        let alarm = may_stop.map(|_| UnixStream::pair()).transpose();
        let alarm = alarm.map_err(failed)?;
        let state = Mutex::new(State {
            writer,
            sinks,
            folder: Folder::default(),
            watch: Watch::default(),
            labels: None,
            drained: Instant::now(),
            notable: 0,
            stop_on_failure: stops.cloned(),
            lost: 0,
            first_failure: None,
            observers: Vec::new(),
        });
        Ok(Self(Arc::new(Shared {
            session,
            alarm,
            state,
        })))
    }

    /// The session's name. It is safe as a file name, and names sort by starting time.
    pub fn session(&self) -> &str {
        &self.0.session
    }

    /// Shows `observer` each event as it is written. It must not wait, nor use this log.
    pub fn observe(&self, observer: impl Fn(&Record) + Send + 'static) {
        self.0.state().observers.push(Box::new(observer));
    }

    /// Puts these on every later event.
    pub fn label(&self, labels: Labels) {
        self.0.state().labels = Some(labels).filter(|labels| !labels.is_empty());
    }

    /// `test` says which refusals are routine probes. It must not wait, nor use this log.
    pub fn tell_routine_by(&self, test: impl Fn(&Record) -> bool + Send + 'static) {
        self.0.state().watch.is_routine = Some(Box::new(test));
    }

    /// What the agent itself sends to this server is no upload.
    pub fn note_model(&self, host: String, port: u16) {
        self.0.state().watch.models.push((host, port));
    }

    /// Has [`finish`](Self::finish) wait for the receivers, as where the machine ends with the job.
    pub fn flush_at_the_end(&self) {
        self.0.state().sinks.flushes = true;
    }

    /// Logs an event. A failure to write shows in [`check`](Self::check) and
    /// [`finish`](Self::finish).
    pub fn record(&self, event: Event) {
        let mut state = self.0.state();
        let is_override = event.operation.as_deref() == Some(Event::OVERRIDE);
        let is_refused = event.decision == Decision::Deny && !is_override;
        let is_drop = event.operation.as_deref() == Some(Event::DROP) && !event.report_only;
        if is_refused || is_drop || matches!(event.kind, Kind::Scrub | Kind::Limit) {
            state.notable = state.notable.saturating_add(event.count);
        }
        let is_late = state.writer.is_sealed();
        for due in state.folder.add(event) {
            state.write(due);
        }
        if is_late {
            state.seal();
        } else if state.drained.elapsed() >= FOLD_INTERVAL {
            state.write_counts();
        }
        if let (Some(alarm), Err(_)) = (&self.0.alarm, state.check()) {
            let _ = alarm.1.shutdown(std::net::Shutdown::Write);
        }
    }

    /// Fails once an event was lost, if the policy says that the work must then stop.
    pub fn check(&self) -> Result<(), Error> {
        self.0.state().check()
    }

    /// Becomes readable, and stays so, when [`check`](Self::check) begins to fail.
    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        self.0.alarm.as_ref().map(|alarm| alarm.0.as_fd())
    }

    /// Writes the counts that are still held back, and the seal. Fails as `check` does.
    pub fn finish(&self) -> Result<Tally, Error> {
        let mut state = self.0.state();
        if let Some(removal) = state.writer.tidy() {
            state.write(removal);
        }
        state.seal();
        let elsewhere = state.sinks.finish();
        state.check()?;
        Ok(Tally {
            files: state.writer.files(),
            session: self.0.session.clone(),
            notable: state.notable,
            refusals: state.watch.refusals,
            worst: state.watch.worst,
            warnings: state.loss().into_iter().chain(elsewhere).collect(),
        })
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.state().seal();
    }
}

impl State {
    fn write_counts(&mut self) {
        for due in self.folder.drain() {
            self.write(due);
        }
        self.drained = Instant::now();
    }

    fn write(&mut self, event: Event) {
        let mut record = Record::new(event);
        self.watch.assess(&mut record);
        record.labels.clone_from(&self.labels);
        if let Err(error) = self.writer.append(&mut record) {
            self.watch.worst = self.watch.worst.max(Severity::Medium);
            self.lost = self.lost.saturating_add(record.count);
            self.first_failure.get_or_insert(error);
        }
        self.sinks.record(&record);
        self.observers.iter().for_each(|observer| observer(&record));
    }

    fn seal(&mut self) {
        self.write_counts();
        if self.writer.is_sealed() {
            return;
        }
        self.sinks.seal();
        if let Err(error) = self.writer.seal(&mut Record::seal()) {
            self.first_failure.get_or_insert(error);
        }
    }

    fn loss(&self) -> Option<String> {
        let why = self.first_failure.as_ref()?;
        let file = printable(self.writer.files().pop()?);
        Some(match self.lost {
            0 => format!("the seal could not be written to {file}: {why}"),
            lost => format!("{lost} event(s) could not be written to {file}: {why}"),
        })
    }

    fn check(&self) -> Result<(), Error> {
        let here = self.stop_on_failure.as_ref().zip(self.loss());
        let collected = self.sinks.required_by.as_ref().zip(self.sinks.loss());
        match here.or(collected) {
            Some((rule, loss)) => Err(Error::Stopped {
                loss,
                rule: cite(rule),
            }),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::{Reader, Status, verify};

    fn refusal() -> Event {
        Event {
            path: Some(OsStr::from_bytes(b"/w/caf\xe9\n").into()),
            ..Event::new(Kind::FsWrite, Decision::Deny, Rule::built_in("key", "text"))
        }
    }

    fn file(log: &Log) -> PathBuf {
        log.0.state().writer.files().remove(0)
    }

    fn records(log: &Log) -> Vec<Record> {
        let lines = Reader::over(log.0.state().writer.files());
        lines.map(|line| line.unwrap().record().unwrap()).collect()
    }

    #[test]
    fn the_log_is_private_and_holds_a_refusal_at_once_with_its_exact_path() {
        let state = tempfile::tempdir().unwrap();
        let log = Log::create(state.path()).unwrap();
        log.record(refusal());
        assert_eq!(records(&log)[0].exact_path(), refusal().path);
        let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
        assert_eq!(mode(&file(&log)), 0o600);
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
    fn the_log_is_sealed_again_after_a_late_event_and_sealed_when_it_is_dropped() {
        let state = tempfile::tempdir().unwrap();
        let late = Log::create(state.path()).unwrap();
        late.finish().unwrap();
        late.record(refusal());
        Log::create(state.path()).unwrap().record(refusal());
        let sessions = Store::new(state.path()).sessions().unwrap();
        let verified = sessions.iter().map(|s| verify(s, None).unwrap());
        let mut found: Vec<_> = verified.map(|v| (v.records, v.status)).collect();
        found.sort_by_key(|(records, _)| *records);
        assert_eq!(found, [(2, Status::Intact), (3, Status::Intact)]);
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
        let text = std::fs::read_to_string(file(&log)).unwrap();
        assert!(text.contains("NPM_TOKEN=") && !text.contains("hunter2"));
    }
}
