//! Which hosts, ports and addresses are reached, and what a refusal says.

use serde_json::json;

use crate::internet::Internet;

const CURLS: [&str; 4] = [
    "curl -fsS",
    "curl -fsS -p",
    "curl -fsS -x socks5h${ALL_PROXY#http}",
    "curl -fsS --noproxy '*'",
];

#[track_caller]
fn assert_reached(net: &Internet, url: &str) {
    let script = CURLS.map(|curl| format!("{curl} '{url}/hello'")).join("; ");
    net.confined(script)
        .run()
        .prints(&"hello\n".repeat(CURLS.len()));
    net.seen();
}

#[track_caller]
fn assert_refused(net: &Internet, url: &str) {
    let count = || -> u64 {
        net.refusals()
            .iter()
            .map(|event| event["count"].as_u64().unwrap_or(1))
            .sum()
    };
    let before = count();
    let script = CURLS
        .map(|curl| format!("! {curl} '{url}/hello'"))
        .join(" && ");
    net.confined(script).run().ok().prints("");
    assert!(!net.seen().contains("connection"));
    assert_eq!(
        count() - before,
        CURLS.len() as u64,
        "{:#?}",
        net.refusals()
    );
}

#[test]
fn with_no_allow_there_is_no_network_and_no_dns_query() {
    let net = Internet::new();
    net.sh("curl -fsS http://a.test/hello").prints("hello\n");
    assert!(net.seen().contains("dns a.test"));
    let script = CURLS.map(|curl| format!("{curl} http://a.test/hello; {curl} 192.0.2.7/hello"));
    net.confined(script.join("; ")).run().fails().prints("");
    assert_eq!(net.seen(), "");
}

#[test]
fn udp_never_leaves_even_for_an_allowed_address() {
    let net = Internet::new();
    let script = r"import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.sendto(b'id\1\0\0\1' + bytes(6) + b'\1x\4test\0\0\1\0\1', ('192.0.2.7', 53)); s.recv(99)";
    net.command("python3").args(["-c", script]).run().ok();
    assert_eq!(net.seen(), "dns x.test\n");
    net.allow(&["*"])
        .python(script)
        .run()
        .fails()
        .stderr_has("unreachable");
    assert_eq!(net.seen(), "");
}

#[test]
fn a_wildcard_covers_subdomains_and_a_deny_beats_it() {
    let net = Internet::new();
    net.network(json!({"allowedDomains": ["*.A.Test."], "deniedDomains": ["no.a.test"]}));
    assert_reached(&net, "http://X.y.a.test");
    assert_refused(&net, "http://a.test");
    assert_refused(&net, "http://NO.a.test.");
}

#[test]
fn a_rule_with_a_port_opens_that_port_alone() {
    let net = Internet::new();
    net.allow(&["a.test:443"]);
    assert_reached(&net, "https://a.test");
    assert_refused(&net, "http://a.test");
}

#[test]
fn addresses_are_allowed_by_literal_and_by_range_and_not_by_name() {
    let net = Internet::new();
    assert_refused(net.allow(&["a.test"]), "http://192.0.2.7");
    assert_reached(net.allow(&["192.0.2.0/24"]), "https://192.0.2.7");
    assert_refused(&net, "http://a.test");
    assert_refused(&net, "http://[2001:db8::7]");
    assert_reached(net.allow(&["[2001:db8::7]:80"]), "http://[2001:db8::7]");
}

#[test]
fn a_name_that_leads_to_this_machine_or_its_link_needs_a_literal_grant() {
    let net = Internet::new();
    for (name, address) in [("loopback.test", "127.0.0.1"), ("own.test", "192.0.2.1")] {
        let served = crate::ports::serve_hello(net.listen(address, 8080));
        assert_refused(
            net.allow(&["*", "0.0.0.0/0"]),
            &format!("http://{name}:8080"),
        );
        assert_eq!(served(), 0);
        let remedy = &net.event("network", name)["remedy"];
        assert!(
            remedy
                .as_str()
                .unwrap()
                .contains(&format!("{address}:8080")),
            "{remedy}"
        );
        assert_reached(
            net.allow(&[name, &format!("{address}:8080")]),
            &format!("http://{name}:8080"),
        );
    }
    assert_refused(net.allow(&["*"]), "http://link.test");
    assert_reached(net.allow(&["link.test", "169.254.7.7"]), "http://link.test");
}

