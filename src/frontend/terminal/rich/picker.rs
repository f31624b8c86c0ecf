//! A list to choose from, with a preview of the selected option.

use std::collections::BTreeSet;

use cordon_editor::width;
use ratatui::style::{Style, Stylize};
use ratatui::text::Span;

use crate::terminal::draw::text::{ACCENT, Row, clip, folded, gutter, padding};

/// A longer list has no numbers, and what is typed searches it.
const MOST_NUMBERED: usize = 9;
const PREVIEW_ROWS: usize = 12;

#[derive(Default)]
pub struct Picker {
    options: Vec<Pick>,
    /// The indices of those that fit the search.
    fitting: Vec<usize>,
    position: usize,
    pub search: String,
    /// If several may be chosen.
    pub checked: Option<BTreeSet<usize>>,
}

#[derive(Default)]
pub struct Pick {
    pub label: String,
    pub detail: String,
    pub preview: String,
}

impl Pick {
    pub fn new(label: &str) -> Self {
        Self {
            label: label.to_owned(),
            ..Self::default()
        }
    }
}

impl Picker {
    pub fn new(options: Vec<Pick>, position: usize) -> Self {
        Self {
            fitting: (0..options.len()).collect(),
            options,
            position,
            ..Self::default()
        }
    }

    pub fn len(&self) -> usize {
        self.options.len()
    }

    pub fn is_searchable(&self) -> bool {
        self.len() > MOST_NUMBERED
    }

    pub fn selected(&self) -> Option<usize> {
        self.fitting.get(self.position).copied()
    }

    pub fn label(&self, index: usize) -> &str {
        &self.options[index].label
    }

    pub fn step(&mut self, by: isize) {
        self.position =
            (self.position as isize + by).rem_euclid(self.fitting.len().max(1) as isize) as usize;
    }

    /// Says whether an option has that number.
    pub fn select_number(&mut self, digit: char) -> bool {
        let index = digit
            .to_digit(10)
            .and_then(|number| (number as usize).checked_sub(1));
        let index = index.filter(|&index| index < self.len() && !self.is_searchable());
        self.position = index.unwrap_or(self.position);
        index.is_some()
    }

    pub fn toggle(&mut self) {
        if let Some((index, checked)) = self.selected().zip(self.checked.as_mut())
            && !checked.remove(&index)
        {
            checked.insert(index);
        }
    }

    pub fn change_search(&mut self, change: impl FnOnce(&mut String)) {
        change(&mut self.search);
        let wanted = self.search.to_lowercase();
        let fits = |&index: &usize| self.options[index].label.to_lowercase().contains(&wanted);
        (self.fitting, self.position) = ((0..self.len()).filter(fits).collect(), 0);
    }

    pub fn list(&self, room: usize, most: usize) -> Vec<Row> {
        let first = self
            .position
            .saturating_sub(most / 2)
            .min(self.fitting.len().saturating_sub(most));
        let shown = self.fitting.iter().skip(first).take(most);
        let widest = |part: fn(&Pick) -> &str| {
            shown
                .clone()
                .map(|&index| width(part(&self.options[index])))
                .max()
                .unwrap_or(0)
        };
        let for_details = widest(|pick| &pick.detail).min(room / 3);
        let for_labels = widest(|pick| &pick.label).min(room.saturating_sub(for_details + 8));
        let row = |&index: &usize| {
            let (Pick { label, detail, .. }, is_selected) =
                (&self.options[index], Some(index) == self.selected());
            let style = if is_selected {
                Style::new().fg(ACCENT).bold()
            } else {
                Style::new()
            };
            let mut pieces = vec![if is_selected { "› " } else { "  " }.fg(ACCENT)];
            pieces.extend((!self.is_searchable()).then(|| format!("{}. ", index + 1).dim()));
            let boxes = self.checked.as_ref().filter(|_| index + 1 < self.len());
            pieces.extend(boxes.map(|checked| {
                if checked.contains(&index) {
                    "☑ "
                } else {
                    "☐ "
                }
                .into()
            }));
            pieces.extend(clip(Span::styled(label.clone(), style), for_labels).spans);
            pieces.extend([
                padding(for_labels.saturating_sub(width(label)) + 2),
                detail.clone().dim(),
            ]);
            clip(pieces, room)
        };
        shown.clone().map(row).collect()
    }

    /// It is as high as the highest, so the list does not move while the user goes through it.
    pub fn preview(&self, room: usize, most: usize) -> Vec<Row> {
        let most = most.min(PREVIEW_ROWS);
        let Some(index) = self.selected().filter(|_| most > 2) else {
            return Vec::new();
        };
        let pick = &self.options[index];
        let is_cut =
            width(&pick.label) + width(&pick.detail) + 12 > room && !pick.detail.is_empty();
        let text = if pick.preview.is_empty() && is_cut {
            &pick.detail
        } else {
            &pick.preview
        };
        let rows = folded(text, Style::new(), room.saturating_sub(4).max(1), most - 2);
        let mut rows = gutter(rows, "  │ ".dim(), "  │ ".dim());
        let heights = self
            .options
            .iter()
            .take(50)
            .map(|pick| pick.preview.lines().take(most - 1).count());
        rows.resize(rows.len().max(heights.max().unwrap_or(0)), Row::default());
        if !rows.is_empty() {
            rows.insert(0, Row::default());
        }
        rows
    }
}
