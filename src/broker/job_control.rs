//! Job control. The command stays in the user's session and process group, so that the terminal
//! works as ever. These two calls could reach the outside through them.

use std::os::fd::AsFd;

use cordon_audit::{Event, Kind};
use cordon_policy::{Decision, Rule};
use cordon_sys::{group::visible_group, signal};
use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::process_tree;
use super::request::{Reply, Request};

/// Positions for [`Request::stat_field`]. A session outside the pid namespace reads as 0.
const SESSION: usize = 2;
const TERMINAL: usize = 3;
const FOREGROUND_GROUP: usize = 4;

/// `tcsetpgrp`, which acts only on the caller's own terminal whatever descriptor it is given.
pub fn take_terminal(request: &Request<'_>, group: i32) -> Result<Reply> {
    if !request.is_in_the_users_session()? || request.stat_field(TERMINAL)? == 0 {
        return Ok(Reply::Resume);
    }
    let foreground = request.stat_field(FOREGROUND_GROUP)? as i32;
    // A job that has just ended leaves the terminal to a group with no members.
    let is_in_it = |pid| visible_group(pid).is_ok_and(|group| Pid::as_raw(group) == foreground);
    let is_inside = match request.broker.host {
        None => foreground != 0,
        Some(_) => {
            signal::send(-foreground.max(2), 0) == Err(Errno::SRCH)
                || process_tree::members().into_iter().any(is_in_it)
        }
    };
    if !is_inside && is_in_background() {
        let rule = Rule::built_in(
            "default",
            "a command in the background cannot take the terminal",
        );
        request.report(Event::new(Kind::Permission, Decision::Deny, rule));
        return Err(Errno::PERM);
    }
    // A shell that exits hands the terminal back to the group that it started in, which has no
    // number in here. The supervisor does that for it.
    Ok(if group == 0 {
        Reply::Done
    } else {
        Reply::Resume
    })
}

/// The broker is in the job's process group and blocks `SIGTTIN`, so from the background even an
/// empty read of the terminal fails.
fn is_in_background() -> bool {
    let terminal = rustix::fs::open(
        c"/dev/tty",
        OFlags::RDONLY | OFlags::NONBLOCK,
        Mode::empty(),
    );
    !matches!(
        terminal.and_then(|terminal| rustix::io::read(terminal, &mut [0u8; 0])),
        Ok(_) | Err(Errno::AGAIN)
    )
}

/// `kill(0, …)`, for kernels whose Landlock cannot keep it inside.
pub fn signal_own_group(request: &Request<'_>, number: i32) -> Result<Reply> {
    // No process can join a group outside, so one that has left it is safe for good.
    if visible_group(request.thread.as_raw_pid())?.is_some() {
        return Ok(Reply::Resume);
    }
    let listing = rustix::fs::openat(
        request.broker.proc.as_fd(),
        c".",
        OFlags::DIRECTORY,
        Mode::empty(),
    )?;
    for entry in Dir::new(listing)? {
        if let Ok(Ok(pid @ 2..)) = entry?.file_name().to_str().map(str::parse)
            && visible_group(pid) == Ok(None)
            && signal::send(pid, number) == Err(Errno::INVAL)
        {
            return Err(Errno::INVAL);
        }
    }
    Ok(Reply::Done)
}

impl Request<'_> {
    fn is_in_the_users_session(&self) -> Result<bool> {
        let session = self.stat_field(SESSION)? as i32;
        Ok(match self.broker.host {
            None => session == 0,
            Some(_) => session == cordon_sys::group::own_session(),
        })
    }

    /// The path of the caller's controlling terminal, unless that is the broker's too.
    pub fn own_terminal(&self) -> Result<Option<String>> {
        match (self.is_in_the_users_session()?, self.stat_field(TERMINAL)?) {
            (_, 0) => Err(Errno::NXIO),
            (true, _) => Ok(None),
            (_, device) => Ok(Some(format!("/dev/pts/{}", rustix::fs::minor(device)))),
        }
    }
}
