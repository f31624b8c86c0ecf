//! Limits on time, memory, processes and temporary space hold, and each hit is an event.

#[path = "../support/mod.rs"]
mod support;

use serde_json::json;
use support::model::{Model, Reply};
use support::{Output, World};

/// `hog MIB STEP WORKERS` takes and touches memory, shares it with idle workers, and holds it.
const HOG: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(int argc, char **argv) {
    size_t step = atol(argv[2]) << 20;
    for (size_t taken = 0; taken < atol(argv[1]) << 20; taken += step) {
        char *room = malloc(step);
        if (!room) return 3;
        memset(room, 1, step < 1L << 30 ? step : 1);
        usleep(5000);
    }
    for (int n = atoi(argv[3]); n > 0 && fork(); n--) {}
    usleep(argc > 4 ? 30000000 : 200000);
}
"#;

/// Starts processes until there are 40 or it may not, prints how many there are, and leaves.
const FORKER: &str = r#"
#include <stdio.h>
#include <unistd.h>
int main(void) {
    int count = 1;
    for (pid_t child; count < 40 && (child = fork()) >= 0; count++)
        if (!child) return close(1), close(2), sleep(5);
    printf("%d\n", count);
}
"#;

fn limited(world: &World, key: &str, value: u64, script: &str) -> Output {
    let settings = json!({ "cordon": { "limits": { key: value } } }).to_string();
    world
        .confined_with(&["--settings", &settings], script)
        .run()
}

/// The rules of the limits that were hit so far.
fn hits(world: &World) -> Vec<String> {
    let events = world.events_of("limit");
    let rules = events
        .iter()
        .map(|event| event["rule"].as_str().unwrap().to_owned());
    rules.collect()
}

#[test]
fn a_command_that_runs_out_of_time_may_clean_up_and_gives_124() {
    let world = World::new();
    assert_eq!(
        limited(&world, "wallSeconds", 600, "sleep 0.1").ok().stderr,
        ""
    );
    assert!(hits(&world).is_empty());

    let file = world.project_policy("\n[cordon.limits]\nwallSeconds = 1\n");
    let script = "trap 'touch cleaned; exit 0' TERM; sleep 600 & wait";
    let ended = world.confined(script).run().exits(124);
    ended
        .stderr_has("limit reached: cordon.limits.wallSeconds: 1")
        .stderr_has("to allow: raise");
    assert!(world.exists("cleaned"));
    let source = format!("{}:3", file.display());
    assert_eq!(world.events_of("limit")[0]["source"], source);
}

#[test]
fn neither_ignoring_the_signal_nor_stopping_buys_time() {
    let world = World::new();
    for script in [
        "trap '' TERM; setsid sleep 600 & sleep 600",
        "kill -STOP $$; sleep 600",
    ] {
        limited(&world, "wallSeconds", 1, script).exits(124);
    }
    assert_eq!(hits(&world).len(), 2);
}

#[test]
fn memory_is_limited_for_all_processes_together() {
    let world = World::new();
    world.compile_c("hog", HOG);
    limited(
        &world,
        "memoryMiB",
        256,
        "hog 40 4 0 & hog 40 4 0 & hog 40 4 0; wait",
    )
    .ok();
    assert!(hits(&world).is_empty());
    let three = "hog 40 4 0 hold & hog 40 4 0 hold & hog 40 4 0 hold; wait";
    limited(&world, "memoryMiB", 64, three)
        .exits(137)
        .stderr_has("limit reached");
    assert_eq!(hits(&world), ["cordon.limits.memoryMiB: 64"]);
}

#[test]
fn memory_that_processes_share_counts_once() {
    let world = World::new();
    world.compile_c("hog", HOG);
    limited(&world, "memoryMiB", 64, "hog 40 4 5").ok();
    assert!(hits(&world).is_empty());
}

#[test]
fn one_process_is_stopped_and_logged_whether_it_grows_slowly_or_at_once() {
    for hog in [
        "hog 512 2 0",
        "hog 100 100 0 hold",
        "hog 512 512 0",
        "hog 4096 4096 0",
    ] {
        let world = World::new();
        world.compile_c("hog", HOG);
        limited(&world, "memoryMiB", 64, hog).fails();
        assert_eq!(hits(&world)[0], "cordon.limits.memoryMiB: 64", "{hog}");
    }
}

#[test]
fn exactly_as_many_processes_start_as_the_limit_says() {
    let world = World::new();
    world.compile_c("forker", FORKER);
    limited(&world, "processes", 50, "exec forker")
        .ok()
        .prints("40\n");
    assert!(hits(&world).is_empty());
    limited(&world, "processes", 10, "exec forker")
        .ok()
        .prints("10\n");
    assert_eq!(hits(&world), ["cordon.limits.processes: 10"]);
}

#[test]
fn the_command_cannot_raise_its_limits() {
    let world = World::new();
    for (key, flag) in [("processes", "-u"), ("memoryMiB", "-d")] {
        let raise = format!("ulimit {flag} $(( $(ulimit -H {flag}) + 1 ))");
        let keep = format!("ulimit {flag} $(ulimit -H {flag})");
        limited(&world, key, 100, &keep).ok();
        limited(&world, key, 100, &raise).fails();
    }
}

