//! Git's ordinary work goes on, with nothing refused and nothing taken.

use crate::support::World;
use crate::{quarantined, script};

#[track_caller]
fn works(setup: &str, work: &str) -> World {
    let world = World::new();
    world.sh(script(setup));
    world
        .confined(script(work))
        .run()
        .ok()
        .stderr_lacks("cordon:");
    assert_eq!(quarantined(&world), [""; 0]);
    world
}

#[test]
fn init_and_clone() {
    let world = works(
        "",
        "git init -q a; git init -q --bare b; git clone -q . c; git clone -q --mirror . d; git init -q; git init -q --object-format=sha256 --ref-format=reftable e; git clone -q --depth 1 file://$PWD f",
    );
    world.sh("git config core.fileMode; git -C c config core.fileMode; git -C c config remote.origin.fetch").prints("true\ntrue\n+refs/heads/*:refs/remotes/origin/*\n");
}

#[test]
fn init_where_there_was_no_repository() {
    works(
        "rm -rf .git",
        "git init -q; git add -A; commit .; git config user.name Me",
    );
}

#[test]
fn a_clone_can_be_moved_copied_and_removed() {
    let world = works(
        "git clone -q . old",
        "git clone -q . a; mv a b; cp -a b c; tar c b | tar x -C c; git clone -q . /tmp/d; mv /tmp/d d; rm -rf b old",
    );
    world.sh("git -C c fsck; git -C c/b fsck; git -C d fsck; git -C d remote get-url origin");
}

#[test]
fn the_users_nested_repository_keeps_its_hooks_through_work_and_a_move() {
    let setup = "git init -q mine; hook mine/.git/hooks/post-merge; git init -q --bare remote; hook remote/hooks/post-merge; sleep 0.02";
    let world = works(
        setup,
        "commit mine; git -C mine checkout -qb x; git -C mine config user.name Me; git -C mine push -q ../remote x; git -C remote symbolic-ref HEAD refs/heads/x; chmod -R u+w remote",
    );
    world
        .confined("mv mine moved")
        .run()
        .ok()
        .stderr_lacks("cordon:");
    assert!(world.exists("moved/.git/hooks/post-merge") && world.exists("remote/hooks/post-merge"));
}

#[test]
fn remotes_branches_and_identity_beside_the_users_own_keys() {
    let setup = "git config alias.x '!ls'; git config core.editor ed; hook .git/hooks/post-merge";
    let world = works(
        setup,
        "git init -q --bare r; git remote add origin $PWD/r; git push -qu origin main; git remote add up git@example.invalid:a/b.git; git remote rename up other; git remote set-url other https://example.invalid/a.git; git remote remove other; git config user.name Me; git checkout -qb config; git push -qu origin config; git branch -m config hooks/config; git branch -q --unset-upstream; git gc -q",
    );
    world
        .sh("git config branch.main.remote; git config user.name; git config alias.x")
        .prints("origin\nMe\n!ls\n");
}

#[test]
fn worktrees_with_tracked_hooks_and_a_sparse_checkout() {
    let setup = "mkdir h; printf '#!/bin/sh\\n' > h/pre-commit; chmod +x h/*; git add h; commit .; git config core.hooksPath h; hook .git/hooks/post-merge";
    let world = works(
        setup,
        "git worktree add -q a; commit a; git worktree move a b; git worktree add -q c; git worktree remove c; git -C b sparse-checkout set h; git -C b worktree add -q ../d; git worktree prune",
    );
    world.sh("git -C b status; git -C d status");
    let inside = world.confined("git commit -q --allow-empty -m x && git config user.name Me && git sparse-checkout disable");
    inside
        .cwd(world.path("b"))
        .run()
        .ok()
        .stderr_lacks("cordon:");
}

