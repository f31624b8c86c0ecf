//! Turns a session's lines into the updates of `session/update`.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Value, json};

use super::calls::{self, code, fenced, markdown};
use crate::lines::{begins_turn, items, kind, text};

/// How much of a running command's output is shown. Each update holds all of it.
const LIVE_OUTPUT: usize = 8 << 10;

#[derive(Default)]
pub struct Updates {
    /// The lines are an earlier conversation's, so the editor has not seen the prompts.
    pub is_replay: bool,
    /// The model's reply has come in pieces, so its whole blocks say nothing new.
    has_streamed: bool,
    has_spoken: bool,
    /// The calls without a result yet, and the end of each one's output.
    pub running: HashMap<String, String>,
}

impl Updates {
    pub fn of(&mut self, line: &Value, cwd: &Path) -> Vec<Value> {
        let is_main = line["parent_tool_use_id"].is_null();
        match kind(line) {
            ("stream_event", _) if is_main => {
                self.piece(&line["event"]["delta"]).into_iter().collect()
            }
            ("assistant", _) => {
                let blocks = items(&line["message"]["content"]).iter();
                blocks
                    .filter_map(|block| self.block(block, is_main, cwd))
                    .collect()
            }
            ("user", _) => self.user(line, is_main),
            ("result", _) => {
                // A command's answer is in its result alone.
                let is_news = !std::mem::take(&mut self.has_spoken) && line["is_error"] != true;
                let said = line["result"]
                    .as_str()
                    .filter(|said| is_news && !said.is_empty());
                said.map(|said| chunk("agent_message_chunk", said))
                    .into_iter()
                    .collect()
            }
            ("system", "cordon_output") => self.output(line).into_iter().collect(),
            ("system", "cordon_tasks") => vec![plan(&line["tasks"])],
            ("system", "cordon_notice") => vec![aside(&code(text(&line["text"])))],
            ("system", "cordon_refusal") => vec![refusal(line)],
            _ => Vec::new(),
        }
    }

    fn piece(&mut self, delta: &Value) -> Option<Value> {
        let update = match text(&delta["type"]) {
            "text_delta" => chunk("agent_message_chunk", text(&delta["text"])),
            "thinking_delta" => chunk("agent_thought_chunk", text(&delta["thinking"])),
            _ => return None,
        };
        (self.has_streamed, self.has_spoken) = (true, true);
        Some(update)
    }

    fn block(&mut self, block: &Value, is_main: bool, cwd: &Path) -> Option<Value> {
        let is_news = is_main && !self.has_streamed;
        self.has_spoken = true;
        match text(&block["type"]) {
            "text" if is_news => Some(chunk("agent_message_chunk", text(&block["text"]))),
            "thinking" if is_news => Some(chunk("agent_thought_chunk", text(&block["thinking"]))),
            "tool_use" => {
                self.running
                    .insert(text(&block["id"]).to_owned(), String::new());
                let mut call =
                    calls::describe(&block["id"], text(&block["name"]), &block["input"], cwd);
                (call["sessionUpdate"], call["status"]) = ("tool_call".into(), "pending".into());
                Some(call)
            }
            _ => None,
        }
    }

    fn user(&mut self, line: &Value, is_main: bool) -> Vec<Value> {
        self.has_streamed &= !is_main;
        self.has_spoken &= !begins_turn(line);
        let content = &line["message"]["content"];
        let mut updates = Vec::new();
        for block in items(content).iter().chain([content]) {
            let id = text(&block["tool_use_id"]);
            if let Some(said) = block["text"].as_str().or(block.as_str()) {
                updates
                    .extend((self.is_replay && is_main).then(|| chunk("user_message_chunk", said)));
            } else if self.running.remove(id).is_some() {
                let status = if block["is_error"] == true {
                    "failed"
                } else {
                    "completed"
                };
                updates.push(progress(
                    id,
                    status,
                    calls::outcome(block, &line["tool_use_result"]),
                ));
            }
        }
        updates
    }

