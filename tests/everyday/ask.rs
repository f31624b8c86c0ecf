//! `cordon run --ask` and `cordon shell`, on a real terminal with a job-control shell.

use std::time::Duration;

use serde_json::json;

use crate::support::Terminal;
use crate::{MANAGED, World, connected_world};

const PROMPT: &str = "[n]o: ";
const REMOTE: &str = "curl -fs http://one.test:8080/";
const LOCAL: &str = "curl -fs --noproxy '*' http://127.0.0.1:5433/";

/// Starts `script` under `cordon run --ask`.
fn start(world: &World, flags: &str, script: &str) -> Terminal {
    world.write("script", script);
    let mut terminal = Terminal::open(world);
    terminal.enter(&format!(
        "cordon run --ask {flags} bash script; echo \"<status $?>\""
    ));
    terminal
}

#[track_caller]
fn answer(terminal: &mut Terminal, about: &str, word: &str) {
    let shown = terminal.expect(PROMPT);
    assert!(shown.contains(about), "{shown}");
    terminal.enter(word);
}

/// Waits for the end, before which no further question may come. Gives all that was printed.
#[track_caller]
fn ends(terminal: &mut Terminal, status: u8) -> String {
    let screen = terminal.expect("<status ");
    assert_eq!(terminal.expect(">"), status.to_string(), "{screen}");
    assert!(!screen.contains("Allow?"), "{screen}");
    terminal.expect("<prompt>");
    screen
}

#[test]
fn always_holds_for_later_runs_until_it_is_revoked() {
    let (world, _servers) = connected_world();
    let script = format!("{REMOTE} && {LOCAL} && echo a > ../outside/file");
    world.confined(&script).run().fails();
    let mut terminal = start(&world, "", &script);
    answer(&mut terminal, "connect to one.test:8080", "a");
    answer(&mut terminal, "connect to localhost:5433", "always");
    answer(
        &mut terminal,
        &format!("write to {}\r", world.outside.display()),
        "A",
    );
    assert!(!ends(&mut terminal, 0).contains("refused"));
    assert_eq!(world.read("../outside/file"), "a\n");

    let later = world
        .confined(format!("{script} && curl -fs http://localhost:5433/"))
        .run();
    assert_eq!(later.ok().prints("<remote><local><local>").stderr, "");
    ends(&mut start(&world, "", &script), 0);
    world
        .confined("curl -fs http://two.test:8080/")
        .run()
        .fails();
    world.sh("git init -q ../other");
    for part in [REMOTE, LOCAL, "touch ../outside/b"] {
        world.confined(part).cwd("../other").run().fails();
    }

    let approvals = world
        .cordon(["approve", "--list", "--json"])
        .run()
        .ok()
        .json_lines();
    let ids = approvals.iter().map(|it| it["id"].as_str().unwrap());
    world.cordon(["approve", "--revoke"]).args(ids).run().ok();
    for part in [REMOTE, LOCAL, "touch ../outside/b"] {
        world.confined(part).run().fails();
    }
}

#[test]
fn each_answer_lasts_as_long_as_it_says_under_each_backend() {
    let (world, _servers) = connected_world();
    for backend in ["native", "bwrap", "landlock"] {
        let dir = format!("../outside/{backend}");
        world.mkdir(&dir);
        let script = format!(
            "set -e; {LOCAL}; {LOCAL}; {LOCAL}; echo > {dir}/a; echo > {dir}/a; echo > {dir}/b
             echo > {dir}/c; {REMOTE} || exit 7"
        );
        let mut terminal = start(&world, &format!("--backend {backend}"), &script);
        for (about, word) in [
            (":5433", "o"),
            (":5433", "s"),
            (backend, "o"),
            (backend, "s"),
            ("one.test", "n"),
        ] {
            answer(&mut terminal, about, word);
        }
        assert!(ends(&mut terminal, 7).contains("a person said no"));
        assert!(world.exists(format!("{dir}/c")));
    }
    world.confined(LOCAL).run().fails();
    world.confined("touch ../outside/native/d").run().fails();
}

