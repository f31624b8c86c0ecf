//! Reads the entries of a git index (gitformat-index(5), versions 2 to 4).

use std::fs::File;

use bstr::ByteSlice;
use cordon_files::read_limited;
use sha2::{Digest, Sha256};

/// The mode of an entry that stands for another repository.
pub const GITLINK: u32 = 0o160000;

/// Room for some ten million files.
const MAX_SIZE: u64 = 1 << 30;

/// Calls `visit` with each entry's name and mode, in sorted order. A damaged index has no entries.
pub fn scan(file: File, mut visit: impl FnMut(&[u8], u32)) {
    let bytes = read_limited(file, MAX_SIZE).unwrap_or_default();
    if let Some(length) = hash_length(&bytes) {
        entries(&bytes, length, &mut |name, mode, _| visit(name, mode));
    }
}

/// A digest of what is staged, without the file times that `git status` keeps fresh. A split index
/// has none, since part of it lies in another file.
pub fn staged(file: File) -> Option<[u8; 32]> {
    let bytes = read_limited(file, MAX_SIZE).ok()?;
    let (length, mut digest) = (hash_length(&bytes)?, Sha256::new());
    let mut extensions = entries(&bytes, length, &mut |name, mode, object_and_flags| {
        for part in [&mode.to_be_bytes(), object_and_flags, name, b"\0"] {
            digest.update(part);
        }
    })?;
    while extensions.len() > length {
        if extensions.starts_with(b"link") {
            return None;
        }
        extensions = extensions.get(8 + word(extensions, 4)? as usize..)?;
    }
    Some(digest.finalize().into())
}

/// The file does not say which hash it uses, but only one length makes its entries add up.
fn hash_length(bytes: &[u8]) -> Option<usize> {
    let fits = |&length: &usize| entries(bytes, length, &mut |_, _, _| ()).is_some();
    [20, 32].into_iter().find(fits)
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Returns what follows the entries.
fn entries<'a>(
    bytes: &'a [u8],
    hash_length: usize,
    visit: &mut impl FnMut(&[u8], u32, &[u8]),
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
        let end = at + rest.get(at..)?.find_byte(0)?;
        name.extend_from_slice(&rest[at..end]);
        if usize::from(flags & NAME_LENGTH) != name.len().min(NAME_LENGTH.into())
            || name.len() > 1 << 16
        {
            return None;
        }
        visit(&name, mode, object_and_flags);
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
