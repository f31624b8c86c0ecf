//! A workspace that is the home folder, or holds several repositories.

use std::path::Path;

use crate::World;
use crate::support::Cmd;

fn run_in(world: &World, dir: &Path, flags: &[&str], script: &str) -> Cmd {
    let old = world.env[std::ffi::OsStr::new("PATH")].display();
    let path = format!("{old}:{}", dir.join("tools").display());
    world
        .confined_with(flags, script)
        .cwd(dir)
        .env("PATH", path)
}

#[test]
fn the_home_folder_is_announced_and_what_starts_from_it_is_protected() {
    let world = World::new();
    world.sh("cd; mkdir -p tools .local/bin dotfiles; touch dotfiles/tmux; ln -s dotfiles/tmux .tmux.conf");
    let run = |flags: &[&str], script: &str| run_in(&world, &world.home, flags, script).run();
    let ordinary = run(
        &[],
        "mkdir -p work/.cache && echo > work/.notes && echo > notes",
    )
    .ok();
    assert_eq!(ordinary.stderr.lines().count(), 1, "{ordinary}");
    ordinary.stderr_has("this workspace is the home folder");
    for file in [".vimrc", ".local/bin/ls", "tools/ls", "dotfiles/tmux"] {
        let write = format!("echo x > {file}");
        run(&[], &write)
            .fails()
            .stderr_has("to allow: --allow-write");
        run(&["--allow-write", "."], &write).fails();
        run(&["--allow-write", file], &write).ok();
    }
    run(&[], "mv tools other").fails();
    let above = run_in(&world, &world.root, &[], "echo > home/.exrc").run();
    above.fails().stderr_has("holds the home folder");
}

#[test]
fn a_folder_of_repositories_is_announced_and_its_folders_on_path_are_protected() {
    let world = World::new();
    world.sh("cd ../outside; mkdir tools; git init -q a");
    let run = |script| run_in(&world, &world.outside, &[], script).run();
    run("echo > tools/ls").ok().stderr_lacks("cordon:");
    world.sh("git init -q ../outside/b");
    run("echo > a/file")
        .ok()
        .stderr_has("holds several repositories");
    run("echo > tools/ls").fails();
}

#[test]
fn the_strict_policies_open_a_wide_workspace_only_when_it_is_granted() {
    let world = World::new();
    world.sh("cd ../outside; git init -q a; git init -q b");
    for policy in ["strict", "untrusted-repo"] {
        for dir in [&world.home, &world.outside] {
            let grant = dir.to_str().unwrap();
            let stopped = run_in(&world, dir, &["--policy", policy], "true").run();
            stopped
                .exits(125)
                .stderr_has(&format!("--allow-write {grant}"));
            let flags = ["--policy", policy, "--allow-write", grant];
            run_in(&world, dir, &flags, "echo > notes").run().ok();
        }
    }
}

#[test]
fn a_repository_with_submodules_and_a_folder_on_path_is_not_wide() {
    let world = World::new();
    world.sh("mkdir tools; git clone -q . ../outside/s
        for name in a b; do git -c protocol.file.allow=always submodule -q add \"$PWD/../outside/s\" $name; done");
    let run = run_in(
        &world,
        &world.project,
        &["--policy", "strict"],
        "echo > tools/ls",
    );
    run.run().ok().stderr_lacks("this workspace");
}
