//! Reads server-sent events from a stream that may stay open for the whole session.

use std::io::{self, BufRead};
use std::time::Duration;

use cordon_files::{LineEnd, Lines};

use super::transport::LONGEST_MESSAGE;

/// The longest wait that a server can ask for before a stream is opened again.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Event {
    pub name: String,
    pub data: Vec<u8>,
}

/// Where a stream has got to, so that another can go on from there.
#[derive(Default)]
pub struct Position {
    pub last_id: Option<String>,
    pub pause: Option<Duration>,
}

pub struct Events<R>(Lines<R>);

impl<R: BufRead> Events<R> {
    pub fn new(stream: R) -> Self {
        Self(Lines::new(stream, LONGEST_MESSAGE))
    }

    /// The next event that has data. Half an event at the end is dropped.
    pub fn next(&mut self, position: &mut Position) -> io::Result<Option<Event>> {
        let (mut name, mut data, mut id) = (String::new(), Vec::new(), None);
        while let Some(line) = self.0.read()?.filter(|line| line.end != LineEnd::Eof) {
            if line.bytes.len() + data.len() > LONGEST_MESSAGE {
                let why = format!("a message is over {} MiB", LONGEST_MESSAGE >> 20);
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
            }
            let line = String::from_utf8_lossy(&line.bytes);
            let line = line.trim_start_matches('\u{feff}').trim_end_matches('\r');
            match line.split_once(':') {
                Some(("data", more)) => data.extend(more.bytes().chain(*b"\n")),
                Some(("event", word)) => word.trim().clone_into(&mut name),
                Some(("id", word)) => id = Some(word.trim().to_owned()),
                Some(("retry", number)) => {
                    let pause = number.trim().parse().ok().map(Duration::from_millis);
                    position.pause = pause.map(|pause| pause.min(LONGEST_PAUSE));
                }
                None if line.is_empty() => {
                    position.last_id = id.take().or(position.last_id.take());
                    if !data.trim_ascii().is_empty() {
                        return Ok(Some(Event { name, data }));
                    }
                    (name, data) = Default::default();
                }
                _ => {}
            }
        }
        Ok(None)
    }
}
