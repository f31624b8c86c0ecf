//! Real toolchains do their ordinary work under Cordon.
//!
//! These tests need programs that `ci/setup` leaves out for their size. So each is marked
//! `#[ignore = "run by ci/toolchains"]`, and that script installs the programs and runs them.

#[path = "../support/mod.rs"]
mod support;

#[path = "../presets/registry.rs"]
mod registry;

mod compilers;
#[cfg(target_os = "linux")]
mod hooks;
mod java;
mod javascript;
mod manual;
mod programs;
mod python;
mod tool;
