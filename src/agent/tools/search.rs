//! `Glob` and `Grep`.

use std::path::Path;
use std::time::Instant;

use serde_json::{Value, json};

use super::{Call, Output};
use crate::agent::Agent;
use crate::files::{Found, Grep, Operation, Outcome, Scope, Show};
use crate::text;

const USUAL_LINES: usize = 250;
/// The most output that the model is shown, in bytes.
const LONGEST: usize = 30_000;

/// The rules judge `path`. So the directories by which a pattern leads elsewhere are moved there.
pub fn move_start_to_path(input: &mut Value) {
    let pattern = text(&input["pattern"]).to_owned();
    let literal = &pattern[..pattern.find(['*', '?', '[', '{']).unwrap_or(pattern.len())];
    let leads_elsewhere =
        pattern.starts_with('/') || pattern.starts_with("~/") || literal.contains("../");
    if let Some(end) = literal.rfind('/').filter(|_| leads_elsewhere) {
        let (start, rest) = pattern.split_at(end + 1);
        let base = if start.starts_with("~/") {
            ""
        } else {
            text(&input["path"])
        };
        input["path"] = json!(Path::new(base).join(start));
        input["pattern"] = format!("./{rest}").into();
    }
}

impl Agent<'_> {
    fn scope(&self, call: &Call) -> anyhow::Result<Scope> {
        let start = self.locate(call.text("path"));
        let encoded: String =
            self.supervisor()
                .call("agent.screens", json!({"start": start}), &self.cancel)?;
        let screens = postcard::from_bytes(&hex::decode(encoded)?)?;
        Ok(Scope {
            start,
            cwd: self.cwd(),
            screens,
        })
    }

    fn search(&self, call: &Call, operation: &Operation) -> anyhow::Result<Found> {
        match self.operate(operation, &[&call.tool.name, call.text("pattern")])? {
            Outcome::Found(found) => Ok(found),
            _ => anyhow::bail!("the tool's process gave no list"),
        }
    }

    pub(super) fn glob(&self, call: &Call) -> anyhow::Result<Output> {
        let (pattern, start) = (call.text("pattern"), Instant::now());
        let operation = Operation::Glob(self.scope(call)?, pattern.to_owned());
        let found = self.search(call, &operation)?;
        Ok(Output::text(found.text()).with(json!({
        "filenames": found.lines, "durationMs": start.elapsed().as_millis(),
        "numFiles": found.lines.len(), "truncated": found.is_cut,
        })))
    }

    pub(super) fn grep(&self, call: &Call) -> anyhow::Result<Output> {
        let input = &call.input;
        let number = |field: &str| input[field].as_u64().map(|number| number as usize);
        let around = |side| {
            number(side)
                .or(number("-C"))
                .or(number("context"))
                .unwrap_or(0)
        };
        let grep = Grep {
            pattern: call.text("pattern").to_owned(),
            globs: split_globs(call.text("glob")),
            file_type: input["type"].as_str().map(str::to_owned),
            show: match call.text("output_mode") {
                "content" if input["-o"] == true => Show::Matches,
                "content" => Show::Lines,
                "count" => Show::Counts,
                _ => Show::Files,
            },
            ignores_case: input["-i"] == true,
            is_multiline: input["multiline"] == true,
            has_numbers: input["-n"] != false,
            before: around("-B"),
            after: around("-A"),
            offset: number("offset").unwrap_or(0),
            limit: number("head_limit").map_or(USUAL_LINES, |limit| {
                if limit == 0 { usize::MAX } else { limit }
            }),
        };
        let (show, offset) = (grep.show, grep.offset);
        let found = self.search(call, &Operation::Grep(self.scope(call)?, grep))?;
        let (lines, count) = (&found.lines, found.lines.len());
        let mut response = match show {
            Show::Files => {
                json!({"mode": "files_with_matches", "filenames": lines, "numFiles": count})
            }
            Show::Counts => {
                let counts = lines
                    .iter()
                    .filter_map(|line| line.rsplit(':').next()?.parse::<u64>().ok());
                json!({"mode": "count", "filenames": [], "numFiles": count, "content": lines.join("\n"), "numMatches": counts.sum::<u64>()})
            }
            Show::Lines | Show::Matches => {
                json!({"mode": "content", "filenames": [], "numFiles": 0, "content": lines.join("\n"), "numLines": count})
            }
        };
        if found.is_cut {
            response["appliedLimit"] = count.into();
        }
        if offset > 0 {
            response["appliedOffset"] = offset.into();
        }
        Ok(Output::text(self.fit(&found.text(), LONGEST)).with(response))
    }
}

/// Several globs may stand in one string, with spaces or commas between them.
fn split_globs(globs: &str) -> Vec<String> {
    let words = globs
        .split_whitespace()
        .flat_map(|word| word.split(move |c| c == ',' && !word.contains('{')));
    words
        .filter(|glob| !glob.is_empty())
        .map(str::to_owned)
        .collect()
}
