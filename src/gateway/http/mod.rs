//! HTTP that the gateway reads: each request is judged, then passed on as a stream.

mod headers;
mod origin;
mod reply;

use std::sync::Arc;
use std::time::Duration;

use cordon_http::Io;
use http_body_util::BodyExt;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncReadExt, copy_bidirectional};
use tokio::time::timeout;

pub use origin::Origin;
pub use reply::{Reply, Upload, respond};

use super::gate::{Failure, Via};
use super::limits;
use super::stream::Body;
use cordon_policy::Rule;
use cordon_policy::network;

/// How long a first line may take before the stream counts as some other protocol.
const SNIFF_TIME: Duration = Duration::from_millis(500);
/// The log gets this much of a path.
const LOGGED_PATH: usize = 200;

/// Whether the stream starts with an HTTP request line. All that is read is added to `bytes`.
pub async fn is_request(from: &mut impl Io, bytes: &mut Vec<u8>) -> bool {
    if bytes.is_empty() && !matches!(from.read_buf(bytes).await, Ok(1..)) {
        return false;
    }
    let first_line = async {
        let mut checked = 0;
        loop {
            if let Some(end) = bytes[checked..].iter().position(u8::is_ascii_control) {
                let mut words = bytes[..checked + end].rsplitn(3, |&byte| byte == b' ');
                return words.next().is_some_and(|word| word.starts_with(b"HTTP/"))
                    && words.count() == 2;
            }
            checked = bytes.len();
            let may_be = bytes[0].is_ascii_uppercase() && checked < limits::HEAD_BYTES;
            if !may_be || !matches!(from.read_buf(bytes).await, Ok(1..)) {
                return false;
            }
        }
    };
    timeout(SNIFF_TIME, first_line).await.unwrap_or(false)
}

/// Serves the requests that a client sends inside a tunnel, in either version of HTTP.
pub async fn serve(origin: Origin, inside: impl Io) {
    let origin = Arc::new(origin);
    let service = service_fn(|request| {
        let origin = Arc::clone(&origin);
        respond(request, |request| forward(origin, request))
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::HEAD_TIME)
        .max_buf_size(4 * limits::HEAD_BYTES)
        .max_headers(limits::HEADER_FIELDS)
        .half_close(true)
        .preserve_header_case(true)
        .auto_date_header(false)
        .http2()
        .max_header_list_size(limits::HEAD_BYTES as u32)
        .max_concurrent_streams(limits::STREAMS)
        .auto_date_header(false);
    let _ = builder
        .serve_connection_with_upgrades(TokioIo::new(inside), service)
        .await;
}

pub async fn forward(
    origin: Arc<Origin>,
    mut request: Request<Upload>,
) -> Result<Response<Body>, Reply> {
    let gate = &origin.client.gate;
    let text = |status, message: &str| Err(Reply::Text(status, message.to_owned()));
    if request.method() == Method::CONNECT {
        return text(StatusCode::METHOD_NOT_ALLOWED, "no CONNECT inside a tunnel");
    }
    if headers::size(request.headers()) > limits::HEAD_BYTES {
        let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
        return text(status, "the request's head is too large");
    }
    hold_host(&origin, &request).map_err(Reply::Misdirected)?;
    let upgrades = headers::prepare_request(request.headers_mut());
    judge(&origin, &request, upgrades).await?;
    let line = (request.method().as_str(), request.uri().path());
    (origin.client).count_for(&origin.name, origin.via, Some(line));
    let policy = gate.policy();
    // A person who lets a connection through has not been asked about a credential.
    let is_listed = !policy
        .decide(&origin.name.host, Some(origin.name.port))
        .is_unlisted();
    let is_safe = origin.secure || policy.options.plaintext_inject;
    let swaps = is_listed
        .then(|| {
            gate.secrets
                .inject(&origin.name, is_safe, request.headers_mut())
        })
        .flatten();
    let inside = upgrades.then(|| hyper::upgrade::on(&mut request));
    let mut response = origin.send(request).await?;
    let switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    match inside {
        Some(inside) if switched => {
            let outside = hyper::upgrade::on(&mut response);
            tokio::spawn(join_upgraded(Arc::clone(&origin), inside, outside));
        }
        None if switched => {
            return text(
                StatusCode::BAD_GATEWAY,
                "the server switched protocols unasked",
            );
        }
        _ => {}
    }
    headers::prepare_response(
        response.headers_mut(),
        switched,
        &policy.options.strip_response_headers,
    );
    Ok(match swaps {
        Some(swaps) => swaps.undo_in(response),
        None => response.map(BodyExt::boxed_unsync),
    })
}

/// Inside a tunnel, a request must be for the name that was judged. Servers that share an address
/// route by this header.
fn hold_host(origin: &Origin, request: &Request<Upload>) -> Result<(), Failure> {
    if origin.via == Via::Http {
        // The URL was judged, and the header is made from it.
        return Ok(());
    }
    let in_target = request
        .uri()
        .authority()
        .map(|authority| authority.as_str().as_bytes());
    let in_headers = request.headers().get_all(hyper::header::HOST).into_iter();
    let claims = in_target
        .into_iter()
        .chain(in_headers.map(|value| value.as_bytes()));
    let is_other = |claim: &std::borrow::Cow<'_, str>| {
        !network::Host::with_port(claim).is_ok_and(|(host, _)| host == origin.name.host)
    };
    let Some(other) = claims.map(String::from_utf8_lossy).find(is_other) else {
        return Ok(());
    };
    let rule = Rule::built_in(
        "gateway",
        "the Host header must name the connection's own host",
    );
    let detail = format!("Host: {other:.LOGGED_PATH$}");
    let remedy = "no setting allows it: connect to that host itself".to_owned();
    Err(origin
        .client
        .attempt(&origin.name, origin.via)
        .refuse(&rule, Some(detail), remedy))
}

async fn judge(origin: &Origin, request: &Request<Upload>, upgrades: bool) -> Result<(), Failure> {
    let (method, path) = (request.method().as_str(), request.uri().path());
    // A GET that opens a two-way channel, or says that it means another method, is no read.
    let disguised = upgrades || headers::overrides_method(request.headers());
    let seen = network::Request::new(if disguised { "POST" } else { method }, path);
    let whole_path = request
        .uri()
        .path_and_query()
        .map_or(path, |whole| whole.as_str());
    let other_name = Some(&origin.name).filter(|name| **name != origin.target);
    for target in [Some(&origin.target), other_name].into_iter().flatten() {
        let attempt = origin.client.attempt(target, origin.via);
        attempt.admit().await?;
        attempt.admit_request(&seen, method, whole_path).await?;
    }
    Ok(())
}

async fn join_upgraded(origin: Arc<Origin>, inside: OnUpgrade, outside: OnUpgrade) {
    if let Ok((inside, outside)) = tokio::try_join!(inside, outside) {
        let (mut inside, mut outside) = (TokioIo::new(inside), TokioIo::new(outside));
        origin
            .client
            .activity
            .unless_idle(copy_bidirectional(&mut inside, &mut outside))
            .await;
    }
}
