//! The Model Context Protocol: a client for tools, prompts and resources.
//!
//! From the top: [`Servers`] holds each declared `server`, which has `dial` open a `connection`.
//! rmcp speaks the protocol there, over a `transport` of ours and one of five wires: `stdio`,
//! `http`, `sse`, `websocket` and `sdk`. The supervisor knows each server's command or address, and
//! starts the one in a sandbox or reaches the other from its gateway. Results are read member by
//! member, so one odd tool or block costs only itself.

mod connection;
mod dial;
mod events;
mod failure;
mod headers;
mod http;
mod incoming;
mod remote;
mod requests;
mod schema;
mod sdk;
mod server;
mod sse;
mod stdio;
mod transport;
mod websocket;

use std::sync::{Arc, Mutex};

use anyhow::Context as _;
use cordon_protocol::agent::Setup;
use cordon_protocol::mcp;
use serde_json::{Value, json};

use crate::cancel::Cancel;
use crate::frontend::Frontend;
use crate::supervisor::Supervisor;
use crate::{in_parallel, lock};
use dial::Dialer;
pub use server::{Offer, Server};

pub struct Servers {
    dialer: Arc<Dialer>,
    all: Mutex<Vec<Arc<Server>>>,
    /// What the list of tools was last made from.
    published: Mutex<Vec<(String, Arc<Offer>)>>,
}

impl Servers {
    /// A server that fails is reported, and the session goes on without it. The client's own wait
    /// for the first update, since it may not be listening yet.
    pub fn connect(
        setup: &Setup,
        supervisor: &Supervisor,
        frontend: &Arc<Frontend>,
        cancel: &Cancel,
    ) -> Self {
        let servers = Self {
            dialer: Arc::new(Dialer {
                supervisor: supervisor.clone(),
                frontend: Arc::clone(frontend),
                has_client: setup.options.is_attended,
                said: Mutex::default(),
            }),
            all: Mutex::default(),
            published: Mutex::default(),
        };
        servers.adopt(setup.servers.clone());
        let mut own = servers.all();
        own.retain(|server| !server.is_hosted());
        in_parallel(&own, |server| server.update(cancel));
        *lock(&servers.published) = servers.offers();
        servers
    }

    pub fn all(&self) -> Vec<Arc<Server>> {
        lock(&self.all).clone()
    }

    pub fn find(&self, name: &str) -> anyhow::Result<Arc<Server>> {
        let found = self.all().into_iter().find(|server| server.name() == name);
        found.with_context(|| format!("there is no MCP server named {}", json!(name)))
    }

    /// Each server that offers anything, by name.
    pub fn offers(&self) -> Vec<(String, Arc<Offer>)> {
        let all = self.all();
        let offers = all.iter().map(|it| (it.name().to_owned(), it.offer()));
        offers
            .filter(|(_, offer)| **offer != Offer::default())
            .collect()
    }

    pub fn have_resources(&self) -> bool {
        self.offers().iter().any(|(_, offer)| offer.has_resources)
    }

    pub fn notice_once(&self, notice: String) {
        self.dialer.notice_once(notice);
    }

    /// Takes over what the client has added or removed at the supervisor.
    pub fn follow_client(&self) -> anyhow::Result<()> {
        if self.dialer.has_client {
            let supervisor = &self.dialer.supervisor;
            self.adopt(supervisor.call("agent.servers", json!({}), &Cancel::default())?);
        }
        Ok(())
    }

    fn adopt(&self, declared: Vec<mcp::Server>) {
        let before = self.all();
        let mut all = lock(&self.all);
        let keep = |declared: mcp::Server| {
            let same = all.iter().find(|old| old.declared.id == declared.id);
            same.cloned()
                .unwrap_or_else(|| Arc::new(Server::new(declared, &self.dialer)))
        };
        *all = declared.into_iter().map(keep).collect();
        // Those that are gone take their leave after the lock is free.
        drop((all, before));
    }

    /// Connects the servers that wait for it, and reads the lists that have changed.
    pub fn update(&self, cancel: &Cancel) {
        let mut behind = self.all();
        behind.retain(|server| server.is_behind());
        in_parallel(&behind, |server| server.update(cancel));
    }

    /// Calls `remake` if any server offers something else than when this last did so.
    pub fn publish(&self, remake: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
        let (mut published, offers) = (lock(&self.published), self.offers());
        let identity = |(name, offer): &(String, Arc<Offer>)| (name.clone(), Arc::as_ptr(offer));
        if !published
            .iter()
            .map(identity)
            .eq(offers.iter().map(identity))
        {
            remake()?;
            *published = offers;
        }
        Ok(())
    }

    /// The `init` line's `mcp_servers`.
    pub fn statuses(&self) -> Value {
        let line = |it: &Arc<Server>| json!({"name": it.name(), "status": it.status().0});
        self.all().iter().map(line).collect()
    }
}
