//! A question or a menu, which takes the editor's place until it is answered.

use std::time::{Duration, Instant};

use cordon_prompt::READING_TIME;
use cordon_protocol::approval::Answer;
use serde_json::{Map, Value};

use super::field::Field;
use super::picker::{Pick, Picker};
use crate::terminal::chat::menus::Menu;
use crate::terminal::chat::{Chat, Question};
use crate::terminal::draw::text::Row;
use crate::terminal::json::{items, text};

/// How long somebody who was typing must rest before a key counts as an answer.
const TYPING_PAUSE: Duration = Duration::from_millis(1000);

pub struct Dialog {
    pub topic: Topic,
    pub picker: Picker,
    /// While the user types an answer of their own.
    pub words: Option<Field>,
    pub guard: Guard,
    /// What is asked about, as it was drawn for this width.
    pub body: Option<(usize, Vec<Row>)>,
    /// The body was too long for the screen, and has gone to the scrollback.
    pub is_spilled: bool,
}

pub enum Topic {
    Menu(Menu),
    Approval(Question, Vec<Reply>),
    /// The model's questions: which of them stands, and the answers so far.
    Survey(Question, usize, Map<String, Value>),
}

#[derive(Clone, Copy)]
pub enum Reply {
    Allow(Answer),
    AllowAndAcceptEdits,
    Deny,
    DenyWithWords,
}

/// Keeps keys that were meant for something else from answering a question.
#[derive(Clone, Copy, PartialEq)]
pub enum Guard {
    Unseen,
    Until(Instant),
    Down,
}

impl Guard {
    /// The question is on the screen. The user last typed at `typed`.
    pub fn note_shown(&mut self, typed: Option<Instant>) {
        if *self == Self::Unseen {
            let read = Instant::now() + READING_TIME;
            *self = Self::Until(typed.map_or(read, |typed| read.max(typed + TYPING_PAUSE)));
        }
    }

    /// A key has come that was not meant for the question.
    pub fn note_key(&mut self, is_text: bool) {
        let until = Instant::now() + if is_text { TYPING_PAUSE } else { READING_TIME };
        *self = match *self {
            Self::Unseen => Self::Unseen,
            Self::Until(old) => Self::Until(old.max(until)),
            Self::Down => Self::Until(until),
        };
    }
}

impl Dialog {
    fn new(topic: Topic, picker: Picker, guard: Guard) -> Self {
        Self {
            topic,
            picker,
            words: None,
            guard,
            body: None,
            is_spilled: false,
        }
    }

    pub fn of_menu(menu: Menu) -> Self {
        let picks = menu.items.iter().map(|item| Pick {
            label: item.label.clone(),
            detail: item.detail.clone(),
            preview: item.preview.clone(),
        });
        let picker = Picker::new(picks.collect(), menu.selected);
        let guard = if menu.is_grant {
            Guard::Unseen
        } else {
            Guard::Down
        };
        Self::new(Topic::Menu(menu), picker, guard)
    }

    pub fn of_question(question: Question, modes: &[String]) -> Self {
        let Some(approval) = &question.approval else {
            return Self::of_survey(question, 0, Map::new(), Guard::Unseen);
        };
        let mut replies = vec![("Yes", Reply::Allow(Answer::Once))];
        if question.plan().is_some() {
            let may_accept = modes.iter().any(|mode| mode == "acceptEdits");
            replies.extend(
                may_accept.then_some(("Yes, and accept its edits", Reply::AllowAndAcceptEdits)),
            );
        } else {
            let lasting = [
                ("Yes, for this session", Answer::Session),
                ("Yes, always in this workspace", Answer::Always),
            ];
            let offered = lasting
                .into_iter()
                .filter(|(_, answer)| *answer <= approval.longest);
            replies.extend(offered.map(|(label, answer)| (label, Reply::Allow(answer))));
        }
        replies.push(("No", Reply::Deny));
        replies.extend(
            question
                .call()
                .map(|_| ("No, and say what to do instead", Reply::DenyWithWords)),
        );
        let (picks, replies) = replies
            .into_iter()
            .map(|(label, reply)| (Pick::new(label), reply))
            .unzip();
        Self::new(
            Topic::Approval(question, replies),
            Picker::new(picks, 0),
            Guard::Unseen,
        )
    }

