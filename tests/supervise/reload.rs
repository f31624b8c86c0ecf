//! Settings that change during a session.

use serde_json::json;

use crate::session::{Session, assert_has, serve_host};
use crate::support::{World, wait_until};

const READ: &str = "sh -c 'c=cat; $c notes'";

#[test]
fn the_next_command_follows_a_changed_layer_and_a_broken_edit_changes_nothing() {
    let world = World::new();
    world.write("notes", "text");
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    client.output(&format!("{READ}; touch /tmp/kept"));
    world.project_policy("sandbox.filesystem.denyRead = ['notes']");
    client.refused(READ);
    client.output("test -e /tmp/kept");
    world.project_policy("sandbox.filesystem.denyRead = [");
    client.refused(READ);
    world.sh("rm .cordon.toml");
    client.output(READ);

    let events = world.events_of("policy");
    let decisions: Vec<_> = events.iter().map(|event| &event["decision"]).collect();
    assert_eq!(decisions, ["allow", "allow", "deny", "allow"]);
    assert_has(&events[0]["detail"], "sha256:");
    assert_ne!(events[0]["detail"], events[1]["detail"]);
    assert_eq!(events[0]["detail"], events[3]["detail"]);
    session
        .stop()
        .stderr_has("keeping the last good policy")
        .stderr_has(".cordon.toml:1:");
}

#[test]
fn a_new_managed_deny_closes_an_open_tunnel_and_an_unrelated_edit_does_not() {
    let world = World::with_private_network();
    serve_host(&world, "site.test");
    let managed = world.managed("/etc/cordon/policy.toml", "");
    let session = Session::start(&world, &["--allow-domain", "site.test"]);
    let mut client = session.client();
    let held = client.send(
        "command.run",
        json!({"command": "curl -sNp -o got http://site.test/hold"}),
    );
    wait_until("the tunnel is open", || world.exists("got"));
    world.user_policy("sandbox.filesystem.denyRead = ['/nothing']");
    assert_eq!(client.output("curl -s http://site.test/"), "served\n");
    client.refused("curl -sf http://other.test/");
    assert_eq!(
        client.call("command.list", json!({}))["commands"][0]["running"],
        true
    );

    std::fs::write(managed, "sandbox.network.deniedDomains = ['site.test']").unwrap();
    assert_has(&client.result(held)["stderr"], "no longer allowed");
    client.refused("curl -sf http://site.test/");
}

#[test]
fn settings_from_a_pipe_outlast_a_reload() {
    let world = World::new();
    world.write("notes", "text");
    let script =
        r#"exec cordon serve --settings <(echo '{"permissions": {"deny": ["Read(notes)"]}}') "$@""#;
    let session = Session::of(&world, world.command("bash").args(["-c", script, "bash"]));
    let mut client = session.client();
    client.output("true");
    world.user_policy("env.CHANGED = 'yes'");
    assert_eq!(client.output("echo $CHANGED"), "yes\n");
    client.refused("python3 -c 'open(\"notes\")'");
}

#[test]
fn a_projects_new_grant_waits_for_trust() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    client.output("true");
    world.project_policy("sandbox.filesystem.allowWrite = ['../outside']");
    let write = "python3 -c 'open(\"../outside/file\", \"w\")'";
    client.refused(write);
    world.cordon(["trust", "--yes"]).run().ok();
    client.output(write);
}

#[test]
fn a_new_deny_loads_although_its_file_is_rewritten_without_pause() {
    for save in ["> .cordon.toml", "> new; mv new .cordon.toml"] {
        let world = World::new();
        world.write("notes", "text");
        let session = Session::start(&world, &[]);
        let mut client = session.client();
        client.output(READ);
        let deny = "sandbox.filesystem.denyRead = ['notes']";
        let script =
            format!("n=0; while n=$((n + 1)); do echo \"{deny} # $n\" {save}; : > begun; done");
        let _writer = world.unconfined(script).spawn();
        wait_until("the file is being rewritten", || world.exists("begun"));
        for _ in 0..3 {
            client.refused(READ);
        }
    }
}
