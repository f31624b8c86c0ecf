//! The network settings that are not rules about hosts.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Asking, HostPattern};
use crate::Rule;

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub asking: Asking,
    /// Ports of confined servers that appear on the host's loopback.
    pub publish: Vec<(u16, Rule)>,
    /// Every port that a confined program listens on is published.
    pub local_binding: Option<Rule>,
    /// Host sockets that may be reached. A directory stands for the sockets beneath it.
    pub unix_sockets: Vec<(PathBuf, Rule)>,
    pub all_unix_sockets: Option<Rule>,
    pub upstreams: Upstreams,
    pub termination: Option<Termination>,
    pub credentials: Vec<Credential>,
    /// Real credentials may be sent without TLS.
    pub plaintext_inject: bool,
    /// Only HTTP that the gateway can read may pass.
    pub refuse_opaque: Option<Rule>,
    /// A TLS server name must be the tunnel's own host, not merely an allowed one.
    pub require_host_match: Option<Rule>,
    /// In lower case.
    pub strip_response_headers: Vec<String>,
    /// What to tell a client that the rule with this text refused.
    pub reasons: Vec<(String, String)>,
}

impl Options {
    /// The real paths at or beneath which the host's sockets may be reached.
    pub fn granted_sockets(&self) -> Vec<(OsString, Rule)> {
        let named = self.unix_sockets.iter();
        let named = named.map(|(path, rule)| (path.into(), rule.clone()));
        let all = self.all_unix_sockets.clone().map(|rule| ("/".into(), rule));
        named.chain(all).collect()
    }

    /// The rule that lets a command reach the host's socket at this real path.
    pub fn socket_grant(&self, path: &Path) -> Option<&Rule> {
        let mut named = self.unix_sockets.iter();
        let named = named.find(|(granted, _)| path.starts_with(granted));
        named
            .map(|(_, rule)| rule)
            .or(self.all_unix_sockets.as_ref())
    }
}

/// The operator's proxies, as far as settings name them. These beat the environment's.
#[derive(Debug, Clone, Default)]
pub struct Upstreams {
    pub http_port: Option<u16>,
    pub socks_port: Option<u16>,
    pub http: Option<String>,
    pub https: Option<String>,
    pub no_proxy: Option<String>,
}

/// Reading HTTPS traffic.
#[derive(Debug, Clone, Default)]
pub struct Termination {
    pub exclude: Vec<HostPattern>,
    /// Only hosts with a request rule or a credential are read.
    pub only_where_needed: bool,
    /// Further roots for confined programs to trust.
    pub extra_roots: Vec<PathBuf>,
    pub max_tunnels: Option<usize>,
    pub handshake_timeout: Option<Duration>,
}

/// A secret that the command sees a stand-in for.
#[derive(Debug, Clone)]
pub struct Credential {
    pub source: Source,
    /// `None` masks the whole value.
    pub extract: Option<Extract>,
    /// Where the real value may go. `None` is every allowed host.
    pub hosts: Option<Vec<HostPattern>>,
    pub rule: Rule,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Variable(String),
    File(PathBuf),
}

#[derive(Debug, Clone)]
pub struct Extract {
    /// Group 1 of each match is the secret.
    pub pattern: regex_automata::meta::Regex,
    pub on_no_match: NoMatch,
    /// Repeats of a secret outside the matches are masked too.
    pub duplicates: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoMatch {
    /// The value stays visible.
    Warn,
    /// The value is hidden.
    Deny,
    Error,
}
