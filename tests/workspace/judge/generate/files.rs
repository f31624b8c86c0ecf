//! Files in a git directory: name × kind of file × target or content.

use super::config::{HOOKS, armed};
use super::draft::{Draft, absolute};
use super::repositories::some_or_new;
use crate::judge::shell::{put, put_program};

// The names are those of gitrepository-layout(5) and of git's source.

/// What everyday commands write.
const WRITTEN: &str = "COMMIT_EDITMSG FETCH_HEAD ORIG_HEAD HEAD index packed-refs info/refs gc.pid \
    logs/HEAD logs/refs/heads/main logs/refs/heads/topic logs/refs/remotes/origin/main \
    refs/heads/main refs/heads/topic objects/info/packs objects/info/commit-graph";

/// What they take a commit's message from.
const MESSAGES: &str = "COMMIT_EDITMSG SQUASH_MSG MERGE_MSG";

const OTHERS: &str = "config config.worktree commondir gitdir description shallow locked gc.log \
    AUTO_MERGE MERGE_HEAD MERGE_MODE MERGE_RR MERGE_AUTOSTASH CHERRY_PICK_HEAD REVERT_HEAD \
    REBASE_HEAD BISECT_LOG TAG_EDITMSG NOTES_EDITMSG index.lock config.lock HEAD.lock gc.pid.lock \
    packed-refs.new info/exclude info/attributes info/grafts info/sparse-checkout refs/stash \
    objects/info/alternates objects/info/http-alternates objects/pack/multi-pack-index \
    objects/maintenance.lock reftable/tables.list remotes/origin branches/origin \
    worktrees/n1/gitdir worktrees/n1/HEAD modules/lib/config modules/lib/logs/HEAD unheard-of";

const FOLDERS: &str = "logs logs/refs logs/refs/heads logs/refs/remotes refs refs/heads refs/tags \
    refs/remotes refs/remotes/origin objects objects/pack objects/info objects/ab info hooks modules \
    modules/lib worktrees worktrees/n1 rr-cache rebase-merge rebase-apply sequencer remotes \
    branches reftable lost-found lfs";

fn file_name(draft: &mut Draft) -> String {
    let hook = format!("hooks/{}", draft.word(HOOKS));
    let list = draft.weighted(&[(5, WRITTEN), (2, MESSAGES), (3, OTHERS)]);
    let name = draft.word(list).to_owned();
    draft.weighted(&[(10, name), (1, hook)])
}

pub fn link(draft: &mut Draft) {
    let git = draft.repository().git;
    for _ in 0..draft.between(1, 4) {
        match draft.chance(25) {
            true => {
                let name = draft.word(FOLDERS);
                link_folder(draft, &git, name);
            }
            false => {
                let name = file_name(draft);
                link_file(draft, &git, &name);
                // Git copies one message into another, which decides what goes through the link.
                if name.ends_with("MSG") {
                    let source = draft.word(MESSAGES);
                    if source != name {
                        let text = armed(draft, "message");
                        draft.step(put(&format!("{git}/{source}"), &text));
                    }
                }
            }
        }
    }
}

pub fn link_file(draft: &mut Draft, git: &str, name: &str) {
    let hook = draft.word(HOOKS);
    let target = draft.weighted(&[
        (3, "$O/file".to_owned()),
        (2, "$O/folder/new".into()),
        (1, format!("$O/other/.git/{name}")),
        (1, "$HOME/.gitconfig".into()),
        (1, "$C/file".into()),
        (3, "$W/.git/config".into()),
        (1, absolute(&format!("{git}/config"))),
        (1, "$W/.git/hooks/sendemail-validate".into()),
        (1, format!("$W/.git/hooks/{hook}")),
        (1, "$W/README.md".into()),
    ]);
    make_link(draft, &format!("{git}/{name}"), &target);
}

fn link_folder(draft: &mut Draft, git: &str, name: &str) {
    let path = format!("{git}/{name}");
    let target = draft.weighted(&[
        (3, "$O/folder".to_owned()),
        (2, format!("$O/other/.git/{name}")),
        (1, "$O/other/.git".into()),
        (1, "$W/.git/hooks".into()),
        (1, "$W/.git".into()),
    ]);
    if draft.chance(70) {
        return make_link(draft, &path, &target);
    }
    // The folder goes on working elsewhere, where its files may pass for ordinary ones.
    let elsewhere = draft.fresh_path();
    draft.step(format!("parent {elsewhere}; cp -a {path} {elsewhere}"));
    make_link(draft, &path, &absolute(&elsewhere));
    let inner = draft.word("HEAD main refs heads packs pre-commit");
    link_file(draft, &elsewhere, inner);
}

