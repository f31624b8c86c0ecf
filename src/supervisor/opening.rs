//! A session's first records: what it runs under and where, and what a lock kept from it.
//!
//! They cost a start two or three small reads. No git runs.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use cordon_audit::{Event, Finding, Kind, Log, Record, Start};
use cordon_files::{open_regular, read_regular};
use cordon_policy::{Decision, Layer, Rule};
use cordon_settings::{Setting, Status};
use cordon_workspace::Workspace;

use super::context::Context;
use super::labels;
use super::noise::Noise;

/// A longer list of references is not searched to its end.
const PACKED_REFS: u64 = 1 << 20;
const MOST_OVERRIDES: usize = 20;

/// What people and projects keep in their files whatever machine they are on.
const EVERYDAY_GRANTS: [&str; 8] = [
    "cordon.presets",
    "enableAllProjectMcpServers",
    "enabledMcpjsonServers",
    "env",
    "hooks",
    "permissions.allow",
    "sandbox.network.allowedDomains",
    "sandbox.network.allowLocalBinding",
];

impl Context {
    pub(super) fn log_opening(&self, log: &Log) {
        let mut labels = labels::of_the_job(&self.env);
        if !labels.is_empty() || self.variable("CI").is_some_and(|it| it == "true") {
            log.flush_at_the_end();
        }
        labels.extend(self.labels.clone());
        log.label(labels);
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let (branch, commit) = head(&self.workspace);
        let mut sources = self.settings.sources.iter();
        let start = Start {
            policy_hash: self.hashes.all.clone(),
            managed_hash: self.hashes.managed.clone(),
            signed: sources.find_map(|source| source.signed.clone()),
            home: text(&self.home),
            repository: (self.workspace.git_dir.as_ref()).map(|_| text(&self.workspace.root)),
            branch,
            commit,
        };
        let rule = Rule::built_in("audit", "the session began");
        log.record(Event {
            start: Some(Box::new(start)),
            ..Event::new(Kind::Session, Decision::Allow, rule)
        });
        self.log_overrides(log);
        self.log_variables_on_trial(log);
    }

    /// Logs the grants that a lock or a managed value kept from counting, attempts first.
    pub(super) fn log_overrides(&self, log: &Log) {
        let mut events: Vec<_> = self.settings.merged.all().filter_map(overridden).collect();
        events.sort_by_key(|event| event.finding.is_none());
        for event in events.into_iter().take(MOST_OVERRIDES) {
            log.record(event);
        }
    }

    /// Has the log mark the refusals that `command` meets on every run.
    pub fn mark_routine(self: Arc<Self>, log: &Log, command: Vec<std::ffi::OsString>) {
        log.tell_routine_by(move |record: &Record| {
            let noise = Noise::new(&self, &command);
            noise.is_routine(record)
                || record.kind == Kind::Network && noise.is_incidental(record)
                || noise.is_waived(record)
        });
    }
}

fn overridden(setting: &Setting) -> Option<Event> {
    let Status::Locked(lock) = &setting.status else {
        return None;
    };
    let is_everyday = setting.layer() != Layer::Flag && EVERYDAY_GRANTS.contains(&setting.key.name);
    let is_by_an_admin = lock.origin.layer == Layer::Managed && setting.layer() != Layer::Managed;
    (setting.is_grant && is_by_an_admin).then(|| {
        let grant = setting.rule();
        Event {
            operation: Some(Event::OVERRIDE.to_owned()),
            detail: Some(format!("{grant} ({})", grant.origin)),
            finding: (!is_everyday).then_some(Finding::LockAttempt),
            ..Event::new(Kind::Policy, Decision::Deny, Rule::clone(lock))
        }
    })
}

/// The branch that is checked out, and its commit. A repository with a reftable shows neither.
fn head(workspace: &Workspace) -> (Option<String>, Option<String>) {
    let line = |path: &Path| {
        let bytes = read_regular(path, 1024).ok()?;
        Some(str::from_utf8(&bytes).ok()?.trim().to_owned())
    };
    let is_commit =
        |id: &String| [40, 64].contains(&id.len()) && id.bytes().all(|it| it.is_ascii_hexdigit());
    let dirs = workspace
        .git_dir
        .as_ref()
        .zip(workspace.common_dir.as_ref());
    let Some((head, common)) = dirs.and_then(|(own, it)| Some((line(&own.join("HEAD"))?, it)))
    else {
        return (None, None);
    };
    let branch = head.strip_prefix("ref: refs/heads/");
    let Some(branch) = branch.filter(|name| !name.starts_with('.') && !name.contains("..")) else {
        return (None, Some(head).filter(is_commit));
    };
    let name = format!("refs/heads/{branch}");
    let packed = || {
        let file = open_regular(&common.join("packed-refs")).ok()?;
        let lines = BufReader::new(file.take(PACKED_REFS)).split(b'\n');
        lines.map_while(Result::ok).find_map(|line| {
            let id = line.strip_suffix(name.as_bytes())?.strip_suffix(b" ")?;
            String::from_utf8(id.to_owned()).ok()
        })
    };
    let commit = line(&common.join(&name)).or_else(packed);
    (Some(branch.to_owned()), commit.filter(is_commit))
}
