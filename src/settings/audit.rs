//! `cordon.audit`: how the event log is kept, and where else it goes.

use std::path::{Path, PathBuf};

use cordon_audit::collector;
use cordon_policy::Effect;
use cordon_policy::audit::{AuditPolicy, Collection, Destination, Forwarding, Protocol};
use cordon_policy::network::Host;
use hyper::Uri;

use super::files::Files;
use super::finding::Error;
use super::keys::audit::{
    COLLECTOR, HEADERS, KEEP_DAYS, KEEP_SIZE, ON_FAILURE, OTLP, PROMPTS, PROXY, QUOTA, ROOTS,
    ROTATE, SYSLOG, UNCONFINED,
};
use super::merge::Merged;
use super::setting::Setting;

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
        logs_prompts: merged.switched_on(PROMPTS).is_some(),
        logs_unconfined: merged.value(UNCONFINED).is_none_or(Setting::is_true),
    })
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
        proxy: merged.value(PROXY).map(proxy).transpose()?,
    })
}

fn proxy(setting: &Setting) -> Result<(Host, u16), Error> {
    let form = format!("write http://HOST[:PORT], and put a Proxy-Authorization in {HEADERS}");
    let proxy = destination(setting.text().trim(), Protocol::Otlp).ok();
    let proxy = proxy.filter(|it| !it.tls).map(|it| (it.host, it.port));
    proxy.ok_or_else(|| setting.error(&setting.node, form))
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
