//! The same scripted conversations, played to the real Claude Code and to Cordon. What the model
//! and the hooks receive must differ in just the ways that the manual lists.

mod play;
mod scenarios;

use std::collections::{BTreeMap, BTreeSet};

use play::{Seen, play};
use serde_json::Value;

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/agent-differences.md");

#[test]
fn the_differences_from_the_real_claude_code_are_those_in_the_manual() {
    let mut found = BTreeMap::new();
    for scenario in scenarios::all() {
        let (theirs, ours) = (play(&scenario, true), play(&scenario, false));
        assert!(theirs.contains_key("markers") && theirs.contains_key("hook SessionStart"));
        compare(&theirs, &ours, &mut found);
    }
    let manual = std::fs::read_to_string(MANUAL).unwrap();
    let table = manual
        .split("## What the suite finds")
        .nth(1)
        .unwrap()
        .split("\n## ")
        .next()
        .unwrap();
    let cells = table
        .lines()
        .filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    let listed: BTreeSet<_> = cells
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .collect();
    let mut faults = Vec::new();
    for (name, example) in found
        .iter()
        .filter(|(name, _)| !listed.contains(name.as_str()))
    {
        faults.push(format!(
            "`{name}` differs, and is not in the manual\n{example}"
        ));
    }
    for name in listed.iter().filter(|name| !found.contains_key(**name)) {
        faults.push(format!("`{name}` is in the manual, and does not differ"));
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// Adds each difference under its name, with its first example.
fn compare(theirs: &Seen, ours: &Seen, found: &mut BTreeMap<String, String>) {
    let mut differ = |name: String, a: &Value, b: &Value| {
        found
            .entry(name)
            .or_insert(format!("  Claude Code: {a}\n  Cordon:      {b}"));
    };
    for name in theirs.keys().chain(ours.keys()).collect::<BTreeSet<_>>() {
        let [a, b] = [theirs, ours].map(|seen| seen.get(name).cloned().unwrap_or_default());
        let event = name.strip_prefix("hook ");
        if a.len() != b.len() {
            let brief = |all: Vec<Value>| {
                Value::from_iter(all.into_iter().map(|it| {
                    if event.is_some() {
                        it["tool_input"].clone()
                    } else {
                        it
                    }
                }))
            };
            differ(
                format!("count of {}", event.unwrap_or(name)),
                &brief(a),
                &brief(b),
            );
            continue;
        }
        for (a, b) in a.iter().zip(&b).filter(|(a, b)| a != b) {
            let Some(event) = event else {
                differ(name.clone(), a, b);
                continue;
            };
            let members = [a, b]
                .into_iter()
                .flat_map(|it| it.as_object().unwrap().keys());
            for member in members.filter(|member| a[member] != b[member]) {
                // What differs in a tool's own input or result is named with that tool.
                let name = match member.as_str() {
                    "tool_input" | "tool_response" => {
                        format!("{member} of {}", a["tool_name"].as_str().unwrap())
                    }
                    _ if a[member].is_null() => format!("added {member}"),
                    _ if b[member].is_null() => format!("missing {member}"),
                    _ => format!("{member} at {}", event.split(' ').next().unwrap()),
                };
                differ(name, &serde_json::json!([event, a[member]]), &b[member]);
            }
        }
    }
}
