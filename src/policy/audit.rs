//! What the policy asks of the event log.

use super::Rule;

/// The default keeps everything, and reports a failure to write as a gap.
#[derive(Debug, Clone, Default)]
pub struct AuditPolicy {
    /// The rule by which work stops when an event cannot be logged.
    pub stop_on_failure: Option<Rule>,
    /// The size in bytes at which a session's log goes on in another file.
    pub rotate_at: Option<u64>,
    pub keep_days: Option<u64>,
    /// The size in bytes above which the oldest days are removed.
    pub keep_bytes: Option<u64>,
}