#[test]
fn cordon_says_and_logs_which_mechanism_is_in_force() {
    let world = World::new();
    let said = "at most 100 MiB of memory, enforced by rlimits, as no cgroup v2 is delegated";
    limited(&world, "memoryMiB", 100, "true")
        .ok()
        .stderr_has(said);
    let event = &world.events_of("policy")[0];
    assert!(said.ends_with(event["detail"].as_str().unwrap()));
}

#[test]
fn temporary_space_is_limited_in_bytes_and_in_files() {
    for (fill, place) in [
        ("head -c 3M /dev/zero > /tmp/file", "/tmp"),
        ("head -c 3M /dev/zero > /dev/shm/file", "/dev/shm"),
        ("cd /tmp; seq 3000 | xargs touch 2> /dev/null", "/tmp"),
    ] {
        let world = World::new();
        limited(&world, "tmpMiB", 4, fill).ok();
        assert!(hits(&world).is_empty());
        limited(&world, "tmpMiB", 2, fill)
            .fails()
            .stderr_has(&format!("{place} was full"));
        assert_eq!(hits(&world), ["cordon.limits.tmpMiB: 2"]);
    }
}

#[test]
fn a_limit_on_a_tmp_that_is_the_hosts_stops_the_start() {
    let world = World::new();
    world
        .confined_with(&["--allow-write", "/tmp"], "true")
        .run()
        .ok();
    world.user_policy("cordon.limits.tmpMiB = 8");
    let refused = world
        .confined_with(&["--allow-write", "/tmp"], "touch ran")
        .run();
    refused
        .exits(125)
        .stderr_has("cannot enforce cordon.limits.tmpMiB");
    assert!(!world.exists("ran"));
}

#[test]
fn a_project_can_only_lower_a_limit_and_nobody_can_raise_an_admins() {
    let world = World::new();
    let size = |flags: &[&str]| {
        let df = world.confined_with(flags, "df -m --output=size /tmp | tail -1");
        df.run().ok().stdout.trim().to_owned()
    };
    let raised = [
        "--settings",
        r#"{ "cordon": { "limits": { "tmpMiB": 32 } } }"#,
    ];
    world.user_policy("cordon.limits.tmpMiB = 8");
    world.project_policy("cordon.limits.tmpMiB = 16");
    assert_eq!(size(&[]), "8");
    world.project_policy("cordon.limits.tmpMiB = 4");
    assert_eq!(size(&[]), "4");
    assert_eq!(size(&raised), "32");
    world.managed("/etc/cordon/policy.toml", "cordon.limits.tmpMiB = 12");
    assert_eq!(size(&raised), "12");
}

#[test]
fn a_limit_that_is_no_positive_whole_number_stops_the_start() {
    let world = World::new();
    for value in ["0", "-1", "1.5", "'1G'", "9223372036854775807"] {
        world.project_policy(&format!("cordon.limits.memoryMiB = {value}"));
        world
            .confined("touch ran")
            .run()
            .exits(125)
            .stderr_has(".cordon.toml:1:");
    }
    assert!(!world.exists("ran"));
}

/// `script` as a supervised agent, with one limit.
fn supervised(world: &World, key: &str, value: u64, script: &str) -> Output {
    let settings = json!({ "cordon": { "limits": { key: value } } }).to_string();
    world
        .cordon(["supervise", "--settings", &settings, "sh", "-c", script])
        .run()
}

#[test]
fn a_supervised_agent_has_every_limit() {
    let world = World::new();
    world.compile_c("hog", HOG);
    world.compile_c("forker", FORKER);
    let fill = "head -c 3M /dev/zero > /tmp/file";
    supervised(&world, "wallSeconds", 600, "sleep 1.2").ok();
    supervised(&world, "processes", 50, "exec forker")
        .ok()
        .prints("40\n");
    supervised(&world, "tmpMiB", 4, fill).ok();
    let said = supervised(&world, "memoryMiB", 256, "hog 100 4 0")
        .ok()
        .stderr;
    assert_eq!(said.matches("at most 256 MiB").count(), 1, "{said}");
    assert!(hits(&world).is_empty());

    supervised(&world, "wallSeconds", 1, "sleep 600").exits(124);
    supervised(&world, "processes", 10, "exec forker")
        .ok()
        .prints("10\n");
    supervised(&world, "tmpMiB", 2, fill).fails();
    supervised(&world, "memoryMiB", 64, "hog 100 4 0 hold").exits(137);
    assert_eq!(hits(&world).len(), 4);
}

#[test]
fn the_built_in_agent_is_ended_when_its_time_is_over() {
    let world = World::new();
    let agent = |seconds: u64, reply: Reply| {
        let settings = json!({ "cordon": { "limits": { "wallSeconds": seconds } } }).to_string();
        let model = Model::start([reply]);
        model
            .point(world.cordon(["agent", "--settings", &settings, "-p", "Hello"]))
            .run()
    };
    agent(600, Reply::text("Done")).ok().prints("Done\n");
    assert!(hits(&world).is_empty());
    let over = world.path("../outside/over");
    let late = Reply::text("Late").held_until(move || over.exists());
    agent(1, late).exits(125).stderr_has("limit reached");
    world.write("../outside/over", "");
    assert_eq!(hits(&world), ["cordon.limits.wallSeconds: 1"]);
}
