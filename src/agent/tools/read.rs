//! `Read`.

use std::path::Path;

use anyhow::{bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{Call, Output, attachment, notebook};
use crate::agent::{Agent, Role};
use crate::attachments::Image;
use crate::files::{Operation, Outcome, digest, window};
use crate::lock;
use crate::message::Block;

const USUAL_LINES: u64 = 2000;

impl Agent<'_> {
    pub(super) fn read(&self, call: &Call) -> anyhow::Result<Output> {
        let path = self.locate(call.text("file_path"));
        let offset = call.input["offset"].as_u64().unwrap_or(1);
        let limit = call.input["limit"].as_u64().unwrap_or(USUAL_LINES);
        let has_pages = !call.text("pages").trim().is_empty();
        let label = &["Read", &path.display().to_string()];
        let (real, bytes) = match self.operate(&Operation::Load(path.clone()), label)? {
            Outcome::Loaded { path, bytes } => (path, bytes),
            Outcome::TooLarge if has_pages => {
                return self.read_pages(&path, call.text("pages"), None);
            }
            Outcome::TooLarge => {
                let operation = Operation::Window {
                    path: path.clone(),
                    offset,
                    limit,
                };
                return as_text(
                    &path,
                    offset,
                    self.operate_for_text(&operation, label)?,
                    None,
                );
            }
            _ => bail!("{} does not exist", path.display()),
        };
        let is_whole = call.input["offset"].is_null() && call.input["limit"].is_null();
        let cells = (is_whole && notebook::is_notebook(&path))
            .then(|| notebook::show(&bytes))
            .flatten();
        let output = match (attachment(&bytes), cells) {
            (Some(Block::Image(_)), _) => self.read_image(&bytes)?,
            (Some(_), _) if has_pages => {
                self.read_pages(&path, call.text("pages"), Some(bytes.len()))?
            }
            (Some(block), _) => Output {
                response: json!({"type": "pdf", "file": {"filePath": path, "base64": BASE64_STANDARD.encode(&bytes), "originalSize": bytes.len()}}),
                content: vec![block],
                ..Output::default()
            },
            (None, Some(content)) => Output {
                content,
                response: json!({"type": "notebook", "file": {"filePath": path, "cells": notebook::cells(&bytes)}}),
                ..Output::default()
            },
            (None, None) => {
                let text = encoding_rs::UTF_8.decode(&bytes).0;
                as_text(
                    &path,
                    offset,
                    window(text.as_bytes(), offset, limit)?,
                    Some(text.split('\n').count()),
                )?
            }
        };
        lock(&self.state).seen.insert(real.clone(), digest(&bytes));
        Ok(Output {
            notes: self.instructions_for(&real),
            ..output
        })
    }

    fn read_image(&self, bytes: &[u8]) -> anyhow::Result<Output> {
        let image = Image::fitted(&self.session.parser, bytes)?;
        let ((width, height), (shown_width, shown_height)) = (image.original, image.shown);
        let remark = (image.original != image.shown).then(|| Block::text(format!("[The image is {width}×{height} pixels, and is shown at {shown_width}×{shown_height}.]")));
        Ok(Output {
            response: json!({"type": "image", "file": {
            "base64": BASE64_STANDARD.encode(&image.bytes), "type": image.media_type, "originalSize": bytes.len(),
            "dimensions": {"originalWidth": width, "originalHeight": height, "displayWidth": shown_width, "displayHeight": shown_height},
            }}),
            content: [image.block()].into_iter().chain(remark).collect(),
            ..Output::default()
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

/// `shown` is a window, and `total` counts the pieces between the file's line feeds, if known.
fn as_text(
    path: &Path,
    offset: u64,
    shown: String,
    total: Option<usize>,
) -> anyhow::Result<Output> {
    ensure!(
        !shown.contains('\0'),
        "this is a binary file, which Read cannot show"
    );
    let mut lines: Vec<_> = shown
        .lines()
        .filter_map(|line| Some(line.split_once('\t')?.1))
        .collect();
    let start = offset.max(1) as usize;
    // A window that reaches the end has no remark after its last line feed.
    if shown.ends_with('\n') && total == Some(start + lines.len()) {
        lines.push("");
    }
    let file = json!({
    "filePath": path, "content": lines.join("\n"), "numLines": lines.len(),
    "startLine": start, "totalLines": total.unwrap_or(start - 1 + lines.len()),
    });
    Ok(Output::text(&shown).with(json!({"type": "text", "file": file})))
}
