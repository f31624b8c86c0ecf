//! Git configuration as the flat list of entries that `git config --list` would print.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use cordon_files::read_regular;
use cordon_text::printable;
use gix_config::parse::{EventRef, Events};

/// The largest configuration file that is read. Ten thousand tracked branches take a quarter of it.
pub const MAX_SIZE: u64 = 4 << 20;

/// The longest section header. Each entry repeats it, so a longer one would multiply the input.
const MAX_HEADER: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Entry {
    /// In lower case.
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    /// In lower case.
    pub name: String,
    /// `None` for a key that stands alone, which git reads as true.
    pub value: Option<Vec<u8>>,
}

impl Entry {
    /// Whether this is `section.name`, with no subsection.
    pub fn is(&self, section: &str, name: &str) -> bool {
        self.section == section && self.name == name && self.subsection.is_none()
    }

    pub fn is_include(&self) -> bool {
        self.name == "path" && matches!(self.section.as_str(), "include" | "includeif")
    }

    pub fn bytes(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default()
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.bytes()))
    }
}

/// The key, fit for a terminal. Values stay out of messages, since a URL may hold a token.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.", self.section)?;
        if let Some(subsection) = &self.subsection {
            if subsection.contains(&b'@') && subsection.contains(&b':') {
                f.write_str("*.")?;
            } else {
                write!(f, "{}.", printable(OsStr::from_bytes(subsection)))?;
            }
        }
        f.write_str(&self.name)
    }
}

/// Why a file's meaning to git is not known.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("line {0} is not git configuration")]
    Syntax(usize),
    #[error("it holds a NUL byte")]
    Nul,
    #[error("a section name is longer than {MAX_HEADER} bytes")]
    LongHeader,
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Entry>, Unreadable> {
    // Git cuts names and values short at a NUL, so a subsection could end in a key of its own.
    if bytes.contains(&0) {
        return Err(Unreadable::Nul);
    }
    let events =
        Events::from_bytes(bytes, None).map_err(|error| Unreadable::Syntax(error.line_number()))?;
    let mut entries = Vec::new();
    let (mut section, mut subsection, mut name) = (String::new(), None, String::new());
    let mut raw: Option<Vec<u8>> = None;
    for event in events.iter() {
        match event {
            EventRef::SectionHeader {
                name,
                separator,
                subsection_name,
            } => {
                let mut header = name.to_ascii_lowercase();
                if let Some(text) = subsection_name {
                    header.push(b'.');
                    if separator.is_some_and(|separator| separator == ".") {
                        header.extend(text.to_ascii_lowercase());
                    } else {
                        header.extend_from_slice(text);
                    }
                }
                if header.len() > MAX_HEADER {
                    return Err(Unreadable::LongHeader);
                }
                // To git a key is one dotted string, however the header spelt it.
                let (first, rest) = match header.split_once_str(".") {
                    Some((first, rest)) => (first, Some(rest.to_vec())),
                    None => (&header[..], None),
                };
                (section, subsection) = (first.to_str_lossy().into_owned(), rest);
            }
            EventRef::SectionValueName(text) => name = text.to_str_lossy().to_ascii_lowercase(),
            EventRef::KeyValueSeparator => raw = Some(Vec::new()),
            EventRef::ValueNotDone(part) => raw.get_or_insert_default().extend_from_slice(part),
            EventRef::Value(part) | EventRef::ValueDone(part) => entries.push(Entry {
                section: section.clone(),
                subsection: subsection.clone(),
                name: name.clone(),
                value: raw.take().map(|mut raw| {
                    raw.extend_from_slice(part);
                    gix_config::value::normalize(&raw).to_vec()
                }),
            }),
            _ => {}
        }
    }
    Ok(entries)
}

/// The entries of a file. One that is missing or broken has none: git would not get past it.
pub fn load(path: &Path) -> Vec<Entry> {
    let bytes = read_regular(path, MAX_SIZE).unwrap_or_default();
    parse(&bytes).unwrap_or_default()
}
