//! A connection to a receiver, over TCP or TLS.

use std::io;
use std::path::Path;

use cordon_http::tls::{self, TlsStream};
use cordon_policy::audit::Destination;
use cordon_text::printable;
use tokio::net::TcpStream;

pub enum Stream {
    Plain(TcpStream),
    Secure(Box<TlsStream>),
}

pub struct Connector<'a> {
    destination: &'a Destination,
    ca_file: Option<&'a Path>,
    /// Kept while it works, so that replaced roots are read after the first failure.
    tls: Option<tls::Connector>,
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
        let stream = tls.connect(stream, host, Vec::new()).await?;
        self.tls = Some(tls);
        Ok(Stream::Secure(Box::new(stream)))
    }

    fn configure(&self) -> io::Result<tls::Connector> {
        Ok(tls::Connector::trusting(match self.ca_file {
            None => tls::system_roots(),
            Some(file) => tls::read_roots(file)
                .map_err(|why| io::Error::other(format!("{}: {why}", printable(file))))?,
        }))
    }
}
