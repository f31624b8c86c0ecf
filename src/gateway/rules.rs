//! The policy that a running gateway goes by, which can be swapped, and the connections that a
//! swap or a revoked approval must close.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use cordon_audit::{Event, Kind, Log};
use cordon_http::tls::{Certificate, read_roots};
use cordon_policy::network::NetworkPolicy;
use cordon_policy::{Decision, Environment, Rule};
use cordon_protocol::approval::Answer;
use cordon_protocol::net::Caller;

use super::approval::{Approval, Approver, longest};
use super::lock::lock;
use super::pool::Pool;
use super::resolver::is_own;
use super::stream::Activity;
use super::target::Target;
use super::upstream::Routes;

/// How soon a connection ends after its approval is revoked.
const REVOCATION_TIME: Duration = Duration::from_millis(500);
/// Where users of other agents have named their company's certificate authority.
pub(super) const ROOTS_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";

pub struct Rules {
    policy: Mutex<Arc<NetworkPolicy>>,
    /// The session's variables that name the operator's proxies.
    proxies: Environment,
    /// What the supervisor's own requests trust beside the system's roots. They are read at the
    /// start, so that no command can add to them.
    pub(super) own_roots: Vec<Certificate>,
    pub(super) approver: OnceLock<Arc<dyn Approver>>,
    pub(super) pool: Pool,
    /// By address.
    open: Mutex<HashMap<usize, Weak<Passage>>>,
}

/// Where one client's connection leads.
pub struct Passage {
    rules: Arc<Rules>,
    log: Log,
    caller: Option<Caller>,
    activity: Activity,
    reached: Mutex<Vec<Reach>>,
    is_watched: AtomicBool,
}

pub struct Reach {
    target: Target,
    pub address: Option<IpAddr>,
    pub approval: Option<Approval>,
    /// The gateway moves the bytes without reading requests.
    pub is_opaque: bool,
}

impl Rules {
    pub fn new(policy: &NetworkPolicy, env: &Environment) -> Arc<Self> {
        let mut proxies = env.clone();
        proxies.retain(|name, _| {
            name.to_ascii_lowercase()
                .as_encoded_bytes()
                .ends_with(b"_proxy")
        });
        let file = env.get(std::ffi::OsStr::new(ROOTS_VARIABLE));
        let own_roots = file.and_then(|file| read_roots(file.as_ref()).ok());
        Arc::new(Self {
            proxies,
            own_roots: own_roots.unwrap_or_default(),
            policy: Mutex::new(Arc::new(policy.clone())),
            approver: OnceLock::new(),
            pool: Pool::default(),
            open: Mutex::default(),
        })
    }

    pub(super) fn routes(&self) -> Routes {
        let variable = |name: &str| {
            self.proxies
                .get(std::ffi::OsStr::new(name))?
                .to_str()
                .map(str::to_owned)
        };
        Routes::new(&self.policy().options.upstreams, variable)
    }

    /// Names whom to ask. Without this, whatever needs a person is refused.
    pub fn consult(&self, approver: Arc<dyn Approver>) {
        let _ = self.approver.set(approver);
    }

    /// Whether the target is a port of the host's loopback that a person's yes may open.
    pub(super) fn may_open_local(&self, policy: &NetworkPolicy, target: &Target) -> bool {
        self.approver.get().is_some_and(|it| it.opens_local_ports())
            && policy.may_ask_for_local_port(&target.host, target.port)
    }

    pub fn policy(&self) -> Arc<NetworkPolicy> {
        Arc::clone(&lock(&self.policy))
    }

    /// Puts `policy` in force, and closes each connection that it would not have let through.
    pub fn swap(&self, policy: &NetworkPolicy) {
        let mut policy = policy.clone();
        // Confined programs were given the certificate authority, or none, at the start.
        policy.options.termination = self.policy().options.termination.clone();
        *lock(&self.policy) = Arc::new(policy);
        self.close_idle();
        let open: Vec<_> = lock(&self.open).values().cloned().collect();
        open.iter()
            .filter_map(Weak::upgrade)
            .for_each(|passage| passage.check());
    }

    /// Closes the supervisor's own idle connections, if an earlier policy allowed them.
    pub(super) fn close_idle(&self) {
        self.pool.retain(&self.policy());
    }

