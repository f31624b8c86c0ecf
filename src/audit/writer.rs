//! Numbers, chains and stores one session's records.
//!
//! A record is stored whole or not at all. What is lost is counted, and the next record that can
//! be written is a gap with that count. Room for a last gap and the seal is set aside ahead.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use cordon_policy::AuditPolicy;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::account::host_name;
use super::chain::Link;
use super::store::{self, Store};
use super::{Account, Error, Event, Kind, Reader, Record, retention};

/// A file's first write gives it this much, so a short session asks for no more.
const BLOCK: u64 = 4096;

/// Enough for a gap and a seal.
const RESERVE: u64 = 1536;

pub struct Writer {
    store: Store,
    policy: AuditPolicy,
    session: String,
    /// With the name of the machine.
    owner: Option<(Account, String)>,
    /// The first file, whose lock tells readers that the session runs.
    _held: File,
    file: File,
    part: u32,
    length: u64,
    allocated: u64,
    seq: u64,
    link: Link,
    sealed: bool,
    /// Events that are lost and in no gap yet, and why.
    missing: Option<(u64, String)>,
}

impl Writer {
    /// Creates the session's file, which only its owner can read.
    pub fn create(store: &Store, session: &str, policy: &AuditPolicy) -> Result<Self, Error> {
        let create = || -> io::Result<Self> {
            let file = store::open_private(&store.file(session, 1), true)?;
            // Where locks do not work, a running session looks like one that crashed.
            let _ = flock(&file, FlockOperation::LockExclusive);
            Self::holding(file, store, session, policy)
        };
        create().map_err(|source| Error::Create {
            dir: store.logs(),
            source,
        })
    }

    /// Goes on after the last record of a session that has no writer and no seal.
    pub fn resume(store: &Store, session: &str, policy: &AuditPolicy) -> io::Result<Self> {
        let first = store::open_private(&store.file(session, 1), false)?;
        let locked = flock(&first, FlockOperation::NonBlockingLockExclusive);
        locked.map_err(|_| io::Error::other("the session is in use"))?;
        let mut writer = Self::holding(first, store, session, policy)?;
        while store.file(session, writer.part + 1).exists() {
            writer.part += 1;
        }
        // A crash may have left the last part empty.
        for (age, path) in writer.files().into_iter().rev().enumerate() {
            let (mut lines, mut last) = (Reader::over(vec![path]), None);
            while let Some(line) = lines.next().transpose().map_err(io::Error::other)?
                && line.ended
            {
                last = Some(line);
                if age == 0 {
                    writer.length = lines.position().bytes;
                }
            }
            let Some(last) = last else { continue };
            let last = last.record().map_err(io::Error::other)?;
            if last.kind == Kind::Seal {
                return Err(io::Error::other("the session is sealed"));
            }
            let link = last.hash.as_deref().and_then(Link::from_text);
            writer.link = link.ok_or_else(|| io::Error::other("the last record has no hash"))?;
            writer.seq = last.seq;
            break;
        }
        writer.file = store::open_private(&store.file(session, writer.part), false)?;
        // Takes off half a line.
        writer.file.set_len(writer.length)?;
        writer.allocated = writer.length.next_multiple_of(BLOCK);
        Ok(writer)
    }

    fn holding(file: File, store: &Store, session: &str, policy: &AuditPolicy) -> io::Result<Self> {
        Ok(Self {
            store: store.clone(),
            policy: policy.clone(),
            session: session.to_owned(),
            owner: None,
            _held: file.try_clone()?,
            file,
            part: 1,
            length: 0,
            allocated: BLOCK,
            seq: 0,
            link: Link::START,
            sealed: false,
            missing: None,
        })
    }

    /// Names this user and this machine in every record, whatever the record itself names.
    pub fn owned_by(self, owner: &Account) -> Self {
        let owner = Some((owner.clone(), host_name()));
        Self { owner, ..self }
    }

