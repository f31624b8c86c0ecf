//! Some lines of a text, with their numbers.

use std::io::{self, BufRead};

use cordon_files::{LineEnd, Lines};

/// The most that is shown of one line, and of all, in bytes.
const LONGEST_LINE: usize = 2000;
const LONGEST: usize = 100_000;

/// `offset` counts from 1.
pub fn window(text: impl BufRead, offset: u64, limit: u64) -> io::Result<String> {
    let (mut shown, mut number) = (String::new(), 0);
    let mut lines = Lines::new(text, LONGEST_LINE);
    while let Some(mut line) = lines.read()? {
        number += 1;
        if number < offset {
            continue;
        }
        if number - offset.max(1) >= limit || shown.len() > LONGEST {
            return Ok(format!(
                "{shown}[There is more: go on with offset {number}.]"
            ));
        }
        line.bytes.truncate(LONGEST_LINE);
        let content = String::from_utf8_lossy(&line.bytes);
        let mark = if line.end == LineEnd::TooLong {
            " [The line is cut here.]"
        } else {
            ""
        };
        shown += &format!("{number}\t{}{mark}\n", content.trim_end_matches('\r'));
    }
    Ok(match number {
        0 => "[The file is empty.]".to_owned(),
        _ if shown.is_empty() => format!("[The file ends at line {number}.]"),
        _ => shown,
    })
}
