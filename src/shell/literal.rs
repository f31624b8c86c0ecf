//! The command lines that may leave the sandbox: literal words, joined by `&&`, `||`, `;` and `|`.
//!
//! No shell ever reads the agent's text. What a person sees and what runs are both made from the
//! words that were read here, so a line that this misreads still runs only what was shown.

use std::fmt::Write;
use std::iter::Peekable;
use std::str::Chars;

use cordon_parser::{Format, Limits, Parser};
use serde::{Deserialize, Serialize};

use crate::script::Shell;

/// Longest first, where one starts another.
const JOINTS: [&str; 5] = ["&&", "||", "|", ";", "\n"];
const REDIRECTIONS: [&str; 6] = [
    "2>&1",
    "2>/dev/null",
    "2> /dev/null",
    ">/dev/null",
    "> /dev/null",
    ">&2",
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Token {
    Program(String),
    Argument(String),
    Syntax(String),
}

pub struct Literal;

impl Format for Literal {
    const NAME: &'static str = "literal-shell";
    const LIMITS: Limits = Shell::LIMITS;
    /// The error names what is more than a literal word.
    type Output = Result<Vec<Token>, String>;

    fn parse(input: &[u8]) -> Self::Output {
        tokenize(&String::from_utf8_lossy(input))
    }
}

/// The error says why the line may not leave the sandbox.
pub fn parse(parser: &Parser, line: &str) -> Result<Vec<Token>, String> {
    let parsed = parser.parse::<Literal>(line.as_bytes());
    let tokens = parsed
        .map_err(|failure| failure.to_string())?
        .map_err(|found| {
            format!("it has {found}, where only literal words joined by &&, ||, ; and | may leave")
        })?;
    match is_well_formed(&tokens) {
        true => Ok(tokens),
        false => Err(cordon_parser::Failure::BadReply.to_string()),
    }
}

/// A helper that was taken over could send any syntax, or pass a program off as an argument.
fn is_well_formed(tokens: &[Token]) -> bool {
    let mut has_program = false;
    tokens.iter().all(|token| match token {
        Token::Program(_) => !std::mem::replace(&mut has_program, true),
        Token::Argument(_) => has_program,
        Token::Syntax(mark) if REDIRECTIONS.contains(&mark.as_str()) => has_program,
        Token::Syntax(mark) => JOINTS.contains(&mark.as_str()) && std::mem::take(&mut has_program),
    })
}

fn tokenize(line: &str) -> Result<Vec<Token>, String> {
    let (mut tokens, mut rest, mut has_program) =
        (Vec::new(), line.trim_matches([' ', '\t', '\n']), false);
    while !rest.is_empty() {
        let starting =
            |marks: &[&'static str]| marks.iter().copied().find(|mark| rest.starts_with(mark));
        let ends_a_word = |mark: &&str| rest[mark.len()..].chars().next().is_none_or(is_boundary);
        if let Some(after) = rest.strip_prefix("\\\n").or(rest.strip_prefix([' ', '\t'])) {
            rest = after;
        } else if let Some(joint) = starting(&JOINTS) {
            match (has_program, joint) {
                (false, "\n") => {}
                (false, _) => return Err(format!("{joint} with no command before it")),
                (true, _) => tokens.push(Token::Syntax(joint.replace('\n', ";"))),
            }
            (rest, has_program) = (&rest[joint.len()..], false);
        } else if let Some(mark) = starting(&REDIRECTIONS)
            .filter(ends_a_word)
            .filter(|_| has_program)
        {
            tokens.push(Token::Syntax(mark.to_owned()));
            rest = &rest[mark.len()..];
        } else {
            let word;
            (word, rest) = read_word(rest)?;
            tokens.push(match std::mem::replace(&mut has_program, true) {
                true => Token::Argument(word),
                false if word.contains('=') => return Err("a variable".to_owned()),
                false => Token::Program(word),
            });
        }
    }
    match tokens.last() {
        Some(Token::Syntax(mark)) if ["&&", "||", "|"].contains(&mark.as_str()) => {
            Err(format!("{mark} with no command after it"))
        }
        None => Err("no command".to_owned()),
        _ => Ok(tokens),
    }
}

fn is_boundary(c: char) -> bool {
    " \t\n;|&".contains(c)
}

fn read_word(text: &str) -> Result<(String, &str), String> {
    if text.starts_with(['&', '~', '#', '!']) {
        return Err(text[..1].to_owned());
    }
    let (mut word, mut chars) = (String::new(), text.chars().peekable());
    while let Some(c) = chars.next_if(|&c| !is_boundary(c)) {
        match c {
            '\'' | '"' => read_quoted(&mut chars, c, &mut word)?,
            '\\' => word.extend(chars.next().filter(|&c| c != '\n')),
            '$' | '`' | '(' | ')' | '<' | '>' | '*' | '?' | '[' | '{' => return Err(c.to_string()),
            _ => word.push(c),
        }
    }
    let left: usize = chars.map(char::len_utf8).sum();
    Ok((word, &text[text.len() - left..]))
}

fn read_quoted(chars: &mut Peekable<Chars>, quote: char, word: &mut String) -> Result<(), String> {
    loop {
        match chars.next().ok_or("an open quote")? {
            c if c == quote => return Ok(()),
            c if quote == '\'' => word.push(c),
            c @ ('$' | '`') => return Err(c.to_string()),
            '\\' => match chars.next_if(|&c| "$`\"\\\n".contains(c)) {
                Some('\n') => {}
                escaped => word.push(escaped.unwrap_or('\\')),
            },
            c => word.push(c),
        }
    }
}

/// The line as bash would read it back, in printable ASCII, so that no two lines look alike.
pub fn show(tokens: &[Token]) -> String {
    let shown = tokens.iter().map(|token| match token {
        Token::Program(word) | Token::Argument(word) => quote(word),
        Token::Syntax(mark) => mark.clone(),
    });
    shown.collect::<Vec<_>>().join(" ")
}

fn quote(word: &str) -> String {
    let is_visible = |c: char| matches!(c, ' '..='~');
    if !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c))
    {
        return word.to_owned();
    }
    if word.chars().all(|c| is_visible(c) && c != '\'') {
        return format!("'{word}'");
    }
    let mut quoted = "$'".to_owned();
    for c in word.chars() {
        let _ = match c {
            '\'' | '\\' => write!(quoted, "\\{c}"),
            '\n' => write!(quoted, "\\n"),
            c if is_visible(c) => write!(quoted, "{c}"),
            c if c <= '\u{ffff}' => write!(quoted, "\\u{:04x}", c as u32),
            c => write!(quoted, "\\U{:08x}", c as u32),
        };
    }
    quoted + "'"
}

