//! The broker's reports of who made each connection, until the connection claims its own.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use cordon_protocol::net::{Caller, DNS_PORT};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::lock::lock;
use super::target::Target;

/// The broker reports a connection right after making it. One with no report did not pass it.
const REPORT_TIME: Duration = Duration::from_secs(5);
/// For a report that only adds a name to the log.
const SHORT_TIME: Duration = Duration::from_millis(50);
/// Above this many, reports that nobody claimed in time are dropped.
const UNCLAIMED: usize = 8192;

pub struct Arrival {
    pub caller: Caller,
    /// For the transparent path.
    pub granted: Option<Granted>,
    pub at: Instant,
}

pub enum Granted {
    /// With the server, if it had to be reached to answer the broker.
    Target(Target, Option<TcpStream>),
    /// The DNS stub, to which a client turns by TCP when an answer fits no datagram.
    Dns,
}

/// The broker's reports, by source address and gateway port.
#[derive(Default)]
pub struct Arrivals {
    reported: Mutex<HashMap<(SocketAddr, u16), Arrival>>,
    changed: Notify,
}

impl Arrivals {
    pub async fn claim(&self, source: SocketAddr, port: u16, patient: bool) -> Option<Arrival> {
        self.wait(if patient { REPORT_TIME } else { SHORT_TIME }, || {
            lock(&self.reported).remove(&key(source, port))
        })
        .await
    }

    pub async fn is_reported(&self, source: SocketAddr, port: u16) -> bool {
        let find = || lock(&self.reported).get(&key(source, port)).map(drop);
        self.wait(REPORT_TIME, find).await.is_some()
    }

    /// Who sent a DNS question. One socket may send several, so the report stays.
    pub async fn asker(&self, source: SocketAddr) -> Option<Caller> {
        let find = || {
            Some(
                lock(&self.reported)
                    .get(&key(source, DNS_PORT))?
                    .caller
                    .clone(),
            )
        };
        self.wait(SHORT_TIME, find).await
    }

    async fn wait<T>(&self, time: Duration, find: impl Fn() -> Option<T>) -> Option<T> {
        let found = async {
            loop {
                let changed = self.changed.notified();
                match find() {
                    Some(found) => return found,
                    None => changed.await,
                }
            }
        };
        timeout(time, found).await.ok()
    }

    pub fn add(&self, source: SocketAddr, port: u16, arrival: Arrival) {
        let mut reported = lock(&self.reported);
        if reported.len() >= UNCLAIMED {
            reported.retain(|key, old| key.1 != DNS_PORT && old.at.elapsed() < REPORT_TIME);
        }
        reported.insert(key(source, port), arrival);
        self.changed.notify_waiters();
    }
}

fn key(source: SocketAddr, port: u16) -> (SocketAddr, u16) {
    (
        SocketAddr::new(source.ip().to_canonical(), source.port()),
        port,
    )
}