#[test]
fn submodules_even_with_gits_own_names() {
    let setup = "git config --global protocol.file.allow always; git clone -q . ../outside/lib; \
                 for name in lib config tools/hooks; do git submodule -q add ../outside/lib $name; done; commit .; \
                 git submodule -q deinit --all; rm -rf .git/modules";
    let world = works(
        setup,
        "git submodule -q update --init; git -C lib checkout -qb config; commit lib; git -C config branch hooks/x; git -C tools/hooks config user.name Me; git submodule -q sync; git submodule -q add ../outside/lib new; git mv new newer; git submodule -q deinit -f config; rm -rf .git/modules/config",
    );
    let inside = world.confined("git commit -q --allow-empty -m x && git config user.name Me");
    inside
        .cwd(world.path("lib"))
        .run()
        .ok()
        .stderr_lacks("cordon:");
}

#[test]
fn an_interactive_rebase_with_exec_that_runs_to_its_end() {
    let world = works(
        "",
        "echo a > a; git add a; commit . A; echo b > b; git add b; commit . B; GIT_SEQUENCE_EDITOR='sed -i /B$/s/pick/fixup/' git rebase -qi --exec true HEAD~2",
    );
    world.sh("git log --format=%s").prints("A\nStart\n");
}

#[test]
fn the_users_own_exec_lines_stay_in_a_rebase_that_goes_on_confined() {
    let setup = "for m in A B C; do commit . $m; done; GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi --exec true HEAD~3";
    let world = works(setup, "git rebase --continue");
    assert!(
        world
            .read(".git/rebase-merge/git-rebase-todo")
            .contains("exec true")
    );
}

#[test]
fn folders_that_only_have_gits_names_stay() {
    let world = works(
        "",
        "mkdir -p config objects refs hooks x/objects x/refs; hook hooks/pre-commit; armed > x/config; echo 'a title' > HEAD; echo no > x/HEAD; echo text > x/.git",
    );
    assert!(world.exists("hooks/pre-commit") && world.exists("x/config") && world.exists("x/.git"));
}

#[test]
fn a_quiet_run_prints_nothing_and_leaves_no_session() {
    let world = works(
        "echo out > .gitignore; git add -A; commit .",
        "mkdir out; echo x > out/x; touch README.md; echo x > t; rm t; git status -s",
    );
    world.cordon(["changes"]).run().ok().prints("");
    world
        .sh("cd $XDG_STATE_HOME/cordon; find running workspaces -type f -printf '%f\\n' | sort")
        .prints("cache-owner\nsurvey\n");
}

#[test]
fn cargo_makes_repositories_and_builds_a_git_dependency_in_the_workspace() {
    let world = World::new();
    world.add_rust();
    world.sh("rm -rf .git");
    let work = r#"export CARGO_HOME=$PWD/home; cargo new -q --lib dep; git -C dep add -A; commit dep
        cargo new -q app; cd app; echo "dep = { git = 'file://$PWD/../dep' }" >> Cargo.toml; cargo check -q"#;
    world
        .confined(script(work))
        .run()
        .ok()
        .stderr_lacks("cordon:");
    world
        .sh("git -C app config core.fileMode; ls home/git/checkouts/*/*/.git/config")
        .stdout_has("true");
}

#[test]
fn npm_installs_a_git_dependency() {
    let setup = r#"git init -q dep; echo '{"name":"dep","version":"1.0.0"}' > dep/package.json; git -C dep add -A; commit dep; echo {} > package.json"#;
    let world = works(
        setup,
        "npm install --silent --offline --no-audit --no-update-notifier --cache cache git+file://$PWD/dep",
    );
    assert!(world.exists("node_modules/dep/package.json"));
}

#[test]
fn a_worktree_of_a_submodule_and_a_submodule_of_a_worktree() {
    let setup = "git config --global protocol.file.allow always; git clone -q . ../outside/lib";
    let world = works(
        setup,
        "git submodule -q add $PWD/../outside/lib s; git -C s worktree add -q ../sw; commit sw; commit .
         git worktree add -q w; git -C w submodule -q update --init; commit w/s; git -C w/s config user.name Me",
    );
    world.sh("git -C s remote get-url origin; git -C sw status; git -C w/s remote get-url origin");
}

