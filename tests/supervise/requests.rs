//! The supervisor's own HTTP requests, here a hook's: their route, and their connections.

use std::io::Write;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use crate::session::{Client, Session, assert_has};
use crate::support::web::{Request, Server, respond};
use crate::support::{World, wait_until};

/// Notes each connection's opening, requests and end. The request for the command `close` has its
/// connection closed without notice, and the one for `hang` gets no answer.
fn hook_server() -> (String, impl Fn() -> String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let authority = listener.local_addr().unwrap().to_string();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let notes = Arc::clone(&seen);
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let notes = Arc::clone(&notes);
            let note = move |what: &str| notes.lock().unwrap().push(what.to_owned());
            thread::spawn(move || {
                note("open");
                while let Some(request) = Request::read(&stream) {
                    let command = request.body["tool_input"]["command"].as_str().unwrap();
                    note(command);
                    if command != "hang" {
                        let response = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}";
                        stream.write_all(response).unwrap();
                    }
                    if command == "close" {
                        break;
                    }
                }
                drop(stream);
                note("end");
            });
        }
    });
    (authority, move || seen.lock().unwrap().join(" "))
}

fn set_hook(world: &World, authority: &str, list: &str) {
    let hook = json!({"type": "http", "url": format!("http://{authority}/")});
    world.user_settings(json!({
        "hooks": {"PreToolUse": [{"hooks": [hook]}]},
        "sandbox": {"network": {list: [authority]}},
    }));
}

fn hook(client: &mut Client, command: &str) -> u64 {
    let input = json!({"tool_name": "Bash", "tool_input": {"command": command}});
    client.send("hooks.run", json!({"event": "PreToolUse", "input": input}))
}

fn error_of(client: &mut Client, command: &str) -> Value {
    let id = hook(client, command);
    client.result(id)["hooks"][0]["error"].take()
}

#[test]
fn requests_share_a_connection_and_one_that_the_server_closed_is_replaced() {
    let (world, (authority, seen)) = (World::new(), hook_server());
    set_hook(&world, &authority, "allowedDomains");
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    for command in ["a", "b", "close"] {
        assert_eq!(error_of(&mut client, command), Value::Null);
    }
    wait_until("the server has closed", || seen().ends_with("end"));
    assert_eq!(error_of(&mut client, "c"), Value::Null);
    assert_eq!(seen(), "open a b close end open c");
}

#[test]
fn a_new_deny_closes_idle_and_busy_connections_and_nothing_more_is_sent() {
    let (world, (authority, seen)) = (World::new(), hook_server());
    set_hook(&world, &authority, "allowedDomains");
    let session = Session::start(&world, &[]);
    let mut client = session.client();
    let busy = hook(&mut client, "hang");
    wait_until("the request has come", || seen() == "open hang");
    assert_eq!(error_of(&mut client, "a"), Value::Null);

    set_hook(&world, &authority, "deniedDomains");
    assert_has(&error_of(&mut client, "b"), "is refused");
    assert_has(
        &client.result(busy)["hooks"][0]["error"],
        "no longer allowed",
    );
    wait_until("both have closed", || seen() == "open hang open a end end");
}

#[test]
fn a_plain_request_goes_to_the_companys_proxy_as_it_is_and_not_in_a_tunnel() {
    let world = World::with_private_network();
    let _proxy = Server::on(world.listen("127.0.0.1", 3128), |request, out| {
        let reason = format!("{} {}", request.method, request.path);
        let reply = json!({"decision": "block", "reason": reason});
        respond(out, 200, &[], reply.to_string());
    });
    set_hook(&world, "192.0.2.7:8080", "allowedDomains");
    let serve = world.cordon(["serve"]).env("HTTP_PROXY", "127.0.0.1:3128");
    let session = Session::of(&world, serve);
    let mut client = session.client();
    let id = hook(&mut client, "a");
    assert_eq!(client.result(id)["reason"], "POST http://192.0.2.7:8080/");
}
