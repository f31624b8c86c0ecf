//! Reads one server's entry, in Claude Code's format.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use cordon_hooks::http::is_plain;
use cordon_policy::{Decision, Layer};
use cordon_protocol::mcp::{Access, Transport};
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Uri};
use serde::Deserialize;
use serde_json::Value;

use super::{Declaration, Source};
use crate::Context;
use crate::agent::{Agent, operators};

const START_TIME: Duration = Duration::from_secs(30);
const CALL_TIME: Duration = Duration::from_secs(600);
/// Members that change nothing here.
const HARMLESS: [&str; 4] = ["name", "description", "alwaysLoad", "disableAutoBackground"];

/// It may hold secrets, and so does not implement `Debug`.
pub struct Entry {
    pub reach: Reach,
    /// The tools that are asked about or denied, by the server's own names.
    pub tools: Vec<(String, Decision)>,
    /// The members that Cordon does not follow.
    pub unfollowed: Vec<String>,
    start_time: Duration,
    call_time: Duration,
}

pub enum Reach {
    Stdio {
        argv: Vec<String>,
        env: BTreeMap<String, String>,
    },
    Remote(Box<Remote>),
    /// It lives in the client's own process.
    Sdk,
}

pub struct Remote {
    pub transport: Transport,
    /// A WebSocket's has the scheme of the request that opens it.
    pub url: Uri,
    pub headers: HeaderMap,
    pub oauth: OAuth,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OAuth {
    pub client_id: Option<String>,
    pub callback_port: Option<u16>,
    /// Parted by spaces.
    pub scopes: Option<String>,
    /// The company's identity provider signs the user in.
    pub xaa: bool,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a table")]
struct Written {
    r#type: Option<String>,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    oauth: OAuth,
    xaa: bool,
    /// Of a call, in milliseconds.
    timeout: Option<u64>,
    tools: Vec<Value>,
    disabled: bool,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

/// Fails if `written` is no entry, whatever its variables are. Gives what would not be followed.
pub fn check(written: &Value) -> anyhow::Result<Vec<String>> {
    let mut written = written.clone();
    if written["url"].as_str().is_some_and(|it| it.contains("${")) {
        written["url"] = "https://example.com/".into();
    }
    Ok(Entry::read(&written, |_| Some(String::new()))?.unfollowed)
}

/// The URL of `written`, if it is a remote server's, with the variables of `env`.
pub(super) fn url_of(written: &Value, env: &cordon_policy::Environment) -> Option<Uri> {
    let bare = serde_json::json!({"url": written["url"]});
    match Entry::read(&bare, |name| {
        Some(env.get(OsStr::new(name))?.to_str()?.to_owned())
    })
    .ok()?
    .reach
    {
        Reach::Remote(remote) => Some(remote.url),
        _ => None,
    }
}

impl Entry {
    pub(super) fn of(
        declaration: &Declaration,
        context: &Context,
        agent: &Agent,
    ) -> anyhow::Result<Self> {
        let rules = &context.policy.env;
        let commands = rules.apply(&context.env);
        // A project can name only what its commands would see anyway.
        let is_projects = declaration.source != Source::Saved
            && matches!(declaration.origin.layer, Layer::Project | Layer::Local);
        let variable = |name: &str| {
            let seen = commands.get(OsStr::new(name)).cloned();
            let value = seen.or_else(|| {
                let is_reachable = !is_projects && rules.written_drop(name).is_none();
                context.variable(name).cloned().filter(|_| is_reachable)
            })?;
            let is_masked = crate::commands::masked(context).any(|masked| masked == name);
            let value = value.into_string().ok();
            value.filter(|value| !is_masked && !agent.withholds(name.as_ref(), value.as_ref()))
        };
        let mut entry = Self::read(&declaration.written, variable)?;
        let chosen = |name| time(operators(context, name)?.to_str()?.trim().parse().ok());
        entry.start_time = chosen("MCP_TIMEOUT").unwrap_or(START_TIME);
        entry.call_time = time(declaration.written["timeout"].as_u64())
            .or_else(|| chosen("MCP_TOOL_TIMEOUT"))
            .unwrap_or(CALL_TIME);
        Ok(entry)
    }

    fn read(written: &Value, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        let written = Written::deserialize(written)?;
        ensure!(!written.disabled, "its entry says that it is disabled");
        let oauth = written.oauth.rest.keys().map(|it| format!("oauth.{it}"));
        let mut unfollowed: Vec<_> = written.rest.keys().cloned().chain(oauth).collect();
        unfollowed.retain(|name| !HARMLESS.contains(&name.as_str()));
        let tools = written.tools.iter().map(tool_rule);
        Ok(Self {
            tools: tools
                .filter_map(Result::transpose)
                .collect::<Result<_, _>>()?,
            unfollowed,
            start_time: START_TIME,
            call_time: time(written.timeout).unwrap_or(CALL_TIME),
            reach: written.reach(|text| expand(text, &variable))?,
        })
    }

    pub(super) fn access(&self) -> Access {
        Access {
            transport: match &self.reach {
                Reach::Stdio { .. } => Transport::Stdio,
                Reach::Remote(remote) => remote.transport,
                Reach::Sdk => Transport::Sdk,
            },
            start_time: self.start_time,
            call_time: self.call_time,
        }
    }
}

/// Less than a second was meant in seconds, or is a slip.
fn time(milliseconds: Option<u64>) -> Option<Duration> {
    let milliseconds = milliseconds.filter(|&milliseconds| milliseconds >= 1000)?;
    Some(Duration::from_millis(milliseconds.min(u32::MAX.into())))
}

/// An entry cannot allow its own tools.
fn tool_rule(tool: &Value) -> anyhow::Result<Option<(String, Decision)>> {
    let decide = |member: &str| match tool[member].as_str() {
        None | Some("always_allow" | "allow") => Decision::Allow,
        Some("always_ask" | "ask") => Decision::Ask,
        Some(_) => Decision::Deny,
    };
    if tool == "*" {
        return Ok(None);
    }
    let name = tool["name"].as_str();
    let name = name.context("each of its \"tools\" must have a name and a permission_policy")?;
    let decision = decide("permission_policy").max(decide("org_max_permission"));
    Ok((decision != Decision::Allow).then(|| (name.to_owned(), decision)))
}

impl Written {
    fn reach(self, expand: impl Fn(&String) -> anyhow::Result<String>) -> anyhow::Result<Reach> {
        let kind = self.r#type.as_deref().map(str::to_ascii_lowercase);
        let transport = match (kind.as_deref(), &self.command) {
            (None | Some("stdio"), Some(command)) => {
                let argv = [command].into_iter().chain(&self.args).map(&expand);
                let env = self.env.iter();
                let env = env.map(|(name, value)| Ok((name.clone(), expand(value)?)));
                return Ok(Reach::Stdio {
                    argv: argv.collect::<Result<_, _>>()?,
                    env: env.collect::<anyhow::Result<_>>()?,
                });
            }
            (Some("sdk"), _) => return Ok(Reach::Sdk),
            (Some("stdio"), None) => bail!("it needs a \"command\""),
            (None, None) => Transport::HttpOrSse,
            (Some("http" | "streamable-http"), _) => Transport::Http,
            (Some("sse"), _) => Transport::Sse,
            (Some("ws"), _) => Transport::WebSocket,
            (Some(other), _) => {
                bail!("the type \"{other}\" is not supported: use stdio, http, sse or ws")
            }
        };
        let url = self.url.context("it needs a \"command\" or a \"url\"")?;
        let url = expand(&url)?;
        let (transport, url) = match url.trim().split_at_checked(2) {
            Some((start, rest)) if start.eq_ignore_ascii_case("ws") => {
                let is_meant = matches!(transport, Transport::HttpOrSse | Transport::WebSocket);
                ensure!(is_meant, "a ws:// or wss:// url needs the type \"ws\"");
                (Transport::WebSocket, format!("http{rest}"))
            }
            _ => (transport, url.trim().to_owned()),
        };
        let url = url.parse().ok().filter(is_plain).context(
            "its url must be http(s):// or ws(s)://, with no login and no . or .. in its path",
        )?;
        let header = |(name, value): (&String, &String)| {
            let value = HeaderValue::try_from(expand(value)?.trim()).ok();
            let header = HeaderName::try_from(name.trim()).ok().zip(value);
            header.with_context(|| format!("its header \"{name}\" cannot be sent"))
        };
        Ok(Reach::Remote(Box::new(Remote {
            transport,
            url,
            headers: self.headers.iter().map(header).collect::<Result<_, _>>()?,
            oauth: OAuth {
                xaa: self.xaa || self.oauth.xaa,
                ..self.oauth
            },
        })))
    }
}

/// Replaces `${NAME}` and `${NAME:-default}`.
fn expand(text: &str, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<String> {
    let mut pieces = text.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (inside, rest) = piece.split_once('}').context("a ${ is not closed")?;
        let value = match inside.split_once(":-") {
            Some((name, default)) => variable(name)
                .filter(|value| !value.is_empty())
                .unwrap_or(default.to_owned()),
            None => variable(inside).with_context(|| {
                format!("the variable {inside} is not set, or is withheld (see --pass-env)")
            })?,
        };
        expanded.extend([&value, rest]);
    }
    Ok(expanded)
}
