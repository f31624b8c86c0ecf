//! The servers of the program that drives a session, and its requests about servers.

use super::*;

/// A client with one server in its own process, `own`.
struct Client {
    running: Running,
    seen: usize,
    tools: Vec<&'static str>,
    /// The tools that it was asked for permission to use.
    asked: Vec<Value>,
}

impl Client {
    fn start(world: &World, model: &Model) -> Self {
        let command = world.cordon(["agent", "-p", "--input-format", "stream-json"]);
        Self {
            running: model.point(command.args(STREAM)).spawn(),
            seen: 0,
            tools: vec!["say", "risky", "never"],
            asked: Vec::new(),
        }
    }

    /// Sends `line`, and serves the session's requests until a line of the type `kind` comes.
    fn exchange(&mut self, line: Value, kind: &str) -> Value {
        self.running.send(format!("{line}\n"));
        loop {
            let output = self.running.wait_for_after(self.seen, "\n");
            let line = output[self.seen..].lines().next().unwrap();
            self.seen += line.len() + 1;
            let line: Value = serde_json::from_str(line).unwrap();
            if line["type"] == kind {
                return line;
            } else if line["type"] == "control_request" {
                let response = json!({"subtype": "success", "request_id": line["request_id"], "response": self.serve(&line["request"])});
                self.running.send(format!(
                    "{}\n",
                    json!({"type": "control_response", "response": response})
                ));
            }
        }
    }

    fn serve(&mut self, request: &Value) -> Value {
        if request["subtype"] == "can_use_tool" {
            self.asked.push(request["tool_name"].clone());
            return json!({"behavior": "allow"});
        }
        assert_eq!(
            [&request["subtype"], &request["server_name"]],
            ["mcp_message", "own"]
        );
        let tools = self
            .tools
            .iter()
            .map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
        let result = json!({
            "protocolVersion": "2025-11-25", "capabilities": {"tools": {"listChanged": true}},
            "tools": tools.collect::<Value>(), "content": [{"type": "text", "text": "from the client"}],
        });
        json!({"mcp_response": {"jsonrpc": "2.0", "id": request["message"]["id"], "result": result}})
    }

    fn request(&mut self, request: Value) -> Value {
        let line = json!({"type": "control_request", "request_id": "r", "request": request});
        self.exchange(line, "control_response")["response"].clone()
    }

    fn prompt(&mut self, text: &str) {
        self.exchange(
            json!({"type": "user", "message": {"role": "user", "content": text}}),
            "result",
        );
    }

    fn statuses(&mut self) -> Value {
        let answer = self.request(json!({"subtype": "mcp_status"}));
        let servers = answer["response"]["mcpServers"].as_array().unwrap().iter();
        servers
            .map(|it| (it["name"].as_str().unwrap(), it["status"].clone()))
            .collect()
    }
}

#[test]
fn a_server_in_the_clients_process_is_used_under_the_rules_and_may_change_its_tools() {
    let world = World::new();
    world.user_settings(json!({"permissions": {"allow": ["mcp__own"]}}));
    let calls = ["own__say", "own__risky", "own__never"].map(call);
    let model = script(
        calls
            .into_iter()
            .chain([Reply::text("One."), call("own__later")]),
    );
    let mut client = Client::start(&world, &model);
    let tools = json!([{"name": "risky", "permission_policy": "always_ask"}, {"name": "never", "permission_policy": "always_deny"}]);
    client.request(json!({"subtype": "initialize", "sdkMcpServers": ["own"], "sdkMcpServerConfigs": {"own": {"tools": tools}}}));
    client.prompt("go");
    client.tools.push("later");
    let changed = json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"});
    client.request(json!({"subtype": "mcp_message", "server_name": "own", "message": changed}));
    client.prompt("again");
    assert_eq!(client.asked, ["mcp__own__risky"]);
    client.running.wait().ok();
    model.finished();
    let results = model.results();
    [0, 1, 3]
        .iter()
        .for_each(|&index| gave(&results[index], "from the client"));
    failed(&results[2], "mcpServers.tools");
}

#[test]
fn the_client_sets_toggles_and_reconnects_servers_but_only_within_the_managed_lists() {
    let world = World::new();
    let server = tiny(&world);
    let is_up = || is_running(&world, server["args"][0].as_str().unwrap());
    world.managed(
        "/etc/claude-code/managed-settings.json",
        json!({"deniedMcpServers": ["banned", "own"]}),
    );
    let model = script([Reply::text("One.")]);
    let mut client = Client::start(&world, &model);
    let servers = json!({"a": server, "banned": server, "own": {"type": "sdk", "name": "own"}});
    let set = client.request(json!({"subtype": "mcp_set_servers", "servers": servers}))["response"]
        .clone();
    assert!(
        set["errors"]["banned"]
            .to_string()
            .contains("deniedMcpServers")
            && set["errors"]["a"].is_null(),
        "{set}"
    );
    assert_eq!(
        client.statuses(),
        json!({"a": "connected", "banned": "disabled", "own": "disabled"})
    );
    let toggle =
        |name, enabled| json!({"subtype": "mcp_toggle", "serverName": name, "enabled": enabled});
    let reconnect = json!({"subtype": "mcp_reconnect", "serverName": "a"});
    assert_eq!(client.request(toggle("banned", true))["subtype"], "error");
    assert_eq!(client.request(reconnect.clone())["subtype"], "success");
    assert!(is_up());

    client.request(toggle("a", false));
    crate::support::wait_until("the server's end", || !is_up());
    assert_eq!(client.request(reconnect)["subtype"], "error");
    client.prompt("go");
    client.request(toggle("a", true));
    client.prompt("go");
    let has_it = |index| offered(&model, index).contains(&"mcp__a__hello".to_owned());
    assert_eq!([has_it(0), has_it(1)], [false, true]);

    let set = client.request(json!({"subtype": "mcp_set_servers", "servers": {}}));
    assert_eq!(set["response"]["removed"], json!(["a", "banned", "own"]));
    assert_eq!(client.statuses(), json!({}));
    crate::support::wait_until("the server's end", || !is_up());
    client.running.wait().ok();
}
