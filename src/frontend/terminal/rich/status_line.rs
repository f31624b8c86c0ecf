//! The last row: the mode and the model on the left, and what the session has used on the right.

use ratatui::style::Stylize;

use crate::terminal::chat::Status;
use crate::terminal::draw::text::{Piece, Row, columns, counted, padding};

const SEPARATOR: &str = " · ";

pub fn mode(name: &str) -> Piece {
    match name {
        "default" | "manual" => "ask first".dim(),
        "acceptEdits" => "accept edits".magenta(),
        "plan" => "plan".blue(),
        "auto" => "auto".yellow(),
        "dontAsk" => "don't ask".yellow(),
        "bypassPermissions" => "bypass permissions".red(),
        other => other.to_owned().dim(),
    }
}

pub fn duration(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// It starts with `first`. On a narrow screen, the parts that matter least are left out.
pub fn row(first: Vec<Piece>, status: &Status, width: usize) -> Row {
    let count = |names: &[String], noun| {
        if names.is_empty() {
            String::new()
        } else {
            counted(names.len(), noun)
        }
    };
    let context = match status
        .context_tokens
        .saturating_mul(100)
        .checked_div(status.context_window)
    {
        Some(used @ 75..) => format!("{used}% context").yellow(),
        Some(used) => format!("{used}% context").dim(),
        None => Piece::default(),
    };
    let cost = if status.cost > 0.0 {
        format!("${:.2}", status.cost)
    } else {
        String::new()
    };
    let model = status
        .model
        .strip_prefix("claude-")
        .unwrap_or(&status.model);
    // Whether it is on the left, and its rank.
    let parts = [
        (true, 0, mode(&status.mode)),
        (true, 2, model.to_owned().dim()),
        (true, 7, status.branch.clone().dim()),
        (false, 1, count(&status.held, "held file").yellow()),
        (false, 6, count(&status.hosts, "host").dim()),
        (false, 5, count(&status.changed, "changed file").dim()),
        (false, 3, context),
        (false, 4, cost.dim()),
    ];
    let parts: Vec<_> = first
        .into_iter()
        .map(|piece| (true, 0, piece))
        .chain(parts)
        .collect();
    let side = |is_left: bool, lowest: u8| -> Vec<Piece> {
        let shown = parts
            .iter()
            .filter(|part| part.0 == is_left && part.1 <= lowest && !part.2.content.is_empty());
        shown
            .flat_map(|part| [SEPARATOR.dim(), part.2.clone()])
            .skip(1)
            .collect()
    };
    let spare = |lowest| {
        width.checked_sub(2 + columns(&side(true, lowest)) + columns(&side(false, lowest)))
    };
    let lowest = (0..8)
        .rfind(|&lowest| spare(lowest).is_some_and(|spare| spare >= 2))
        .unwrap_or(0);
    let gap = padding(spare(lowest).unwrap_or(0));
    [
        vec![padding(2)],
        side(true, lowest),
        vec![gap],
        side(false, lowest),
    ]
    .concat()
    .into()
}
