//! The choice of backend, the least that it must enforce, and the grants that only macOS has.

use cordon_policy::{Backend, Level, Platform};

use super::finding::Error;
use super::key::Key;
use super::key::Power::{Loosens, LoosensIf, Tightens};
use super::key::Scope::{Personal, UserOrManaged};
use super::key::Shape::{self, Choice, Flag};
use super::merge::Merged;

pub const BACKENDS: &[&str] = &["auto", "native", "bwrap", "landlock", "walls", "seatbelt"];

const BACKEND: &str = "cordon.backend";
const MINIMUM: &str = "cordon.minimumLevel";
const MACH_LOOKUP: &str = "sandbox.network.allowMachLookup";
const TRUST_SERVICE: &str = "sandbox.enableWeakerNetworkIsolation";

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    Key::new(BACKEND, Choice(BACKENDS), LoosensIf(|node| node.text() != Some("auto")), "The mechanism that confines commands.").scope(Personal),
    // Walls alone let a command past a deny, so whatever rules out running bare rules them out too.
    Key::new(MINIMUM, Choice(&["walls", "rules", "full"]), Tightens, "The least that the backend must enforce.")
        .scope(UserOrManaged).acts_as(&["sandbox.failIfUnavailable"]),
    // A service acts outside the sandbox, and may fetch what it is asked to.
    Key::new(MACH_LOOKUP, Shape::TEXTS, Loosens, "On macOS, system services that may be reached. A final * is a wildcard.")
        .acts_as(&["sandbox.excludedCommands"]),
    Key::new(TRUST_SERVICE, Flag, Loosens, "On macOS, the service with which Go programs verify certificates may be reached.")
        .acts_as(&[super::keys::ALLOWED_DOMAINS]),
];

pub fn read(merged: &Merged) -> Result<Platform, Error> {
    let mut platform = Platform::default();
    if let Some(setting) = merged.value(BACKEND) {
        let named = Backend::ALL
            .into_iter()
            .find(|b| b.name() == setting.text());
        platform.backend = named.map(|backend| (backend, setting.rule()));
    }
    if let Some(setting) = merged.value(MINIMUM) {
        let level = match setting.text() {
            "walls" => Level::Walls,
            "rules" => Level::Rules,
            _ => Level::Full,
        };
        platform.minimum = (level, setting.rule());
    }
    for setting in merged.list(MACH_LOOKUP) {
        let name = setting.text().trim();
        if name.strip_suffix('*').unwrap_or(name).contains('*') {
            let message = "a service's name may have one *, at its end";
            return Err(setting.error(&setting.node, message.to_owned()));
        }
        platform.mach_services.push(name.to_owned());
    }
    let trust = merged.switched_on(TRUST_SERVICE);
    let trust = trust.map(|_| "com.apple.trustd.agent".to_owned());
    platform.mach_services.extend(trust);
    Ok(platform)
}
