//! The other ways out, and what happens on a kernel that lacks something.

use rustix::process::{Pid, Signal};

use crate::support::{World, wait_until};
use crate::{LEVELS, reads};

fn world() -> World {
    let world = World::new();
    world.compile_c("kernel", include_str!("kernel.c"));
    world
}

#[test]
fn calls_that_would_pass_the_broker_are_refused() {
    let world = world();
    for (call, errno) in [
        ("io_uring", "ENOSYS"),
        ("openat2", "ENOSYS"),
        ("clone3", "ENOSYS"),
        ("keyctl", "ENOSYS"),
        ("unshare-user", "EPERM"),
        ("clone-user", "EPERM"),
        ("open_tree", "EPERM"),
        ("listener", "EBUSY"),
    ] {
        let script = format!("kernel try {call}");
        world.confined(&script).run().prints(&format!("{errno}\n"));
        let control = world.unconfined(&script).run().ok();
        assert_ne!(control.stdout.trim(), errno, "{call}");
    }
}

#[test]
fn a_call_that_the_filter_does_not_list_does_not_exist() {
    let (world, script) = (world(), "kernel try unlisted");
    world.unconfined(script).run().prints("EINVAL\n");
    for backend in crate::BACKENDS {
        crate::under(&world, backend, &[], script).prints("ENOSYS\n");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_32_bit_table_does_not_exist() {
    let world = world();
    world.unconfined("kernel try i386").run().prints("ok\n");
    world.confined("kernel try i386").run().prints("ENOSYS\n");
}

#[test]
fn the_command_has_no_privilege_and_no_descriptor_but_stdio() {
    let world = World::new();
    let script = "cordon run sh -c 'grep -E \"^(Cap|NoNewPrivs)\" /proc/self/status | cut -f2 | sort -u; ls /proc/$$/fd' 7< .";
    world
        .unconfined(script)
        .run()
        .prints("0000000000000000\n1\n0\n1\n2\n");
}

#[test]
fn a_pipe_that_the_command_line_names_is_passed_on_and_no_other() {
    let world = World::new();
    let bash = |script: &str| world.command("bash").arg("-c").arg(script).run();
    for backend in ["native", "bwrap", "landlock"] {
        let run = format!("cordon run --backend {backend}");
        bash(&format!("{run} cat <(echo a) <(echo b)"))
            .ok()
            .prints("a\nb\n");
        bash(&format!(
            "{run} -c 'cat <&3; echo d >&4' 3< <(echo c) 4> >(cat) | cat"
        ))
        .prints("c\nd\n");
        bash(&format!(
            "{run} missing /dev/fd/{{3..12}} {}",
            Vec::from_iter((3..=12).map(|n| format!("{n}< <(:)"))).join(" ")
        ))
        .exits(127);
    }
    let list =
        "sh -c 'ls /proc/$$/fd' /dev/fd/6 /dev/fd/7 /dev/fd/8 5< <(:) 6< <(:) 7< . 8< README.md";
    bash(list).stdout_has("\n5\n6\n").stdout_has("\n7\n8\n");
    bash(&format!("cordon run {list}")).prints("0\n1\n2\n6\n");

    world.write(
        "Makefile",
        "all:\n\t+@cordon run make -s inner\ninner:\n\t@echo made\n",
    );
    world
        .sh("make -sj2")
        .prints("made\n")
        .stderr_lacks("jobserver");
}

#[test]
fn the_broker_cannot_be_inspected_not_even_with_its_own_help() {
    let world = world();
    for level in LEVELS {
        let run = |script: &str| {
            world
                .confined_with(&["--settings", &reads(level)], script)
                .run()
        };
        run("cat /proc/self/maps > /dev/null && ls /proc/self/fd/ && touch /proc/self/cwd/file")
            .ok();
        for script in [
            "cat /proc/1/maps",
            "cd /proc/1 && cat ./maps",
            "cat /proc/$(ls /proc/1/task | sort -n | tail -1)/maps",
            "exec 3<> /proc/1/mem",
            "ls /proc/1/fd/",
            "touch /proc/1/root$PWD/file",
            "touch /proc/1/fd/4/file",
            "python3 -c \"import os; open('/proc/self/fd/%d' % os.open('/proc/1/maps', os.O_PATH))\"",
        ] {
            run(script).fails();
        }
    }
    world
        .confined("kernel try trace-init")
        .run()
        .prints("EPERM\n");
    world
        .confined("kernel try trace-child")
        .run()
        .prints("ok\n");
}

#[test]
fn a_signal_to_the_process_group_stays_inside() {
    let world = world();
    // With Landlock's scopes, and on a kernel whose Landlock is too old to have them.
    for (runner, reached) in [
        ("", true),
        ("cordon run", false),
        ("kernel abi 4 cordon run", false),
    ] {
        let script = format!(
            "trap 'echo outside' USR1; {runner} sh -c \"trap 'echo inside' USR1; kill -USR1 0; sleep 0.1\""
        );
        let output = world.unconfined(&script).run().stdout_has("inside");
        assert_eq!(output.stdout.contains("outside"), reached, "{output}");
    }
}

#[test]
fn the_priority_of_the_users_process_group_is_out_of_reach() {
    let world = world();
    // Anybody may ask for the lowest priority, even one who has it already.
    let was = world.sh("nice").stdout;
    for (runner, said) in [("", "done\n19\n".to_owned()), ("cordon run", was)] {
        let script = format!("{runner} renice 19 -g 0 >&2 && echo done; nice");
        let own_group = world.command("setsid").args(["-w", "sh", "-c", &script]);
        own_group.run().prints(&said);
    }
    world.confined("nice true").run().ok();
}

#[test]
fn opening_files_leaves_a_programs_processors_as_they_were() {
    let world = world();
    let show = "for n in 1 2 3; do : > f$n; done; grep Cpus_allowed: /proc/$$/status";
    for wrapper in ["", "taskset 1"] {
        let script = format!("{wrapper} sh -c '{show}'");
        world
            .confined(&script)
            .run()
            .ok()
            .prints(&world.sh(&script).stdout);
    }
}

#[test]
fn rules_hold_with_the_oldest_landlock_that_is_accepted() {
    let world = world();
    world.write("locked", "old");
    let run = |script: &str| {
        world
            .command("kernel")
            .args([
                "abi",
                "2",
                "cordon",
                "run",
                "--deny-write",
                "locked",
                "-c",
                script,
            ])
            .run()
    };
    run("mkdir a && echo x > a/b && mv a/b c && truncate -s 0 c").ok();
    run("python3 -c \"import os; os.open('locked', os.O_RDONLY | os.O_TRUNC)\"").fails();
    run("python3 -c 'from socket import *; socket(AF_UNIX, SOCK_DGRAM)'").fails();
    assert_eq!(world.read("locked"), "old");
}

#[test]
fn a_kernel_that_lacks_something_stops_the_start_with_the_remedy() {
    let world = world();
    for (lack, remedy) in [
        ("without namespaces", "user.max_user_namespaces"),
        ("without landlock", "lsm="),
        ("without listener", "seccomp user notification"),
        ("without inspection", "ptrace_scope"),
    ] {
        world
            .unconfined(format!(
                "kernel {lack} cordon run --backend native touch ran"
            ))
            .run()
            .exits(125)
            .stderr_has(remedy);
        assert!(!world.exists("ran"), "{lack}");
    }
    world
        .unconfined("kernel without nothing cordon run touch ran")
        .run()
        .ok();
}

#[test]
fn a_command_runs_bare_only_on_the_users_word_loudly_and_logged() {
    let world = world();
    let setting = r#"{"sandbox": {"failIfUnavailable": false}}"#;
    let script = "kernel without landlock cordon run touch ../outside/ran";
    world.project_settings(setting);
    world.unconfined(script).run().exits(125);
    world.user_settings(setting);
    world.confined("touch ../outside/ran").run().fails();
    let judged = script.replace("run touch", "run --fail-on refusal touch");
    world.unconfined(&judged).run().exits(125);
    assert!(!world.exists("../outside/ran"));
    world.unconfined(script).run().ok().stderr_has("NO sandbox");
    let events = world.events_of("command");
    assert!(
        events.last().unwrap()["detail"]
            .as_str()
            .unwrap()
            .contains("unconfined")
    );
}

#[test]
fn the_command_dies_with_its_broker() {
    let world = World::new();
    let running = world
        .confined("echo ready; read _; touch ../outside/file late")
        .spawn();
    running.wait_for("ready");
    let children = format!("/proc/{0}/task/{0}/children", running.pid());
    let broker = std::fs::read_to_string(children)
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    rustix::process::kill_process(Pid::from_raw(broker).unwrap(), Signal::KILL).unwrap();
    wait_until("Cordon exits", || running.has_exited());
    running.wait().exits(125).stderr_has("broker");
    assert!(!world.exists("late") && !world.exists("../outside/file"));
}
