//! `cordon mcp add` and its kin, and `remove`.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context as _, anyhow, bail, ensure};
use clap::ValueEnum;
use cordon_oauth::Store;
use cordon_settings::document::{self, Syntax};
use cordon_settings::{MAX_SIZE, Places};
use cordon_supervisor::builtin::servers::saved::{Saved, hash};
use cordon_supervisor::builtin::servers::{check, login, read_file};
use cordon_text::printable;
use serde_json::{Map, Value, json};

use super::login::SECRET_VARIABLE;
use super::project_file;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Scope {
    /// Yours, in this workspace
    Local,
    /// Yours, everywhere
    User,
    /// Everybody's, in this workspace's .mcp.json
    Project,
}

#[derive(clap::Args)]
struct Destination {
    /// Whose server it is
    #[arg(long, short, default_value = "local")]
    scope: Scope,
    /// Keep the OAuth client's secret, which is in MCP_CLIENT_SECRET
    #[arg(long)]
    client_secret: bool,
}

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// The server's URL, or its command and arguments. Put -- before a command that has options
    #[arg(value_name = "COMMAND|URL", required = true)]
    target: Vec<String>,
    #[command(flatten)]
    destination: Destination,
    /// How to speak to it. A URL or a command says that well enough
    #[arg(long, short, value_parser = ["stdio", "http", "sse", "ws"])]
    transport: Option<String>,
    /// Set a variable for the command
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// Send a header with each request
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The OAuth client that the server's owner has made for you
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The loopback port to which that client's logins come back
    #[arg(long, value_name = "PORT")]
    callback_port: Option<u16>,
    /// Sign in by the identity provider of `cordon mcp xaa setup`
    #[arg(long, requires = "client_id")]
    xaa: bool,
}

#[derive(clap::Args)]
pub struct JsonArgs {
    name: String,
    /// Its entry, or - for standard input
    json: String,
    #[command(flatten)]
    destination: Destination,
}

#[derive(clap::Args)]
pub struct DesktopArgs {
    /// Whose servers they become
    #[arg(long, short, default_value = "local")]
    scope: Scope,
    /// Its claude_desktop_config.json, if that is not in the usual place
    #[arg(long)]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    name: String,
    /// Where to remove it, if it is in several places
    #[arg(long, short)]
    scope: Option<Scope>,
}

pub fn add(args: Args) -> anyhow::Result<()> {
    let pairs = |given: &[String], mark: char, form: &str| {
        let pair = |text: &String| {
            let (name, value) = text
                .split_once(mark)
                .with_context(|| format!("write {form}"))?;
            let value = if mark == ':' { value.trim() } else { value };
            Ok((name.trim().to_owned(), Value::from(value)))
        };
        given
            .iter()
            .map(pair)
            .collect::<anyhow::Result<Map<_, _>>>()
    };
    let (first, rest) = (&args.target[0], &args.target[1..]);
    let scheme = first.split_once("://").map(|it| it.0.to_ascii_lowercase());
    let is_remote = match args.transport.as_deref() {
        Some(transport) => transport != "stdio",
        None => matches!(scheme.as_deref(), Some("http" | "https" | "ws" | "wss")),
    };
    let mut oauth = json!({"clientId": args.client_id, "callbackPort": args.callback_port, "xaa": args.xaa.then_some(true)});
    prune(&mut oauth);
    let mut entry = if is_remote {
        ensure!(
            rest.is_empty() && args.env.is_empty(),
            "a URL takes no arguments and no --env: see --header"
        );
        let usual = match scheme.as_deref() {
            Some("ws" | "wss") => "ws",
            _ if first.trim_end_matches('/').ends_with("/sse") => "sse",
            _ => "http",
        };
        let headers = pairs(&args.header, ':', "--header \"NAME: VALUE\"")?;
        json!({"type": args.transport.as_deref().unwrap_or(usual), "url": first, "headers": headers, "oauth": oauth})
    } else {
        ensure!(
            args.header.is_empty() && oauth == json!({}),
            "headers and OAuth are for a URL: see --env"
        );
        json!({"type": "stdio", "command": first, "args": rest, "env": pairs(&args.env, '=', "--env NAME=VALUE")?})
    };
    prune(&mut entry);
    args.destination.put(&args.name, entry, &crate::places()?)
}

/// Takes out the members that say nothing.
fn prune(table: &mut Value) {
    if let Value::Object(members) = table {
        members.retain(|_, value| !value.is_null() && *value != json!({}));
    }
}

pub fn add_json(args: JsonArgs) -> anyhow::Result<()> {
    let bytes = match args.json.as_str() {
        "-" => {
            cordon_files::read_limited(io::stdin().as_fd().try_clone_to_owned()?.into(), MAX_SIZE)?
        }
        _ => args.json.into_bytes(),
    };
    let entry = document::parse(&bytes, Syntax::Json);
    let entry =
        entry.map_err(|(at, why)| anyhow!("line {}, column {}: {why}", at.line, at.column))?;
    args.destination
        .put(&args.name, entry.to_json(), &crate::places()?)
}

