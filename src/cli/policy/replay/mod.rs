//! `cordon policy check --against-log`: the logged actions that a draft decides differently.
//!
//! Each session is judged in its own directory and home.

mod judge;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use cordon_audit::{Filter, Kind, Session};
use cordon_policy::{Decision, Layer};
use cordon_settings::{self as settings, Document, Places};
use cordon_text::printable;
use cordon_workspace::Workspace;
use judge::Judge;
use serde::Serialize;

use super::why::word;
use crate::audit::select::{Logs, Scan};

/// A session's first command comes after no more than a few remarks on its start.
const OPENING_RECORDS: usize = 100;
const MOST_SHOWN: usize = 100;

pub struct Draft<'a> {
    pub documents: &'a [Document],
    /// Where the documents were read.
    pub places: &'a Places,
    /// Without one, the documents are all the layers.
    pub only_layer: Option<Layer>,
}

#[derive(Default, Serialize)]
pub struct Replay {
    sessions: usize,
    /// Events that were decided again.
    judged: u64,
    /// Decisions that rest on more than the log keeps, such as a file's content.
    passed_over: u64,
    changes: Vec<Row>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Change {
    was: Decision,
    now: Decision,
    #[serde(rename = "type")]
    kind: Kind,
    target: String,
    rule: String,
    source: String,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    change: Change,
    count: u64,
    processes: BTreeSet<String>,
}

/// Where the session's first command ran.
pub fn start_directory(session: &Session) -> Option<PathBuf> {
    let lines = session.lines().take(OPENING_RECORDS);
    let mut records = lines.filter_map(|line| line.ok()?.record().ok());
    let first = records.find(|record| record.command.is_some() && record.path.is_some())?;
    first.exact_path().filter(|dir| dir.is_absolute())
}

impl Draft<'_> {
    pub fn replay(&self, logs: &Logs) -> anyhow::Result<Replay> {
        let mut by_directory: BTreeMap<PathBuf, Vec<Session>> = BTreeMap::new();
        let mut replay = Replay::default();
        for session in logs.sessions()? {
            let dir = start_directory(&session).unwrap_or_else(|| self.places.cwd.clone());
            by_directory.entry(dir).or_default().push(session);
            replay.sessions += 1;
        }
        let mut changes: BTreeMap<Change, (u64, BTreeSet<String>)> = BTreeMap::new();
        let mut scan = Scan::new(Filter {
            kinds: vec![Kind::FsRead, Kind::FsWrite, Kind::Network, Kind::Permission],
            ..Filter::default()
        });
        for (dir, sessions) in by_directory {
            let judge = self.judge_in(dir)?;
            for session in &sessions {
                scan.session(session, |record, _| {
                    let Some(change) = judge.decide(&record) else {
                        replay.passed_over = replay.passed_over.saturating_add(record.count);
                        return Ok(());
                    };
                    replay.judged = replay.judged.saturating_add(record.count);
                    if let Some(change) = change {
                        let (count, processes) = changes.entry(change).or_default();
                        *count = count.saturating_add(record.count);
                        processes.extend(record.process);
                    }
                    Ok(())
                })?;
            }
        }
        scan.finish()?;
        let row = |(change, (count, processes))| Row {
            change,
            count,
            processes,
        };
        replay.changes = changes.into_iter().map(row).collect();
        Ok(replay)
    }

    fn judge_in(&self, dir: PathBuf) -> anyhow::Result<Judge> {
        let here = self.places;
        let places = match dir.starts_with(&here.workspace.root) {
            true => here.clone(),
            false => places_at(dir, here),
        };
        let is_here = places.workspace.root == here.workspace.root;
        let layers = match self.only_layer {
            Some(layer) => vec![layer],
            None if is_here => vec![
                Layer::User,
                Layer::Project,
                Layer::Local,
                Layer::Flag,
                Layer::Managed,
            ],
            None => vec![Layer::User, Layer::Flag, Layer::Managed],
        };
        let mut documents = self.documents.to_vec();
        documents.retain(|d| !d.source.is_project() || layers.contains(&d.source.layer));
        for source in documents.iter_mut().map(|document| &mut document.source) {
            for base in [&mut source.base, &mut source.rule_base] {
                if *base == here.workspace.root {
                    base.clone_from(&places.workspace.root);
                }
            }
        }
        let (policy, settings) = settings::build(documents, &places)?;
        Ok(Judge {
            policy,
            settings,
            places,
            layers,
        })
    }
}

/// The log does not name the home or the workspace, and may be another machine's.
fn places_at(dir: PathBuf, here: &Places) -> Places {
    let workspace = Workspace::discover(&dir, &here.workspace.host)
        .ok()
        .filter(|_| dir.exists());
    let workspace = workspace.unwrap_or_else(|| Workspace::plain(&dir, &here.workspace.host));
    let is_home = |home: &&Path| {
        let parent = home.parent().and_then(Path::to_str);
        matches!(parent, Some("/home" | "/Users")) || *home == Path::new("/root")
    };
    match dir.ancestors().find(is_home).map(Path::to_owned) {
        Some(home) if !dir.starts_with(&here.home) => Places {
            audience: here.audience.clone(),
            ..Places::new(dir, workspace, home)
        },
        _ => Places {
            cwd: dir,
            workspace,
            ..here.clone()
        },
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for row in self.changes.iter().take(MOST_SHOWN) {
            let Change {
                was,
                now,
                kind,
                target,
                rule,
                source,
            } = &row.change;
            let (was, now, kind) = (word(*was), word(*now), kind.name());
            let times = (row.count > 1).then(|| format!("{} times", row.count));
            let notes: Vec<_> = row.processes.iter().take(3).cloned().chain(times).collect();
            write!(f, "{was} -> {now}: {kind} {target}")?;
            if !notes.is_empty() {
                write!(f, " ({})", printable(notes.join(", ")))?;
            }
            writeln!(f, "\n  by {} ({})", printable(rule), printable(source))?;
        }
        if self.changes.len() > MOST_SHOWN {
            writeln!(
                f,
                "and {} more, which --json lists",
                self.changes.len() - MOST_SHOWN
            )?;
        }
        let changed = self
            .changes
            .iter()
            .fold(0, |sum, row| row.count.saturating_add(sum));
        write!(
            f,
            "{changed} of {} logged action(s) in {} session(s) would be decided differently",
            self.judged, self.sessions
        )?;
        if self.passed_over > 0 {
            write!(
                f,
                "; {} more cannot be judged from the log",
                self.passed_over
            )?;
        }
        writeln!(
            f,
            "\nAllowed reads and writes are not logged, so a new file deny cannot show here."
        )
    }
}
