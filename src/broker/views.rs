//! The file rules of a sandbox, which the user can widen while it runs.

use std::ops::Deref;
use std::sync::{Mutex, OnceLock};

use cordon_policy::View;

/// The rules in force. Each earlier version is kept, since a call may still be using it.
pub struct Views {
    view: View,
    wider: OnceLock<Box<Self>>,
    /// Held while the user is asked. `None` if nobody can be.
    pub(super) asking: Option<Mutex<()>>,
}

impl Views {
    pub fn new(view: View, may_ask: bool) -> Self {
        Self {
            view,
            wider: OnceLock::new(),
            asking: may_ask.then(Mutex::default),
        }
    }

    /// Puts `view` in force. Only the holder of `asking` may.
    pub(super) fn widen(&self, view: View) {
        let _ = self.latest().wider.set(Box::new(Self::new(view, false)));
    }

    fn latest(&self) -> &Self {
        let mut latest = self;
        while let Some(wider) = latest.wider.get() {
            latest = wider;
        }
        latest
    }
}

impl Deref for Views {
    type Target = View;

    fn deref(&self) -> &View {
        &self.latest().view
    }
}
