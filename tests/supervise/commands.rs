//! Commands in a live session.

use std::time::Duration;

use serde_json::json;

use crate::session::{EXAMPLE, Session, assert_has};
use crate::support::{World, wait_until};

#[test]
fn a_command_gets_its_input_directory_and_variables_and_gives_its_status() {
    let world = World::new();
    world.mkdir("sub/deeper");
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let command = "cat; echo $A ${LANG-unset} $#; pwd >&2; cd deeper; exit 3";
    let env = json!({"A": "a b", "LANG": null});
    let run =
        json!({"command": command, "stdin": "in\n", "cwd": "sub", "env": env, "reportCwd": true});
    let ran = client.call("command.run", run);
    assert_eq!(
        (&ran["status"], &ran["stdout"]),
        (&json!(3), &json!("in\na b unset 0\n"))
    );
    assert_eq!(ran["stderr"], format!("{}\n", world.path("sub").display()));
    assert_eq!(ran["cwd"], json!(world.path("sub/deeper")));
    let merged = json!({"command": "echo 1; echo 2 >&2; echo 3", "mergeOutput": true});
    assert_eq!(client.call("command.run", merged)["stdout"], "1\n2\n3\n");
    assert_eq!(
        client.call("command.run", json!({"argv": ["no-such-program"]}))["status"],
        127
    );
    assert_eq!(client.run("kill -USR1 $$")["signal"], libc::SIGUSR1);
    session.stop();
}

#[test]
fn a_commands_directory_changes_none_of_its_rights() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let ran = client.call(
        "command.run",
        json!({"command": "touch here", "cwd": world.outside}),
    );
    assert_eq!(ran["refusals"][0]["type"], "fs_write");
    assert!(!world.exists("../outside/here"));
    client.output("touch here");
}

#[test]
fn the_model_is_told_each_refusal_with_its_rule() {
    let world = World::new();
    world.write("secret.txt", "hidden");
    let file = world.user_settings(
        json!({"sandbox": {"filesystem": {"denyRead": [world.path("secret.txt")]}}}),
    );
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let script =
        "python3 -c 'open(\"secret.txt\")'; curl -s http://unlisted.test/; touch ../outside/x";
    for _ in 0..2 {
        let said = &client.refused(script)["stderr"];
        assert_has(
            said,
            &format!("refused to read {}", world.path("secret.txt").display()),
        );
        assert_has(said, &format!("{}:1", file.display()));
        assert_has(said, "refused to connect to unlisted.test:80");
        assert_has(said, "refused to write");
    }
    assert_eq!(client.run("cat README.md")["stderr"], "");
}

#[test]
fn a_denied_command_does_not_start() {
    let world = World::new();
    world.user_settings(json!({"permissions": {"deny": ["Bash(touch denied*)"]}}));
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    for authorized in [false, true] {
        let run = json!({"command": "true && sh -c 'touch denied'", "authorized": authorized});
        let error = client.fail("command.run", run);
        assert_eq!(error["code"], 4);
        assert_has(&error["message"], "Bash(touch denied*)");
    }
    client.output("touch allowed");
    assert!(!world.exists("denied"));
    assert_eq!(world.events_of("permission")[0]["decision"], "deny");
}

#[test]
fn a_server_started_by_one_command_answers_the_next() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    client.output("echo shared > /tmp/page; cd /tmp; python3 -m http.server 8123 &");
    client.output("socat UNIX-LISTEN:/tmp/s,fork EXEC:'echo local' &");
    let fetch = "curl -s --retry 30 --retry-delay 1 --retry-connrefused localhost:8123/page";
    assert_eq!(client.output(fetch), "shared\n");
    assert_eq!(
        client.output("socat -u UNIX-CONNECT:/tmp/s,retry=50,interval=0.1 -"),
        "local\n"
    );
    assert!(!client.output("ps ax").contains("http.server"));
    session.stop();
    assert!(!is_running(&world, "http.server 812[3]"));
}

fn is_running(world: &World, pattern: &str) -> bool {
    world.command("pgrep").args(["-f", pattern]).run().code == 0
}

