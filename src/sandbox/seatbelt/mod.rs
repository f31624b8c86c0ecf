//! The macOS backend: a generated profile for `sandbox-exec`, and the same gateway.
//!
//! Making the profile and reading the system log's lines need no Mac, and are tested everywhere.
//! `monitor` is the part that runs there.

#[cfg(target_os = "macos")]
pub(super) mod monitor;
mod profile;
pub mod violation;

use serde::{Deserialize, Serialize};

pub use profile::{Particulars, Profile, Statement};

use cordon_policy::Policy;

/// What a policy grants that only this backend needs to be told.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Grants {
    services: Vec<String>,
    /// Loopback ports that a program may connect to. It asks no proxy for those.
    reachable: Vec<u16>,
    /// Ports on which a server may listen. `None` is any.
    servers: Option<Vec<u16>>,
}

impl Grants {
    pub fn of(policy: &Policy) -> Self {
        let network = &policy.network;
        let published: Vec<u16> = network
            .options
            .publish
            .iter()
            .map(|(port, _)| *port)
            .collect();
        let local = network
            .rules()
            .filter(|verdict| verdict.rule.key == "sandbox.network.allowLocalPorts");
        let local = local.filter_map(|verdict| verdict.rule.text.parse().ok());
        let is_allowed = |&port: &u16| {
            let mut hosts = ["localhost", "127.0.0.1", "[::1]"].into_iter();
            hosts.all(|host| {
                host.parse()
                    .is_ok_and(|host| network.decide(&host, Some(port)).allowed())
            })
        };
        Self {
            services: policy.platform.mach_services.clone(),
            reachable: local
                .filter(is_allowed)
                .chain(published.iter().copied())
                .collect(),
            servers: network.options.local_binding.is_none().then_some(published),
        }
    }
}