#[test]
fn a_denied_range_holds_for_the_names_that_resolve_into_it() {
    let net = Internet::new();
    assert_reached(net.allow(&["a.test"]), "http://a.test");
    for key in ["deniedDomains", "deniedResolvedAddresses"] {
        net.network(json!({"allowedDomains": ["a.test"], key: ["192.0.2.0/24"]}));
        assert_refused(&net, "http://a.test");
    }
}

#[test]
fn a_refusal_tells_the_client_the_rule_and_the_remedy() {
    let net = Internet::new();
    net.confined("curl -si http://a.test/")
        .run()
        .stdout_has("403")
        .stdout_has("x-cordon-remedy: --allow-domain a.test");
    let urlopen = "import urllib.request\ntry: urllib.request.urlopen('https://a.test')\nexcept OSError as e: print(e)";
    net.python(urlopen)
        .run()
        .stdout_has("--allow-domain a.test");
    net.confined_with(
        &["--allow-domain", "a.test"],
        "curl -s https://a.test/hello",
    )
    .run()
    .prints("hello\n");

    let file = net.user_settings(
        r#"{"sandbox": {"network": {"deniedDomainReasons": {"b.test": "use the\r\nmirror"},
            "deniedDomains": ["b.test"]}}}"#,
    );
    let source = format!("{}:2", file.display());
    let said = format!(r"sandbox.network.deniedDomains: b.test ({source}): use the\r\nmirror");
    net.confined("curl -s http://b.test/")
        .run()
        .stdout_has(&said);
    let event = net.event("network", "b.test");
    assert_eq!(
        (&event["source"], &event["port"]),
        (&json!(source), &json!(80))
    );
    assert!(event["process"] == "curl" && event["pid"].is_u64());
}

#[test]
fn webfetch_rules_and_the_managed_lock_reach_the_gateway() {
    let net = Internet::new();
    net.user_settings(json!({"permissions": {"allow": ["WebFetch(domain:*.test)"], "ask": ["WebFetch(domain:b.test)"]}}));
    assert_reached(&net, "http://a.test");
    assert_refused(&net, "http://b.test");
    let lock = "[sandbox.network]\nallowManagedDomainsOnly = true\nallowedDomains = ['c.test']";
    net.managed("/etc/cordon/policy.toml", lock);
    assert_reached(&net, "http://c.test");
    assert_refused(&net, "http://a.test");
    net.confined("curl -s http://a.test/")
        .run()
        .stdout_has("an administrator must add");
}

#[test]
fn a_project_cannot_allow_a_host_or_choose_a_proxy() {
    let net = Internet::new();
    net.allow(&["b.test"]);
    let network =
        json!({"allowedDomains": ["a.test"], "parentProxy": {"http": "http://192.0.2.7:3129"}});
    net.project_settings(json!({"sandbox": {"network": network}}));
    assert_refused(&net, "http://a.test");
    net.confined("curl -fs http://b.test/hello").run().ok();
    assert!(!net.seen().contains("proxy"));
}

/// Sends a hello in records of 20 bytes, the first of them byte by byte. Prints how it ends.
const FRAGMENTED_HELLO: &str = r#"
import ssl, sys, time
for way in WAYS:
    context, out = ssl.create_default_context(), ssl.MemoryBIO()
    context.set_alpn_protocols([c * 200 for c in "abcdefghij"] + ["http/1.1"])
    try: context.wrap_bio(ssl.MemoryBIO(), out, server_hostname=sys.argv[1]).do_handshake()
    except ssl.SSLWantReadError: hello = out.read()[5:]
    parts = [hello[at:at + 20] for at in range(0, len(hello), 20)]
    records = [b"\x16\3\1\0" + bytes([len(part)]) + part for part in parts]
    stream = reach(way, "a.test", 443)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for piece in [bytes([byte]) for byte in records[0]] + records[1:]:
        stream.sendall(piece); time.sleep(0.001)
    print({22: "handshake", 21: "alert"}[stream.recv(1)[0]])
"#;