    fn output(&mut self, line: &Value) -> Option<Value> {
        let id = text(&line["tool_use_id"]);
        let output = self.running.get_mut(id)?;
        output.push_str(text(&line["text"]));
        output.drain(..output.ceil_char_boundary(output.len().saturating_sub(LIVE_OUTPUT)));
        Some(progress(
            id,
            "in_progress",
            Some(vec![markdown(&fenced(output))]),
        ))
    }
}

pub fn progress(id: &str, status: &str, content: Option<Vec<Value>>) -> Value {
    json!({"sessionUpdate": "tool_call_update", "toolCallId": id, "status": status, "content": content})
}

fn chunk(kind: &str, text: &str) -> Value {
    json!({"sessionUpdate": kind, "content": {"type": "text", "text": text}})
}

/// A word of Cordon's own, set off from the model's.
fn aside(markdown: &str) -> Value {
    chunk(
        "agent_message_chunk",
        &format!("\n\n> **Cordon:** {markdown}\n\n"),
    )
}

fn refusal(line: &Value) -> Value {
    let [target, rule, source] = ["target", "rule", "source"].map(|name| code(text(&line[name])));
    let advice = line["advice"]
        .as_str()
        .map(|advice| format!(" To allow it: {}", code(advice)));
    aside(&format!(
        "refused {target} by {rule} ({source}).{}",
        advice.unwrap_or_default()
    ))
}

fn plan(tasks: &Value) -> Value {
    let entries = items(tasks).iter().map(|task| {
        let status = Some(text(&task["status"])).filter(|it| ["in_progress", "completed"].contains(it));
        json!({"content": text(&task["subject"]), "priority": "medium", "status": status.unwrap_or("pending")})
    });
    json!({"sessionUpdate": "plan", "entries": entries.collect::<Vec<_>>()})
}

pub fn commands(facts: &Value) -> Value {
    let commands = items(&facts["commands"]).iter().map(|command| {
        let hint = command["argumentHint"].as_str().filter(|hint| !hint.is_empty());
        let input = hint.map(|hint| json!({"hint": hint}));
        json!({"name": command["name"], "description": text(&command["description"]), "input": input})
    });
    json!({"sessionUpdate": "available_commands_update", "availableCommands": commands.collect::<Vec<_>>()})
}

/// The mode and the model, with the choices for each. `facts` is the response to `initialize`.
pub fn settings(facts: &Value) -> Value {
    let (mode, model) = (
        &facts["cordon"]["permission_mode"],
        &facts["cordon"]["model"],
    );
    let mut modes: Vec<_> = items(&facts["cordon"]["modes"]).iter().collect();
    if !modes.contains(&mode) {
        modes.push(mode);
    }
    let modes = |key: &str| -> Vec<_> {
        let named = modes.iter().map(|mode| (mode, mode_name(text(mode))));
        named
            .map(|(mode, name)| json!({key: mode, "name": name}))
            .collect()
    };
    let models = items(&facts["models"]).iter();
    let mut models: Vec<_> = models
        .map(|it| json!({"value": it["value"], "name": it["displayName"], "description": it["description"]}))
        .collect();
    if !models.iter().any(|it| it["value"] == *model) {
        models.push(json!({"value": model, "name": model}));
    }
    let select = |id: &str, name: &str, current: &Value, options: Vec<Value>| json!({"id": id, "name": name, "category": id, "type": "select", "currentValue": current, "options": options});
    json!({
        "modes": {"currentModeId": mode, "availableModes": modes("id")},
        "configOptions": [select("mode", "Mode", mode, modes("value")), select("model", "Model", model, models)],
    })
}

fn mode_name(mode: &str) -> &str {
    match mode {
        "default" => "Ask first",
        "acceptEdits" => "Accept edits",
        "plan" => "Plan",
        "auto" => "Auto",
        "dontAsk" => "Refuse without asking",
        "bypassPermissions" => "Allow without asking",
        other => other,
    }
}
