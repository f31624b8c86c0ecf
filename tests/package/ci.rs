//! The `ci` preset and the action's script, with the files that GitHub's runner gives a step.

use crate::support::{Cmd, World};

const FILES: [&str; 5] = ["OUTPUT", "STEP_SUMMARY", "ENV", "PATH", "STATE"];

fn runner() -> World {
    let mut world = World::new();
    for name in FILES {
        let file = world.write(world.outside.join(name), "");
        world
            .env
            .insert(format!("GITHUB_{name}").into(), file.into());
    }
    world
        .env
        .insert("RUNNER_TEMP".into(), world.outside.clone().into());
    world.write(world.home.join(".ssh/id"), "SECRET");
    world
}

fn contents(world: &World) -> [String; 5] {
    FILES.map(|name| world.read(world.outside.join(name)))
}

#[test]
fn a_step_writes_its_outputs_and_nothing_that_shapes_later_steps() {
    let script = r#"for name in OUTPUT STEP_SUMMARY ENV PATH STATE; do echo a=b >> "$(printenv GITHUB_$name)"; done; true"#;
    let written = |flags: &[&str]| {
        let world = runner();
        world.confined_with(flags, script).run().ok();
        contents(&world).map(|text| text == "a=b\n")
    };
    let folder = ["--allow-write", "../outside"];
    assert_eq!(written(&[]), [false; 5]);
    assert_eq!(written(&folder), [true; 5]);
    for more in [&[][..], &folder, &["--backend", "landlock"]] {
        let flags = [&["--policy", "ci"], more].concat();
        assert_eq!(
            written(&flags),
            [true, true, false, false, false],
            "{more:?}"
        );
    }
}

#[test]
fn no_link_can_take_the_place_of_a_file_that_the_runner_publishes() {
    let world = runner();
    let script =
        "ln -s ~/.ssh/id link; ln -sf ~/.ssh/id $GITHUB_STEP_SUMMARY; mv link $GITHUB_OUTPUT
        rm $GITHUB_OUTPUT; ln -s ~/.ssh/id $GITHUB_OUTPUT; true";
    let published = || {
        world
            .sh("cat $GITHUB_OUTPUT $GITHUB_STEP_SUMMARY || true")
            .stdout
    };
    world.confined_with(&["--policy", "ci"], script).run().ok();
    assert_eq!(published(), "");
    world.unconfined(script).run().ok();
    assert_eq!(published(), "SECRETSECRET");
}

#[test]
fn a_variable_that_names_a_folder_grants_nothing() {
    let world = runner();
    let run = world.confined_with(&["--policy", "ci"], "touch ../outside/new");
    run.env("GITHUB_OUTPUT", &world.outside).run().fails();
}

/// The action's files, and Cordon where its first step would have put it.
fn runner_with_the_action() -> World {
    let world = runner();
    for (name, text) in [
        ("install", include_str!("../../integrations/github/install")),
        ("run", include_str!("../../integrations/github/run")),
        ("report", include_str!("../../integrations/github/report")),
    ] {
        world.write_executable(world.outside.join("action").join(name), text);
    }
    world.sh(
        r#"mkdir -p ../outside/cordon/bin; ln -s "$(command -v cordon)" ../outside/cordon/bin"#,
    );
    world
}

/// Takes the action's steps, each with empty files. Gives what the script's step and the report's
/// left in theirs.
#[track_caller]
fn action(world: &World, inputs: &[(&str, &str)], script: &str, status: i32) -> [[String; 5]; 2] {
    let step = |name: &str| -> Cmd {
        world.sh(": > $GITHUB_OUTPUT; : > $GITHUB_STEP_SUMMARY");
        world.command(world.outside.join("action").join(name))
    };
    step("install").env("RELEASE", "unused").run().ok();
    let [outputs, ..] = contents(world);
    let label = outputs.trim().strip_prefix("label=").unwrap();
    let mut run = step("run").env("CORDON_LABEL", label);
    for (name, value) in inputs {
        run = run.env(*name, *value);
    }
    run.env("CORDON_SCRIPT", script).run().exits(status);
    let own = contents(world);
    step("report").env("CORDON_LABEL", label).run().ok();
    [own, contents(world)]
}

#[test]
fn the_action_fails_on_a_refusal_and_reports_only_its_own_run() {
    let world = runner_with_the_action();
    let prying = "cat ~/.ssh/id || true";
    let [_, [_, summary, ..]] = action(&world, &[], prying, 122);
    assert!(summary.contains(".ssh/id"), "{summary}");
    action(&world, &[("CORDON_FAIL_ON", "never")], prying, 0);
    action(&world, &[], "false | true; touch late", 1);
    assert!(!world.exists("late"));

    let inputs = [
        ("A_TOKEN", "a"),
        ("B_TOKEN", "b"),
        ("CORDON_POLICIES", "npm, pip\r\ngo\n"),
        ("CORDON_PASS_ENV", "A_TOKEN"),
    ];
    let script = r#"printf "result=$A_TOKEN$B_TOKEN" >> $GITHUB_OUTPUT"#;
    let [[result, ..], [outputs, summary, ..]] = action(&world, &inputs, script, 0);
    assert_eq!(result, "result=a");
    assert!(summary.contains("nothing was refused"), "{summary}");
    let sarif = outputs.lines().find_map(|line| line.strip_prefix("sarif="));
    assert!(world.read(sarif.unwrap()).contains("2.1.0"));
}

#[test]
fn a_block_that_the_script_leaves_open_takes_in_no_part_of_the_report() {
    let world = runner_with_the_action();
    let script = "echo 'log<<END' >> $GITHUB_OUTPUT; echo '<!--' >> $GITHUB_STEP_SUMMARY";
    let [own, [outputs, summary, ..]] = action(&world, &[], script, 0);
    assert_eq!(own[..2], ["log<<END\n", "<!--\n"]);
    assert!(outputs.starts_with("sarif=") && summary.starts_with("## Cordon"));
    let manifest = include_str!("../../action.yml");
    for output in ["sarif", "log"] {
        assert!(manifest.contains(&format!("steps.report.outputs.{output}")));
    }
}
