//! The built-in agent's MCP servers: which there are, and which of them may be used.
//!
//! `sources` finds each [`Declaration`], `entry` reads what it says, and `judge` holds it against
//! approvals, locks and lists. `saved` is what `cordon mcp` has stored. The loop is told a server's
//! name and transport. Its command, address and secrets stay here: `remote` makes the loop's
//! requests, with the token that `login` keeps.

mod client;
mod entry;
mod judge;
pub mod login;
pub(super) mod remote;
pub mod saved;
mod sources;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, bail};
use cordon_audit::{Event, Kind, Log};
use cordon_policy::tools::{Subject, ToolRule, Tools};
use cordon_policy::{Decision, Layer, Origin, Rule};
use cordon_protocol::mcp::{self, Scope, plain_name};
use cordon_text::printable;
use serde_json::Value;
use url::Url;

use super::lock;
use crate::Live;
use crate::commands::{Handle, Launch};
pub use entry::{Entry, Reach, Remote, check};
pub use sources::{Choice, read_file};

/// The key of the rules that an entry's `tools` make.
const TOOL_RULES: &str = "mcpServers.tools";

#[derive(Default)]
pub struct Servers(Mutex<State>);

#[derive(Default)]
struct State {
    /// Also those that another of the same name stands in for.
    all: Vec<Arc<Server>>,
    /// `managed-mcp.json`, which excludes all others.
    exclusive: Option<Rule>,
    is_strict: bool,
    /// For the user, who has not been told yet.
    notices: Vec<String>,
}

/// One server, as some source has it. It may hold secrets, and so does not implement `Debug`.
pub struct Declaration {
    pub name: String,
    pub written: Value,
    pub scope: Scope,
    pub origin: Origin,
    pub source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// A settings layer, whose locks and trust have been applied.
    Settings,
    /// `.mcp.json`, which `cordon trust` does not cover.
    ProjectFile,
    ManagedFile,
    /// `cordon mcp add`, or `claude mcp add`.
    Saved,
    Plugin,
    Flag,
    /// The program that drives the session.
    Client,
}

pub struct Server {
    pub declaration: Declaration,
    /// How to reach it, or what forbids that.
    pub entry: Result<Entry, Refusal>,
    id: u64,
    process: Mutex<Option<Handle>>,
    /// The address and the first bytes of its latest stream of events.
    opening: Mutex<Option<(Url, Vec<u8>)>>,
}

pub struct Refusal {
    pub rule: Rule,
    pub why: String,
}

impl Servers {
    /// Of two with one name, that of the higher scope stands whole, and then the later.
    pub fn all(&self) -> Vec<Arc<Server>> {
        let mut all = lock(&self.0).all.clone();
        // A repository's server that is not approved does not put the user's own out of use.
        all.sort_by_key(|server| {
            let Declaration { source, scope, .. } = server.declaration;
            (source != Source::ProjectFile || server.entry.is_ok(), scope)
        });
        let named = |server: Arc<Server>| (plain_name(server.name()), server);
        BTreeMap::from_iter(all.into_iter().map(named))
            .into_values()
            .collect()
    }

    pub fn find(&self, name: &str) -> anyhow::Result<Arc<Server>> {
        let found = self.all().into_iter().find(|server| server.name() == name);
        found.with_context(|| format!("there is no MCP server named {}", printable(name)))
    }

    pub fn for_the_loop(&self) -> Vec<mcp::Server> {
        self.all().iter().map(|it| it.for_the_loop()).collect()
    }

    /// What has been left out since this was last called, fit for a terminal.
    pub fn take_notices(&self) -> Vec<String> {
        let notices = std::mem::take(&mut lock(&self.0).notices);
        notices.iter().map(printable).collect()
    }

    /// Adds the ask and deny rules that the entries have for their tools.
    pub(super) fn restrict(&self, tools: &mut Tools) {
        tools.rules.retain(|it| it.rule.key != TOOL_RULES);
        for server in self.all() {
            for (tool, decision) in server.entry.iter().flat_map(|entry| &entry.tools) {
                let tool = mcp::full_name(server.name(), tool);
                tools.rules.push(ToolRule {
                    decision: *decision,
                    subject: Subject::Any,
                    rule: server.declaration.rule(TOOL_RULES, &tool),
                    tool,
                });
            }
        }
    }
}

impl Live {
    pub fn servers(&self) -> anyhow::Result<&Servers> {
        let built_in = self.built_in().context("this session has no MCP servers")?;
        Ok(&built_in.servers)
    }

    /// Reads every source but plugins. Call it once, before the loop starts.
    pub fn load_servers(&self, choice: &Choice) -> anyhow::Result<()> {
        let found = sources::find(&self.context(), &self.layers.places, choice)?;
        *lock(&self.servers()?.0) = State {
            all: Vec::new(),
            exclusive: found.exclusive,
            is_strict: choice.is_strict,
            notices: found.notices,
        };
        self.declare(found.declarations, &found.project)
    }

