//! Markdown as rows. A link shows its address, so that none hides behind other words.

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Span;

use super::highlight::Highlighter;
use super::table::Table;
use super::text::{ACCENT, Piece, Row, chop, padding, wrap};

pub fn parser(text: &str) -> Parser<'_> {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    Parser::new_ext(text, options)
}

pub fn draw(text: &str, width: usize) -> Vec<Row> {
    write(text, width, Highlighter::new)
}

/// For text that will be drawn again in a moment: code has no colours.
pub fn sketch(text: &str, width: usize) -> Vec<Row> {
    write(text, width, |_| Highlighter::default())
}

pub fn code_line(highlighter: &mut Highlighter, line: &str, width: usize) -> Vec<Row> {
    chop(&highlighter.line(line), width)
}

fn write(text: &str, width: usize, highlighter: fn(&str) -> Highlighter) -> Vec<Row> {
    let mut writer = Writer {
        width,
        ..Writer::default()
    };
    for event in parser(text) {
        match event {
            Event::Start(Tag::CodeBlock(kind)) => {
                writer.flush();
                let highlighter = match kind {
                    CodeBlockKind::Fenced(language) => highlighter(&language),
                    CodeBlockKind::Indented => Highlighter::default(),
                };
                writer.code = Some((highlighter, String::new()));
            }
            event => writer.take(event),
        }
    }
    writer.flush();
    writer.rows
}

#[derive(Default)]
struct Writer {
    width: usize,
    rows: Vec<Row>,
    /// The line so far.
    pieces: Vec<Piece>,
    styles: Vec<Style>,
    /// For each open item and quotation: what goes before its next row, and before those after.
    margins: Vec<(Piece, Piece)>,
    /// The columns that the margins take.
    indent: usize,
    /// For each open list, its next number.
    lists: Vec<Option<u64>>,
    /// For each open link, its address and where its text starts among the pieces.
    links: Vec<(String, usize)>,
    code: Option<(Highlighter, String)>,
    table: Option<Table>,
    needs_gap: bool,
}

impl Writer {
    fn take(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.open(tag),
            Event::End(tag) => self.close(tag),
            Event::Text(text) | Event::InlineHtml(text) => match &mut self.code {
                Some((_, code)) => *code += &text,
                None => self.push(&text.replace('\n', " "), Style::new()),
            },
            Event::Code(text) => self.push(&text, Style::new().fg(ACCENT)),
            Event::Html(line) => {
                self.push(line.trim_end(), Style::new());
                self.flush();
            }
            // Models break lines where they mean it.
            Event::SoftBreak | Event::HardBreak => self.flush(),
            Event::Rule => {
                self.flush();
                self.emit(vec!["─".repeat(self.room().min(24)).dim().into()]);
                self.needs_gap = true;
            }
            Event::TaskListMarker(is_done) => {
                self.push(if is_done { "☑ " } else { "☐ " }, Style::new());
            }
            _ => {}
        }
    }

    fn open(&mut self, tag: Tag) {
        let style = Style::new();
        match tag {
            Tag::Heading { level, .. } => {
                self.flush();
                self.restyle(match level {
                    HeadingLevel::H1 => style.bold().underlined(),
                    _ => style.bold(),
                });
            }
            Tag::Emphasis => self.restyle(style.italic()),
            Tag::Strong => self.restyle(style.bold()),
            Tag::Strikethrough => self.restyle(style.crossed_out()),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push((dest_url.into_string(), self.pieces.len()));
                self.restyle(style.fg(Color::Blue));
            }
            Tag::BlockQuote(_) => self.enter("▎ ".dim(), Some("▎ ".dim())),
            Tag::List(first) => {
                self.flush();
                self.lists.push(first);
            }
            Tag::Item => {
                let marker = match self.lists.last_mut() {
                    Some(Some(number)) => format!("{}. ", std::mem::replace(number, *number + 1)),
                    _ => "• ".to_owned(),
                };
                self.enter(marker.dim(), None);
            }
            Tag::Table(alignments) => {
                self.flush();
                let rows = Vec::new();
                self.table = Some(Table { alignments, rows });
            }
            Tag::TableHead | Tag::TableRow => {
                self.restyle(if tag == Tag::TableHead {
                    style.bold()
                } else {
                    style
                });
                if let Some(table) = &mut self.table {
                    table.rows.push(Vec::new());
                }
            }
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough => drop(self.styles.pop()),
            TagEnd::TableHead | TagEnd::TableRow => drop(self.styles.pop()),
            TagEnd::Link | TagEnd::Image => {
                self.styles.pop();
                let (address, start) = self.links.pop().unwrap_or_default();
                let words = self.pieces.iter().skip(start);
                if words.map(|piece| &*piece.content).collect::<String>() != address {
                    self.push(&format!(" ({address})"), Style::new().dim());
                }
            }
            TagEnd::TableCell => {
                let row = self.table.as_mut().and_then(|table| table.rows.last_mut());
                if let Some(row) = row {
                    row.push(std::mem::take(&mut self.pieces));
                }
            }
            TagEnd::Item => self.leave(),
            TagEnd::List(_) => {
                self.lists.pop();
                self.needs_gap |= self.lists.is_empty();
            }
            TagEnd::BlockQuote(_) => self.leave(),
            _ => {
                let room = self.room();
                if let Some((mut highlighter, code)) = self.code.take() {
                    let rows = code
                        .lines()
                        .flat_map(|line| code_line(&mut highlighter, line, room));
                    self.emit(rows.collect());
                } else if let Some(table) = self.table.take() {
                    self.emit(table.draw(room));
                }
                self.flush();
                self.styles.clear();
                self.needs_gap = true;
            }
        }
    }

    fn restyle(&mut self, style: Style) {
        let outer = self.styles.last().copied().unwrap_or_default();
        self.styles.push(outer.patch(style));
    }

    fn push(&mut self, text: &str, style: Style) {
        let outer = self.styles.last().copied().unwrap_or_default();
        self.pieces
            .push(Span::styled(text.to_owned(), outer.patch(style)));
    }

    /// Beyond half of the screen, nesting indents no further.
    fn enter(&mut self, first: Piece, rest: Option<Piece>) {
        self.flush();
        self.gap();
        let rest = rest.unwrap_or_else(|| padding(first.width()));
        let margin = match self.indent < self.width / 2 {
            true => (first, rest),
            false => Default::default(),
        };
        self.indent += margin.1.width();
        self.margins.push(margin);
    }

    fn leave(&mut self) {
        self.flush();
        self.indent -= self.margins.pop().map_or(0, |margin| margin.1.width());
    }

    fn room(&self) -> usize {
        self.width.saturating_sub(self.indent).max(1)
    }

    fn flush(&mut self) {
        if !self.pieces.is_empty() {
            let pieces = std::mem::take(&mut self.pieces);
            self.emit(wrap(&pieces, self.room()));
        }
    }

    fn gap(&mut self) {
        if std::mem::take(&mut self.needs_gap) {
            let margins = self.margins.iter().take(self.width);
            self.rows
                .push(margins.map(|margin| margin.1.clone()).collect());
        }
    }

    fn emit(&mut self, rows: Vec<Row>) {
        self.gap();
        for row in rows {
            let margins = self.margins.iter_mut().take(self.width);
            let margins = margins.map(|(next, rest)| std::mem::replace(next, rest.clone()));
            self.rows.push(margins.chain(row.spans).collect());
        }
    }
}
