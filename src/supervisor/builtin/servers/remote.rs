//! Makes one of the loop's requests to a remote server, with that server's secrets.
//!
//! Secrets go to the entry's own origin alone. Every request passes the gateway, a redirected one too.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context as _, anyhow, bail, ensure};
use bstr::ByteSlice;
use bytes::Bytes;
use cordon_gateway::{self as gateway, Arrival};
use cordon_hooks::http::is_plain;
use cordon_protocol::mcp::{Action, Exchange, Transport};
use cordon_text::printable;
use hyper::header::{
    ACCEPT, AUTHORIZATION, CONNECTION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION,
    SET_COOKIE, UPGRADE, USER_AGENT,
};
use hyper::http::response::Parts;
use hyper::{Method, Request, Response, StatusCode, Uri};
use url::Url;

use super::judge::{Identity, check_allowed, check_denied};
use super::login::{AGENT, Challenge, Login, Needed};
use super::{Remote, Server, lock};
use crate::Live;

const MOST_REDIRECTS: usize = 5;
/// How much of a stream's start is searched for the address that it names, in bytes.
const OPENING: usize = 16 << 10;

/// An answer that is the supervisor's to deal with.
enum Detour {
    Moved(String),
    Challenged(Challenge),
}

struct Trip<'a> {
    live: &'a Live,
    server: &'a Server,
    remote: &'a Remote,
    exchange: &'a Exchange,
    home: Url,
}

/// As [`gateway::stream`]. If the user must sign in, the answer is a 401 whose body says how.
pub fn send(
    live: &Live,
    exchange: &Exchange,
    socket: Option<OwnedFd>,
    give_up: impl AsyncFn(),
    mut take: impl FnMut(Arrival) -> bool,
) -> io::Result<()> {
    let mut travel = || {
        live.refresh();
        live.log.check()?;
        let server = live.servers()?.find(&exchange.server)?;
        let remote = server.remote()?;
        let trip = Trip {
            live,
            server: &server,
            remote,
            exchange,
            home: remote.url.to_string().parse()?,
        };
        trip.make(socket.as_ref(), &give_up, &mut take)
    };
    match travel().map_err(anyhow::Error::downcast::<Needed>) {
        Ok(()) => Ok(()),
        Err(Ok(needed)) => {
            let mut head = Response::new(()).into_parts().0;
            head.status = StatusCode::UNAUTHORIZED;
            let _ = take(Arrival::Head(head)) && take(Arrival::Data(needed.to_string().into()));
            Ok(())
        }
        Err(Err(error)) => {
            let kind = error.downcast_ref().map(io::Error::kind);
            let why = format!("{error:#}");
            Err(io::Error::new(
                kind.unwrap_or(ErrorKind::PermissionDenied),
                why,
            ))
        }
    }
}

