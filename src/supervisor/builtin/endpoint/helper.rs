//! Runs a command of the user's or the administrator's that prints a credential.
//!
//! It needs the user's own secrets, so it is not confined. The repository must therefore have no
//! say in what runs: it starts in the home directory, and `PATH` loses what commands can write.

use std::env::{join_paths, split_paths};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use cordon_files::{read_limited, resolve};
use rustix::process::{Pid, Signal, kill_process_group};

use super::operator::variable;
use crate::Context;

const TIME: Duration = Duration::from_secs(120);
const LONGEST_OUTPUT: u64 = 64 << 10;

/// Gives what it printed. Its error output is dropped, since that may hold a secret too.
pub fn run(context: &Context, name: &str, script: &str) -> anyhow::Result<String> {
    let path = context.variable("PATH").cloned().unwrap_or_default();
    let is_safe = |dir: &PathBuf| {
        let real = resolve(dir);
        dir.is_absolute()
            && !real.starts_with(&context.workspace.root)
            && !context.policy.files.write(&real).allowed
    };
    let path = join_paths(split_paths(&path).filter(is_safe))?;
    let written = context.settings.merged.written("env");
    let written = written.filter_map(|setting| {
        let name = setting.member.as_deref()?;
        Some((name, variable(context, name)?))
    });
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).current_dir(&context.home);
    command.env_clear().envs(&context.env).envs(written);
    // An empty `PATH` would mean the current directory.
    match path.is_empty() {
        true => command.env_remove("PATH"),
        false => command.env("PATH", path),
    };
    command.stdin(Stdio::null()).stderr(Stdio::null());
    let child = command.stdout(Stdio::piped()).process_group(0).spawn();
    let mut child = child.with_context(|| format!("cannot run {name}"))?;
    let (group, (sender, ending)) = (Pid::from_child(&child), mpsc::channel());
    let output = child.stdout.take().context("it has no output")?;
    std::thread::Builder::new().spawn(move || {
        let output = read_limited(std::os::fd::OwnedFd::from(output).into(), LONGEST_OUTPUT);
        sender.send((output, child.wait())).is_ok()
    })?;
    let Ok((output, status)) = ending.recv_timeout(TIME) else {
        let _ = kill_process_group(group, Signal::KILL);
        bail!("{name} has not ended within {} s", TIME.as_secs());
    };
    let output = output.with_context(|| format!("cannot use the output of {name}"))?;
    let status = status?;
    ensure!(
        status.success(),
        "{name} has failed ({status}): run it in your home directory to see why"
    );
    Ok(String::from_utf8_lossy(&output).into_owned())
}
