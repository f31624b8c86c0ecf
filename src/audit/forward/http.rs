//! OTLP over HTTP.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use cordon_http::{Client, Error, Link, Route};
use cordon_policy::audit::{Destination, Forwarding};
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{CONTENT_TYPE, HOST, HeaderMap, PROXY_AUTHORIZATION, RETRY_AFTER, USER_AGENT};
use hyper::{Request, StatusCode};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use serde_json::Value;

use super::connection::Stream;
use super::spool::LONGEST_HOLD;
use super::{Failure, headers};
use crate::Record;
use crate::export::{Machine, otlp};

const LONGEST_ANSWER: usize = 64 << 10;

pub fn request(
    to: &Destination,
    forwarding: &Forwarding,
    records: &[Record],
    machine: &Machine,
) -> io::Result<Request<Full<Bytes>>> {
    let body = otlp::request(records, machine).to_string();
    let mut request = Request::post(&to.path)
        .header(HOST, to.host.authority(to.port))
        .header(CONTENT_TYPE, "application/json")
        .header(USER_AGENT, concat!("cordon/", env!("CARGO_PKG_VERSION")))
        .body(body.into())
        .map_err(io::Error::other)?;
    let mut headers = headers::read(forwarding)?;
    headers.remove(PROXY_AUTHORIZATION);
    request.headers_mut().extend(headers);
    Ok(request)
}

/// Returns how many records the receiver dropped, and why. OTLP forbids sending those again.
pub async fn send(
    to: &Destination,
    stream: Stream,
    route: Route,
    request: Request<Full<Bytes>>,
) -> Result<Option<(u64, String)>, Failure> {
    let link = match stream {
        Stream::Plain(stream) => Link::http1(stream),
        Stream::Secure(stream) => Link::http1(stream),
    };
    let client = Client::new(to.host.authority(to.port), to.tls);
    let answer = client.send(request, route, async { Ok(link) }).await;
    let answer = answer.map_err(|error| match error {
        Error::Dial(error) | Error::Failed(error) => error,
        Error::Stale(error) => io::Error::other(error),
    })?;
    let refusal = format!("it answered {}", answer.status());
    match answer.status() {
        status if status.is_success() => {
            let body = Limited::new(answer.into_body(), LONGEST_ANSWER)
                .collect()
                .await;
            Ok(body.ok().and_then(|body| dropped(&body.to_bytes())))
        }
        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => Err(Failure::Rejected(refusal)),
        _ if let Some(time) = retry_after(answer.headers()) => Err(Failure::Paused(time)),
        // A wrong token or address is the admin's to mend, and the records are kept until then.
        _ => Err(io::Error::other(refusal).into()),
    }
}

/// A number of seconds, or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let seconds = text.parse().ok().or_else(|| {
        let date = DateTimeParser::new().parse_timestamp(text).ok()?;
        u64::try_from(date.as_second() - Timestamp::now().as_second()).ok()
    })?;
    (seconds > 0).then(|| Duration::from_secs(seconds).min(LONGEST_HOLD))
}

fn dropped(answer: &[u8]) -> Option<(u64, String)> {
    let answer: Value = serde_json::from_slice(answer).ok()?;
    let partial = &answer["partialSuccess"];
    let count = &partial["rejectedLogRecords"];
    let count = count.as_u64().or_else(|| count.as_str()?.parse().ok())?;
    let why = partial["errorMessage"].as_str().unwrap_or_default();
    (count > 0).then(|| (count, why.to_owned()))
}
