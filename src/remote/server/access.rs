//! Who may call: the `Host` and `Origin` of a request, and its token.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context as _;
use cordon_protocol::remote::{self, Digest, Tls};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST, ORIGIN, SEC_WEBSOCKET_PROTOCOL};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use tokio_rustls::TlsAcceptor;
use url::{Host, Url};

/// A browser cannot give a WebSocket a header, so it offers this and the token, in hexadecimal,
/// as a subprotocol.
const BEARER_PROTOCOL: &str = "bearer.";
pub const ONLY_WATCHES: &str = "the view token only watches";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Driver,
    Viewer,
}

#[derive(Clone, Copy)]
pub struct Client {
    pub role: Role,
    pub peer: SocketAddr,
}

pub struct Access {
    token: Digest,
    view_token: Digest,
    /// With the server's own certificate.
    tls: Option<(TlsAcceptor, CertificateDer<'static>)>,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Driver => "drive",
            Self::Viewer => "view",
        }
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.role {
            Role::Driver => write!(f, "the server's token, from {}", self.peer),
            Role::Viewer => write!(f, "the server's view token, from {}", self.peer),
        }
    }
}

impl Access {
    pub fn new(setup: &remote::Server) -> anyhow::Result<Self> {
        Ok(Self {
            token: setup.token,
            view_token: setup.view_token,
            tls: setup.tls.as_ref().map(acceptor).transpose()?,
        })
    }

    pub fn acceptor(&self) -> Option<&TlsAcceptor> {
        self.tls.as_ref().map(|tls| &tls.0)
    }

    /// Gives the rule that a request breaks if another site's page has made it, or if it came by
    /// a name that somebody has pointed at this machine. The port may be a forwarded one.
    pub fn check_site(&self, headers: &HeaderMap) -> Result<(), &'static str> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let host = headers.get(HOST).and_then(|host| host.to_str().ok());
        let host = host.filter(|host| !host.contains(['@', '/', '\\', '?', '#']));
        let site = host.and_then(|host| Url::parse(&format!("{scheme}://{host}")).ok());
        let site = site.filter(|site| site.host().is_some_and(|host| self.goes_by(&host)));
        let site =
            site.ok_or("Host must be a loopback name, or one in the server's certificate")?;
        let is_own = |origin: &hyper::header::HeaderValue| {
            let origin = origin.to_str().ok().and_then(|it| Url::parse(it).ok());
            origin.is_some_and(|origin| origin.origin() == site.origin())
        };
        match headers.get_all(ORIGIN).iter().all(is_own) {
            true => Ok(()),
            false => Err("Origin must be the server's own"),
        }
    }

    fn goes_by(&self, host: &Host<&str>) -> bool {
        let name = match *host {
            _ if is_loopback(host) => return true,
            Host::Domain(name) => ServerName::try_from(name).ok(),
            Host::Ipv4(address) => Some(address.into()),
            Host::Ipv6(address) => Some(address.into()),
        };
        let own = self
            .tls
            .as_ref()
            .and_then(|tls| ParsedCertificate::try_from(&tls.1).ok());
        own.zip(name)
            .is_some_and(|(own, name)| rustls::client::verify_server_name(&own, &name).is_ok())
    }

    /// Digests are compared, so the time that it takes tells nothing of a token.
    pub fn role(&self, headers: &HeaderMap) -> Option<Role> {
        let in_header = headers.get(AUTHORIZATION).and_then(|value| {
            let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
            scheme
                .eq_ignore_ascii_case("bearer")
                .then(|| token.trim().into())
        });
        let offered = || {
            protocols(headers).find_map(|it| hex::decode(it.strip_prefix(BEARER_PROTOCOL)?).ok())
        };
        match Digest::of(&in_header.or_else(offered)?) {
            given if given == self.token => Some(Role::Driver),
            given if given == self.view_token => Some(Role::Viewer),
            _ => None,
        }
    }

    /// Shows a client that has sent no token yet that this is the server that knows it. With TLS,
    /// the certificate does that.
    pub fn proofs(&self, headers: &HeaderMap) -> Option<String> {
        let challenge = headers
            .get("cordon-challenge")
            .filter(|_| self.tls.is_none())?;
        let proofs = [self.token, self.view_token].map(|it| it.proof(challenge.as_bytes()));
        Some(proofs.join(" "))
    }
}

pub fn is_loopback(host: &Host<&str>) -> bool {
    match host {
        Host::Domain(name) => *name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.to_canonical().is_loopback(),
    }
}

/// The WebSocket subprotocols that a client offers.
pub fn protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values = headers.get_all(SEC_WEBSOCKET_PROTOCOL).into_iter();
    let values = values.filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

fn acceptor(tls: &Tls) -> anyhow::Result<(TlsAcceptor, CertificateDer<'static>)> {
    const NO_CERTIFICATE: &str = "--tls-cert holds no certificate in PEM";
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&tls.certificates).collect();
    let chain = chain.context(NO_CERTIFICATE)?;
    let own = chain.first().context(NO_CERTIFICATE)?.clone();
    let key = PrivateKeyDer::from_pem_slice(&tls.key).ok();
    let key = key.context("--tls-key holds no unencrypted private key in PEM")?;
    let config = rustls::ServerConfig::builder_with_provider(cordon_http::tls::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("cannot use --tls-key with --tls-cert")?;
    Ok((Arc::new(config).into(), own))
}
