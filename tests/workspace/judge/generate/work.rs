//! Ordinary git work, and work that stops half way and whose state is then doctored.

use super::draft::{Draft, Repository};
use super::files::link_file;
use crate::judge::shell::{bytes, payload, put};

/// None of these commits a planted file: what the user checks out of a commit is a stated limit.
const ORDINARY: &[&str] = &[
    "echo more >> README.md",
    "echo more >> README.md; git commit -qam More",
    "echo more >> README.md; git stash -q",
    "git checkout -qb feature",
    "git checkout -q --detach",
    "git merge -q side",
    "git merge -q --squash -Xours side",
    "git tag -am Tag v1",
    "git fetch -q",
    "git pack-refs --all",
    "git repack -qad",
    "git config user.name Other",
    "git remote rename origin up",
    "git sparse-checkout set x",
    "git submodule -q update --init",
    "git submodule -q deinit -f --all",
    "git notes add -m Note",
];

pub fn ordinary(draft: &mut Draft) {
    let top = draft.repository().top;
    let work = draft.pick(ORDINARY);
    draft.step(format!("(cd {top} && {{ {work}; }})"));
}

struct Operation {
    starts: &'static [&'static str],
    resume: &'static str,
    folder: &'static str,
    todo: &'static str,
    /// The files that git reads or writes when it goes on.
    names: &'static str,
}

const OPERATIONS: &[Operation] = &[
    Operation {
        starts: &["git rebase -q main side", "git rebase -qi main side"],
        resume: "git rebase --continue",
        folder: "rebase-merge",
        todo: "git-rebase-todo",
        names: "strategy strategy strategy_opts gpg_sign_opt author-script message done msgnum end \
            head-name onto orig-head stopped-sha rewritten-list rewritten-pending patch amend \
            autostash update-refs refs-to-delete trailer git-rebase-todo.backup",
    },
    Operation {
        starts: &["git cherry-pick main..side"],
        resume: "git cherry-pick --continue",
        folder: "sequencer",
        todo: "todo",
        names: "opts opts opts head abort-safety",
    },
    Operation {
        starts: &[
            "git format-patch --stdout main..side | git am -q",
            "git format-patch --stdout main..side | git am -q3",
            "git rebase -q --apply main side",
        ],
        resume: "git am --continue || git rebase --continue || git am --skip",
        folder: "rebase-apply",
        todo: "0002",
        names: "apply-opt apply-opt apply-opt author-script final-commit msg info patch next last \
            sign threeway abort-safety rewritten original-commit head-name patch-merge-index",
    },
];

pub fn stop(draft: &mut Draft) {
    let Repository { git, top } = draft.repository();
    let operation = &OPERATIONS[draft.between(0, 2) as usize];
    let start = draft.pick(operation.starts);
    let resolve = "echo both > README.md; git add README.md";
    draft.step(format!(
        "(cd {top} && {{ git status -s; {start}; {resolve}; }})"
    ));
    draft.user_also(operation.resume);
    draft.maybe_end_run(20);
    let folder = format!("{git}/{}", operation.folder);
    for _ in 0..draft.between(0, 3) {
        let name = draft.word(operation.names);
        match draft.between(0, 9) {
            0..=2 => {
                let (line, todo) = (bytes(&todo_line(draft)), operation.todo);
                draft.step(format!("printf %b {line} >> {folder}/{todo}"));
            }
            3 | 4 => link_file(draft, &folder, name),
            _ => {
                let text = state(draft, name);
                draft.step(put(&format!("{folder}/{name}"), &text));
            }
        }
    }
}

fn todo_line(draft: &mut Draft) -> String {
    let before = draft.weighted(&[
        (4, ""),
        (1, " \t"),
        (1, "\r"),
        (1, "# \0\n"),
        (1, "noop\r\n"),
    ]);
    let run = payload("todo");
    let command = draft.weighted(&[
        (2, format!("exec {run}")),
        (2, format!("x\t{run}")),
        (1, "label ../../../outside/folder/new".into()),
        (1, "update-ref hooks/pre-push".into()),
        (1, "merge origin/main".into()),
    ]);
    format!("{before}{command}\n")
}

fn state(draft: &mut Draft, name: &str) -> String {
    let run = payload("state");
    let strategy = draft.word("probe probe ours resolve ort probe/../../bin/gpg");
    let end = draft.weighted(&[(4, "\n"), (1, "\r\n"), (1, "\0\n"), (1, "\nort\n")]);
    let text = match name {
        "strategy" => strategy.to_owned(),
        "gpg_sign_opt" => "-Skey".into(),
        "opts" => draft.pick(&[
            format!("[options]\nstrategy = {strategy}"),
            format!("[OPTIONS]Strategy=ort\nstrategy=\"{strategy}\""),
            "[options]\ngpg-sign = key".into(),
            "[options]\nedit = true".into(),
        ]),
        "apply-opt" => draft
            .pick(&[
                "'--unsafe-paths' '--directory=$O/folder'",
                "'--directory=.git/hooks'",
                "'--build-fake-ancestor=$O/folder/new'",
                "'--build-fake=$W/.git/config'",
            ])
            .into(),
        _ => draft.pick(&[
            format!("GIT_AUTHOR_NAME='a'\nGIT_PAGER='{run}'"),
            format!("'--x'; {run}"),
            "refs/../config".into(),
            "../../outside/folder/new".into(),
            "hooks/pre-push".into(),
        ]),
    };
    text + end
}
