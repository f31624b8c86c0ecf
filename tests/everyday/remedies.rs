//! Each kind of advice is provoked, read from the summary and followed. The refusal must then go.

use std::os::unix::net::UnixListener;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::support::web::{Server, respond};
use crate::{World, connected_world};

/// As many rounds as one command may need, as when a folder is both missing and closed.
const ROUNDS: usize = 3;

/// Runs `script` under `flags`, which are shell text, and does as told until it succeeds in silence.
/// Of advice that offers several ways, it takes the one numbered `way`, or else the last.
#[track_caller]
fn follow_advice(world: &World, way: usize, flags: &str, script: &str) {
    let mut user = User {
        world,
        flags: flags.to_owned(),
        settings: json!({}),
    };
    let mut heard: Vec<String> = Vec::new();
    for _ in 0..=ROUNDS {
        world.user_settings(&user.settings);
        let run = world.unconfined(format!("exec cordon run {} -c \"$0\"", user.flags));
        let run = run.arg(script).run();
        let lines = run.stderr.lines();
        let advice: Vec<_> = lines
            .filter_map(|it| it.strip_prefix("  to allow: "))
            .collect();
        if advice.is_empty() {
            assert!(!heard.is_empty(), "nothing was refused: {run}");
            // A limit is announced whether or not it is reached.
            let said = run.stderr.replace("cordon: at most ", "");
            assert!(!said.contains("cordon:"), "{run}");
            run.ok();
            return;
        }
        for piece in advice {
            assert!(
                !heard.iter().any(|it| it == piece),
                "it did not help: {run}"
            );
            heard.push(piece.to_owned());
            for part in piece.split("; and ") {
                user.apply(part, way, &run.stderr);
            }
        }
    }
    panic!("{script} is still refused after {heard:#?}");
}

struct User<'a> {
    world: &'a World,
    flags: String,
    settings: Value,
}

impl User<'_> {
    fn apply(&mut self, advice: &str, way: usize, summary: &str) {
        let edit_line = |command: &str| {
            let place = advice.rsplit_once(" in ").unwrap().1;
            let (file, line) = place.rsplit_once(':').unwrap();
            self.world.sh(format!("sed -i '{line}{command}' '{file}'"));
        };
        if advice.starts_with("--") {
            let end = [", which ", "; with "].map(|it| advice.find(it));
            let end = end.into_iter().flatten().min().unwrap_or(advice.len());
            self.choose(&Vec::from_iter(advice[..end].split(", or ")), way);
        } else if let Some((_, flag)) = advice.split_once("socket, add ") {
            self.choose(&[flag], way);
        } else if let Some(key) = advice.strip_prefix("add the path to ") {
            let target = summary.lines().find(|line| line.starts_with("  /"));
            let (path, _process) = target.unwrap().trim().rsplit_once(" (").unwrap();
            self.add(key, path.into());
        } else if let Some((_, command)) = advice.split_once("make it yourself: ") {
            self.world.sh(command);
        } else if let Some(flag) = advice.strip_prefix("leave out ") {
            assert!(self.flags.contains(flag), "{advice}, with {}", self.flags);
            self.flags = self.flags.replace(flag, "");
        } else if advice.starts_with("change or remove ") {
            edit_line("d");
        } else if advice.starts_with("raise ") {
            edit_line("s/$/00/");
        } else {
            panic!("this test cannot follow: {advice}");
        }
    }

    fn choose(&mut self, ways: &[&str], way: usize) {
        let way = way.min(ways.len() - 1);
        let Some(addition) = ways[way].strip_prefix("add ") else {
            self.flags += &format!(" {}", ways[way]);
            return;
        };
        let (what, key) = addition.split_once(" to ").unwrap();
        // "It" is the argument of the flag before.
        let value = serde_json::from_str(what).unwrap_or_else(|_| {
            let argument = ways[way - 1].split_once(' ').unwrap().1;
            let word = self.world.sh(format!("printf %s {argument}"));
            word.stdout.into()
        });
        self.add(key, value);
    }

    fn add(&mut self, key: &str, value: Value) {
        let list = (key.split('.')).fold(&mut self.settings, |table, name| &mut table[name]);
        let before = list.as_array().into_iter().flatten().cloned();
        *list = before.chain([value]).collect();
    }
}

/// `$F` is a folder outside the workspace, and `$N` a name.
const WRITES: &[&str] = &[
    r#"echo text > "$F/$N""#,
    r#"mkdir -p "$F/$N/inner" && touch "$F/$N/inner/file""#,
    r#"touch here && mv here "$F/$N""#,
    r#"ln -s /etc/hosts "$F/$N""#,
    r#"t=$(mktemp -p "$F") && mv "$t" "$F/$N""#,
    r#"t=$(mktemp "$F/$N.XXXXXXXXXX") && mv "$t" "$F/$N""#,
    r#"touch "$F/_tmp_$$_$(od -An -N8 -tx8 /dev/urandom | tr -d ' ')""#,
    r#"touch "$F/$N.lock" && mv "$F/$N.lock" "$F/$N""#,
    r#"sed -i s/a/b/ "$F/old""#,
    r#"chmod 600 "$F/old" && rm "$F/old""#,
];