#[test]
fn a_timeout_ends_all_that_the_command_started() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let command = "trap '' TERM; setsid sleep 7301 & echo begun; sleep 7301";
    let ran = session.client().call(
        "command.run",
        json!({"command": command, "timeoutMs": 1000}),
    );
    assert_eq!(
        (&ran["timedOut"], &ran["stdout"]),
        (&json!(true), &json!("begun\n"))
    );
    assert!(!is_running(&world, "sleep 730[1]"));
}

#[test]
fn a_background_command_can_be_read_signalled_and_awaited() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let command = "trap 'echo bye; exit 7' TERM; echo hello; touch ready; sleep 600 & wait";
    let id = session.client().call(
        "command.run",
        json!({"command": command, "background": true}),
    )["id"]
        .take();
    wait_until("it is ready", || world.exists("ready"));
    let mut client = session.client();
    let so_far = client.call("command.wait", json!({"id": id, "timeoutMs": 10}));
    assert_eq!(
        (&so_far["running"], &so_far["stdout"]),
        (&json!(true), &json!("hello\n"))
    );
    assert_eq!(
        client.call("command.list", json!({}))["commands"][0]["id"],
        id
    );
    client.call("command.signal", json!({"id": id, "signal": libc::SIGTERM}));
    let ran = client.call("command.wait", json!({"id": id}));
    assert_eq!(
        (&ran["status"], &ran["stdout"]),
        (&json!(7), &json!("bye\n"))
    );
    assert_eq!(client.fail("command.output", json!({"id": id}))["code"], 5);
}

#[test]
fn a_command_ends_with_its_client_and_with_a_killed_supervisor() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    client.send("command.run", json!({"command": "touch ready; sleep 7302"}));
    wait_until("it is ready", || world.exists("ready"));
    drop(client);
    wait_until("it has ended", || !is_running(&world, "sleep 730[2]"));

    session.client().output("sleep 7303 &");
    wait_until("it runs", || is_running(&world, "sleep 730[3]"));
    session.server.signal(rustix::process::Signal::KILL);
    wait_until("it has ended", || !is_running(&world, "sleep 730[3]"));
}

#[test]
fn endless_output_is_kept_within_bounds() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let ran = session.client().run("yes | head -c 5000000; echo last");
    let kept = ran["stdout"].as_str().unwrap();
    assert!(kept.ends_with("last\n") && kept.len() <= 512 << 10);
    assert_eq!(ran["droppedBytes"], 5_000_005 - kept.len());
}

#[test]
fn what_a_command_plants_is_scrubbed_before_its_result() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let plant = "mkdir -p p/objects p/refs; printf '[core]\\nfsmonitor = touch ran\\n' > p/config; \
                 echo 'ref: refs/heads/main' > p/HEAD; sleep 600 &";
    assert_has(&session.client().run(plant)["stderr"], "took away");
    assert!(!(world.exists("p/HEAD") && world.exists("p/config")));
}

#[test]
fn a_whole_session_is_undone_at_once() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    for command in [
        "echo one >> README.md",
        "mkdir d; touch d/new",
        "echo two >> README.md; mv d e",
    ] {
        client.output(command);
    }
    session.stop();
    world
        .cordon(["changes"])
        .run()
        .ok()
        .stdout_has("README.md")
        .stdout_has("e/new");
    world.cordon(["undo", "--yes"]).run().ok();
    assert_eq!(world.git_status(), "");
    assert!(!world.exists("d") && !world.exists("e"));
}

#[test]
fn the_example_client_runs_a_command_on_its_own_descriptors() {
    let world = World::new();
    let session = Session::start(&world, &[]);
    let example = world.write(world.root.join("example.py"), EXAMPLE);
    let client = world
        .command("/usr/bin/python3")
        .arg(example)
        .arg(&session.socket);
    let ran = client
        .arg("tr a-z A-Z; touch ../outside/x")
        .stdin("text\n")
        .run();
    ran.exits(1)
        .prints("TEXT\n")
        .stderr_has("cordon: refused to write");
}

