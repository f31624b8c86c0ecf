//! A server that reads and writes one message a line.

use std::io::{self, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::ensure;
use cordon_files::{LineEnd, Lines};
use rmcp::model::RequestId;
use serde_json::{Value, json};

use super::incoming::Incoming;
use super::transport::{Inbox, Wire};
use crate::cancel::Cancel;
use crate::lock;
use crate::supervisor::Supervisor;

/// The longest message, in bytes.
const LONGEST_LINE: usize = 32 << 20;
/// How much of the server's standard error is kept, to say why it ended.
const LAST_WORDS: usize = 1000;

pub struct Pipes {
    to_server: Mutex<PipeWriter>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    has_ended: bool,
    last_words: Vec<u8>,
}

impl Pipes {
    pub fn start(
        name: &str,
        supervisor: &Supervisor,
        inbox: Inbox,
        cancel: &Cancel,
    ) -> anyhow::Result<Self> {
        let ((stdin, to_server), (from_server, stdout), (errors, stderr)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let stdio = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
        supervisor.call_with("agent.serve", json!({"name": name}), &stdio, cancel)?;
        let state = Arc::new(Mutex::new(State::default()));
        let (for_errors, for_messages) = (Arc::clone(&state), Arc::clone(&state));
        thread::spawn(move || keep_last_words(errors, &for_errors));
        thread::spawn(move || read_messages(from_server, &for_messages, &inbox));
        Ok(Self {
            to_server: Mutex::new(to_server),
            state,
        })
    }
}

impl Wire for Pipes {
    fn send(&self, message: &Value, _: Option<&RequestId>, _: &Cancel) -> anyhow::Result<()> {
        let has_ended = lock(&self.state).has_ended;
        let write = || lock(&self.to_server).write_all(format!("{message}\n").as_bytes());
        ensure!(!has_ended && write().is_ok(), lock(&self.state).ending());
        Ok(())
    }
}

impl State {
    fn ending(&self) -> String {
        format!(
            "the server has ended. {}",
            String::from_utf8_lossy(&self.last_words).trim()
        )
    }
}

fn keep_last_words(mut errors: PipeReader, state: &Mutex<State>) {
    let mut chunk = [0; 4096];
    while let Ok(count @ 1..) = errors.read(&mut chunk) {
        let words = &mut lock(state).last_words;
        words.extend(&chunk[..count]);
        words.drain(..words.len().saturating_sub(LAST_WORDS));
    }
}

fn read_messages(from_server: PipeReader, state: &Mutex<State>, inbox: &Inbox) {
    let mut lines = Lines::new(BufReader::new(from_server), LONGEST_LINE);
    while let Ok(Some(line)) = lines.read() {
        let too_long = || {
            format!(
                "the server has sent a message of more than {} MiB",
                LONGEST_LINE >> 20
            )
        };
        let messages = match line.end {
            LineEnd::TooLong => vec![Incoming::failure(None, too_long())],
            _ => Incoming::read(&line.bytes),
        };
        for message in messages {
            let _ = inbox.blocking_send(message);
        }
    }
    lock(state).has_ended = true;
    let ending = lock(state).ending();
    let _ = inbox.blocking_send(Incoming::failure(None, ending));
}
