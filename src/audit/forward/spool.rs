//! What is still to be sent. `spool/SESSION.PROTOCOL` exists until all of that session has gone to
//! that receiver, and holds `1 PART OFFSET`: the first byte that has not. Empty means the start.
//! `spool/retry-after` holds `1 MILLISECONDS`: the Unix time before which OTLP is not to be sent.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::Duration;

use cordon_policy::audit::{Forwarding, Protocol};
use jiff::Timestamp;

use crate::{Position, Reader, Record, Store, store};

/// In bytes of the log. As OTLP that stays below the megabyte at which proxies refuse a request.
const BATCH: u64 = 128 << 10;

/// How long another forwarder's turn at a session is waited for.
const TURN: (u32, Duration) = (50, Duration::from_millis(20));

const RETRY_AFTER: &str = "retry-after";
pub const LONGEST_HOLD: Duration = Duration::from_secs(3600);

fn path(store: &Store, session: &str, protocol: Protocol) -> PathBuf {
    store.spool().join(format!("{session}.{}", protocol.name()))
}

/// The session's writer must exist by now, or the session would count as finished.
pub fn enqueue(store: &Store, session: &str, forwarding: &Forwarding) -> io::Result<()> {
    let mut destinations = forwarding.destinations.iter();
    destinations
        .try_for_each(|to| store::open_private(&path(store, session, to.protocol), false).map(drop))
}

pub fn holds(store: &Store, session: &str, forwarding: &Forwarding) -> bool {
    let mut destinations = forwarding.destinations.iter();
    destinations.any(|to| path(store, session, to.protocol).exists())
}

/// The sessions that are not done with, oldest first.
pub fn waiting(store: &Store, protocol: Protocol) -> io::Result<Vec<String>> {
    let session = |path: &PathBuf| {
        let (session, kind) = path.file_name()?.to_str()?.rsplit_once('.')?;
        (kind == protocol.name()).then(|| session.to_owned())
    };
    let entries = store::entries(&store.spool()).map_err(with_cause)?;
    Ok(entries.iter().filter_map(session).collect())
}

/// Keeps every forwarder of this store from the OTLP receiver for so long.
pub fn hold_off(store: &Store, time: Duration) -> io::Result<()> {
    let until = Timestamp::now().as_millisecond() + time.as_millis() as i64;
    fs::write(store.spool().join(RETRY_AFTER), format!("1 {until}\n"))
}

/// What is left of that time.
pub fn held_off(store: &Store) -> Option<Duration> {
    let path = store.spool().join(RETRY_AFTER);
    let stored = fs::read_to_string(&path).ok()?;
    let until: i64 = stored.strip_prefix("1 ")?.trim().parse().ok()?;
    let left = u64::try_from(until.saturating_sub(Timestamp::now().as_millisecond()));
    // After the clock was set back, it could be years.
    let is_a_hold = |left: &Duration| !left.is_zero() && *left <= LONGEST_HOLD;
    let left = left.ok().map(Duration::from_millis).filter(is_a_hold);
    if left.is_none() {
        let _ = fs::remove_file(path);
    }
    left
}

fn with_cause(error: crate::Error) -> io::Error {
    io::Error::other(format!("{:#}", anyhow::Error::from(error)))
}

/// One session's place in the spool, locked against other forwarders.
pub struct Entry<'a> {
    store: &'a Store,
    session: &'a str,
    path: PathBuf,
    file: File,
    /// Asked before any record was read, so that an ended session has no more of them.
    is_running: bool,
    part: u32,
    offset: u64,
}

impl<'a> Entry<'a> {
    /// Gives nothing if another forwarder has finished the session meanwhile.
    pub fn claim(store: &'a Store, session: &'a str, to: Protocol) -> io::Result<Option<Self>> {
        let path = path(store, session, to);
        let mut file = match File::options().read(true).write(true).open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        take_turn(&file)?;
        if file.metadata()?.nlink() == 0 {
            return Ok(None);
        }
        let mut stored = Vec::new();
        file.by_ref().take(100).read_to_end(&mut stored)?;
        // What cannot be understood is sent again.
        let (part, offset) = parse(&stored).unwrap_or((1, 0));
        Ok(Some(Self {
            is_running: store::is_held(&store.file(session, 1)),
            store,
            session,
            path,
            file,
            part,
            offset,
        }))
    }

    /// The records after those that were last returned. A line that is no record becomes a gap.
    pub fn next_batch(&mut self) -> io::Result<Vec<Record>> {
        loop {
            // Asked first: once a part has a successor, nothing is added to it.
            let next = self.store.file(self.session, self.part.saturating_add(1));
            let is_complete = next.metadata().is_ok_and(|next| next.len() > 0);
            let records = self.read_part()?;
            if !records.is_empty() || !is_complete {
                return Ok(records);
            }
            (self.part, self.offset) = (self.part + 1, 0);
        }
    }

    fn read_part(&mut self) -> io::Result<Vec<Record>> {
        let file = self.store.file(self.session, self.part);
        let start = self.offset;
        let length = match file.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            other => Some(other?.len()),
        };
        if length.is_none_or(|length| length < start) {
            return Ok(self.mourn());
        }
        let position = Position {
            bytes: start,
            lines: 0,
        };
        let mut lines = Reader::resume(&file, position).map_err(with_cause)?;
        let mut records = Vec::new();
        while self.offset - start < BATCH
            && let Some(line) = lines.next().transpose().map_err(with_cause)?
            && line.ended
        {
            self.offset = lines.position().bytes;
            records.push(line.record().unwrap_or_else(|bad| self.gap(bad)));
        }
        Ok(records)
    }

    /// Tells the receiver, once, that the log went before it was sent.
    fn mourn(&mut self) -> Vec<Record> {
        const MOURNED: u64 = u64::MAX;
        match std::mem::replace(&mut self.offset, MOURNED) {
            MOURNED => Vec::new(),
            _ => vec![self.gap("the log was cut or removed before all of it was forwarded")],
        }
    }

    fn gap(&self, why: impl ToString) -> Record {
        let mut gap = Record::gap(1, &why.to_string());
        gap.stamp(self.session, 0);
        gap
    }

    /// Notes that the last batch has arrived. The fixed width makes that one write in place.
    pub fn advance(&self) -> io::Result<()> {
        let text = format!("1 {:10} {:20}\n", self.part, self.offset);
        self.file.write_all_at(text.as_bytes(), 0)
    }

    /// Call it when there is no further batch.
    pub fn release(self) -> io::Result<()> {
        if self.is_running {
            return Ok(());
        }
        fs::remove_file(&self.path)?;
        // A collector may just have taken the session up again, and found the entry still there.
        if store::is_held(&self.store.file(self.session, 1)) {
            store::open_private(&self.path, false)?;
        }
        Ok(())
    }
}

fn parse(stored: &[u8]) -> Option<(u32, u64)> {
    let words: Vec<_> = str::from_utf8(stored).ok()?.split_whitespace().collect();
    match words[..] {
        ["1", part, offset] => Some((part.parse().ok()?, offset.parse().ok()?)),
        _ => None,
    }
}

fn take_turn(file: &File) -> io::Result<()> {
    for _ in 0..TURN.0 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(TURN.1),
            // Where locks do not work, records may be sent twice.
            _ => return Ok(()),
        }
    }
    Err(io::Error::other("another process is sending it"))
}
