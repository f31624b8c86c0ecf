//! The connections to one server that serve one client connection. Clients never share them.

use std::sync::{Arc, Mutex};

use cordon_http::tls::TlsStream;
use cordon_http::{Error, Link, Route};
use hyper::body::Incoming;
use hyper::header::HOST;
use hyper::{Request, Response, Version};
use tokio::net::TcpStream;

use super::reply::{Reply, Upload};
use crate::dial;
use crate::gate::{Attempt, Client, Failure, Via};
use crate::lock::lock;
use crate::stream::Watched;
use crate::target::Target;
use crate::upstream::Proxy;

pub struct Origin {
    pub client: Arc<Client>,
    /// What is dialled.
    pub target: Target,
    /// Who must answer: the TLS server name, else the target.
    pub name: Target,
    pub via: Via,
    pub secure: bool,
    /// Its requests go to an upstream proxy as they are, not through a tunnel.
    is_plain_proxying: bool,
    protocols: Vec<Vec<u8>>,
    /// The connection that opened the tunnel, until the first request takes it.
    offered: Mutex<Option<Link>>,
    http: cordon_http::Client<Upload>,
}

impl Origin {
    pub fn new(client: Arc<Client>, target: Target, via: Via, secure: bool) -> Self {
        Self {
            client,
            http: cordon_http::Client::new(target.to_string(), secure),
            name: target.clone(),
            target,
            via,
            secure,
            is_plain_proxying: via == Via::Http && !secure,
            protocols: Vec::new(),
            offered: Mutex::default(),
        }
    }

    pub fn named(self, name: Target, protocols: Vec<Vec<u8>>) -> Self {
        Self {
            http: cordon_http::Client::new(name.to_string(), self.secure),
            name,
            protocols,
            ..self
        }
    }

    pub fn without_tunnel(self) -> Self {
        Self {
            is_plain_proxying: true,
            ..self
        }
    }

    pub fn offer_plain(&self, stream: TcpStream) {
        *lock(&self.offered) = Some(Link::http1(stream));
    }

    pub fn offer_secure(&self, stream: TlsStream) {
        *lock(&self.offered) = Some(secure_link(stream));
    }

    pub async fn send(&self, mut request: Request<Upload>) -> Result<Response<Incoming>, Reply> {
        let attempt = self.attempt();
        // Tunnels have their proxy chosen in `dial`.
        let proxy = match self.is_plain_proxying {
            true => dial::proxy_for_plain_http(attempt)?,
            false => None,
        };
        let headers = request.headers_mut();
        // A signature may cover the client's own spelling of the same host and port.
        if !headers
            .get_all(HOST)
            .iter()
            .eq([self.name.to_string().as_str()])
        {
            headers.remove(HOST);
        }
        let route = proxy.map_or(Route::Server, Proxy::route);
        let link = self.link(proxy, request.version());
        let response = match self.http.send(request, route, link).await {
            Ok(response) => response,
            Err(Error::Dial(failure)) => return Err(failure.into()),
            Err(Error::Failed(cause)) => return Err(attempt.unreachable(cause).into()),
            Err(Error::Stale(error)) => return Err(Reply::HangUp(error)),
        };
        dial::check_login(attempt, proxy, response.status())?;
        Ok(response)
    }

    fn attempt(&self) -> Attempt<'_> {
        self.client.attempt(&self.target, self.via)
    }

    async fn link(&self, proxy: Option<&Proxy>, version: Version) -> Result<Link, Failure> {
        let offered = lock(&self.offered).take();
        let link = match offered {
            Some(link) => link,
            None => self.dial(proxy).await?,
        };
        Ok(Link {
            stream: Box::new(Watched::to_server(link.stream, &self.client.activity)),
            // Without TLS, a client that speaks HTTP/2 knows that the server does.
            is_http2: link.is_http2 || !self.secure && version == Version::HTTP_2,
        })
    }

    async fn dial(&self, proxy: Option<&Proxy>) -> Result<Link, Failure> {
        let attempt = self.attempt();
        let stream = match proxy {
            Some(proxy) => dial::for_plain_http(attempt, proxy).await?,
            None if self.is_plain_proxying => dial::directly(attempt).await?,
            None => dial::open(attempt).await?,
        };
        if !self.secure {
            return Ok(Link::http1(stream));
        }
        let tls = &attempt.gate.tls;
        let secured = tls
            .connect(stream, &self.name.host, self.protocols.clone())
            .await;
        secured
            .map(secure_link)
            .map_err(|cause| attempt.unreachable(cause))
    }
}

fn secure_link(stream: TlsStream) -> Link {
    Link {
        is_http2: stream.get_ref().1.alpn_protocol() == Some(b"h2"),
        stream: Box::new(stream),
    }
}
