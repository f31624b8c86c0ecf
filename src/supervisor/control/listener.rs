//! A control socket, and the check of each peer.

use std::fs;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, bail};
use cordon_audit::{Event, Kind};
use cordon_policy::{Decision, Rule};
use cordon_protocol::control::{self, Fault, Role};
use cordon_sys as sys;
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, poll};
use serde_json::Value;

use super::{MOST_CLIENTS, Peer, connection};
use crate::Live;

pub struct Listener(UnixListener);

impl Listener {
    /// Replaces a socket that nobody listens on, and nothing else.
    pub fn bind(path: &Path) -> anyhow::Result<Self> {
        let name = printable(path);
        if let Ok(existing) = path.symlink_metadata() {
            if !existing.file_type().is_socket() {
                bail!("{name} exists and is no socket: choose another path");
            }
            match control::connect(path) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    fs::remove_file(path).with_context(|| format!("cannot replace {name}"))?;
                }
                _ => bail!("{name} is in use: choose another path"),
            }
        }
        let listener = control::listen(path).with_context(|| format!("cannot listen on {name}"));
        listener.map(Self)
    }

    /// Until the session ends, whoever connects and passes the check has this role.
    pub fn serve(self, live: &Arc<Live>, role: Role) -> anyhow::Result<()> {
        let live = Arc::clone(live);
        self.0.set_nonblocking(true)?;
        let accepting = thread::Builder::new().spawn(move || {
            loop {
                let mut sources = [live.session.stopped(), self.0.as_fd()]
                    .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
                if poll(&mut sources, None).is_ok() && !sources[0].revents().is_empty() {
                    return;
                }
                match self.0.accept() {
                    // On macOS it has the listener's mode.
                    Ok((stream, _)) if stream.set_nonblocking(false).is_ok() => {
                        welcome(&live, stream, role)
                    }
                    // Out of descriptors or memory, until some command ends.
                    _ => thread::sleep(Duration::from_millis(10)),
                }
            }
        });
        accepting.map(drop).context("cannot start a thread")
    }
}

fn turn_away(stream: &UnixStream, fault: Fault) {
    let _ = control::send_line(stream, &control::response(&Value::Null, Err(fault)), &[]);
}

fn welcome(live: &Arc<Live>, stream: UnixStream, role: Role) {
    let pid = match check(&stream, role) {
        Ok(pid) => pid,
        Err(reason) => {
            let rule = Rule::built_in("protected", "the control socket");
            live.log.record(Event {
                operation: Some("connect".to_owned()),
                detail: Some(reason.to_owned()),
                ..Event::new(Kind::Permission, Decision::Deny, rule)
            });
            return turn_away(&stream, Fault::new(Fault::FORBIDDEN, reason));
        }
    };
    admit(live, stream, role, pid);
}

/// Serves a client that needs no check, or has passed it.
pub fn admit(live: &Arc<Live>, stream: UnixStream, role: Role, pid: u32) {
    let peer = Arc::new(Peer::new(stream, role, pid));
    if !live.clients.admit(&peer) {
        let message = format!("a session takes {MOST_CLIENTS} connections at once");
        return turn_away(&peer.stream, Fault::new(Fault::OVER_LIMIT, message));
    }
    let (theirs, their_peer) = (Arc::clone(live), Arc::clone(&peer));
    let serving = thread::Builder::new().spawn(move || {
        connection::serve(&theirs, &their_peer);
        theirs.clients.forget(&their_peer);
    });
    if let Err(error) = serving {
        live.clients.forget(&peer);
        turn_away(&peer.stream, Fault::new(Fault::FAILED, error));
    }
}

/// The peer's pid. No command of any session passes as an operator, even if a rule lets it reach
/// the socket.
fn check(stream: &UnixStream, role: Role) -> Result<u32, &'static str> {
    let (pid, uid) = sys::net::peer_of(stream).map_err(|_| "the peer is unknown")?;
    if uid != rustix::process::geteuid().as_raw() {
        return Err("the peer is another user");
    }
    if role == Role::Operator && !sys::portable::is_unconfined(pid) {
        return Err("the peer is in a sandbox or another container");
    }
    Ok(pid)
}
