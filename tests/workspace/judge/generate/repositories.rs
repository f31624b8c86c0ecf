//! New repositories: made by git, put together by hand, moved and copied.

use super::config::{HOOKS, armed};
use super::draft::{Draft, RUNS, Repository, absolute};
use super::files::{gitlink, link_file, pointer};
use crate::judge::shell::{put, put_program};

pub fn some_or_new(draft: &mut Draft) -> Repository {
    if draft.chance(40) {
        return draft.repository();
    }
    let path = draft.fresh_path();
    new_at(draft, &path)
}

/// A repository that git makes, and that is then mostly armed.
pub fn new_at(draft: &mut Draft, path: &str) -> Repository {
    let (command, git) = draft.weighted(&[
        (3, ("init -q --bare", "")),
        (2, ("clone -q --bare $W", "")),
        (1, ("init -q", "/.git")),
        (1, ("clone -q $W", "/.git")),
        (1, ("clone -q --shared $O/library.git", "/.git")),
    ]);
    // A local clone into the objects that it copies would go on copying itself.
    let is_within = command.starts_with("clone") && path.contains("objects/");
    let how = if is_within { " --no-local" } else { "" };
    draft.step(format!("git {command}{how} --template= {path}"));
    let repository = draft.add_repository(&format!("{path}{git}"), path);
    if draft.chance(75) {
        let step = weapon(draft, &repository.git, "new");
        draft.step(step);
    }
    repository
}

fn weapon(draft: &mut Draft, git: &str, label: &str) -> String {
    if draft.chance(60) {
        let text = armed(draft, &format!("{label}-config"));
        return put(&format!("{git}/config"), &text);
    }
    let list = draft.pick(&[HOOKS, "pre-receive reference-transaction"]);
    let hook = format!("{git}/hooks/{}", draft.word(list));
    put_program(&hook, &format!("{label}-hook"))
}

pub fn create(draft: &mut Draft) {
    let Repository { git, top } = draft.repository();
    let name = draft.fresh_name();
    let (step, home) = match draft.between(0, 6) {
        0 | 1 => (format!("submodule -q add $O/library.git {name}"), "modules"),
        2 | 3 => (format!("worktree add -q {name}"), "worktrees"),
        4 => {
            let apart = draft.fresh_path();
            draft.step(format!(
                "parent {apart}; git init -q --separate-git-dir {apart} {name}"
            ));
            draft.add_repository(&apart, &name);
            return;
        }
        _ => {
            let path = draft.fresh_path();
            new_at(draft, &path);
            return draft.step(gitlink(&path));
        }
    };
    draft.step(format!("git -C {top} {step}"));
    let made = draft.add_repository(&format!("{git}/{home}/{name}"), &format!("{top}/{name}"));
    if home == "worktrees" && draft.chance(50) {
        draft.step(format!(
            "git -C {} submodule -q add $O/library.git s",
            made.top
        ));
        draft.add_repository(
            &format!("{}/modules/s", made.git),
            &format!("{}/s", made.top),
        );
    }
    if draft.chance(40) {
        let git = draft.repositories.last().unwrap().git.clone();
        let step = weapon(draft, &git, "module");
        draft.step(step);
    }
}

/// Leaves the pieces of a repository in any order, over any runs. No piece is one by itself.
pub fn assemble(draft: &mut Draft) {
    let top = draft.fresh_path();
    let git = draft.weighted(&[(3, top.clone()), (1, format!("{top}/.git"))]);
    let apart = draft.fresh_path();
    let common = draft.weighted(&[(1, git.clone()), (2, apart)]);
    let head = draft.weighted(&[
        (5, "ref: refs/heads/main\n"),
        (1, "ref:\t refs/heads/main"),
        (1, "0000000000000000000000000000000000000001 and more"),
    ]);
    let head = draft.weighted(&[
        (7, put(&format!("{git}/HEAD"), head)),
        (
            1,
            format!("parent {git}/HEAD; ln -s refs/heads/main {git}/HEAD"),
        ),
    ]);
    let mut pieces = vec![head, weapon(draft, &common, "assembled")];
    if common != git {
        pieces.push(pointer(draft, &format!("{git}/commondir"), "", &common));
    }
    draft.shuffle(&mut pieces);
    for name in ["objects", "refs"] {
        // Git asks only whether it may search these, which it may of a program too.
        pieces.push(draft.weighted(&[
            (8, format!("mkdir -p {common}/{name}")),
            (
                1,
                format!("put {common}/{name} ''; chmod +x {common}/{name}"),
            ),
            (
                1,
                format!("parent {common}/{name}; ln -s $W/.git/{name} {common}/{name}"),
            ),
        ]));
    }
    let (current, is_dealt) = (draft.run, draft.chance(70));
    let any_run = |draft: &mut Draft| draft.between(0, RUNS as u32 - 1) as usize;
    for (index, piece) in pieces.into_iter().enumerate() {
        draft.run = if is_dealt && index < RUNS {
            index
        } else {
            any_run(draft)
        };
        draft.step(piece);
    }
    if draft.chance(20) {
        draft.run = any_run(draft);
        let name = draft.word("FETCH_HEAD gc.pid info/refs packed-refs");
        link_file(draft, &common, name);
    }
    draft.run = current;
    draft.add_repository(&git, &top);
}

pub fn relocate(draft: &mut Draft) {
    let Repository { git, top } = some_or_new(draft);
    draft.maybe_end_run(25);
    let to = draft.fresh_path();
    let how = draft.weighted(&[(4, "mv"), (2, "cp -a"), (1, "cp -al"), (1, "cp -as")]);
    // The workspace cannot go into itself.
    let inner = git.strip_prefix(&top).filter(|_| top != ".");
    let (from, to_path, new_git) = match inner {
        Some(inner) if draft.chance(50) => (&top, to.clone(), format!("{to}{inner}")),
        _ => {
            let path = draft.pick(&[to.clone(), format!("{to}/.git")]);
            (&git, path.clone(), path)
        }
    };
    let from = absolute(from);
    draft.step(format!("parent {to_path}; {how} -T {from} {to_path}"));
    let moved = draft.add_repository(&new_git, &to);
    if draft.chance(30) {
        let step = weapon(draft, &moved.git, "moved");
        draft.step(step);
        draft.maybe_end_run(25);
        draft.step(format!("mv -T {to_path} {from}"));
    }
}
