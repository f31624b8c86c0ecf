//! The one choice of cryptography, for every TLS connection that Cordon makes or takes.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

pub type Certificate = CertificateDer<'static>;
pub type TlsStream = tokio_rustls::client::TlsStream<TcpStream>;

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn client_builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder = ClientConfig::builder_with_provider(provider());
    builder
        .with_safe_default_protocol_versions()
        .expect("ring serves TLS 1.2 and 1.3")
}

pub fn system_roots() -> Vec<Certificate> {
    rustls_native_certs::load_native_certs().certs
}

/// The certificates in a PEM file.
pub fn read_roots(file: &Path) -> io::Result<Vec<Certificate>> {
    let roots = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    roots.map_err(io::Error::other)
}

/// Shakes hands with servers that have a certificate under one of its roots.
pub struct Connector(TlsConnector);

impl Connector {
    pub fn trusting(certificates: impl IntoIterator<Item = Certificate>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        let config = client_builder().with_root_certificates(roots);
        Self(Arc::new(config.with_no_client_auth()).into())
    }

    /// The server must prove that it is `host`. It may choose one of `protocols` by ALPN.
    pub async fn connect(
        &self,
        stream: TcpStream,
        host: String,
        protocols: Vec<Vec<u8>>,
    ) -> io::Result<TlsStream> {
        let name = ServerName::try_from(host).map_err(io::Error::other)?;
        self.0.with_alpn(protocols).connect(name, stream).await
    }
}
