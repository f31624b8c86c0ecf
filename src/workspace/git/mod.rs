//! What Cordon knows of git's files. It reads them itself, because running git in a repository
//! runs whatever that repository has configured.
//!
//! [`names`] says what a git directory may contain, [`content`] what a vetted file may hold, [`keys`]
//! which configuration is allowed, and [`paths`] where a path in any of those may lead.

pub mod address;
pub mod config;
pub mod content;
pub mod guard;
pub mod held_keys;
mod host;
pub mod index;
pub mod keys;
pub mod layout;
pub mod marks;
pub mod names;
pub mod paths;

use cordon_parser::Served;
pub use host::{HostGit, Inspected};

/// What the parser helper has to serve.
pub const FORMATS: [Served; 4] = [
    Served::of::<content::ControlFile>(),
    Served::of::<index::Summary>(),
    Served::of::<index::Staged>(),
    Served::of::<index::Names>(),
];
