//! A real pseudo-terminal.

use super::{Running, World};

/// An interactive bash on a terminal that `script` holds.
pub struct Terminal {
    script: Running,
    /// How much of the screen has been matched.
    seen: usize,
    pub device: String,
}

impl Terminal {
    pub fn open(world: &World) -> Self {
        let shell = "PS1='<prompt>' exec env --default-signal bash --norc --noediting -i";
        let script = world.command("script").args(["-qc", shell, "/dev/null"]);
        let mut terminal = Self {
            script: script.env("TERM", "dumb").spawn(),
            seen: 0,
            device: String::new(),
        };
        terminal.expect("<prompt>");
        terminal.enter("stty -echo; set -b");
        terminal.expect("<prompt>");
        terminal.device = terminal.ask("tty");
        terminal
    }

    pub fn press(&mut self, keys: &str) {
        self.script.send(keys);
    }

    pub fn enter(&mut self, line: &str) {
        self.press(&format!("{line}\n"));
    }

    /// Waits for this text, and returns what came between the last match and it.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let screen = self.script.wait_for_after(self.seen, text);
        let between = screen[self.seen..].split(text).next().unwrap();
        self.seen += between.len() + text.len();
        between.trim().to_owned()
    }

    /// Runs a line at the prompt, and returns what it printed.
    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        self.enter(line);
        self.expect("<prompt>")
    }
}
