//! A connection to a receiver, over TCP or TLS, and through the admin's proxy if there is one.

use std::io;

use cordon_http::Route;
use cordon_http::tls::{self, TlsStream};
use cordon_policy::audit::{Destination, Forwarding, Protocol};
use cordon_text::printable;
use hyper::header::PROXY_AUTHORIZATION;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::headers;

const LONGEST_ANSWER: usize = 16 << 10;

pub enum Stream {
    Plain(TcpStream),
    Secure(Box<TlsStream>),
}

pub struct Connector<'a> {
    destination: &'a Destination,
    forwarding: &'a Forwarding,
    /// Kept while it works, so that replaced roots are read after the first failure.
    tls: Option<tls::Connector>,
}

impl<'a> Connector<'a> {
    pub fn new(destination: &'a Destination, forwarding: &'a Forwarding) -> Self {
        Self {
            destination,
            forwarding,
            tls: None,
        }
    }

    pub async fn connect(&mut self) -> io::Result<Stream> {
        let host = self.destination.host.to_string();
        let stream = match &self.forwarding.proxy {
            None => TcpStream::connect((host.as_str(), self.destination.port)).await?,
            Some((proxy, port)) => {
                let blame = |why| format!("the proxy {}: {why}", proxy.authority(*port));
                let through = self.through(proxy.to_string(), *port).await;
                through.map_err(|why| io::Error::other(blame(why)))?
            }
        };
        stream.set_nodelay(true)?;
        if !self.destination.tls {
            return Ok(Stream::Plain(stream));
        }
        let tls = self.tls.take().map_or_else(|| self.configure(), Ok)?;
        let stream = tls.connect(stream, host, Vec::new()).await?;
        self.tls = Some(tls);
        Ok(Stream::Secure(Box::new(stream)))
    }

    /// Who reads the requests on a stream that [`Self::connect`] gave.
    pub fn route(&self) -> io::Result<Route> {
        Ok(
            match self.forwarding.proxy.is_some() && !self.needs_a_tunnel() {
                true => Route::Proxy(self.login()?),
                false => Route::Server,
            },
        )
    }

    /// Many proxies tunnel to port 443 alone, so plain HTTP goes to them as it is.
    fn needs_a_tunnel(&self) -> bool {
        self.destination.tls || self.destination.protocol == Protocol::Syslog
    }

    fn login(&self) -> io::Result<Option<String>> {
        let login = headers::read(self.forwarding)?.remove(PROXY_AUTHORIZATION);
        Ok(login.and_then(|login| login.to_str().map(str::to_owned).ok()))
    }

    async fn through(&self, proxy: String, port: u16) -> io::Result<TcpStream> {
        let mut stream = TcpStream::connect((proxy, port)).await?;
        if !self.needs_a_tunnel() {
            return Ok(stream);
        }
        let to = self.destination.host.authority(self.destination.port);
        let login = self.login()?;
        let login = login.map_or(String::new(), |it| format!("Proxy-Authorization: {it}\r\n"));
        let request = format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{login}\r\n");
        stream.write_all(request.as_bytes()).await?;
        let mut answer = Vec::new();
        while !answer.ends_with(b"\r\n\r\n") && answer.len() < LONGEST_ANSWER {
            answer.push(stream.read_u8().await?);
        }
        let answer = String::from_utf8_lossy(&answer);
        match answer.split_whitespace().nth(1).unwrap_or_default() {
            status if status.starts_with('2') => Ok(stream),
            status => Err(io::Error::other(format!("it answered {status:.20}"))),
        }
    }

    fn configure(&self) -> io::Result<tls::Connector> {
        Ok(tls::Connector::trusting(match &self.forwarding.ca_file {
            None => tls::system_roots(),
            Some(file) => tls::read_roots(file)
                .map_err(|why| io::Error::other(format!("{}: {why}", printable(file))))?,
        }))
    }
}
