//! Colours code with the terminal's own palette, so it suits any theme. The grammars are loaded when
//! code is first shown.

use std::sync::LazyLock;

use ratatui::style::{Color, Style};
use ratatui::text::Span;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use super::text::Piece;

/// Some grammars take very long over a long line.
const LONGEST_LINE: usize = 400;
const MOST_LINES: usize = 2000;

static GRAMMARS: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_newlines);
/// The first that fits the innermost scope wins.
static STYLES: LazyLock<Vec<(Scope, Style)>> = LazyLock::new(|| {
    let colour = |colour| Style::new().fg(colour);
    let styles = [
        ("comment", Style::new().dim()),
        ("string", colour(Color::Green)),
        ("constant", colour(Color::Yellow)),
        ("keyword.operator", Style::new()),
        ("keyword", colour(Color::Magenta)),
        ("storage", colour(Color::Magenta)),
        ("entity.name.function", colour(Color::Blue)),
        ("entity.name.tag", colour(Color::Blue)),
        ("variable.function", colour(Color::Blue)),
        ("entity", colour(Color::Cyan)),
        ("support", colour(Color::Cyan)),
        ("markup.inserted", colour(Color::Green)),
        ("markup.deleted", colour(Color::Red)),
        ("markup.heading", Style::new().bold()),
    ];
    let parse = |(name, style)| Some((Scope::new(name).ok()?, style));
    styles.into_iter().filter_map(parse).collect()
});

/// The default leaves text as it is.
#[derive(Default, Clone)]
pub struct Highlighter {
    state: Option<(ParseState, ScopeStack)>,
    lines: usize,
}

impl Highlighter {
    /// `language` is a name or a file's extension.
    pub fn new(language: &str) -> Self {
        let language = match language.split([' ', ',']).next().unwrap_or_default() {
            "" | "text" | "txt" => return Self::default(),
            "ts" | "tsx" | "jsx" | "mjs" | "cjs" | "typescript" => "js",
            "shell" | "zsh" | "console" => "sh",
            "jsonc" | "jsonl" => "json",
            other => other,
        };
        let grammar = GRAMMARS.find_syntax_by_token(language);
        Self {
            state: grammar.map(|grammar| (ParseState::new(grammar), ScopeStack::new())),
            lines: 0,
        }
    }

    pub fn for_path(path: &str) -> Self {
        Self::new(path.rsplit(['.', '/']).next().unwrap_or_default())
    }

    /// Takes the lines in their order, without their ends.
    pub fn line(&mut self, line: &str) -> Vec<Piece> {
        self.lines += 1;
        let is_cheap = line.len() <= LONGEST_LINE && self.lines <= MOST_LINES;
        let coloured = is_cheap.then(|| self.colour(line)).flatten();
        coloured.unwrap_or_else(|| vec![line.to_owned().into()])
    }

    fn colour(&mut self, line: &str) -> Option<Vec<Piece>> {
        let (parser, scopes) = self.state.as_mut()?;
        let changes = parser.parse_line(&format!("{line}\n"), &GRAMMARS).ok()?;
        let (mut pieces, mut start) = (Vec::new(), 0);
        let changes = changes.iter().map(|(at, change)| (*at, Some(change)));
        for (at, change) in changes.chain([(line.len(), None)]) {
            let end = at.min(line.len());
            if end > start {
                pieces.push(Span::styled(line[start..end].to_owned(), style(scopes)));
                start = end;
            }
            change.map_or(Ok(()), |change| scopes.apply(change)).ok()?;
        }
        Some(pieces)
    }
}

fn style(scopes: &ScopeStack) -> Style {
    let fitting = |scope: &Scope| STYLES.iter().find(|(kind, _)| kind.is_prefix_of(*scope));
    let found = scopes.as_slice().iter().rev().find_map(fitting);
    found.map(|(_, style)| *style).unwrap_or_default()
}
