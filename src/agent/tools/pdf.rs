//! `Read`'s `pages`. Poppler draws them, as a confined command.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context as _, bail, ensure};
use cordon_protocol::agent::new_id;
use cordon_protocol::control::{Ran, Run};
use serde_json::json;

use super::{Output, attachment};
use crate::agent::Agent;
use crate::clip;
use crate::files::{Operation, Outcome};
use crate::message::Block;

const MOST_PAGES: u32 = 20;
/// How long the drawing may take, in milliseconds.
const TIME: u64 = 120_000;
const NOT_FOUND: u8 = 127;
/// Draws the pages `$1` to `$2` of the file `$3` into a new folder, and lists what it has made.
const DRAW: &str = r#"dir=${TMPDIR:-/tmp}/$4 && mkdir "$dir" && pdftoppm -jpeg -scale-to 1568 -f "$1" -l "$2" "$3" "$dir/page" && printf '%s\n' "$dir"/*"#;

/// `3`, `1-5`, or `7-` for as many as a call gives.
fn range(text: &str) -> anyhow::Result<RangeInclusive<u32>> {
    let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
    let number = |text: &str| text.trim().parse::<u32>().ok().filter(|&page| page > 0);
    let first = number(first);
    let last = match last.trim() {
        "" => first.map(|first| first.saturating_add(MOST_PAGES - 1)),
        last => number(last),
    };
    let pages = first.zip(last).filter(|(first, last)| first <= last);
    let (first, last) = pages.context("pages must be one page or a range, such as 3 or 1-5")?;
    ensure!(
        last - first < MOST_PAGES,
        "a call gives {MOST_PAGES} pages at most"
    );
    Ok(first..=last)
}

impl Agent<'_> {
    /// `size` is the file's, in bytes, if it is known.
    pub(super) fn read_pages(
        &self,
        path: &Path,
        pages: &str,
        size: Option<usize>,
    ) -> anyhow::Result<Output> {
        let pages = range(pages)?;
        let (first, last) = (pages.start().to_string(), pages.end().to_string());
        let (file, folder) = (path.to_string_lossy(), format!("pages-{}", new_id()));
        let argv = ["sh", "-c", DRAW, "Read", &first, &last, &file, &folder];
        let run = Run {
            argv: Some(argv.map(str::to_owned).into()),
            timeout_ms: Some(TIME),
            ..Run::default()
        };
        let ran: Ran = self.supervisor().call("command.run", run, &self.cancel)?;
        match ran.status {
            Some(0) => {}
            Some(NOT_FOUND) => bail!(
                "pages need the program pdftoppm, of the package poppler-utils. Without `pages` you get the whole PDF"
            ),
            _ => bail!("cannot draw the pages: {}", clip(&ran.stderr, 2000)),
        }
        let drawn: Vec<_> = ran.stdout.lines().map(Path::new).collect();
        let mut content = Vec::new();
        for (page, file) in pages.clone().zip(&drawn) {
            let label = ["Read", &file.to_string_lossy()];
            let Outcome::Loaded { bytes, .. } =
                self.operate(&Operation::Load(file.into()), &label)?
            else {
                bail!("page {page} was not drawn");
            };
            content.push(Block::text(format!("[Page {page}]")));
            content.extend(attachment(&bytes));
        }
        let folder = drawn.first().and_then(|file| file.parent());
        let file = json!({"filePath": path, "originalSize": size, "count": drawn.len(), "outputDir": folder});
        Ok(Output {
            content,
            response: json!({"type": "parts", "file": file, "firstPage": pages.start()}),
            ..Output::default()
        })
    }
}
