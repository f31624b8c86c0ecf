//! Sends records to the fleet's own receivers, at least once.
//!
//! The log is its own spool: `spool` keeps a position in it for each receiver, and a position moves
//! only after the receiver has taken what lies before it. Whichever forwarder runs next goes on
//! from there, so neither an outage nor a killed process loses a record.

mod connection;
mod headers;
mod http;
mod process;
pub mod spool;
mod syslog;

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

pub use process::{ATTENDING_FLAG, Forwarder};

use super::export::Machine;
use super::{Kind, Record, Store};
use connection::Connector;
use cordon_policy::audit::{Destination, Forwarding, Protocol};
use spool::Entry;

/// How often a running session's log is looked at.
const INTERVAL: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How often the last delivery waits out a short pause that the receiver asks for.
const LAST_TRIES: usize = 3;
/// For one batch, from the lookup of the name to the receiver's answer.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Nothing will get through for now.
    #[error(transparent)]
    Outage(#[from] io::Error),
    /// This session's records do not get through. Another's may.
    #[error("{0}")]
    Stuck(String),
    /// The receiver will never take this request, as it is.
    #[error("{0}")]
    Rejected(String),
    #[error("it asked for a pause, of which {} s are left", .0.as_secs() + 1)]
    Paused(Duration),
}

/// Takes one store's records to one destination.
pub struct Courier<'a> {
    store: &'a Store,
    machine: &'a Machine,
    forwarding: &'a Forwarding,
    destination: &'a Destination,
    connector: Connector<'a>,
    /// How many records it has delivered.
    pub sent: u64,
    /// How many the receiver has rejected or says it has dropped, and its last reason.
    dropped: (u64, String),
}

impl<'a> Courier<'a> {
    pub fn new(
        store: &'a Store,
        machine: &'a Machine,
        forwarding: &'a Forwarding,
        destination: &'a Destination,
    ) -> Self {
        Self {
            store,
            machine,
            forwarding,
            destination,
            connector: Connector::new(destination, forwarding),
            sent: 0,
            dropped: Default::default(),
        }
    }

    /// Delivers as records come, until `stop`'s sender is dropped, and then once more. `tell`
    /// hears of each new trouble.
    pub fn attend(&mut self, stop: &Receiver<()>, tell: impl Fn(&str)) -> Result<(), Failure> {
        let (mut pause, mut told) = (INTERVAL, None);
        while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let failure = self.deliver().err();
            pause = match failure {
                Some(Failure::Paused(time)) => time.max(INTERVAL),
                Some(_) => (pause * 2).min(LONGEST_PAUSE),
                None => INTERVAL,
            };
            let trouble = failure.map(|failure| self.describe(&failure));
            let trouble = trouble.or_else(|| self.complaint());
            for trouble in trouble.iter().filter(|_| trouble != told) {
                tell(trouble);
            }

            told = trouble;
        }
        for _ in 0..LAST_TRIES {
            match self.deliver() {
                Err(Failure::Paused(time)) if time <= LONGEST_PAUSE => std::thread::sleep(time),
                other => return other,
            }
        }
        self.deliver()
    }

    /// Delivers all that waits, oldest session first.
    pub fn deliver(&mut self) -> Result<(), Failure> {
        let mut outcome = Ok(());
        for session in spool::waiting(self.store, self.destination.protocol)? {
            match self.deliver_session(&session) {
                Err(stuck @ Failure::Stuck(_)) => outcome = Err(stuck),
                other => other?,
            }
        }
        outcome
    }

    pub fn describe(&self, failure: &Failure) -> String {
        let place = self.destination;
        format!("events for {place} wait in the spool: {failure}")
    }

    pub fn complaint(&self) -> Option<String> {
        let (place, (count, why)) = (self.destination, &self.dropped);
        (*count > 0).then(|| format!("{place} dropped {count} record(s): {why}"))
    }

    fn deliver_session(&mut self, session: &str) -> Result<(), Failure> {
        let stuck = |error: io::Error| Failure::Stuck(format!("session {session}: {error}"));
        let claimed = Entry::claim(self.store, session, self.destination.protocol);
        let Some(mut entry) = claimed.map_err(stuck)? else {
            return Ok(());
        };
        loop {
            let mut records = entry.next_batch().map_err(stuck)?;
            if records.is_empty() {
                return entry.release().map_err(stuck);
            }
            for record in &mut records {
                self.machine.attribute(record);
            }
            self.send_in_parts(&records, &mut true)?;
            entry.advance().map_err(stuck)?;
        }
    }

    /// A request that is rejected is never sent again. Its halves are, so that a record at which
    /// the receiver balks takes no other with it, and a gap tells of that one. If not even the gap
    /// is taken, further halves are not `worth_trying`.
    fn send_in_parts(&mut self, part: &[Record], worth_trying: &mut bool) -> Result<(), Failure> {
        let sent = match worth_trying {
            true => self.send(part),
            false => Err(Failure::Rejected(self.dropped.1.clone())),
        };
        let why = match sent {
            Err(Failure::Rejected(why)) => why,
            other => return other.map(|()| self.sent += part.len() as u64),
        };
        if *worth_trying && part.len() > 1 {
            let (first, second) = part.split_at(part.len() / 2);
            self.send_in_parts(first, worth_trying)?;
            return self.send_in_parts(second, worth_trying);
        }
        let notice = format!("the receiver rejected record {}: {why}", part[0].seq);
        self.dropped = (self.dropped.0.saturating_add(part.len() as u64), why);
        if *worth_trying && part[0].kind != Kind::Gap {
            let mut gap = Record::gap(part[0].count.max(1), &notice);
            gap.stamp(&part[0].session, 0);
            (gap.uid, gap.user) = (part[0].uid, part[0].user.clone());
            match self.send(&[gap]) {
                Err(Failure::Rejected(_)) => *worth_trying = false,
                other => other?,
            }
        }
        Ok(())
    }

    fn send(&mut self, records: &[Record]) -> Result<(), Failure> {
        let is_otlp = self.destination.protocol == Protocol::Otlp;
        if let Some(left) = is_otlp.then(|| spool::held_off(self.store)).flatten() {
            return Err(Failure::Paused(left));
        }
        let sent = self.exchange(records);
        if let Err(Failure::Paused(time)) = sent {
            spool::hold_off(self.store, time)?;
        }
        sent
    }

    fn exchange(&mut self, records: &[Record]) -> Result<(), Failure> {
        let exchange = async {
            let stream = self.connector.connect().await?;
            match self.destination.protocol {
                Protocol::Syslog => syslog::send(stream, records, self.machine).await?,
                Protocol::Otlp => {
                    let (to, route) = (self.destination, self.connector.route()?);
                    let request = http::request(to, self.forwarding, records, self.machine)?;
                    if let Some((count, why)) = http::send(to, stream, route, request).await? {
                        self.dropped = (self.dropped.0.saturating_add(count), why);
                    }
                }
            }
            Ok(())
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let outcome = runtime.block_on(async { tokio::time::timeout(PATIENCE, exchange).await });
        // A lookup that hangs must not outlast the time.
        runtime.shutdown_background();
        outcome.map_err(io::Error::from)?
    }
}
