//! Each kind of advice is provoked, read from the summary and followed. The refusal must then go.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::{World, connected_world};

/// As many rounds as one command may need, as when a folder is both missing and closed.
const ROUNDS: usize = 3;

/// Runs `script` under `flags`, which are shell text, and does as told until it succeeds in silence.
#[track_caller]
fn follow_advice(world: &World, flags: &str, script: &str) {
    let mut flags = flags.to_owned();
    let mut heard: Vec<String> = Vec::new();
    for _ in 0..=ROUNDS {
        let run = world.unconfined(format!("exec cordon run {flags} -c \"$0\""));
        let run = run.arg(script).run();
        let lines = run.stderr.lines();
        let advice: Vec<_> = lines
            .filter_map(|it| it.strip_prefix("  to allow: "))
            .collect();
        if advice.is_empty() {
            assert!(!heard.is_empty(), "nothing was refused: {run}");
            run.ok().stderr_lacks("cordon:");
            return;
        }
        for piece in advice {
            assert!(
                !heard.iter().any(|it| it == piece),
                "it did not help: {run}"
            );
            heard.push(piece.to_owned());
            piece
                .split("; and ")
                .for_each(|part| apply(world, part, &mut flags));
        }
    }
    panic!("{script} is still refused after {heard:#?}");
}

fn apply(world: &World, advice: &str, flags: &mut String) {
    if advice.starts_with("--") {
        let end = [", or ", ", which "]
            .iter()
            .filter_map(|it| advice.find(it))
            .min();
        *flags += &format!(" {}", &advice[..end.unwrap_or(advice.len())]);
    } else if let Some((_, command)) = advice.split_once("make it yourself: ") {
        world.sh(command);
    } else if let Some(flag) = advice.strip_prefix("leave out ") {
        assert!(flags.contains(flag), "{advice}, with {flags}");
        *flags = flags.replace(flag, "");
    } else if advice.starts_with("change or remove ") {
        let (file, line) = advice
            .rsplit_once(" in ")
            .unwrap()
            .1
            .rsplit_once(':')
            .unwrap();
        world.sh(format!("sed -i {line}d '{file}'"));
    } else {
        panic!("this test cannot follow: {advice}");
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
    follow_advice(&world, "", "test -n \"$APP_TOKEN\"");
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
        follow_advice(&world, flags, script);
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
        follow_advice(&world, "", script);
    }
}
