//! The sub-agents of one conversation, and the messages between them and their lead.
//!
//! This file keeps the roster. A `member` works in stints, each from a message to a report, and may
//! have a worktree or a draft by `isolation`. The `board` holds the tasks that all of them share.

pub mod board;
mod isolation;
mod member;
pub mod record;

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cancel::Cancel;
use crate::conversation::Conversation;
use crate::lock;
use crate::message::Block;
use crate::state::Detached;
use record::Member;

/// The main agent's address. Claude Code's names for it are understood too.
pub const LEAD: &str = "lead";
const LEADS_NAMES: [&str; 3] = [LEAD, "team-lead", "main"];
const MOST_RUNNING: usize = 16;
/// Unread messages of one member.
const MOST_WAITING: usize = 100;
/// Two members could otherwise answer each other for ever.
const MOST_STINTS: u32 = 100;
const LONGEST_NAME: usize = 48;
/// How long members may take to clear up when the conversation ends.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Team {
    roster: Mutex<Roster>,
    changes: Arc<Signal>,
    pub board: Mutex<board::Board>,
    /// Git takes locks of its own, and fails where it would have to wait.
    pub making_worktrees: Mutex<()>,
}

/// A member between two stints.
pub struct Resting {
    pub member: Member,
    pub agent: Detached,
    pub conversation: Conversation,
}

/// Wakes whoever waits for a change in the roster.
#[derive(Default)]
struct Signal(Mutex<()>, Condvar);

#[derive(Default)]
struct Roster {
    members: Vec<Entry>,
    for_the_lead: Vec<Block>,
}

struct Entry {
    id: String,
    /// Its id, if it was given no name.
    name: String,
    status: Status,
    unread: Vec<Block>,
    cancel: Cancel,
    /// It has only tools that read, until the lead approves its plan.
    is_planning: bool,
    stints: u32,
    /// Of its last stint, or its progress in this one.
    report: String,
    resting: Option<Resting>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Running,
    Completed,
    Failed,
    Stopped,
}

/// Another agent's words. They cannot close their own frame, or pass for a note of Cordon's.
pub fn message(from: &str, words: &str) -> Block {
    let words = ["agent-message", "cordon-note"]
        .iter()
        .fold(words.to_owned(), |words, tag| {
            let words = words.replace(&format!("<{tag}"), &format!("&lt;{tag}"));
            words.replace(&format!("</{tag}"), &format!("&lt;/{tag}"))
        });
    Block::text(format!(
        "<agent-message from=\"{from}\">\n{words}\n</agent-message>"
    ))
}

pub fn is_lead(name: &str) -> bool {
    LEADS_NAMES
        .iter()
        .any(|lead| lead.eq_ignore_ascii_case(name))
}

impl Signal {
    fn raise(&self) {
        let _waiting = lock(&self.0);
        self.1.notify_all();
    }
}

impl Roster {
    fn find(&mut self, address: &str) -> anyhow::Result<&mut Entry> {
        let is_it = |entry: &Entry| entry.id == address || entry.name.eq_ignore_ascii_case(address);
        match self.members.iter().position(is_it) {
            Some(index) => Ok(&mut self.members[index]),
            None => {
                let names: Vec<_> = self.members.iter().map(|entry| &entry.name).collect();
                bail!(
                    "there is no agent {}: this run has started {}",
                    json!(address),
                    json!(names)
                )
            }
        }
    }

    fn running(&self) -> impl Iterator<Item = &Entry> {
        self.members
            .iter()
            .filter(|entry| entry.status == Status::Running)
    }

    fn check_room(&self) -> anyhow::Result<()> {
        ensure!(
            self.running().count() < MOST_RUNNING,
            "{MOST_RUNNING} agents are running, which is the most: wait for one"
        );
        Ok(())
    }
}

