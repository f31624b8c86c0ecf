//! Questions and menus as lines.
//!
//! While one stands nothing else is drawn, and what was typed before it answers nothing.

use std::time::Instant;

use cordon_prompt::{Keyboard, READING_TIME, choices, describe, parse};
use cordon_protocol::approval::{self, Answer};
use cordon_text::printable;
use serde_json::{Map, Value};

use super::Plain;
use crate::terminal::chat::Question;
use crate::terminal::chat::menus::Menu;
use crate::terminal::json::{items, text};

/// No text from the loop can be in reverse video.
const BANNER: &str = "\n\x1b[7m Cordon asks \x1b[0m";

impl Plain<'_> {
    pub(super) fn ask(&mut self, question: Question) -> anyhow::Result<()> {
        let response = match &question.approval {
            Some(approval) => self.ask_approval(&question, (**approval).clone())?,
            None => self.ask_for_the_model(&question)?,
        };
        match self.is_open(&question.id) {
            true => self.chat.answer(
                &question.id,
                response.unwrap_or_else(|| question.deny(None, false)),
            ),
            false => self
                .screen
                .notice("that was answered elsewhere, timed out, or is no longer wanted"),
        }
        Ok(())
    }

    fn is_open(&self, id: &str) -> bool {
        self.chat.questions.iter().any(|question| question.id == id)
    }

    fn ask_approval(
        &mut self,
        question: &Question,
        mut approval: approval::Question,
    ) -> anyhow::Result<Option<Value>> {
        if let Some((call, plan)) = approval.call.as_mut().zip(question.plan()) {
            call.diff = Some(plan.to_owned());
        }
        let mut keyboard = Keyboard::default();
        keyboard.forget()?;
        self.screen
            .write(&format!("{BANNER}{}", describe(&approval)));
        let shown = Instant::now();
        while let Some(typed) = self.read_line(&mut keyboard, Some(&question.id))? {
            let (word, rest) = typed
                .trim()
                .split_once([' ', ',', ':'])
                .unwrap_or((&typed, ""));
            match parse(word).filter(|_| shown.elapsed() >= READING_TIME) {
                Some(Answer::No) => return Ok(Some(question.deny(Some(rest), false))),
                Some(answer) if answer <= approval.longest && rest.is_empty() => {
                    return Ok(Some(question.allow(answer)));
                }
                _ => self.screen.write(&choices(&approval)),
            }
        }
        Ok(None)
    }

    fn ask_for_the_model(&mut self, asked: &Question) -> anyhow::Result<Option<Value>> {
        let (mut answers, mut keyboard) = (Map::new(), Keyboard::default());
        for question in items(&asked.input["questions"]) {
            let options = items(&question["options"]);
            keyboard.forget()?;
            self.screen.write("The model asks:\n");
            self.screen.quote("", text(&question["question"]));
            for (number, option) in (1..).zip(options) {
                self.option(number, text(&option["label"]), text(&option["description"]));
                self.screen.quote("   | ", text(&option["preview"]));
            }
            let how = if question["multiSelect"] == true {
                "Numbers"
            } else {
                "A number"
            };
            self.screen.write(&format!("{how}, or your own words: "));
            let Some(typed) = self.read_line(&mut keyboard, Some(&asked.id))? else {
                return Ok(None);
            };
            let label = |word| Some(text(&numbered(options, word)?["label"]));
            let words = typed.split([',', ' ']).filter(|word| !word.is_empty());
            let labels: Option<Vec<_>> = words.map(label).collect();
            let answer = labels.map(|labels| labels.join(", ")).unwrap_or(typed);
            answers.insert(text(&question["question"]).to_owned(), answer.into());
        }
        Ok(Some(asked.answered(answers)))
    }

    pub(super) fn choose(&mut self, menu: Menu) -> anyhow::Result<()> {
        let mut keyboard = Keyboard::default();
        keyboard.forget()?;
        if menu.is_grant {
            self.screen.write(&format!("{BANNER}\n"));
        }
        self.screen.write(&format!(
            "  {} {}\n",
            printable(&menu.title),
            printable(&menu.about)
        ));
        for (number, item) in (1..).zip(&menu.items) {
            self.option(number, &item.label, &item.detail);
        }
        self.screen.write("A number, or nothing: ");
        let typed = self.read_line(&mut keyboard, None)?.unwrap_or_default();
        if let Some(item) = numbered(&menu.items, typed.trim()) {
            self.chat.choose(item.choice.clone());
        }
        Ok(())
    }

    fn option(&mut self, number: usize, label: &str, detail: &str) {
        self.screen.write(&format!(
            "  {number}. {}  {}\n",
            printable(label),
            printable(detail)
        ));
    }

    /// `None` after Ctrl-D or a signal, or once the `question` with this id is withdrawn.
    fn read_line(
        &mut self,
        keyboard: &mut Keyboard,
        question: Option<&str>,
    ) -> anyhow::Result<Option<String>> {
        loop {
            while let Some(message) = self.link.next() {
                if self.take(message)
                    || self.is_over
                    || question.is_some_and(|id| !self.is_open(id))
                {
                    return Ok(None);
                }
            }
            if self.link.wait(None, true) {
                match keyboard.read()? {
                    None => return Ok(None),
                    Some(None) => {}
                    Some(line) => {
                        self.screen.note_enter();
                        return Ok(line);
                    }
                }
            }
        }
    }
}

fn numbered<'a, T>(options: &'a [T], word: &str) -> Option<&'a T> {
    options.get(word.parse::<usize>().ok()?.checked_sub(1)?)
}
