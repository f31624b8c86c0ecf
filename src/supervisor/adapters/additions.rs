//! What an adapter leaves with the agent for the length of the session.

use std::fs::File;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use cordon_audit::Log;
use cordon_policy::network::{Host, NetworkPolicy};
use cordon_policy::{Decision, Rule};
use cordon_sandbox::StandIn;

use super::login::Login;
use super::saved::Saved;
use crate::noise::CHORE;

#[derive(Default)]
pub struct Additions {
    /// The scripts that take the place of the system's shells.
    pub(super) covers: Vec<StandIn>,
    /// Hosts that the agent calls on each start, and does without.
    pub(super) chores: Vec<Host>,
    /// The copies of its settings in which it may save choices.
    pub(super) saved: Vec<Saved>,
    logins: Mutex<Vec<Login>>,
}

impl Additions {
    /// Spares the user a question about such a host. A rule that names it still decides.
    pub(crate) fn refuse_chores(&self, network: &mut NetworkPolicy) {
        for host in &self.chores {
            if network.decide(host, Some(443)).is_unlisted()
                && let Ok(hosts) = host.to_string().parse()
            {
                let text = format!("it works without {host}; --agent-domain allows that");
                network.add(Decision::Deny, hosts, Rule::built_in(CHORE, &text));
            }
        }
    }

    pub(super) fn add_login(&mut self, login: Option<Login>) {
        let logins = self.logins.get_mut();
        logins.unwrap_or_else(PoisonError::into_inner).extend(login);
    }

    pub(crate) fn exchange_logins(&self) -> anyhow::Result<()> {
        let mut logins = self.logins.lock().unwrap_or_else(PoisonError::into_inner);
        logins
            .iter_mut()
            .map(Login::exchange)
            .fold(Ok(()), Result::and)
    }

    /// The agent would save `text` as `path`. False if it should tell its user that it could not.
    pub(crate) fn take_offer(&self, path: &Path, text: File, log: &Log) -> bool {
        let saved = self.saved.iter().find(|it| it.path == path);
        saved.is_some_and(|it| it.take(text, log).is_ok())
    }

    pub(crate) fn covers(&self) -> &[StandIn] {
        &self.covers
    }
}
