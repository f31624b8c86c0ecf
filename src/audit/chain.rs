//! The hash chain. A line ends in `,"hash":"HEX"}`, and that is the SHA-256 of the previous line's
//! `HEX` followed by all of this line that comes before the comma.

use sha2::{Digest, Sha256};

const OPENING: &[u8] = br#","hash":""#;
const CLOSING: &[u8] = br#""}"#;

/// A hash as it is written: 64 hexadecimal digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Link([u8; 64]);

impl Link {
    /// What stands before a session's first record.
    pub const START: Self = Self([b'0'; 64]);

    pub fn next(&self, content: &[u8]) -> Self {
        let digest = Sha256::new().chain_update(self.0).chain_update(content);
        let mut next = Self::START;
        hex::encode_to_slice(digest.finalize(), &mut next.0).expect("two digits for each byte");
        next
    }

    /// Turns a JSON object into the line that follows this link, and returns that line's link.
    pub fn attach(&self, object: &mut Vec<u8>) -> Self {
        object.pop();
        let next = self.next(object);
        for part in [OPENING, &next.0, CLOSING, b"\n"] {
            object.extend_from_slice(part);
        }
        next
    }

    /// A line's hashed content, and the link that it claims.
    pub fn split(line: &[u8]) -> Option<(&[u8], Self)> {
        let (rest, digits) = line.strip_suffix(CLOSING)?.split_last_chunk()?;
        Some((rest.strip_suffix(OPENING)?, Self(*digits)))
    }

    pub fn from_text(text: &str) -> Option<Self> {
        text.as_bytes().try_into().ok().map(Self)
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}
