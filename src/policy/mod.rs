//! The merged policy and its decisions. Nothing here does I/O.

#![forbid(unsafe_code)]

mod rule;

pub use rule::{Decision, Layer, Origin, Rule};
