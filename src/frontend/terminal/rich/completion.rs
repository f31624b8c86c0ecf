//! Completes a `/command` at the start of the prompt, and an `@file` anywhere.

use std::ops::Range;

use cordon_editor::{Buffer, width};
use ratatui::style::{Style, Stylize};
use ratatui::text::Span;
use serde_json::{Value, json};

use crate::terminal::chat::Chat;
use crate::terminal::draw::text::{ACCENT, Row, head, padding, tail};
use crate::terminal::json::texts;

const LONGEST_WORD: usize = 500;

#[derive(Default)]
pub struct Completion {
    /// The word that is being completed, with its sign, and where it is.
    word: String,
    range: Range<usize>,
    /// What each would become, and what it is.
    candidates: Vec<(String, String)>,
    selected: usize,
    is_dismissed: bool,
    /// One search for files runs at a time.
    is_searching: bool,
}

fn word_at_cursor(buffer: &Buffer) -> Option<Range<usize>> {
    let before = tail(&buffer.text()[..buffer.cursor()], LONGEST_WORD);
    let word = before.rsplit(char::is_whitespace).next()?;
    let start = buffer.cursor() - word.len();
    let is_whole = !buffer.text()[buffer.cursor()..].starts_with(|c: char| !c.is_whitespace());
    (is_whole && (word.starts_with('@') || word.starts_with('/') && start == 0))
        .then_some(start..buffer.cursor())
}

impl Completion {
    pub fn is_open(&self) -> bool {
        !self.is_dismissed && !self.candidates.is_empty()
    }

    pub fn is_command(&self) -> bool {
        self.word.starts_with('/')
    }

    /// Whether the word is its selected candidate already.
    pub fn is_complete(&self) -> bool {
        self.candidates
            .get(self.selected)
            .is_none_or(|(text, _)| *text == self.word)
    }

    /// Until the word changes.
    pub fn dismiss(&mut self) {
        self.is_dismissed = true;
    }

    pub fn follow(&mut self, buffer: &Buffer, chat: &mut Chat) {
        self.range = word_at_cursor(buffer).unwrap_or_default();
        let word = &buffer.text()[self.range.clone()];
        if word == self.word {
            return;
        }
        (self.word, self.selected, self.is_dismissed) = (word.to_owned(), 0, false);
        let typed = word.get(1..).unwrap_or_default().to_lowercase();
        if word.starts_with('@') {
            // Until the answer comes, those of the last one that still fit are shown.
            self.candidates
                .retain(|(text, _)| text.starts_with('@') && text.to_lowercase().contains(&typed));
            return self.search(chat);
        }
        let commands = chat.commands.iter().filter(|_| !word.is_empty());
        let mut found: Vec<_> = commands
            .filter_map(|command| Some((command.name.to_lowercase().find(&typed)?, command)))
            .collect();
        found.sort_by_key(|(at, command)| (command.name != typed, *at > 0));
        let candidates = found.into_iter().map(|(_, command)| {
            let about = format!(
                "{} {}",
                command.about.lines().next().unwrap_or_default(),
                command.hint
            );
            (format!("/{}", command.name), head(&about, 400).to_owned())
        });
        self.candidates = candidates.collect();
    }

    fn search(&mut self, chat: &mut Chat) {
        if !std::mem::replace(&mut self.is_searching, true) {
            chat.request(json!({"subtype": "cordon_files", "query": self.word[1..]}));
        }
    }

    pub fn take_files(&mut self, query: &str, answer: &Value, chat: &mut Chat) {
        self.is_searching = false;
        let mention = |path: String| match path.contains(char::is_whitespace) {
            true => (format!("@\"{path}\""), String::new()),
            false => (format!("@{path}"), String::new()),
        };
        match self.word.strip_prefix('@') {
            Some(wanted) if wanted == query => {
                self.candidates = texts(&answer["files"]).into_iter().map(mention).collect();
                self.selected = 0;
            }
            Some(_) => self.search(chat),
            None => {}
        }
    }

    pub fn step(&mut self, by: isize) {
        self.selected = (self.selected as isize + by)
            .rem_euclid(self.candidates.len().max(1) as isize) as usize;
    }

    pub fn accept(&mut self, buffer: &mut Buffer) {
        if let Some((text, _)) = self.candidates.get(self.selected) {
            let space = if text.ends_with('/') { "" } else { " " };
            buffer.replace(self.range.clone(), &format!("{text}{space}"));
        }
    }

    pub fn rows(&self, most: usize) -> Vec<Row> {
        let first = (self.selected + 1).saturating_sub(most);
        let shown = self.candidates.iter().enumerate().skip(first).take(most);
        let widest = shown
            .clone()
            .map(|(_, (text, _))| width(text))
            .max()
            .unwrap_or(0);
        let row = |(index, (text, about)): (usize, &(String, String))| {
            let (mark, style, aside) = match index == self.selected {
                true => (
                    "› ",
                    Style::new().fg(ACCENT).bold(),
                    Style::new().fg(ACCENT),
                ),
                false => ("  ", Style::new(), Style::new().dim()),
            };
            let gap = padding(widest.min(30).saturating_sub(width(text)) + 3);
            Row::from(vec![
                mark.fg(ACCENT),
                Span::styled(text.clone(), style),
                gap,
                Span::styled(about.clone(), aside),
            ])
        };
        shown.map(row).collect()
    }
}
