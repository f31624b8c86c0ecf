//! `cordon mcp login`, `logout` and `xaa`.

use std::io::{self, Read};

use anyhow::{Context as _, ensure};
use cordon_oauth::{Tokens, open_browser, secure_url};
use cordon_supervisor::builtin::servers::login::{Login, Provider};
use cordon_text::{json_line, printable};
use serde_json::json;

use super::session::Session;
use crate::agent::servers::ServerFlags;
use crate::flags::PolicyFlags;
use crate::terminal;

pub const SECRET_VARIABLE: &str = "MCP_CLIENT_SECRET";

#[derive(clap::Args)]
pub struct Args {
    name: String,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    servers: ServerFlags,
    /// Keep the OAuth client's secret, which is in MCP_CLIENT_SECRET
    #[arg(long)]
    client_secret: bool,
    /// Only print the page's address
    #[arg(long)]
    no_browser: bool,
}

#[derive(clap::Subcommand)]
pub enum Xaa {
    /// Name the identity provider
    Setup {
        /// Its OpenID Connect issuer
        #[arg(long, value_name = "URL")]
        issuer: String,
        /// The client that your company has made there for Cordon
        #[arg(long, value_name = "ID")]
        client_id: String,
        /// Keep that client's secret, which is in MCP_XAA_IDP_CLIENT_SECRET
        #[arg(long)]
        client_secret: bool,
        /// The loopback port to which that client's logins come back
        #[arg(long, value_name = "PORT")]
        callback_port: Option<u16>,
    },
    /// Sign in at the identity provider
    Login {
        #[command(flatten)]
        policy: Box<PolicyFlags>,
        /// Only print the page's address
        #[arg(long)]
        no_browser: bool,
        /// Take an ID token from standard input instead, as a CI job has one
        #[arg(long)]
        id_token_stdin: bool,
    },
    /// Show the identity provider, and whether you are signed in
    Show {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Forget the identity provider and the login there
    Clear,
}

pub fn secret(variable: &str) -> anyhow::Result<String> {
    let secret = std::env::var(variable).ok().map(|it| it.trim().to_owned());
    secret
        .filter(|it| !it.is_empty())
        .with_context(|| format!("--client-secret needs {variable} to be set"))
}

fn show_page(no_browser: bool) -> impl Fn(&str) {
    move |url| {
        say!("sign in at {}", printable(url));
        if !no_browser {
            open_browser(url, std::env::var_os("BROWSER").as_ref());
        }
    }
}

pub fn login(args: Args) -> anyhow::Result<()> {
    let secret = args
        .client_secret
        .then(|| secret(SECRET_VARIABLE))
        .transpose()?;
    let choice = args.servers.into_choice(&Default::default());
    Session::with(args.policy.into_flags(), Some(&choice), None, |session| {
        let server = session.live.servers()?.find(&args.name)?;
        Login::new(&session.live, &server)?.sign_in(secret, &show_page(args.no_browser))
    })?;
    say!("signed in to {}", printable(&args.name));
    Ok(())
}

pub fn logout(name: &str, policy: PolicyFlags, servers: ServerFlags) -> anyhow::Result<()> {
    let had_one = Session::with(
        policy.into_flags(),
        Some(&servers.into_choice(&Default::default())),
        None,
        |session| {
            let server = session.live.servers()?.find(name)?;
            let warn = |error| {
                say!("the server was not told, so its token lasts until it expires: {error:#}")
            };
            Login::new(&session.live, &server)?.sign_out(warn)
        },
    )?;
    match had_one {
        true => say!("signed out of {}", printable(name)),
        false => say!("there was no login at {}", printable(name)),
    }
    Ok(())
}

pub fn xaa(command: Xaa) -> anyhow::Result<()> {
    let state_dir = crate::state_dir()?;
    match command {
        Xaa::Setup {
            issuer,
            client_id,
            client_secret,
            callback_port,
        } => {
            secure_url(&issuer)?;
            let provider = Provider {
                issuer: issuer.trim().to_owned(),
                client_id,
                client_secret: client_secret
                    .then(|| secret("MCP_XAA_IDP_CLIENT_SECRET"))
                    .transpose()?,
                callback_port,
                tokens: None,
            };
            provider.save(&state_dir)?;
            say!("the identity provider is set: sign in with `cordon mcp xaa login`");
        }
        Xaa::Login {
            id_token_stdin: true,
            ..
        } => {
            let (mut provider, mut token) = (Provider::load(&state_dir)?, String::new());
            io::stdin()
                .take(cordon_oauth::LARGEST as u64)
                .read_to_string(&mut token)?;
            provider.tokens = Some(Tokens {
                access_token: String::new(),
                refresh_token: None,
                id_token: Some(token.trim().to_owned()),
                scope: None,
                expires_at: None,
            });
            ensure!(
                provider.id_token().is_some(),
                "that is no ID token, or it has expired"
            );
            provider.save(&state_dir)?;
        }
        Xaa::Login {
            policy, no_browser, ..
        } => {
            Session::with(policy.into_flags(), None, None, |session| {
                Provider::sign_in(&session.live, &show_page(no_browser))
            })?;
            say!("signed in at the identity provider");
        }
        Xaa::Show { json } => show(&Provider::load(&state_dir)?, json)?,
        Xaa::Clear => match Provider::forget(&state_dir)? {
            true => say!(
                "the identity provider is forgotten. `cordon mcp logout` forgets a server's token"
            ),
            false => say!("there was no identity provider"),
        },
    }
    Ok(())
}

fn show(provider: &Provider, as_json: bool) -> anyhow::Result<()> {
    let can_renew = provider
        .tokens
        .as_ref()
        .is_some_and(|it| it.refresh_token.is_some());
    let facts = json!({
        "issuer": provider.issuer, "client_id": provider.client_id,
        "has_client_secret": provider.client_secret.is_some(), "callback_port": provider.callback_port,
        "signed_in": can_renew || provider.id_token().is_some(),
    });
    terminal::print(|out| {
        if as_json {
            return write!(out, "{}", json_line(&facts));
        }
        let mut facts = facts
            .as_object()
            .into_iter()
            .flatten()
            .filter(|it| !it.1.is_null());
        facts.try_for_each(|(name, value)| {
            let value = value.as_str().map_or(value.to_string(), printable);
            writeln!(out, "{}: {value}", name.replace('_', " "))
        })
    })
}
