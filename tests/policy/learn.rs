//! `cordon policy learn`.

use std::io::{Read, Write};
use std::thread;

use serde_json::{Value, json};

use crate::{MANAGED, World};

fn learn(world: &World, args: &[&str]) -> Value {
    world
        .cordon(["policy", "learn", "--json"])
        .args(args)
        .run()
        .ok()
        .json()
}

fn writes(world: &World, args: &[&str]) -> Value {
    learn(world, args)["settings"]["sandbox"]["filesystem"]["allowWrite"].clone()
}

/// Saves the proposal as `../learnt.toml`, and gives its text.
fn save(world: &World, args: &[&str]) -> String {
    let text = world
        .cordon(["policy", "learn"])
        .args(args)
        .run()
        .ok()
        .stdout;
    world.write("../learnt.toml", &text);
    text
}

const LEARNT: [&str; 2] = ["--policy", "../learnt.toml"];

#[test]
fn a_build_that_fails_by_default_passes_under_the_proposal() {
    let world = World::with_private_network();
    world.managed(
        "/etc/hosts",
        "127.0.0.1 localhost\n192.0.2.7 deps.test other.test\n",
    );
    let listener = world.listen_elsewhere("192.0.2.7", 8080);
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = client.write_all(b"HTTP/1.0 200 OK\r\n\r\n#define TEXT \"built\"\n");
        }
    });
    world.write(
        "app.c",
        "#include <stdio.h>\n#include \"dep.h\"\nint main() { puts(TEXT); }\n",
    );
    world.write("util.c", "int util;\n");
    world.write(
        "Makefile",
        "OUT = ../outside/build\n\
         $(OUT)/app: dep.h $(OUT)/util.o\n\tgcc -o $@ app.c $(OUT)/util.o\n\
         dep.h:\n\tcurl -fsS -o $@ http://deps.test:8080/dep.h\n\
         $(OUT)/util.o:\n\tmkdir -p $(OUT)\n\tgcc -c -o $@ util.c\n",
    );
    let build = "make -sk && ../outside/build/app";
    world.confined(build).run().fails();
    save(&world, &[]);
    let expected = json!({"sandbox": {
        "filesystem": {"allowWrite": [world.outside.join("build")]},
        "network": {"allowedDomains": ["deps.test:8080"]},
    }});
    assert_eq!(learn(&world, &[])["settings"], expected);

    // Learning applied nothing.
    world.confined(build).run().fails();
    let built = world.confined_with(&LEARNT, build).run();
    built.ok().prints("built\n").stderr_lacks("cordon:");
    world
        .cordon(["policy", "check", "../learnt.toml"])
        .run()
        .ok();
    assert_eq!(learn(&world, &LEARNT)["settings"], json!({}));
    for beyond in ["touch ../outside/a", "curl -fsS http://other.test:8080/"] {
        world.confined_with(&LEARNT, beyond).run().fails();
    }
}

#[test]
fn few_files_are_named_and_many_become_their_folder() {
    let world = World::new();
    world.sh("cd ../outside; mkdir few many passing");
    let script =
        "cd ../outside; touch few/a few/b many/a many/b many/c ~/a ~/b ~/c passing/a.tmp91";
    world.confined(script).run().fails();
    let outside = |path| world.outside.join(path);
    let expected = json!([
        outside("few/a"),
        outside("few/b"),
        outside("many"),
        outside("passing"),
        "~/a",
        "~/b",
        "~/c"
    ]);
    assert_eq!(writes(&world, &[]), expected);

    save(&world, &[]);
    world.confined_with(&LEARNT, script).run().ok();
    world
        .confined_with(&LEARNT, "touch ../outside/few/c")
        .run()
        .fails();
    assert_eq!(writes(&world, &LEARNT), json!([outside("few")]));
}

#[test]
fn credential_stores_denies_and_the_hosts_programs_are_never_proposed() {
    let world = World::new();
    world.write(world.home.join(".ssh/id"), "key");
    world.write("secret", "hidden");
    world.sh("mkdir -p ~/.local/bin ../outside/repo");
    world.user_settings(json!({
        "permissions": {"deny": ["Read(secret)"]},
        "sandbox": {"network": {"deniedDomains": ["bad.test"]}},
    }));
    world.confined(
        "cat ~/.ssh/id secret; curl -s http://bad.test/; mkdir ~/Documents ~/.aws
         for f in ~/.ssh/new ~/.bashrc ~/.local/bin/git ../bin/git .git/commondir ../outside/repo/.envrc
         do echo > $f; done",
    ).run().fails();
    let learnt = learn(&world, &[]);
    assert_eq!(learnt["settings"], json!({}));
    assert_eq!(
        learnt["withheld"].as_array().unwrap().len(),
        11,
        "{learnt:#}"
    );
    let text = save(&world, &[]);
    assert!(
        text.contains(".ssh/id (cat, once): it is a credential store"),
        "{text}"
    );
    assert!(
        text.lines()
            .all(|line| line.is_empty() || line.starts_with('#'))
    );

    let shown = ["--allow-read", "~/.ssh"];
    world
        .confined_with(&shown, "touch ~/.ssh/new")
        .run()
        .fails();
    assert_eq!(learn(&world, &shown)["settings"], json!({}));
}

