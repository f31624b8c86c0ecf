//! Shows what the session has said.

use std::time::Instant;

use cordon_editor::Vim;
use serde_json::{Value, json};

use super::dialog::Dialog;
use super::pager::Pager;
use super::{App, from_home, help, programs, status_line};
use crate::terminal::chat::Effect;
use crate::terminal::draw::call::Call;
use crate::terminal::draw::diff::Diff;
use crate::terminal::draw::entry::Entry;
use crate::terminal::json::{items, text};
use crate::terminal::keymap::{Action, Keymap};

/// A shorter turn needs no line that says how long it took, in milliseconds.
const LONG_TURN: u64 = 3000;
const BINDINGS_TO_START_WITH: &str = r#"{
  "bindings": [
    { "context": "Chat", "bindings": {} }
  ]
}
"#;

impl App<'_> {
    /// Brings all that follows from the session and the prompt up to date.
    pub(super) fn catch_up(&mut self) {
        self.take_effects();
        self.completion.follow(&self.prompt.buffer, &mut self.chat);
        self.working_since = self
            .is_working()
            .then(|| self.working_since.unwrap_or_else(Instant::now));

        let standing = self
            .dialog
            .as_ref()
            .and_then(Dialog::question)
            .map(|question| question.id.clone());
        if standing.is_some_and(|id| self.chat.questions.iter().all(|question| question.id != id)) {
            self.dialog = None;
            self.notice("that was answered elsewhere, timed out, or is no longer wanted");
        }
        let is_free =
            self.dialog.as_ref().and_then(Dialog::question).is_none() && !self.chat.is_view_only;
        if let Some(question) = self.chat.questions.front().filter(|_| is_free) {
            self.dialog = Some(Dialog::of_question(
                question.clone(),
                &self.chat.status.modes,
            ));
            self.close_pager();
            // The key that would stop it goes to the question now.
            self.dictation
                .iter_mut()
                .for_each(|dictation| dictation.stop());
        }
    }

    pub(super) fn take_effects(&mut self) {
        while let Some(effect) = self.chat.effects.pop_front() {
            self.show(effect);
        }
    }

    pub(super) fn notice(&mut self, text: &str) {
        self.conversation.add(Entry::Notice(text.to_owned()));
    }

    pub(super) fn fail(&mut self, error: &anyhow::Error) {
        self.conversation.add(Entry::Failure(format!("{error:#}")));
    }

    fn show(&mut self, effect: Effect) {
        let is_asking = self.dialog.as_ref().and_then(Dialog::question).is_some();
        let conversation = &mut self.conversation;
        match effect {
            Effect::Opened => {
                conversation.cwd = self.chat.status.cwd.clone();
                if self.options.workspace.is_none() {
                    self.greet(self.chat.status.workspace.clone().into());
                }
            }
            Effect::Line(line) => conversation.take(&line),
            Effect::Earlier(line) => conversation.take_earlier(&line),
            Effect::Prompt(text, _) => conversation.add(Entry::Prompt(text)),
            Effect::TurnEnded(result) => self.end_turn(&result),
            Effect::Refusal(mut refusal) => {
                refusal.target = from_home(refusal.target.as_ref(), self.options.home.as_deref());
                let key = Some(self.keymap.key_for(Action::Grant)).filter(|key| !key.is_empty());
                let key = (!self.chat.is_view_only).then(|| key.unwrap_or("/grant".to_owned()));
                conversation.add_refusal(refusal, key.unwrap_or_default());
            }
            Effect::Notice(text) => conversation.add(Entry::Notice(text)),
            Effect::Failure(text) => conversation.add(Entry::Failure(text)),
            Effect::Divider(text) => conversation.add(Entry::Divider(text)),
            Effect::Report(title, text) => conversation.add(Entry::Report(title.to_owned(), text)),
            Effect::Diff(_) | Effect::Menu(_) if is_asking => {
                self.notice("answer the question first")
            }
            Effect::Diff(diff) => self.open_pager(Some(Diff::parse(&diff))),
            Effect::Menu(menu) => self.dialog = Some(Dialog::of_menu(menu)),
            Effect::Draft(text) => {
                let texts = [text, self.prompt.expanded()];
                self.prompt.set(texts.join("\n").trim_end().to_owned());
            }
            Effect::Files(query, answer) => {
                self.completion.take_files(&query, &answer, &mut self.chat)
            }
            Effect::Shell(command, answer) => {
                let mut call = Call::new("", "!", &json!({"command": command}), "");
                call.finish(&answer["output"], answer["status"] != 0, &Value::Null);
                conversation.add(Entry::Call(call));
            }
            Effect::Help => conversation.add(Entry::Rows(help::rows(
                &self.keymap,
                &self.chat.commands,
                conversation.width,
            ))),
            Effect::SwitchVim => {
                self.vim = self.vim.is_none().then(Vim::default);
                self.notice(if self.vim.is_some() {
                    "vim's keys are on"
                } else {
                    "vim's keys are off"
                });
            }
            Effect::EditKeys => self.edit_keys().unwrap_or_else(|error| self.fail(&error)),
            Effect::Exit => self.is_over = true,
        }
    }

    fn end_turn(&mut self, result: &Value) {
        self.conversation.end_turn();
        for error in items(&result["errors"]) {
            self.conversation
                .add(Entry::Failure(text(error).to_owned()));
        }
        if let Some(time) = result["duration_ms"]
            .as_u64()
            .filter(|&time| time >= LONG_TURN)
        {
            let time = status_line::duration(time / 1000);
            self.conversation
                .add(Entry::Divider(format!("worked for {time}")));
        }
    }

    pub(super) fn open_pager(&mut self, diff: Option<Diff>) {
        self.close_pager();
        self.paint();
        self.painter.erase();
        self.pager = Some(Pager::open(diff));
        // The next key may scroll, for which it must know its size.
        self.paint();
    }

    fn edit_keys(&mut self) -> anyhow::Result<()> {
        let Some(path) = self.options.keybindings.clone() else {
            anyhow::bail!("there is no home folder to keep key bindings in");
        };
        if path.symlink_metadata().is_err() {
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            cordon_files::replace(&path, BINDINGS_TO_START_WITH.as_bytes())?;
        }
        self.with_editor(|supervisor| programs::edit_file(supervisor, &path))?;
        let (keymap, remarks) = Keymap::load(Some(&path));
        self.keymap = keymap;
        remarks
            .into_iter()
            .for_each(|remark| self.conversation.add(Entry::Failure(remark)));
        Ok(())
    }
}
