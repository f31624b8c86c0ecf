//! A server that reads and writes one message a line.

use std::io::{self, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use cordon_files::{LineEnd, Lines};
use rmcp::model::RequestId;
use serde_json::{Value, json};

use super::failure::{Failure, Kind};
use super::incoming::Incoming;
use super::transport::{Inbox, LONGEST_MESSAGE, Wire};
use crate::cancel::Cancel;
use crate::lock;
use crate::supervisor::Supervisor;

/// How much of the server's standard error is kept, to say why it ended.
const LAST_WORDS: usize = 1000;
/// How long its standard error may stay open after the rest has closed.
const GRACE: Duration = Duration::from_millis(500);

pub struct Pipes {
    to_server: Mutex<PipeWriter>,
    errors: Arc<Errors>,
}

#[derive(Default)]
struct Errors {
    last_words: Mutex<Vec<u8>>,
    closed: Cancel,
}

impl Pipes {
    pub fn start(
        name: &str,
        supervisor: &Supervisor,
        inbox: Inbox,
        cancel: &Cancel,
    ) -> anyhow::Result<Self> {
        let ((stdin, to_server), (from_server, stdout), (complaints, stderr)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let stdio = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
        supervisor.call_with("agent.serve", json!({"name": name}), &stdio, cancel)?;
        let errors = Arc::new(Errors::default());
        let (for_errors, for_messages) = (Arc::clone(&errors), Arc::clone(&errors));
        thread::spawn(move || for_errors.keep(complaints));
        thread::spawn(move || {
            read_messages(from_server, &inbox);
            let _ = inbox.blocking_send(Incoming::Ended(for_messages.ending()));
        });
        Ok(Self {
            to_server: Mutex::new(to_server),
            errors,
        })
    }
}

impl Wire for Pipes {
    fn send(&self, message: &Value, _: Option<&RequestId>, _: &Cancel) -> Result<(), Failure> {
        let written = lock(&self.to_server).write_all(format!("{message}\n").as_bytes());
        written.map_err(|_| Kind::Gone.because(self.errors.ending()))
    }
}

impl Errors {
    fn keep(&self, mut errors: PipeReader) {
        let mut chunk = [0; 4096];
        while let Ok(count @ 1..) = errors.read(&mut chunk) {
            let words = &mut *lock(&self.last_words);
            words.extend(&chunk[..count]);
            words.drain(..words.len().saturating_sub(LAST_WORDS));
        }
        self.closed.set();
    }

    fn ending(&self) -> String {
        self.closed.sleep(GRACE);
        let words = lock(&self.last_words);
        let words = String::from_utf8_lossy(&words);
        format!("the server has ended. {}", words.trim())
    }
}

fn read_messages(from_server: PipeReader, inbox: &Inbox) {
    let mut lines = Lines::new(BufReader::new(from_server), LONGEST_MESSAGE);
    while let Ok(Some(line)) = lines.read() {
        if line.end == LineEnd::TooLong {
            let why = format!("a message is over {} MiB", LONGEST_MESSAGE >> 20);
            let _ = inbox.blocking_send(Incoming::failure(None, Kind::Other.because(why)));
        } else {
            Incoming::pass_on(&line.bytes, inbox);
        }
    }
}
