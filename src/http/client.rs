//! Sends requests to one server, over as few connections as it can.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use hyper::body::{Body, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::header::{COOKIE, HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Response, Uri, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{HEAD_BYTES, HEADER_FIELDS};

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

/// A stream that the caller has dialled, with any TLS handshake done.
pub struct Link {
    pub stream: Box<dyn Io>,
    pub is_http2: bool,
}

impl Link {
    pub fn http1(stream: impl Io) -> Self {
        Self {
            stream: Box::new(stream),
            is_http2: false,
        }
    }
}

/// Who is at the other end of the stream.
pub enum Route {
    Server,
    /// An HTTP proxy, with the value for `Proxy-Authorization`.
    Proxy(Option<String>),
}

pub enum Error<E> {
    Dial(E),
    Failed(io::Error),
    /// A connection that had served before was closed under this request. If the error
    /// `is_canceled`, nothing was sent.
    Stale(hyper::Error),
}

/// Dropping it closes its connections, each once its response has ended or been dropped.
pub struct Client<B> {
    /// `host:port`
    server: String,
    secure: bool,
    senders: Mutex<Vec<Sender<B>>>,
}

enum Sender<B> {
    Http1(http1::SendRequest<B>),
    Http2(http2::SendRequest<B>),
}

impl<B> Client<B>
where
    B: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
        + Unpin
        + Send
        + 'static,
{
    pub fn new(server: String, secure: bool) -> Self {
        Self {
            server,
            secure,
            senders: Mutex::default(),
        }
    }

    /// Uses an idle connection if there is one, and otherwise awaits `dial`. Only the path and the
    /// query of the request's URL count.
    pub async fn send<E>(
        &self,
        mut request: Request<B>,
        route: Route,
        dial: impl Future<Output = Result<Link, E>>,
    ) -> Result<Response<Incoming>, Error<E>> {
        let failed = |error: hyper::Error| Error::Failed(io::Error::other(error));
        let reused = self.idle_sender();
        let is_reused = reused.is_some();
        let mut sender = match reused {
            Some(sender) => sender,
            None => {
                let link = dial.await.map_err(Error::Dial)?;
                self.handshake(link).await.map_err(failed)?
            }
        };
        self.address(&mut request, matches!(sender, Sender::Http2(_)), route)
            .map_err(|error| Error::Failed(io::Error::other(error)))?;
        let response = match &mut sender {
            Sender::Http1(sender) => sender.send_request(request).await,
            Sender::Http2(sender) => sender.send_request(request).await,
        };
        if let Sender::Http1(_) = sender {
            self.senders().push(sender);
        }
        response.map_err(|error| {
            if is_reused {
                Error::Stale(error)
            } else {
                failed(error)
            }
        })
    }

    /// Waits until the connection that served last can serve again. False if it never will.
    pub async fn ready(&self) -> bool {
        let Some(mut sender) = self.senders().pop() else {
            return false;
        };
        let ready = match &mut sender {
            Sender::Http1(sender) => sender.ready().await,
            Sender::Http2(sender) => sender.ready().await,
        };
        self.senders().push(sender);
        ready.is_ok()
    }

    fn senders(&self) -> MutexGuard<'_, Vec<Sender<B>>> {
        self.senders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn idle_sender(&self) -> Option<Sender<B>> {
        let mut senders = self.senders();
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

    async fn handshake(&self, link: Link) -> hyper::Result<Sender<B>> {
        let io = TokioIo::new(link.stream);
        if link.is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.max_header_list_size(HEAD_BYTES as u32);
            let (sender, connection) = builder.handshake(io).await?;
            tokio::spawn(connection);
            self.senders().push(Sender::Http2(sender.clone()));
            return Ok(Sender::Http2(sender));
        }
        let mut builder = http1::Builder::new();
        builder
            .preserve_header_case(true)
            .max_headers(HEADER_FIELDS)
            .max_header_size(HEAD_BYTES)
            .allow_obsolete_multiline_headers_in_responses(true);
        let (sender, connection) = builder.handshake(io).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Sender::Http1(sender))
    }

    /// Writes the server's name and the request's path where this version of HTTP wants them.
    fn address(
        &self,
        request: &mut Request<B>,
        http2: bool,
        route: Route,
    ) -> hyper::http::Result<()> {
        let (scheme, default_port) = if self.secure {
            ("https", ":443")
        } else {
            ("http", ":80")
        };
        let authority = self
            .server
            .strip_suffix(default_port)
            .unwrap_or(&self.server);
        let path = request
            .uri()
            .path_and_query()
            .map_or("/", |path| path.as_str());
        let uri = Uri::builder().path_and_query(path);
        let in_full = http2 || matches!(route, Route::Proxy(_));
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
        if !headers.contains_key(HOST) {
            headers.insert(HOST, authority.parse()?);
        }
        if let Route::Proxy(Some(login)) = route {
            headers.insert(PROXY_AUTHORIZATION, login.parse()?);
        }
        Ok(())
    }
}
