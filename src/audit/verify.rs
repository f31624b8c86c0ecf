//! Checks a session's chain, and names the first place where it does not hold.

use std::borrow::Cow;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::chain::Link;
use super::record::VERSION;
use super::store::{Seal, Session, day_of};
use super::{Error, Kind, Line, Reader, Record};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Intact,
    Running,
    /// Sealed, and it says itself that events were lost.
    Gap,
    /// It has no seal, and nothing shows that it ever had one.
    Unfinished,
    /// A receiver lacks its start, or has a record only in part.
    Partial,
    /// It has a record that needs a newer Cordon.
    Unsupported,
    Edited,
    Removed,
    Reordered,
    Inserted,
    CutOff,
    /// The chain holds, but it is not the one that was sealed.
    Rewritten,
    /// It was sealed, and has no file.
    Missing,
}

impl Status {
    pub fn is_sound(self) -> bool {
        matches!(self, Self::Intact | Self::Running)
    }

    pub fn is_altered(self) -> bool {
        use Status::{Gap, Partial, Unfinished, Unsupported};
        !self.is_sound() && !matches!(self, Gap | Unfinished | Partial | Unsupported)
    }
}

/// What became of one session's log.
#[derive(Debug, Clone, Serialize)]
pub struct Verification {
    pub session: String,
    pub status: Status,
    pub message: String,
    /// How many records hold, from the first on.
    pub records: u64,
    /// The hash of the last of them.
    pub hash: String,
    /// The events that those records admit to have lost.
    pub lost: u64,
    /// The first record that is not as it was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
}

/// The fields that the check needs.
#[derive(Deserialize)]
struct Outline<'a> {
    v: u32,
    seq: u64,
    #[serde(borrow)]
    session: Cow<'a, str>,
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    count: u64,
}

/// The records that hold so far.
struct Chain<'a> {
    session: &'a Session,
    records: u64,
    link: Link,
    lost: u64,
    sealed: bool,
    /// Records that a receiver does not have whole.
    unchecked: u64,
    /// Those that the forwarder says it could not deliver, and that have not been missed yet.
    undelivered: u64,
}

/// `noted` is the session's seal as something other than the log remembers it.
pub fn verify(session: &Session, noted: Option<&Seal>) -> Result<Verification, Error> {
    // Asked first: a session that ends while it is read must not look as if it had crashed.
    let is_running = session.is_running();
    let mut chain = Chain {
        session,
        records: 0,
        link: Link::START,
        lost: 0,
        sealed: false,
        unchecked: 0,
        undelivered: 0,
    };
    if session.files.is_empty() && session.received.is_none() {
        let message = "the session was sealed, and its log is gone";
        return Ok(chain.verification(Status::Missing, message.to_owned()));
    }
    let mut lines = session.lines();
    while let Some(line) = lines.next() {
        let line = line?;
        let next = chain.records + 1;
        if (chain.add(&line).or_else(|| chain.add_received(&line))).is_some() {
            if noted.is_some_and(|seal| seal.seq == next && seal.hash != chain.link.text()) {
                let message = "the hashes were made anew: they do not lead to the noted seal";
                return Ok(chain.verification(Status::Rewritten, message.to_owned()));
            }
            continue;
        }
        let file = lines.path().to_owned();
        let is_torn = !line.ended && outline(&line).is_none();
        if is_torn && !chain.sealed && lines.next().is_none() {
            break;
        }
        let (status, message) = chain.diagnose(&line, &mut lines);
        return Ok(chain.fault(status, message, file, Some(line.number)));
    }
    Ok(chain.conclude(noted, is_running))
}

fn outline(line: &Line) -> Option<Outline<'_>> {
    serde_json::from_slice(&line.bytes).ok()
}

