//! Keeps other people's text harmless when it is shown.

pub mod progress;

use std::ffi::OsStr;
use std::fmt::{Display, Write};
use std::os::unix::ffi::OsStrExt;

/// Spells out whatever a terminal would act on, or would use to reorder or hide text, and every
/// byte that is not UTF-8. The result is a single line.
pub fn printable(text: impl AsRef<OsStr>) -> String {
    let mut shown = String::new();
    push_printable(&mut shown, text.as_ref());
    shown
}

/// Appends what [`printable`] gives.
pub fn push_printable(shown: &mut String, text: &OsStr) {
    if let Some(plain) = text.to_str().filter(|text| is_plain(text)) {
        return shown.push_str(plain);
    }
    for chunk in text.as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_control() || is_layout_mark(c) {
                shown.extend(c.escape_default());
            } else {
                shown.push(c);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(shown, "\\x{byte:02x}");
        }
    }
}

/// Whether it is all printable ASCII. With no early exit, the loop takes many bytes at a time.
fn is_plain(text: &str) -> bool {
    let bytes = text.bytes();
    bytes.fold(true, |all, byte| all & matches!(byte, b' '..=b'~'))
}

/// JSON lets some characters that a terminal acts on stand bare. This escapes all but plain ASCII.
pub fn ascii_json(json: &str) -> String {
    if is_plain(json) {
        return json.to_owned();
    }
    let mut ascii = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            ' '..='~' => ascii.push(c),
            // It can only be white space between values.
            ..' ' => {}
            _ => c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| {
                let _ = write!(ascii, "\\u{unit:04x}");
            }),
        }
    }
    ascii
}

/// A line of a command's `--json` output, which a terminal may be showing.
pub fn json_line(json: impl Display) -> String {
    ascii_json(&json.to_string()) + "\n"
}

/// JSON allows half a surrogate pair, which a script gets by cutting a string short, and a Rust
/// string cannot hold one. Each becomes U+FFFD.
pub fn without_lone_surrogates(json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut mended, mut rest) = (String::new(), json);
    while let Some(start) = rest.find('\\') {
        mended.push_str(&rest[..start]);
        rest = &rest[start..];
        let (length, is_lone) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => (12, false),
            (Some(0xd800..=0xdfff), _) => (6, true),
            _ => (1 + usize::from(rest.starts_with("\\\\")), false),
        };
        mended.push_str(if is_lone { "\u{fffd}" } else { &rest[..length] });
        rest = &rest[length..];
    }
    mended + rest
}

/// Bidirectional controls, invisible spaces, and the line and paragraph separators.
fn is_layout_mark(c: char) -> bool {
    matches!(
        c,
        '\u{061c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}' | '\u{feff}'
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_text_is_unchanged() {
        assert_eq!(printable(r#"naïve "file" [1]\"#), r#"naïve "file" [1]\"#);
    }

    #[test]
    fn controls_and_stray_bytes_are_spelt_out() {
        assert_eq!(
            printable(OsStr::from_bytes(b"a\x1b[2J\n\xff\xe2\x80\xaeb")),
            r"a\u{1b}[2J\n\xff\u{202e}b"
        );
    }
}