#[test]
fn advice_on_a_write_works_whatever_the_name_and_the_way_of_writing() {
    let name = "[a-z]{1,4}[ *?'\"$é\\[\\]{},\\\\]{0,2}[a-z]{1,3}";
    let places = [
        "../outside",
        "../home/data",
        "../home/.local/share/tool",
        "../home/.aws",
    ];
    let (world, count) = (World::new(), std::cell::Cell::new(0));
    world.user_policy("cordon.caches = ['!~']");
    let mut runner = TestRunner::new(Config {
        cases: 3 * WRITES.len() as u32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    });
    let cases = (
        name,
        name,
        prop::sample::select(places.to_vec()),
        any::<bool>(),
    );
    let outcome = runner.run(&cases, |(folder, name, place, is_strict)| {
        let case = count.replace(count.get() + 1);
        let folder = format!("{place}/{case}/{folder}");
        world.write(format!("{folder}/old"), "a");
        let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        let write = WRITES[case % WRITES.len()];
        let script = format!("F={}; N={}; {write}", quoted(&folder), quoted(&name));
        // A credential store is opened a file at a time, so the other ways of writing stay refused.
        if !place.ends_with(".aws") || case % WRITES.len() == 0 {
            follow_advice(
                &world,
                case / WRITES.len() % 2,
                if is_strict { "--policy strict" } else { "" },
                &script,
            );
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn every_other_kind_of_advice_works() {
    let (mut world, _servers) = connected_world();
    world.env.insert("APP_TOKEN".into(), "text".into());
    for way in 0..2 {
        follow_advice(&world, way, "", "test -n \"$APP_TOKEN\"");
    }
    world.env.remove(std::ffi::OsStr::new("APP_TOKEN"));
    for file in [
        "../home/.aws/config",
        "../home/notes",
        "../home/.ssh/known_hosts",
        ".env",
    ] {
        world.write(file, "text");
    }
    let cases = [
        ("", "cat ~/.aws/config"),
        ("", "cat ~/.ssh/known_hosts"),
        ("", "echo > ~/.aws/config"),
        ("", "mkdir -p ~/Documents/tool"),
        ("--policy strict", "cat ~/notes"),
        ("--policy strict", "cat .env"),
        ("--deny-read README.md", "cat README.md"),
        ("--deny-write docs", "mkdir docs"),
        ("", "curl -fs http://one.test:8080/"),
        ("", "curl -fs --noproxy '*' http://two.test:8080/"),
        ("", "curl -fs --noproxy '*' http://192.0.2.7:8080/"),
        ("", "curl -fs --noproxy '*' http://localhost:5433/"),
    ];
    for (flags, script) in cases {
        for way in 0..2 {
            world.sh("rm -rf ~/Documents docs");
            follow_advice(&world, way, flags, script);
        }
    }
    let written = [
        ("sandbox.filesystem.denyWrite = ['made']", "touch made"),
        ("permissions.deny = ['Read(README.md)']", "cat README.md"),
        (
            "sandbox.network.deniedDomains = ['one.test']",
            "curl -fs http://one.test:8080/",
        ),
    ];
    for (rule, script) in written {
        world.project_policy(&format!("# A rule\n{rule}\n"));
        follow_advice(&world, 0, "", script);
    }
}

#[test]
fn a_preset_is_advised_only_while_it_can_help() {
    let world = World::with_private_network();
    world.managed("/etc/hosts", "192.0.2.7 registry.npmjs.org\n");
    let listener = world.listen_elsewhere("192.0.2.7", 443);
    let _registry = Server::on(listener, |_, out| respond(out, 200, &[], "a"));
    for way in 0..3 {
        follow_advice(&world, way, "", "curl -fs http://registry.npmjs.org:443/");
    }
    world.user_policy("cordon.caches = ['!~']");
    world.mkdir(world.home.join(".npm"));
    follow_advice(&world, 0, "", "mkdir -p ${YARN_CACHE_FOLDER:-~/.npm}/a");
    // This program does not heed the preset's variable.
    follow_advice(&world, 0, "", "mkdir -p ~/.npm/b");
}

#[test]
fn advice_on_a_socket_works() {
    let mut world = World::new();
    let socket = world.outside.join("socket");
    let _server = UnixListener::bind(&socket).unwrap();
    world.give_to_user(&socket);
    let script =
        format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect({socket:?})'");
    follow_advice(&world, 0, "", &script);
    world.env.insert("SSH_AUTH_SOCK".into(), socket.into());
    follow_advice(&world, 0, "", &script);
}

#[test]
fn advice_on_each_limit_works() {
    let world = World::new();
    let hog = "python3 -c 'import time; room = b\"a\" * (80 << 20); time.sleep(1)'";
    let forks = "python3 -c 'import os, time
try: [os.fork() or (time.sleep(1), os._exit(0)) for _ in range(12)]
finally: time.sleep(1)'";
    for (limit, script) in [
        ("wallSeconds = 1", "sleep 1.5"),
        ("memoryMiB = 64", hog),
        ("processes = 8", forks),
        ("tmpMiB = 1", "head -c 2M /dev/zero > /tmp/a"),
    ] {
        world.user_policy(&format!("[cordon.limits]\n{limit}\n"));
        follow_advice(&world, 0, "", script);
    }
}

#[test]
fn advice_on_a_variable_works_whatever_dropped_it() {
    let mut world = World::new();
    let url = "postgres://app:text@db.test/app";
    world.env.insert("DATABASE_URL".into(), url.into());
    for way in 0..2 {
        follow_advice(&world, way, "", "test -n \"$DATABASE_URL\"");
    }

    // The summary is silent on a drop that somebody wrote, and the log is not.
    world.env.insert("COLOUR".into(), "blue".into());
    world.user_policy("cordon.dropEnv = ['COLOUR']");
    let check = || world.confined("test -n \"$COLOUR\"").run();
    check().fails();
    let events = world.events_of("policy");
    let dropped = events.iter().find(|it| it["detail"] == "COLOUR").unwrap();
    let mut user = User {
        world: &world,
        flags: String::new(),
        settings: json!({}),
    };
    user.apply(dropped["remedy"].as_str().unwrap(), 0, "");
    check().ok();
}
