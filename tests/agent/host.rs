//! `--input-format stream-json`: a program in the user's place.

use super::support::Running;
use super::*;

pub struct Host {
    pub running: Running,
    seen: usize,
}

impl Host {
    pub fn start(world: &World, model: &Model, flags: &[&str]) -> Self {
        let command = world.cordon([
            "agent",
            "-p",
            "--input-format",
            "stream-json",
            "--permission-prompt-tool",
            "stdio",
        ]);
        let mut host = Self {
            running: model.point(command.args(STREAM).args(flags)).spawn(),
            seen: 0,
        };
        host.say("go");
        host
    }

    pub fn say(&mut self, text: &str) {
        self.running.send(format!(
            "{}\r\n",
            json!({"type": "user", "message": {"role": "user", "content": text}})
        ));
    }

    /// The next line of this type.
    #[track_caller]
    pub fn expect(&mut self, kind: &str) -> Value {
        loop {
            let output = self.running.wait_for_after(self.seen, "\n");
            let line = output[self.seen..].lines().next().unwrap();
            self.seen += line.len() + 1;
            let line: Value = serde_json::from_str(line).unwrap();
            if line["type"] == kind {
                return line;
            }
        }
    }

    /// Answers the next request, and gives it.
    #[track_caller]
    pub fn answer(&mut self, response: Value) -> Value {
        let asked = self.expect("control_request");
        let response =
            json!({"subtype": "success", "request_id": asked["request_id"], "response": response});
        self.running.send(format!(
            "{}\n",
            json!({"type": "control_response", "response": response})
        ));
        asked["request"].clone()
    }

    #[track_caller]
    pub fn finish(mut self, model: &Model) -> Vec<ToolResult> {
        self.expect("result");
        self.running.wait().ok();
        model.finished();
        model.results()
    }
}

pub fn allow() -> Value {
    json!({"behavior": "allow"})
}

#[test]
fn only_asks_reach_the_host_and_its_answers_are_followed_and_logged() {
    let world = World::new();
    let model = script([
        read("README.md"),
        write("denied", ""),
        write("a", "x"),
        write("b", "x"),
        write("b", "again"),
        write("c", "x"),
        write("d", "x"),
    ]);
    let mut host = Host::start(&world, &model, &["--disallowedTools", "Edit(denied)"]);
    let request = host.answer(allow());
    assert_eq!(
        [
            &request["subtype"],
            &request["tool_name"],
            &request["input"],
            &request["tool_use_id"],
            &request["permission_suggestions"]
        ],
        [
            &json!("can_use_tool"),
            &json!("Write"),
            &json!({"file_path": "a", "content": "x"}),
            &json!("toolu_2_0"),
            &json!([])
        ]
    );
    host.answer(json!({"behavior": "deny", "message": "not that"}));
    host.answer(json!({"behavior": "maybe"}));
    host.answer(
        json!({"behavior": "allow", "updatedInput": {"file_path": "other", "content": "y"}}),
    );
    host.answer(
        json!({"behavior": "allow", "updatedInput": {"file_path": "denied", "content": "y"}}),
    );
    let results = host.finish(&model);
    failed(&results[3], "The user says: not that");
    failed(&results[6], "Edit(denied)");
    assert_eq!(world.git_status(), "?? a\n?? other\n");
    let approved = world
        .events_of("permission")
        .into_iter()
        .find(|event| event["approver"].is_string())
        .unwrap();
    assert!(
        approved["approver"]
            .as_str()
            .unwrap()
            .contains("standard input")
    );
}

#[test]
fn messages_make_one_conversation_and_a_bad_line_loses_none() {
    let (world, model) = (World::new(), script([Reply::text("One.")]));
    let mut host = Host::start(&world, &model, &[]);
    host.running
        .send("\n{broken\n{\"type\": \"user\", \"message\": {\"content\": [1]}}\n");
    host.say("more");
    let output = host
        .running
        .wait()
        .exits(1)
        .stderr_has("line 3 of the input")
        .stderr_has("line 4 of the input");
    model.finished();
    assert_eq!(lines_of(&output.json_lines(), "success").len(), 2);
    assert!(sent(&model, 1).contains("One."));
}

