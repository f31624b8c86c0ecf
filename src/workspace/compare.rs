//! Compares files of any size.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

pub fn have_same_bytes(one: File, other: File) -> io::Result<bool> {
    let buffered = |file| BufReader::with_capacity(64 << 10, file);
    let (mut one, mut other) = (buffered(one), buffered(other));
    loop {
        let (these, those) = (one.fill_buf()?, other.fill_buf()?);
        let length = these.len().min(those.len());
        if length == 0 || these[..length] != those[..length] {
            return Ok(these.is_empty() && those.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}
