//! What a supervised agent starts in place of a shell: Cordon's binary under another name.
//!
//! The shim runs in the agent's sandbox and runs nothing there. It hands its three descriptors to
//! the supervisor, and exits as the command did. If it is killed, its connection closes, and that
//! ends the command. It finds the socket beside itself, so no variable can lead it elsewhere.

mod note;
mod script;
mod shell;

use std::collections::BTreeMap;
use std::env;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, bail};
use cordon_files::read_limited;
use cordon_protocol::control::{Client, ClientError, Fault, Ran, Run};
use cordon_supervisor::adapters::MARK;
use cordon_supervisor::agent::SOCKET;
use cordon_supervisor::claude::{DISGUISE, EXEC, NOTE, OUTBOX, PREFIX, SHELL};
use rustix::fs::{Mode, OFlags};
use rustix::stdio::{stderr, stdin, stdout};

/// The largest file that is carried back. Shell snapshots reach a few hundred kilobytes.
const LARGEST_PARCEL: u64 = 16 << 20;
/// What a shell gives for a program that it may not run.
const REFUSED: u8 = 126;

/// Does the shim's work, if the binary was started under one of its names.
pub fn run() -> Option<anyhow::Result<ExitCode>> {
    let program = PathBuf::from(env::args_os().next()?);
    if env::args_os().nth(1).is_some_and(|word| word == MARK) {
        return Some(shell::run());
    }
    let name = [SHELL, PREFIX, EXEC, NOTE]
        .into_iter()
        .find(|name| program.ends_with(name))?;
    Some(match name {
        NOTE => note::send(&program.with_file_name(SOCKET)).map(|()| ExitCode::SUCCESS),
        _ => forward(program.parent()?, name),
    })
}

fn forward(folder: &Path, name: &str) -> anyhow::Result<ExitCode> {
    let arguments = env::args_os().skip(1).map(|word| word.into_string().ok());
    let arguments: Vec<_> = arguments
        .collect::<Option<_>>()
        .context("an argument is not UTF-8")?;
    let mut shim = Shim {
        folder,
        run: Run {
            cwd: env::current_dir().ok(),
            env: environment(),
            ..Run::default()
        },
        parcels: Vec::new(),
    };
    match (name, &arguments[..]) {
        (EXEC, _) => shim.hook(arguments)?,
        // Claude Code turns to the prefix alone if it does not take to the shell.
        (PREFIX, [line]) if script::directory_file(line).is_some() => {
            shim.bash_call(&["-c".into()], line.clone())?
        }
        (PREFIX, [line]) => shim.hook(vec![
            "bash".into(),
            "--norc".into(),
            "-c".into(),
            line.clone(),
        ])?,
        (SHELL, [options @ .., line]) => shim.shell(options, line)?,
        _ => bail!("{name} is for Claude Code's use"),
    }
    hand_over(&folder.join(SOCKET), &shim.run, &shim.parcels)
}

/// Has the supervisor run a command on this process's descriptors.
fn hand_over(socket: &Path, run: &Run, parcels: &[Parcel]) -> anyhow::Result<ExitCode> {
    let mut client = Client::connect(socket).context("cannot reach the supervisor")?;
    let answer = client.call_with("command.run", run, &[stdin(), stdout(), stderr()]);
    parcels.iter().for_each(Parcel::deliver);
    match answer {
        Ok(result) => {
            let ran: Ran = serde_json::from_value(result)?;
            let _ = std::io::stderr().write_all(ran.explanation.unwrap_or_default().as_bytes());
            Ok(ran.status.unwrap_or(super::FAILURE).into())
        }
        Err(ClientError::Fault(fault)) if fault.code == Fault::REFUSED => {
            fault.message.lines().for_each(|line| say!("{line}"));
            Ok(REFUSED.into())
        }
        Err(error) => Err(error.into()),
    }
}

/// The supervisor has its own copy of whatever is not UTF-8.
fn environment() -> BTreeMap<String, Option<String>> {
    let mut variables = Vec::from_iter(env::vars_os());
    // Of two with one name, the later counts.
    variables.sort_by_key(|(name, _)| name.as_encoded_bytes().starts_with(DISGUISE.as_bytes()));
    let variables = variables.into_iter().filter_map(|(name, value)| {
        let name = name.to_str()?;
        Some((
            name.strip_prefix(DISGUISE).unwrap_or(name).to_owned(),
            Some(value.into_string().ok()?),
        ))
    });
    // Claude Code names its shell there, which commands cannot see.
    variables.filter(|(name, _)| name != "SHELL").collect()
}

struct Shim<'a> {
    folder: &'a Path,
    run: Run,
    parcels: Vec<Parcel>,
}

impl Shim<'_> {
    /// A hook or an MCP server. Some hooks leave variables for later commands in a file.
    fn hook(&mut self, argv: Vec<String>) -> anyhow::Result<()> {
        const FILE: &str = "CLAUDE_ENV_FILE";
        if let Some(file) = self.run.env.remove(FILE).flatten() {
            let stand_in = self.expect(file)?;
            self.run.env.insert(FILE.to_owned(), Some(stand_in));
        }
        self.run.argv = Some(argv);
        Ok(())
    }

    /// A Bash call, or one of Claude Code's own looks at the user's shell.
    fn shell(&mut self, options: &[String], line: &str) -> anyhow::Result<()> {
        let prefix = self.folder.join(PREFIX);
        match script::unwrap(line, &prefix.to_string_lossy()) {
            Some(script) => self.bash_call(options, script),
            None if script::directory_file(line).is_some() => {
                self.bash_call(options, line.to_owned())
            }
            None => self.bash(options, line.to_owned(), script::snapshot_file(line)),
        }
    }

    fn bash_call(&mut self, options: &[String], script: String) -> anyhow::Result<()> {
        self.run.command = Some(script::command(&script).unwrap_or_else(|| script.clone()));
        let file = script::directory_file(&script);
        self.bash(options, script, file)
    }

    fn bash(
        &mut self,
        options: &[String],
        mut script: String,
        file: Option<script::Named>,
    ) -> anyhow::Result<()> {
        if let Some(file) = file {
            script.replace_range(file.at, &script::quote(&self.expect(file.path)?));
        }
        // With a socket for its input, bash would read `~/.bashrc` before every command.
        let bash = ["bash", "--norc"].map(str::to_owned).into_iter();
        self.run.argv = Some(
            bash.chain(options.iter().cloned())
                .chain([script])
                .collect(),
        );
        Ok(())
    }

    /// A path for the command to write in place of `destination`, which is the agent's.
    fn expect(&mut self, destination: String) -> anyhow::Result<String> {
        let name = cordon_sys::random::<12>()?;
        let source = self.folder.join(OUTBOX).join(hex::encode(name));
        let text = source.to_string_lossy().into_owned();
        self.parcels.push(Parcel {
            source,
            destination,
        });
        Ok(text)
    }
}

struct Parcel {
    source: PathBuf,
    destination: String,
}

impl Parcel {
    /// Only bytes cross. A link would have the agent read, for the command, what it may not.
    fn deliver(&self) {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        if let Ok(file) = rustix::fs::open(&self.source, flags, Mode::empty())
            && let Ok(bytes) = read_limited(file.into(), LARGEST_PARCEL)
        {
            let _ = fs::write(&self.destination, bytes);
        }
        let _ = fs::remove_file(&self.source);
    }
}
