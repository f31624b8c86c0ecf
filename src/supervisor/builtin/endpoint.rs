//! The model's address and key. No type that holds the key implements `Debug` or `Display`.

use std::ffi::OsStr;

use anyhow::{Context as _, ensure};
use bytes::Bytes;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Uri};

use crate::Context;
use crate::agent::{ENDPOINT, Environment, USUAL_ENDPOINT, operators};

const KEY: &str = "ANTHROPIC_API_KEY";
const TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
const HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";

pub struct Endpoint {
    url: Uri,
    headers: HeaderMap,
}

/// Says how to set a key, if there is none.
pub fn require_key(context: &Context) -> anyhow::Result<()> {
    let is_set = |name| {
        operators(context, name).is_some_and(|key| !key.as_encoded_bytes().trim_ascii().is_empty())
    };
    ensure!(
        is_set(KEY) || is_set(TOKEN),
        "there is no API key: run `export {KEY}=…`, or set {TOKEN} and {ENDPOINT} for a gateway of your own"
    );
    Ok(())
}

impl Endpoint {
    /// Leaves nothing of the model's in `variables`.
    pub fn take_from(variables: &mut Environment) -> anyhow::Result<Self> {
        // A value that was read from a file often ends in a line break.
        let value = |name| {
            Some(
                variables
                    .get(OsStr::new(name))?
                    .to_string_lossy()
                    .trim()
                    .to_owned(),
            )
        };
        let base = value(ENDPOINT).unwrap_or(USUAL_ENDPOINT.to_owned());
        let url = format!("{}/v1/messages", base.trim_end_matches('/'))
            .parse::<Uri>()
            .ok();
        let url = url.filter(|url| {
            matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none()
        });
        let url =
            url.with_context(|| format!("{ENDPOINT} must be a URL, such as {USUAL_ENDPOINT}"))?;

        let mut headers = HeaderMap::new();
        headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
        headers.insert("content-type", HeaderValue::from_static("application/json"));
        let key = value(KEY).map(|key| (KEY, format!("x-api-key: {key}")));
        let token = value(TOKEN).map(|token| (TOKEN, format!("authorization: Bearer {token}")));
        let custom = value(HEADERS).unwrap_or_default();
        let custom = custom
            .lines()
            .filter(|line| !line.trim().is_empty())
            .map(|line| (HEADERS, line.to_owned()));
        for (variable, line) in key.into_iter().chain(token).chain(custom) {
            let header = line
                .split_once(':')
                .and_then(|(name, value)| header(name, value));
            let (name, value) = header.with_context(|| {
                format!("{variable} holds something that cannot be sent as a header")
            })?;
            headers.insert(name, value);
        }
        variables.retain(|name, _| !crate::agent::is_about_the_model(name));
        Ok(Self { url, headers })
    }

    pub fn request(&self, body: String) -> Request<Bytes> {
        post(self.url.clone(), self.headers.clone(), body)
    }
}

pub fn header(name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
}

pub fn post(url: Uri, headers: HeaderMap, body: String) -> Request<Bytes> {
    let mut request = Request::new(body.into());
    (
        *request.method_mut(),
        *request.uri_mut(),
        *request.headers_mut(),
    ) = (Method::POST, url, headers);
    request
}
