//! `cordon auth`: the built-in agent's stored key or login, and the choice of its provider.

use std::io::{self, BufRead, IsTerminal, Read};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use cordon_oauth::{Authorization, Client, DeviceCode, Fetch, Redirect, Server, open_browser};
use cordon_protocol::agent::Options;
use cordon_settings::keys::models::{CLIENT_ID, ISSUER, PROVIDER};
use cordon_settings::{Flags, Given, Value};
use cordon_supervisor::builtin::endpoint::login::{self, Login, Stored};
use cordon_supervisor::builtin::endpoint::{self, Address, Endpoint};
use cordon_supervisor::{Context, open_own_log};
use cordon_text::{json_line, printable};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};
use serde_json::json;

/// How long the user has to sign in.
const LOGIN_TIME: Duration = Duration::from_secs(600);
const LONGEST_KEY: u64 = 16 << 10;
const USUAL_SCOPES: &str = "openid profile email offline_access";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sign in at your company's OpenID Connect server or, if none is set, store an API key
    Login {
        #[command(flatten)]
        target: Target,
        /// Store a key from standard input, although a server is set
        #[arg(long, conflicts_with_all = ["issuer", "client_id", "device"])]
        key: bool,
        /// The server, in place of cordon.login.issuer
        #[arg(long, value_name = "URL")]
        issuer: Option<String>,
        /// Cordon's id there, in place of cordon.login.clientId
        #[arg(long, value_name = "ID")]
        client_id: Option<String>,
        /// Sign in by typing a code on another device, as over SSH
        #[arg(long)]
        device: bool,
    },
    /// Say which provider, credential and models the agent would use. Exits with 1 if it has none
    Status {
        #[command(flatten)]
        target: Target,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Remove the stored key or login
    Logout(Target),
}

#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    provider: ProviderFlag,
    /// Add settings from a JSON or TOML file, or inline JSON
    #[arg(long, value_name = "FILE|JSON")]
    settings: Vec<std::ffi::OsString>,
}

#[derive(clap::Args)]
pub struct ProviderFlag {
    /// The model's API. openai is any server that speaks Chat Completions
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = ["anthropic", "openai", "bedrock", "vertex"])]
    provider: Option<String>,
}

impl ProviderFlag {
    pub fn add_to(self, flags: &mut Flags) {
        let name = self.provider.map(|name| name.to_lowercase());
        give(flags, "--provider", PROVIDER, name);
    }
}

impl Target {
    fn load(self, mut flags: Flags) -> anyhow::Result<Context> {
        self.provider.add_to(&mut flags);
        flags.settings = self.settings;
        let context = Context::load(&flags, crate::places()?)?;
        context.notices.iter().for_each(|notice| say!("{notice}"));
        Ok(context)
    }
}

fn give(flags: &mut Flags, flag: &'static str, key: &'static str, text: Option<String>) {
    let value = text.map(Value::Text);
    let given = value.map(|value| Given { flag, key, value });
    flags.given.extend(given);
}

