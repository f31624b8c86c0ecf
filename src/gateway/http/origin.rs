//! The connections to one server that serve one client connection. Clients never share them.

use std::io;
use std::sync::{Arc, Mutex};

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::{COOKIE, HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

use crate::gate::{Attempt, Client, Failure, Via};
use crate::lock::lock;
use crate::stream::{Io, Watched};
use crate::target::Target;
use crate::tls::ServerStream;
use crate::upstream::Proxy;
use crate::{dial, limits};

pub struct Origin {
    pub client: Arc<Client>,
    /// What is dialled.
    pub target: Target,
    /// Who must answer: the TLS server name, else the target.
    pub name: Target,
    pub via: Via,
    pub secure: bool,
    protocols: Vec<Vec<u8>>,
    /// The connection that opened the tunnel, until the first request takes it.
    offered: Mutex<Option<Link>>,
    senders: Mutex<Vec<Sender>>,
}

struct Link {
    stream: Box<dyn Io>,
    /// ALPN chose HTTP/2.
    http2: bool,
}

enum Sender {
    Http1(http1::SendRequest<Incoming>),
    Http2(http2::SendRequest<Incoming>),
}

impl Origin {
    pub fn new(client: Arc<Client>, target: Target, via: Via, secure: bool) -> Self {
        Self {
            client,
            name: target.clone(),
            target,
            via,
            secure,
            protocols: Vec::new(),
            offered: Mutex::default(),
            senders: Mutex::default(),
        }
    }

    pub fn named(self, name: Target, protocols: Vec<Vec<u8>>) -> Self {
        Self {
            name,
            protocols,
            ..self
        }
    }

    pub fn offer_plain(&self, stream: TcpStream) {
        *lock(&self.offered) = Some(Link::plain(stream));
    }

    pub fn offer_secure(&self, stream: ServerStream) {
        *lock(&self.offered) = Some(Link::secure(stream));
    }

    /// The inner error is that of a connection that had served before, and that the server
    /// closed under this request.
    pub async fn send(
        &self,
        mut request: Request<Incoming>,
    ) -> Result<hyper::Result<Response<Incoming>>, Failure> {
        let attempt = self.attempt();
        let proxy = self
            .proxy()
            .transpose()
            .map_err(|cause| attempt.unreachable(cause))?;
        let reused = self.idle_sender();
        let is_reused = reused.is_some();
        let mut sender = match reused {
            Some(sender) => sender,
            None => self.connect(proxy, request.version()).await?,
        };
        let http_proxy = proxy.filter(|proxy| !proxy.socks);
        let addressed = self.address(&mut request, matches!(sender, Sender::Http2(_)), http_proxy);
        addressed.map_err(|error| attempt.unreachable(io::Error::other(error)))?;
        let response = match &mut sender {
            Sender::Http1(sender) => sender.send_request(request).await,
            Sender::Http2(sender) => sender.send_request(request).await,
        };
        if let Sender::Http1(_) = sender {
            lock(&self.senders).push(sender);
        }
        match (response, http_proxy) {
            (Err(error), _) if !is_reused => Err(attempt.unreachable(io::Error::other(error))),
            (Ok(response), Some(proxy))
                if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED =>
            {
                Err(attempt.unreachable(
                    proxy.blame(io::Error::other("it answered 407: it wants a valid login")),
                ))
            }
            (response, _) => Ok(response),
        }
    }

    fn attempt(&self) -> Attempt<'_> {
        self.client.attempt(&self.target, self.via)
    }

    fn is_plain_proxying(&self) -> bool {
        self.via == Via::Http && !self.secure
    }

    /// The upstream proxy for plain requests. Tunnels have theirs chosen in `dial`.
    fn proxy(&self) -> Option<io::Result<&Proxy>> {
        let routes = &self.client.gate.routes;
        routes
            .for_plain_http(&self.target)
            .filter(|_| self.is_plain_proxying())
    }

    fn idle_sender(&self) -> Option<Sender> {
        let mut senders = lock(&self.senders);
        senders.retain(|sender| match sender {
            Sender::Http1(sender) => !sender.is_closed(),
            Sender::Http2(sender) => !sender.is_closed(),
        });
        let index = senders.iter().position(|sender| match sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(_) => true,
        })?;
        Some(match &senders[index] {
            Sender::Http2(shared) => Sender::Http2(shared.clone()),
            Sender::Http1(_) => senders.swap_remove(index),
        })
    }

    async fn connect(&self, proxy: Option<&Proxy>, version: Version) -> Result<Sender, Failure> {
        let offered = lock(&self.offered).take();
        let link = match offered {
            Some(link) => link,
            None => self.dial(proxy).await?,
        };
        // Without TLS, a client that speaks HTTP/2 knows that the server does.
        let http2 = link.http2 || !self.secure && version == Version::HTTP_2;
        let io = TokioIo::new(Watched::new(link.stream, Vec::new(), &self.client.activity));
        let failed = |error| self.attempt().unreachable(io::Error::other(error));
        if http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.max_header_list_size(limits::HEAD_BYTES as u32);
            let (sender, connection) = builder.handshake(io).await.map_err(failed)?;
            tokio::spawn(connection);
            lock(&self.senders).push(Sender::Http2(sender.clone()));
            return Ok(Sender::Http2(sender));
        }
        let mut builder = http1::Builder::new();
        builder
            .preserve_header_case(true)
            .max_headers(limits::HEADER_FIELDS)
            .max_header_size(limits::HEAD_BYTES)
            .allow_obsolete_multiline_headers_in_responses(true);
        let (sender, connection) = builder.handshake(io).await.map_err(failed)?;
        tokio::spawn(connection.with_upgrades());
        Ok(Sender::Http1(sender))
    }

    async fn dial(&self, proxy: Option<&Proxy>) -> Result<Link, Failure> {
        let attempt = self.attempt();
        let stream = match proxy {
            Some(proxy) if proxy.socks => dial::through(attempt, proxy).await?,
            Some(proxy) => dial::to_proxy(attempt, proxy).await?,
            None if self.is_plain_proxying() => dial::directly(attempt).await?,
            None => dial::open(attempt).await?,
        };
        if !self.secure {
            return Ok(Link::plain(stream));
        }
        let secured = attempt
            .gate
            .tls
            .connect(stream, &self.name.host, self.protocols.clone())
            .await;
        secured
            .map(Link::secure)
            .map_err(|cause| attempt.unreachable(cause))
    }

    /// Writes the server's name and the request's path where this version of HTTP wants them.
    fn address(
        &self,
        request: &mut Request<Incoming>,
        http2: bool,
        proxy: Option<&Proxy>,
    ) -> hyper::http::Result<()> {
        let (scheme, default_port) = if self.secure {
            ("https", ":443")
        } else {
            ("http", ":80")
        };
        let authority = self.name.to_string();
        let authority = authority.strip_suffix(default_port).unwrap_or(&authority);
        let path = request
            .uri()
            .path_and_query()
            .map_or("/", |path| path.as_str());
        let uri = Uri::builder().path_and_query(path);
        let in_full = http2 || proxy.is_some();
        let uri = if in_full {
            uri.scheme(scheme).authority(authority)
        } else {
            uri
        };
        *request.uri_mut() = uri.build()?;
        if http2 {
            *request.version_mut() = Version::HTTP_2;
            request.headers_mut().remove(HOST);
            return Ok(());
        }
        if request.version() == Version::HTTP_2 {
            *request.version_mut() = Version::HTTP_11;
            // HTTP/2 may split the cookies over several fields, and HTTP/1.1 may not.
            let cookies: Vec<_> = request
                .headers()
                .get_all(COOKIE)
                .iter()
                .map(HeaderValue::as_bytes)
                .collect();
            if cookies.len() > 1 {
                let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))?;
                request.headers_mut().insert(COOKIE, joined);
            }
        }
        let headers = request.headers_mut();
        // A signature may cover the client's own spelling of the same host and port.
        if !headers
            .get_all(HOST)
            .iter()
            .eq([self.name.to_string().as_str()])
        {
            headers.insert(HOST, authority.parse()?);
        }
        if let Some(login) = proxy.and_then(Proxy::authorization) {
            headers.insert(PROXY_AUTHORIZATION, login.parse()?);
        }
        Ok(())
    }
}

impl Link {
    fn plain(stream: TcpStream) -> Self {
        Self {
            stream: Box::new(stream),
            http2: false,
        }
    }

    fn secure(stream: ServerStream) -> Self {
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Self {
            stream: Box::new(stream),
            http2,
        }
    }
}
