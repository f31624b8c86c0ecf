//! `cordon audit collect`, with its socket and its folder in the world's own mounts.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::forward::{OTLP, Receiver};
use crate::keeping::FLOOD;
use crate::support::{Cmd, Running, World, wait_until};

const SOCKET: &str = "/run/cordon/audit.sock";
const CONNECT: &str = "socat -t 10 - UNIX:/run/cordon/audit.sock";
pub const REQUIRED: &str = "cordon.audit.collector = 'required'\n";

/// A world with this managed policy, whose `/run` and `/var/log` are its own.
pub fn machine(policy: &str) -> World {
    let world = World::with_private_network();
    world.managed("/etc/cordon/policy.toml", policy);
    let mounts = "for dir in /run /var/log; do mount -t tmpfs -o mode=755 own $dir; done";
    world.as_root(mounts).run().ok();
    world
}

pub fn start(world: &World) -> Running {
    // It would see the agents of other tests.
    let blind = "cordon.audit.unconfinedAgents = false";
    world.managed("/etc/cordon/policy.d/blind.toml", blind);
    // As its systemd unit runs it.
    let script =
        "umask 077; exec setpriv --bounding-set=-all --no-new-privs cordon audit collect 2>&1";
    let collector = world.as_root(script).spawn();
    collector.wait_for("collecting");
    collector
}

fn stop(collector: Running) {
    collector.signal(Signal::TERM);
    collector.wait();
}

pub fn collected(world: &World) -> Vec<Value> {
    let list = world.as_root("cordon audit list --json /var/log/cordon");
    list.run().ok().json_lines()
}

fn total(records: &[Value], kind: &str) -> u64 {
    let of_kind = records.iter().filter(|record| record["type"] == kind);
    of_kind.map(|r| r["count"].as_u64().unwrap()).sum()
}

pub fn status(world: &World) -> Value {
    let verify = world.as_root("cordon audit verify --json /var/log/cordon");
    verify.run().json_lines().pop().unwrap()["status"].take()
}

/// Speaks the protocol as `who`, and returns the answers.
pub fn speak(who: impl FnOnce(&str) -> Cmd, requests: &[Value]) -> Vec<Value> {
    let lines: String = requests.iter().map(|line| format!("{line}\n")).collect();
    who(CONNECT).stdin(lines).run().json_lines()
}

/// A session that is refused a write before each line that it is sent, and after the last.
fn stepping(world: &World) -> Running {
    let script = "while mkdir ../outside/$((++n)); echo step $n; read a; do true; done";
    let session = world.confined(script).spawn();
    session.wait_for("step 1");
    wait_until("it is collected", || {
        total(&collected(world), "fs_write") == 1
    });
    session
}

#[test]
fn the_collector_keeps_a_sealed_copy_under_the_same_name_with_the_peers_uid() {
    let world = machine(REQUIRED);
    let _collector = start(&world);
    world.confined("mkdir ../outside/a").run().fails();
    let (own, copy) = (world.events(), collected(&world));
    let uid = world.sh("id -u").json();
    assert_eq!(copy.len(), own.len() + 1);
    for (own, copy) in own.iter().zip(&copy[1..]) {
        for field in ["session", "type", "rule", "source", "path", "command"] {
            assert_eq!(own[field], copy[field]);
        }
        assert_eq!(copy["uid"], uid);
    }
    assert_eq!(status(&world), "intact");
    for filter in ["".to_owned(), format!("--user {uid}")] {
        let list = world.as_root(&format!(
            "XDG_STATE_HOME=/nowhere cordon audit list {filter}"
        ));
        list.run().ok().stdout_has("outside/a");
    }
    let second = world.as_root("cordon audit collect").run();
    second.exits(125).stderr_has("running already");
}

