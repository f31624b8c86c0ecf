//! HTTPS that the gateway reads.

use serde_json::json;

use crate::internet::Internet;

const ISSUER: &str = "curl -sv https://$0/hello 2>&1 | grep -o 'issuer:.*'";

#[test]
fn only_with_the_setting_and_outside_its_exceptions_does_the_session_sign() {
    let net = Internet::new();
    let is_ours = |host| {
        net.cordon(["run", "sh", "-c", ISSUER, host])
            .run()
            .ok()
            .stdout
            .contains("Cordon")
    };
    net.allow(&["*.test"]);
    assert!(!is_ours("a.test"));
    net.network(
        json!({"allowedDomains": ["*.test"], "tlsTerminate": {"excludeDomains": ["b.test"]}}),
    );
    assert!(is_ours("a.test") && !is_ours("b.test"));
    net.network(json!({"allowedDomains": ["*.test"], "denyWrite": ["b.test"], "tlsTerminate": {"onlyWhereNeeded": true}}));
    assert!(!is_ours("a.test") && is_ours("b.test"));
}

#[test]
fn bytes_over_tls_are_counted_whether_or_not_the_gateway_reads_them() {
    let net = Internet::new();
    net.write("body", vec![b'x'; 300_000]);
    for (is_read, protocol) in [(false, "--http2"), (true, "--http1.1"), (true, "--http2")] {
        match is_read {
            true => net.terminate(&["a.test"]),
            false => net.allow(&["a.test"]),
        };
        let earlier = net.events_of("traffic").len();
        let url = "https://a.test/body?token=hunter2";
        let echo =
            format!("curl -sf {protocol} -H Expect: --data-binary @body '{url}' | cmp - body");
        net.confined(echo).run().ok();
        let traffic = net.events_of("traffic").split_off(earlier);
        for member in ["bytes_sent", "bytes_received"] {
            let sum: u64 = traffic.iter().map(|it| it[member].as_u64().unwrap()).sum();
            // With the handshake and the framing.
            assert!((300_000..315_000).contains(&sum), "{traffic:?}");
        }
        let last = traffic.last().unwrap();
        assert_eq!(last["domain"], "a.test");
        let request = match is_read {
            true => json!(["POST", "/body"]),
            false => json!([null, null]),
        };
        assert_eq!(json!([last["method"], last["url_path"]]), request);
    }
}

#[test]
fn each_session_has_its_own_authority_and_no_key_is_written() {
    let net = Internet::new();
    let show = || {
        net.terminate(&["a.test"])
            .confined("head -5 $SSL_CERT_FILE; ls /dev/cordon")
            .run()
            .ok()
            .stdout
    };
    assert_ne!(show(), show());
    net.confined("env | grep 'PRIVATE KE[Y]' || grep -rl 'PRIVATE KE[Y]' /dev/cordon /tmp")
        .run()
        .exits(1);
    net.unconfined("grep -rl 'PRIVATE KE[Y]' . $HOME $XDG_STATE_HOME")
        .run()
        .exits(1);
}

#[test]
fn a_server_must_prove_its_name_to_the_systems_roots() {
    let net = Internet::new();
    net.terminate(&["*.test"]);
    for url in ["https://a.test:444", "https://c.test"] {
        net.sh(format!("curl -sk {url}/hello")).prints("hello\n");
        net.seen();
        net.confined(format!("curl -sk {url}/hello"))
            .run()
            .stdout_has("invalid peer certificate");
        assert!(!net.seen().contains("GET"));
    }
}

#[test]
fn a_read_grant_lets_get_through_on_its_paths_and_nothing_else() {
    let net = Internet::new();
    net.network(json!({"tlsTerminate": {}, "allowRead": ["a.test/hello", "a.test/simple/**"]}));
    let status = |options: &str, path: &str| {
        let urls = [
            "--http2 https",
            "--http1.1 https",
            "http",
            "-p http",
            "--noproxy '*' http",
        ];
        let curl = |url| {
            format!(
                "curl -s -o /dev/null -w '%{{http_code}} ' --path-as-is {options} {url}://a.test{path}"
            )
        };
        net.confined(urls.map(curl).join("; ")).run().stdout
    };
    assert_eq!(status("", "/hello?q=1"), "200 ".repeat(5));
    assert_eq!(status("-I", "/simple/x"), "404 ".repeat(5));
    net.seen();
    for (options, path) in [
        ("-d x", "/hello"),
        ("-X DELETE", "/hello"),
        ("-H 'X-HTTP-Method-Override: PUT'", "/hello"),
        ("", "/headers"),
        ("", "/simple/../headers"),
        ("", "/simple/%2e%2e/headers"),
    ] {
        assert_eq!(status(options, path), "403 ".repeat(5), "{options} {path}");
    }
    assert!(!net.seen().contains("HTTP/"));
    assert_eq!(net.refusals()[0]["detail"], "POST /hello");
}

