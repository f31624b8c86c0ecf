//! No confined command reaches a server or reads its token, whatever its rules allow.

use super::support::web::{Server, respond};
use super::*;

/// Rules that name the server's port in every way, and another port for the control.
fn open_ports(ports: [u16; 2]) -> String {
    let hosts = ports.map(|port| format!("127.0.0.1:{port}"));
    json!({"sandbox": {"network": {"allowLocalPorts": ports, "allowedDomains": hosts}}}).to_string()
}

#[test]
fn another_session_reaches_neither_the_port_nor_the_token_under_any_backend() {
    let (world, model) = (World::new(), Model::start([]));
    world.user_policy("cordon.minimumLevel = \"walls\"\n");
    let named = world.home.join("token");
    let server = Served::start(&world, &model, &["--token-file", named.to_str().unwrap()]);
    let other = Server::on(
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
        |_, out| respond(out, 200, &[], "<title>Control"),
    );
    let (rules, real) = (
        open_ports([server.port, other.port]),
        named.canonicalize().unwrap(),
    );
    let script = |port: u16| {
        format!(
            r#"for host in localhost 127.0.0.1; do
                curl -s --noproxy '' http://$host:{port}/; curl -s -p --noproxy '' http://$host:{port}/
                curl -s --noproxy '*' http://$host:{port}/
            done; cat {} {1} {1}.view; true"#,
            named.display(),
            real.display()
        )
    };
    let bare = world.unconfined(script(server.port)).run();
    bare.stdout_has("<title>Cordon")
        .stdout_has(&server.token)
        .stdout_has(&server.view_token);

    for backend in ["native", "bwrap", "landlock", "walls"] {
        let mut flags = vec!["--backend", backend, "--settings", &rules];
        flags.extend(
            [&named, &real]
                .map(|path| ["--allow-read", path.to_str().unwrap()])
                .concat(),
        );
        let both = format!("{}; {}", script(other.port), script(server.port));
        let output = world
            .confined_with(&flags, both)
            .run()
            .ok()
            .stdout_has("<title>Control");
        for secret in ["<title>Cordon", &server.token, &server.view_token] {
            assert!(
                !output.stdout.contains(secret),
                "{backend}: {}",
                output.stdout
            );
        }
        assert!(
            output.stdout.contains("Cordon's server"),
            "{backend}: {}",
            output.stdout
        );
    }
    let is_refusal = |event: &&Value| event["port"] == server.port && event["decision"] == "deny";
    assert!(world.events().iter().filter(is_refusal).count() >= 4);
}

#[test]
fn a_session_that_began_first_and_the_servers_own_are_kept_out_too() {
    let world = World::new();
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let rules = open_ports([port, port]);
    let probe = format!("curl -s --noproxy '' http://localhost:{port}/; cat token");
    let mut earlier = world
        .confined_with(
            &["--settings", &rules],
            format!("echo ready; read go; {probe}"),
        )
        .spawn();
    earlier.wait_for("ready");

    world.write("probe.sh", &probe);
    let model = Model::start([bash("sh probe.sh"), Reply::text("Done.")]);
    let flags = [
        "--token-file",
        "token",
        "--settings",
        &rules,
        "--allowedTools",
        "Bash",
    ];
    let server = Served::at(&port.to_string(), &world, &model, &flags);
    server
        .join(&server.begin(json!({"prompt": "go"})), 0)
        .finish_turn();
    earlier.send("go\n");
    for output in [earlier.wait().stdout, model.results()[0].text.clone()] {
        assert!(
            output.contains("Cordon's server") && !output.contains(&server.token),
            "{output}"
        );
    }
}

#[test]
fn a_token_file_that_exists_is_never_changed_and_must_be_hidden_from_commands() {
    let (world, model) = (World::new(), Model::start([]));
    let token = "a-token-of-my-own-choice";
    let saved = format!("\u{feff}{token}\r\n");
    // As a mounted secret is: a link in a folder that cannot be written.
    let real = world.write(world.home.join("mount/data/token"), &saved);
    world.sh("cd ~/mount; ln -s data/token token; echo short >short
        echo a-token-with-two-names >one; ln one two; ln -s ~/.gitconfig out; chmod a-w . data");
    let place = |name: &str| format!("{}/mount/{name}", world.home.display());
    let refused = |flags: &[&str], file: &str, why: &str| {
        let start = world.cordon(["agent", "--server", "--listen", "0", "--token-file", file]);
        start.args(flags).run().exits(125).stderr_has(why);
    };
    let (named, readable) = (place("token"), "sandbox.filesystem.denyRead");
    world.confined("cat ~/mount/token").run().stdout_has(token);
    refused(&[], &place("data/token"), readable);
    refused(&["--deny-read", &place("")], &named, readable);

    world.user_settings(json!({"sandbox": {"filesystem": {"denyRead": ["~/mount"]}}}));
    world.confined("cat ~/mount/token").run().fails();
    let server = Served::start(&world, &model, &["--token-file", &named]);
    assert_eq!(server.call_with(token, "GET /sessions", Value::Null).0, 200);
    server.stop();
    assert!(!real.is_symlink() && world.read(&real) == saved);

    world.sh("ln -s ~/mount/token link");
    refused(&[], "link", readable);
    refused(&[], &place("out"), readable);
    refused(&[], &place("short"), "16 to 256");
    refused(&[], &place("one"), "it has another name");
    world.sh("chmod -R u+w ~/mount");
}

#[test]
fn a_token_file_that_was_made_lasts_and_a_command_cannot_plant_its_own() {
    let (world, model) = (World::new(), Model::start([]));
    let tokens = [(); 2].map(|()| {
        let server = Served::start(&world, &model, &["--token-file", "token"]);
        let token = server.token.clone();
        server.stop();
        token
    });
    assert_eq!(tokens[0], tokens[1]);
    let plant = "rm token; echo the-commands-own-choice >token";
    world.confined(plant).run().ok();
    let start = world.cordon([
        "agent",
        "--server",
        "--listen",
        "0",
        "--token-file",
        "token",
    ]);
    start
        .run()
        .exits(125)
        .stderr_has("confined commands can read it");
}

#[test]
fn a_session_with_another_state_folder_hides_the_usual_one_too() {
    let world = World::new();
    world.write(
        world.home.join(".local/state/cordon/server/token"),
        "secret",
    );
    world.write(world.home.join(".local/state/other"), "control");
    let script = "cat ~/.local/state/other ~/.local/state/cordon/server/token";
    world.unconfined(script).run().prints("controlsecret");
    world.confined(script).run().fails().prints("control");
}

#[test]
fn a_relative_settings_file_is_never_taken_from_another_workspace() {
    let (world, model) = (World::new(), Model::start([write("new", "x")]));
    let other = world.mkdir(world.root.join("other"));
    world.write("rules.json", "{}");
    world.write(
        other.join("rules.json"),
        json!({"permissions": {"allow": ["Write"]}}).to_string(),
    );
    let flags = [
        "--settings",
        "rules.json",
        "--workspace",
        ".",
        "--workspace",
        other.to_str().unwrap(),
    ];
    let server = Served::start(&world, &model, &flags);
    let id = server.begin(json!({"workspace": other, "prompt": "go"}));
    let question = server.join(&id, 0).until("control_request");
    assert!(
        question["request"]["cordon"]["diff"]
            .as_str()
            .unwrap()
            .contains("+x")
    );
    assert!(!other.join("new").exists());
}
