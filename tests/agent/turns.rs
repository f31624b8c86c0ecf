//! Going back to a turn, and from one conversation to another.

use super::client::Client;
use super::*;

const ID: &str = "0f8fad5b-d9cb-469f-a165-70867728950e";

/// A session after three turns, of which the second changes the first one's file.
fn three_turns(world: &World, model: &Model) -> Client {
    let mut client = Client::start(world, model, &["--session-id", ID]);
    for (prompt, command) in [
        ("first", "echo one > a"),
        ("second", "echo two > a; rm README.md"),
        ("third", "echo three > b"),
    ] {
        model.then([bash(command), Reply::text(&format!("did-{prompt}"))]);
        client.turn(prompt);
    }
    client
}

fn rewind(turn: &str, files: bool, conversation: bool) -> Value {
    json!({"turn": turn, "files": files, "conversation": conversation})
}

/// The prompts and the model's words.
fn history(client: &mut Client) -> Vec<String> {
    let lines = client.ask("cordon_history", json!({}))["lines"].take();
    let contents = lines
        .as_array()
        .unwrap()
        .iter()
        .map(|line| &line["message"]["content"]);
    contents
        .map(support::model::text_of)
        .filter(|text| !text.is_empty())
        .collect()
}

#[test]
fn each_turn_has_its_files_and_its_diff_even_after_later_changes() {
    let (world, model) = (World::new(), Model::start([]));
    let mut client = three_turns(&world, &model);
    assert_eq!(
        client.ask("cordon_turns", json!({}))["turns"],
        json!([
            {"uuid": "first", "prompt": "first", "files": ["a"]},
            {"uuid": "second", "prompt": "second", "files": ["README.md", "a"]},
            {"uuid": "third", "prompt": "third", "files": ["b"]},
        ])
    );
    let mut diff = |request| {
        client.ask("cordon_diff", request)["diff"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        diff(json!({"turn": "first"})),
        "--- /dev/null\n+++ b/a\n@@ -0,0 +1 @@\n+one\n"
    );
    assert!(diff(json!({"turn": "second"})).contains("-one\n+two\n"));
    let whole = diff(json!({}));
    assert!(
        whole.contains("+two") && whole.contains("+three") && !whole.contains("one"),
        "{whole}"
    );
    client.is_refused("cordon_diff", json!({"turn": "fourth"}), "no record");
    client.finish(&model);
}

#[test]
fn a_rewind_takes_back_files_and_conversation_and_holds_after_a_resume() {
    let (world, model) = (World::new(), Model::start([]));
    let mut client = three_turns(&world, &model);
    client.is_refused("cordon_rewind", rewind("fourth", true, true), "no record");
    let rewound = client.ask("cordon_rewind", rewind("second", true, true));
    assert_eq!(
        rewound,
        json!({"prompt": "second", "restored": ["README.md", "a", "b"], "kept": []})
    );
    assert_eq!(
        (world.git_status().as_str(), world.read("a").as_str()),
        ("?? a\n", "one\n")
    );
    client.is_refused("cordon_rewind", rewind("third", true, true), "no such turn");
    assert!(!world.exists("b"));
    model.then([bash("echo other > a"), Reply::text("did-other")]);
    client.turn("other");
    client.finish(&model);
    assert!(sent(&model, 6).contains("did-first") && !sent(&model, 6).contains("did-second"));

    let mut client = Client::start(&world, &model, &["--resume", ID]);
    client.ask("cordon_new", json!({}));
    client.ask("cordon_resume", json!({"id": ID}));
    assert_eq!(
        history(&mut client),
        ["first", "did-first", "other", "did-other"]
    );
    client.ask("cordon_rewind", rewind("first", true, true));
    assert_eq!(
        (world.git_status(), history(&mut client).len()),
        (String::new(), 0)
    );
    client.finish(&model);
}

#[test]
fn a_rewind_keeps_what_the_user_has_changed_and_either_half_can_go_alone() {
    let (world, model) = (World::new(), Model::start([]));
    let mut client = three_turns(&world, &model);
    world.write("b", "the user's own\n");
    let tried = client.ask(
        "rewind_files",
        json!({"user_message_id": "second", "dry_run": true}),
    );
    assert_eq!(tried["filesChanged"].as_array().unwrap().len(), 2);
    assert!(!world.exists("README.md"));
    assert_eq!(
        client.ask("cordon_rewind", rewind("second", true, false))["kept"][0]["path"],
        "b"
    );
    assert_eq!(
        [world.read("a"), world.read("b")],
        ["one\n", "the user's own\n"]
    );
    model.then([Reply::text("Noted.")]);
    client.turn("fourth");
    assert!(sent(&model, 6).contains("did-third") && sent(&model, 6).contains("has undone"));
    client.ask("cordon_rewind", rewind("first", false, true));
    assert!(world.exists("a") && history(&mut client).is_empty());
    client.finish(&model);
}

#[test]
fn conversations_are_listed_begun_and_taken_up_and_a_wrong_id_loses_nothing() {
    let (world, model) = (
        World::new(),
        Model::start(["one", "two", "three"].map(Reply::text)),
    );
    let mut client = Client::start(&world, &model, &["--session-id", ID]);
    client.say("about cats");
    let second = client.ask("cordon_new", json!({}))["session_id"].take();
    assert_eq!(client.turn("about dogs")["session_id"], second);
    let listed = client.ask("cordon_conversations", json!({}))["conversations"].take();
    assert_eq!(
        [
            &listed[0]["first_prompt"],
            &listed[1]["first_prompt"],
            &listed[1]["id"]
        ],
        ["about dogs", "about cats", ID]
    );
    client.is_refused("cordon_resume", json!({"id": "../x"}), "UUID");
    client.is_refused(
        "cordon_resume",
        json!({"id": ID.replace('f', "e")}),
        "no conversation",
    );
    assert_eq!(history(&mut client), ["about dogs", "two"]);
    client.ask("cordon_resume", json!({"id": ID}));
    assert_eq!(client.turn("more")["session_id"], ID);
    client.finish(&model);
    assert!(sent(&model, 2).contains("cats") && !sent(&model, 2).contains("dogs"));
}

#[test]
fn a_damaged_transcript_is_refused_and_the_conversation_in_hand_goes_on() {
    let world = World::new();
    results(&world, &["--session-id", ID], []);
    world.sh(format!(
        "for file in ../state/cordon/workspaces/*/transcripts/{ID}.jsonl; do echo damaged >> $file; done"
    ));
    let model = Model::start(["one", "two"].map(Reply::text));
    let mut client = Client::start(&world, &model, &[]);
    let own = client.turn("about dogs")["session_id"].take();
    client.is_refused(
        "cordon_resume",
        json!({"id": ID}),
        "cannot read this transcript",
    );
    assert_eq!(client.turn("more")["session_id"], own);
    client.finish(&model);
    assert!(sent(&model, 1).contains("dogs"));
}

#[test]
fn compact_and_init_are_turns_of_their_own() {
    let world = World::new();
    let model = Model::start([
        Reply::text("Written."),
        Reply::text("the-summary").when("the tests"),
    ]);
    let mut client = Client::start(&world, &model, &[]);
    client.turn("/init");
    assert_eq!(client.turn("/compact the tests")["is_error"], false);
    let statuses: Vec<_> = lines_of(&client.lines, "status")
        .iter()
        .map(|line| line["status"].clone())
        .collect();
    assert_eq!(statuses, [json!("compacting"), Value::Null]);
    client.finish(&model);
    assert!(sent(&model, 0).contains("Write a CLAUDE.md"));
}

#[test]
fn stored_conversations_and_turns_of_version_1_still_open() {
    let (world, model) = (World::new(), Model::start([]));
    results(&world, &["--session-id", ID], []);
    let store = world.sh("echo ../state/cordon/workspaces/*/").stdout;
    let put = |path: String, text: &str| world.write(format!("{}{path}", store.trim()), text);
    let resume = || Client::start(&world, &model, &["--resume", ID]);
    let transcript = format!("transcripts/{ID}.jsonl");
    put(
        transcript.clone(),
        include_str!("fixtures/transcript-v1.jsonl"),
    );
    let mut client = resume();
    assert_eq!(history(&mut client), ["forgotten"]);
    client.finish(&model);

    put(
        transcript,
        include_str!("fixtures/transcript-v1-turns.jsonl"),
    );
    let turns = include_str!("fixtures/turns-v1.json");
    put(format!("turns/{ID}.json"), turns);
    let mut client = resume();
    assert_eq!(history(&mut client), ["first", "One.", "third", "Three."]);
    client.is_refused(
        "cordon_rewind",
        rewind("turn-1", true, true),
        "no longer kept",
    );
    assert_eq!(
        client.ask("cordon_rewind", rewind("turn-3", true, true))["prompt"],
        "third"
    );
    client.finish(&model);

    let newer = put(
        format!("turns/{ID}.json"),
        &turns.replace("\"v\":1", "\"v\":2"),
    );
    let mut client = resume();
    client.is_refused("cordon_diff", json!({}), "version 2");
    client.finish(&model);
    assert!(world.read(newer).contains("\"v\":2"));
}
