//! The control protocol's server.
//!
//! Each connection has a thread that reads and one that writes, and each call that waits has its
//! own. So a client that is slow, silent or wrong holds up nobody else.

mod approvals;
mod authorize;
mod builtin;
mod builtin_tools;
mod clients;
mod connection;
mod decide;
mod explain;
mod extensions;
mod hooks;
mod jobs;
mod listener;
mod notes;
mod output;
mod parsing;
mod peer;
mod ports;
mod run;
mod streams;
mod tickets;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use clients::Clients;
pub use explain::FINAL;
pub use jobs::Jobs;
pub use listener::{Listener, admit};
pub use parsing::Parsing;
pub use peer::Peer;
pub use tickets::Tickets;

use super::{Context, Live};
use cordon_protocol::control::{Fault, Role};

/// Connections of one role.
const MOST_CLIENTS: usize = 512;
/// Calls of one connection that have not been answered yet.
const MOST_CALLS: usize = 256;

/// Every method but `initialize`.
#[rustfmt::skip]
const METHODS: &[Method] = &[
    Method::quick("policy.decide", Role::Agent, decide::decide),
    Method::waiting("tools.authorize", Role::Agent, authorize::authorize),
    Method::waiting("hooks.run", Role::Agent, hooks::run),
    Method::waiting("command.run", Role::Agent, run::run),
    Method::waiting("command.wait", Role::Agent, jobs::wait),
    Method::quick("command.output", Role::Agent, jobs::output),
    Method::quick("command.signal", Role::Agent, jobs::signal),
    Method::quick("command.input", Role::Agent, streams::input),
    Method::quick("command.resize", Role::Agent, streams::resize),
    Method::quick("command.list", Role::Agent, jobs::list),
    Method::quick("agent.note", Role::Agent, notes::note),
    Method::quick("ports.publish", Role::Operator, ports::publish),
    Method::quick("events.subscribe", Role::Operator, clients::subscribe),
    Method::quick("approvals.listen", Role::Operator, approvals::listen),
    Method::quick("approvals.answer", Role::Operator, approvals::answer),
    Method::quick("approvals.list", Role::Operator, approvals::list),
    Method::quick("approvals.revoke", Role::Operator, approvals::revoke),
];

pub type RpcResult = Result<Value, Fault>;

struct Method {
    name: &'static str,
    /// The least role that may call it.
    role: Role,
    waits: bool,
    handler: fn(Call) -> RpcResult,
}

impl Method {
    /// Runs on the connection's thread, so it is done before the next line is read.
    const fn quick(name: &'static str, role: Role, handler: fn(Call) -> RpcResult) -> Self {
        Self {
            name,
            role,
            waits: false,
            handler,
        }
    }

    /// Runs on a thread of its own.
    const fn waiting(name: &'static str, role: Role, handler: fn(Call) -> RpcResult) -> Self {
        Self {
            waits: true,
            ..Self::quick(name, role, handler)
        }
    }
}

/// One request, as its handler gets it.
pub struct Call {
    pub live: Arc<Live>,
    pub peer: Arc<Peer>,
    pub descriptors: Vec<OwnedFd>,
    /// The request's.
    id: Option<Value>,
    params: Value,
}

/// The parameters of a method that takes none.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

impl Call {
    /// Takes the parameters. Their type should deny unknown fields: a misspelt one must not pass.
    pub fn params<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        serde_json::from_value(self.params.take()).map_err(Fault::params)
    }

    /// The policy in force, for the place where the client works.
    pub fn context(&self) -> Arc<Context> {
        match self.peer.annex.get() {
            Some(annex) => Arc::new(annex.view_of(&self.live.context())),
            None => self.live.context(),
        }
    }

    /// A `cwd` parameter, which is relative to the session's start directory.
    fn directory(&self, cwd: Option<&Path>) -> PathBuf {
        let cwd = self.live.context().cwd.join(cwd.unwrap_or("".as_ref()));
        cwd.components().collect()
    }
}

/// A lock's data stays usable after a panic elsewhere: each change under one is a single step.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    let locked = mutex.lock();
    locked.unwrap_or_else(std::sync::PoisonError::into_inner)
}
