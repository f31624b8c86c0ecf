//! `cordon agent --acp`, `cordon agent --server`, `cordon attach` and the web page, with real clients.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod attach;
mod client;
mod confinement;
mod drafts;
mod editor;
mod limits;
mod page;
mod screen;
mod sessions;

use client::Served;
use serde_json::{Value, json};
use support::{Model, Reply, World};

fn bash(command: &str) -> Reply {
    Reply::tool("Bash", json!({"command": command}))
}

fn write(path: &str, content: &str) -> Reply {
    Reply::tool("Write", json!({"file_path": path, "content": content}))
}

/// A turn that leaves a sub-agent at work. Once `flag` exists that one reports, which begins a turn
/// with a question about the file `new`.
fn late_report(flag: std::path::PathBuf) -> Model {
    let lead = |reply: Reply| reply.when("You are Cordon's coding agent");
    let start = json!({"name": "ann", "prompt": "Work.", "run_in_background": true});
    let report = Reply::text("Found it.").when("You are ann, in a team");
    Model::start([
        lead(Reply::tool("Agent", start)),
        report.held_until(move || flag.exists()),
        lead(Reply::text("Waiting.")),
        lead(write("new", "reported\n")),
        lead(Reply::text("Noted the report.")),
    ])
}

/// Whether the line has this type or subtype.
fn is(line: &Value, kind: &str) -> bool {
    line["type"] == kind || line["subtype"] == kind
}

fn of<'a>(lines: &'a [Value], kind: &str) -> Vec<&'a Value> {
    lines.iter().filter(|line| is(line, kind)).collect()
}

fn numbers(lines: &[Value]) -> Vec<u64> {
    lines
        .iter()
        .filter_map(|line| line["cordon_seq"].as_u64())
        .collect()
}

/// All of the world's log, as text.
fn logged(world: &World) -> String {
    Value::from(world.events()).to_string()
}
