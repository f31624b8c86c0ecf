//! The lines `hook_started`, `hook_progress` and `hook_response`.

use serde_json::{Value, json};

use crate::session::Session;
use crate::{clip, lock, text};

/// How much of each stream a line repeats, in bytes.
const LONGEST: usize = 64 << 10;

impl Session {
    /// Takes a notification of `hooks.run`. `input` is the event's.
    pub fn observe_hook(&self, event: &str, input: &Value, method: &str, told: &Value) {
        let is_wanted =
            self.setup.options.include_hook_events || matches!(event, "SessionStart" | "Setup");
        let subtype = method.replace("hooks.", "hook_");
        let is_known = matches!(
            subtype.as_str(),
            "hook_started" | "hook_progress" | "hook_response"
        );
        let Some(id) = told["id"].as_u64().filter(|_| is_wanted && is_known) else {
            return;
        };
        let subject =
            cordon_policy::hooks::Event::named(event).and_then(|event| event.subject(input));
        let name = subject.map_or(event.to_owned(), |subject| format!("{event}:{subject}"));
        let mut line = json!({"type": "system", "subtype": subtype, "hook_id": id.to_string(), "hook_name": name, "hook_event": event});
        if subtype != "hook_started" {
            let mut running = lock(&self.client.hooks);
            let streams = running.entry(id).or_default();
            for (stream, name) in streams.iter_mut().zip(["stdout", "stderr"]) {
                *stream = clip(&format!("{stream}{}", text(&told[name])), LONGEST);
                line[name] = json!(stream);
            }
            line["output"] = streams.concat().into();
            if subtype == "hook_response" {
                running.remove(&id);
                let report = &told["verdict"]["hooks"][0];
                if !report["status"].is_null() {
                    line["exit_code"] = report["status"].clone();
                }
                line["outcome"] = json!(match text(&report["outcome"]) {
                    "timed_out" => "cancelled",
                    _ if report["error"].is_null() && report["status"] != 2 => "success",
                    _ => "error",
                });
            }
        }
        self.emit(line);
    }
}
