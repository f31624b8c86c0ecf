//! Asking a person.

use serde_json::{Value, json};

use crate::session::{Client, Session, assert_has, serve_host};
use crate::support::World;

const FETCH: &str = "curl -sf http://site.test/";

fn networked() -> World {
    let world = World::with_private_network();
    serve_host(&world, "site.test");
    world
}

pub fn person(session: &Session) -> Client {
    let mut person = session.client();
    person.call("approvals.listen", json!({}));
    person
}

/// Answers the next question, and gives it.
pub fn answer(person: &mut Client, answer: &str) -> Value {
    let question = person.notification("approvals.asked");
    person.call(
        "approvals.answer",
        json!({"id": question["id"], "answer": answer}),
    );
    question
}

#[test]
fn an_unlisted_host_is_held_until_a_person_answers_for_once_or_the_session() {
    let world = networked();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    client.refused(FETCH);
    let mut person = person(&session);
    for word in ["once", "session"] {
        let held = client.send("command.run", json!({"command": FETCH}));
        let question = answer(&mut person, word);
        assert_eq!(
            question["subject"],
            json!({"kind": "host", "host": "site.test", "port": 80})
        );
        assert_eq!(question["process"], "curl");
        assert_eq!(client.result(held)["stdout"], "served\n");
    }
    client.output(FETCH);
    let id = person.call("approvals.list", json!({}))["approvals"][0]["id"].take();
    person.call("approvals.revoke", json!({"id": id}));
    let held = client.send("command.run", json!({"command": FETCH}));
    answer(&mut person, "no");
    assert_has(&client.result(held)["stderr"], "a person said no");

    let mut answers = world.events_of("permission");
    answers.retain(|event| event["operation"] == "answer");
    assert_eq!(answers.len(), 3);
    assert_has(&answers[0]["approver"], "protocol client");
}

#[test]
fn cordon_approve_gives_an_approval_that_outlasts_the_session_until_it_is_revoked() {
    let world = networked();
    let mut terminal = world.cordon(["approve"]).spawn();
    terminal.wait_for("Waiting");
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    // Without the proxy variables, the name must resolve before there is anything to ask about.
    let held = client.send(
        "command.run",
        json!({"command": "curl -sf --noproxy '*' http://site.test/"}),
    );
    assert!(
        terminal
            .wait_for("Allow?")
            .contains("connect to site.test:80")
    );
    terminal.send("a\n");
    assert_eq!(client.result(held)["stdout"], "served\n");
    terminal.wait().ok();
    session.stop();

    let session = Session::start(&world, &[]);
    let mut client = session.client();
    client.output(FETCH);
    let listed = world
        .cordon(["approve", "--list", "--json"])
        .run()
        .ok()
        .json();
    world
        .cordon(["approve", "--revoke", listed["id"].as_str().unwrap()])
        .run()
        .ok();
    client.refused(FETCH);
}

#[test]
fn a_question_goes_to_both_kinds_of_approver_and_the_first_answer_stands() {
    let world = World::new();
    world.user_settings(json!({"permissions": {"ask": ["Bash(echo *)"]}}));
    let mut terminal = world.cordon(["approve"]).spawn();
    terminal.wait_for("Waiting");
    let session = Session::start(&world, &[]);
    let (mut client, mut person) = (session.client(), person(&session));

    let held = client.send("command.run", json!({"command": "echo first"}));
    terminal.wait_for("Allow?");
    terminal.send("o\n");
    terminal.wait_for("Allowed once.");
    assert_eq!(client.result(held)["stdout"], "first\n");
    let id = person.notification("approvals.asked")["id"].take();
    assert_eq!(
        person.notification("approvals.settled"),
        json!({"id": id, "answer": "once"})
    );

    let held = client.send("command.run", json!({"command": "echo second"}));
    terminal.wait_for("echo second");
    answer(&mut person, "no");
    terminal.wait_for("Withdrawn");
    assert_has(&client.error(held)["message"], "a person said no");
}

#[test]
fn silence_means_no() {
    let world = networked();
    world.user_policy("cordon.approvalTimeoutSeconds = 1");
    let session = Session::start(&world, &[]);
    let _silent = person(&session);
    assert_has(
        &session.client().refused(FETCH)["stderr"],
        "nobody answered in time",
    );
}

