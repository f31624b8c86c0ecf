//! How a dialog looks. One of Cordon's has a banner in reverse video and a bar in the first column,
//! which nothing else can draw. If it shows only a part of what it asks about, it says so.

use cordon_protocol::approval::{self, Subject};
use ratatui::style::{Style, Stylize};

use super::dialog::{Dialog, Guard, Topic};
use crate::terminal::chat::Question;
use crate::terminal::device::painter::Cursor;
use crate::terminal::draw::diff::{Diff, split_warning};
use crate::terminal::draw::markdown;
use crate::terminal::draw::text::{ACCENT, Row, chop, counted, gutter, marked, paragraphs, wrap};
use crate::terminal::json::{items, text};
use crate::terminal::keymap::{Action, Keymap};

pub struct View {
    pub rows: Vec<Row>,
    pub cursor: Cursor,
    /// For the scrollback.
    pub spilled: Vec<Row>,
}

/// Paths are shown from `cwd`.
pub fn draw(
    dialog: &mut Dialog,
    (width, height): (usize, usize),
    cwd: &str,
    keymap: &Keymap,
) -> View {
    let room = width - 2;
    let body = match dialog.body.take() {
        Some((drawn_for, body)) if drawn_for == room => body,
        _ => body(&dialog.topic, room, cwd),
    };
    let mut foot = choices(dialog, room, height.saturating_sub(7).max(1));
    let mut cursor = None;
    if let Some(words) = &dialog.words {
        let (rows, (row, column)) = words.rows(room - 3, 3);
        cursor = Some((foot.len() + row, column + 4));
        foot.extend(marked("❯ ".fg(ACCENT), rows));
    }
    let mut rows = vec![title(dialog)];
    let fits = body.len() + foot.len() + 4 <= height;
    let bar = if dialog.is_cordons() {
        "┃ ".yellow()
    } else {
        "│ ".fg(ACCENT)
    };
    let mut spilled = Vec::new();
    if fits {
        rows.extend(body.iter().cloned());
    } else {
        if !std::mem::replace(&mut dialog.is_spilled, true) {
            spilled = gutter(
                [rows.clone(), body.clone()].concat(),
                bar.clone(),
                bar.clone(),
            );
        }
        rows.push(
            format!(
                "It takes {}, which are all above.",
                counted(body.len(), "row")
            )
            .yellow()
            .into(),
        );
    }
    rows.push(Row::default());
    let cursor = cursor.map(|(row, column)| (row + rows.len(), column));
    rows.extend(foot);
    rows.extend(
        dialog
            .picker
            .preview(room, height.saturating_sub(rows.len() + 3)),
    );
    let mut rows = gutter(rows, bar.clone(), bar);
    rows.push(format!("  {}", hint(dialog, keymap)).dim().into());
    dialog.body = Some((room, body));
    View {
        rows,
        cursor,
        spilled,
    }
}

fn title(dialog: &Dialog) -> Row {
    match &dialog.topic {
        _ if dialog.is_cordons() => " Cordon asks ".yellow().reversed().bold().into(),
        Topic::Survey(question, index, _) => {
            let asked = items(&question.input["questions"]);
            let header = text(&question.input["questions"][index]["header"]);
            let count = if asked.len() > 1 {
                format!("({} of {})", index + 1, asked.len())
            } else {
                String::new()
            };
            vec![
                "The model asks".fg(ACCENT).bold(),
                format!("  {header} {count}").dim(),
            ]
            .into()
        }
        Topic::Menu(menu) => menu.title.clone().fg(ACCENT).bold().into(),
        Topic::Approval(..) => Row::default(),
    }
}

fn choices(dialog: &Dialog, room: usize, most: usize) -> Vec<Row> {
    let mut rows = dialog.picker.list(room, most.min(10));
    if dialog.guard != Guard::Down {
        let pieces = rows.iter_mut().flat_map(|row| &mut row.spans);
        pieces.for_each(|piece| piece.style = Style::new().dim());
    }
    if !dialog.picker.search.is_empty() {
        rows.insert(
            0,
            vec!["search: ".dim(), dialog.picker.search.clone().into()].into(),
        );
    }
    rows
}

