//! Whom a sandbox is for, and the folders that follow from that.

use std::path::{Path, PathBuf};

use cordon_policy::Backend;
use serde::{Deserialize, Serialize};

/// What a sandbox is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// The command of `cordon run`.
    Run,
    Agent,
    /// The commands of a live session, which get a sandbox each.
    Commands,
}

impl Role {
    /// Where tools keep their caches in a workspace's `store`. An agent's are its own: what a
    /// command leaves in a cache must not run with the agent's credentials.
    pub fn cache(self, store: &Path) -> PathBuf {
        store.join(if self == Self::Agent {
            "agent-cache"
        } else {
            "cache"
        })
    }

    /// Where the changes to copy-on-write folders are kept, likewise.
    pub(super) fn layers(self, store: &Path) -> PathBuf {
        store.join(if self == Self::Agent {
            "agent-cache-layers"
        } else {
            "cache-layers"
        })
    }

    /// The same for drafts. There a command writes without the broker, and a file of the other
    /// layers may have a second name in the checkout.
    pub(super) fn draft_layers(self, store: &Path) -> PathBuf {
        self.layers(store).with_extension("drafts")
    }

    /// Bubblewrap needs a scratch folder only for siblings, which share their `/tmp`.
    pub fn needs_scratch(self, backend: Backend) -> bool {
        backend.shares_the_host() || (self, backend) == (Self::Commands, Backend::Bwrap)
    }
}
