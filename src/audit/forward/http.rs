//! OTLP over HTTP.

use std::io;
use std::path::Path;

use bytes::Bytes;
use cordon_http::{Client, Error, Link, Route};
use cordon_policy::audit::Destination;
use cordon_text::printable;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{CONTENT_TYPE, HOST, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use hyper::{Request, StatusCode};
use serde_json::Value;

use super::Failure;
use super::connection::Stream;
use crate::Record;
use crate::export::{Machine, otlp};

const LONGEST_ANSWER: usize = 64 << 10;

pub fn request(
    to: &Destination,
    headers_file: Option<&Path>,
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
    if let Some(file) = headers_file {
        let named = |why| io::Error::other(format!("{}: {why}", printable(file)));
        request.headers_mut().extend(headers(file).map_err(named)?);
    }
    Ok(request)
}

/// Read for each request, so that a token can be replaced. An error never quotes the file.
fn headers(file: &Path) -> io::Result<HeaderMap> {
    let text = std::fs::read_to_string(file)?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let name: HeaderName = name.trim().parse().ok()?;
        Some((name, HeaderValue::from_str(value.trim()).ok()?))
    };
    let malformed = |number| io::Error::other(format!("line {number} is not `Name: value`"));
    (1..)
        .zip(lines)
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| header(line).ok_or_else(|| malformed(number)))
        .collect()
}

/// Returns how many records the receiver dropped, and why. OTLP forbids sending those again.
pub async fn send(
    to: &Destination,
    stream: Stream,
    request: Request<Full<Bytes>>,
) -> Result<Option<(u64, String)>, Failure> {
    let link = match stream {
        Stream::Plain(stream) => Link::http1(stream),
        Stream::Secure(stream) => Link::http1(stream),
    };
    let client = Client::new(to.host.authority(to.port), to.tls);
    let answer = client
        .send(request, Route::Server, async { Ok(link) })
        .await;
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
        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => Err(Failure::Stuck(refusal)),
        _ => Err(io::Error::other(refusal).into()),
    }
}

fn dropped(answer: &[u8]) -> Option<(u64, String)> {
    let answer: Value = serde_json::from_slice(answer).ok()?;
    let partial = &answer["partialSuccess"];
    let count = &partial["rejectedLogRecords"];
    let count = count.as_u64().or_else(|| count.as_str()?.parse().ok())?;
    let why = partial["errorMessage"].as_str().unwrap_or_default();
    (count > 0).then(|| (count, why.to_owned()))
}
