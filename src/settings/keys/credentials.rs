//! The keys of `sandbox.credentials`.

use super::network::TERMINATE;
use super::{ALLOW_READ, ALLOWED_DOMAINS, DENY_READ};
use crate::document::Node;
use crate::key::Power::{Loosens, LoosensIf, Tightens};
use crate::key::Scope::Personal;
use crate::key::Shape::{Choice, Flag};
use crate::key::{Key, Shape};

pub const FILES: &str = "sandbox.credentials.files";
pub const VARIABLES: &str = "sandbox.credentials.envVars";
pub const REGISTRIES: &str = "sandbox.credentials.registries";
pub const PLAINTEXT: &str = "sandbox.credentials.allowPlaintextInject";
const NO_SIGNING: &str = "the gateway does not sign requests, so masked AWS keys do not work";

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    Key::new("sandbox.credentials.preset", Choice(&["none", "standard"]), Tightens, "Whether the usual credential stores are hidden.")
        .scope(Personal).acts_as(&[ALLOW_READ, DENY_READ]),
    Key::new(FILES, Shape::TABLES, LoosensIf(masks), "Files that hold credentials, to deny or mask.").scope(Personal).acts_as(&[ALLOW_READ]),
    Key::new(VARIABLES, Shape::TABLES, LoosensIf(masks), "Variables that hold credentials, to deny or mask.").scope(Personal).acts_as(&["cordon.passEnv"]),
    Key::new(REGISTRIES, Shape::TEXTS, Loosens, "Registries that may be reached, and get the logins that your package managers have for them.")
        .scope(Personal).acts_as(&[ALLOWED_DOMAINS, ALLOW_READ, FILES, TERMINATE]),
    Key::new(PLAINTEXT, Flag, Loosens, "Real credentials may be sent without TLS.").scope(Personal),
    Key::ignored("sandbox.credentials.awsPairs", Shape::TABLES, NO_SIGNING),
    Key::ignored("sandbox.credentials.sigv4", Shape::Table, NO_SIGNING),
];

/// A mask lets the real value out to some hosts.
pub fn masks(entry: &Node) -> bool {
    entry.get("mode").and_then(Node::text) == Some("mask")
}
