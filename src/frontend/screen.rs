//! Writes what comes from the loop to standard output and standard error, where it stays text.

use std::io::{self, Write};

use cordon_text::{json_line, printable};
use serde_json::Value;

/// As [`printable`], but lines and tabs stay.
pub fn plain(text: &str) -> String {
    let line = |line: &str| {
        line.split('\t')
            .map(printable)
            .collect::<Vec<_>>()
            .join("\t")
    };
    text.replace("\r\n", "\n")
        .split('\n')
        .map(line)
        .collect::<Vec<_>>()
        .join("\n")
}

/// Writes one of Cordon's own lines to standard error, which may be closed.
pub fn warn(text: &str) {
    let _ = io::stderr().write_all(format!("cordon: {}\n", printable(text)).as_bytes());
}

pub fn print_json(line: &Value) -> io::Result<()> {
    io::stdout().write_all(json_line(line).as_bytes())
}