#[test]
fn a_host_that_has_left_says_no() {
    let (world, model) = (World::new(), script([write("a", "x")]));
    Host::start(&world, &model, &[]).running.wait().ok();
    assert!(model.results()[0].is_error && !world.exists("a"));
}

#[test]
fn an_interrupt_withdraws_the_question() {
    let (world, model) = (World::new(), script([write("a", "x")]));
    let mut host = Host::start(&world, &model, &[]);
    host.expect("control_request");
    host.running.send("{\"type\": \"control_request\", \"request_id\": \"i\", \"request\": {\"subtype\": \"interrupt\"}}\n");
    assert_eq!(host.expect("result")["errors"], json!(["interrupted"]));
    host.say("more");
    host.running.wait_for("control_cancel_request");
    host.running.wait();
    model.finished();
    assert!(!world.exists("a"));
}

#[test]
fn a_file_that_changes_while_the_question_stands_is_not_overwritten() {
    let (world, model) = (
        World::new(),
        script([read("README.md"), edit("README.md", "A", "The")]),
    );
    let mut host = Host::start(&world, &model, &[]);
    host.running.wait_for("control_request");
    world.write("README.md", "A user's edit.\n");
    host.answer(allow());
    failed(&host.finish(&model)[1], "has changed");
    assert_eq!(world.read("README.md"), "A user's edit.\n");
}

#[test]
fn leaving_the_sandbox_needs_a_yes_each_time() {
    let world = World::new();
    world.user_settings(json!({"sandbox": {"allowUnsandboxedCommands": true}}));
    let leave = |name| {
        Reply::tool(
            "Bash",
            json!({"command": format!("touch ../outside/{name}"), "dangerouslyDisableSandbox": true}),
        )
    };
    let model = script([leave("yes"), leave("no")]);
    let mut host = Host::start(&world, &model, &["--permission-mode", "bypassPermissions"]);
    assert_eq!(
        host.answer(allow())["input"]["dangerouslyDisableSandbox"],
        true
    );
    host.answer(json!({"behavior": "deny"}));
    host.finish(&model);
    assert!(world.exists("../outside/yes") && !world.exists("../outside/no"));
}

#[test]
fn the_models_question_goes_to_the_host() {
    let questions = json!([{"question": "Which?", "options": [{"label": "A"}, {"label": "B"}]}]);
    let (world, model) = (
        World::new(),
        script([Reply::tool(
            "AskUserQuestion",
            json!({"questions": questions}),
        )]),
    );
    let mut host = Host::start(&world, &model, &[]);
    host.answer(json!({"behavior": "allow", "updatedInput": {"answers": {"Which?": "B"}}}));
    gave(&host.finish(&model)[0], "Which?\nThe user answers: B");
}

#[test]
fn plan_mode_ends_when_a_person_accepts_the_plan_unless_it_is_managed() {
    let world = World::new();
    let plan = || Reply::tool("ExitPlanMode", json!({"plan": "Write a."}));
    let model = script([plan(), write("early", ""), plan(), write("a", "")]);
    let flags = ["--permission-mode", "plan", "--allowedTools", "Write"];
    let mut host = Host::start(&world, &model, &flags);
    assert_eq!(
        host.answer(json!({"behavior": "deny", "message": "think again"}))["input"]["plan"],
        "Write a."
    );
    assert_eq!(
        host.answer(json!({"behavior": "deny"}))["tool_name"],
        "Write"
    );
    host.answer(allow());
    failed(&host.finish(&model)[0], "think again");
    assert!(sent(&model, 0).contains("You are in plan mode"));
    assert_eq!(world.git_status(), "?? a\n");

    world.managed(
        "/etc/claude-code/managed-settings.json",
        json!({"permissions": {"defaultMode": "plan"}}),
    );
    let model = script([plan()]);
    failed(
        &Host::start(&world, &model, &[]).finish(&model)[0],
        "managed",
    );
}

