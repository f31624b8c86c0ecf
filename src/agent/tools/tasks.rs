//! `TaskCreate`, `TaskGet`, `TaskUpdate` and `TaskList`.

use anyhow::ensure;
use serde_json::json;

use super::{Call, Output};
use crate::agent::Agent;
use crate::cancel::Cancel;
use crate::session::Session;
use crate::team::board::{Board, Status};
use crate::{lock, text};

/// The most of the list that the model is shown, in bytes.
const LONGEST: usize = 30_000;

impl Session {
    /// Takes up the board of a conversation that has just been opened.
    pub fn open_board(&self, is_new: bool) {
        let read = || {
            let stored: Option<String> =
                self.supervisor
                    .call("agent.tasks", json!({}), &Cancel::default())?;
            stored.map_or(Ok(Board::default()), |stored| Board::read(&stored))
        };
        let mut board = Board::default();
        match (!is_new).then(read) {
            Some(Ok(stored)) => board = stored,
            Some(Err(error)) => {
                self.frontend.notice(format!("this conversation's tasks are left out, and new ones will not be saved: {error:#}"));
                board.is_unsaved = true;
            }
            None => {}
        }
        let before = std::mem::replace(&mut *lock(&self.team.board), board.clone());
        if before.rows() != board.rows() {
            self.show_board(&board);
        }
    }

    fn show_board(&self, board: &Board) {
        self.emit(json!({"type": "system", "subtype": "cordon_tasks", "tasks": board.rows()}));
    }
}

impl Agent<'_> {
    /// Makes the whole change or none of it, and one at a time: two members cannot claim one task.
    fn change_board<T>(
        &self,
        change: impl FnOnce(&mut Board) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut board = lock(&self.session.team.board);
        let mut changed = board.clone();
        let result = change(&mut changed)?;
        let params = json!({"text": changed.stored()?});
        if !changed.is_unsaved {
            self.session
                .supervisor
                .call_with("agent.tasks", params, &[], &Cancel::default())?;
        }
        self.session.show_board(&changed);
        *board = changed;
        Ok(result)
    }

    fn clear_with_hooks(
        &self,
        event: &str,
        id: u64,
        subject: &str,
        description: &str,
    ) -> anyhow::Result<Output> {
        let mut input = json!({"task_id": id.to_string(), "task_subject": subject, "task_description": description});
        if let Some(member) = self.member() {
            (input["teammate_name"], input["team_name"]) =
                (json!(member.address()), json!(member.team_name));
        }
        let hooked = self.hooks(event, input)?;
        ensure!(!hooked.blocked, "a hook has blocked it: {}", hooked.why());
        Ok(Output {
            notes: hooked.notes(),
            ..Output::default()
        })
    }

    pub(super) fn create_task(&self, call: &Call) -> anyhow::Result<Output> {
        let (subject, description) = (call.text("subject"), call.text("description"));
        let id = lock(&self.session.team.board).next_id();
        let notes = self
            .clear_with_hooks("TaskCreated", id, subject, description)?
            .notes;
        self.change_board(|board| board.create(id, &call.input))?;
        let response =
            json!({"task": {"id": id.to_string(), "subject": subject, "description": description}});
        Ok(Output {
            notes,
            ..Output::text(format!("It is task {id}.")).with(response)
        })
    }

    pub(super) fn update_task(&self, call: &Call) -> anyhow::Result<Output> {
        let mut trial = lock(&self.session.team.board).clone();
        let (id, before) = trial
            .find(call.text("taskId"))
            .map(|(id, task)| (id, task.clone()))?;
        // No hook hears of a change that could not be made.
        trial.update(id, &call.input, &self.address())?;
        let notes = match call.input["status"] == "completed" && before.status != Status::Completed
        {
            true => {
                self.clear_with_hooks("TaskCompleted", id, &before.subject, &before.description)?
                    .notes
            }
            false => Vec::new(),
        };
        let (fields, blockers) = self.change_board(|board| {
            let fields = board.update(id, &call.input, &self.address())?;
            let blockers = board
                .find(&id.to_string())
                .map(|(_, task)| board.open_blockers(task));
            Ok((fields, blockers.unwrap_or_default()))
        })?;
        let mut said = format!("Task {id} is updated: {}.", fields.join(", "));
        let mut response =
            json!({"success": true, "taskId": id.to_string(), "updatedFields": fields});
        if call.input["status"].is_string() && call.input["status"] != json!(before.status) {
            response["statusChange"] = json!({"from": before.status, "to": call.input["status"]});
        }
        if !blockers.is_empty() {
            said += &format!(" It still waits for: {}.", blockers.join(", "));
            response["openBlockers"] = blockers.into();
        }
        Ok(Output {
            notes,
            ..Output::text(said).with(response)
        })
    }

    pub(super) fn get_task(&self, call: &Call) -> anyhow::Result<Output> {
        let board = lock(&self.session.team.board);
        let task = board
            .find(call.text("taskId"))
            .map(|(id, task)| board.describe(id, task))?;
        Ok(Output::text(task.to_string()).with(json!({"task": task})))
    }

    pub(super) fn list_tasks(&self) -> Output {
        let tasks = lock(&self.session.team.board).rows();
        let mut lines = String::new();
        for task in &tasks {
            lines += &format!(
                "{} [{}] {}",
                text(&task["id"]),
                text(&task["status"]),
                text(&task["subject"])
            );
            lines.extend(
                task["owner"]
                    .as_str()
                    .map(|owner| format!(" (owner: {owner})")),
            );
            lines.extend(
                task["blockedBy"]
                    .get(0)
                    .map(|_| format!(" (waits for {})", task["blockedBy"])),
            );
            lines.push('\n');
        }
        let shown = if tasks.is_empty() {
            "There are no tasks."
        } else {
            lines.trim_end()
        };
        Output::text(self.fit(shown, LONGEST)).with(json!({"tasks": tasks}))
    }
}
