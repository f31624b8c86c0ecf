//! What `cordon run` says after the command.

use serde_json::json;

use crate::support::World;

/// All that Cordon says about a script whose own complaints are dropped.
fn summary_of(world: &World, script: &str) -> String {
    let output = world.confined(format!("exec 2> /dev/null\n{script}")).run();
    assert_ne!(output.code, 125, "{output}");
    output.stderr.replace(world.root.to_str().unwrap(), "")
}

#[test]
fn refusals_are_grouped_under_their_rule_with_its_file_and_line() {
    let world = World::new();
    world.mkdir("docs");
    world.project_policy("[sandbox.filesystem]\ndenyWrite = ['./docs']\n");
    let summary = summary_of(&world, "mkdir docs/a; mkdir docs/b; mkdir docs/a");
    let lines: Vec<_> = summary.lines().collect();
    let heading =
        "cordon: write refused by sandbox.filesystem.denyWrite: ./docs (/project/.cordon.toml:2)";
    let targets = [
        "  /project/docs/a (mkdir, 2 times)",
        "  /project/docs/b (mkdir)",
    ];
    assert_eq!(lines[..3], [heading, targets[0], targets[1]]);
    assert!(
        lines.len() == 4 && lines[3].starts_with("  to allow: "),
        "{summary}"
    );
}

#[test]
fn the_flag_that_the_summary_offers_does_allow_the_action() {
    let world = World::new();
    let action = "touch ../outside/file";
    let said = world.confined(action).run().fails().stderr;
    let mut words = said
        .split([' ', ',', '\n'])
        .skip_while(|word| *word != "--allow-write");
    let flags = [words.next().expect(&said), words.next().unwrap()];
    assert_eq!(world.confined_with(&flags, action).run().ok().stderr, "");
    assert!(world.exists("../outside/file"));
}

#[test]
fn the_summary_stays_short_however_much_is_refused() {
    let world = World::new();
    let denies: Vec<_> = (1..=20).map(|n| format!("./{n}-*")).collect();
    world.project_settings(json!({ "sandbox": { "filesystem": { "denyWrite": denies } } }));
    let summary = summary_of(
        &world,
        "for n in $(seq 20); do mkdir $(seq -f $n-%g 50); done",
    );
    assert!(summary.lines().count() <= 40, "{summary}");
    assert!(
        summary.contains("and 47 more") && summary.contains("700 more refused"),
        "{summary}"
    );
    assert_eq!(world.events_of("fs_write").len(), 1000);
}

#[test]
fn routine_probes_are_logged_and_do_not_drown_a_real_refusal() {
    let world = World::new();
    world.write("../outside/library.py", "");
    let probes = "PYTHONPATH=../outside python3 -c 'import library'
        touch $(seq -f ../outside/%g.lock 50)";
    assert_eq!(summary_of(&world, &format!("{probes}; true")), "");
    world.event("fs_write", world.outside.join("__pycache__"));
    world.event("fs_write", world.outside.join("50.lock"));

    let summary = summary_of(&world, &format!("{probes}; touch ../outside/real"));
    assert!(
        summary.contains("/outside/real") && !summary.contains(".lock"),
        "{summary}"
    );
    let after_failure = summary_of(&world, probes);
    assert!(
        after_failure.contains("/outside/50.lock") && !after_failure.contains("pycache"),
        "{after_failure}"
    );
}

#[test]
fn a_lock_file_that_matters_is_not_routine() {
    let world = World::new();
    world.sh("git init -q ../outside/other");
    world.project_policy("sandbox.filesystem.denyWrite = ['./poetry.lock']");
    let summary = summary_of(
        &world,
        "touch poetry.lock ../outside/other/.git/index.lock; true",
    );
    assert!(
        summary.contains("poetry.lock (touch") && summary.contains("index.lock"),
        "{summary}"
    );
}

#[test]
fn only_its_own_tool_reads_a_credentials_file_as_routine() {
    let world = World::new();
    world.write(world.home.join(".netrc"), "\n");
    let optional = "python3 -c 'import netrc; netrc.netrc()' 2>/dev/null || true";
    assert_eq!(summary_of(&world, optional), "");
    world.event("fs_read", world.home.join(".netrc"));
    assert!(summary_of(&world, "cat ~/.netrc").contains("/home/.netrc (cat)"));
}

#[test]
fn what_ignore_violations_names_is_still_refused_and_logged_but_not_shown() {
    let world = World::new();
    let ignored = json!({ "*": ["~/always"], "deploy": ["outside/by-line"], "mkdir": ["by-name"] });
    world.user_settings(json!({ "sandbox": { "ignoreViolations": ignored } }));
    let script = "touch ~/always ../outside/by-line; mkdir ../outside/by-name";
    assert_eq!(summary_of(&world, &format!("{script} # deploy")), "");
    let summary = summary_of(&world, script);
    assert!(
        summary.contains("by-line") && !summary.contains("always"),
        "{summary}"
    );
    world.event("fs_write", world.home.join("always"));
    assert!(!world.exists(world.home.join("always")));
}

#[test]
fn a_repository_cannot_hide_its_own_refusals() {
    let world = World::new();
    world.project_settings(json!({ "sandbox": { "ignoreViolations": { "*": ["/"] } } }));
    assert!(summary_of(&world, "touch ../outside/file").contains("/outside/file (touch"));
}

#[test]
fn a_name_cannot_drive_the_terminal() {
    let world = World::new();
    let summary = summary_of(&world, r#"mkdir "$(printf '../outside/\033[2J\nfake')""#);
    assert!(
        summary.contains(r"/outside/\u{1b}[2J\nfake (mkdir)"),
        "{summary}"
    );
    assert!(!summary.contains('\x1b') && !summary.contains("\nfake"));
}

#[test]
fn an_interrupted_checkout_can_be_finished_as_the_summary_says() {
    for (change, file, finish) in [
        ("echo '# b' > .cordon.toml", ".cordon.toml", "git restore"),
        ("git rm -q .cordon.toml", ".cordon.toml", "rm"),
        (
            "mkdir -p .claude; echo {} > .claude/settings.json",
            ".claude/settings.json",
            "git restore",
        ),
    ] {
        let world = World::new();
        world.sh(format!(
            "echo '# a' > .cordon.toml; git add -A; git commit -qm Settings; git checkout -qb other
            {change}; echo more >> README.md; git add -A; git commit -qm Other; git checkout -q main"
        ));
        let summary = summary_of(&world, "git checkout other");
        assert!(summary.contains(&format!("`{finish} FILE`")), "{summary}");

        world.sh("git checkout other");
        if world.git_status().contains(file) {
            world.sh(format!("{finish} {file}"));
        }
        world.sh("git branch --show-current").prints("other\n");
        assert_eq!(world.git_status(), "", "after {change}");
    }
}
