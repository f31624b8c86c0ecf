//! Publishes a confined server's port while a live session runs: on request, after a person's yes,
//! or because the settings now list it.

use std::sync::Arc;

use anyhow::{Context as _, bail};
use cordon_audit::{Event, Kind};
use cordon_gateway::{ApprovalRequest, Approver, Ports};
use cordon_policy::tools::Mode;
use cordon_policy::{Decision, Layer, Rule};
use cordon_protocol::approval::{Answer, Subject};
use cordon_protocol::net::Caller;
use cordon_settings::keys::{LOCAL_BINDING, PUBLISH};
use cordon_text::printable;

use crate::{Context, Live, Notice};

impl Context {
    /// The administrator's lock that keeps a user from publishing a port.
    pub(crate) fn lock_on_ports(&self) -> Option<&Rule> {
        let locks = &self.settings.merged.locks;
        let mut keys = [PUBLISH, LOCAL_BINDING].into_iter();
        keys.find_map(|key| locks.binding(Layer::Flag, key))
    }

    fn listing(&self, port: u16) -> Option<&Rule> {
        let mut listed = self.policy.network.options.publish.iter();
        listed.find(|it| it.0 == port).map(|(_, rule)| rule)
    }
}

impl Live {
    /// For the rest of the session, on the word of `who`.
    pub fn publish(self: &Arc<Self>, port: u16, who: &str) -> anyhow::Result<()> {
        self.refresh();
        if let Some(lock) = self.context().lock_on_ports() {
            self.log.record(Event {
                approver: Some(who.to_owned()),
                ..event(port, Decision::Deny, lock.clone())
            });
            let origin = &lock.origin;
            bail!("an administrator must add port {port} to {PUBLISH}, which {origin} locks");
        }
        let rule = Rule::built_in(Rule::APPROVAL, &format!("session, by {who}"));
        self.open_port(port, rule, |live| live.context().lock_on_ports().is_none())
    }

    /// A server has waited in vain for a visitor. `is_agents` says in which sandbox.
    pub(crate) fn offer_port(
        self: &Arc<Self>,
        port: u16,
        process: Option<String>,
        is_agents: bool,
    ) {
        let context = self.context();
        if !self.asks_about_ports()
            || is_agents != self.serves_from_the_agent()
            || context.policy.tools.mode == Mode::DontAsk
            || context.policy.network.options.local_binding.is_some()
            || context.lock_on_ports().is_some()
            || self.ports().is_none_or(|ports| ports.is_open(port))
        {
            return;
        }
        let answer = self.approvals.ask(ApprovalRequest {
            subject: Subject::Port { port },
            caller: process.map(|process| Caller {
                process,
                pid: 0,
                command_id: None,
            }),
            rule: Rule::built_in("default", "a server is reachable only in its sandbox"),
            longest: Answer::Always,
            call: None,
        });
        let live = Arc::downgrade(self);
        let wait = move || {
            if let Ok(Ok(approval)) = answer.blocking_recv()
                && let Some(live) = live.upgrade()
            {
                let rule = approval.rule.clone();
                let opened = live.open_port(port, rule, move |live| {
                    live.approvals.stands(&approval) && live.context().lock_on_ports().is_none()
                });
                live.report(opened);
            }
        };
        let _ = std::thread::Builder::new().name("port".into()).spawn(wait);
    }

    /// Opens the ports that the settings have gained. Each closes again if they lose it.
    pub(crate) fn publish_listed(self: &Arc<Self>) {
        let listed = |live: &Self| live.server_context().policy.network.options.publish.clone();
        for (port, rule) in listed(self) {
            if self.ports().is_some_and(|ports| !ports.is_open(port)) {
                let holds = move |live: &Self| live.server_context().listing(port).is_some();
                self.report(self.open_port(port, rule, holds));
            }
        }
    }

    /// `holds` is asked at each connection.
    fn open_port(
        self: &Arc<Self>,
        port: u16,
        rule: Rule,
        holds: impl Fn(&Self) -> bool + Send + Sync + 'static,
    ) -> anyhow::Result<()> {
        let ports = self.ports().context(
            "this session's backend has no way in: start it with --publish, and Cordon says what is missing",
        )?;
        let live = Arc::downgrade(self);
        let opened = ports.open(port, move || live.upgrade().is_some_and(|it| holds(&it)));
        opened.with_context(|| format!("cannot publish port {port} on 127.0.0.1"))?;
        self.log.record(event(port, Decision::Allow, rule));
        Ok(())
    }

    fn report(&self, opened: anyhow::Result<()>) {
        if let Err(error) = opened {
            (self.session.notices)(Notice::Sandbox(printable(format!("{error:#}"))));
        }
    }

    fn ports(&self) -> Option<&Ports> {
        match self.serves_from_the_agent() {
            true => self.agent_ports.get(),
            false => self.commands.ports.as_ref(),
        }
    }
}

fn event(port: u16, decision: Decision, rule: Rule) -> Event {
    Event {
        port: Some(port),
        operation: Some("publish".to_owned()),
        ..Event::new(Kind::Network, decision, rule)
    }
}
