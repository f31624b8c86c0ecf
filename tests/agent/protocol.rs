//! The session protocol, as an interactive client sees it.

use super::client::Client;
use super::support::wait_until;
use super::support::web::{Server, respond};
use super::*;

const MANAGED: &str = "/etc/claude-code/managed-settings.json";

fn mode(name: &str) -> Value {
    json!({"mode": name})
}

#[test]
fn a_turn_is_echoed_streamed_and_ended_and_a_plain_client_gets_none_of_cordons_lines() {
    let (world, model) = (
        World::new(),
        Model::start([Reply::text("Hello there."), Reply::text("Again.")]),
    );
    let mut client = Client::start(&world, &model, &["--tools", "Read,Nonsense"]);
    let greeting = client.greeting["cordon"].clone();
    assert_eq!(
        [&greeting["permission_mode"], &greeting["branch"]],
        ["default", "main"]
    );
    assert_eq!(
        greeting["workspace"],
        json!(world.path(".").canonicalize().unwrap())
    );
    let result = client.turn("hi");
    let state = client.find(client.lines.len(), |line| line["busy"] == false);
    assert_eq!(result["session_id"], greeting["session_id"]);
    assert_eq!(
        [
            &state["context_tokens"],
            &result["cordon"]["context_tokens"]
        ],
        [110, 110]
    );
    assert!(state["cost_usd"].as_f64().unwrap() > 0.0);
    let echo = client.find(0, |line| line["isReplay"] == true);
    assert_eq!([&echo["uuid"], &echo["message"]["content"]], ["hi", "hi"]);
    let pieces = client
        .lines
        .iter()
        .filter_map(|line| line["event"]["delta"]["text"].as_str());
    assert_eq!(pieces.collect::<Vec<_>>(), ["Hello ", "there."]);
    assert!(
        lines_of(&client.lines, "cordon_notice")[0]["text"]
            .to_string()
            .contains("no tool Nonsense")
    );
    assert_eq!(offered(&model, 0), ["Read"]);
    client.is_refused("no_such_request", json!({}), "does not offer");
    client.running.wait().ok().stderr_lacks("Nonsense");

    let mut plain = Client::spawn(&world, &model, &[]);
    plain.turn("hi");
    let output = plain.finish(&model).stdout;
    assert!(
        ["\"cordon_", "isReplay", "stream_event"]
            .iter()
            .all(|word| !output.contains(word)),
        "{output}"
    );
}

#[test]
fn a_commands_output_comes_while_it_runs_and_it_can_go_to_the_background() {
    let world = World::new();
    let command = "echo early; until test -e go; do sleep 0.05; done; echo late; touch done";
    let model = script([bash(command)]);
    let mut client = Client::start(&world, &model, &[]);
    assert_eq!(
        client.ask("cordon_background", json!({}))["backgrounded"],
        false
    );
    client.say("go");
    let output = client.next("cordon_output");
    assert_eq!(
        [&output["text"], &output["tool_use_id"]],
        ["early\n", "toolu_0_0"]
    );
    assert_eq!(
        client.ask("cordon_background", json!({}))["backgrounded"],
        true
    );
    let line = client.find(0, |line| {
        line["tool_use_result"]["backgroundedByUser"] == true
    });
    client.next("result");
    gave(&model.results()[0], "early");
    world.write("go", "");
    let task = &line["tool_use_result"]["backgroundTaskId"];
    model.then([
        Reply::tool("TaskOutput", json!({"task_id": task})),
        Reply::text("Done."),
    ]);
    client.turn("more");
    gave(&model.results()[1], "late");
    client.finish(&model);
}

#[test]
fn a_watched_command_ends_at_its_time_limit_and_at_an_interrupt() {
    let world = World::new();
    let sleep = long_sleep(&world);
    let limited = Reply::tool("Bash", json!({"command": sleep, "timeout": 200}));
    let model = Model::start([limited, bash(&format!("echo begun; {sleep}"))]);
    let mut client = Client::start(&world, &model, &[]);
    client.say("go");
    client.say("queued");
    client.next("cordon_output");
    failed(&model.results()[0], "timeout");
    let stopped = client.ask("interrupt", json!({"cancel_queued": true}));
    assert_eq!(
        stopped,
        json!({"still_queued": [], "cancelled": ["queued"]})
    );
    assert_eq!(client.next("result")["errors"], json!(["interrupted"]));
    wait_until("the command has gone", || !is_running(&world, &sleep));
    client.finish(&model);
}

