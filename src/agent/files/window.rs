//! Some lines of a text, with their numbers.

use std::io::{self, BufRead, Read};

/// The most that is shown of one line, and of all, in bytes.
const LONGEST_LINE: u64 = 2000;
const LONGEST: usize = 100_000;

/// `offset` counts from 1.
pub fn window(mut text: impl BufRead, offset: u64, limit: u64) -> io::Result<String> {
    let (mut shown, mut number, mut line) = (String::new(), 0, Vec::new());
    while !text.fill_buf()?.is_empty() {
        number += 1;
        if number < offset {
            text.skip_until(b'\n')?;
            continue;
        }
        if number - offset.max(1) >= limit || shown.len() > LONGEST {
            return Ok(format!(
                "{shown}[There is more: go on with offset {number}.]"
            ));
        }
        line.clear();
        (&mut text)
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut line)?;
        let is_cut = !line.ends_with(b"\n") && text.skip_until(b'\n')? > 1;
        let content = String::from_utf8_lossy(&line);
        let mark = if is_cut {
            " [The line is cut here.]"
        } else {
            ""
        };
        shown += &format!(
            "{number}\t{}{mark}\n",
            content.trim_end_matches(['\r', '\n'])
        );
    }
    Ok(match number {
        0 => "[The file is empty.]".to_owned(),
        _ if shown.is_empty() => format!("[The file ends at line {number}.]"),
        _ => shown,
    })
}
