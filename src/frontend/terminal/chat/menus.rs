//! The lists that commands let the user choose from.

use serde_json::{Value, json};

use super::status::{Refusal, Status};
use crate::terminal::draw::text::{counted, head};
use crate::terminal::json::{items, text, texts};

#[derive(Clone)]
pub struct Menu {
    pub title: String,
    pub about: String,
    pub items: Vec<Item>,
    pub selected: usize,
    /// To choose is to give a right.
    pub is_grant: bool,
}

#[derive(Clone)]
pub struct Item {
    pub label: String,
    pub detail: String,
    /// Shown while it is selected.
    pub preview: String,
    pub choice: Choice,
}

#[derive(Clone)]
pub enum Choice {
    /// A control request.
    Request(Value),
    Menu(Menu),
    Nothing,
}

fn menu(title: &str, about: &str, items: impl IntoIterator<Item = Item>) -> Menu {
    Menu {
        title: title.to_owned(),
        about: about.to_owned(),
        items: items.into_iter().collect(),
        selected: 0,
        is_grant: false,
    }
}

fn item(label: &str, detail: &str, choice: Choice) -> Item {
    Item {
        label: head(label.trim(), 400)
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned(),
        detail: detail.to_owned(),
        preview: String::new(),
        choice,
    }
}

fn request(label: &str, detail: &str, request: Value) -> Item {
    item(label, detail, Choice::Request(request))
}

pub fn models(models: &[Value], current: &str) -> Menu {
    let choice = |model: &Value| {
        let set = json!({"subtype": "set_model", "model": model["value"]});
        let (name, about) = (text(&model["displayName"]), text(&model["description"]));
        let about = about.strip_prefix(&format!("{name}: ")).unwrap_or(about);
        request(name, about, set)
    };
    let is_current = |model: &Value| model["value"] == current || model["resolvedModel"] == current;
    Menu {
        selected: models.iter().position(is_current).unwrap_or(0),
        ..menu(
            "Model",
            &format!("Now {current}. /model NAME takes any other."),
            models.iter().map(choice),
        )
    }
}

pub fn permissions(status: &Status, refusals: &[Refusal]) -> Menu {
    let mode = |mode: &String| {
        let about = match mode.as_str() {
            "default" => "asks before an edit",
            "acceptEdits" => "edits the workspace without asking",
            "plan" => "only reads, and presents a plan",
            "auto" => "has a model judge what would be asked",
            "dontAsk" => "refuses what would be asked",
            "bypassPermissions" => "asks nothing; the sandbox and the denies hold",
            _ => "",
        };
        request(
            mode,
            about,
            json!({"subtype": "set_permission_mode", "mode": mode}),
        )
    };
    let rules = request(
        "Show the rules",
        "each with its file and line",
        json!({"subtype": "cordon_policy"}),
    );
    let refused =
        grants(refusals).map(|menu| item("Allow what was refused", "", Choice::Menu(menu)));
    let items = [rules]
        .into_iter()
        .chain(refused)
        .chain(status.modes.iter().map(mode));
    menu(
        "Permissions",
        &format!("The mode is {}.", status.mode),
        items,
    )
}

fn grant(refusal: &Refusal) -> Menu {
    let lasting = |lasts: &String| {
        let label = if lasts == "always" {
            "Yes, always in this workspace"
        } else {
            "Yes, for this session"
        };
        request(
            label,
            "",
            json!({"subtype": "cordon_grant", "id": refusal.id, "lasts": lasts}),
        )
    };
    let items = refusal
        .answers
        .iter()
        .map(lasting)
        .chain([item("No", "", Choice::Nothing)]);
    let about = format!("{} ({})", refusal.rule, refusal.source);
    Menu {
        is_grant: true,
        ..menu(&format!("Let commands {}?", refusal.grant), &about, items)
    }
}

/// The latest comes first.
pub fn grants(refusals: &[Refusal]) -> Option<Menu> {
    let choice =
        |refusal: &Refusal| item(&refusal.grant, &refusal.rule, Choice::Menu(grant(refusal)));
    match refusals {
        [] => None,
        [only] => Some(grant(only)),
        _ => Some(menu(
            "Allow what was refused",
            "",
            refusals.iter().rev().map(choice),
        )),
    }
}

