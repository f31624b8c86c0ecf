//! The full terminal. The conversation goes to the terminal's own scrollback, and beneath it a few
//! live rows hold what is happening, the editor and the status line.
//!
//! One thread waits for keys, lines and signals. It sets a timer only while something moves.

mod completion;
mod conversation;
mod dialog;
mod dialog_keys;
mod dialog_view;
mod effects;
mod field;
mod frame;
mod help;
mod history;
mod keys;
mod pager;
mod picker;
mod programs;
mod prompt_keys;
mod status_line;
mod voice;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use completion::Completion;
use conversation::Conversation;
use cordon_editor::Vim;
use cordon_protocol::Channel;
use dialog::{Dialog, Guard};
use field::Field;
use history::History;
use pager::Pager;
use voice::Dictation;

use super::Options;
use super::chat::Chat;
use super::device::keyboard::Keyboard;
use super::device::painter::{ASK_FOR_BACKGROUND, Painter};
use super::device::tty::{self, Tty};
use super::draw::entry::Entry;
use super::keymap::{Action, Keymap};
use super::link::{Link, Message};

/// The session's lines are drawn no more often than this. Keys are drawn at once.
const FRAME: Duration = Duration::from_millis(25);
const SPIN: Duration = Duration::from_millis(100);
/// After Escape, how long the rest of a key's sequence may take.
const ESCAPE_TIME: Duration = Duration::from_millis(20);
/// How long a key waits for its second press.
const SECOND_PRESS: Duration = Duration::from_secs(2);

struct App<'a> {
    chat: Chat<'a>,
    link: Link,
    options: Options,
    supervisor: Option<Arc<Channel>>,
    conversation: Conversation,

    prompt: Field,
    vim: Option<Vim>,
    completion: Completion,
    history: History,
    search: Option<Search>,
    stash: Option<String>,
    dialog: Option<Dialog>,
    pager: Option<Pager>,
    dictation: Option<Dictation>,

    keymap: Keymap,
    keyboard: Keyboard,
    painter: Painter,
    /// It is dropped after the pager, which leaves the alternate screen.
    tty: Tty,

    /// When a key last came, and when the prompt was last typed in.
    pressed: Instant,
    typed: Option<Instant>,
    /// A key that does more if it comes again at once.
    first_press: Option<(Action, &'static str)>,
    working_since: Option<Instant>,
    shows_tasks: bool,
    is_over: bool,
}

/// A search of the history.
#[derive(Default)]
struct Search {
    query: String,
    skipped: usize,
    found: Option<String>,
}

pub fn run(link: Link, chat: Chat, mut options: Options) -> anyhow::Result<()> {
    let (keymap, remarks) = Keymap::load(options.keybindings.as_deref());
    let mut app = App {
        chat,
        link,
        supervisor: options.supervisor.take().map(Arc::new),
        conversation: Conversation::default(),
        prompt: Field::default(),
        vim: options.has_vi_keys.then(Vim::default),
        completion: Completion::default(),
        history: History::new(options.history.clone()),
        search: None,
        stash: None,
        dialog: None,
        pager: None,
        dictation: None,
        keymap,
        keyboard: Keyboard::default(),
        painter: Painter::new(),
        tty: Tty::take()?,
        options,
        pressed: Instant::now(),
        typed: None,
        first_press: None,
        working_since: None,
        shows_tasks: true,
        is_over: false,
    };
    tty::write(ASK_FOR_BACKGROUND);
    app.conversation.width = tty::size().0 - 1;
    app.options
        .workspace
        .clone()
        .into_iter()
        .for_each(|workspace| app.greet(workspace));
    remarks
        .into_iter()
        .for_each(|remark| app.conversation.add(Entry::Failure(remark)));
    app.converse();
    app.leave();
    Ok(())
}

/// With `~` for the home folder.
fn from_home(path: &Path, home: Option<&Path>) -> String {
    match home.and_then(|home| path.strip_prefix(home).ok()) {
        Some(inside) => format!("~/{}", inside.display()),
        None => path.display().to_string(),
    }
}