/// Sends a request of the host's and then a prompt, to which the model writes a file.
fn after_request(world: &World, request: &str) -> support::Output {
    let model = script([write("a", "x")]);
    let command = world.cordon(["agent", "--input-format", "stream-json"]);
    let mut running = model.point(command.args(STREAM).args(EDITS)).spawn();
    let prompt = json!({"type": "user", "message": {"content": "go"}});
    running.send(format!(
        "{{\"type\": \"control_request\", \"request_id\": \"r\", \"request\": {request}}}\n{prompt}\n"
    ));
    running.wait()
}

#[test]
fn a_restriction_of_the_hosts_that_cannot_be_kept_stops_the_session_with_its_name() {
    let world = World::new();
    let hook = json!({"PreToolUsed": [{"hookCallbackIds": ["hook_0"]}]});
    let initialize = |(name, value): (&'static str, Value)| {
        (
            json!({"subtype": "initialize", name: value}).to_string(),
            name,
        )
    };
    let members = [
        ("hooks", hook),
        ("disallowedTools", json!(["Write"])),
        ("managedSettings", json!({"allowedMcpServers": []})),
        ("toolAliases", json!({"Bash": "mcp__box__bash"})),
        ("someNewAllowList", json!([])),
    ];
    let requests = [
        (
            r#"{"subtype": "apply_flag_settings", "settings": {"a": 1}}"#,
            "apply_flag_settings",
        ),
        (
            r#"{"subtype": "initialize", "title": "\ud83d", "hooks": 1}"#,
            "cannot be read",
        ),
    ];
    let requests = requests.map(|(request, cause)| (request.to_owned(), cause));
    for (request, cause) in members.map(initialize).into_iter().chain(requests) {
        after_request(&world, &request)
            .exits(125)
            .stderr_has(cause)
            .stderr_has("cannot enforce");
        assert!(!world.exists("a"), "{request}");
    }

    let looser = r#"{"subtype": "set_permission_mode", "mode": "bypassPermissions"}"#;
    after_request(&world, looser)
        .ok()
        .stdout_has("is ruled out");
    world.sh("rm a");
    let plain = json!({"subtype": "initialize", "hooks": {"Stop": []}, "agents": null, "agentSdkVersion": "1", "planModeInstructions": "Plan."});
    after_request(&world, &plain.to_string())
        .ok()
        .stderr_has("planModeInstructions");
    assert!(world.exists("a"));
}

#[test]
fn an_answer_that_adds_a_deny_rule_stops_the_session_and_one_that_grants_does_not() {
    let (world, model) = (World::new(), script([write("a", "x"), write("b", "x")]));
    let adding = |behavior| {
        let update =
            json!({"type": "addRules", "rules": [{"toolName": "Bash"}], "behavior": behavior});
        json!({"behavior": "allow", "updatedPermissions": [update]})
    };
    let mut host = Host::start(&world, &model, &[]);
    host.answer(adding("allow"));
    host.answer(adding("deny"));
    host.running
        .wait()
        .exits(125)
        .stderr_has("updatedPermissions");
    assert_eq!(world.git_status(), "?? a\n");
}

#[test]
fn an_answer_that_cannot_be_read_is_a_no() {
    let (world, model) = (World::new(), script([write("a", "x")]));
    let mut host = Host::start(&world, &model, &[]);
    let id = &host.expect("control_request")["request_id"];
    host.running.send(format!(
        "{{\"type\": \"control_response\", \"response\": {{\"response\": \"\\ud83d\", \"request_id\": {id}}}}}\n"
    ));
    host.expect("result");
    failed(&model.results()[0], "could not be read");
}
