//! The merged policy and its decisions. Nothing here does I/O.

#![forbid(unsafe_code)]

pub mod network;
mod rule;

pub use rule::{Decision, Layer, Origin, Rule};
