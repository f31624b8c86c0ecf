//! Reads the hooks and permission rules that a plugin or a skill brings.
//!
//! They are written as in the settings, but make no layer: they bear on tool calls alone, and never
//! on the sandbox. Whoever puts them in force sees to trust and locks.

use std::path::Path;
use std::sync::Arc;

use cordon_policy::hooks::Hook;
use cordon_policy::tools::Tools;
use cordon_policy::{Layer, Policy, Standing};

use super::document::{Node, Syntax};
use super::files::Files;
use super::finding::{Error, Findings, Severity};
use super::merge::Merged;
use super::places::Places;
use super::source::Document;
use super::{hooks, permissions, validate};

pub struct Extension {
    pub tools: Tools,
    pub hooks: Vec<Hook>,
    /// What is wrong with it, or is not followed.
    pub remarks: Vec<String>,
}

/// `root` is a table with `hooks` or `permissions`, which stands in the file at `path`. Fails
/// where the same words would stop the start.
pub fn read(layer: Layer, path: &Path, root: Node, places: &Places) -> Result<Extension, Error> {
    let name = path.to_string_lossy();
    let mut source = Document::from_text(layer, &name, b"{}", Syntax::Json, places)?.source;
    source.standing = Standing::Ordinary;
    let mut findings = Findings::default();
    let settings = validate::settings(&Arc::new(source), root, &mut findings)?;
    let merged = Merged::new(settings, &mut findings)?;
    let hooks = hooks::read(&merged, places, &mut findings).all;
    let mut policy = Policy::default();
    permissions::Reader {
        merged: &merged,
        places,
        files: &mut Files::new(&merged, places),
        policy: &mut policy,
        findings: &mut findings,
    }
    .read()?;
    if let Some(fault) = (findings.iter()).find(|it| it.kind.severity() == Severity::Error) {
        return Err(Error::new(fault.place.clone(), fault.message.clone()));
    }
    let remarks = findings.iter().map(ToString::to_string);
    Ok(Extension {
        tools: policy.tools,
        hooks,
        remarks: remarks.chain(findings.passed_over()).collect(),
    })
}
