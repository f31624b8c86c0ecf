//! Keeps the hand-over of a descriptor on one processor.
//!
//! The kernel passes a call and its answer between caller and broker without leaving the processor,
//! but not a descriptor: each side wakes the other wherever a processor is idle, and to rouse that
//! costs more than the open did.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// While it lives, a thread can run only on the processor that made it.
pub struct Pinned {
    thread: Option<Pid>,
    before: CpuSet,
}

impl Pinned {
    /// `thread` is this one, or one that waits for its answer and so cannot notice.
    pub fn here(thread: Option<Pid>) -> Option<Self> {
        let (before, processor) = (sched_getaffinity(thread).ok()?, sched_getcpu());
        if processor >= CpuSet::MAX_CPU || !before.is_set(processor) {
            return None;
        }
        let mut here = CpuSet::new();
        here.set(processor);
        sched_setaffinity(thread, &here).ok()?;
        Some(Self { thread, before })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = sched_setaffinity(self.thread, &self.before);
    }
}