#[test]
fn the_tls_server_name_must_be_allowed_however_the_hello_is_cut() {
    let net = Internet::new();
    let hello_for = |name| net.python(FRAGMENTED_HELLO).arg(name).run();
    for network in [json!({}), json!({"tlsTerminate": {}})] {
        let with = |key: &str, value| {
            let mut network = network.clone();
            network["allowedDomains"] = json!(["a.test", "b.test"]);
            network[key] = value;
            net.network(network);
        };
        with("requireHostMatch", json!(false));
        hello_for("b.test").prints(&"handshake\n".repeat(3));
        assert!(net.seen().contains("hello b.test"));
        hello_for("c.test").prints(&"alert\n".repeat(3));
        with("requireHostMatch", json!(true));
        hello_for("b.test").prints(&"alert\n".repeat(3));
        assert!(!net.seen().contains("hello"));
    }
    assert_eq!(net.event("network", "c.test")["decision"], "deny");
}

#[test]
fn a_plain_request_goes_where_its_url_says_and_each_is_judged() {
    let net = Internet::new();
    let script = "curl -s -H 'Host: b.test' -H 'Proxy-Authorization: x' -H 'Connection: x-hop' -H 'X-Hop: 1' \
        http://a.test/headers http://b.test/hello";
    let output = net.allow(&["a.test"]).confined(script).run();
    let output = output
        .stdout_has(r#""host":"a.test""#)
        .stdout_has("b.test:80 is refused");
    assert!(!output.stdout.contains("proxy-") && !output.stdout.contains("x-hop"));
    assert!(!net.seen().contains("b.test"));
}

#[test]
fn a_setting_that_cannot_be_enforced_stops_the_start() {
    let net = Internet::new();
    for (network, said) in [
        (json!({"denyWrite": ["a.test"]}), "tlsTerminate"),
        (json!({"allowRead": ["a.test"]}), "tlsTerminate"),
        (
            json!({"stripResponseHeaders": ["set-cookie"]}),
            "tlsTerminate",
        ),
        (
            json!({"mitmProxy": {"socketPath": "/x", "domains": ["a.test"]}}),
            "cannot enforce",
        ),
        (json!({"deniedDomains": ["a b"]}), "cannot contain"),
        (
            json!({"deniedResolvedAddresses": ["a.test"]}),
            "an address or a range",
        ),
        (
            json!({"deny": [{"domian": "a.test"}]}),
            "did you mean \"domain\"",
        ),
        (
            json!({"tlsTerminate": {"excludeDomains": [1]}}),
            "a list of strings",
        ),
        (
            json!({"tlsTerminate": {}, "denyRead": ["a.test/x?y=1"]}),
            "no query",
        ),
    ] {
        let output = net.network(network).confined("echo ran").run();
        output
            .exits(125)
            .prints("")
            .stderr_has("settings.json:1:")
            .stderr_has(said);
    }
}

#[test]
fn srv_and_txt_records_come_for_allowed_names_and_no_query_leaves_for_others() {
    let net = Internet::new();
    net.network(json!({
        "allowedDomains": ["a.test:80", "long.test"],
        "deniedDomains": ["_no._tcp.a.test"],
    }));
    let ask = |questions: &[&str]| {
        let script = "(async () => { for (const question of process.argv.slice(1)) {
            const found = await dns.promises.resolve(...question.split(' ')).catch(() => []);
            console.log(found.map(r => r.port ? `${r.name}:${r.port}` : r.join('')).join());
        } })()";
        net.cordon(["run", "node", "-e", script])
            .args(questions)
            .run()
    };
    ask(&["a.test TXT", "_http._tcp.a.test SRV", "long.test TXT"])
        .prints(&format!("some text\nb.test:80\n{}\n", "x".repeat(1000)));
    assert!(net.seen().contains("dns _http._tcp.a.test"));
    let refused = [
        "b.test TXT",
        "x.a.test TXT",
        "_http._tcp.a.test TXT",
        "_http._tcp.b.test SRV",
        "_no._tcp.a.test SRV",
        "_longer-than-any-service._tcp.a.test SRV",
        "a.test MX",
    ];
    ask(&refused).prints(&"\n".repeat(refused.len()));
    assert_eq!(net.seen(), "");
}
