//! Transcripts, and turns that are cut short.

use std::path::PathBuf;

use rustix::process::Signal;

use super::support::{Running, wait_until};
use super::*;

const ID: &str = "0f8fad5b-d9cb-469f-a165-70867728950e";
const FIXTURE: &str = include_str!("fixtures/transcript-v1.jsonl");

/// Starts the conversation [`ID`], and gives its file.
fn transcript(world: &World) -> PathBuf {
    results(world, &["--session-id", ID], []);
    world
        .sh(format!(
            "ls ../state/cordon/workspaces/*/transcripts/{ID}.jsonl"
        ))
        .stdout
        .trim()
        .into()
}

/// An agent in the second of three calls.
fn busy(world: &World, model: &Model) -> Running {
    let stuck = json!({"command": format!("touch waiting; {}", long_sleep(world))});
    model.then([bash("echo first-result")
        .and_tool("Bash", stuck)
        .and_tool("Bash", json!({"command": "touch late"}))]);
    let mut running = agent(world, model, &[STREAM, &["--session-id", ID]].concat()).spawn();
    running.close_stdin();
    wait_until("the command runs", || world.exists("waiting"));
    running
}

#[test]
fn a_conversation_goes_on_by_its_id_or_as_the_latest() {
    let world = World::new();
    let model = Model::start(["one", "two", "three", "four"].map(Reply::text));
    let id_of = |flags: &[&str]| {
        agent(
            &world,
            &model,
            &[&["--output-format", "json"], flags].concat(),
        )
        .run()
        .ok()
        .json()["session_id"]
            .clone()
    };
    assert_eq!(id_of(&["--session-id", &ID.to_uppercase()]), ID);
    let other = id_of(&[]);
    assert_eq!(id_of(&["--continue"]), other);
    assert_eq!(id_of(&["--resume", ID]), ID);
    let history =
        |index: usize| model.requests()[index].body["messages"][1]["content"][0]["text"].clone();
    assert_eq!(
        [1, 2, 3].map(history),
        [Value::Null, json!("two"), json!("one")]
    );
}

#[test]
fn a_wrong_id_is_refused_with_the_reason() {
    let (world, model) = (World::new(), script([]));
    let refused = |flags: &[&str], said| {
        agent(&world, &model, flags)
            .run()
            .exits(125)
            .stderr_has(said)
    };
    refused(&["--continue"], "no conversation");
    refused(&["--resume", ID], "no conversation");
    refused(&["--resume", "../../x"], "UUID");
    let path = transcript(&world);
    let before = world.read(&path);
    refused(&["--session-id", ID], "--resume");
    world.write(&path, before.replace("\"v\":1", "\"v\":2"));
    refused(
        &["--continue"],
        ".jsonl:1: cannot read this transcript: it has version 2",
    );
    assert_eq!(world.read(&path).len(), before.len());
}

#[test]
fn a_kill_leaves_a_conversation_that_can_go_on() {
    let (world, model) = (World::new(), Model::start([]));
    let running = busy(&world, &model);
    agent(&world, &model, &["--continue"])
        .run()
        .exits(125)
        .stderr_has("open in another session");
    running.signal(Signal::KILL);
    running.wait();
    wait_until("its command has ended", || {
        !is_running(&world, &long_sleep(&world))
    });
    model.then([Reply::text("Done.")]);
    agent(&world, &model, &["--continue"]).run().ok();
    model.finished();
    gave(&model.results()[0], "first-result");
    failed(&model.results()[1], "may or may not have run");
    assert!(!world.exists("late"));
}

#[test]
fn an_interrupt_ends_the_command_and_answers_every_call() {
    let (world, model) = (World::new(), Model::start([]));
    let running = busy(&world, &model);
    running.signal(Signal::INT);
    let lines = running.wait().exits(130).json_lines();
    assert_eq!(
        (
            lines_of(&lines, "user").len(),
            &lines.last().unwrap()["errors"]
        ),
        (3, &json!(["interrupted"]))
    );
    assert!(!is_running(&world, &long_sleep(&world)) && !world.exists("late"));
    model.then([Reply::text("Done.")]);
    agent(&world, &model, &["--continue"]).run().ok();
    model.finished();
    failed(&model.results()[2], "not run");
}

#[test]
fn a_stored_transcript_of_version_1_is_read_however_it_was_saved_or_cut() {
    let world = World::new();
    let path = transcript(&world);
    let in_a_character = FIXTURE.find('é').unwrap() + 1;
    let saved_again = format!("\u{feff}{}\r\n", FIXTURE.replace('\n', "\r\n"));
    let whole =
        [FIXTURE, &saved_again, FIXTURE.trim_end()].map(|text| (text.as_bytes(), "café.md"));
    let cut = [in_a_character, FIXTURE.len() - 3]
        .map(|end| (&FIXTURE.as_bytes()[..end], "may or may not"));
    for (bytes, result) in whole.into_iter().chain(cut) {
        world.write(&path, bytes);
        let model = script([Reply::text("First.")]);
        for _ in 0..2 {
            agent(&world, &model, &["--resume", ID]).run().ok();
        }
        model.finished();
        let last = sent(&model, 1);
        assert!(
            ["a summary", result, "First."]
                .iter()
                .all(|text| last.contains(text))
                && !last.contains("forgotten"),
            "{last}"
        );
    }
}

#[test]
fn thoughts_that_the_api_no_longer_takes_are_left_out() {
    let world = World::new();
    let refusal = Reply::status(400, "Invalid `signature` in `thinking` block");
    let model = script([Reply::thinking("Hm.").and_text("One."), refusal]);
    agent(&world, &model, &[]).run().ok();
    agent(&world, &model, &["--continue"]).run().ok();
    assert!(sent(&model, 1).contains("Hm.") && !sent(&model, 2).contains("Hm."));
}
