//! One HTTP request of the supervisor's own, judged and routed as a confined program's would be.
//!
//! Every request is judged and logged. Its connection serves the next one only if a rule allowed it,
//! not a person, and only for as long as that same policy is in force.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cordon_audit::Log;
use cordon_http::{Error, Link, Route};
use cordon_policy::network;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::HOST;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use super::dial;
use super::gate::{Attempt, Failure, Gate, Via};
use super::pool::Connection;
use super::rules::{Passage, ROOTS_VARIABLE, Rules};
use super::stream::Activity;
use super::target::target_of;
use super::tls::Tls;
use super::upstream::Proxy;

/// How long after the end of a response its connection may take to be ready for another.
const READY_TIME: Duration = Duration::from_secs(1);

/// A part of a response.
pub enum Arrival {
    Head(hyper::http::response::Parts),
    Data(Bytes),
}

/// Blocks, and follows no redirect. Reads the body until it is longer than `most` bytes.
pub fn fetch(
    rules: Arc<Rules>,
    log: &Log,
    request: Request<Bytes>,
    most: usize,
    time: Duration,
) -> io::Result<Response<Vec<u8>>> {
    let mut response = Response::new(Vec::new());
    let time_is_up = async { tokio::time::sleep(time).await };
    stream(rules, log, request, time_is_up, |arrival| {
        match arrival {
            Arrival::Head(head) => response = Response::from_parts(head, Vec::new()),
            Arrival::Data(data) => response.body_mut().extend(data),
        }
        response.body().len() <= most
    })?;
    Ok(response)
}

/// As [`fetch`], but `take` gets the response as it comes, and says whether it wants more. It ends
/// with `TimedOut` when `give_up` does, with `PermissionDenied` if the policy refuses it, and with
/// `InvalidData` if the server's certificate is not trusted.
pub fn stream(
    rules: Arc<Rules>,
    log: &Log,
    request: Request<Bytes>,
    give_up: impl Future<Output = ()>,
    take: impl FnMut(Arrival) -> bool,
) -> io::Result<()> {
    run(rules, log, request, None, give_up, take)
}

/// As [`stream`]. If the server switches protocols, its connection is joined to `socket` until
/// either closes, or the policy no longer allows it.
pub fn upgrade(
    rules: Arc<Rules>,
    log: &Log,
    request: Request<Bytes>,
    socket: UnixStream,
    give_up: impl Future<Output = ()>,
    take: impl FnMut(Arrival) -> bool,
) -> io::Result<()> {
    run(rules, log, request, Some(socket), give_up, take)
}

fn run(
    rules: Arc<Rules>,
    log: &Log,
    request: Request<Bytes>,
    socket: Option<UnixStream>,
    give_up: impl Future<Output = ()>,
    take: impl FnMut(Arrival) -> bool,
) -> io::Result<()> {
    let (target, secure) = target_of(request.uri(), false).map_err(io::Error::other)?;
    let (routes, roots) = (rules.routes(), rules.own_roots.clone());
    let gate = Gate::new(
        rules,
        log.clone(),
        routes,
        Default::default(),
        Tls::new(None, roots, None),
        1,
    );
    let activity = Activity::default();
    let passage = Passage::open(&gate.rules, log, None, &activity);
    let attempt = Attempt {
        gate: &gate,
        caller: None,
        passage: Some(&passage),
        target: &target,
        via: Via::Http,
    };
    let forbidden = || {
        let why = format!("the connection to {target} is no longer allowed");
        io::Error::new(io::ErrorKind::PermissionDenied, why)
    };
    let fetched = gate.rules.pool.runtime()?.block_on(async {
        tokio::select! {
            biased;
            () = activity.ended() => Err(forbidden()),
            fetched = exchange(attempt, secure, request, socket, take) => Ok(fetched),
            () = give_up => Err(io::ErrorKind::TimedOut.into()),
        }
    });
    fetched?.map_err(|failure| match &failure {
        Failure::Refused { remedy, .. } => io::Error::new(
            io::ErrorKind::PermissionDenied,
            format!("{failure}. To allow it: {remedy}"),
        ),
        Failure::Unreachable { cause, .. } if is_untrusted(cause) => io::Error::new(
            io::ErrorKind::InvalidData,
            format!("{failure}. For an authority of your own, export {ROOTS_VARIABLE}=PEM_FILE"),
        ),
        Failure::Unreachable { .. } => io::Error::other(failure),
    })
}

