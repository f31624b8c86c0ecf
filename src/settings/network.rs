//! Reads `sandbox.network`.

use super::finding::{Error, Findings, Kind};
use super::key::Power::{Loosens, Tightens};
use super::key::Shape::{Any, Flag};
use super::key::{Key, Shape};
use super::keys::ALLOWED_DOMAINS;
use super::merge::Merged;
use super::places::Places;
use crate::policy::{Decision, Policy};

const NOT_OFFERED: &str = "the gateway does not offer it";

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    Key::new(ALLOWED_DOMAINS, Shape::TEXTS, Loosens, "Hosts that may be reached."),
    Key::new("sandbox.network.deniedDomains", Shape::TEXTS, Tightens, "Hosts that may not be reached, whatever allows them."),
    Key::ignored("cordon.publish", Shape::PORTS, NOT_OFFERED),
    Key::ignored("sandbox.network.allowLocalBinding", Flag, NOT_OFFERED),
    Key::ignored("sandbox.network.allowLocalPorts", Shape::PORTS, NOT_OFFERED).acts_as(&[ALLOWED_DOMAINS]),
    Key::ignored("sandbox.network.allowUnixSockets", Shape::TEXTS, NOT_OFFERED),
    Key::ignored("sandbox.network.allowAllUnixSockets", Flag, NOT_OFFERED),
    Key::ignored("sandbox.network.allow", Shape::TEXTS_OR_TABLES, NOT_OFFERED).acts_as(&[ALLOWED_DOMAINS]),
    Key::ignored("sandbox.network.allowRead", Shape::TEXTS_OR_TABLES, NOT_OFFERED).acts_as(&[ALLOWED_DOMAINS]),
    Key::ignored("sandbox.network.allowWrite", Shape::TEXTS_OR_TABLES, NOT_OFFERED).acts_as(&[ALLOWED_DOMAINS]),
    Key::ignored("sandbox.network.allowMachLookup", Shape::TEXTS, NOT_OFFERED),
    Key::ignored("sandbox.network.trustGitOverSsh", Any, NOT_OFFERED),
    Key::ignored("sandbox.network.allowPlaintextHeaderSet", Flag, NOT_OFFERED),
    Key::ignored("sandbox.network.tlsTerminate", Shape::Table, NOT_OFFERED),
    Key::unenforced("sandbox.network.ask", Shape::TEXTS_OR_TABLES),
    Key::unenforced("sandbox.network.askRead", Shape::TEXTS_OR_TABLES),
    Key::unenforced("sandbox.network.askWrite", Shape::TEXTS_OR_TABLES),
    Key::unenforced("sandbox.network.deny", Shape::TEXTS_OR_TABLES),
    Key::unenforced("sandbox.network.denyRead", Shape::TEXTS_OR_TABLES),
    Key::unenforced("sandbox.network.denyWrite", Shape::TEXTS_OR_TABLES),
    Key::unenforced("sandbox.network.deniedResolvedAddresses", Shape::TEXTS),
    Key::unenforced("sandbox.network.httpProxyPort", Shape::PORT),
    Key::unenforced("sandbox.network.socksProxyPort", Shape::PORT),
    Key::unenforced("sandbox.network.parentProxy", Shape::Table),
    Key::unenforced("sandbox.network.mitmProxy", Shape::Table),
    Key::unenforced("sandbox.network.stripResponseHeaders", Shape::TEXTS),
    Key::unenforced("sandbox.network.refuseOpaqueTunnels", Flag),
    Key::unenforced("sandbox.network.requireHostMatch", Flag),
    Key::irrelevant("sandbox.network.strictAllowlist"),
    Key::irrelevant("sandbox.network.default"),
    Key::irrelevant("sandbox.network.covers"),
    Key::irrelevant("sandbox.network.deniedDomainReasons"),
    Key::irrelevant("sandbox.network.ambiguousRequestTarget"),
];

pub fn read(
    merged: &Merged,
    _places: &Places,
    policy: &mut Policy,
    findings: &mut Findings,
) -> Result<(), Error> {
    if let Some(lock) = merged.locks.on(ALLOWED_DOMAINS) {
        policy.network.lock_to_managed(lock.clone());
    }
    for setting in merged.list(ALLOWED_DOMAINS) {
        match setting.text().parse() {
            Ok(hosts) => policy.network.add(Decision::Allow, hosts, setting.rule()),
            Err(error) => {
                let message = format!("\"{}\" is ignored: {error}", setting.text());
                findings.add(Kind::Malformed, setting.place(), message);
            }
        }
    }
    for setting in merged.list("sandbox.network.deniedDomains") {
        let hosts = setting.text().parse().or_else(|error| {
            let host = super::permissions::evident_host(setting.text());
            let hosts = host
                .parse()
                .map_err(|_| setting.error(&setting.node, &error))?;
            let message = format!("\"{}\" is applied as {host}: {error}", setting.text());
            findings.add(Kind::Malformed, setting.place(), message);
            Ok(hosts)
        })?;
        policy.network.add(Decision::Deny, hosts, setting.rule());
    }
    Ok(())
}
