//! Slow, malformed and greedy peers.

use serde_json::json;

use crate::internet::Internet;

#[test]
fn malformed_requests_get_an_error_and_reach_nothing() {
    let net = Internet::new();
    let script = r"
for request in [
    b'GET /hello HTTP/1.1\r\nHost: a.test', b'CONNECT a.test HTTP/1.1', b'CONNECT a.test:0 HTTP/1.1',
    b'CONNECT 3221225991:80 HTTP/1.1', b'GET http://0xc0.0.2.7/ HTTP/1.1', b'GET ftp://a.test/ HTTP/1.1',
    b'GET http://a.test\0.b.test/ HTTP/1.1', b'\xff\xfe',
    b'POST http://a.test/ HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2',
]:
    s = gateway(); s.sendall(request + b'\r\n\r\n')
    assert head(s).startswith('HTTP/1.1 400'), request
assert refused('socks', 'a.test\0', 7) and refused('socks', '', 7)
s = gateway(); s.sendall(b'\5\1\0\5\3\0\1' + bytes(5) + b'\7')
print(exactly(s, 4)[3])";
    net.allow(&["*"]).python(script).run().ok().prints("7\n");
    assert_eq!(net.seen(), "");
}

#[test]
fn a_head_is_taken_up_to_its_limit_and_refused_beyond() {
    let net = Internet::new();
    let script = r"
for size in 60_000, 70_000:
    for s in gateway(), reach('connect', 'a.test', 80):
        s.sendall(b'GET http://a.test/hello HTTP/1.1\r\nHost: a.test\r\nX: ' + b'x' * size + b'\r\n\r\n')
        print(head(s)[9:12], end=' ')";
    net.terminate(&["a.test"])
        .python(script)
        .run()
        .prints("200 200 431 431 ");
}

#[test]
fn a_hello_that_is_endless_or_never_finished_is_cut_off() {
    let net = Internet::new();
    net.network(json!({"allowedDomains": ["a.test"], "tlsTerminate": {"handshakeTimeoutMs": 200}}));
    let script = r"
for start in b'\x16\3\1\0\x40\1', b'\x16\3\1\x40\0\1\xff\xff\xff' + bytes(16380):
    s = reach('connect', 'a.test', 7); s.sendall(start)
    print(s.recv(1))";
    net.python(script).run().prints(&"b'\\x15'\n".repeat(2));
    assert!(
        net.refusals()
            .iter()
            .any(|event| event["detail"] == "the hello took too long")
    );
}

#[test]
fn stalled_peers_hold_up_nobody_and_a_thousand_tunnels_stay_small() {
    let net = Internet::new();
    let script = r"
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (4000, 4000))
stalled = [gateway() for _ in range(300)]
for n, s in enumerate(stalled): s.sendall([b'GET http://a.te', b'\5\2', b''][n % 3])
unread = [reach('connect', 'a.test', 9000) for _ in range(20)]
for s in unread: s.shutdown(socket.SHUT_WR)
tunnels = [reach(WAYS[n % 3], 'a.test', 7) for n in range(1000)]
for n, s in enumerate(tunnels): s.sendall(b'%04d' % n)
assert all(exactly(s, 4) == b'%04d' % n for n, s in enumerate(tunnels))
s, data = tunnels[0], block()[:100_000]
s.sendall(data); assert exactly(s, len(data)) == data
print('open', flush=True); sys.stdin.readline()";
    let python = format!("from reach import *\n{script}");
    net.allow(&["a.test"]);
    let limited = r#"ulimit -Sn 1024; exec cordon run python3 -c "$0""#;
    let mut running = net.unconfined(limited).arg(python).spawn();
    running.wait_for("open");
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", running.pid().as_raw_pid())).unwrap();
    let field = |name| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
            .trim()
    };
    let size = |name| -> u64 { field(name).trim_end_matches(" kB").parse().unwrap() };
    // The pages of a debug build's own file are no measure of the tunnels.
    let kibibytes = size("VmHWM:") - size("RssFile:");
    assert!(
        field("Name:") == "cordon" && kibibytes < 40 * 1024,
        "{status}"
    );
    running.send("\n");
    running.wait().ok();
}

#[test]
fn connections_past_the_limit_are_refused_and_logged_until_others_close() {
    let net = Internet::new();
    let script = r"
import time
def echoes():
    try:
        s = reach('connect', 'a.test', 7); s.sendall(b'x')
        return s if s.recv(1) == b'x' else None
    except OSError: return None
open_ones = list(iter(echoes, None))
print(len(open_ones))
open_ones.clear()
while not echoes(): time.sleep(0.01)";
    net.allow(&["a.test"]);
    let limited = r#"ulimit -n 292; exec cordon run python3 -c "$0""#;
    net.unconfined(limited)
        .arg(format!("from reach import *\n{script}"))
        .run()
        .ok()
        .prints("50\n");
    assert_eq!(
        net.events_of("limit")[0]["rule"],
        "gateway: at most 50 open connections"
    );
}
