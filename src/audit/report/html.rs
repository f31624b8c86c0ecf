//! Text and numbers as they stand in the page.

use std::fmt;

use cordon_text::printable;

use crate::Severity;

/// Longer texts are cut, so that the page's size has a bound.
const LONGEST: usize = 1000;

/// Text that stays text, between tags or in a quoted attribute.
pub struct Text<'a>(pub &'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for c in printable(shortened(self.0)).chars() {
            match c {
                '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", c as u32)?,
                _ => fmt::Write::write_char(f, c)?,
            }
        }
        Ok(())
    }
}

/// Keeps both ends: a path says most at its end, and a command at its start.
pub fn shortened(text: &str) -> String {
    if text.len() <= LONGEST {
        return text.to_owned();
    }
    let kept = (LONGEST - '…'.len_utf8()) / 2;
    let start = &text[..text.floor_char_boundary(kept)];
    format!(
        "{start}…{}",
        &text[text.ceil_char_boundary(text.len() - kept)..]
    )
}

pub struct Tag(pub Severity);

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<span class='tag {0}'>{0}</span>", self.0.name())
    }
}

/// A count with its thousands set apart.
pub struct Number(pub u64);

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            small @ ..1000 => write!(f, "{small}"),
            large => write!(f, "{},{:03}", Self(large / 1000), large % 1000),
        }
    }
}
