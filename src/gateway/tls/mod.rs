//! TLS termination. The gateway shakes hands with the server first, and then offers the client
//! the protocol that the server chose, so that HTTP/2 and HTTP/1.1 both stay what they were.

mod authority;
pub mod hello;
pub mod trust;

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncBufReadExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub use authority::Authority;
pub use hello::{ACCESS_DENIED, Hello, Opening, read_opening};

use super::gate::Target;
use super::http::{self, Origin};
use super::stream::Watched;
use super::tunnel::{Tunnel, refuse_unread};
use super::{limits, relay};
use cordon_policy::Rule;
use cordon_policy::network::{Host, Termination};
use cordon_tls::{client_builder, provider};

pub type ServerStream = tokio_rustls::client::TlsStream<TcpStream>;

pub struct Tls {
    authority: Option<Authority>,
    /// Loading the system's roots takes milliseconds, so it waits for the first use.
    verifying: OnceLock<Arc<ClientConfig>>,
    handshake_time: Duration,
    tunnels: Semaphore,
}

impl Tls {
    pub fn new(authority: Option<Authority>, settings: Option<&Termination>) -> Self {
        Self {
            authority,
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

    /// Shakes hands with a server, which must prove to the system's roots that it is `host`.
    pub async fn connect(
        &self,
        stream: TcpStream,
        host: &Host,
        protocols: Vec<Vec<u8>>,
    ) -> io::Result<ServerStream> {
        let config = self.verifying.get_or_init(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Arc::new(
                client_builder()
                    .with_root_certificates(roots)
                    .with_no_client_auth(),
            )
        });
        let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
        let connector = TlsConnector::from(Arc::clone(config));
        timeout(
            self.handshake_time,
            connector.with_alpn(protocols).connect(name, stream),
        )
        .await?
    }

    fn acceptor(&self, host: &Host, protocols: Vec<Vec<u8>>) -> Option<TlsAcceptor> {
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

/// Stands between the client and `name`, the server that its hello asks for.
pub async fn terminate(tunnel: Tunnel, name: Target, hello: Hello) {
    let Tunnel {
        client,
        target,
        via,
        early,
        inside,
        server,
        unflushed,
    } = tunnel;
    let gate = Arc::clone(&client.gate);
    let Ok(_place) = gate.tls.tunnels.try_acquire() else {
        let rule = Rule::built_in("sandbox.network.tlsTerminate.maxTunnels", "reached");
        client
            .attempt(&target, via)
            .refuse(&rule, None, format!("raise {}", rule.key));
        return relay::reset(&inside);
    };
    let mut protocols: Vec<_> = hello.http_protocols().cloned().collect();
    // If this fails, the client's first request tries again and is answered with the reason.
    let mut server = gate
        .tls
        .connect(server, &name.host, protocols.clone())
        .await
        .ok();
    match server
        .as_ref()
        .and_then(|server| server.get_ref().1.alpn_protocol())
    {
        Some(chosen) => protocols = vec![chosen.to_vec()],
        None => protocols.sort_by_key(|protocol| protocol == b"h2"),
    }
    let Some(acceptor) = gate.tls.acceptor(&name.host, protocols.clone()) else {
        return relay::reset(&inside);
    };
    let inside = acceptor.accept(Watched::new(inside, early, &client.activity));
    let Ok(Ok(mut inside)) = timeout(gate.tls.handshake_time, inside).await else {
        return;
    };
    let mut first = Vec::new();
    // Without ALPN, only the first bytes tell HTTP from IMAP or a database's protocol.
    if protocols.is_empty()
        && let Some(speaker) = &mut server
    {
        let is_http = tokio::select! {
            biased;
            is_http = http::is_request(&mut inside, &mut first) => is_http,
            _ = speaker.fill_buf() => false,
        };
        if !is_http {
            if [&target, &name]
                .iter()
                .all(|t| refuse_unread(client.attempt(t, via)).is_ok())
            {
                let mut inside = Watched::new(inside, first, &client.activity);
                let _ = copy_bidirectional(&mut inside, speaker).await;
            }
            return;
        }
    }
    drop(unflushed);
    let inside = Watched::new(inside, first, &client.activity);
    let origin = Origin::new(client, target, via, true).named(name, protocols);
    if let Some(server) = server {
        origin.offer_secure(server);
    }
    http::serve(origin, inside).await;
}
