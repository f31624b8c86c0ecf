//! What the journal notes of a file that git takes orders from, before a command changes it.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cordon_files::read_limited;
use cordon_parser::Parser;

use super::config::MAX_SIZE;
use super::content::{ControlFile, Mark};
use super::layout::names_a_head;
use super::names::{Syntax, control_files};
use crate::state::Node;
use crate::tree::Tree;

/// The mark of a `HEAD` that git accepts.
pub const VALID_HEAD: Mark = [0; 16];

/// Whether a file of this name could be one that git takes orders from.
pub fn is_control(path: &Path) -> bool {
    path.ends_with("HEAD") || path.ends_with(".git") || syntax_of(path).is_some()
}

/// Any folder may come to be a git directory, so this goes by the end of the path alone.
fn syntax_of(path: &Path) -> Option<Syntax> {
    let bytes = path.as_os_str().as_bytes();
    let is_end = |name: &str| bytes.ends_with(name.as_bytes()) && path.ends_with(name);
    let row = control_files().iter().find(|(name, _)| is_end(name));
    row.map(|(_, syntax)| *syntax)
}

/// What the control file at `path` holds now.
pub fn marks(tree: &mut Tree, path: &Path, node: &Node, parser: &Parser) -> Vec<Mark> {
    if path.ends_with("HEAD") {
        let valid = match &node.target {
            Some(target) => target.as_bytes().starts_with(b"refs/"),
            None => tree.open_file(path).is_ok_and(names_a_head),
        };
        return Vec::from_iter(valid.then_some(VALID_HEAD));
    }
    let bytes = tree
        .open_file(path)
        .and_then(|file| read_limited(file, MAX_SIZE));
    let input = syntax_of(path)
        .zip(bytes.ok())
        .map(|(syntax, bytes)| ControlFile::input(syntax, &bytes));
    let lines = input.and_then(|input| parser.parse::<ControlFile>(&input).ok()?);
    lines.iter().flatten().map(|line| line.mark).collect()
}
