//! The loop's lines in the diagnostics file. They say what took how long, and hold none of its content.

use std::time::Instant;

use serde_json::{Value, json};

use crate::cancel::Cancel;
use crate::session::Session;

impl Session {
    /// Does `work` between the events `NAME_started` and `NAME_completed` or `NAME_failed`.
    pub fn diagnose<T, E>(
        &self,
        name: &str,
        mut data: Value,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        if !self.setup.has_diagnostics {
            return work();
        }
        let write = |level: &str, stage: &str, data: &Value| {
            let line = json!({"level": level, "event": format!("{name}_{stage}"), "data": data});
            // The work matters more than the line about it.
            let _ = self
                .supervisor
                .call_with("agent.diagnostic", line, &[], &Cancel::default());
        };
        write("info", "started", &data);
        let start = Instant::now();
        let result = work();
        data["duration_ms"] = json!(start.elapsed().as_millis());
        match result {
            Ok(_) => write("info", "completed", &data),
            Err(_) => write("error", "failed", &data),
        }
        result
    }
}