    /// `servers` are a plugin's entries by name, from `file`. `layer` is the one that enabled it.
    pub fn add_plugin_servers(
        &self,
        plugin: &str,
        layer: Layer,
        file: &Path,
        servers: &Value,
    ) -> anyhow::Result<()> {
        if lock(&self.servers()?.0).is_strict {
            return Ok(());
        }
        let origin = sources::whole(layer, &file.to_string_lossy());
        let mut all = sources::declare(servers, Scope::Plugin, Source::Plugin, &origin);
        for declaration in &mut all {
            declaration.name = format!("plugin:{plugin}:{}", declaration.name);
        }
        self.declare(all, &saved::Project::default())
    }

    fn declare(&self, all: Vec<Declaration>, project: &saved::Project) -> anyhow::Result<()> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let (servers, context) = (self.servers()?, self.context());
        let agent = self.agent.as_ref().context("the session has no agent")?;
        let mut state = lock(&servers.0);
        for declaration in all {
            let entry = judge::judge(
                &declaration,
                state.exclusive.as_ref(),
                project,
                &context,
                agent,
            );
            let (name, origin) = (&declaration.name, &declaration.origin);
            match &entry {
                Ok(entry) => state.notices.extend(entry.unfollowed.iter().map(|member| {
                    format!("{origin}: \"{member}\" of the MCP server {name} is not supported, and is passed over")
                })),
                Err(refusal @ Refusal { rule, why }) => {
                    let notice = format!("{}: the MCP server {name} is left out: {why}", rule.origin);
                    state.notices.push(notice);
                    refusal.log(name, &self.log);
                }
            }
            state.all.push(Arc::new(Server {
                declaration,
                entry,
                id: LAST_ID.fetch_add(1, Ordering::Relaxed),
                process: Mutex::default(),
                opening: Mutex::default(),
            }));
        }
        let is_empty = state.all.is_empty();
        drop((state, context));
        if !is_empty {
            // Holding this keeps a reload from coming in between.
            let _seen = lock(&self.seen);
            self.amend(|context| servers.restrict(&mut context.policy.tools));
        }
        Ok(())
    }
}

impl Refusal {
    fn log(&self, server: &str, log: &Log) {
        log.record(Event {
            operation: Some(format!("MCP server {server}")),
            detail: Some(self.why.clone()),
            ..Event::new(Kind::Permission, Decision::Deny, self.rule.clone())
        });
    }
}

impl Declaration {
    fn rule(&self, key: &str, text: &str) -> Rule {
        Rule {
            key: key.to_owned(),
            text: text.to_owned(),
            origin: self.origin.clone(),
        }
    }
}

impl Server {
    pub fn name(&self) -> &str {
        &self.declaration.name
    }

    fn remote(&self) -> anyhow::Result<&Remote> {
        let name = printable(self.name());
        match self.entry.as_ref().map(|entry| &entry.reach) {
            Ok(Reach::Remote(remote)) => Ok(remote),
            Ok(_) => bail!("the MCP server {name} has no URL"),
            Err(refusal) => bail!(
                "the MCP server {name} is left out: {}",
                printable(&refusal.why)
            ),
        }
    }

    /// Starts it in a sandbox of its own, in the place of any earlier process. Gives the command's id.
    pub fn start(&self, live: &Live, stdio: [OwnedFd; 3]) -> anyhow::Result<u64> {
        let Ok(Reach::Stdio { argv, env }) = self.entry.as_ref().map(|entry| &entry.reach) else {
            bail!("it is not a server that may be started");
        };
        self.stop();
        let context = live.context();
        let env = env.iter();
        let launch = Launch {
            leads_terminal: false,
            sees_held: false,
            detail: None,
            argv: argv.iter().map(Into::into).collect(),
            // Its arguments may hold a secret.
            label: format!("MCP server {}: {}", self.name(), argv[0]),
            cwd: context.cwd.clone(),
            env: env
                .map(|(name, value)| (name.into(), Some(value.into())))
                .collect(),
            stdio,
        };
        let running = live.start(&context, launch)?;
        *lock(&self.process) = Some(running.handle());
        Ok(running.id())
    }

    pub fn stop(&self) {
        lock(&self.process).take().iter().for_each(Handle::kill);
    }

    fn for_the_loop(&self) -> mcp::Server {
        let access = self.entry.as_ref().map(Entry::access);
        mcp::Server {
            name: self.name().to_owned(),
            id: self.id,
            scope: self.declaration.scope,
            access: access.map_err(|refusal| refusal.why.clone()),
        }
    }
}
