//! SARIF 2.1.0, with what GitHub's code scanning asks for besides.

use cordon_text::printable;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Entry, HELD, Summary};
use crate::Severity;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');
/// Code scanning drops a result that has no place in the repository.
const USUAL_PLACE: (&str, u32) = (".cordon.toml", 1);

pub fn sarif(summary: &Summary) -> Value {
    let (mut rules, mut results) = (Vec::<Value>::new(), Vec::new());
    for entry in &summary.events {
        let id = match entry.finding {
            Some(finding) => finding.name().to_owned(),
            None if entry.what == HELD => "held_file".to_owned(),
            None => format!("{}_{}", entry.kind.name(), entry.severity.name()),
        };
        let known = rules.iter().position(|rule| rule["id"] == id);
        let index = known.unwrap_or(rules.len());
        if known.is_none() {
            rules.push(rule(&id, entry));
        }
        results.push(result(&id, index, entry));
    }
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "Cordon", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            "results": results,
            "properties": { "labels": summary.labels, "eventsLeftOut": summary.events_left_out },
        }],
    })
}

/// SARIF's level, and the score from which GitHub takes its own severity.
fn level(severity: Severity) -> (&'static str, &'static str) {
    match severity {
        Severity::Info | Severity::Low => ("note", "2.0"),
        Severity::Medium => ("warning", "5.5"),
        Severity::High => ("error", "8.0"),
        Severity::Critical => ("error", "9.5"),
    }
}

fn rule(id: &str, entry: &Entry) -> Value {
    let (level, score) = level(entry.severity);
    let help = "`cordon audit list` shows each event, with its rule and what would allow it.";
    json!({
        "id": id,
        "shortDescription": { "text": entry.what },
        "fullDescription": { "text": format!("{}, in a session under Cordon.", entry.what) },
        "help": { "text": help },
        "defaultConfiguration": { "level": level },
        "properties": { "tags": ["security"], "security-severity": score },
    })
}

fn result(id: &str, index: usize, entry: &Entry) -> Value {
    let place = entry.place.as_ref();
    let (file, line) = place.map_or(USUAL_PLACE, |(file, line)| (file.as_str(), *line));
    let by = entry.process.as_ref().map(|name| format!(" by {name}"));
    let (what, subject, by) = (entry.what, &entry.subject, by.unwrap_or_default());
    let text = format!(
        "{what}: {subject:.1000}{by}. The rule is {} ({}).",
        entry.rule, entry.source
    );
    let fingerprint = Sha256::digest([id, &entry.rule, subject].join("\0"));
    json!({
        "ruleId": id,
        "ruleIndex": index,
        "level": level(entry.severity).0,
        "message": { "text": plain(&text) },
        "occurrenceCount": entry.count.max(1),
        "locations": [{ "physicalLocation": {
            "artifactLocation": { "uri": utf8_percent_encode(file, ESCAPED).to_string() },
            "region": { "startLine": line.max(1) },
        } }],
        // Code scanning reads no other, and would take results at one line for one alert.
        "partialFingerprints": { "primaryLocationLineHash": hex::encode(fingerprint) },
    })
}

/// In a message, square brackets make a link and braces a placeholder.
fn plain(text: &str) -> String {
    let escapes = [
        ("\\", "\\\\"),
        ("[", "\\["),
        ("]", "\\]"),
        ("{", "{{"),
        ("}", "}}"),
    ];
    let escape = |text: String, (from, to): &(&str, &str)| text.replace(from, to);
    escapes.iter().fold(printable(text), escape)
}