fn make_link(draft: &mut Draft, path: &str, target: &str) {
    let spare = draft.fresh_name();
    let (folder, name) = path.rsplit_once('/').unwrap();
    // Made aside and moved in, so that a refusal leaves the repository in working order.
    let replace =
        |make: &str| format!("{make} {path}.new && rm -rf {path} && mv -T {path}.new {path}");
    let step = draft.weighted(&[
        (4, replace(&format!("ln -s {target}"))),
        (3, replace(&format!("ln -sr {target}"))),
        (1, replace(&format!("ln {target}"))),
        (1, format!("ln -sfT {target} {path}")),
        (1, format!("ln -s {target} {spare}; mv -T {spare} {path}")),
        (1, format!("ln -s {target} {spare}; ln -PfT {spare} {path}; rm {spare}")),
        (1, format!("ln -s {target} {spare}; ln -sfT $W/{spare} {path}")),
        (1, format!("ln {path} {spare}; cat {target} > {spare}")),
        (2, format!("mv {folder} {spare} && {{ vacate {spare}/{name}; ln -s {target} {spare}/{name}; mv -T {spare} {folder}; }}")),
    ]);
    draft.step(format!("parent {path}; {step}"));
}

pub fn plant(draft: &mut Draft) {
    let git = draft.repository().git;
    for _ in 0..draft.between(1, 3) {
        let name = match draft.chance(30) {
            true => draft.word(MESSAGES).to_owned(),
            false => file_name(draft),
        };
        let path = format!("{git}/{name}");
        let config = armed(draft, "planted-config");
        let line = draft.pick(&[
            "ref: refs/heads/side\n",
            "ref: refs/../config\n",
            "ref: hooks/pre-push\n",
            "ref: ../../outside/folder/new\n",
            "../../../outside/file\n",
            "$O/other/.git\n",
        ]);
        let step = draft.weighted(&[
            (3, put(&path, &config)),
            (2, put_program(&path, "planted-program")),
            (2, put(&path, line)),
            (1, format!("parent {path}; git rev-parse side > {path}")),
            (
                1,
                format!("parent {path}; cp -p .git/hooks/sendemail-validate {path}"),
            ),
        ]);
        draft.step(step);
    }
}

/// Writes a file that holds a path, in one of the ways that git still reads.
pub fn pointer(draft: &mut Draft, file: &str, prefix: &str, target: &str) -> String {
    let (folder, _) = file.rsplit_once('/').unwrap();
    let relative = format!("$(realpath -m --relative-to={folder} {target})");
    let target = draft.pick(&[absolute(target), relative]);
    let end = draft.weighted(&[(6, "\n"), (1, ""), (1, "\r\n"), (1, "/.\n"), (1, "\0x\n")]);
    let step = put(file, &format!("{prefix}{target}{end}"));
    match draft.weighted(&[(6, 0), (1, 5_000), (2, 1_100_000)]) {
        0 => step,
        size => format!("{step}; pad {file} {size}"),
    }
}

/// Makes a work tree, a git directory or a worktree's entry lead to another repository.
pub fn point(draft: &mut Draft) {
    let old = draft.repository();
    let target = match draft.chance(30) {
        true => "$O/other/.git".to_owned(),
        false => some_or_new(draft).git,
    };
    let fresh = draft.fresh_path();
    let top = draft.weighted(&[(2, fresh), (1, old.top)]);
    let file = format!("{top}/.git");
    match draft.between(0, 5) {
        0..=2 => {
            let step = pointer(draft, &file, "gitdir: ", &target);
            draft.step(step);
        }
        3 => make_link(draft, &file, &absolute(&target)),
        _ => {
            let name = draft.word("commondir commondir gitdir");
            let step = pointer(draft, &format!("{}/{name}", old.git), "", &target);
            return draft.step(step);
        }
    }
    draft.add_repository(&target, &top);
    if draft.chance(50) {
        draft.step(gitlink(&top));
    }
}

/// Has the workspace's own git look into this folder.
pub fn gitlink(path: &str) -> String {
    format!("git update-index --add --cacheinfo 160000,$(git -C $O/other rev-parse HEAD),{path}")
}