impl App<'_> {
    fn converse(&mut self) {
        let (mut painted, mut is_due, mut is_stale) = (Instant::now(), true, false);
        loop {
            let has_more = self.take_messages(&mut is_stale);
            self.catch_up();
            if self.is_over {
                return;
            }
            if is_due || is_stale && painted.elapsed() >= FRAME {
                self.paint();
                (painted, is_stale) = (Instant::now(), false);
            }
            let soon = [
                has_more.then(Instant::now),
                is_stale.then(|| painted + FRAME),
                self.is_moving().then(|| painted + SPIN),
            ];
            let deadline = soon.into_iter().chain(self.deadlines()).flatten().min();
            let has_keys = self.link.wait(
                deadline.map(|at| at.saturating_duration_since(Instant::now())),
                true,
            );
            // Time counts as quiet only once no key is waiting, however long we were away.
            is_due = match has_keys {
                true => self.read_keys(),
                false => self.pass_time() || self.is_moving() && painted.elapsed() >= SPIN,
            };
        }
    }

    /// Says whether some are left, which happens when they come faster than keys could get between.
    fn take_messages(&mut self, is_stale: &mut bool) -> bool {
        let began = Instant::now();
        while let Some(message) = self.link.next() {
            *is_stale = true;
            match message {
                Message::Line(line) => self.chat.receive(line),
                Message::Notice(text) => self.chat.notice(&text),
                Message::Dictated(text) => self.take_dictation(text),
                Message::Signal(libc::SIGWINCH) | Message::Typed(_) => {}
                // In raw mode, only Ctrl-C in the external editor sends it.
                Message::Signal(libc::SIGINT) if self.supervisor.is_some() => {}
                Message::Signal(_) => self.is_over = true,
                Message::End(why) => {
                    why.iter().for_each(|why| self.chat.notice(why));
                    self.is_over = true;
                }
            }
            self.take_effects();
            if began.elapsed() > FRAME {
                return true;
            }
        }
        false
    }

    fn read_keys(&mut self) -> bool {
        let mut bytes = vec![0; 16 << 10];
        match rustix::io::retry_on_intr(|| rustix::io::read(io::stdin(), &mut bytes[..])) {
            Ok(count @ 1..) => {
                let inputs = self.keyboard.take(&bytes[..count]);
                let has_input = !inputs.is_empty();
                inputs.into_iter().for_each(|input| self.take_input(input));
                self.pressed = Instant::now();
                has_input
            }
            Err(rustix::io::Errno::AGAIN) => false,
            _ => std::mem::replace(&mut self.is_over, true),
        }
    }

    /// When Escape is a key by itself, a question takes an answer, the dictation key is up, and a
    /// second press comes too late.
    fn deadlines(&self) -> [Option<Instant>; 4] {
        let guard = match self.dialog.as_ref().map(|dialog| dialog.guard) {
            Some(Guard::Until(at)) => Some(at),
            _ => None,
        };
        let escape = self
            .keyboard
            .is_ambiguous()
            .then(|| self.pressed + ESCAPE_TIME);
        [
            escape,
            guard,
            self.dictation
                .as_ref()
                .and_then(|dictation| dictation.release),
            self.first_press.map(|_| self.pressed + SECOND_PRESS),
        ]
    }

    /// Says whether anything has changed.
    fn pass_time(&mut self) -> bool {
        let [escape, guard, release, lapse] = self
            .deadlines()
            .map(|at| at.is_some_and(|at| at <= Instant::now()));
        if let Some(input) = escape.then(|| self.keyboard.settle()).flatten() {
            self.take_input(input);
        } else if let Some(dialog) = self.dialog.as_mut().filter(|_| guard) {
            dialog.guard = Guard::Down;
        } else if let Some(dictation) = self.dictation.as_mut().filter(|_| release) {
            dictation.stop();
        }
        self.first_press.take_if(|_| lapse);
        escape || guard || release || lapse
    }

    fn is_working(&self) -> bool {
        self.chat.is_busy || self.chat.shells().next().is_some()
    }

    fn is_moving(&self) -> bool {
        (self.is_working() || self.dictation.is_some())
            && self.dialog.is_none()
            && self.pager.is_none()
    }

    fn greet(&mut self, workspace: PathBuf) {
        let shown = from_home(&workspace, self.options.home.as_deref());
        self.conversation.add(Entry::Greeting(shown));
    }

    fn close_pager(&mut self) {
        if self.pager.is_some() {
            self.painter.clear();
            self.pager = None;
        }
    }

    /// The conversation stays on the screen, and the live rows go.
    fn leave(&mut self) {
        self.close_pager();
        self.conversation.end_block();
        let settled = self.conversation.settled();
        self.painter.paint(tty::size(), &settled, Vec::new(), None);
        self.painter.erase();
        tty::write("\n");
    }
}
