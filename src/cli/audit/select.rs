//! The arguments that choose logs and events, and the reading of what they choose.

use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use cordon_audit::{
    BadLine, Filter, Kind, Line, PathFilter, Reader, Record, Session, Store, store,
};
use cordon_files::resolve;
use cordon_policy::Decision;
use cordon_policy::network::HostPattern;
use cordon_text::printable;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime, civil};
use serde::de::{Deserialize, DeserializeOwned, IntoDeserializer, value};

#[derive(Clone, Default, clap::Args)]
pub struct Logs {
    /// Log files, or folders of them, to read in place of your own logs
    #[arg(value_name = "LOG")]
    pub paths: Vec<PathBuf>,
    /// Only this session: its name, the start of its name, or `last`
    #[arg(long, value_name = "NAME")]
    pub session: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only events from this time on: 2026-01-31, "2026-01-31 14:00", RFC 3339, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only events before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only these types, such as fs_read, fs_write, network or scrub
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', value_parser = word::<Kind>)]
    pub kinds: Vec<Kind>,
    /// Only these decisions: allow, ask or deny
    #[arg(long, value_delimiter = ',', value_parser = word::<Decision>)]
    decision: Vec<Decision>,
    /// Only events whose rule, or the rule's source, contains TEXT
    #[arg(long, value_name = "TEXT")]
    rule: Vec<String>,
    /// Only events at or beneath a path or glob
    #[arg(long, value_parser = path)]
    path: Vec<PathFilter>,
    /// Only events for a host, such as example.com, *.example.com or example.com:22
    #[arg(long, value_name = "HOST")]
    domain: Vec<HostPattern>,
}

impl From<Filters> for Filter {
    fn from(given: Filters) -> Self {
        Self {
            since: given.since,
            until: given.until,
            kinds: given.kinds,
            decisions: given.decision,
            rules: given.rule.iter().map(|text| text.to_lowercase()).collect(),
            paths: given.path,
            domains: given.domain,
        }
    }
}

impl Logs {
    /// The chosen sessions, oldest first. A name that chooses none is an error.
    pub fn sessions(&self) -> anyhow::Result<Vec<Session>> {
        self.choose(self.all()?)
    }

    pub fn all(&self) -> anyhow::Result<Vec<Session>> {
        let mut sessions = Vec::new();
        for store in self.stores()? {
            sessions.extend(store.sessions()?);
        }
        let mut files = Vec::new();
        for path in self.paths.iter().filter(|path| store_at(path).is_none()) {
            let found = path.metadata();
            let found = found.with_context(|| format!("cannot read {}", printable(path)))?;
            if !found.is_dir() {
                files.push(path.clone());
                continue;
            }
            let mut inside = store::entries(path)?;
            inside.retain(|file| file.extension().is_some_and(|end| end == "jsonl"));
            ensure!(!inside.is_empty(), "{} holds no logs", printable(path));
            files.append(&mut inside);
        }
        sessions.extend(Session::group(files));
        sessions.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(sessions)
    }

    /// The stores that are read as a whole.
    pub fn stores(&self) -> anyhow::Result<Vec<Store>> {
        Ok(match &self.paths[..] {
            [] => vec![Store::new(crate::state_dir()?)],
            paths => paths.iter().filter_map(|path| store_at(path)).collect(),
        })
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
}

impl Scan {
    pub fn new(filter: impl Into<Filter>) -> Self {
        Self {
            filter: filter.into(),
            complete: true,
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
        let mut lines = Reader::over(session.files.clone());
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
        record.ok().filter(|record| self.filter.admits(record))
    }

    pub fn finish(self) -> anyhow::Result<()> {
        ensure!(self.complete, "the output lacks what could not be read");
        Ok(())
    }
}

fn time(text: &str) -> anyhow::Result<Timestamp> {
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    if let Ok(local) = text.parse::<civil::DateTime>() {
        return Ok(local.to_zoned_datetime(TimeZone::system())?.timestamp());
    }
    match text.parse::<Span>() {
        Ok(age) => Ok(ZonedDateTime::now().checked_sub(age.abs())?.timestamp()),
        Err(_) => bail!("give a date as YYYY-MM-DD, with HH:MM if you like, or an age such as 2h"),
    }
}

fn word<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    let word = text.trim().to_lowercase().replace('-', "_");
    T::deserialize(word.into_deserializer())
}

/// The log has real paths. A glob that starts with `*` matches at any depth.
fn path(text: &str) -> anyhow::Result<PathFilter> {
    let literal = resolve(&std::path::absolute(text)?);
    let glob = match text.starts_with('*') {
        true => format!("**/{text}"),
        false if text.starts_with('/') => text.to_owned(),
        false => {
            let here = globset::escape(&std::env::current_dir()?.to_string_lossy());
            format!("{here}/{}", text.trim_start_matches("./"))
        }
    };
    let glob = globset::GlobBuilder::new(&glob)
        .literal_separator(true)
        .build();
    let glob = glob.ok().filter(|_| text.contains(['*', '?', '[', '{']));
    Ok(PathFilter {
        literal,
        glob: glob.map(|glob| glob.compile_matcher()),
    })
}
