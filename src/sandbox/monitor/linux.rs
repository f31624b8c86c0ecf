//! The monitor on Linux. It is a subreaper, so no orphan of the sandbox gets away from it.

use std::ffi::OsStr;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command, Stdio};

use cordon_broker::process_tree;
use cordon_protocol::Channel;
use cordon_protocol::broker::{Failure, Report};
use cordon_sys::{self as sys, signal::Signals};
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::WaitOptions;

use super::stage::{Brief, Errand};
use crate::failure::Step;
use crate::native::{probe, survey};
use crate::wire::{self, Assignment, Charge, Config, unless_gone};
use crate::{bwrap, remedy};

pub fn probe(config: &Config) -> Result<(), Failure> {
    probe::broker_without_capabilities(config.backend.shares_the_host())?;
    let Some(builder) = &config.builder else {
        return Ok(());
    };
    let (command, inherited) = bwrap::for_probe(builder)?;
    let (mut child, channel) = spawn(command, inherited)?;
    unless_gone(channel.send(&Errand::Probe, &[])).step("probing bubblewrap")?;
    let answer = channel.receive::<Result<(), Failure>>();
    let words = last_words(&mut child);
    let _ = child.wait();
    match answer {
        Ok(Some((answer, _))) => answer,
        _ => Err(Failure::Unavailable {
            cause: words,
            remedy: remedy::BUBBLEWRAP.to_owned(),
        }),
    }
}

pub fn watch_over(
    mut charge: Charge,
    supervisor: &Channel,
    signals: &Signals,
) -> Result<Option<Report>, Failure> {
    let reaper = Some(rustix::process::getpid());
    rustix::process::set_child_subreaper(reaper).step("adopting orphans")?;
    let shelf = crate::native::listings::Shelf::of(&charge.plan);
    let survey = charge
        .plan
        .survey(|view| survey::take(view, &shelf, None))?;
    let (command, inherited, expected) = match &charge.config.builder {
        Some(builder) => bwrap::for_plan(builder, &charge.plan, &survey, &charge.stdio)?,
        None => {
            let own = sys::process::own_binary().step("finding Cordon's binary")?;
            (Command::new(own), Vec::new(), Vec::new())
        }
    };
    let (mut child, channel) = spawn(command, inherited)?;
    let Assignment {
        task,
        journal,
        pipes,
    } = charge.assignment;
    let brief = Errand::Run(Box::new(Brief {
        plan: charge.plan,
        survey,
        expected,
        sibling: charge.config.sibling,
    }));
    let own = [supervisor.as_fd(), charge.names_lock.as_fd()].into_iter();
    let files: Vec<_> = own.chain(charge.gateway.iter().map(AsFd::as_fd)).collect();
    let stdio = charge.stdio.each_ref().map(AsFd::as_fd);
    let has_begun = channel
        .send(&brief, &files)
        .and_then(|()| Assignment::send(&channel, &task, stdio, &pipes, (&journal.0, &journal.1)))
        .is_ok()
        && matches!(channel.receive::<()>(), Ok(Some(_)));
    // The command's readers and writers must see it close its streams, and the gateway its socket.
    drop((charge.stdio, pipes, charge.gateway));
    if has_begun {
        let lifeline = charge
            .lifeline
            .as_ref()
            .map_or(supervisor.as_fd(), AsFd::as_fd);
        watch(&mut child, signals, [supervisor.as_fd(), lifeline]);
    }
    end_all();
    // Recovery waits for the journal's lock, which has to last as long as the sandbox.
    drop(journal);
    match has_begun {
        true => Ok(None),
        false => Err(Failure::Setup(last_words(&mut child))),
    }
}

/// Runs `command`, which ends in Cordon's binary, as the stage. `inherited` stay open across it.
fn spawn(mut command: Command, inherited: Vec<OwnedFd>) -> Result<(Child, Channel), Failure> {
    let (channel, inside) = Channel::pair().step("making a socket pair")?;
    let inside = inside
        .as_fd()
        .try_clone_to_owned()
        .step("making a socket pair")?;
    command.arg(OsStr::from_bytes(wire::STAGE.to_bytes()));
    command
        .stdin(inside)
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    // Bubblewrap is in the user's job, and must not die of what is typed for the command.
    let child = sys::process::spawn_confined(&mut command, || {
        sys::signal::block(&cordon_protocol::broker::FORWARDED);
        Ok(())
    });
    drop(inherited);
    let program = printable(command.get_program());
    let child = child.map_err(|error| Failure::Unavailable {
        cause: format!("cannot run {program}: {error}"),
        remedy: remedy::BUBBLEWRAP.to_owned(),
    })?;
    Ok((child, channel))
}

/// Returns when the stage has ended, or the other end of one of `lines` has closed.
fn watch(stage: &mut Child, signals: &Signals, lines: [BorrowedFd<'_>; 2]) {
    while matches!(stage.try_wait(), Ok(None)) {
        let [one, other] = lines.map(|line| PollFd::from_borrowed_fd(line, PollFlags::RDHUP));
        let mut sources = [one, other, PollFd::new(signals, PollFlags::IN)];
        let polled = retry_on_intr(|| poll(&mut sources, None));
        if polled.is_err() || sources[..2].iter().any(|line| !line.revents().is_empty()) {
            return;
        }
        while signals.take().is_some() {}
    }
}

/// A process that forks meanwhile leaves an orphan, which the next round finds.
fn end_all() {
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Err(Errno::CHILD) => return,
            _ => {
                process_tree::signal_all(libc::SIGKILL);
                std::thread::sleep(std::time::Duration::from_micros(500));
            }
        }
    }
}

fn last_words(child: &mut Child) -> String {
    let mut words = Vec::new();
    if let Some(errors) = child.stderr.take() {
        let _ = errors.take(4096).read_to_end(&mut words);
    }
    match words.trim_ascii() {
        [] => "the sandbox's second process died".to_owned(),
        words => printable(OsStr::from_bytes(words)),
    }
}
