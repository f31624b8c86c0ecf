//! `cordon approve`: answers sessions' questions, and lists and revokes what was approved.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use cordon_prompt::{Keyboard, READING_TIME, choices, describe, parse, receipt};
use cordon_protocol::approval::{Answer, Call, Question, Receipt, Subject, VERSION};
use cordon_supervisor::approvals::socket::{self, ApproverSocket, Connection};
use cordon_supervisor::approvals::{self, Store};
use cordon_text::{json_line, printable};
use rustix::event::{PollFd, PollFlags, poll};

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
    let state_dir = crate::state_dir()?;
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
    match line.receive::<Call>(PATIENCE) {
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
    match line
        .send(&answer)
        .and_then(|()| line.receive::<Receipt>(PATIENCE))
    {
        Ok(taken) => receipt(answer, taken),
        Err(_) => {
            "The session did not confirm this answer. `cordon audit list` shows what happened."
        }
    }
}
