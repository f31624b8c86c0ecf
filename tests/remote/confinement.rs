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
fn a_token_file_is_taken_in_as_people_save_it_and_a_planted_one_is_refused() {
    let (world, model) = (World::new(), Model::start([]));
    let token = "a-token-of-my-own-choice";
    world.write("token", format!("\u{feff}{token}\r\n"));
    world.confined("cat token").run().stdout_has(token);
    for _ in 0..2 {
        let server = Served::start(&world, &model, &["--token-file", "token"]);
        assert_eq!(server.call_with(token, "GET /sessions", Value::Null).0, 200);
        server.stop();
    }
    world.confined("cat token").run().fails();

    let refused = |file: &str, why: &str| {
        let start = world.cordon(["agent", "--server", "--listen", "0", "--token-file", file]);
        start.run().exits(125).stderr_has(why);
    };
    world
        .confined("rm token; echo the-commands-own-choice >token")
        .run()
        .ok();
    refused("token", "a command may have put it there");
    world.sh("echo short >short; ln -s token link; echo a-token-with-two-names >one; ln one two");
    refused("short", "16 to 256");
    refused("link", "a link that this server did not make");
    refused("one", "it has another name");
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
