//! Cordon's parts, shared by the binary and its tests. This is no public API.
//!
//! Imports point one way: `cli` → `supervisor` → `sandbox`, `gateway`, `settings`, and
//! `sandbox` → `broker` → `workspace`. Any of them may use `audit`, `protocol`, `policy`, `text`,
//! `tls` and `sys`. `docs/architecture.md` has the reasons.

pub mod agent;
pub mod audit;
#[cfg(target_os = "linux")]
pub mod broker;
pub mod cli;
pub mod gateway;
pub mod hooks;
pub mod policy;
pub mod protocol;
pub mod sandbox;
pub mod settings;
pub mod supervisor;
#[allow(unsafe_code)]
pub mod sys;
pub mod text;
pub mod tls;
pub mod workspace;
