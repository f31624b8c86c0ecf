//! Slash commands, and what becomes of the answers to their requests.

use serde_json::{Value, json};

use super::menus::{self, Choice, Menu};
use super::{Chat, Effect, reports};
use crate::terminal::draw::text::counted;
use crate::terminal::json::{items, text};

#[derive(Clone)]
pub struct Command {
    pub name: String,
    pub hint: String,
    pub about: String,
}

/// Those that the terminal carries out itself. The session adds its own, and skills.
#[rustfmt::skip]
const OWN: [(&str, &str, &str); 22] = [
    ("help", "", "List the keys and the commands"),
    ("model", "[NAME]", "Choose the model"),
    ("plan", "[PROMPT]", "Plan before anything is changed"),
    ("new", "", "Start a new conversation"),
    ("resume", "[ID]", "Go on with an earlier conversation"),
    ("diff", "", "Show what a turn, or the session, has changed"),
    ("rewind", "", "Go back to an earlier turn, with its files"),
    ("undo", "", "Take back what the last turn changed in the workspace"),
    ("activity", "", "Show the hosts reached, and the files changed and held"),
    ("grant", "", "Allow something that was refused"),
    ("permissions", "", "Show the rules, or choose the mode"),
    ("policy", "", "Show the rules in force"),
    ("context", "", "Show what fills the context window"),
    ("compact", "[FOCUS]", "Replace the conversation by a summary"),
    ("cost", "", "Show the tokens used and their price"),
    ("init", "", "Have the model write a CLAUDE.md for this project"),
    ("mcp", "", "Show and switch the MCP servers"),
    ("agents", "", "Show the sub-agents, and stop one that runs"),
    ("vim", "", "Switch vim's keys on or off"),
    ("keybindings", "", "Edit your key bindings"),
    ("clear", "", "The same as /new"),
    ("exit", "", "Leave"),
];
/// These wait for the end of the turn.
const BETWEEN_TURNS: [&str; 7] = [
    "init", "new", "clear", "resume", "rewind", "undo", "compact",
];

pub fn all(offered: &Value) -> Vec<Command> {
    let own = OWN.map(|(name, hint, about)| [name, hint, about]);
    let theirs = items(offered).iter().map(|command| {
        ["name", "argumentHint", "description"].map(|member| text(&command[member]))
    });
    let theirs = theirs.filter(|[name, ..]| OWN.iter().all(|own| own.0 != *name));
    let command = |[name, hint, about]: [&str; 3]| Command {
        name: name.to_owned(),
        hint: hint.to_owned(),
        about: about.to_owned(),
    };
    own.into_iter().chain(theirs).map(command).collect()
}

/// The name and the arguments. A prompt may start with a path, which is no command.
pub fn split(line: &str) -> Option<(&str, &str)> {
    let line = line.trim().strip_prefix('/')?;
    let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let is_name = name
        .chars()
        .all(|c| c.is_alphanumeric() || "-_:".contains(c));
    is_name.then_some((name, rest.trim()))
}

/// Whether the line is carried out during a turn too.
pub fn is_immediate(line: &str) -> bool {
    let name = split(line).map(|(name, _)| name.to_ascii_lowercase());
    let is_own = |name: &str| ["", "quit"].contains(&name) || OWN.iter().any(|own| own.0 == name);
    line.starts_with('!')
        || name.is_some_and(|name| is_own(&name) && !BETWEEN_TURNS.contains(&name.as_str()))
}