#[test]
fn a_deny_of_writes_or_of_a_path_holds_within_an_allowed_host() {
    let net = Internet::new();
    let deny = json!([{"domain": "a.test", "access": "write", "reason": "read-only mirror"}, {"domain": "a.test", "path": "/headers"}]);
    net.network(json!({"tlsTerminate": {}, "allowedDomains": ["*.test"], "deny": deny}));
    net.confined("curl -s https://a.test/hello; curl -s -d up https://b.test/body")
        .run()
        .prints("hello\nup");
    net.seen();
    net.confined("curl -s -d up https://a.test/body")
        .run()
        .stdout_has("read-only mirror");
    net.confined("curl -s https://a.test/HEADERS/x")
        .run()
        .stdout_has("is refused");
    // The same server, by way of a name that has no such rule.
    net.confined("curl -s -d up --connect-to ::b.test: https://a.test/body")
        .run()
        .stdout_has("is refused");
    assert!(!net.seen().contains("HTTP/"));
}

#[test]
fn traffic_that_cannot_be_read_is_refused_where_a_rule_needs_it_read() {
    let net = Internet::new();
    let script = "
import ssl
for port in 7, 25, 993:
    try:
        s = reach('connect', 'a.test', port)
        if port == 993: s = ssl.create_default_context().wrap_socket(s, server_hostname='a.test')
        if port == 7: s.sendall(b'ping\\n')
        print(s.recv(3).decode(), end='')
    except OSError: pass";
    net.terminate(&["a.test"])
        .python(script)
        .run()
        .prints("pin220220");
    for network in [
        json!({"tlsTerminate": {}, "allowRead": ["a.test"]}),
        json!({"tlsTerminate": {}, "allowedDomains": ["a.test"], "refuseOpaqueTunnels": true}),
    ] {
        net.network(network).python(script).run().ok().prints("");
    }
    net.network(json!({"tlsTerminate": {"excludeDomains": ["a.test"]}, "allowRead": ["a.test"]}));
    net.confined("curl -s https://a.test/hello").run().fails();
}

#[test]
fn the_host_header_is_held_to_the_name_of_the_connection() {
    let net = Internet::new();
    net.terminate(&["a.test", "b.test"]);
    for url in [
        "--http2 https://a.test",
        "--http1.1 https://a.test",
        "--noproxy '*' http://a.test",
    ] {
        let curl = |host| {
            net.confined(format!(
                "curl -s -w '%{{http_code}}' -H 'Host: {host}' {url}/hello"
            ))
            .run()
        };
        curl("A.test.").prints("hello\n200");
        curl("b.test").stdout_has("421");
    }
    assert!(!net.seen().contains("b.test"));
}

#[test]
fn a_response_streams_while_the_server_is_still_writing() {
    let net = Internet::new();
    net.terminate(&["a.test"]);
    for url in [
        "--http2 https://a.test",
        "--http1.1 https://a.test",
        "http://a.test",
    ] {
        let reader = net.confined(format!("curl -sN {url}/events")).spawn();
        reader.wait_for("first");
        net.sh("curl -s http://a.test/release");
        reader.wait().ok().prints("first\nsecond\n");
    }
}

#[test]
fn a_websocket_upgrade_carries_bytes_both_ways_and_counts_as_a_write() {
    let net = Internet::new();
    let script = "
import ssl
secure = ssl.create_default_context().wrap_socket(reach('transparent', 'a.test', 8443), server_hostname='a.test')
for s, target in (secure, '/'), (gateway(), 'http://a.test/'):
    s.sendall(f'GET {target} HTTP/1.1\\r\\nHost: a.test\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\n\\r\\n'.encode())
    print(status := head(s)[9:12])
    if status == '101': s.sendall(b'frame'); print(exactly(s, 5))";
    net.terminate(&["a.test"])
        .python(script)
        .run()
        .prints(&"101\nb'frame'\n".repeat(2));
    net.network(json!({"tlsTerminate": {}, "allowRead": ["a.test"]}));
    net.python(script).run().prints("403\n403\n");
}

