//! Which hosts, addresses and requests a confined program may reach.
//!
//! A connection is judged in up to three steps: [`NetworkPolicy::decide`] on the host as asked
//! for, before any DNS query; [`NetworkPolicy::refuse_address`] on each address it resolves to;
//! and [`NetworkPolicy::decide_request`] on each HTTP request that the gateway can read.

mod address;
mod asking;
mod host;
mod options;
mod pattern;
mod request;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use address::{Guarded, forms};
pub use asking::Asking;
pub use host::{Host, HostError, Name};
pub use options::{Credential, Extract, NoMatch, Options, Source, Termination, Upstreams};
pub use pattern::{HostPattern, wildcard};
pub use request::{Methods, Request, Requests};

use super::{Decision, Layer, Rule};

const ALLOWED: &str = "sandbox.network.allowedDomains";

static UNLISTED: LazyLock<Rule> = LazyLock::new(|| Rule::built_in(ALLOWED, "not listed"));
static GUARDED: LazyLock<[(Guarded, Rule); 5]> = LazyLock::new(|| {
    use Guarded::{LinkLocal, Loopback, Metadata, NotUnicast, Own};
    [Loopback, LinkLocal, Metadata, Own, NotUnicast].map(|class| {
        let text = format!("{class} need a literal grant");
        (class, Rule::built_in(ALLOWED, &text))
    })
});

/// The default allows nothing.
#[derive(Debug, Clone, Default)]
pub struct NetworkPolicy {
    pub options: Options,
    entries: Vec<Entry>,
    /// Indices of `entries`, by [`HostPattern::ending`].
    by_ending: FxHashMap<String, SmallVec<[u32; 2]>>,
    /// Of the ranges among `entries`.
    prefix_lengths: BTreeSet<u8>,
    /// Where allowed names may not lead.
    closed_ranges: Vec<(HostPattern, Rule)>,
    /// Set when only the managed layer may allow.
    lock: Option<Rule>,
    /// These rules as they would be if the report-only files were enforced.
    trial: Option<Box<Self>>,
}

#[derive(Debug, Clone)]
struct Entry {
    decision: Decision,
    hosts: HostPattern,
    requests: Requests,
    rule: Rule,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NetVerdict<'a> {
    pub decision: Decision,
    /// A built-in rule where no written one matched.
    pub rule: &'a Rule,
}

impl NetVerdict<'_> {
    pub fn allowed(&self) -> bool {
        self.decision == Decision::Allow
    }

    /// No rule speaks of the host at all.
    pub fn is_unlisted(&self) -> bool {
        *self.rule == *UNLISTED
    }

    /// It is about an address that needs a literal grant, and has none.
    pub fn is_guarded(&self) -> bool {
        GUARDED.iter().any(|(_, built_in)| built_in == self.rule)
    }

    fn deny(rule: &Rule) -> NetVerdict<'_> {
        NetVerdict {
            decision: Decision::Deny,
            rule,
        }
    }
}

impl Entry {
    fn verdict(&self) -> NetVerdict<'_> {
        NetVerdict {
            decision: self.decision,
            rule: &self.rule,
        }
    }
}

impl NetworkPolicy {
    /// Adds a rule for everything on these hosts. The order of rules never changes a decision.
    pub fn add(&mut self, decision: Decision, hosts: HostPattern, rule: Rule) {
        if let Some(trial) = &mut self.trial {
            trial.add(decision, hosts.clone(), rule.clone());
        }
        self.add_for_requests(decision, hosts, Requests::ALL, rule);
    }

    /// Adds a rule for some methods or paths only.
    pub fn add_for_requests(
        &mut self,
        decision: Decision,
        hosts: HostPattern,
        requests: Requests,
        rule: Rule,
    ) {
        if decision != Decision::Allow || self.may_allow(&rule) {
            let alike = self.by_ending.entry(hosts.ending()).or_default();
            alike.push(self.entries.len() as u32);
            self.prefix_lengths
                .extend(hosts.range().map(|range| range.prefix_len()));
            self.entries.push(Entry {
                decision,
                hosts,
                requests,
                rule,
            });
        }
    }

    /// Forbids names to resolve into a range.
    pub fn close_range(&mut self, range: HostPattern, rule: Rule) {
        self.closed_ranges.push((range, rule));
    }