#[test]
fn a_refused_write_is_told_with_its_rule_and_can_be_granted_unless_a_rule_denies_it() {
    let world = World::new();
    let (open, denied) = (
        world.mkdir("../outside/open"),
        world.mkdir("../outside/denied"),
    );
    world.write(
        "../outside/try",
        "touch ../outside/open/a ../outside/denied/a; touch inside",
    );
    let attempt = || bash("sh ../outside/try");
    let model = script([attempt()]);
    let mut client = Client::start(&world, &model, &["--deny-write", denied.to_str().unwrap()]);
    client.turn("go");
    let refusal = |client: &mut Client, folder: &std::path::Path| {
        client.find(0, |line| {
            line["target"] == json!(folder.canonicalize().unwrap().join("a"))
        })
    };
    let (first, second) = (refusal(&mut client, &open), refusal(&mut client, &denied));
    assert_eq!([&first["kind"], &first["program"]], ["fs_write", "touch"]);
    assert_eq!([&first["grantable"], &second["grantable"]], [true, false]);
    assert_eq!(second["source"], "--deny-write");
    assert_eq!(
        client.find(0, |line| line["subtype"] == "cordon_activity")["changed"],
        json!(["inside"])
    );
    client.is_refused(
        "cordon_grant",
        json!({"id": second["id"]}),
        "does not let you",
    );
    client.is_refused("cordon_grant", json!({"id": "0"}), "no such refusal");
    client.ask(
        "cordon_grant",
        json!({"id": first["id"], "lasts": "always", "cordon": {"via": "ada's phone"}}),
    );
    model.then([attempt(), Reply::text("Done.")]);
    client.turn("again");
    client.finish(&model);
    assert!(open.join("a").exists() && !denied.join("a").exists());
    assert!(sent(&model, 2).contains("lifted a refusal"));
    let grant = world
        .events()
        .into_iter()
        .find(|event| event["operation"] == "grant")
        .unwrap();
    assert!(grant["approver"].as_str().unwrap().contains("ada's phone"));

    gave(
        &results(&world, &[], [bash("touch ../outside/open/b && echo made")])[0],
        "made",
    );
    let id = grant["source"]
        .as_str()
        .unwrap()
        .trim_start_matches("approval ");
    world.cordon(["approve", "--revoke", id]).run().ok();
    failed(
        &results(&world, &[], [bash("touch ../outside/open/c")])[0],
        "refused to write",
    );
}

#[test]
fn a_lock_on_writes_leaves_nothing_to_grant() {
    let world = World::new();
    world.managed(
        MANAGED,
        json!({"cordon": {"locked": ["sandbox.filesystem.allowWrite"]}}),
    );
    world.mkdir("../outside/open");
    let model = script([bash("touch ../outside/open/a")]);
    let mut client = Client::start(&world, &model, &[]);
    client.turn("go");
    let refusal = client.find(0, |line| line["kind"] == "fs_write");
    assert_eq!(refusal["grantable"], false);
    client.is_refused(
        "cordon_grant",
        json!({"id": refusal["id"]}),
        "does not let you",
    );
    client.finish(&model);
}

#[test]
fn a_host_that_was_refused_can_be_granted_and_is_then_listed_as_reached() {
    let world = World::with_private_network();
    world.managed("/etc/hosts", "192.0.2.7 site.test\n");
    let _site = Server::on(world.listen_elsewhere("192.0.2.7", 80), |_, out| {
        respond(out, 200, &[], "the-page")
    });
    let fetch = || bash("curl -sS http://site.test/");
    let model = Model::on(
        world.listen("127.0.0.1", 8080),
        [fetch(), Reply::text("Done.")],
    );
    let mut client = Client::start(&world, &model, &[]);
    client.say("go");
    assert_eq!(
        client.answer(json!({"behavior": "deny"}))["cordon"]["answers"],
        json!(["once", "session", "always"])
    );
    client.next("result");
    let refusal = client.find(0, |line| line["kind"] == "network");
    assert_eq!(refusal["grant"], "connect to site.test:80");
    client.ask("cordon_grant", json!({"id": refusal["id"]}));
    model.then([fetch(), Reply::text("Done.")]);
    client.turn("again");
    gave(&model.results()[1], "the-page");
    client.find(0, |line| line["hosts"] == json!(["site.test"]));
    client.finish(&model);
}

