//! A terminal that tmux holds.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use crate::conversation::DEADLINE;
use crate::support::{Cmd, Running, World, wait_until};

/// Each look starts a program.
const PAUSE: Duration = Duration::from_millis(400);

/// What a program asks, and the keys that answer.
pub type Dialogs<'a> = &'a [(&'a str, &'a [&'a str])];

pub struct Screen<'a> {
    world: &'a World,
    socket: PathBuf,
    _server: Running,
}

impl<'a> Screen<'a> {
    /// Runs a line of shell, and then shows its status.
    pub fn start(world: &'a World, name: &str, line: &str) -> Self {
        let socket = world.root.join(name);
        let server = world
            .command("tmux")
            .arg("-S")
            .arg(&socket)
            .arg("-D")
            .spawn();
        wait_until("tmux listens", || socket.exists());
        let screen = Self {
            world,
            socket,
            _server: server,
        };
        // An agent would ask tmux about the terminal, on a socket that is closed to it.
        let line = format!("env -u TMUX {line}; echo ended with $?; sleep 600");
        screen
            .tmux(&["new-session", "-d", "-x120", "-y60", &line])
            .run()
            .ok();
        screen
    }

    fn tmux(&self, words: &[&str]) -> Cmd {
        self.world
            .command("tmux")
            .arg("-S")
            .arg(&self.socket)
            .args(words)
    }

    pub fn text(&self) -> String {
        self.tmux(&["capture-pane", "-p"]).run().ok().stdout
    }

    /// Waits for `text`. On the way it answers each of `dialogs`, for as long as that is shown.
    #[track_caller]
    pub fn see(&self, text: &str, dialogs: Dialogs) {
        self.until(text, |screen| screen.contains(text), dialogs);
    }

    /// Waits until Cordon asks about `host`.
    #[track_caller]
    pub fn see_question(&self, host: &str, dialogs: Dialogs) {
        let is_asked = |screen: &str| {
            screen
                .split_once(&format!("connect to {host}"))
                .is_some_and(|it| it.1.contains("[n]o:"))
        };
        self.until(host, is_asked, dialogs);
    }

    #[track_caller]
    fn until(&self, text: &str, is_shown: impl Fn(&str) -> bool, dialogs: Dialogs) {
        let (begun, mut earlier) = (Instant::now(), String::new());
        loop {
            let now = self.text();
            if is_shown(&now) {
                return;
            }
            let is_lost = begun.elapsed() > DEADLINE || now.contains("ended with");
            assert!(!is_lost, "{text:?} is not on the screen:\n{now}");
            // Programs ignore keys that come just after a question.
            let is_open = |shown: &str| now.contains(shown) && earlier.contains(shown);
            match dialogs.iter().find(|(shown, _)| is_open(shown)) {
                Some((_, keys)) => {
                    keys.iter().for_each(|key| self.press(key));
                    earlier.clear();
                }
                None => earlier = now,
            }
            thread::sleep(PAUSE);
        }
    }

    pub fn press(&self, key: &str) {
        // Keys in quick succession pass for a paste.
        thread::sleep(PAUSE);
        self.tmux(&["send-keys", key]).run().ok();
    }

    /// Types a line, and presses Enter until `outcome` is shown. A busy agent drops that key.
    #[track_caller]
    pub fn enter(&self, line: &str, outcome: &str) {
        self.press(line);
        self.see(line, &[]);
        self.see(outcome, &[(line, &["Enter"])]);
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]).run();
    }
}