    /// Drops every allow from outside the managed layer, whether added before or after.
    pub fn lock_to_managed(&mut self, lock: Rule) {
        self.lock.get_or_insert(lock);
        self.by_ending.clear();
        for e in std::mem::take(&mut self.entries) {
            self.add_for_requests(e.decision, e.hosts, e.requests, e.rule);
        }
    }

    /// False if the lock keeps this rule from widening anything.
    pub fn may_allow(&self, rule: &Rule) -> bool {
        self.lock.is_none() || rule.origin.layer == Layer::Managed
    }

    /// Every rule in force, in the order added.
    pub fn rules(&self) -> impl Iterator<Item = NetVerdict<'_>> {
        let closed = self.closed_ranges.iter();
        let closed = closed.map(|(_, rule)| NetVerdict::deny(rule));
        // One rule may have several entries.
        let rules = self.entries.chunk_by(|one, next| one.rule == next.rule);
        rules.map(|entries| entries[0].verdict()).chain(closed)
    }

    /// Judges a connection: deny beats ask beats allow, and an unlisted host is denied. With no
    /// port, the answer is the most lenient that any port gets.
    pub fn decide(&self, host: &Host, port: Option<u16>) -> NetVerdict<'_> {
        if let Some(port) = port {
            return self.decide_port(host, port);
        }
        // Port 0 stands for the ports that no rule names.
        let named = self.about(host).filter_map(|e| e.hosts.port());
        named.fold(self.decide_port(host, 0), |best, port| {
            std::cmp::min_by_key(best, self.decide_port(host, port), |v| v.decision)
        })
    }

    fn decide_port(&self, host: &Host, port: u16) -> NetVerdict<'_> {
        let verdict = self.strictest(host, port, |entry| {
            entry.decision == Decision::Allow || entry.requests.is_all()
        });
        let address = match host {
            _ if verdict.decision == Decision::Deny => return verdict,
            Host::Ip(address) => *address,
            Host::Name(name) if name.is_localhost() => std::net::Ipv4Addr::LOCALHOST.into(),
            Host::Name(_) => return verdict,
        };
        let refusal = self.refuse_address(host, address, port, |_| false);
        refusal.unwrap_or(verdict)
    }

    /// Judges one HTTP request on a connection that [`Self::decide`] allowed.
    pub fn decide_request(&self, host: &Host, port: u16, request: &Request) -> NetVerdict<'_> {
        self.judge_request(host, port, request, |_| true)
    }

    fn judge_request(
        &self,
        host: &Host,
        port: u16,
        request: &Request,
        counts: impl Fn(&Entry) -> bool,
    ) -> NetVerdict<'_> {
        let verdict = self.strictest(host, port, |entry| match entry.decision {
            Decision::Allow => entry.requests.surely_cover(request),
            Decision::Ask | Decision::Deny => counts(entry) && entry.requests.may_cover(request),
        });
        // The narrow allow that the request fell outside of says more than "not listed".
        let mut allows = self
            .matching(host, port)
            .filter(|e| e.decision == Decision::Allow);
        match allows.next() {
            Some(narrow) if verdict.is_unlisted() => NetVerdict::deny(&narrow.rule),
            _ => verdict,
        }
    }

    /// A rule that holds only if every request to this host is read, if there is one.
    pub fn needs_reading(&self, host: &Host, port: u16) -> Option<&Rule> {
        let open = self
            .matching(host, port)
            .any(|e| e.decision == Decision::Allow && e.requests.is_all());
        self.matching(host, port)
            .find(|e| !e.requests.is_all() && (e.decision != Decision::Allow || !open))
            .map(|entry| &entry.rule)
    }

    /// Why the allowed `host` may not be reached at `address`, if it may not. `is_own` tells
    /// whether an address belongs to this machine.
    pub fn refuse_address(
        &self,
        host: &Host,
        address: IpAddr,
        port: u16,
        is_own: impl Fn(IpAddr) -> bool,
    ) -> Option<NetVerdict<'_>> {
        address::forms(address).find_map(|address| {
            let literal = Host::Ip(address);
            let written = self.strictest(&literal, port, |entry| {
                entry.hosts.range().is_some() && entry.requests.is_all()
            });
            if !written.allowed() && !written.is_unlisted() {
                return Some(written);
            }
            let mut closed = self.closed_ranges.iter();
            if let Some((_, rule)) = closed.find(|(range, _)| range.matches(&literal, port))
                && !(written.allowed() && matches!(host, Host::Ip(_)))
            {
                return Some(NetVerdict::deny(rule));
            }
            let class = Guarded::of(address).or_else(|| is_own(address).then_some(Guarded::Own))?;
            let (_, rule) = GUARDED.iter().find(|(of, _)| *of == class)?;
            (!self.grants(class, host, address, port)).then(|| NetVerdict::deny(rule))
        })
    }

    /// Whether an allow spells out this guarded address.
    fn grants(&self, class: Guarded, host: &Host, address: IpAddr, port: u16) -> bool {
        let allows = self
            .entries
            .iter()
            .filter(|e| e.decision == Decision::Allow);
        let mut patterns = allows.map(|e| &e.hosts).filter(|p| p.covers_port(port));
        patterns.any(|pattern| match pattern.range() {
            Some(range) => range.contains(&address) && class.is_meant_by(range),
            None => {
                class == Guarded::Loopback
                    && pattern.names_localhost()
                    && pattern.matches_host(host)
            }
        })
    }

    /// The flag or setting that would turn a refusal into an allow, or why none can. For a
    /// refusal by [`Self::refuse_address`], `host` is that address.
    pub fn remedy(&self, host: &Host, port: Option<u16>, verdict: NetVerdict<'_>) -> String {
        let rule = verdict.rule;
        let guarded = verdict.is_guarded();
        if !verdict.is_unlisted() && !guarded {
            return match rule.origin.layer {
                Layer::Managed => format!("only an administrator can change {}", rule.origin),
                _ => format!("change or remove \"{}\" in {}", rule.text, rule.origin),
            };
        }
        let entry = match port {
            Some(port) if guarded || !matches!(port, 80 | 443) => host.authority(port),
            _ => host.to_string(),
        };
        let is_localhost = ["localhost", "127.0.0.1", "::1"].contains(&&*host.to_string());
        match &self.lock {
            None if is_localhost && let Some(port) = port => {
                format!(
                    "--allow-domain {}, or add {port} to sandbox.network.allowLocalPorts",
                    quoted(&entry)
                )
            }
            Some(lock) => format!(
                "an administrator must add \"{entry}\" to {ALLOWED}: {} allows managed domains only",
                lock.origin
            ),
            None if let Some(name) = super::presets::for_host(host, port.unwrap_or(443)) => {
                format!("--policy {name}, or --allow-domain {entry}, or add it to {ALLOWED}")
            }
            None => format!("--allow-domain {}, or add it to {ALLOWED}", quoted(&entry)),
        }
    }

    fn matching(&self, host: &Host, port: u16) -> impl Iterator<Item = &Entry> {
        self.about(host).filter(move |e| e.hosts.covers_port(port))
    }

    /// The entries that cover `host` on some port, in the order added.
    fn about(&self, host: &Host) -> impl Iterator<Item = &Entry> {
        let mut indices: SmallVec<[u32; 8]> = SmallVec::new();
        let mut add = |ending: &str| {
            indices.extend(self.by_ending.get(ending).into_iter().flatten().copied())
        };
        add("");
        match host {
            Host::Name(name) => {
                std::iter::successors(Some(name.as_str()), |name| Some(name.split_once('.')?.1))
                    .for_each(add);
            }
            Host::Ip(address) => {
                let lengths = self.prefix_lengths.iter();
                let ranges = lengths.flat_map(|&length| IpNet::new(*address, length));
                ranges.for_each(|range| add(&range.trunc().to_string()));
            }
        }
        indices.sort_unstable();
        let entries = indices
            .into_iter()
            .map(|index| &self.entries[index as usize]);
        entries.filter(move |e| e.hosts.matches_host(host))
    }

    /// Among equals the highest layer's rule is named, since it is the hardest to change.
    fn strictest(
        &self,
        host: &Host,
        port: u16,
        applies: impl Fn(&Entry) -> bool,
    ) -> NetVerdict<'_> {
        self.matching(host, port)
            .filter(|entry| applies(entry))
            .max_by_key(|entry| (entry.decision, entry.rule.origin.layer))
            .map_or(NetVerdict::deny(&UNLISTED), Entry::verdict)
    }
}

/// Brackets mean something to a shell.
fn quoted(entry: &str) -> String {
    match entry.contains('[') {
        true => format!("'{entry}'"),
        false => entry.to_owned(),
    }
}
