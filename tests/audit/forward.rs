//! Live forwarding and its spool, against an OTLP receiver of the tests' own.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use crate::checkers::checker;
use crate::keeping::{FLOOD, old_log};
use crate::support::web::{Server, respond};
use crate::support::{World, wait_until};

pub const OTLP: &str = "cordon.audit.forward.otlp = 'http://127.0.0.1:4318'\n";
const POLICY: &str = "/etc/cordon/policy.toml";

type Answer = fn(body: &str) -> (u16, &'static str);
const ACCEPT: Answer = |_| (200, "{}");

#[derive(Clone)]
pub struct Receiver {
    answer: Arc<Mutex<Answer>>,
    /// The head and body of each request that it accepted.
    accepted: Arc<Mutex<Vec<(String, String)>>>,
}

impl Receiver {
    pub fn start(world: &World) -> Self {
        let receiver = Self {
            answer: Arc::new(Mutex::new(ACCEPT)),
            accepted: Arc::default(),
        };
        let (listener, own) = (world.listen("127.0.0.1", 4318), receiver.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                own.serve(&stream.unwrap());
            }
        });
        receiver
    }

    fn serve(&self, mut stream: &TcpStream) -> Option<()> {
        let (mut reader, mut head) = (BufReader::new(stream), String::new());
        while reader.read_line(&mut head).ok()? > 2 {}
        let length = head.split_once("content-length: ")?.1.lines().next()?;
        let mut body = vec![0; length.parse().ok()?];
        reader.read_exact(&mut body).ok()?;
        let body = String::from_utf8(body).unwrap();
        let (status, answer) = self.answer.lock().unwrap()(&body);
        if status == 200 {
            self.accepted.lock().unwrap().push((head, body));
        }
        let length = answer.len();
        write!(
            stream,
            "HTTP/1.1 {status} X\r\ncontent-length: {length}\r\n\r\n{answer}"
        )
        .ok()
    }

    fn answer_with(&self, answer: Answer) {
        *self.answer.lock().unwrap() = answer;
    }

    fn bodies(&self) -> String {
        let accepted = self.accepted.lock().unwrap();
        accepted.iter().map(|(_, b)| format!("{b}\n")).collect()
    }

    pub fn has(&self, text: &str) -> bool {
        self.bodies().contains(text)
    }

    pub fn records(&self, world: &World) -> Vec<Value> {
        let decode = checker(world, "otlp.py").stdin(self.bodies());
        decode.run().ok().json_lines()
    }

    /// Checks that it has each record of the user's logs once, and in order.
    #[track_caller]
    fn has_exactly_the_log(&self, world: &World) {
        let hashes = world.sh("cat ../state/cordon/audit/* | grep -o '.\\{64\\}\"}$' | cut -c-64");
        let records = self.records(world);
        let received = records.iter().map(|r| r["cordon.hash"].as_str().unwrap());
        assert!(received.eq(hashes.stdout.lines()));
    }
}

/// A certificate for 127.0.0.1, as `NAME.crt` and `NAME.key` beside the project.
pub fn certificate(world: &World, name: &str) -> String {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let stem = format!("{}/{name}", world.outside.display());
    world.write(format!("{stem}.crt"), made.cert.pem());
    world.write(format!("{stem}.key"), made.signing_key.serialize_pem());
    stem
}

fn forwarding(more: &str) -> World {
    let world = World::with_private_network();
    world.managed(POLICY, format!("{OTLP}{more}"));
    world
}

#[track_caller]
fn nothing_is_left(world: &World) {
    let receivers = world.sh("cordon audit forward --json").json_lines();
    assert!(receivers.iter().all(|it| it["sent"] == 0), "{receivers:?}");
}

/// Forwards until nothing is left. A session's own forwarder may still be at work.
pub fn drain(world: &World) {
    wait_until("the spool is empty", || {
        world
            .unconfined("cordon audit forward && ! ls ../state/cordon/spool/*")
            .run()
            .code
            == 0
    });
}

#[test]
fn events_arrive_while_the_command_runs_and_even_if_cordon_is_killed() {
    let world = forwarding("");
    let receiver = Receiver::start(&world);
    let script = "mkdir ../outside/$((1+1))a; read a; mkdir ../outside/$((1+1))b; cat";
    let mut running = world.confined(script).spawn();
    wait_until("it has arrived", || receiver.has("outside/2a"));
    running.send("\n");
    wait_until("it is logged", || world.events_of("fs_write").len() == 2);
    running.signal(Signal::KILL);
    wait_until("it has arrived", || receiver.has("outside/2b"));
    receiver.has_exactly_the_log(&world);
}

