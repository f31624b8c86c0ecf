//! Keys as people write them: `ctrl+x ctrl+e`.

use terminput::{KeyCode, KeyModifiers};

use crate::terminal::device::keyboard::Key;

/// The first name of each is the one that is shown.
const MODIFIERS: [(KeyModifiers, &[&str]); 4] = [
    (KeyModifiers::CTRL, &["ctrl", "control"]),
    (KeyModifiers::ALT, &["alt", "meta", "opt", "option"]),
    (KeyModifiers::SHIFT, &["shift"]),
    (KeyModifiers::SUPER, &["cmd", "command", "super", "win"]),
];
const CODES: [(KeyCode, &[&str]); 15] = [
    (KeyCode::Enter, &["enter", "return"]),
    (KeyCode::Esc, &["esc", "escape"]),
    (KeyCode::Tab, &["tab"]),
    (KeyCode::Char(' '), &["space"]),
    (KeyCode::Backspace, &["backspace"]),
    (KeyCode::Delete, &["delete", "del"]),
    (KeyCode::Insert, &["insert"]),
    (KeyCode::Up, &["up"]),
    (KeyCode::Down, &["down"]),
    (KeyCode::Left, &["left"]),
    (KeyCode::Right, &["right"]),
    (KeyCode::Home, &["home"]),
    (KeyCode::End, &["end"]),
    (KeyCode::PageUp, &["pageup"]),
    (KeyCode::PageDown, &["pagedown"]),
];

pub fn parse(chord: &str) -> Option<Vec<Key>> {
    let chord = chord.replace(" + ", "+");
    let keys: Vec<_> = chord.split_whitespace().map(key).collect::<Option<_>>()?;
    (!keys.is_empty()).then_some(keys)
}

fn named<T: Copy>(table: &[(T, &[&str])], name: &str) -> Option<T> {
    let found = table
        .iter()
        .find(|(_, names)| names.contains(&name.to_lowercase().as_str()));
    found.map(|(value, _)| *value)
}

fn key(mut text: &str) -> Option<Key> {
    let mut modifiers = KeyModifiers::NONE;
    while let Some((name, rest)) = text
        .split_once(['+', '-'])
        .filter(|(name, _)| !name.is_empty())
    {
        modifiers |= named(&MODIFIERS, name)?;
        text = rest;
    }
    let code = match text.parse::<char>() {
        // `K` is Shift and k, but `ctrl+K` is how some write `ctrl+k`.
        Ok(c) if modifiers.is_empty() => KeyCode::Char(c),
        Ok(c) => KeyCode::Char(c.to_ascii_lowercase()),
        Err(_) => named(&CODES, text)
            .or_else(|| text.strip_prefix(['f', 'F'])?.parse().ok().map(KeyCode::F))?,
    };
    Some(Key::new(code, modifiers))
}

pub fn show(chord: &[Key]) -> String {
    let show = |key: &Key| {
        let held = MODIFIERS
            .iter()
            .filter(|(modifier, _)| key.modifiers.contains(*modifier));
        let name = match (CODES.iter().find(|(code, _)| *code == key.code), key.code) {
            (Some((_, names)), _) => names[0].to_owned(),
            (_, KeyCode::Char(c)) => c.to_string(),
            (_, KeyCode::F(number)) => format!("f{number}"),
            _ => "?".to_owned(),
        };
        held.map(|(_, names)| names[0].to_owned() + "+")
            .collect::<String>()
            + &name
    };
    chord.iter().map(show).collect::<Vec<_>>().join(" ")
}
