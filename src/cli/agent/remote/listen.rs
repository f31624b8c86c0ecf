//! All that can stop a server's start: the lock, the workspaces, the address and the token.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use cordon_audit::{Event, Kind, Log};
use cordon_files::{read_regular, resolve};
use cordon_policy::{Decision, Layer, Rule};
use cordon_protocol::agent::Link;
use cordon_protocol::remote::{Note, Server, Start, Tls, Workspace, mark_port};
use cordon_settings::keys::DISABLE_SERVER;
use cordon_settings::{self as settings, Flags, Places, Settings};
use cordon_supervisor::Context;
use cordon_text::printable;

use super::flags::{RemoteFlags, anchored};
use super::token::Kept;

const USUAL_ADDRESS: &str = "127.0.0.1:7433";
const LONGEST_PEM: u64 = 1 << 20;

pub struct Listening {
    log: Log,
    url: String,
    token: Kept,
    workspaces: Vec<Places>,
    _mark: OwnedFd,
}

impl Listening {
    /// Binds the address, and hands it to the process at the other end of `link`.
    pub fn start(flags: &RemoteFlags, policy: Flags, link: &Link) -> anyhow::Result<Self> {
        let state_dir = crate::state_dir()?;
        let address = address(flags.listen.as_deref().unwrap_or(USUAL_ADDRESS))?;
        let tls = read_tls(flags)?;
        ensure!(
            tls.is_some() || address.ip().to_canonical().is_loopback(),
            "{address} is not a loopback address, so the token would cross the network: \
             add --tls-cert and --tls-key, or forward the port with ssh"
        );
        let loaded = load_workspaces(flags, policy)?;
        let log = cordon_supervisor::open_own_log(&state_dir)?;
        let bound = (|| {
            let mut contexts = loaded.iter().map(|(_, context)| context);
            contexts.try_for_each(|context| refuse_if_locked(&context.settings, &log))?;
            let listener = TcpListener::bind(address)
                .with_context(|| format!("cannot listen on {address} (--listen names another)"))?;
            let address = listener.local_addr()?;
            let mark = mark_port(address.port())
                .with_context(|| format!("cannot close {address} to confined commands"))?;
            let is_hidden = |path: &Path| {
                path.starts_with(&state_dir)
                    || loaded.iter().all(|(_, context)| hides(context, path))
            };
            let token = Kept::open(&state_dir, flags.token_file.as_deref(), is_hidden)?;
            anyhow::Ok((listener, address, mark, token))
        })();
        let (listener, address, mark, token) = bound.inspect_err(|_| drop(log.finish()))?;

        let scheme = if tls.is_some() { "https" } else { "http" };
        let workspaces = loaded.iter().map(|(places, context)| Workspace {
            path: places.cwd.clone(),
            requires_draft: context.policy.draft.required.is_some(),
        });
        let server = Server {
            store: state_dir.join("server/sessions"),
            workspaces: workspaces.collect(),
            token: token.token.digest(),
            view_token: token.token.for_viewing().digest(),
            tls,
        };
        // The mark must last as long as the listener does, so that process holds both.
        link.send(&Start::Server(server), &[listener.as_fd(), mark.as_fd()])?;
        Ok(Self {
            log,
            url: format!("{scheme}://{address}"),
            token,
            workspaces: loaded.into_iter().map(|(places, _)| places).collect(),
            _mark: mark,
        })
    }

    pub fn announce(&self) {
        self.record(Note {
            who: cordon_supervisor::approvals::user_name(),
            operation: format!("listen on {}", self.url),
            session: None,
            refusal: None,
        });
        say!("the token is in {}", printable(&self.token.file));
        say!(
            "the one that only watches is in {}",
            printable(&self.token.view_file)
        );
        say!("listening on {}", self.url);
    }

    pub fn serves(&self, cwd: &Path) -> bool {
        self.workspaces.iter().any(|places| places.cwd == cwd)
    }

