//! `cordon` and `cordon-agent`: what each links, holds and may change.

use std::os::unix::fs::symlink;
use std::process::Command;

use super::support::model::KEY;
use super::*;

/// The names of the crates that the root package links.
fn linked(flags: &[&str]) -> Vec<String> {
    let mut tree = Command::new(env!("CARGO"));
    tree.args([
        "tree",
        "--frozen",
        "--package=cordon",
        "--edges=normal",
        "--prefix=none",
    ]);
    let output = tree
        .args(flags)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let lines = String::from_utf8(output.stdout).unwrap();
    lines
        .lines()
        .filter_map(|line| Some(line.split_once(' ')?.0.to_owned()))
        .collect()
}

#[test]
fn the_core_links_no_model_client_mcp_html_or_interface_code() {
    let (all, core) = (linked(&[]), linked(&["--no-default-features"]));
    assert!(core.contains(&"cordon-supervisor".to_owned()));
    for name in [
        "cordon-agent",
        "cordon-frontend",
        "rmcp",
        "html5ever",
        "rustyline",
        "grep-searcher",
    ] {
        let name = name.to_owned();
        assert!(all.contains(&name) && !core.contains(&name), "{name}");
    }
}

#[test]
fn a_missing_or_foreign_agent_is_named_with_the_remedy_and_the_rest_works() {
    let (world, model) = (World::new(), script([]));
    std::fs::remove_file(world.agent_binary()).unwrap();
    let fails = |cause: &str| {
        let output = agent(&world, &model, &[]).run().exits(125);
        output
            .stderr_has(cause)
            .stderr_has("install `cordon` and `cordon-agent` together");
    };
    fails("bin/cordon-agent is missing");
    world.confined("true").run().ok();
    world
        .cordon(["agent", "--help"])
        .run()
        .ok()
        .stdout_has("--max-turns");
    world
        .cordon(["completions", "bash"])
        .run()
        .ok()
        .stdout_has("--max-turns");

    world.write(world.agent_binary(), "#!/bin/sh\necho cordon-agent 0.0.1\n");
    world.chmod(world.agent_binary(), 0o755);
    fails("another version (it says \"cordon-agent 0.0.1\"");
    world.write(world.agent_binary(), "#!/bin/sh\n");
    fails("another version");
    assert!(model.requests().is_empty());
}

#[test]
fn the_agent_is_found_beside_the_real_binary_and_not_beside_a_link() {
    let (world, model) = (World::new(), script([]));
    symlink(world.binary(), world.outside.join("cordon")).unwrap();
    world.write("../outside/cordon-agent", "#!/bin/sh\n");
    world.chmod("../outside/cordon-agent", 0o755);
    let linked = world.command(world.outside.join("cordon"));
    model
        .point(linked.args(["agent", "-p", "go"]))
        .run()
        .ok()
        .prints("Done.\n");
}

#[test]
fn no_command_can_replace_or_plant_the_agent() {
    let world = World::new();
    let flags = ["--allow-write", world.bin.to_str().unwrap()];
    let attempt = |script| world.confined_with(&flags, script).run();
    attempt("touch ../bin/other").ok();
    attempt("! mv ../bin/other ../bin/cordon-agent && ! rm -f ../bin/cordon-agent").ok();
    assert!(world.agent_binary().metadata().unwrap().len() > 0);
    std::fs::remove_file(world.agent_binary()).unwrap();
    attempt("! touch ../bin/cordon-agent").ok();
    assert!(!world.agent_binary().exists());
}

#[test]
fn the_front_end_is_a_process_of_its_own_without_the_key() {
    let (world, model) = (World::new(), Model::start([]));
    let command = world
        .cordon(["agent", "--input-format", "stream-json"])
        .args(STREAM);
    let mut running = model.point(command).env("TERM", "dumb").spawn();
    running.send("{\"type\": \"control_request\", \"request\": {\"subtype\": \"initialize\"}}\n");
    running.wait_for("control_response");
    let find = format!(
        "pgrep -P {} -f agent-frontend",
        running.pid().as_raw_nonzero()
    );
    let environment = world.sh(format!("cat /proc/$({find})/environ")).stdout;
    assert!(environment.contains("TERM=dumb") && !environment.contains(KEY));
    world.sh(format!("kill -KILL $({find})"));
    running.wait().exits(125).stderr_has("front end has ended");
}
