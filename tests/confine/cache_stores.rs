//! `cordon cache`, and the caches of workspaces that are gone.

use std::path::PathBuf;

use serde_json::Value;

use crate::support::{World, wait_until};

const FILL: &str = "mkdir -p ~/.npm/locked && head -c 2000000 /dev/zero > ~/.npm/locked/file && chmod 500 ~/.npm/locked";

fn list(world: &World) -> Vec<Value> {
    let listed = world.cordon(["cache", "list", "--json"]).run();
    listed.ok().json_lines()
}

/// Makes a workspace, runs `script` there, and gives its store.
fn used(world: &World, name: &str, script: &str) -> PathBuf {
    let root = world.mkdir(world.root.join(name));
    world.confined(script).cwd(&root).run().ok();
    let mut rows = list(world).into_iter();
    let row = rows.find(|row| row["workspace"] == *root.to_string_lossy());
    row.unwrap()["location"].as_str().unwrap().into()
}

#[test]
fn list_names_each_workspace_and_clean_removes_only_caches() {
    let world = World::new();
    assert_eq!(list(&world), [Value::Null; 0]);
    world
        .confined(format!("{FILL}; echo new > README.md"))
        .run()
        .ok();
    used(&world, "odd\n\x1b[2Jname", "true");
    let rows = list(&world);
    assert_eq!(rows[0]["workspace"], *world.project.to_string_lossy());
    assert!(rows[0]["bytes"].as_u64().unwrap() > 2_000_000);
    assert_eq!((&rows[0]["status"], rows.len()), (&"idle".into(), 2));
    let words = world.cordon(["cache", "list"]).run().ok().stdout;
    assert!(
        words.lines().count() == 2 && !words.contains('\x1b'),
        "{words}"
    );

    let cleaned = world.cordon(["cache", "clean", "--json"]).run().ok();
    assert_eq!(cleaned.json()["status"], "removed");
    world.sh("find ../state -size +1M -name file").prints("");
    world.cordon(["undo", "--yes"]).run().ok();
    assert_eq!(world.read("README.md"), "A project.\n");

    let unknown = world.cordon(["cache", "clean", "../outside"]).run();
    unknown.exits(125).stderr_has("cordon cache list");
    let id = rows[1]["id"].as_str().unwrap();
    world.cordon(["cache", "clean", id]).run().ok();
    assert_eq!(list(&world), [Value::Null; 0]);
    world.confined("test ! -e ~/.npm").run().ok();
}

#[test]
fn caches_in_use_are_kept() {
    let world = World::new();
    let script = format!("{FILL}; echo ready; cat; ls ~/.npm");
    let run = world.confined(script).spawn();
    run.wait_for("ready");
    assert_eq!(list(&world)[0]["status"], "in use");
    let clean = || world.cordon(["cache", "clean", "--all"]).run();
    clean().exits(1).stdout_has("in use");
    run.wait().ok().stdout_has("locked");
    clean().ok().stdout_has("removed");
}

#[test]
fn a_vanished_workspaces_caches_go_and_its_history_stays() {
    let world = World::new();
    let gone = used(&world, "gone", &format!("{FILL}; touch changed"));
    let kept = used(&world, "kept", FILL);
    world.write(gone.join("drafts/mine"), "work");
    let others = || {
        let find = "find \"$0\" -mindepth 1 -name 'cache*' -prune -o -print | sort";
        world.unconfined(find).arg(&gone).run().ok().stdout
    };
    let before = others();
    assert!(before.contains("history"), "{before}");
    world.sh("rm -r ../gone");
    assert!(list(&world).iter().any(|row| row["status"] == "orphaned"));

    wait_until("the caches are gone", || {
        world.confined("true").run().ok();
        world
            .sh("find ../state -path '*/locked/file'")
            .stdout
            .lines()
            .count()
            == 1
    });
    assert!(kept.join("cache-layers").exists() && !gone.join("cache").exists());
    assert_eq!(others(), before);
}

#[test]
fn stores_of_earlier_releases_are_listed_and_go_only_when_long_unused() {
    let world = World::new();
    let store = |name: &str| world.state.join("cordon/workspaces").join(name);
    for name in ["recent", "stale", "unplugged"] {
        world.write(store(name).join("cache/file"), "cached");
    }
    // Its workspace was on a disk that is not mounted.
    let record = include_bytes!("../fixtures/cache-owner-v1");
    world.write(store("unplugged").join("cache-owner"), record);
    world.sh("touch -d '40 days ago' ../state/cordon/workspaces/stale/cache");
    let workspaces: Vec<_> = list(&world)
        .iter()
        .map(|row| row["workspace"].to_string())
        .collect();
    assert_eq!(workspaces.iter().filter(|it| *it == "null").count(), 2);
    assert!(workspaces.contains(&r#""/media/disk/project""#.to_owned()));

    wait_until("the stale store is gone", || {
        world.confined("true").run().ok();
        !store("stale").exists()
    });
    assert!(store("recent").join("cache/file").exists());
    assert!(store("unplugged").join("cache/file").exists());
}
