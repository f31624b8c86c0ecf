//! Sessions outlast their clients, and their server.

use std::path::Path;

use super::*;

const UUID: &str = "6f1e0c52-0000-4000-8000-000000000001";

#[test]
fn a_client_that_returns_gets_what_it_missed_and_the_open_question() {
    let (world, model) = (
        World::new(),
        Model::start([write("new", "x"), Reply::text("Done.")]),
    );
    let server = Served::start(&world, &model, &[]);
    let id = server.begin(json!({}));
    let mut first = server.join(&id, 0);
    let prompt =
        json!({"type": "user", "uuid": UUID, "message": {"role": "user", "content": "go"}});
    first.send(prompt.clone());
    let question = first.until("control_request");
    drop(first.stream);

    let mut second = server.join(&id, question["cordon_seq"].as_u64().unwrap());
    assert_eq!(
        second.until("hello")["open"],
        json!([question["request_id"]])
    );
    assert_eq!(
        second.until("control_request")["request"],
        question["request"]
    );
    assert_eq!(
        second.request(json!({"subtype": "initialize"}))["response"]["cordon"]["busy"],
        true
    );
    second.send(prompt);
    second.answer(&question, json!({"behavior": "allow"}));
    second.answer(&question, json!({"behavior": "deny"}));
    assert_eq!(second.finish_turn()["result"], "Done.");
    assert_eq!(world.read("new"), "x");

    let all = [first.lines, second.lines.clone()].concat();
    assert_eq!(numbers(&all), Vec::from_iter(1..=second.last()));
    assert_eq!(
        (
            of(&all, "queued").len(),
            of(&all, "control_cancel_request").len()
        ),
        (1, 1)
    );
    assert_eq!(
        server
            .call(&format!("DELETE /sessions/{id}"), Value::Null)
            .0,
        200
    );
    assert_eq!(second.closed(), None);
    assert_eq!(
        server.call("GET /sessions", Value::Null).1["sessions"],
        json!([])
    );
}

#[test]
fn a_killed_server_resumes_its_sessions_with_their_lines_prompts_and_stricter_mode() {
    let script = [
        Reply::text("One."),
        write("new", "x"),
        Reply::text("Three."),
    ];
    let (world, model) = (World::new(), Model::start(script));
    let flags = ["--permission-mode", "acceptEdits"];
    let server = Served::start(&world, &model, &flags);
    let id = server.begin(json!({"prompt": "remember 4711"}));
    let mut before = server.join(&id, 0);
    before.finish_turn();
    before.request(json!({"subtype": "set_permission_mode", "mode": "default"}));
    before.say("two");
    let question = before.until("control_request");
    before.say("three");
    before.until("queued");
    server.kill();

    let server = Served::start(&world, &model, &flags);
    let mut after = server.join(&id, before.last());
    // The session may end the turn itself while the old server dies. Otherwise the new one does.
    assert_eq!(after.until("result")["subtype"], "error_during_execution");
    assert_eq!(after.finish_turn()["result"], "Three.");
    let lines = after.lines.iter();
    let withdrawn = lines.filter(|line| line["type"] == "control_cancel_request");
    let withdrawn: Vec<_> = withdrawn.map(|line| &line["request_id"]).collect();
    assert_eq!(withdrawn, [&question["request_id"]]);
    model.finished();
    assert!(
        model.requests()[2]
            .body
            .to_string()
            .contains("remember 4711")
    );
    assert!(!world.exists("new"));
    let facts = after.request(json!({"subtype": "initialize"}));
    assert_eq!(facts["response"]["cordon"]["permission_mode"], "default");
    assert_eq!(
        numbers(&[before.lines, after.lines.clone()].concat()),
        Vec::from_iter(1..=after.last())
    );
}

