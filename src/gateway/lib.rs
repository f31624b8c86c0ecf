//! The only way out of the network namespace.
//!
//! The gateway runs in the supervisor, in the host's network namespace, and accepts on sockets
//! that were made inside the sandbox's. A connection passes these steps:
//!
//! 1. `control` learns from the broker who connected, and where to.
//! 2. `proxy` reads the target from a client that asks for a proxy. For any other,
//!    `names` knows which name the `dns` stub's address stood for.
//! 3. `admission` judges the target by the `rules` in force, before any DNS query leaves the
//!    machine, and holds the connection while a person is asked. `gate` logs the decision.
//! 4. `dial` resolves it, judges the address, and connects to that same address.
//! 5. `tunnel` judges the TLS server name. Then `relay` moves the bytes, or `tls` and `http`
//!    read each request, judge it and put `credentials` in.
//!
//! `publish` is the way in, and `fetch` makes the supervisor's own requests. Until the first
//! connection there is one sleeping thread and no runtime.
//!
//! The files form layers, and each imports only from its own layer and those after it:
//!
//! - the listeners: `serve`, `control`, `proxy`, `dns`, `publish`, and `fetch`;
//! - one connection: `tunnel`, `http`, `dial`, `admission`;
//! - what connections share: `gate`;
//! - its parts, which know no connection's steps: `rules`, `upstream`, `tls`, `relay` and the rest.

mod admission;
mod approval;
mod arrivals;
mod control;
mod credentials;
mod dial;
mod dns;
mod environment;
mod fetch;
mod gate;
mod http;
mod limits;
mod lock;
mod names;
#[cfg(target_os = "linux")]
mod pipes;
mod pool;
mod proxy;
mod publish;
mod records;
mod relay;
mod resolver;
mod rules;
mod serve;
mod socks;
mod stream;
mod target;
mod tls;
mod traffic;
mod tunnel;
mod upstream;

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

use rustix::net::{Shutdown, shutdown};
use tokio::sync::mpsc;

pub use approval::{Approval, ApprovalRequest, Approver, Refusal};
pub use credentials::HeldKey;
pub use fetch::{Arrival, fetch, stream, upgrade};
pub use publish::Ports;
pub use rules::Rules;
// For `tests/parsers`.
pub use socks::read_request as read_socks_request;
pub use tls::hello;

