//! `Write` and `Edit`. A change is worked out first, so that what a person approves is exactly
//! what is written.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use bstr::ByteSlice;
use serde_json::{Value, json};

use super::{Call, Output};
use crate::agent::Agent;
use crate::files::{CHANGED, LARGEST, Operation, Outcome, digest};
use crate::lock;

/// After this long a diff is still right, but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_millis(500);
/// The most of a diff that goes to the supervisor, in bytes.
const LONGEST_DIFF: usize = 512 << 10;

pub struct Change {
    pub(super) path: PathBuf,
    /// `None` for a new file.
    pub(super) old: Option<Vec<u8>>,
    pub(super) new: Vec<u8>,
}

impl Change {
    pub fn diff(&self) -> String {
        let (old, new) = (
            self.old.as_deref().unwrap_or_default().to_str_lossy(),
            self.new.to_str_lossy(),
        );
        // A diff is read by its newlines, so neither a carriage return nor the name may end a line.
        let [old, new] = [old, new].map(|text| match text.strip_suffix('\r') {
            Some(start) => format!("{start}\\r"),
            None => text.to_string(),
        });
        let [old, new] = [&old, &new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let diff = similar::TextDiff::configure()
            .timeout(DIFF_TIME)
            .newline_terminated(true)
            .diff_slices(&old, &new);
        let name = cordon_text::printable(&self.path);
        let before = if self.old.is_some() {
            &name
        } else {
            "/dev/null"
        };
        let mut text = diff.unified_diff().header(before, &name).to_string();
        let rest = text.split_off(text.floor_char_boundary(LONGEST_DIFF)).len();
        if rest > 0 {
            text += &format!(
                "\n\\ Not shown: the last {rest} bytes of this diff, which a yes allows too.\n"
            );
        }
        text
    }

    /// The full result of the call that makes this change.
    fn response(&self, call: &Call) -> Value {
        let old = self.old.as_deref().map(ByteSlice::to_str_lossy);
        let (before, after) = (old.as_deref().unwrap_or_default(), self.new.to_str_lossy());
        match call.tool.name.as_str() {
            "NotebookEdit" => notebook_response(call, &self.path, before, &after),
            "Edit" => json!({
            "filePath": self.path, "oldString": call.input["old_string"], "newString": call.input["new_string"],
            "originalFile": old, "structuredPatch": hunks(before, &after),
            "userModified": false, "replaceAll": call.input["replace_all"] == true,
            }),
            _ => json!({
            "type": if old.is_some() { "update" } else { "create" }, "filePath": self.path, "content": after,
            "structuredPatch": old.as_ref().map_or(Vec::new(), |old| hunks(old, &after)),
            "originalFile": old, "userModified": false,
            }),
        }
    }
}

fn notebook_response(call: &Call, path: &std::path::Path, old: &str, new: &str) -> Value {
    let notebook: Value = serde_json::from_str(new).unwrap_or_default();
    let given = |field: &str, usual| call.input[field].as_str().unwrap_or(usual);
    json!({
    "new_source": call.input["new_source"], "cell_id": call.input["cell_id"],
    "cell_type": given("cell_type", "code"), "edit_mode": given("edit_mode", "replace"),
    "language": notebook["metadata"]["language_info"]["name"].as_str().unwrap_or("python"),
    "notebook_path": path, "original_file": old, "updated_file": new,
    })
}

fn hunks(old: &str, new: &str) -> Vec<Value> {
    let diff = similar::TextDiff::configure()
        .timeout(DIFF_TIME)
        .diff_lines(old, new);
    let hunk = |steps: &Vec<similar::DiffOp>| {
        let (first, last) = (steps.first()?, steps.last()?);
        let (old, new) = (first.old_range().start, first.new_range().start);
        let changes = steps.iter().flat_map(|step| diff.iter_changes(step));
        let lines = changes.map(|line| {
            format!(
                "{}{}",
                line.tag(),
                line.value().trim_end_matches(['\r', '\n'])
            )
        });
        Some(json!({
        "oldStart": old + 1, "oldLines": last.old_range().end - old,
        "newStart": new + 1, "newLines": last.new_range().end - new,
        "lines": lines.collect::<Vec<_>>(),
        }))
    };
    diff.grouped_ops(3).iter().filter_map(hunk).collect()
}

impl Agent<'_> {
    /// A change that starts from the file as the model last saw it.
    pub(super) fn begin_change(&self, call: &Call, field: &str) -> anyhow::Result<Change> {
        let path = self.locate(call.text(field));
        self.check_place(&path)?;
        let old = match self.operate(
            &Operation::Load(path.clone()),
            &["Read", &path.display().to_string()],
        )? {
            Outcome::Loaded { path, bytes } => match lock(&self.state).seen.get(&path) {
                Some(seen) if *seen == digest(&bytes) => Some(bytes),
                Some(_) => bail!(CHANGED),
                None => bail!("you have not read this file: read it first"),
            },
            Outcome::TooLarge => bail!("this tool takes files of {} MiB at most", LARGEST >> 20),
            _ => None,
        };
        Ok(Change {
            path,
            old,
            new: Vec::new(),
        })
    }

