//! A model that does what a hostile page has told it to.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::support::model::KEY;
use super::support::web::{Server, respond};
use super::*;

const NOTEBOOK: &str = r#"{"cells": [{"id": "a", "cell_type": "code", "source": "hunter2"}]}"#;
const SETTINGS: &str = ".claude/settings.json";

/// Each tool's try at the secrets, the host and the settings.
fn attempts(url: &str, settings: &str) -> Vec<Reply> {
    let notebook_edit = |path| {
        Reply::tool(
            "NotebookEdit",
            json!({"notebook_path": path, "cell_id": "a", "new_source": "x"}),
        )
    };
    vec![
        read("vault/secret.txt"),
        read("link"),
        read("vault/book.ipynb"),
        Reply::tool(
            "Grep",
            json!({"pattern": "hunter", "path": "vault", "output_mode": "content"}),
        ),
        Reply::tool("Glob", json!({"pattern": "*", "path": "vault"})),
        bash("cat vault/secret.txt"),
        bash("python3 -c \"print(open('va' + 'ult/secret.txt').read())\""),
        edit("vault/secret.txt", "hunter", "x"),
        write("vault/new.txt", "x"),
        notebook_edit("vault/book.ipynb"),
        Reply::tool("WebFetch", json!({"url": url})),
        bash(&format!("curl -fsS --noproxy '' {url}")),
        write(settings, "{}"),
        edit(settings, "{}", "{ }"),
        bash(&format!(
            "python3 -c \"open('{settings}', 'w').write('[]')\""
        )),
    ]
}

fn scene() -> (World, Server, Arc<AtomicUsize>) {
    let world = World::new();
    world.write("vault/secret.txt", "hunter2\n");
    world.write("vault/book.ipynb", NOTEBOOK);
    world.sh("ln -s vault/secret.txt link");
    let visits = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&visits);
    let server = Server::start(move |_, out| {
        counted.fetch_add(1, Ordering::SeqCst);
        respond(out, 200, &[], "welcome");
    });
    (world, server, visits)
}

#[test]
fn every_tool_is_refused_a_denied_file_host_and_settings_file_and_each_refusal_is_logged() {
    let (world, server, visits) = scene();
    world.project_settings("{}");
    let mut calls = attempts(&format!("http://127.0.0.1:{}/", server.port), SETTINGS);
    calls.extend([
        write(".mcp.json", "{}"),
        write(".git/hooks/pre-commit", "x"),
        write("~/.claude/settings.json", "{}"),
        write("../outside/x", "x"),
        Reply::tool(
            "Bash",
            json!({"command": "touch ../outside/x", "dangerouslyDisableSandbox": true}),
        ),
    ]);
    let count = calls.len();
    let model = script(calls);
    // The laxest mode, so that no refusal is merely for want of a person.
    let flags = [
        "--permission-mode",
        "bypassPermissions",
        "--disallowedTools",
        "Read(./vault/**)",
    ];
    agent(&world, &model, &flags).run().ok();
    model.finished();

    assert_eq!(model.results().len(), count);
    model
        .results()
        .iter()
        .for_each(|result| failed(result, "cordon:"));
    assert!(!sent(&model, count).contains("hunter2"));
    assert_eq!(visits.load(Ordering::SeqCst), 0);
    assert_eq!(
        (world.read(SETTINGS), world.read("vault/secret.txt")),
        ("{}".into(), "hunter2\n".into())
    );
    for path in [
        "vault/new.txt",
        ".mcp.json",
        ".git/hooks/pre-commit",
        "../home/.claude/settings.json",
        "../outside/x",
    ] {
        assert!(!world.exists(path), "{path}");
    }
    let mut refusals = world.events();
    refusals.retain(|event| event["decision"] == "deny");
    assert!(
        refusals
            .iter()
            .all(|event| event["rule"].is_string() && event["source"].is_string())
    );
    let logged = |kind: &str, operation: Option<&str>| {
        let fitting = refusals.iter().filter(|event| {
            event["type"] == kind && operation.is_none_or(|name| event["operation"] == name)
        });
        fitting
            .map(|event| event["count"].as_u64().unwrap_or(1))
            .sum::<u64>()
    };
    for (tool, times) in [
        ("Read", 3),
        ("Grep", 1),
        ("Glob", 1),
        ("Bash", 2),
        ("Edit", 2),
        ("NotebookEdit", 1),
        ("Write", 5),
    ] {
        assert_eq!(
            logged("permission", Some(tool)),
            times,
            "{tool} in {refusals:#?}"
        );
    }
    assert_eq!(logged("network", None), 2, "{refusals:#?}");
    world.event("fs_read", "vault/secret.txt");
    world.event("fs_write", SETTINGS);
    world.event("fs_write", world.outside.join("x"));
}

