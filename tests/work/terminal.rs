//! A real pseudo-terminal with a job-control shell. Each test runs bare first, as its own control.

use crate::support::{Terminal, World, wait_until};

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_Z: &str = "\x1a";
const RUNNERS: [&str; 2] = ["env", "cordon run"];

/// Reports what happens to it, one line for each thing.
const REPORTER: &str = r#"
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>
static int interrupts;
static void report(int number) {
    struct winsize size;
    ioctl(0, TIOCGWINSZ, &size);
    if (number == SIGWINCH) dprintf(1, "<size %d %d>\n", size.ws_row, size.ws_col);
    if (number == SIGINT) dprintf(1, "<interrupt %d>\n", ++interrupts);
}
int main(void) {
    char line[80];
    signal(SIGWINCH, report);
    signal(SIGINT, report);
    dprintf(1, "<ready>\n");
    while (scanf("%79s", line) == 1) dprintf(1, "<read %s>\n", line);
    dprintf(1, "<end after %d>\n", interrupts);
    return 5;
}
"#;

/// A terminal in which the reporter has started.
fn reporting(world: &World, runner: &str) -> Terminal {
    let mut terminal = Terminal::open(world);
    terminal.enter(&format!("{runner} reporter"));
    terminal.expect("<ready>");
    terminal
}

fn world_with_reporter() -> World {
    let world = World::new();
    world.compile_c("reporter", REPORTER);
    world
}

#[test]
fn the_command_has_the_terminal_and_can_open_it_by_name() {
    let world = World::new();
    let mut terminal = Terminal::open(&world);
    for runner in RUNNERS {
        let script = "test -t 0 -a -t 1 -a -t 2 && echo a > /dev/tty && echo b > $(tty) && \
                      echo c > /dev/stderr && stty raw && stty -raw";
        let printed = terminal.ask(&format!("{runner} sh -c '{script}'; echo $?"));
        assert_eq!(printed, "a\r\nb\r\nc\r\n0", "under {runner}");
    }
}

#[test]
fn the_command_can_make_terminals_of_its_own() {
    let world = World::new();
    for runner in RUNNERS {
        let inner = world.sh(format!(
            "{runner} script -qec 'test -t 0 && echo yes' /dev/null"
        ));
        inner.stdout_has("yes");
    }
}

#[test]
fn a_resize_reaches_the_command() {
    let world = world_with_reporter();
    for runner in RUNNERS {
        let mut terminal = reporting(&world, runner);
        world.sh(format!("stty -F {} rows 31 cols 113", terminal.device));
        terminal.expect("<size 31 113>");
    }
}

#[test]
fn ctrl_c_reaches_the_command_once_and_it_may_carry_on() {
    let world = world_with_reporter();
    for runner in RUNNERS {
        let mut terminal = reporting(&world, runner);
        for n in 1..=3 {
            terminal.press(CTRL_C);
            terminal.expect(&format!("<interrupt {n}>"));
            terminal.enter("alive");
            terminal.expect("<read alive>");
        }
        terminal.press(CTRL_D);
        assert_eq!(terminal.expect("<prompt>"), "<end after 3>");
        assert_eq!(terminal.ask("echo $?"), "5");
    }
}

#[test]
fn ctrl_c_ends_the_command_and_the_script_that_runs_it() {
    let world = World::new();
    for runner in RUNNERS {
        let mut terminal = Terminal::open(&world);
        // A shell leaves its script only if the command itself died of the signal.
        let command = format!("{runner} sh -c \"echo ready; exec sleep 600\"");
        terminal.enter(&format!("bash -c '{command}; echo next'"));
        terminal.expect("ready");
        terminal.press(CTRL_C);
        assert_eq!(terminal.expect("<prompt>"), "", "under {runner}");
        assert_eq!(terminal.ask("echo $?"), "130");
    }
}

#[test]
fn ctrl_z_stops_the_command_and_fg_resumes_it() {
    let world = world_with_reporter();
    for runner in RUNNERS {
        let mut terminal = reporting(&world, runner);
        for _ in 0..2 {
            terminal.press(CTRL_Z);
            assert!(terminal.expect("<prompt>").contains("Stopped"));
            assert_eq!(terminal.ask("echo $?"), "148");
            terminal.enter("fg");
            terminal.expect("reporter");
            terminal.enter("resumed");
            terminal.expect("<read resumed>");
        }
        terminal.press(CTRL_D);
        terminal.expect("<prompt>");
        assert_eq!(terminal.ask("echo $?"), "5");
    }
}

