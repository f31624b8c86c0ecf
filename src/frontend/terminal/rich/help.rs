//! `/help`: the keys as they are bound, and the commands.

use cordon_editor::width;
use ratatui::style::Stylize;

use crate::terminal::chat::Command;
use crate::terminal::draw::text::{ACCENT, Row, clip, columns, padding};
use crate::terminal::keymap::{Action, Keymap};

const KEYS: [(Action, &str); 14] = [
    (Action::Newline, "a new line"),
    (Action::Cancel, "interrupt; twice, rewind"),
    (Action::CycleMode, "change the mode"),
    (Action::ModelPicker, "choose the model"),
    (Action::SearchHistory, "search the history"),
    (Action::ExternalEditor, "write in your editor"),
    (Action::ToggleTranscript, "show all, unfolded"),
    (Action::ToggleTodos, "show or hide the tasks"),
    (Action::Background, "background the command"),
    (Action::Grant, "allow what was refused"),
    (Action::Stash, "put the prompt aside"),
    (Action::Dictate, "dictate"),
    (Action::Redraw, "draw the screen again"),
    (Action::Exit, "leave"),
];
const COLUMN: usize = 38;

pub fn rows(keymap: &Keymap, commands: &[Command], room: usize) -> Vec<Row> {
    let pair = |name: String, about: &str, column: usize| {
        let gap = padding(column.saturating_sub(width(&name)).max(1));
        vec![
            padding(2),
            name.fg(ACCENT),
            gap,
            about.lines().next().unwrap_or_default().to_owned().dim(),
        ]
    };
    let title = |text: &'static str| Row::from(vec!["◆ ".fg(ACCENT), text.bold()]);
    let mut rows = vec![title("Commands")];
    for command in commands {
        rows.push(clip(
            pair(
                format!("/{} {}", command.name, command.hint),
                &command.about,
                18,
            ),
            room,
        ));
    }
    rows.push(clip(
        pair(
            "!COMMAND".to_owned(),
            "Run a command in the sandbox, and tell the model",
            18,
        ),
        room,
    ));
    rows.push(clip(pair("@PATH".to_owned(), "Attach a file", 18), room));
    rows.extend([Row::default(), title("Keys")]);
    let keys = KEYS
        .iter()
        .map(|&(action, about)| (keymap.key_for(action), about));
    let keys: Vec<_> = keys
        .filter(|(key, _)| !key.is_empty())
        .map(|(key, about)| pair(key, about, 12))
        .collect();
    for group in keys.chunks((room / COLUMN).clamp(1, 2)) {
        let padded = group.iter().flat_map(|cell| {
            cell.iter()
                .cloned()
                .chain([padding(COLUMN.saturating_sub(columns(cell)))])
        });
        rows.push(clip(padded.collect::<Row>(), room));
    }
    rows
}