pub fn add_from_desktop(args: DesktopArgs) -> anyhow::Result<()> {
    let places = crate::places()?;
    let folder = match cfg!(target_os = "macos") {
        true => "Library/Application Support/Claude",
        false => ".config/Claude",
    };
    let usual = || places.home.join(folder).join("claude_desktop_config.json");
    let path = args.file.unwrap_or_else(usual);
    let shown = printable(&path);
    let bytes = cordon_files::read_regular(&path, MAX_SIZE);
    let bytes = bytes.with_context(|| format!("cannot read {shown} (see --file)"))?;
    let root = document::parse(&bytes, Syntax::Json);
    let root = root.map_err(|(at, why)| anyhow!("{shown}:{}:{}: {why}", at.line, at.column))?;
    let servers = root.get("mcpServers").map_or(&[][..], |it| it.members());
    ensure!(!servers.is_empty(), "{shown} has no MCP servers");
    let destination = Destination {
        scope: args.scope,
        client_secret: false,
    };
    for server in servers {
        if let Err(error) = destination.put(&server.name, server.node.to_json(), &places) {
            say!(
                "{} is left out: {}",
                printable(&server.name),
                printable(format!("{error:#}"))
            );
        }
    }
    Ok(())
}

impl Destination {
    fn put(&self, name: &str, entry: Value, places: &Places) -> anyhow::Result<()> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        ensure!(
            !name.is_empty() && name.chars().all(is_plain),
            "a server's name may have letters, digits, - and _"
        );
        for member in check(&entry).map_err(|error| anyhow!(printable(format!("{error:#}"))))? {
            say!(
                "\"{}\" is not supported, and will be passed over",
                printable(member)
            );
        }
        let secret = self
            .client_secret
            .then(|| super::login::secret(SECRET_VARIABLE))
            .transpose()?;
        ensure!(
            secret.is_none() || entry["oauth"]["clientId"].is_string(),
            "--client-secret needs a client id"
        );
        let (root, scope) = (&places.workspace.root, self.scope);
        Saved::update(&places.state_dir, |saved| {
            ensure!(
                !scope.has(name, saved, places)?,
                "there is a server named {name} already: remove it first"
            );
            match scope {
                Scope::User => drop(saved.servers.insert(name.to_owned(), entry.clone())),
                Scope::Local => drop(
                    saved
                        .project(root)
                        .servers
                        .insert(name.to_owned(), entry.clone()),
                ),
                Scope::Project => {
                    project_file::insert(&root.join(".mcp.json"), name, &entry)?;
                    let project = saved.project(root);
                    project.approved.insert(name.to_owned(), hash(&entry));
                    project.rejected.remove(name);
                }
            }
            Ok(())
        })?;
        if let Some(secret) = secret {
            Store::new(&places.state_dir).put(&login::client_secret_key(&entry), &secret)?;
        }
        say!(
            "added {name} {}: try it with `cordon mcp get {name}`",
            scope.place()
        );
        Ok(())
    }
}

impl Scope {
    fn place(self) -> &'static str {
        match self {
            Self::Local => "for you in this workspace",
            Self::User => "for you in every workspace",
            Self::Project => "in .mcp.json",
        }
    }

    fn has(self, name: &str, saved: &mut Saved, places: &Places) -> anyhow::Result<bool> {
        let root = &places.workspace.root;
        Ok(match self {
            Self::User => saved.servers.contains_key(name),
            Self::Local => saved.project(root).servers.contains_key(name),
            Self::Project => read_file(&root.join(".mcp.json"))?
                .iter()
                .any(|it| it.name == name),
        })
    }
}

pub fn remove(RemoveArgs { name, scope }: RemoveArgs) -> anyhow::Result<()> {
    let (places, shown) = (crate::places()?, printable(&name));
    let root = &places.workspace.root;
    let (scope, entry) = Saved::update(&places.state_dir, |saved| {
        let mut found = Vec::new();
        for &each in Scope::value_variants()
            .iter()
            .filter(|it| scope.is_none_or(|only| only == **it))
        {
            found.extend(each.has(&name, saved, &places)?.then_some(each));
        }
        let entry = match found[..] {
            [] => bail!(
                "`cordon mcp add` has added no server named {shown}: `cordon mcp get {shown}` shows where else it is declared"
            ),
            [Scope::User] => saved.servers.remove(&name),
            [Scope::Local] => saved.project(root).servers.remove(&name),
            [Scope::Project] => {
                let file = root.join(".mcp.json");
                let declared = read_file(&file)?.into_iter().find(|it| it.name == name);
                project_file::remove(&file, &name)?;
                saved.project(root).approved.remove(&name);
                declared.map(|it| it.written)
            }
            _ => bail!("{shown} is in several scopes: choose one with --scope"),
        };
        Ok((found[0], entry))
    })?;
    if let Some(entry) = entry {
        login::forget(
            &Store::new(&places.state_dir),
            &name,
            &entry,
            &crate::environment(),
        )?;
    }
    say!("removed {shown} {}", scope.place());
    Ok(())
}
