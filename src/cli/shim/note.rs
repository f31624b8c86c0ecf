//! The hooks by which Claude Code tells of prompts and file tools, and hears what the policy says.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

use cordon_files::read_limited;
use cordon_protocol::control::Client;
use cordon_text::without_lone_surrogates;
use serde_json::{Value, json};

/// The input holds what the tool read or wrote.
const LARGEST_INPUT: u64 = 64 << 20;

pub fn send(socket: &Path) -> anyhow::Result<()> {
    let stdin = io::stdin().as_fd().try_clone_to_owned()?;
    let input = read_limited(stdin.into(), LARGEST_INPUT)?;
    let input = without_lone_surrogates(&String::from_utf8_lossy(&input));
    let input: Value = serde_json::from_str(&input)?;
    let path = || {
        let mut names = ["file_path", "notebook_path", "path"].into_iter();
        let path = names.find_map(|name| input["tool_input"][name].as_str());
        path.map(|path| Path::new(input["cwd"].as_str().unwrap_or_default()).join(path))
    };
    let call = |method, params| Client::connect(socket)?.call(method, params);
    let event = input["hook_event_name"].as_str().unwrap_or_default();
    let mut reply = match (event, input["prompt"].as_str()) {
        // This mode sets an allow of all Bash calls aside. Denies and asks still come before a hook.
        ("PreToolUse", _) if input["permission_mode"] == "auto" => {
            json!({"permissionDecision": "allow", "permissionDecisionReason": "Cordon confines this command"})
        }
        ("PreToolUse", _) => return Ok(()),
        ("PostToolUseFailure", _) => {
            let reads = ["Read", "Glob", "Grep"]
                .iter()
                .any(|it| input["tool_name"] == *it);
            let error = input["error"].as_str().unwrap_or_default();
            let is_refusal = ["EACCES", "EPERM", "EROFS", "ermission denied"]
                .iter()
                .any(|it| error.contains(it));
            let Some(path) = path().filter(|_| is_refusal) else {
                return Ok(());
            };
            let action = if reads { "read" } else { "write" };
            let decided = call("policy.decide", json!({"action": action, "path": path}))?;
            if decided["decision"] != "deny" {
                return Ok(());
            }
            json!({"additionalContext": explain(action, &path, &decided)})
        }
        (_, Some(prompt)) => {
            // More than the log keeps, and less than a line of the protocol holds.
            let prompt = &prompt[..prompt.floor_char_boundary(1 << 18)];
            call(
                "agent.note",
                json!({"prompt": prompt, "conversation": input["session_id"]}),
            )?;
            return Ok(());
        }
        _ => {
            call(
                "agent.note",
                json!({"tool": input["tool_name"], "path": path()}),
            )?;
            return Ok(());
        }
    };
    reply["hookEventName"] = event.into();
    Ok(writeln!(
        io::stdout(),
        "{}",
        json!({"hookSpecificOutput": reply})
    )?)
}

fn explain(action: &str, path: &Path, decided: &Value) -> String {
    let [rule, source, remedy] =
        ["rule", "source", "remedy"].map(|it| decided[it].as_str().unwrap_or_default());
    format!(
        "cordon: refused to {action} {}, by {rule} ({source}). For the user: {remedy}\ncordon: {}",
        path.display(),
        cordon_supervisor::control::FINAL
    )
}
