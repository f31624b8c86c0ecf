//! Runs a command of a world, with a deadline.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use serde_json::Value;

/// Far above what any command needs: it only turns a hang into a failure.
const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until the condition holds, and panics if it never does.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    let held = holds_by(Instant::now() + DEADLINE, condition);
    assert!(held, "timed out waiting until {what}");
}

fn holds_by(deadline: Instant, mut condition: impl FnMut() -> bool) -> bool {
    let mut pause = Duration::from_micros(500);
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(10));
    }
    true
}

/// A command that has not started yet.
#[must_use]
#[derive(Clone)]
pub struct Cmd {
    /// Programs that lead into the world's namespaces. Each replaces itself with the next.
    pub(super) wrapper: Vec<OsString>,
    pub(super) user: Option<u32>,
    pub(super) env: BTreeMap<OsString, OsString>,
    cwd: PathBuf,
    argv: Vec<OsString>,
    input: Vec<u8>,
    deadline: Duration,
}

impl Cmd {
    pub(super) fn new(program: impl AsRef<OsStr>, cwd: &Path) -> Self {
        Self {
            wrapper: Vec::new(),
            user: None,
            env: BTreeMap::new(),
            cwd: cwd.to_owned(),
            argv: vec![program.as_ref().to_owned()],
            input: Vec::new(),
            deadline: DEADLINE,
        }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.argv
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        self.env.remove(name.as_ref());
        self
    }

    /// Starts in this folder, which is absolute or relative to the project.
    pub fn cwd(mut self, dir: impl AsRef<Path>) -> Self {
        self.cwd.push(dir);
        self
    }

    /// What [`run`](Self::run) feeds to the command.
    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Runs the command to its end.
    #[track_caller]
    pub fn run(mut self) -> Output {
        let input = std::mem::take(&mut self.input);
        let mut running = self.spawn();
        let mut stdin = running.stdin.take().unwrap();
        if !input.is_empty() {
            // The command need not read it all.
            thread::spawn(move || stdin.write_all(&input));
        } else {
            drop(stdin);
        }
        running.wait()
    }

    /// Starts the command in a process group of its own, with pipes for stdio.
    #[track_caller]
    pub fn spawn(self) -> Running {
        self.spawn_with(|command| {
            command.process_group(0);
        })
    }

    /// Starts the command after `adjust` has had its say, as for other stdio. It must come to
    /// lead a process group, as under `setsid`.
    #[track_caller]
    pub fn spawn_with(self, adjust: impl FnOnce(&mut Command)) -> Running {
        let mut argv = self.wrapper.clone();
        if !argv.is_empty() {
            // Entering a mount namespace moves a process to its root.
            argv.extend(["env".into(), "-C".into(), self.cwd.clone().into()]);
        }
        argv.extend(self.argv.iter().cloned());
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).current_dir(&self.cwd);
        command.env_clear().envs(&self.env);
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(id) = self.user {
            command.uid(id).gid(id);
        }
        adjust(&mut command);
        let label = format!("{:?}", self.argv);
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {label}: {error} (ci/setup installs the tools)"),
        };
        Running {
            label,
            deadline: Instant::now() + self.deadline,
            stdin: child.stdin.take(),
            stdout: Capture::of(child.stdout.take()),
            stderr: Capture::of(child.stderr.take()),
            child,
            reaped: false,
        }
    }
}

/// A command that has started. Dropping it kills its process group.
pub struct Running {
    label: String,
    deadline: Instant,
    child: Child,
    reaped: bool,
    stdin: Option<ChildStdin>,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.pid(), signal).unwrap();
    }

    /// Writes to the command's standard input.
    pub fn send(&mut self, input: impl AsRef<[u8]>) {
        let stdin = self.stdin.as_mut().unwrap();
        stdin.write_all(input.as_ref()).unwrap();
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// Waits until the standard output holds this text, and returns all of it so far.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_for_after(0, text)
    }

    /// The same, but passes over the output's first bytes.
    #[track_caller]
    pub fn wait_for_after(&self, skipped: usize, text: &str) -> String {
        let has_come = || self.stdout.text()[skipped..].contains(text);
        holds_by(self.deadline, || self.stdout.is_done() || has_come());
        assert!(has_come(), "{text:?} never came from {self}");
        self.stdout.text()
    }

    pub fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = rustix::process::waitid(WaitId::Pid(self.pid()), options);
        status.unwrap().is_some()
    }

    /// Closes the standard input, and waits until the command has exited and its output ended.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        self.stdin = None;
        let ended = || self.stdout.is_done() && self.stderr.is_done() && self.has_exited();
        assert!(holds_by(self.deadline, ended), "timed out: {self}");
        let status = self.reap();
        Output {
            label: self.label.clone(),
            status,
            code: status.code().or(status.signal().map(|n| 128 + n)).unwrap(),
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
            stdout_bytes: self.stdout.bytes.lock().unwrap().clone(),
        }
    }

    /// Kills before it reaps: until then, the group's number cannot pass to anyone else.
    fn reap(&mut self) -> ExitStatus {
        if !std::mem::replace(&mut self.reaped, true) {
            let _ = rustix::process::kill_process_group(self.pid(), Signal::KILL);
            let _ = self.child.kill();
        }
        self.child.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.reap();
    }
}

impl fmt::Display for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (label, stdout, stderr) = (&self.label, self.stdout.text(), self.stderr.text());
        write!(f, "{label}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

/// Collects a pipe's bytes as they come.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    fn of(pipe: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = pipe.map(|mut pipe| {
            thread::spawn(move || {
                let mut chunk = [0; 16 * 1024];
                while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                    sink.lock().unwrap().extend(&chunk[..length]);
                }
            })
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    fn is_done(&self) -> bool {
        self.reader.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

/// What a finished command did. Each check prints all of it when it fails.
#[derive(Debug, Clone)]
pub struct Output {
    label: String,
    pub status: ExitStatus,
    /// As a shell has it: 128+N after a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected status {code}: {self}");
        self
    }

    /// The command itself failed. Cordon's own failure, 125, does not count.
    #[track_caller]
    pub fn fails(self) -> Self {
        assert!(![0, 125].contains(&self.code), "expected a failure: {self}");
        self
    }

    #[track_caller]
    pub fn prints(self, stdout: &str) -> Self {
        assert!(self.stdout == stdout, "expected {stdout:?}: {self}");
        self
    }

    #[track_caller]
    pub fn stdout_has(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in stdout: {self}");
        self
    }

    #[track_caller]
    pub fn stderr_has(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in stderr: {self}");
        self
    }

    #[track_caller]
    pub fn stderr_lacks(self, text: &str) -> Self {
        assert!(!self.stderr.contains(text), "{text:?} in stderr: {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }

    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        let lines: Result<_, _> = self.stdout.lines().map(serde_json::from_str).collect();
        lines.unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} ended with {}", self.label, self.status)?;
        write!(f, "--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr)
    }
}
