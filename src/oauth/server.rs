//! An authorisation server's endpoints (RFC 8414, and OpenID Connect Discovery).

use anyhow::{bail, ensure};
use bytes::Bytes;
use cordon_text::printable;
use hyper::Request;
use hyper::header::ACCEPT;
use serde::{Deserialize, Serialize};

use crate::{Fetch, secure_url};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Server {
    pub issuer: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: String,
    pub device_authorization_endpoint: Option<String>,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

impl Server {
    /// Asks at each place where the two standards put the description of `issuer`.
    pub fn discover(fetch: Fetch, issuer: &str) -> anyhow::Result<Self> {
        let url = secure_url(issuer)?;
        let origin = url.origin().ascii_serialization();
        let path = url.path().trim_end_matches('/');
        let mut places = vec![
            format!("{origin}/.well-known/oauth-authorization-server{path}"),
            format!("{origin}/.well-known/openid-configuration{path}"),
            format!("{origin}{path}/.well-known/openid-configuration"),
        ];
        places.dedup();
        for place in &places {
            let request = Request::get(place).header(ACCEPT, "application/json");
            let response = fetch(request.body(Bytes::new())?)?;
            let server = serde_json::from_slice::<Self>(response.body()).ok();
            let server = server.filter(|server| !server.token_endpoint.is_empty());
            if let Some(server) = server.filter(|_| response.status().is_success()) {
                // Otherwise one server could pass itself off as another, and be sent its codes.
                ensure!(
                    secure_url(&server.issuer).is_ok_and(|named| {
                        named.as_str().trim_end_matches('/') == url.as_str().trim_end_matches('/')
                    }),
                    "{place} describes another issuer, \"{}\"",
                    printable(&server.issuer)
                );
                return Ok(server);
            }
        }
        bail!("{url} does not describe itself as an OAuth or OpenID Connect server")
    }
}