/// The arguments with which `sh` runs the line. The script holds only syntax: each word is a
/// positional parameter.
pub fn for_shell(tokens: &[Token]) -> Vec<String> {
    let (mut script, mut words) = (Vec::new(), Vec::new());
    for token in tokens {
        script.push(match token {
            Token::Program(word) | Token::Argument(word) => {
                words.push(word.clone());
                format!("\"${{{}}}\"", words.len())
            }
            Token::Syntax(mark) => mark.clone(),
        });
    }
    [
        vec!["-c".to_owned(), script.join(" "), "sh".to_owned()],
        words,
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn literal_lines_are_read_as_a_shell_reads_them() {
        for (line, shown) in [
            ("a  b\t'c d'\"e\"\\ f", "a b 'c de f'"),
            ("a&&b||c|d;e\n\nf;", "a && b || c | d ; e ; f ;"),
            (
                "a HEAD~1 x#y '' \\\n 2>&1 | b > /dev/null",
                "a 'HEAD~1' 'x#y' '' 2>&1 | b > /dev/null",
            ),
            (r#"a "\$x \n" '$(y)'"#, r"a '$x \n' '$(y)'"),
            ("a 'x\ny\u{1b}\u{202e}'", r"a $'x\ny\u001b\u202e'"),
        ] {
            assert_eq!(show(&parse(&Parser::in_process(), line).unwrap()), shown);
        }
    }

    #[test]
    fn whatever_a_shell_would_compute_is_refused() {
        for line in [
            "",
            "a $x",
            "a \"$x\"",
            "a `b`",
            "a $(b)",
            "a *",
            "a ~/x",
            "a {b,c}",
            "a > f",
            "a < f",
            "a &",
            "a & b",
            "A=1 a",
            "(a)",
            "a &&",
            "| a",
            "a 'b",
            "a >/dev/nullx",
            "a # b",
            "! a",
        ] {
            assert!(tokenize(line).is_err(), "{line}");
        }
    }

    #[test]
    fn tokens_that_no_line_gives_are_not_believed() {
        let program = || Token::Program("a".into());
        let argument = || Token::Argument("b".into());
        let syntax = |mark: &str| Token::Syntax(mark.into());
        assert!(is_well_formed(&[
            program(),
            argument(),
            syntax(";"),
            program()
        ]));
        assert!(!is_well_formed(&[program(), syntax(";"), argument()]));
        assert!(!is_well_formed(&[program(), syntax("> file")]));
        assert!(!is_well_formed(&[syntax("2>&1"), argument()]));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn what_is_shown_and_what_runs_give_the_same_arguments(words in prop::collection::vec("[^\0]{0,8}|[ -~]{0,8}", 1..12)) {
            let mut tokens = vec![Token::Program("printf".into()), Token::Argument("%s\\0".into())];
            tokens.extend(words.iter().cloned().map(Token::Argument));
            let shown = show(&tokens);
            prop_assert!(shown.chars().all(|c| matches!(c, ' '..='~')));
            let read_back = Command::new("bash").env("LC_ALL", "C.UTF-8").args(["-c", &shown]).output()?;
            let ran = Command::new("sh").args(for_shell(&tokens)).output()?;
            prop_assert_eq!(String::from_utf8(ran.stdout.clone())?, words.join("\0") + "\0");
            prop_assert_eq!(read_back.stdout, ran.stdout);
        }
    }
}
