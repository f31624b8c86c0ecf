//! Notices a server that waits for a visitor from outside, as a development server does.
//!
//! Test suites start servers all the time. Those let the kernel choose the port, or are visited
//! from inside at once, and are not reported.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use cordon_protocol::broker::Report;
use rustix::fs::{Mode, OFlags};
use rustix::net::AddressFamily;

use super::inet;
use super::request::Request;

const WAITING_TIME: Duration = Duration::from_millis(1500);
/// Each costs a sleeping thread.
const MOST_AT_ONCE: usize = 8;
const LISTEN: &str = "0A";

static WATCHED: Mutex<Vec<u16>> = Mutex::new(Vec::new());

/// The caller is about to bind a socket to `address`.
pub fn watch(request: &Request<'_>, address: &[u8]) {
    let broker = request.broker;
    let mut families = [AddressFamily::INET, AddressFamily::INET6].into_iter();
    let address = families.find_map(|family| inet::parse(address, family));
    let Some(port @ 1024..) = address.map(|address| address.port()) else {
        return;
    };
    let watched = || WATCHED.lock().unwrap_or_else(PoisonError::into_inner);
    let mut ports = watched();
    // A limit on processes has no room for one more thread.
    if broker.host.is_some()
        || broker.limits.processes.is_some()
        || ports.len() == MOST_AT_ONCE
        || ports.contains(&port)
    {
        return;
    }
    let Ok(proc) = broker.proc.try_clone() else {
        return;
    };
    let (supervisor, process) = (Arc::clone(&broker.supervisor), request.identity().1);
    let look = move || {
        std::thread::sleep(WAITING_TIME);
        watched().retain(|other| *other != port);
        let states = states_of(port, &proc);
        if !states.is_empty() && states.iter().all(|state| state == LISTEN) {
            let _ = supervisor.send(&Report::Unvisited { port, process }, &[]);
        }
    };
    if std::thread::Builder::new().spawn(look).is_ok() {
        ports.push(port);
    }
}

/// Of the TCP sockets with `port` at either end. A closed connection stays listed for a minute.
fn states_of(port: u16, proc: &OwnedFd) -> Vec<String> {
    let ending = format!(":{port:04X}");
    let open = |name| rustix::fs::openat(proc, name, OFlags::CLOEXEC, Mode::empty());
    let tables = [c"self/net/tcp", c"self/net/tcp6"]
        .into_iter()
        .flat_map(open);
    let rows = tables.flat_map(|table| {
        BufReader::new(File::from(table))
            .lines()
            .map_while(Result::ok)
    });
    let state = |row: String| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, near, far, state, ..] if near.ends_with(&ending) || far.ends_with(&ending) => {
            Some(state.to_owned())
        }
        _ => None,
    };
    rows.filter_map(state).collect()
}
