//! Keeps from `brush_parser` the input on which it panics or never ends.

use brush_parser::Token;

/// The tokens of a script. `None` if it is no valid shell, or names an impossible descriptor.
pub fn tokenize(text: &str) -> Option<Vec<Token>> {
    // The tokenizer must not meet the end of the text while it is busy with a here-document: it
    // loops on an empty tag, and panics inside a substitution. So empty lines follow, enough for
    // each here-document, substitution and last backslash to take its own.
    let padding = match text.matches("<<").count() {
        0 => String::new(),
        count => "\n".repeat(3 + count + 2 * text.matches('$').count()),
    };
    let tokens = brush_parser::tokenize_str(&format!("{text}{padding}")).ok()?;
    let is_impossible = |pair: &[Token]| {
        matches!(pair, [Token::Word(number, left), Token::Operator(operator, right)]
            if left.end.index == right.start.index
                && operator.starts_with(['<', '>'])
                && number.bytes().all(|byte| byte.is_ascii_digit())
                && number.parse::<i32>().is_err())
    };
    (!tokens.windows(2).any(is_impossible)).then_some(tokens)
}

/// The word starts as `~2` or `~-2` does, with a number that overflows.
pub fn has_impossible_tilde(word: &str) -> bool {
    word.strip_prefix('~').is_some_and(|rest| {
        let mut pieces = rest
            .trim_start_matches(['+', '-'])
            .split(|c: char| !c.is_ascii_digit());
        pieces
            .next()
            .is_some_and(|number| !number.is_empty() && number.parse::<usize>().is_err())
    })
}
