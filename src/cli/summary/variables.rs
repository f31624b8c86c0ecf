//! The summary's line on variables that the default policy kept from the command.

use std::ffi::OsString;

use cordon_text::printable;

const MOST_NAMED: usize = 8;

/// Cordon cannot see a program look for a variable. So after a failure it names them all, and
/// after a success only those that the command line speaks of.
pub fn describe(mut names: Vec<String>, command: &[OsString], failed: bool) -> String {
    let is_mentioned = |name: &String| {
        let is_part = |c: char| c.is_alphanumeric() || c == '_';
        command.iter().any(|word| {
            let word = word.to_string_lossy();
            word.split(|c| !is_part(c)).any(|part| part == name)
        })
    };
    names.retain(|name| failed || is_mentioned(name));
    names.sort_by_cached_key(|name| !is_mentioned(name));
    let (list, flag) = match &names[..] {
        [] => return String::new(),
        [name] => (name.clone(), name.as_str()),
        _ if names.len() <= MOST_NAMED => (names.join(", "), "NAME"),
        _ => {
            let (named, more) = (names[..MOST_NAMED].join(", "), names.len() - MOST_NAMED);
            (format!("{named} and {more} more"), "NAME")
        }
    };
    format!(
        "cordon: variables dropped because they look secret: {}\n  \
         to allow: --pass-env {}, or add it to cordon.passEnv\n",
        printable(list),
        printable(flag)
    )
}
