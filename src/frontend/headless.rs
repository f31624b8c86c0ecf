//! `cordon agent -p`: one prompt, and its result on standard output.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context as _;
use cordon_protocol::agent::{News, Order, Prompt};
use cordon_protocol::frontend::{Output, Request};
use serde_json::Value;

use crate::screen::{plain, print_json, warn};
use crate::session::{Event, Session, is_cordons};

/// Gives the exit status.
pub fn run(session: &mut Session, prompt: Option<String>, format: Output) -> anyhow::Result<u8> {
    let mut prompt = prompt.map(Prompt::from);
    let (mut has_failed, mut signal, mut is_ending) = (false, None, false);
    loop {
        if session.unfinished == 0 {
            if is_ending {
                return Ok(signal.unwrap_or(has_failed.into()));
            } else if let Some(prompt) = prompt.take().filter(|_| signal.is_none()) {
                session.request(&Request::Turn(Some(prompt.uuid.clone())))?;
                session.order(&Order::Prompt(prompt));
            } else {
                session.request(&Request::Turn(None))?;
                session.order(&Order::End("other".to_owned()));
                is_ending = true;
            }
        }
        match session.next(Duration::MAX)? {
            Some(Event::News(News::Line(line))) if !is_cordons(&line) => {
                has_failed |= line["type"] == "result" && line["is_error"] == true;
                print(&line, format).context("cannot write to standard output")?;
            }
            Some(Event::News(News::Notice(notice))) => warn(&notice),
            Some(Event::Signal(number)) => match signal.replace(128 + number as u8) {
                // A second one waits for nothing.
                Some(first) => return Ok(first),
                None => session.order(&Order::Interrupt),
            },
            Some(Event::News(News::Request { id, .. })) => {
                let result = Err("no program is there to answer".to_owned());
                session.order(&Order::Response { id, result });
            }
            _ => {}
        }
    }
}

fn print(line: &Value, format: Output) -> io::Result<()> {
    match (format, line["type"] == "result") {
        (Output::StreamJson, _) | (Output::Json, true) => print_json(line),
        (Output::Text, true) => {
            for error in line["errors"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
            {
                warn(error);
            }
            line["result"]
                .as_str()
                .map_or(Ok(()), |result| writeln!(io::stdout(), "{}", plain(result)))
        }
        _ => Ok(()),
    }
}
