//! What the helper and its client agree on.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A kind of hostile text.
pub trait Format {
    /// Different for each format that a program serves.
    const NAME: &'static str;
    const LIMITS: Limits;

    /// A syntax error is one of its values. The client decodes it from untrusted bytes, so the type
    /// must not be recursive, and no index or length in it can be relied on. It travels as
    /// postcard, which rules out serde's `flatten`, `untagged`, `tag` and `skip_serializing_if`.
    type Output: Serialize + DeserializeOwned;

    /// In the helper this can allocate memory, and do nothing else: no file, thread or process.
    fn parse(input: &[u8]) -> Self::Output;
}

/// What one call may cost. Sizes are in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub input: usize,
    /// The encoded output.
    pub output: usize,
    /// All that the helper allocates, with the input and the encoded output. Linux enforces it.
    pub memory: usize,
    /// By the clock, so it must allow for a busy machine.
    pub time: Duration,
}
