//! Starts the processes that work beside a session.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

/// This program again, as a process that takes nothing from the environment, and that a Ctrl-C
/// meant for the command does not reach.
pub fn helper() -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.env_clear().current_dir("/").process_group(0);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}
