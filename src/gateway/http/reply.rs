//! The gateway's own answers, which all leave through [`respond`].

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use cordon_text::printable;
use http_body_util::{BodyExt, Full};
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, Response, StatusCode, Version};
use tokio::time::timeout;

use crate::gate::Failure;
use crate::limits;
use crate::lock::lock;
use crate::stream::Body;

/// How long an answer waits for the rest of an upload to be read and thrown away.
const DISCARD_TIME: Duration = Duration::from_secs(2);

/// What a client gets in place of its server's response.
pub enum Reply {
    Text(StatusCode, String),
    Failure(Failure),
    /// The request names another host than its connection does.
    Misdirected(Failure),
    /// Drops the client's connection, as the server dropped ours. Clients know when they may then
    /// send the request again, and the gateway does not.
    HangUp(hyper::Error),
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

/// A request's body, which [`respond`] can take back from whoever was given it.
pub struct Upload(Arc<Mutex<Option<Incoming>>>);

/// Answers a request with the response that `handle` gets, or else with the gateway's reply.
///
/// HTTP/2 resets a stream whose body is left unread, and curl then drops the answer with its
/// reason. So the body is read to its end, however far it had come.
pub async fn respond<F: Future<Output = Result<Response<Body>, Reply>>>(
    request: Request<Incoming>,
    handle: impl FnOnce(Request<Upload>) -> F,
) -> hyper::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let (version, body) = (head.version, Arc::new(Mutex::new(Some(body))));
    let response = match handle(Request::from_parts(head, Upload(Arc::clone(&body)))).await {
        Ok(response) => return Ok(response),
        Err(Reply::HangUp(error)) => return Err(error),
        Err(Reply::Text(status, message)) => text(status, &message),
        Err(Reply::Failure(cause)) => failure(&cause),
        Err(Reply::Misdirected(cause)) => {
            let mut response = failure(&cause);
            *response.status_mut() = StatusCode::MISDIRECTED_REQUEST;
            response
        }
    };
    let unread = lock(&body).take().filter(|_| version == Version::HTTP_2);
    if let Some(mut unread) = unread {
        let discard = async move { while let Some(Ok(_)) = unread.frame().await {} };
        // It goes on after the answer, until a slow client has read that and stopped.
        let discarding = tokio::spawn(timeout(limits::HEAD_TIME, discard));
        let _ = timeout(DISCARD_TIME, discarding).await;
    }
    Ok(response)
}

impl hyper::body::Body for Upload {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        match &mut *lock(&self.0) {
            Some(body) => Pin::new(body).poll_frame(context).map_err(Into::into),
            // A server must not take a part of the body for the whole.
            None => Poll::Ready(Some(Err("the gateway has answered the request".into()))),
        }
    }

    fn is_end_stream(&self) -> bool {
        lock(&self.0).as_ref().is_some_and(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        lock(&self.0)
            .as_ref()
            .map(Incoming::size_hint)
            .unwrap_or_default()
    }
}

/// The message is also the status line's phrase: of a failed CONNECT, clients show nothing else.
fn text(status: StatusCode, message: &str) -> Response<Body> {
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

fn failure(failure: &Failure) -> Response<Body> {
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
