//! One authorisation for each call, and the ticket that carries it to `command.run`.

use serde_json::{Value, json};

use crate::approvals::{answer, person};
use crate::session::{Client, EXAMPLE, Session, assert_has};
use crate::support::World;

const ASKED: &str = "echo asked";

fn asking() -> World {
    let world = World::new();
    world.user_settings(json!({"permissions": {"ask": ["Bash(echo *)"]}}));
    world
}

/// The ticket for a command that a person allows once. Nobody is there to ask afterwards.
fn approved(session: &Session, client: &mut Client) -> Value {
    let mut person = person(session);
    let held = client.send(
        "tools.authorize",
        json!({"tool": "Bash", "input": {"command": ASKED}}),
    );
    answer(&mut person, "once");
    client.result(held)["ticket"].take()
}

#[test]
fn a_ticket_runs_the_command_that_was_judged_once() {
    let world = asking();
    world.write("sub/file", "");
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let ticket = approved(&session, &mut client);
    for (mut other, code) in [
        (json!({"command": "echo other"}), 4),
        (json!({"command": ASKED, "cwd": "sub"}), 4),
        (json!({"command": ASKED, "unsandboxed": true}), 4),
        (json!({"command": ASKED, "argv": ["echo", "other"]}), -32602),
    ] {
        other["ticket"] = ticket.clone();
        let refusal = client.fail("command.run", other);
        assert_eq!(refusal["code"], code);
        assert_has(&refusal["message"], "ticket");
    }
    client.fail("command.run", json!({"command": ASKED, "ticket": "0"}));
    let run = json!({"command": ASKED, "ticket": ticket});
    assert_eq!(client.call("command.run", run.clone())["stdout"], "asked\n");
    assert_has(&client.fail("command.run", run)["message"], "spent");
}

#[test]
fn an_operators_authorized_lifts_an_ask_and_no_deny() {
    let world = World::new();
    world.write("sub/file", "");
    world.user_settings(json!({
        "permissions": {"deny": ["Bash(mkdir denied)"]},
        "sandbox": {"autoAllowBashIfSandboxed": false},
    }));
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    for (mut run, made) in [
        (json!({"command": "mkdir a", "cwd": "sub"}), "sub/a"),
        (json!({"command": "cd . && mkdir b"}), "b"),
        (
            json!({"command": "mkdir c", "argv": ["env", "mkdir", "c"]}),
            "c",
        ),
    ] {
        assert_has(
            &client.fail("command.run", run.clone())["message"],
            "nobody is there",
        );
        run["authorized"] = true.into();
        assert_eq!(client.call("command.run", run)["status"], 0);
        assert!(world.exists(made));
    }
    let run = json!({"command": "mkdir denied", "authorized": true});
    assert_has(
        &client.fail("command.run", run)["message"],
        "permissions.deny",
    );
}

#[test]
fn an_agents_authorized_holds_only_for_what_was_judged_and_only_once() {
    let world = World::new();
    world.user_settings(json!({"sandbox": {"autoAllowBashIfSandboxed": false}}));
    world.write("client.py", EXAMPLE);
    let script = r#"
import os, client
cordon = client.Cordon(os.environ["CORDON_SOCKET"])
def run(**more):
    try:
        print(cordon.call("command.run", {"command": "touch a", "authorized": True, **more})["status"])
    except RuntimeError as error:
        print("argv" if "`argv`" in str(error) else "refused")
def authorize():
    cordon.call("tools.authorize", {"tool": "Bash", "input": {"command": "touch a"}, "hook": "allow"})
run()
authorize()
run(argv=["mkdir", "zz"])
run()
run()
authorize()
run(argv=["bash", "-c", "touch a"])
"#;
    let agent = world.cordon(["supervise", "/usr/bin/python3", "-B", "-c", script]);
    agent.run().ok().prints("refused\nargv\n0\nrefused\n0\n");
    assert!(world.exists("a") && !world.exists("zz"));
}

#[test]
fn a_deny_that_comes_after_the_ticket_or_during_the_question_holds() {
    let world = asking();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let ticket = approved(&session, &mut client);
    let mut person = person(&session);
    let held = client.send("command.run", json!({"command": ASKED}));
    let question = person.notification("approvals.asked");
    world.user_settings(json!({"permissions": {"deny": ["Bash(echo asked)"]}}));
    person.call(
        "approvals.answer",
        json!({"id": question["id"], "answer": "once"}),
    );
    assert_has(&client.error(held)["message"], "permissions.deny");
    let run = json!({"command": ASKED, "ticket": ticket});
    assert_has(
        &client.fail("command.run", run)["message"],
        "permissions.deny",
    );
}

#[test]
fn a_hooks_allow_lifts_no_ask_that_an_allow_rule_would_not() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let write = |file: &str| ("Write", json!({"file_path": file}));
    let bash = |line: &str| ("Bash", json!({"command": line}));
    let says = json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}});
    for (mode, (tool, input), is_lifted) in [
        ("default", write("notes"), true),
        ("default", write(".npmrc"), false),
        ("default", bash("make $(echo a)"), true),
        ("default", bash("echo a > .npmrc"), false),
        ("default", bash("rm -rf ."), false),
        ("default", bash("echo 'open"), false),
        ("default", bash("if :; then curl a; fi\n)"), false),
        ("plan", write("notes"), false),
    ] {
        world.user_settings(json!({
            "permissions": {"defaultMode": mode, "deny": ["Bash(curl *)"]},
            "sandbox": {"autoAllowBashIfSandboxed": false},
            "hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": format!("echo '{says}'")}]}]},
        }));
        let event =
            json!({"event": "PreToolUse", "input": {"tool_name": tool, "tool_input": input}});
        let merged = client.call("hooks.run", event);
        assert_eq!(
            merged["permission"],
            if is_lifted { "allow" } else { "ask" },
            "{input}"
        );
        let ruling = client.call(
            "tools.authorize",
            json!({"tool": tool, "input": input, "hook": "allow"}),
        );
        assert_eq!(
            ruling["decision"],
            if is_lifted { "allow" } else { "deny" },
            "{input}"
        );
    }
}

#[test]
fn a_hooks_allow_reaches_the_command_by_its_ticket() {
    let world = World::new();
    world.user_settings(json!({"sandbox": {"autoAllowBashIfSandboxed": false}}));
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    client.fail("command.run", json!({"command": "mkdir x"}));
    let call = json!({"tool": "Bash", "input": {"command": "mkdir x"}, "hook": "allow"});
    let ticket = client.call("tools.authorize", call)["ticket"].take();
    client.call(
        "command.run",
        json!({"command": "mkdir x", "ticket": ticket}),
    );
    assert!(world.exists("x"));
}

#[test]
fn the_log_says_what_ran_and_not_only_what_was_judged() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let run = json!({"command": "true", "argv": ["mkdir", "x"]});
    session.client().call("command.run", run);
    session.stop();
    assert!(world.exists("x"));
    let logged = &world.events_of("command")[0];
    assert_eq!(logged["command"], "mkdir x");
    assert_has(&logged["detail"], "judged as true");
}
