//! A command that is not shown a held file takes the host's state for a change, and could commit it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cordon_files::open_regular;
use cordon_parser::Parser;
use cordon_text::printable;

use super::change::Change;
use super::earlier::is_untouched;
use super::items::in_effect;
use crate::git::index::{self, Names};
use crate::git::layout::dot_git_target;
use crate::journal::Header;
use crate::quarantine::Item;
use crate::tree::Tree;

/// What to say of the tracked files that are held, and are not among those `shown` to the command.
pub fn warning(
    state_dir: &Path,
    header: &Header,
    shown: &[PathBuf],
    tree: &mut Tree,
    parser: &Parser,
) -> Option<String> {
    let mut indexes = BTreeMap::new();
    let mut is_tracked = |path: &Path| {
        let mut above = path.ancestors().skip(1);
        let (top, git_dir) = above.find_map(|dir| Some((dir, dot_git_target(dir)?)))?;
        let name = path.strip_prefix(top).ok()?.as_os_str().as_encoded_bytes();
        let read = |file: &PathBuf| index::read::<Names>(open_regular(file).ok()?, parser);
        let names = indexes.entry(git_dir.join("index"));
        let names = names.or_insert_with_key(read).as_ref()?;
        Some(names.iter().any(|tracked| tracked == name))
    };
    let is_unseen = |item: &Item| {
        let held = item.held.as_ref().filter(|it| it.change == Change::Write);
        !shown.contains(&item.path)
            && held.is_some_and(|held| is_untouched(item, held, tree).unwrap_or(false))
            && is_tracked(&item.path) == Some(true)
    };
    let mut items = in_effect(state_dir, &header.trees);
    items.retain(is_unseen);
    let first = printable(&items.first()?.path);
    let more = match items.len() {
        1 => String::new(),
        count => format!(" and {} more", count - 1),
    };
    let sessions = BTreeSet::from_iter(items.iter().map(|item| item.session.as_str()));
    Some(format!(
        "WARNING: this command does not see what is held at {first}{more}, so `git commit -a` \
         would take that out of the branch. To prevent it: cordon quarantine restore {}",
        Vec::from_iter(sessions).join(" ")
    ))
}