#[test]
fn a_tracked_bare_fixture_is_checked_out_and_moved() {
    let fixture = "git init -q --bare f; touch f/objects/.keep f/refs/.keep; git -C f config gui.geometry '1x2+3+4 5 6'; git add f; commit .";
    works(
        fixture,
        "git checkout -q HEAD~; git checkout -q main; git mv f g; git config blame.ignoreRevsFile .revs; git config status.showUntrackedFiles no",
    );
    let world = works(
        &format!("{fixture}; git -C f config my.own yes"),
        "mkdir d; git mv f d/g",
    );
    world.sh("git -C d/g config my.own").prints("yes\n");
}

#[test]
fn what_gits_commands_leave_in_its_directory_stays() {
    let setup = "git config rerere.enabled true; git config core.editor true; echo 0 > f; git add f; commit .
        git checkout -qb side; echo 1 > f; git add f; commit . A; commit . B; git checkout -q main; echo 2 > f; git add f; commit . C; git format-patch -q -1 side~ -o ../outside";
    for work in [
        "git merge --autostash side",
        "git rebase -q --autostash --update-refs --signoff -X patience side",
        "git rebase -q --apply --whitespace=fix side",
        "git rebase -q -r -s ort side",
        "git cherry-pick -X patience side~ side",
        "git am -3 -p1 --ignore-whitespace ../outside/*.patch",
        "git bisect start main main~2; git notes add -m a; git tag -a t -m t; git stash -q; git fetch -q . side; false",
        "git update-index --split-index; git gc -q; git commit-graph write --split; git multi-pack-index write; git update-server-info; git fsck --lost-found; git sparse-checkout set --sparse-index a; false",
        "git -c index.threads=2 -c index.recordOffsetTable=true update-index --index-version 4 --force-write-index; false",
        "git init -q --ref-format=reftable r; commit r; git -C r pack-refs; git clone -q --shared . s; git clone -q --reference . . t; git worktree add -q /tmp/w; false",
    ] {
        let world = World::new();
        world.sh(script(setup));
        world.confined(work).run().fails().stderr_lacks("cordon:");
        assert_eq!(quarantined(&world), [""; 0], "{work}");
    }
}

#[test]
fn a_new_repository_learns_that_links_work() {
    let world = works("", "git init -q a; git init -q --bare b");
    world
        .unconfined("git -C a config core.symlinks || git -C b config core.symlinks")
        .run()
        .fails();
}

#[test]
fn a_worktree_that_is_kept_inside_its_repository_is_an_ordinary_tree() {
    for (setup, tree) in [
        (
            "git clone -q --bare . ../outside/r; git -C ../outside/r worktree add -q main",
            "../outside/r/main",
        ),
        ("git worktree add -q .git/trees/a", ".git/trees/a"),
    ] {
        let world = World::new();
        world.sh(setup);
        let work =
            world.confined("ln -s README.md link && touch new && git add -A && git commit -qm x");
        work.cwd(tree).run().ok().stderr_lacks("cordon:");
        world.sh(format!("test -L {tree}/link -a -f {tree}/new"));
    }
}

#[test]
fn the_users_worktree_and_repository_can_be_moved_into_the_git_directory() {
    let setup = "git worktree add -q w; echo mine > w/notes; git clone -q . lib; echo mine > lib/.git/notes; git submodule -q add ./lib lib; sleep 0.02";
    let world = works(
        setup,
        "mkdir .git/trees; git worktree move w .git/trees/w; git worktree add -q .git/more/x; git submodule -q absorbgitdirs",
    );
    assert_eq!(
        world.read(".git/trees/w/notes") + &world.read(".git/modules/lib/notes"),
        "mine\nmine\n"
    );
}
