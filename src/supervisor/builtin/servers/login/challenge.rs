//! What a server says when it wants a token, and the authorisation server that this leads to (RFC 9728).

use anyhow::{Context as _, ensure};
use bytes::Bytes;
use cordon_oauth::{Fetch, Server, secure_url};
use cordon_text::printable;
use hyper::Request;
use hyper::header::{ACCEPT, WWW_AUTHENTICATE};
use hyper::http::response::Parts;
use serde::{Deserialize, Serialize};
use url::Url;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Challenge {
    /// Where the server describes itself.
    pub metadata: Option<String>,
    pub scope: Option<String>,
    /// The token is good, but not for this.
    pub wants_more: bool,
}

/// Who gives tokens for a server, and for what.
pub struct Authority {
    pub server: Server,
    pub resource: String,
    pub scopes: Vec<String>,
}

#[derive(Deserialize)]
struct Metadata {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

impl Challenge {
    pub fn of(head: &Parts) -> Option<Self> {
        let headers = head.headers.get_all(WWW_AUTHENTICATE).iter();
        let headers: Vec<_> = headers.filter_map(|value| value.to_str().ok()).collect();
        let find = |name| headers.iter().find_map(|header| parameter(header, name));
        let wants_more = head.status == 403 && find("error")? == "insufficient_scope";
        (head.status == 401 || wants_more).then(|| Self {
            metadata: find("resource_metadata"),
            scope: find("scope"),
            wants_more,
        })
    }

    /// `url` is the MCP server's.
    pub fn authority(&self, fetch: Fetch, url: &Url) -> anyhow::Result<Authority> {
        let (origin, path) = (url.origin().ascii_serialization(), url.path());
        let usual = |path| format!("{origin}/.well-known/oauth-protected-resource{path}");
        let mut places = vec![usual(path.trim_end_matches('/')), usual("")];
        places.splice(..0, self.metadata.clone());
        places.dedup();
        for place in places {
            let request = Request::get(secure_url(&place)?.as_str());
            let response = fetch(
                request
                    .header(ACCEPT, "application/json")
                    .body(Bytes::new())?,
            )?;
            let metadata = serde_json::from_slice::<Metadata>(response.body()).ok();
            if let Some(metadata) = metadata.filter(|_| response.status().is_success()) {
                // Otherwise this server would be sent a token that is good at another.
                ensure!(
                    covers(&metadata.resource, url),
                    "the server asks for a token for another resource, {}",
                    printable(&metadata.resource)
                );
                let issuer = metadata.authorization_servers.first();
                let issuer = issuer.context("the server names no authorisation server")?;
                return Ok(Authority {
                    server: Server::discover(fetch, issuer)?,
                    resource: metadata.resource,
                    scopes: metadata.scopes_supported.unwrap_or_default(),
                });
            }
        }
        // Under the revision 2025-03-26 a server gives its own tokens, by default at these paths.
        let server = Server::discover(fetch, &origin).unwrap_or_else(|_| Server {
            authorization_endpoint: Some(format!("{origin}/authorize")),
            token_endpoint: format!("{origin}/token"),
            registration_endpoint: Some(format!("{origin}/register")),
            issuer: origin.clone(),
            ..Server::default()
        });
        Ok(Authority {
            server,
            resource: format!("{origin}{path}"),
            scopes: Vec::new(),
        })
    }
}

/// Whether `url` is `resource`, or lies beneath it.
fn covers(resource: &str, url: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == url.origin() && folder(url).starts_with(&folder(&resource))
    })
}

/// The value of `name` in a header such as `Bearer realm="a, b", scope=c`.
fn parameter(header: &str, name: &str) -> Option<String> {
    let mut rest = header;
    loop {
        let (before, after) = rest.split_once('=')?;
        let (quoted, mut value) = (after.trim_start().strip_prefix('"'), String::new());
        let mut letters = quoted.unwrap_or(after.trim_start()).chars();
        while let Some(letter) = letters.next() {
            match (letter, quoted) {
                ('"', Some(_)) | (',' | ' ', None) => break,
                ('\\', Some(_)) => value.extend(letters.next()),
                _ => value.push(letter),
            }
        }
        let word = before.trim_end().rsplit([' ', ',']).next()?;
        if word.eq_ignore_ascii_case(name) {
            return Some(value);
        }
        rest = letters.as_str();
    }
}
