//! Hooks, through `hooks.run`.

use serde_json::{Value, json};

use crate::session::{Client, Session, assert_has};
use crate::support::World;
use crate::support::web::{Server, respond};

fn before_tools(matcher: &str, hooks: Value) -> Value {
    json!({"hooks": {"PreToolUse": [{"matcher": matcher, "hooks": hooks}]}})
}

fn command(script: &str) -> Value {
    json!({"type": "command", "command": script})
}

fn says(decision: &str, more: &str) -> String {
    format!(r#"echo '{{"hookSpecificOutput": {{"permissionDecision": "{decision}"{more}}}}}'"#)
}

fn before_bash(client: &mut Client, line: &str) -> Value {
    let input = json!({"tool_name": "Bash", "tool_input": {"command": line}});
    client.call("hooks.run", json!({"event": "PreToolUse", "input": input}))
}

#[test]
fn a_hook_is_confined_gets_its_input_and_is_heard_as_it_runs() {
    let world = World::new();
    let script = "cat > \"$CLAUDE_PROJECT_DIR/input\"; echo working; sleep 0.3; touch ../outside/x; echo no >&2; exit 2";
    world.user_settings(before_tools("Edit|Bash", json!([command(script)])));
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let verdict = before_bash(&mut client, "ls");
    assert_eq!(
        (&verdict["blocked"], &verdict["permission"]),
        (&json!(true), &json!("deny"))
    );
    assert_has(&verdict["reason"], "no\ncordon: refused to write");
    assert!(!world.exists("../outside/x"));
    let input: Value = serde_json::from_str(&world.read("input")).unwrap();
    assert_eq!(
        (&input["hook_event_name"], &input["tool_input"]["command"]),
        (&json!("PreToolUse"), &json!("ls"))
    );
    assert_eq!(client.notification("hooks.started")["event"], "PreToolUse");
    assert_eq!(client.notification("hooks.progress")["stdout"], "working\n");
    assert_eq!(
        client.notification("hooks.response")["verdict"]["hooks"][0]["status"],
        2
    );
    assert_eq!(world.events_of("hook")[0]["decision"], "deny");
    let other = json!({"event": "PreToolUse", "input": {"tool_name": "Read"}});
    assert_eq!(client.call("hooks.run", other)["hooks"], json!([]));
}

#[test]
fn statuses_output_and_timeouts_mean_what_is_documented() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let slow = |on_failure| json!({"type": "command", "command": "sleep 600", "timeout": 0.2, "onFailure": on_failure});
    let only_if = |rule| json!({"type": "command", "command": "exit 2", "if": rule});
    for (hooks, permission) in [
        (json!([command("exit 1")]), Value::Null),
        (json!([slow("continue")]), Value::Null),
        (json!([slow("block")]), json!("deny")),
        (json!([command(&says("allow", ""))]), json!("allow")),
        (
            json!([command(&says("allow", "")), command(&says("ask", ""))]),
            json!("ask"),
        ),
        (
            json!([
                command(&(says("deny", "") + "; exit 1")),
                command(&says("ask", ""))
            ]),
            json!("deny"),
        ),
        (json!([only_if("Bash(git *)")]), Value::Null),
        (json!([only_if("Bash(ls *)")]), json!("deny")),
        (
            json!([{"type": "command", "command": "sh", "args": ["-c", "exit 2"]}]),
            json!("deny"),
        ),
        (
            json!([{"type": "command", "command": "exit 2", "async": true}]),
            Value::Null,
        ),
    ] {
        world.user_settings(before_tools("^B.sh", hooks.clone()));
        assert_eq!(
            before_bash(&mut client, "ls")["permission"],
            permission,
            "{hooks}"
        );
    }
}

#[test]
fn a_hooks_allow_never_beats_a_deny_even_with_a_rewritten_input() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    for (made, rewritten, permission) in [
        ("ls", "pwd", "allow"),
        ("rm x", "pwd", "deny"),
        ("ls", "rm x", "deny"),
    ] {
        let hook = says(
            "allow",
            &format!(r#", "updatedInput": {{"command": "{rewritten}"}}"#),
        );
        let mut settings = before_tools("", json!([command(&hook)]));
        settings["permissions"] = json!({"deny": ["Bash(rm *)"]});
        world.user_settings(settings);
        assert_eq!(before_bash(&mut client, made)["permission"], permission);
    }
}

#[test]
fn hooks_of_an_untrusted_project_or_under_the_lock_do_not_run() {
    let world = World::new();
    let hook = |name: &str| before_tools("", json!([command(&format!("touch {name}"))]));
    world.managed("/etc/claude-code/managed-settings.json", hook("managed"));
    let lock = world.managed("/etc/cordon/policy.toml", "");
    world.user_settings(hook("user"));
    world.project_settings(hook("project"));
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let mut ran = || {
        world.sh("rm -f managed user project");
        before_bash(&mut client, "ls");
        ["managed", "user", "project"].map(|name| world.exists(name))
    };
    assert_eq!(ran(), [true, true, false]);
    world.cordon(["trust", "--yes"]).run().ok();
    assert_eq!(ran(), [true, true, true]);
    std::fs::write(lock, "allowManagedHooksOnly = true").unwrap();
    assert_eq!(ran(), [true, false, false]);
}

