//! What a policy grants that only this backend needs to be told.

use cordon_policy::{Backend, Policy};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Grants {
    pub(super) services: Vec<String>,
    /// Loopback ports that a program may connect to. It asks no proxy for those.
    pub(super) reachable: Vec<u16>,
    /// Ports on which a server may listen. `None` is any.
    pub(super) servers: Option<Vec<u16>>,
}

impl Grants {
    pub fn of(policy: &Policy, backend: Backend) -> Self {
        if backend != Backend::Seatbelt {
            return Self::default();
        }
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
