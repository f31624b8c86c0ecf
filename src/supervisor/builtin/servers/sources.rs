//! Finds the servers that the files, the settings and the flags declare.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context as _, anyhow, ensure};
use cordon_policy::{Layer, Origin, Rule};
use cordon_protocol::mcp::Scope;
use cordon_settings::document::{self, Syntax};
use cordon_settings::{self as settings, Node, Places};
use cordon_text::printable;
use serde_json::Value;

use super::saved::{Project, Saved};
use super::{Declaration, Source};
use crate::Context;

/// What the command line says about servers.
#[derive(Clone, Default)]
pub struct Choice {
    /// Files, or inline JSON.
    pub configs: Vec<OsString>,
    /// Only those, the client's and the administrator's count.
    pub is_strict: bool,
    /// The only ones of `user`, `project` and `local` that count.
    pub sources: Option<Vec<String>>,
}

#[derive(Default)]
pub struct Found {
    pub declarations: Vec<Declaration>,
    pub exclusive: Option<Rule>,
    /// The user's choices for this workspace.
    pub project: Project,
    pub notices: Vec<String>,
}

impl Choice {
    fn reads(&self, scope: Scope) -> bool {
        let is_listed = |listed: &Vec<String>| listed.iter().any(|name| name == scope.name());
        scope >= Scope::Flag || !self.is_strict && self.sources.as_ref().is_none_or(is_listed)
    }
}

pub fn find(context: &Context, places: &Places, choice: &Choice) -> anyhow::Result<Found> {
    let mut found = Found::default();
    let managed = settings::managed_servers()?;
    let (root, cwd) = (&context.workspace.root, &context.cwd);
    for dir in [root].into_iter().chain((cwd != root).then_some(cwd)) {
        let path = dir.join(".mcp.json");
        match choice.reads(Scope::Project).then(|| read_file(&path)) {
            None => {}
            Some(Err(error)) if managed.is_some() => found.notices.push(format!("{error:#}")),
            Some(declarations) => found.declarations.extend(declarations?),
        }
    }
    if choice.reads(Scope::User) || choice.reads(Scope::Local) || choice.reads(Scope::Project) {
        let global = crate::claude::global_file(places);
        let mut theirs = Saved::of_claude_code(&global);
        // Only what the user has seen in `cordon mcp approve` is approved.
        let projects = theirs.iter_mut().flat_map(|it| it.projects.values_mut());
        projects.for_each(|project| project.approved.clear());
        found.add_saved(theirs, &global.to_string_lossy(), context);
        found.add_saved(Saved::load(&context.state_dir), "cordon mcp add", context);
    }
    let merged = &context.settings.merged;
    for setting in merged
        .list("mcpServers")
        .chain(merged.list("managedMcpServers"))
    {
        found.declarations.push(Declaration {
            name: setting.member.clone().unwrap_or_default(),
            written: setting.node.to_json(),
            scope: match setting.layer() {
                Layer::Default | Layer::User => Scope::User,
                Layer::Project => Scope::Project,
                Layer::Local => Scope::Local,
                Layer::Flag => Scope::Flag,
                Layer::Managed => Scope::Managed,
            },
            origin: setting.rule().origin,
            source: Source::Settings,
        });
    }
    for config in &choice.configs {
        found.declarations.extend(read_flag(config, cwd)?);
    }
    if let Some((path, bytes)) = managed {
        let origin = whole(Layer::Managed, &path.to_string_lossy());
        let declarations = read(&bytes, Scope::Managed, Source::ManagedFile, &origin)?;
        found.declarations.extend(declarations);
        found.exclusive = Some(Rule {
            key: "mcpServers".to_owned(),
            text: "managed-mcp.json".to_owned(),
            origin,
        });
    }
    found.declarations.retain(|it| choice.reads(it.scope));
    Ok(found)
}

