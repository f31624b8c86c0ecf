//! `cordon mcp add`, `list`, `get`, `remove`, and the choices about a project's servers.

use super::*;

pub fn mcp(world: &World, args: &[&str]) -> Cmd {
    world.cordon(["mcp"]).args(args)
}

/// Each server as `name/scope/status`.
fn listed(world: &World) -> String {
    let rows = mcp(world, &["list", "--json"]).run().ok().json();
    let row = |row: &Value| {
        ["name", "scope", "status"]
            .map(|it| row[it].as_str().unwrap())
            .join("/")
    };
    let rows: Vec<_> = rows.as_array().unwrap().iter().map(row).collect();
    rows.join(" ")
}

#[test]
fn servers_are_added_tried_shown_and_removed_with_no_key_for_a_model() {
    let world = World::new();
    let server = tiny(&world);
    let script = server["args"][0].as_str().unwrap();
    let run = |args: &[&str]| mcp(&world, args).run();
    assert_eq!(listed(&world), "");
    run(&[
        "add",
        "a",
        "-e",
        "KEY=hunter2",
        "--",
        "python3",
        "-u",
        script,
    ])
    .ok();
    run(&["add", "-s", "user", "a", "absent"]).ok();
    run(&["add-json", "-s", "project", "p", &server.to_string()]).ok();
    let url = format!(
        "http://127.0.0.1:{}/sse?key=hunter2",
        Server::start(|_, _| {}).port
    );
    run(&["add", "-s", "user", "web", &url, "-H", "X-Key: hunter2"]).ok();
    assert_eq!(
        listed(&world),
        "a/local/connected p/project/connected web/user/failed"
    );
    let shown = run(&["list"]).ok().stdout_has("To allow it").stdout;
    let more = run(&["get", "a"])
        .ok()
        .stdout_has("tools: hello")
        .stdout_has("KEY")
        .stdout;
    assert!(!(shown + &more + &run(&["get", "web", "--json"]).ok().stdout).contains("hunter2"));
    assert_eq!(statuses(&world).0["a"], "connected");
    let search = format!(
        "grep -r hunter2 {}",
        world.state.join("cordon/secrets").display()
    );
    world.unconfined(&search).run().ok();
    world.confined(&search).run().fails();

    run(&["add", "a", "other"]).exits(125).stderr_has("already");
    run(&["add", "a b", "other"]).exits(125).stderr_has("name");
    run(&["add-json", "x", "{\"type\": \"pigeon\"}"])
        .exits(125)
        .stderr_has("pigeon");
    run(&["get", "x"])
        .exits(125)
        .stderr_has("no MCP server named x");
    run(&["remove", "a"]).exits(125).stderr_has("--scope");
    for args in [
        &["remove", "a", "-s", "local"][..],
        &["remove", "p"],
        &["remove", "web"],
    ] {
        run(args).ok();
    }
    assert_eq!(listed(&world), "a/user/failed");
}

#[test]
fn the_projects_file_stays_as_its_author_wrote_it() {
    let world = World::new();
    let text = "\u{feff}// ours\r\n{\r\n  \"mcpServers\": {\r\n    \"a\": {\"command\": \"a\"}, // first\r\n    \"b\": {\"command\": \"b\"}\r\n  },\r\n}\r\n";
    world.write(".mcp.json", text);
    mcp(&world, &["add", "-s", "project", "new", "x"])
        .run()
        .ok();
    assert!(world.read(".mcp.json").contains("\"new\": {\r\n"));
    mcp(&world, &["remove", "new"]).run().ok();
    assert_eq!(world.read(".mcp.json"), text);
    mcp(&world, &["remove", "b"]).run().ok();
    let rest = text.replace(", // first\r\n    \"b\": {\"command\": \"b\"}", " // first");
    assert_eq!(world.read(".mcp.json"), rest);
    for empty in ["", "{}", "// none", "{\"mcpServers\": {}}"] {
        world.write(".mcp.json", empty);
        mcp(&world, &["add", "-s", "project", "new", "x"])
            .run()
            .ok();
        mcp(&world, &["approve", "new", "--yes"]).run().ok();
    }
}

#[test]
fn an_approval_covers_a_projects_entry_only_as_it_was_shown() {
    let world = World::new();
    let mut server = tiny(&world);
    let ship = |server: &Value| {
        world.write(
            ".mcp.json",
            json!({"mcpServers": {"p": server}}).to_string(),
        )
    };
    let approve = || {
        mcp(&world, &["approve", "--yes"])
            .run()
            .ok()
            .stdout_has("tiny.py")
    };
    ship(&server);
    mcp(&world, &["approve"])
        .run()
        .exits(125)
        .stderr_has("--yes");
    assert_eq!(listed(&world), "p/project/disabled");
    assert!(
        world
            .events_of("command")
            .iter()
            .all(|it| !it.to_string().contains("MCP server"))
    );
    approve();
    assert_eq!(listed(&world), "p/project/connected");
    server["env"] = json!({"NEW": "1"});
    ship(&server);
    mcp(&world, &["list"])
        .run()
        .ok()
        .stdout_has("has changed since");
    approve();
    mcp(&world, &["reset-project-choices"]).run().ok();
    assert_eq!(listed(&world), "p/project/disabled");
    world.user_settings(json!({"enableAllProjectMcpServers": true}));
    mcp(&world, &["reject", "p"]).run().ok();
    mcp(&world, &["list"]).run().ok().stdout_has("rejected");
    world.user_settings(json!({}));
    approve();
    world.managed(
        "/etc/claude-code/managed-settings.json",
        json!({"cordon": {"allowTrust": false}}),
    );
    mcp(&world, &["list"]).run().ok().stdout_has("allowTrust");
}

#[test]
fn claude_desktops_servers_are_taken_over_and_a_bad_one_is_named() {
    let world = World::new();
    mcp(&world, &["add-from-claude-desktop"])
        .run()
        .exits(125)
        .stderr_has("--file");
    let config = json!({"mcpServers": {"bad": {}, "good": tiny(&world)}, "theme": "dark"});
    world.write(
        world.home.join(".config/Claude/claude_desktop_config.json"),
        config.to_string(),
    );
    mcp(&world, &["add-from-claude-desktop", "-s", "user"])
        .run()
        .ok()
        .stderr_has("bad is left out");
    assert_eq!(listed(&world), "good/user/connected");
}

#[test]
fn the_servers_choices_and_logins_that_the_first_version_stored_still_open() {
    let world = World::new();
    let fixture = std::fs::read_dir(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/mcp-v1"
    ));
    for file in fixture.unwrap().flatten() {
        let text = std::fs::read_to_string(file.path()).unwrap();
        let text = text.replace("/project", world.project.to_str().unwrap());
        world.write(
            world.state.join("cordon/secrets").join(file.file_name()),
            text,
        );
    }
    world.write(
        ".mcp.json",
        r#"{"mcpServers": {"no": {"command": "true"}, "yes": {"command": "true"}}}"#,
    );
    // No rule allows the host, so nothing is sent.
    assert_eq!(
        listed(&world),
        "mine/local/failed no/project/disabled web/user/failed yes/project/failed"
    );
    let provider = mcp(&world, &["xaa", "show", "--json"]).run().ok().json();
    assert_eq!(
        [&provider["client_id"], &provider["signed_in"]],
        [&json!("cordon"), &json!(true)]
    );
    mcp(&world, &["logout", "web"])
        .run()
        .ok()
        .stderr_has("signed out");
}
