//! How much a record should worry a reader, by what it means.
//!
//! [`assess`] looks at one record, so it also serves logs that were written without severities.
//! What needs the session's earlier records is in `watch`.

use std::ops::Deref;

use cordon_policy::{Decision, Layer};

use super::event::{Finding, Kind, Severity};

/// What a severity rests on.
pub(super) struct Facts<'a> {
    pub kind: Kind,
    /// What the rule says, even if it only reports.
    pub decision: Decision,
    pub layer: Layer,
    pub rule: &'a str,
    pub path: &'a str,
    pub operation: &'a str,
    pub has_flagged_files: bool,
}

/// Names that tell a credential, whoever's rule hides it.
#[rustfmt::skip]
const CREDENTIALS: &[&str] = &[
    ".aws", ".azure", ".git-credentials", ".gnupg", ".kube", ".netrc", ".npmrc", ".password-store",
    ".pgpass", ".pypirc", ".ssh", ".vault-token", "auth.json", "gcloud", "id_ecdsa", "id_ed25519",
    "id_rsa", "Keychains", "keyrings",
];
const CREDENTIAL_ENDINGS: &[&str] = &[".key", ".p12", ".pem", ".pfx", "credentials"];

pub(super) fn assess(facts: &Facts<'_>) -> (Severity, Option<Finding>) {
    let found = |finding: Finding| (finding.severity(), Some(finding));
    let is_written = facts.layer != Layer::Default;
    let severity = match (facts.kind, facts.decision) {
        (Kind::Gap, _) => return found(Finding::LogGap),
        (Kind::Unconfined, _) => return found(Finding::UnconfinedAgent),
        (Kind::Scrub, Decision::Deny) => match facts.operation {
            "fail" => return (Severity::Critical, Some(Finding::PlantedRepository)),
            "quarantine" | "" if facts.rule.starts_with("scrub:") => {
                return found(Finding::PlantedRepository);
            }
            "protect" => Severity::Medium,
            _ => Severity::Low,
        },
        (Kind::FsRead | Kind::Permission, Decision::Deny) if is_about_a_credential(facts) => {
            return found(Finding::CredentialRead);
        }
        // Tools stray out of the workspace all day. Every other rule guards something.
        (Kind::FsRead | Kind::FsWrite, Decision::Deny) if !facts.rule.starts_with("default:") => {
            Severity::Medium
        }
        (Kind::Network, Decision::Deny) if is_written || is_about_an_address(facts.rule) => {
            Severity::Medium
        }
        (Kind::Permission, Decision::Deny) if is_written || facts.rule.starts_with("protected") => {
            Severity::Medium
        }
        // Only a command that leaves the sandbox has a rule other than this.
        (Kind::Command, _) if is_written || facts.rule.starts_with("approval") => Severity::Medium,
        (Kind::Policy, Decision::Deny) if facts.operation == "drop" => Severity::Info,
        (Kind::Exit, _) if facts.has_flagged_files => Severity::Low,
        (_, Decision::Deny) | (Kind::Scrub, _) => Severity::Low,
        _ => Severity::Info,
    };
    (severity, None)
}

fn is_about_a_credential(facts: &Facts<'_>) -> bool {
    let (key, entry) = facts.rule.split_once(": ").unwrap_or_default();
    let is_about_reading = facts.kind == Kind::FsRead
        || key.ends_with("denyRead")
        || key.starts_with("sandbox.credentials")
        || entry.starts_with("Read(");
    let names_one = |text: &str| {
        text.split(['/', '(', ')']).any(|name| {
            CREDENTIALS.contains(&name) || CREDENTIAL_ENDINGS.iter().any(|end| name.ends_with(end))
        })
    };
    // The default layer hides nothing else.
    let is_listed = facts.layer == Layer::Default && key.ends_with("denyRead")
        || key.starts_with("sandbox.credentials");
    is_about_reading && (is_listed || names_one(facts.path) || names_one(entry))
}

/// Such as a cloud's metadata service. The host's loopback is where a developer's database is.
fn is_about_an_address(rule: &str) -> bool {
    rule.contains("metadata") || rule.contains("link-local")
}

/// The text of an optional member.
pub(super) fn text(member: &Option<impl Deref<Target = str>>) -> &str {
    member.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_as_severe_as_what_it_kept_safe() {
        use Kind::{FsRead, FsWrite, Network, Permission};
        use Severity::{High, Low, Medium};
        let (own, admins) = (Layer::Default, Layer::Managed);
        #[rustfmt::skip]
        let cases = [
            (FsRead, own, "sandbox.filesystem.denyRead: ~/.config/gh", "/h/.config/gh/hosts.yml", High),
            (FsRead, admins, "sandbox.filesystem.denyRead: ~", "/h/.aws/config", High),
            (Permission, admins, "permissions.deny: Read(~/.ssh/**)", "/w", High),
            (FsRead, admins, "sandbox.filesystem.denyRead: /srv", "/srv/plans.txt", Medium),
            (Permission, admins, "permissions.deny: Bash(rm *)", "/h/.ssh", Medium),
            (FsWrite, own, "sandbox.filesystem.denyWrite: ~/.bashrc", "/h/.bashrc", Medium),
            (FsWrite, own, "default: only the workspace is writable", "/h/.ssh/known_hosts", Low),
            (Network, own, "sandbox.network.allowedDomains: not listed", "", Low),
            (Network, admins, "sandbox.network.deniedDomains: paste.test", "", Medium),
        ];
        for (kind, layer, rule, path, expected) in cases {
            let facts = Facts {
                kind,
                decision: Decision::Deny,
                layer,
                rule,
                path,
                operation: "",
                has_flagged_files: false,
            };
            assert_eq!(assess(&facts).0, expected, "{rule}");
        }
    }
}
