//! Which of the workspace's history belongs to which turn of a conversation.
//!
//! Each command and edit has an entry in the history. The timeline only grows: to rewind to a turn
//! is to undo all entries since its start as one, and that undo is the next entry.

use std::collections::{BTreeMap, HashSet};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context as _, bail, ensure};
use cordon_protocol::frontend::{Kept, Rewound};
use cordon_supervisor::Live;
use cordon_text::printable;
use cordon_workspace::history::{History, Past};
use cordon_workspace::undo::Plan;
use serde::{Deserialize, Serialize};

use crate::rows::Listing;
use crate::workspace::Here;
use crate::{changes, undo, undo_lines};

const VERSION: u32 = 1;
/// Paths in one list, and bytes in one diff.
const MOST_PATHS: usize = 1000;
const LONGEST_DIFF: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    v: u32,
    spans: T,
}

#[derive(Default, Serialize, Deserialize)]
struct Span {
    /// The prompt's uuid. Between turns there is none.
    turn: Option<String>,
    entries: Vec<String>,
}

pub struct Timeline {
    here: Here,
    file: PathBuf,
    /// What this session's entries start with.
    prefix: String,
    known: HashSet<String>,
    spans: Vec<Span>,
    /// Why there is no record of the changes, if there is none.
    fault: Option<String>,
}

impl Timeline {
    pub fn open(live: &Live, conversation: &str) -> Self {
        let context = live.context();
        let store = context.workspace.store(&context.state_dir);
        let mut timeline = Self {
            file: store.join("turns").join(format!("{conversation}.json")),
            here: Here {
                store,
                workspace: context.workspace.clone(),
                state_dir: context.state_dir.clone(),
            },
            prefix: format!("{}.", live.log.session()),
            known: HashSet::new(),
            spans: Vec::new(),
            fault: None,
        };

        match timeline.read() {
            _ if context.draft.is_some() => {
                timeline.fault =
                    Some("a draft keeps no record of turns: see `cordon draft diff`".to_owned());
            }
            Ok(spans) => timeline.spans = spans,
            Err(why) => {
                timeline.fault = Some(format!(
                    "cannot read {}: {why:#}",
                    printable(&timeline.file)
                ))
            }
        }
        timeline.mark(None);
        timeline
    }

    /// Takes the place of `other`, whose entries stay its own.
    pub fn after(self, other: &mut Self) -> Self {
        Self {
            known: std::mem::take(&mut other.known),
            ..self
        }
    }