#[test]
fn a_guarded_address_or_a_socket_is_never_proposed() {
    let world = World::new();
    let record = |target: Value| {
        let mut record = json!({
            "v": 1, "seq": 1, "time": "", "session": "s", "type": "network", "decision": "deny",
            "rule": "r", "source": "built-in", "layer": "default", "count": 1,
        });
        record
            .as_object_mut()
            .unwrap()
            .extend(target.as_object().unwrap().clone());
        format!("{record}\n")
    };
    let hosts = ["169.254.169.254", "127.0.0.2", "fe80::1", "*", "good.test"];
    let log = hosts
        .map(|host| record(json!({"domain": host, "port": 80})))
        .concat();
    world.write(
        "s.jsonl",
        log + &record(json!({"path": "/run/service.sock"}))
            + &record(json!({"domain": "localhost", "port": 2375})),
    );
    let learnt = learn(&world, &["s.jsonl"]);
    assert_eq!(
        learnt["settings"],
        json!({"sandbox": {"network": {"allowedDomains": ["good.test:80"]}}})
    );
    assert_eq!(learnt["withheld"].as_array().unwrap().len(), 6);
}

#[test]
fn what_is_locked_is_never_proposed() {
    let world = World::new();
    let script = "touch ../outside/a; curl -fs http://a.test/; curl -fs https://pypi.org/";
    world.confined(script).run().fails();
    assert!(learn(&world, &[])["settings"]["sandbox"]["network"].is_object());
    world.managed(
        MANAGED,
        json!({"sandbox": {"network": {"allowManagedDomainsOnly": true}}}),
    );
    let only_files = json!({"sandbox": {"filesystem": {"allowWrite": [world.outside.join("a")]}}});
    assert_eq!(learn(&world, &[])["settings"], only_files);
    assert!(save(&world, &[]).contains("locks sandbox.network.allowedDomains"));
    world.managed(MANAGED, json!({"allowedSettingSources": []}));
    assert_eq!(learn(&world, &[])["settings"], json!({}));
}

#[test]
fn a_toolchain_gets_its_preset_and_not_the_users_own_cache() {
    let world = World::new();
    world.user_policy("cordon.caches = ['!~/.cargo']");
    world.mkdir(world.home.join(".cargo/registry"));
    world
        .confined("mkdir ~/.cargo/registry/index")
        .run()
        .fails();
    let expected = json!({"cordon": {"presets": ["cargo"]}});
    assert_eq!(learn(&world, &[])["settings"], expected);
    assert_eq!(
        toml::from_str::<Value>(&save(&world, &[])).unwrap(),
        expected
    );
    assert_eq!(learn(&world, &LEARNT)["settings"], json!({}));
}

#[test]
fn a_hidden_home_is_reopened_only_where_it_was_needed() {
    let world = World::new();
    world.write(world.home.join("tool/settings"), "text");
    world.write(world.home.join(".aws/config"), "key");
    let strict = ["--policy", "strict"];
    world
        .confined_with(&strict, "cat ~/tool/settings ~/.aws/config")
        .run()
        .fails();
    let expected = json!({"sandbox": {"filesystem": {"allowRead": ["~/tool/settings"]}}});
    assert_eq!(learn(&world, &strict)["settings"], expected);
    save(&world, &strict);
    let run = world.confined_with(&[strict, LEARNT].concat(), "cat ~/tool/settings");
    run.run().ok().prints("text");
}

#[test]
fn a_files_name_cannot_write_the_proposal() {
    let world = World::new();
    world.sh("cd ../outside; mkdir a b c");
    let script = r#"cd ../outside; touch 'a/*' 'b/", "~' "c/$(printf '\n[env]\nA = 1\033[2J')""#;
    world.confined(script).run().fails();
    let text = save(&world, &[]);
    assert!(!text.contains('\u{1b}'));
    let allowed = json!([{"path": world.outside.join("a/*"), "literal": true}, world.outside.join("b/\", \"~")]);
    let expected = json!({"sandbox": {"filesystem": {"allowWrite": allowed}}});
    assert_eq!(toml::from_str::<Value>(&text).unwrap(), expected);
    world
        .confined_with(&LEARNT, "touch '../outside/a/*'")
        .run()
        .ok();
    world
        .confined_with(&LEARNT, "touch ../outside/a/other")
        .run()
        .fails();
}

#[test]
fn it_learns_from_this_workspaces_last_session_unless_told_otherwise() {
    let world = World::new();
    let none = world.cordon(["policy", "learn"]).run().exits(125);
    none.stderr_has("no session has run in");
    world.confined("touch ~/first").run().fails();
    world.confined("touch ~/second ~/.lesshst").run().fails();
    world
        .confined("touch ~/elsewhere")
        .cwd("../outside")
        .run()
        .fails();
    assert_eq!(writes(&world, &[]), json!(["~/second"]));
    assert_eq!(
        writes(&world, &["--routine"]),
        json!(["~/.lesshst", "~/second"])
    );
    let first = world.events()[0]["session"].clone();
    assert_eq!(
        writes(&world, &["--session", first.as_str().unwrap()]),
        json!(["~/first"])
    );
}
