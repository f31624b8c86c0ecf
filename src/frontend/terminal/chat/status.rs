//! What is known of the session.

use serde::Deserialize;
use serde_json::Value;

use crate::terminal::json::{items, text, texts};

#[derive(Default)]
pub struct Status {
    pub workspace: String,
    pub cwd: String,
    pub model: String,
    pub mode: String,
    /// Those that the user may choose.
    pub modes: Vec<String>,
    pub branch: String,
    pub context_tokens: u64,
    pub context_window: u64,
    pub cost: f64,
    pub is_busy: bool,
    pub is_compacting: bool,
    pub hosts: Vec<String>,
    pub changed: Vec<String>,
    pub held: Vec<String>,
    pub tasks: Vec<Task>,
}

pub struct Task {
    pub subject: String,
    /// What to say while it is being done.
    pub doing: String,
    pub status: String,
    pub owner: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    pub id: Value,
    pub kind: String,
    pub target: String,
    pub program: Option<String>,
    pub rule: String,
    pub source: String,
    pub advice: Option<String>,
    pub grantable: bool,
    /// What a grant would allow, which may be more than was refused, and for how long it may.
    pub grant: String,
    pub answers: Vec<String>,
    pub tool_use_id: Option<String>,
}

impl Refusal {
    /// `connect to example.com:443`
    pub fn action(&self) -> String {
        let verb = match self.kind.as_str() {
            "network" => "connect to",
            "fs_read" => "read",
            "fs_write" => "write to",
            "permission" | "command" | "hook" => return self.target.clone(),
            other => other,
        };
        format!("{verb} {}", self.target)
    }
}

impl Status {
    /// Takes whichever of its members `line` has.
    pub fn update(&mut self, line: &Value) {
        let words = [
            (&mut self.workspace, "workspace"),
            (&mut self.cwd, "cwd"),
            (&mut self.model, "model"),
            (&mut self.mode, "permission_mode"),
            (&mut self.branch, "branch"),
        ];
        for (field, value) in words
            .into_iter()
            .filter_map(|(field, name)| Some((field, line.get(name)?)))
        {
            *field = text(value).to_owned();
        }
        let lists = [
            (&mut self.modes, "modes"),
            (&mut self.hosts, "hosts"),
            (&mut self.changed, "changed"),
            (&mut self.held, "held"),
        ];
        for (field, value) in lists
            .into_iter()
            .filter_map(|(field, name)| Some((field, line.get(name)?)))
        {
            *field = texts(value);
        }
        self.context_tokens = line["context_tokens"]
            .as_u64()
            .unwrap_or(self.context_tokens);
        self.context_window = line["context_window"]
            .as_u64()
            .unwrap_or(self.context_window);
        self.is_busy = line["busy"].as_bool().unwrap_or(self.is_busy);
        self.cost = line["cost_usd"].as_f64().unwrap_or(self.cost);
        if let Some(tasks) = line.get("tasks") {
            let task = |task: &Value| Task {
                subject: text(&task["subject"]).to_owned(),
                doing: task["activeForm"]
                    .as_str()
                    .unwrap_or(text(&task["subject"]))
                    .to_owned(),
                status: text(&task["status"]).to_owned(),
                owner: text(&task["owner"]).to_owned(),
            };
            self.tasks = items(tasks).iter().map(task).collect();
        }
    }

    /// The mode that Shift-Tab leads to. It never leads to one in which nothing is asked.
    pub fn mode_after(&self, current: &str) -> Option<&'static str> {
        let cycle = ["default", "acceptEdits", "plan"];
        let after = cycle
            .iter()
            .position(|&mode| mode == current)
            .map_or(0, |at| at + 1);
        let mut others = cycle.into_iter().cycle().skip(after).take(cycle.len());
        others.find(|&mode| mode != current && self.modes.iter().any(|offered| offered == mode))
    }
}
