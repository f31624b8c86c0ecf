//! What lies between root and another user. `ci/test` runs these when root starts it.

use serde_json::json;

use crate::collector::{REQUIRED, collected, machine, speak, start, status};
use crate::forward::{OTLP, Receiver};
use crate::support::{Cmd, World, wait_until};

/// A machine on which the world's user is `worker`, and is also in the group `extra`.
fn with_account(policy: &str) -> World {
    assert!(rustix::process::geteuid().is_root(), "needs root");
    let world = machine(policy);
    let (id, home) = (world.uid(), world.home.display());
    let users = format!("root:x:0:0::/nowhere:/bin/sh\nworker:x:{id}:{id}::{home}:/bin/sh\n");
    world.managed("/etc/passwd", users);
    let groups = format!("root:x:0:\nworker:x:{id}:\nextra:x:4242:worker\n");
    world.managed("/etc/group", groups);
    world
}

fn as_worker(world: &World, args: &[&str]) -> Cmd {
    let command = world.as_root(r#"cd project; exec cordon "$@""#).arg("-");
    let roots = command.env("HOME", "/nowhere");
    roots.env("XDG_STATE_HOME", "/run/roots").args(args)
}

#[test]
#[ignore = "needs root"]
fn with_user_everything_runs_as_that_user_and_the_log_is_roots() {
    let world = with_account(&format!("{REQUIRED}{OTLP}"));
    let receiver = Receiver::start(&world);
    world.write("../outside/group", "for the group\n");
    let share = "chown 0:4242 outside/group; chmod 640 outside/group";
    world.as_root(share).run().ok();
    let script = "echo $USER $HOME; cat ../outside/group; touch made; mkdir ../outside/a; cat";
    let running = as_worker(&world, &["run", "--user", "worker", "-c", script]).spawn();
    running.wait_for(&format!("worker {}\nfor the group\n", world.home.display()));
    let process = world.read(format!("/proc/{}/status", running.pid()));
    let id = world.uid();
    assert!(process.contains(&format!("Uid:\t{id}\t{id}\t{id}\t{id}\n")));
    assert!(process.contains("CapPrm:\t0000000000000000\n"));
    running.wait().ok().stderr_has("outside/a");

    world.sh("test -O made; test -O ~/.local/state/cordon; test ! -e /run/roots");
    let copy = collected(&world);
    assert!(copy.iter().all(|r| r["uid"] == id && r["user"] == "worker"));
    assert!(copy.iter().any(|record| record["type"] == "fs_write"));
    assert_eq!(status(&world), "intact");
    world.unconfined("ls /var/log/cordon").run().fails();
    wait_until("the seal has arrived", || receiver.has("cordon.seal"));

    let undo = ["--user", &id.to_string(), "undo", "--yes"];
    as_worker(&world, &undo).run().ok();
    assert!(!world.exists("made") && collected(&world).len() > copy.len());
}

#[test]
#[ignore = "needs root"]
fn with_user_a_supervised_agent_runs_its_commands_as_that_user() {
    const AGENT: &str = r#"import json, os, socket
link = socket.socket(socket.AF_UNIX); link.connect(os.environ["CORDON_SOCKET"])
link = link.makefile("rw")
for method, params in ("initialize", {"version": 1}), ("command.run", {"command": "touch made"}):
    print(json.dumps(dict(jsonrpc="2.0", id=1, method=method, params=params)), file=link, flush=True)
    print(next(line for line in link if "id" in json.loads(line)))"#;
    let world = with_account("");
    let args = ["supervise", "--user", "worker", "python3", "-c", AGENT];
    let output = as_worker(&world, &args).run().ok();
    assert!(world.exists("made"), "{output}");
    world.sh("test -O made");
    assert!(
        collected(&world)
            .iter()
            .any(|r| r["command"] == "touch made")
    );
}

#[test]
#[ignore = "needs root"]
fn with_user_nothing_runs_for_a_wrong_name_or_without_roots_log() {
    let world = with_account("");
    let run = |name| as_worker(&world, &["run", "--user", name, "touch", "ran"]).run();
    run("nobody-here").exits(125).stderr_has("no user");
    run("root").exits(125).stderr_has("other than root");
    let own = world.cordon(["run", "--user", "worker", "touch", "ran"]);
    own.run().exits(125).stderr_has("only root");
    world.as_root("mount -o remount,ro /var/log").run().ok();
    let refused = run("worker").exits(125);
    refused.stderr_has("cannot create /var/log/cordon");
    assert!(!world.exists("ran"));
}

#[test]
#[ignore = "needs root"]
fn a_user_can_neither_touch_the_collectors_log_nor_go_on_with_anothers_session() {
    let world = with_account(REQUIRED);
    let _collector = start(&world);
    let root = |script: &str| world.as_root(script);
    let user = |script: &str| world.unconfined(script);
    let opened = speak(root, &[json!({ "open": { "v": 1 } })]).remove(0);
    let again = [json!({ "open": { "v": 1, "session": opened["stored"]["session"] } })];
    let refusal = json!({ "refused": "this user has no such session" });
    assert_eq!(speak(user, &again), [refusal]);
    assert_eq!(speak(root, &again), [opened]);
    for attempt in ["ls /var/log/cordon", "mv /var/log/cordon /var/log/x"] {
        user(attempt).run().fails();
    }
    let collect = user("cordon audit collect").run();
    collect.exits(125).stderr_has("runs as root");
}

#[test]
#[ignore = "needs root"]
fn a_collector_that_is_not_roots_does_not_count() {
    let world = with_account(REQUIRED);
    world.as_root("mkdir -m 777 /run/cordon").run().ok();
    let listen = "exec socat UNIX-LISTEN:/run/cordon/audit.sock,fork /dev/null";
    let _stand_in = world.unconfined(listen).spawn();
    wait_until("it is found out", || {
        let run = world.confined("true").run().exits(125);
        run.stderr.contains("not served by root")
    });
}
