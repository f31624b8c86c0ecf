//! Finds the outside programs, and puts them first on a world's `PATH`.

// Each subject uses a part of this.
#![allow(dead_code)]

use std::env;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use crate::support::World;

/// A world in which these programs run.
#[track_caller]
pub fn world_with(names: &[&str]) -> World {
    let world = World::new();
    add(&world, names);
    world
}

/// Makes each name mean, in this world, what [`find`] finds.
#[track_caller]
pub fn add(world: &World, names: &[&str]) {
    for name in names {
        symlink(find(world, name), world.bin.join(name)).unwrap();
    }
}

/// The first program of this name on the suite's own `PATH` that the world's user can run.
#[track_caller]
pub fn find(world: &World, name: &str) -> PathBuf {
    let search_path = env::var_os("PATH").unwrap_or_default();
    let can_run = |path: &PathBuf| world.command("test").arg("-x").arg(path).run().code == 0;
    let found = env::split_paths(&search_path)
        .map(|folder| folder.join(name))
        .filter(|path| path.is_absolute() && path.is_file())
        .find(can_run);
    let Some(found) = found else {
        panic!("the test's user can run no {name} on PATH (ci/toolchains installs it)");
    };
    found
}

/// The folder of the npm package that this program came in.
#[track_caller]
pub fn npm_package(world: &World, program: &str) -> PathBuf {
    let program = find(world, program).canonicalize().unwrap();
    let mut folders = program.ancestors();
    let package = folders.find(|folder| folder.join("package.json").is_file());
    package.unwrap().to_owned()
}

/// A Python that has httpx, and lacks httpx's optional SOCKS support.
#[track_caller]
pub fn python_with_httpx(world: &World) -> PathBuf {
    find(world, "httpx").with_file_name("python3")
}
