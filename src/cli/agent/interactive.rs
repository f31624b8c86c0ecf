//! `cordon agent` at a terminal.

use std::collections::VecDeque;
use std::process::ExitCode;
use std::time::Duration;

use cordon_policy::Layer;
use cordon_protocol::agent::{News, Order};
use cordon_settings::Status;
use cordon_supervisor::builtin::transcripts::{Choice, Transcript};
use cordon_text::printable;

use super::editor::{Editor, Keys};
use super::front::{Event, Events, Front, Start};
use super::screen::Screen;
use super::undo::Turns;

const HELP: &str = "\
/clear           start a new conversation
/compact [FOCUS] replace the conversation by a summary
/cost            show the tokens used and their price
/policy          show the rules in force
/undo            take back what the last turn changed in the workspace
/exit            leave, as Ctrl-D does
Ctrl-C stops a turn. After a \"no\" to a question you can say why: n use the other file
";

pub struct Chat<'a> {
    pub front: &'a mut Front,
    pub screen: Screen,
    /// Events that came while a question stood, or while the user was typing.
    pub held: VecDeque<Event>,
    editor: Editor,
    turns: Turns,
    /// The exit status, once the session is ending.
    ending: Option<u8>,
}

pub fn run(start: Start, prompt: Option<String>, keys: Keys) -> anyhow::Result<ExitCode> {
    let events = Events::begin()?;
    let context = &start.loaded.context;
    let history = context
        .workspace
        .store(&context.state_dir)
        .join("agent-history");
    let editor = Editor::start(keys, history, events.sender.clone())?;
    start.run(events, |front| {
        let mut chat = Chat {
            front,
            screen: Screen::default(),
            held: VecDeque::new(),
            editor,
            turns: Turns::default(),
            ending: None,
        };
        let root = printable(&chat.front.live.context().workspace.root);
        chat.screen.write(&format!(
            "Cordon's agent, confined in {root}. /help lists the commands.\n"
        ));
        prompt
            .iter()
            .try_for_each(|prompt| chat.take_line(prompt))?;
        let status = chat.converse();
        if let Some(id) = chat.front.transcript.resumable() {
            chat.screen
                .write(&format!("To go on: cordon agent --resume {id}\n"));
        }
        status
    })
}

impl Chat<'_> {
    fn converse(&mut self) -> anyhow::Result<u8> {
        loop {
            let is_idle =
                self.front.unfinished == 0 && (self.held.is_empty() || self.editor.is_reading);
            match self.ending {
                Some(status) if is_idle => return Ok(status),
                None if is_idle && !self.editor.is_reading => {
                    self.turns.note(&self.front.live);
                    self.screen.write("\n");
                    self.editor.read();
                }
                _ => {}
            }
            let held = (!self.editor.is_reading)
                .then(|| self.held.pop_front())
                .flatten();
            let Some(event) =
                held.map_or_else(|| self.front.next(Duration::MAX), |event| Ok(Some(event)))?
            else {
                continue;
            };
            match event {
                Event::Input(line) => {
                    self.editor.is_reading = false;
                    self.take_line(line.as_deref().unwrap_or("/exit"))?;
                }
                Event::Signal(libc::SIGINT) => self.front.order(&Order::Interrupt),
                Event::Signal(signal) => match self.ending {
                    Some(status) => return Ok(status),
                    None => self.end(128 + signal as u8, "other"),
                },
                event if self.editor.is_reading => {
                    if matches!(event, Event::Asked(_)) {
                        self.screen.write("\r\ncordon: a running command has a question: press Enter to see it\r\n");
                    }
                    self.held.push_back(event);
                }
                Event::Asked(question) => self.ask_approval(*question)?,
                Event::News(News::Questions(_, input)) => self.ask_for_the_model(&input)?,
                Event::News(News::Text(piece)) => self.screen.stream(&piece),
                Event::News(News::Line(line)) => self.screen.show(&line),
                Event::News(News::Notice(notice)) => self.screen.notice(&notice),
                _ => {}
            }
        }
    }

    fn take_line(&mut self, line: &str) -> anyhow::Result<()> {
        let (word, rest) = line
            .trim()
            .split_once(char::is_whitespace)
            .unwrap_or((line.trim(), ""));
        // A prompt may start with a path.
        let command = word
            .strip_prefix('/')
            .filter(|name| name.chars().all(char::is_alphabetic));
        match command.map(str::to_ascii_lowercase).as_deref() {
            None if word.is_empty() => {}
            None => self.front.order(&Order::Prompt(line.trim().into())),
            Some("help" | "") => self.screen.write(HELP),
            Some("exit" | "quit") => self.end(0, "prompt_input_exit"),
            Some("compact") => self.front.order(&Order::Compact(rest.to_owned())),
            Some("cost") => self.front.order(&Order::Cost),
            Some("policy") => self.show_policy(),
            Some("clear") => {
                self.front.order(&Order::End("clear".to_owned()));
                self.front.transcript =
                    Transcript::open(&self.front.live.context(), &Choice::New(None))?;
                self.front.open("clear");
                self.screen.notice("this is a new conversation");
            }
            Some("undo") => match self.turns.undo(&self.front.live) {
                Ok(note) => self.front.order(&Order::Note(note)),
                Err(error) => self.screen.notice(&format!("{error:#}")),
            },
            Some(_) => self
                .screen
                .notice(&format!("there is no command {word}: /help lists them")),
        }
        Ok(())
    }

    fn end(&mut self, status: u8, reason: &str) {
        self.ending = Some(status);
        self.front.order(&Order::Interrupt);
        self.front.order(&Order::End(reason.to_owned()));
    }

    fn show_policy(&mut self) {
        self.front.live.refresh();
        let context = self.front.live.context();
        let mut text = format!(
            "The permission mode is {}. Over the default policy:\n",
            context.policy.tools.mode.name()
        );
        for setting in context
            .settings
            .merged
            .all()
            .filter(|setting| setting.layer() != Layer::Default)
        {
            let status = match setting.status {
                Status::InForce => "",
                Status::Replaced => continue,
                Status::Untrusted => ", not trusted",
                Status::Locked(_) | Status::Ignored => ", not in force",
            };
            let rule = setting.rule();
            text += &format!(
                "  {}\n",
                printable(format!("{rule}  ({}{status})", rule.origin))
            );
        }
        self.screen.write(&format!(
            "{text}`cordon policy show` lists the defaults too.\n"
        ));
    }
}
