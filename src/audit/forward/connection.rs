//! A connection to a receiver, over TCP or TLS.

use std::io;
use std::path::Path;
use std::sync::Arc;

use cordon_policy::audit::Destination;
use cordon_text::printable;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub enum Stream {
    Plain(TcpStream),
    Secure(Box<TlsStream<TcpStream>>),
}

pub struct Connector<'a> {
    destination: &'a Destination,
    ca_file: Option<&'a Path>,
    /// Kept while it works, so that replaced roots are read after the first failure.
    tls: Option<TlsConnector>,
}

impl<'a> Connector<'a> {
    pub fn new(destination: &'a Destination, ca_file: Option<&'a Path>) -> Self {
        Self {
            destination,
            ca_file,
            tls: None,
        }
    }

    pub async fn connect(&mut self) -> io::Result<Stream> {
        let host = self.destination.host.to_string();
        let stream = TcpStream::connect((host.as_str(), self.destination.port)).await?;
        stream.set_nodelay(true)?;
        if !self.destination.tls {
            return Ok(Stream::Plain(stream));
        }
        let tls = self.tls.take().map_or_else(|| self.configure(), Ok)?;
        let name = ServerName::try_from(host).map_err(io::Error::other)?;
        let stream = tls.connect(name, stream).await?;
        self.tls = Some(tls);
        Ok(Stream::Secure(Box::new(stream)))
    }

    fn configure(&self) -> io::Result<TlsConnector> {
        let certificates = match self.ca_file {
            None => rustls_native_certs::load_native_certs().certs,
            Some(file) => CertificateDer::pem_file_iter(file)
                .and_then(Iterator::collect)
                .map_err(|why| io::Error::other(format!("{}: {why}", printable(file))))?,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        let config = cordon_tls::client_builder().with_root_certificates(roots);
        Ok(Arc::new(config.with_no_client_auth()).into())
    }
}
