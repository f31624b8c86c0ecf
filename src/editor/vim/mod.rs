//! Vim's normal mode over a [`Buffer`]. In insert mode the caller edits the buffer as it would
//! without vim, and calls [`Vim::escape`] at the end.

mod cells;
mod change;
mod command;
mod motion;
mod object;
#[cfg(test)]
mod tests;

use cells::Cells;
use change::Register;
use command::{Command, Motion, Operator, Target, Unparsed, Verb};
use motion::{Kind, Memory, Region};

use crate::buffer::Buffer;

/// It starts in insert mode.
#[derive(Default)]
pub struct Vim {
    is_normal: bool,
    /// The keys of a command that is not complete.
    pending: String,
    memory: Memory,
    register: Register,
    /// The last change, and the text that it inserted.
    last: Option<(Command, String)>,
    /// The command that began insert mode, and where.
    insertion: Option<(Command, usize)>,
}

impl Vim {
    pub fn is_normal(&self) -> bool {
        self.is_normal
    }

    pub fn pending(&self) -> &str {
        &self.pending
    }

    /// Goes to insert mode, for a new text.
    pub fn restart(&mut self) {
        (self.is_normal, self.insertion, self.memory.column) = (false, None, None);
        self.pending.clear();
    }

    /// Leaves insert mode, or drops an incomplete command.
    pub fn escape(&mut self, buffer: &mut Buffer) {
        self.pending.clear();
        if std::mem::replace(&mut self.is_normal, true) {
            return;
        }
        if let Some((command, start)) = self.insertion.take() {
            let typed = buffer.text().get(start..buffer.cursor());
            let typed = typed.unwrap_or_default().to_owned();
            if let (Verb::Insert(key), Some(count)) = (command.verb, command.count) {
                let line_break = if matches!(key, 'o' | 'O') { "\n" } else { "" };
                buffer.insert(&change::repeated(
                    &format!("{line_break}{typed}"),
                    count - 1,
                ));
            }
            self.last = Some((command, typed));
        }
        self.memory.column = None;
        buffer.move_to(buffer.before().max(buffer.line_start()));
    }

    /// Takes a key in normal mode. The text is shown in this many `columns`.
    pub fn press(&mut self, buffer: &mut Buffer, key: char, columns: usize) {
        self.pending.push(key);
        match command::parse(&self.pending) {
            Err(Unparsed::Incomplete) => return,
            Err(Unparsed::Invalid) => {}
            Ok(command) => self.run(buffer, command, columns),
        }
        self.pending.clear();
        if self.is_normal && buffer.cursor() == buffer.line_end() {
            buffer.move_to(buffer.before().max(buffer.line_start()));
        }
    }

    fn run(&mut self, buffer: &mut Buffer, mut command: Command, columns: usize) {
        let text = buffer.text().to_owned();
        let cells = Cells::new(&text);
        let at = cells.on_character(cells.at_offset(buffer.cursor()));
        buffer.move_to(cells.offset(at));
        let count = command.count.unwrap_or(1);
        let is_change = !matches!(
            command.verb,
            Verb::Move(_)
                | Verb::Operate(Operator::Yank, _)
                | Verb::Undo
                | Verb::Redo
                | Verb::Repeat
        );
        if is_change {
            buffer.checkpoint();
        }
        match command.verb {
            Verb::Move(motion) => {
                let (Ok((to, _)) | Err(to)) = self.follow(buffer, &cells, motion, command, columns);
                return buffer.move_to(cells.offset(to));
            }
            Verb::Operate(operator, target) => {
                let region = match target {
                    Target::Motion(motion) => self
                        .follow(buffer, &cells, motion, command, columns)
                        .map(|(to, kind)| Region::between(at, to, kind)),
                    Target::Lines => cells
                        .line_away(at, count as isize - 1)
                        .map(|line| Region::between(at, line.max(at), Kind::Lines)),
                    Target::Object { kind, is_around } => {
                        self.memory.column = None;
                        object::select(&cells, at, kind, is_around, count)
                    }
                };
                match region {
                    Ok(region) => {
                        change::operate(buffer, &cells, operator, region, &mut self.register)
                    }
                    Err(at) => return buffer.move_to(cells.offset(at)),
                }
                self.is_normal = operator != Operator::Change;
            }
            Verb::Insert(key) => {
                let to = cells.offset(match key {
                    'a' => (at + 1).min(cells.end(at)),
                    'I' => cells.indent(at),
                    'A' | 'o' => cells.end(at),
                    'O' => cells.start(at),
                    _ => at,
                });
                buffer.replace(to..to, if matches!(key, 'o' | 'O') { "\n" } else { "" });
                buffer.move_to(to + usize::from(key == 'o'));
                self.is_normal = false;
            }
            Verb::Replace(with) if change::replace(buffer, &cells, at, with, count) => {}
            Verb::SwapCase if change::swap_case(buffer, &cells, at, count) => {}
            Verb::Replace(_) | Verb::SwapCase => return,
            Verb::Join => match change::join(buffer, count) {
                1 if count <= 2 => return,
                joined => command.count = Some(joined),
            },
            Verb::Put { is_after } => change::put(buffer, &self.register, is_after, count),
            Verb::Undo => (0..count).for_each(|_| buffer.undo()),
            Verb::Redo => (0..count).for_each(|_| buffer.redo()),
            Verb::Repeat => return self.repeat(buffer, command.count, columns),
        }
        self.memory.column = None;
        if !self.is_normal {
            self.insertion = Some((command, buffer.cursor()));
        } else if is_change {
            self.last = Some((command, String::new()));
        }
    }

    fn follow(
        &mut self,
        buffer: &Buffer,
        cells: &Cells,
        motion: Motion,
        command: Command,
        columns: usize,
    ) -> Result<(usize, Kind), usize> {
        let at = cells.at_offset(buffer.cursor());
        let operator = match command.verb {
            Verb::Operate(operator, _) => Some(operator),
            _ => None,
        };
        let column = self.memory.column;
        let mut follow =
            |motion| motion::follow(cells, at, motion, command.count, operator, &mut self.memory);
        let Motion::Row(direction) = motion else {
            return follow(motion);
        };
        let reached = buffer.rows_away(columns, direction * command.count.unwrap_or(1) as isize);
        let to = match buffer.rows(columns).len() == buffer.text().split('\n').count() {
            true => match follow(Motion::Key(if direction > 0 { 'j' } else { 'k' })) {
                Ok((to, _)) => to,
                Err(_) => column.map_or(at, |column| cells.at_column(cells.start(at), column)),
            },
            false => reached.map_or(at, |offset| cells.at_offset(offset)),
        };
        let kind = match column {
            Some(usize::MAX) => Kind::Inclusive,
            _ => Kind::Exclusive,
        };
        reached.map(|_| (to, kind)).ok_or(to)
    }

    /// `.`
    fn repeat(&mut self, buffer: &mut Buffer, count: Option<usize>, columns: usize) {
        let Some((mut command, typed)) = self.last.clone() else {
            return;
        };
        command.count = count.or(command.count);
        let find = self.memory.find;
        self.run(buffer, command, columns);
        self.memory.find = find;
        if !self.is_normal {
            buffer.insert(&typed);
            self.escape(buffer);
        }
    }
}
