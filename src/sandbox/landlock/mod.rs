//! The backend for containers that allow no namespaces: Landlock, seccomp and the broker alone.
//!
//! With no masks, the broker performs every open, reads included. `execve` is the one way to a
//! file's content that it cannot perform, so Landlock grants that beside each hidden path and
//! never above one. `broker/host` stands in for the pid and network namespaces.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use cordon_broker::{Claims, Host};
use cordon_policy::{Backing, Effect};
use cordon_protocol::broker::Failure;

use super::Plan;
use super::failure::Step;
use super::native::probe;
use super::native::survey::Survey;

/// The trees and files that may be executed.
///
/// A writable tree is granted whole, or nothing that is built at its top could run. The folder
/// that merely holds a writable file is not.
pub fn executable(plan: &Plan, survey: &Survey) -> Vec<PathBuf> {
    let view = &plan.view;
    let own = view
        .places()
        .iter()
        .filter(|place| ![Backing::Kernel, Backing::Borrowed].contains(&place.backing));
    let mut granted: Vec<PathBuf> = own.map(|place| place.path().into()).collect();
    let is_readable = |path: &&PathBuf| view.read(path).allowed;
    let (mut shown, hidden): (Vec<_>, Vec<_>) = survey.edges.keys().partition(is_readable);
    let grants = view
        .files
        .rules()
        .filter(|rule| rule.effect == Effect::AllowWrite);
    let trees: Vec<&Path> = grants
        .map(|rule| rule.base)
        .filter(|base| view.write(base).allowed && base.is_dir())
        .collect();
    granted.extend(trees.iter().map(PathBuf::from));
    let root = PathBuf::from("/");
    shown.push(&root);
    let mut waiting: Vec<PathBuf> = shown.into_iter().cloned().collect();
    while let Some(path) = waiting.pop() {
        if !view.read(&path).allowed || trees.contains(&path.as_path()) {
            continue;
        }
        // They are sorted, so what lies beneath a path follows it at once.
        let next = hidden.get(hidden.partition_point(|other| **other < path));
        if next.is_some_and(|other| other.starts_with(&path)) {
            let entries = std::fs::read_dir(&path).into_iter().flatten().flatten();
            let entries =
                entries.filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_symlink()));
            waiting.extend(entries.map(|entry| entry.path()));
        } else {
            granted.push(path);
        }
    }
    granted
}

/// What the broker needs in order to tell the sandbox's things from the host's. It has to be made
/// before the broker's domain is entered.
pub fn host(plan: &Plan) -> Result<Option<Host>, Failure> {
    if !plan.backend.shares_the_host() {
        return Ok(None);
    }
    let scratch = plan
        .scratch
        .as_ref()
        .ok_or("it has none")
        .step("opening the scratch folder")?;
    let mut options = OpenOptions::new();
    options.read(true).append(true).create(true).mode(0o600);
    let servers = options.open(Path::new(scratch).join("servers"));
    let stand_ins = plan.stand_ins.iter().map(|stand_in| {
        let mut bytes = stand_in.bytes.clone();
        // No datagram socket can be made, so the C library must ask by TCP.
        if bytes.starts_with(b"nameserver 127.0.0.1\n") {
            bytes.extend(b"options use-vc\n");
        }
        (PathBuf::from(&stand_in.path), bytes)
    });
    let servers = servers.step("opening the scratch folder")?;
    let claims = Claims::open(scratch.as_ref()).step("opening the scratch folder")?;
    let copies = probe::may_copy_descriptors();
    Ok(Some(Host::new(
        servers,
        stand_ins.collect(),
        claims,
        copies,
    )))
}
