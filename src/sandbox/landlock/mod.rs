//! The backend for containers that allow no namespaces: Landlock, seccomp and the broker alone.
//!
//! With no masks, the broker performs every open, reads included. `execve` is the one way to a
//! file's content that it cannot perform, so Landlock grants that beside each hidden path and
//! never above one. `broker/host` stands in for the pid and network namespaces.

pub mod executable;

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use cordon_broker::{Claims, Host};
use cordon_protocol::broker::Failure;

use super::Plan;
use super::failure::Step;
use super::native::probe;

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
