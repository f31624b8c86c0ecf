//! Dictation. The system's recorder runs only between two presses of the key, or while it is held.
//! The sound stays in memory, and the supervisor sends it to be transcribed.

use std::io::Read;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use cordon_protocol::Channel;
use cordon_protocol::input::{Errand, LONGEST_RECORDING, Outcome, SAMPLE_RATE};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::programs::{ask, program, spawn};
use crate::terminal::link::{Feed, Message};

/// A terminal does not tell when a key is let go. One that is held repeats, first within this time.
const REPEAT_DELAY: Duration = Duration::from_millis(750);
/// Once it repeats, a silence this long means that it has been let go.
const REPEAT_GAP: Duration = Duration::from_millis(350);
/// A tenth of a second, in bytes.
const SHORTEST: usize = SAMPLE_RATE as usize / 5;

/// Dropping it ends the recorder.
pub struct Dictation {
    recorder: Child,
    pub began: Instant,
    /// While the key is held, when to take it as let go.
    pub release: Option<Instant>,
    pub is_recording: bool,
    /// The sound is sent only if this is still there when the recorder ends.
    wanted: Arc<()>,
}

impl Dictation {
    /// The text comes as a message, once the recorder has ended.
    pub fn start(supervisor: &Arc<Channel>, feed: Feed) -> anyhow::Result<Self> {
        let mut command = program(supervisor, &Errand::Recorder)?;
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut recorder = spawn(&mut command).context("cannot start the recorder")?;
        let (output, mut errors) = recorder
            .stdout
            .take()
            .zip(recorder.stderr.take())
            .context("the recorder has no output")?;
        let (supervisor, wanted) = (Arc::clone(supervisor), Arc::new(()));
        let still_wanted = Arc::downgrade(&wanted);
        let complaints = thread::spawn(move || {
            let mut said = Vec::new();
            let _ = errors.by_ref().take(400).read_to_end(&mut said);
            let _ = std::io::copy(&mut errors, &mut std::io::sink());
            String::from_utf8_lossy(&said).trim().to_owned()
        });
        thread::spawn(move || {
            let mut sound = Vec::new();
            let _ = output
                .take(LONGEST_RECORDING as u64)
                .read_to_end(&mut sound);
            if still_wanted.strong_count() == 0 {
                return;
            }
            feed.send(Message::Dictated(match sound.len() < SHORTEST {
                true => Err(format!(
                    "nothing was recorded. {}",
                    complaints.join().unwrap_or_default()
                )),
                false => transcribe(&supervisor, sound).map_err(|error| format!("{error:#}")),
            }));
        });
        Ok(Self {
            recorder,
            began: Instant::now(),
            release: None,
            is_recording: true,
            wanted,
        })
    }

    /// The key has come again.
    pub fn press(&mut self) {
        match self.release.is_some() || self.began.elapsed() < REPEAT_DELAY {
            true if self.is_recording => self.release = Some(Instant::now() + REPEAT_GAP),
            _ => self.stop(),
        }
    }

    /// A recorder writes what it still holds when it is interrupted.
    pub fn stop(&mut self) {
        (self.is_recording, self.release) = (false, None);
        let _ = kill_process(Pid::from_child(&self.recorder), Signal::INT);
    }
}

impl Drop for Dictation {
    fn drop(&mut self) {
        self.wanted = Arc::new(());
        let _ = self.recorder.kill();
        let _ = self.recorder.wait();
    }
}

fn transcribe(supervisor: &Channel, sound: Vec<u8>) -> anyhow::Result<String> {
    let Outcome::Response(status, body) = ask(supervisor, &Errand::Transcribe(sound))? else {
        bail!("the supervisor has given no transcript");
    };
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let why = body["error"]["message"]
        .as_str()
        .or(body["error"].as_str())
        .unwrap_or("it gave no text");
    let text = body["text"].as_str().filter(|_| status == 200);
    let text =
        text.with_context(|| format!("the speech-to-text endpoint answered {status}: {why}"))?;
    let words: Vec<_> = text.split_whitespace().collect();
    ensure!(!words.is_empty(), "no words were heard");
    Ok(words.join(" "))
}
