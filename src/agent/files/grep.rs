//! Searches files' content, with ripgrep's libraries and in its output format.

use std::io;

use bstr::ByteSlice;
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::types::TypesBuilder;
use serde::{Deserialize, Serialize};

use super::walk::Scope;
use super::{Found, LARGEST};

/// The most that is shown of one line, in characters, and of all, in bytes.
const LONGEST_LINE: usize = 500;
const LONGEST: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Show {
    Files,
    Counts,
    Lines,
    /// Only the parts that match.
    Matches,
}

#[derive(Serialize, Deserialize)]
pub struct Grep {
    pub pattern: String,
    pub globs: Vec<String>,
    pub file_type: Option<String>,
    pub show: Show,
    pub ignores_case: bool,
    pub is_multiline: bool,
    pub has_numbers: bool,
    pub before: usize,
    pub after: usize,
    pub offset: usize,
    pub limit: usize,
}

/// The lines of output between the offset and the limit.
struct Page<'a> {
    grep: &'a Grep,
    matcher: &'a RegexMatcher,
    text: String,
    lines: usize,
    is_full: bool,
    /// The file being searched, and its matches so far.
    name: String,
    matches: u64,
}

impl Grep {
    pub fn run(&self, scope: Scope) -> anyhow::Result<Found> {
        let matcher = RegexMatcherBuilder::new()
            .case_insensitive(self.ignores_case)
            .multi_line(true)
            .crlf(true)
            .dot_matches_new_line(self.is_multiline)
            .line_terminator((!self.is_multiline).then_some(b'\n'))
            .build(&self.pattern)?;
        let context = |lines| if self.show == Show::Lines { lines } else { 0 };
        let mut searcher = SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .multi_line(self.is_multiline)
            .before_context(context(self.before))
            .after_context(context(self.after))
            .heap_limit(Some(4 * LARGEST as usize))
            .build();
        let mut walk = scope.walk()?;
        let globs = walk.globs(self.globs.iter().map(String::as_str))?;
        if let Some(name) = &self.file_type {
            walk.builder
                .types(TypesBuilder::new().add_defaults().select(name).build()?);
        }
        let entries = walk.builder.overrides(globs).build().flatten();
        let mut page = Page {
            grep: self,
            matcher: &matcher,
            text: String::new(),
            lines: 0,
            is_full: false,
            name: String::new(),
            matches: 0,
        };
        let mut unread = 0;
        for entry in entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file())) {
            (page.name, page.matches) = (walk.name(entry.path()), 0);
            unread += u64::from(
                searcher
                    .search_path(&matcher, entry.path(), &mut page)
                    .is_err(),
            );
            match self.show {
                Show::Files if page.matches > 0 => page.add(&page.name.clone()),
                Show::Counts if page.matches > 0 => {
                    page.add(&format!("{}:{}", page.name, page.matches))
                }
                _ => {}
            }
            if page.is_full {
                break;
            }
        }
        let remarks = [
            page.is_full
                .then(|| format!("[There is more: go on with offset {}.]", page.lines)),
            page.text.is_empty().then(|| "Nothing matches.".to_owned()),
            (unread > 0).then(|| format!("[{unread} files could not be searched.]")),
        ];
        Ok(Found {
            lines: page
                .text
                .split_terminator('\n')
                .map(str::to_owned)
                .collect(),
            is_cut: page.is_full,
            remarks: remarks.into_iter().flatten().collect(),
        })
    }
}

impl Page<'_> {
    fn add(&mut self, line: &str) {
        let shown = self.lines.saturating_sub(self.grep.offset);
        self.is_full |= shown >= self.grep.limit || self.text.len() > LONGEST;
        if !self.is_full {
            if self.lines >= self.grep.offset {
                self.text.extend([line, "\n"]);
            }
            self.lines += 1;
        }
    }

    /// Says whether to go on.
    fn add_lines(&mut self, bytes: &[u8], first: Option<u64>, mark: char) -> bool {
        for (number, line) in (first.unwrap_or(1)..).zip(bytes.lines()) {
            let number = if self.grep.has_numbers {
                format!("{number}{mark}")
            } else {
                String::new()
            };
            let more = if line.chars().nth(LONGEST_LINE).is_some() {
                " […]"
            } else {
                ""
            };
            self.add(&format!(
                "{}{mark}{number}{:.LONGEST_LINE$}{more}",
                self.name,
                line.to_str_lossy()
            ));
        }
        !self.is_full
    }
}

impl Sink for Page<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        self.matches += 1;
        let (bytes, number, matcher) = (found.bytes(), found.line_number(), self.matcher);
        Ok(match self.grep.show {
            Show::Files => false,
            Show::Counts => true,
            Show::Lines => self.add_lines(bytes, number, ':'),
            Show::Matches => {
                matcher.find_iter(bytes, |part| self.add_lines(&bytes[part], number, ':'))?;
                !self.is_full
            }
        })
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        Ok(self.add_lines(context.bytes(), context.line_number(), '-'))
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.add("--");
        Ok(!self.is_full)
    }
}
