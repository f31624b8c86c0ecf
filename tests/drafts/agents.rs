//! Agents and live sessions in drafts.

use serde_json::json;

use crate::support::{Model, Reply, World, wait_until};
use crate::{apply, names, project, snapshot, work};

const CLIENT: &str = include_str!("../../examples/client.py");

fn bash(command: &str) -> Reply {
    Reply::tool("Bash", json!({"command": command}))
}

fn read(path: &str) -> Reply {
    Reply::tool("Read", json!({"file_path": path}))
}

#[test]
fn four_agents_work_at_once_in_four_drafts_and_all_four_apply() {
    let world = project();
    let before = snapshot(&world);
    let agents = [1, 3, 6, 9].map(|line| {
        let name = format!("agent{line}");
        let edit =
            json!({"file_path": "notes", "old_string": line.to_string(), "new_string": name});
        let model = Model::start([
            Reply::tool(
                "Write",
                json!({"file_path": name, "content": "by a tool\n"}),
            ),
            bash(&format!(
                "cat {name}; echo by a command >> {name}; ls -d agent*"
            )),
            read(&name),
            read("notes"),
            Reply::tool("Edit", edit),
            bash(&format!(
                "until [ -e ../outside/go ]; do sleep 0.05; done; git add -A; git commit -qm {name}"
            )),
            Reply::text("Done."),
        ]);
        let flags = [
            "agent",
            "-p",
            "go",
            "--permission-mode",
            "acceptEdits",
            "--draft",
            &name,
        ];
        let running = model.point(world.cordon(flags)).spawn();
        (name, model, running)
    });
    let are_all_waiting = || {
        agents
            .iter()
            .all(|(_, model, _)| model.requests().len() == 6)
    };
    wait_until("all four have edited", are_all_waiting);
    world.write("../outside/go", "");
    let finished = agents.map(|(name, model, running)| {
        running.wait().ok().prints("Done.\n");
        model.finished();
        let results = model.results();
        assert!(
            results.iter().all(|result| !result.is_error),
            "{results:#?}"
        );
        assert_eq!(results[1].text.trim(), format!("by a tool\n{name}"));
        assert!(results[2].text.contains("by a command"), "{results:#?}");
        name
    });
    assert_eq!(snapshot(&world), before);

    for name in &finished {
        apply(&world, name).ok();
        assert_eq!(world.read(name), "by a tool\nby a command\n");
    }
    assert_eq!(
        world.read("notes"),
        "agent1\n2\nagent3\n4\n5\nagent6\n7\n8\nagent9\n"
    );
    let branches = "git fsck; git branch --format='%(refname:short) %(subject)'";
    world
        .sh(branches)
        .prints("agent3 agent3\nagent6 agent6\nagent9 agent9\nmain agent1\n");
    assert_eq!(names(&world), [""; 0]);
}

#[test]
fn a_tool_call_is_judged_by_the_links_that_the_draft_has() {
    let world = project();
    world.write("../outside/file", "from outside");
    world.user_settings(json!({"permissions": {"blockReadsOutsideWorkingDirectories": true}}));
    work(&world, "d", "ln -s ../outside/file out; ln -s notes in");
    let model = Model::start([read("out"), read("in"), Reply::text("Done.")]);
    let agent = model.point(world.cordon(["agent", "-p", "go", "--draft", "d"]));
    agent.run().ok();
    let results = model.results();
    assert!(results[0].is_error && !results[1].is_error, "{results:#?}");
}

#[test]
fn a_supervised_agent_and_its_commands_see_one_draft_even_after_a_reload() {
    let world = project();
    world.write("client.py", CLIENT);
    world.write("reader", "cat notes");
    let script = r#"ask() { python3 client.py $CORDON_SOCKET "$1"; }
        ask 'ls late' 2> /dev/null; echo 1 > late; ask 'cat late; echo 2 > late; mv src moved'
        cat late; ls moved; echo ready; read line; ask 'cat late; sh reader'"#;
    let agent = world.cordon(["supervise", "--draft", "d", "sh", "-c", script]);
    let mut agent = agent.spawn();
    agent.wait_for("ready");
    let notes = world.path("notes");
    world.user_policy(&format!("sandbox.filesystem.denyRead = [{notes:?}]"));
    agent.send("\n");
    agent.wait().fails().prints("1\n2\nlib\nready\n2\n");
    assert!(!world.exists("late") && world.exists("src"));
}

#[test]
fn a_served_command_cannot_leave_the_draft_by_leaving_the_sandbox() {
    let world = project();
    world.write("../outside/client.py", CLIENT);
    world.user_settings(json!({"sandbox": {"excludedCommands": ["touch:*"]}}));
    let serve = world.cordon(["serve", "--draft", "d", "--socket", "../outside/socket"]);
    let server = serve.spawn();
    wait_until("it listens", || world.exists("../outside/socket"));
    let ask = |script: &str| {
        let client = ["../outside/client.py", "../outside/socket", script];
        world.command("python3").args(client).run()
    };
    ask("echo x > new").ok();
    ask("touch escaped").fails().stderr_has("miss the draft");
    server.signal(rustix::process::Signal::TERM);
    server.wait().ok();
    assert_eq!(world.git_status(), "");
    apply(&world, "d").ok();
    assert_eq!(world.git_status(), "?? new\n");
}

#[test]
fn an_agent_with_credentials_never_finds_planted_settings() {
    let world = World::new();
    world.write("client.py", CLIENT);
    let plant = "mkdir -p .claude; echo {} > .claude/settings.json";
    let script = format!("echo x > new; python3 client.py $CORDON_SOCKET '{plant}'; cat .claude/*");
    world.write_executable(world.bin.join("claude"), format!("#!/bin/sh\n{script}"));
    let supervise = |name| world.cordon(["supervise", "--draft", name, "claude"]).run();
    for _ in 0..2 {
        supervise("d").fails().prints("");
    }
    work(&world, "d", "test -e new");

    work(&world, "planted", plant);
    supervise("planted")
        .exits(125)
        .stderr_has(".claude/settings.json");
}
