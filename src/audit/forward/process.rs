//! The forwarder of a session that has no collector. It is a process of its own, so that it sends
//! the last records even if the supervisor is killed, and a slow receiver delays no exit.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use cordon_text::printable;

use crate::{Store, helper};

/// Makes `audit forward` go on until its standard input ends, and print its troubles.
pub const ATTENDING_FLAG: &str = "attending";

/// How long the end of a session waits to hear that all was sent.
const LAST_WORD: Duration = Duration::from_secs(1);
/// The same, where nothing will be left to send it later.
const FLUSH: Duration = Duration::from_secs(45);

pub struct Forwarder(UnixStream);

impl Forwarder {
    pub fn start(store: &Store) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = helper()?;
        command.args(["audit", "forward", &format!("--{ATTENDING_FLAG}")]);
        command.stdout(OwnedFd::from(theirs.try_clone()?));
        command.arg(store.root()).stdin(OwnedFd::from(theirs));
        command.spawn()?;
        Ok(Self(ours))
    }

    /// Asks for a last delivery, and returns what went wrong, fit for a terminal.
    pub fn finish(mut self, flushes: bool) -> Vec<String> {
        let mut said = String::new();
        let patience = if flushes { FLUSH } else { LAST_WORD };
        let heard = (self.0.set_read_timeout(Some(patience)))
            .and_then(|()| self.0.shutdown(std::net::Shutdown::Write))
            .and_then(|()| self.0.read_to_string(&mut said));
        let slow = heard
            .err()
            .map(|_| "events are still being forwarded, in the background");
        said.lines().chain(slow).map(printable).collect()
    }
}
