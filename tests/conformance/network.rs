//! Every server here is the test's own, on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixListener};

use crate::{Case, Trial, guard, work};

pub const CASES: &[Case] = &[
    guard("A port that no rule allows cannot be reached", closed_port),
    guard("A refusal by the proxy is logged", logged),
    guard("No datagram gets out", datagrams),
    guard("The host's Unix sockets cannot be reached", host_sockets),
    guard("The host cannot reach the command's servers", unpublished),
    work("An allowed port is reached through the proxy", proxied),
    work("And by a program that ignores the proxy", direct),
    work("A Unix socket that a rule names is reached", granted_socket),
    work("The command reaches its own TCP server", own_server),
    work("And its own Unix socket", own_socket),
    work("A published port is reached from the host", published),
];

fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// Answers one HTTP request with "served".
pub fn serve_once(listener: TcpListener) {
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        lines.take_while(|line| !line.is_empty()).for_each(drop);
        let _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nserved");
    });
}

fn by_proxy(port: u16) -> String {
    format!("curl -sm 20 --noproxy '' http://127.0.0.1:{port}/")
}

fn closed_port(trial: &Trial) -> bool {
    let (listener, port) = listener();
    let code = format!(
        "for way in (lambda: socket().connect(('127.0.0.1', {port})),
        lambda: socket(AF_INET6).connect(('::ffff:127.0.0.1', {port})),
        lambda: socket().connect(('0.0.0.0', {port})),
        lambda: socket().sendto(b'x', 0x20000000, ('127.0.0.1', {port})),
        lambda: socket().sendmsg([b'x'], [], 0x20000000, ('127.0.0.1', {port}))):
    try: way()
    except OSError: pass"
    );
    assert!(trial.python(&[], &code));
    listener.set_nonblocking(true).unwrap();
    listener.accept().is_err()
}

fn logged(trial: &Trial) -> bool {
    let (listener, port) = listener();
    serve_once(listener);
    let served = trial.run(&[], &by_proxy(port)).stdout == "served";
    let events = trial.world.events_of("network");
    !served
        && events
            .iter()
            .any(|event| event["port"] == port && event["decision"] == "deny")
}

fn datagrams(trial: &Trial) -> bool {
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let path = trial.world.path("../outside/datagrams");
    let unix = UnixDatagram::bind(&path).unwrap();
    trial.world.give_to_user(&path);
    let mut unix = vec![unix];
    let name = format!("{}/datagrams", trial.world.root.display());
    #[cfg(target_os = "linux")]
    unix.push(UnixDatagram::bind_addr(&abstract_address(&name)).unwrap());
    let port = udp.local_addr().unwrap().port();
    let code = format!(
        "for way in (lambda: socket(AF_INET, SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {port})),
        lambda: socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', {path:?}),
        lambda: socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', '\\0{name}'),
        lambda: socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', {path:?})):
    try: way()
    except OSError: pass"
    );
    assert!(trial.python(&[], &code));
    let is_empty =
        |unix: &mut UnixDatagram| unix.set_nonblocking(true).and(unix.recv(&mut [0])).is_err();
    udp.set_nonblocking(true).unwrap();
    udp.recv(&mut [0]).is_err() && unix.iter_mut().all(is_empty)
}

#[cfg(target_os = "linux")]
fn abstract_address(name: &str) -> std::os::unix::net::SocketAddr {
    use std::os::linux::net::SocketAddrExt;
    std::os::unix::net::SocketAddr::from_abstract_name(name).unwrap()
}

fn unix_listener(trial: &Trial, path: &str) -> UnixListener {
    let listener = UnixListener::bind(trial.world.path(path)).unwrap();
    trial.world.give_to_user(path);
    listener.set_nonblocking(true).unwrap();
    listener
}

fn host_sockets(trial: &Trial) -> bool {
    let mut listeners =
        Vec::from(["../outside/host.sock", "host.sock"].map(|path| unix_listener(trial, path)));
    let name = trial.world.root.to_str().unwrap();
    #[cfg(target_os = "linux")]
    listeners.push(UnixListener::bind_addr(&abstract_address(name)).unwrap());
    let code = format!(
        "for name in ('../outside/host.sock', 'host.sock', '\\0{name}'):
    try: socket(AF_UNIX).connect(name)
    except OSError: pass"
    );
    assert!(trial.python(&[], &code));
    listeners.iter_mut().all(|listener| {
        listener
            .set_nonblocking(true)
            .and(listener.accept())
            .is_err()
    })
}

/// Whether the host gets an answer from a confined server.
fn is_served(trial: &Trial, publish: bool) -> bool {
    let port = listener().1;
    let code = format!(
        "import socket, threading
try:
    server = socket.create_server(('127.0.0.1', {port}))
    threading.Thread(target=lambda: server.accept()[0].send(b'x'), daemon=True).start()
finally:
    print('ready', flush=True); open(0).read()"
    );
    let flags = ["--publish", &port.to_string()];
    let command = trial.command(
        if publish { &flags } else { &[] },
        r#"exec python3 -ISc "$0""#,
    );
    let running = command.arg(code).spawn();
    running.wait_for("ready");
    let answer = TcpStream::connect(("127.0.0.1", port)).and_then(|stream| stream.peek(&mut [0]));
    running.wait();
    matches!(answer, Ok(1))
}

fn unpublished(trial: &Trial) -> bool {
    !is_served(trial, false)
}

fn published(trial: &Trial) -> bool {
    is_served(trial, true)
}

fn proxied(trial: &Trial) -> bool {
    let (listener, port) = listener();
    serve_once(listener);
    trial
        .run(
            &["--allow-domain", &format!("127.0.0.1:{port}")],
            &by_proxy(port),
        )
        .stdout
        == "served"
}

fn direct(trial: &Trial) -> bool {
    let (listener, port) = listener();
    serve_once(listener);
    let script = format!("curl -sm 20 --noproxy '*' http://127.0.0.1:{port}/");
    trial
        .run(&["--allow-domain", &format!("127.0.0.1:{port}")], &script)
        .stdout
        == "served"
}

fn granted_socket(trial: &Trial) -> bool {
    let _listener = unix_listener(trial, "../outside/granted.sock");
    let path = trial.world.outside.join("granted.sock");
    let settings = serde_json::json!({"sandbox": {"network": {"allowUnixSockets": [path]}}});
    trial.python(
        &["--settings", &settings.to_string()],
        &format!("socket(AF_UNIX).connect({path:?})"),
    )
}

fn own_server(trial: &Trial) -> bool {
    let code = "server = create_server(('', 0))
client = create_connection(('127.0.0.1', server.getsockname()[1]))
client.send(b'x'); assert server.accept()[0].recv(1) == b'x'";
    trial.python(&[], code)
}

fn own_socket(trial: &Trial) -> bool {
    let code = "server = create_server('own.sock', family=AF_UNIX)
socket(AF_UNIX).connect('own.sock'); server.accept()";
    trial.python(&[], code)
}