#[test]
fn a_folder_that_is_granted_on_the_way_is_guarded_scrubbed_and_undone() {
    let world = World::new();
    world.write("../outside/old", "before");
    let script = "cd ../outside; echo after > old; echo x > .envrc; mkdir -p r/objects r/refs
        echo 'ref: refs/heads/main' > r/HEAD; printf '[core]\\nfsmonitor = touch x\\n' > r/config";
    let mut terminal = start(&world, "", script);
    answer(&mut terminal, "outside", "s");
    assert!(ends(&mut terminal, 0).contains("quarantined"));
    assert!(!world.exists("../outside/.envrc") && !world.exists("../outside/r/config"));
    assert_eq!(world.read("../outside/old"), "after\n");
    world.cordon(["undo", "--yes"]).run().ok();
    assert_eq!(world.read("../outside/old"), "before");
}

#[test]
fn denies_locks_and_the_hosts_programs_are_not_asked_about() {
    let (world, _servers) = connected_world();
    world.sh("mkdir -p ~/.ssh ~/.local/bin; touch ../outside/old");
    let all =
        |writes: &str| format!("{REMOTE} || {LOCAL} || touch {writes} || chmod 600 ../outside/old");
    world.user_settings(json!({"sandbox": {
        "network": {"deniedDomains": ["one.test", "127.0.0.1:5433"]},
        "filesystem": {"denyWrite": [world.outside]},
    }}));
    let closed = "../outside/a ~/.ssh/a ~/.bashrc ~/.local/bin/git ../bin/git ../state/cordon/a";
    ends(&mut start(&world, "", &all(closed)), 1);
    assert_eq!(
        world
            .sh("find ../home ../bin ../outside ../state -name a -o -name git -o -name .bashrc")
            .stdout,
        ""
    );

    world.user_settings("{}");
    let mut terminal = start(
        &world,
        "",
        &format!("{REMOTE}; {LOCAL}; touch ../outside/b"),
    );
    for about in ["one.test", "5433", "outside"] {
        answer(&mut terminal, about, "a");
    }
    ends(&mut terminal, 0);
    let locked = [
        "sandbox.network.allowedDomains",
        "sandbox.filesystem.allowWrite",
    ];
    world.managed(MANAGED, json!({"cordon": {"locked": locked}}));
    ends(&mut start(&world, "", &all("../outside/a")), 1);
    world.managed(
        MANAGED,
        json!({"cordon": {"locked": ["sandbox.network.allowLocalPorts"]}}),
    );
    ends(&mut start(&world, "", LOCAL), 7);
}

/// It writes without pause, and has the kernel continue it whenever it is stopped.
const RESTLESS: &str = r#"
#include <fcntl.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>
int main(void) {
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    struct itimerspec often = {{0, 5000000}, {0, 5000000}};
    timer_t timer;
    setsid();
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) || timer_settime(timer, 0, &often, 0)) return 1;
    for (int file = open("ticks", O_WRONLY | O_CREAT, 0600);; usleep(5000)) write(file, ".", 1);
}
"#;

#[test]
fn nothing_runs_while_the_question_is_shown() {
    let world = World::new();
    world.compile_c("restless", RESTLESS);
    let script = "restless & until test -s ticks; do sleep 0.01; done; touch ../outside/a
        rm -f seen; cp ticks seen; while cmp -s ticks seen; do sleep 0.01; done";
    let mut terminal = start(&world, "", script);
    terminal.expect(PROMPT);
    let ticks = world.read("ticks");
    std::thread::sleep(Duration::from_millis(300));
    assert_eq!(world.read("ticks"), ticks);
    terminal.enter("o");
    ends(&mut terminal, 0);
}

#[test]
fn what_was_typed_ahead_answers_nothing_and_the_modes_come_back() {
    let world = World::new();
    let script =
        "stty raw -echo; stty -g > before; echo '<ready>'; until test -e go; do sleep 0.01; done
        touch ../outside/a; status=$?; stty -g > after; stty -raw; exit $status";
    let mut terminal = start(&world, "", script);
    terminal.expect("<ready>");
    terminal.press("a\na\ra\n");
    world.write("go", "");
    answer(&mut terminal, "outside", "perhaps");
    terminal.expect(PROMPT);
    terminal.press("n\r");
    ends(&mut terminal, 1);
    assert!(!world.exists("../outside/a"));
    assert_eq!(world.read("before"), world.read("after"));
}