#[test]
fn after_an_outage_the_next_session_delivers_every_record_of_every_part_once() {
    let world = forwarding("cordon.audit.rotateMiB = 1");
    let run = world.confined(format!("{FLOOD}; exit 7")).run();
    run.exits(7).stderr_has("cordon: events ");
    let receiver = Receiver::start(&world);
    receiver.answer_with(|_| (503, ""));
    let forward = world.cordon(["audit", "forward"]).run();
    forward
        .exits(125)
        .stderr_has("wait in the spool: it answered 503");
    receiver.answer_with(ACCEPT);
    world.confined("true the-last-one").run().ok();
    wait_until("all has arrived", || receiver.has("the-last-one"));
    drain(&world);
    world.sh("ls ../state/cordon/audit/*.part000002.jsonl");
    receiver.has_exactly_the_log(&world);
}

#[test]
fn a_receiver_that_never_answers_does_not_hold_up_the_exit() {
    let world = forwarding("");
    let _silent = world.listen("127.0.0.1", 4318);
    let run = world.confined("true").run().ok();
    run.stderr_has("still being forwarded");
}

#[test]
fn a_rejected_record_takes_no_other_with_it_and_is_not_sent_again() {
    let world = forwarding("");
    let script = "mkdir ../outside/poi''son ../outside/later";
    world.confined(script).run().fails();
    let receiver = Receiver::start(&world);
    receiver.answer_with(|body| (if body.contains("poison") { 400 } else { 200 }, ""));
    drain(&world);
    assert!(receiver.has("outside/later") && receiver.has("rejected record 3"));
    world.write("received", receiver.bodies());
    let verify = world.cordon(["audit", "verify", "--json", "received"]);
    assert_eq!(verify.run().exits(2).json()["lost"], 1);
    receiver.answer_with(|_| {
        let answer = r#"{"partialSuccess":{"rejectedLogRecords":"1","errorMessage":"old"}}"#;
        (200, answer)
    });
    let job = world.confined("true").env("CI", "true").run().ok();
    job.stderr_has("record(s): old");
    assert!(!receiver.has("poison"));
}

#[test]
fn a_request_that_is_too_large_is_split() {
    let world = forwarding("");
    let script = "mkdir ../outside/{1..20}";
    world.confined(script).run().fails();
    let receiver = Receiver::start(&world);
    receiver.answer_with(|body| (if body.len() > 6000 { 413 } else { 200 }, ""));
    drain(&world);
    receiver.has_exactly_the_log(&world);
}

#[test]
fn a_job_waits_out_a_short_pause_and_no_forwarder_ignores_a_long_one() {
    let world = forwarding("");
    let (asked, pause) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new("2")));
    let (times, wanted) = (Arc::clone(&asked), Arc::clone(&pause));
    let _server = Server::on(world.listen("127.0.0.1", 4318), move |_, out| {
        times.lock().unwrap().push(Instant::now());
        match std::mem::take(&mut *wanted.lock().unwrap()) {
            "" => respond(out, 200, &[], "{}"),
            pause => respond(out, 429, &[("retry-after", pause)], ""),
        }
    });
    world.confined("true").env("CI", "true").run().ok();
    nothing_is_left(&world);
    let times = std::mem::take(&mut *asked.lock().unwrap());
    assert!(times[1] - times[0] >= Duration::from_millis(1990));

    *pause.lock().unwrap() = "Fri, 01 Jan 2100 00:00:00 GMT";
    let job = world.confined("true").env("CI", "true").run().ok();
    job.stderr_has("asked for a pause");
    world.cordon(["audit", "forward"]).run().exits(125);
    assert_eq!(asked.lock().unwrap().len(), 1);
}

#[test]
fn records_go_through_the_admins_proxy_with_a_login_that_only_the_proxy_sees() {
    let world = World::with_private_network();
    world.managed("/etc/cordon/headers", "Proxy-Authorization: Basic bWU6");
    let policy = "[cordon.audit.forward]\notlp = 'http://otel.test'\nsyslog = 'tcp://logs.test'\n\
                  proxy = 'http://127.0.0.1:4318'\notlpHeadersFile = '/etc/cordon/headers'";
    world.managed(POLICY, policy);
    let (listener, seen) = (
        world.listen("127.0.0.1", 4318),
        Arc::new(Mutex::new(String::new())),
    );
    let heard = Arc::clone(&seen);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut text = String::new();
            let mut reader = BufReader::new(stream.try_clone().unwrap());
            while reader.read_line(&mut text).unwrap() > 2 {}
            write!(stream, "HTTP/1.1 200 -\r\ncontent-length: 0\r\n\r\n").unwrap();
            let _ = reader.read_to_string(&mut text);
            *heard.lock().unwrap() += &text.to_lowercase();
        }
    });
    world.confined("true").env("CI", "true").run().ok();
    nothing_is_left(&world);
    let has = |text: &str| seen.lock().unwrap().contains(text);
    wait_until("both have come", || {
        has("post http://otel.test") && has(" cordon - seal - ")
    });
    assert!(has(
        "connect logs.test:514 http/1.1\r\nhost: logs.test:514\r\nproxy-authorization: basic"
    ));
    let seen = seen.lock().unwrap();
    let requests = seen.matches(" http/1.1\r\n").count();
    assert_eq!(seen.matches("bwu6").count(), requests);
}

