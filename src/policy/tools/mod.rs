//! Permission rules: which of an agent's tool calls run, need approval, or are refused.
//!
//! All layers' rules are pooled, and deny beats ask beats allow beats the mode. These rules see
//! only what a call says of itself. The sandbox's rules are the boundary. Start at `authorize`.

mod authorize;
mod bash;
mod call;
mod command_pattern;
mod paths;
pub mod programs;
mod rules;
mod ruling;
pub mod script;

pub use authorize::{Classification, Consent, Opinions};
pub use bash::Line;
pub use call::{BadInput, ToolUse, host_and_port};
pub use command_pattern::CommandPattern;
pub use paths::Situation;
pub use rules::{Mode, Subject, ToolRule, Tools};
pub use ruling::{Placement, Reason, Ruling};
