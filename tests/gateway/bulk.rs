//! Every byte arrives, on every path.

use std::time::Duration;

use serde_json::json;

use crate::internet::Internet;
use crate::support::{Cmd, wait_until};

fn assert_intact(command: Cmd) {
    command
        .deadline(Duration::from_secs(300))
        .run()
        .ok()
        .prints("intact\n");
}

/// The server sends nothing until the client has closed its half.
fn after_half_close(way: &str, host: &str) -> String {
    format!(
        "s = reach('{way}', '{host}', 9000); s.sendall(b'go'); s.shutdown(socket.SHUT_WR); check_gibibyte(s.makefile('rb'))"
    )
}

/// A pipe of the usual size would be the slowest part.
fn by_curl(options: &str) -> String {
    format!(
        "import subprocess\ncheck_gibibyte(subprocess.Popen('curl -fsS {options}', shell=True, stdout=-1, pipesize=1 << 20).stdout)"
    )
}

#[test]
fn a_gibibyte_arrives_through_each_tunnel_after_a_half_close() {
    let net = Internet::new();
    for way in ["transparent", "connect", "socks"] {
        assert_intact(
            net.allow(&["a.test"])
                .python(&after_half_close(way, "a.test")),
        );
    }
}

#[test]
fn a_gibibyte_arrives_through_an_upstream_proxy_after_a_half_close() {
    let net = Internet::new();
    let download = net
        .allow(&["a.test"])
        .python(&after_half_close("connect", "a.test"));
    assert_intact(download.env("HTTPS_PROXY", "192.0.2.7:3129"));
}

#[test]
fn a_gibibyte_arrives_by_plain_http_after_a_half_close() {
    let net = Internet::new();
    let script = "
import http.client
s = gateway(); s.sendall(b'GET http://a.test/bulk HTTP/1.1\\r\\n\\r\\n'); s.shutdown(socket.SHUT_WR)
response = http.client.HTTPResponse(s); response.begin(); check_gibibyte(response)";
    assert_intact(net.allow(&["a.test"]).python(script));
}

#[test]
fn a_gibibyte_arrives_through_termination_after_a_half_close() {
    let net = Internet::new();
    let script = "
import http.client, ssl
s = ssl.create_default_context().wrap_socket(reach('connect', 'a.test', 443), server_hostname='a.test')
s.sendall(b'GET /bulk HTTP/1.1\\r\\nHost: a.test\\r\\n\\r\\n'); socket.socket.shutdown(s, socket.SHUT_WR)
response = http.client.HTTPResponse(s); response.begin(); check_gibibyte(response)";
    assert_intact(net.terminate(&["a.test"]).python(script));
}

#[test]
fn a_gibibyte_arrives_through_termination_by_http2() {
    let net = Internet::new();
    assert_intact(
        net.terminate(&["a.test"])
            .python(&by_curl("--http2 https://a.test/bulk")),
    );
    assert!(net.seen().contains("HTTP/2.0 GET"));
}

#[test]
fn a_gibibyte_crosses_loopback_ports_both_ways_after_a_half_close() {
    let net = Internet::new();
    let server = "
listener = socket.create_server(('127.0.0.1', 9000)); print('listening', flush=True)
s, data = listener.accept()[0], block()
while s.recv(9): pass
for n in range(1024): s.sendall(b'%08d' % n); s.sendall(data)";
    let client = after_half_close("transparent", "localhost");
    let bare = |script: &str| {
        net.command("python3")
            .args(["-c", &format!("from reach import *\n{script}")])
    };
    let long = Duration::from_secs(300);

    let outside = bare(server).deadline(long).spawn();
    outside.wait_for("listening");
    assert_intact(
        net.network(json!({"allowLocalPorts": [9000]}))
            .python(&client),
    );
    outside.wait().ok();

    net.user_settings(json!({"cordon": {"publish": [9000]}}));
    let inside = net.python(server).deadline(long).spawn();
    inside.wait_for("listening");
    assert_intact(bare(&client));
    inside.wait().ok();
}

#[test]
fn what_a_command_sends_just_before_it_exits_still_arrives() {
    let net = Internet::new();
    let sum = net.sh("cat $BLOCK $BLOCK $BLOCK | sha256sum").stdout;
    net.allow(&["a.test"])
        .confined("cat $BLOCK $BLOCK $BLOCK > /dev/tcp/a.test/9001")
        .run()
        .ok();
    let seen = || net.read(net.far.join("seen"));
    wait_until("the upload ends", || seen().contains("received"));
    assert!(seen().contains(&sum[..64]));
}

#[test]
fn a_servers_reset_is_not_shown_as_the_end_of_the_data() {
    let net = Internet::new();
    let script = "
for way in WAYS:
    s = reach(way, 'a.test', 9002); s.sendall(b'go')
    try: exactly(s, 99)
    except ConnectionResetError: print('reset')";
    net.allow(&["a.test"])
        .python(script)
        .run()
        .prints(&"reset\n".repeat(3));
}

#[test]
fn urgent_data_does_not_stall_or_cut_a_tunnel() {
    let net = Internet::new();
    let script = "
import threading
s, data = reach('connect', 'a.test', 7), block()
def send(): s.sendall(data); s.send(b'!', socket.MSG_OOB); s.sendall(data); s.shutdown(socket.SHUT_WR)
threading.Thread(target=send).start()
print(s.makefile('rb').read() == data * 2)";
    net.allow(&["a.test"]).python(script).run().prints("True\n");
}