#[test]
fn no_approval_passes_a_lock_or_a_deny() {
    let world = networked();
    let managed = world.managed("/etc/cordon/policy.toml", "");
    let session = Session::start(&world, &[]);
    let (mut client, mut person) = (session.client(), person(&session));
    let held = client.send("command.run", json!({"command": FETCH}));
    answer(&mut person, "always");
    assert_eq!(client.result(held)["status"], 0);
    for policy in [
        "sandbox.network.allowManagedDomainsOnly = true",
        "sandbox.network.deniedDomains = ['*.test']",
    ] {
        std::fs::write(&managed, policy).unwrap();
        client.refused(FETCH);
        client.refused("curl -sf http://other.test/");
    }
    let asked = world
        .events_of("permission")
        .into_iter()
        .filter(|e| e["operation"] == "ask");
    assert_eq!(asked.count(), 1);
}

#[test]
fn leaving_the_sandbox_needs_the_policys_leave_and_a_yes_each_time() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let run = json!({"command": "mkdir ../outside/made", "unsandboxed": true, "authorized": true});
    let harmless = json!({"command": "true", "unsandboxed": true});
    assert_has(
        &client.fail("command.run", harmless.clone())["message"],
        "allowUnsandboxedCommands",
    );
    world.user_policy("sandbox.allowUnsandboxedCommands = true");
    assert_has(
        &client.fail("command.run", run.clone())["message"],
        "nobody is there",
    );
    assert!(!world.exists("../outside/made"));

    let mut person = person(&session);
    let held = client.send("command.run", run);
    let question = person.notification("approvals.asked");
    assert_has(
        &question["subject"]["command"],
        "/bin/mkdir ../outside/made",
    );
    person.fail(
        "approvals.answer",
        json!({"id": question["id"], "answer": "session"}),
    );
    person.call(
        "approvals.answer",
        json!({"id": question["id"], "answer": "once"}),
    );
    assert_eq!(client.result(held)["status"], 0);
    assert!(world.exists("../outside/made"));
    let held = client.send("command.run", harmless);
    answer(&mut person, "no");
    assert_eq!(client.error(held)["code"], 4);
}

#[test]
fn an_excluded_command_runs_nothing_that_a_sandbox_could_have_written() {
    let world = World::new();
    world.user_policy("sandbox.excludedCommands = ['printenv *', './tool']");
    world.write_executable("tool", "#!/bin/sh\ntouch ../outside/ran");
    world.write_executable("bin/printenv", "#!/bin/sh\ntouch ../outside/ran");
    let path = format!(
        "{}:{}",
        world.path("bin").display(),
        world.env[std::ffi::OsStr::new("PATH")].display()
    );
    let session = Session::of(
        &world,
        world
            .cordon(["serve"])
            .env("PATH", path)
            .env("WHO", "operator"),
    );
    let (mut client, mut person) = (session.client(), person(&session));
    assert_has(
        &client.fail("command.run", json!({"command": "./tool"}))["message"],
        "a sandbox can write",
    );
    let held = client.send(
        "command.run",
        json!({"command": "printenv WHO", "env": {"WHO": "agent"}}),
    );
    answer(&mut person, "session");
    assert_eq!(client.result(held)["stdout"], "operator\n");
    assert_eq!(client.output("printenv WHO"), "operator\n");
    assert!(!world.exists("../outside/ran"));
}

#[test]
fn a_tool_call_is_authorized_by_rule_hook_or_person_and_a_deny_beats_them_all() {
    let world = World::new();
    world.user_settings(json!({"permissions": {"deny": ["Edit(denied)"], "ask": ["Edit(asked)", "Bash(echo asked)"]}}));
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let call = |file: &str, hook: Option<&str>| json!({"tool": "Edit", "input": {"file_path": file}, "hook": hook, "diff": "+x"});
    for (file, hook, decision) in [
        ("denied", Some("allow"), "deny"),
        ("asked", Some("allow"), "deny"),
        ("free", Some("allow"), "allow"),
        ("free", None, "deny"),
    ] {
        assert_eq!(
            client.call("tools.authorize", call(file, hook))["decision"],
            decision,
            "{file}"
        );
    }
    client.fail("command.run", json!({"command": "echo asked"}));
    let mut person = person(&session);
    let held = client.send("tools.authorize", call("asked", None));
    assert_eq!(answer(&mut person, "once")["call"]["diff"], "+x");
    assert_eq!(client.result(held)["decision"], "allow");
    let held = client.send("command.run", json!({"command": "echo asked"}));
    answer(&mut person, "once");
    assert_eq!(client.result(held)["stdout"], "asked\n");
}

#[test]
fn an_approval_of_format_1_stays_readable() {
    let world = World::new();
    let stored = include_str!("../fixtures/approvals/v1.json");
    world.write(
        world.state.join("cordon/approvals/0123456789ab.json"),
        stored,
    );
    let listed = world
        .cordon(["approve", "--list", "--json"])
        .run()
        .ok()
        .json();
    assert_eq!(listed, serde_json::from_str::<Value>(stored).unwrap());
}
