//! Signals, where neither a pid namespace nor Landlock (ABI 6) keeps them inside.

use cordon_sys::{group::visible_group, signal};
use rustix::io::{Errno, Result};

use crate::process_tree;
use crate::request::{Reply, Request};

/// A call that signals the one process or thread `target`, which is in a register and so stays
/// what it is.
pub fn to_one(target: i32) -> Result<Reply> {
    if process_tree::includes(target) {
        return Ok(Reply::Resume);
    }
    // "No such process" is how programs learn that one has ended.
    Err(signal::send(target.max(1), 0).err().unwrap_or(Errno::PERM))
}

/// `kill`, whose target may be a group with members outside.
pub fn kill(request: &Request<'_>, target: i32, number: i32) -> Result<Reply> {
    let group = match target {
        1.. => return to_one(target),
        0 => visible_group(request.thread.as_raw_pid())?,
        -1 => None,
        _ => rustix::process::Pid::from_raw(target.checked_neg().ok_or(Errno::SRCH)?),
    };
    let caller = request.process()?.as_raw_pid();
    let is_meant = |&pid: &i32| match target {
        -1 => pid != caller,
        _ => visible_group(pid) == Ok(group),
    };
    let members = process_tree::members().into_iter().filter(is_meant);
    let sent: Vec<_> = members.map(|pid| signal::send(pid, number)).collect();
    let outcome = sent.into_iter().reduce(Result::or);
    outcome.unwrap_or(Err(Errno::SRCH)).map(|()| Reply::Done)
}
