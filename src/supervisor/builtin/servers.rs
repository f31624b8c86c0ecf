//! The MCP servers that the settings and `.mcp.json` declare, and which of them may start.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context as _, anyhow, bail, ensure};
use cordon_hooks::http::{covers, is_plain};
use cordon_policy::{Layer, Origin, Rule};
use cordon_protocol::agent::{self, Transport, plain_name};
use cordon_settings::document::{self, Syntax};
use cordon_settings::{self as settings, Node, Setting};
use cordon_text::printable;
use hyper::{HeaderMap, Uri};
use serde::Deserialize;
use serde_json::Value;

use super::endpoint::header;
use crate::Context;
use crate::agent::Agent;

pub struct Server {
    pub name: String,
    /// How to reach it, or what forbids that.
    pub reach: Result<Reach, Refusal>,
}

pub struct Refusal {
    pub rule: Rule,
    pub why: String,
}

/// It may hold secrets, and so does not implement `Debug`.
pub enum Reach {
    Stdio {
        argv: Vec<String>,
        env: BTreeMap<String, String>,
    },
    Http {
        url: Uri,
        headers: HeaderMap,
    },
}

struct Declaration {
    written: Value,
    origin: Origin,
    /// It stands in `.mcp.json`, which `cordon trust` does not cover.
    needs_enabling: bool,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Written {
    r#type: Option<String>,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
}

/// Of two with one name, the higher layer's stands whole. `managed-mcp.json` excludes all others.
pub fn declared(context: &Context, agent: &Agent) -> anyhow::Result<Vec<Server>> {
    let mut all = Vec::new();
    if let Some((path, bytes)) = settings::managed_servers()? {
        all = read_file(&path, &bytes, Layer::Managed)?;
    } else {
        for path in [&context.workspace.root, &context.cwd].map(|dir| dir.join(".mcp.json")) {
            if let Some(bytes) = settings::read_if_present(&path)? {
                all.extend(read_file(&path, &bytes, Layer::Project)?);
            }
        }
        all.extend(
            context
                .settings
                .merged
                .list("mcpServers")
                .filter_map(|setting| {
                    let declaration = Declaration {
                        written: setting.node.to_json(),
                        origin: setting.rule().origin,
                        needs_enabling: false,
                    };
                    Some((setting.member.clone()?, declaration))
                }),
        );
    }
    let judge = |(name, declaration): (String, Declaration)| {
        (
            declaration.origin.layer,
            declaration.needs_enabling,
            Server {
                reach: declaration.judge(&name, context, agent),
                name,
            },
        )
    };
    let mut judged: Vec<_> = all.into_iter().map(judge).collect();
    // A repository's server that is not enabled does not put the user's own out of use.
    judged.sort_by_key(|(layer, needs_enabling, server)| {
        (!needs_enabling || server.reach.is_ok(), *layer)
    });
    let by_name: BTreeMap<_, _> = judged
        .into_iter()
        .map(|(.., server)| (plain_name(&server.name), server))
        .collect();
    Ok(by_name.into_values().collect())
}

fn read_file(
    path: &Path,
    bytes: &[u8],
    layer: Layer,
) -> anyhow::Result<Vec<(String, Declaration)>> {
    let root = document::parse(bytes, Syntax::Json);
    let root = root.map_err(|(at, why)| {
        anyhow!(printable(format!(
            "{}:{}:{}: {why}",
            path.display(),
            at.line,
            at.column
        )))
    })?;
    let servers = root.get("mcpServers").filter(|servers| servers.is_table());
    ensure!(
        servers.is_some() || root.members().is_empty(),
        "{}: the servers belong in a table named \"mcpServers\"",
        printable(path)
    );
    let declare = |member: &document::Member| {
        let origin = Origin {
            layer,
            file: path.to_string_lossy().into_owned(),
            line: Some(member.at.line),
        };
        (
            member.name.clone(),
            Declaration {
                written: member.node.to_json(),
                origin,
                needs_enabling: layer == Layer::Project,
            },
        )
    };
    Ok(servers
        .map_or(&[][..], Node::members)
        .iter()
        .map(declare)
        .collect())
}

impl Declaration {
    fn judge(&self, name: &str, context: &Context, agent: &Agent) -> Result<Reach, Refusal> {
        let merged = &context.settings.merged;
        let own = |why: String| Refusal {
            rule: Rule {
                key: "mcpServers".to_owned(),
                text: name.to_owned(),
                origin: self.origin.clone(),
            },
            why,
        };
        let by = |setting: &Setting, why: &str| Refusal {
            rule: setting.rule(),
            why: format!("{} {why}", setting.key.name),
        };
        if self.needs_enabling {
            let naming = |key| merged.list(key).find(|setting| setting.text() == name);
            if let Some(setting) = naming("disabledMcpjsonServers") {
                return Err(by(setting, "names it"));
            }
            if naming("enabledMcpjsonServers")
                .or(merged.switched_on("enableAllProjectMcpServers"))
                .is_none()
            {
                return Err(own(
                    "it is the project's: to use it, name it in enabledMcpjsonServers".to_owned(),
                ));
            }
        }
        let reach = self
            .read(context, agent)
            .map_err(|error| own(format!("{error:#}")))?;
        if let Some(setting) = merged
            .list("deniedMcpServers")
            .find(|setting| reach.is_named_by(name, &setting.node))
        {
            return Err(by(setting, "names it"));
        }
        let entries: Vec<_> = merged
            .list("allowedMcpServers")
            .flat_map(|list| list.node.items())
            .collect();
        // Anybody can give a server any name, so where the list has commands or URLs, those decide.
        let exact: Vec<_> = entries
            .iter()
            .copied()
            .filter(|entry| entry.get(reach.member()).is_some())
            .collect();
        let is_allowed = if exact.is_empty() { entries } else { exact }
            .iter()
            .any(|entry| reach.is_named_by(name, entry));
        match merged.value("allowedMcpServers") {
            Some(list) if !is_allowed => Err(by(list, "does not have it")),
            _ => Ok(reach),
        }
    }