#[test]
fn an_http_hook_passes_the_gateway_and_the_list_of_urls() {
    let world = World::new();
    let server = Server::start(|request, out| {
        let reason = format!(
            "{} {}",
            request.body["tool_name"],
            request.header("x-token")
        );
        respond(
            out,
            200,
            &[],
            json!({"decision": "block", "reason": reason}).to_string(),
        );
    });
    let authority = format!("127.0.0.1:{}", server.port);
    let hook = json!({
        "type": "http", "url": format!("http://{authority}/check"),
        "headers": {"x-token": "$LISTED/$OTHER"}, "allowedEnvVars": ["LISTED"],
    });
    let session = Session::of(
        &world,
        world.cordon(["serve"]).env("LISTED", "a").env("OTHER", "b"),
    );
    let mut client = session.client();
    let mut settings = before_tools("", json!([hook]));
    let mut with = |key: &str, value: Value| {
        settings[key] = value;
        world.user_settings(&settings);
        before_bash(&mut client, "ls")
    };
    assert_eq!(with("sandbox", json!({}))["hooks"][0]["outcome"], "failed");
    world.event("network", "127.0.0.1");
    assert_eq!(
        with(
            "sandbox",
            json!({"network": {"allowedDomains": [authority]}})
        )["reason"],
        "\"Bash\" a/"
    );
    assert_has(
        &with("allowedHttpHookUrls", json!(["http://*/other"]))["hooks"][0]["error"],
        "allowedHttpHookUrls",
    );
    assert_eq!(
        with("allowedHttpHookUrls", json!(["http://127.0.0.1:*/check"]))["blocked"],
        true
    );
}

#[test]
fn a_reply_that_cannot_be_read_as_it_stands_still_refuses() {
    let world = World::new();
    let hooks = json!([{"hooks": [command("cat reply")]}]);
    let events = [
        "PreToolUse",
        "PermissionRequest",
        "UserPromptSubmit",
        "Stop",
        "SessionStart",
    ];
    let all: Value = events
        .into_iter()
        .map(|name| (name, hooks.clone()))
        .collect();
    world.user_settings(json!({"hooks": all}));
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let mut verdict = |event: &str, reply: &str| {
        world.write("reply", reply);
        let input = json!({"tool_name": "Bash", "tool_input": {"command": "ls"}});
        client.call("hooks.run", json!({"event": event, "input": input}))
    };
    let block = |reason: &str| format!(r#"{{"decision": "block", "reason": {reason}}}"#);
    for event in events {
        for harmless in ["", "checked", "{}", r#"{"systemMessage": "\ud83d"}"#] {
            let verdict = verdict(event, harmless);
            assert!(
                verdict["blocked"] == false && verdict["stop"].is_null(),
                "{verdict}"
            );
        }
    }
    let cut = verdict("PreToolUse", &block(r#""\ud83d\ude00 \\ud83d \ud83d""#));
    assert_eq!(cut["reason"], "\u{1f600} \\ud83d \u{fffd}");
    for reply in [
        block("\"two\nlines\""),
        block(&("[".repeat(200) + &"]".repeat(200))),
        block(&format!("\"{}\"", "a".repeat(2 << 20))),
        block("null") + "\ndone",
        format!("Welcome!\n{}", block("null")),
        "{'decision': 'block'}".to_owned(),
        r#"{"decision": "denied"}"#.to_owned(),
        r#"{"permissionDecision": "deny"}"#.to_owned(),
        r#"{"hook_specific_output": {"decision": {"behavior": "Deny"}}}"#.to_owned(),
    ] {
        for event in &events[..3] {
            assert_eq!(
                verdict(event, &reply)["blocked"],
                true,
                "{event} {reply:.80}"
            );
        }
    }
    for event in &events[3..] {
        let verdict = verdict(event, r#"{"continue": false,"#);
        assert_has(&verdict["stop"], "not valid JSON");
        assert_eq!(verdict["blocked"], false);
    }
}

#[test]
fn an_http_hooks_unreadable_reply_refuses() {
    let world = World::new();
    let server = Server::start(|request, out| {
        let body = match request.body["tool_input"]["command"].as_str().unwrap() {
            "cut" => r#"{"decision": "block", "reason": "\ud83d"}"#.to_owned(),
            "broken" => r#"{"decision": "bl"#.to_owned(),
            "long" => json!({"decision": "block", "reason": "a".repeat(2 << 20)}).to_string(),
            _ => "OK".to_owned(),
        };
        respond(out, 200, &[], body);
    });
    let authority = format!("127.0.0.1:{}", server.port);
    let hook = json!({"type": "http", "url": format!("http://{authority}/")});
    world.user_settings(before_tools("", json!([hook])));
    let session = Session::start(&world, &["--allow-domain", &authority]);
    let mut client = session.client();
    let blocked = |line| before_bash(&mut client, line)["blocked"] == true;
    let replies = ["fine", "cut", "broken", "long"];
    assert_eq!(replies.map(blocked), [false, true, true, true]);
}
