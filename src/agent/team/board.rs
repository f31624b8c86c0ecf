//! The tasks that a lead and its team share. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::LEAD;
use crate::{items, text};

const VERSION: u64 = 1;
const MOST_TASKS: usize = 1000;
/// Of the stored form, in bytes.
const LARGEST: usize = 2 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Board {
    last_id: u64,
    tasks: BTreeMap<u64, Task>,
    /// The stored board could not be read, and so must not be overwritten.
    #[serde(skip)]
    pub is_unsaved: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Task {
    pub subject: String,
    pub description: String,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    active_form: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<String>,
    blocked_by: BTreeSet<u64>,
    metadata: Map<String, Value>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Pending,
    InProgress,
    Completed,
}

fn ids<'a>(numbers: impl Iterator<Item = &'a u64>) -> Vec<String> {
    numbers.map(u64::to_string).collect()
}

impl Board {
    pub fn read(stored: &str) -> anyhow::Result<Self> {
        let stored: Value = serde_json::from_str(stored.trim_start_matches('\u{feff}'))?;
        ensure!(
            stored["v"] == VERSION,
            "it has version {}, and this Cordon reads version {VERSION}",
            stored["v"]
        );
        Ok(serde_json::from_value(stored)?)
    }

    pub fn stored(&self) -> anyhow::Result<String> {
        let mut stored = json!(self);
        stored["v"] = VERSION.into();
        let stored = stored.to_string();
        ensure!(
            stored.len() <= LARGEST && self.tasks.len() <= MOST_TASKS,
            "the board holds {MOST_TASKS} tasks and {} MiB at most: delete some",
            LARGEST >> 20
        );
        Ok(stored)
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn create(&mut self, id: u64, input: &Value) -> anyhow::Result<()> {
        self.tasks.insert(id, Task::default());
        self.update(id, input, LEAD).map(drop)
    }

    pub fn find(&self, id: &str) -> anyhow::Result<(u64, &Task)> {
        let number = id.trim().trim_start_matches('#').parse().ok();
        let found = number.and_then(|number| Some((number, self.tasks.get(&number)?)));
        found.with_context(|| format!("there is no task {}", json!(id)))
    }

    /// Makes the changes that `TaskUpdate`'s input names, and gives their fields. After a failure
    /// the board is half changed, so call it on a copy.
    pub fn update(
        &mut self,
        id: u64,
        input: &Value,
        who: &str,
    ) -> anyhow::Result<Vec<&'static str>> {
        let task = self
            .tasks
            .get_mut(&id)
            .context("the task has been deleted")?;
        let takes_it = input["owner"].is_string() || input["status"].is_string();
        if let Some(owner) = task
            .owner
            .as_deref()
            .filter(|owner| takes_it && who != LEAD && !owner.eq_ignore_ascii_case(who))
        {
            bail!("task {id} belongs to {owner}: take another");
        }
        if input["status"] == "deleted" {
            self.tasks.remove(&id);
            self.tasks
                .values_mut()
                .for_each(|task| _ = task.blocked_by.remove(&id));
            return Ok(vec!["deleted"]);
        }
        let mut changed = Vec::new();
        let mut given = |field: &'static str| {
            Some(&input[field])
                .filter(|value| !value.is_null())
                .inspect(|_| changed.push(field))
        };
        if let Some(subject) = given("subject") {
            ensure!(!text(subject).trim().is_empty(), "the subject is empty");
            task.subject = text(subject).to_owned();
        }
        if let Some(description) = given("description") {
            task.description = text(description).to_owned();
        }
        if let Some(form) = given("activeForm") {
            task.active_form = Some(text(form).to_owned());
        }
        if let Some(owner) = given("owner") {
            task.owner = Some(text(owner).trim().to_owned()).filter(|owner| !owner.is_empty());
        }
        if let Some(status) = given("status") {
            task.status = Status::deserialize(status)?;
        }
        if let Some(more) = given("metadata").and_then(Value::as_object) {
            task.metadata.extend(more.clone());
            task.metadata.retain(|_, value| !value.is_null());
        }
        // To begin a task is to claim it.
        if input["status"] == "in_progress" && task.owner.is_none() && who != LEAD {
            task.owner = Some(who.to_owned());
            changed.push("owner");
        }
        for (field, name) in [("addBlocks", "blocks"), ("addBlockedBy", "blockedBy")] {
            for other in items(&input[field]) {
                let other = self.find(text(other))?.0;
                match name {
                    "blocks" => self.order(id, other)?,
                    _ => self.order(other, id)?,
                }
            }
            changed.extend((!items(&input[field]).is_empty()).then_some(name));
        }
        Ok(changed)
    }

    fn order(&mut self, first: u64, then: u64) -> anyhow::Result<()> {
        let (mut seen, mut next) = (BTreeSet::new(), vec![first]);
        while let Some(id) = next.pop() {
            ensure!(
                id != then,
                "tasks {first} and {then} would wait for each other"
            );
            let task = self.tasks.get(&id).filter(|_| seen.insert(id));
            next.extend(task.into_iter().flat_map(|task| &task.blocked_by));
        }
        self.tasks.entry(then).or_default().blocked_by.insert(first);
        Ok(())
    }

    /// The unfinished tasks that `task` waits for.
    pub fn open_blockers(&self, task: &Task) -> Vec<String> {
        let is_open = |id: &&u64| {
            self.tasks
                .get(id)
                .is_some_and(|task| task.status != Status::Completed)
        };
        ids(task.blocked_by.iter().filter(is_open))
    }

    /// As `TaskGet` gives it.
    pub fn describe(&self, id: u64, task: &Task) -> Value {
        let blocks = self
            .tasks
            .iter()
            .filter(|(_, other)| other.blocked_by.contains(&id));
        let mut whole = json!(task);
        whole["id"] = id.to_string().into();
        whole["blocks"] = ids(blocks.map(|(id, _)| id)).into();
        whole["blockedBy"] = ids(task.blocked_by.iter()).into();
        whole
    }

    /// As `TaskList` gives them.
    pub fn rows(&self) -> Vec<Value> {
        let row = |(id, task): (&u64, &Task)| {
            let mut row = json!({"id": id.to_string(), "subject": task.subject, "status": task.status, "blockedBy": self.open_blockers(task)});
            for (name, value) in [("owner", &task.owner), ("activeForm", &task.active_form)] {
                if let Some(value) = value {
                    row[name] = value.as_str().into();
                }
            }
            row
        };
        self.tasks.iter().map(row).collect()
    }
}
