//! Report-only files. They take no part in the policy that is enforced. A second policy, the
//! trial, is made as if they did, and what it alone refuses is logged.

use std::sync::Arc;

use cordon_policy::Policy;

use super::finding::{Error, Findings, Kind, Severity};
use super::merge::Merged;
use super::places::Places;
use super::setting::Setting;
use super::source::Source;

/// Gives `policy` its trial, of `settings` from every file that counts.
pub fn attach(
    policy: &mut Policy,
    settings: Vec<Setting>,
    sources: &[Arc<Source>],
    places: &Places,
    findings: &mut Findings,
) -> Result<Merged, Error> {
    let mut found = Findings::default();
    let (trial, merged) = super::combine(settings, &mut sources.to_vec(), places, &mut found)?;
    let is_on_trial = |file: &str| {
        sources
            .iter()
            .any(|s| s.reach.is_on_trial() && s.name == file)
    };
    for finding in found.iter().filter(|it| is_on_trial(&it.place.file)) {
        // What is not enforced cannot fail to be, and so stops no start.
        let kind = match finding.kind.severity() {
            Severity::Error => Kind::Ignored,
            _ => finding.kind,
        };
        findings.add(kind, finding.place.clone(), finding.message.clone());
    }
    policy.set_trial(trial);
    Ok(merged)
}
