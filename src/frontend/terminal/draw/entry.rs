//! One finished piece of the conversation.

use ratatui::style::{Style, Stylize};

use super::call::Call;
use super::markdown;
use super::text::{ACCENT, BAND, Row, clip, folded, indent, marked, paragraphs, shade, wrap};
use crate::terminal::chat::Refusal;

const PROMPT_ROWS: usize = 12;
const THINKING_ROWS: usize = 5;

pub enum Entry {
    /// With the workspace.
    Greeting(String),
    Prompt(String),
    Answer(String),
    Thinking(String),
    Call(Call),
    /// With the key that grants it.
    Refusal(Refusal, String),
    Notice(String),
    Failure(String),
    /// With its title.
    Report(String, String),
    /// A line that parts two conversations, or closes a turn.
    Divider(String),
    /// What is drawn already.
    Rows(Vec<Row>),
}

impl Entry {
    /// They start with an empty one. Long text is folded, unless it `is_whole`.
    pub fn rows(&self, width: usize, is_whole: bool) -> Vec<Row> {
        let (room, plain) = (width - 2, Style::new());
        let fold = |text, style, most| match is_whole {
            true => paragraphs(text, style, room),
            false => folded(text, style, room, most),
        };
        let rows = match self {
            Self::Greeting(workspace) => {
                let name = vec![
                    "Cordon".bold(),
                    concat!(" ", env!("CARGO_PKG_VERSION")).dim(),
                ];
                let place = wrap(&["Confined in ".dim(), workspace.clone().into()], room);
                marked("◆ ".yellow(), [vec![name.into()], place].concat())
            }
            Self::Prompt(text) => {
                let mut rows = marked("❯ ".fg(ACCENT), fold(text, plain, PROMPT_ROWS));
                rows.iter_mut().for_each(|row| shade(row, BAND));
                rows
            }
            Self::Answer(text) => marked("● ".into(), markdown::draw(text, room)),
            Self::Thinking(text) => marked(
                "∴ ".dim(),
                fold(text.trim(), plain.dim().italic(), THINKING_ROWS),
            ),
            Self::Call(call) => call.finished(width, is_whole),
            Self::Refusal(refusal, key) => refused(refusal, key, room),
            Self::Notice(text) => marked("· ".yellow(), paragraphs(text, plain.dim(), room)),
            Self::Failure(text) => marked("✗ ".red(), paragraphs(text, plain.red(), room)),
            Self::Report(title, text) => {
                let title = marked("◆ ".fg(ACCENT), vec![clip(title.clone().bold(), room)]);
                [title, indent(paragraphs(text, plain, room))].concat()
            }
            Self::Divider(text) => vec![clip(format!("─ {text}").dim(), width)],
            Self::Rows(rows) => rows.clone(),
        };
        [vec![Row::default()], rows].concat()
    }
}

fn refused(refusal: &Refusal, key: &str, room: usize) -> Vec<Row> {
    let program = refusal.program.as_ref().map(|name| format!(" · {name}"));
    let title = [
        "Refused ".yellow().bold(),
        refusal.action().into(),
        program.unwrap_or_default().dim(),
    ];
    let mut rows = wrap(&title, room);
    rows.extend(wrap(
        &[format!("{} ({})", refusal.rule, refusal.source).dim()],
        room,
    ));
    match &refusal.advice {
        _ if refusal.grantable && !key.is_empty() => {
            rows.extend(wrap(&[key.to_owned().yellow(), " to allow it".dim()], room));
        }
        Some(advice) => rows.extend(paragraphs(advice, Style::new().dim(), room)),
        None => {}
    }
    marked("⊘ ".yellow(), rows)
}
