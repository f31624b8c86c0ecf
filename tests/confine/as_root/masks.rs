//! Masks that report, which need a `/dev/fuse` that the user may open.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{Running, World, wait_until};

const DENY_ENV: [&str; 2] = ["--deny-read", "**/.env"];

/// Starts `script`, which goes on when it is sent a line.
fn held(world: &World, flags: &[&str], script: &str) -> Running {
    let script = format!("echo ready; read _; {script}");
    let running = world.confined_with(flags, script).spawn();
    running.wait_for("ready");
    running
}

/// The youngest child of `parent` that has this name.
fn child(world: &World, parent: Pid, name: &str) -> Pid {
    let found = world.sh(format!("pgrep -n -P {parent} -x {name}")).stdout;
    Pid::from_raw(found.trim().parse().unwrap()).unwrap()
}

fn server_and_watcher(world: &World, cordon: &Running) -> [Pid; 2] {
    let server = child(world, cordon.pid(), "mask-server");
    [server, child(world, server, "mask-watcher")]
}

/// It goes on when this is dropped, also if the test fails.
struct Stopped(Pid);

impl Stopped {
    fn new(pid: Pid) -> Self {
        kill_process(pid, Signal::STOP).unwrap();
        let status = format!("/proc/{pid}/status");
        wait_until("it stops", || {
            std::fs::read_to_string(&status)
                .unwrap()
                .contains("stopped")
        });
        Self(pid)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

#[test]
#[ignore = "needs root"]
fn a_refused_read_is_logged_with_its_process_path_and_rule_and_a_mere_look_is_not() {
    let world = World::with_fuse();
    let key = world.write(world.home.join(".aws/sso/cache/key"), "SECRET");
    world.write("app/.env", "SECRET");
    let script = "test -e ~/.aws/config; stat app/.env > /dev/null; ln -s app/.env link
        head ~/.aws/sso/cache/key; ls ~/.aws; sh -c 'echo $$ >&2; exec cat link'";
    let output = world.confined_with(&DENY_ENV, script).run().prints("");
    world.assert_masks_reported();
    let told = |event: Value| {
        [&event["process"], &event["rule"]]
            .map(Value::to_string)
            .join(" ")
    };
    let rule = "\"sandbox.filesystem.denyRead: ~/.aws\"";
    assert_eq!(
        told(world.event("fs_read", key)),
        format!("\"head\" {rule}")
    );
    let listing = world.event("fs_read", world.home.join(".aws"));
    assert_eq!(told(listing), format!("\"ls\" {rule}"));
    let event = world.event("fs_read", "app/.env");
    assert!(
        output
            .stderr
            .lines()
            .any(|line| line.parse::<u64>().ok() == event["pid"].as_u64())
    );
    assert!(told(event).starts_with("\"cat\""));
    assert_eq!(world.events_of("fs_read").len(), 3);
    let control = world.unconfined(script).run();
    assert_eq!(control.stdout.matches("SECRET").count(), 2);
}

#[test]
#[ignore = "needs root"]
fn a_running_program_reads_while_its_broker_is_stopped() {
    let world = World::with_fuse();
    let mut running = held(&world, &[], "read line < README.md; echo $line");
    let broker = Stopped::new(child(&world, running.pid(), "sandbox-init"));
    running.send("\n");
    running.wait_for("A project.");
    drop(broker);
    running.wait().ok();
}

#[test]
#[ignore = "needs root"]
fn a_late_file_is_refused_and_logged_however_it_comes() {
    let ways = [
        ("echo SECRET > .env", ".env"),
        ("echo SECRET > old/new; mv old/new old/.env", "old/.env"),
        ("mv old/.env old/was; echo SECRET > old/.env", "old/.env"),
        ("mkdir -p a/b/c; echo SECRET > a/b/c/.ENV", "a/b/c/.ENV"),
        ("mkdir ~/t; echo SECRET > ~/t/.env; mv ~/t t", "t/.env"),
        ("mv empty e; echo SECRET > e/.env", "e/.env"),
        ("mkdir -p d/.env; echo SECRET > d/.env/key", "d/.env/key"),
        (
            "mkdir l; echo SECRET > real; ln -s ../real l/.env",
            "l/.env",
        ),
        ("echo SECRET > ../outside/target", "dangling/.env"),
        ("echo SECRET > ~/.pgpass", "~/.pgpass"),
        (
            "mkdir -p ~/.config/gh; echo SECRET > ~/.config/gh/h",
            "~/.config/gh/h",
        ),
        (
            "rm -r ~/.aws; mkdir ~/.aws; echo SECRET > ~/.aws/k",
            "~/.aws/k",
        ),
        (
            "mkdir ~/x; echo SECRET > ~/x/config.json; ln -s x ~/.docker",
            "~/.docker/config.json",
        ),
    ];
    let world = World::with_fuse();
    world.sh("mkdir old empty dangling ~/.aws; echo OLD > old/.env; ln -s ../../outside/target dangling/.env");
    let script = r#"echo ready; while read -r path; do eval cat "$path"; echo "tried $?"; done"#;
    let mut running = world.confined_with(&DENY_ENV, script).spawn();
    let mut seen = running.wait_for("ready\n");
    for (change, path) in ways {
        world.sh(format!("{change}; cat {path}")).prints("SECRET\n");
        running.send(format!("{path}\n"));
        seen += "tried 1\n";
        running.wait_for(&seen);
    }
    running.wait().prints(&seen);
    world.assert_masks_reported();
    for (_, path) in ways {
        let at_home = path.strip_prefix("~/").map(|rest| world.home.join(rest));
        let event = world.event("fs_read", at_home.unwrap_or(path.into()));
        assert_eq!(event["process"], "cat");
    }
}

#[test]
#[ignore = "needs root"]
fn by_default_masks_report_unless_a_deny_reaches_where_programs_wait_for_changes() {
    let world = World::with_fuse();
    world.user_settings("{}");
    world.write(world.home.join(".pgpass"), "SECRET");
    world.confined("cat ~/.pgpass").run().fails().prints("");
    world.assert_masks_reported();

    // No program starts between the file's arrival and the read.
    let script = "until test -e .env; do :; done; read line < .env; echo $line";
    let mut running = held(&world, &DENY_ENV, script);
    running.send("\n");
    world.sh("echo SECRET > new; mv new .env");
    running.wait().prints("ready\n\n");
    assert!(world.reads_were_watched().contains("a writable folder"));
    world.sh(script).prints("SECRET\n");
}

#[test]
#[ignore = "needs root"]
fn a_late_file_is_masked_for_a_program_that_is_running_already() {
    let world = World::with_fuse();
    let script = "until test -e .env && ! test -r .env; do :; done; read line < .env; echo $line";
    let mut running = held(&world, &DENY_ENV, script);
    world.write(".env", "SECRET\n");
    running.send("\n");
    running.wait().prints("ready\n\n");
    world.event("fs_read", ".env");
}

#[test]
#[ignore = "needs root"]
fn a_late_file_is_refused_on_a_second_mount_and_in_a_folder_that_was_closed() {
    let world = World::with_fuse();
    let prepare =
        "mount --bind home outside; mkdir -m 700 project/closed; echo SECRET > project/closed/.env";
    world.as_root(prepare).run().ok();
    let script = "cat ../outside/.pgpass closed/.env";
    let mut running = held(&world, &DENY_ENV, script);
    world.sh("echo SECRET > ~/.pgpass");
    world.chmod("closed", 0o755);
    running.send("\n");
    running.wait().prints("ready\n");
    world.assert_masks_reported();
    world.sh(script).prints("SECRET\nSECRET\n");
}

#[test]
#[ignore = "needs root"]
fn a_folder_that_locks_the_watcher_out_ends_the_command() {
    for arrival in ["echo SECRET > .env", "mkdir new"] {
        let world = World::with_fuse();
        world.sh("mkdir -p shared/inner");
        // The watcher's capability does not reach a folder of another group.
        world.as_root("chgrp 1 project/shared").run().ok();
        let running = held(&world, &DENY_ENV, "echo outlived");
        world.sh(format!("cd shared/inner; chmod 0 ..; {arrival}"));
        wait_until("the command is ended", || running.has_exited());
        let output = running.wait().exits(137).prints("ready\n");
        output.stderr_has("locked out");
    }
}

#[test]
#[ignore = "needs root"]
fn a_hidden_name_stays_refused_when_a_second_symlink_on_its_way_is_changed() {
    // With whether the first symlink is there at the start.
    let cases = [
        (
            "ln -s ../outside/now ~/.docker",
            "~/.docker/config.json",
            true,
        ),
        ("ln -s ../outside/now/config.json .env", ".env", true),
        ("ln -s ../outside/now/.env .env", ".env", false),
    ];
    for (link, path, is_early) in cases {
        let world = World::with_fuse();
        world.sh("cd ../outside; mkdir old new; ln -s old now
            for name in config.json .env; do echo OLD > old/$name; echo SECRET > new/$name; done");
        world.sh(if is_early { link } else { ":" });
        let flags = [&DENY_ENV[..], &["--deny-read", "../outside/old/.env"]].concat();
        let script = format!("/bin/echo settled; read _; cat {path}");
        let mut running = held(&world, &flags, &script);
        world.sh(if is_early { ":" } else { link });
        running.send("\n");
        running.wait_for("settled");
        world
            .sh(format!("ln -sfn new ../outside/now; cat {path}"))
            .prints("SECRET\n");
        running.wait().fails().prints("ready\nsettled\n");
        let says = world.reads_were_watched();
        assert_eq!(says.contains("through a second one"), is_early, "{says}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_late_file_is_refused_beneath_a_cache_and_a_draft() {
    let world = World::with_fuse();
    world.sh("mkdir -p ~/.cache/huggingface");
    let script = "cat ~/.cache/huggingface/token";
    let mut running = held(&world, &[], &format!("{script}; touch ~/.cache/own"));
    world.sh("echo SECRET > ~/.cache/huggingface/token");
    running.send("\n");
    running.wait().ok().prints("ready\n");
    world.assert_masks_reported();
    world.event("fs_read", world.home.join(".cache/huggingface/token"));
    world.sh(script).prints("SECRET\n");

    let flags = [&["--draft", "d"], &DENY_ENV[..]].concat();
    let running = held(&world, &flags, "cat .env");
    world.write(".env", "SECRET");
    running.wait().fails().prints("ready\n");
    assert!(world.reads_were_watched().contains("into the draft"));
}

#[test]
#[ignore = "needs root"]
fn the_links_in_a_hidden_root_still_lead_to_the_system() {
    let world = World::with_fuse();
    world.write("../outside/file", "SECRET");
    let flags = ["--deny-read=/", "--allow-read=/usr", "--allow-read=."];
    let script = "/bin/cat README.md ../outside/file";
    let output = world.confined_with(&flags, script).run();
    output.fails().prints("A project.\n");
    world.assert_masks_reported();
    world.confined(script).run().stdout_has("SECRET");
}

/// Its arguments are a number of folders, and of files in each. Every tenth has a `.env` too.
const CHECKOUT: &str = "import os, sys
for n in range(int(sys.argv[1])):
    folder = f'tree/{n // 30}/{n}'; os.makedirs(folder)
    for file in range(int(sys.argv[2])): os.mknod(f'{folder}/{file}')
    if n % 10 == 0: open(f'{folder}/.env', 'w').write('SECRET')";
const COUNT: &str = "cat tree/*/*/.env 2> /dev/null | grep -o SECRET | wc -l";

/// With `tree` in memory.
fn world_for_a_flood() -> World {
    let world = World::with_fuse();
    world.mkdir("tree");
    world.as_root("mount -t tmpfs tree project/tree").run().ok();
    world
}

#[test]
#[ignore = "needs root"]
fn a_checkout_of_100_000_files_on_the_host_loses_no_mask() {
    let world = world_for_a_flood();
    let mut running = held(&world, &DENY_ENV, COUNT);
    let checkout = world.command("python3").args(["-ISc", CHECKOUT]);
    checkout.args(["1000", "100"]).run().ok();
    running.send("\n");
    running.wait().ok().prints("ready\n0\n");
    world.assert_masks_reported();
    world.sh(COUNT).prints("100\n");
}

#[test]
#[ignore = "needs root"]
fn when_the_watch_queue_overflows_no_program_starts_until_all_is_masked_again() {
    let world = world_for_a_flood();
    world.write("saved/.env", "OLD");
    let script = format!("cat saved/.env ~/.pgpass; {COUNT}");
    let mut running = held(&world, &DENY_ENV, &script);
    let watcher = Stopped::new(server_and_watcher(&world, &running)[1]);
    // Once the queue is full, the kernel announces none of what follows.
    world.sh(
        "cd tree; seq 0 $(cat /proc/sys/fs/inotify/max_queued_events) | sed s/^/f/ | xargs touch",
    );
    world.sh("printf SECRET > ~/.pgpass; printf SECRET > saved/new; mv saved/new saved/.env");
    let checkout = world.command("python3").args(["-ISc", CHECKOUT]);
    checkout.args(["50", "1"]).run().ok();
    running.send("\n");
    std::thread::sleep(Duration::from_millis(300));
    drop(watcher);
    running.wait().ok().prints("ready\n0\n");
    world.sh(script).prints("SECRETSECRET5\n");
}

#[test]
#[ignore = "needs root"]
fn a_dead_server_refuses_at_once_and_leaves_no_caller_waiting() {
    let world = World::with_fuse();
    world.write(".env", "SECRET\n");
    let script = "echo asking; read a < .env; read b < .env; echo \"got $a$b.\"; read _";
    let mut running = held(&world, &DENY_ENV, script);
    let [server, _] = server_and_watcher(&world, &running);
    // Or it would end the command before that could try.
    let broker = Stopped::new(child(&world, running.pid(), "sandbox-init"));
    let stopped = Stopped::new(server);
    running.send("\n");
    running.wait_for("asking");
    kill_process(server, Signal::KILL).unwrap();
    std::mem::forget(stopped);
    running.wait_for("got .");
    drop(broker);
    wait_until("the command is ended", || running.has_exited());
    running.wait().exits(137).stderr_has("server or watcher");
}

#[test]
#[ignore = "needs root"]
fn a_dead_watcher_ends_the_command() {
    let world = World::with_fuse();
    let running = held(&world, &DENY_ENV, "echo outlived");
    kill_process(server_and_watcher(&world, &running)[1], Signal::KILL).unwrap();
    wait_until("the command is ended", || running.has_exited());
    let output = running.wait().exits(137).prints("ready\n");
    output.stderr_has("server or watcher");
}

#[test]
#[ignore = "needs root"]
fn the_end_of_a_run_waits_for_neither_process_and_both_follow_it() {
    let world = World::with_fuse();
    let running = held(&world, &DENY_ENV, "true");
    let processes = server_and_watcher(&world, &running);
    let stopped = processes.map(Stopped::new);
    running.wait().ok();
    drop(stopped);
    for pid in processes {
        let status = || std::fs::read_to_string(format!("/proc/{pid}/status"));
        wait_until("it ends", || {
            status().map_or(true, |it| it.contains("zombie"))
        });
    }
}

#[test]
#[ignore = "needs root"]
fn where_a_mask_would_miss_something_the_broker_looks_and_the_log_says_why() {
    let cases = [
        ("ln .env alias", "**/.env", "cat alias", "second hard link"),
        (
            "mv .env ../outside; ln -s ../outside way",
            "**/.env",
            "cat way/.env",
            "symlink",
        ),
        (
            "mkdir b; mv .env b; ln -s b a",
            "**/a/.env",
            "cat a/.env",
            "symlink",
        ),
        (
            ":",
            "/proc/*/cmdline",
            "cat /proc/self/cmdline",
            "own /proc",
        ),
        (
            ":",
            "/sys/kernel/uevent_seqnum",
            "cat /sys/kernel/uevent_seqnum",
            "cannot follow",
        ),
    ];
    for (prepare, rule, script, why) in cases {
        let world = World::with_fuse();
        world.sh(format!("echo SECRET > .env; {prepare}"));
        let flags = ["--deny-read", rule];
        world.confined_with(&flags, script).run().fails().prints("");
        let says = world.reads_were_watched();
        assert!(
            says.starts_with("the broker looks") && says.contains(why),
            "{says}"
        );
        assert_eq!(world.events_of("fs_read").len(), 1, "{rule}");
        world.confined(script).run().ok();
    }
}

#[test]
#[ignore = "needs root"]
fn past_the_limits_of_inotify_the_broker_looks_or_else_the_command_is_ended() {
    // The limits are those of a user namespace of the test's own.
    let limited = |world: &World, limit: &str, value: u32, script: &str| {
        let inner = format!("echo {value} > /proc/sys/user/max_inotify_{limit}; exec \"$@\"");
        let unshare = world
            .command("unshare")
            .args(["-Ur", "sh", "-ec", &inner, "-"]);
        unshare
            .args(["cordon", "run"])
            .args(DENY_ENV)
            .args(["-c", script])
    };
    let world = World::with_fuse();
    for (limit, value) in [("instances", 0), ("watches", 2)] {
        let script = "echo ready; read _; cat .env";
        let running = limited(&world, limit, value, script).spawn();
        running.wait_for("ready");
        world.write(".env", "SECRET");
        running.wait().fails().prints("ready\n");
        let says = world.reads_were_watched();
        assert!(
            says.starts_with("the broker looks") && says.contains("inotify"),
            "{says}"
        );
        world.sh("rm .env");
    }
    let script = "mkdir $(seq 300); cat README.md";
    let output = limited(&world, "watches", 200, script).run().exits(137);
    output.prints("").stderr_has("inotify watches");
}

#[test]
#[ignore = "needs root"]
fn the_doctor_says_which_way_is_in_force() {
    let says = |world: &World| {
        let report = world.cordon(["doctor", "--json"]).run().ok().json();
        let words = report["reads"].as_str().unwrap().to_owned();
        world.cordon(["doctor"]).run().stdout_has(&words);
        words
    };
    assert!(says(&World::without_fuse()).contains("/dev/fuse cannot be used"));
    let world = World::with_fuse();
    assert_eq!(says(&world), "FUSE masks report refused reads");
    world.sh("touch ~/.pgpass; ln ~/.pgpass ~/twin");
    assert!(says(&world).contains("second hard link"));
}

/// Runs each line of its input in a live session, and prints the output and the refused paths.
const CLIENT: &str = r#"
import json, os, socket, sys
line = socket.socket(socket.AF_UNIX); line.connect(sys.argv[1]); line = line.makefile("rw")
def call(method, **params):
    print(json.dumps(dict(jsonrpc="2.0", id=1, method=method, params=params)), file=line, flush=True)
    return next(message for message in map(json.loads, line) if "id" in message).get("result", {})
call("initialize", version=1)
for command in sys.stdin:
    ran = call("command.run", command=command)
    print(ran.get("stdout", "").strip(), [os.path.relpath(it["target"]) for it in ran.get("refusals", [])])
"#;

#[test]
#[ignore = "needs root"]
fn in_a_live_session_each_command_gets_late_masks_and_its_own_refusals() {
    let world = World::with_fuse();
    let allow_bash = "[permissions]\nallow = [\"Bash\"]\n";
    world.user_policy(allow_bash);
    world.write("old/.env", "SECRET");
    let socket = world.root.join("control");
    let serve = world.cordon(["serve"]).args(DENY_ENV);
    let session = serve.arg("--socket").arg(&socket).spawn();
    wait_until("it listens", || socket.exists() || session.has_exited());
    let run = |commands: &str| {
        let client = world.command("python3").args(["-ISc", CLIENT]).arg(&socket);
        client.stdin(commands).run().ok()
    };
    run("echo kept > /tmp/note; cat o*/.e*\ncat README.md")
        .prints(" ['old/.env']\nA project. []\n");
    world.write("late/.env", "SECRET");
    let twice = "cat l*/.e*\ncat l*/.e*";
    run(twice).prints(" ['late/.env']\n ['late/.env']\n");

    world.write("notes", "SECRET");
    world.user_policy(&format!(
        "{allow_bash}[sandbox.filesystem]\ndenyRead = [{:?}]",
        world.path("notes")
    ));
    wait_until("the policy is reloaded", || {
        run("cat n*").stdout == " ['notes']\n"
    });
    world.sh("echo SECRET > new; mv new notes");
    run("cat n* /tmp/note").prints("kept ['notes']\n");

    // The sandbox that was made ahead is lost with the server. The next has a new one.
    let launcher = child(&world, session.pid(), "mask-server");
    kill_process(child(&world, launcher, "mask-server"), Signal::KILL).unwrap();
    world.write("later/.env", "SECRET");
    wait_until("the session recovers", || {
        let printed = run("cat later/.e* /tmp/note").stdout;
        assert!(!printed.contains("SECRET"));
        printed == "kept ['later/.env']\n"
    });
    world.assert_masks_reported();
    session.signal(Signal::TERM);
    session.wait().ok();
}
