//! `/undo`. Each of a turn's commands and edits has its own entry in the workspace's history, and
//! they are taken back as one.

use std::collections::{BTreeSet, HashSet};

use anyhow::Context as _;
use cordon_supervisor::Live;
use cordon_workspace::history::History;
use cordon_workspace::undo::Plan;

use crate::workspace::Here;
use crate::{undo, undo_lines};

/// How many paths the model is told of.
const NAMED: usize = 50;

#[derive(Default)]
pub struct Turns {
    /// Each turn's entries.
    turns: Vec<HashSet<String>>,
    known: HashSet<String>,
}

fn here(live: &Live) -> Here {
    let context = live.context();
    Here {
        store: context.workspace.store(&context.state_dir),
        workspace: context.workspace.clone(),
        state_dir: context.state_dir.clone(),
    }
}

impl Turns {
    /// Counts what has been filed since the last look as one turn.
    pub fn note(&mut self, live: &Live) {
        let ours = format!("{}.", live.log.session());
        let names = History::new(&here(live).store).names().unwrap_or_default();
        let is_new = |name: &String| name.starts_with(&ours) && self.known.insert(name.clone());
        self.turns.push(names.into_iter().filter(is_new).collect());
    }

    /// Gives what the model should be told.
    pub fn undo(&mut self, live: &Live) -> anyhow::Result<String> {
        let here = here(live);
        let history = History::new(&here.store);
        let _alone = history.lock(|| say!("waiting for another undo in this workspace to end"))?;
        let past = loop {
            let names = self
                .turns
                .pop()
                .context("no turn of this session has changes left to undo")?;
            if let Some(past) = history.joined(&names)? {
                break past;
            }
        };
        let plan = Plan::new(&past);
        undo_lines::print(&here, &plan, false)?;
        // As a part of this session, so that `cordon changes` shows what is left.
        let name = format!("{}.undo{}", live.log.session(), self.known.len());
        self.known.insert(name.clone());
        undo::finish(undo::take_back(&here, &plan, &live.log, &name)?, &live.log)?;
        let paths = plan.steps().map(|change| {
            let git_dir = past.outcome.git_dir_of(&change.path);
            here.show(git_dir.unwrap_or(&change.path))
        });
        let paths: BTreeSet<_> = paths.collect();
        let named: Vec<_> = paths.into_iter().take(NAMED).collect();
        Ok(format!(
            "The user has undone an earlier turn's changes, among them those to: {}",
            named.join(", ")
        ))
    }
}
