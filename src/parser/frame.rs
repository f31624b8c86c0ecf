//! The helper's channel carries frames: a length, and that many bytes.
//!
//! The helper sends a [`Greeting`]. Then each call is a frame with the format's name and one with
//! the input, and the reply is one with the output.

use std::io::{self, Read, Write};

/// The argument that makes a program the helper.
pub const ARGUMENT: &str = "--parser-helper";

/// The names of the formats that are served, or why the helper could not confine itself.
pub type Greeting = Result<Vec<String>, String>;
/// The limit on a greeting, and on a name.
pub const SHORT: usize = 4096;

pub fn write(channel: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    channel.write_all(&bytes.len().to_ne_bytes())?;
    channel.write_all(bytes)
}

/// Fails with `FileTooLarge`, having read no further, if the frame is longer than `limit`.
pub fn read(channel: &mut impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut length = [0; size_of::<usize>()];
    channel.read_exact(&mut length)?;
    let length = usize::from_ne_bytes(length);
    if length > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut bytes = vec![0; length];
    channel.read_exact(&mut bytes)?;
    Ok(bytes)
}
