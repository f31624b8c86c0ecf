//! Leaves the time of a session's death on its journal.
//!
//! A command writes to its open files unseen. After a crash, only the time tells those writes
//! from what the user did later. So a thread keeps the journal's time of modification just ahead
//! of the clock: closely while changes are coming in, loosely when the command is idle.

use std::fs::File;
use std::sync::Weak;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

const FASTEST: Duration = Duration::from_millis(10);
const SLOWEST: Duration = Duration::from_millis(500);

/// Beats until the journal is dropped. Without a thread, undo is merely more cautious.
pub fn start(journal: Weak<File>) {
    let _ = thread::Builder::new().stack_size(64 << 10).spawn(move || {
        let (mut length, mut grew) = (0, Instant::now());
        while let Some(file) = journal.upgrade() {
            let now = file.metadata().map_or(length, |metadata| metadata.len());
            if now != length {
                (length, grew) = (now, Instant::now());
            }
            let period = (grew.elapsed() / 20).clamp(FASTEST, SLOWEST);
            let _ = file.set_modified(SystemTime::now() + period);
            drop(file);
            thread::sleep(period);
        }
    });
}