impl Chain<'_> {
    /// Takes the line if it is the next record.
    fn add(&mut self, line: &Line) -> Option<()> {
        let (content, claimed) = Link::split(&line.bytes)?;
        let record = outline(line)?;
        let holds = record.v <= VERSION
            && record.seq == self.records + 1
            && self.owns(&record)
            && claimed == self.link.next(content);
        holds.then(|| {
            (self.records, self.link) = (record.seq, claimed);
            self.sealed = record.kind == Kind::Seal.name();
            if record.kind == Kind::Gap.name() {
                self.lost = self.lost.saturating_add(record.count);
            }
        })
    }

    /// Takes the line if it differs from the next record only as forwarding makes records differ.
    fn add_received(&mut self, line: &Line) -> Option<()> {
        self.session.received.as_ref()?;
        let mut record = line.record().ok()?;
        if record.kind == Kind::Gap {
            self.lost = self.lost.saturating_add(record.count);
            if record.seq == 0 {
                self.undelivered += 1;
                return Some(());
            }
        }
        let claimed = Link::from_text(&record.hash.take()?)?;
        let (seq, kind) = (record.seq, record.kind);
        match seq.checked_sub(self.records + 1)? {
            0 if record.truncated => self.unchecked += 1,
            0 if self.leads_to(record, claimed) => {}
            0 => return None,
            // The start may be in a file that the receiver has rotated away.
            missing if self.records == 0 => self.unchecked += missing,
            missing => self.undelivered = self.undelivered.checked_sub(missing)?,
        }
        (self.records, self.link, self.sealed) = (seq, claimed, kind == Kind::Seal);
        Some(())
    }

    /// An older log names no machine, and often no user. Those were added on the way.
    fn leads_to(&self, mut record: Record, claimed: Link) -> bool {
        let holds = |record: &Record| {
            let object = serde_json::to_vec(record).unwrap_or_default();
            let content = object.strip_suffix(b"}");
            content.is_some_and(|content| self.link.next(content) == claimed)
        };
        record.host = None;
        let with_its_user = holds(&record);
        (record.uid, record.user) = (None, None);
        with_its_user || holds(&record)
    }

    /// A copy may have any name, but not another session's.
    fn owns(&self, record: &Outline) -> bool {
        record.session == self.session.name || day_of(&self.session.name).is_none()
    }

    /// Why `line` is not the next record. What follows it tells a move from a removal.
    fn diagnose(&self, line: &Line, rest: &mut Reader) -> (Status, String) {
        let next = self.records + 1;
        let follows = |line: Line| {
            Link::split(&line.bytes).is_some_and(|(text, link)| link == self.link.next(text))
        };
        let comes_later = rest.map_while(Result::ok).any(follows);
        match outline(line) {
            Some(record) if record.v > VERSION => (
                Status::Unsupported,
                format!(
                    "record {next} has version {}, which needs a newer Cordon",
                    record.v
                ),
            ),
            Some(record) if !self.owns(&record) => (
                Status::Inserted,
                format!("the record here is of session {}", record.session),
            ),
            Some(record) if record.seq > next && comes_later => (
                Status::Reordered,
                format!("record {next} was moved: record {} is here", record.seq),
            ),
            _ if self.sealed && !comes_later => (
                Status::Inserted,
                "a line was added after the seal".to_owned(),
            ),
            _ if comes_later => (
                Status::Inserted,
                format!("a line was put in before record {next}"),
            ),
            Some(record) if record.seq > next => (
                Status::Removed,
                format!("{} removed", span(next, record.seq - 1)),
            ),
            _ => (Status::Edited, format!("record {next} was edited")),
        }
    }

    fn conclude(&self, noted: Option<&Seal>, is_running: bool) -> Verification {
        let (records, lost) = (self.records, self.lost);
        if let Some(seal) = noted.filter(|seal| seal.seq > records) {
            let message = format!("{} cut off after sealing", span(records + 1, seal.seq));
            let last = self.session.files.last().cloned().unwrap_or_default();
            return self.fault(Status::CutOff, message, last, None);
        }
        let (status, message) = match (self.sealed, is_running) {
            (false, _) if self.session.received.is_some() => (
                Status::Unfinished,
                format!("no seal has arrived after record {records}: it still runs, or was killed"),
            ),
            (false, false) => (
                Status::Unfinished,
                format!(
                    "no seal after record {records}, and no note of one: Cordon was killed or \
                     crashed, unless the log was cut and the note is gone too"
                ),
            ),
            _ if lost > 0 => (Status::Gap, format!("{lost} event(s) could not be logged")),
            _ if self.unchecked > 0 => (
                Status::Partial,
                format!(
                    "{} record(s) are missing at the start, or were shortened for syslog",
                    self.unchecked
                ),
            ),
            (false, true) => (Status::Running, format!("{records} record(s) so far")),
            (true, _) => (Status::Intact, format!("{records} record(s), sealed")),
        };
        self.verification(status, message)
    }

    fn fault(
        &self,
        status: Status,
        message: String,
        file: PathBuf,
        line: Option<u64>,
    ) -> Verification {
        Verification {
            seq: Some(self.records + 1),
            file: Some(file.to_string_lossy().into_owned()),
            line,
            ..self.verification(status, message)
        }
    }

    fn verification(&self, status: Status, message: String) -> Verification {
        Verification {
            session: self.session.name.clone(),
            status,
            message,
            records: self.records,
            hash: self.link.text().to_owned(),
            lost: self.lost,
            seq: None,
            file: None,
            line: None,
        }
    }
}

fn span(first: u64, last: u64) -> String {
    match first == last {
        true => format!("record {first} was"),
        false => format!("records {first} to {last} were"),
    }
}
