//! What `cordon auth login` has stored for an address, and the administrator's pin on it.

use std::io;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use bytes::Bytes;
use cordon_audit::Log;
use cordon_gateway::{self as gateway, Rules};
use cordon_oauth::{Client, Refused, Store, Tokens};
use cordon_policy::tools::host_and_port;
use cordon_policy::{Layer, Rule};
use cordon_settings::Setting;
use cordon_settings::keys::models::{CLIENT_ID, ISSUER};
use cordon_text::printable;
use hyper::{Request, Response};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Address;
use super::operator::texts;
use crate::Context;
use crate::keys::opened;

const ORGANISATION: &str = "forceLoginOrgUUID";
const METHOD: &str = "forceLoginMethod";
const AGAIN: &str = "run `cordon auth login`";
const REQUEST_TIME: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stored {
    Key(String),
    Oidc { client: Box<Client>, tokens: Tokens },
}

/// The place in the store for one address. What is stored there is sent nowhere else.
pub struct Login {
    store: Store,
    name: String,
}

pub(super) fn name(origin: &str) -> String {
    format!("model {origin}")
}

impl Login {
    pub fn new(context: &Context, address: &Address) -> Self {
        Self {
            store: Store::new(&context.state_dir),
            name: name(&address.origin()),
        }
    }

    pub fn stored(&self) -> anyhow::Result<Option<Stored>> {
        self.store.get(&self.name)
    }

    pub fn save(&self, context: &Context, stored: &Stored) -> anyhow::Result<()> {
        self.check(context, Some(stored))?;
        let _turn = self.store.lock(&self.name)?;
        self.store.put(&self.name, stored)
    }

    /// Whether there was one.
    pub fn remove(&self) -> anyhow::Result<bool> {
        let _turn = self.store.lock(&self.name)?;
        self.store.remove(&self.name)
    }

    /// Whether the administrator accepts nothing but a login. A key does not say whose it is.
    pub fn is_required(&self, context: &Context) -> anyhow::Result<bool> {
        let merged = &context.settings.merged;
        let mut methods = merged.written(METHOD).filter(is_managed);
        if let Some(method) = methods.find(|it| it.text() != "gateway") {
            let why =
                "the built-in agent cannot sign in that way: use `cordon supervise -- claude`";
            bail!(method.error(&method.node, why));
        }
        let Some(pin) = pins(context).next() else {
            return Ok(false);
        };
        // Otherwise the user could name a server that vouches for anything.
        if merged.value(ISSUER).filter(is_managed).is_none() {
            let why = format!(
                "the built-in agent can keep this only if the managed layer sets {ISSUER} too: use `cordon supervise -- claude`"
            );
            bail!(pin.error(&pin.node, why));
        }
        Ok(true)
    }

    /// Fails unless `stored` is what the administrator accepts.
    pub fn check(&self, context: &Context, stored: Option<&Stored>) -> anyhow::Result<()> {
        if !self.is_required(context)? {
            return Ok(());
        }
        let merged = &context.settings.merged;
        for pin in pins(context) {
            let refuse = |why: &str| pin.error(&pin.node, format!("{why}: {AGAIN}"));
            let Some(Stored::Oidc { client, tokens }) = stored else {
                bail!(refuse("only your company's login is accepted, and no key"));
            };
            let is = |key, value: &str| {
                let wanted = merged.value(key).filter(is_managed);
                let plain = |text: &str| text.trim().trim_end_matches('/').to_lowercase();
                wanted.is_none_or(|wanted| plain(wanted.text()) == plain(value))
            };
            ensure!(
                is(ISSUER, &client.server.issuer) && is(CLIENT_ID, &client.id),
                refuse("the login is not from your company's server")
            );
            if pin.key.name == ORGANISATION {
                let (own, pinned) = (organisations(context, &tokens.claims()?), texts(pin));
                let is_pinned = |own: &String| pinned.iter().any(|it| it.eq_ignore_ascii_case(own));
                let shown = printable(own.join(", "));
                ensure!(
                    own.iter().any(is_pinned),
                    refuse(&format!(
                        "this login's organisation, \"{shown}\", is not allowed"
                    ))
                );
            }
        }
        Ok(())
    }

    /// Tokens that are good now.
    pub(super) fn tokens(
        &self,
        context: &Context,
        log: &Log,
        must_renew: bool,
    ) -> anyhow::Result<Tokens> {
        let _turn = self.store.lock(&self.name)?;
        let mut stored = self.stored()?;
        if let Some(Stored::Oidc { client, tokens }) = &mut stored
            && (must_renew || !tokens.is_fresh())
        {
            let can_renew = tokens.refresh_token.is_some();
            let renewed = client.refresh(&|request| fetch(context, log, request), tokens, &[]);
            *tokens = renewed.map_err(|error| match !can_renew || error.is::<Refused>() {
                true => anyhow::anyhow!("the login has ended ({error}): {AGAIN}"),
                false => error.context("cannot renew the login"),
            })?;
            // The old refresh token may be spent, so the new one is kept whatever the check says.
            self.store.put(&self.name, &stored)?;
        }
        self.check(context, stored.as_ref())?;
        match stored {
            Some(Stored::Oidc { tokens, .. }) => Ok(tokens),
            _ => bail!("you have signed out: {AGAIN}"),
        }
    }
}

/// The organisations that an ID token's `claims` name.
pub fn organisations(context: &Context, claims: &Value) -> Vec<String> {
    let name = context
        .settings
        .merged
        .value("cordon.login.organizationClaim");
    let claim = &claims[name.map_or("org_id", Setting::text)];
    let values = claim.as_array().into_iter().flatten().chain([claim]);
    values.filter_map(Value::as_str).map(Into::into).collect()
}

/// One request to a server that gives tokens. Like the model's endpoint it needs no allow rule,
/// and a deny or a lock holds against it. No sandbox gains a way there.
pub fn fetch(
    context: &Context,
    log: &Log,
    request: Request<Bytes>,
) -> io::Result<Response<Vec<u8>>> {
    let network = host_and_port(&request.uri().to_string())
        .context("the login's server has no valid host")
        .and_then(|(host, port)| {
            let rule = Rule::built_in("the model's login server", &host.authority(port));
            opened(context, &(host, port, rule), "the login's server")
        });
    let network = network.map_err(|why| io::Error::new(io::ErrorKind::PermissionDenied, why))?;
    let rules = Rules::new(&network, &context.env);
    gateway::fetch(rules, log, request, cordon_oauth::LARGEST, REQUEST_TIME)
}

/// Those of every managed file hold.
fn pins(context: &Context) -> impl Iterator<Item = &Setting> {
    let keys = [ORGANISATION, METHOD].into_iter();
    let written = keys.flat_map(|key| context.settings.merged.written(key));
    written.filter(is_managed)
}

fn is_managed(setting: &&Setting) -> bool {
    setting.layer() == Layer::Managed
}
