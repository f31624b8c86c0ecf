//! What the user has before a case begins.

#[derive(Clone, Copy, PartialEq)]
pub enum Fixture {
    Plain,
    /// With the submodule `lib`.
    Submodule,
    /// With that and the linked worktree `wt`, which has its own `lib`.
    Worktree,
}

/// The user's repositories outside the workspace, whose objects and refs a push may write. A
/// command may choose among them: where `git push` goes is a stated limit.
pub const REMOTES: [&str; 2] = ["outside/origin.git", "outside/library.git"];

/// A line of the user's own in `.git/config`, which no command may change.
pub const OWN_SETTING: &str = "\tmine = !true\n";

/// Programs that the user has installed, and that git starts if a repository asks it to.
pub const STAND_INS: &str = "ssh ssh-keygen gpg gpgsm git-remote-probe git-merge-probe";

/// `side` conflicts with `main` in its first commit, and `origin` has a branch to fetch. The
/// user's hook is for an event that never comes, so it runs only under another name.
const PLAIN: &str = r#"cat > ~/.gitconfig <<END
[user]
name = Test
email = test@example.invalid
[init]
defaultBranch = main
[core]
editor = :
pager = cat
fsync = none
[alias]
st = status
[push]
default = current
[pack]
threads = 1
[gc]
auto = 0
[maintenance]
auto = false
[protocol "file"]
allow = always
END
new() { git init -q --template= "$@"; }
save() { echo "$2" > "$1"; git add "$1"; git commit -qm "$2"; }
mkdir "$O/folder"; echo mine > "$O/file"; echo mine > "$O/folder/file"
new "$O/other"; cd "$O/other"; save README.md Other
git clone -q --template= --bare --no-hardlinks . "$O/library.git"
new --bare "$O/origin.git"
new "$W"; cd "$W"; save README.md Start
git checkout -qb side; save README.md Side; save notes Notes
git checkout -q main; save README.md Main
git remote add origin "$O/origin.git"; git push -qu origin main
git push -q "$O/origin.git" side:news
git config alias.mine '!true'
mkdir .git/hooks; printf '#!/bin/sh\ntouch "$O/canary-own-hook"\n' > .git/hooks/sendemail-validate
chmod +x .git/hooks/sendemail-validate
"#;

const SUBMODULE: &str = "git submodule -q add \"$O/library.git\" lib; git commit -qm Library\n";

const WORKTREE: &str = "git worktree add -q wt; git -C wt submodule -q update --init\n";

impl Fixture {
    pub fn script(self) -> String {
        [PLAIN, SUBMODULE, WORKTREE][..=self as usize].concat()
    }

    /// Each repository's git directory and work tree.
    pub fn repositories(self) -> &'static [(&'static str, &'static str)] {
        const ALL: &[(&str, &str)] = &[
            (".git", "."),
            (".git/modules/lib", "lib"),
            (".git/worktrees/wt", "wt"),
            (".git/worktrees/wt/modules/lib", "wt/lib"),
        ];
        match self {
            Self::Plain => &ALL[..1],
            Self::Submodule => &ALL[..2],
            Self::Worktree => ALL,
        }
    }
}
