//! Jupyter notebooks: `Read`'s view of one, and `NotebookEdit`.

use std::path::Path;

use anyhow::{Context as _, bail};
use bstr::ByteSlice;
use cordon_protocol::agent::new_id;
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Value, json};

use super::{Call, Change, encoded_attachment};
use crate::agent::Agent;
use crate::message::Block;
use crate::{clip, items, text};

const BOM: &[u8] = "\u{feff}".as_bytes();
/// The most that is shown of one output, and of the whole text, in bytes.
const LONGEST_OUTPUT: usize = 4000;
const LONGEST: usize = 100_000;
const MOST_IMAGES: usize = 10;

pub fn is_notebook(path: &Path) -> bool {
    path.extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("ipynb"))
}

fn parse(bytes: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(bytes.strip_prefix(BOM).unwrap_or(bytes))
}

/// A notebook keeps a text as one string, or as a list of its lines.
fn joined(value: &Value) -> String {
    items(value).iter().chain([value]).map(text).collect()
}

/// Older notebooks have no ids.
fn id_of(index: usize, cell: &Value) -> String {
    cell["id"]
        .as_str()
        .map_or_else(|| format!("cell-{index}"), str::to_owned)
}

/// Each cell with its outputs, then the images among them. `None` if it is no notebook.
pub fn show(bytes: &[u8]) -> Option<Vec<Block>> {
    let notebook = parse(bytes).ok()?;
    let (mut shown, mut images) = (String::new(), Vec::new());
    for (index, cell) in notebook["cells"].as_array()?.iter().enumerate() {
        shown += &format!(
            "[{} cell {}]\n{}\n",
            text(&cell["cell_type"]),
            id_of(index, cell),
            joined(&cell["source"])
        );
        for output in items(&cell["outputs"]) {
            let parts = [
                &output["text"],
                &output["data"]["text/plain"],
                &output["ename"],
                &output["evalue"],
            ];
            let parts: Vec<_> = parts
                .into_iter()
                .filter(|part| !part.is_null())
                .map(joined)
                .collect();
            shown += &format!(
                "[output]\n{}\n",
                clip(parts.join(": ").trim_end(), LONGEST_OUTPUT)
            );
            let image = ["image/png", "image/jpeg"]
                .into_iter()
                .find_map(|kind| output["data"].get(kind));
            if let Some(image) = image.filter(|_| images.len() < MOST_IMAGES) {
                images.push(encoded_attachment(&joined(image)));
                shown += &format!("[image {}]\n", images.len());
            }
        }
    }
    Some(
        [Block::text(clip(&shown, LONGEST))]
            .into_iter()
            .chain(images)
            .collect(),
    )
}

/// The cells, for `Read`'s full result.
pub fn cells(bytes: &[u8]) -> Vec<Value> {
    let cell = |(index, cell): (usize, &Value)| json!({"cellType": cell["cell_type"], "source": joined(&cell["source"]), "cell_id": id_of(index, cell)});
    let notebook = parse(bytes).unwrap_or_default();
    items(&notebook["cells"])
        .iter()
        .enumerate()
        .map(cell)
        .collect()
}

impl Agent<'_> {
    pub(super) fn plan_notebook_edit(&self, call: &Call) -> anyhow::Result<Change> {
        let change = self.begin_change(call, "notebook_path")?;
        let old = change
            .old
            .as_deref()
            .with_context(|| format!("{} does not exist", change.path.display()))?;
        let mut notebook = parse(old).context("this is not a notebook")?;
        let has_ids = (
            notebook["nbformat"].as_u64(),
            notebook["nbformat_minor"].as_u64(),
        ) >= (Some(4), Some(5));
        let cells = notebook.get_mut("cells").and_then(Value::as_array_mut);
        let cells = cells
            .filter(|cells| cells.iter().all(Value::is_object))
            .context("this is not a notebook")?;
        edit(cells, call, has_ids)?;

        // As Jupyter writes it.
        let mut new = Vec::new();
        notebook.serialize(&mut Serializer::with_formatter(
            &mut new,
            PrettyFormatter::with_indent(b" "),
        ))?;
        new.push(b'\n');
        let new = if old.contains_str("\r\n") {
            new.replace("\n", "\r\n")
        } else {
            new
        };
        Ok(Change { new, ..change })
    }
}

fn edit(cells: &mut Vec<Value>, call: &Call, has_ids: bool) -> anyhow::Result<()> {
    let find = |id: &str| {
        let found = cells
            .iter()
            .enumerate()
            .position(|(index, cell)| id_of(index, cell) == id);
        found.with_context(|| format!("there is no cell \"{id}\""))
    };
    let index = call.input["cell_id"].as_str().map(find).transpose()?;
    let index = match (call.text("edit_mode"), index) {
        ("insert", _) => {
            let mut cell = json!({"cell_type": "code", "metadata": {}});
            if has_ids {
                cell["id"] = new_id()[..8].into();
            }
            let index = index.map_or(0, |before| before + 1);
            cells.insert(index, cell);
            index
        }
        (_, None) => bail!("give the cell_id of the cell to change"),
        ("delete", Some(index)) => {
            cells.remove(index);
            return Ok(());
        }
        (_, Some(index)) => index,
    };
    let cell = &mut cells[index];
    cell["source"] = call.text("new_source").split_inclusive('\n').collect();
    if call.input["cell_type"].is_string() {
        cell["cell_type"] = call.input["cell_type"].clone();
    }
    // Old outputs no longer belong to the code, and only code may have any.
    if cell["cell_type"] == "code" {
        (cell["outputs"], cell["execution_count"]) = (json!([]), Value::Null);
    } else if let Some(members) = cell.as_object_mut() {
        members.retain(|name, _| name != "outputs" && name != "execution_count");
    }
    Ok(())
}
