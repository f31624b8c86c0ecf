//! How many sessions and connections a server holds.

use std::io::{Read, Write};

use super::support::wait_until;
use super::*;

#[test]
fn the_101st_session_is_refused_until_one_has_ended() {
    let (world, model) = (World::new(), Model::start([]));
    let id = |number: u32| format!("6f1e0c52-0000-4000-8000-{number:012}");
    for id in (0..100).map(id) {
        let header = json!({"v": 1, "id": id, "workspace": world.project, "created": ""});
        let folder = world.state.join("cordon/server/sessions").join(id);
        world.write(folder.join("session.json"), header.to_string());
    }
    let server = Served::start(&world, &model, &[]);
    let (status, body) = server.call("POST /sessions", json!({}));
    assert_eq!(status, 429, "{body}");
    server.call(&format!("DELETE /sessions/{}", id(0)), Value::Null);
    server.begin(json!({}));
}

#[test]
fn the_65th_driver_is_refused_until_one_has_left_and_viewers_are_counted_apart() {
    let (world, model) = (World::new(), Model::start([]));
    let server = Served::start(&world, &model, &[]);
    let id = server.begin(json!({}));
    let mut drivers = Vec::from_iter((0..64).map(|_| server.join(&id, 0)));
    let one_more = || {
        let (mut stream, mut status) = (server.connect(), [0; 12]);
        let head = format!(
            "GET /sessions/{id}/ws HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\
             Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
             Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
            server.token
        );
        stream.write_all(head.as_bytes()).unwrap();
        stream.read_exact(&mut status).unwrap();
        status
    };
    assert_eq!(&one_more(), b"HTTP/1.1 429");
    server.join_with(&server.view_token, &id, 0).until("hello");
    drivers.pop();
    wait_until("a place is free", || &one_more() == b"HTTP/1.1 101");
}

#[test]
fn the_513th_caller_closes_the_oldest_and_no_other() {
    let (world, model) = (World::new(), Model::start([]));
    let server = Served::start(&world, &model, &[]);
    let mut callers = Vec::from_iter((0..513).map(|_| server.connect()));
    assert_eq!(callers[0].read(&mut [0]).unwrap(), 0);
    let (request, mut status) = (b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", [0; 12]);
    callers[1].write_all(request).unwrap();
    callers[1].read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
}
