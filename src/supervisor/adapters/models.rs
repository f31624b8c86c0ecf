//! Finds the endpoints and keys that the user has set up for the agent. A project has no say.

use anyhow::{Context as _, bail};
use cordon_policy::Layer;
use cordon_text::printable;
use serde_json::Value;

use super::description::{Description, Kind, Model};
use super::state::UserFile;
use crate::agent::{Agent, operators};
use crate::context::Context;
use crate::keys::Server;

struct Sources<'a> {
    files: &'a [UserFile<'a>],
    context: &'a Context,
    /// The adapter is the user's, and so cannot give out what an administrator withholds.
    is_users: bool,
}

struct Found {
    value: String,
    /// The variable of the user's environment that it came from.
    variable: Option<String>,
}

impl Sources<'_> {
    /// `config:PATH` or `login:PATH`, in each file of that kind. `name` fills in `{name}`.
    fn members(&self, source: &str, name: &str) -> Vec<&Value> {
        let (kind, path) = match source.split_once(':') {
            Some(("config", path)) => (Kind::Config, path),
            Some(("login", path)) => (Kind::Login, path),
            _ => return Vec::new(),
        };
        let parts = || {
            path.split('.')
                .map(|part| if part == "{name}" { name } else { part })
        };
        let files = self.files.iter().filter(|it| it.file.kind == kind);
        let members =
            files.filter_map(|it| parts().try_fold(&it.value, |table, part| table.get(part)));
        members.collect()
    }

    fn variable(&self, name: &str) -> Vec<Found> {
        let drop = self.context.policy.env.written_drop(name);
        if self.is_users && drop.is_some_and(|rule| rule.origin.layer == Layer::Managed) {
            return Vec::new();
        }
        let set = operators(self.context, name).and_then(|value| value.into_string().ok());
        let set = set.map(|value| Found {
            value,
            variable: Some(name.to_owned()),
        });
        let files = self
            .files
            .iter()
            .filter(|it| it.file.kind == Kind::Variables);
        let in_files = files.filter_map(|it| it.value[name].as_str());
        let in_files = in_files.map(|value| Found {
            value: value.to_owned(),
            variable: None,
        });
        set.into_iter().chain(in_files).collect()
    }

    /// What the user has at any of `sources`.
    fn find(&self, sources: &[String], name: &str) -> Vec<Found> {
        let mut found = Vec::new();
        for source in sources {
            let named = source.strip_prefix('$');
            if let Some(variable) = named.filter(|it| !it.contains(':')) {
                found.extend(self.variable(variable));
            }
            let members = self.members(named.unwrap_or(source), name).into_iter();
            for text in members.filter_map(Value::as_str) {
                match named.map(|_| text).or(reference(text)) {
                    Some(variable) => found.extend(self.variable(variable)),
                    None => found.push(Found {
                        value: text.to_owned(),
                        variable: None,
                    }),
                }
            }
        }
        found.retain(|it| !it.value.trim().is_empty());
        found
    }
}

/// The variable that a value such as `${NAME}` or `{env:NAME}` stands for.
fn reference(text: &str) -> Option<&str> {
    let braced = text.strip_prefix("{env:").or(text.strip_prefix("${"));
    braced
        .and_then(|it| it.strip_suffix('}'))
        .or(text.strip_prefix('$'))
}

/// Opens each endpoint for which the user has a URL, a key or a login. It fails if the policy
/// forbids them all.
pub fn prepare(
    agent: &mut Agent,
    description: &Description,
    is_users: bool,
    files: &[UserFile],
    context: &Context,
) -> anyhow::Result<()> {
    let sources = Sources {
        files,
        context,
        is_users,
    };
    let mut refusals = Vec::new();
    for model in &description.models {
        let tables = model.each.iter().flat_map(|each| sources.members(each, ""));
        let members = tables
            .filter_map(Value::as_object)
            .flat_map(|table| table.keys());
        let alone = model.each.is_none().then_some("");
        for name in members.map(String::as_str).chain(alone) {
            open(agent, model, name, &sources, false, &mut refusals)?;
        }
    }
    if agent.endpoints.is_empty() && refusals.is_empty() && !description.models.is_empty() {
        let title = &description.title;
        agent.notices.push(format!(
            "found no key or login for {title}: set one up outside Cordon, since a login made here ends with the session"
        ));
        for model in description.models.iter().filter(|it| it.fallback) {
            open(agent, model, "", &sources, true, &mut refusals)?;
        }
    }
    if let Some(first) = refusals.first().filter(|_| agent.endpoints.is_empty()) {
        bail!("{first}");
    }
    agent.notices.extend(refusals);
    Ok(())
}

fn open(
    agent: &mut Agent,
    model: &Model,
    name: &str,
    sources: &Sources,
    is_wanted: bool,
    refusals: &mut Vec<String>,
) -> anyhow::Result<()> {
    let context = sources.context;
    let [urls, keys, tokens] =
        [&model.url, &model.keys, &model.login].map(|it| sources.find(it, name));
    tokens
        .iter()
        .for_each(|token| agent.note_secret(token.value.as_ref()));
    // A URL that only moves a login's endpoint is no sign that the user has one.
    let has_url = !urls.is_empty() && (model.login.is_empty() || !model.keys.is_empty());
    if !is_wanted && !has_url && keys.is_empty() && tokens.is_empty() {
        return Ok(());
    }
    let usual = model
        .url
        .iter()
        .filter(|it| it.contains("://") && urls.is_empty());
    let all = Vec::from_iter(urls.iter().map(|it| &it.value).chain(usual));
    keys.iter()
        .for_each(|key| agent.note_secret(key.value.trim().as_ref()));
    if all.is_empty() {
        return Ok(());
    }
    let mut servers = Vec::new();
    for url in all {
        // The text is left out, since a URL may hold a password.
        let server = Server::at(url).with_context(|| {
            let places = printable(model.url.join(" or ").replace("{name}", name));
            format!("the model endpoint must be a URL with a host, and is set by {places}")
        })?;
        match agent.open_endpoint(context, &server) {
            Ok(()) => servers.push(server),
            Err(refusal) => refusals.push(refusal.to_string()),
        }
    }
    for domain in model.domains.iter().filter(|_| !servers.is_empty()) {
        let server = Server::at(&format!("https://{domain}"));
        let server = server.with_context(|| format!("\"{}\" is no host", printable(domain)))?;
        refusals.extend(
            agent
                .open_endpoint(context, &server)
                .err()
                .map(|it| it.to_string()),
        );
    }
    for Found { value, variable } in urls {
        agent
            .variables
            .extend(variable.map(|name| (name.into(), value.into())));
    }
    for Found { value, variable } in keys {
        let shown = match model.real_key && !servers.is_empty() {
            true => value,
            false => agent.hold_key(context, &value, &servers),
        };
        agent
            .variables
            .extend(variable.map(|name| (name.into(), shown.into())));
    }
    Ok(())
}
