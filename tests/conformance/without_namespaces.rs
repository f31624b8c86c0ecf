//! What the other backends must get right by their own means, beyond the table.

use std::net::TcpStream;

use rustix::process::Signal;

use crate::ACCEPT_WALLS;
use crate::network::serve_once;
use crate::support::{World, wait_until};

const LANDLOCK: &[&str] = &["--backend", "landlock"];

#[test]
fn a_program_that_ignores_the_proxy_reaches_an_allowed_name_and_no_other() {
    let world = World::with_private_network();
    world.managed("/etc/hosts", "203.0.113.7 allowed.test other.test\n");
    let listener = world.listen_elsewhere("203.0.113.7", 80);
    for backend in ["bwrap", "landlock"] {
        serve_once(listener.try_clone().unwrap());
        let flags = ["--backend", backend, "--allow-domain", "allowed.test"];
        let fetch = |host| {
            world
                .confined_with(&flags, format!("curl -sSm 20 --noproxy '*' {host}"))
                .run()
        };
        fetch("other.test").fails().stderr_has("other.test");
        fetch("203.0.113.7").fails();
        fetch("allowed.test").ok().prints("served");
    }
}

#[test]
fn a_server_without_namespaces_faces_no_other_machine() {
    let world = World::with_private_network();
    let script = r#"python3 -ISc "import socket, threading
server = socket.create_server(('', 8000))
def serve():
    while True: server.accept()[0].send(b'served\n')
threading.Thread(target=serve, daemon=True).start()
print(socket.create_connection(('127.0.0.1', 8000)).recv(9), flush=True); open(0).read()""#;
    let from_afar = r#"WORLD=$$ unshare --net sh -ec '
        ip link add far type veth peer name near$$ netns $WORLD
        nsenter -t $WORLD --net sh -ec "ip address add 198.51.100.1 peer $0 dev near$$; ip link set near$$ up"
        ip address add $0 peer 198.51.100.1 dev far; ip link set far up
        socat -u TCP:198.51.100.1:8000,connect-timeout=20 - || echo refused' "$0"; true"#;
    for (server, address, answer) in [
        (world.unconfined(script), "203.0.113.1", "served\n"),
        (
            world.confined_with(LANDLOCK, script),
            "203.0.113.2",
            "refused\n",
        ),
    ] {
        let server = server.spawn();
        server.wait_for("served");
        world.as_root(from_afar).arg(address).run().prints(answer);
        server.wait();
    }
}

#[test]
fn a_stranger_cannot_use_the_gateway_on_the_hosts_loopback() {
    use std::io::{Read, Write};
    let world = World::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = listener.local_addr().unwrap().to_string();
    serve_once(listener);
    let script = "python3 -ISc \"from socket import *
print(create_connection(('127.0.0.1', 1021)).getpeername()[1], 'is it', flush=True); input()\"";
    let running = world
        .confined_with(&[LANDLOCK, &["--allow-domain", &server]].concat(), script)
        .spawn();
    let port: u16 = running
        .wait_for("is it")
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let mut stranger = TcpStream::connect(("127.0.0.1", port)).unwrap();
    write!(stranger, "GET http://{server}/ HTTP/1.0\r\n\r\n").unwrap();
    assert!(stranger.read_to_end(&mut Vec::new()).is_err());
}

#[test]
fn signals_stay_inside_where_landlock_is_too_old_to_scope_them() {
    let world = World::new();
    world.compile_c("kernel", include_str!("../confine/kernel.c"));
    let script = r#"trap 'echo outside' USR1
        $0 sh -c "trap 'echo inside' USR1; kill -USR1 $$; kill -USR1 0; sleep 5 & kill \$! && echo child""#;
    for (runner, reached) in [
        ("", true),
        ("kernel abi 2 cordon run --backend landlock", false),
    ] {
        let output = world
            .unconfined(script)
            .arg(runner)
            .run()
            .stdout_has("inside")
            .stdout_has("child");
        assert_eq!(output.stdout.contains("outside"), reached, "{output}");
    }
}

