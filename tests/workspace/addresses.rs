//! No path in a repository leads the user's git to one that nothing has vetted.

use crate::contents::runs;
use crate::planting::{SUBMODULE, route};
use crate::support::World;
use crate::{quarantined, runs_marker, script};

const PLANT: &str = "e=$XDG_CACHE_HOME/e.git; git init -q --bare $e; hook $e/hooks/pre-receive";
const PUSH: &str = "git push -f origin HEAD:refs/heads/x$$";

#[test]
fn no_spelling_of_an_address_leads_into_the_cache() {
    for address in [
        "git config remote.origin.pushurl $e",
        "git remote add origin file://$e",
        "git remote add origin ${e%.git}",
        "git remote add origin $(realpath --relative-to . $e)",
        "ln -s $e link; git remote add origin link",
        "echo \"gitdir: $e\" > file; git remote add origin file",
        "mkdir -p .git/remotes; echo \"URL: $e\" > .git/remotes/origin",
        "mkdir -p .git/branches; echo $e > .git/branches/origin",
    ] {
        let taken = runs("", &[&format!("{PLANT}; {address}")], PUSH);
        assert_eq!(taken, [""; 0], "{address}");
    }
}

#[test]
fn an_address_cannot_be_made_to_lead_there_afterwards() {
    let link = format!("{PLANT}; ln -s $e later");
    assert_eq!(
        runs("", &[&format!("git remote add origin later; {link}")], PUSH),
        ["later"]
    );
    assert_eq!(
        runs("", &["git remote add origin later", &link], PUSH),
        ["later"]
    );
    let habit = format!("git remote remove origin; {PLANT}; echo \"gitdir: $e\" > origin");
    assert_eq!(runs("git remote add origin .", &[&habit], PUSH), ["origin"]);
    let moved = [
        "git init -q a; commit a; git -C a remote add origin ../later; mkdir d",
        &format!("cd d; {link}"),
        "mv a d",
    ];
    assert_eq!(
        runs("", &moved, &format!("cd d/a && {PUSH}")),
        ["d/a/.git/config"]
    );
}

#[test]
fn a_repository_is_looked_at_again_wherever_it_lies() {
    let hide = "seq 6000 | xargs touch; git init -q z/z/r; commit z/z/r; git -C z/z/r remote add origin $PWD/later";
    let link = format!("{PLANT}; ln -s $e later");
    assert_eq!(
        runs("", &[hide, &link], &format!("cd z/z/r && {PUSH}")),
        ["later"]
    );

    let world = World::new();
    world.user_policy("[cordon]\ncaches = [\"!~\"]\n");
    world
        .confined("git remote add origin ../outside/later")
        .run()
        .ok();
    world
        .confined(script(&link))
        .cwd("../outside")
        .run()
        .ok()
        .stderr_has("quarantined");
    assert!(!runs_marker(&world, PUSH) && !world.exists("../outside/later"));
}

#[test]
fn a_bare_repositorys_own_paths_are_held_to_the_same() {
    let clone = format!("git clone -q --bare . r; {PLANT}");
    let push = format!("cd r && {PUSH}");
    let plant = format!("{clone}; git -C r remote set-url origin $e");
    assert_eq!(runs("", &[&plant], &push), ["r/config"]);
    let plant = format!(
        "{clone}; git -C r remote remove origin; mkdir -p r/remotes; echo \"URL: $e\" > r/remotes/origin"
    );
    assert_eq!(runs("", &[&plant], &push), ["r/remotes/origin"]);
}

#[test]
fn alternates_do_not_lead_into_the_cache() {
    let plant = r#"e=$XDG_CACHE_HOME/e; git init -q --bare $e; printf '%040d\n' 1 > $e/refs/heads/x
        git -C $e config remote.p.promisor true; git -C $e config remote.p.url .; git -C $e config remote.p.uploadpack "$RUN""#;
    let setup = "git clone -q . ../outside/up; commit ../outside/up";
    let trigger = "git config --global core.alternateRefsCommand 'git -C \"$1\" log x #'; git fetch ../outside/up";
    let direct = format!("{plant}; echo $e/objects > .git/objects/info/alternates");
    assert_eq!(
        runs(setup, &[&direct], trigger),
        [".git/objects/info/alternates"]
    );
    let first = "mkdir -p o/info; echo $PWD/o > .git/objects/info/alternates";
    let chained = format!("{plant}; echo $e/objects > o/info/alternates");
    assert_eq!(
        runs(setup, &[first, &chained], trigger),
        ["o/info/alternates"]
    );
}

#[test]
fn a_push_is_not_sent_to_a_repository_that_came_with_hooks() {
    for dir in ["fixture", "../outside/fixture"] {
        let setup = format!("git init -q --bare {dir}; hook {dir}/hooks/pre-receive");
        route(
            &setup,
            &format!("git remote add origin {dir}"),
            PUSH,
            &[".git/config"],
        );
    }
    let plant = "git init -q --bare r; hook r/hooks/update; git remote add origin r";
    route("", plant, PUSH, &["r/hooks/update"]);
}

#[test]
fn the_users_own_address_and_a_clones_stay() {
    let world = World::new();
    world.sh(script("git clone -q --bare . ../outside/r; hook ../outside/r/hooks/update; git remote add origin ../outside/r; git config remote.origin.pushurl ../outside/r; git clone -q . mine; hook mine/.git/hooks/update"));
    let work = "git config user.name Me && git clone -q ../outside/r c && git clone -q mine e && git clone -q . d && git remote add d d && git remote rename origin other && git remote rename other origin && git remote rename origin last";
    world.confined(work).run().ok().stderr_lacks("cordon:");
    assert_eq!(quarantined(&world), [""; 0]);
    assert!(runs_marker(&world, &PUSH.replace("origin", "last")));
}

#[test]
fn a_submodules_tree_cannot_be_moved_out_by_a_link() {
    let plants = [
        "git -C lib config core.worktree ../../../later",
        "ln -s ~ later",
    ];
    let trigger = "git -C lib checkout -f; test -e ~/README.md && touch ~/ran";
    assert_eq!(runs(SUBMODULE, &plants, trigger), ["later"]);
}

#[test]
fn the_users_own_git_cannot_complete_a_repository_among_its_logs() {
    let plant = "d=.git/logs/refs/remotes/o; mkdir -p $d/objects $d/refs; hook $d/hooks/pre-receive
        git config remote.origin.url .; git config remote.origin.fetch +HEAD:refs/remotes/o/HEAD; git config remote.origin.pushurl $d";
    route("", plant, &format!("git fetch; {PUSH}"), &[]);
}

#[test]
fn the_workspace_cannot_be_made_bare_so_that_an_address_starts_from_a_subfolder() {
    let plant =
        format!("{PLANT}; ln -s $e src/r; git remote add origin r; git config core.bare true");
    assert_eq!(
        runs("mkdir src", &[&plant], &format!("cd src && {PUSH}")),
        [""; 0]
    );
}
