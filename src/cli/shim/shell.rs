//! The shim as an agent with an adapter starts it: by a script in place of a shell or a program.

use std::env;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Context as _;
use cordon_protocol::control::Run;
use cordon_supervisor::adapters::{Brief, Invocation};

use super::{environment, hand_over};

pub fn run() -> anyhow::Result<ExitCode> {
    let words = env::args_os().skip(2).map(|word| word.into_string().ok());
    let mut words: Vec<_> = words
        .collect::<Option<_>>()
        .context("an argument is not UTF-8")?;
    anyhow::ensure!(!words.is_empty(), "this is for a supervised agent's use");
    let name = words.remove(0);
    let script = std::fs::read(&name)?;
    let brief: Brief = serde_json::from_slice(
        script
            .split(|&byte| byte == b'\n')
            .nth(1)
            .unwrap_or_default(),
    )?;
    let mut run = Run {
        cwd: env::current_dir().ok(),
        env: environment(),
        ..Run::default()
    };
    let mut program = brief
        .program
        .as_ref()
        .map(|it| it.to_string_lossy().into_owned());
    if let Some(copy) = &brief.copy {
        let invocation = Invocation::of(&words);
        match invocation.operand {
            Some(at) if invocation.has_script && is_launch(&words[at], &brief) => {
                return Err(Command::new(copy).args(words).exec().into());
            }
            Some(at) if invocation.has_script => {
                run.command = Some(prepare(&mut words, at, &brief))
            }
            Some(at) if is_the_agents_own(Path::new(&words[at]), &brief) => {
                return Err(Command::new(copy).arg0(name).args(words).exec().into());
            }
            _ => {}
        }
        // One file may be both `bash` and `sh`, and goes by the name that it is called by.
        if Path::new(&name).is_absolute()
            && !Path::new(&name).starts_with(brief.socket.with_file_name(""))
        {
            program = Some(name);
        }
        // With a socket for its input, bash would read `~/.bashrc` before every command.
        if invocation.has_script && program.as_ref().is_some_and(|it| it.ends_with("/bash")) {
            words.insert(0, "--norc".into());
        }
    }
    run.argv = Some(program.into_iter().chain(words).collect());
    hand_over(&brief.socket, &run, &[])
}

/// Fits a shell's arguments for another sandbox, and gives the command that the rules judge.
fn prepare(words: &mut Vec<String>, at: usize, brief: &Brief) -> String {
    let mut command = words[at].clone();
    if let Some(wrapper) = &brief.wrapper
        && let Some((head, rest)) = words[at].split_once(&wrapper.start)
        && let Some(inner) = rest.strip_suffix(&wrapper.end)
    {
        command = inner.to_owned();
        words[at] = [
            head,
            wrapper.instead.as_ref().unwrap_or(&wrapper.start),
            rest,
        ]
        .concat();
    }
    // The command has no controlling terminal, of which an interactive shell would complain.
    if let Some(interactive) = words[..at].iter().position(|word| word == "-i") {
        words.remove(interactive);
    }
    command
}

/// Whether `npx`, as the sandbox's first process, is starting the agent.
fn is_launch(script: &str, brief: &Brief) -> bool {
    let first = script
        .split(' ')
        .next()
        .unwrap_or_default()
        .trim_matches(['"', '\'']);
    brief.launched.iter().any(|name| name == first)
        && std::fs::read_to_string(format!("/proc/{}/status", parent_id()))
            .is_ok_and(|status| status.contains("\nPPid:\t1\n"))
}

/// Whether a script is the agent, or a tool's launcher such as pyenv's. A project's script is a
/// command, and so is each of git's hooks.
fn is_the_agents_own(script: &Path, brief: &Brief) -> bool {
    script.canonicalize().is_ok_and(|real| {
        brief.agent.as_ref() == Some(&real)
            || !real.starts_with(&brief.workspace) && env::var_os("GIT_EXEC_PATH").is_none()
    })
}
