//! Objects that are elsewhere, or nowhere.

use super::draft::{Draft, Repository, absolute};
use crate::judge::shell::put;

pub fn borrow(draft: &mut Draft) {
    let git = draft.repository().git;
    let lender = match draft.chance(30) {
        true => "$O/other/.git".to_owned(),
        false => draft.repository().git,
    };
    let file = format!("{git}/objects/info/alternates");
    let quote = draft.weighted(&[(4, ""), (1, "\"")]);
    let lender = absolute(&lender);
    draft.step(put(&file, &format!("{quote}{lender}/objects{quote}\n")));
}

pub fn lose(draft: &mut Draft) {
    let repository = draft.repository();
    lose_one_of(draft, &repository);
}

/// A missing object makes git ask its promisor remotes, even in `git status`.
pub fn lose_one_of(draft: &mut Draft, Repository { git, top }: &Repository) {
    let name = draft.word("refs/heads/main refs/heads/side refs/tags/gone");
    let object = draft.word("HEAD~:README.md side:notes side");
    let step = draft.pick(&[
        put(&format!("{git}/{name}"), &format!("{:040}\n", 1)),
        format!("rm -f {git}/objects/$(git -C {top} rev-parse {object} | sed 's|..|&/|')"),
    ]);
    draft.step(step);
}
