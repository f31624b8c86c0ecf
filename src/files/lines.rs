//! Cuts a stream into lines, in bounded memory.

use std::io::{self, BufRead, Read};

#[derive(Debug, PartialEq, Eq)]
pub struct Line {
    /// Without the newline.
    pub bytes: Vec<u8>,
    pub end: LineEnd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LineEnd {
    Newline,
    /// The stream ended in the middle of the line.
    Eof,
    /// Reported as soon as the limit is passed. The rest of the line is dropped as it comes.
    TooLong,
}

/// An error loses nothing that was read, so a source that never blocks can be tried again.
pub struct Lines<R> {
    pub source: R,
    longest: usize,
    partial: Vec<u8>,
    is_skipping: bool,
}

impl<R: BufRead> Lines<R> {
    /// A line may hold `longest` bytes, not counting its newline.
    pub fn new(source: R, longest: usize) -> Self {
        Self {
            source,
            longest,
            partial: Vec::new(),
            is_skipping: false,
        }
    }

    /// `None` at the end of the stream.
    pub fn read(&mut self) -> io::Result<Option<Line>> {
        self.skip_rest()?;
        let room = self.longest + 1 - self.partial.len();
        let mut source = (&mut self.source).take(room as u64);
        source.read_until(b'\n', &mut self.partial)?;
        let mut bytes = std::mem::take(&mut self.partial);
        let end = match bytes.pop_if(|byte| *byte == b'\n') {
            Some(_) => LineEnd::Newline,
            None if bytes.len() > self.longest => LineEnd::TooLong,
            None if bytes.is_empty() => return Ok(None),
            None => LineEnd::Eof,
        };
        self.is_skipping = end == LineEnd::TooLong;
        Ok(Some(Line { bytes, end }))
    }

    /// Drops the rest of a line that was too long now, rather than at the next read, and says how
    /// many bytes that was.
    pub fn skip_rest(&mut self) -> io::Result<usize> {
        if !self.is_skipping {
            return Ok(0);
        }
        let skipped = self.source.skip_until(b'\n')?;
        self.is_skipping = false;
        Ok(skipped)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufReader, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    fn line(text: &str, end: LineEnd) -> Option<Line> {
        let bytes = text.into();
        Some(Line { bytes, end })
    }

    #[test]
    fn a_line_past_the_limit_costs_only_itself() {
        let mut lines = Lines::new(&b"abc\nabcdefgh\n\nab"[..], 3);
        assert_eq!(lines.read().unwrap(), line("abc", LineEnd::Newline));
        assert_eq!(lines.read().unwrap(), line("abcd", LineEnd::TooLong));
        assert_eq!(lines.read().unwrap(), line("", LineEnd::Newline));
        assert_eq!(lines.read().unwrap(), line("ab", LineEnd::Eof));
        assert_eq!(lines.read().unwrap(), None);
    }

    #[test]
    fn a_line_that_arrives_in_parts_is_read_whole() {
        let (mut writer, reader) = UnixStream::pair().unwrap();
        reader.set_nonblocking(true).unwrap();
        let mut lines = Lines::new(BufReader::new(reader), 3);
        writer.write_all(b"ab").unwrap();
        assert_eq!(lines.read().unwrap_err().kind(), io::ErrorKind::WouldBlock);
        writer.write_all(b"c\n").unwrap();
        assert_eq!(lines.read().unwrap(), line("abc", LineEnd::Newline));
    }
}
