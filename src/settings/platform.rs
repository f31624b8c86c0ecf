//! The choice of backend, the least that it must enforce, and the grants that only macOS has.

use cordon_policy::{Backend, Level, Platform};

use super::finding::Error;
use super::keys::platform::{BACKEND, MACH_LOOKUP, MINIMUM, TRUST_SERVICE};
use super::merge::Merged;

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