    fn of_survey(
        question: Question,
        index: usize,
        answers: Map<String, Value>,
        guard: Guard,
    ) -> Self {
        let asked = &question.input["questions"][index];
        let picks = items(&asked["options"]).iter().map(|option| Pick {
            label: text(&option["label"]).to_owned(),
            detail: text(&option["description"]).to_owned(),
            preview: text(&option["preview"]).to_owned(),
        });
        let mut picker = Picker::new(picks.chain([Pick::new("Something else")]).collect(), 0);
        picker.checked = (asked["multiSelect"] == true).then(Default::default);
        Self::new(Topic::Survey(question, index, answers), picker, guard)
    }

    pub fn question(&self) -> Option<&Question> {
        match &self.topic {
            Topic::Menu(_) => None,
            Topic::Approval(question, _) | Topic::Survey(question, ..) => Some(question),
        }
    }

    /// Whether its answer gives or refuses a right.
    pub fn is_cordons(&self) -> bool {
        match &self.topic {
            Topic::Menu(menu) => menu.is_grant,
            Topic::Approval(..) => true,
            Topic::Survey(..) => false,
        }
    }

    /// The screen has been cleared, or has been somebody else's.
    pub fn show_anew(&mut self) {
        self.is_spilled = false;
        if self.is_cordons() {
            self.guard = Guard::Unseen;
        }
    }

    /// Takes the selected option. Gives what stands afterwards.
    pub fn accept(mut self, chat: &mut Chat) -> Option<Self> {
        let Some(index) = self.picker.selected() else {
            return Some(self);
        };
        let wants_words = match &self.topic {
            Topic::Menu(_) => false,
            Topic::Approval(_, replies) => matches!(replies[index], Reply::DenyWithWords),
            Topic::Survey(..) => index + 1 == self.picker.len(),
        };
        if wants_words && self.words.as_ref().is_none_or(Field::is_empty) {
            self.words.get_or_insert_default();
            return Some(self);
        }
        let words = self.words.map(|mut words| words.take());
        match self.topic {
            Topic::Menu(mut menu) => chat.choose(menu.items.swap_remove(index).choice),
            Topic::Approval(question, replies) => {
                let response = match replies[index] {
                    Reply::Allow(answer) => question.allow(answer),
                    Reply::AllowAndAcceptEdits => {
                        chat.set_mode_after(&question, "acceptEdits");
                        question.allow(Answer::Once)
                    }
                    Reply::Deny | Reply::DenyWithWords => question.deny(words.as_deref(), false),
                };
                chat.answer(&question.id, response);
            }
            Topic::Survey(question, number, mut answers) => {
                let checked = self
                    .picker
                    .checked
                    .clone()
                    .filter(|checked| !checked.is_empty());
                let chosen = checked
                    .unwrap_or([index].into())
                    .into_iter()
                    .filter(|index| index + 1 < self.picker.len());
                let labels: Vec<_> = chosen
                    .map(|index| self.picker.label(index))
                    .chain(words.as_deref())
                    .collect();
                let asked = items(&question.input["questions"]);
                answers.insert(
                    text(&question.input["questions"][number]["question"]).to_owned(),
                    labels.join(", ").into(),
                );
                if number + 1 < asked.len() {
                    return Some(Self::of_survey(question, number + 1, answers, Guard::Down));
                }
                chat.answer(&question.id, question.answered(answers));
            }
        }
        None
    }

    /// To leave a question is to say no, and to stop the turn.
    pub fn cancel(self, chat: &mut Chat) {
        if let Some(question) = self.question() {
            chat.answer(&question.id, question.deny(None, true));
        }
    }
}
