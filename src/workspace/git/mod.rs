//! What Cordon knows of git's files. It reads them itself, because running git in a repository
//! runs whatever that repository has configured.

pub mod address;
pub mod config;
pub mod content;
pub mod guard;
pub mod index;
pub mod keys;
pub mod layout;
pub mod names;

use std::ffi::OsStr;

/// The hooks of githooks(5).
pub const HOOKS: [&str; 28] = [
    "applypatch-msg",
    "commit-msg",
    "fsmonitor-watchman",
    "p4-changelist",
    "p4-post-changelist",
    "p4-pre-submit",
    "p4-prepare-changelist",
    "post-applypatch",
    "post-checkout",
    "post-commit",
    "post-index-change",
    "post-merge",
    "post-receive",
    "post-rewrite",
    "post-update",
    "pre-applypatch",
    "pre-auto-gc",
    "pre-commit",
    "pre-merge-commit",
    "pre-push",
    "pre-rebase",
    "pre-receive",
    "prepare-commit-msg",
    "proc-receive",
    "push-to-checkout",
    "reference-transaction",
    "sendemail-validate",
    "update",
];

/// Whether a file of this name in a hooks directory could be run. Later versions of git add
/// hooks, and hook managers run further files, so only the samples are known to be idle.
pub fn is_hook(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    !name.ends_with(b".sample") && !name.ends_with(super::quarantine::SUFFIX.as_bytes())
}