#[test]
fn a_position_of_version_1_is_honoured_and_a_damaged_or_removed_log_arrives_as_a_gap() {
    let world = forwarding("");
    let receiver = Receiver::start(&world);
    let log = include_str!("../fixtures/audit/v1.jsonl");
    let (state, name) = (world.state.join("cordon"), "20260102T030405000Z-0a1b2c3d");
    world.write(
        state.join(format!("audit/{name}.jsonl")),
        format!("{log}garbage\n"),
    );
    let position = include_str!("../fixtures/audit/v1.spool");
    world.write(state.join(format!("spool/{name}.otlp")), position);
    world.write(state.join("spool/20260103T000000000Z-00000000.otlp"), "");
    let forward = world.cordon(["audit", "forward", "--json"]).run().ok();
    assert_eq!(forward.json()["sent"], 5);
    let records = receiver.records(&world);
    let kinds: Vec<_> = records.iter().map(|r| &r["cordon.type"]).collect();
    assert_eq!(kinds, ["network", "scrub", "seal", "gap", "gap"]);
}

#[test]
fn retention_keeps_what_has_not_been_sent() {
    let world = forwarding("");
    let (sent, unsent) = (old_log(&world, 95, 1), old_log(&world, 94, 1));
    world.write(&unsent, include_str!("../fixtures/audit/v1.jsonl"));
    let entry = unsent.with_extension("otlp");
    let spool = world.state.join("cordon/spool");
    world.write(spool.join(entry.file_name().unwrap()), "");
    world.confined("true").run().ok();
    assert!(!world.exists(sent) && world.exists(unsent));
}

#[test]
fn https_carries_the_admins_headers_which_a_command_cannot_read() {
    let world = World::with_private_network();
    let (receiver, stem) = (Receiver::start(&world), certificate(&world, "otlp"));
    let front = format!("OPENSSL-LISTEN:4443,fork,verify=0,cert={stem}.crt,key={stem}.key");
    let socat = world.command("socat").arg(front).arg("TCP:127.0.0.1:4318");
    let _socat = socat.spawn();
    let headers = "\u{feff}# Ours\r\n\r\nAuthorization : Bearer hunter2 \r\n";
    world.managed("/etc/cordon/headers", headers);
    let policy = format!(
        "[cordon.audit.forward]\notlp = 'HTTPS://127.0.0.1:4443/in?x=1'\n\
         otlpHeadersFile = '/etc/cordon/headers'\ncaFile = '{stem}.crt'"
    );
    world.managed(POLICY, policy);
    world.sh("cat /etc/cordon/headers");
    world.confined("cat /etc/cordon/headers").run().fails();
    drain(&world);
    let head = receiver.accepted.lock().unwrap()[0].0.clone();
    assert!(
        head.starts_with("POST /in?x=1 ") && head.contains("authorization: Bearer hunter2\r\n")
    );

    world.managed("/etc/cordon/headers", "Bearer hunter2");
    world.confined("true").run().ok();
    let forward = world.cordon(["audit", "forward"]).run().exits(125);
    forward
        .stderr_has("headers: line 1")
        .stderr_lacks("hunter2");
}

#[test]
fn only_the_managed_layer_names_a_receiver_and_a_wrong_url_stops_the_start() {
    let world = World::with_private_network();
    world.user_policy(OTLP);
    world.confined("true").run().ok();
    assert!(!world.exists(world.state.join("cordon/spool")));
    for (setting, complaint) in [
        ("syslog = 'udp://logs.test'", "tls://HOST"),
        ("syslog = 'logs.test:514'", "tls://HOST"),
        ("otlp = 'https://me:pw@logs.test'", "otlpHeadersFile"),
        ("otlp = 'https://logs.test:99999'", "port"),
        ("caFile = 'ca.pem'", "absolute"),
    ] {
        world.managed(POLICY, format!("cordon.audit.forward.{setting}"));
        let run = world.confined("true").run().exits(125);
        run.stderr_has("policy.toml:1:").stderr_has(complaint);
    }
}

#[test]
fn what_the_user_undoes_by_hand_is_forwarded_too() {
    let world = forwarding("");
    let receiver = Receiver::start(&world);
    world.confined("touch made").run().ok();
    world.sh("cordon undo --yes");
    wait_until("it has arrived", || receiver.has("cordon undo"));
}
