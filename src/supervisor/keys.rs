//! An agent's keys and endpoints. Where it can, the agent holds a stand-in, and its gateway adds
//! the real key to the requests for that key's own endpoint.

use std::ffi::OsStr;

use anyhow::bail;
use bstr::ByteSlice;
use cordon_gateway::HeldKey;
use cordon_policy::network::{Host, HostPattern, Termination, wildcard};
use cordon_policy::tools::host_and_port;
use cordon_policy::{Decision, Rule};
use cordon_text::printable;
use sha2::{Digest, Sha256};

use super::agent::{Agent, CREDENTIALS, SHORTEST_SECRET, operators};
use super::context::Context;

pub const AGENT_ENV: &str = "--agent-env";
pub const AGENT_WRITE: &str = "--agent-write";

/// Public marks by which agents tell the kind of a key. The stand-in keeps the first that fits.
const PREFIXES: [&str; 5] = ["sk-ant-api03-", "sk-ant-oat01-", "sk-ant-", "sk-", "AIza"];
/// Where users name the roots that an agent trusts. The gateway now checks the server in its stead.
const ROOTS: [&str; 3] = [
    "CODEX_CA_CERTIFICATE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
];

/// Where a model's URL leads.
pub(super) struct Server {
    host: Host,
    port: u16,
    is_plain: bool,
}

impl Server {
    pub fn at(url: &str) -> Option<Self> {
        let (host, port) = host_and_port(url)?;
        let is_plain = url.trim().to_ascii_lowercase().starts_with("http:");
        Some(Self {
            host,
            port,
            is_plain,
        })
    }

    /// A program that connects to `localhost` reaches the gateway under an address.
    fn patterns(&self) -> Vec<HostPattern> {
        let mut names = vec![self.host.authority(self.port)];
        if matches!(&self.host, Host::Name(name) if name.is_localhost()) {
            names.extend(["127.0.0.1", "[::1]"].map(|host| format!("{host}:{}", self.port)));
        }
        names.iter().flat_map(|name| name.parse()).collect()
    }
}

/// The network policy with `site` allowed. A deny or a managed lock holds against that.
pub(super) fn opened(
    context: &Context,
    (host, port, rule): &(Host, u16, Rule),
    what: &str,
) -> anyhow::Result<cordon_policy::network::NetworkPolicy> {
    let mut network = context.policy.network.clone();
    let authority = host.authority(*port);
    network.add(Decision::Allow, authority.parse()?, rule.clone());
    let verdict = network.decide(host, Some(*port));
    if verdict.decision == Decision::Deny {
        let remedy = printable(network.remedy(host, Some(*port), verdict));
        bail!("the policy forbids {what}, {authority}: {remedy}");
    }
    Ok(network)
}

impl Agent {
    /// Lets the agent reach `server`. Fails if a deny or a lock forbids that.
    pub(super) fn open_endpoint(
        &mut self,
        context: &Context,
        server: &Server,
    ) -> anyhow::Result<()> {
        let (host, port) = (&server.host, server.port);
        let rule = Rule::built_in("the agent's model endpoint", &host.authority(port));
        let site = (host.clone(), port, rule);
        opened(context, &site, "the model endpoint")?;
        self.endpoints.push(site);
        Ok(())
    }

    /// Keeps `real` from the commands, and gives what the agent is to hold: a stand-in, unless the
    /// key is a mere placeholder or the gateway may not read the traffic to one of `servers`.
    pub(super) fn hold_key(&mut self, context: &Context, real: &str, servers: &[Server]) -> String {
        let real = real.trim();
        self.note_secret(real.as_ref());
        let termination = context.policy.network.options.termination.iter();
        let mut unread = termination.flat_map(|it| &it.exclude);
        if real.len() < SHORTEST_SECRET
            || unread.any(|hosts| servers.iter().any(|it| hosts.matches(&it.host, it.port)))
        {
            return real.to_owned();
        }
        // The same in every session: agents remember keys, and sessions share the agent's files.
        let prefix = PREFIXES.into_iter().find(|it| real.starts_with(it));
        let hash = hex::encode(Sha256::digest(format!("a stand-in for {real}")));
        let stand_in = format!("{}cordon{}", prefix.unwrap_or_default(), &hash[..32]);
        self.note_secret(stand_in.as_ref());
        let held = |hosts, goes_in_plain| HeldKey {
            real: real.to_owned(),
            stand_in: stand_in.clone(),
            hosts,
            goes_in_plain,
        };
        self.keys
            .extend(servers.iter().map(|it| held(it.patterns(), it.is_plain)));
        if servers.is_empty() {
            self.keys.push(held(Vec::new(), true));
        }
        stand_in
    }

    pub(super) fn note_secret(&mut self, value: &OsStr) {
        if value.len() >= SHORTEST_SECRET {
            self.secrets.push(value.to_owned());
        }
    }

    pub(super) fn with_stand_ins(&self, text: &[u8]) -> Vec<u8> {
        let exchange = |text: Vec<u8>, key: &HeldKey| text.replace(&key.real, &key.stand_in);
        self.keys.iter().fold(text.to_vec(), exchange)
    }

    /// Has the gateway read HTTPS to the hosts that a held key goes to.
    pub(super) fn read_keyed_traffic(&self, context: &mut Context) {
        if self.keys.iter().all(|key| key.goes_in_plain) {
            return;
        }
        let roots = Vec::from_iter(ROOTS.iter().filter_map(|name| operators(context, name)));
        let termination = &mut context.policy.network.options.termination;
        let termination = termination.get_or_insert(Termination {
            only_where_needed: true,
            ..Termination::default()
        });
        termination
            .extra_roots
            .extend(roots.into_iter().map(Into::into));
    }

    /// Gives the agent alone the user's variables that match `pattern`, but for those that
    /// somebody's rule drops.
    pub(super) fn pass(&mut self, pattern: &str, context: &Context) {
        for (name, value) in &context.env {
            let text = name.to_string_lossy();
            if wildcard(pattern, &text) && context.policy.env.written_drop(&text).is_none() {
                self.variables.insert(name.clone(), value.clone());
            }
        }
    }

    pub(super) fn take_granted_variables(&mut self, context: &Context) {
        let passes = context.settings.merged.list("cordon.passEnv");
        for pass in passes.filter(|pass| pass.source.name == AGENT_ENV) {
            self.pass(pass.text(), context);
        }
    }

    /// What to say if the user has set a model's key that the agent will not find.
    pub(super) fn word_on_dropped_keys(&self, context: &Context) -> Option<String> {
        let dropped = context.env.iter().filter_map(|(name, value)| {
            let text = name.to_str()?;
            let is_dropped = (text.ends_with("_API_KEY") || CREDENTIALS.contains(&text))
                && !value.is_empty()
                && !self.variables.contains_key(name)
                && context.policy.env.decide(name, value).0 == Decision::Deny;
            is_dropped.then_some(text)
        });
        let dropped = Vec::from_iter(dropped);
        let example = dropped.first()?;
        Some(format!(
            "the agent is not given {}. If it needs that, add {AGENT_ENV} {example} and --agent-domain HOST",
            dropped.join(", ")
        ))
    }
}
