//! What keys do in a question or a menu.
//!
//! A question takes no answer until it has been on the screen for a while in which no key came.
//! Text that is typed at it goes on into the prompt, and starts that wait again.

use super::App;
use super::dialog::{Dialog, Guard};
use crate::terminal::device::keyboard::Key;
use crate::terminal::keymap::{Action, Bound, Edit};

impl App<'_> {
    pub(super) fn press_in_dialog(&mut self, key: Key, bound: Option<Bound>) {
        let Some(mut dialog) = self.dialog.take() else {
            return;
        };
        let action = match bound {
            Some(Bound::Action(action)) => Some(action),
            _ => None,
        };
        if action == Some(Action::Interrupt) {
            return dialog.cancel(&mut self.chat);
        }
        let (picker, is_listening) = (&mut dialog.picker, dialog.guard == Guard::Down);
        let is_own_words = picker.selected() == Some(picker.len() - 1);
        match (action, key.character(), &mut dialog.words) {
            (Some(Action::Submit), _, Some(_)) => return self.accept(dialog),
            (Some(Action::Cancel), _, words @ Some(_)) => *words = None,
            (Some(Action::Edit(edit)), _, Some(words)) => words.edit(edit),
            (_, Some(character), Some(words)) => words.type_in(character, true),
            (_, _, Some(_)) => {}

            (Some(Action::Previous | Action::Next), None, _) if !is_listening => {}
            (Some(Action::Previous), ..) if is_listening => picker.step(-1),
            (Some(Action::Next), ..) if is_listening => picker.step(1),
            (Some(Action::Submit | Action::Accept), ..) if is_listening => {
                return self.accept(dialog);
            }
            (Some(Action::Cancel), ..) if is_listening => return dialog.cancel(&mut self.chat),
            (Some(Action::Toggle), ..)
                if is_listening && picker.checked.is_some() && !is_own_words =>
            {
                picker.toggle()
            }
            (Some(Action::ExternalEditor), ..) if is_listening => return self.edit_plan(dialog),
            (Some(Action::Edit(Edit::DeleteLeft)), ..) if picker.is_searchable() => {
                picker.change_search(|search| _ = search.pop())
            }
            (_, Some(character), _) if picker.is_searchable() => {
                picker.change_search(|search| search.push(character))
            }
            (_, Some(character), _) => {
                if !(is_listening && picker.select_number(character)) {
                    self.dialog = Some(dialog);
                    return self.type_past_dialog(character);
                } else if picker.checked.is_none() || picker.selected() == Some(picker.len() - 1) {
                    return self.accept(dialog);
                }
                picker.toggle();
            }
            (Some(Action::Edit(edit)), ..) if !is_listening => {
                self.prompt.edit(edit);
                dialog.guard.note_key(true);
            }
            _ if !is_listening => dialog.guard.note_key(false),
            _ => {}
        }
        self.dialog = Some(dialog);
    }

    fn type_past_dialog(&mut self, character: char) {
        match self.dialog.as_mut() {
            Some(dialog) if dialog.question().is_some() => self.type_in(character),
            Some(dialog) if dialog.is_cordons() => dialog.guard.note_key(false),
            _ => {}
        }
    }

    fn accept(&mut self, dialog: Dialog) {
        self.dialog = dialog.accept(&mut self.chat);
    }

    /// The edited plan is asked about anew.
    fn edit_plan(&mut self, dialog: Dialog) {
        let question = dialog.question().cloned();
        let plan = question.as_ref().and_then(|question| question.plan());
        let edited = plan.and_then(|plan| self.edit_outside(plan));
        self.dialog = Some(match question.zip(edited) {
            Some((mut question, plan)) => {
                question.input["plan"] = plan.into();
                Dialog::of_question(question, &self.chat.status.modes)
            }
            None => dialog,
        });
    }
}
