//! Runs `cordon` again for each session, and for each look at a draft.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use cordon_protocol::agent::new_id;
use cordon_protocol::remote::{DraftAction, Job, Opening};
use cordon_supervisor::builtin::lock;
use cordon_text::printable;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::json;
use uuid::Uuid;

use super::flags::joined;

/// How long a session may take to end, whether this process stops it or a killed one had it.
const PATIENCE: Duration = Duration::from_secs(20);
const GLANCE: Duration = Duration::from_millis(20);
/// The flags that `cordon draft` takes too, and that bear on what an apply may write.
const FILE_RULES: [&str; 6] = [
    "--settings=",
    "--policy=",
    "--allow-write=",
    "--deny-write=",
    "--allow-read=",
    "--deny-read=",
];

pub struct Jobs {
    shared: Arc<Shared>,
    /// A job is tied to its thread, and is told to end if this process dies.
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    cordon: PathBuf,
    state_dir: PathBuf,
    passed: Vec<OsString>,
    /// The jobs that are wanted, with the pid of each from its start until it is reaped.
    wanted: Mutex<HashMap<u64, Option<Pid>>>,
}

/// A file that goes when its job does.
struct Temporary(PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Jobs {
    pub fn new(passed: Vec<OsString>) -> anyhow::Result<Self> {
        let [cordon, _] = cordon_supervisor::binaries()?;
        let shared = Shared {
            cordon,
            state_dir: crate::state_dir()?,
            passed,
            wanted: Mutex::default(),
        };
        Ok(Self {
            shared: Arc::new(shared),
            threads: Vec::new(),
        })
    }

    pub fn run(&mut self, id: u64, cwd: PathBuf, job: Job, files: Vec<OwnedFd>) {
        let Ok([io, errors, status]) = <[_; 3]>::try_from(files) else {
            return;
        };
        let shared = Arc::clone(&self.shared);
        lock(&shared.wanted).insert(id, None);
        self.threads.retain(|thread| !thread.is_finished());
        self.threads.push(thread::spawn(move || {
            let mut errors = File::from(errors);
            let code = shared.attend(id, &cwd, job, io, &errors);
            let code = code.unwrap_or_else(|error| {
                let _ = writeln!(errors, "cordon: {error:#}");
                crate::FAILURE
            });
            lock(&shared.wanted).remove(&id);
            let _ = File::from(status).write_all(&[code]);
        }));
    }

    pub fn stop(&self, id: u64) {
        let mut wanted = lock(&self.shared.wanted);
        match wanted.get(&id) {
            Some(Some(pid)) => drop(kill_process(*pid, Signal::TERM)),
            _ => drop(wanted.remove(&id)),
        }
    }

    /// Stops them all, and gives them time to seal their logs.
    pub fn finish(self) {
        let ids: Vec<_> = lock(&self.shared.wanted).keys().copied().collect();
        ids.into_iter().for_each(|id| self.stop(id));
        wait_until(|| self.threads.iter().all(JoinHandle::is_finished));
    }
}

impl Shared {
    /// Gives the exit status.
    fn attend(
        &self,
        id: u64,
        cwd: &Path,
        job: Job,
        io: OwnedFd,
        errors: &File,
    ) -> anyhow::Result<u8> {
        let is_folder = cwd.is_absolute() && cwd.is_dir();
        ensure!(is_folder, "{} is not a folder's full path", printable(cwd));
        let mut command = Command::new(&self.cordon);
        command.current_dir(cwd).env("PWD", cwd);
        command.stdout(io.try_clone()?).stderr(errors.try_clone()?);
        let _servers = self.describe(&mut command, cwd, job, io)?;

        let mut wanted = lock(&self.wanted);
        let pid = wanted.get_mut(&id).context("it was stopped")?;
        let mut child = cordon_sys::process::spawn_dependent(&mut command)?;
        *pid = Some(Pid::from_child(&child));
        drop((wanted, command));

        // Its pid must not pass to another process while `stop` can find it.
        let ended = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        retry_on_intr(|| waitid(WaitId::Pid(Pid::from_child(&child)), ended))?;
        lock(&self.wanted).remove(&id);
        let code = child.wait()?.code();
        Ok(code.map_or(crate::FAILURE, |code| code as u8))
    }

    fn describe(
        &self,
        command: &mut Command,
        cwd: &Path,
        job: Job,
        input: OwnedFd,
    ) -> anyhow::Result<Option<Temporary>> {
        match job {
            Job::Session {
                conversation,
                opening,
                draft,
                servers,
            } => {
                let id = Uuid::try_parse(&conversation).context("a session's id is a UUID")?;
                let resumes = self.wait_for_transcript(cwd, id)? || opening == Opening::Resume;
                let flag = if resumes { "resume" } else { "session-id" };
                command.stdin(input).arg("agent").args(&self.passed);
                command.args(["--input-format=stream-json", "--output-format=stream-json"]);
                command.arg(joined(flag, id.to_string()));
                command.args(draft.map(|name| joined("draft", name)));
                let file = servers.map(|servers| self.store(&json!({"mcpServers": servers})));
                let file = file.transpose()?;
                command.args(file.iter().map(|file| joined("mcp-config", &file.0)));
                Ok(file)
            }
            Job::Draft { name, action } => {
                let rules = self.passed.iter().filter(|word| {
                    let word = word.to_string_lossy();
                    FILE_RULES.iter().any(|flag| word.starts_with(flag))
                });
                command.stdin(Stdio::null()).arg("draft");
                match action {
                    DraftAction::Diff => command.args(["diff", "--json"]).args(rules),
                    DraftAction::Apply => command.args(["apply", "--yes", "--json"]).args(rules),
                    DraftAction::Drop => command.args(["drop", "--yes"]),
                };
                command.args(["--", &name]);
                Ok(None)
            }
        }
    }

    /// Whether the conversation exists, once a session that is on its way out has let go of it.
    fn wait_for_transcript(&self, cwd: &Path, id: Uuid) -> anyhow::Result<bool> {
        let workspace = cordon_supervisor::places(cwd, crate::environment())?.workspace;
        workspace.host.parser.release();
        let folder = workspace.store(&self.state_dir).join("transcripts");
        let path = folder.join(format!("{id}.jsonl"));
        if let Ok(file) = File::open(&path) {
            wait_until(|| file.try_lock().is_ok());
            // Another thread's child may hold a copy of the descriptor for a moment.
            let _ = file.unlock();
        }
        Ok(path.exists())
    }

    /// An editor's servers may come with secrets, and other processes can read a command line.
    fn store(&self, content: &serde_json::Value) -> anyhow::Result<Temporary> {
        let folder = self.state_dir.join("editors");
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        let path = folder.join(new_id() + ".json");
        cordon_files::replace(&path, content.to_string().as_bytes())?;
        Ok(Temporary(path))
    }
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() && start.elapsed() < PATIENCE {
        thread::sleep(GLANCE);
    }
}
