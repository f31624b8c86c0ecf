//! A server that reads and writes one message a line.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context as _, anyhow};
use serde_json::{Value, json};

use crate::cancel::Cancel;
use crate::lock;
use crate::supervisor::Supervisor;

/// The longest message, in bytes.
const LONGEST_LINE: u64 = 32 << 20;
/// How much of the server's standard error is kept, to say why it ended.
const LAST_WORDS: usize = 1000;
/// Messages that wait for a server that is not reading.
const MOST_WAITING: usize = 64;

pub struct Wire {
    outbox: SyncSender<Value>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By the id of the request. `None` tells the caller to give up.
    callers: HashMap<u64, Sender<Option<Value>>>,
    ending: Option<&'static str>,
    last_words: Vec<u8>,
}

impl Wire {
    pub fn start(name: &str, supervisor: &Supervisor, cancel: &Cancel) -> anyhow::Result<Self> {
        let ((stdin, mut to_server), (from_server, stdout), (errors, stderr)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        supervisor.call_with(
            "agent.serve",
            json!({"name": name}),
            &[stdin.as_fd(), stdout.as_fd(), stderr.as_fd()],
            cancel,
        )?;
        let (outbox, outgoing) = mpsc::sync_channel::<Value>(MOST_WAITING);
        let state = Arc::new(Mutex::new(State::default()));
        let (for_errors, for_answers, replies) =
            (Arc::clone(&state), Arc::clone(&state), outbox.clone());
        thread::spawn(move || {
            outgoing
                .iter()
                .try_for_each(|message| to_server.write_all(format!("{message}\n").as_bytes()))
        });
        thread::spawn(move || keep_last_words(errors, &for_errors));
        thread::spawn(move || read_answers(from_server, &for_answers, &replies));
        Ok(Self { outbox, state })
    }

    pub fn exchange(&self, message: &Value, cancel: &Cancel) -> anyhow::Result<Value> {
        let send = || {
            self.outbox
                .try_send(message.clone())
                .ok()
                .context("the server is not reading")
        };
        let Some(id) = message["id"].as_u64() else {
            return send().map(|()| Value::Null);
        };
        let (caller, answer) = mpsc::channel();
        let mut state = lock(&self.state);
        if state.ending.is_some() {
            return Err(state.failure());
        }
        send()?;
        state.callers.insert(id, caller.clone());
        drop(state);
        let _guard = cancel.on(move || drop(caller.send(None)));
        let answer = answer.recv()?;
        let mut state = lock(&self.state);
        state.callers.remove(&id);
        answer.ok_or_else(|| state.failure())
    }
}

impl State {
    fn failure(&self) -> anyhow::Error {
        let said = String::from_utf8_lossy(&self.last_words);
        anyhow!(
            "the server {}. {}",
            self.ending.unwrap_or("has not answered"),
            said.trim()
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

fn read_answers(from_server: PipeReader, state: &Mutex<State>, replies: &SyncSender<Value>) {
    let mut reader = BufReader::new(from_server);
    let ending = loop {
        let mut line = Vec::new();
        match (&mut reader)
            .take(LONGEST_LINE)
            .read_until(b'\n', &mut line)
        {
            Ok(0) | Err(_) => break "has ended",
            Ok(length) if length as u64 == LONGEST_LINE => {
                break "has sent a message of more than 32 MiB";
            }
            Ok(_) => {}
        }
        // Servers print other things among their messages.
        let message: Value = serde_json::from_slice(&line).unwrap_or_default();
        if let Some(answer) = super::answer_to(&message) {
            let _ = replies.try_send(answer);
        } else if let Some(caller) = message["id"]
            .as_u64()
            .and_then(|id| lock(state).callers.remove(&id))
        {
            let _ = caller.send(Some(message));
        }
    };
    let mut state = lock(state);
    state.ending = Some(ending);
    state
        .callers
        .values()
        .for_each(|caller| drop(caller.send(None)));
}