impl Found {
    fn add_saved(&mut self, saved: anyhow::Result<Saved>, file: &str, context: &Context) {
        let mut saved = saved.unwrap_or_else(|error| {
            let notice = format!("{error:#}, so its MCP servers are left out");
            self.notices.push(notice);
            Saved::default()
        });
        let mut add = |servers, scope, layer| {
            let all = declare(
                &Value::Object(servers),
                scope,
                Source::Saved,
                &whole(layer, file),
            );
            self.declarations.extend(all);
        };
        add(std::mem::take(&mut saved.servers), Scope::User, Layer::User);
        for dir in [&context.workspace.root, &context.cwd] {
            let project = std::mem::take(saved.project(dir));
            add(project.servers, Scope::Local, Layer::Local);
            self.project.approved.extend(project.approved);
            self.project.rejected.extend(project.rejected);
            self.project.disabled.extend(project.disabled);
        }
    }
}

/// The servers of a project's `.mcp.json`, which need not exist.
pub fn read_file(path: &Path) -> anyhow::Result<Vec<Declaration>> {
    let bytes = settings::read_if_present(path)?.unwrap_or_default();
    let origin = whole(Layer::Project, &path.to_string_lossy());
    read(&bytes, Scope::Project, Source::ProjectFile, &origin)
}

fn read_flag(config: &OsString, cwd: &Path) -> anyhow::Result<Vec<Declaration>> {
    let text = config.as_encoded_bytes();
    let (file, bytes) = match text.trim_ascii_start().starts_with(b"{") {
        true => ("--mcp-config".to_owned(), text.to_owned()),
        false => {
            // It may be a pipe, which keeps secrets off the command line and the disk.
            let (path, limit) = (cwd.join(config), settings::MAX_SIZE);
            let file = std::fs::File::open(&path);
            let bytes = file.and_then(|file| cordon_files::read_limited(file, limit));
            let cannot = || format!("--mcp-config: cannot read {}", printable(&path));
            (
                path.to_string_lossy().into_owned(),
                bytes.with_context(cannot)?,
            )
        }
    };
    let mut all = read(
        &bytes,
        Scope::Flag,
        Source::Flag,
        &whole(Layer::Flag, &file),
    )?;
    // The client names all of these again whenever it changes one.
    for declaration in all.iter_mut().filter(|it| it.written["type"] == "sdk") {
        (declaration.scope, declaration.source) = (Scope::Client, Source::Client);
    }
    Ok(all)
}

pub(super) fn parse(file: &str, bytes: &[u8]) -> anyhow::Result<Node> {
    document::parse(bytes, Syntax::Json).map_err(|(at, why)| {
        anyhow!(printable(format!(
            "{file}:{}:{}: {why}",
            at.line, at.column
        )))
    })
}

fn read(
    bytes: &[u8],
    scope: Scope,
    source: Source,
    file: &Origin,
) -> anyhow::Result<Vec<Declaration>> {
    let root = parse(&file.file, bytes)?;
    let servers = root.get("mcpServers").filter(|servers| servers.is_table());
    ensure!(
        servers.is_some() || root.members().is_empty(),
        "{}: the servers belong in a table named \"mcpServers\"",
        printable(&file.file)
    );
    let declare = |member: &document::Member| Declaration {
        name: member.name.clone(),
        written: member.node.to_json(),
        scope,
        origin: Origin {
            line: Some(member.at.line),
            ..file.clone()
        },
        source,
    };
    let members = servers.map_or(&[][..], Node::members);
    Ok(members.iter().map(declare).collect())
}

/// `servers` are entries by name.
pub(super) fn declare(
    servers: &Value,
    scope: Scope,
    source: Source,
    origin: &Origin,
) -> Vec<Declaration> {
    let declare = |(name, written): (&String, &Value)| Declaration {
        name: name.clone(),
        written: written.clone(),
        scope,
        origin: origin.clone(),
        source,
    };
    servers
        .as_object()
        .into_iter()
        .flatten()
        .map(declare)
        .collect()
}

pub(super) fn whole(layer: Layer, file: &str) -> Origin {
    Origin {
        layer,
        file: file.to_owned(),
        line: None,
    }
}
