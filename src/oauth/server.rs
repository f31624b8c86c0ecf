//! An authorisation server's endpoints (RFC 8414, and OpenID Connect Discovery).

use anyhow::{Context as _, bail, ensure};
use bytes::Bytes;
use cordon_text::printable;
use hyper::Request;
use hyper::header::{ACCEPT, CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::tokens::answer;
use crate::{Client, Fetch, secure_url};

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

    /// Has the server make a client for Cordon (RFC 7591).
    pub fn register(self, fetch: Fetch, redirect_uri: &str) -> anyhow::Result<Client> {
        let endpoint = self.registration_endpoint.as_deref();
        let endpoint = endpoint.context("the server registers no clients: give a client id")?;
        let body = json!({
            "client_name": "Cordon", "application_type": "native", "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"], "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        });
        let request = Request::post(secure_url(endpoint)?.as_str())
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/json");
        let made: Value = answer(&fetch(request.body(body.to_string().into())?)?)?;
        let text = |name: &str| made[name].as_str().map(str::to_owned);
        Ok(Client {
            server: self,
            id: text("client_id").context("the server gave no client id")?,
            secret: text("client_secret"),
        })
    }
}
