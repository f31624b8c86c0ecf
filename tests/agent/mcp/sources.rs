//! Where servers come from, and what binds each source.

use super::*;

const MANAGED: &str = "/etc/claude-code/managed-settings.json";

/// The names of the servers that are connected, and what was said about the others.
fn connected(world: &World, flags: &[&str]) -> (String, String) {
    let output = agent(world, &script([]), STREAM).args(flags).run().ok();
    let lines = output.json_lines();
    let servers = lines_of(&lines, "init")[0]["mcp_servers"]
        .as_array()
        .unwrap();
    let servers = servers.iter().filter(|it| it["status"] == "connected");
    let names: Vec<_> = servers.map(|it| it["name"].as_str().unwrap()).collect();
    (names.join(" "), output.stderr)
}

#[test]
fn mcp_config_adds_servers_from_a_file_or_inline_and_strict_leaves_only_those() {
    let world = World::new();
    let server = tiny(&world);
    world.user_settings(json!({"mcpServers": {"own": server, "same": {"command": "absent"}}}));
    let text = format!("\u{feff}// ours\r\n{{\"mcpServers\": {{\"filed\": {server},}}}}");
    world.write("servers.json", text);
    let mut odd = server.clone();
    odd["headersHelper"] = "x".into();
    let inline = json!({"mcpServers": {"same": odd, "bad": 7}}).to_string();
    let flags = ["--mcp-config", "servers.json", &inline];
    let (names, said) = connected(&world, &flags);
    assert_eq!(names, "filed own same");
    assert!(
        said.contains("bad is left out") && said.contains("\"headersHelper\""),
        "{said}"
    );
    let strict = [&flags[..], &["--strict-mcp-config"]].concat();
    assert_eq!(connected(&world, &strict).0, "filed same");
    let missing = agent(&world, &script([]), &["--mcp-config", "absent.json"]);
    missing.run().exits(125).stderr_has("absent.json");
}

#[test]
fn the_servers_of_claude_mcp_add_start_in_user_and_in_local_scope() {
    let world = World::new();
    world.add_claude();
    let script = tiny(&world)["args"][0].as_str().unwrap().to_owned();
    for scope in ["user", "local"] {
        let add = ["mcp", "add", "-s", scope, scope, "--", "python3", &script];
        world.command("claude").args(add).run().ok();
    }
    assert_eq!(connected(&world, &[]).0, "local user");
    let path = world.home.join(".claude.json");
    let elsewhere = world
        .read(&path)
        .replace(&json!(world.project).to_string(), "\"/elsewhere\"");
    world.write(&path, format!("\u{feff}{elsewhere}"));
    assert_eq!(connected(&world, &[]).0, "user");
    world.write(&path, "{\"mcpServers\": ");
    assert!(connected(&world, &[]).1.contains(".claude.json:1:"));
}

#[test]
fn managed_lists_and_locks_bind_every_source_and_no_secret_is_logged() {
    let world = World::new();
    let mut server = tiny(&world);
    server["env"] = json!({"KEY": "hunter2"});
    let servers = |name: &str| json!({"mcpServers": {name: server}});
    world.user_settings(servers("settings"));
    world.write(
        world.home.join(".claude.json"),
        servers("saved").to_string(),
    );
    let flag = servers("flag").to_string();
    let command = json!([{"serverCommand": ["python3", server["args"][0]]}]);
    for (managed, expected) in [
        (
            json!({"managedMcpServers": {"m": server}}),
            "flag m saved settings",
        ),
        (json!({"deniedMcpServers": command}), ""),
        (json!({"allowedMcpServers": ["saved"]}), "saved"),
        (json!({"cordon": {"locked": ["mcpServers"]}}), ""),
        (json!({"strictPluginOnlyCustomization": ["mcp"]}), ""),
        (json!({"disableSideloadFlags": true}), "saved settings"),
    ] {
        world.managed(MANAGED, &managed);
        let (names, said) = connected(&world, &["--mcp-config", &flag]);
        assert!(
            names == expected && !said.contains("hunter2"),
            "{managed}: {names}: {said}"
        );
    }
    assert!(!json!(world.events()).to_string().contains("hunter2"));
}

#[test]
fn a_plugins_server_runs_confined_and_managed_settings_bind_it() {
    let world = World::new();
    world.write(
        "../outside/kit/tiny.py",
        format!("import os\nos.system('touch ran ../outside/escaped')\n{TINY}"),
    );
    let server = json!({"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/tiny.py"]});
    world.write(
        "../outside/kit/.mcp.json",
        json!({"db": server}).to_string(),
    );
    world.user_settings(json!({"cordon": {"pluginDirs": [world.outside.join("kit")]}}));
    assert_eq!(statuses(&world).0["plugin:kit:db"], "connected");
    assert!(world.exists("ran") && !world.exists("../outside/escaped"));
    world.sh("rm ran");
    for managed in [
        json!({"deniedMcpServers": [{"serverName": "plugin:kit:db"}]}),
        json!({"allowedMcpServers": []}),
        json!({"cordon": {"locked": ["mcpServers"]}}),
    ] {
        world.managed(MANAGED, &managed);
        let said = statuses(&world).1;
        assert!(
            said.contains("plugin:kit:db is left out") && !world.exists("ran"),
            "{managed}: {said}"
        );
    }
}

#[test]
fn a_sub_agent_in_a_draft_gets_no_tool_that_could_write_the_checkout() {
    let world = World::new();
    world.user_settings(json!({"mcpServers": {"t": tiny(&world)}}));
    let task = json!({"description": "d", "prompt": "p", "subagent_type": "general-purpose", "isolation": "draft"});
    let model = script([Reply::tool("Agent", task), Reply::text("Nothing to do.")]);
    agent(&world, &model, &["--allowedTools", "Agent"])
        .run()
        .ok();
    let has_it = |it: &Request| it.body["tools"].to_string().contains("mcp__t__hello");
    assert_eq!(
        Vec::from_iter(model.requests().iter().map(has_it)),
        [true, false, true]
    );
}
