//! Shows a question at the terminal and reads the answer, for `cordon approve`, `cordon agent`
//! and `cordon run --ask`.

mod line;
mod terminal;

use std::io::{self, IsTerminal};
use std::time::Duration;

use cordon_protocol::approval::{Answer, Question, Subject};
use cordon_text::printable;
use rustix::termios::{QueueSelector, tcflush};

pub use line::Typed;
pub use terminal::Terminal;

/// Nobody reads a question this fast, so what is typed sooner was meant for the one before.
pub const READING_TIME: Duration = Duration::from_millis(400);

pub fn describe(question: &Question) -> String {
    particulars(question) + &choices(question)
}

/// What is asked comes last, so that nothing can scroll it away from the prompt.
pub fn particulars(question: &Question) -> String {
    let cwd = match &question.subject {
        Subject::Command { cwd, .. } => Some(cwd.clone()),
        _ => None,
    };
    let rows = [
        ("workspace", Some(question.workspace.clone())),
        (
            "rule",
            Some(format!("{} ({})", question.rule, question.source)),
        ),
        ("program", question.process.clone()),
        ("directory", cwd),
        ("wants to", Some(question.subject.to_string())),
    ];
    let mut text = format!(
        "\nQuestion {} of session {}\n",
        question.id,
        printable(&question.session)
    );
    if let Some(call) = &question.call {
        let input = || serde_json::to_string_pretty(&call.input).unwrap_or_default();
        let told = call
            .reason
            .iter()
            .cloned()
            .chain([call.diff.clone().unwrap_or_else(input)]);
        for line in told.collect::<Vec<_>>().join("\n").lines() {
            text += &format!("  | {}\n", printable(line));
        }
    }
    for (label, value) in rows {
        text.extend(value.map(|value| format!("  {label:<10} {}\n", printable(value))));
    }
    text
}

/// What to tell a person whose `answer` took effect as `taken`.
pub fn receipt(answer: Answer, taken: Answer) -> &'static str {
    match taken {
        Answer::No => "Refused.",
        Answer::Once if answer > Answer::Once => {
            "Allowed once only: the approval could not be stored."
        }
        Answer::Once => "Allowed once.",
        Answer::Session => "Allowed for this session.",
        Answer::Always => "Allowed in this workspace until it is revoked.",
    }
}

pub fn choices(question: &Question) -> String {
    let offered = [
        (Answer::Once, "[o]nce"),
        (Answer::Session, "for this [s]ession"),
        (Answer::Always, "[a]lways here"),
        (Answer::No, "[n]o"),
    ];
    let offered = offered
        .iter()
        .filter(|(answer, _)| *answer <= question.longest);
    format!(
        "Allow? {}: ",
        offered
            .map(|(_, label)| *label)
            .collect::<Vec<_>>()
            .join(", ")
    )
}

pub fn parse(typed: &str) -> Option<Answer> {
    match typed.trim().to_ascii_lowercase().as_str() {
        "o" | "once" | "y" | "yes" => Some(Answer::Once),
        "s" | "session" => Some(Answer::Session),
        "a" | "always" => Some(Answer::Always),
        "n" | "no" => Some(Answer::No),
        _ => None,
    }
}

/// Standard input, unbuffered, so that nothing typed ahead answers a question not yet shown.
#[derive(Default)]
pub struct Keyboard(Vec<u8>);

impl Keyboard {
    const LONGEST_LINE: usize = 4096;

    pub fn forget(&mut self) -> io::Result<()> {
        self.0.clear();
        let stdin = io::stdin();
        if stdin.is_terminal() {
            return Ok(tcflush(&stdin, QueueSelector::IFlush)?);
        }
        let waiting = rustix::io::ioctl_fionread(&stdin).unwrap_or_default();
        rustix::io::read(&stdin, &mut vec![0; waiting.min(1 << 20) as usize])?;
        Ok(())
    }

    /// `None` at the end of the input, and `Some(None)` until a line is complete.
    pub fn read(&mut self) -> io::Result<Option<Option<String>>> {
        let mut bytes = [0; Self::LONGEST_LINE];
        let count = rustix::io::retry_on_intr(|| rustix::io::read(io::stdin(), &mut bytes))?;
        self.0.truncate(Self::LONGEST_LINE);
        self.0.extend(&bytes[..count]);
        let end = self.0.iter().position(|&byte| byte == b'\n');
        let line = end
            .map(|end| String::from_utf8_lossy(&std::mem::take(&mut self.0)[..end]).into_owned());
        Ok((count > 0).then_some(line))
    }
}