use cordon_audit::Log;
use cordon_policy::network::NetworkPolicy;
use cordon_policy::{Backend, Environment, Rule};
use cordon_protocol::net::{Needs, Sockets, socket_pair};
use cordon_text::printable;
use credentials::Secrets;
use tls::{Authority, Tls};
use upstream::Routes;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: cannot publish port {port} on 127.0.0.1: {cause}", printable(rule.origin.to_string()))]
    Publish {
        port: u16,
        rule: Box<Rule>,
        cause: io::Error,
    },
    #[error("{}: cannot mask {}: {reason}", printable(rule.origin.to_string()), printable(&rule.text))]
    Mask { rule: Box<Rule>, reason: String },
    #[error("cannot make the session's certificate authority")]
    Authority(#[from] rcgen::Error),
    #[error("the gateway failed")]
    Io(#[from] io::Error),
}

/// What the sandbox must show its command, beside the environment.
#[derive(Debug, Default)]
pub struct Furnishings {
    /// Contents to show at these real paths.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub needs: Needs,
    /// For the user.
    pub warnings: Vec<String>,
}

/// The gateway of one network namespace.
pub struct Gateway {
    /// To swap the policy, or to name somebody to ask.
    pub rules: Arc<Rules>,
    /// Until the start.
    setup: Option<Setup>,
    /// After it: the thread, and its socket to the broker.
    running: Option<(JoinHandle<io::Result<()>>, Arc<OwnedFd>)>,
}

/// Where a broker joins a gateway that is running.
pub struct Lobby(mpsc::UnboundedSender<OwnedFd>);

impl Lobby {
    /// A `control` socket for one more broker.
    pub fn join(&self) -> io::Result<OwnedFd> {
        let (ours, theirs) = socket_pair()?;
        self.0
            .send(ours)
            .map_err(|_| io::Error::other("the gateway has stopped"))?;
        Ok(theirs)
    }
}

struct Setup {
    rules: Arc<Rules>,
    routes: Routes,
    secrets: Secrets,
    tls: Tls,
    published: Vec<publish::Port>,
    /// Ports that are published after the start, if there may be any.
    openings: Option<(Ports, publish::Openings)>,
    backend: Backend,
    /// Further brokers' `control` sockets, if there will be any.
    joining: Option<mpsc::UnboundedReceiver<OwnedFd>>,
}

impl Gateway {
    /// Does all that can stop the start. Points the command's `env` at the gateway, and takes
    /// every masked secret out of `env` and `argv`. `host` is the environment of the session.
    pub fn prepare(
        policy: &NetworkPolicy,
        backend: Backend,
        host: &Environment,
        env: &mut Environment,
        argv: &mut [OsString],
    ) -> Result<(Self, Furnishings), Error> {
        let options = &policy.options;
        // A server on the host's own loopback needs no way in.
        let has_own_loopback = !backend.shares_the_host();
        let publish = if has_own_loopback {
            &options.publish[..]
        } else {
            &[]
        };
        let listens = has_own_loopback && options.local_binding.is_some();
        let mut furnishings = Furnishings {
            files: environment::resolver_files(),
            needs: Needs {
                unix_sockets: options.granted_sockets(),
                unseen_sockets: environment::sockets_in_tmp(env),
                inward: listens || !publish.is_empty(),
                listens,
            },
            ..Furnishings::default()
        };
        environment::point_at_proxy(env);
        let secrets = credentials::mask(&options.credentials, host, env, argv, &mut furnishings)?;
        let (mut authority, mut extra_roots) = (None, Vec::new());
        if let Some(termination) = &options.termination {
            let authority = authority.insert(Authority::new()?);
            extra_roots =
                tls::trust::read_extra(&termination.extra_roots, &mut furnishings.warnings);
            let stores = tls::trust::install(authority.certificate(), &extra_roots, env);
            furnishings.files.extend(stores);
        }
        let rules = Rules::new(policy, host);
        let setup = Some(Setup {
            rules: Arc::clone(&rules),
            routes: rules.routes(),
            secrets,
            tls: Tls::new(authority, extra_roots, options.termination.as_ref()),
            published: publish::bind_all(publish)?,
            openings: None,
            backend,
            joining: None,
        });
        Ok((
            Self {
                rules,
                setup,
                running: None,
            },
            furnishings,
        ))
    }

    /// Has `key` put in place of its stand-in. Call it before the start.
    pub fn hold(&mut self, key: &HeldKey) {
        if let Some(setup) = &mut self.setup {
            setup.secrets.hold(key);
        }
    }

    /// Lets the brokers of sibling sandboxes share this gateway. Call it before the start.
    pub fn lobby(&mut self) -> Lobby {
        let (lobby, joining) = mpsc::unbounded_channel();
        if let Some(setup) = &mut self.setup {
            setup.joining = Some(joining);
        }
        Lobby(lobby)
    }

    /// Lets ports be published later. Call it before the start, for a broker that serves `inward`.
    pub fn ports(&mut self) -> Option<Ports> {
        let setup = self.setup.as_mut()?;
        let (ports, _) = setup.openings.insert(Ports::beside(&setup.published));
        Some(ports.clone())
    }

    /// Serves on the sockets that the sandbox has sent.
    pub fn start(&mut self, sockets: Vec<OwnedFd>, log: &Log) -> Result<(), Error> {
        let (setup, sockets) = (self.setup.take().zip(Sockets::from_list(sockets)))
            .ok_or_else(|| io::Error::other("the sandbox sent the wrong sockets"))?;
        let control = Arc::new(sockets.control.try_clone()?);
        let (log, broker) = (log.clone(), Arc::clone(&control));
        let thread = std::thread::Builder::new()
            .name("gateway".into())
            .spawn(move || {
                let served = serve::run(setup, sockets, log);
                // After a failure, the broker must not wait for answers.
                let _ = shutdown(broker, Shutdown::Both);
                served
            })?;
        self.running = Some((thread, control));
        Ok(())
    }

    /// Passes on what the command sent before it exited, then closes every connection.
    pub fn stop(&mut self) -> Result<(), Error> {
        let Some((thread, control)) = self.running.take() else {
            return Ok(());
        };
        let _ = shutdown(control, Shutdown::Read);
        Ok(thread
            .join()
            .map_err(|_| io::Error::other("its thread panicked"))??)
    }
}
