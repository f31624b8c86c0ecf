//! From a new project to a passing build: `cordon init`, questions at the terminal, and advice.

#[path = "../support/mod.rs"]
mod support;

mod advice;
mod ask;
mod init;
mod remedies;

use std::net::TcpListener;

use serde_json::Value;
use support::World;
use support::web::{Server, respond};

const MANAGED: &str = "/etc/claude-code/managed-settings.json";

/// A world in which `one.test` and `two.test` answer on port 8080, and the host on port 5433.
fn connected_world() -> (World, [Server; 2]) {
    let world = World::with_private_network();
    let hosts = "127.0.0.1 localhost\n192.0.2.7 one.test two.test\n";
    world.managed("/etc/hosts", hosts);
    let serve = |listener: TcpListener, text: &'static str| {
        Server::on(listener, move |_, out| respond(out, 200, &[], text))
    };
    let servers = [
        serve(world.listen_elsewhere("192.0.2.7", 8080), "<remote>"),
        serve(world.listen("127.0.0.1", 5433), "<local>"),
    ];
    (world, servers)
}

#[track_caller]
fn may_reach(world: &World, host: &str) -> bool {
    let why = world.cordon(["policy", "why", "--json", "net", host]);
    why.run().ok().json()["decision"] == "allow"
}

#[track_caller]
fn project_file(world: &World) -> Value {
    let text = world.read(".cordon.toml");
    toml::from_str(text.trim_start_matches('\u{feff}')).unwrap()
}
