//! One HTTP request of the supervisor's own, judged and routed as a confined program's would be.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;

use super::gate::{Attempt, Failure, Gate, Via};
use super::rules::{Passage, Rules};
use super::stream::{Activity, Io};
use super::tls::Tls;
use super::upstream::Routes;
use super::{dial, proxy};
use crate::audit::Log;
use crate::policy::network;

/// Blocks, and follows no redirect. Reads the body until it is longer than `most` bytes.
pub fn fetch(
    rules: Arc<Rules>,
    log: &Log,
    request: Request<Bytes>,
    most: usize,
    time: Duration,
) -> io::Result<Response<Vec<u8>>> {
    let (target, secure) = proxy::target_of(request.uri(), false).map_err(io::Error::other)?;
    let routes = Routes::new(&rules.policy().options.upstreams, |name| {
        std::env::var(name).ok()
    });
    let gate = Gate::new(
        rules,
        log.clone(),
        routes,
        Default::default(),
        Tls::new(None, None),
        1,
    );
    let passage = Passage::open(&gate, None, &Activity::default());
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
        tokio::time::timeout(time, exchange(attempt, secure, request, most)).await
    });
    // A lookup that hangs must not outlast the time.
    runtime.shutdown_background();
    fetched?.map_err(|failure| match &failure {
        Failure::Refused { remedy, .. } => {
            io::Error::other(format!("{failure}. To allow it: {remedy}"))
        }
        Failure::Unreachable { .. } => io::Error::other(failure),
    })
}

async fn exchange(
    attempt: Attempt<'_>,
    secure: bool,
    request: Request<Bytes>,
    most: usize,
) -> Result<Response<Vec<u8>>, Failure> {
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
        let mut bytes = Vec::new();
        while bytes.len() <= most
            && let Some(frame) = body.frame().await
        {
            bytes.extend(frame?.into_data().unwrap_or_default());
        }
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Response::from_parts(head, bytes))
    };
    talk.await
        .map_err(|error| attempt.unreachable(io::Error::other(error)))
}