impl Chat<'_> {
    pub(super) fn carry_out(&mut self, line: &str) {
        if let Some(command) = line.strip_prefix('!') {
            return self.request(json!({"subtype": "cordon_shell", "command": command.trim()}));
        }
        let Some((name, rest)) = split(line) else {
            return self.say(line);
        };
        let simple = |subtype: &str| json!({"subtype": subtype});
        match name.to_ascii_lowercase().as_str() {
            "help" | "" => self.show(Effect::Help),
            "exit" | "quit" => self.show(Effect::Exit),
            "vim" => self.show(Effect::SwitchVim),
            "keybindings" => self.show(Effect::EditKeys),
            "model" if rest.is_empty() => self.offer(
                menus::models(&self.models, &self.status.model),
                "the session names no models: use /model NAME",
            ),
            "model" => self.request(json!({"subtype": "set_model", "model": rest})),
            "plan" => self.request_then(
                json!({"subtype": "set_permission_mode", "mode": "plan"}),
                rest,
            ),
            "new" | "clear" => self.request(simple("cordon_new")),
            "resume" if rest.is_empty() => self.request(simple("cordon_conversations")),
            "resume" => self.request(json!({"subtype": "cordon_resume", "id": rest})),
            purpose @ ("diff" | "rewind" | "undo") => {
                self.request_then(simple("cordon_turns"), purpose)
            }
            "activity" => self.report("So far", &reports::activity(&self.status)),
            "grant" => match menus::grants(&self.grantable) {
                Some(menu) => self.show(Effect::Menu(menu)),
                None => self.notice("nothing has been refused that you may allow"),
            },
            "permissions" => self.show(Effect::Menu(menus::permissions(
                &self.status,
                &self.grantable,
            ))),
            "policy" => self.request(simple("cordon_policy")),
            "context" => self.request(simple("get_context_usage")),
            "cost" => self.request(simple("cordon_cost")),
            "mcp" => self.request(simple("mcp_status")),
            "agents" => self.request(simple("cordon_agents")),
            name @ ("compact" | "init") => self.say(format!("/{name} {rest}").trim()),
            // MCP servers may add prompts at any time.
            _ if name.starts_with("mcp__")
                || self.commands.iter().any(|command| command.name == name) =>
            {
                self.say(line)
            }
            _ => self.notice(&format!("there is no command /{name}: /help lists them")),
        }
    }

    pub fn choose(&mut self, choice: Choice) {
        match choice {
            Choice::Request(request) => self.request(request),
            Choice::Menu(menu) => self.show(Effect::Menu(menu)),
            Choice::Nothing => {}
        }
    }

    fn offer(&mut self, menu: Menu, otherwise: &str) {
        match menu.items.is_empty() {
            true => self.notice(otherwise),
            false => self.show(Effect::Menu(menu)),
        }
    }

    fn report(&mut self, title: &'static str, text: &str) {
        self.show(Effect::Report(title, text.to_owned()));
    }

    /// `then` is what came with the request.
    pub(super) fn take_answer(&mut self, request: &Value, then: &str, answer: Value) {
        match text(&request["subtype"]) {
            "initialize" => {
                self.status.update(&answer["cordon"]);
                self.commands = all(&answer["commands"]);
                self.models = items(&answer["models"]).to_vec();
                self.show(Effect::Opened);
                self.note_state();
            }
            // A prompt that was lost on its way must not keep the terminal busy.
            "interrupt" => {
                self.unechoed.clear();
                self.note_state();
            }
            "set_model" => self.notice(&format!("the model is now {}", text(&request["model"]))),
            "set_permission_mode" if !then.is_empty() => self.queue_prompt(then),
            "cordon_shell" => {
                self.show(Effect::Shell(text(&request["command"]).to_owned(), answer))
            }
            "cordon_files" => self.show(Effect::Files(text(&request["query"]).to_owned(), answer)),
            "cordon_new" => self.begin_anew("this is a new conversation"),
            "cordon_resume" => {
                self.begin_anew(&format!("conversation {}", text(&answer["session_id"])));
                self.request(json!({"subtype": "cordon_history"}));
            }
            "cordon_history" => {
                let lines = items(&answer["lines"]).iter().cloned();
                self.effects.extend(lines.map(Effect::Earlier));
                self.show(Effect::TurnEnded(Value::Null));
            }
            "cordon_conversations" => self.offer(
                menus::conversations(&answer),
                "this workspace has no earlier conversation",
            ),
            "cordon_turns" => self.take_turns(then, items(&answer["turns"])),
            "cordon_diff" if text(&answer["diff"]).is_empty() => self.notice("nothing has changed"),
            "cordon_diff" => self.show(Effect::Diff(text(&answer["diff"]).to_owned())),
            "cordon_rewind" => {
                if request["files"] == true {
                    let since = self.turns.iter().skip_while(|id| request["turn"] != **id);
                    self.undone.extend(since.cloned());
                }
                for kept in items(&answer["kept"]).iter().take(20) {
                    self.notice(&format!(
                        "{} stays as it is: {}",
                        text(&kept["path"]),
                        text(&kept["reason"])
                    ));
                }
                let restored = counted(items(&answer["restored"]).len(), "file");
                if request["conversation"] == true {
                    self.show(Effect::Divider(format!(
                        "rewound, with {restored} restored"
                    )));
                    self.show(Effect::Draft(text(&answer["prompt"]).to_owned()));
                } else {
                    self.notice(&format!("{restored} restored"));
                }
            }
            "cordon_grant" => {
                self.grantable.retain(|refusal| refusal.id != request["id"]);
                self.notice(&format!("commands may now {}", text(&answer["granted"])));
            }
            "cordon_policy" => self.report("Policy", text(&answer["text"])),
            "cordon_cost" => self.report("Cost", text(&answer["text"])),
            "get_context_usage" => self.report("Context", &reports::context(&answer)),
            "mcp_status" => self.offer(
                menus::servers(&answer),
                "there are no MCP servers: `cordon mcp add` adds one",
            ),
            "mcp_toggle" | "mcp_reconnect" => self.request(json!({"subtype": "mcp_status"})),
            "cordon_agents" => self.offer(menus::agents(&answer), "there are no agents"),
            _ => {}
        }
    }

    fn begin_anew(&mut self, words: &str) {
        self.status.tasks.clear();
        self.show(Effect::Divider(words.to_owned()));
    }

    fn take_turns(&mut self, purpose: &str, turns: &[Value]) {
        self.turns = turns
            .iter()
            .map(|turn| text(&turn["uuid"]).to_owned())
            .collect();
        let changing = turns
            .iter()
            .filter(|turn| !items(&turn["files"]).is_empty());
        let changing =
            changing.filter(|turn| purpose != "undo" || !self.undone.contains(text(&turn["uuid"])));
        let changing: Vec<_> = changing.collect();
        match (purpose, &changing[..]) {
            ("rewind", _) => self.offer(menus::rewinds(turns), "there is no turn to go back to"),
            ("undo", []) => self.notice("no turn has changed anything that can be undone"),
            ("undo", [.., last]) => self.request(menus::rewind(last, true, false)),
            (_, [] | [_]) => self.request(json!({"subtype": "cordon_diff"})),
            _ => self.show(Effect::Menu(menus::diffs(&changing))),
        }
    }
}
