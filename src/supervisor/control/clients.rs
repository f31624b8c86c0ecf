//! Who is connected, and who hears which events.

use std::net::Shutdown;
use std::sync::{Arc, Mutex};

use cordon_audit::{Kind, Log, Record};
use serde::Deserialize;
use serde_json::json;

use super::{Call, MOST_CLIENTS, Peer, RpcResult, lock};

#[derive(Clone, Default)]
pub struct Clients(Arc<Mutex<Vec<Member>>>);

struct Member {
    peer: Arc<Peer>,
    subscription: Option<Subscription>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Subscription {
    /// All of them, if absent.
    types: Option<Vec<Kind>>,
}

impl Clients {
    /// Passes each of the log's records on to its subscribers.
    pub fn hearing(log: &Log) -> Self {
        let clients = Self::default();
        let audience = clients.clone();
        log.observe(move |record| audience.announce(record));
        clients
    }

    fn announce(&self, record: &Record) {
        let wants = |s: &Subscription| s.types.as_ref().is_none_or(|t| t.contains(&record.kind));
        for member in lock(&self.0).iter() {
            if member.subscription.as_ref().is_some_and(wants) {
                member.peer.notify("event", record);
            }
        }
    }

    /// Each role has its own room, so that an agent cannot crowd out the person who approves.
    pub(super) fn admit(&self, peer: &Arc<Peer>) -> bool {
        let mut members = lock(&self.0);
        let has_room = members.iter().filter(|m| m.peer.role == peer.role).count() < MOST_CLIENTS;
        if has_room {
            members.push(Member {
                peer: Arc::clone(peer),
                subscription: None,
            });
        }
        has_room
    }

    pub(super) fn forget(&self, peer: &Arc<Peer>) {
        lock(&self.0).retain(|member| !Arc::ptr_eq(&member.peer, peer));
    }

    /// Ends every connection.
    pub fn dismiss(&self) {
        for member in lock(&self.0).iter() {
            let _ = member.peer.stream.shutdown(Shutdown::Read);
        }
    }
}

/// `events.subscribe`. A second call replaces the first.
pub(super) fn subscribe(mut call: Call) -> RpcResult {
    let subscription = call.params()?;
    let mut members = lock(&call.live.clients.0);
    if let Some(member) = members
        .iter_mut()
        .find(|m| Arc::ptr_eq(&m.peer, &call.peer))
    {
        member.subscription = Some(subscription);
    }
    Ok(json!({}))
}
