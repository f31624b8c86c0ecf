//! One call that waits for the broker, and the ways in which it can end.

use std::cell::Cell;
use std::os::fd::OwnedFd;

use rustix::process::Pid;

use super::pool::Worker;
use super::state::Broker;

/// One call that waits for its answer.
pub struct Request<'a> {
    pub broker: &'a Broker,
    pub worker: &'a Worker,
    pub id: u64,
    pub thread: Pid,
    /// The call's name in the log.
    pub operation: &'static str,
    pub holding: Cell<Holding>,
}

/// How far a call has come on its way to a shadow of held files.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Holding {
    #[default]
    Possible,
    Wanted,
    UnderWay,
    Impossible,
}

/// How a call ends.
pub enum Reply {
    Done,
    /// The kernel performs the call, within the walls.
    Resume,
    /// The caller gets this file.
    File {
        file: OwnedFd,
        close_on_exec: bool,
    },
}
