//! The macOS backend: a generated profile for `sandbox-exec`, and the same gateway.
//!
//! Making the profile and reading the system log's lines need no Mac, and are tested everywhere.
//! `monitor` is the part that runs there.

pub(super) mod grants;
#[cfg(target_os = "macos")]
pub(super) mod monitor;
mod profile;
pub mod violation;

pub use profile::{Particulars, Profile, Statement};
