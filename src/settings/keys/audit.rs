//! The keys of `cordon.audit`.

use crate::key::Key;
use crate::key::Power::{Loosens, Tightens};
use crate::key::Scope::{ManagedOnly, UserOrManaged};
use crate::key::Shape::{Choice, Flag, Integer, Text};

pub const ON_FAILURE: &str = "cordon.audit.onFailure";
pub const ROTATE: &str = "cordon.audit.rotateMiB";
pub const KEEP_DAYS: &str = "cordon.audit.keepDays";
pub const KEEP_SIZE: &str = "cordon.audit.keepMiB";
pub const COLLECTOR: &str = "cordon.audit.collector";
pub const QUOTA: &str = "cordon.audit.collectorMiBPerUserDay";
pub const UNCONFINED: &str = "cordon.audit.unconfinedAgents";
pub const PROMPTS: &str = "cordon.audit.prompts";
pub const PROXY: &str = "cordon.audit.forward.proxy";
pub const OTLP: &str = "cordon.audit.forward.otlp";
pub const HEADERS: &str = "cordon.audit.forward.otlpHeadersFile";
pub const SYSLOG: &str = "cordon.audit.forward.syslog";
pub const ROOTS: &str = "cordon.audit.forward.caFile";

// Any size or age can cost evidence, so each counts as loosening.
#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    Key::new(ON_FAILURE, Choice(&["gap", "stop"]), Tightens, "What happens when an event cannot be logged.").scope(UserOrManaged),
    Key::new(ROTATE, Integer(1, 1 << 20), Loosens, "The size at which a session's log goes on in another file.").scope(UserOrManaged),
    Key::new(KEEP_DAYS, Integer(0, 36_500), Loosens, "Logs older than this many days are removed. 0 keeps them all.").scope(UserOrManaged),
    Key::new(KEEP_SIZE, Integer(0, 1 << 30), Loosens, "The oldest days are removed while the logs are larger than this. 0 sets no limit.").scope(UserOrManaged),
    Key::new(COLLECTOR, Choice(&["off", "optional", "required"]), Tightens, "Whether sessions are also logged by `cordon audit collect`.").scope(ManagedOnly),
    Key::new(QUOTA, Integer(0, 1 << 30), Loosens, "How much the collector takes from one user in a day. 0 sets no limit.").scope(ManagedOnly),
    Key::new(PROMPTS, Flag, Tightens, "Whether the text of each prompt to an agent is logged.").scope(ManagedOnly),
    Key::new(PROXY, Text, Tightens, "The http:// URL of the proxy through which the receivers are reached.").scope(ManagedOnly),
    Key::new(OTLP, Text, Tightens, "The http:// or https:// URL of an OTLP receiver that gets every record.").scope(ManagedOnly),
    Key::new(HEADERS, Text, Tightens, "A file of `Name: value` lines, which are sent to the OTLP receiver.").scope(ManagedOnly),
    Key::new(SYSLOG, Text, Tightens, "The tcp:// or tls:// URL of a syslog receiver that gets every record.").scope(ManagedOnly),
    Key::new(ROOTS, Text, Tightens, "A PEM file of the authorities that vouch for the receivers, in place of the system's.").scope(ManagedOnly),
    Key::new(UNCONFINED, Flag, Tightens, "The collector logs known agents that run outside Cordon, unless this is false.").scope(ManagedOnly),
];
