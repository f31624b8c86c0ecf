//! `command.run`: judges a command, starts it, and sees it to its result.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use cordon_audit as audit;
use cordon_files::read_limited;
use cordon_protocol::broker::Exit;
use cordon_protocol::control::{Fault, Ran, Role, Run};
use cordon_text::printable;
use rustix::fs::{Mode, OFlags};
use serde_json::json;

use super::jobs::Job;
use super::output::Output;
use super::streams::Streams;
use super::{Call, RpcResult, authorize, explain};
use crate::approvals::UnconfinedCommand;
use crate::commands::{Finished, Launch, Running};
use crate::{Context, Outcome};

/// Runs `$1` with no arguments, and leaves its last directory in the file `$2`.
const NOTING_DIRECTORY: &str =
    r#"trap "pwd -P 2>/dev/null >| $(printf %q "$2")" EXIT; eval "set --; $1""#;

pub fn run(mut call: Call) -> RpcResult {
    let run: Run = call.params()?;
    check(&run, call.descriptors.len())?;
    let live = &call.live;
    live.jobs.check_room()?;
    let cwd = call.directory(run.cwd.as_deref());
    let unconfined = match &run.command {
        Some(command) => authorize::admit_command(&call, &run, command, &cwd)?,
        None => {
            live.refresh();
            None
        }
    };
    // A person may have taken a while.
    let context = call.context();
    if unconfined.is_some() && run.terminal.is_some() {
        return Err(Fault::params(
            "a command that leaves the sandbox gets no terminal",
        ));
    }
    let mut streams = None;
    let (output, stdio) = match <[OwnedFd; 3]>::try_from(std::mem::take(&mut call.descriptors)) {
        Ok(stdio) => (None, stdio),
        Err(_) if run.stream => {
            let (opened, stdio) = Streams::open(&run, &call.peer).context("cannot make pipes")?;
            streams = Some(opened);
            (None, stdio)
        }
        Err(_) => {
            let captured = Output::capture(run.stdin.as_deref().unwrap_or(""), run.merge_output);
            let (output, stdio) = captured.context("cannot make pipes")?;
            (Some(output), stdio)
        }
    };
    let note = (run.report_cwd && unconfined.is_none()).then(|| fresh_file(&context));
    let preamble = live.built_in().and_then(|it| it.hook_state.preamble());
    let argv = arguments(&run, &preamble.unwrap_or_default(), note.as_deref());
    let (label, detail) = describe(&call, &run, &argv);
    let command = run.command.clone().unwrap_or_else(|| label.clone());
    let program = argv[0].clone();
    // An agent that wraps the model's commands starts nothing else with `argv` alone.
    let is_hook_or_server = run.command.is_none()
        && call.peer.role == Role::Agent
        && live.agent.as_ref().is_some_and(|it| it.wraps_commands());
    let running = match unconfined {
        Some(unconfined) => leave(unconfined, stdio)?,
        None => {
            let env = run
                .env
                .into_iter()
                .map(|(name, value)| (name.into(), value.map(Into::into)));
            let env = env.collect();
            live.start(
                &context,
                Launch {
                    sees_held: !is_hook_or_server,
                    argv,
                    label,
                    detail,
                    cwd,
                    env,
                    stdio,
                    leads_terminal: run.terminal.is_some(),
                },
            )?
        }
    };
    let job = Arc::new(Job {
        id: running.id(),
        role: call.peer.role,
        command,
        handle: running.handle(),
        output,
        streams,
        state: Default::default(),
        ended: Default::default(),
    });
    live.jobs.add(&job);
    if run.stream || !run.background {
        let started = json!({"id": job.id, "request": call.id});
        call.peer.notify("command.started", &started);
    }
    if job
        .streams
        .as_ref()
        .is_some_and(|it| it.start(job.id).is_err())
    {
        job.handle.kill();
    }

    let attended = Arc::clone(&job);
    let attend = move || {
        let (finished, timed_out) = running.wait(run.timeout_ms.map(Duration::from_millis));
        attended
            .streams
            .iter()
            .for_each(|it| it.finish(attended.id));
        let cwd = note.and_then(|note| take_directory(&note));
        let ran = finished.and_then(|finished| result(&context, &attended, &program, finished));
        attended.end(
            ran.map(|ran| Ran {
                timed_out,
                cwd,
                ..ran
            })
            .map_err(Fault::from),
        );
    };
    if run.background {
        // The built-in agent hangs up when it is interrupted, and would never learn the id.
        if call.peer.role == Role::Agent && live.built_in().is_some() && call.peer.is_gone() {
            job.handle.kill();
        }
        if let Err(error) = std::thread::Builder::new().spawn(attend) {
            job.handle.kill();
            job.end(Err(Fault::new(
                Fault::FAILED,
                format!("cannot start a thread: {error}"),
            )));
            return job.look();
        }
        return Ok(json!(Ran {
            id: job.id,
            running: true,
            ..Ran::default()
        }));
    }
    let handle = job.handle.clone();
    let _watch = call.peer.on_leaving(move || handle.kill());
    attend();
    job.look()
}

