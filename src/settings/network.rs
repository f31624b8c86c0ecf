//! Reads `sandbox.network`.

mod requests;
mod sockets;

use std::time::Duration;

use cordon_policy::network::{Asking, HostPattern, Termination, Upstreams};
use cordon_policy::tools::Mode;
use cordon_policy::{Decision, Effect, Layer, Policy};

use super::document::Node;
use super::files::Files;
use super::finding::{Error, Findings, Kind};
use super::keys::ALLOWED_DOMAINS;
use super::keys::credentials::REGISTRIES;
use super::keys::network::{
    ALL_UNIX_SOCKETS, CLOSED_RANGES, DENIED_DOMAINS, HOST_MATCH, HTTP_PORT, LOCAL_BINDING,
    LOCAL_PORTS, PARENT_PROXY, PUBLISH, REASONS, REFUSE_OPAQUE, SOCKS_PORT, STRICT, STRIP_HEADERS,
    TERMINATE,
};
use super::merge::Merged;
use super::places::Places;
use super::setting::Setting;
pub use sockets::settle;

pub fn read<'a>(
    merged: &'a Merged,
    places: &Places,
    files: &mut Files<'a>,
    policy: &mut Policy,
    findings: &mut Findings,
) -> Result<(), Error> {
    read_hosts(merged, policy, findings)?;
    requests::read(merged, &mut policy.network, findings)?;
    sockets::read(merged, places, files, policy, findings);
    let options = &mut policy.network.options;
    let switch = |key| merged.switched_on(key).map(Setting::rule);
    options.publish.extend(
        merged
            .list(PUBLISH)
            .filter_map(|s| Some((port(s)?, s.rule()))),
    );
    options.local_binding = switch(LOCAL_BINDING);
    options.all_unix_sockets = switch(ALL_UNIX_SOCKETS);
    options.refuse_opaque = switch(REFUSE_OPAQUE);
    options.require_host_match = switch(HOST_MATCH);
    let is_locked = merged.locks.binding(Layer::User, ALLOWED_DOMAINS).is_some();
    options.asking = match policy.tools.mode {
        Mode::DontAsk => Asking::Never,
        _ if is_locked || switch(STRICT).is_some() => Asking::WithinTheList,
        _ => Asking::Freely,
    };
    options.upstreams = upstreams(merged)?;
    let headers = merged.list(STRIP_HEADERS);
    options
        .strip_response_headers
        .extend(headers.map(|s| s.text().trim().to_ascii_lowercase()));
    let reasons = merged.list(REASONS);
    options
        .reasons
        .extend(reasons.filter_map(|s| Some((s.member.clone()?, s.text().to_owned()))));
    match merged
        .value(TERMINATE)
        .filter(|s| s.node.flag() != Some(false))
    {
        Some(setting) => options.termination = Some(termination(setting, places, files, findings)?),
        None => {
            if let Some(setting) = merged.list(STRIP_HEADERS).next() {
                needs_termination(setting, findings);
            }
            // A login can only be put into a request that the gateway reads.
            let is_unset = merged.value(TERMINATE).is_none();
            if is_unset && merged.list(REGISTRIES).next().is_some() {
                options.termination = Some(Termination {
                    only_where_needed: true,
                    ..Termination::default()
                });
            }
        }
    }
    Ok(())
}

fn read_hosts(merged: &Merged, policy: &mut Policy, findings: &mut Findings) -> Result<(), Error> {
    let network = &mut policy.network;
    if let Some(lock) = merged.locks.on(ALLOWED_DOMAINS) {
        network.lock_to_managed(lock.clone());
    }
    for setting in merged.list(ALLOWED_DOMAINS).chain(merged.list(REGISTRIES)) {
        match setting.text().parse() {
            Ok(hosts) => network.add(Decision::Allow, hosts, setting.rule()),
            Err(error) => {
                let message = format!("\"{}\" is ignored: {error}", setting.text());
                findings.add(Kind::Malformed, setting.place(), message);
            }
        }
    }
    for setting in merged.list(LOCAL_PORTS) {
        for host in ["localhost", "127.0.0.1", "[::1]"] {
            let hosts = format!("{host}:{}", setting.node).parse();
            let hosts = hosts.map_err(|error| setting.error(&setting.node, error))?;
            network.add(Decision::Allow, hosts, setting.rule());
        }
    }
    for setting in merged.list(DENIED_DOMAINS) {
        let hosts = setting.text().parse().or_else(|error| {
            let host = super::permissions::evident_host(setting.text());
            let hosts = host
                .parse()
                .map_err(|_| setting.error(&setting.node, &error))?;
            let message = format!("\"{}\" is applied as {host}: {error}", setting.text());
            findings.add(Kind::Malformed, setting.place(), message);
            Ok(hosts)
        })?;
        network.add(Decision::Deny, hosts, setting.rule());
    }
    for setting in merged.list(CLOSED_RANGES) {
        let range = setting
            .text()
            .parse()
            .ok()
            .filter(|range: &HostPattern| range.range().is_some());
        let wrong = || {
            setting.error(
                &setting.node,
                "write an address or a range, such as 10.0.0.0/8",
            )
        };
        network.close_range(range.ok_or_else(wrong)?, setting.rule());
    }
    Ok(())
}