    /// The rule that the connection now breaks, if any.
    fn broken_by(&self, reach: &Reach) -> Option<Rule> {
        let (policy, Target { host, port }) = (self.policy(), &reach.target);
        let verdict = policy.decide(host, Some(*port));
        let is_local = self.may_open_local(&policy, &reach.target);
        let is_approved = |approval: &Approval| {
            (is_local || policy.may_ask(host, Some(*port), None, verdict))
                && approval.lasts <= longest(verdict)
                && self
                    .approver
                    .get()
                    .is_some_and(|approver| approver.stands(approval))
        };
        if !verdict.allowed() && !reach.approval.as_ref().is_some_and(is_approved) {
            return Some(verdict.rule.clone());
        }
        let by_address = reach
            .address
            .filter(|_| !(is_local && reach.approval.is_some()))
            .and_then(|address| policy.refuse_address(host, address, *port, is_own));
        let unread = must_read(&policy, &reach.target);
        by_address
            .map(|verdict| verdict.rule)
            .or(unread.filter(|_| reach.is_opaque))
            .cloned()
    }
}

impl Passage {
    pub fn open(
        rules: &Arc<Rules>,
        log: &Log,
        caller: Option<Caller>,
        activity: &Activity,
    ) -> Arc<Self> {
        let passage = Arc::new(Self {
            rules: Arc::clone(rules),
            log: log.clone(),
            caller,
            activity: activity.clone(),
            reached: Mutex::default(),
            is_watched: AtomicBool::new(false),
        });
        lock(&rules.open).insert(Arc::as_ptr(&passage).addr(), Arc::downgrade(&passage));
        passage
    }

    /// Records something about the way to `target`, which `judge` has let through.
    pub fn note(
        &self,
        judge: &Arc<NetworkPolicy>,
        target: &Target,
        change: impl FnOnce(&mut Reach),
    ) {
        let mut reached = lock(&self.reached);
        let known = reached.iter().position(|reach| reach.target == *target);
        let index = known.unwrap_or_else(|| {
            reached.push(Reach {
                target: target.clone(),
                address: None,
                approval: None,
                is_opaque: false,
            });
            reached.len() - 1
        });
        change(&mut reached[index]);
        drop(reached);
        // A swap since the judgement did not see this yet.
        if !Arc::ptr_eq(judge, &self.rules.policy()) {
            self.check();
        }
    }

    /// Keeps `approval` for as long as the connection lasts, or until it is revoked.
    pub fn rely_on(
        self: &Arc<Self>,
        judge: &Arc<NetworkPolicy>,
        target: &Target,
        approval: &Approval,
    ) {
        self.note(judge, target, |reach| {
            reach.approval = Some(approval.clone())
        });
        if approval.lasts > Answer::Once && !self.is_watched.swap(true, Ordering::Relaxed) {
            tokio::spawn(watch(Arc::downgrade(self)));
        }
    }

    /// A proxy client has gone on to another server.
    pub fn forget(&self) {
        lock(&self.reached).clear();
    }

    pub fn approval(&self, target: &Target) -> Option<Approval> {
        self.about(target, |reach| reach.approval.clone())
    }

    pub fn address(&self, target: &Target) -> Option<IpAddr> {
        self.about(target, |reach| reach.address)
    }

    fn about<T>(&self, target: &Target, read: impl FnOnce(&Reach) -> Option<T>) -> Option<T> {
        read(
            lock(&self.reached)
                .iter()
                .find(|reach| reach.target == *target)?,
        )
    }

    /// Ends the connection if the policy in force is against it.
    fn check(&self) {
        let reached = lock(&self.reached);
        let mut broken = reached
            .iter()
            .filter_map(|reach| Some((&reach.target, self.rules.broken_by(reach)?)));
        if let Some((target, rule)) = broken.next()
            && self.activity.end()
        {
            let caller = self.caller.as_ref();
            self.log.record(Event {
                domain: Some(target.host.to_string()),
                port: Some(target.port),
                process: caller.map(|caller| caller.process.clone()),
                command_id: caller.and_then(|caller| caller.command_id),
                pid: caller.map(|caller| caller.pid),
                operation: Some("close".to_owned()),
                detail: Some("the connection was open, and is no longer allowed".to_owned()),
                ..Event::new(Kind::Network, Decision::Deny, rule)
            });
        }
    }
}

/// The rule, if any, that holds only while every request to the target is read.
pub fn must_read<'a>(policy: &'a NetworkPolicy, target: &Target) -> Option<&'a Rule> {
    let for_all = policy.options.refuse_opaque.as_ref();
    policy.needs_reading(&target.host, target.port).or(for_all)
}

/// An approval is revoked by another process, which knows of no connection.
async fn watch(passage: Weak<Passage>) {
    loop {
        tokio::time::sleep(REVOCATION_TIME).await;
        match passage.upgrade() {
            Some(passage) => passage.check(),
            None => return,
        }
    }
}

impl Drop for Passage {
    fn drop(&mut self) {
        lock(&self.rules.open).remove(&std::ptr::from_ref(self).addr());
    }
}
