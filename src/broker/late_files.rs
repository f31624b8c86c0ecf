//! Where masks report, keeps a program from starting before each late file has its mask.

use std::os::fd::AsFd;

use rustix::io::{Errno, Result, retry_on_intr};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Signal, kill_process};

use super::request::{Reply, Request};

/// The watcher writes to the pipe that it is sent once it has dealt with every change so far.
pub fn await_masks(request: &Request<'_>) -> Result<Reply> {
    let ask = || {
        let (answer, theirs) = pipe_with(PipeFlags::CLOEXEC).ok()?;
        let watcher = request.broker.mask_watcher.as_ref()?;
        watcher.send(&(), &[theirs.as_fd()]).ok()?;
        drop(theirs);
        retry_on_intr(|| rustix::io::read(&answer, &mut [0])).ok()
    };
    if ask() == Some(1) {
        return Ok(Reply::Resume);
    }
    // No C library looks at this call's result.
    request.check_waiting()?;
    kill_process(request.process()?, Signal::KILL)?;
    Err(Errno::NOTCONN)
}