#[test]
fn a_required_collector_must_be_there_and_no_user_setting_says_otherwise() {
    let world = machine(REQUIRED);
    world.user_policy("cordon.audit.collector = 'off'");
    let run = world.confined("touch ran").run().exits(125);
    run.stderr_has("cordon.audit.collector: required (/etc/cordon/policy.toml:1)");
    assert!(!world.exists("ran"));
    let _collector = start(&world);
    world.confined("touch ran").run().ok();
}

#[test]
fn a_restart_of_the_collector_loses_nothing_even_after_half_a_line() {
    let world = machine(REQUIRED);
    let collector = start(&world);
    let mut session = stepping(&world);
    stop(collector);
    assert_eq!(status(&world), "unfinished");
    let tear = r#"printf '{"v":1,"se' | tee -a /var/log/cordon/audit/*"#;
    world.as_root(tear).run().ok();
    session.send("\n");
    session.wait_for("step 2");
    let _collector = start(&world);
    session.wait().ok();
    assert_eq!(total(&collected(&world), "fs_write"), 2);
    assert_eq!(status(&world), "intact");
}

#[test]
fn the_work_stops_when_a_required_collector_stays_away() {
    let world = machine(REQUIRED);
    let collector = start(&world);
    let mut session = stepping(&world);
    stop(collector);
    session.send("\n");
    wait_until("it is stopped", || session.has_exited());
    let stopped = session.wait().exits(125);
    // The refusal, and the command's exit.
    stopped.stderr_has("the collector missed 2 event(s)");
}

#[test]
fn a_supervised_agent_and_a_served_session_end_too_when_a_required_collector_stays_away() {
    let world = machine(REQUIRED);
    let collector = start(&world);
    let script = "echo started; read a; mkdir ../outside/a; sleep 600";
    let mut agent = world.cordon(["supervise", "sh", "-c", script]).spawn();
    let served = world
        .unconfined("exec cordon serve --socket ../outside/s 2>&1")
        .spawn();
    agent.wait_for("started");
    served.wait_for("listening");
    stop(collector);
    agent.send("\n");
    let requests = [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": { "version": 1 } }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "command.run", "params": { "command": "touch ran" } }),
    ];
    let mut client = world.unconfined("exec socat - UNIX:../outside/s").spawn();
    client.send(format!("{}\n", requests[0]));
    client.wait_for("workspace");
    client.send(format!("{}\n", requests[1]));
    agent.wait().exits(125).stderr_has("the collector missed");
    served.wait().exits(125).stdout_has("the collector missed");
    assert!(!world.exists("ran"));
}

#[test]
fn one_user_gets_only_so_many_connections_and_gets_them_back() {
    const HOLD: &str = "import socket, sys
held = [socket.socket(socket.AF_UNIX) for _ in range(256)]
for one in held: one.connect(sys.argv[1])
print('holding', flush=True); sys.stdin.read()";
    let world = machine(REQUIRED);
    let _collector = start(&world);
    let holder = world.command("python3").args(["-c", HOLD, SOCKET]).spawn();
    holder.wait_for("holding");
    let run = || world.confined("true").run();
    run().exits(125).stderr_has("256 sessions at once");
    holder.wait().ok();
    wait_until("there is room again", || run().code == 0);
}

#[test]
fn an_optional_collector_is_told_how_much_it_missed_and_the_work_goes_on() {
    let world = machine("cordon.audit.collector = 'optional'");
    let alone = world.confined("true").run().ok();
    alone.stderr_has("the collector missed this session");
    let collector = start(&world);
    let mut session = stepping(&world);
    stop(collector);
    session.send("\n\n\n");
    wait_until("they are logged", || world.events_of("fs_write").len() == 4);
    let _collector = start(&world);
    session.wait().ok().stderr_has("the collector missed");
    let copy = collected(&world);
    assert_eq!(
        total(&copy, "fs_write") + total(&copy, "gap") + total(&copy, "exit"),
        4 + 1
    );
    assert_eq!(status(&world), "gap");
}

