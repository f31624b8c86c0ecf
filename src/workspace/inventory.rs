//! The scrub's evidence for a session that no broker watches.
//!
//! Before the command starts, one walk puts the control files of every repository on record, as if
//! each were about to be written. Afterwards a second walk finds the repositories again, and what
//! they hold that is not on record is new. Any other file is judged by its time of change, which
//! no program can forge. Nothing else is recorded, so such a session cannot be undone.

use std::io;
use std::path::PathBuf;

use cordon_text::progress;

use super::git::names::is_dot_git;
use super::journal::record::{Before, Recorded};
use super::tree::{MAX_PATH, Tree};
use super::{Intent, Journal};

/// Marks the folder of such a session.
pub const MARKER: &str = "unwatched";

/// A git directory's folders that hold no orders, and may be huge.
const BULK: [&str; 4] = ["objects", "refs", "logs", "lfs"];

pub fn take(tree: &mut Tree, journal: &Journal) -> io::Result<()> {
    let (files, _) = control_files(tree);
    tree.relock();
    files.iter().try_for_each(|path| {
        let is_small = |node: super::state::Node| node.size <= super::git::config::MAX_SIZE;
        let is_hook = path.parent().is_some_and(|dir| dir.ends_with("hooks"));
        let gives_orders = is_hook && !path.as_os_str().as_encoded_bytes().ends_with(b".sample")
            || super::git::marks::is_control(path);
        journal.before(
            match gives_orders && tree.state(path)?.is_some_and(is_small) {
                true => Intent::Write(path),
                false => Intent::Metadata(path),
            },
        )
    })
}

/// Adds what has appeared since [`take`].
pub fn complete(recorded: &mut Recorded, tree: &mut Tree) {
    let (files, unknown) = control_files(tree);
    recorded.unknown.extend(unknown);
    for path in files {
        let before = Before {
            state: None,
            ignored: false,
            marks: Vec::new(),
        };
        recorded.before.insert_new(&path, before);
    }
}

/// Each `.git`, and all that lies in a git directory but its bulk. Then the folders that lie too
/// deep to be looked into here.
fn control_files(tree: &mut Tree) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let (mut files, mut unknown) = (Vec::new(), Vec::new());
    let roots = tree.roots().iter();
    let mut waiting: Vec<_> = roots.map(|(root, _)| (root.clone(), false)).collect();
    let _task = progress::begin("looking for repositories", 0);
    while let Some((dir, is_inside)) = waiting.pop() {
        progress::advance(1);
        if dir.as_os_str().len() > MAX_PATH {
            unknown.push(dir);
            continue;
        }
        let children = tree.list(&dir).unwrap_or_default();
        let has = |name: &str| {
            children
                .iter()
                .any(|child| child.name.eq_ignore_ascii_case(name))
        };
        let is_git_dir = is_dot_git(&dir) || has("commondir") || has("objects") && has("refs");
        for child in &children {
            let path = dir.join(&child.name);
            if is_inside || is_git_dir || is_dot_git(&path) {
                files.push(path.clone());
            }
            // A repository can be planted even in the bulk of another.
            let is_bulk = is_git_dir && BULK.iter().any(|bulk| child.name == *bulk);
            if child.is_dir {
                waiting.push((path, (is_inside || is_git_dir) && !is_bulk));
            }
        }
    }
    (files, unknown)
}
