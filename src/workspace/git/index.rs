//! Reads the entries of a git index (gitformat-index(5), versions 2 to 4).

use std::fs::File;
use std::time::Duration;

use bstr::ByteSlice;
use cordon_files::read_limited;
use cordon_parser::{Format, Limits, Parser};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The mode of an entry that stands for another repository.
const GITLINK: u32 = 0o160000;

/// Room for some ten million files.
pub const MAX_SIZE: u64 = 1 << 30;

const LIMITS: Limits = Limits {
    input: MAX_SIZE as usize,
    output: 64 << 20,
    memory: 3 << 29,
    time: Duration::from_secs(120),
};

/// The lengths of SHA-1 and SHA-256. The file does not say which it uses.
const HASH_LENGTHS: [usize; 2] = [20, 32];

/// What in an index bears on safety.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// The folders that are other repositories, or may be.
    pub repositories: Vec<Vec<u8>>,
    /// Git checks a name when it is staged, and trusts the index when it checks the file out.
    pub has_stray_name: bool,
    /// Git would find the same entries, or else none: with SHA-1, and with SHA-256.
    pub is_understood: [bool; 2],
}

impl Format for Summary {
    const NAME: &'static str = "git index";
    const LIMITS: Limits = LIMITS;
    type Output = Self;

    fn parse(bytes: &[u8]) -> Self {
        let mut summary = Self::default();
        summary.is_understood = HASH_LENGTHS.map(|length| {
            let mut starts = Vec::new();
            let rest = entries(bytes, length, &mut |entry| {
                let name = entry.name;
                summary.has_stray_name |= is_stray(name);
                let dir = name.strip_suffix(b"/HEAD");
                let dir = dir.or((entry.mode == GITLINK).then_some(name));
                summary.repositories.extend(dir.map(<[u8]>::to_vec));
                starts.push(entry.is_whole.then_some(entry.offset as u32));
            });
            !bytes.starts_with(b"DIRC")
                || rest.is_some_and(|rest| offsets_agree(bytes, length, rest, &starts))
        });
        summary
    }
}

/// A digest of what is staged, without the file times that `git status` keeps fresh. A split index
/// has none, since part of it lies in another file.
pub struct Staged;

impl Format for Staged {
    const NAME: &'static str = "git index digest";
    const LIMITS: Limits = LIMITS;
    type Output = Option<[u8; 32]>;

    fn parse(bytes: &[u8]) -> Self::Output {
        let (length, mut digest) = (hash_length(bytes)?, Sha256::new());
        let rest = entries(bytes, length, &mut |entry| {
            for part in [
                &entry.mode.to_be_bytes(),
                entry.object_and_flags,
                entry.name,
                b"\0",
            ] {
                digest.update(part);
            }
        })?;
        let is_split = extensions(rest, length).any(|(name, _)| name == b"link");
        (!is_split).then(|| digest.finalize().into())
    }
}

/// The entries' names, in sorted order. A damaged index has none.
pub struct Names;

impl Format for Names {
    const NAME: &'static str = "git index names";
    const LIMITS: Limits = Limits {
        output: MAX_SIZE as usize,
        memory: 3 << 30,
        ..LIMITS
    };
    type Output = Vec<Vec<u8>>;

    fn parse(bytes: &[u8]) -> Self::Output {
        let mut names = Vec::new();
        if let Some(length) = hash_length(bytes) {
            entries(bytes, length, &mut |entry| names.push(entry.name.to_vec()));
        }
        names
    }
}

/// `None` if the file cannot be read or parsed.
pub fn read<F: Format>(file: File, parser: &Parser) -> Option<F::Output> {
    parser.parse::<F>(&read_limited(file, MAX_SIZE).ok()?).ok()
}