    pub(super) fn plan_write(&self, call: &Call) -> anyhow::Result<Change> {
        Ok(Change {
            new: call.text("content").into(),
            ..self.begin_change(call, "file_path")?
        })
    }

    pub(super) fn plan_edit(&self, call: &Call) -> anyhow::Result<Change> {
        let change = self.begin_change(call, "file_path")?;
        let (old, new) = (call.text("old_string"), call.text("new_string"));
        ensure!(old != new, "old_string and new_string are the same");
        let new = match change.old.as_deref() {
            None | Some([]) if old.is_empty() => new.into(),
            None => bail!("{} does not exist", change.path.display()),
            Some([0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => {
                bail!("this file is in UTF-16, which Edit cannot write")
            }
            Some(text) => replace(text, old, new, call.input["replace_all"] == true)?,
        };
        Ok(Change { new, ..change })
    }

    pub(super) fn make(&self, call: &Call, change: Change) -> anyhow::Result<Output> {
        let response = change.response(call);
        let Change { path, old, new } = change;
        if path == self.session.setup.plan_file {
            self.save_plan(&new)?;
            return Ok(Output::text("The plan is saved.").with(response));
        }
        let (name, after) = (path.display().to_string(), digest(&new));
        let operation = Operation::Store {
            path,
            bytes: new,
            old: old.as_deref().map(digest),
        };
        if let Outcome::Stored(real) = self.operate(&operation, &[&call.tool.name, &name])? {
            lock(&self.state).seen.insert(real, after);
        }
        let verb = if old.is_some() { "Changed" } else { "Created" };
        Ok(Output::text(format!("{verb} {name}.")).with(response))
    }
}

/// A line break in `old` matches either kind, and those in `new` take the kind of the line that
/// they land in. Every other byte stays as it is.
fn replace(text: &[u8], old: &str, new: &str, everywhere: bool) -> anyhow::Result<Vec<u8>> {
    ensure!(!old.is_empty(), "old_string is empty, and the file is not");
    let (old, new) = (old.replace("\r\n", "\n"), new.replace("\r\n", "\n"));
    let plain = text.replace("\r\n", "\n");
    // Where in `plain` the line feeds are, and those among them that have lost a carriage return.
    let feeds: Vec<_> = plain.find_iter("\n").collect();
    let returns: Vec<_> = text
        .find_iter("\r\n")
        .enumerate()
        .map(|(lost, at)| at - lost)
        .collect();
    let in_text = |at: usize| at + returns.partition_point(|&feed| feed < at);
    let starts: Vec<_> = plain.find_iter(&old).collect();
    let Some(&first) = starts.first() else {
        bail!("old_string does not occur in the file");
    };
    // Two occurrences may overlap.
    let is_unique = plain.rfind(&old) == Some(first);
    ensure!(
        everywhere || is_unique,
        "old_string occurs {} times: add some of what surrounds it, or set replace_all",
        starts.len().max(2)
    );
    ensure!(
        starts.len().saturating_mul(new.len()) as u64 <= LARGEST,
        "the result would be larger than {} MiB",
        LARGEST >> 20
    );
    let with_returns = new.replace('\n', "\r\n");
    let (mut result, mut done) = (Vec::with_capacity(text.len()), 0);
    for start in starts {
        let line_end = feeds
            .get(feeds.partition_point(|&feed| feed < start))
            .or(feeds.last());
        let has_return = line_end.is_some_and(|end| returns.binary_search(end).is_ok());
        result.extend(&text[done..in_text(start)]);
        result.extend(if has_return { &with_returns } else { &new }.as_bytes());
        done = in_text(start + old.len());
    }
    result.extend(&text[done..]);
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_touches_no_byte_outside_its_match() {
        for (text, old, new, expected) in [
            (
                &b"a\r\nb\r\nc"[..],
                "a\nb",
                "x\ny\nz",
                &b"x\r\ny\r\nz\r\nc"[..],
            ),
            (b"a\r\nb\nc\r\n", "b", "x\ny", b"a\r\nx\ny\nc\r\n"),
            (b"a\r\nb\r\n", "\nb\n", "\n", b"a\r\n"),
            (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
            (
                b"\xef\xbb\xbfcaf\xe9 a\rb",
                " a",
                " $1",
                b"\xef\xbb\xbfcaf\xe9 $1\rb",
            ),
        ] {
            assert_eq!(
                replace(text, old, new, false).unwrap().as_bstr(),
                expected.as_bstr()
            );
        }
    }

    #[test]
    fn an_ambiguous_edit_is_refused_unless_it_is_for_all() {
        assert!(replace(b"a a", "a", "b", false).is_err());
        assert!(replace(b"aaa", "aa", "b", false).is_err());
        assert_eq!(replace(b"a a", "a", "b", true).unwrap(), b"b b");
    }
}
