//! The arguments that choose logs, and the reading of what they choose.

use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use cordon_audit::received::{self, Holding};
use cordon_audit::{BadLine, Filter, Line, Record, Session, Store, collector, store};
use cordon_text::printable;
use serde::Deserialize;

pub use super::filters::{Filters, FleetFilters};

/// How far down a folder is searched: a receiver may have one for each machine, year and month.
const DEPTH: u32 = 5;

#[derive(Clone, Default, clap::Args)]
pub struct Logs {
    /// Log files, a syslog or OTLP receiver's files, or folders of them, in place of your own logs
    #[arg(value_name = "LOG")]
    pub paths: Vec<PathBuf>,
    /// Only this session: its name, the start of its name, or `last`
    #[arg(long, value_name = "NAME")]
    pub session: Vec<String>,
    /// With no paths, what the collector keeps is read too.
    #[arg(skip)]
    pub with_collected: bool,
}

impl Logs {
    /// The chosen sessions, oldest first. A name that chooses none is an error.
    pub fn sessions(&self) -> anyhow::Result<Vec<Session>> {
        self.choose(self.all()?)
    }

    pub fn all(&self) -> anyhow::Result<Vec<Session>> {
        let mut found = Found::default();
        let mut sessions = Vec::new();
        for store in self.stores()? {
            sessions.extend(store.sessions()?);
        }
        if self.paths.is_empty() {
            // Root's own sessions are in both places, and the collector's come first.
            sessions.sort_by(|a, b| a.name.cmp(&b.name));
            sessions.dedup_by(|a, b| a.name == b.name);
        }
        for path in self.paths.iter().filter(|path| store_at(path).is_none()) {
            found.add(path)?;
        }
        sessions.extend(Session::group(found.logs));
        sessions.extend(received::sessions(found.received)?);
        sessions.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(sessions)
    }

    /// The stores that are read as a whole.
    pub fn stores(&self) -> anyhow::Result<Vec<Store>> {
        Ok(match &self.paths[..] {
            [] => {
                let collected = self.with_collected.then(|| Store::new(collector::STORE));
                let own = Store::new(crate::state_dir()?);
                collected.into_iter().chain([own]).collect()
            }
            paths => paths.iter().filter_map(|path| store_at(path)).collect(),
        })
    }

    /// Whether they can only be the caller's own.
    pub fn are_own(&self) -> bool {
        self.paths.is_empty() && !self.with_collected
    }

    pub fn choose(&self, mut sessions: Vec<Session>) -> anyhow::Result<Vec<Session>> {
        let last = sessions.last().map(|session| session.name.clone());
        let names = |given: &String, session: &Session| match given.as_str() {
            "last" => last.as_ref() == Some(&session.name),
            start => session.name.starts_with(start),
        };
        for given in &self.session {
            let is_known = sessions.iter().any(|session| names(given, session));
            ensure!(is_known, "there is no session \"{}\"", printable(given));
        }
        if !self.session.is_empty() {
            sessions.retain(|session| self.session.iter().any(|given| names(given, session)));
        }
        Ok(sessions)
    }
}

/// The files that the arguments lead to.
#[derive(Default)]
struct Found {
    logs: Vec<PathBuf>,
    received: Vec<PathBuf>,
}

impl Found {
    fn add(&mut self, path: &Path) -> anyhow::Result<()> {
        let found = path.metadata();
        let found = found.with_context(|| format!("cannot read {}", printable(path)))?;
        let has_logs = match found.is_dir() {
            true => self.add_folder(path, DEPTH)?,
            false => self.add_file(path),
        };
        let name = printable(path);
        ensure!(
            has_logs || path.extension().is_none_or(|end| end != "gz"),
            "{name} is compressed: give it as <(zcat {name})"
        );
        ensure!(has_logs || found.len() == 0, "{name} holds no logs");
        Ok(())
    }

