//! Plays one scripted conversation to a program, and notes what the model and the hooks receive.

use std::collections::{BTreeMap, BTreeSet};

use regex_automata::meta::Regex;

use super::super::support::model::text_of;
use super::super::*;

/// Each hook's input goes here. Hooks may write in the workspace under both programs.
const LOG: &str = "hooks.jsonl";
/// The values of these are each program's own, so only their presence is compared.
const OWN: [&str; 13] = [
    "session_id",
    "transcript_path",
    "prompt_id",
    "tool_use_id",
    "duration_ms",
    "agent_id",
    "agentId",
    "turn_id",
    "message_id",
    "agent_transcript_path",
    "model",
    "totalDurationMs",
    "outputFile",
];
/// Each program wraps its own remarks to the model in one of these.
const FRAMES: [&str; 4] = [
    "<system-reminder>",
    "<cordon-note>",
    "<command-",
    "<local-command-",
];

/// In files and replies, `ROOT` stands for the folder that holds `home`, `project` and `outside`.
/// A word that starts with `zz` is a marker, which is looked for wherever a program puts it.
pub struct Scenario {
    pub files: Vec<(&'static str, String)>,
    /// The user's settings. A hook that logs is added for each event.
    pub settings: Value,
    pub flags: &'static [&'static str],
    /// Each prompt, with the model's replies to it: a text, or a tool's name and input.
    pub turns: Vec<(&'static str, Vec<Value>)>,
}

/// By the name under which the manual would list a difference, each thing that was seen, in order.
pub type Seen = BTreeMap<String, Vec<Value>>;

pub fn play(scenario: &Scenario, is_claude: bool) -> Seen {
    let world = World::new();
    let root = world.root.display().to_string();
    let rooted = |text: String| {
        text.replace("ROOT/project", &world.project.to_string_lossy())
            .replace("ROOT/", &format!("{root}/"))
    };
    for (path, text) in &scenario.files {
        world.write_executable(rooted(format!("ROOT/{path}")), rooted(text.clone()));
    }
    if scenario
        .files
        .iter()
        .any(|(_, text)| text.contains("node_modules"))
    {
        world.add_npm_packages();
    }
    let mut settings = scenario.settings.clone();
    let log =
        json!({"hooks": [{"type": "command", "command": format!("cat >> ROOT/project/{LOG}")}]});
    for event in cordon_policy::hooks::Event::names().filter(|name| {
        ![
            "AssistantResponse",
            "DirectoryAdded",
            "WorktreeCreate",
            "WorktreeRemove",
        ]
        .contains(name)
    }) {
        let groups = settings["hooks"][event]
            .as_array()
            .cloned()
            .unwrap_or_default();
        settings["hooks"][event] = [vec![log.clone()], groups].concat().into();
    }
    world.user_settings(rooted(settings.to_string()));

    let command = match is_claude {
        true => {
            world.add_claude();
            world
                .command("claude")
                .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        }
        // Claude Code has no sandbox here, and so no leave for confined commands.
        false => world.cordon([
            "agent",
            "--settings",
            r#"{"sandbox": {"autoAllowBashIfSandboxed": false}}"#,
        ]),
    };
    let flags = "-p --input-format stream-json --output-format stream-json --verbose --permission-mode default --model claude-sonnet-4-6";
    let (model, mut seen) = (Model::start([]), Seen::new());
    let flags = flags
        .split(' ')
        .chain(scenario.flags.iter().copied())
        .map(|it| rooted(it.to_owned()));
    let mut running = model.point(command.args(flags)).spawn();
    let (mut read, mut asked, mut known) = (0, 0, BTreeSet::new());
    for (prompt, replies) in &scenario.turns {
        let replies = replies
            .iter()
            .map(|it| serde_json::from_str::<Value>(&rooted(it.to_string())).unwrap());
        model.then(replies.map(|it| {
            it.as_str().map_or_else(
                || Reply::tool(it[0].as_str().unwrap(), it[1].clone()),
                Reply::text,
            )
        }));
        running.send(format!(
            "{}\n",
            json!({"type": "user", "message": {"role": "user", "content": prompt}})
        ));
        loop {
            let output = running.wait_for_after(read, "\n");
            let line = output[read..].lines().next().unwrap();
            read += line.len() + 1;
            let line: Value = serde_json::from_str(line).unwrap();
            if line["type"] == "control_request" {
                let answer = json!({"subtype": "success", "request_id": line["request_id"], "response": {"behavior": "deny", "message": "No."}});
                running.send(format!(
                    "{}\n",
                    json!({"type": "control_response", "response": answer})
                ));
            } else if line["type"] == "result" {
                break;
            }
        }
        let requests = model.requests();
        for request in &requests[std::mem::replace(&mut asked, requests.len())..] {
            note_request(&request.body, prompt, &mut known, &mut seen);
        }
    }
    running.wait();
    model.finished();
    for input in serde_json::Deserializer::from_str(&world.read(LOG)).into_iter() {
        note_hook(input.unwrap(), &mut seen);
    }
    // Claude Code starts a skill's inline commands all at once.
    if let Some(inputs) = seen.get_mut("hook PreSkillShellCommand of Bash") {
        inputs.sort_by_key(|it| it["tool_input"].to_string());
    }
    let text = json!(seen).to_string().replace(&root, "ROOT");
    serde_json::from_str(&text).unwrap()
}

/// `known` holds what earlier requests have had.
fn note_request(body: &Value, prompt: &str, known: &mut BTreeSet<String>, seen: &mut Seen) {
    let mut note = |name: String, value| seen.entry(name).or_default().push(value);
    let whole = body.to_string().replace("\\n", " ").replace("\\t", " ");
    let markers = Regex::new(r"(?-u)\bzz[a-z]+").unwrap();
    let markers: BTreeSet<_> = markers
        .find_iter(&whole)
        .map(|it| &whole[it.range()])
        .collect();
    note("markers".to_owned(), json!([prompt, markers]));
    let messages = body["messages"].as_array().unwrap();
    let blocks_of = |message: &Value| {
        message["content"]
            .as_array()
            .cloned()
            .unwrap_or(vec![json!({"text": message["content"]})])
    };
    let calls: Vec<_> = messages
        .iter()
        .flat_map(blocks_of)
        .filter(|it| it["type"] == "tool_use")
        .collect();
    for block in messages
        .iter()
        .filter(|it| it["role"] == "user")
        .flat_map(blocks_of)
    {
        if let Some(call) = calls.iter().find(|call| call["id"] == block["tool_use_id"]) {
            if known.insert(call["id"].to_string()) {
                let text = text_of(&block["content"]);
                let text = text.split(FRAMES[0]).next().unwrap().trim();
                let name = call["name"].as_str().unwrap();
                match block["is_error"] == true {
                    true => note("wording of errors".to_owned(), text.into()),
                    false => note(format!("result of {name}"), text.into()),
                }
                note(
                    "which calls fail".to_owned(),
                    json!([name, block["is_error"] == true]),
                );
            }
        } else if let Some(text) = block["text"].as_str().map(str::trim) {
            let is_framing =
                text.starts_with('/') || FRAMES.iter().any(|frame| text.starts_with(frame));
            if !is_framing && known.insert(text.to_owned()) {
                note("text".to_owned(), text.into());
            }
        }
    }
}

/// The inputs of one event about one tool are compared in order.
fn note_hook(mut input: Value, seen: &mut Seen) {
    fn blank(value: &mut Value) {
        match value {
            Value::Object(members) => members.iter_mut().for_each(|(name, it)| {
                match OWN.contains(&name.as_str()) && !it.is_null() {
                    true => *it = "own".into(),
                    false => blank(it),
                }
            }),
            Value::Array(items) => items.iter_mut().for_each(blank),
            _ => {}
        }
    }
    blank(&mut input);
    let names = [&input["hook_event_name"], &input["tool_name"]].map(Value::as_str);
    let name = Vec::from_iter(names.into_iter().flatten()).join(" of ");
    seen.entry(format!("hook {name}")).or_default().push(input);
}