fn check(run: &Run, descriptors: usize) -> Result<(), Fault> {
    let has_argv = run.argv.is_some();
    let is_bad_name = |name: &String| name.is_empty() || name.contains('=');
    let values = run
        .env
        .iter()
        .flat_map(|(name, value)| value.iter().chain([name]));
    let mut texts = run.argv.iter().flatten().chain(&run.command).chain(values);
    #[rustfmt::skip]
    let faults = [
        (run.command.is_none() && !has_argv, "give `command` or `argv`"),
        (run.argv.as_ref().is_some_and(Vec::is_empty), "`argv` is empty"),
        (run.unsandboxed && run.command.is_none(), "`unsandboxed` needs `command`"),
        (run.ticket.is_some() && has_argv, "`ticket` goes with `command` alone"),
        (run.report_cwd && has_argv, "`reportCwd` goes with `command` alone"),
        (![0, 3].contains(&descriptors), "pass three descriptors, or none"),
        (descriptors > 0 && (run.stdin.is_some() || run.merge_output), "descriptors leave no use for `stdin` or `mergeOutput`"),
        (descriptors > 0 && run.stream, "descriptors leave no use for `stream`"),
        (!run.stream && (run.input || run.terminal.is_some()), "`input` and `terminal` need `stream`"),
        (run.stdin.is_some() && (run.input || run.terminal.is_some()), "`input` and `terminal` leave no use for `stdin`"),
        (run.unsandboxed && (run.input || run.terminal.is_some()), "a command that leaves the sandbox gets no input or terminal"),
        (run.env.keys().any(is_bad_name), "a name in `env` is empty or holds ="),
        (texts.any(|text| text.contains('\0')), "no argument or variable can hold a NUL"),
    ];
    let first = faults.into_iter().find(|(applies, _)| *applies);
    first.map_or(Ok(()), |(_, message)| Err(Fault::params(message)))
}

/// The `command` and `detail` of the log's record. What is executed is always in one of them.
fn describe(call: &Call, run: &Run, argv: &[OsString]) -> (String, Option<String>) {
    let executed = audit::command_line(argv);
    let agent = call
        .live
        .agent
        .as_ref()
        .filter(|_| call.peer.role == Role::Agent);
    match &run.command {
        None => (executed, None),
        Some(command) if run.argv.is_none() => (command.clone(), None),
        // People look for what the model wrote, which is deep inside the wrapper.
        Some(command) if agent.is_some_and(|agent| agent.wraps_commands()) => {
            (command.clone(), Some(format!("ran as {executed}")))
        }
        Some(command) => (executed, Some(format!("judged as {command}"))),
    }
}

fn arguments(run: &Run, preamble: &str, note: Option<&Path>) -> Vec<OsString> {
    if let Some(argv) = &run.argv {
        return argv.iter().map(OsString::from).collect();
    }
    // With a socket for its input, bash would read `~/.bashrc`.
    let mut argv = Vec::from(["bash", "--norc", "-c"].map(OsString::from));
    let command = OsString::from([preamble, run.command.as_deref().unwrap_or_default()].concat());
    match note {
        Some(note) => argv.extend([NOTING_DIRECTORY.into(), "bash".into(), command, note.into()]),
        None => argv.extend(["--".into(), command]),
    }
    argv
}

fn leave(
    unconfined: UnconfinedCommand,
    [_, stdout, stderr]: [OwnedFd; 3],
) -> anyhow::Result<Running> {
    let child = unconfined.spawn([stdout, stderr]);
    child
        .and_then(Running::outside)
        .context("cannot start the command")
}

/// In the one folder that every command can write and none can replace.
pub(super) fn fresh_file(context: &Context) -> PathBuf {
    use std::hash::{BuildHasher, RandomState};
    context
        .cache_dir()
        .join(format!(".cwd-{:016x}", RandomState::new().hash_one(())))
}

/// Reads and removes a file that a command has left, and follows no link in its place.
pub(super) fn take_file(note: &Path, limit: u64) -> Option<Vec<u8>> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = rustix::fs::open(note, flags, Mode::empty());
    let _ = std::fs::remove_file(note);
    read_limited(file.ok()?.into(), limit).ok()
}

fn take_directory(note: &Path) -> Option<String> {
    let line = String::from_utf8(take_file(note, libc::PATH_MAX as u64)?).ok()?;
    line.strip_suffix('\n')
        .filter(|dir| dir.starts_with('/'))
        .map(str::to_owned)
}

fn result(
    context: &Context,
    job: &Job,
    program: &OsString,
    finished: Finished,
) -> anyhow::Result<Ran> {
    let mut explanation = explain::refusals(
        context,
        &job.command,
        &finished.refusals,
        finished.outcome.is_failure(),
    );
    let exit = match finished.outcome {
        Outcome::Ended(exit) => exit,
        Outcome::NotStarted(error) => {
            explanation += &format!("cordon: cannot run {}: {error}\n", printable(program));
            Exit::Code(if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            })
        }
        Outcome::Unconfinable(failure) => return Err(failure.into()),
    };
    Ok(Ran {
        id: job.id,
        status: Some(exit.status()),
        signal: if let Exit::Signal(signal) = exit {
            Some(signal)
        } else {
            None
        },
        refusals: finished.refusals.iter().map(explain::brief).collect(),
        explanation: Some(explanation).filter(|text| !text.is_empty()),
        ..Ran::default()
    })
}
