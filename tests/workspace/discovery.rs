//! What becomes the workspace, and that no file in a repository can widen it.

use std::path::PathBuf;

use cordon_workspace::{HostGit, Workspace};

use crate::script;
use crate::support::World;

fn host(world: &World) -> HostGit {
    let mut host = HostGit::new(&world.home, &world.env);
    host.parser = cordon_parser::Parser::in_process();
    host
}

fn writable(world: &World, start: &str) -> Vec<PathBuf> {
    Workspace::discover(&world.path(start), &host(world))
        .unwrap()
        .writable()
}

#[test]
fn a_subfolder_a_worktree_and_a_submodule_find_their_repositories() {
    let world = World::new();
    world.sh("mkdir -p a/b; git worktree add -q ../outside/tree; git clone -q . ../outside/lib; git -c protocol.file.allow=always submodule -q add ../outside/lib lib");
    assert_eq!(writable(&world, "a/b"), [world.project.as_path()]);
    assert_eq!(
        writable(&world, "lib"),
        [world.path("lib"), world.path(".git/modules/lib")]
    );
    let tree = [world.outside.join("tree"), world.path(".git")];
    assert_eq!(writable(&world, "../outside/tree"), tree);
    world.write(
        "../outside/tree/.git",
        "gitdir: ../../project/.git/worktrees/tree\r\n",
    );
    assert_eq!(writable(&world, "../outside/tree"), tree);
}

#[test]
fn a_shipped_pointer_makes_no_other_directory_writable() {
    let world = World::new();
    world.sh("git worktree add -q ../outside/tree");
    for (number, shipped) in [
        "echo \"gitdir: $P/.git\" > .git",
        "echo \"gitdir: $P/.git/worktrees/tree\" > .git",
        "ln -s $P/.git .git",
        "ln -s ../tree/.git .git",
        "bare .git; echo $P/.git > .git/commondir; echo $PWD/.git > .git/gitdir",
        "bare worktrees/x; echo $P/.git > worktrees/x/commondir; echo $PWD/.git > worktrees/x/gitdir; echo 'gitdir: worktrees/x' > .git",
        "bare .; echo $P/.git > commondir",
    ].into_iter().enumerate() {
        let dir = world.mkdir(world.outside.join(number.to_string()));
        let setup = script(&format!("P=$PWD; cd ../outside/{number}; {shipped}; git rev-parse --git-common-dir"));
        world.sh(setup).stdout_has(".git");
        assert_eq!(Workspace::discover(&dir, &host(&world)).unwrap().writable(), [dir.as_path()], "{shipped}");
        world.confined("touch ../../project/.git/x").cwd(&dir).run().fails();
    }
    world
        .confined("touch ../../project/.git/x")
        .cwd(world.outside.join("tree"))
        .run()
        .ok();
}

#[test]
fn spoiling_a_nested_repository_does_not_gain_the_one_around_it() {
    let world = World::new();
    world.sh("git init -q inner");
    world
        .confined("rm .git/HEAD")
        .cwd(world.path("inner"))
        .run()
        .ok();
    assert_eq!(writable(&world, "inner"), [world.path("inner")]);
}

#[test]
fn a_repository_in_the_home_or_in_a_shared_folder_is_not_the_workspace() {
    let world = World::new();
    world.sh("git init -q ~; mkdir ~/plain; git init -q ../outside; mkdir ../outside/plain");
    world
        .confined("touch ../x")
        .cwd(world.home.join("plain"))
        .run()
        .fails();
    assert_eq!(
        writable(&world, "../outside/plain"),
        [world.outside.as_path()]
    );
    world.chmod(&world.outside, 0o1777);
    assert_eq!(
        writable(&world, "../outside/plain"),
        [world.outside.join("plain")]
    );
}

#[test]
fn a_worktrees_pointers_and_the_common_control_files_are_protected() {
    let world = World::new();
    world.sh("git worktree add -q ../outside/tree");
    let confined = |script: &str| {
        world
            .confined(format!("C=../../project/.git; {script}"))
            .cwd(world.outside.join("tree"))
            .run()
    };
    for change in [
        "echo >> .git",
        "rm .git",
        "echo >> $C/worktrees/tree/commondir",
        "echo >> $C/worktrees/tree/gitdir",
        "echo >> $C/config",
        "mv $C/worktrees $C/w",
    ] {
        confined(change).fails();
    }
    confined("touch $C/hooks/update").stderr_has("held");
    assert!(!world.exists(".git/hooks/update"));
    confined("git commit -q --allow-empty -m x").ok();
}
