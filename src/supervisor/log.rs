//! Opens a session's log as the policy asks.

use super::Context;
use crate::audit::{Log, Store};

impl Context {
    pub fn open_log(&self) -> anyhow::Result<Log> {
        Ok(Log::open(&Store::new(&self.state_dir), &self.policy.audit)?)
    }
}