#[test]
fn a_stored_session_of_version_1_opens_and_a_damaged_one_is_left_alone() {
    let (world, model) = (World::new(), Model::start([Reply::text("Done.")]));
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/server-session-v1");
    let read = |name: &str| std::fs::read_to_string(fixture.join(name)).unwrap();
    let header = read("session.json").replace("/project", world.project.to_str().unwrap());
    let store = world.state.join("cordon/server/sessions");
    for (folder, header, lines) in [
        (UUID, header.clone(), read("lines.jsonl")),
        (
            "damaged",
            header.replace(UUID, "damaged"),
            read("lines.jsonl").replace(":2,", ":9,"),
        ),
        ("later", header.replace("\"v\":1", "\"v\":2"), String::new()),
    ] {
        world.write(store.join(folder).join("session.json"), header);
        world.write(store.join(folder).join("lines.jsonl"), lines);
    }
    let server = Served::start(&world, &model, &[]);
    assert!(
        server.said.contains("line 2 is damaged") && server.said.contains("needs a later Cordon")
    );
    assert!(
        world
            .read(store.join("damaged/lines.jsonl"))
            .contains("\"cordon_seq\":9")
    );

    let mut client = server.join(UUID, 0);
    assert_eq!(client.until("hello")["session"]["title"], "Write a note");
    assert_eq!(
        client.until("control_cancel_request")["cordon_seq"],
        6,
        "the cut line is gone"
    );
    assert_eq!(client.until("result")["is_error"], true);
    assert_eq!(client.finish_turn()["result"], "Done.");
    assert!(
        model.requests()[0]
            .body
            .to_string()
            .contains("And then this")
    );
}

#[test]
fn a_client_that_reads_nothing_delays_nobody_and_later_gets_every_line() {
    let (world, model) = (World::new(), Model::start([]));
    let server = Served::start(&world, &model, &["--max-turns", "1"]);
    let id = server.begin(json!({}));
    let (mut slow, mut quick) = (
        server.join_with(&server.view_token, &id, 0),
        server.join(&id, 0),
    );
    // More than the kernel keeps for a socket. Three-byte characters straddle the fragments.
    let long = "€".repeat(2 << 20);
    quick.say(&format!("/unknown-command {long}"));
    assert!(
        quick.until("queued")["content"]
            .as_str()
            .unwrap()
            .ends_with(&long)
    );
    while quick.until("cordon_state")["busy"] == true || of(&quick.lines, "user").is_empty() {}
    while slow.last() < quick.last() {
        slow.until("cordon_state");
    }
    assert!(
        slow.lines
            .iter()
            .filter(|line| line["cordon_seq"].is_u64())
            .eq(quick
                .lines
                .iter()
                .filter(|line| line["cordon_seq"].is_u64()))
    );
}

#[test]
fn a_session_that_cannot_start_is_refused_with_the_reason_and_leaves_nothing() {
    let (world, model) = (World::new(), Model::start([]));
    let server = Served::start(&world, &model, &[]);
    let (status, body) = server.call("POST /sessions", json!({"draft": "../out"}));
    assert!(
        status == 422 && body["error"].as_str().unwrap().contains("../out"),
        "{body}"
    );
    assert_eq!(
        server.call("GET /sessions", Value::Null).1["sessions"],
        json!([])
    );
}

#[test]
fn a_prompt_that_no_person_typed_stays_plain_text_and_a_note_is_not_run_as_a_prompt() {
    let (world, model) = (
        World::new(),
        Model::start(["One.", "Two."].map(Reply::text)),
    );
    world.write("note", "content-4711");
    let server = Served::start(&world, &model, &[]);
    let mut client = server.join(&server.begin(json!({})), 0);
    let message = json!({"role": "user", "content": "see @note"});
    client.send(json!({"type": "user", "message": message, "shouldQuery": false}));
    client.until("refused");
    for is_composed in [true, false] {
        client.send(json!({"type": "user", "message": message, "client_composed": is_composed}));
        client.finish_turn();
        let sent = model.requests().pop().unwrap().body.to_string();
        assert_eq!(sent.contains("content-4711"), !is_composed);
    }
}
