//! The keys with which hook managers and filters set themselves up. A command may add them, and they
//! are held: kept apart from the host's file, as lines to append to it.

use std::collections::HashSet;

use bstr::ByteSlice;

use super::config::{self, Entry, Span};
use super::keys::is_listed;

#[rustfmt::skip]
const HELD: &[(&str, &str)] = &[
    ("core", "hookspath"),
    ("diff.*", "cachetextconv textconv"),
    ("filter.*", "clean process required smudge"),
    ("hook.*", "command event"),
    ("merge.*", "driver name"),
];

/// Takes out of the file `new` the held keys that the file `old` lacks. Returns the rest of the
/// file, which has yet to be vetted, and those entries.
pub fn split(old: &[u8], new: &[u8]) -> (Vec<u8>, Vec<Entry>) {
    let is_held = |entry: &Entry| {
        HELD.iter()
            .any(|(section, names)| is_listed(section, names, entry))
    };
    let mut spans = Vec::new();
    let (entries, stop) = config::parse_noting(new, |span| spans.push(span));
    if stop.is_some() || !entries.iter().any(is_held) {
        return (new.to_vec(), Vec::new());
    }
    let known: HashSet<_> = config::parse(old).0.into_iter().filter(is_held).collect();
    let all = entries.into_iter().zip(spans);
    let (taken, left): (Vec<_>, Vec<_>) =
        all.partition(|(entry, _)| is_held(entry) && !known.contains(entry));
    let in_use: HashSet<_> = left.iter().map(|(_, span)| span.header.start).collect();
    let mut stays = vec![true; new.len()];
    for (_, Span { header, entry }) in &taken {
        let blank = new[..entry.start].rfind_not_byteset(b" \t");
        let start = blank.map_or(0, |last| last + 1);
        // One that follows its header on the same line leaves the end of that line.
        let shares_a_line = start > 0 && new[start - 1] != b'\n' && new[entry.end - 1] == b'\n';
        stays[start..entry.end - usize::from(shares_a_line)].fill(false);
        if !in_use.contains(&header.start) {
            let ends_line = new.get(header.end) == Some(&b'\n');
            stays[header.start..header.end + usize::from(ends_line)].fill(false);
        }
    }
    let rest = new.iter().zip(stays).filter(|(_, stays)| *stays);
    (
        rest.map(|(byte, _)| *byte).collect(),
        taken.into_iter().map(|(entry, _)| entry).collect(),
    )
}

/// The lines that set these entries.
pub fn lines(entries: &[Entry]) -> Vec<u8> {
    let escaped = |text: &[u8]| text.replace("\\", "\\\\").replace("\"", "\\\"");
    let (mut text, mut last) = (Vec::new(), None);
    for entry in entries {
        let section = Some((&entry.section, &entry.subsection));
        if std::mem::replace(&mut last, section) != section {
            text.extend(format!("[{}", entry.section).bytes());
            if let Some(name) = &entry.subsection {
                text.extend([&b" \""[..], &escaped(name), b"\""].concat());
            }
            text.extend(b"]\n");
        }
        text.extend(format!("\t{} = \"", entry.name).bytes());
        text.extend(escaped(&entry.value).replace("\n", "\\n"));
        text.extend(b"\"\n");
    }
    text
}

/// The file `config` with `lines` at its end.
pub fn appended(mut config: Vec<u8>, lines: &[u8]) -> Vec<u8> {
    if config.last().is_some_and(|last| *last != b'\n') {
        config.push(b'\n');
    }
    // Its last value would go on in the next line.
    if config.ends_with(b"\\\n") || config.ends_with(b"\\\r\n") {
        config.push(b'\n');
    }
    config.extend(lines);
    config
}
