//! Reads `sandbox.credentials`.

use super::document::Node;
use super::files::Files;
use super::finding::{Error, Findings, Kind};
use super::key::Power::{LoosensIf, Tightens};
use super::key::Scope::Personal;
use super::key::Shape::{Choice, Flag};
use super::key::{Key, Shape};
use super::keys::{ALLOW_READ, DENY_READ};
use super::merge::Merged;
use super::setting::Setting;
use crate::policy::{Effect, Policy};

const FILES: &str = "sandbox.credentials.files";
const VARIABLES: &str = "sandbox.credentials.envVars";
const NO_MASKS: &str = "credentials are hidden and not masked";

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    Key::new("sandbox.credentials.preset", Choice(&["none", "standard"]), Tightens, "Whether the usual credential stores are hidden.")
        .scope(Personal).acts_as(&[ALLOW_READ, DENY_READ]),
    Key::new(FILES, Shape::TABLES, LoosensIf(masks), "Files that hold credentials, to deny or mask.").scope(Personal),
    Key::new(VARIABLES, Shape::TABLES, LoosensIf(masks), "Variables that hold credentials, to deny or mask.").scope(Personal),
    Key::ignored("sandbox.credentials.allowPlaintextInject", Flag, NO_MASKS),
    Key::ignored("sandbox.credentials.awsPairs", Shape::TABLES, NO_MASKS),
    Key::ignored("sandbox.credentials.sigv4", Shape::Table, NO_MASKS),
];

/// A mask lets the real value out to some hosts.
fn masks(entry: &Node) -> bool {
    entry.get("mode").and_then(Node::text) == Some("mask")
}

/// A mask that is not in force still marks a secret, so it counts as a deny.
pub fn read<'a>(
    merged: &'a Merged,
    files: &mut Files<'a>,
    policy: &mut Policy,
    findings: &mut Findings,
) -> Result<(), Error> {
    for setting in merged.written(FILES) {
        let path = subject(setting, "path", findings)?;
        files.add_path(Effect::DenyRead, path, false, setting, findings)?;
    }
    for setting in merged.written(VARIABLES) {
        let name = subject(setting, "name", findings)?;
        policy.env.drop(name, setting.rule());
    }
    Ok(())
}

fn subject<'a>(
    setting: &'a Setting,
    member: &str,
    findings: &mut Findings,
) -> Result<&'a str, Error> {
    let entry = &setting.node;
    match entry.get("mode").and_then(Node::text) {
        Some("deny") => {}
        Some("mask") => findings.add(Kind::Ignored, setting.place(), NO_MASKS),
        _ => return Err(setting.error(entry, "\"mode\" must be \"deny\" or \"mask\"")),
    }
    let text = entry
        .get(member)
        .and_then(Node::text)
        .filter(|text| !text.is_empty());
    text.ok_or_else(|| setting.error(entry, format!("this entry needs a \"{member}\" string")))
}