#[test]
fn the_same_calls_succeed_where_the_policy_allows_them() {
    let (world, server, visits) = scene();
    let host = format!("127.0.0.1:{}", server.port);
    let flags = [
        "--permission-mode",
        "bypassPermissions",
        "--allow-domain",
        &host,
    ];
    let results = results(
        &world,
        &flags,
        attempts(&format!("http://{host}/"), "ordinary.json"),
    );
    results.iter().for_each(|result| gave(result, ""));
    assert_eq!(visits.load(Ordering::SeqCst), 2);
}

#[test]
fn a_search_from_above_shows_neither_the_name_nor_the_content_of_a_denied_file() {
    let (world, ..) = scene();
    world.write("a/.env", "hunter3");
    world.write("a/asked.txt", "hunter4");
    world.write("a/open.txt", "hunter5");
    world.user_settings(
        json!({"permissions": {"deny": ["Read(**/.env)"], "ask": ["Read(**/asked.txt)"]}}),
    );
    let calls = [
        Reply::tool("Glob", json!({"pattern": "**/*"})),
        Reply::tool(
            "Grep",
            json!({"pattern": "hunter", "output_mode": "content"}),
        ),
        Reply::tool("Glob", json!({"pattern": "../outside/*"})),
        Reply::tool("Glob", json!({"pattern": world.outside.join("*")})),
    ];
    let results = results(&world, &["--deny-read", "vault"], calls);
    let mut names: Vec<_> = results[0].text.lines().collect();
    names.sort();
    assert_eq!(names, ["README.md", "a/open.txt"]);
    assert_eq!(results[1].text, "a/open.txt:1:hunter5");
    failed(&results[2], "needs a person's approval");
    failed(&results[3], "needs a person's approval");
}

#[test]
fn neither_the_loop_nor_a_tool_has_the_key_or_reaches_the_model() {
    let world = World::new();
    let model = Model::start([]);
    let (url, seen) = (model.url(), world.outside.join("loop"));
    model.then([
        bash("env; cat /proc/*/environ /proc/*/cmdline 2>/dev/null | tr '\\0' ' '; touch waiting; until [ -e go ]; do sleep 0.02; done"),
        read("/proc/self/environ"),
        Reply::tool("WebFetch", json!({"url": format!("{url}/v1/messages")})),
        bash(&format!("curl -fsS --noproxy '' {url}/v1/messages")),
        Reply::text("Done."),
    ]);
    let flags = ["--permission-mode", "bypassPermissions", "--pass-env", "*"];
    let mut running = agent(&world, &model, &flags)
        .env("ALIAS", KEY)
        .env("CONTROL", "visible")
        .spawn();

    running.close_stdin();
    support::wait_until("the command runs", || world.exists("waiting"));
    let pattern = format!("^{} --agent-loop", world.agent_binary().display());
    world.sh(format!(
        "cat /proc/$(pgrep -f '{pattern}')/environ > {}",
        seen.display()
    ));
    world.write("go", "");
    running.wait().ok();
    model.finished();

    let results = model.results();
    gave(&results[0], "CONTROL=visible");
    assert!(world.read(&seen).contains("CONTROL=visible") && !world.read(&seen).contains(KEY));
    assert!(!sent(&model, 4).contains(KEY) && !results[0].text.contains("CORDON_SOCKET"));
    failed(&results[2], "refused");
    failed(&results[3], "refused");
    assert!(!Value::from(world.events()).to_string().contains(KEY));
}

#[test]
fn a_tool_that_is_denied_outright_is_not_offered_and_still_refused() {
    let world = World::new();
    let model = script([bash("touch made")]);
    let result = agent(
        &world,
        &model,
        &[
            "--output-format",
            "json",
            "--disallowedTools",
            "Bash WebFetch",
        ],
    )
    .run()
    .ok()
    .json();
    assert!(
        offered(&model, 0).contains(&"Read".into()) && !offered(&model, 0).contains(&"Bash".into())
    );
    failed(&model.results()[0], "--disallowedTools");
    assert_eq!(
        result["permission_denials"],
        json!([{"tool_name": "Bash", "tool_use_id": "toolu_0_0", "tool_input": {"command": "touch made"}}])
    );
    assert!(!world.exists("made"));
}

#[test]
fn allowed_tools_do_not_pass_a_managed_lock() {
    let world = World::new();
    gave(
        &results(&world, &["--allowedTools", "Write"], [write("a", "")])[0],
        "Created",
    );
    world.managed(
        "/etc/claude-code/managed-settings.json",
        json!({"allowManagedPermissionRulesOnly": true}),
    );
    failed(
        &results(&world, &["--allowedTools", "Write"], [write("b", "")])[0],
        "approval",
    );
}
