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

fn action(world: &World, script: &str) -> Cmd {
    let program = include_str!("../../integrations/github/run");
    let program = world.write_executable(world.bin.join("action"), program);
    world.command(program).env("CORDON_SCRIPT", script)
}

#[test]
fn the_action_fails_on_a_refusal_and_reports_only_its_own_run() {
    let world = runner();
    let prying = "cat ~/.ssh/id || true";
    action(&world, prying).run().exits(122);
    assert!(contents(&world)[1].contains(".ssh/id"));
    action(&world, prying)
        .env("CORDON_FAIL_ON", "never")
        .run()
        .ok();
    action(&world, "false | true; touch late").run().exits(1);
    assert!(!world.exists("late"));

    world.sh(": > $GITHUB_OUTPUT; : > $GITHUB_STEP_SUMMARY");
    let step = action(
        &world,
        r#"printf "result=$A_TOKEN$B_TOKEN" >> $GITHUB_OUTPUT"#,
    );
    let step = step.env("A_TOKEN", "a").env("B_TOKEN", "b");
    let step = step
        .env("CORDON_POLICIES", "npm, pip\r\ngo\n")
        .env("CORDON_PASS_ENV", "A_TOKEN");
    step.run().ok();
    let [outputs, summary, ..] = contents(&world);
    assert!(outputs.starts_with("result=a\n"), "{outputs}");
    assert!(
        !summary.trim().is_empty() && !summary.contains(".ssh/id"),
        "{summary}"
    );
    let sarif = outputs.lines().find_map(|line| line.strip_prefix("sarif="));
    assert!(world.read(sarif.unwrap()).contains("2.1.0"));
}
