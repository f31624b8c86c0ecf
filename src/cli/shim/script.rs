//! The scripts that Claude Code hands to its shell. Their layout is undocumented, so whatever is
//! not recognised is run, and judged, as it stands.

use std::ops::Range;

const NOTE_DIRECTORY: &str = " && pwd -P >| ";
const EVAL: &str = " && eval ";
const SNAPSHOT: &str = " SNAPSHOT_FILE=";

/// A file that a script writes for Claude Code, and where its name stands.
#[derive(Debug, PartialEq)]
pub struct Named {
    pub path: String,
    pub at: Range<usize>,
}

/// `SCRIPT` in `PREFIX 'SCRIPT'`.
pub fn unwrap(line: &str, prefix: &str) -> Option<String> {
    let (program, rest) = word(line)?;
    let (script, rest) = word(rest.strip_prefix(' ')?)?;
    (program == prefix && rest.is_empty()).then_some(script)
}

/// `FILE` in `… && pwd -P >| FILE`.
pub fn directory_file(script: &str) -> Option<Named> {
    let named = named_at(script, script.rfind(NOTE_DIRECTORY)? + NOTE_DIRECTORY.len())?;
    (named.at.end == script.len()).then_some(named)
}

/// `FILE` in the line `SNAPSHOT_FILE=FILE`.
pub fn snapshot_file(script: &str) -> Option<Named> {
    named_at(script, script.find(SNAPSHOT)? + SNAPSHOT.len())
}

/// What the model wrote: `COMMAND` in `… && eval 'COMMAND' < /dev/null && pwd -P >| FILE`. The
/// first `eval` that fits is Claude Code's, since any of the model's stands inside it.
pub fn command(script: &str) -> Option<String> {
    let body = &script[..directory_file(script)?.at.start - NOTE_DIRECTORY.len()];
    let body = body.strip_suffix(" < /dev/null").unwrap_or(body);
    let mut starts = body.match_indices(EVAL).map(|(at, _)| at + EVAL.len());
    starts
        .find_map(|at| word(&body[at..]).filter(|(_, rest)| rest.is_empty()))
        .map(|w| w.0)
}

pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn named_at(script: &str, start: usize) -> Option<Named> {
    let (path, rest) = word(&script[start..])?;
    let at = start..script.len() - rest.len();
    path.starts_with('/').then_some(Named { path, at })
}

/// The value of the shell word that `text` starts with, and the rest. Nothing if it has expansions.
fn word(text: &str) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut chars = text.chars();
    let mut quote = None;
    loop {
        let rest = chars.as_str();
        match (quote, chars.next()) {
            (None, None | Some(' ' | '\t' | '\n')) => return Some((value, rest)),
            (_, None) => return None,
            (Some(open), Some(c)) if c == open => quote = None,
            (Some('\''), Some(c)) => value.push(c),
            (_, Some('$' | '`')) | (None, Some(';' | '&' | '|' | '<' | '>' | '(' | ')')) => {
                return None;
            }
            (None, Some(c @ ('\'' | '"'))) => quote = Some(c),
            (_, Some('\\')) => match chars.next()? {
                '\n' => {}
                c if quote.is_none() || "$`\"\\".contains(c) => value.push(c),
                c => value.extend(['\\', c]),
            },
            (_, Some(c)) => value.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn wrapped(quoted: &str) -> String {
        format!("source /s || true && {{ 'eval' 'x'; }} && eval {quoted} && pwd -P >| '/t mp/cwd'")
    }

    #[test]
    fn the_command_is_found_in_each_form_of_quoting() {
        for (quoted, expected) in [
            ("ls < /dev/null", "ls"),
            (r#"'echo '"'"'a b'"'"'' < /dev/null"#, "echo 'a b'"),
            ("'cat <<EOF\nhi\nEOF'", "cat <<EOF\nhi\nEOF"),
            (r#""echo 'a' \"\$b\" \n""#, r#"echo 'a' "$b" \n"#),
        ] {
            assert_eq!(command(&wrapped(quoted)).as_deref(), Some(expected));
        }
        assert_eq!(directory_file(&wrapped("ls")).unwrap().path, "/t mp/cwd");
    }

    #[test]
    fn another_layout_gives_no_command() {
        for script in ["ls", &wrapped("$X"), &wrapped("'a' 'b'"), &wrapped("'a")] {
            assert_eq!(command(script), None, "{script}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_command_can_pass_for_another(
            text in r#"( && eval | && pwd -P >\| /x| < /dev/null|['"\\ $\né]|ls){0,12}"#
        ) {
            let script = wrapped(&quote(&text));
            prop_assert_eq!(command(&script), Some(text));
            prop_assert_eq!(unwrap(&format!("/p {}", quote(&script)), "/p"), Some(script));
        }
    }
}
