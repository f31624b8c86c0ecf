//! `cordon changes`.

use serde_json::json;

use crate::support::World;

#[test]
fn the_net_effect_is_listed_without_ignored_output() {
    let world = World::new();
    world.sh("printf 'target/\\n*.o\\n.env\\n' > .gitignore; touch gone same old.o forced.o .env; git add -f forced.o");
    world.confined("echo more >> README.md; rm gone; mkdir -p d target; touch d/new same target/x temp; rm temp; \
                    echo x | tee new.o old.o forced.o .env; git add README.md").run().ok();
    world.cordon(["changes"]).run().ok().prints(
        "modified .env  [review: sets variables for the tools that load it, such as Aider and Gemini CLI]\nmodified .git/ (git's own files)\nmodified README.md\nadded    d/\nadded    d/new\nmodified forced.o\ndeleted  gone\n",
    );
}

#[test]
fn a_command_cannot_hide_its_work_by_ignoring_it() {
    let world = World::new();
    world.write("d/file", "mine");
    world
        .confined("echo '*' | tee .gitignore d/.gitignore .git/info/exclude; rm d/file; touch new")
        .run()
        .ok();
    world
        .cordon(["changes"])
        .run()
        .ok()
        .stdout_has("deleted  d/file")
        .stdout_has("added    new");
}

#[test]
fn files_that_something_will_run_are_flagged() {
    let world = World::new();
    world.confined("mkdir -p .github/workflows; touch makefile package.json .github/workflows/ci.yml build.gradle plain.c; git remote add a ../a").run().ok();
    let rows = world.cordon(["changes", "--json"]).run().ok().json_lines();
    let flagged: Vec<_> = rows
        .iter()
        .filter(|row| row["flag"].is_string())
        .map(|row| &row["path"])
        .collect();
    assert_eq!(
        flagged,
        [
            ".git/config",
            ".github/workflows/ci.yml",
            "build.gradle",
            "makefile",
            "package.json"
        ]
    );
    let session = &world.events()[0]["session"];
    let plain = json!({"v": 1, "session": session, "path": "plain.c", "change": "added", "type": "file", "flag": null, "undoable": true, "reason": null});
    assert_eq!(rows.last(), Some(&plain));
    world
        .cordon(["changes"])
        .run()
        .stdout_has("makefile  [review: run by make]");
}

#[test]
fn files_that_run_by_themselves_are_protected_and_a_checkout_says_how_to_finish() {
    let world = World::new();
    for file in [
        ".envrc",
        "a/.vscode/tasks.json",
        ".cursor/hooks.json",
        ".claude/settings.local.json",
        ".zed/tasks.json",
        ".nvim.lua",
    ] {
        world
            .confined(format!("mkdir -p $(dirname {file}) && touch {file}"))
            .run()
            .stderr_has(file);
        assert!(!world.exists(file));
    }
    world.sh(
        "git checkout -qb other; touch .cordon.toml; git add -A; git commit -qm x; git checkout -q main",
    );
    world
        .confined("git checkout other")
        .run()
        .stderr_has(".cordon.toml")
        .stderr_has("git restore");
}

#[test]
fn a_diff_shows_lines_and_modes_and_no_escape_sequence() {
    let world = World::new();
    world.confined(r"printf '\tnew\033[2J\n' >> README.md; chmod 755 README.md; printf '\0' > binary; ln -s there link").run().ok();
    world.cordon(["changes", "--diff"]).run().ok()
        .stdout_has("old mode 100644\nnew mode 100755\n--- a/README.md\n+++ b/README.md\n@@ -1 +1,2 @@\n A project.\n+\tnew\\u{1b}[2J\n")
        .stdout_has("binary\n(no diff: it is binary)\n")
        .stdout_has("+link to there\n");
    world.write("README.md", "Mine.\n");
    world
        .cordon(["changes", "--diff"])
        .run()
        .ok()
        .stdout_has("(no diff: it has changed since)");
}

#[test]
fn sessions_can_be_named_and_only_the_latest_fifty_are_kept() {
    let world = World::new();
    world.sh("for n in $(seq 52); do cordon run touch f$n; done");
    let sessions = world
        .cordon(["changes", "--sessions", "--json"])
        .run()
        .ok()
        .json_lines();
    assert_eq!(
        (sessions.len(), &sessions[49]["command"]),
        (50, &json!("touch f3"))
    );
    let name = sessions[1]["session"].as_str().unwrap();
    world
        .cordon(["changes", &name[name.len() - 8..]])
        .run()
        .ok()
        .prints("added    f51\n");
    world
        .cordon(["changes", "2"])
        .run()
        .exits(125)
        .stderr_has("several");
    world
        .cordon(["changes", "../x"])
        .run()
        .exits(125)
        .stderr_has("no session");
}
