//! A long text on the terminal's alternate screen: the transcript, or a diff.

use ratatui::style::Stylize;

use crate::terminal::device::painter::Painter;
use crate::terminal::device::tty;
use crate::terminal::draw::diff::Diff;
use crate::terminal::draw::text::{ACCENT, Row, indent};

/// Dropping it brings the conversation back.
pub struct Pager {
    /// Without one, it shows the transcript.
    diff: Option<Diff>,
    rows: Vec<Row>,
    size: (usize, usize),
    top: usize,
}

impl Pager {
    pub fn open(diff: Option<Diff>) -> Self {
        tty::write("\x1b[?1049h\x1b[H");
        Self {
            top: if diff.is_some() { 0 } else { usize::MAX },
            diff,
            rows: Vec::new(),
            size: (0, 0),
        }
    }

    pub fn scroll_rows(&mut self, rows: isize) {
        self.top = self.top.saturating_add_signed(rows);
    }

    pub fn scroll_half_pages(&mut self, halves: i32) {
        self.scroll_rows(
            (halves as isize).saturating_mul(self.size.1.saturating_sub(1) as isize) / 2,
        );
    }

    pub fn paint(
        &mut self,
        painter: &mut Painter,
        size: (usize, usize),
        transcript: impl FnOnce() -> Vec<Row>,
    ) {
        if std::mem::replace(&mut self.size, size) != size {
            painter.clear();
            let diff = self
                .diff
                .as_ref()
                .map(|diff| indent(diff.draw(None, size.0 - 3, usize::MAX)));
            self.rows = diff.unwrap_or_else(transcript);
        }
        let page = size.1 - 1;
        self.top = self.top.min(self.rows.len().saturating_sub(page));
        let mut rows: Vec<_> = self
            .rows
            .iter()
            .skip(self.top)
            .take(page)
            .cloned()
            .collect();
        let title = if self.diff.is_some() {
            "Changes"
        } else {
            "Transcript"
        };
        let place = format!(
            "  {}–{} of {} · ↑ ↓ space b g G to scroll · q to close",
            self.top + 1,
            self.top + rows.len(),
            self.rows.len()
        );
        rows.resize(page, Row::default());
        rows.push(vec![title.fg(ACCENT).bold(), place.dim()].into());
        painter.paint(size, &[], rows, None);
    }
}

impl Drop for Pager {
    fn drop(&mut self) {
        tty::write("\x1b[?1049l");
    }
}
