//! A skill's text: its inline commands, and the places for its arguments.
//!
//! The commands are found first, and everything is filled in in one pass. So neither an argument nor
//! a command's output is ever taken for a command or a placeholder.

use std::collections::BTreeMap;

#[derive(Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    Text(&'a str),
    Command(&'a str),
}

/// A command is `` !`…` `` after a space or at a line's start, or a block that opens with `` ```! ``.
pub fn pieces(body: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut done) = (Vec::new(), 0);
    for (at, _) in body.match_indices('!') {
        let (before, after) = (&body[..at], &body[at + 1..]);
        let (start, opening, closing) = match at < done {
            true => continue,
            false if before.ends_with("```") && at - 3 >= done => (at - 3, 0, "```"),
            false
                if after.starts_with('`')
                    && before.chars().next_back().is_none_or(char::is_whitespace) =>
            {
                (at, 1, "`")
            }
            false => continue,
        };
        let Some((command, rest)) = after[opening..].split_once(closing) else {
            continue;
        };
        if !command.trim().is_empty() {
            pieces.extend([
                Piece::Text(&body[done..start]),
                Piece::Command(command.trim()),
            ]);
            done = body.len() - rest.len();
        }
    }
    pieces.push(Piece::Text(&body[done..]));
    pieces
}

pub struct Arguments<'a> {
    whole: &'a str,
    words: Vec<String>,
    names: &'a [String],
    variables: BTreeMap<String, String>,
    /// Whether the text has had a place for any.
    pub are_placed: bool,
}

impl<'a> Arguments<'a> {
    pub fn new(whole: &'a str, names: &'a [String], variables: BTreeMap<String, String>) -> Self {
        // An apostrophe in plain prose opens no quotation.
        let words = shlex::split(whole)
            .unwrap_or_else(|| whole.split_whitespace().map(str::to_owned).collect());
        Self {
            whole,
            words,
            names,
            variables,
            are_placed: false,
        }
    }

    pub fn fill(&mut self, text: &str) -> String {
        let mut parts = text.split('$');
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let variable = part.strip_prefix('{').and_then(|it| it.split_once('}'));
            if let Some((value, rest)) =
                variable.and_then(|(name, rest)| Some((self.variables.get(name)?, rest)))
            {
                filled.extend([value, rest]);
                continue;
            }
            let (word, rest) = part.split_at(
                part.find(|c: char| !c.is_alphanumeric() && c != '_')
                    .unwrap_or(part.len()),
            );
            let indexed = rest
                .strip_prefix('[')
                .and_then(|it| it.split_once(']'))
                .filter(|_| word == "ARGUMENTS");
            let nth = |number: &str| {
                self.words
                    .get(number.parse::<usize>().ok()?)
                    .map(String::as_str)
            };
            let (value, rest) = match (indexed, self.names.iter().position(|name| name == word)) {
                (Some((number, rest)), _) => (nth(number), rest),
                (None, Some(at)) => (Some(self.words.get(at).map_or("", String::as_str)), rest),
                (None, None) => match part.strip_prefix("ARGUMENTS") {
                    Some(rest) => (Some(self.whole), rest),
                    None => (nth(word), rest),
                },
            };
            let is_placeholder =
                value.is_some() || indexed.is_some() || word.parse::<usize>().is_ok();
            if is_placeholder && filled.ends_with('\\') {
                filled.pop();
            } else if let Some(value) = value {
                filled.extend([value, rest]);
                self.are_placed = true;
                continue;
            }
            filled.extend(["$", part]);
        }
        filled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_is_not_filled_in_again() {
        let variables = [("A".to_owned(), "a".to_owned())].into();
        let mut arguments = Arguments::new("'$1 ${A}' it", &[], variables);
        assert_eq!(
            arguments.fill("$0|$1|${A}|${B}|\\$1|$2|$"),
            "$1 ${A}|it|a|${B}|$1|$2|$"
        );
    }

    #[test]
    fn only_a_mark_that_stands_alone_starts_a_command() {
        let commands = |text| {
            Vec::from_iter(
                pieces(text)
                    .into_iter()
                    .filter(|it| matches!(it, Piece::Command(_))),
            )
        };
        assert_eq!(
            commands("!`a!` b!`c` `!` é !`d`\n```!\ne\n``` !`f"),
            ["a!", "d", "e"].map(Piece::Command)
        );
    }
}
