//! What Landlock must let a command execute.

use std::path::{Path, PathBuf};

use cordon_policy::{Backing, Effect};

use crate::Plan;
use crate::native::survey::Survey;

/// The trees and files that may be executed.
///
/// A writable tree is granted whole, or nothing that is built at its top could run. The folder
/// that merely holds a writable file is not.
pub fn trees(plan: &Plan, survey: &Survey) -> Vec<PathBuf> {
    let view = &plan.view;
    let own = view
        .places()
        .iter()
        .filter(|place| ![Backing::Kernel, Backing::Borrowed].contains(&place.backing));
    let mut granted: Vec<PathBuf> = own.map(|place| place.path().into()).collect();
    let is_readable = |path: &&PathBuf| view.read(path).allowed;
    let (mut shown, hidden): (Vec<_>, Vec<_>) = survey.edges.keys().partition(is_readable);
    let grants = view
        .files
        .rules()
        .filter(|rule| rule.effect == Effect::AllowWrite);
    let trees: Vec<&Path> = grants
        .map(|rule| rule.base)
        .filter(|base| view.write(base).allowed && base.is_dir())
        .collect();
    granted.extend(trees.iter().map(PathBuf::from));
    let root = PathBuf::from("/");
    shown.push(&root);
    let mut waiting: Vec<PathBuf> = shown.into_iter().cloned().collect();
    while let Some(path) = waiting.pop() {
        if !view.read(&path).allowed || trees.contains(&path.as_path()) {
            continue;
        }
        // They are sorted, so what lies beneath a path follows it at once.
        let next = hidden.get(hidden.partition_point(|other| **other < path));
        if next.is_some_and(|other| other.starts_with(&path)) {
            let entries = std::fs::read_dir(&path).into_iter().flatten().flatten();
            let entries =
                entries.filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_symlink()));
            waiting.extend(entries.map(|entry| entry.path()));
        } else {
            granted.push(path);
        }
    }
    granted
}
