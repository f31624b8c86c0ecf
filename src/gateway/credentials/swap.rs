//! Puts real values into a request, and takes them out of its response.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use base64::prelude::{BASE64_STANDARD, Engine};
use bstr::ByteSlice;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::{Frame, Incoming};
use hyper::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, HeaderMap, HeaderValue};

use super::{MIN_RECOGNISABLE, Secrets};
use crate::stream::Body;
use crate::target::Target;

/// What was sent, each with what the command had written in its place.
pub struct Swaps(Vec<(Vec<u8>, Vec<u8>)>);

impl Secrets {
    /// Exchanges the stand-ins of the secrets that may go to `target`. Only headers are touched:
    /// a secret in a body could be stored on the server and read back.
    pub fn inject(&self, target: &Target, is_safe: bool, headers: &mut HeaderMap) -> Option<Swaps> {
        let mut swaps = Vec::new();
        let sendable = self.0.iter().filter(|it| is_safe || it.goes_in_plain);
        for secret in sendable.filter(|secret| secret.may_go_to(target)) {
            let exchange = |text: &[u8]| {
                text.contains_str(&secret.stand_in)
                    .then(|| text.replace(&secret.stand_in, &secret.real))
            };
            for (name, value) in headers.iter_mut() {
                let new = exchange(value.as_bytes()).or_else(|| {
                    let written = basic_login(value).filter(|_| name == AUTHORIZATION)?;
                    let sent =
                        BASE64_STANDARD.encode(exchange(&BASE64_STANDARD.decode(written).ok()?)?);
                    swaps.push((sent.clone().into_bytes(), written.to_vec()));
                    Some(format!("Basic {sent}").into_bytes())
                });
                // A value with a line break is no header, and so cannot add one.
                if let Some(Ok(new)) = new.as_deref().map(HeaderValue::from_bytes) {
                    *value = new;
                    value.set_sensitive(true);
                    swaps.push((secret.real.clone(), secret.stand_in.clone()));
                }
            }
        }
        swaps.retain(|(sent, _)| sent.len() >= MIN_RECOGNISABLE);
        if swaps.is_empty() {
            return None;
        }
        // An echo could not be found in a compressed body.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        Some(Swaps(swaps))
    }
}

fn basic_login(value: &HeaderValue) -> Option<&[u8]> {
    let (scheme, login) = value.as_bytes().split_once_str(" ")?;
    scheme
        .eq_ignore_ascii_case(b"basic")
        .then(|| login.trim_ascii())
}

impl Swaps {
    /// Servers repeat credentials in error messages and debugging pages.
    pub fn undo_in(self, mut response: Response<Incoming>) -> Response<Body> {
        self.undo_in_headers(response.headers_mut());
        response
            .extensions_mut()
            .remove::<hyper::ext::ReasonPhrase>();
        if self
            .0
            .iter()
            .any(|(sent, written)| sent.len() != written.len())
        {
            response.headers_mut().remove(CONTENT_LENGTH);
        }
        response.map(|body| {
            Scrubbed {
                body,
                swaps: self,
                held: Vec::new(),
                last: None,
            }
            .boxed_unsync()
        })
    }

    fn undo_in_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            let clean = self.undo(value.as_bytes().to_vec());
            *value = HeaderValue::from_bytes(&clean).unwrap_or(HeaderValue::from_static(""));
        }
    }

    fn undo(&self, mut text: Vec<u8>) -> Vec<u8> {
        for (sent, written) in self.0.iter().rev() {
            if text.contains_str(sent) {
                text = text.replace(sent, written);
            }
        }
        text
    }

    /// Cleans `held` and then `chunk`. Only an end that may be the start of a secret is held back,
    /// so a stream of events still arrives as it is sent.
    fn undo_in_chunk(&self, held: &mut Vec<u8>, chunk: &[u8]) -> Bytes {
        let mut text = self.undo([held, chunk].concat());
        let starts = self.0.iter().filter_map(|(sent, _)| {
            let earliest = text.len().saturating_sub(sent.len() - 1);
            (earliest..text.len()).find(|&start| sent.starts_with(&text[start..]))
        });
        *held = text.split_off(starts.min().unwrap_or(text.len()));
        text.into()
    }
}

struct Scrubbed {
    body: Incoming,
    swaps: Swaps,
    held: Vec<u8>,
    /// Set once the data has ended: the trailers, until they are passed on.
    last: Option<Option<HeaderMap>>,
}

impl hyper::body::Body for Scrubbed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self {
            body,
            swaps,
            held,
            last,
        } = self.get_mut();
        loop {
            if let Some(trailers) = last {
                return Poll::Ready(
                    trailers
                        .take()
                        .map(|trailers| Ok(Frame::trailers(trailers))),
                );
            }
            let data = match ready!(Pin::new(&mut *body).poll_frame(cx))
                .transpose()?
                .map(Frame::into_data)
            {
                Some(Ok(chunk)) => swaps.undo_in_chunk(held, &chunk),
                end => {
                    let mut trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                    trailers
                        .iter_mut()
                        .for_each(|trailers| swaps.undo_in_headers(trailers));
                    *last = Some(trailers);
                    std::mem::take(held).into()
                }
            };
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty() && self.last.is_none() && self.body.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echo_is_found_wherever_the_body_is_cut() {
        let swaps = Swaps(vec![(b"real-real-1".to_vec(), b"stand-in".to_vec())]);
        let body = b"real-real-real-1, real-real-1 real";
        for size in 1..=body.len() {
            let mut held = Vec::new();
            let mut shown: Vec<u8> = body
                .chunks(size)
                .flat_map(|c| swaps.undo_in_chunk(&mut held, c))
                .collect();
            shown.extend(held);
            assert_eq!(shown.as_bstr(), "real-stand-in, stand-in real", "{size}");
        }
    }

    #[test]
    fn an_event_that_cannot_start_a_secret_is_not_held_back() {
        let swaps = Swaps(vec![(b"real-real-1".to_vec(), b"stand-in".to_vec())]);
        assert_eq!(
            swaps.undo_in_chunk(&mut Vec::new(), b"data: real\n\n"),
            "data: real\n\n"
        );
    }
}
