//! Five real agents under `cordon supervise`, against scripted models in a private network.
//!
//! `ci/setup` leaves four of them out for their size. So each test is marked
//! `#[ignore = "run by ci/agents"]`, and that script installs them and runs the tests.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "only its certificates are used")]
#[path = "../presets/registry.rs"]
mod registry;

mod agents;
mod conversation;
mod manual;
mod model;
mod screen;

macro_rules! conformance {
    ($($name:ident: $agent:ident),*) => {$(
        mod $name {
            use crate::{agents, conversation};

            #[test]
            #[ignore = "run by ci/agents"]
            fn works_headless_and_a_hostile_project_unhooks_nothing() {
                conversation::headless(&agents::$agent);
            }

            #[test]
            #[ignore = "run by ci/agents"]
            fn works_on_a_terminal_with_a_stored_key_and_its_usual_endpoint() {
                conversation::on_a_terminal(&agents::$agent);
            }
        }
    )*};
}

conformance!(claude: CLAUDE, codex: CODEX, gemini: GEMINI, opencode: OPENCODE, aider: AIDER);