    /// Says whether there were any logs.
    fn add_folder(&mut self, dir: &Path, depth: u32) -> anyhow::Result<bool> {
        let mut has_logs = false;
        for path in store::entries(dir)? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if path.is_dir() && !path.is_symlink() && depth > 0 {
                has_logs |= self.add_folder(&path, depth - 1)?;
            } else if name.ends_with(".gz") {
                say!("{} is compressed, and was not read", printable(&path));
            } else if path.is_file() {
                has_logs |= self.add_file(&path);
            }
        }
        Ok(has_logs)
    }

    fn add_file(&mut self, path: &Path) -> bool {
        match received::holding(path) {
            Holding::NoRecord if path.extension().is_none_or(|end| end != "jsonl") => return false,
            Holding::Log | Holding::NoRecord => self.logs.push(path.to_owned()),
            Holding::Received => self.received.push(path.to_owned()),
        }
        true
    }
}

/// The store that `dir` is, or whose `audit` folder it is.
pub fn store_at(dir: &Path) -> Option<Store> {
    let dir = dir.canonicalize().ok()?;
    let parent = dir.parent().filter(|_| dir.ends_with("audit"));
    let root = [Some(&*dir), parent].into_iter().flatten();
    root.map(Store::new)
        .find(|store| store.root().join("audit").is_dir())
}

/// Reads all that can be read, and says on stderr what cannot.
pub struct Scan {
    filter: Filter,
    complete: bool,
    /// The last session that began, and its user's home.
    home: Option<(String, PathBuf)>,
}

impl Scan {
    pub fn new(filter: impl Into<Filter>) -> Self {
        Self {
            filter: filter.into(),
            complete: true,
            home: None,
        }
    }

    pub fn is_filtered(&self) -> bool {
        !self.filter.is_empty()
    }

    /// Hands over each chosen record. Only a failure of `take` is an error.
    pub fn session(
        &mut self,
        session: &Session,
        mut take: impl FnMut(Record, &Line) -> io::Result<()>,
    ) -> io::Result<()> {
        self.lines(session, |scan, line, file| match scan.chosen(line, file) {
            Some(record) => take(record, line),
            None => Ok(()),
        })
    }

    /// Hands over each line and the path of its file, to be [`Self::chosen`] or not.
    pub fn lines(
        &mut self,
        session: &Session,
        mut take: impl FnMut(&mut Self, &Line, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut lines = session.lines();
        while let Some(line) = lines.next() {
            match line {
                Ok(line) => take(self, &line, lines.path())?,
                Err(error) => {
                    self.complete = false;
                    say!("{:#}", anyhow::Error::from(error));
                }
            }
        }
        Ok(())
    }

    pub fn chosen<'a, T>(&mut self, line: &'a Line, file: &Path) -> Option<Record<T>>
    where
        T: Deserialize<'a> + Deref<Target = str>,
    {
        let record = line.record_of().inspect_err(|problem| {
            // A session that is running, or was killed, may end in half a line.
            self.complete &= matches!(problem, BadLine::Torn);
            let problem = printable(problem.to_string());
            say!("{}:{}: {problem}", printable(file), line.number);
        });
        let record: Record<T> = record.ok()?;
        if let Some(home) = record.home.as_deref() {
            self.home = Some((record.session.to_string(), home.into()));
        }
        let home = self.home.as_ref().filter(|it| it.0 == *record.session);
        let is_admitted = self.filter.admits(&record, home.map(|it| it.1.as_path()));
        is_admitted.then_some(record)
    }

    /// Whether any of the session's records is chosen. A line that cannot be read might have been.
    pub fn may_choose(&mut self, session: &Session) -> bool {
        let mut home = None;
        let mut may_be_chosen = |record: Record| {
            home = home.take().or(record.home.clone().map(PathBuf::from));
            self.filter.admits(&record, home.as_deref())
        };
        let mut records = session.lines().map(|line| line.ok()?.record().ok());
        let is_missing = session.files.is_empty() && session.received.is_none();
        is_missing || records.any(|record| record.is_none_or(&mut may_be_chosen))
    }

    pub fn finish(self) -> anyhow::Result<()> {
        ensure!(self.complete, "the output lacks what could not be read");
        Ok(())
    }
}
