//! One HTTP request of the supervisor's own, judged and routed as a confined program's would be.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cordon_audit::Log;
use cordon_policy::network;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;

use super::dial;
use super::gate::{Attempt, Failure, Gate, Via};
use super::rules::{Passage, Rules};
use super::stream::{Activity, Io};
use super::target::target_of;
use super::tls::Tls;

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
/// with `TimedOut` when `give_up` does, and with `PermissionDenied` if the policy refuses it.
pub fn stream(
    rules: Arc<Rules>,
    log: &Log,
    request: Request<Bytes>,
    give_up: impl Future<Output = ()>,
    take: impl FnMut(Arrival) -> bool,
) -> io::Result<()> {
    let (target, secure) = target_of(request.uri(), false).map_err(io::Error::other)?;
    let routes = rules.routes();
    let gate = Gate::new(
        rules,
        log.clone(),
        routes,
        Default::default(),
        Tls::new(None, None),
        1,
    );
    let passage = Passage::open(&gate.rules, log, None, &Activity::default());
    let attempt = Attempt {
        gate: &gate,
        caller: None,
        passage: Some(&passage),
        target: &target,
        via: Via::Http,
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let fetched = runtime.block_on(async {
        tokio::select! {
            fetched = exchange(attempt, secure, request, take) => Ok(fetched),
            () = give_up => Err(io::ErrorKind::TimedOut),
        }
    });
    // A lookup that hangs must not outlast the time.
    runtime.shutdown_background();
    fetched?.map_err(|failure| match &failure {
        Failure::Refused { remedy, .. } => io::Error::new(
            io::ErrorKind::PermissionDenied,
            format!("{failure}. To allow it: {remedy}"),
        ),
        Failure::Unreachable { .. } => io::Error::other(failure),
    })
}

async fn exchange(
    attempt: Attempt<'_>,
    secure: bool,
    request: Request<Bytes>,
    mut take: impl FnMut(Arrival) -> bool,
) -> Result<(), Failure> {
    let (mut head, body) = request.into_parts();
    let (method, path) = (head.method.as_str(), head.uri.path());
    let whole_path = head
        .uri
        .query()
        .map_or(path.to_owned(), |query| format!("{path}?{query}"));
    attempt.admit().await?;
    attempt
        .admit_request(&network::Request::new(method, path), method, &whole_path)
        .await?;
    let stream = dial::open(attempt).await?;
    let talk = async {
        let stream: Box<dyn Io> = match secure {
            true => Box::new(
                attempt
                    .gate
                    .tls
                    .connect(stream, &attempt.target.host, Vec::new())
                    .await?,
            ),
            false => Box::new(stream),
        };
        let authority = head
            .uri
            .authority()
            .map_or("", |authority| authority.as_str());
        head.headers.insert(HOST, HeaderValue::from_str(authority)?);
        head.uri = Uri::try_from(whole_path)?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let (head, mut body) = sender
            .send_request(Request::from_parts(head, Full::new(body)))
            .await?
            .into_parts();
        let mut wants_more = take(Arrival::Head(head));
        while wants_more && let Some(frame) = body.frame().await {
            wants_more = take(Arrival::Data(frame?.into_data().unwrap_or_default()));
        }
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(())
    };
    talk.await
        .map_err(|error| attempt.unreachable(io::Error::other(error)))
}
