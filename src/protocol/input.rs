//! What the terminal asks of the supervisor for an external editor and for dictation.
//!
//! These have a line of their own, since a transcription takes seconds. Each [`Errand`] is answered
//! by a `Result<Outcome, String>`.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// Sound is one channel of signed 16-bit samples, little-endian, at this rate.
pub const SAMPLE_RATE: u32 = 16_000;
/// Five minutes, in bytes.
pub const LONGEST_RECORDING: usize = 300 * 2 * SAMPLE_RATE as usize;

#[derive(Serialize, Deserialize)]
pub enum Errand {
    /// Names the user's editor, which takes a file as its last argument.
    Editor,
    /// Names a program that writes sound to its output, if dictation is allowed.
    Recorder,
    Transcribe(Vec<u8>),
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Program(Program),
    /// The endpoint's status and body.
    Response(u16, Vec<u8>),
}

#[derive(Serialize, Deserialize)]
pub struct Program {
    pub path: OsString,
    pub arguments: Vec<String>,
    pub environment: Vec<(OsString, OsString)>,
}
