//! What keys do in the prompt, and in a search of its history.

use serde_json::json;

use super::{App, Search};
use crate::terminal::device::keyboard::Key;
use crate::terminal::keymap::{Action, Bound, Edit};

/// A longer prompt is left out of the history, in bytes.
const LONGEST_REMEMBERED: usize = 64 << 10;

impl App<'_> {
    /// The columns in which the prompt's text wraps.
    pub(super) fn prompt_width(&self) -> usize {
        self.conversation.width - 3
    }

    fn is_in_normal_mode(&self) -> bool {
        self.vim.as_ref().is_some_and(|vim| vim.is_normal())
    }

    pub(super) fn type_in(&mut self, character: char) {
        self.note_typing();
        let width = self.prompt_width();
        match self.vim.as_mut().filter(|vim| vim.is_normal()) {
            Some(vim) => {
                let buffer = &mut self.prompt.buffer;
                let is_at_edge = match character {
                    'k' => buffer.line_start() == 0,
                    'j' => buffer.line_end() == buffer.text().len(),
                    _ => false,
                };
                match is_at_edge && vim.pending().is_empty() {
                    true => self.recall(character == 'k'),
                    false => vim.press(buffer, character, width),
                }
            }
            None if character == '?' && self.prompt.is_empty() && self.dialog.is_none() => {
                self.chat.submit("/help")
            }
            None => self.prompt.type_in(character, self.vim.is_none()),
        }
    }

    /// `is_again` if the key before this one had the same action.
    pub(super) fn act(&mut self, action: Action, key: Key, is_again: bool) {
        let is_completing = self.completion.is_open();
        match action {
            Action::Cancel | Action::Interrupt
                if self
                    .dictation
                    .as_ref()
                    .is_some_and(|dictation| dictation.is_recording) =>
            {
                self.dictation = None;
            }
            Action::Cancel => self.cancel(is_again),
            Action::Interrupt if self.is_working() && !is_again => {
                self.chat.interrupt();
                self.first_press = Some((action, "again to clear the prompt or leave"));
            }
            Action::Interrupt if self.prompt.is_empty() && is_again => self.is_over = true,
            Action::Interrupt => {
                self.prompt.buffer.set("");
                self.first_press = Some((action, "again to leave"));
            }
            Action::Exit if self.prompt.is_empty() => self.is_over = true,
            Action::Exit => self.prompt.edit(Edit::DeleteRight),
            Action::ClearInput => self.prompt.buffer.set(""),
            Action::Accept => self.completion.accept(&mut self.prompt.buffer),
            Action::Submit => self.submit(),
            Action::Newline => self.prompt.buffer.insert("\n"),
            Action::Previous if is_completing => self.completion.step(-1),
            Action::Next if is_completing => self.completion.step(1),
            Action::Previous | Action::Next => {
                let is_up = action == Action::Previous;
                match self
                    .prompt
                    .buffer
                    .rows_away(self.prompt_width(), if is_up { -1 } else { 1 })
                {
                    Some(position) => self.prompt.buffer.move_to(position),
                    None => self.recall(is_up),
                }
            }
            Action::SearchHistory if self.is_in_normal_mode() => self.type_in('\x12'),
            Action::SearchHistory => self.search = Some(Search::default()),
            Action::CycleMode => self.chat.cycle_mode(),
            Action::ModelPicker => self.chat.submit("/model"),
            Action::Grant => self.chat.submit("/grant"),
            Action::Background => self.chat.request(json!({"subtype": "cordon_background"})),
            Action::ExternalEditor => {
                let edited = self.edit_outside(&self.prompt.expanded());
                edited.into_iter().for_each(|text| self.prompt.set(text));
            }
            Action::Stash => {
                let stashed = self.stash.take();
                self.stash = Some(self.prompt.take()).filter(|text| !text.is_empty());
                self.prompt.set(stashed.unwrap_or_default());
            }
            // A key that types, such as Space, dictates only into an empty prompt.
            Action::Dictate => match key.character().filter(|_| !self.prompt.is_empty()) {
                Some(character) => self.type_in(character),
                None => self.dictate(),
            },
            Action::Edit(edit) => {
                self.note_typing();
                self.prompt.edit(edit);
            }
            _ => {}
        }
    }

    fn cancel(&mut self, is_again: bool) {
        let is_completing = self.completion.is_open();
        self.completion.dismiss();
        match &mut self.vim {
            Some(vim) if !vim.is_normal() || !vim.pending().is_empty() => {
                vim.escape(&mut self.prompt.buffer)
            }
            _ if is_completing => {}
            _ if self.chat.is_busy || self.chat.shells().next().is_some() => self.chat.interrupt(),
            Some(_) => {}
            None if !is_again => {
                let hint = if self.prompt.is_empty() {
                    "again to rewind"
                } else {
                    "again to clear the prompt"
                };
                self.first_press = Some((Action::Cancel, hint));
            }
            None if self.prompt.is_empty() => self.chat.submit("/rewind"),
            None => self.prompt.buffer.set(""),
        }
    }

    fn submit(&mut self) {
        if let Some(dictation) = &mut self.dictation {
            return dictation.stop();
        }
        let buffer = &mut self.prompt.buffer;
        if self.completion.is_open() && !self.completion.is_complete() {
            self.completion.accept(buffer);
            if !self.completion.is_command() {
                return;
            }
        } else if buffer.text()[..buffer.cursor()].ends_with('\\') {
            buffer.replace(buffer.cursor() - 1..buffer.cursor(), "\n");
            return;
        }
        // What a paste's label hides is never a command.
        let may_be_command = buffer.text().trim_start().starts_with(['/', '!']);
        let text = self.prompt.take();
        if text.trim().is_empty() {
            return;
        }
        match may_be_command {
            true => self.chat.submit(&text),
            false => self.chat.queue_prompt(text.trim()),
        }
        if text.len() <= LONGEST_REMEMBERED {
            self.history.add(text.trim_end());
        }
        self.vim.iter_mut().for_each(|vim| vim.restart());
        self.stash
            .take()
            .into_iter()
            .for_each(|text| self.prompt.set(text));
        self.typed = None;
    }

    fn recall(&mut self, is_older: bool) {
        if is_older && !self.chat.queued.is_empty() {
            return self.chat.take_back();
        }
        let entry = match is_older {
            true => self.history.older(&self.prompt.expanded()),
            false => self.history.newer(),
        };
        entry.into_iter().for_each(|entry| self.fill(entry));
    }

    /// What comes from the history is complete, so the arrows stay with the history.
    fn fill(&mut self, entry: String) {
        self.prompt.set(entry);
        self.completion.follow(&self.prompt.buffer, &mut self.chat);
        self.completion.dismiss();
    }

    pub(super) fn press_in_search(&mut self, key: Key, bound: Option<Bound>) {
        let Some(mut search) = self.search.take() else {
            return;
        };
        self.note_typing();
        let mut skipped = 0;
        match (bound, key.character()) {
            (None, Some(character)) => search.query.push(character),
            (Some(Bound::Action(Action::Edit(Edit::DeleteLeft))), _) => _ = search.query.pop(),
            (Some(Bound::Action(Action::SearchHistory)), _) => {
                skipped = search.skipped + usize::from(search.found.is_some())
            }
            (Some(Bound::Action(Action::Cancel | Action::Interrupt)), _) => return,
            (bound, _) => {
                if let Some(found) = search.found {
                    self.fill(found);
                    if bound == Some(Bound::Action(Action::Submit)) {
                        self.submit();
                    }
                }
                return;
            }
        }
        let found = self.history.find(&search.query, skipped);
        if found.is_some() || skipped == 0 {
            (search.found, search.skipped) = (found, skipped);
        }
        self.search = Some(search);
    }
}
