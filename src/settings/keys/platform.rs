//! The keys about backends and CI jobs, and the grants that only macOS has.

use crate::key::Key;
use crate::key::Power::{Loosens, LoosensIf, Tightens};
use crate::key::Scope::{Personal, UserOrManaged};
use crate::key::Shape::{self, Choice, Flag};

pub const BACKENDS: &[&str] = &["auto", "native", "bwrap", "landlock", "walls", "seatbelt"];

pub const BACKEND: &str = "cordon.backend";
pub const CI: &str = "cordon.ci";
pub const MINIMUM: &str = "cordon.minimumLevel";
pub const MACH_LOOKUP: &str = "sandbox.network.allowMachLookup";
pub const TRUST_SERVICE: &str = "sandbox.enableWeakerNetworkIsolation";

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    Key::new(BACKEND, Choice(BACKENDS), LoosensIf(|node| node.text() != Some("auto")), "The mechanism that confines commands.").scope(Personal),
    // Walls alone let a command past a deny, so whatever rules out running bare rules them out too.
    Key::new(MINIMUM, Choice(&["walls", "rules", "full"]), Tightens, "The least that the backend must enforce.")
        .scope(UserOrManaged).acts_as(&["sandbox.failIfUnavailable"]),
    Key::new(CI, Flag, Loosens, "A CI step may write its outputs and its summary, and never the files that set later steps' variables.")
        .acts_as(&[super::ALLOW_WRITE]),
    // A service acts outside the sandbox, and may fetch what it is asked to.
    Key::new(MACH_LOOKUP, Shape::TEXTS, Loosens, "On macOS, system services that may be reached. A final * is a wildcard.")
        .acts_as(&["sandbox.excludedCommands"]),
    Key::new(TRUST_SERVICE, Flag, Loosens, "On macOS, the service with which Go programs verify certificates may be reached.")
        .acts_as(&[super::ALLOWED_DOMAINS]),
];
