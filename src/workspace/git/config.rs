//! Git configuration as the flat list of entries that `git config --list` would print.
//!
//! No library reads every odd file as git does, and here each difference is a hole. So this reader
//! is Cordon's own, and a test compares it with the real git.

use std::ffi::OsStr;
use std::fmt;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use bstr::ByteSlice;
use cordon_text::printable;

/// The largest configuration file that is read. Ten thousand tracked branches take a quarter of it.
pub const MAX_SIZE: u64 = 4 << 20;

/// Each entry repeats its section's header, so without these a small file could be a large job.
const MAX_HEADER: usize = 1024;
const MAX_ENTRIES: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Entry {
    /// In lower case.
    pub section: Rc<str>,
    pub subsection: Option<Rc<[u8]>>,
    /// In lower case.
    pub name: String,
    /// Empty for a key that stands alone.
    pub value: Vec<u8>,
}

impl Entry {
    /// Whether this is `section.name`, with no subsection.
    pub fn is(&self, section: &str, name: &str) -> bool {
        *self.section == *section && self.name == name && self.subsection.is_none()
    }

    /// The entry of a key that is given whole, as `core.hooksPath`.
    pub fn new(key: &[u8], value: &[u8]) -> Self {
        let value = value.to_vec();
        Self {
            value,
            ..Self::under(&[key.to_ascii_lowercase(), vec![0]].concat())
        }
    }

    /// To git a key is one dotted string, however the header spelt it.
    fn under(header: &[u8]) -> Self {
        // That string ends at a NUL, so a header can hold a whole key of its own.
        let (header, name) = match header.split_once_str("\0") {
            Some((key, _)) => key.rsplit_once_str(".").unwrap_or((key, b"")),
            None => (header, &b""[..]),
        };
        let (section, subsection) = match header.split_once_str(".") {
            Some((section, subsection)) => (section, Some(subsection.into())),
            None => (header, None),
        };
        Self {
            section: section.to_str_lossy().into(),
            subsection,
            name: name.to_str_lossy().to_ascii_lowercase(),
            value: Vec::new(),
        }
    }
}

/// The key, fit for a terminal. Values stay out of messages, since a URL may hold a token.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |part: &[u8]| printable(OsStr::from_bytes(&part[..part.len().min(100)]));
        write!(f, "{}.", short(self.section.as_bytes()))?;
        match &self.subsection {
            Some(address) if address.contains(&b'@') && address.contains(&b':') => {
                f.write_str("*.")?
            }
            Some(subsection) => write!(f, "{}.", short(subsection))?,
            None => {}
        }
        f.write_str(&short(self.name.as_bytes()))
    }
}

/// Why the reading stopped before the end.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    /// Git stops here too.
    #[error("line {0} is not git configuration")]
    Syntax(usize),
    /// Git would read on.
    #[error("it has over {MAX_ENTRIES} keys, or a section name of over {MAX_HEADER} bytes")]
    Limit,
}

/// Where an entry stands in its file, to the end of its line, and where its section's header does.
pub struct Span {
    pub header: Range<usize>,
    pub entry: Range<usize>,
}

/// The entries, as far as they could be read.
pub fn parse(bytes: &[u8]) -> (Vec<Entry>, Option<Stop>) {
    parse_noting(bytes, drop)
}

/// As [`parse`], and tells `note` of each entry's place.
pub fn parse_noting(bytes: &[u8], mut note: impl FnMut(Span)) -> (Vec<Entry>, Option<Stop>) {
    let offset = |reader: &Reader<'_>| bytes.len() - reader.0.len();
    let mut section = 0..0;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut reader = Reader(text);
    let mut entries = Vec::new();
    let mut template = Entry::under(b"");
    let stop = loop {
        let start = offset(&reader);
        let is_sound = match reader.next() {
            None => break None,
            Some(byte) if is_space(byte) => true,
            Some(b'#' | b';') => {
                reader.skip_line();
                true
            }
            Some(b'[') => match reader.header() {
                Some(header) if header.len() > MAX_HEADER => break Some(Stop::Limit),
                header => {
                    section = start..offset(&reader);
                    header.map(|text| template = Entry::under(&text)).is_some()
                }
            },
            Some(_) if entries.len() == MAX_ENTRIES => break Some(Stop::Limit),
            Some(first) => {
                let entry = reader.entry(first, &template);
                let span = Span {
                    header: section.clone(),
                    entry: start..offset(&reader),
                };
                let entry = entry.inspect(|_| note(span));
                entry.map(|entry| entries.push(entry)).is_some()
            }
        };
        if !is_sound {
            let read = &text[..text.len() - reader.0.len()];
            break Some(Stop::Syntax(read.lines().count()));
        }
    };
    (entries, stop)
}

fn is_space(byte: u8) -> bool {
    b" \t\r\n".contains(&byte)
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

/// What is left of the text. Its methods give `None` for bad syntax.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn next(&mut self) -> Option<u8> {
        let (byte, rest) = match self.0 {
            [b'\r', b'\n', rest @ ..] => (b'\n', rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return None,
        };
        self.0 = rest;
        Some(byte)
    }

    fn next_in_line(&mut self) -> Option<u8> {
        self.next().filter(|byte| *byte != b'\n')
    }

    fn skip_line(&mut self) {
        while self.next_in_line().is_some() {}
    }

    fn take_while(&mut self, is_wanted: impl Fn(u8) -> bool) -> Vec<u8> {
        let length = self.0.iter().take_while(|byte| is_wanted(**byte)).count();
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken.to_ascii_lowercase()
    }

    /// What follows a `[`, as one dotted string.
    fn header(&mut self) -> Option<Vec<u8>> {
        let mut header = self.take_while(|byte| is_in_name(byte) || byte == b'.');
        if !self.take_while(|byte| b" \t\r".contains(&byte)).is_empty() {
            self.next().filter(|byte| *byte == b'"')?;
            header.push(b'.');
            loop {
                match self.next_in_line()? {
                    b'"' => break,
                    b'\\' => header.push(self.next_in_line()?),
                    byte => header.push(byte),
                }
            }
        }
        (self.next()? == b']' && !header.is_empty()).then_some(header)
    }

    fn entry(&mut self, first: u8, template: &Entry) -> Option<Entry> {
        let first = Some(first.to_ascii_lowercase()).filter(u8::is_ascii_alphabetic)?;
        let name = [vec![first], self.take_while(is_in_name)].concat();
        self.take_while(|byte| b" \t".contains(&byte));
        let mut entry = template.clone();
        if entry.name.is_empty() {
            entry.name = name.to_str_lossy().into_owned();
        }
        match self.next_in_line() {
            Some(b'=') => entry.value = self.value()?,
            Some(_) => return None,
            None => {}
        }
        Some(entry)
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        let (mut value, mut is_quoted) = (Vec::new(), false);
        // The length without the bare white space at the end.
        let mut solid = 0;
        while let Some(byte) = self.next_in_line() {
            match byte {
                _ if is_space(byte) && !is_quoted => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'#' | b';' if !is_quoted => {
                    self.skip_line();
                    break;
                }
                b'"' => is_quoted = !is_quoted,
                b'\\' => match self.next_in_line() {
                    None => {}
                    Some(b'n') => value.push(b'\n'),
                    Some(b't') => value.push(b'\t'),
                    Some(b'b') => value.push(8),
                    Some(byte @ (b'\\' | b'"')) => value.push(byte),
                    Some(_) => return None,
                },
                _ => value.push(byte),
            }
            solid = value.len();
        }
        value.truncate(value.find_byte(0).unwrap_or(solid).min(solid));
        (!is_quoted).then_some(value)
    }
}
