//! The full terminal, in a real tmux.

mod commands;
mod drawing;
mod editing;
mod questions;
mod voice;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::support::model::text_of;
use super::support::wait_until;
use super::*;

const SMALL: (usize, usize) = (80, 24);
const LARGE: (usize, usize) = (200, 50);
/// The empty prompt says this between turns.
const IDLE: &str = "Ask anything";
/// A question says this once it takes an answer.
const LISTENING: &str = "enter to choose";

/// `cordon agent` in a tmux server of its own.
struct Tmux<'a> {
    world: &'a World,
}

impl<'a> Tmux<'a> {
    #[track_caller]
    fn open(world: &'a World, model: &Model, size: (usize, usize), flags: &str) -> Self {
        let line = format!(
            "trap : INT; echo before; env --default-signal cordon agent {flags}; echo \"<$?>\"; stty -a; exec cat -v"
        );
        let (tmux, [width, height]) = (Self { world }, [size.0, size.1].map(|n| n.to_string()));
        let start = tmux.command(&["new-session", "-d", "-x", &width, "-y", &height, &line]);
        model.point(start).run().ok();
        tmux.expect("% context");
        tmux
    }

    fn command(&self, arguments: &[&str]) -> Cmd {
        let tmux = self
            .world
            .command("tmux")
            .args(["-u", "-f", "/dev/null", "-S"]);
        tmux.arg(self.world.root.join("tmux")).args(arguments)
    }

    #[track_caller]
    fn run(&self, arguments: &[&str]) -> String {
        self.command(arguments).run().ok().stdout
    }

    fn screen(&self) -> String {
        self.run(&["capture-pane", "-p"])
    }

    /// The scrollback and the screen.
    fn all(&self) -> String {
        self.run(&["capture-pane", "-p", "-S", "-"])
    }

    fn coloured(&self) -> String {
        self.run(&["capture-pane", "-pe", "-S", "-"])
    }

    fn variable(&self, format: &str) -> String {
        self.run(&["display-message", "-p", format])
            .trim()
            .to_owned()
    }

    /// Gives the screen.
    #[track_caller]
    fn until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen = self.screen();
            if holds(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "no {what:?} in:\n{}", self.all());
            std::thread::sleep(Duration::from_millis(60));
        }
    }

    #[track_caller]
    fn expect(&self, text: &str) -> String {
        self.until(text, |screen| screen.contains(text))
    }

    /// Waits for this text, and for the end of the turn.
    #[track_caller]
    fn settle(&self, text: &str) -> String {
        self.until(text, |screen| {
            screen.contains(text) && screen.contains(IDLE)
        })
    }

    /// By tmux's names for them, with spaces between.
    fn press(&self, keys: &str) {
        self.run(
            &["send-keys"]
                .into_iter()
                .chain(keys.split(' '))
                .collect::<Vec<_>>(),
        );
    }

    fn write(&self, text: &str) {
        self.run(&["send-keys", "-l", "--", text]);
    }

    fn enter(&self, line: &str) {
        self.write(&format!("{line}\r"));
    }

    fn paste(&self, text: &str) {
        let file = self.world.write(self.world.root.join("pasted"), text);
        self.run(&[
            "load-buffer",
            file.to_str().unwrap(),
            ";",
            "paste-buffer",
            "-p",
        ]);
    }

    /// Waits until a question with this text takes an answer, gives one, and returns the screen.
    #[track_caller]
    fn answer(&self, text: &str, keys: &str) -> String {
        let screen = self.until(text, |screen| {
            screen.contains(LISTENING)
                && screen
                    .lines()
                    .any(|row| row.starts_with(['┃', '│']) && row.contains(text))
        });
        self.press(keys);
        screen
    }

    #[track_caller]
    fn leave(self, model: &Model) {
        self.expect(IDLE);
        self.press("C-d");
        self.expect("<0>");
        model.finished();
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        let _ = self.command(&["kill-server"]).run();
        // The session ends at the hang-up, and the world must outlive it.
        let (binary, deadline) = (
            self.world.agent_binary(),
            Instant::now() + Duration::from_secs(10),
        );
        while is_running(self.world, binary.to_str().unwrap()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

/// The last thing that the user said in each request.
fn prompts(model: &Model) -> Vec<String> {
    let last = |list: &Value| list.as_array().unwrap().last().unwrap().clone();
    let requests = model.requests();
    let contents = requests
        .iter()
        .map(|request| last(&request.body["messages"])["content"].clone());
    contents
        .map(|content| text_of(&json!([last(&content)])))
        .collect()
}

/// A reply that rests in its middle, and the way to let it go on.
fn held(reply: Reply) -> (Reply, impl Fn()) {
    let flag = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&flag);
    let reply = reply.held_until(move || seen.load(Ordering::SeqCst));
    (reply, move || flag.store(true, Ordering::SeqCst))
}

#[track_caller]
fn has_all(screen: &str, texts: &[&str]) {
    let missing: Vec<_> = texts
        .iter()
        .filter(|text| !screen.contains(**text))
        .collect();
    assert!(missing.is_empty(), "no {missing:?} in:\n{screen}");
}
