//! Turns what the session says into rows of a given width. Nothing here does I/O.
//!
//! Text from the model, a file or a command is made printable, and never starts in the first
//! column or in reverse video. Those two mark what Cordon itself says.

pub mod call;
pub mod diff;
pub mod entry;
pub mod highlight;
pub mod markdown;
pub mod stream;
mod table;
pub mod text;
