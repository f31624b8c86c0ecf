//! Prints a list as JSON, or some of its members in columns.

use cordon_text::{json_line, printable};
use serde_json::{Value, json};

pub fn print(rows: &[Value], json: bool, columns: &[&str]) -> anyhow::Result<()> {
    let cell = |row: &Value, column: &str| printable(row[column].as_str().unwrap_or("-"));
    let width = |column: &&str| {
        rows.iter()
            .map(|row| cell(row, column).chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> = columns.iter().map(width).collect();
    crate::terminal::print(|out| match json {
        true => writeln!(out, "{}", json_line(json!(rows)).trim_end()),
        false => rows.iter().try_for_each(|row| {
            let cells = columns
                .iter()
                .zip(&widths)
                .map(|(column, &width)| format!("{:width$}  ", cell(row, column)));
            writeln!(out, "{}", cells.collect::<String>().trim_end())
        }),
    })
}
