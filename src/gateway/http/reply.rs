//! The gateway's own answers.

use cordon_text::printable;
use http_body_util::{BodyExt, Full};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};

use crate::gate::Failure;
use crate::stream::Body;

/// The message is also the status line's phrase: of a failed CONNECT, clients show nothing else.
pub fn text(status: StatusCode, message: &str) -> Response<Body> {
    let message = format!("cordon: {}", printable(message));
    let body = Full::from(format!("{message}\n")).map_err(|never| match never {});
    let mut response = Response::new(body.boxed_unsync());
    *response.status_mut() = status;
    let plain = HeaderValue::from_static("text/plain; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, plain);
    if let Ok(phrase) = ReasonPhrase::try_from(message) {
        response.extensions_mut().insert(phrase);
    }
    response
}

pub fn failure(failure: &Failure) -> Response<Body> {
    match failure {
        Failure::Refused { rule, remedy, .. } => {
            let mut response = text(
                StatusCode::FORBIDDEN,
                &format!("{failure}. To allow it: {remedy}"),
            );
            for (name, value) in [("x-cordon-rule", rule), ("x-cordon-remedy", remedy)] {
                if let Ok(value) = HeaderValue::from_bytes(value.as_bytes()) {
                    response.headers_mut().insert(name, value);
                }
            }
            response
        }
        Failure::Unreachable { cause, .. } if cause.kind() == std::io::ErrorKind::TimedOut => {
            text(StatusCode::GATEWAY_TIMEOUT, &failure.to_string())
        }
        Failure::Unreachable { .. } => text(StatusCode::BAD_GATEWAY, &failure.to_string()),
    }
}
