//! `cordon.audit`: how the event log is kept, and where else it goes.

use std::path::{Path, PathBuf};

use cordon_audit::collector;
use cordon_policy::Effect;
use cordon_policy::audit::{AuditPolicy, Collection, Destination, Forwarding, Protocol};
use cordon_policy::network::Host;
use hyper::Uri;

use super::files::Files;
use super::finding::Error;
use super::key::Key;
use super::key::Power::{Loosens, Tightens};
use super::key::Scope::{ManagedOnly, UserOrManaged};
use super::key::Shape::{Choice, Integer, Text};
use super::merge::Merged;
use super::places::Places;
use super::setting::Setting;

const ON_FAILURE: &str = "cordon.audit.onFailure";
const ROTATE: &str = "cordon.audit.rotateMiB";
const KEEP_DAYS: &str = "cordon.audit.keepDays";
const KEEP_SIZE: &str = "cordon.audit.keepMiB";
const COLLECTOR: &str = "cordon.audit.collector";
const QUOTA: &str = "cordon.audit.collectorMiBPerUserDay";
const OTLP: &str = "cordon.audit.forward.otlp";
const HEADERS: &str = "cordon.audit.forward.otlpHeadersFile";
const SYSLOG: &str = "cordon.audit.forward.syslog";
const ROOTS: &str = "cordon.audit.forward.caFile";

// Any size or age can cost evidence, so each counts as loosening.
#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    Key::new(ON_FAILURE, Choice(&["gap", "stop"]), Tightens, "What happens when an event cannot be logged.").scope(UserOrManaged),
    Key::new(ROTATE, Integer(1, 1 << 20), Loosens, "The size at which a session's log goes on in another file.").scope(UserOrManaged),
    Key::new(KEEP_DAYS, Integer(0, 36_500), Loosens, "Logs older than this many days are removed. 0 keeps them all.").scope(UserOrManaged),
    Key::new(KEEP_SIZE, Integer(0, 1 << 30), Loosens, "The oldest days are removed while the logs are larger than this. 0 sets no limit.").scope(UserOrManaged),
    Key::new(COLLECTOR, Choice(&["off", "optional", "required"]), Tightens, "Whether sessions are also logged by `cordon audit collect`.").scope(ManagedOnly),
    Key::new(QUOTA, Integer(0, 1 << 30), Loosens, "How much the collector takes from one user in a day. 0 sets no limit.").scope(ManagedOnly),
    Key::new(OTLP, Text, Tightens, "The http:// or https:// URL of an OTLP receiver that gets every record.").scope(ManagedOnly),
    Key::new(HEADERS, Text, Tightens, "A file of `Name: value` lines, which are sent to the OTLP receiver.").scope(ManagedOnly),
    Key::new(SYSLOG, Text, Tightens, "The tcp:// or tls:// URL of a syslog receiver that gets every record.").scope(ManagedOnly),
    Key::new(ROOTS, Text, Tightens, "A PEM file of the authorities that vouch for the receivers, in place of the system's.").scope(ManagedOnly),
];

pub fn read(merged: &Merged) -> Result<AuditPolicy, Error> {
    let number = |key| {
        let number = merged.value(key)?.node.integer()?;
        u64::try_from(number).ok().filter(|&number| number > 0)
    };
    let stops = merged.value(ON_FAILURE).filter(|s| s.text() == "stop");
    Ok(AuditPolicy {
        stop_on_failure: stops.map(|setting| setting.rule()),
        rotate_at: number(ROTATE).map(|size| size << 20),
        keep_days: number(KEEP_DAYS),
        keep_bytes: number(KEEP_SIZE).map(|size| size << 20),
        collector: match merged.value(COLLECTOR) {
            Some(setting) if setting.text() == "required" => Collection::Required(setting.rule()),
            Some(setting) if setting.text() == "optional" => Collection::Optional,
            _ => Collection::Off,
        },
        collector_quota: number(QUOTA).map(|size| size << 20),
        forwarding: forwarding(merged)?,
    })
}

/// What the managed layer alone asks of the log, for work that belongs to no project.
pub fn managed() -> Result<AuditPolicy, Error> {
    let places = &Places::nowhere();
    let (policy, _) = super::build(super::managed::documents(places)?, places)?;
    Ok(policy.audit)
}

/// A command may neither speak to the collector, whatever sockets it is given, nor read a token.
pub(super) fn protect(policy: &AuditPolicy, files: &mut Files) {
    if !matches!(policy.collector, Collection::Off) {
        let folder = Path::new(collector::SOCKET).with_file_name("");
        files.protect(Effect::DenyRead, &folder, "the collector's socket");
    }
    if let Some(file) = &policy.forwarding.headers_file {
        files.protect(Effect::DenyRead, file, "the forwarder's headers");
    }
}

fn forwarding(merged: &Merged) -> Result<Forwarding, Error> {
    let named = [(OTLP, Protocol::Otlp), (SYSLOG, Protocol::Syslog)].into_iter();
    let named = named.filter_map(|(key, protocol)| Some((merged.value(key)?, protocol)));
    let destinations = named.map(|(setting, protocol)| {
        destination(setting.text().trim(), protocol)
            .map_err(|why| setting.error(&setting.node, why))
    });
    Ok(Forwarding {
        destinations: destinations.collect::<Result<_, _>>()?,
        ca_file: merged.value(ROOTS).map(absolute).transpose()?,
        headers_file: merged.value(HEADERS).map(absolute).transpose()?,
    })
}

fn absolute(setting: &Setting) -> Result<PathBuf, Error> {
    let path = Some(PathBuf::from(setting.text())).filter(|path| path.is_absolute());
    path.ok_or_else(|| setting.error(&setting.node, "write an absolute path"))
}

fn destination(text: &str, protocol: Protocol) -> Result<Destination, String> {
    let form = match protocol {
        Protocol::Otlp => "write https://HOST[:PORT][/PATH], or the same with http://",
        Protocol::Syslog => "write tls://HOST[:PORT] or tcp://HOST[:PORT]",
    };
    let url: Uri = text.parse().map_err(|_| form)?;
    let scheme = url.scheme_str().unwrap_or_default().to_ascii_lowercase();
    let path = url.path_and_query().map(|path| path.as_str());
    let path = path.filter(|path| !matches!(*path, "" | "/"));
    let (tls, usual_port) = match (protocol, scheme.as_str(), path) {
        (Protocol::Otlp, "http", _) => (false, 80),
        (Protocol::Otlp, "https", _) => (true, 443),
        (Protocol::Syslog, "tcp", None) => (false, 514),
        (Protocol::Syslog, "tls", None) => (true, 6514),
        _ => return Err(form.to_owned()),
    };
    let authority = url.authority().ok_or(form)?.as_str();
    if authority.contains('@') {
        return Err(format!("every user can read a login here: use {HEADERS}"));
    }
    let (host, port) = Host::with_port(authority).map_err(|why| why.to_string())?;
    Ok(Destination {
        protocol,
        tls,
        host,
        port: port.unwrap_or(usual_port),
        path: path.unwrap_or("/v1/logs").to_owned(),
    })
}