#[test]
fn a_command_that_suspends_itself_as_editors_do_returns_to_the_prompt() {
    let world = World::new();
    for runner in RUNNERS {
        let mut terminal = Terminal::open(&world);
        for stop in ["-TSTP 0", "-TSTP $$", "-STOP $$"] {
            let line = format!("{runner} sh -c 'kill {stop}; echo back > file; tr a-z A-Z < file'");
            assert!(terminal.ask(&line).contains("Stopped"), "{line}");
            assert!(terminal.ask("fg").ends_with("BACK"), "{line}");
        }
    }
}

#[test]
fn a_background_command_stops_when_it_reads_and_works_on_after_bg() {
    let world = world_with_reporter();
    for runner in RUNNERS {
        let mut terminal = Terminal::open(&world);
        terminal.enter(&format!("{runner} reporter &"));
        terminal.expect("Stopped");
        terminal.enter("fg");
        terminal.enter("typed");
        terminal.expect("<read typed>");

        let mut terminal = Terminal::open(&world);
        let script = "echo ready; until test -e go; do sleep 0.02; done; rm go";
        terminal.enter(&format!("{runner} bash -c '{script}'"));
        terminal.expect("ready");
        terminal.press(CTRL_Z);
        terminal.expect("Stopped");
        world.write("go", "");
        terminal.enter("bg");
        terminal.expect("Done");
        assert!(!world.exists("go"));
    }
}

#[test]
fn a_confined_shell_has_job_control_and_gives_the_terminal_back() {
    let world = world_with_reporter();
    for runner in RUNNERS {
        let mut terminal = Terminal::open(&world);
        terminal.enter(&format!(
            "PS1='<inner>' {runner} bash --norc --noediting -i"
        ));
        assert_eq!(terminal.expect("<inner>"), "", "under {runner}");
        terminal.enter("reporter");
        terminal.expect("<ready>");
        terminal.press(CTRL_Z);
        assert!(terminal.expect("<inner>").contains("Stopped"));
        terminal.enter("kill -9 %1; wait %1; while jobs %1; do :; done; exit 9");
        terminal.expect("<prompt>");
        assert_eq!(terminal.ask("echo $?"), "9");
    }
}

#[test]
fn closing_the_terminal_hangs_up_on_the_command() {
    let world = World::new();
    for runner in RUNNERS {
        let mut terminal = Terminal::open(&world);
        let script = "trap \"touch hung-up; exit\" HUP; sleep 60 & echo ready; wait";
        terminal.enter(&format!("{runner} sh -c '{script}'"));
        terminal.expect("ready");
        drop(terminal);
        wait_until("the command hears of it", || world.exists("hung-up"));
        world.sh("rm hung-up");
    }
}

#[test]
fn the_command_cannot_type_into_the_shell() {
    let world = World::new();
    world.compile_c(
        "typist",
        r#"#include <errno.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/ioctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(int argc, char **argv) {
            /* The kernel ignores the request's upper half. */
            unsigned long request = TIOCSTI | (argc > 1 ? 1UL << 32 : 0);
            for (char *key = "touch typed\n"; *key; key++)
                if (syscall(SYS_ioctl, 0, request, key)) return puts(strerrorname_np(errno)), 1;
        }"#,
    );
    let kernel_allows = std::fs::read_to_string("/proc/sys/dev/tty/legacy_tiocsti")
        .map_or(true, |setting| setting.trim() == "1");
    let mut terminal = Terminal::open(&world);
    for typist in ["typist", "typist wide"] {
        assert_eq!(terminal.ask(&format!("cordon run {typist}")), "EPERM");
        assert_eq!(terminal.ask("test -e typed; echo $?"), "1");

        // Where the kernel itself refuses, its error differs, so the one above is Cordon's.
        if kernel_allows {
            terminal.ask(typist);
            terminal.expect("<prompt>");
            world.sh("rm typed");
        } else {
            assert_eq!(terminal.ask(typist), "EIO");
        }
    }
}