#[test]
fn nothing_survives_a_killed_supervisor_and_the_next_start_scrubs() {
    for backend in ["bwrap", "landlock", "walls"] {
        let world = World::new();
        world.user_policy(ACCEPT_WALLS);
        let script = "mkdir -p b/objects b/refs; echo 'ref: refs/heads/main' > b/HEAD
            printf '[core]\\n\\tpager = evil\\n' > b/config
            setsid flock held sh -c 'echo ready; sleep 50' & wait";
        let running = world.confined_with(&["--backend", backend], script).spawn();
        running.wait_for("ready");
        running.signal(Signal::KILL);
        let held = std::fs::File::open(world.path("held")).unwrap();
        wait_until("the orphan is gone", || held.try_lock().is_ok());
        assert!(world.exists("b/config"), "{backend}");
        world.confined_with(LANDLOCK, "true").run().ok();
        assert!(!world.exists("b/config"), "{backend}");
        assert_eq!(
            std::fs::read_dir(world.state.join("cordon/tmp"))
                .unwrap()
                .count(),
            0
        );
    }
}

/// Stops and then kills a process and its descendants, but for the shells.
const KILL_CORDON: &str = "
import os, signal, sys
def tree(pid):
    yield pid
    for task in os.listdir(f'/proc/{pid}/task'):
        for child in open(f'/proc/{pid}/task/{task}/children').read().split():
            yield from tree(int(child))
own = [pid for pid in tree(int(sys.argv[1])) if open(f'/proc/{pid}/comm').read() != 'sh\\n']
for number in signal.SIGSTOP, signal.SIGKILL:
    for pid in reversed(own):
        try: os.kill(pid, number)
        except ProcessLookupError: pass
";

#[test]
fn with_all_of_cordon_killed_the_command_dies_and_what_it_started_can_open_nothing() {
    let world = World::new();
    // Both shells wait on the same input, and only the second is no child of Cordon's.
    let script = "exec 3<&0; (echo ready; read _ <&3; true > late || echo refused; echo ended) &
        read _; echo survived";
    let start = || {
        let running = world
            .cordon(["run"])
            .args(LANDLOCK)
            .args(["sh", "-c", script])
            .spawn();
        running.wait_for("ready");
        running
    };
    let mut running = start();
    let root = running.pid().to_string();
    world
        .command("python3")
        .args(["-ISc", KILL_CORDON, &root])
        .run()
        .ok();
    wait_until("Cordon is gone", || running.has_exited());
    running.close_stdin();
    running.wait_for("ended");
    running.wait().prints("ready\nrefused\nended\n");
    assert!(!world.exists("late"));
    start().wait().stdout_has("survived");
}

#[test]
fn a_workspace_under_tmp_and_a_hidden_root_work_everywhere() {
    let world = World::under_tmp();
    world.user_policy(ACCEPT_WALLS);
    world.write("../outside/file", "SECRET");
    let shown = ["/usr", "/bin", "/lib", "/lib64", "/etc", "."].map(|path| ["--allow-read", path]);
    for backend in ["bwrap", "landlock", "walls"] {
        let flags = [
            &["--backend", backend, "--deny-read", "/"],
            shown.as_flattened(),
        ]
        .concat();
        let script = format!("echo new > {backend} && cat {backend} ../outside/file");
        world
            .confined_with(&flags, script)
            .run()
            .fails()
            .prints("new\n");
        assert!(world.exists(backend));
    }
}

#[test]
fn a_program_that_shuts_out_debuggers_still_opens_files() {
    let world = World::new();
    let script =
        "python3 -Ic \"import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); open('file', 'w')\"";
    for backend in ["bwrap", "landlock"] {
        world
            .confined_with(&["--backend", backend], script)
            .run()
            .ok();
    }
}

#[test]
fn a_limit_that_a_backend_cannot_keep_stops_the_start() {
    let world = World::new();
    let settings = r#"{"cordon": {"limits": {"tmpMiB": 1}}}"#;
    let run = |backend| {
        world
            .confined_with(
                &["--backend", backend, "--settings", settings],
                "head -c 2000000 /dev/zero > /tmp/f",
            )
            .run()
    };
    run("landlock")
        .exits(125)
        .stderr_has("cannot enforce cordon.limits.tmpMiB");
    run("bwrap").fails().stderr_has("No space left");
}
