//! Which refusals a person may lift.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::{Entry, Host, NetVerdict, NetworkPolicy, Request};
use crate::{Decision, Layer};

/// Whether the settings let anybody be asked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Asking {
    #[default]
    Freely,
    /// A person may not widen the allow list.
    WithinTheList,
    Never,
}

impl NetworkPolicy {
    /// Whether a person's yes may overturn `verdict`. It never lifts a deny or opens a guarded
    /// address. Under a lock, a lower layer's ask rule can hold back what is allowed, but does
    /// not make anything else a matter for the user.
    pub fn may_ask(
        &self,
        host: &Host,
        port: Option<u16>,
        request: Option<&Request>,
        verdict: NetVerdict<'_>,
    ) -> bool {
        let is_ask = verdict.decision == Decision::Ask;
        if !(is_ask || verdict.is_unlisted()) || self.is_closed(host, port) {
            return false;
        }
        let allows = |entry: &Entry| {
            entry.decision == Decision::Allow
                && entry.hosts.matches_host(host)
                && port.is_none_or(|port| entry.hosts.covers_port(port))
                && request.is_none_or(|request| entry.requests.surely_cover(request))
        };
        match self.options.asking {
            Asking::Never => false,
            Asking::Freely if self.lock.is_none() => true,
            _ => {
                is_ask
                    && (verdict.rule.origin.layer == Layer::Managed
                        || self.entries.iter().any(allows))
            }
        }
    }

    /// As [`Self::decide`], but an ask that nobody may answer is the refusal that it comes to.
    pub fn outcome(&self, host: &Host, port: Option<u16>) -> NetVerdict<'_> {
        let verdict = self.decide(host, port);
        match verdict.decision == Decision::Ask && !self.may_ask(host, port, None, verdict) {
            true => NetVerdict::deny(verdict.rule),
            false => verdict,
        }
    }

    /// Whether the host is an address, or a name for one, that only a literal grant opens.
    pub fn is_closed(&self, host: &Host, port: Option<u16>) -> bool {
        let address = match host {
            Host::Ip(address) => Some(*address),
            Host::Name(name) => name.is_localhost().then(|| Ipv4Addr::LOCALHOST.into()),
        };
        address.is_some_and(|address| {
            self.refuse_address(host, address, port.unwrap_or(0), |_| false)
                .is_some()
        })
    }

    /// Whether `host` is the host's own loopback, and all that closes `port` there is the lack of
    /// an entry in `allowLocalPorts`.
    pub fn lacks_local_port(&self, host: &Host, port: u16) -> bool {
        if matches!(host, Host::Name(name) if !name.is_localhost()) {
            return false;
        }
        let addresses = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].map(Host::Ip);
        let spellings: Vec<_> = "localhost".parse().into_iter().chain(addresses).collect();
        let is_open_or_ungranted = |spelling: &Host| {
            let verdict = self.decide(spelling, Some(port));
            verdict.allowed() || verdict.is_unlisted() || verdict.is_guarded()
        };
        spellings.contains(host) && spellings.iter().all(is_open_or_ungranted)
    }

    /// Whether a person's yes may stand for an entry in `allowLocalPorts`.
    pub fn may_ask_for_local_port(&self, host: &Host, port: u16) -> bool {
        self.options.asking == Asking::Freely
            && self.lock.is_none()
            && self.lacks_local_port(host, port)
    }

    /// What stands against one request on a connection that is allowed or approved. A person's
    /// yes to a host lifts no rule about its methods or paths.
    pub fn objection(&self, host: &Host, port: u16, request: &Request) -> Option<NetVerdict<'_>> {
        let is_answered =
            |entry: &Entry| entry.decision == Decision::Ask && entry.requests.is_all();
        let verdict = self.judge_request(host, port, request, |entry| !is_answered(entry));
        Some(verdict).filter(|verdict| !verdict.allowed() && !verdict.is_unlisted())
    }
}
