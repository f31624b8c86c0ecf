//! Lifts a refusal after the fact, where a person could have been asked beforehand.
//!
//! A grant is an approval like any other: it is stored and logged, `cordon approve` lists and
//! revokes it, and no deny or lock gives way to it.

use anyhow::{Context as _, ensure};
use cordon_audit::{Kind, Record};
use cordon_policy::network::Host;
use cordon_protocol::approval::{Answer, Subject};

use crate::Live;
use crate::approvals::{Store, folder_layer};
use crate::attendant::folder_to_grant;

impl Live {
    /// What would lift `refusal`, and for how long at most, if the policy lets the user grant it.
    pub fn grantable(&self, refusal: &Record) -> Option<(Subject, Answer)> {
        let context = self.context();
        let policy = &context.policy;
        match refusal.kind {
            Kind::Network => {
                let (host, port): (Host, _) =
                    (refusal.domain.as_ref()?.parse().ok()?, refusal.port?);
                let verdict = policy.network.decide(&host, Some(port));
                let is_about_the_host = verdict.rule.to_string() == refusal.rule;
                let longest = if verdict.is_unlisted() {
                    Answer::Always
                } else {
                    Answer::Session
                };
                let subject = Subject::Host {
                    host: host.to_string(),
                    port,
                };
                let may_ask = policy.network.may_ask(&host, Some(port), None, verdict);
                (is_about_the_host && may_ask).then_some((subject, longest))
            }
            Kind::FsWrite if policy.limitations.on_writes.is_none() && context.draft.is_none() => {
                let path = refusal
                    .exact_path()
                    .filter(|path| policy.files.write(path).by_default)?;
                let makes_it = refusal.operation.as_deref() == Some("mkdir");
                let folder = folder_to_grant(&context, &self.layers.places, &path, makes_it)?;
                Some((
                    Subject::Folder {
                        path: folder.to_str()?.to_owned(),
                    },
                    Answer::Always,
                ))
            }
            _ => None,
        }
    }

    /// Gives what may now be done.
    pub fn grant(&self, refusal: &Record, lasts: Answer, who: &str) -> anyhow::Result<String> {
        self.refresh();
        let (subject, longest) = self
            .grantable(refusal)
            .context("the policy does not let you grant this")?;
        ensure!(
            lasts >= Answer::Session,
            "a grant lasts for the session or always"
        );
        ensure!(lasts <= longest, "this can be granted for the session only");
        let id = self
            .approvals
            .grant(&subject, lasts, who)
            .context("cannot store the approval")?;
        if let (Subject::Folder { path }, Some(refused)) = (&subject, refusal.exact_path()) {
            self.admit_folder(&id, path)?;
            self.refresh();
            let context = self.context();
            let verdict = context.policy.files.write(&refused);
            if !verdict.allowed {
                self.approvals
                    .revoke(&id, "Cordon, since it had no effect")?;
                anyhow::bail!(
                    "{} ({}) still refuses it",
                    verdict.rule,
                    verdict.rule.origin
                );
            }
        }
        Ok(subject.to_string())
    }

    /// Puts in force the folders that the user has approved for good in this workspace.
    pub fn admit_approved_folders(&self) -> anyhow::Result<()> {
        for grant in self.approvals.list() {
            if let Subject::Folder { path } = &grant.subject {
                self.admit_folder(&grant.id, path)?;
            }
        }
        self.refresh();
        Ok(())
    }

    fn admit_folder(&self, id: &str, path: &str) -> anyhow::Result<()> {
        let places = &self.layers.places;
        let layer = folder_layer(&format!("approval {id}"), path, places)?;
        self.layers
            .add_approval(Store::new(&places.state_dir).file(id), layer);
        Ok(())
    }

    /// Whether it is about the agent's own connection to one of its servers.
    pub fn is_for_the_model(&self, record: &Record) -> bool {
        let mut endpoints = self.agent.iter().flat_map(|agent| &agent.endpoints);
        record.command_id.is_none()
            && endpoints.any(|(host, port, _)| {
                record.domain == Some(host.to_string()) && record.port == Some(*port)
            })
    }
}
