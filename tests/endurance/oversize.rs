//! Input far past each stated limit is refused by a process that has little memory and time.

use super::support::World;

/// 256 MiB of data and 20 s of processor time. Past either, Cordon would die of a signal.
const CAPPED: &str = "prlimit --data=268435456 --cpu=20 cordon";

#[test]
fn settings_past_their_limits_stop_the_start() {
    let world = World::new();
    let run = || world.unconfined(format!("{CAPPED} run echo ran")).run();
    let rules = |count: usize, rule: &str| {
        format!(
            "[permissions]\ndeny = [{}]",
            format!("'{rule}',").repeat(count)
        )
    };
    world.project_policy(&rules(10, "a"));
    run().ok().prints("ran\n");

    let nested = format!("a = {}", "[".repeat(1_000_000));
    for text in [rules(100_000, "a"), nested] {
        world.project_policy(&text);
        run().exits(125).prints("").stderr_has(".cordon.toml");
    }
    world.sh("truncate -s 100G .cordon.toml");
    run().exits(125).stderr_has("over 4194304 bytes");
    world.sh("rm .cordon.toml");
    world.project_settings("[".repeat(1_000_000));
    run().exits(125).stderr_has("settings.json");
}

#[test]
fn a_script_past_its_limits_is_not_allowed() {
    let world = World::new();
    world.user_settings(r#"{"permissions": {"allow": ["Bash(echo *)"], "deny": ["Bash(rm *)"]}}"#);
    let decision = |script: String| {
        let why = world.unconfined(format!(r#"{CAPPED} policy why --json tool Bash "$0""#));
        let input = serde_json::json!({"command": script});
        why.arg(input.to_string()).run().json()["decision"].take()
    };
    let nested = |depth| format!("{}rm a{}", "echo $(".repeat(depth), ")".repeat(depth));
    assert_eq!(decision("echo $(echo a)".into()), "allow");
    for script in [
        nested(10_000),
        "(".repeat(100_000),
        "echo `a`".repeat(10_000),
    ] {
        assert_ne!(decision(script), "allow");
    }
}

#[test]
fn a_log_with_an_endless_line_does_not_verify() {
    let world = World::new();
    world.confined("true").run().ok();
    let verify = || world.unconfined(format!("{CAPPED} audit verify")).run();
    verify().ok();
    world.sh("truncate -s 1G $XDG_STATE_HOME/cordon/audit/*.jsonl");
    verify().exits(1);
}

#[test]
fn an_oversize_git_configuration_is_not_installed() {
    let world = World::new();
    let before = world.read(".git/config");
    let save = |size| {
        let script = format!(
            "cp .git/config .git/config.lock; truncate -s {size} .git/config.lock; mv .git/config.lock .git/config"
        );
        world
            .unconfined(format!("{CAPPED} run -c '{script}'"))
            .run()
    };
    save("+0").ok();
    save("100G").exits(1);
    assert_eq!(world.read(".git/config"), before);
}