impl Team {
    fn roster(&self) -> MutexGuard<'_, Roster> {
        lock(&self.roster)
    }

    /// Adds a running member, and gives the signal that stops it.
    pub fn enrol(&self, id: &str, name: &str, is_planning: bool) -> anyhow::Result<Cancel> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        ensure!(
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(is_plain)
                && name.len() <= LONGEST_NAME,
            "a name is a letter and then letters, digits, - and _, {LONGEST_NAME} at most"
        );
        let mut roster = self.roster();
        roster.check_room()?;
        ensure!(
            !is_lead(name) && roster.find(name).is_err(),
            "the name {name} is taken: choose another, or use SendMessage"
        );
        let cancel = Cancel::default();
        roster.members.push(Entry {
            id: id.to_owned(),
            name: name.to_owned(),
            status: Status::Running,
            unread: Vec::new(),
            cancel: cancel.clone(),
            is_planning,
            stints: 1,
            report: String::new(),
            resting: None,
        });
        Ok(cancel)
    }

    /// Frees the name of a member that never began.
    pub fn strike(&self, id: &str) {
        self.roster().members.retain(|entry| entry.id != id);
        self.changes.raise();
    }

    /// Ends a stint, and leaves `report` for the lead. If a message came too late for that stint,
    /// the member comes back for another.
    fn rest(
        &self,
        resting: Resting,
        status: Status,
        words: &str,
        report: Option<Block>,
    ) -> Option<Resting> {
        let mut roster = self.roster();
        let entry = roster.find(&resting.member.id).ok()?;
        (entry.status, entry.report, entry.resting) = (status, words.to_owned(), Some(resting));
        let goes_on = status == Status::Completed && !entry.unread.is_empty();
        let again = goes_on.then(|| entry.rouse().ok()).flatten();
        roster.for_the_lead.extend(report);
        drop(roster);
        self.changes.raise();
        again
    }

    /// Leaves a message for a member. One that was resting comes back, and the caller must start it.
    pub fn post(
        &self,
        to: &str,
        message: Block,
        approves_plan: bool,
    ) -> anyhow::Result<Option<Resting>> {
        let mut roster = self.roster();
        let room = roster.check_room();
        let entry = roster.find(to)?;
        ensure!(
            entry.unread.len() < MOST_WAITING,
            "{to} has {MOST_WAITING} unread messages"
        );
        ensure!(
            entry.is_planning || !approves_plan,
            "{to} is not in plan mode"
        );
        let roused = match entry.status {
            Status::Running => None,
            _ => Some(room.and_then(|()| entry.rouse())?),
        };
        entry.is_planning &= !approves_plan;
        entry.unread.push(message);
        Ok(roused)
    }

    pub fn post_to_lead(&self, message: Block) -> anyhow::Result<()> {
        let mut roster = self.roster();
        ensure!(
            roster.for_the_lead.len() < MOST_WAITING,
            "the lead has {MOST_WAITING} unread messages"
        );
        roster.for_the_lead.push(message);
        drop(roster);
        self.changes.raise();
        Ok(())
    }

    /// The unread messages of the member with this id, or of the lead.
    pub fn collect(&self, id: Option<&str>) -> Vec<Block> {
        let mut roster = self.roster();
        match id {
            None => std::mem::take(&mut roster.for_the_lead),
            Some(id) => roster
                .find(id)
                .map_or(Vec::new(), |entry| std::mem::take(&mut entry.unread)),
        }
    }

    pub fn is_planning(&self, id: &str) -> bool {
        self.roster().find(id).is_ok_and(|entry| entry.is_planning)
    }

    pub fn name_of(&self, address: &str) -> anyhow::Result<String> {
        Ok(self.roster().find(address)?.name.clone())
    }

    fn note_progress(&self, id: &str, progress: &str) {
        if let Ok(entry) = self.roster().find(id) {
            progress.clone_into(&mut entry.report);
        }
    }

    /// Each member's id, name and status.
    pub fn list(&self) -> Vec<Value> {
        let row =
            |entry: &Entry| json!({"id": entry.id, "name": entry.name, "status": entry.status});
        self.roster().members.iter().map(row).collect()
    }

    pub fn names_of_running(&self) -> Vec<String> {
        self.roster()
            .running()
            .map(|entry| entry.name.clone())
            .collect()
    }

    pub fn stop(&self, address: &str) -> anyhow::Result<()> {
        let mut roster = self.roster();
        let entry = roster.find(address)?;
        ensure!(entry.status == Status::Running, "{address} is not running");
        let cancel = entry.cancel.clone();
        drop(roster);
        cancel.set();
        Ok(())
    }

    /// A member's status and report, once it rests or `cancel` is set.
    pub fn wait_for(&self, address: &str, cancel: &Cancel) -> anyhow::Result<(Status, String)> {
        self.wait_while(cancel, |roster| {
            roster
                .find(address)
                .is_ok_and(|entry| entry.status == Status::Running)
        });
        let mut roster = self.roster();
        roster
            .find(address)
            .map(|entry| (entry.status, entry.report.clone()))
    }

    /// Waits until the lead has a message, or nobody is left who could send one.
    pub fn wait_for_news(&self, cancel: &Cancel) {
        self.wait_while(cancel, |roster| {
            roster.for_the_lead.is_empty() && roster.running().next().is_some()
        });
    }

    /// Stops every member, lets them clear up, and forgets them.
    pub fn disband(&self) {
        let mut roster = self.roster();
        roster
            .members
            .iter_mut()
            .for_each(|entry| entry.stints = MOST_STINTS);
        let signals: Vec<_> = roster.running().map(|entry| entry.cancel.clone()).collect();
        drop(roster);
        signals.iter().for_each(Cancel::set);
        if !signals.is_empty() {
            Cancel::default().within(PATIENCE, |cancel| {
                self.wait_while(cancel, |roster| roster.running().next().is_some())
            });
        }
        *self.roster() = Roster::default();
    }

    fn wait_while(&self, cancel: &Cancel, waits: impl Fn(&mut Roster) -> bool) {
        let changes = Arc::clone(&self.changes);
        let _guard = cancel.on(move || changes.raise());
        let Signal(waiting, condition) = &*self.changes;
        let waited = condition.wait_while(lock(waiting), |()| {
            !cancel.is_set() && waits(&mut self.roster())
        });
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }
}

impl Entry {
    fn rouse(&mut self) -> anyhow::Result<Resting> {
        ensure!(
            self.stints < MOST_STINTS,
            "{} has gone on {MOST_STINTS} times, which is the most",
            self.name
        );
        let mut resting = self.resting.take().context("that agent cannot go on")?;
        (self.status, self.cancel) = (Status::Running, Cancel::default());
        self.stints += 1;
        resting.agent.cancel = self.cancel.clone();
        Ok(resting)
    }
}