/// The highest layer that names a proxy decides alone, so no lower one can lead around it.
fn upstreams(merged: &Merged) -> Result<Upstreams, Error> {
    let settings = [HTTP_PORT, SOCKS_PORT, PARENT_PROXY].map(|key| merged.value(key));
    let highest = settings.iter().flatten().map(|s| s.layer()).max();
    let [http, socks, parent] = settings.map(|s| s.filter(|s| Some(s.layer()) == highest));
    let mut upstreams = Upstreams {
        http_port: http.and_then(port),
        socks_port: socks.and_then(port),
        ..Upstreams::default()
    };
    if let Some(parent) = parent {
        parent.expect_members(&["http", "https", "noProxy"])?;
        let text = |name| Ok(member(parent, name, "a string", Node::text)?.map(str::to_owned));
        (upstreams.http, upstreams.https, upstreams.no_proxy) =
            (text("http")?, text("https")?, text("noProxy")?);
    }
    Ok(upstreams)
}

fn termination<'a>(
    setting: &'a Setting,
    places: &Places,
    files: &mut Files<'a>,
    findings: &mut Findings,
) -> Result<Termination, Error> {
    setting.expect_members(&[
        "caCertPath",
        "caKeyPath",
        "excludeDomains",
        "extraCaCertPaths",
        "handshakeTimeoutMs",
        "maxTunnels",
        "onlyWhereNeeded",
    ])?;
    if let Some(key) = member(setting, "caKeyPath", "a string", Node::text)? {
        files.add_path(Effect::DenyRead, key, true, setting, findings)?;
        let message = "caCertPath and caKeyPath are ignored: each session makes its own authority";
        findings.add(Kind::Ignored, setting.place(), message);
    }
    let number = |name, least: i64, most: i64| {
        let in_range = |node: &Node| node.integer().filter(|n| (least..=most).contains(n));
        member(
            setting,
            name,
            &format!("a whole number from {least} to {most}"),
            in_range,
        )
    };
    let roots = member(setting, "extraCaCertPaths", "a list of strings", texts)?;
    Ok(Termination {
        exclude: host_list(setting, "excludeDomains")?.unwrap_or_default(),
        only_where_needed: member(setting, "onlyWhereNeeded", "true or false", Node::flag)?
            == Some(true),
        extra_roots: roots
            .into_iter()
            .flatten()
            .map(|path| setting.path(path, places))
            .collect(),
        max_tunnels: number("maxTunnels", 1, 65536)?.map(|n| n as usize),
        handshake_timeout: number("handshakeTimeoutMs", 100, 600_000)?
            .map(|n| Duration::from_millis(n as u64)),
    })
}

fn needs_termination(setting: &Setting, findings: &mut Findings) {
    let message = format!(
        "{} needs HTTPS to be read: set {TERMINATE} to {{}} in the user, flag or managed layer",
        setting.rule()
    );
    findings.add(Kind::Unenforced, setting.place(), message);
}

fn port(setting: &Setting) -> Option<u16> {
    setting.node.integer()?.try_into().ok()
}

/// An optional member of a setting that is a table, which must be `kind`.
pub fn member<'a, T>(
    setting: &'a Setting,
    name: &str,
    kind: &str,
    read: impl FnOnce(&'a Node) -> Option<T>,
) -> Result<Option<T>, Error> {
    let checked =
        |node| read(node).ok_or_else(|| setting.error(node, format!("\"{name}\" must be {kind}")));
    setting.node.get(name).map(checked).transpose()
}

/// A list of strings, or one string for a list of one.
fn texts(node: &Node) -> Option<Vec<&str>> {
    match &node.value {
        super::Value::List(items) => items.iter().map(Node::text).collect(),
        _ => Some(vec![node.text()?]),
    }
}

pub fn host_list(setting: &Setting, name: &str) -> Result<Option<Vec<HostPattern>>, Error> {
    let parse = |text: &str| {
        let wrong =
            |error| setting.error(&setting.node, format!("\"{text}\" in \"{name}\": {error}"));
        text.parse().map_err(wrong)
    };
    let list = member(setting, name, "a list of strings", texts)?;
    list.map(|list| list.into_iter().map(parse).collect())
        .transpose()
}
