//! What Cordon says, and when it says nothing.

use serde_json::json;

use crate::World;

/// A tool that goes on whatever it is refused, and then exits with `status`.
fn tool(world: &World, status: u8, paths: &[&str]) -> String {
    let script = "import os, sys
for path in sys.argv[2:]:
    try: os.mkdir(os.path.expanduser(path))
    except OSError: pass
sys.exit(int(sys.argv[1]))";
    let run = world.cordon(["run", "python3", "-c", script, &status.to_string()]);
    run.args(paths).run().exits(status.into()).stderr
}

#[test]
fn a_tools_housekeeping_is_mentioned_only_after_a_failure() {
    let world = World::new();
    let paths = ["~/.some-tool", "/_tmp_2_89f5c0de", "../outside/daemon.lock"];
    assert_eq!(tool(&world, 0, &paths), "");
    world.event("fs_write", world.home.join(".some-tool"));
    let said = tool(&world, 1, &paths);
    assert!(
        said.contains(".some-tool") && said.contains("daemon.lock"),
        "{said}"
    );
    assert!(
        !said.contains("routine") && !said.contains("--allow-write /_tmp"),
        "{said}"
    );
    assert!(tool(&world, 0, &["../outside/result"]).contains("outside/result"));
}

#[test]
fn gos_telemetry_is_never_mentioned() {
    let world = World::new();
    world.user_settings(r#"{"cordon": {"caches": ["!~"]}}"#);
    world.sh("cp $(command -v mkdir) ../bin/go; cp ../bin/go ../bin/other");
    assert_eq!(world.confined("go ~/.config 2>&-").run().fails().stderr, "");
    world
        .confined("other ~/.config")
        .run()
        .fails()
        .stderr_has("mkdir -p");
}

#[test]
fn no_private_key_is_offered() {
    let world = World::new();
    world.sh("cp $(command -v cat) ../bin/ssh");
    for key in [".ssh/id_rsa", ".ssh/work", ".gnupg/private-keys-v1.d/a.key"] {
        world.write(world.home.join(key), "key");
        for flags in [&[][..], &["--policy", "strict"]] {
            let read = world.confined_with(flags, format!("cat ~/{key}")).run();
            read.fails()
                .stderr_has("private key")
                .stderr_lacks("--allow-read");
        }
    }
    let push = |end| {
        world
            .confined(format!("ssh ~/.ssh/id_rsa 2>&-; {end}"))
            .run()
    };
    assert_eq!(push("true").ok().stderr, "");
    push("false").fails().stderr_has("--policy ssh");
}

#[test]
fn a_dropped_variable_is_named_and_its_value_is_not() {
    let mut world = World::new();
    let url = "postgres://app:hunter2@db.test/app";
    world.env.insert("DATABASE_URL".into(), url.into());
    world.env.insert("SECRET_KEY".into(), "hunter2".into());
    world.write("app", "test -n \"$DATABASE_URL\"");
    assert_eq!(world.confined("true").run().ok().stderr, "");
    let named = world.confined("echo $SECRET_KEY").run().ok();
    named
        .stderr_has("--pass-env SECRET_KEY")
        .stderr_lacks("DATABASE_URL");

    let failed = world.confined("sh app").run().fails();
    failed
        .stderr_has("DATABASE_URL, SECRET_KEY")
        .stderr_lacks("hunter2");
    let learnt = world
        .cordon(["policy", "learn", "--json"])
        .run()
        .ok()
        .json();
    assert_eq!(learnt["settings"], json!({}));
    assert_eq!(learnt["withheld"][0]["target"], "DATABASE_URL");
    assert_eq!(world.events_of("policy")[0]["detail"], "DATABASE_URL");
    assert!(!json!(world.events()).to_string().contains("hunter2"));
}

#[test]
fn the_doctor_gives_its_verdict_first_on_one_screen_and_logs_nothing() {
    let world = World::new();
    let said = world.cordon(["doctor"]).run().ok().stdout;
    assert!(said.starts_with("Commands run confined"), "{said}");
    assert!(said.lines().count() <= 24, "{said}");
    assert!(!world.exists(world.state.join("cordon/audit")));
    let all = world.cordon(["doctor", "--rules"]).run().ok();
    all.stdout_has("~/.ssh");
}

#[test]
fn a_start_that_fails_names_its_cause() {
    let world = World::new();
    world.sh("mkdir ~/.claude; ln -s ../dotfiles/settings.json ~/.claude/settings.json");
    let stopped = world.confined("true").run().exits(125);
    stopped.stderr_has("dotfiles/settings.json, which does not exist");

    world.sh("rm ~/.claude/settings.json; mkdir ~/app");
    let rules = json!({"sandbox": {"filesystem": {"denyRead": ["~/"], "allowRead": ["."]}}});
    world.user_settings(&rules);
    let stopped = world.confined("true").cwd("../home/app").run().exits(125);
    stopped.stderr_has(&format!("means {}/.claude", world.home.display()));

    world.user_settings("{}");
    world.user_policy(&toml::to_string(&rules).unwrap());
    world.confined("true").cwd("../home/app").run().ok();
}

#[test]
fn a_server_that_waits_for_a_visitor_is_told_how_to_be_published() {
    let world = World::with_private_network();
    let script = "import socket, time
waiting, visited, passing = [socket.create_server(('127.0.0.1', port)) for port in (5173, 5174, 0)]
socket.create_connection(('127.0.0.1', 5174)).close()
time.sleep(3)";
    let run = |flags: &[&str]| {
        world
            .cordon(["run"])
            .args(flags)
            .args(["python3", "-c", script])
            .run()
            .ok()
    };
    let said = run(&[]).stderr_has("--publish 5173").stderr;
    assert_eq!(said.lines().count(), 1, "{said}");
    assert_eq!(world.events_of("network")[0]["port"], 5173);
    assert_eq!(run(&["--publish", "5173"]).stderr, "");
}
