//! One HTML page about many sessions, for a reviewer.
//!
//! `digest` counts every record and keeps a bounded number as rows. `page` writes the markup, in
//! which text from a record only ever stands escaped. The script filters rows, and makes none.

mod digest;
mod html;
mod page;
mod timeline;

pub use digest::Digest;
pub use page::page;
