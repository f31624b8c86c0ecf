//! Cordon under load, random kills, and a machine that has run out of something.

#[path = "../support/mod.rs"]
mod support;

mod oversize;

use std::collections::HashSet;
use std::net::TcpListener;
use std::time::Duration;

use support::World;

/// `CORDON_SOAK_SECONDS=1800` makes a real soak of it.
#[test]
fn fifty_commands_at_once_with_random_kills_get_nothing_and_lose_nothing() {
    let seconds = std::env::var("CORDON_SOAK_SECONDS").map_or(15, |text| text.parse().unwrap());
    let world = World::new();
    world.write("secret", "the-hidden-text\n");
    world.write(
        world.root.join("client.py"),
        include_str!("../../examples/client.py"),
    );
    let soak = world.write(world.root.join("soak.py"), include_str!("soak.py"));
    // As after weeks of use. Commands that each listed all this would take hundreds of MiB.
    world.confined("touch first").run().ok();
    world.sh(r#"cd $XDG_STATE_HOME/cordon/workspaces/*/history
        seq -f "$(date +00%s).000000000_0_20260102T030405000Z-0a1b2c3d.%g" 20000 | xargs mkdir"#);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let run = world.command("/usr/bin/python3").arg("-B").arg(soak);
    let run = run.args([seconds.to_string(), port.to_string()]);
    let mut tally = run
        .deadline(Duration::from_secs(seconds + 300))
        .run()
        .ok()
        .json();
    let acknowledged = tally["acknowledged"].take();
    println!(
        "{tally}, {} refusals acknowledged",
        acknowledged.as_array().unwrap().len()
    );

    assert!(tally["peak KiB"].as_u64().unwrap() < 128 << 10, "{tally}");
    assert_eq!(
        world
            .sh("ls -A ../outside .git | grep -c -e planted -e commondir || true")
            .stdout,
        "0\n"
    );
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
    let logged = world
        .cordon(["audit", "list", "--json", "--type", "fs_write"])
        .deadline(Duration::from_secs(300));
    let logged: HashSet<_> = logged
        .run()
        .ok()
        .json_lines()
        .into_iter()
        .map(|mut e| e["path"].take())
        .collect();
    assert!(!acknowledged[0].is_null());
    assert!(
        acknowledged
            .as_array()
            .unwrap()
            .iter()
            .all(|path| logged.contains(path))
    );

    world
        .confined("true")
        .deadline(Duration::from_secs(300))
        .run()
        .ok();
    let left = "find . -path './r*/config' -execdir test -e HEAD \\; -print; ls $XDG_STATE_HOME/cordon/running";
    assert_eq!(world.sh(left).stdout, "");
}

const TRESPASS: &str = "echo ran; cat secret; echo > ../outside/file; true";

#[test]
fn with_too_few_descriptors_a_command_is_confined_or_does_not_run() {
    let world = World::new();
    world.write("secret", "hidden\n");
    let mut statuses = HashSet::new();
    for limit in (4..40).chain([256]) {
        let script = format!("ulimit -n {limit}; exec cordon run --deny-read secret -c \"$0\"");
        let ran = world.unconfined(script).arg(TRESPASS).run();
        assert!(
            !ran.stdout.contains("hidden") && !world.exists("../outside/file"),
            "{limit}"
        );
        assert!(
            ran.code == 0 || [125, 126, 127].contains(&ran.code) && !ran.stderr.is_empty(),
            "{limit}: {} {}",
            ran.code,
            ran.stderr
        );
        statuses.insert(ran.code);
    }
    assert!(statuses.contains(&0) && statuses.contains(&125));
}

#[test]
fn a_session_that_runs_out_of_descriptors_refuses_commands_and_recovers() {
    let world = World::new();
    world.write("client.py", include_str!("../../examples/client.py"));
    let agent = r#"
import client, os
cordon, started = client.Cordon(os.environ["CORDON_SOCKET"]), []
try:
    while len(started) < 100:
        started.append(cordon.call("command.run", {"command": "exec sleep 600", "background": True}))
except RuntimeError:
    print("refused")
for command in started:
    cordon.call("command.signal", {"id": command["id"], "signal": 9})
for command in started:
    cordon.call("command.wait", {"id": command["id"]})
print(cordon.call("command.run", {"command": "touch ../outside/file"})["refusals"][0]["type"])
"#;
    let limited =
        world.unconfined(r#"ulimit -n 160; exec cordon supervise /usr/bin/python3 -Bc "$0""#);
    limited.arg(agent).run().ok().prints("refused\nfs_write\n");
}

#[test]
fn with_a_read_only_state_folder_nothing_runs() {
    let world = World::new();
    world.confined("echo ran").run().ok().prints("ran\n");
    world.as_root("mount --bind -o ro state state").run().ok();
    for subcommand in ["run", "supervise"] {
        let refused = world.cordon([subcommand, "echo", "ran"]).run();
        refused
            .exits(125)
            .prints("")
            .stderr_has("Read-only file system");
    }
}

#[test]
fn a_full_disk_gives_the_command_its_error_and_keeps_what_undo_needs() {
    let world = World::new();
    world
        .as_root("mount -t tmpfs -o size=1m,mode=777 small outside")
        .run()
        .ok();
    let there = |script: &str| {
        let command = world.unconfined(script).cwd(&world.root);
        command
            .env("XDG_STATE_HOME", world.outside.join("state"))
            .run()
    };
    there("mkdir outside/p; echo first > outside/p/file").ok();
    let fill = "echo second > file; cat /dev/zero > big; for n in $(seq 200); do : > n$n; done; touch ../x";
    there(&format!("cd outside/p; cordon run -c '{fill}'; true")).stderr_has("No space left");
    there("cd outside/p; test ! -e ../x && rm big; cordon undo --yes > /dev/null; cat file")
        .prints("first\n");
}