/// Fails, before a session is opened, if the agent has no way to a model.
pub fn choose_model(context: &Context, options: &mut Options) -> anyhow::Result<()> {
    for remark in endpoint::remarks(context) {
        say!("{remark}");
    }
    endpoint::complete_options(context, &Endpoint::new(context)?.catalog, options)
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    super::run::become_supervisor()?;
    let mut flags = Flags::default();
    match command {
        Command::Status { target, json } => return status(&target.load(flags)?, json),
        Command::Logout(target) => log_out(&target.load(flags)?)?,
        Command::Login {
            target,
            key,
            issuer,
            client_id,
            device,
        } => {
            let asks_for_server = device || client_id.is_some();
            give(&mut flags, "--issuer", ISSUER, issuer);
            give(&mut flags, "--client-id", CLIENT_ID, client_id);
            let context = target.load(flags)?;
            let has_server = context.settings.merged.value(ISSUER).is_some();
            log_in(&context, asks_for_server || has_server && !key, device)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn log_in(context: &Context, at_server: bool, by_device: bool) -> anyhow::Result<()> {
    let address = Address::new(context)?;
    let login = Login::new(context, &address);
    let stored = if at_server {
        login.is_required(context)?;
        ensure!(
            address.is_custom,
            "{} takes no company's login: set the base URL of the gateway that does",
            address.base
        );
        with_fetch(context, |fetch| sign_in(context, fetch, by_device))?
    } else {
        login.check(context, None)?;
        Stored::Key(read_key(&address)?)
    };
    login.save(context, &stored)?;
    say!("signed in to {}", address.origin());
    let used = Endpoint::new(context)?.catalog.credential;
    if !used.contains("cordon auth login") {
        say!("{used} is set too, and comes first");
    }
    Ok(())
}

fn sign_in(context: &Context, fetch: Fetch, by_device: bool) -> anyhow::Result<Stored> {
    let setting = |key| context.settings.merged.value(key);
    let text = |key| setting(key).map(|it| it.text().trim());
    let issuer = text(ISSUER).with_context(|| format!("set {ISSUER}, or give --issuer"))?;
    let id = text(CLIENT_ID).with_context(|| format!("set {CLIENT_ID}, or give --client-id"))?;
    let client = Client {
        server: Server::discover(fetch, issuer)?,
        id: id.to_owned(),
        secret: None,
    };
    let scopes = text("cordon.login.scopes").unwrap_or(USUAL_SCOPES);
    let extra = Vec::from_iter(text("cordon.login.audience").map(|it| ("audience", it)));
    let tokens = if by_device {
        let fields = [&[("scope", scopes)], &extra[..]].concat();
        let code = DeviceCode::begin(fetch, &client, &fields)?;
        say!("open {} and type {}", code.url, printable(&code.user_code));
        code.finish(fetch)?
    } else {
        let port = setting("cordon.login.callbackPort").and_then(|it| it.node.integer());
        let redirect = Redirect::listen(port.map(u16::try_from).transpose()?)?;
        let authorization = Authorization::begin(&client, redirect, scopes, &extra)?;
        say!("sign in at {}", authorization.url);
        open_browser(&authorization.url, context.variable("BROWSER"));
        authorization.finish(fetch, LOGIN_TIME)?
    };
    let client = Box::new(client);
    Ok(Stored::Oidc { client, tokens })
}

/// One line of standard input, which a terminal does not show.
fn read_key(address: &Address) -> anyhow::Result<String> {
    let stdin = io::stdin();
    let before = stdin.is_terminal().then(|| tcgetattr(&stdin)).transpose()?;
    if let Some(mut quiet) = before.clone() {
        // Ctrl-C ends the line in place of the process, so that the terminal is always put back.
        quiet.local_modes -= LocalModes::ECHO | LocalModes::ISIG;
        quiet.special_codes[SpecialCodeIndex::VEOL] = quiet.special_codes[SpecialCodeIndex::VINTR];
        tcsetattr(&stdin, OptionalActions::Flush, &quiet)?;
        say!(
            "paste the API key for {}, and press Enter",
            address.origin()
        );
    }
    let mut input = stdin.lock().take(LONGEST_KEY);
    let mut typed = Vec::new();
    let read = match before {
        Some(_) => input.fill_buf().map(|line| typed.extend(line)),
        None => input.read_to_end(&mut typed).map(drop),
    };
    before.map_or(Ok(()), |it| tcsetattr(&stdin, OptionalActions::Now, &it))?;
    read.context("cannot read the key")?;
    let key = encoding_rs::UTF_8.decode(&typed).0.trim().to_owned();
    ensure!(!key.is_empty(), "no key was given, so nothing was stored");
    ensure!(
        input.limit() > 0 && key.bytes().all(|byte| byte.is_ascii_graphic()),
        "that is not a key, which is one word: nothing was stored"
    );
    Ok(key)
}

fn log_out(context: &Context) -> anyhow::Result<()> {
    let address = Address::new(context)?;
    let (login, origin) = (Login::new(context, &address), address.origin());
    // One that is damaged can be removed all the same.
    let stored = login.stored().ok().flatten();
    match login.remove()? {
        true => say!("signed out of {origin}"),
        false => say!("nothing is stored for {origin}"),
    }
    if let Some(Stored::Oidc { client, tokens }) = stored
        && let Err(why) = with_fetch(context, |fetch| client.revoke(fetch, &tokens))
    {
        say!("the login's server was not told, so the token may still be good there: {why:#}");
    }
    Ok(())
}

/// Each request is logged.
fn with_fetch<T>(
    context: &Context,
    work: impl FnOnce(Fetch) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let log = open_own_log(&context.state_dir)?;
    let outcome = work(&|request| login::fetch(context, &log, request));
    log.finish()?;
    outcome
}

/// Makes no request and runs no helper, so it cannot say that a credential is good.
fn status(context: &Context, as_json: bool) -> anyhow::Result<ExitCode> {
    let address = Address::new(context)?;
    let endpoint = Endpoint::new(context);
    let catalog = endpoint.as_ref().ok().map(|it| &it.catalog);
    let claims = match Login::new(context, &address).stored() {
        Ok(Some(Stored::Oidc { tokens, .. })) => tokens.claims().unwrap_or_default(),
        _ => json!({}),
    };
    let account = ["email", "preferred_username", "sub"].map(|name| claims[name].as_str());
    let all = json!({
        "v": 1, "loggedIn": catalog.is_some(), "provider": address.provider.name(),
        "endpoint": address.origin(), "credential": catalog.map(|it| &it.credential),
        "account": account.into_iter().flatten().next(),
        "organizations": login::organisations(context, &claims),
        "models": catalog.map(|it| it.allowed()).unwrap_or_default(),
        "error": endpoint.as_ref().err().map(|why| format!("{why:#}")),
    });
    let status = ExitCode::from(u8::from(catalog.is_none()));
    if as_json {
        super::terminal::print(|out| writeln!(out, "{}", json_line(&all).trim_end()))?;
        return Ok(status);
    }
    super::terminal::print(|out| {
        for (name, value) in all.as_object().into_iter().flatten() {
            let values = value.as_array().into_iter().flatten().chain([value]);
            let words: Vec<_> = values.filter_map(|it| it.as_str()).collect();
            if !words.is_empty() {
                writeln!(out, "{name:<14}{}", printable(words.join(", ")))?;
            }
        }
        Ok(())
    })?;
    Ok(status)
}
