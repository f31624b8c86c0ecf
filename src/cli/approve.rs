//! `cordon approve`: answers sessions' questions, and lists and revokes what was approved.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use cordon_protocol::approval::{Answer, Call, Question, Receipt, Subject, VERSION};
use cordon_supervisor::approvals::socket::{self, ApproverSocket, Connection};
use cordon_supervisor::approvals::{self, Store};
use cordon_supervisor::state_dir;
use cordon_text::{json_line, printable};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{QueueSelector, tcflush};

/// Nobody reads a question this fast, so what is typed sooner was meant for the one before.
pub(super) const READING_TIME: Duration = Duration::from_millis(400);
/// How long a session may take over a message that it sends at once.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// List the approvals in force
    #[arg(long, conflicts_with = "revoke")]
    list: bool,
    /// With --list, print each as a line of JSON
    #[arg(long, requires = "list")]
    json: bool,
    /// Withdraw approvals, in running sessions too
    #[arg(long, value_name = "ID", num_args = 1..)]
    revoke: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let state_dir = state_dir()?;
    if args.list {
        list(&state_dir, args.json)?;
    } else if !args.revoke.is_empty() {
        revoke(&state_dir, &args.revoke)?;
    } else {
        let listener = ApproverSocket::open(&state_dir);
        attend(&listener.with_context(|| format!("cannot listen in {}", printable(&state_dir)))?)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn list(state_dir: &Path, json: bool) -> anyhow::Result<()> {
    let (grants, faults) = Store::new(state_dir).list();
    let mut out = io::stdout().lock();
    let printed = grants.iter().try_for_each(|grant| {
        if json {
            return write!(out, "{}", json_line(serde_json::to_string(grant)?));
        }
        let (id, lasts, time) = (
            printable(&grant.id),
            grant.lasts.word(),
            printable(&grant.time),
        );
        let place = match &grant.subject {
            Subject::Command { cwd, .. } => cwd,
            _ => &grant.workspace,
        };
        writeln!(
            out,
            "{id}  {lasts:<7}  {}",
            printable(grant.subject.to_string())
        )?;
        writeln!(
            out,
            "    in {}, by {} at {time}",
            printable(place),
            printable(&grant.approver)
        )
    });
    if printed
        .as_ref()
        .is_err_and(|error| error.kind() != io::ErrorKind::BrokenPipe)
    {
        printed?;
    }
    for fault in &faults {
        say!("{}", printable(fault));
    }
    anyhow::ensure!(
        faults.is_empty(),
        "what cannot be read allows nothing; --revoke removes it"
    );
    Ok(())
}

fn revoke(state_dir: &Path, ids: &[String]) -> anyhow::Result<()> {
    let (store, log) = (
        Store::new(state_dir),
        cordon_supervisor::open_own_log(state_dir)?,
    );
    let who = format!(
        "{} (cordon approve, pid {})",
        approvals::user_name(),
        std::process::id()
    );
    // One wrong id must not leave the others in force.
    let results: Vec<_> = ids
        .iter()
        .map(|id| approvals::revoke(&store, &log, id, &who))
        .collect();
    log.finish()?;
    results.into_iter().collect()
}

/// Shows one question at a time, until the input ends.
fn attend(listener: &ApproverSocket) -> io::Result<()> {
    let mut out = io::stdout();
    let mut keyboard = Keyboard::default();
    let mut queue: VecDeque<(Connection, Question)> = VecDeque::new();
    let mut shown_at = None;
    writeln!(out, "Waiting for questions. Ctrl-D ends.")?;
    loop {
        if let (None, Some((_, question))) = (shown_at, queue.front()) {
            keyboard.forget()?;
            write!(out, "{}", describe(question))?;
            out.flush()?;
            shown_at = Some(Instant::now());
        }
        let stdin = io::stdin();
        let mut fds = vec![
            PollFd::new(&stdin, PollFlags::IN),
            PollFd::new(listener, PollFlags::IN),
        ];
        fds.extend(
            queue
                .iter()
                .map(|(line, _)| PollFd::new(line, PollFlags::IN)),
        );
        rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
        let ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();

        // A session sends nothing after its question, so a ready line is one that it hung up.
        let mut gone = ready[2..].iter();
        queue.retain(|_| gone.next() == Some(&false));
        if ready.get(2) == Some(&true) {
            writeln!(
                out,
                "\nWithdrawn: it was answered elsewhere, timed out, or is no longer wanted."
            )?;
            shown_at = None;
        }
        if ready[0] {
            let Some(typed) = keyboard.read()? else {
                return Ok(());
            };
            if let (Some(typed), Some(since), Some((line, question))) =
                (typed, shown_at, queue.front_mut())
            {
                let is_hasty = stdin.is_terminal() && since.elapsed() < READING_TIME;
                match parse(&typed).filter(|answer| *answer <= question.longest && !is_hasty) {
                    Some(answer) => {
                        writeln!(out, "{}", deliver(line, answer))?;
                        queue.pop_front();
                        shown_at = None;
                    }
                    None => write!(out, "{}", choices(question)).and_then(|()| out.flush())?,
                }
            }
        }
        if ready[1] {
            queue.extend(listener.accept().and_then(take_call));
        }
    }
}

fn take_call(mut line: Connection) -> Option<(Connection, Question)> {
    match wait_for::<Call>(&mut line) {
        Ok(call) if call.terminal.is_some() && call.terminal == socket::terminal() => {
            say!(
                "a session on this terminal has a question, and its agent can write here: use another terminal"
            );
        }
        Ok(call) if call.v == VERSION => return Some((line, call.question)),
        // The session only wanted to know whether anybody is here.
        Err(error) if error.kind() != io::ErrorKind::InvalidData => {}
        _ => say!(
            "a session of another version of Cordon has a question: use that version's `cordon approve`"
        ),
    }
    None
}

fn deliver(line: &mut Connection, answer: Answer) -> &'static str {
    match line.send(&answer).and_then(|()| wait_for::<Receipt>(line)) {
        Ok(Answer::No) => "Refused.",
        Ok(Answer::Once) if answer > Answer::Once => {
            "Allowed once only: the approval could not be stored."
        }
        Ok(Answer::Once) => "Allowed once.",
        Ok(Answer::Session) => "Allowed for this session.",
        Ok(Answer::Always) => "Allowed in this workspace until it is revoked.",
        Err(_) => {
            "The session did not confirm this answer. `cordon audit list` shows what happened."
        }
    }
}

fn wait_for<T: serde::de::DeserializeOwned>(line: &mut Connection) -> io::Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(message) = line.receive()? {
            return Ok(message);
        }
        let left = deadline
            .checked_duration_since(Instant::now())
            .ok_or(io::ErrorKind::TimedOut)?;
        let left = Timespec::try_from(left).ok();
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(line, PollFlags::IN)], left.as_ref()))?;
    }
}

/// What is asked comes last, so that nothing can scroll it away from the prompt.
pub(super) fn describe(question: &Question) -> String {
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
    text + &choices(question)
}

pub(super) fn choices(question: &Question) -> String {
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

pub(super) fn parse(typed: &str) -> Option<Answer> {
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
pub(super) struct Keyboard(Vec<u8>);

impl Keyboard {
    const LONGEST_LINE: usize = 4096;

    pub(super) fn forget(&mut self) -> io::Result<()> {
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
    pub(super) fn read(&mut self) -> io::Result<Option<Option<String>>> {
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
