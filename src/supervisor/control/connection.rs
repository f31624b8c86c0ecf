//! Reads one client's requests, and hands each to its method.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;

use cordon_audit::{Event, Kind};
use cordon_policy::{Decision, Rule};
use cordon_protocol::control::{
    self, Fault, Incoming, LONGEST_LINE, LineReader, MOST_DESCRIPTORS, Request, VERSION,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, METHODS, MOST_CALLS, Method, Peer, RpcResult};
use crate::Live;

struct Connection<'a> {
    live: &'a Arc<Live>,
    peer: &'a Arc<Peer>,
    is_initialized: bool,
    /// Each call in progress holds a clone.
    calls: Arc<()>,
}

/// Returns when the client has gone.
pub fn serve(live: &Arc<Live>, peer: &Arc<Peer>) {
    let mut connection = Connection {
        live,
        peer,
        is_initialized: false,
        calls: Arc::new(()),
    };
    thread::scope(|scope| {
        if thread::Builder::new()
            .spawn_scoped(scope, || peer.write_all())
            .is_ok()
        {
            let mut reader = LineReader::new(&peer.stream);
            while let Ok(Some(incoming)) = reader.read() {
                connection.take(incoming);
            }
        }
        peer.leave();
    });
}

fn reply(peer: &Peer, id: Option<&Value>, answer: RpcResult) {
    if let Some(id) = id {
        peer.send_in_turn(control::response(id, answer));
    }
}

impl Connection<'_> {
    fn take(&mut self, incoming: Incoming) {
        let over_limit = |message: String| Fault::new(Fault::OVER_LIMIT, message);
        let (id, fault) = match incoming {
            Incoming::Line(line, descriptors) => match Request::parse(&line) {
                Ok(request) => return self.dispatch(request, descriptors),
                Err(failure) => failure,
            },
            Incoming::TooLong => (
                Value::Null,
                over_limit(format!("a line holds {LONGEST_LINE} bytes at most")),
            ),
            Incoming::TooManyDescriptors(line) => (
                Request::parse(&line)
                    .map_or(None, |r| r.id)
                    .unwrap_or_default(),
                over_limit(format!(
                    "a line takes {MOST_DESCRIPTORS} descriptors at most"
                )),
            ),
        };
        reply(self.peer, Some(&id), Err(fault));
    }

    fn dispatch(&mut self, request: Request, descriptors: Vec<OwnedFd>) {
        let Request { id, method, params } = request;
        if method == "initialize" {
            return reply(self.peer, id.as_ref(), self.initialize(params));
        }
        let method = match self.find(&method) {
            Ok(method) => method,
            Err(fault) => return reply(self.peer, id.as_ref(), Err(fault)),
        };
        let call = Call {
            live: Arc::clone(self.live),
            peer: Arc::clone(self.peer),
            descriptors,
            id: id.clone(),
            params,
        };
        if !method.waits {
            return reply(self.peer, id.as_ref(), (method.handler)(call));
        }
        let (peer, their_id, in_progress) = (self.peer.clone(), id.clone(), self.calls.clone());
        let started = thread::Builder::new().spawn(move || {
            reply(&peer, their_id.as_ref(), (method.handler)(call));
            drop(in_progress);
        });
        if let Err(error) = started {
            let fault = Fault::new(Fault::FAILED, format!("cannot start a thread: {error}"));
            reply(self.peer, id.as_ref(), Err(fault));
        }
    }

    fn find(&self, name: &str) -> Result<&'static Method, Fault> {
        if !self.is_initialized {
            return Err(Fault::new(Fault::WRONG_VERSION, "call `initialize` first"));
        }
        let built_in = [
            super::builtin::METHODS,
            super::builtin_tools::METHODS,
            super::extensions::METHODS,
        ];
        let built_in = built_in
            .into_iter()
            .flatten()
            .filter(|_| self.live.built_in().is_some());
        let Some(method) = METHODS
            .iter()
            .chain(built_in)
            .find(|method| method.name == name)
        else {
            let message = "no such method: `initialize` lists them";
            return Err(Fault::new(Fault::NO_SUCH_METHOD, message));
        };
        if self.peer.role < method.role {
            let rule = Rule::built_in("protected", "only an operator may call this");
            self.live.log.record(Event {
                operation: Some(method.name.to_owned()),
                ..Event::new(Kind::Permission, Decision::Deny, rule)
            });
            let message = format!("only an operator may call `{name}`");
            return Err(Fault::new(Fault::FORBIDDEN, message));
        }
        if method.waits && Arc::strong_count(&self.calls) > MOST_CALLS {
            let message = format!("a connection has {MOST_CALLS} calls in progress at most");
            return Err(Fault::new(Fault::OVER_LIMIT, message));
        }
        Ok(method)
    }

    fn initialize(&mut self, params: Value) -> RpcResult {
        /// Open to unknown members: a later version's client must get as far as the refusal.
        #[derive(Deserialize)]
        struct Params {
            version: u32,
        }
        let Params { version } = serde_json::from_value(params).map_err(Fault::params)?;
        if version != VERSION {
            let message = format!("this Cordon speaks version {VERSION} of the protocol");
            let fault = Fault::new(Fault::WRONG_VERSION, message);
            return Err(fault.with_data(json!({"versions": [VERSION]})));
        }
        self.is_initialized = true;
        let open = METHODS
            .iter()
            .filter(|method| self.peer.role >= method.role);
        Ok(json!({
            "version": VERSION,
            "cordon": env!("CARGO_PKG_VERSION"),
            "session": self.live.log.session(),
            "workspace": self.live.context().workspace.root.to_string_lossy(),
            "role": self.peer.role,
            "methods": open.map(|method| method.name).collect::<Vec<_>>(),
        }))
    }
}
