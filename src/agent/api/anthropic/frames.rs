//! Bedrock's event stream: the Messages API's events, each in a binary frame of AWS's.
//!
//! A frame is its whole length, its headers' length, a CRC-32 of those two, the headers, the
//! payload, and a CRC-32 of all that. Numbers are big-endian.

use std::io::BufRead;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api::failure::Failure;
use crate::text;

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
const LARGEST: usize = 32 << 20;

pub fn next_event(stream: &mut impl BufRead) -> Result<Option<Value>, Failure> {
    let damaged = || Failure::passing("the stream has a damaged frame");
    while !stream.fill_buf()?.is_empty() {
        let mut frame = vec![0; PRELUDE];
        stream.read_exact(&mut frame)?;
        let length = number(&frame[..4]);
        if !is_sound(&frame) || !(PRELUDE + CHECKSUM..=LARGEST).contains(&length) {
            return Err(damaged());
        }
        frame.resize(length, 0);
        stream.read_exact(&mut frame[PRELUDE..])?;
        let parts = frame[PRELUDE..length - CHECKSUM].split_at_checked(number(&frame[4..8]));
        let (headers, payload) = parts.filter(|_| is_sound(&frame)).ok_or_else(damaged)?;
        let payload: Value = serde_json::from_slice(payload).unwrap_or_default();
        if header(headers, ":message-type").ok_or_else(damaged)? != "event" {
            let kind = header(headers, ":exception-type").or(header(headers, ":error-code"));
            let message = payload["message"].as_str();
            let message = message.or(header(headers, ":error-message")).or(kind);
            let error = json!({"type": kind, "message": message});
            return Ok(Some(json!({"type": "error", "error": error})));
        }
        if header(headers, ":event-type") == Some("chunk") {
            let bytes = BASE64_STANDARD.decode(text(&payload["bytes"])).ok();
            let event = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
            return event.map(Some).ok_or_else(damaged);
        }
    }
    Ok(None)
}

fn number(bytes: &[u8]) -> usize {
    let shift_in = |sum: usize, byte: &u8| sum << 8 | usize::from(*byte);
    bytes.iter().fold(0, shift_in)
}

/// Whether `bytes` end in the checksum of the rest.
fn is_sound(bytes: &[u8]) -> bool {
    let (content, checksum) = bytes.split_at(bytes.len() - CHECKSUM);
    crc32fast::hash(content).to_be_bytes() == checksum
}

/// A header is a name with its length in one byte, a type, and a value whose size follows from that.
fn header<'a>(mut headers: &'a [u8], wanted: &str) -> Option<&'a str> {
    loop {
        let length = *headers.split_off_first()?;
        let name = headers.split_off(..usize::from(length))?;
        let size = match headers.split_off_first()? {
            0 | 1 => 0,
            2 => 1,
            3 => 2,
            4 => 4,
            5 | 8 => 8,
            6 | 7 => number(headers.split_off(..2)?),
            9 => 16,
            _ => return None,
        };
        let value = headers.split_off(..size)?;
        if name == wanted.as_bytes() {
            return str::from_utf8(value).ok();
        }
    }
}
