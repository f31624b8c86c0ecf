//! The collector: a process of root's that keeps a copy of each session where its user cannot
//! change it. It believes the kernel about who is speaking, and names, numbers, dates and chains
//! the records itself.
//!
//! The protocol is lines of JSON on a Unix socket. A [`Request`] gets one [`Response`].

mod client;
mod quota;
mod server;

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use cordon_files::{LineEnd, Lines};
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
const LONGEST_LINE: usize = super::read::MAX_LINE / 2 - 1;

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
enum Response {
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

fn lines<S: Read>(stream: S) -> Lines<BufReader<S>> {
    Lines::new(BufReader::new(stream), LONGEST_LINE)
}

fn receive<T: DeserializeOwned>(lines: &mut Lines<impl BufRead>) -> io::Result<T> {
    match lines.read()?.map(|line| (line.end, line.bytes)) {
        Some((LineEnd::Newline, line)) => {
            serde_json::from_slice(&line).map_err(|why| io::Error::new(ErrorKind::InvalidData, why))
        }
        Some((LineEnd::TooLong, _)) => {
            let why = format!("a line is longer than {LONGEST_LINE} bytes");
            Err(io::Error::new(ErrorKind::InvalidData, why))
        }
        _ => Err(io::Error::new(
            ErrorKind::UnexpectedEof,
            "the connection was closed",
        )),
    }
}