#[test]
fn a_user_past_the_days_quota_leaves_a_gap_with_the_exact_number() {
    let world = machine("[cordon.audit]\ncollector = 'optional'\ncollectorMiBPerUserDay = 1");
    let _collector = start(&world);
    let run = world.confined(FLOOD).run();
    run.stderr_has("collectorMiBPerUserDay");
    let copy = collected(&world);
    assert_eq!(
        total(&copy, "fs_write") + total(&copy, "gap") + total(&copy, "exit"),
        3000 + 1
    );
    assert_eq!(status(&world), "gap");
    let small = "test $(cat /var/log/cordon/audit/* | wc -c) -le 1048576";
    world.as_root(small).run().ok();
}

#[test]
fn a_client_of_version_1_chooses_neither_user_nor_time_nor_session_and_nonsense_is_refused() {
    let world = machine(REQUIRED);
    let _collector = start(&world);
    let user = |script: &str| world.unconfined(script);
    let requests = include_str!("../fixtures/audit/v1.collector.jsonl");
    let answers = user(CONNECT).stdin(requests).run().json_lines();
    let numbers: Vec<_> = answers.iter().map(|a| &a["stored"]["seq"]).collect();
    assert_eq!(numbers, [1, 2, 3]);
    let (record, session) = (&collected(&world)[1], &answers[0]["stored"]["session"]);
    assert_eq!(record["uid"], world.sh("id -u").json());
    assert_eq!(&record["session"], session);
    assert!(record["user"] != "forged" && !record["time"].to_string().contains("1999"));

    let open = |session: &Value| json!({ "open": { "v": 1, "session": session } });
    for (request, complaint) in [
        (open(session), "sealed"),
        (open(&json!("20260102T/../../x")), "no such session"),
        (json!({ "open": { "v": 2 } }), "version 1"),
        (json!({ "seal": {} }), "no session"),
        (json!("nonsense"), "unknown variant"),
    ] {
        let answer = speak(user, &[request]).remove(0);
        assert!(
            answer["refused"].to_string().contains(complaint),
            "{answer}"
        );
    }
    // Not a byte more than is read: closing on unread input would cost the client its answer.
    let endless = user(CONNECT).stdin("x".repeat(2 << 20)).run().json();
    assert!(endless["refused"].to_string().contains("longer than"));
    assert_eq!(status(&world), "intact");
}

#[test]
fn a_confined_command_cannot_reach_the_collector_even_with_every_socket_allowed() {
    let world = machine(REQUIRED);
    let _collector = start(&world);
    world.user_policy("sandbox.network.allowAllUnixSockets = true");
    let connect = |socket| {
        world
            .confined(format!("socat /dev/null UNIX:{socket}"))
            .run()
    };
    let control = "exec socat UNIX-LISTEN:/run/control.sock,mode=666,fork /dev/null";
    let _control = world.as_root(control).spawn();
    wait_until("the control works", || {
        connect("/run/control.sock").code == 0
    });
    connect(SOCKET).fails();
}

#[test]
fn the_collector_forwards_in_place_of_the_user() {
    let world = machine(&format!("{REQUIRED}{OTLP}"));
    let (_collector, receiver) = (start(&world), Receiver::start(&world));
    world.confined("true").run().ok();
    wait_until("the seal has arrived", || receiver.has("cordon.seal"));
    let records = receiver.records(&world);
    assert_eq!(records.len(), collected(&world).len() + 1);
    assert_eq!(records[1]["process.user.id"], world.sh("id -u").json());
    assert!(!world.exists(world.state.join("cordon/spool")));
}

#[test]
fn the_collector_refuses_a_folder_that_others_can_change() {
    let world = machine(REQUIRED);
    let collect = world.as_root("mkdir -m 777 /var/log/cordon; cordon audit collect");
    collect.run().exits(125).stderr_has("chmod go-w");
}
