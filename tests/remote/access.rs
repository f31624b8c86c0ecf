//! Who may call the server, and what stops it.

use std::io::Write;

use tungstenite::Message;

use super::*;

const HOST: &str = "Host: localhost";

#[test]
fn every_route_but_the_page_answers_401_without_the_token_and_no_token_is_logged() {
    let (world, model) = (World::new(), Model::start([]));
    let server = Served::start(&world, &model, &[]);
    let (id, token) = (server.begin(json!({})), server.token.clone());
    for route in [
        "GET /sessions".to_owned(),
        "POST /sessions".to_owned(),
        "POST /".to_owned(),
        "GET /nothing".to_owned(),
        format!("GET /sessions?token={token}"),
        format!("GET /{token}"),
        format!("GET /sessions/{id}"),
        format!("DELETE /sessions/{id}"),
        format!("GET /sessions/{id}/ws"),
        format!("GET /sessions/{id}/draft"),
        format!("POST /sessions/{id}/draft/apply"),
    ] {
        assert_eq!(server.raw(&route, &[HOST], "").0, 401, "{route}");
        assert_eq!(
            server.call_with(&token[1..], &route, Value::Null).0,
            401,
            "{route}"
        );
    }
    assert_eq!(
        server.call("GET /sessions", Value::Null).1["sessions"][0]["id"],
        id
    );
    let (status, page) = server.raw("GET /", &[HOST], "");
    assert_eq!(status, 200);
    assert!(page.contains("content-security-policy: default-src 'none'; script-src 'self';"));

    assert!(!server.said.contains(&token));
    server.stop();
    let log = logged(&world);
    assert!(log.contains("a request needs the server's token") && !log.contains(&token[1..]));
}

#[test]
fn another_site_or_a_rebound_name_is_refused_even_with_the_token() {
    let (world, model) = (World::new(), Model::start([]));
    let server = Served::start(&world, &model, &[]);
    let bearer = format!("Authorization: Bearer {}", server.token);
    for (headers, status) in [
        (
            &["Host: LocalHost:1", "Origin: http://localhost:1"][..],
            200,
        ),
        (&["Host: [::1]:1"], 200),
        (&["Host: rebound.example"], 403),
        (&["Host: localhost.example"], 403),
        (&["Host: rebound.example@localhost"], 403),
        (&["Host: localhost:1", "Origin: http://localhost:2"], 403),
        (&["Host: localhost", "Origin: http://other.example"], 403),
        (&["Host: localhost", "Origin: null"], 403),
        (&[], 403),
    ] {
        for route in ["GET /sessions", "GET /"] {
            let all = [headers, &[&bearer]].concat();
            assert_eq!(server.raw(route, &all, "").0, status, "{headers:?}");
        }
    }
}

#[test]
fn the_view_token_watches_and_does_nothing_else_and_an_answer_is_logged_with_its_sender() {
    let (world, model) = (
        World::new(),
        Model::start([write("new", "x"), Reply::text("Done.")]),
    );
    let server = Served::start(&world, &model, &[]);
    let id = server.begin(json!({"prompt": "go"}));
    let mut viewer = server.join_with(&server.view_token, &id, 0);
    let question = viewer.until("control_request");
    viewer.answer(&question, json!({"behavior": "allow"}));
    viewer.until("refused");
    viewer.say("more");
    viewer.until("refused");
    assert_eq!(
        viewer.request(json!({"subtype": "interrupt"}))["subtype"],
        "error"
    );
    assert_eq!(
        viewer.request(json!({"subtype": "initialize"}))["subtype"],
        "success"
    );
    for route in [
        "POST /sessions".into(),
        format!("DELETE /sessions/{id}"),
        format!("GET /sessions/{id}/draft"),
    ] {
        assert_eq!(
            server.call_with(&server.view_token, &route, Value::Null).0,
            403,
            "{route}"
        );
    }
    assert!(!world.exists("new"));

    let mut driver = server.join(&id, 0);
    let hooks = json!({"subtype": "initialize", "hooks": {"PreToolUse": []}});
    assert_eq!(
        driver.request(hooks)["subtype"],
        "error",
        "a hook is never dropped in silence"
    );
    driver.answer(
        &question,
        json!({"behavior": "allow", "cordon": {"via": "somebody else"}}),
    );
    viewer.finish_turn();
    assert_eq!(world.read("new"), "x");
    let sender = format!(
        "the server's token, from {}",
        driver.stream.get_ref().local_addr().unwrap()
    );
    server.stop();
    let is_theirs = |event: &Value| {
        event["approver"]
            .as_str()
            .is_some_and(|who| who.contains(&sender))
    };
    assert!(world.events().iter().any(is_theirs), "{}", logged(&world));
    assert!(!logged(&world).contains("somebody else"));
}