    pub fn session(&self) -> &str {
        &self.session
    }

    /// The number of the last record.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    pub fn files(&self) -> Vec<PathBuf> {
        let file = |part| self.store.file(&self.session, part);
        (1..=self.part).map(file).collect()
    }

    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    /// Stores the record under this session's name, its next number and the present time.
    pub fn append(&mut self, record: &mut Record) -> io::Result<()> {
        let stored = self
            .admit_gap(RESERVE)
            .and_then(|()| self.write(record, RESERVE));
        if let Err(error) = &stored {
            record.stamp(&self.session, self.seq + 1);
            self.miss(record.count, error);
        }
        stored
    }

    /// Counts lost events towards the next gap.
    pub fn miss(&mut self, events: u64, why: &impl ToString) {
        let (count, _) = self.missing.get_or_insert_with(|| (0, why.to_string()));
        *count = count.saturating_add(events);
    }

    /// Removes the logs that the policy no longer keeps, if that is due, and says what went.
    pub fn tidy(&self) -> Option<Event> {
        retention::apply(&self.store, &self.policy)
    }

    /// Ends the chain with `seal`, and notes that in the day's list.
    pub fn seal(&mut self, seal: &mut Record) -> io::Result<()> {
        self.admit_gap(0)?;
        self.write(seal, 0)?;
        self.sealed = true;
        // Without the note the log still verifies, and only a later cut would pass for a crash.
        let _ = self
            .store
            .note_seal(&self.session, self.seq, self.link.text());
        Ok(())
    }

    fn admit_gap(&mut self, reserve: u64) -> io::Result<()> {
        if let Some((count, why)) = &self.missing {
            self.write(&mut Record::gap(*count, why), reserve)?;
            self.missing = None;
        }
        Ok(())
    }

    /// One `write` for each line, so that a crash tears the last line at most.
    fn write(&mut self, record: &mut Record, reserve: u64) -> io::Result<()> {
        record.stamp(&self.session, self.seq + 1);
        if let Some((owner, host)) = &self.owner {
            owner.stamp(record);
            record.host = Some(host.clone());
        }
        let mut line = serde_json::to_vec(record)?;
        let link = self.link.attach(&mut line);
        let size = line.len() as u64;
        let is_full = |most| self.length > 0 && self.length + size > most;
        if reserve > 0 && self.policy.rotate_at.is_some_and(is_full) {
            self.rotate()?;
        }
        self.allocate(self.length + size + reserve)?;
        if let Err(error) = self.file.write_all(&line) {
            let _ = self.file.set_len(self.length);
            self.allocated = self.length.next_multiple_of(BLOCK);
            return Err(error);
        }
        self.length += size;
        (self.seq, self.link, self.sealed) = (record.seq, link, false);
        Ok(())
    }

    fn rotate(&mut self) -> io::Result<()> {
        let path = self.store.file(&self.session, self.part + 1);
        let file = store::open_private(&path, true)?;
        // The old file has the reserve, so it stays the last until the new one has its own.
        if let Err(error) = set_aside(&file, 0, BLOCK) {
            let _ = std::fs::remove_file(path);
            return Err(error);
        }
        (self.file, self.part) = (file, self.part + 1);
        (self.length, self.allocated) = (0, BLOCK);
        Ok(())
    }

    fn allocate(&mut self, size: u64) -> io::Result<()> {
        if size > self.allocated {
            let size = size.next_multiple_of(BLOCK);
            set_aside(&self.file, self.allocated, size)?;
            self.allocated = size;
        }
        Ok(())
    }
}

/// A file system that cannot set room aside is written to all the same.
fn set_aside(file: &File, from: u64, to: u64) -> io::Result<()> {
    match cordon_sys::portable::reserve(file, from, to - from) {
        Err(errno @ (Errno::NOSPC | Errno::DQUOT)) => Err(errno.into()),
        _ => Ok(()),
    }
}
