//! A Markdown table, fitted to the screen.

use pulldown_cmark::Alignment;
use ratatui::style::Stylize;

use super::text::{Piece, Row, columns, padding, wrap};

const GAP: usize = 3;
/// If a column would be narrower, each row becomes a list.
const NARROWEST: usize = 8;

pub struct Table {
    pub alignments: Vec<Alignment>,
    /// The head is the first.
    pub rows: Vec<Vec<Vec<Piece>>>,
}

impl Table {
    pub fn draw(&self, width: usize) -> Vec<Row> {
        let Some(widths) = self.widths(width) else {
            return self.as_lists(width);
        };
        let rule = || {
            let parts: Vec<_> = widths.iter().map(|&width| "─".repeat(width)).collect();
            Row::from(parts.join("─┼─").dim())
        };
        let drawn: Vec<_> = self.rows.iter().map(|row| self.row(row, &widths)).collect();
        let has_tall_rows = drawn.iter().any(|rows| rows.len() > 1);
        let mut all = Vec::new();
        for (index, rows) in drawn.into_iter().enumerate() {
            all.extend((index == 1 || index > 1 && has_tall_rows).then(rule));
            all.extend(rows);
        }
        all
    }

    /// The widest columns give way.
    fn widths(&self, width: usize) -> Option<Vec<usize>> {
        let widest = |index: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(index));
            cells.map(|cell| columns(cell)).max().unwrap_or(0).max(1)
        };
        let wanted: Vec<_> = (0..self.alignments.len()).map(widest).collect();
        let room = (width + GAP).checked_sub(GAP * wanted.len())?;
        let capped = |cap: usize| wanted.iter().map(move |&width| width.min(cap));
        let cap = (NARROWEST..=width).rfind(|&cap| capped(cap).sum::<usize>() <= room)?;
        Some(capped(cap).collect())
    }

    fn row(&self, cells: &[Vec<Piece>], widths: &[usize]) -> Vec<Row> {
        let cells = cells.iter().zip(widths);
        let cells: Vec<_> = cells.map(|(cell, &width)| wrap(cell, width)).collect();
        let height = cells.iter().map(Vec::len).max().unwrap_or(0);
        let line = |number: usize| {
            let mut pieces = Vec::new();
            for (index, cell) in cells.iter().enumerate() {
                let text = cell.get(number).map_or(&[][..], |row| &row.spans);
                let spare = widths[index].saturating_sub(columns(text));
                let before = match self.alignments[index] {
                    Alignment::Right => spare,
                    Alignment::Center => spare / 2,
                    _ => 0,
                };
                pieces.extend((index > 0).then(|| " │ ".dim()));
                pieces.push(padding(before));
                pieces.extend_from_slice(text);
                pieces.extend((index + 1 < cells.len()).then(|| padding(spare - before)));
            }
            Row::from(pieces)
        };
        (0..height).map(line).collect()
    }

    fn as_lists(&self, width: usize) -> Vec<Row> {
        let mut all = Vec::new();
        for row in self.rows.iter().skip(1) {
            all.extend((!all.is_empty()).then(Row::default));
            for (name, cell) in self.rows[0].iter().zip(row) {
                all.extend(wrap(&[name, &[": ".dim()][..], cell].concat(), width));
            }
        }
        all
    }
}
