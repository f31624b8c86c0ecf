//! Cuts the terminal's input into keys and pastes.

use terminput::{Event, KeyCode, KeyEventKind, KeyModifiers};

const ESC: u8 = 0x1b;
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
const BACKGROUND: &[u8] = b"\x1b]11;";
const LONGEST_SEQUENCE: usize = 64;
/// In bytes. As JSON it still fits in a line of input.
pub const LONGEST_PASTE: usize = 4 << 20;

/// A letter's case says whether Shift was down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub code: KeyCode,
    pub modifiers: KeyModifiers,
}

#[derive(Debug, PartialEq)]
pub enum Input {
    Key(Key),
    /// `None` if it was too long.
    Paste(Option<String>),
    /// The terminal's background colour, which it was asked for.
    Background([u8; 3]),
}

#[derive(Default)]
pub struct Keyboard {
    /// The bytes of a key that is not complete.
    sequence: Vec<u8>,
    paste: Option<Vec<u8>>,
}

impl Key {
    pub fn new(mut code: KeyCode, mut modifiers: KeyModifiers) -> Self {
        if let KeyCode::Char(c) = &mut code {
            if modifiers.contains(KeyModifiers::SHIFT) {
                c.make_ascii_uppercase();
            }
            modifiers.remove(KeyModifiers::SHIFT);
            // Most terminals send one byte for all of these.
            if modifiers == KeyModifiers::CTRL && matches!(c, '7' | '-' | '/') {
                *c = '_';
            }
        }
        Self { code, modifiers }
    }

    pub fn plain(code: KeyCode) -> Self {
        Self::new(code, KeyModifiers::NONE)
    }

    /// The character that it types.
    pub fn character(self) -> Option<char> {
        match self.code {
            KeyCode::Char(c) if self.modifiers.is_empty() => Some(c),
            _ => None,
        }
    }
}

impl Keyboard {
    pub fn take(&mut self, bytes: &[u8]) -> Vec<Input> {
        bytes.iter().filter_map(|&byte| self.byte(byte)).collect()
    }

    /// Whether what has come is a key by itself, unless more follows at once.
    pub fn is_ambiguous(&self) -> bool {
        matches!(self.sequence[..], [ESC] | [ESC, b'[' | b'O' | b']'])
    }

    /// Nothing more has followed.
    pub fn settle(&mut self) -> Option<Input> {
        Some(Input::Key(match std::mem::take(&mut self.sequence)[..] {
            [ESC] => Key::plain(KeyCode::Esc),
            [ESC, byte] => Key::new(KeyCode::Char(byte.into()), KeyModifiers::ALT),
            _ => return None,
        }))
    }

    fn byte(&mut self, byte: u8) -> Option<Input> {
        if let Some(paste) = &mut self.paste {
            paste.push(byte);
            if let Some(text) = paste.strip_suffix(PASTE_END) {
                let text = (text.len() <= LONGEST_PASTE).then(|| String::from_utf8_lossy(text));
                let text = text.map(|text| text.replace("\r\n", "\n").replace('\r', "\n"));
                self.paste = None;
                return Some(Input::Paste(text));
            } else if paste.len() > LONGEST_PASTE + 2 * PASTE_END.len() {
                paste.remove(LONGEST_PASTE + 1);
            }
            return None;
        }
        let is_reply = self.sequence.starts_with(BACKGROUND);
        if byte == ESC && !is_reply {
            let before = self.settle();
            self.sequence.push(ESC);
            return before;
        }
        self.sequence.push(byte);
        let is_complete = match self.sequence[..] {
            _ if self.sequence.len() > LONGEST_SEQUENCE => true,
            _ if is_reply => matches!(byte, 7 | b'\\'),
            _ if BACKGROUND.starts_with(&self.sequence) => false,
            [ESC, b'[' | b'O'] | [ESC, b'[', b'['] => false,
            [ESC, b'[', ..] => !(0x20..0x40).contains(&byte),
            _ => !matches!(Event::parse_from(&self.sequence), Ok(None)),
        };
        let sequence = is_complete.then(|| std::mem::take(&mut self.sequence))?;
        if sequence == PASTE_START {
            self.paste = Some(Vec::new());
            return None;
        }
        decode(str::from_utf8(&sequence).ok()?)
    }
}

fn decode(sequence: &str) -> Option<Input> {
    if let Some(colour) = sequence.strip_prefix("\x1b]11;rgb:") {
        let part = |part: &str| u8::from_str_radix(part.get(..2)?, 16).ok();
        let parts: Vec<_> = colour.split('/').map_while(part).collect();
        return parts.try_into().ok().map(Input::Background);
    }
    // xterm's form of a modified key has the same numbers as kitty's.
    let xterm = sequence
        .strip_prefix("\x1b[27;")
        .and_then(|rest| rest.strip_suffix('~')?.split_once(';'));
    let kitty = xterm.map(|(modifiers, code)| format!("\x1b[{code};{modifiers}u"));
    match Event::parse_from(kitty.as_deref().unwrap_or(sequence).as_bytes()) {
        Ok(Some(Event::Key(key))) if key.kind != KeyEventKind::Release => {
            Some(Input::Key(Key::new(key.code, key.modifiers)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_means_the_same_wherever_a_read_ends() {
        let bytes = "語\x1b[27;2;13~\x1b[13;2u\x1b\x1b[Z\x1b[200~a\r\n\x1b[Ab\x1b[201~\x1b]11;rgb:ffff/0000/1010\x1b\\\x1b[?1;2c\x1bb";
        let key = |code, modifiers| Input::Key(Key::new(code, modifiers));
        let wanted = [
            key(KeyCode::Char('語'), KeyModifiers::NONE),
            key(KeyCode::Enter, KeyModifiers::SHIFT),
            key(KeyCode::Enter, KeyModifiers::SHIFT),
            key(KeyCode::Esc, KeyModifiers::NONE),
            key(KeyCode::Tab, KeyModifiers::SHIFT),
            Input::Paste(Some("a\n\x1b[Ab".to_owned())),
            Input::Background([255, 0, 16]),
            key(KeyCode::Char('b'), KeyModifiers::ALT),
        ];
        for size in 1..bytes.len() {
            let mut keyboard = Keyboard::default();
            let inputs = bytes
                .as_bytes()
                .chunks(size)
                .flat_map(|read| keyboard.take(read));
            assert_eq!(inputs.collect::<Vec<_>>(), wanted);
        }
    }

    #[test]
    fn a_paste_past_the_limit_is_dropped_and_none_of_it_becomes_a_key() {
        let bytes = [PASTE_START, &vec![b'\r'; LONGEST_PASTE + 100], PASTE_END].concat();
        assert_eq!(Keyboard::default().take(&bytes), [Input::Paste(None)]);
    }
}
