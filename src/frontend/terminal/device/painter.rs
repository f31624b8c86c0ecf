//! Draws frames in place. Settled rows are written once, and belong to the terminal's scrollback from
//! then on. The live rows beneath them are written again where they have changed.
//!
//! It moves only relative to the cursor, so it never has to ask the terminal where that is. Each
//! row is made printable here once more, so no text can reach the terminal as a control sequence.

use std::fmt::Write;

use ratatui::style::{Color, Modifier, Style};

use super::tty;
use crate::terminal::draw::text::{
    ADDED, ADDED_WORDS, BAND, REMOVED, REMOVED_WORDS, Row, clip, columns,
};

/// Holds the picture still, and hides the cursor.
const BEGIN: &str = "\x1b[?2026h\x1b[?25l";
const END: &str = "\x1b[?2026l";
/// From the first column of the top row, tmux would copy the whole screen to its history.
const ERASE_BELOW: &str = "\r\x1b[2K\x1b[C\x1b[J\r";
pub const ASK_FOR_BACKGROUND: &str = "\x1b]11;?\x1b\\";

/// A row and a column.
pub type Cursor = Option<(usize, usize)>;

#[derive(Default)]
pub struct Painter {
    /// The live rows as they were written, with the columns that each takes.
    live: Vec<(String, usize)>,
    cursor: Cursor,
    size: (usize, usize),
    background: Option<[u8; 3]>,
    has_true_colour: bool,
}

impl Painter {
    pub fn new() -> Self {
        let colours = std::env::var("COLORTERM").unwrap_or_default();
        Self {
            has_true_colour: matches!(colours.as_str(), "truecolor" | "24bit"),
            ..Self::default()
        }
    }

    pub fn set_background(&mut self, colour: [u8; 3]) {
        self.background = Some(colour);
    }

    /// `live` must fit a screen of this `size`.
    pub fn paint(&mut self, size: (usize, usize), settled: &[Row], live: Vec<Row>, cursor: Cursor) {
        let encode = |row| {
            let row = clip(row, size.0 - 1);
            (self.encode(&row), columns(&row.spans))
        };
        let live: Vec<_> = live.into_iter().map(encode).collect();
        let is_stale = !settled.is_empty() || size != self.size;
        if !is_stale && live == self.live && cursor == self.cursor {
            return;
        }
        let mut out = format!("{BEGIN}{}", self.to_top(size.0));
        if is_stale {
            out += ERASE_BELOW;
            self.live.clear();
        }
        for row in settled {
            out += &self.encode(row);
            out += "\r\n";
        }
        // A character that this terminal finds wider than we do must not move the rows below it.
        out += "\x1b[?7l";
        for (index, row) in live.iter().enumerate() {
            out += if index > 0 { "\r\n" } else { "" };
            if self.live.get(index) != Some(row) {
                out += &row.0;
            }
        }
        if live.len() < self.live.len() {
            let _ = write!(out, "\n{ERASE_BELOW}\x1b[A");
        }
        let (row, column) = cursor.unwrap_or_default();
        out += &up(live.len().saturating_sub(row + 1));
        let show = if cursor.is_some() { "\x1b[?25h" } else { "" };
        let _ = write!(out, "\x1b[{}G\x1b[?7h{show}{END}", column + 1);
        tty::write(&out);
        (self.live, self.cursor, self.size) = (live, cursor, size);
    }

    /// Takes the live rows off the screen.
    pub fn erase(&mut self) {
        tty::write(&format!("{}{ERASE_BELOW}", self.to_top(tty::size().0)));
        (self.live, self.cursor) = Default::default();
    }

    /// Empties the screen, and leaves the scrollback.
    pub fn clear(&mut self) {
        tty::write(&format!("\x1b[H{ERASE_BELOW}"));
        (self.live, self.cursor) = Default::default();
    }

    /// A terminal that has become narrower has wrapped the rows that were too long for it.
    fn to_top(&self, width: usize) -> String {
        let (row, column) = self.cursor.unwrap_or_default();
        let above = self
            .live
            .iter()
            .take(row)
            .map(|row| row.1.div_ceil(width).max(1));
        up(above.sum::<usize>() + column / width) + "\r"
    }

    fn encode(&self, row: &Row) -> String {
        let (mut out, mut current) = (String::new(), Style::new());
        let fill = Style {
            bg: row.style.bg,
            ..Style::new()
        };
        let pieces = row
            .spans
            .iter()
            .map(|piece| (piece.style, cordon_editor::shown(&piece.content)));
        for (style, text) in pieces.chain([(fill, "\x1b[K".to_owned()), Default::default()]) {
            if std::mem::replace(&mut current, style) != style {
                out += &self.attributes(style);
            }
            out += &text;
        }
        out
    }

    fn attributes(&self, style: Style) -> String {
        let modifiers = [
            (Modifier::BOLD, ";1"),
            (Modifier::DIM, ";2"),
            (Modifier::ITALIC, ";3"),
            (Modifier::UNDERLINED, ";4"),
            (Modifier::REVERSED, ";7"),
            (Modifier::CROSSED_OUT, ";9"),
        ];
        let set = modifiers
            .iter()
            .filter(|(modifier, _)| style.add_modifier.contains(*modifier));
        let modifiers: String = set.map(|(_, code)| *code).collect();
        let foreground = match style.fg {
            Some(Color::Red) => ";31",
            Some(Color::Green) => ";32",
            Some(Color::Yellow) => ";33",
            Some(Color::Blue) => ";34",
            Some(Color::Magenta) => ";35",
            Some(Color::Cyan) => ";36",
            _ => "",
        };
        let background = style.bg.and_then(|colour| self.shade(colour));
        format!(
            "\x1b[0{modifiers}{foreground}{}m",
            background.unwrap_or_default()
        )
    }

    /// A terminal that does not tell its background is taken to be dark.
    fn shade(&self, colour: Color) -> Option<String> {
        let (dark, light, tint, percent): (u8, u8, [u32; 3], u32) = match colour {
            BAND => (236, 254, [128, 128, 128], 20),
            ADDED => (22, 194, [40, 190, 80], 18),
            ADDED_WORDS => (28, 157, [40, 190, 80], 40),
            REMOVED => (52, 224, [250, 70, 70], 18),
            REMOVED_WORDS => (88, 217, [250, 70, 70], 40),
            _ => return None,
        };
        let own = self.background.unwrap_or([24, 24, 24]).map(u32::from);
        let mix = |part: usize| (own[part] * (100 - percent) + tint[part] * percent) / 100;
        Some(match own.iter().sum::<u32>() > 3 * 128 {
            _ if self.has_true_colour => format!(";48;2;{};{};{}", mix(0), mix(1), mix(2)),
            true => format!(";48;5;{light}"),
            false => format!(";48;5;{dark}"),
        })
    }
}

fn up(rows: usize) -> String {
    match rows {
        0 => String::new(),
        rows => format!("\x1b[{rows}A"),
    }
}
