//! `--user NAME`: root leaves a collector behind, and does all else as that user.

use std::ffi::{CString, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

use anyhow::{Context as _, ensure};
use cordon_audit::{self as audit, collector};
use cordon_sys as sys;
use cordon_text::printable;
use uzers::os::unix::UserExt;

/// Variables that lead to root's own files and services, by the start of their names.
const ROOTS_OWN: [&str; 5] = [
    "XDG_",
    "CLAUDE_CONFIG_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "SSH_AUTH_SOCK",
    "SUDO_",
];

/// This comes before any file of the user's or the project's is read.
pub fn assume(given: &str) -> anyhow::Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "only root can use --user"
    );
    let by_number = || uzers::get_user_by_uid(given.parse().ok()?);
    let user = uzers::get_user_by_name(given).or_else(by_number);
    let user = user.with_context(|| format!("there is no user \"{}\"", printable(given)))?;
    ensure!(user.uid() != 0, "--user takes a user other than root");

    start_collector(user.uid()).context("cannot start the collector")?;

    let names: Vec<_> = std::env::vars_os().map(|(name, _)| name).collect();
    let is_roots = |name: &&OsStr| {
        let mut starts = ROOTS_OWN.iter();
        starts.any(|start| name.as_bytes().starts_with(start.as_bytes()))
    };
    let removed = names.iter().map(|name| name.as_os_str()).filter(is_roots);
    let set = [
        ("HOME", user.home_dir().as_os_str()),
        ("SHELL", user.shell().as_os_str()),
        ("USER", user.name()),
        ("LOGNAME", user.name()),
    ];
    let variables: Vec<_> = (removed.map(|name| (name, None)))
        .chain(set.map(|(name, value)| (name.as_ref(), Some(value))))
        .collect();
    let name = CString::new(user.name().as_bytes())?;
    sys::user::become_user(&name, (user.uid(), user.primary_group_id()), &variables)
        .with_context(|| format!("cannot become {}", printable(user.name())))
}

/// It has no socket that others could reach, and ends when this process does.
fn start_collector(uid: u32) -> std::io::Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = audit::helper()?;
    command.args(["audit", "collect", "--for-uid", &uid.to_string()]);
    command.stdin(OwnedFd::from(theirs)).spawn()?;
    collector::adopt(ours);
    Ok(())
}
