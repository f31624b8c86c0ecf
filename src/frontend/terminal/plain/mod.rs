//! The terminal as plain lines, for `NO_COLOR`, a dumb terminal and a screen reader. Nothing is
//! drawn twice, and the prompt comes only between turns.

mod editor;
mod questions;
mod screen;

use cordon_text::printable;
use editor::Editor;
use screen::Screen;

use super::Options;
use super::chat::{Chat, Effect};
use super::json::{items, text, text_of};
use super::link::{Link, Message};

const KEYS: &str = "\
!COMMAND runs a command in the sandbox, and @PATH attaches a file.
Ctrl-C stops a turn. After a \"no\" to a question you can say why: n use the other file
";

struct Plain<'a> {
    link: Link,
    chat: Chat<'a>,
    screen: Screen,
    is_over: bool,
}

pub fn run(link: Link, chat: Chat, options: Options) -> anyhow::Result<()> {
    let mut editor = match chat.is_view_only {
        true => None,
        false => Some(Editor::start(
            options.has_vi_keys,
            options.history,
            link.feed(),
        )?),
    };
    let mut plain = Plain {
        link,
        chat,
        screen: Screen::default(),
        is_over: false,
    };
    let mut draft = String::new();
    while !plain.is_over {
        if let Some(effect) = plain.chat.effects.pop_front() {
            plain.show(effect, &mut draft)?;
        } else if let Some(message) = plain.link.next() {
            plain.take(message);
        } else if let Some(question) = plain.chat.questions.front().filter(|_| editor.is_some()) {
            plain.ask(question.clone())?;
        } else if let Some(editor) = editor.as_mut().filter(|_| plain.chat.is_idle()) {
            plain.read(editor, std::mem::take(&mut draft));
        } else {
            plain.link.wait(None, false);
        }
    }
    drop(editor);
    plain.screen.write("");
    Ok(())
}

impl Plain<'_> {
    /// Says whether it was an interruption.
    fn take(&mut self, message: Message) -> bool {
        match message {
            Message::Line(line) => self.chat.receive(line),
            Message::Notice(text) => self.chat.notice(&text),
            Message::Signal(libc::SIGINT) if !self.chat.is_view_only => {
                self.chat.interrupt();
                return true;
            }
            Message::End(why) => {
                why.iter().for_each(|why| self.screen.notice(why));
                self.is_over = true;
            }
            Message::Signal(_) => self.is_over = true,
            Message::Typed(_) | Message::Dictated(_) => {}
        }
        false
    }

    /// What comes meanwhile is shown after the line.
    fn read(&mut self, editor: &mut Editor, draft: String) {
        self.screen.write("\n");
        editor.read(draft);
        let mut has_told = false;
        while !self.is_over {
            match self.link.next() {
                Some(Message::Typed(line)) => {
                    editor.is_reading = false;
                    return self.chat.submit(line.as_deref().unwrap_or("/exit"));
                }
                Some(message) => drop(self.take(message)),
                None => drop(self.link.wait(None, false)),
            }
            if !self.chat.questions.is_empty() && !std::mem::replace(&mut has_told, true) {
                self.screen.write(
                    "\r\ncordon: a running command has a question: press Enter to see it\r\n",
                );
            }
        }
    }

    fn show(&mut self, effect: Effect, draft: &mut String) -> anyhow::Result<()> {
        let screen = &mut self.screen;
        match effect {
            Effect::Opened => screen.write(&format!(
                "Cordon's agent, confined in {}. /help lists the commands.\n",
                printable(&self.chat.status.workspace)
            )),
            Effect::Earlier(line)
                if line["type"] == "user"
                    && line["message"]["content"][0]["type"] != "tool_result" =>
            {
                screen.quote("> ", &text_of(&line["message"]["content"]));
            }
            Effect::Line(line) | Effect::Earlier(line) => screen.show(&line),
            Effect::Prompt(prompt, false) => screen.quote("> ", &prompt),
            Effect::TurnEnded(result) => {
                screen.end_reply();
                items(&result["errors"])
                    .iter()
                    .for_each(|error| screen.notice(text(error)));
            }
            Effect::Refusal(refusal) => {
                let grant = if refusal.grantable {
                    ". /grant allows it"
                } else {
                    ""
                };
                screen.notice(&format!(
                    "refused: {}, by {} ({}){grant}",
                    refusal.action(),
                    refusal.rule,
                    refusal.source
                ));
            }
            Effect::Notice(text) | Effect::Failure(text) | Effect::Divider(text) => {
                screen.notice(&text)
            }
            Effect::Report(_, text) => screen.quote("", &text),
            Effect::Diff(diff) => screen.quote("| ", &diff),
            Effect::Shell(_, answer) => screen.quote("| ", text(&answer["output"])),
            Effect::Draft(text) => *draft = crate::screen::plain(&text),
            Effect::Menu(menu) => self.choose(menu)?,
            Effect::Help => {
                for command in &self.chat.commands {
                    let usage = format!("/{} {}", command.name, command.hint);
                    screen.write(&format!(
                        "  {:<16} {:.200}\n",
                        printable(usage),
                        printable(&command.about)
                    ));
                }
                screen.write(KEYS);
            }
            Effect::SwitchVim | Effect::EditKeys => {
                screen.notice("with plain lines, only --keys chooses the keys")
            }
            Effect::Exit => self.is_over = true,
            Effect::Prompt(_, true) | Effect::Files(..) => {}
        }
        Ok(())
    }
}
