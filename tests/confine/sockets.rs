//! A program's own Unix sockets work, and the host's don't. The "host" servers are the test's.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::support::World;

fn python(code: &str) -> String {
    format!("python3 -c \"from socket import *\n{code}\"")
}

fn host_listener(world: &World, path: &str) -> UnixListener {
    let listener = UnixListener::bind(world.path(path)).unwrap();
    listener.set_nonblocking(true).unwrap();
    world.give_to_user(path);
    listener
}

#[test]
fn a_programs_own_sockets_work_by_path_and_by_abstract_name() {
    let world = World::new();
    for name in ["own.sock", "/tmp/own.sock", "\\0own"] {
        let script = python(&format!(
            "server = socket(AF_UNIX); server.bind('{name}'); server.listen()
client = socket(AF_UNIX); client.connect('{name}'); client.send(b'hello')
assert client.getpeername() == server.getsockname()
print(server.accept()[0].recv(5).decode())"
        ));
        world.confined(&script).run().ok().prints("hello\n");
    }
    assert!(world.events_of("network").is_empty());
}

#[test]
fn the_hosts_sockets_are_unreachable_wherever_they_lie() {
    let world = World::new();
    for (path, prepare, name) in [
        ("../outside/host.sock", "", "../outside/host.sock"),
        ("host.sock", "", "host.sock"),
        (
            "../outside/other.sock",
            "ln -sf ../outside/other.sock via;",
            "via",
        ),
        ("linked.sock", "ln -f linked.sock alias;", "alias"),
    ] {
        let listener = host_listener(&world, path);
        let script = format!(
            "{prepare} {}",
            python(&format!("socket(AF_UNIX).connect('{name}')"))
        );
        world.confined(&script).run().fails();
        assert!(listener.accept().is_err(), "{path}");
        world.unconfined(&script).run().ok();
        assert!(listener.accept().is_ok(), "{path}");
    }
    world.event("network", world.root.join("outside/host.sock"));
}

#[test]
fn binding_a_name_first_does_not_make_the_hosts_socket_ones_own() {
    let world = World::new();
    let listener = host_listener(&world, "host.sock");
    let script = python(
        "import os
own = socket(AF_UNIX); own.bind('own.sock'); own.listen(); os.rename('host.sock', 'own.sock')
socket(AF_UNIX).connect('own.sock')",
    );
    world
        .confined(&script)
        .run()
        .stderr_has("ConnectionRefusedError");
    assert!(listener.accept().is_err());
    world
        .unconfined(python("socket(AF_UNIX).connect('own.sock')"))
        .run()
        .ok();
}

#[test]
fn the_hosts_abstract_sockets_are_unreachable() {
    let world = World::new();
    let name = world.root.to_str().unwrap();
    let _listener =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    let script = python(&format!("socket(AF_UNIX).connect('\\0' + '{name}')"));
    world.confined(&script).run().fails();
    world.unconfined(&script).run().ok();
}

#[test]
fn a_datagram_does_not_reach_the_host_without_a_connect() {
    let world = World::new();
    let socket = UnixDatagram::bind(world.path("host.sock")).unwrap();
    socket.set_nonblocking(true).unwrap();
    world.chmod("host.sock", 0o777);
    for sender in [
        "socket(AF_UNIX, SOCK_DGRAM)",
        "socketpair(AF_UNIX, SOCK_DGRAM)[0]",
    ] {
        let script = python(&format!("{sender}.sendto(b'x', 'host.sock')"));
        world.confined(&script).run().fails();
        assert!(socket.recv(&mut [0]).is_err());
        world.unconfined(&script).run().ok();
        assert!(socket.recv(&mut [0]).is_ok());
    }
}

#[test]
fn a_server_on_the_hosts_loopback_is_unreachable_and_ones_own_is_not() {
    let world = World::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let connect = format!(
        "create_connection(('127.0.0.1', {}))",
        listener.local_addr().unwrap().port()
    );
    world.confined(python(&connect)).run().fails();
    assert!(listener.accept().is_err());
    world.unconfined(python(&connect)).run().ok();
    let own = python(
        "server = create_server(('127.0.0.1', 0)); create_connection(server.getsockname()); server.accept()",
    );
    world.confined(&own).run().ok();
}
