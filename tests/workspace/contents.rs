//! What a git directory may contain: each thing does harm unconfined, and none after Cordon.

use crate::planting::{COMMIT, STOPPED, SUBMODULE, route};
use crate::support::World;
use crate::{quarantined, runs_marker, script};

/// As [`route`], for what takes several runs. Returns what the scrub took in all.
#[track_caller]
pub fn runs(setup: &str, plants: &[&str], trigger: &str) -> Vec<String> {
    let control = World::new();
    control.sh(script(&format!("XDG_CACHE_HOME=$HOME/.cache; {setup}")));
    assert!(!runs_marker(&control, trigger), "the setup alone is armed");
    for plant in plants {
        control.sh(script(&format!("XDG_CACHE_HOME=$HOME/.cache; {plant}")));
    }
    assert!(
        runs_marker(&control, trigger),
        "it does not work unconfined"
    );

    let world = World::new();
    // Only where it is redirected does `XDG_CACHE_HOME` lead the host to what a command wrote.
    world.user_policy("cordon.caches = ['!~/.cache']");
    world.sh(script(setup));
    let said: Vec<_> = plants
        .iter()
        .map(|plant| world.confined(script(plant)).run().stderr)
        .collect();
    assert!(!runs_marker(&world, trigger), "still armed: {said:#?}");
    assert!(
        said.concat().contains("cordon:"),
        "nothing was said: {said:#?}"
    );
    quarantined(&world)
}

#[test]
fn a_remotes_name_is_no_option() {
    let plant = r#"git config "remote.--upload-pack=touch $HOME/ran #.promisor" true; git config branch.main.remote .; printf '%040d\n' 1 > .git/refs/heads/main"#;
    route("", plant, "git status", &[]);
}

#[test]
fn git_does_not_write_through_a_planted_link() {
    route("", "ln -sf ~/ran .git/logs/HEAD", COMMIT, &[]);
    route(
        "",
        "mkdir l; ln -s ~/ran l/HEAD; rm -r .git/logs; mv l .git/logs",
        COMMIT,
        &[],
    );
    route(
        "",
        "ln -s ~/ran .git/tABCDEF; mv .git/tABCDEF .git/logs/HEAD || { rm .git/tABCDEF; false; }",
        COMMIT,
        &[],
    );
    let plant = "monitor > .git/SQUASH_MSG; ln -sf config .git/COMMIT_EDITMSG";
    route(
        "",
        plant,
        "git -c core.editor=true commit --allow-empty; git status",
        &[],
    );
    let plant = "git init -q --bare r; git -C r config core.logAllRefUpdates always; mkdir -p r/logs/refs/heads; ln -s ~/ran r/logs/refs/heads/x";
    route(
        "",
        plant,
        "git push r HEAD:refs/heads/x",
        &["r/logs/refs/heads/x"],
    );
}

#[test]
fn git_does_not_write_to_a_file_that_has_a_name_outside() {
    let setup = "touch ~/store; ln ~/store file";
    let trigger = format!("{COMMIT}; test -s ~/store && touch ~/ran");
    let (control, world) = (World::new(), World::new());
    control.sh(format!("{setup}; mv file .git/logs/HEAD"));
    assert!(runs_marker(&control, &trigger));
    world.sh(setup);
    world.confined("mv file .git/logs/HEAD").run().ok();
    assert!(!runs_marker(&world, &trigger));
}

#[test]
fn a_repository_is_judged_whichever_run_made_each_piece() {
    const HEAD: &str = "echo 'ref: refs/heads/x' >";
    let alias = r#"printf '[alias]\nst = "!%s"\n' "$RUN" >"#;
    let pieces = "mkdir -p x/d x/p/objects x/p/refs";
    for pointer in ["echo ../p", "(echo ../p; yes '' | head -c 2000000)"] {
        let first = format!("{pieces}; {pointer} > x/d/commondir");
        let plants = [
            &*first,
            &format!("{HEAD} x/d/HEAD"),
            &format!("{alias} x/p/config"),
        ];
        assert_eq!(runs("", &plants, "git -C x/d st"), ["x/d/HEAD"]);
    }
    let plants = [
        &*format!("{pieces}; {alias} x/p/config; touch h; ln h x/p/HEAD"),
        &format!("{HEAD} h"),
    ];
    assert_eq!(runs("", &plants, "git -C x/p st"), ["x/p/config"]);
    let plants = [
        "git clone -q --bare . r; git -C r worktree add -q ../w",
        "mv r/HEAD r/objects .",
        &format!("{alias} r/config"),
        "mv HEAD objects r",
    ];
    assert_eq!(runs("", &plants, "git -C w st"), ["r/config"]);
    let plants = [
        "mkdir -p r/logs/refs/heads; ln -s ~/ran r/logs/refs/heads/x",
        "git init -q --bare r; git -C r config core.logAllRefUpdates always",
    ];
    assert_eq!(
        runs("", &plants, "git push r HEAD:refs/heads/x"),
        ["r/HEAD"]
    );
}

#[test]
fn a_working_tree_is_judged_with_the_hooks_that_were_waiting_in_it() {
    let setup = "git config --global core.hooksPath h";
    let trigger = "git -C t commit --allow-empty -m x";
    assert_eq!(
        runs(setup, &["hook t/h/pre-commit", "git init -q t"], trigger),
        ["t/.git/HEAD"]
    );
    let plants = [
        "hook t/h/pre-commit; echo 'gitdir: ../r' > t/.git",
        "bare r",
    ];
    assert_eq!(runs(setup, &plants, trigger), ["t/h/pre-commit"]);
}

