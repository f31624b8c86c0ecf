//! A remote server's OAuth tokens: got by `cordon mcp login`, and renewed during a session.
//!
//! `challenge` finds who gives them, `browser` has the user agree, and `provider` gets them from
//! the company's identity provider with no question. All requests are under the network rules.

mod browser;
mod challenge;
mod provider;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use cordon_gateway as gateway;
use cordon_oauth::{Client, Refused, Store, Tokens, secure_url};
use cordon_text::printable;
use hyper::header::{AUTHORIZATION, HeaderValue, USER_AGENT};
use hyper::{Request, Response, Uri};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Remote, Server};
use crate::Live;
pub(super) use challenge::Challenge;
pub use provider::Provider;

pub(super) const AGENT: HeaderValue =
    HeaderValue::from_static(concat!("cordon/", env!("CARGO_PKG_VERSION")));
const REQUEST_TIME: Duration = Duration::from_secs(30);
/// How long the user may take in the browser.
const LOGIN_TIME: Duration = Duration::from_secs(300);

/// Shows the user a login page.
pub type Show<'a> = &'a dyn Fn(&str);

pub struct Login<'a> {
    live: &'a Live,
    server: &'a Server,
    remote: &'a Remote,
    store: Store,
    /// A token serves only the name and the URL that it was got for.
    key: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    grant: Option<Grant>,
    /// What the server has asked for since, and what the next login must therefore cover.
    challenge: Option<Challenge>,
}

#[derive(Serialize, Deserialize)]
struct Grant {
    client: Client,
    resource: String,
    /// What was asked for.
    scope: String,
    tokens: Tokens,
}

/// The user must sign in. It says how.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Needed(String);

/// The name in the store of the secret of the client that the entry `written` names.
pub fn client_secret_key(written: &Value) -> String {
    let (id, url) = (&written["oauth"]["clientId"], &written["url"]);
    format!("mcp client secret {id} {url}")
}

fn login_key(name: &str, url: &Uri) -> String {
    format!("mcp login {} {url}", Value::from(name))
}

/// Removes the login and the client's secret of the entry `written`, and tells no server.
pub fn forget(
    store: &Store,
    name: &str,
    written: &Value,
    env: &cordon_policy::Environment,
) -> anyhow::Result<()> {
    store.remove(&client_secret_key(written))?;
    if let Some(url) = super::entry::url_of(written, env) {
        let key = login_key(name, &url);
        let _alone = store.lock(&key)?;
        store.remove(&key)?;
    }
    Ok(())
}

impl Live {
    fn fetch_for_login(&self, mut request: Request<Bytes>) -> io::Result<Response<Vec<u8>>> {
        request.headers_mut().entry(USER_AGENT).or_insert(AGENT);
        let rules = Arc::clone(&self.commands.gateway().rules);
        gateway::fetch(
            rules,
            &self.log,
            request,
            cordon_oauth::LARGEST,
            REQUEST_TIME,
        )
    }
}

impl<'a> Login<'a> {
    pub fn new(live: &'a Live, server: &'a Server) -> anyhow::Result<Self> {
        let remote = server.remote()?;
        Ok(Self {
            live,
            server,
            remote,
            store: Store::new(&live.context().state_dir),
            key: login_key(server.name(), &remote.url),
        })
    }

    fn stored(&self) -> anyhow::Result<Stored> {
        Ok(self.store.get(&self.key)?.unwrap_or_default())
    }

    /// The token to send, if there is one. It is renewed if its time is up.
    pub(super) fn token(&self) -> anyhow::Result<Option<String>> {
        if self.remote.headers.contains_key(AUTHORIZATION) {
            return Ok(None);
        }
        let Some(Grant { tokens, .. }) = self.stored()?.grant else {
            return Ok(None);
        };
        // If this fails, the server is the judge of the old one.
        let renewed = (!tokens.is_fresh()).then(|| self.refresh(Some(&tokens.access_token)));
        let renewed = renewed.and_then(|renewed| renewed.ok()?);
        Ok(renewed.or(Some(tokens.access_token)))
    }

    /// A token in the place of `refused`, if one can be had without the user. Else a [`Needed`].
    pub(super) fn renew(
        &self,
        refused: Option<&str>,
        challenge: Challenge,
    ) -> anyhow::Result<String> {
        if let Some(token) = self.refresh(refused.filter(|_| !challenge.wants_more))? {
            return Ok(token);
        }
        match self.remote.oauth.xaa {
            true => self.sign_in_by_provider(&challenge),
            false => Err(self.give_up(challenge)),
        }
    }