    /// Fails if the server must stop. Settings that cannot be read start no session anyway.
    pub fn check(&self) -> anyhow::Result<()> {
        for places in &self.workspaces {
            let documents = settings::gather(&Flags::default(), places);
            let built = documents.and_then(|documents| settings::build(documents, places));
            places.workspace.host.parser.release();
            if let Ok((_, settings)) = built {
                refuse_if_locked(&settings, &self.log)?;
            }
        }
        Ok(self.log.check()?)
    }

    pub fn record(&self, note: Note) {
        let (kind, decision, rule) = match &note.refusal {
            Some(rule) => (Kind::Permission, Decision::Deny, rule.as_str()),
            None => (Kind::Policy, Decision::Allow, "the holder of a token"),
        };
        let session = note.session.map(|id| format!(", in session {id}"));
        self.log.record(Event {
            operation: Some(note.operation),
            detail: Some(format!("by {}{}", note.who, session.unwrap_or_default())),
            ..Event::new(kind, decision, Rule::built_in("server", rule))
        });
    }

    pub fn finish(self) -> anyhow::Result<()> {
        self.log.finish()?;
        Ok(())
    }
}

/// A flag or a project's rule does not count, since it binds no session elsewhere.
fn hides(context: &Context, path: &Path) -> bool {
    let verdict = context.policy.files.read(path);
    let layer = &verdict.rule.origin.layer;
    !verdict.allowed && matches!(layer, Layer::Default | Layer::User | Layer::Managed)
}

fn address(text: &str) -> anyhow::Result<SocketAddr> {
    if let Ok(port) = text.trim().trim_start_matches(':').parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text.trim().to_socket_addrs().ok();
    let found = found.and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.with_context(|| {
        let text = printable(text);
        format!("--listen {text} is no address: write it as {USUAL_ADDRESS} or [::1]:7433")
    })
}

fn read_tls(flags: &RemoteFlags) -> anyhow::Result<Option<Tls>> {
    let read = |path: &PathBuf| {
        read_regular(path, LONGEST_PEM).with_context(|| format!("cannot read {}", printable(path)))
    };
    let Some((certificates, key)) = flags.tls_cert.as_ref().zip(flags.tls_key.as_ref()) else {
        return Ok(None);
    };
    Ok(Some(Tls {
        certificates: read(certificates)?,
        key: read(key)?,
    }))
}

/// Settings that would stop every session stop the server.
fn load_workspaces(
    flags: &RemoteFlags,
    mut policy: Flags,
) -> anyhow::Result<Vec<(Places, Context)>> {
    for (flag, values) in [
        ("policy", &mut policy.policies),
        ("settings", &mut policy.settings),
    ] {
        for value in values {
            *value = anchored(flag, value)?;
        }
    }
    let here = [PathBuf::from(".")];
    let named = match flags.workspace.is_empty() {
        true => &here[..],
        false => &flags.workspace,
    };
    let load = |path: &PathBuf| {
        let cwd = resolve(&std::path::absolute(path)?);
        ensure!(cwd.is_dir(), "{} is not a folder", printable(path));
        let places = cordon_supervisor::places(&cwd, crate::environment())?;
        let context = Context::load(&policy, places.clone())?;
        context.notices.iter().for_each(|notice| say!("{notice}"));
        Ok((places, context))
    };
    named.iter().map(load).collect()
}

fn refuse_if_locked(settings: &Settings, log: &Log) -> anyhow::Result<()> {
    let Some(rule) = settings
        .merged
        .switched_on(DISABLE_SERVER)
        .map(|it| it.rule())
    else {
        return Ok(());
    };
    let origin = printable(rule.origin.to_string());
    log.record(Event {
        operation: Some("cordon agent --server".to_owned()),
        ..Event::new(Kind::Permission, Decision::Deny, rule)
    });
    bail!("{origin}: {DISABLE_SERVER} switches the server off; `cordon agent` still works")
}