fn hint(dialog: &Dialog, keymap: &Keymap) -> String {
    let has_plan = dialog.question().and_then(Question::plan).is_some();
    let editor = format!(
        "{} to edit the plan",
        keymap.key_for(Action::ExternalEditor)
    );
    let hints = match dialog.guard {
        Guard::Down if dialog.words.is_some() => vec!["enter to send", "esc to go back"],
        Guard::Down => [
            (true, "enter to choose"),
            (dialog.picker.checked.is_some(), "space to tick"),
            (dialog.picker.is_searchable(), "type to search"),
            (has_plan, editor.as_str()),
            (dialog.question().is_some(), "esc to stop the turn"),
            (dialog.question().is_none(), "esc to close"),
        ]
        .into_iter()
        .filter_map(|(applies, hint)| applies.then_some(hint))
        .collect(),
        _ => vec!["one moment: what you type now stays in your prompt"],
    };
    hints.join(" · ")
}

fn body(topic: &Topic, room: usize, cwd: &str) -> Vec<Row> {
    match topic {
        Topic::Menu(menu) => {
            let title = if menu.is_grant {
                wrap(&[menu.title.clone().bold()], room)
            } else {
                Vec::new()
            };
            [title, paragraphs(&menu.about, Style::new().dim(), room)].concat()
        }
        Topic::Survey(question, index, _) => paragraphs(
            text(&question.input["questions"][index]["question"]),
            Style::new().bold(),
            room,
        ),
        Topic::Approval(question, _) => {
            let approval = question.approval.as_ref();
            approval
                .map(|approval| particulars(question, approval, room, cwd))
                .unwrap_or_default()
        }
    }
}

/// What is asked comes last, next to the answers.
fn particulars(
    question: &Question,
    approval: &approval::Question,
    room: usize,
    cwd: &str,
) -> Vec<Row> {
    let quoted = |text: &str| {
        let rows = text
            .split('\n')
            .flat_map(|line| chop(&[line.to_owned().into()], room - 2));
        gutter(rows.collect(), "│ ".dim(), "│ ".dim())
    };
    let inside = format!("{cwd}/");
    let relative = |path: &str| {
        path.strip_prefix(&inside)
            .filter(|_| !cwd.is_empty())
            .unwrap_or(path)
            .to_owned()
    };
    let (mut rows, asked) = match (&approval.subject, question.call(), question.plan()) {
        (_, _, Some(plan)) => {
            let rows = gutter(markdown::draw(plan, room - 2), "│ ".dim(), "│ ".dim());
            (rows, "Go ahead with this plan?".to_owned().bold())
        }
        (
            Subject::Command {
                command,
                cwd: there,
                confined,
            },
            ..,
        ) => {
            let place = if there == cwd {
                String::new()
            } else {
                format!(", in {}", relative(there))
            };
            let asked = match confined {
                true => format!("Run this in the sandbox{place}?").bold(),
                false => format!("Run this OUTSIDE the sandbox{place}?").bold().red(),
            };
            (quoted(command), asked)
        }
        (Subject::Tool { tool, target }, Some(call), _) => {
            let target = target.as_deref().map(relative);
            let rows = match &call.diff {
                Some(diff) => {
                    let (diff, warning) = split_warning(diff);
                    let path = Some(target.as_deref().unwrap_or_default());
                    let warning =
                        paragraphs(warning.unwrap_or_default(), Style::new().red().bold(), room);
                    [Diff::parse(diff).draw(path, room, usize::MAX), warning].concat()
                }
                None => quoted(&serde_json::to_string_pretty(&call.input).unwrap_or_default()),
            };
            let target = target
                .map(|target| format!(" on {target}"))
                .unwrap_or_default();
            (rows, format!("Use {tool}{target}?").bold())
        }
        (subject, ..) => {
            let who = approval.process.as_deref().unwrap_or("a command");
            (Vec::new(), format!("Let {who} {subject}?").bold())
        }
    };
    if let Some(reason) = question.call().and_then(|call| call.reason.as_deref()) {
        rows.extend(quoted(reason));
    }
    if !rows.is_empty() {
        rows.insert(0, Row::default());
    }
    rows.push(Row::default());
    rows.extend(wrap(&[asked], room));
    rows.extend(wrap(
        &[format!("{} ({})", approval.rule, approval.source).dim()],
        room,
    ));
    rows
}
