//! Lends a worker the umask of its caller.

use std::sync::{Mutex, MutexGuard, PoisonError};

use cordon_sys as sys;
use rustix::fs::Mode;
use rustix::thread::UnshareFlags;

static SHARED: Mutex<()> = Mutex::new(());

/// Whose umask a thread sets. A container's filter refuses `unshare`, and then all have the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Umask {
    Own,
    Shared,
}

/// The umask stays as it was set while this lives. Nothing may wait for the lock on names meanwhile.
#[must_use]
pub struct Adopted(#[expect(dead_code)] Option<MutexGuard<'static, ()>>);

impl Umask {
    pub fn of_this_thread() -> Self {
        sys::process::unshare(UnshareFlags::FS).map_or(Self::Shared, |()| Self::Own)
    }

    pub fn set(self, mask: Mode) -> Adopted {
        let take_turn = || SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let turn = (self == Self::Shared).then(take_turn);
        rustix::process::umask(mask);
        Adopted(turn)
    }
}
