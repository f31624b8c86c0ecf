//! `Glob` and `Grep`.

use std::path::Path;

use serde_json::{Value, json};

use super::{Call, Output};
use crate::agent::Agent;
use crate::files::{Grep, Operation, Scope, Show};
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
            self.session
                .supervisor
                .call("agent.screens", json!({"start": start}), &self.cancel)?;
        let screens = postcard::from_bytes(&hex::decode(encoded)?)?;
        Ok(Scope {
            start,
            cwd: self.cwd(),
            screens,
        })
    }

    pub(super) fn glob(&self, call: &Call) -> anyhow::Result<Output> {
        let pattern = call.text("pattern");
        let operation = Operation::Glob(self.scope(call)?, pattern.to_owned());
        Ok(Output::text(
            self.operate_for_text(&operation, &["Glob", pattern])?,
        ))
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
        let found = self.operate_for_text(
            &Operation::Grep(self.scope(call)?, grep),
            &["Grep", call.text("pattern")],
        )?;
        Ok(Output::text(self.fit(found.trim_end(), LONGEST)))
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
