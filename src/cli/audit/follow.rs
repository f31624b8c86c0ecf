//! Has the collector follow a change to what the managed layer asks of the log.
//!
//! It replaces itself, and hands its socket on, so that nobody who connects meanwhile is refused.
//! Running sessions go on as they do after any restart.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use cordon_policy::AuditPolicy;
use cordon_settings as settings;

pub const INHERITING_FLAG: &str = "inheriting";
const INTERVAL: Duration = Duration::from_millis(500);
/// A file expires without changing.
const LONGEST_UNREAD: Duration = Duration::from_secs(60);

pub fn follow(policy: &AuditPolicy, listener: &UnixListener) {
    // Once an upgrade has replaced the program, the kernel no longer gives its path.
    let program = std::env::current_exe().unwrap_or_else(|_| "cordon".into());
    let (mut read, mut read_at, mut complaint) = (None, Instant::now(), None);
    loop {
        let before = stamps();
        thread::sleep(INTERVAL);
        // A file that is still being written may say less than it will.
        let is_due = read.as_ref() != Some(&before) || read_at.elapsed() > LONGEST_UNREAD;
        if !is_due || stamps() != before {
            continue;
        }
        (read, read_at) = (Some(before), Instant::now());
        let trouble = match settings::machine_audit() {
            Ok(new) if new == *policy => None,
            Ok(_) => replace(&program, listener).err().map(|why| why.to_string()),
            Err(why) => Some(why.to_string()),
        };
        if let Some(why) = trouble.as_ref().filter(|_| trouble != complaint) {
            say!("the last good policy stays: {why}");
        }
        complaint = trouble;
    }
}

fn stamps() -> Vec<(u64, i64, i64)> {
    let folders = settings::managed_folders().into_iter();
    let entries = folders.flat_map(fs::read_dir).flatten().flatten();
    let files = entries.flat_map(|entry| entry.path().metadata());
    files
        .map(|it| (it.ino(), it.ctime(), it.ctime_nsec()))
        .collect()
}

/// Returns only if it fails.
fn replace(program: &Path, listener: &UnixListener) -> std::io::Result<()> {
    let mut command = Command::new(program);
    command.args(["audit", "collect", &format!("--{INHERITING_FLAG}")]);
    command.stdin(OwnedFd::from(listener.try_clone()?));
    say!("the managed layer has changed");
    Err(command.exec())
}
