//! Requests to the token endpoint.

use anyhow::{Context as _, ensure};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use hyper::Request;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::form_urlencoded::byte_serialize;

use crate::tokens::{MARGIN, answer};
use crate::{Fetch, Server, Tokens, form, now, secure_url};

#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub server: Server,
    pub id: String,
    pub secret: Option<String>,
}

impl Server {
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

impl Client {
    /// Asks for tokens by any grant. `fields` has the `grant_type`.
    pub fn grant(&self, fetch: Fetch, fields: &[(&str, &str)]) -> anyhow::Result<Tokens> {
        Tokens::read(&fetch(self.post(&self.server.token_endpoint, fields)?)?)
    }

    /// What the server does not replace is kept.
    pub fn refresh(
        &self,
        fetch: Fetch,
        old: &Tokens,
        extra: &[(&str, &str)],
    ) -> anyhow::Result<Tokens> {
        let token = old.refresh_token.as_deref();
        let token = token.context("the login has expired")?;
        let fields = [("grant_type", "refresh_token"), ("refresh_token", token)];
        let new = self.grant(fetch, &[&fields, extra].concat())?;
        self.check_identity(&new, None)?;
        Ok(Tokens {
            refresh_token: new.refresh_token.or_else(|| old.refresh_token.clone()),
            id_token: new.id_token.or_else(|| old.id_token.clone()),
            scope: new.scope.or_else(|| old.scope.clone()),
            ..new
        })
    }

    /// Trades `token` for another (RFC 8693). `kind` is the last word of its type, such as
    /// `id_token`. `extra` says what is wanted: `requested_token_type`, `audience`, `resource`.
    pub fn exchange(
        &self,
        fetch: Fetch,
        token: &str,
        kind: &str,
        extra: &[(&str, &str)],
    ) -> anyhow::Result<Tokens> {
        let kind = format!("urn:ietf:params:oauth:token-type:{kind}");
        let grant = "urn:ietf:params:oauth:grant-type:token-exchange";
        let fields = [
            ("grant_type", grant),
            ("subject_token", token),
            ("subject_token_type", &kind),
        ];
        self.grant(fetch, &[&fields, extra].concat())
    }

    /// Has the server forget the login, if it offers that (RFC 7009).
    pub fn revoke(&self, fetch: Fetch, tokens: &Tokens) -> anyhow::Result<()> {
        let Some(endpoint) = &self.server.revocation_endpoint else {
            return Ok(());
        };
        let token = tokens.refresh_token.as_ref();
        let token = token.unwrap_or(&tokens.access_token);
        let status = fetch(self.post(endpoint, &[("token", token)])?)?.status();
        ensure!(status.is_success(), "the server answers {status}");
        Ok(())
    }

    /// An ID token, if there is one, must be this server's, for this client and this login.
    pub(crate) fn check_identity(&self, new: &Tokens, nonce: Option<&str>) -> anyhow::Result<()> {
        if new.id_token.is_none() {
            return Ok(());
        }
        let claims = new.claims()?;
        let audience = &claims["aud"];
        let audiences = audience.as_array();
        let audiences = audiences.map_or(std::slice::from_ref(audience), Vec::as_slice);
        let is_current = |end: f64| end > (now() - MARGIN) as f64;
        ensure!(
            claims["iss"] == self.server.issuer,
            "the ID token is from another issuer"
        );
        ensure!(
            audiences.iter().any(|audience| *audience == self.id),
            "the ID token is for another client"
        );
        ensure!(
            claims["exp"].as_f64().is_some_and(is_current),
            "the ID token has expired: check this machine's clock"
        );
        ensure!(
            nonce.is_none_or(|nonce| claims["nonce"] == nonce),
            "the ID token is for another login"
        );
        Ok(())
    }

    /// A form, with the client's proof in the way that the server takes it.
    pub(crate) fn post(
        &self,
        url: &str,
        fields: &[(&str, &str)],
    ) -> anyhow::Result<Request<Bytes>> {
        let methods = self.server.token_endpoint_auth_methods_supported.as_ref();
        let takes_basic =
            methods.is_none_or(|all| all.iter().any(|it| it == "client_secret_basic"));
        let Some(secret) = self.secret.as_ref().filter(|_| takes_basic) else {
            let mut fields = [fields, &[("client_id", &self.id)]].concat();
            fields.extend(self.secret.as_deref().map(|it| ("client_secret", it)));
            return form(url, &fields);
        };
        let pair = [&self.id, secret].map(|it| String::from_iter(byte_serialize(it.as_bytes())));
        let proof = format!("Basic {}", STANDARD.encode(pair.join(":")));
        let mut request = form(url, fields)?;
        request.headers_mut().insert(AUTHORIZATION, proof.parse()?);
        Ok(request)
    }
}
