//! What ties a broker to the mask server and the watcher.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cordon_audit::{Event, Kind};
use cordon_policy::{Decision, Rule};
use cordon_protocol::Channel;
use cordon_protocol::broker::{Failure, Report};
use rustix::fs::{Mode, OFlags};

use super::messages::{Message, is_readable};
use crate::failure::Step;

const GONE: &str = "the masks' server or watcher has ended, has run out of inotify watches or \
    mounts, or has been locked out of a folder";

/// How reads are watched under one policy's walls.
#[derive(Default)]
pub enum Reading {
    /// As the supervisor has logged, and not by masks that report.
    #[default]
    AsLogged,
    /// The supervisor has logged that the masks report, and this is why they cannot.
    ByTheBroker(String),
    ByMasks {
        server: Channel,
        watcher: Channel,
    },
}

/// One broker's channels.
pub struct Link {
    events: Channel,
    watcher: Channel,
}

impl Reading {
    pub fn is_by_masks(&self) -> bool {
        matches!(self, Self::ByMasks { .. })
    }

    /// Neither process sends anything unasked.
    pub fn has_failed(&self) -> bool {
        matches!(self, Self::ByMasks { server, watcher } if is_readable(server) || is_readable(watcher))
    }

    /// For the first process of a sandbox, whose `/proc` this is.
    pub fn join(self, proc: &OwnedFd, supervisor: &Channel) -> Result<Option<Link>, Failure> {
        let has_failed = self.has_failed();
        match self {
            Self::AsLogged => Ok(None),
            Self::ByTheBroker(why) => {
                let detail = format!("the broker looks at each read after all, since {why}");
                let sent = tell(supervisor, Kind::Policy, Decision::Allow, detail);
                sent.step("reporting").map(|()| None)
            }
            Self::ByMasks { .. } if has_failed => Err(Failure::Setup(format!("{GONE}; try again"))),
            Self::ByMasks { server, watcher } => {
                let join = || {
                    let flags = OFlags::PATH | OFlags::CLOEXEC;
                    let own = rustix::fs::openat(proc, c"self", flags, Mode::empty())?;
                    let (events, theirs) = Channel::pair()?;
                    server.send(&Message::Join, &[own.as_fd(), theirs.as_fd()])?;
                    io::Result::Ok(Some(Link { events, watcher }))
                };
                join().step("joining the mask server")
            }
        }
    }
}

impl Link {
    /// For the broker's threads to ask on.
    pub fn watcher(&self) -> io::Result<Channel> {
        Ok(self.watcher.as_fd().try_clone_to_owned()?.into())
    }

    /// [`Self::pass_on`] has work when one of these is readable.
    pub fn sources(&self) -> [BorrowedFd<'_>; 2] {
        [self.events.as_fd(), self.watcher.as_fd()]
    }

    /// Passes on the refusals so far. Says whether the masks still serve: if not, a late file
    /// would stay readable, so the command must end.
    pub fn pass_on(&self, supervisor: &Channel) -> io::Result<bool> {
        // A command that keeps refusals coming must not keep its broker from other work.
        let mut allowance = rustix::io::ioctl_fionread(&self.events)?.max(1);
        let mut serves = !is_readable(&self.watcher);
        while allowance > 0 && is_readable(&self.events) {
            let Ok(Some((event, _))) = self.events.receive::<Box<Event>>() else {
                serves = false;
                break;
            };
            let length = event.path.as_ref().map_or(0, |path| path.as_os_str().len());
            allowance = allowance.saturating_sub(1 + length as u64);
            supervisor.send(&Report::Event(event), &[])?;
        }
        if !serves {
            let detail = format!("the command was ended, since {GONE}");
            tell(supervisor, Kind::Limit, Decision::Deny, detail)?;
        }
        Ok(serves)
    }
}

fn tell(supervisor: &Channel, kind: Kind, decision: Decision, detail: String) -> io::Result<()> {
    let event = Event {
        detail: Some(detail),
        ..Event::new(kind, decision, Rule::built_in("cordon.reads", "logged"))
    };
    supervisor.send(&Report::Event(Box::new(event)), &[])
}
