//! The login in which the user agrees in a browser.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context as _;
use cordon_gateway::{self as gateway, Arrival};
use cordon_oauth::{Authorization, Redirect};
use cordon_protocol::mcp::Transport;
use hyper::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use hyper::{Method, Request};
use serde_json::json;

use super::{AGENT, Challenge, Grant, LOGIN_TIME, Login, REQUEST_TIME, Show};

impl Login<'_> {
    /// What the server says to a request with no token.
    pub(super) fn probe(&self) -> anyhow::Result<Option<Challenge>> {
        let (method, body) = match self.remote.transport {
            Transport::Sse | Transport::WebSocket => (Method::GET, String::new()),
            _ => {
                let ping = json!({"jsonrpc": "2.0", "id": 0, "method": "ping"});
                (Method::POST, ping.to_string())
            }
        };
        let mut request = Request::builder()
            .method(method)
            .uri(&self.remote.url)
            .header(ACCEPT, "application/json, text/event-stream")
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, AGENT)
            .body(body.into())?;
        request.headers_mut().extend(self.remote.headers.clone());
        let rules = Arc::clone(&self.live.commands.gateway().rules);
        let time_is_up = async { tokio::time::sleep(REQUEST_TIME).await };
        let mut challenge = None;
        gateway::stream(rules, &self.live.log, request, time_is_up, |arrival| {
            if let Arrival::Head(head) = arrival {
                challenge = Challenge::of(&head);
            }
            false
        })?;
        Ok(challenge)
    }

    /// The entry's scopes, or else all that the server has asked for, or else all that it offers.
    pub(super) fn scope(&self, challenge: &Challenge, offered: &[String]) -> String {
        if let Some(chosen) = &self.remote.oauth.scopes {
            return chosen.clone();
        }
        let stored = self.stored().unwrap_or_default();
        let asked = [
            stored.challenge.and_then(|it| it.scope),
            challenge.scope.clone(),
        ];
        let mut scopes: Vec<_> = asked.into_iter().flatten().collect();
        if scopes.is_empty() {
            scopes.extend_from_slice(offered);
        }
        scopes.extend(stored.grant.map(|grant| grant.scope));
        let words: BTreeSet<_> = scopes.iter().flat_map(|it| it.split_whitespace()).collect();
        Vec::from_iter(words).join(" ")
    }

    pub(super) fn sign_in_by_browser(
        &self,
        mut challenge: Challenge,
        show: Show,
    ) -> anyhow::Result<()> {
        // Some servers want a token only for a call.
        let earlier = || self.stored().ok()?.challenge?.metadata;
        challenge.metadata = challenge.metadata.or_else(earlier);
        let authority = self.authority(&challenge)?;
        let mut scope = self.scope(&challenge, &authority.scopes);
        let mut offered = authority.server.scopes_supported.iter().flatten();
        // This gets a refresh token. Alone, it would take the place of the server's usual scope.
        if offered.any(|it| it == "offline_access")
            && !scope.is_empty()
            && !scope.contains("offline_access")
            && self.remote.oauth.scopes.is_none()
        {
            scope += " offline_access";
        }
        let fetch = |request| self.live.fetch_for_login(request);
        let redirect = Redirect::listen(self.remote.oauth.callback_port)?;
        let client = match self.named_client(&authority.server)? {
            Some(client) => client,
            None => (authority.server.register(&fetch, &redirect.uri)).context(
                "cannot register Cordon as a client (see --client-id of `cordon mcp add`)",
            )?,
        };
        let resource = [("resource", authority.resource.as_str())];
        let authorization = Authorization::begin(&client, redirect, &scope, &resource)?;
        show(&authorization.url);
        let tokens = authorization.finish(&fetch, LOGIN_TIME)?;
        self.keep(Grant {
            client,
            resource: authority.resource,
            scope,
            tokens,
        })
    }
}