impl Trip<'_> {
    fn make(
        &self,
        socket: Option<&OwnedFd>,
        give_up: &impl AsyncFn(),
        take: &mut impl FnMut(Arrival) -> bool,
    ) -> anyhow::Result<()> {
        let login = Login::new(self.live, self.server)?;
        let (mut url, mut token) = (self.first_address()?, login.token()?);
        let mut has_renewed = false;
        for _ in 0..=MOST_REDIRECTS {
            let mut detour = None;
            let is_home = url.origin() == self.home.origin();
            let sift = |arrival| match arrival {
                Arrival::Head(mut head) => {
                    detour = self.detour(&head, is_home);
                    head.headers.remove(SET_COOKIE);
                    if detour.is_none() && self.opens_stream() {
                        *lock(&self.server.opening) = Some((url.clone(), Vec::new()));
                    }
                    detour.is_none() && take(Arrival::Head(head))
                }
                Arrival::Data(data) => {
                    self.keep_opening(&data);
                    take(Arrival::Data(data))
                }
            };
            let request = self.request(&url, token.as_deref().filter(|_| is_home), is_home)?;
            let rules = Arc::clone(&self.live.commands.gateway().rules);
            let log = &self.live.log;
            match socket.filter(|_| matches!(self.exchange.action, Action::Upgrade)) {
                Some(socket) => {
                    let socket = socket.try_clone()?.into();
                    gateway::upgrade(rules, log, request, socket, give_up(), sift)?
                }
                None => gateway::stream(rules, log, request, give_up(), sift)?,
            }
            match detour {
                None => return Ok(()),
                Some(Detour::Moved(location)) => url = self.follow(&url, &location)?,
                Some(Detour::Challenged(challenge)) if has_renewed => {
                    return Err(login.give_up(challenge));
                }
                Some(Detour::Challenged(challenge)) => {
                    token = Some(login.renew(token.as_deref(), challenge)?);
                    has_renewed = true;
                }
            }
        }
        bail!("the server has redirected more than {MOST_REDIRECTS} times")
    }

    fn opens_stream(&self) -> bool {
        matches!(self.exchange.action, Action::Get)
            && matches!(self.remote.transport, Transport::Sse | Transport::HttpOrSse)
    }

    fn keep_opening(&self, data: &[u8]) {
        if let Some((_, kept)) = lock(&self.server.opening)
            .as_mut()
            .filter(|_| self.opens_stream())
        {
            kept.extend(data.iter().take(OPENING - kept.len()));
        }
    }

    /// The loop chooses no address: an endpoint must be one that the server itself has sent.
    fn first_address(&self) -> anyhow::Result<Url> {
        let Action::PostTo { endpoint, .. } = &self.exchange.action else {
            return Ok(self.home.clone());
        };
        let opening = lock(&self.server.opening).clone();
        let (stream, start) = opening.context("the server has opened no stream")?;
        let mut data = start.lines().filter_map(|it| it.strip_prefix(b"data:"));
        let is_named = data.any(|data| data.trim_ascii() == endpoint.as_bytes());
        let url = stream.join(endpoint).ok().filter(|_| is_named);
        url.filter(|url| url.origin() == stream.origin())
            .context("the server has named no address of its own for messages")
    }

    /// Only a 307 or a 308 keeps a request's method and body.
    fn detour(&self, head: &Parts, is_home: bool) -> Option<Detour> {
        let is_get = matches!(self.exchange.action, Action::Get | Action::Upgrade);
        let moved = || {
            Some(Detour::Moved(
                head.headers.get(LOCATION)?.to_str().ok()?.to_owned(),
            ))
        };
        match head.status.as_u16() {
            307 | 308 => moved(),
            301..=303 if is_get => moved(),
            // What its entry gives is not ours to renew.
            _ if !is_home || self.remote.headers.contains_key(AUTHORIZATION) => None,
            _ => Challenge::of(head).map(Detour::Challenged),
        }
    }

    /// The lists of servers hold for where a server sends us, too.
    fn follow(&self, from: &Url, location: &str) -> anyhow::Result<Url> {
        let url = from.join(location).context("it redirects to no URL")?;
        let uri = url.as_str().parse::<Uri>().ok().filter(is_plain);
        let uri = uri.context("it redirects to a URL that cannot be used")?;
        let there = printable(url.origin().ascii_serialization());
        ensure!(
            url.scheme() == "https" || from.scheme() == "http",
            "it redirects from HTTPS to {there}"
        );
        let context = self.live.context();
        let (name, merged) = (self.server.name(), &context.settings.merged);
        let identity = Identity::Url(&uri, self.remote.transport == Transport::WebSocket);
        let mut checked = check_denied(name, identity, merged);
        if url.origin() != self.home.origin() {
            checked = checked.and(check_allowed(name, identity, merged));
        }
        checked.map(|()| url).map_err(|refusal| {
            refusal.log(name, &self.live.log);
            anyhow!("it redirects to {there}, and {}", refusal.why)
        })
    }

    fn request(
        &self,
        url: &Url,
        token: Option<&str>,
        is_home: bool,
    ) -> anyhow::Result<Request<Bytes>> {
        let mut headers = match is_home {
            true => self.remote.headers.clone(),
            false => HeaderMap::new(),
        };
        let is_the_protocols = |name: &str| {
            name.starts_with("mcp-")
                || name.starts_with("sec-websocket-")
                || name == "last-event-id"
        };
        for (name, value) in &self.exchange.headers {
            let name = HeaderName::try_from(name)?;
            ensure!(
                is_the_protocols(name.as_str()),
                "the header {name} is not MCP's"
            );
            headers.insert(name, value.parse()?);
        }
        if let Some(token) = token {
            headers.insert(AUTHORIZATION, format!("Bearer {token}").parse()?);
        }
        let mut set = |name, value| drop(headers.insert(name, HeaderValue::from_static(value)));
        let (method, body) = match &self.exchange.action {
            Action::Post(body) | Action::PostTo { body, .. } => {
                set(ACCEPT, "application/json, text/event-stream");
                set(CONTENT_TYPE, "application/json");
                (Method::POST, body.clone().into())
            }
            Action::Get => {
                set(ACCEPT, "text/event-stream");
                (Method::GET, Bytes::new())
            }
            Action::Delete => (Method::DELETE, Bytes::new()),
            Action::Upgrade => {
                set(CONNECTION, "Upgrade");
                set(UPGRADE, "websocket");
                (Method::GET, Bytes::new())
            }
        };
        headers.entry(USER_AGENT).or_insert(AGENT);
        let mut request = Request::builder()
            .method(method)
            .uri(url.as_str())
            .body(body)?;
        *request.headers_mut() = headers;
        Ok(request)
    }
}
