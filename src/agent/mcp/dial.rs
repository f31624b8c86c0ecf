//! Opens a connection to a server, and finds out which revision and which kind of HTTP it speaks.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::ensure;
use cordon_protocol::mcp::Transport;
use serde_json::json;

use super::connection::{Connection, Opening};
use super::failure::Kind;
use super::remote::Remote;
use super::transport::Relayed;
use super::{http, sdk, sse, stdio, websocket};
use crate::cancel::Cancel;
use crate::frontend::Frontend;
use crate::lock;
use crate::supervisor::Supervisor;

/// An HTTP server that has not answered `server/discover` by then is taken not to know it.
const DISCOVERY_TIME: Duration = Duration::from_secs(10);

/// The ways out of the loop.
pub struct Dialer {
    pub supervisor: Supervisor,
    pub frontend: Arc<Frontend>,
    pub has_client: bool,
    /// The notices so far.
    pub said: Mutex<HashSet<String>>,
}

impl Dialer {
    /// A list is read again and again, and its faults are told once.
    pub fn notice_once(&self, notice: String) {
        if lock(&self.said).insert(notice.clone()) {
            self.frontend.notice(notice);
        }
    }

    pub fn dial(
        &self,
        name: &str,
        transport: Transport,
        cancel: &Cancel,
    ) -> anyhow::Result<Connection> {
        let open = |transport, opening, cancel: &Cancel| {
            Connection::open(self.line(name, transport, cancel)?, opening, cancel)
        };
        if !matches!(transport, Transport::Http | Transport::HttpOrSse) {
            // Older servers end at, or never answer, a first message that they do not know.
            return match open(transport, Opening::Initialize, cancel) {
                Err(error) if Kind::of(&error) == Kind::Refused => {
                    open(transport, Opening::Discover, cancel).map_err(|_| error)
                }
                opened => opened,
            };
        }
        match cancel.within(DISCOVERY_TIME, |soon| {
            open(transport, Opening::Discover, soon)
        }) {
            Err(error) if matches!(Kind::of(&error), Kind::Unreachable | Kind::Unauthorized) => {
                return Err(error);
            }
            Err(_) => {}
            opened => return opened,
        }
        match open(transport, Opening::Initialize, cancel) {
            Err(error)
                if Kind::of(&error) == Kind::NotFound && transport == Transport::HttpOrSse =>
            {
                open(Transport::Sse, Opening::Initialize, cancel)
            }
            opened => opened,
        }
    }

    /// Ends the server's process, if it has one.
    pub fn stop(&self, name: &str) {
        let params = json!({"name": name});
        let _ = (self.supervisor).call_with("agent.stopServer", params, &[], &Cancel::default());
    }

    fn line(&self, name: &str, transport: Transport, cancel: &Cancel) -> anyhow::Result<Relayed> {
        let remote = Remote {
            server: name.to_owned(),
            supervisor: self.supervisor.clone(),
        };
        match transport {
            Transport::Stdio => {
                Relayed::over(|inbox| stdio::Pipes::start(name, &self.supervisor, inbox, cancel))
            }
            Transport::Http | Transport::HttpOrSse => {
                Relayed::over(|inbox| Ok(http::Posts::new(remote, inbox)))
            }
            Transport::Sse => Relayed::over(|inbox| Ok(sse::Stream::open(remote, inbox, cancel)?)),
            Transport::WebSocket => {
                Relayed::over(|inbox| websocket::Socket::open(&remote, inbox, cancel))
            }
            Transport::Sdk => Relayed::over(|inbox| {
                ensure!(
                    self.has_client,
                    "the type \"sdk\" needs --input-format stream-json"
                );
                Ok(sdk::Hosted {
                    server: remote.server,
                    frontend: Arc::clone(&self.frontend),
                    inbox,
                })
            }),
        }
    }
}
