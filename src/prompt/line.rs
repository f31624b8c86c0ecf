//! One typed answer. The paused program may have had the terminal report the mouse, the focus or a
//! paste, and those sequences come between the keys.

/// No answer is longer.
const LONGEST: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub enum Typed {
    Line(String),
    Interrupt,
    End,
}

#[derive(Default)]
pub struct Line {
    text: String,
    state: State,
}

#[derive(Default, Clone, Copy)]
enum State {
    #[default]
    Plain,
    Escape,
    /// Just after `ESC [` or `ESC O`.
    Introduced,
    /// Until a final byte.
    Sequence,
    /// For this many more bytes, as in the oldest form of a mouse report.
    Counted(u8),
    /// A terminal's reply, until a bell or `ESC \`.
    Reply,
}

impl Line {
    /// Adds to `echo` what the user should see of `byte`.
    pub fn take(&mut self, byte: u8, echo: &mut String) -> Option<Typed> {
        let state = std::mem::take(&mut self.state);
        match (state, byte) {
            (_, 0x03) => return Some(Typed::Interrupt),
            (_, 0x1b) => self.state = State::Escape,
            (State::Reply, 0x07) | (State::Counted(1), _) | (State::Escape, b'\\') => {}
            (State::Reply, _) => self.state = State::Reply,
            (State::Counted(left), _) => self.state = State::Counted(left - 1),
            (State::Escape, b'[' | b'O') => self.state = State::Introduced,
            (State::Escape, b']' | b'P' | b'_' | b'^') => self.state = State::Reply,
            (State::Introduced, b'M') => self.state = State::Counted(3),
            (State::Introduced | State::Sequence, b' '..=b'?') => self.state = State::Sequence,
            (State::Introduced | State::Sequence, _) => {}
            (_, b'\r' | b'\n') => {
                echo.push('\n');
                return Some(Typed::Line(std::mem::take(&mut self.text)));
            }
            (_, 0x04) if self.text.is_empty() => return Some(Typed::End),
            (_, 0x08 | 0x7f) => echo.extend(self.text.pop().map(|_| "\x08 \x08")),
            (_, 0x15) => echo.extend(self.text.drain(..).map(|_| "\x08 \x08")),
            (_, b' '..) if self.text.len() < LONGEST => {
                let shown = if byte.is_ascii() { byte.into() } else { '?' };
                self.text.push(shown);
                echo.push(shown);
            }
            _ => {}
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_terminal_reports_is_no_part_of_an_answer() {
        for (keys, expected) in [
            ("o\r", "o"),
            ("\x1b[<35;10;5Mo\x1b[I\x1b[O\r", "o"),
            ("\x1b[M ao\r", ""),
            ("\x1b]52;c;a\r\x07n\n", "n"),
            ("\x1bP1$ra\r\x1b\\\r", ""),
            ("\x1b[200~s\x1b[201~\x1bOA\r", "s"),
            ("ax\x7f\x15n\r", "n"),
            ("éo\r", "??o"),
        ] {
            let (mut line, mut echo) = (Line::default(), String::new());
            let typed = keys.bytes().find_map(|byte| line.take(byte, &mut echo));
            assert_eq!(typed, Some(Typed::Line(expected.into())), "{keys:?}");
            assert!(!echo.contains('\x1b'), "{echo:?}");
        }
    }
}
