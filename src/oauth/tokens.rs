//! What a token endpoint answers.

use anyhow::{Context as _, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use cordon_text::printable;
use hyper::Response;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::now;

/// A token is renewed this many seconds before its end, and two clocks may differ by as much.
pub(crate) const MARGIN: i64 = 60;

#[derive(Clone, Serialize, Deserialize)]
pub struct Tokens {
    /// After a token exchange, the token that was asked for, whatever its type.
    pub access_token: String,
    pub refresh_token: Option<String>,
    pub id_token: Option<String>,
    pub scope: Option<String>,
    /// In seconds since 1970.
    pub expires_at: Option<i64>,
}

/// The server has said no, in OAuth's own terms. Trying again will not help.
#[derive(Debug, thiserror::Error)]
#[error("the server refuses: {}", printable(format!("{code} {description}").trim_end()))]
pub struct Refused {
    /// Such as `invalid_grant`.
    pub code: String,
    pub description: String,
}

impl Tokens {
    /// The error is a [`Refused`] if the server has said no.
    pub fn read(response: &Response<Vec<u8>>) -> anyhow::Result<Self> {
        let json = answer(response)?;
        let text = |name: &str| Some(json[name].as_str()?.to_owned()).filter(|it| !it.is_empty());
        // Some servers write the number as a string.
        let seconds = json["expires_in"].as_i64();
        let seconds = seconds.or_else(|| text("expires_in")?.parse().ok());
        Ok(Self {
            access_token: text("access_token").context("the server gave no token")?,
            refresh_token: text("refresh_token"),
            id_token: text("id_token"),
            scope: text("scope"),
            expires_at: seconds.map(|seconds| now().saturating_add(seconds)),
        })
    }

    pub fn is_fresh(&self) -> bool {
        self.expires_at.is_none_or(|end| now() + MARGIN < end)
    }

    /// What the ID token says. Its signature is not checked: it came from the token endpoint
    /// itself, over TLS (OpenID Connect Core, 3.1.3.7).
    pub fn claims(&self) -> anyhow::Result<Value> {
        let token = self.id_token.as_ref();
        let token = token.context("the server gave no ID token")?;
        let payload = token.split('.').nth(1);
        let payload = payload.and_then(|payload| URL_SAFE_NO_PAD.decode(payload).ok());
        let claims = payload.and_then(|payload| serde_json::from_slice(&payload).ok());
        claims.context("the ID token cannot be read")
    }
}

/// The JSON of a successful answer.
pub(crate) fn answer(response: &Response<Vec<u8>>) -> anyhow::Result<Value> {
    let status = response.status();
    let json: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let text = |name: &str| {
        let text = json[name].as_str().unwrap_or_default();
        text[..text.floor_char_boundary(400)].to_owned()
    };
    if json["error"].is_string() && !status.is_server_error() && status != 429 {
        let (code, description) = (text("error"), text("error_description"));
        return Err(Refused { code, description }.into());
    }
    ensure!(status.is_success(), "the server answers {status}");
    ensure!(json.is_object(), "the server's answer is not JSON");
    Ok(json)
}
