//! The built-in agent's front end: the process that has the terminal, or standard input and output.
//!
//! It draws what the loop says, and takes the user's answers to the supervisor. It has no key and
//! reads no settings. `session` holds its lines to those two, for `headless` or for `host`, whose
//! client the `terminal` is.

mod headless;
mod host;
mod screen;
mod session;
pub mod terminal;
mod trace;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::Context as _;
use cordon_protocol::Channel;
use cordon_protocol::agent::Link;
use cordon_protocol::frontend::{Interface, SIGNALS, Start, VERSION_LINE};
use session::Session;

/// The front end's process. The supervisor reports what goes wrong in it.
pub fn main() -> ExitCode {
    run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> anyhow::Result<()> {
    // The terminal sends them to the supervisor too, which passes them on.
    cordon_sys::signal::block(&SIGNALS);
    io::stdout().write_all(VERSION_LINE.as_bytes())?;
    let supervisor = Link(io::stdin().as_fd().try_clone_to_owned()?.into());
    let (start, mut files): (Start, _) =
        supervisor.receive()?.context("the supervisor has gone")?;
    let errands = (files.len() > 3).then(|| files.remove(3).into());
    let [handover, stdin, stdout] = <[_; 3]>::try_from(files)
        .ok()
        .context("a file is missing")?;
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;

    let mut session = Session::new(supervisor, handover.into());
    let status = converse(&mut session, start, errands);
    Ok(session.exit(status)?)
}

/// Gives the exit status.
fn converse(session: &mut Session, start: Start, errands: Option<Channel>) -> anyhow::Result<u8> {
    session.trace = start.trace.as_ref().map(trace::Trace::open).transpose()?;
    if let Some(socket) = &start.operator_socket {
        session.listen_for_questions(socket)?;
    }
    match start.interface {
        Interface::Terminal(terminal) => {
            terminal::local::run(session, terminal, start.prompt, errands)
        }
        Interface::Headless { has_host: true, .. } => {
            host::listen(session.sender.clone(), start.read_ahead);
            host::serve(session, start.prompt, &mut screen::print_json)
        }
        Interface::Headless { output, .. } => headless::run(session, start.prompt, output),
    }
}
