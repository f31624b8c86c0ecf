//! The texts of `/context` and `/activity`.

use serde_json::Value;

use super::status::Status;
use crate::terminal::json::{items, text};

/// From the answer to `get_context_usage`.
pub fn context(answer: &Value) -> String {
    const BAR: u64 = 24;
    let window = answer["maxTokens"].as_u64().unwrap_or(0).max(1);
    let row = |name: &str, tokens: &Value| {
        let tokens = tokens.as_u64().unwrap_or(0).min(window);
        let filled = tokens.saturating_mul(BAR).div_ceil(window);
        let bar = "━".repeat(filled as usize) + &"·".repeat((BAR - filled) as usize);
        let share = tokens as f64 * 100.0 / window as f64;
        format!(
            "{name:<20} {bar} {:>7.1}k {share:>5.1}%\n",
            tokens as f64 / 1000.0
        )
    };
    let parts = items(&answer["categories"])
        .iter()
        .filter(|part| part["kind"] != "free");
    let parts: String = parts
        .map(|part| row(text(&part["name"]), &part["tokens"]))
        .collect();
    parts + &row("In use", &answer["totalTokens"])
}

pub fn activity(status: &Status) -> String {
    let section = |title: &str, names: &[String]| {
        let names: String = names
            .iter()
            .map(|name| format!("  {}\n", cordon_text::printable(name)))
            .collect();
        format!(
            "{title}:{}\n{names}",
            if names.is_empty() { " none" } else { "" }
        )
    };
    let advice = match status.held.is_empty() {
        true => "",
        false => "`cordon quarantine` shows and releases held files.",
    };
    section("Hosts reached", &status.hosts)
        + &section("Files changed", &status.changed)
        + &section("Files held", &status.held)
        + advice
}
