//! Finds a bubblewrap that no confined command could have put there. It runs unconfined.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_policy::{Environment, Policy};
use cordon_protocol::broker::Failure;
use cordon_text::printable;

use crate::remedy;

/// These come before `PATH`, on which a tool may have put some project's folder.
const SYSTEM: [&str; 3] = ["/usr/bin", "/usr/local/bin", "/run/current-system/sw/bin"];

pub fn find(policy: &Policy, env: &Environment) -> Result<PathBuf, Failure> {
    let path = env
        .get(std::ffi::OsStr::new("PATH"))
        .cloned()
        .unwrap_or_default();
    let folders = SYSTEM
        .map(PathBuf::from)
        .into_iter()
        .chain(std::env::split_paths(&path));
    let mut cause = "bubblewrap is not installed".to_owned();
    for folder in folders.filter(|folder| folder.is_absolute()) {
        let (Ok(folder), Ok(real)) = (folder.canonicalize(), folder.join("bwrap").canonicalize())
        else {
            continue;
        };
        if !real
            .metadata()
            .is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
        {
            continue;
        }
        // A symlink that a command could have made may lead to any program.
        if is_safe(&real, policy) && is_safe(&folder.join("bwrap"), policy) {
            return Ok(real);
        }
        cause = format!(
            "{} lies in a writable place",
            printable(folder.join("bwrap"))
        );
    }
    Err(Failure::Unavailable {
        cause,
        remedy: remedy::BUBBLEWRAP.to_owned(),
    })
}

fn is_safe(program: &Path, policy: &Policy) -> bool {
    let user = rustix::process::geteuid().as_raw();
    let steps = program.ancestors().map(Path::symlink_metadata);
    let Ok(steps) = steps.collect::<Result<Vec<_>, _>>() else {
        return false;
    };
    // In a sticky folder such as `/nix/store`, others cannot replace what is not theirs.
    let is_closed = |step: &std::fs::Metadata| {
        step.is_symlink() || step.mode() & 0o022 == 0 || step.mode() & 0o1002 == 0o1000
    };
    let is_the_users = steps.iter().any(|step| step.uid() == user);
    // What the user has in a repository, a command that was started there could have written.
    let is_in_a_workspace = || program.ancestors().any(|dir| dir.join(".git").exists());
    steps.iter().all(is_closed)
        && !(is_the_users && (policy.files.write(program).allowed || is_in_a_workspace()))
}