/// Prints the descriptors, threads, mounts, processes and private memory of the supervisor and all
/// beneath it, after a warm-up and after the load.
const LOAD: &str = r#"
import json, time, concurrent.futures
def family(pid):
    tasks = os.listdir(f"/proc/{pid}/task")
    children = " ".join(open(f"/proc/{pid}/task/{t}/children").read() for t in tasks)
    return [pid] + [p for child in children.split() for p in family(child)]
def once():
    pids = family(os.environ["SUPERVISOR"])
    status = [dict(l.split(":", 1) for l in open(f"/proc/{p}/status")) for p in pids]
    return {
        "processes": len(pids),
        "threads": sum(int(s["Threads"]) for s in status),
        # Nobody may list a supervisor's descriptors, but Linux 6.2 and later count them here.
        "descriptors": os.stat(f"/proc/{pids[0]}/fd").st_size or sys.exit("no count"),
        "tables": sum(int(s["FDSize"]) for s in status[1:]),
        "mounts": sum(len(open(f"/proc/{p}/mountinfo").readlines()) for p in pids),
        "kib": sum(int(s["RssAnon"].split()[0]) for s in status),
    }
def measure():
    # The parser helper leaves when it is idle, so each measure brings it back.
    cordon.call("command.run", {"command": "echo a; echo b"})
    seen = []
    while len(seen) < 4 or any(other != seen[-1] for other in seen[-4:]):
        time.sleep(0.1)
        try:
            seen.append(once())
        except (OSError, KeyError):
            seen = []
    print(json.dumps(seen[-1]))
def together(round):
    def one(n):
        wait = f"touch /tmp/{round}-{n}; until [ -e /tmp/{round}-all ]; do sleep 0.2; done; echo {n}"
        if n == 0:
            wait = f"until set -- /tmp/{round}-*; [ $# = 49 ]; do sleep 0.2; done; touch /tmp/{round}-all; echo 0"
        assert connect().call("command.run", {"command": wait})["stdout"] == f"{n}\n"
    with concurrent.futures.ThreadPoolExecutor(50) as pool:
        list(pool.map(one, range(50)))
cordon = connect()
def in_a_row(count):
    for n in range(count):
        assert cordon.call("command.run", {"argv": ["true"]})["status"] == 0
together("a"); in_a_row(500); measure()
together("b"); in_a_row(5000); measure()
"#;

#[test]
fn fifty_commands_at_once_and_five_thousand_in_a_row_leave_no_growth() {
    let world = World::new();
    let deadline = Duration::from_secs(900);
    let session = Session::of(&world, world.cordon(["serve"]).deadline(deadline));
    let pid = session.server.pid().as_raw_nonzero().to_string();
    let load = session
        .python(LOAD)
        .env("SUPERVISOR", pid)
        .deadline(deadline);
    let [before, after] = &load.run().ok().json_lines()[..] else {
        panic!()
    };
    println!("{before}\n{after}");
    for what in ["processes", "threads", "tables", "mounts"] {
        assert_eq!(before[what], after[what], "{what}");
    }
    // The last few commands keep their two pipes until another one starts.
    let descriptors = |sample: &serde_json::Value| sample["descriptors"].as_u64().unwrap();
    assert!(descriptors(after) <= descriptors(before) + 6);
    // The allocator keeps a little more or less. A leak of 400 bytes a command would show.
    assert!(
        after["kib"].as_u64().unwrap() < before["kib"].as_u64().unwrap() + 2000,
        "{before} {after}"
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn harmless_old_system_calls_answer_as_they_do_outside() {
    let world = World::new();
    let script = |calls: &str| {
        let call = "c.set_errno(0); libc.syscall(n, 3, 0, 0, 0, 0); print(c.get_errno())";
        let start = "import ctypes as c; libc = c.CDLL(None, use_errno=True)";
        format!("/usr/bin/python3 -c '{start}\nfor n in [{calls}]: {call}'")
    };
    let (sysfs_and_remap_file_pages, modify_ldt) = (script("139, 216"), script("154"));
    let outside = world.sh(&sysfs_and_remap_file_pages).stdout;
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    assert_eq!(client.output(&sysfs_and_remap_file_pages), outside);
    assert_eq!(client.output(&modify_ldt), "38\n");
}
