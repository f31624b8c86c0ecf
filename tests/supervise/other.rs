//! Any other program under `cordon supervise`.

use serde_json::json;

use crate::session::EXAMPLE;
use crate::support::World;
use crate::support::model::{KEY, Model, Reply};

#[test]
fn what_is_granted_to_the_agent_reaches_none_of_its_commands() {
    let world = World::new();
    world.write("client.py", EXAMPLE);
    world.user_policy("cordon.passEnv = ['ANTHROPIC_*']");
    let state = world.mkdir(world.root.join("agents-state"));
    let model = Model::start([]);
    let probe = format!(
        "echo key=$ANTHROPIC_API_KEY$COPY$MY_TOKEN$PLAIN; curl -so /dev/null -w '%{{http_code}}\\n' {}; \
         test -S \"$1\" && echo socket; ls /tmp; touch ../agents-state/$2 ../outside/x 2>/dev/null",
        model.url()
    );
    world.write("probe", probe);
    let script = r#"touch /tmp/agents; touch made; sh probe $CORDON_SOCKET own; echo; python3 client.py $CORDON_SOCKET "sh probe $CORDON_SOCKET command""#;
    let agent = world
        .cordon(["supervise", "--agent-env=MY_TOKEN", "--agent-env=PLAIN"])
        .arg(format!("--agent-domain=127.0.0.1:{}", model.port()))
        .args(["--agent-write", "../agents-state", "sh", "-c", script]);
    let agent = model.point(agent).env("COPY", KEY);
    let agent = agent.env("MY_TOKEN", "-token").env("PLAIN", "-plain");
    agent.run().exits(1).prints(&format!(
        "key={KEY}{KEY}-token-plain\n404\nsocket\nagents\n\nkey=\n000\n"
    ));
    assert!(!world.exists("../outside/x") && !state.join("command").exists());
    let changes = world.cordon(["changes"]).run().ok().stdout_has("made");
    assert!(!changes.stdout.contains("agents-state/own\n"), "{changes}");
    world.cordon(["undo", "--yes"]).run().ok();
    assert!(!world.exists("made") && state.join("own").exists());
}

#[test]
fn a_program_that_cordon_does_not_know_gets_no_key_and_the_user_is_told() {
    let world = World::new();
    let model = Model::start([]);
    let script = "echo $ANTHROPIC_API_KEY$OPENAI_API_KEY; curl -s $ANTHROPIC_BASE_URL";
    let agent = model.point(world.cordon(["supervise", "sh", "-c", script]));
    let output = agent
        .env("OPENAI_API_KEY", "sk-1")
        .run()
        .fails()
        .prints("\n");
    output.stderr_has(
        "not given ANTHROPIC_API_KEY, OPENAI_API_KEY. If it needs that, add --agent-env",
    );
}

#[test]
fn a_managed_lock_binds_the_grants_to_the_agent() {
    let world = World::new();
    let model = Model::start([]);
    let script = format!(
        "echo $MY_TOKEN; curl -so /dev/null {} && echo reached; touch ../outside/x",
        model.url()
    );
    let run = || {
        let agent = world.cordon([
            "supervise",
            "--agent-env=MY_TOKEN",
            "--agent-write=../outside",
        ]);
        let agent = agent.arg(format!("--agent-domain=127.0.0.1:{}", model.port()));
        agent.args(["sh", "-c", &script]).env("MY_TOKEN", "t").run()
    };
    run().ok().prints("t\nreached\n");
    world.managed(
        "/etc/cordon/policy.toml",
        "cordon.locked = ['cordon.passEnv', 'sandbox.network', 'sandbox.filesystem']",
    );
    run().fails().prints("\n").stderr_has("overridden by");
}

#[test]
fn an_agent_cannot_answer_questions_or_hear_events() {
    let world = World::new();
    world.write("client.py", EXAMPLE);
    let script = r#"
import os, client
cordon = client.Cordon(os.environ["CORDON_SOCKET"])
for method in "approvals.listen", "approvals.answer", "events.subscribe", "command.list":
    try:
        print(cordon.call(method, {}))
    except RuntimeError as error:
        print("only an operator" in str(error))
"#;
    let agent = world.cordon(["supervise", "/usr/bin/python3", "-B", "-c", script]);
    agent
        .run()
        .ok()
        .prints("True\nTrue\nTrue\n{'commands': []}\n");
}

#[test]
fn a_managed_lock_forbids_an_endpoint_that_it_does_not_list() {
    let world = World::new();
    world.write_executable(world.bin.join("claude"), "#!/bin/sh\n");
    let network = json!({"allowManagedDomainsOnly": true, "allowedDomains": ["models.test"]});
    world.managed(
        "/etc/claude-code/managed-settings.json",
        json!({"sandbox": {"network": network}}),
    );
    let with = |url| {
        world
            .cordon(["supervise", "claude"])
            .env("ANTHROPIC_BASE_URL", url)
            .run()
    };
    with("https://other.test")
        .exits(125)
        .stderr_has("forbids the model endpoint");
    with("https://models.test/v1").ok();
}

#[test]
fn a_preset_leads_an_agent_to_a_cache_that_its_commands_do_not_share() {
    let world = World::new();
    world.user_policy("cordon.caches = ['!~/.cargo']");
    let script = r#"mkdir -p "$CARGO_HOME" && echo "$CARGO_HOME""#;
    let under = |how| {
        world
            .cordon([how, "--policy", "cargo", "sh", "-c", script])
            .run()
            .ok()
    };
    under("run").stdout_has("/cache/cargo");
    under("supervise").stdout_has("/agent-cache/cargo");
}

#[test]
#[cfg(target_os = "linux")]
fn no_other_process_of_the_users_can_read_a_supervisors_keys() {
    let world = World::new();
    let held = ["sh", "-c", "echo ready; read _"];
    let can_look = |command: crate::support::Cmd, is_ready: &dyn Fn(&crate::support::Running)| {
        let running = command.env("ANTHROPIC_API_KEY", KEY).spawn();
        is_ready(&running);
        let pid = running.pid();
        let look = format!("grep -ac {KEY} /proc/{pid}/environ; head -c1 /proc/{pid}/maps");
        !world.unconfined(look).run().stdout.is_empty()
    };
    let says = |running: &crate::support::Running| drop(running.wait_for("ready"));
    assert!(can_look(world.command("sh").args(&held[1..]), &says));
    assert!(!can_look(world.cordon(["run"]).args(held), &says));
    assert!(!can_look(world.cordon(["supervise"]).args(held), &says));
    let exists = |path| crate::support::wait_until("it has begun", || world.exists(path));
    let serve = world.cordon(["serve", "--socket", "../outside/socket"]);
    assert!(!can_look(serve, &|_| exists("../outside/socket")));
    let model = Model::start([Reply::tool(
        "Bash",
        json!({"command": "touch begun; sleep 600"}),
    )]);
    let agent = world.cordon([
        "agent",
        "--permission-mode",
        "bypassPermissions",
        "-p",
        "Hello",
    ]);
    assert!(!can_look(model.point(agent), &|_| exists("begun")));
}

#[test]
fn the_doctor_says_that_the_agent_binary_is_missing_and_still_succeeds() {
    let world = World::new();
    let alone = world.mkdir(world.root.join("alone")).join("cordon");
    std::fs::copy(world.binary(), &alone).unwrap();
    let doctor = || world.command(&alone).arg("doctor").run().ok();
    doctor().stdout_has("cordon-agent is missing");
    world.write_executable(alone.with_file_name("cordon-agent"), "");
    assert!(!doctor().stdout.contains("is missing"));
}