    /// Gives nothing if only a new login would help.
    fn refresh(&self, old: Option<&str>) -> anyhow::Result<Option<String>> {
        let Some(old) = old else { return Ok(None) };
        let _alone = self.store.lock(&self.key)?;
        let mut stored = self.stored()?;
        let Some(grant) = &mut stored.grant else {
            return Ok(None);
        };
        // Another session may have been first.
        if grant.tokens.access_token != old {
            return Ok(Some(grant.tokens.access_token.clone()));
        }
        if grant.tokens.refresh_token.is_none() {
            return Ok(None);
        }
        let fetch = |request| self.live.fetch_for_login(request);
        let resource = [("resource", grant.resource.as_str())];
        let token = match grant.client.refresh(&fetch, &grant.tokens, &resource) {
            Ok(tokens) => {
                grant.tokens = tokens;
                Some(grant.tokens.access_token.clone())
            }
            Err(error) if error.is::<Refused>() => {
                grant.tokens.refresh_token = None;
                None
            }
            Err(error) => return Err(error.context("cannot renew the login")),
        };
        self.store.put(&self.key, &stored).map(|()| token)
    }

    /// Keeps `challenge` for the next login, and gives the [`Needed`] that asks for one.
    pub(super) fn give_up(&self, challenge: Challenge) -> anyhow::Error {
        let why = match challenge.wants_more {
            true => "the login does not cover this",
            false => "the server needs a login",
        };
        let keep = || {
            let _alone = self.store.lock(&self.key)?;
            let challenge = Some(challenge);
            self.store.put(
                &self.key,
                &Stored {
                    challenge,
                    ..self.stored()?
                },
            )
        };
        let name = printable(self.server.name());
        let needed = || Needed(format!("{why}: run `cordon mcp login {name}`")).into();
        keep().err().unwrap_or_else(needed)
    }

    /// Signs the user in. `secret` is that of the entry's client, if the user has just given it.
    pub fn sign_in(&self, secret: Option<String>, show: Show) -> anyhow::Result<()> {
        ensure!(
            !self.remote.headers.contains_key(AUTHORIZATION),
            "its entry has an Authorization header, which takes the place of a login"
        );
        if let Some(secret) = secret {
            let key = client_secret_key(&self.server.declaration.written);
            self.store.put(&key, &secret)?;
        }
        let challenge = self.probe()?.unwrap_or_default();
        if !self.remote.oauth.xaa {
            return self.sign_in_by_browser(challenge, show);
        }
        match self.sign_in_by_provider(&challenge) {
            Err(error) if error.is::<Needed>() => {
                Provider::sign_in(self.live, show)?;
                self.sign_in_by_provider(&challenge).map(drop)
            }
            result => result.map(drop),
        }
    }

    /// Forgets the login, and says whether there was one. `warn` hears if the server was not told.
    pub fn sign_out(&self, warn: impl FnOnce(anyhow::Error)) -> anyhow::Result<bool> {
        let _alone = self.store.lock(&self.key)?;
        let grant = self.stored().unwrap_or_default().grant;
        self.store.remove(&self.key)?;
        let fetch = |request| self.live.fetch_for_login(request);
        let revoked = grant.map(|grant| grant.client.revoke(&fetch, &grant.tokens));
        Ok(revoked
            .map(|revoked| revoked.unwrap_or_else(warn))
            .is_some())
    }

    fn authority(&self, challenge: &Challenge) -> anyhow::Result<challenge::Authority> {
        let mut url = self.remote.url.to_string();
        // A query may hold a key, and an error would show it.
        url.truncate(url.find('?').unwrap_or(url.len()));
        challenge.authority(&|it| self.live.fetch_for_login(it), &secure_url(&url)?)
    }

    /// The client that the entry names. Its secret goes to one issuer only.
    fn named_client(&self, server: &cordon_oauth::Server) -> anyhow::Result<Option<Client>> {
        let Some(id) = &self.remote.oauth.client_id else {
            return Ok(None);
        };
        let before = self.stored().unwrap_or_default().grant;
        ensure!(
            before.is_none_or(|it| it.client.id != *id || it.client.server.issuer == server.issuer),
            "the server now names another issuer, {}: if your client is known there, run `cordon mcp logout` first",
            printable(&server.issuer)
        );
        let key = client_secret_key(&self.server.declaration.written);
        Ok(Some(Client {
            server: server.clone(),
            id: id.clone(),
            secret: self.store.get(&key)?,
        }))
    }

    fn keep(&self, grant: Grant) -> anyhow::Result<()> {
        let _alone = self.store.lock(&self.key)?;
        let (grant, challenge) = (Some(grant), None);
        self.store.put(&self.key, &Stored { grant, challenge })
    }
}
