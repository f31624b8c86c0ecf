//! The collector's side of its connections.

use std::io::ErrorKind;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use cordon_policy::{AuditPolicy, Decision, Rule};
use cordon_sys as sys;

use super::quota::Quotas;
use super::{Request, Response, VERSION, lines, receive, send};
use crate::forward::spool;
use crate::{Account, Event, Kind, Reader, Record, Store, Writer, store};

/// What a session takes of the disk before its first event.
const SESSION_COST: u64 = 4096;
/// What the collector adds to a record, at most.
const STAMP_COST: u64 = 192;
/// A peer that does not read its answers is dropped after this long.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Collector<'a> {
    store: &'a Store,
    policy: &'a AuditPolicy,
    quotas: Quotas,
}

impl<'a> Collector<'a> {
    pub fn new(store: &'a Store, policy: &'a AuditPolicy) -> Self {
        Self {
            store,
            policy,
            quotas: Quotas::new(policy.collector_quota),
        }
    }

    /// Serves whoever connects, for ever.
    pub fn listen(&self, listener: &UnixListener) {
        thread::scope(|scope| {
            for stream in listener.incoming() {
                let Ok(stream) = stream else {
                    // Out of descriptors or memory, until some session ends.
                    thread::sleep(Duration::from_millis(10));
                    continue;
                };
                let Ok((pid, uid)) = sys::net::peer_of(&stream) else {
                    continue;
                };
                if let Err(why) = self.quotas.enter(uid) {
                    Self::turn_away(&stream, why);
                    continue;
                }
                let serving = thread::Builder::new().spawn_scoped(scope, move || {
                    self.serve(&stream, &Account::of(uid), pid);
                    self.quotas.leave(uid);
                });
                if serving.is_err() {
                    self.quotas.leave(uid);
                }
            }
        });
    }

    /// Serves one connection to its end. A session that it leaves unsealed stays so.
    pub fn serve(&self, stream: &UnixStream, peer: &Account, pid: u32) {
        let _ = stream.set_write_timeout(Some(PATIENCE));
        let (mut requests, mut writer) = (lines(stream), None);
        loop {
            let answer = match receive(&mut requests) {
                Ok(request) => self.answer(request, &mut writer, peer, pid),
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    return Self::turn_away(stream, error.to_string());
                }
                Err(_) => return,
            };
            let answer = answer.unwrap_or_else(|why| Response::Refused(format!("{why:#}")));
            if send(stream, &answer).is_err() {
                return;
            }
        }
    }

    /// Says why the connection is about to be closed.
    pub fn turn_away(stream: &UnixStream, why: String) {
        let _ = send(stream, &Response::Refused(why));
    }

    fn answer(
        &self,
        request: Request,
        writer: &mut Option<Writer>,
        peer: &Account,
        pid: u32,
    ) -> anyhow::Result<Response> {
        if let Request::Open { v, session } = &request {
            *writer = None;
            ensure!(*v == VERSION, "the collector speaks version {VERSION}");
            let opened = match session {
                None => self.begin(peer, pid)?,
                Some(session) => self.resume(session, peer)?,
            };
            spool::enqueue(self.store, opened.session(), &self.policy.forwarding)?;
            *writer = Some(opened);
        }
        let writer = writer.as_mut().context("no session is open")?;
        match request {
            Request::Record(record) => self.append(writer, *record, peer)?,
            Request::Seal {} if !writer.is_sealed() => {
                if let Some(removal) = writer.tidy() {
                    let _ = writer.append(&mut Record::new(removal));
                }
                writer.seal(&mut Record::seal())?;
            }
            Request::Open { .. } | Request::Seal {} => {}
        }
        Ok(Response::Stored {
            session: writer.session().to_owned(),
            seq: writer.seq(),
        })
    }

    /// The first record is the collector's own, so that even an empty session has an owner.
    fn begin(&self, peer: &Account, pid: u32) -> anyhow::Result<Writer> {
        self.spend(peer, SESSION_COST)?;
        let session = store::new_session_name()?;
        let mut writer = Writer::create(self.store, &session, self.policy)?.owned_by(peer);
        let rule = Rule::built_in("audit", "the session began");
        writer.append(&mut Record::new(Event {
            operation: Some("collect".to_owned()),
            detail: Some(format!("from the machine's process {pid}")),
            ..Event::new(Kind::Policy, Decision::Allow, rule)
        }))?;
        Ok(writer)
    }

    fn resume(&self, session: &str, peer: &Account) -> anyhow::Result<Writer> {
        let owner = || {
            let mut lines = Reader::over(vec![self.store.file(session, 1)]);
            lines.next()?.ok()?.record().ok()?.uid
        };
        let is_theirs = store::is_session_name(session) && owner() == Some(peer.uid);
        ensure!(is_theirs, "this user has no such session");
        self.spend(peer, SESSION_COST)?;
        Ok(Writer::resume(self.store, session, self.policy)?.owned_by(peer))
    }

    fn append(&self, to: &mut Writer, mut record: Record, peer: &Account) -> anyhow::Result<()> {
        if record.kind == Kind::Seal {
            bail!("only the collector writes a seal");
        }
        let size = serde_json::to_vec(&record)?.len() as u64;
        self.spend(peer, size + STAMP_COST)
            .inspect_err(|why| to.miss(record.count, why))?;
        Ok(to.append(&mut record)?)
    }

    fn spend(&self, peer: &Account, bytes: u64) -> anyhow::Result<()> {
        self.quotas.spend(peer.uid, bytes).map_err(|e| anyhow!(e))
    }
}
