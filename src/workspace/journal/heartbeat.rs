//! Tells a command's writes from the user's, by their time.
//!
//! A command writes to its open files unseen. So a thread notes when it has closed them, after
//! which a change is somebody else's. For the sake of a crash, the thread also keeps the journal's
//! time of modification just ahead of the clock: closely while changes are coming in, loosely when
//! the command is idle.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Weak;
use std::thread::{self, Thread};
use std::time::{Duration, Instant, SystemTime};

const FASTEST: Duration = Duration::from_millis(10);
const SLOWEST: Duration = Duration::from_millis(500);
/// Looking for closed files gets one part in this many of the time, but pauses no longer than this.
const SHARE: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Beats until the journal is dropped. Without a thread, undo is merely more cautious.
pub fn start(journal: Weak<File>, note_closed: impl Fn() + Send + 'static) -> Option<Thread> {
    let beat = move || {
        let (mut length, mut grew, mut due) = (0, Instant::now(), Instant::now());
        while let Some(file) = journal.upgrade() {
            let now = file.metadata().map_or(length, |metadata| metadata.len());
            if now != length {
                (length, grew) = (now, Instant::now());
            }
            let period = (grew.elapsed() / 20).clamp(FASTEST, SLOWEST);
            let _ = file.set_modified(SystemTime::now() + period);
            drop(file);
            thread::park_timeout(period - FASTEST);
            thread::sleep(FASTEST);
            let began = Instant::now();
            if began >= due {
                note_closed();
                due = began + (began.elapsed() * SHARE).min(LONGEST_PAUSE);
            }
        }
    };
    let spawned = thread::Builder::new().stack_size(128 << 10).spawn(beat);
    spawned.ok().map(|handle| handle.thread().clone())
}

/// What the processes that this one can look into have open: in a broker, those of its sandbox.
/// Parents come before their children, so a descriptor that is handed down meanwhile is seen.
pub fn open_files() -> Option<HashSet<PathBuf>> {
    let processes = fs::read_dir("/proc").ok()?.flatten();
    let descriptors = processes
        .filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit())
        .filter_map(|process| fs::read_dir(process.path().join("fd")).ok());
    let links = descriptors.flatten().flatten();
    Some(
        links
            .filter_map(|link| link.path().read_link().ok())
            .collect(),
    )
}
