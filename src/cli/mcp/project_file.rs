//! Adds a server to `.mcp.json` or takes one out, and leaves the rest as its author wrote it.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context as _, ensure};
use cordon_text::printable;
use jsonc_parser::ast::Object;
use jsonc_parser::tokens::{Token, TokenAndRange};
use jsonc_parser::{CollectOptions, parse_to_ast};
use serde_json::{Value, json};

const TABLE: &str = "mcpServers";

pub fn insert(path: &Path, name: &str, entry: &Value) -> anyhow::Result<()> {
    change(path, |text, root, _| {
        let Some(table) = root.and_then(|root| root.get_object(TABLE)) else {
            // It has nothing but comments, or an empty table.
            let new = format!("{:#}", json!({TABLE: {name: entry}}));
            return match root {
                Some(root) => [
                    &text[..root.range.end - 1],
                    &new[1..],
                    &text[root.range.end..],
                ]
                .concat(),
                None if text.is_empty() => new + "\n",
                None => format!("{text}\n{new}\n"),
            };
        };
        let member = format!("\n{}: {entry:#}", json!(name)).replace('\n', "\n    ");
        let end = if table.properties.is_empty() {
            "\n  "
        } else {
            ","
        };
        let (before, after) = text.split_at(table.range.start + 1);
        [before, &member, end, after].concat()
    })
}

pub fn remove(path: &Path, name: &str) -> anyhow::Result<()> {
    change(path, |text, root, tokens| {
        let mut text = text.to_owned();
        if let Some(member) = root.and_then(|root| root.get_object(TABLE)?.get(name)) {
            let (start, end) = (member.range.start, member.range.end);
            let after = tokens.iter().find(|it| it.range.start >= end);
            let before = tokens.iter().rfind(|it| it.range.end <= start);
            let comma = [after, before]
                .into_iter()
                .flatten()
                .find(|it| it.token == Token::Comma);
            // The line break before it stays if it ends a comment and something else shares the line.
            let is_alone = text[end..]
                .trim_start_matches([',', ' '])
                .starts_with(['\r', '\n']);
            let start = if is_alone {
                text[..start].trim_end().len()
            } else {
                start
            };
            let mut gone = vec![(start, end)];
            gone.extend(comma.map(|comma| (comma.range.start, comma.range.end)));
            gone.sort();
            gone.into_iter()
                .rev()
                .for_each(|(start, end)| text.replace_range(start..end, ""));
        }
        text
    })
}

/// The caller has read the file as a list of servers already.
fn change(
    path: &Path,
    edit: impl FnOnce(&str, Option<&Object>, &[TokenAndRange]) -> String,
) -> anyhow::Result<()> {
    let shown = printable(path);
    ensure!(
        !path.is_symlink(),
        "{shown} is a link, and Cordon does not write through one: replace it with a file"
    );
    let whole = String::from_utf8(cordon_settings::read_if_present(path)?.unwrap_or_default())?;
    let text = whole.trim_start_matches('\u{feff}');
    let wanted = CollectOptions {
        tokens: true,
        ..CollectOptions::default()
    };
    let parsed = parse_to_ast(text, &wanted, &Default::default())?;
    let root = parsed.value.as_ref().and_then(|value| value.as_object());
    let mut new = edit(text, root, &parsed.tokens.unwrap_or_default());
    if text.contains("\r\n") {
        new = new.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    let mode = path.metadata().map(|file| file.permissions());
    let written = cordon_files::replace_at(rustix::fs::CWD, path, |file| {
        file.set_permissions(mode.unwrap_or(Permissions::from_mode(0o644)))?;
        write!(file, "{}{new}", &whole[..whole.len() - text.len()])
    });
    written
        .map(drop)
        .with_context(|| format!("cannot write {shown}"))
}
