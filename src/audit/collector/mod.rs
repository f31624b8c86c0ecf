//! The collector: a process of root's that keeps a copy of each session where its user cannot
//! change it. It believes the kernel about who is speaking, and names, numbers, dates and chains
//! the records itself.
//!
//! The protocol is lines of JSON on a Unix socket. A [`Request`] gets one [`Answer`].

mod client;
mod quota;
mod server;

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use client::{Client, adopt};
pub use server::Collector;

use super::Record;

/// No flag or variable moves these: a user could name a place of their own.
pub const SOCKET: &str = "/var/run/cordon/audit.sock";
pub const STORE: &str = "/var/log/cordon";

const VERSION: u32 = 1;

/// Above any record of Cordon's, and with the collector's additions still below a reader's limit.
const LONGEST_LINE: u64 = super::MAX_LINE / 2;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    /// Begins a session, or goes on with one of the same user's whose connection was lost.
    Open {
        v: u32,
        session: Option<String>,
    },
    Record(Box<Record>),
    Seal {},
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    /// The session's name, and the number of its last record.
    Stored {
        session: String,
        seq: u64,
    },
    Refused(String),
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

fn receive<T: DeserializeOwned>(stream: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    let length = stream.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    if line.ends_with(b"\n") {
        serde_json::from_slice(&line).map_err(|why| io::Error::new(ErrorKind::InvalidData, why))
    } else if length as u64 == LONGEST_LINE {
        let why = format!("a line is longer than {LONGEST_LINE} bytes");
        Err(io::Error::new(ErrorKind::InvalidData, why))
    } else {
        Err(io::Error::new(
            ErrorKind::UnexpectedEof,
            "the connection was closed",
        ))
    }
}
