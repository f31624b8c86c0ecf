//! Signs a user in by OAuth 2 or OpenID Connect, and keeps what that gives.
//!
//! The steps: [`Server::discover`] finds the endpoints, [`Authorization`] or [`DeviceCode`] has the
//! user agree, and the [`Client`] renews and exchanges the [`Tokens`], which wait in the [`Store`].
//!
//! It dials nothing itself: the caller's [`Fetch`] makes each request, so a policy decides each.
//! No type that holds a secret implements `Debug` or `Display`.

mod browser;
mod client;
mod device;
mod server;
mod store;
mod tokens;

use anyhow::{Context as _, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use cordon_text::printable;
use hyper::header::{ACCEPT, CONTENT_TYPE};
use hyper::{Request, Response};
use url::{Host, Url};

pub use browser::{Authorization, Redirect, open_browser};
pub use client::Client;
pub use device::DeviceCode;
pub use server::Server;
pub use store::Store;
pub use tokens::{Refused, Tokens};

/// Makes one request, and follows no redirect. It need read no more than [`LARGEST`] bytes.
pub type Fetch<'a> = &'a dyn Fn(Request<Bytes>) -> std::io::Result<Response<Vec<u8>>>;

/// The most that an answer may hold, in bytes.
pub const LARGEST: usize = 1 << 20;

/// `text` as a URL to which a secret may be sent: by HTTPS, or without leaving this machine.
pub fn secure_url(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text.trim());
    let url = url.with_context(|| format!("\"{}\" is not a URL", printable(text)))?;
    let is_local = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    ensure!(
        url.scheme() == "https" || url.scheme() == "http" && is_local,
        "{} must be an https:// URL",
        printable(url.as_str())
    );
    Ok(url)
}

/// A POST of `fields` as a form, which asks for JSON.
pub fn form(url: &str, fields: &[(&str, &str)]) -> anyhow::Result<Request<Bytes>> {
    let mut body = url::form_urlencoded::Serializer::new(String::new());
    let request = Request::post(secure_url(url)?.as_str())
        .header(ACCEPT, "application/json")
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
    Ok(request.body(body.extend_pairs(fields).finish().into())?)
}

/// 256 bits, as text that is safe in a URL.
fn random() -> String {
    let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    URL_SAFE_NO_PAD.encode(random.expect("the system gives random numbers").expose())
}

/// In seconds since 1970.
fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}
