//! The merged policy and its decisions. Nothing here does I/O.

#![forbid(unsafe_code)]

mod files;
mod matcher;
pub mod network;
mod pattern;
mod rule;
mod view;

pub use files::{Access, Effect, FileRule, FileRules, PathRule, Reads, Standing, Verdict};
pub use pattern::Pattern;
pub use rule::{Decision, Layer, Origin, Rule};
pub use view::{Backing, DEVICES, Place, View};
