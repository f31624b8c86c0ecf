//! `cordon agent` at a terminal.

use std::path::Path;
use std::time::Duration;

use cordon_protocol::agent::{News, Order};
use cordon_protocol::frontend::Request;
use cordon_text::printable;

use crate::editor::Editor;
use crate::questions::Terminal;
use crate::session::{Event, Session};

const HELP: &str = "\
/clear           start a new conversation
/compact [FOCUS] replace the conversation by a summary
/cost            show the tokens used and their price
/policy          show the rules in force
/undo            take back what the last turn changed in the workspace
/exit            leave, as Ctrl-D does
Ctrl-C stops a turn. After a \"no\" to a question you can say why: n use the other file
";

struct Chat<'a> {
    terminal: Terminal<'a>,
    editor: Editor,
    /// The exit status, once the session is ending.
    ending: Option<u8>,
}

/// Gives the exit status.
pub fn run(
    session: &mut Session,
    editor: Editor,
    workspace: &Path,
    prompt: Option<String>,
) -> anyhow::Result<u8> {
    let mut chat = Chat {
        terminal: Terminal::new(session),
        editor,
        ending: None,
    };
    chat.terminal.screen.write(&format!(
        "Cordon's agent, confined in {}. /help lists the commands.\n",
        printable(workspace)
    ));
    prompt
        .iter()
        .try_for_each(|prompt| chat.take_line(prompt))?;
    let status = chat.converse();
    let id = chat.terminal.session.request(&Request::ResumableId);
    if let Some(id) = id.ok().filter(|id| !id.is_empty()) {
        chat.terminal
            .screen
            .write(&format!("To go on: cordon agent --resume {id}\n"));
    }
    status
}

impl Chat<'_> {
    fn converse(&mut self) -> anyhow::Result<u8> {
        loop {
            let is_idle = self.terminal.session.unfinished == 0
                && (self.terminal.held.is_empty() || self.editor.is_reading);
            match self.ending {
                Some(status) if is_idle => return Ok(status),
                None if is_idle && !self.editor.is_reading => {
                    self.terminal.session.request(&Request::EndTurn)?;
                    self.terminal.screen.write("\n");
                    self.editor.read();
                }
                _ => {}
            }
            let held = (!self.editor.is_reading)
                .then(|| self.terminal.held.pop_front())
                .flatten();
            let Some(event) = held.map_or_else(
                || self.terminal.session.next(Duration::MAX),
                |event| Ok(Some(event)),
            )?
            else {
                continue;
            };
            match event {
                Event::Input(line) => {
                    self.editor.is_reading = false;
                    self.take_line(line.as_deref().unwrap_or("/exit"))?;
                }
                Event::Signal(libc::SIGINT) => self.terminal.session.order(&Order::Interrupt),
                Event::Signal(signal) => match self.ending {
                    Some(status) => return Ok(status),
                    None => self.end(128 + signal as u8, "other"),
                },
                event if self.editor.is_reading => {
                    if matches!(event, Event::Asked(_)) {
                        self.terminal.screen.write("\r\ncordon: a running command has a question: press Enter to see it\r\n");
                    }
                    self.terminal.held.push_back(event);
                }
                Event::Asked(question) => self.terminal.ask_approval(*question)?,
                Event::News(News::Questions(_, input)) => {
                    self.terminal.ask_for_the_model(&input)?
                }
                Event::News(News::Text(piece)) => self.terminal.screen.stream(&piece),
                Event::News(News::Line(line)) => self.terminal.screen.show(&line),
                Event::News(News::Notice(notice)) => self.terminal.screen.notice(&notice),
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
            None => self
                .terminal
                .session
                .order(&Order::Prompt(line.trim().into())),
            Some("help" | "") => self.terminal.screen.write(HELP),
            Some("exit" | "quit") => self.end(0, "prompt_input_exit"),
            Some("compact") => self
                .terminal
                .session
                .order(&Order::Compact(rest.to_owned())),
            Some("cost") => self.terminal.session.order(&Order::Cost),
            Some("policy") => {
                let policy = self.terminal.session.request(&Request::Policy)?;
                self.terminal.screen.write(&policy);
            }
            Some("clear") => {
                self.terminal.session.start_new_conversation()?;
                self.terminal.screen.notice("this is a new conversation");
            }
            Some("undo") => match self.terminal.session.request(&Request::Undo) {
                Ok(note) => self.terminal.session.order(&Order::Note(note)),
                Err(error) => self.terminal.screen.notice(&format!("{error:#}")),
            },
            Some(_) => self
                .terminal
                .screen
                .notice(&format!("there is no command {word}: /help lists them")),
        }
        Ok(())
    }

    fn end(&mut self, status: u8, reason: &str) {
        self.ending = Some(status);
        self.terminal.session.order(&Order::Interrupt);
        self.terminal.session.order(&Order::End(reason.to_owned()));
    }
}
