//! `cordon agent`, driven by a scripted model that rejects any request that breaks the API's rules.

#[path = "../support/mod.rs"]
mod support;

mod api;
mod attachments;
mod binaries;
mod client;
mod context;
mod differential;
mod files;
mod flags;
mod hook_replies;
mod hooks;
mod host;
mod injection;
mod isolation;
mod mcp;
mod modes;
mod plugins;
mod protocol;
mod results;
mod sdk;
mod shell;
mod skills;
mod subagents;
mod teams;
mod terminal;
mod tmux;
mod transcripts;
mod turns;
mod web;
mod work;

use serde_json::{Value, json};
use support::model::ToolResult;
use support::{Cmd, Model, Reply, World};

const EDITS: &[&str] = &["--permission-mode", "acceptEdits"];
const STREAM: &[&str] = &["--output-format", "stream-json"];

/// `cordon agent -p go FLAGS…`
fn agent(world: &World, model: &Model, flags: &[&str]) -> Cmd {
    model.point(world.cordon(["agent", "-p", "go"]).args(flags))
}

/// A model that makes these calls and then says "Done."
fn script(calls: impl IntoIterator<Item = Reply>) -> Model {
    Model::start(calls.into_iter().chain([Reply::text("Done.")]))
}

/// Runs the calls, and gives their results.
#[track_caller]
fn results(
    world: &World,
    flags: &[&str],
    calls: impl IntoIterator<Item = Reply>,
) -> Vec<ToolResult> {
    let model = script(calls);
    agent(world, &model, flags).run().ok().prints("Done.\n");
    model.finished();
    model.results()
}

fn bash(command: &str) -> Reply {
    Reply::tool("Bash", json!({"command": command}))
}

fn read(path: &str) -> Reply {
    Reply::tool("Read", json!({"file_path": path}))
}

fn write(path: &str, content: &str) -> Reply {
    Reply::tool("Write", json!({"file_path": path, "content": content}))
}

fn edit(path: &str, old: &str, new: &str) -> Reply {
    Reply::tool(
        "Edit",
        json!({"file_path": path, "old_string": old, "new_string": new}),
    )
}

#[track_caller]
fn gave(result: &ToolResult, text: &str) {
    assert!(
        !result.is_error && result.text.contains(text),
        "no success with {text:?}: {result:#?}"
    );
}

#[track_caller]
fn failed(result: &ToolResult, text: &str) {
    assert!(
        result.is_error && result.text.contains(text),
        "no error with {text:?}: {result:#?}"
    );
}

/// The body of the model's request with this index, as text.
fn sent(model: &Model, index: usize) -> String {
    model.requests()[index].body.to_string()
}

/// The names of the tools in the request with this index.
fn offered(model: &Model, index: usize) -> Vec<String> {
    let tools = model.requests()[index].body["tools"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    tools
        .iter()
        .map(|tool| tool["name"].as_str().unwrap().to_owned())
        .collect()
}

/// The lines of `stream-json` with this type or subtype.
fn lines_of<'a>(lines: &'a [Value], kind: &str) -> Vec<&'a Value> {
    lines
        .iter()
        .filter(|line| line["type"] == kind || line["subtype"] == kind)
        .collect()
}

/// Whether a command of the world's is running with this word on its command line.
fn is_running(world: &World, word: &str) -> bool {
    let listed = world.command("ps").args(["-Aww", "-o", "args"]);
    listed.run().ok().stdout.contains(word)
}

/// A `sleep` that no other test has.
fn long_sleep(world: &World) -> String {
    use std::os::unix::fs::MetadataExt;
    format!("sleep 600.{}", world.root.metadata().unwrap().ino())
}
