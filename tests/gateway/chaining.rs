//! The operator's own proxies.

use serde_json::json;

use crate::internet::Internet;

/// `outside.example` has no address here, as is usual behind a company's proxy.
const FETCH: &str = "for options in '' -p '-x socks5h'${ALL_PROXY#http} --noproxy=outside.example; do for scheme in http https; do
    curl -fsS ${options/=/ } $scheme://outside.example/hello; done; done";

#[test]
fn every_path_is_filtered_first_and_then_chained_with_the_login() {
    let net = Internet::new();
    for (proxy, seen) in [
        (
            "http://me:p%40ss@192.0.2.7:3128",
            "proxy CONNECT outside.example:443",
        ),
        (
            "socks5h://me:p%40ss@192.0.2.7:1080",
            "socks outside.example:443",
        ),
    ] {
        let fetch = || {
            net.confined(format!("{FETCH}; env"))
                .env("https_proxy", proxy)
                .env("HTTP_PROXY", proxy)
                .run()
        };
        net.allow(&["a.test"]);
        assert!(!fetch().stdout.contains("hello"));
        assert_eq!(net.seen(), "");
        net.allow(&["outside.example"]);
        let output = fetch().stdout_has(&"hello\n".repeat(8));
        assert!(!output.stdout.contains("p%40ss"));
        assert_eq!(net.seen().matches(seen).count(), 4);
    }
    assert!(!json!(net.events()).to_string().contains("ss@"));
}

#[test]
fn no_proxy_goes_direct() {
    let net = Internet::new();
    let fetch = net
        .allow(&["*.test"])
        .confined("curl -fs https://a.test/hello https://b.test/hello");
    fetch
        .env("HTTPS_PROXY", "192.0.2.7:3129")
        .env("NO_PROXY", "x.test, .a.test")
        .run()
        .prints("hello\nhello\n");
    let seen = net.seen();
    assert!(seen.contains("CONNECT b.test") && !seen.contains("CONNECT a.test"));
}

#[test]
fn a_proxy_that_refuses_or_is_misnamed_is_reported_and_never_passed_by() {
    let net = Internet::new();
    net.allow(&["a.test"]);
    for (proxy, said) in [
        ("http://me:wrong@192.0.2.7:3128", "answered"),
        (
            "socks5://me:wrong@192.0.2.7:1080",
            "refused the user name or password",
        ),
        ("http://192.0.2.7:4000", "the upstream proxy 192.0.2.7:4000"),
        ("gopher://192.0.2.7", "must start with"),
    ] {
        for options in ["", "-p"] {
            let fetch = net.confined(format!("curl -si {options} http://a.test/hello"));
            let output = fetch
                .env("ALL_PROXY", proxy)
                .run()
                .stdout_has("502")
                .stdout_has(said);
            assert!(!output.stdout.contains("wrong"));
        }
    }
    assert!(!net.seen().contains("GET a.test"));
}

#[test]
fn a_name_that_leads_to_this_machine_is_not_handed_to_the_proxy() {
    let net = Internet::new();
    let fetch = net
        .allow(&["*.test"])
        .confined("curl -s http://a.test/hello http://own.test/hello");
    fetch
        .env("HTTP_PROXY", "192.0.2.7:3129")
        .run()
        .stdout_has("hello\n")
        .stdout_has("own addresses");
    assert_eq!(net.seen().matches("proxy GET").count(), 1);
}

#[test]
fn settings_name_a_proxy_by_port_or_by_url() {
    let net = Internet::new();
    let forward = |from, to| {
        let socat = net
            .unconfined(format!("exec socat -d -d {from} {to} 2>&1"))
            .spawn();
        socat.wait_for("listening");
        socat
    };
    let _http = forward("TCP-LISTEN:5001,bind=127.0.0.1,fork", "TCP:192.0.2.7:3129");
    let _socks = forward("TCP-LISTEN:5002,bind=127.0.0.1,fork", "TCP:192.0.2.7:1080");
    for (mut network, by_socks) in [
        (json!({"httpProxyPort": 5001, "socksProxyPort": 5002}), 4),
        (json!({"httpProxyPort": 5001}), 0),
        (json!({"socksProxyPort": 5002}), 8),
        (
            json!({"parentProxy": {"http": "http://192.0.2.7:3129"}, "tlsTerminate": {}}),
            0,
        ),
    ] {
        network["allowedDomains"] = json!(["outside.example"]);
        net.network(network)
            .confined(FETCH)
            .run()
            .prints(&"hello\n".repeat(8));
        let seen = net.seen();
        assert_eq!(
            (
                seen.matches("socks ").count(),
                seen.matches("proxy ").count()
            ),
            (by_socks, 8 - by_socks)
        );
    }
}

#[test]
fn plain_http_gets_past_a_proxy_that_tunnels_to_port_443_alone() {
    let net = Internet::new();
    net.allow(&["outside.example"]);
    let run = |script: &str| {
        net.confined(script)
            .env("HTTP_PROXY", "192.0.2.7:3130")
            .run()
    };
    run(FETCH).prints(&"hello\n".repeat(8));
    assert_eq!(
        net.seen()
            .matches("proxy GET http://outside.example/hello")
            .count(),
        4
    );
    run("node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)' http://outside.example:8080/hello")
        .prints("hello\n\n");
    run("curl -si -p https://outside.example:8443/").stdout_has("it answered HTTP/1.1 403");
    run("curl -s --noproxy '*' -H 'Host: a.test' http://outside.example/hello")
        .stdout_has("the Host header");
    assert!(!net.seen().contains("a.test"));
}

#[test]
fn a_proxy_is_spoken_to_over_tls_and_must_prove_its_name() {
    let net = Internet::new();
    net.allow(&["outside.example"]);
    let run = |script: &str, proxy: &str| net.confined(script).env("ALL_PROXY", proxy).run();
    let proxy = "https://me:p%40ss@a.test:3131";
    run(FETCH, proxy).prints(&"hello\n".repeat(8));
    run(
        "curl -s -T $BLOCK https://outside.example/body | cmp - $BLOCK",
        proxy,
    )
    .ok();
    assert_eq!(net.seen().matches("proxy ").count(), 9);
    run(
        "curl -s http://outside.example/hello",
        "https://a.test:3132",
    )
    .stdout_has("invalid peer certificate");
    assert!(!net.seen().contains("proxy "));
}

#[test]
fn other_protocols_take_the_socks_proxy_and_the_web_takes_its_own() {
    let net = Internet::new();
    let script = "curl -s --noproxy '*' https://a.test/hello; socat - TCP:a.test:25 < /dev/null";
    net.allow(&["a.test"])
        .confined(script)
        .env("HTTPS_PROXY", "192.0.2.7:3129")
        .env("ALL_PROXY", "socks5h://192.0.2.7:1080")
        .run()
        .prints("hello\n220 ready\n");
    let seen = net.seen();
    assert!(
        seen.contains("proxy CONNECT a.test:443") && seen.contains("socks a.test:25"),
        "{seen}"
    );
}
