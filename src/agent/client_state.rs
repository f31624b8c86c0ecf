//! What a session keeps for its client's sake.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::Value;

#[derive(Default)]
pub struct Client {
    pub is_interactive: AtomicBool,
    /// These three are the main agent's, when it was last looked at.
    pub tokens: AtomicU64,
    pub prompt_bytes: AtomicU64,
    pub cwd: Mutex<Option<PathBuf>>,
    /// The calls whose commands are waited for, and whether the user has sent each to the background.
    pub commands: Mutex<HashMap<String, bool>>,
    /// The names that complete `@`, and when they were listed.
    pub names: Mutex<Option<(Instant, Arc<Vec<String>>)>>,
    /// What each running hook has written to its two streams, by its id.
    pub hooks: Mutex<HashMap<u64, [String; 2]>>,
}

impl Client {
    pub fn forget_names(&self) {
        // Whoever holds the lock is making a new list.
        if let Ok(mut names) = self.names.try_lock() {
            *names = None;
        }
    }
}

/// How a turn's answer to `--json-schema` stands.
#[derive(Default)]
pub struct StructuredAnswer {
    pub value: Option<Value>,
    /// The model has not been asked anything since it gave that.
    pub is_fresh: bool,
    pub misses: u32,
}
