//! Decides one logged action again.
//!
//! A draft that stands for one layer leaves the others as the log shows them: their denies still
//! hold, and so do their allows unless the draft restricts or locks.

use std::path::Path;

use cordon_audit::{Kind, Record};
use cordon_policy::network::Host;
use cordon_policy::tools::{Opinions, Situation};
use cordon_policy::{Decision, Layer, Policy, Rule};
use cordon_settings::{self as settings, Places, Settings};
use cordon_text::printable;
use serde_json::json;

use super::Change;

/// The draft as it would hold in one directory.
pub struct Judge {
    pub policy: Policy,
    pub settings: Settings,
    pub places: Places,
    /// The layers that the draft speaks for.
    pub layers: Vec<Layer>,
}

impl Judge {
    /// Nothing if the record cannot be decided again, and else how the decision differs.
    pub(super) fn decide(&self, record: &Record) -> Option<Option<Change>> {
        // An agent's control socket and its model are granted by the session, and by no setting.
        let is_sessions_own = record.kind == Kind::Network
            && record.decision == Decision::Allow
            && record.source == "built-in"
            && key(record) != Rule::APPROVAL;
        if is_sessions_own {
            return None;
        }
        let is_kept = record.layer != Layer::Default && !self.layers.contains(&record.layer);
        let was = logged(record);
        let (now, rule) = match (record.kind, &record.domain) {
            (Kind::Permission, _) => self.tool_call(record, is_kept)?,
            (Kind::Network, Some(host)) => self.connection(&host.parse().ok()?, record, is_kept)?,
            (Kind::Network, None) => self.socket(&record.exact_path()?, record, is_kept),
            _ => self.file(&record.exact_path()?, record)?,
        };
        let is_same = now == was || is_kept && was == Decision::Deny;
        Some((!is_same).then(|| Change {
            was,
            now,
            kind: record.kind,
            target: target(record),
            rule: rule.to_string(),
            source: rule.origin.to_string(),
        }))
    }

    fn file(&self, path: &Path, record: &Record) -> Option<(Decision, Rule)> {
        // These follow from what lay on the machine, and no setting lifts them.
        let is_fixed = record.source == "built-in" && !record.rule.starts_with("default: only");
        if is_fixed || !path.is_absolute() {
            return None;
        }
        let files = &self.policy.files;
        let verdict = match (record.kind, record.operation.as_deref()) {
            (Kind::FsRead, _) => files.read(path),
            (_, Some("rename" | "link" | "symlink")) => {
                let guard = files.guards_beneath(path);
                guard.unwrap_or_else(|| files.write(path))
            }
            _ => files.write(path),
        };
        let decision = match verdict.allowed {
            true => Decision::Allow,
            false => Decision::Deny,
        };
        Some((decision, verdict.rule.clone()))
    }

    fn connection(&self, host: &Host, record: &Record, is_kept: bool) -> Option<(Decision, Rule)> {
        // With a detail, what was refused is a request, a server name or an address of the host.
        let is_of_a_part = record.detail.is_some() && !record.rule.ends_with("not listed");
        if record.decision == Decision::Deny && is_of_a_part
            || record.operation.as_deref() == Some("listen")
        {
            return None;
        }
        let network = &self.policy.network;
        let verdict = network.outcome(host, record.port);
        let was_asked = logged(record) == Decision::Ask;
        if was_asked && network.may_ask(host, record.port, None, verdict) {
            return Some((Decision::Ask, verdict.rule.clone()));
        }
        let lacks_a_grant = verdict.is_unlisted() && !was_asked;
        Some(match lacks_a_grant {
            true => self.ungranted(
                record,
                is_kept,
                "sandbox.network.allowedDomains",
                verdict.rule,
            ),
            false => (verdict.decision, verdict.rule.clone()),
        })
    }

    fn socket(&self, path: &Path, record: &Record, is_kept: bool) -> (Decision, Rule) {
        let key = "sandbox.network.allowUnixSockets";
        match self.policy.network.options.socket_grant(path) {
            Some(rule) => (Decision::Allow, rule.clone()),
            None => self.ungranted(record, is_kept, key, &Rule::built_in(key, "not listed")),
        }
    }

    /// Of a call's input, the log keeps the command, the path or the host.
    fn tool_call(&self, record: &Record, is_kept: bool) -> Option<(Decision, Rule)> {
        let is_a_tool =
            |name: &&str| name.starts_with(char::is_uppercase) || name.starts_with("mcp__");
        let tool = record.operation.as_deref().filter(is_a_tool)?;
        let rests_on_more = [Rule::HOOK, Rule::TICKET].contains(&key(record))
            || matches!(tool, "Agent" | "Task" | "Skill");
        let dir = record.exact_path().filter(|_| tool == "Bash");
        let situation = Situation {
            cwd: dir.as_deref().unwrap_or(&self.places.cwd),
            home: &self.places.home,
            resolve: &|path| settings::without_dots(path),
        };
        let url = record.target().map(|target| format!("https://{target}"));
        let path = &record.path;
        let input = json!({"command": record.command, "file_path": path, "path": path, "url": url});
        let call = crate::policy::tool_use(tool, &input);
        let ruling = self
            .policy
            .authorize(&call, &situation, &Opinions::default());
        let ruling = ruling.ok().filter(|_| !rests_on_more)?;
        let was = logged(record);
        let is_stricter = ruling.decision > was;
        if !is_kept || is_stricter && ruling.rule.origin.layer != Layer::Default {
            return Some((ruling.decision, ruling.rule));
        }
        let own_key = key(record);
        Some(
            match self.settings.merged.locks.binding(record.layer, own_key) {
                Some(lock) if is_stricter && was == Decision::Allow => {
                    (ruling.decision, lock.clone())
                }
                _ => (was, ruling.rule),
            },
        )
    }

    /// The draft does not allow it, but the layer that did still may.
    fn ungranted(
        &self,
        record: &Record,
        is_kept: bool,
        key: &str,
        rule: &Rule,
    ) -> (Decision, Rule) {
        let locks = &self.settings.merged.locks;
        let own_key = self::key(record);
        let lock = [key, own_key]
            .into_iter()
            .find_map(|key| locks.binding(record.layer, key));
        match lock {
            Some(lock) => (Decision::Deny, lock.clone()),
            None if is_kept => (record.decision, rule.clone()),
            None => (Decision::Deny, rule.clone()),
        }
    }
}

/// A record holds its rule as `KEY: TEXT`.
fn key(record: &Record) -> &str {
    record.rule.split(':').next().unwrap_or_default()
}

/// What the policy said, before any person did.
fn logged(record: &Record) -> Decision {
    let was_unanswered = record.kind == Kind::Permission && record.detail.is_some();
    match record.approver.is_some() || key(record) == Rule::APPROVAL || was_unanswered {
        true => Decision::Ask,
        false => record.decision,
    }
}

fn target(record: &Record) -> String {
    let tool = record
        .operation
        .as_ref()
        .filter(|_| record.kind == Kind::Permission);
    let what = record.command.as_ref().filter(|_| tool.is_some());
    let what = what.map(printable).or_else(|| record.target());
    let words: Vec<_> = tool.map(printable).into_iter().chain(what).collect();
    words.join(" ")
}
