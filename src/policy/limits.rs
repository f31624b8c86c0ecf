//! How much time, memory and room a command may use.

use serde::{Deserialize, Serialize};

use super::{Layer, Rule};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Limits {
    pub wall_seconds: Option<Limit>,
    pub memory_mib: Option<Limit>,
    /// Threads count too.
    pub processes: Option<Limit>,
    /// For each of the private `/tmp` and `/dev/shm`.
    pub tmp_mib: Option<Limit>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Limit {
    pub value: u64,
    pub rule: Rule,
}

impl Limit {
    /// Of a limit in MiB.
    pub fn bytes(&self) -> u64 {
        self.value << 20
    }

    pub fn remedy(&self) -> String {
        let Rule { key, origin, .. } = &self.rule;
        match origin.layer {
            Layer::Managed => format!("only an administrator can change {origin}"),
            _ => format!("raise {key} in {origin}"),
        }
    }
}
