//! The log of what happens outside a session.

use std::path::Path;

use cordon_audit::{Log, Store};
use cordon_policy::AuditPolicy;
use cordon_settings as settings;

/// A log for what the user does by hand, such as an undo, which a project's broken settings must
/// not prevent. It goes wherever the admin has sessions go.
pub fn open_own_log(state_dir: &Path) -> anyhow::Result<Log> {
    let managed = managed_audit_policy()?;
    // The rest is the user's to set, and the user's settings are not read.
    let policy = AuditPolicy {
        collector: managed.collector,
        forwarding: managed.forwarding,
        ..AuditPolicy::default()
    };
    Ok(Log::open(&Store::new(state_dir), &policy)?)
}

pub fn managed_audit_policy() -> anyhow::Result<AuditPolicy> {
    Ok(settings::managed_audit()?)
}