#[test]
fn a_question_shows_its_diff_and_a_lasting_answer_is_logged_with_who_gave_it() {
    let world = World::new();
    let model = script([
        read("README.md"),
        edit("README.md", "A", "One"),
        edit("README.md", "One", "Two"),
        write("b", "x"),
    ]);
    let mut client = Client::start(&world, &model, &[]);
    client.say("go");
    let asked = client
        .answer(json!({"behavior": "allow", "cordon": {"lasts": "always", "via": "the editor"}}));
    assert_eq!(asked["cordon"]["answers"], json!(["once", "session"]));
    assert!(asked["cordon"]["diff"].as_str().unwrap().contains("\n+One"));
    assert_eq!(
        client.answer(json!({"behavior": "deny"}))["tool_name"],
        "Write"
    );
    client.next("result");
    client.finish(&model);
    assert!(world.read("README.md").starts_with("Two"));
    let answer = world
        .events()
        .into_iter()
        .find(|event| event["operation"] == "answer")
        .unwrap();
    assert!(
        answer["approver"].to_string().contains("the editor")
            && answer["detail"].to_string().contains("session")
    );
}

#[test]
fn the_users_own_command_is_confined_obeys_deny_rules_and_reaches_the_model() {
    let (world, model) = (World::new(), script([]));
    let mut client = Client::start(
        &world,
        &model,
        &[
            "--disallowedTools",
            "Bash(rm *)",
            "--permission-mode",
            "plan",
        ],
    );
    let ran = client.ask(
        "cordon_shell",
        json!({"command": "touch a; echo $((6 * 7))th; touch ../outside/b"}),
    );
    assert_eq!(ran["status"], 1);
    assert!(ran["output"].as_str().unwrap().starts_with("42th\n"));
    client.is_refused("cordon_shell", json!({"command": "rm a"}), "Bash(rm *)");
    let sleep = long_sleep(&world);
    let id = client.request("cordon_shell", json!({"command": sleep}));
    wait_until("the command runs", || is_running(&world, &sleep));
    client.ask("interrupt", json!({}));
    assert_eq!(client.response(id)["error"], "interrupted");
    wait_until("the command has gone", || !is_running(&world, &sleep));
    client.turn("go");
    client.finish(&model);
    assert!(world.exists("a") && !world.exists("../outside/b") && sent(&model, 0).contains("42th"));
}

#[test]
fn files_are_completed_and_attached_under_the_rules_for_reading() {
    let (world, model) = (
        World::new(),
        Model::start([Reply::text("One."), Reply::text("Two.")]),
    );
    for (path, text) in [
        ("src/my notes.md", "line-one\nline-two\n"),
        ("src/notable.rs", "the-code"),
        ("other", "the-other"),
        ("private/notes", "the-secret"),
        ("built/notes.o", ""),
        (".gitignore", "built\n"),
    ] {
        world.write(path, text);
    }
    let mut client = Client::start(&world, &model, &["--deny-read", "private/notes"]);
    assert_eq!(
        client.ask("cordon_files", json!({"query": "NOT"}))["files"],
        json!(["src/notable.rs", "src/my notes.md"])
    );
    assert_eq!(
        client.ask("cordon_files", json!({"query": "src"}))["files"][0],
        "src/"
    );
    client.turn("see @src/notable.rs, @\"src/my notes.md#L2\" and @private/notes but not me@other or @nobody");
    let request = sent(&model, 0);
    assert!(
        ["the-code", "line-two", "is not attached"]
            .iter()
            .all(|text| request.contains(text)),
        "{request}"
    );
    assert!(
        ["the-secret", "line-one", "the-other"]
            .iter()
            .all(|text| !request.contains(text))
    );
    client.send(
        json!({"type": "user", "client_composed": true, "message": {"content": "/compact @other"}}),
    );
    client.finish(&model);
    assert!(sent(&model, 1).contains("/compact @other") && !sent(&model, 1).contains("the-other"));
}

