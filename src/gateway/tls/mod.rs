//! The gateway's two ends of TLS: as a client of servers, and as a server to the sandbox.

mod authority;
pub mod hello;
pub mod trust;

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::ServerConfig;
use rustls::sign::SingleCertAndKey;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

pub use authority::Authority;
pub use hello::{ACCESS_DENIED, Hello, Opening, read_opening};

use super::limits;
use cordon_http::tls::{Certificate, Connector, TlsStream, provider, system_roots};
use cordon_policy::network::{Host, Termination};

pub struct Tls {
    authority: Option<Authority>,
    /// Read before the start, so that no command can add to them.
    extra_roots: Vec<Certificate>,
    /// Loading the system's roots takes milliseconds, so it waits for the first use.
    verifying: OnceLock<Connector>,
    pub handshake_time: Duration,
    pub tunnels: Semaphore,
}

impl Tls {
    pub fn new(
        authority: Option<Authority>,
        extra_roots: Vec<Certificate>,
        settings: Option<&Termination>,
    ) -> Self {
        Self {
            authority,
            extra_roots,
            verifying: OnceLock::new(),
            handshake_time: settings
                .and_then(|s| s.handshake_timeout)
                .unwrap_or(limits::HANDSHAKE_TIME),
            tunnels: Semaphore::new(
                settings
                    .and_then(|s| s.max_tunnels)
                    .unwrap_or(limits::CONNECTIONS),
            ),
        }
    }

    /// Shakes hands with a server, which must prove to the trusted roots that it is `host`.
    pub async fn connect(
        &self,
        stream: TcpStream,
        host: &Host,
        protocols: Vec<Vec<u8>>,
    ) -> io::Result<TlsStream> {
        let connector = self.verifying.get_or_init(|| {
            Connector::trusting(system_roots().into_iter().chain(self.extra_roots.clone()))
        });
        let handshake = connector.connect(stream, host.to_string(), protocols);
        timeout(self.handshake_time, handshake).await?
    }

    pub fn acceptor(&self, host: &Host, protocols: Vec<Vec<u8>>) -> Option<TlsAcceptor> {
        let leaf = SingleCertAndKey::from(self.authority.as_ref()?.leaf(host)?);
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let mut config = builder
            .ok()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(leaf));
        config.alpn_protocols = protocols;
        // The configuration serves one connection, so nothing could be resumed.
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Some(Arc::new(config).into())
    }
}
