//! Lays out the live rows. From the top: what is still happening, the tasks, what is queued, and the
//! editor or a dialog. Where the screen is too low, the top gives way.

use std::time::Instant;

use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Span;

use super::{App, dialog_view, status_line};
use crate::terminal::device::painter::Cursor;
use crate::terminal::device::tty;
use crate::terminal::draw::text::{ACCENT, Piece, Row, clip, columns, folded, head, marked, more};
use crate::terminal::keymap::Action;

const SPINNER: [&str; 10] = ["⠋ ", "⠙ ", "⠹ ", "⠸ ", "⠼ ", "⠴ ", "⠦ ", "⠧ ", "⠇ ", "⠏ "];
const MOST_TASKS: usize = 6;
const MOST_QUEUED: usize = 3;
const MOST_CANDIDATES: usize = 8;

fn spinner(since: Instant) -> Piece {
    SPINNER[(since.elapsed().as_millis() / 100) as usize % SPINNER.len()].fg(ACCENT)
}

impl App<'_> {
    pub(super) fn paint(&mut self) {
        let size = tty::size();
        // The last column stays empty, since terminals differ in what they do there.
        let (width, height) = (size.0 - 1, size.1);
        self.conversation.width = width;
        if let Some(pager) = &mut self.pager {
            return pager.paint(&mut self.painter, size, || self.conversation.transcript());
        }
        let mut settled = self.conversation.settled();
        let (mut rows, bottom, cursor) = match &mut self.dialog {
            Some(dialog) => {
                let view =
                    dialog_view::draw(dialog, (width, height), &self.chat.status.cwd, &self.keymap);
                settled.extend((!view.spilled.is_empty()).then(Row::default));
                settled.extend(view.spilled);
                (Vec::new(), view.rows, view.cursor)
            }
            None => {
                let (bottom, cursor) = self.editor(width, height);
                let above = [
                    self.conversation.live(&"○ ".dim()),
                    self.progress(),
                    self.queued(width),
                ];
                (above.concat(), bottom, cursor)
            }
        };
        rows.push(Row::default());
        let above = rows.len();
        rows.extend(bottom);
        let cut = rows.len().saturating_sub(height);
        let cursor =
            cursor.and_then(|(row, column)| Some(((above + row).checked_sub(cut)?, column)));
        self.painter
            .paint(size, &settled, rows.split_off(cut), cursor);
        if let Some(dialog) = &mut self.dialog {
            dialog.guard.note_shown(self.typed);
        }
    }

    /// The spinner's row, and the task list.
    fn progress(&self) -> Vec<Row> {
        let (status, mut rows) = (&self.chat.status, Vec::new());
        if let Some(since) = self.working_since {
            let task = status
                .tasks
                .iter()
                .find(|task| task.status == "in_progress");
            let doing = match (self.chat.shells().next(), task) {
                (Some(command), _) => format!("! {}", head(command, 200)),
                _ if !self.chat.questions.is_empty() => "Waiting for an answer".to_owned(),
                _ if status.is_compacting => "Summarising the conversation".to_owned(),
                _ if self.conversation.is_thinking() => "Thinking".to_owned(),
                (_, Some(task)) => task.doing.clone(),
                _ => "Working".to_owned(),
            };
            let mut aside = format!("  {}", status_line::duration(since.elapsed().as_secs()));
            let keys = [
                (Action::Cancel, "interrupt", true),
                (
                    Action::Background,
                    "background",
                    self.conversation.runs_a_command(),
                ),
            ];
            for (action, what, applies) in keys {
                let key = self.keymap.key_for(action);
                if applies && !key.is_empty() && !self.chat.is_view_only {
                    aside += &format!(" · {key} to {what}");
                }
            }
            rows.push(vec![spinner(since), doing.fg(ACCENT), aside.dim()].into());
        }
        let first_open = status
            .tasks
            .iter()
            .position(|task| task.status != "completed");
        if let Some(first_open) = first_open.filter(|_| self.shows_tasks) {
            let first = first_open
                .saturating_sub(1)
                .min(status.tasks.len().saturating_sub(MOST_TASKS));
            for task in status.tasks.iter().skip(first).take(MOST_TASKS) {
                let (mark, style) = match task.status.as_str() {
                    "completed" => ("  ✓ ".green(), Style::new().dim().crossed_out()),
                    "in_progress" => ("  ▸ ".fg(ACCENT), Style::new().bold()),
                    _ => ("  ○ ".dim(), Style::new()),
                };
                let owner = (!task.owner.is_empty()).then(|| format!("  @{}", task.owner).dim());
                rows.push(
                    [mark, Span::styled(task.subject.clone(), style)]
                        .into_iter()
                        .chain(owner)
                        .collect(),
                );
            }
            let later = status.tasks.len().saturating_sub(first + MOST_TASKS);
            rows.extend((later > 0).then(|| format!("    and {later} more").dim().into()));
        }
        with_gap(rows)
    }

    fn queued(&self, width: usize) -> Vec<Row> {
        let queued = self.chat.queued.iter().take(MOST_QUEUED);
        let row = |text: &str| {
            clip(
                format!("↳ {}", head(text, 1000).lines().next().unwrap_or_default()).dim(),
                width,
            )
        };
        let mut rows: Vec<_> = queued.map(|queued| row(&queued.text)).collect();
        rows.extend(more(self.chat.queued.len().saturating_sub(MOST_QUEUED)));
        with_gap(rows)
    }

    fn editor(&self, width: usize, height: usize) -> (Vec<Row>, Cursor) {
        let is_shell = self.prompt.buffer.text().starts_with('!');
        let colour = if is_shell {
            Some(Color::Magenta)
        } else {
            status_line::mode(&self.chat.status.mode).style.fg
        };
        let rule = Row::from(Span::styled(
            "─".repeat(width),
            colour.map_or(Style::new().dim(), |colour| Style::new().fg(colour)),
        ));
        let footer = self.footer(width, height);
        if self.chat.is_view_only {
            return ([vec![rule], footer].concat(), None);
        }
        let (mut text, (row, column)) = self.prompt.rows(self.prompt_width(), (height / 2).max(1));
        let mut cursor = (row + 1, column + 2);
        if let Some(search) = &self.search {
            text = folded(
                search.found.as_deref().unwrap_or(" "),
                Style::new(),
                width - 2,
                height / 2,
            );
            cursor = (text.len() + 2, columns(&footer[0].spans).min(width));
        } else if self.prompt.is_empty() {
            let hint = match self.chat.queued.is_empty() {
                true if self.chat.is_busy => "Type to queue a message",
                true => "Ask anything · / commands · @ files · ! shell · ? help",
                false => "↑ to edit what is queued",
            };
            text = vec![hint.dim().into()];
        }
        let text = marked("❯ ".fg(colour.unwrap_or(ACCENT)), text);
        (
            [vec![rule.clone()], text, vec![rule], footer].concat(),
            Some(cursor),
        )
    }

    fn footer(&self, width: usize, height: usize) -> Vec<Row> {
        let pending = self.keymap.pending();
        let row = if let Some(search) = &self.search {
            let label = if search.found.is_none() && !search.query.is_empty() {
                "  no match: "
            } else {
                "  search history: "
            };
            vec![label.dim(), search.query.clone().into()].into()
        } else if let Some(dictation) = &self.dictation {
            let time = status_line::duration(dictation.began.elapsed().as_secs());
            let end = if dictation.release.is_some() {
                "let go".to_owned()
            } else {
                self.keymap.key_for(Action::Dictate)
            };
            match dictation.is_recording {
                true => vec![
                    "● Listening".red().bold(),
                    format!("  {time} · {end} to finish · esc to discard").dim(),
                ]
                .into(),
                false => vec![spinner(dictation.began), "Transcribing".fg(ACCENT)].into(),
            }
        } else if self.completion.is_open() {
            return self.completion.rows(MOST_CANDIDATES.min(height / 3));
        } else if !pending.is_empty() {
            format!("  {pending} …").dim().into()
        } else if let Some((action, hint)) = self.first_press {
            format!("  {} {hint}", self.keymap.key_for(action))
                .dim()
                .into()
        } else {
            let vim = self.vim.as_ref().map(|vim| match vim.is_normal() {
                true => format!("NORMAL {}", vim.pending())
                    .trim_end()
                    .to_owned()
                    .bold(),
                false => "INSERT".into(),
            });
            let view = self
                .chat
                .is_view_only
                .then(|| "view only, q to leave".yellow());
            let stash = self.stash.as_ref().map(|_| "stashed".dim());
            status_line::row(
                view.or(vim).into_iter().chain(stash).collect(),
                &self.chat.status,
                width,
            )
        };
        vec![row]
    }
}

fn with_gap(mut rows: Vec<Row>) -> Vec<Row> {
    if !rows.is_empty() {
        rows.insert(0, Row::default());
    }
    rows
}
