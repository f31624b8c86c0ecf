//! Sends each key to whatever has the focus, and carries out the actions that hold everywhere.

use std::time::Instant;

use anyhow::{Context as _, ensure};
use cordon_protocol::Channel;
use terminput::{KeyCode, KeyModifiers};

use super::dialog::Dialog;
use super::voice::Dictation;
use super::{App, programs};
use crate::terminal::device::keyboard::{Input, Key, LONGEST_PASTE};
use crate::terminal::device::tty;
use crate::terminal::keymap::{Action, Bound, Context};

impl App<'_> {
    pub(super) fn take_input(&mut self, input: Input) {
        match input {
            _ if self.is_over => {}
            Input::Background(colour) => self.painter.set_background(colour),
            Input::Key(key) => self.press(key),
            Input::Paste(None) => self.notice(&format!(
                "a paste may hold {} MiB: save it as a file, and name that with @",
                LONGEST_PASTE >> 20
            )),
            Input::Paste(Some(text)) => match self
                .dialog
                .as_mut()
                .map(|dialog| (&mut dialog.words, &mut dialog.guard))
            {
                Some((Some(words), _)) => words.paste(text),
                _ if self.chat.is_view_only => {}
                _ => {
                    self.prompt.paste(text);
                    self.note_typing();
                }
            },
        }
        self.catch_up();
    }

    pub(super) fn note_typing(&mut self) {
        self.typed = Some(Instant::now());
        if let Some(dialog) = self
            .dialog
            .as_mut()
            .filter(|dialog| dialog.question().is_some())
        {
            dialog.guard.note_key(true);
        }
    }

    fn contexts(&self) -> Vec<Context> {
        use Context::*;
        let mut contexts = match &self.dialog {
            _ if self.pager.is_some() => vec![Transcript],
            Some(dialog) if dialog.words.is_some() => vec![Select, Editor],
            Some(dialog) if dialog.question().is_some() => vec![Confirmation, Select, Editor],
            Some(_) => vec![Select, Editor],
            None if self.chat.is_view_only => Vec::new(),
            None if self.search.is_some() => vec![HistorySearch, Editor],
            None => {
                let task = self.conversation.runs_a_command().then_some(Task);
                let completion = self.completion.is_open().then_some(Autocomplete);
                task.into_iter()
                    .chain(completion)
                    .chain([Chat, Editor])
                    .collect()
            }
        };
        contexts.push(Global);
        contexts
    }

    fn press(&mut self, key: Key) {
        let bound = self.keymap.press(&self.contexts(), key);
        // Escape and a quick key after it arrive as one with Alt.
        let is_vims = self.vim.is_some() && matches!(bound, Some(Bound::Action(Action::Edit(_))));
        let is_letter = matches!(key.code, KeyCode::Char(_));
        if key.modifiers == KeyModifiers::ALT && is_letter && (bound.is_none() || is_vims) {
            self.press(Key::plain(KeyCode::Esc));
            return self.press(Key::plain(key.code));
        }
        let first_press = self.first_press.take().map(|(action, _)| action);
        match bound {
            Some(Bound::Action(Action::Suspend)) => {
                self.close_pager();
                self.painter.erase();
                let _ = self.tty.lend(|| cordon_sys::signal::send(0, libc::SIGTSTP));
                self.dialog.iter_mut().for_each(Dialog::show_anew);
            }
            Some(Bound::Action(action)) if self.pager.is_some() => self.page(action),
            _ if self.pager.is_some() => {}
            Some(Bound::Action(Action::Redraw)) => {
                self.painter.clear();
                self.conversation.settle_again(tty::size().1);
                self.dialog.iter_mut().for_each(Dialog::show_anew);
            }
            Some(Bound::Action(Action::ToggleTodos)) => self.shows_tasks = !self.shows_tasks,
            bound if self.dialog.is_some() => self.press_in_dialog(key, bound),
            Some(Bound::Action(Action::ToggleTranscript)) => self.open_pager(None),
            Some(Bound::Action(Action::Interrupt | Action::Exit)) if self.chat.is_view_only => {
                self.is_over = true
            }
            _ if self.chat.is_view_only => self.is_over = key.character() == Some('q'),
            bound if self.search.is_some() => self.press_in_search(key, bound),
            Some(Bound::Action(action)) => self.act(action, key, first_press == Some(action)),
            Some(Bound::Command(command)) => self.chat.submit(&command),
            Some(Bound::Nothing) => {}
            None => key
                .character()
                .into_iter()
                .for_each(|character| self.type_in(character)),
        }
    }

    fn page(&mut self, action: Action) {
        match (action, &mut self.pager) {
            (Action::Previous, Some(pager)) => pager.scroll_rows(-1),
            (Action::Next, Some(pager)) => pager.scroll_rows(1),
            (Action::Scroll(halves), Some(pager)) => pager.scroll_half_pages(halves),
            (Action::Cancel | Action::Interrupt | Action::ToggleTranscript, _) => {
                self.close_pager()
            }
            _ => {}
        }
    }

    /// Lends the terminal to an editor for the time of `work`.
    pub(super) fn with_editor<T>(
        &mut self,
        work: impl FnOnce(Option<&Channel>) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        ensure!(self.dictation.is_none(), "end the dictation first");
        self.painter.erase();
        self.tty.lend(|| work(self.supervisor.as_deref()))
    }

    pub(super) fn edit_outside(&mut self, text: &str) -> Option<String> {
        let folder = self
            .options
            .history
            .as_ref()
            .and_then(|history| history.parent());
        let folder = folder.map_or_else(std::env::temp_dir, Into::into);
        let edited = self.with_editor(|supervisor| programs::edit_text(supervisor, &folder, text));
        edited.inspect_err(|error| self.fail(error)).ok()
    }

    pub(super) fn dictate(&mut self) {
        if let Some(dictation) = &mut self.dictation {
            return dictation.press();
        }
        let supervisor = self
            .supervisor
            .as_ref()
            .context("dictation needs a session on this machine");
        match supervisor.and_then(|supervisor| Dictation::start(supervisor, self.link.feed())) {
            Ok(dictation) => self.dictation = Some(dictation),
            Err(error) => self.fail(&error),
        }
    }

    pub(super) fn take_dictation(&mut self, text: Result<String, String>) {
        self.dictation = None;
        match text {
            Ok(text) => {
                let buffer = &mut self.prompt.buffer;
                let follows_a_word =
                    buffer.text()[..buffer.cursor()].ends_with(|c: char| !c.is_whitespace());
                buffer.checkpoint();
                buffer.insert(&format!("{}{text}", if follows_a_word { " " } else { "" }));
            }
            Err(why) => self.fail(&anyhow::Error::msg(why)),
        }
    }
}
