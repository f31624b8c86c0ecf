//! Shells that a test drives one line at a time, and disks that it can fill.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::support::{Cmd, Output, Running, World, wait_until};

/// Runs each line of its input as a command of the live session.
const AGENT: &str = r#"
cordon = Cordon(os.environ["CORDON_SOCKET"])
for line in sys.stdin:
    cordon.call("command.run", {"argv": ["sh", "-c", line, "live"]}, fds=[os.open(os.devnull, 0), 1, 2])
"#;

pub struct Actor {
    pub process: Running,
    lines: usize,
}

impl Actor {
    fn start(command: Cmd) -> Self {
        let mut actor = Self {
            process: command.spawn(),
            lines: 0,
        };
        actor.does(":");
        actor
    }

    pub fn user(world: &World) -> Self {
        Self::start(world.command("sh"))
    }

    /// One `cordon run`, whose command ends in `tag`.
    pub fn run(world: &World, flags: &[&str], tag: &str) -> Self {
        Self::start(world.cordon(["run"]).args(flags).args(["sh", "-s", tag]))
    }

    /// A live session, in which each line is a command.
    pub fn live(world: &World) -> Self {
        let client = include_str!("../../examples/client.py");
        let agent = format!("import os\n__name__ = ''\n{client}{AGENT}");
        Self::start(world.cordon(["supervise", "python3", "-ISc", &agent]))
    }

    /// Returns when the line has been run.
    pub fn does(&mut self, line: &str) -> &mut Self {
        self.lines += 1;
        let done = format!("done {}.", self.lines);
        self.process.send(format!("{line}; echo {done}\n"));
        self.process.wait_for(&done);
        self
    }

    /// The way to `path` in this actor's mounts.
    pub fn sees(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.process.pid(), path.display()).into()
    }

    pub fn ends(self) -> Output {
        self.process.wait().ok()
    }
}

/// The journals of the sessions that have changed something so far. `state` is `$XDG_STATE_HOME`.
pub fn journals(state: &Path, root: &Path) -> Vec<PathBuf> {
    let state = state.join("cordon");
    let running = cordon_workspace::running(&state, root).into_iter();
    let running = running.filter(|session| !session.paths.is_empty());
    let dirs = running.map(|session| state.join("running").join(session.header.session));
    dirs.map(|dir| dir.join("journal")).collect()
}

/// Waits until each journal's heartbeat has had its turn to see what the command has done.
pub fn await_heartbeats(state: &Path, root: &Path) {
    let due = SystemTime::now() + Duration::from_millis(120);
    for journal in journals(state, root) {
        let mut beats = HashSet::new();
        wait_until("the heart has beaten", || {
            let Ok(beat) = journal.metadata().and_then(|file| file.modified()) else {
                return true;
            };
            beats.extend((beat > due).then_some(beat));
            beats.len() > 3
        });
    }
}

/// Moves the world's project, its state folder or both to a disk of 8 MiB. Only the world's
/// commands can see into it.
pub fn use_small_disk(world: &mut World, project: bool, state: bool) {
    let disk = world.mkdir(world.root.join("disk"));
    let new_project = world.mkdir(disk.join("project"));
    world
        .as_root("mount -t tmpfs -o size=8m,mode=777 disk disk")
        .run()
        .ok();
    if project {
        world.sh("cp -a . ../disk/project");
        world.project = new_project;
    }
    if state {
        world.state = disk.join("state");
        world
            .env
            .insert("XDG_STATE_HOME".into(), world.state.clone().into());
    }
}

/// The last release, or whatever `CORDON_TEST_BINARY` names, takes the place of this build.
pub fn use_chosen_binary(world: &World) {
    if let Some(binary) = std::env::var_os("CORDON_TEST_BINARY") {
        std::fs::remove_file(world.binary()).unwrap();
        std::fs::hard_link(&binary, world.binary())
            .or_else(|_| std::fs::copy(&binary, world.binary()).map(drop))
            .unwrap();
    }
}
