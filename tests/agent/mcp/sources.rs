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