#[test]
fn a_client_that_speaks_only_http2_works_with_trailers_and_without_tls() {
    let net = Internet::new();
    let script = r#"
const session = require("http2").connect(process.argv[1]);
const request = session.request({ ":path": "/trailers", te: "trailers" });
request.on("trailers", (t) => console.log("status", t["grpc-status"])).on("close", () => session.close()).pipe(process.stdout);"#;
    net.terminate(&["a.test"]);
    for url in ["https://a.test", "http://a.test:81"] {
        net.cordon(["run", "node", "-e", script, url])
            .run()
            .ok()
            .stdout_has("hello\n")
            .stdout_has("status 0");
        assert!(net.seen().contains("HTTP/2.0 GET"));
    }
}

#[test]
fn uploads_arrive_whole_and_connections_are_reused_and_reopened() {
    let net = Internet::new();
    net.terminate(&["a.test"]);
    for url in [
        "--http2 https://a.test",
        "https://a.test:8443",
        "http://a.test",
    ] {
        let script = format!(
            "curl -s -T $BLOCK {url}/body | cmp - $BLOCK && curl -s -T - {url}/body < $BLOCK | cmp - $BLOCK"
        );
        net.confined(script).run().ok();
        net.seen();
        net.confined(format!("curl -s {url}/'hello?[1-5]'"))
            .run()
            .prints(&"hello\n".repeat(5));
        assert_eq!(net.seen().matches("connection").count(), 1);
    }
    let script = "curl -s --rate 5/s 'https://a.test:8443/closing?[1-3]'";
    net.confined(script).run().prints(&"hello\n".repeat(3));
}

#[test]
fn named_headers_are_stripped_from_responses() {
    let net = Internet::new();
    let has_tracker = || {
        net.confined("curl -si https://a.test/headers")
            .run()
            .ok()
            .stdout
            .contains("x-tracker")
    };
    net.terminate(&["a.test"]);
    assert!(has_tracker());
    net.network(json!({"allowedDomains": ["a.test"], "tlsTerminate": {}, "stripResponseHeaders": ["X-Tracker"]}));
    assert!(!has_tracker());
}

#[test]
fn an_upload_that_goes_nowhere_still_reads_the_reason() {
    let net = Internet::new();
    net.network(
        json!({"tlsTerminate": {}, "allowedDomains": ["c.test"], "allowRead": ["a.test/hello"]}),
    );
    // More than the stream's window, so the client cannot have finished before the answer.
    let upload = "head -c 3000000 /dev/zero \
        | curl -sS --http2 -w 'version %{http_version}' --data-binary @-";
    for (request, reason, version) in [
        ("https://a.test/hello", "is refused", "version 2"),
        (
            "-H 'Host: b.test' https://a.test/hello",
            "the Host header",
            "version 2",
        ),
        // With no server to agree on a version with, the gateway prefers HTTP/1.1.
        (
            "https://c.test/hello",
            "invalid peer certificate",
            "version 1.1",
        ),
    ] {
        let ran = net.confined(format!("{upload} {request}")).run();
        ran.ok().stdout_has(reason).stdout_has(version);
        assert!(!net.seen().contains("HTTP/"));
    }
}

#[test]
fn an_http2_upload_reads_the_answer_however_late_it_comes() {
    let net = Internet::new();
    net.network(
        json!({"tlsTerminate": {}, "allowedDomains": ["a.test"], "denyWrite": ["a.test/hello"]}),
    );
    let upload = "head -c 30000000 /dev/zero \
        | curl -sS --http2 -w 'version %{http_version}' --data-binary @-";
    for (request, reason) in [
        ("https://a.test/dying", "cannot reach a.test:443"),
        ("--limit-rate 100k https://a.test/hello", "is refused"),
    ] {
        let ran = net.confined(format!("{upload} {request}")).run();
        ran.ok().stdout_has(reason).stdout_has("version 2");
    }
}

#[test]
fn a_server_under_an_extra_authority_is_trusted_and_a_missing_file_is_named() {
    let net = Internet::new();
    let fetch = |file: &str| {
        let terminate = json!({"extraCaCertPaths": [net.far.join(file)]});
        net.network(json!({"allowedDomains": ["a.test"], "tlsTerminate": terminate}));
        net.confined("curl -s https://a.test:444/hello").run()
    };
    fetch("stranger.pem").prints("hello\n");
    fetch("missing.pem")
        .stdout_has("invalid peer certificate")
        .stderr_has("missing.pem is not trusted");
}