    fn read(&self) -> anyhow::Result<Vec<Span>> {
        let bytes = match std::fs::read(&self.file) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            bytes => bytes?,
        };
        let Stored { v, spans }: Stored<serde_json::Value> = serde_json::from_slice(&bytes)?;
        ensure!(
            v == VERSION,
            "it has version {v}, and this Cordon reads version {VERSION}"
        );
        Ok(serde_json::from_value(spans)?)
    }

    /// A file that could not be read stays as it is.
    pub fn save(&self) -> std::io::Result<()> {
        if self.fault.is_some() {
            return Ok(());
        }
        std::fs::create_dir_all(self.here.store.join("turns"))?;
        let stored = serde_json::to_vec(&Stored {
            v: VERSION,
            spans: &self.spans,
        })?;
        cordon_files::replace_at(rustix::fs::CWD, &self.file, |file| file.write_all(&stored))
            .map(drop)
    }

    fn history(&self) -> History {
        History::new(&self.here.store)
    }

    fn new_entries(&mut self) -> Vec<String> {
        let names = self.history().names().unwrap_or_default().into_iter().rev();
        let is_new =
            |name: &String| name.starts_with(&self.prefix) && self.known.insert(name.clone());
        names.filter(is_new).collect()
    }

    /// Gives what has been filed since the last look to the span in hand, and returns that.
    pub fn note(&mut self) -> Vec<String> {
        let entries = self.new_entries();
        if let Some(span) = self.spans.last_mut() {
            span.entries.extend_from_slice(&entries);
        }
        entries
    }

    /// Starts a turn, or the time after one.
    pub fn mark(&mut self, turn: Option<String>) {
        self.spans
            .pop_if(|span| span.turn.is_none() && span.entries.is_empty());
        self.spans.push(Span {
            turn,
            entries: Vec::new(),
        });
    }

    fn position(&self, turn: &str) -> anyhow::Result<usize> {
        self.check()?;
        let position = self
            .spans
            .iter()
            .rposition(|span| span.turn.as_deref() == Some(turn));
        position.context("there is no record of what that turn changed")
    }

    fn check(&self) -> anyhow::Result<()> {
        match &self.fault {
            Some(fault) => bail!("{fault}"),
            None => Ok(()),
        }
    }

    /// A part of the changes must not pass for all of them.
    fn joined(&self, spans: &[Span]) -> anyhow::Result<Option<Past>> {
        let names: HashSet<_> = spans.iter().flat_map(|span| span.entries.clone()).collect();
        if names.is_empty() {
            return Ok(None);
        }
        let filed = HashSet::from_iter(self.history().names()?);
        ensure!(
            names.is_subset(&filed),
            "some of those changes are too old, and no longer kept"
        );
        Ok(self.history().joined(&names)?)
    }

    fn paths(&self, past: Option<Past>) -> Vec<String> {
        let Some(past) = past else { return Vec::new() };
        let listing = Listing::new(&past.outcome);
        listing
            .rows()
            .take(MOST_PATHS)
            .map(|row| self.here.show(&row.path))
            .collect()
    }

    pub fn files_of(&self, entries: &[String]) -> Vec<String> {
        let past = self.history().joined(&entries.iter().cloned().collect());
        self.paths(past.ok().flatten())
    }

    /// What differs from the conversation's start.
    pub fn files(&self) -> anyhow::Result<Vec<String>> {
        Ok(self.paths(self.joined(&self.spans)?))
    }

    pub fn files_by_turn(&self) -> BTreeMap<&str, Vec<String>> {
        let spans = self.spans.iter().filter(|span| !span.entries.is_empty());
        spans
            .filter_map(|span| Some((span.turn.as_deref()?, self.files_of(&span.entries))))
            .collect()
    }

    /// Of one turn, or of the whole conversation.
    pub fn diff(&self, turn: Option<&str>) -> anyhow::Result<String> {
        self.check()?;
        let range = match turn {
            Some(turn) => self.position(turn).map(|at| at..at + 1)?,
            None => 0..self.spans.len(),
        };
        let Some(past) = self.joined(&self.spans[range.clone()])? else {
            return Ok(String::new());
        };
        let later = self.joined(&self.spans[range.end..]).ok().flatten();
        let (mut tree, mut text) = (past.tree(), String::new());
        for row in Listing::new(&past.outcome).rows() {
            if text.len() > LONGEST_DIFF {
                return Ok(text + "(the rest is left out: see `cordon changes --diff`)\n");
            }
            let name = self.here.show(&row.path);
            let diff = row
                .change
                .as_ref()
                .map(|change| changes::diff(&past, &mut tree, change, &name, later.as_ref()));
            match diff.unwrap_or_default() {
                diff if diff.starts_with("--- ") => text += &diff,
                diff => text += &format!("{} {name}{}\n{diff}", row.verb(), row.suffix()),
            }
        }
        Ok(text)
    }

    /// Puts the files back as they were before this turn. What somebody else has changed stays.
    pub fn rewind(&self, turn: &str, is_dry_run: bool, live: &Live) -> anyhow::Result<Rewound> {
        let _alone = self.history().lock(|| {})?;
        let Some(past) = self.joined(&self.spans[self.position(turn)?..])? else {
            return Ok(Rewound::default());
        };
        let plan = Plan::new(&past);
        let mut rewound = Rewound::default();
        for (path, obstacle) in undo_lines::outcomes(&plan) {
            let path = self.here.show(&path);
            match obstacle {
                Some(reason) if rewound.kept.len() < MOST_PATHS => {
                    rewound.kept.push(Kept { path, reason })
                }
                None if rewound.restored.len() < MOST_PATHS => rewound.restored.push(path),
                _ => {}
            }
        }
        if !is_dry_run && plan.has_steps() {
            // As a part of this session, so that `cordon changes` shows what is left.
            let name = format!("{}undo{}", self.prefix, self.known.len());
            undo::finish(
                undo::take_back(&self.here, &plan, &live.log, &name)?,
                &live.log,
            )?;
        }
        Ok(rewound)
    }
}
