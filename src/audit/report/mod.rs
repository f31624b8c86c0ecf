//! One HTML page about many sessions, for a reviewer.
//!
//! `digest` counts every record, and keeps as much markup as there is room for. Text from a record
//! only ever stands escaped. The script filters rows, and makes none.

mod digest;
mod fleet;
mod html;
mod page;
mod rows;
mod sheet;
mod timeline;
mod totals;

pub use digest::Digest;
pub use page::page;
pub use sheet::Sheet;
