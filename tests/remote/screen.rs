//! `cordon attach` with the full terminal interface, in a real tmux.

use std::time::{Duration, Instant};

use super::support::Cmd;
use super::*;

struct Tmux<'a>(&'a World);

impl Tmux<'_> {
    fn command(&self, arguments: &[&str]) -> Cmd {
        let tmux = self.0.command("tmux").args(["-u", "-f", "/dev/null", "-S"]);
        tmux.arg(self.0.root.join("tmux")).args(arguments)
    }

    fn open(&self, name: &str, line: &str) {
        let line = format!("{line}; echo \"<$?>\"; exec cat");
        let start = [
            "new-session",
            "-d",
            "-s",
            name,
            "-x",
            "100",
            "-y",
            "50",
            &line,
        ];
        self.command(&start).run().ok();
    }

    fn press(&self, name: &str, keys: &str) {
        self.command(&["send-keys", "-t", name, keys]).run().ok();
    }

    #[track_caller]
    fn expect(&self, name: &str, text: &str) -> String {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen = self.command(&["capture-pane", "-pt", name]).run().stdout;
            if screen.contains(text) {
                return screen;
            }
            assert!(Instant::now() < deadline, "no {text:?} in:\n{screen}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        let _ = self.command(&["kill-server"]).run();
    }
}

#[test]
fn a_sub_agents_late_report_begins_a_turn_that_one_terminal_drives_and_another_watches() {
    let world = World::new();
    let model = late_report(world.path("flag"));
    let server = Served::start(&world, &model, &[]);
    let mut steady = server.join(&server.begin(json!({})), 0);
    let tmux = Tmux(&world);
    tmux.open("driver", &format!("cordon attach {}", server.url()));
    tmux.open("viewer", &format!("cordon attach --view {}", server.url()));
    tmux.expect("viewer", "view only");
    tmux.expect("driver", "Ask anything");
    tmux.press("driver", "send ann\r");
    assert_eq!(steady.finish_turn()["result"], "Waiting.");
    tmux.expect("viewer", "send ann");

    world.write("flag", "");
    let screen = tmux.expect("driver", "enter to choose");
    assert!(screen.contains("+ reported"), "{screen}");
    tmux.press("driver", "Enter");
    assert_eq!(steady.finish_turn()["result"], "Noted the report.");
    assert_eq!(world.read("new"), "reported\n");
    for (name, key) in [("viewer", "q"), ("driver", "C-d")] {
        tmux.expect(name, "Noted the report.");
        tmux.expect("driver", "Ask anything");
        tmux.press(name, key);
        assert!(tmux.expect(name, "<0>").contains("the session goes on"));
    }
    model.finished();
}