#[test]
fn the_mode_and_the_model_change_and_that_is_logged() {
    let (world, model) = (World::new(), script([write("a", "x")]));
    let mut client = Client::start(&world, &model, &[]);
    client.is_refused(
        "set_permission_mode",
        mode("bypassPermissions"),
        "--allow-dangerously-skip-permissions",
    );
    client.is_refused("set_permission_mode", mode("reckless"), "there is no mode");
    client.request("set_permission_mode", mode("acceptEdits"));
    client.request("set_model", json!({"model": "claude-opus-4-6"}));
    client.turn("go");
    client.find(0, |line| {
        line["permission_mode"] == "acceptEdits" && line["model"] == "claude-opus-4-6"
    });
    client.finish(&model);
    assert!(world.exists("a"));
    assert_eq!(model.requests()[0].body["model"], "claude-opus-4-6");
    let changes = world
        .events_of("policy")
        .into_iter()
        .filter(|event| event["detail"].to_string().contains(", by "));
    let changes: Vec<_> = changes
        .map(|event| format!("{} {}", event["operation"], event["decision"]).replace('"', ""))
        .collect();
    assert_eq!(
        changes,
        [
            "permission mode deny",
            "permission mode allow",
            "model allow"
        ]
    );
}

#[test]
fn no_change_of_mode_or_model_passes_an_administrators_lock() {
    let (world, model) = (World::new(), Model::start([]));
    let offered = ["--allow-dangerously-skip-permissions"];
    let mut client = Client::start(&world, &model, &offered);
    client.ask("set_permission_mode", mode("bypassPermissions"));
    world.user_settings(json!({"permissions": {"disableBypassPermissionsMode": "disable"}}));
    assert!(
        client.ask("cordon_policy", json!({}))["text"]
            .as_str()
            .unwrap()
            .contains("mode is default")
    );
    client.is_refused(
        "set_permission_mode",
        mode("bypassPermissions"),
        "disableBypassPermissionsMode",
    );
    client.finish(&model);

    world.managed(
        MANAGED,
        json!({"permissions": {"defaultMode": "default"}, "cordon": {"locked": ["model"]}}),
    );
    let mut client = Client::start(&world, &model, &offered);
    assert_eq!(
        client.greeting["cordon"]["modes"],
        json!(["default", "plan", "dontAsk"])
    );
    client.is_refused("set_permission_mode", mode("acceptEdits"), MANAGED);
    client.ask("set_permission_mode", mode("plan"));
    client.ask("set_permission_mode", mode("default"));
    client.is_refused("set_model", json!({"model": "opus"}), MANAGED);
    client.finish(&model);
}

#[test]
fn the_mode_that_comes_with_an_accepted_plan_is_the_one_that_follows() {
    let world = World::new();
    let model = script([
        Reply::tool("ExitPlanMode", json!({"plan": "Write a."})),
        write("a", "x"),
    ]);
    let mut client = Client::start(&world, &model, &["--permission-mode", "plan"]);
    client.say("go");
    let update = json!({"type": "setMode", "mode": "acceptEdits", "destination": "session"});
    client.answer(json!({"behavior": "allow", "updatedPermissions": [update]}));
    client.next("result");
    client.finish(&model);
    assert!(world.exists("a"));
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_session_wakes_no_thread() {
    let (world, model) = (World::new(), script([bash("touch a")]));
    let mut client = Client::start(&world, &model, &[]);
    client.turn("go");
    // Of every thread of every process beneath the session's first.
    fn switches(pid: &str) -> String {
        let tasks = std::fs::read_dir(format!("/proc/{pid}/task"))
            .into_iter()
            .flatten()
            .flatten();
        let describe = |task: std::fs::DirEntry| {
            let read = |name| std::fs::read_to_string(task.path().join(name)).unwrap_or_default();
            let own: String = read("status")
                .lines()
                .filter(|line| line.contains("ctxt_switches"))
                .collect();
            own + &read("children")
                .split_whitespace()
                .map(switches)
                .collect::<String>()
        };
        tasks.map(describe).collect()
    }
    let pid = client.running.pid().as_raw_nonzero().to_string();
    wait_until("two seconds pass in which nothing runs", || {
        let before = switches(&pid);
        std::thread::sleep(std::time::Duration::from_secs(2));
        before.matches("nonvoluntary").count() > 5 && before == switches(&pid)
    });
    client.finish(&model);
}
