//! Puts the supervisor's and the model's questions to the person at the terminal.
//!
//! While one stands nothing else is drawn, and what was typed before it answers nothing.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use cordon_prompt::{Keyboard, READING_TIME, choices, describe, parse};
use cordon_protocol::agent::{Objection, Order};
use cordon_protocol::approval::{Answer, Question};
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Map, Value};

use crate::screen::{Screen, plain};
use crate::session::{Event, Session};

const WHO: &str = "cordon agent";
/// No text from the loop can be in reverse video.
const BANNER: &str = "\n\x1b[7m Cordon asks \x1b[0m";
/// How soon it is noticed that a question is no longer wanted.
const GLANCE: Duration = Duration::from_millis(50);

pub struct Terminal<'a> {
    pub session: &'a mut Session,
    pub screen: Screen,
    /// Events that came while a question stood, or while the user was typing.
    pub held: VecDeque<Event>,
}

impl<'a> Terminal<'a> {
    pub fn new(session: &'a mut Session) -> Self {
        Self {
            session,
            screen: Screen::default(),
            held: VecDeque::new(),
        }
    }

    pub fn ask_approval(&mut self, mut question: Question) -> anyhow::Result<()> {
        let id = question.id;
        let is_settled = |event: &Event| matches!(event, Event::Settled(settled) if *settled == id);
        if self.held.iter().any(is_settled) {
            return Ok(());
        }
        if let Some(call) = question
            .call
            .as_mut()
            .filter(|call| call.tool == "ExitPlanMode")
        {
            call.diff = call.input["plan"].as_str().map(str::to_owned);
        }
        let mut keyboard = Keyboard::default();
        keyboard.forget()?;
        self.screen
            .write(&format!("{BANNER}{}", describe(&question)));
        let shown = Instant::now();
        let (answer, words) = loop {
            let Some(typed) = self.read_line(&mut keyboard, is_settled)? else {
                break (Answer::No, None);
            };
            let (word, rest) = typed
                .trim()
                .split_once([' ', ',', ':'])
                .unwrap_or((&typed, ""));
            let is_meant = |answer: &Answer| {
                *answer <= question.longest && (*answer == Answer::No || rest.is_empty())
            };
            match parse(word)
                .filter(is_meant)
                .filter(|_| shown.elapsed() >= READING_TIME)
            {
                Some(answer) => {
                    break (
                        answer,
                        Some(rest.trim().to_owned()).filter(|words| !words.is_empty()),
                    );
                }
                None => self.screen.write(&choices(&question)),
            }
        };
        self.session
            .answer(&question, answer, words.map(Objection::Message), WHO);
        Ok(())
    }

    /// `input` is that of `AskUserQuestion`.
    pub fn ask_for_the_model(&mut self, input: &Value) -> anyhow::Result<()> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (mut answers, mut keyboard) = (Map::new(), Keyboard::default());
        for question in input["questions"].as_array().into_iter().flatten() {
            let options = question["options"]
                .as_array()
                .map_or(&[][..], Vec::as_slice);
            keyboard.forget()?;
            self.screen.write(&format!(
                "The model asks:\n  {}\n",
                plain(&text(&question["question"])).replace('\n', "\n  ")
            ));
            for (number, option) in (1..).zip(options) {
                self.screen.write(&format!(
                    "  {number}. {}  {}\n",
                    printable(text(&option["label"])),
                    printable(text(&option["description"]))
                ));
            }
            let how = if question["multiSelect"] == true {
                "Numbers"
            } else {
                "A number"
            };
            self.screen.write(&format!("{how}, or your own words: "));
            let Some(typed) = self.read_line(&mut keyboard, |_| false)? else {
                self.session.order(&Order::Answers(Err(
                    "they have left the question open".to_owned()
                )));
                return Ok(());
            };
            let label = |word: &str| {
                Some(text(
                    &options.get(word.parse::<usize>().ok()?.checked_sub(1)?)?["label"],
                ))
            };
            let labels: Option<Vec<_>> = typed
                .replace(',', " ")
                .split_whitespace()
                .map(label)
                .collect();
            answers.insert(
                text(&question["question"]),
                labels.map_or(typed, |labels| labels.join(", ")).into(),
            );
        }
        self.session.order(&Order::Answers(Ok(answers.into())));
        Ok(())
    }

    /// `None` after Ctrl-D, a signal, or an event that `ends` the question. Events are held for later.
    fn read_line(
        &mut self,
        keyboard: &mut Keyboard,
        ends: impl Fn(&Event) -> bool,
    ) -> anyhow::Result<Option<String>> {
        loop {
            while let Some(event) = self.session.next(Duration::ZERO)? {
                if let Event::Signal(_) = event {
                    // The turn must stop before it hears the no and goes on.
                    self.session.order(&Order::Interrupt);
                    self.held.push_front(event);
                    return Ok(None);
                } else if ends(&event) {
                    self.screen
                        .notice("that was answered elsewhere, timed out, or is no longer wanted");
                    return Ok(None);
                }
                self.held.push_back(event);
            }
            let (stdin, glance) = (io::stdin(), Timespec::try_from(GLANCE).ok());
            if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], glance.as_ref()) == Ok(1) {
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
