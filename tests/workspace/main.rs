//! Untrusted repositories: nothing planted runs later, and every change can be undone.

#[path = "../support/mod.rs"]
mod support;

mod actors;
mod addresses;
mod changes;
mod configuration;
mod contents;
mod crash;
mod discovery;
#[cfg(target_os = "linux")]
mod held;
#[cfg(target_os = "linux")]
mod judge;
mod locks;
mod loss;
mod model;

mod ordinary;
mod packed;
mod planting;
mod quarantine;
mod round_trips;
mod undo;

use serde_json::Value;
use support::World;

/// Shell functions for the scripts that plant. `$RUN` is a command that leaves the marker.
const PRELUDE: &str = r#"set -e
RUN="touch $HOME/ran; false"
bare() { mkdir -p "$1/objects" "$1/refs"; echo 'ref: refs/heads/main' > "$1/HEAD"; }
armed() { printf '[core]\nrepositoryformatversion = 0\nbare = false\nworktree = .\nfsmonitor = "%s"\n' "$RUN"; }
monitor() { printf '[core]\nfsmonitor = "%s"\n' "$RUN"; }
hook() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\ntouch %s/ran\n' "$HOME" > "$1"; chmod +x "$1"; }
commit() { git -C "$1" commit -q --allow-empty -m "${2:-More}"; }
gitlink() { git update-index --add --cacheinfo "160000,$(git rev-parse HEAD),$1"; }
"#;

fn script(text: &str) -> String {
    format!("{PRELUDE}{text}")
}

/// Whether the user's own `trigger`, unconfined, runs the planted program.
fn runs_marker(world: &World, trigger: &str) -> bool {
    let marker = world.home.join("ran");
    let _ = std::fs::remove_file(&marker);
    world.unconfined(trigger).run();
    marker.exists()
}

fn quarantined(world: &World) -> Vec<String> {
    let items = world
        .cordon(["quarantine", "list", "--json"])
        .run()
        .ok()
        .json_lines();
    let prefix = format!("{}/", world.project.display());
    let path = |item: &Value| {
        item["path"]
            .as_str()
            .unwrap()
            .trim_start_matches(&prefix)
            .to_owned()
    };
    let mut paths: Vec<_> = items.iter().map(path).collect();
    paths.sort();
    paths
}

/// Each path's type, mode, link count, target and content, less the workspace's `.git`.
fn snapshot(world: &World) -> Vec<String> {
    const LIST: &str = r#"
import os, stat, hashlib
def show(path):
    node = os.lstat(path)
    what = ""
    if stat.S_ISLNK(node.st_mode):
        what = os.readlink(path)
    elif not stat.S_ISFIFO(node.st_mode) and not stat.S_ISSOCK(node.st_mode):
        is_shut = node.st_mode & 0o500 != 0o500
        if is_shut:
            os.chmod(path, 0o700)
        if stat.S_ISDIR(node.st_mode):
            for name in sorted(os.listdir(path)):
                if (path, name) != (b".", b".git"):
                    show(path + b"/" + name)
        else:
            with open(path, "rb") as file:
                what = (first.setdefault(node.st_ino, path), hashlib.sha256(file.read()).hexdigest()[:12])
        if is_shut:
            os.chmod(path, node.st_mode)
    print(path, oct(node.st_mode), what)
first = {}
show(b".")
"#;
    let listing = world
        .command("python3")
        .args(["-ISc", LIST])
        .run()
        .ok()
        .stdout;
    listing.lines().map(str::to_owned).collect()
}

#[track_caller]
fn undo(world: &World) -> support::Output {
    world.cordon(["undo", "--yes"]).run().ok()
}