/// Whether a path, which is meant to lie in the working tree, leads out of it or into a `.git`.
pub fn is_stray(path: &[u8]) -> bool {
    let is_dot_git = |name: &[u8]| {
        // Windows file systems know it by these names too.
        let name = &name[..name.rfind_not_byteset(b". ").map_or(0, |last| last + 1)];
        name.eq_ignore_ascii_case(b".git") || name.eq_ignore_ascii_case(b"git~1")
    };
    let mut names = path.split(|byte| *byte == b'/');
    path.starts_with(b"/") || names.any(|name| name == b".." || is_dot_git(name))
}

/// To read with several threads, git starts at the offsets of an extension, which it finds by way
/// of another. Each has to be the start of an entry that was seen here.
fn offsets_agree(bytes: &[u8], hash_length: usize, rest: &[u8], starts: &[Option<u32>]) -> bool {
    let last = bytes.len().checked_sub(12 + 2 * hash_length);
    let last = last.and_then(|at| bytes[at..].strip_prefix(b"EOIE"));
    let end = (bytes.len() - rest.len()) as u32;
    let is_table_sound = |table: &[u8]| {
        let mut next = 0;
        let mut blocks = table.get(4..).unwrap_or_default().chunks_exact(8);
        blocks.all(|block| {
            let start = starts.get(next).copied().flatten();
            next += word(block, 4).unwrap_or_default() as usize;
            start == word(block, 0) && next <= starts.len()
        })
    };
    let mut tables = extensions(rest, hash_length).filter(|(name, _)| *name == b"IEOT");
    last.is_none_or(|last| word(last, 4) == Some(end))
        && tables.all(|(_, table)| is_table_sound(table))
}

/// The name and the content of each. One that is cut short has what is left.
fn extensions(mut rest: &[u8], hash_length: usize) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        let size = word(rest, 4).filter(|_| rest.len() >= 8 + hash_length)? as usize;
        let (extension, next) = rest.split_at(rest.len().min(8 + size));
        rest = next;
        Some((&extension[..4], &extension[8..]))
    })
}

/// Only one length makes the entries of an honest file add up.
fn hash_length(bytes: &[u8]) -> Option<usize> {
    let fits = |&length: &usize| entries(bytes, length, &mut |_| ()).is_some();
    HASH_LENGTHS.into_iter().find(fits)
}

struct Entry<'a> {
    name: &'a [u8],
    mode: u32,
    object_and_flags: &'a [u8],
    offset: usize,
    /// Its name takes nothing from the one before.
    is_whole: bool,
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Returns what follows the entries.
fn entries<'a>(
    bytes: &'a [u8],
    hash_length: usize,
    visit: &mut impl FnMut(Entry<'_>),
) -> Option<&'a [u8]> {
    const EXTENDED: u16 = 0x4000;
    const NAME_LENGTH: u16 = 0xfff;
    let header = bytes.strip_prefix(b"DIRC")?;
    let version = word(header, 0).filter(|version| (2..=4).contains(version))?;
    let mut rest = header.get(8..)?;
    let mut name = Vec::new();
    for _ in 0..word(header, 4)? {
        let mode = word(rest, 24)?;
        let flags = u16::from_be_bytes(*rest.get(40 + hash_length..)?.first_chunk()?);
        let mut at = 42 + hash_length + if flags & EXTENDED == 0 { 0 } else { 2 };
        let object_and_flags = rest.get(40..at)?;
        // Version 4 gives a name as how much to cut from the one before, and what to add.
        let cut = if version == 4 {
            varint(rest, &mut at)?
        } else {
            name.len()
        };
        name.truncate(name.len().checked_sub(cut)?);
        let is_whole = name.is_empty();
        let end = at + rest.get(at..)?.find_byte(0)?;
        name.extend_from_slice(&rest[at..end]);
        if usize::from(flags & NAME_LENGTH) != name.len().min(NAME_LENGTH.into())
            || name.len() > 1 << 16
        {
            return None;
        }
        visit(Entry {
            name: &name,
            mode,
            object_and_flags,
            offset: bytes.len() - rest.len(),
            is_whole,
        });
        rest = rest.get(
            if version == 4 {
                end + 1
            } else {
                (end + 8) & !7
            }..,
        )?;
    }
    Some(rest)
}

fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
