//! Long work shows its progress on a terminal, and nowhere else.

use crate::support::World;

const V1: &str = include_str!("../fixtures/audit/v1.jsonl");

/// Exports a log whose second half comes over a second late, and gives what the terminal was sent.
fn screen(redirection: &str) -> (World, String) {
    let world = World::new();
    world.write("log", V1);
    let work = format!(
        "mkfifo slow.jsonl; {{ cat log; sleep 1.2; cat log; }} > slow.jsonl & \
         cordon audit export --format csv slow.jsonl > out {redirection}"
    );
    let script = world.command("script").args(["-qec", &work, "/dev/null"]);
    let mut running = script.env("TERM", "xterm").spawn();
    crate::support::wait_until("it has ended", || running.has_exited());
    running.close_stdin();
    let screen = running.wait().ok().stdout;
    assert!(world.read("out").lines().count() > V1.lines().count());
    (world, screen)
}

#[test]
fn work_of_over_a_second_is_shown_and_then_erased() {
    let (_, screen) = screen("");
    assert!(
        screen.contains("\rcordon: exporting the events"),
        "{screen:?}"
    );
    assert!(screen.ends_with("\r\x1b[K"), "{screen:?}");
}

#[test]
fn nothing_is_shown_where_standard_error_is_no_terminal() {
    let (world, screen) = screen("2> errors");
    assert_eq!((&*screen, &*world.read("errors")), ("", ""));
}