#[test]
fn ctrl_c_a_signal_and_the_clock_each_end_the_question_with_a_no() {
    let world = World::new();
    let script = "touch ../outside/a && exit 0; sleep 0.5; exit 3";
    let mut terminal = start(&world, "", script);
    terminal.expect(PROMPT);
    terminal.press("\x03");
    terminal.expect("<prompt>");
    let modes = terminal.ask("stty -g");

    terminal
        .enter("sh -c 'echo $$ > pid; exec cordon run --ask bash script'; echo \"<status $?>\"");
    terminal.expect(PROMPT);
    world.sh("kill $(cat pid)");
    ends(&mut terminal, 143);
    assert_eq!(terminal.ask("stty -g"), modes);

    world.user_policy("cordon.approvalTimeoutSeconds = 2");
    let mut terminal = start(&world, "", script);
    terminal.expect("No answer came");
    ends(&mut terminal, 3);
    assert!(!world.exists("../outside/a"));
}

#[test]
fn with_no_terminal_or_in_the_background_the_refusal_stands() {
    let world = World::new();
    let run = |args: &[&str]| {
        world
            .command("setsid")
            .args(["-w", "cordon", "run"])
            .args(args)
            .stdin("a\n")
            .run()
    };
    run(&["--ask", "touch", "../outside/a"])
        .exits(1)
        .stderr_has("there is no terminal")
        .stderr_has("--allow-write");
    world.user_policy("cordon.ask = true");
    assert_eq!(run(&["true"]).ok().stderr, "");
    run(&["touch", "../outside/a"])
        .exits(1)
        .stderr_has("there is no terminal");

    let mut terminal = Terminal::open(&world);
    terminal.enter("cordon run touch ../outside/a & wait $!; echo \"<status $?>\"");
    ends(&mut terminal, 1);
    assert!(
        json!(world.events_of("permission"))
            .to_string()
            .contains("in the background")
    );
    terminal.enter("cordon run touch ../outside/a; echo \"<status $?>\"");
    answer(&mut terminal, "outside", "o");
    ends(&mut terminal, 0);
}

#[test]
fn the_shell_is_marked_asks_and_keeps_its_jobs() {
    let world = World::new();
    world.write(
        world.home.join(".bashrc"),
        "PROMPT_COMMAND='PS1=\"<theme>\"'\n",
    );
    let mut terminal = Terminal::open(&world);
    terminal.enter("SHELL=/bin/bash cordon shell; echo \"<status $?>\"");
    terminal.expect("(cordon) <theme>");
    terminal.enter("sleep 600 & sleep 600 & kill -STOP %2; wait %2");
    terminal.expect("(cordon) <theme>");
    terminal
        .enter("sh -c 'touch ../outside/a; echo \"<$((1 + 1))>\"; read line; echo \"<$line>\"'");
    answer(&mut terminal, "outside", "s");
    terminal.expect("<2>");
    terminal.enter("typed");
    assert!(!terminal.expect("<typed>").contains("Stopped"));
    terminal.enter("jobs; kill -9 %1 %2; wait; while jobs %2; do :; done; exit 4");
    terminal.expect("Running");
    terminal.expect("Stopped");
    assert!(!ends(&mut terminal, 4).contains("cordon:"));

    terminal.enter("SHELL=/bin/sh cordon shell");
    terminal.expect("(cordon) ");
}

#[test]
fn a_stored_approval_of_a_folder_stays_readable() {
    let world = World::new();
    let stored = include_str!("../fixtures/approvals/v1-folder.json");
    world.write(
        world.state.join("cordon/approvals/0123456789ab.json"),
        stored.replace("/home/u", world.root.to_str().unwrap()),
    );
    world.confined("touch ../outside/a").run().ok();
    world
        .cordon(["approve", "--list"])
        .run()
        .ok()
        .stdout_has("write to");
}