    fn read(&self, context: &Context, agent: &Agent) -> anyhow::Result<Reach> {
        let rules = &context.policy.env;
        let commands = rules.apply(&context.env);
        // A project can name only what its commands would see anyway.
        let is_projects = matches!(self.origin.layer, Layer::Project | Layer::Local);
        let variable = |name: &str| {
            let seen = commands.get(std::ffi::OsStr::new(name)).cloned();
            let value = seen.or_else(|| {
                context
                    .variable(name)
                    .cloned()
                    .filter(|_| !is_projects && rules.written_drop(name).is_none())
            })?;
            let is_masked = crate::commands::masked(context).any(|masked| masked == name);
            value
                .into_string()
                .ok()
                .filter(|value| !is_masked && !agent.withholds(name.as_ref(), value.as_ref()))
        };
        let expand = |text: &String| expand(text, variable);
        let written = Written::deserialize(&self.written)?;
        match (written.r#type.as_deref(), &written.command, &written.url) {
            (None | Some("stdio"), Some(command), _) => Ok(Reach::Stdio {
                argv: [command]
                    .into_iter()
                    .chain(&written.args)
                    .map(expand)
                    .collect::<Result<_, _>>()?,
                env: written
                    .env
                    .iter()
                    .map(|(name, value)| Ok((name.clone(), expand(value)?)))
                    .collect::<anyhow::Result<_>>()?,
            }),
            (None | Some("http" | "streamable-http"), _, Some(url)) => {
                let url = expand(url)?.trim().parse().ok().filter(is_plain);
                let header = |(name, value): (&String, _)| {
                    header(name, &expand(value)?)
                        .with_context(|| format!("its header \"{name}\" cannot be sent"))
                };
                Ok(Reach::Http {
                    url: url.context("its url must be http:// or https://, with no login and no . or .. in its path")?,
                    headers: written.headers.iter().map(header).collect::<Result<_, _>>()?,
                })
            }
            (None | Some("stdio" | "http"), ..) => {
                bail!("it needs a \"command\", or the type \"http\" and a \"url\"")
            }
            (Some(other), ..) => {
                bail!("the type \"{other}\" is not supported: use \"stdio\" or \"http\"")
            }
        }
    }
}

impl Reach {
    /// The member by which a list's entry names this kind of server exactly.
    fn member(&self) -> &'static str {
        match self {
            Self::Stdio { .. } => "serverCommand",
            Self::Http { .. } => "serverUrl",
        }
    }

    fn is_named_by(&self, name: &str, entry: &Node) -> bool {
        match (self, entry.get(self.member())) {
            (Self::Stdio { argv, .. }, Some(words)) => words
                .items()
                .iter()
                .map(Node::text)
                .eq(argv.iter().map(|word| Some(word.as_str()))),
            (Self::Http { url, .. }, Some(pattern)) => {
                pattern.text().is_some_and(|pattern| covers(pattern, url))
            }
            (_, None) => entry
                .get("serverName")
                .unwrap_or(entry)
                .text()
                .is_some_and(|listed| plain_name(listed) == plain_name(name)),
        }
    }
}

impl Server {
    pub fn for_the_loop(&self) -> agent::Server {
        let transport = self.reach.as_ref().ok().map(|reach| match reach {
            Reach::Stdio { .. } => Transport::Stdio,
            Reach::Http { .. } => Transport::Http,
        });
        agent::Server {
            name: self.name.clone(),
            transport,
        }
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
