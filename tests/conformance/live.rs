//! Live sessions on the backends that are not the default.

use rustix::process::Signal;

use crate::ACCEPT_WALLS;
use crate::network::serve_once;
use crate::support::{World, wait_until};

/// Runs each of its arguments as a command of the session, and prints its status and output.
const CLIENT: &str = r#"
import json, socket, sys
line = socket.socket(socket.AF_UNIX); line.connect(sys.argv[1]); line = line.makefile("rw")
def call(method, **params):
    print(json.dumps(dict(jsonrpc="2.0", id=1, method=method, params=params)), file=line, flush=True)
    answer = next(message for message in map(json.loads, line) if "id" in message)
    return answer.get("result") or sys.exit(answer)
call("initialize", version=1)
for command in sys.argv[2:]:
    ran = call("command.run", command=command)
    print("fine" if ran["status"] == 0 else "fails", ran["stdout"].strip())
"#;

#[test]
fn siblings_share_a_temporary_folder_and_a_gateway_and_end_with_the_session() {
    for backend in ["bwrap", "landlock", "walls"] {
        let world = World::new();
        world.user_policy(&format!(
            "{ACCEPT_WALLS}[permissions]\nallow = [\"Bash\"]\n"
        ));
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap().to_string();
        serve_once(listener);
        let socket = world.root.join("control");
        let serve = world.cordon(["serve", "--backend", backend, "--allow-domain", &server]);
        let session = serve.arg("--socket").arg(&socket).spawn();
        wait_until("it listens", || socket.exists() || session.has_exited());
        let commands = [
            "echo shared > ${TMPDIR:-/tmp}/note",
            "cat ${TMPDIR:-/tmp}/note",
            "touch ../outside/file",
            &format!("curl -sm 20 --noproxy '' http://{server}/"),
            "setsid flock held sleep 50 > /dev/null 2>&1 & while flock -n held true; do sleep 0.02; done",
            "flock -n held true",
            &format!(
                "python3 -ISc 'import socket; socket.socket(socket.AF_UNIX).connect({socket:?})'"
            ),
        ];
        let client = world.command("python3").args(["-ISc", CLIENT]).arg(&socket);
        let answers = client.args(commands).run().ok();
        answers.prints("fine \nfine shared\nfails \nfine served\nfine \nfails \nfails \n");
        session.signal(Signal::TERM);
        session.wait().ok();
        world.sh("flock -n held true");
        let detail = world.events_of("command")[0]["detail"].to_string();
        assert!(detail.contains(backend), "{detail}");
    }
}

#[test]
fn what_a_backend_cannot_do_in_a_live_session_is_refused_with_the_reason() {
    let world = World::new();
    world.user_policy(ACCEPT_WALLS);
    let serve = [
        "serve",
        "--socket",
        "../control",
        "--backend",
        "bwrap",
        "--publish",
        "8000",
    ];
    world
        .cordon(serve)
        .run()
        .exits(125)
        .stderr_has("a loopback of its own");
    let supervise = |kind| {
        world
            .cordon(["supervise", "--backend", "walls", "--agent", kind, "true"])
            .run()
    };
    supervise("claude").exits(125).stderr_has("control socket");
    supervise("other").ok();
}
