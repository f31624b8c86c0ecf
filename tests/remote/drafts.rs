//! A session in a draft, and its changes.

use super::*;

#[test]
fn a_draft_is_applied_only_as_it_was_seen_and_the_session_goes_on_in_a_new_one() {
    let turn = |command: &str| [bash(command), Reply::text("Done.")];
    let script = [
        turn("echo one >note"),
        turn("echo two >>note"),
        turn("echo three >other"),
    ];
    let (world, model) = (World::new(), Model::start(script.into_iter().flatten()));
    let server = Served::start(&world, &model, &["--allowedTools", "Bash"]);
    let id = server.begin(json!({"draft": "work", "prompt": "go"}));
    assert_eq!(
        server.call("POST /sessions", json!({"draft": "work"})).0,
        409
    );
    let mut client = server.join(&id, 0);
    client.finish_turn();
    let show = || {
        server
            .call(&format!("GET /sessions/{id}/draft"), Value::Null)
            .1
    };
    let apply = |seen: &Value| {
        server.call(
            &format!("POST /sessions/{id}/draft/apply"),
            json!({"digest": seen["digest"]}),
        )
    };
    let seen = show();
    assert!(
        seen["changes"][0]["diff"]
            .as_str()
            .unwrap()
            .contains("+one"),
        "{seen}"
    );

    client.say("more");
    client.finish_turn();
    assert_eq!(apply(&seen).0, 409);
    assert!(!world.exists("note"));
    assert_eq!(apply(&show()).1["outcome"], "applied");
    assert_eq!(world.read("note"), "one\ntwo\n");
    assert_eq!(show()["changes"], json!([]));

    client.say("again");
    client.finish_turn();
    assert_eq!(show()["changes"][0]["path"], "other");
    assert_eq!(
        server
            .call(&format!("DELETE /sessions/{id}/draft"), Value::Null)
            .0,
        200
    );
    assert!(!world.exists("other"));
    world.cordon(["draft", "list"]).run().prints("");
}

#[test]
fn where_drafts_are_required_each_session_gets_its_own() {
    let (world, model) = (World::new(), Model::start([]));
    world.user_policy("cordon.draft = \"required\"\n");
    let server = Served::start(&world, &model, &[]);
    let drafts =
        [0, 1].map(|_| server.call("POST /sessions", json!({"draft": false})).1["draft"].clone());
    assert!(
        drafts.iter().all(Value::is_string) && drafts[0] != drafts[1],
        "{drafts:?}"
    );
}