fn is_untrusted(cause: &io::Error) -> bool {
    let cause = cause.get_ref().and_then(|it| it.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
}

async fn exchange(
    attempt: Attempt<'_>,
    secure: bool,
    request: Request<Bytes>,
    socket: Option<UnixStream>,
    mut take: impl FnMut(Arrival) -> bool,
) -> Result<(), Failure> {
    let Attempt { gate, target, .. } = attempt;
    let (method, uri) = (request.method().as_str(), request.uri());
    let whole_path = uri.path_and_query().map_or("/", |whole| whole.as_str());
    let policy = gate.policy();
    let rule = attempt.admit().await?;
    // A GET that opens a two-way channel is no read.
    let meant = if socket.is_some() { "POST" } else { method };
    let seen = network::Request::new(meant, uri.path());
    attempt.admit_request(&seen, method, whole_path).await?;

    let mut connection = gate.rules.pool.take(target, secure, &policy);
    if connection.client.ready().await {
        attempt.note(&policy, |reach| reach.address = connection.address);
        attempt.record_allowed(&rule, Some("over a connection that was open".to_owned()));
    }
    let mut response = send(attempt, &connection, request).await?;
    let socket = socket.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS);
    let switch = socket.map(|socket| (socket, hyper::upgrade::on(&mut response)));
    let (head, mut body) = response.into_parts();
    let mut wants_more = take(Arrival::Head(head));
    if let Some((socket, switch)) = switch {
        // Either end finds out for itself that the other has gone.
        let _ = join(socket, switch).await;
        return Ok(());
    }
    while wants_more && let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| attempt.unreachable(io::Error::other(error)))?;
        wants_more = take(Arrival::Data(frame.into_data().unwrap_or_default()));
    }
    if wants_more
        && policy.decide(&target.host, Some(target.port)).allowed()
        && timeout(READY_TIME, connection.client.ready()).await == Ok(true)
    {
        connection.address = attempt.passage.and_then(|passage| passage.address(target));
        gate.rules.pool.put(connection);
        // A swap since the judgement did not see this one.
        gate.rules.close_idle();
    }
    Ok(())
}

async fn join(socket: UnixStream, switch: OnUpgrade) -> io::Result<(u64, u64)> {
    socket.set_nonblocking(true)?;
    let mut inside = tokio::net::UnixStream::from_std(socket)?;
    let mut outside = TokioIo::new(switch.await.map_err(io::Error::other)?);
    tokio::io::copy_bidirectional(&mut inside, &mut outside).await
}

async fn send(
    attempt: Attempt<'_>,
    connection: &Connection,
    mut request: Request<Bytes>,
) -> Result<Response<Incoming>, Failure> {
    request.headers_mut().remove(HOST);
    let proxy = match connection.secure {
        true => None,
        false => dial::proxy_for_plain_http(attempt)?,
    };
    let response = loop {
        let route = proxy.map_or(Route::Server, Proxy::route);
        let link = link(attempt, connection.secure, proxy);
        match connection
            .client
            .send(request.clone().map(Full::new), route, link)
            .await
        {
            Ok(response) => break response,
            // The one idle connection is gone, so the next turn dials.
            Err(Error::Stale(error)) if error.is_canceled() || request.method().is_safe() => {}
            Err(Error::Stale(error)) => return Err(attempt.unreachable(io::Error::other(error))),
            Err(Error::Failed(cause)) => return Err(attempt.unreachable(cause)),
            Err(Error::Dial(failure)) => return Err(failure),
        }
    };
    dial::check_login(attempt, proxy, response.status())?;
    Ok(response)
}

async fn link(attempt: Attempt<'_>, secure: bool, proxy: Option<&Proxy>) -> Result<Link, Failure> {
    let stream = match proxy {
        Some(proxy) => dial::for_plain_http(attempt, proxy).await?,
        None => dial::open(attempt).await?,
    };
    if !secure {
        return Ok(Link::http1(stream));
    }
    let secured = attempt
        .gate
        .tls
        .connect(stream, &attempt.target.host, Vec::new())
        .await;
    secured
        .map(Link::http1)
        .map_err(|cause| attempt.unreachable(cause))
}