pub fn conversations(answer: &Value) -> Menu {
    let choice = |conversation: &Value| {
        let (prompt, id) = (
            text(&conversation["first_prompt"]),
            text(&conversation["id"]),
        );
        let modified = text(&conversation["modified"]).parse::<jiff::Timestamp>();
        let age = modified.map(|time| age(jiff::Timestamp::now().as_second() - time.as_second()));
        Item {
            preview: format!("{id}\n\n{prompt}"),
            ..request(
                prompt,
                &age.unwrap_or_default(),
                json!({"subtype": "cordon_resume", "id": id}),
            )
        }
    };
    menu(
        "Resume a conversation",
        "",
        items(&answer["conversations"]).iter().map(choice),
    )
}

fn age(seconds: i64) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let unit = units.into_iter().find(|(length, _)| seconds >= *length);
    unit.map_or("just now".to_owned(), |(length, name)| {
        counted((seconds / length) as usize, name) + " ago"
    })
}

fn turn(turn: &Value, choice: Choice) -> Item {
    let files = texts(&turn["files"]);
    let detail = if files.is_empty() {
        String::new()
    } else {
        counted(files.len(), "file")
    };
    Item {
        preview: files.join("\n"),
        ..item(text(&turn["prompt"]), &detail, choice)
    }
}

pub fn rewind(turn: &Value, files: bool, conversation: bool) -> Value {
    json!({"subtype": "cordon_rewind", "turn": turn["uuid"], "files": files, "conversation": conversation})
}

pub fn rewinds(turns: &[Value]) -> Menu {
    let choice = |to: &Value| {
        let items = [
            request("The files and the conversation", "", rewind(to, true, true)),
            request("The conversation only", "", rewind(to, false, true)),
            request("The files only", "", rewind(to, true, false)),
            item("Nothing", "", Choice::Nothing),
        ];
        let about = format!("To before: {}", head(text(&to["prompt"]), 200));
        turn(
            to,
            Choice::Menu(menu("What should go back?", &about, items)),
        )
    };
    menu(
        "Rewind",
        "Go back to before this prompt.",
        turns.iter().rev().map(choice),
    )
}

pub fn diffs(turns: &[&Value]) -> Menu {
    let all = request("The whole session", "", json!({"subtype": "cordon_diff"}));
    let one = |of: &&Value| {
        turn(
            of,
            Choice::Request(json!({"subtype": "cordon_diff", "turn": of["uuid"]})),
        )
    };
    menu(
        "Show the changes of",
        "",
        [all].into_iter().chain(turns.iter().rev().map(one)),
    )
}

pub fn servers(answer: &Value) -> Menu {
    let choice = |server: &Value| {
        let (name, status) = (text(&server["name"]), text(&server["status"]));
        let is_off = status == "disabled";
        let toggle = json!({"subtype": "mcp_toggle", "serverName": name, "enabled": is_off});
        let actions = [
            request(
                "Connect again",
                "",
                json!({"subtype": "mcp_reconnect", "serverName": name}),
            ),
            request(
                if is_off {
                    "Switch it on"
                } else {
                    "Switch it off"
                },
                "for this session",
                toggle,
            ),
        ];
        let tools: Vec<_> = items(&server["tools"])
            .iter()
            .map(|tool| text(&tool["name"]))
            .collect();
        let detail = format!("{status} · {}", counted(tools.len(), "tool"));
        Item {
            preview: server["error"]
                .as_str()
                .map_or(tools.join(", "), str::to_owned),
            ..item(name, &detail, Choice::Menu(menu(name, &detail, actions)))
        }
    };
    menu(
        "MCP servers",
        "",
        items(&answer["mcpServers"]).iter().map(choice),
    )
}

pub fn agents(answer: &Value) -> Menu {
    let running = |agent: &Value| {
        let name = text(&agent["name"]);
        let stop = request(
            "Stop it",
            "",
            json!({"subtype": "stop_task", "task_id": agent["id"]}),
        );
        let actions = menu(name, "", [item("Leave it", "", Choice::Nothing), stop]);
        item(name, text(&agent["status"]), Choice::Menu(actions))
    };
    let defined = |agent: &Value| Item {
        preview: text(&agent["description"]).to_owned(),
        ..item(
            text(&agent["name"]),
            text(&agent["source"]),
            Choice::Nothing,
        )
    };
    let all = items(&answer["running"]).iter().map(running);
    menu(
        "Agents",
        "",
        all.chain(items(&answer["agents"]).iter().map(defined)),
    )
}
