//! Statuses, signals, pipes and arguments pass through as if Cordon were not there.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::process::Signal;

use crate::support::{Cmd, World};
use crate::works;

/// A suite that runs in the background starts with some signals ignored, and Cordon passes that on.
fn with_default_signals(world: &World, script: &str) -> Cmd {
    let args = ["--default-signal", "cordon", "run", "-c", script];
    world.command("env").args(args)
}

#[test]
fn the_commands_status_is_cordons() {
    let world = World::new();
    for status in [0, 1, 2, 42, 124, 125, 126, 127, 255] {
        let output = world.confined(format!("exit {status}")).run();
        assert_eq!(output.exits(status).stderr, "");
    }
}

#[test]
fn a_command_that_dies_of_a_signal_gives_128_plus_its_number() {
    let world = World::new();
    for (name, number) in [
        ("HUP", 1),
        ("INT", 2),
        ("KILL", 9),
        ("SEGV", 11),
        ("TERM", 15),
    ] {
        let script = format!("kill -{name} $$; sleep 60");
        with_default_signals(&world, &script)
            .run()
            .exits(128 + number);
    }
    assert_eq!(world.git_status(), "");
}

#[test]
fn programs_are_found_and_refused_as_env_does_it() {
    let world = World::new();
    world.write("not-executable", "");
    world.write_executable("no-first-line", "exit 3\n");
    world.write_executable("no-interpreter", "#!/absent\n");
    for (program, status) in [
        ("absent", 127),
        ("./absent", 127),
        ("./no-interpreter", 127),
        ("./not-executable", 126),
        ("/", 126),
        ("./no-first-line", 3),
    ] {
        world.command("env").arg(program).run().exits(status);
        let output = world.cordon(["run", program]).run().exits(status);
        if status > 125 {
            output.stderr_has(program).prints("");
        }
    }
}

#[test]
fn cordons_own_failure_is_125_and_the_command_does_not_run() {
    let world = World::new();
    world.cordon(["run"]).run().exits(125);
    world
        .confined_with(&["--no-such-flag"], "touch ran")
        .run()
        .exits(125);
    world.project_settings("{ broken");
    world.confined("touch ran").run().exits(125).prints("");
    assert!(!world.exists("ran"));
}

#[test]
fn arguments_environment_folder_user_umask_and_limits_arrive_unchanged() {
    let world = World::new();
    let odd = OsStr::from_bytes(b"caf\xe9 *\n");
    let args = ["run", "printf", "%s|", "--help", "-c", "", "--"];
    let printed = world.cordon(args).arg(odd).run().ok().stdout_bytes;
    assert_eq!(printed, b"--help|-c||--|caf\xe9 *\n|");

    world.mkdir("sub");
    let report = "printenv ODD HOME; pwd -P; id -u; id -g; umask; ulimit -Sn; ulimit -Hn; nice";
    let through = |runner: &str| {
        let script = format!("umask 027; ulimit -Sn 200; nice -n 3 {runner} sh -c '{report}'");
        let shell = world.unconfined(script).env("ODD", odd).cwd("sub");
        shell.run().ok().stdout_bytes
    };
    assert_eq!(through("cordon run"), through("env"));
}

#[test]
fn signals_that_nohup_or_a_shell_ignores_stay_ignored_and_none_is_blocked() {
    let world = World::new();
    for setup in ["", "--ignore-signal=HUP,INT,QUIT"] {
        let report = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
        let through = |runner| world.sh(format!("env {setup} {runner} {report}")).stdout;
        assert_eq!(through("cordon run"), through("env"), "with {setup:?}");
    }
}

#[test]
fn a_signal_sent_to_cordon_reaches_the_command() {
    let world = World::new();
    for (signal, name) in [
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::QUIT, "QUIT"),
        (Signal::TERM, "TERM"),
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
        (Signal::WINCH, "WINCH"),
    ] {
        let script = format!("trap 'echo got; exit 7' {name}; sleep 600 & echo ready; wait");
        let running = with_default_signals(&world, &script).spawn();
        running.wait_for("ready");
        running.signal(signal);
        running.wait().exits(7).prints("ready\ngot\n");
    }
}

#[test]
fn nothing_outlives_the_command_or_a_killed_cordon() {
    let world = World::new();
    // `wait` returns only once every holder of the output pipe has gone.
    let daemon = "setsid sleep 600 & echo ready";
    world.confined(daemon).run().ok();
    let running = world.confined(format!("{daemon}; sleep 600")).spawn();
    running.wait_for("ready");
    running.signal(Signal::KILL);
    running.wait().exits(137);
}

#[test]
fn pipes_carry_any_bytes_and_keep_the_two_outputs_apart() {
    let world = World::new();
    let bytes: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    let output = world
        .confined("cat; echo aside >&2")
        .stdin(&*bytes)
        .run()
        .ok();
    assert!(output.stdout_bytes == bytes);
    assert_eq!(output.stderr, "aside\n");
}

#[test]
fn input_that_the_command_does_not_read_is_left_for_the_next() {
    let world = World::new();
    let shared = world.sh("printf 'a\\nb\\n' | { cordon run -c 'read x; echo got $x'; cat; }");
    shared.prints("got a\nb\n");
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let world = World::new();
    let script = "cordon run yes | head -1; echo ${PIPESTATUS[0]}";
    let output = world.command("bash").args(["-c", script]).run();
    assert_eq!(output.prints("y\n141\n").stderr, "");
}

#[test]
fn stdio_can_be_opened_by_name_wherever_it_leads() {
    let world = World::new();
    let script = "cordon run -c 'cat /dev/stdin > /dev/stdout; echo b >> /dev/stderr
        echo c >> /proc/self/fd/1; echo d | cat >> /dev/fd/1'";
    world
        .sh(format!("echo a | {script} 2>&1 | cat"))
        .prints("a\nb\nc\nd\n");
    for file in ["log", "../outside/log"] {
        world.sh(format!("echo a | {script} >> {file} 2>&1"));
        assert_eq!(world.read(file), "a\nb\nc\nd\n");
    }
}

#[test]
fn process_substitution_and_here_documents_work() {
    let world = World::new();
    let script = "bash -c 'cat <(echo a) - <<< b; echo c > >(cat); wait $!'";
    works(&world, script).prints("a\nb\nc\n");
}

/// As under `nsenter`, where the session and the process group both have the id 0.
#[test]
fn a_session_that_began_in_another_pid_namespace_is_no_obstacle() {
    let world = World::new();
    let script = "cut -d' ' -f5,6 /proc/self/stat; cordon run -c 'exit 3'; echo $?";
    let unshare = ["--map-current-user", "--pid", "--fork", "--mount-proc"];
    let entered = world.command("unshare").args(unshare);
    let run = entered.args(["sh", "-c", script]).run();
    run.exits(0).prints("0 0\n3\n");
}

#[test]
fn orphans_are_reaped() {
    let world = World::new();
    let script = "pid=$(sh -c 'sleep 0.05 > /dev/null & echo $!')
        while test -e /proc/$pid; do sleep 0.02; done";
    works(&world, script);
}
