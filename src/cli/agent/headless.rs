//! `cordon agent -p`: prompts from the command line or a program, and results on standard output.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use cordon_files::read_limited;
use cordon_protocol::agent::{News, Order};
use cordon_text::{json_line, printable};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;

use super::Format;
use super::front::{Event, Events, Front, Start};
use super::host::Host;
use super::screen::plain;

/// The longest prompt or line of input, in bytes.
pub const LONGEST_INPUT: u64 = 32 << 20;
/// How long a pipe may stay silent when there is a prompt without it, in seconds.
const PIPE_TIME: i64 = 3;

pub fn run(
    start: Start,
    prompt: Option<String>,
    format: Format,
    has_host: bool,
) -> anyhow::Result<ExitCode> {
    let prompt = if has_host {
        prompt
    } else {
        Some(with_piped_input(prompt)?)
    };
    let events = Events::begin()?;
    let host = has_host.then(|| Host::listen(events.sender.clone()));
    start.run(events, |front| {
        converse(
            front,
            prompt.map(Value::from).into_iter().collect(),
            format,
            host,
        )
    })
}

fn with_piped_input(prompt: Option<String>) -> anyhow::Result<String> {
    use std::os::fd::AsFd;
    let stdin = io::stdin();
    let time = prompt.as_ref().map(|_| Timespec {
        tv_sec: PIPE_TIME,
        tv_nsec: 0,
    });
    let mut piped = Vec::new();
    if !stdin.is_terminal() {
        match poll(&mut [PollFd::new(&stdin, PollFlags::IN)], time.as_ref()) {
            Ok(0) => say!(
                "no input came in {PIPE_TIME} s, so the prompt goes without: add < /dev/null to save the wait"
            ),
            _ => {
                piped = read_limited(stdin.as_fd().try_clone_to_owned()?.into(), LONGEST_INPUT)
                    .context("cannot read the input")?
            }
        }
    }
    let whole = format!(
        "{}\n\n{}",
        prompt.unwrap_or_default(),
        encoding_rs::UTF_8.decode(&piped).0
    );
    ensure!(
        !whole.trim().is_empty(),
        "there is no prompt: give one as an argument (before --allowedTools), or on standard input"
    );
    Ok(whole.trim().to_owned())
}

/// Gives the exit status.
fn converse(
    front: &mut Front,
    mut prompts: VecDeque<Value>,
    format: Format,
    mut host: Option<Host>,
) -> anyhow::Result<u8> {
    let (mut has_failed, mut signal, mut is_ending) = (false, None, false);
    loop {
        if front.unfinished == 0 {
            if is_ending {
                let has_failed = has_failed || host.is_some_and(|host| host.has_erred);
                return Ok(signal.unwrap_or(has_failed.into()));
            } else if let Some(prompt) = prompts.pop_front().filter(|_| signal.is_none()) {
                front.order(&Order::Prompt(prompt));
            } else if signal.is_some() || host.as_ref().is_none_or(|host| host.has_left) {
                front.order(&Order::End("other".to_owned()));
                is_ending = true;
            }
        }
        match (front.next(Duration::MAX)?, &mut host) {
            (Some(Event::News(News::Line(line))), _) => {
                has_failed |= line["type"] == "result" && line["is_error"] == true;
                print(&line, format).context("cannot write to standard output")?;
            }
            (Some(Event::News(News::Notice(notice))), _) => say!("{}", printable(notice)),
            (Some(Event::Signal(number)), _) => match signal.replace(128 + number as u8) {
                // A second one waits for nothing.
                Some(first) => return Ok(first),
                None => front.order(&Order::Interrupt),
            },
            (Some(event), Some(host)) => prompts.extend(host.take(event, front)?),
            _ => {}
        }
    }
}

fn print(line: &Value, format: Format) -> io::Result<()> {
    match (format, line["type"] == "result") {
        (Format::StreamJson, _) | (Format::Json, true) => print_json(line),
        (Format::Text, true) => {
            for error in line["errors"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
            {
                say!("{}", printable(error));
            }
            line["result"]
                .as_str()
                .map_or(Ok(()), |result| writeln!(io::stdout(), "{}", plain(result)))
        }
        _ => Ok(()),
    }
}

pub fn print_json(line: &Value) -> io::Result<()> {
    io::stdout().write_all(json_line(line).as_bytes())
}
