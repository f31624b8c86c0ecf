//! The keys of `cordon.signedPolicy`.

use crate::key::Power::Tightens;
use crate::key::Scope::ManagedOnly;
use crate::key::Shape::{Integer, Text};
use crate::key::{Key, Shape};

pub const TABLE: &str = "cordon.signedPolicy";
pub const SIGNERS: &str = "cordon.signedPolicy.keys";
pub const URL: &str = "cordon.signedPolicy.url";
pub const NAME: &str = "cordon.signedPolicy.name";
pub const MAX_AGE: &str = "cordon.signedPolicy.maxAgeDays";

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    Key::new(SIGNERS, Shape::TEXTS, Tightens, "SSH public keys. If there is one, nothing starts without a policy that one of them signed.").scope(ManagedOnly),
    Key::new(URL, Text, Tightens, "Where `cordon policy pull` finds the signed policy: an HTTPS URL or an absolute path.").scope(ManagedOnly),
    Key::new(NAME, Text, Tightens, "The name that the policy must be signed under.").scope(ManagedOnly),
    Key::new(MAX_AGE, Integer(1, 36_500), Tightens, "How long after its signing a policy counts.").scope(ManagedOnly),
];
