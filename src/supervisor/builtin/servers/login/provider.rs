//! Cross-app access (SEP-990): one login at the company's identity provider serves every server
//! that is marked `xaa`.
//!
//! The provider trades the ID token for a grant that names one server (RFC 8693), and that server's
//! own issuer trades the grant for an access token (RFC 7523). No MCP server sees the ID token.

use std::path::Path;

use anyhow::Context as _;
use cordon_oauth::{Authorization, Client, Redirect, Refused, Server, Store, Tokens};
use serde::{Deserialize, Serialize};

use super::{Challenge, Grant, LOGIN_TIME, Login, Needed, Show};
use crate::Live;

const KEY: &str = "mcp identity provider";
const NOT_SET_UP: &str = "there is no identity provider: run `cordon mcp xaa setup`";
/// An ID token with fewer seconds left is renewed first.
const MARGIN: i64 = 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Provider {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    pub callback_port: Option<u16>,
    pub tokens: Option<Tokens>,
}

impl Provider {
    pub fn load(state_dir: &Path) -> anyhow::Result<Self> {
        Store::new(state_dir).get(KEY)?.context(NOT_SET_UP)
    }

    pub fn save(&self, state_dir: &Path) -> anyhow::Result<()> {
        Store::new(state_dir).put(KEY, self)
    }

    /// Says whether there was one.
    pub fn forget(state_dir: &Path) -> anyhow::Result<bool> {
        Store::new(state_dir).remove(KEY)
    }

    pub fn sign_in(live: &Live, show: Show) -> anyhow::Result<()> {
        let state_dir = &live.context().state_dir;
        let mut provider = Self::load(state_dir)?;
        let client = provider.client(live)?;
        let mut offered = client.server.scopes_supported.iter().flatten();
        let scope = match offered.any(|scope| scope == "offline_access") {
            true => "openid offline_access",
            false => "openid",
        };
        let redirect = Redirect::listen(provider.callback_port)?;
        let authorization = Authorization::begin(&client, redirect, scope, &[])?;
        show(&authorization.url);
        let tokens = authorization.finish(&|it| live.fetch_for_login(it), LOGIN_TIME)?;
        tokens.claims()?;
        provider.tokens = Some(tokens);
        provider.save(state_dir)
    }

    /// The ID token, unless its time is up.
    pub fn id_token(&self) -> Option<&str> {
        let tokens = self.tokens.as_ref()?;
        let end = tokens.claims().ok()?["exp"].as_f64()? as i64;
        let is_fresh = jiff::Timestamp::now().as_second() + MARGIN < end;
        tokens.id_token.as_deref().filter(|_| is_fresh)
    }

    fn client(&self, live: &Live) -> anyhow::Result<Client> {
        Ok(Client {
            server: Server::discover(&|it| live.fetch_for_login(it), &self.issuer)?,
            id: self.client_id.clone(),
            secret: self.client_secret.clone(),
        })
    }

    /// Its client and a fresh ID token, or else a [`Needed`].
    fn identity(live: &Live) -> anyhow::Result<(Client, String)> {
        let state_dir = &live.context().state_dir;
        let store = Store::new(state_dir);
        let _alone = store.lock(KEY)?;
        let mut provider: Self = store.get(KEY)?.ok_or(Needed(NOT_SET_UP.to_owned()))?;
        let needed =
            || Needed("the identity provider needs a login: run `cordon mcp xaa login`".into());
        let old = provider.tokens.clone().ok_or_else(needed)?;
        let client = provider.client(live)?;
        if provider.id_token().is_none() && old.refresh_token.is_some() {
            provider.tokens = match client.refresh(&|it| live.fetch_for_login(it), &old, &[]) {
                Err(error) if error.is::<Refused>() => None,
                tokens => Some(tokens?),
            };
            provider.save(state_dir)?;
        }
        Ok((client, provider.id_token().ok_or_else(needed)?.to_owned()))
    }
}

impl Login<'_> {
    /// Gives the new token.
    pub(super) fn sign_in_by_provider(&self, challenge: &Challenge) -> anyhow::Result<String> {
        let (provider, id_token) = Provider::identity(self.live)?;
        let authority = self.authority(challenge)?;
        let client = self.named_client(&authority.server)?;
        let client =
            client.context("an entry with xaa needs the oauth.clientId that its server knows")?;
        let scope = self.scope(challenge, &authority.scopes);
        let scoped = (!scope.is_empty()).then_some(("scope", scope.as_str()));
        let fetch = |request| self.live.fetch_for_login(request);

        let mut wanted = vec![
            (
                "requested_token_type",
                "urn:ietf:params:oauth:token-type:id-jag",
            ),
            ("audience", &authority.server.issuer),
            ("resource", &authority.resource),
        ];
        wanted.extend(scoped);
        let assertion = provider.exchange(&fetch, &id_token, "id_token", &wanted);
        let assertion =
            assertion.context("the identity provider gives no access to this server")?;

        let mut fields = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
            ("assertion", &assertion.access_token),
        ];
        fields.extend(scoped);
        let tokens = client.grant(&fetch, &fields);
        let tokens = tokens.context("the server does not take the identity provider's word")?;
        let token = tokens.access_token.clone();
        self.keep(Grant {
            client,
            resource: authority.resource,
            scope,
            tokens,
        })?;
        Ok(token)
    }
}