#[test]
fn a_malformed_oversized_or_flooding_client_harms_only_itself() {
    let (world, model) = (World::new(), Model::start([Reply::text("Done.")]));
    let server = Served::start(&world, &model, &[]);
    let id = server.begin(json!({}));
    let mut half = server.connect();
    half.write_all(b"GET /sess").unwrap();
    assert_eq!(
        server
            .raw("GET /", &[HOST, &format!("X: {}", "x".repeat(20_000))], "")
            .0,
        431
    );
    assert_eq!(
        server
            .call("POST /sessions", json!({"prompt": "x".repeat(1 << 20)}))
            .0,
        413
    );
    assert_eq!(server.call("POST /sessions", json!({"flags": []})).0, 400);
    assert_eq!(
        server
            .call("POST /sessions", json!({"workspace": world.home}))
            .0,
        403
    );

    let mut client = server.join(&id, 0);
    for line in [
        "{",
        "[]",
        r#"{"type":"user","message":7}"#,
        &"[".repeat(1000),
    ] {
        client.stream.send(Message::text(line)).unwrap();
        client.until("refused");
    }
    let mut flooding = server.join(&id, 0);
    flooding
        .stream
        .send(Message::text("{\"type\":\"keep_alive\"}\n".repeat(100_000)))
        .unwrap();
    assert_eq!(flooding.closed(), Some(1008));
    // The head of a frame of 9 MiB.
    let mut long = server.join(&id, 0);
    long.stream
        .get_mut()
        .write_all(&[0x81, 0xff, 0, 0, 0, 0, 0, 0x90, 0, 0, 1, 2, 3, 4])
        .unwrap();
    assert_eq!(long.closed(), Some(1009));

    client.say("go");
    assert_eq!(client.finish_turn()["result"], "Done.");
}

#[test]
fn a_start_that_would_be_unsafe_or_senseless_is_refused_with_the_remedy() {
    let world = World::with_private_network();
    for (flags, remedy) in [
        (
            &["--listen", "0.0.0.0:0"][..],
            "add --tls-cert and --tls-key",
        ),
        (&["--listen", "localhost"], "write it as 127.0.0.1:7433"),
        (&["--workspace", "missing"], "is not a folder"),
        (&["--continue"], "is for a single session"),
        (&["hello"], "take no prompt"),
    ] {
        world
            .cordon(["agent", "--server"])
            .args(flags)
            .run()
            .exits(125)
            .stderr_has(remedy);
    }
}

#[test]
fn an_admin_locks_the_server_off_and_one_that_runs_stops() {
    let (world, model) = (World::new(), Model::start([]));
    let managed = world.managed("/etc/cordon/policy.toml", "");
    world.user_policy("cordon.disableServer = false\n");
    let server = Served::start(&world, &model, &[]);
    std::fs::write(managed, "cordon.disableServer = true\n").unwrap();
    let rule = "/etc/cordon/policy.toml:1: cordon.disableServer switches the server off";
    server.running.wait().exits(125).stdout_has(rule);
    let again = world.cordon(["agent", "--server", "--listen", "0"]);
    again
        .args(["--settings", r#"{"cordon": {"disableServer": false}}"#])
        .run()
        .exits(125)
        .stderr_has(rule);
    assert!(logged(&world).contains("cordon.disableServer"));
}

#[test]
fn the_process_that_reads_the_network_is_given_no_key() {
    let (world, model) = (World::new(), Model::start([]));
    let (agent, seen) = (world.agent_binary(), world.root.join("seen"));
    std::fs::rename(&agent, world.bin.join("real")).unwrap();
    world.write(&seen, "");
    let (real, note) = (world.bin.join("real"), seen.display());
    world.write_executable(
        &agent,
        format!(
            "#!/bin/sh\n{{ echo \"$@\"; env; }} >{note}\nexec {} \"$@\"\n",
            real.display()
        ),
    );
    Served::start(&world, &model, &[]).stop();
    let seen = world.read(seen);
    assert!(
        seen.contains("--agent-remote") && !seen.contains(support::model::KEY),
        "{seen}"
    );
}
