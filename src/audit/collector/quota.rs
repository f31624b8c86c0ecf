//! Keeps one user from using up the collector's connections or its disk.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

const CONNECTIONS: u32 = 256;

/// The counts are of this process, and start again with it.
pub struct Quotas {
    bytes_a_day: Option<u64>,
    users: Mutex<HashMap<u32, Used>>,
}

#[derive(Default)]
struct Used {
    connections: u32,
    day: i64,
    bytes: u64,
}

impl Quotas {
    pub fn new(bytes_a_day: Option<u64>) -> Self {
        Self {
            bytes_a_day,
            users: Mutex::default(),
        }
    }

    pub fn enter(&self, uid: u32) -> Result<(), String> {
        self.with(uid, |used| {
            if used.connections == CONNECTIONS {
                return Err(format!("a user may have {CONNECTIONS} sessions at once"));
            }
            used.connections += 1;
            Ok(())
        })
    }

    pub fn leave(&self, uid: u32) {
        self.with(uid, |used| used.connections -= 1);
    }

    pub fn spend(&self, uid: u32, bytes: u64) -> Result<(), String> {
        let today = jiff::Timestamp::now().as_second() / 86_400;
        self.with(uid, |used| {
            if used.day != today {
                (used.day, used.bytes) = (today, 0);
            }
            used.bytes = used.bytes.saturating_add(bytes);
            match self.bytes_a_day {
                Some(most) if used.bytes > most => Err(format!(
                    "this user has logged more today than cordon.audit.collectorMiBPerUserDay ({})",
                    most >> 20
                )),
                _ => Ok(()),
            }
        })
    }

    fn with<T>(&self, uid: u32, act: impl FnOnce(&mut Used) -> T) -> T {
        let mut users = self.users.lock().unwrap_or_else(PoisonError::into_inner);
        act(users.entry(uid).or_default())
    }
}