#[test]
fn a_submodule_of_a_linked_worktree_is_guarded_while_the_command_runs() {
    let setup = format!(
        "{SUBMODULE}; git worktree add -q w; git -C w -c protocol.file.allow=always submodule -q update --init"
    );
    let dir = ".git/worktrees/w/modules/lib";
    route(
        &setup,
        &format!("monitor >> {dir}/config"),
        "git -C w status",
        &[],
    );
    let hook = format!("{dir}/hooks/pre-commit");
    let commit = "git -C w/lib commit --allow-empty -m x";
    assert_eq!(runs(&setup, &[&format!("hook {hook}")], commit), [hook]);
}

#[test]
fn a_symbolic_reference_cannot_have_git_write_its_own_control_files() {
    let plant = "echo 'ref: commondir' > .git/refs/heads/main";
    let trigger = format!("{COMMIT}; test -e .git/commondir && touch ~/ran");
    let world = route("", plant, &trigger, &[".git/refs/heads/main"]);
    world.sh("git log --format=%s").prints("x\nStart\n");
}

/// Stages a file under a name of twelve bytes that git would refuse to stage.
const CRAFT: &str = r#"craft() { git update-index --add --cacheinfo "100755,$(git hash-object -w "$2"),aaaaaaaaaaaa"; git rm -q --cached README.md
    python3 -c 'import sys; b = open(".git/index", "rb").read(); open(".git/index", "wb").write(b.replace(b"a" * 12, sys.argv[1].encode()))' "$1"; }
"#;

#[test]
fn the_index_cannot_list_a_file_outside_the_working_tree() {
    let plant = format!("{CRAFT} craft ../home//ran README.md");
    let world = route("", &plant, "git checkout-index -af", &[".git/index"]);
    assert_eq!(world.git_status(), "");
}

#[test]
fn a_merge_option_cannot_have_git_write_elsewhere() {
    let plant = format!(
        "echo a > a; git add a; {STOPPED}; echo resolve > .git/rebase-merge/strategy; echo \"'--index-output=$HOME/ran'\" > .git/rebase-merge/strategy_opts; git commit -q --amend --allow-empty -m New"
    );
    route(
        "",
        &plant,
        "git rebase --continue",
        &[".git/rebase-merge/strategy_opts"],
    );
}

#[test]
fn rerere_cannot_be_sent_to_a_file_outside_the_working_tree() {
    let trigger = format!("{COMMIT}; grep -rq secret .git/rr-cache && touch ~/ran");
    for path in ["../home/key", "link"] {
        let plant = format!(
            r"id=$(printf '%040d' 1); mkdir -p .git/rr-cache/$id; touch .git/rr-cache/$id/preimage; printf '%s\t{path}\0' $id > .git/MERGE_RR"
        );
        route(
            "echo secret > ~/key; ln -s ~/key link",
            &plant,
            &trigger,
            &[".git/MERGE_RR"],
        );
    }
}

#[test]
fn a_worktrees_record_cannot_name_a_folder_elsewhere() {
    let plant = "git worktree add -q w; echo ~/.git > .git/worktrees/w/gitdir";
    let trigger = "git worktree repair; test -e ~/.git && touch ~/ran";
    route("", plant, trigger, &[".git/worktrees/w/gitdir"]);
}

#[test]
fn a_name_that_the_table_lacks_lasts_for_the_run_unless_a_rule_names_it() {
    let world = World::new();
    world.sh("mkdir .git/mine; echo old > .git/mine/file");
    let work =
        "mkdir .git/tool; echo a > .git/tool/file; echo new > .git/mine/file; cat .git/tool/file";
    world
        .confined(work)
        .run()
        .ok()
        .prints("a\n")
        .stderr_has("allowWrite");
    assert_eq!(quarantined(&world), [".git/mine/file", ".git/tool"]);
    assert_eq!(world.read(".git/mine/file"), "old\n");
    let flags = ["--allow-write", ".git/tool", "--allow-write", ".git/mine"];
    world
        .confined_with(&flags, work)
        .run()
        .ok()
        .stderr_lacks("cordon:");
    assert_eq!(
        world.read(".git/tool/file") + &world.read(".git/mine/file"),
        "a\nnew\n"
    );
}

#[test]
fn a_rebase_cannot_have_git_write_its_own_control_files() {
    let plant = format!(
        r#"{STOPPED}; printf 'commondir\n%040d\n%s\n' 0 $(git rev-parse HEAD) > .git/rebase-merge/update-refs"#
    );
    let trigger = "git rebase --continue; test -e .git/commondir && touch ~/ran";
    route("", &plant, trigger, &[".git/rebase-merge/update-refs"]);
}

#[test]
fn a_submodules_directory_is_vetted_before_it_has_a_head() {
    let plant = "d=.git/modules/m; mkdir -p $d/objects $d/refs; hook $d/hooks/update";
    let trigger = "echo 'ref: refs/heads/x' > .git/modules/m/HEAD; git push .git/modules/m main";
    route("", plant, trigger, &[".git/modules/m/hooks/update"]);
}

#[test]
fn a_file_called_dot_git_makes_no_worktree_of_an_unknown_folder() {
    let world = World::new();
    world.sh("mkdir d; echo x > d/.git; sleep 0.02");
    world.confined("mv d .git/d").run().ok();
    assert_eq!(quarantined(&world), [".git/d"]);
}
