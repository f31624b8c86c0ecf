//! `Read`.

use std::path::Path;

use anyhow::{bail, ensure};
use serde_json::json;

use super::{Call, Output, attachment, notebook};
use crate::agent::{Agent, Role};
use crate::files::{Operation, Outcome, digest, window};
use crate::lock;
use crate::message::Block;

const USUAL_LINES: u64 = 2000;

impl Agent<'_> {
    pub(super) fn read(&self, call: &Call) -> anyhow::Result<Output> {
        let path = self.locate(call.text("file_path"));
        let offset = call.input["offset"].as_u64().unwrap_or(1);
        let limit = call.input["limit"].as_u64().unwrap_or(USUAL_LINES);
        let label = &["Read", &path.display().to_string()];
        let (real, bytes) = match self.operate(&Operation::Load(path.clone()), label)? {
            Outcome::Loaded { path, bytes } => (path, bytes),
            Outcome::TooLarge => {
                return as_text(self.operate_for_text(
                    &Operation::Window {
                        path,
                        offset,
                        limit,
                    },
                    label,
                )?);
            }
            _ => bail!("{} does not exist", path.display()),
        };
        let is_whole = call.input["offset"].is_null() && call.input["limit"].is_null();
        let cells = (is_whole && notebook::is_notebook(&path))
            .then(|| notebook::show(&bytes))
            .flatten();
        let output = match (attachment(&bytes), cells) {
            (Some(block), _) => Output {
                content: vec![block?],
                ..Output::default()
            },
            (None, Some(content)) => Output {
                content,
                ..Output::default()
            },
            (None, None) => as_text(window(
                encoding_rs::UTF_8.decode(&bytes).0.as_bytes(),
                offset,
                limit,
            )?)?,
        };
        lock(&self.state).seen.insert(real.clone(), digest(&bytes));
        let response = json!({"file": {"filePath": path, "content": output.response["content"]}});
        Ok(Output {
            response,
            notes: self.instructions_for(&real),
            ..output
        })
    }

    /// The instructions of the directories around `file` that the model has not had yet.
    fn instructions_for(&self, file: &Path) -> Vec<Block> {
        let (Some(dir), false) = (file.parent(), matches!(self.role, Role::Judge)) else {
            return Vec::new();
        };
        let mut state = lock(&self.state);
        let files = self
            .session
            .finder(&mut state.instructed)
            .down_to(&self.session.setup.root, dir);
        drop(state);
        self.announce_instructions(&files, "nested_traversal");
        files
            .iter()
            .map(|file| Block::note(file.to_string()))
            .collect()
    }
}

fn as_text(lines: String) -> anyhow::Result<Output> {
    ensure!(
        !lines.contains('\0'),
        "this is a binary file, which Read cannot show"
    );
    Ok(Output::text(lines))
}
