//! Drafts: a command works on a copy-on-write workspace, and the user applies or drops the result.

#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod agents;
mod applying;
mod commits;
mod confinement;
mod mishaps;
mod random;
mod running;

use support::{Cmd, Output, World};

/// `cordon run --draft NAME -c SCRIPT`
fn drafted(world: &World, name: &str, script: &str) -> Cmd {
    world.confined_with(&["--draft", name], script)
}

/// Runs a script in a draft. Each of its commands must succeed.
#[track_caller]
fn work(world: &World, name: &str, script: &str) -> Output {
    drafted(world, name, &format!("set -e\n{script}"))
        .run()
        .ok()
}

/// `cordon draft WORDS…`
fn draft(world: &World, words: &str) -> Output {
    world.cordon(["draft"]).args(words.split(' ')).run()
}

fn apply(world: &World, words: &str) -> Output {
    draft(world, &format!("apply --yes {words}"))
}

fn names(world: &World) -> Vec<String> {
    let drafts = draft(world, "list --json").ok().json_lines();
    let name = |draft: &serde_json::Value| draft["name"].as_str().unwrap().to_owned();
    drafts.iter().map(name).collect()
}

/// Prints each path's type, mode, and target or content, less the folders that its arguments name.
const SNAPSHOT: &str = r#"
import os, stat, sys
def show(path):
    node, what = os.lstat(path), ""
    is_shut = stat.S_IMODE(node.st_mode) & 0o500 < (0o500 if stat.S_ISDIR(node.st_mode) else 0o400)
    if is_shut:
        os.chmod(path, 0o700)
    if stat.S_ISLNK(node.st_mode):
        what = os.readlink(path)
    elif stat.S_ISREG(node.st_mode):
        what = open(path, "rb").read()
    elif stat.S_ISDIR(node.st_mode):
        for name in sorted(set(os.listdir(path)) - set(sys.argv[1:])):
            show(path + "/" + name)
    if is_shut:
        os.chmod(path, node.st_mode)
    print(ascii(path), oct(node.st_mode), ascii(what))
show(".")
"#;

fn snapshot_of(world: &World, dir: &str, skipped: &[&str]) -> String {
    let python = world.command("python3").cwd(dir).args(["-ISc", SNAPSHOT]);
    python.args(skipped).run().ok().stdout
}

/// The whole checkout, with its git directory.
fn snapshot(world: &World) -> String {
    snapshot_of(world, ".", &[])
}

/// A project that has also committed `notes`, with the lines 1 to 9, and `src/lib/code`.
fn project() -> World {
    let world = World::new();
    world.sh(
        "seq 9 > notes; mkdir -p src/lib; echo code > src/lib/code; echo build > .gitignore
        git add -A; git commit -qm More",
    );
    world
}
