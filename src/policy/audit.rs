//! What the policy asks of the event log.

use std::fmt;
use std::path::PathBuf;

use super::Rule;
use super::network::Host;

/// The default keeps everything, and reports a failure to write as a gap.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AuditPolicy {
    /// The rule by which work stops when an event cannot be logged.
    pub stop_on_failure: Option<Rule>,
    /// The size in bytes at which a session's log goes on in another file.
    pub rotate_at: Option<u64>,
    pub keep_days: Option<u64>,
    /// The size in bytes above which the oldest days are removed.
    pub keep_bytes: Option<u64>,
    pub collector: Collection,
    /// How many bytes the collector takes from one user in a day.
    pub collector_quota: Option<u64>,
    pub forwarding: Forwarding,
    /// Whether the text of a prompt is logged.
    pub logs_prompts: bool,
    /// Whether the collector looks for agents that run outside Cordon.
    pub logs_unconfined: bool,
}

/// Whether sessions go to the collector as well.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Collection {
    #[default]
    Off,
    Optional,
    /// By this rule, no work is done that the collector does not hear of.
    Required(Rule),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Forwarding {
    /// At most one of each protocol.
    pub destinations: Vec<Destination>,
    /// The roots to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// Headers for OTLP requests, which may be secret.
    pub headers_file: Option<PathBuf>,
    /// The HTTP proxy through which the receivers are reached.
    pub proxy: Option<(Host, u16)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Destination {
    pub protocol: Protocol,
    pub tls: bool,
    pub host: Host,
    pub port: u16,
    /// For OTLP, with the query.
    pub path: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Otlp,
    Syslog,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Otlp => "otlp",
            Self::Syslog => "syslog",
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.host.authority(self.port);
        write!(f, "{place} ({})", self.protocol.name())
    }
}
