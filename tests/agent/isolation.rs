//! Agents in worktrees and drafts of their own.

use super::teams::{by, heard, lead, start, wait_for};
use super::*;

fn branches(world: &World) -> String {
    world.sh("git branch --format='%(refname:short)'").stdout
}

#[test]
fn a_members_worktree_stays_only_if_it_holds_work() {
    let world = World::new();
    let shared = world.path("mistaken");
    let results = results(
        &world,
        EDITS,
        [
            start("ann", json!({"isolation": "worktree"})),
            write("mine", "x"),
            write(shared.to_str().unwrap(), "x"),
            Reply::text("Written."),
            start("bob", json!({"isolation": "worktree"})),
            bash("pwd"),
            Reply::text("Looked."),
        ],
    );
    failed(&results[1], "shared checkout");
    gave(&results[2], "on the branch worktree-ann-");
    gave(&results[3], ".claude/worktrees/bob-");
    assert_eq!(results[4].text, "Looked.");
    world.sh("test -e .claude/worktrees/ann-*/mine && ! test -e .claude/worktrees/bob-*");
    assert!(!world.exists("mine") && !shared.exists() && !branches(&world).contains("bob"));
}

#[test]
fn a_members_draft_takes_all_its_changes_and_keeps_the_leads_rules() {
    let world = World::new();
    world.write("secret", "hunter2");
    world.write("reader", "ln -s secret link; cat secret");
    let hook =
        json!([{"matcher": "Write", "hooks": [{"type": "command", "command": "touch hooked"}]}]);
    world.user_settings(
        json!({"permissions": {"deny": ["Read(secret)"]}, "hooks": {"PostToolUse": hook}}),
    );
    let model = Model::start([
        start("ann", json!({"isolation": "draft"})),
        write("by-tool", "needle\n"),
        bash("cp by-tool by-command; sh reader"),
        Reply::tool("Grep", json!({"pattern": "needle"})),
        read("link"),
        Reply::text("Written."),
        start("bob", json!({"isolation": "draft"})),
        bash("ls"),
        Reply::text("Looked."),
        bash("ls"),
        lead(
            Reply::tool("SendMessage", json!({"to": "ann", "message": "More."}))
                .and_tool("TaskOutput", json!({"task_id": "ann"})),
        ),
        by("ann", bash("mv by-command moved")),
        by("ann", Reply::text("Moved.")),
        lead(Reply::text("Done.")),
    ]);
    agent(&world, &model, EDITS)
        .run()
        .ok()
        .stderr_has("the changes are in draft ann-");
    model.finished();
    let results = model.results();
    gave(&results[2], "by-command");
    failed(&results[3], "Read(secret)");
    gave(&results[4], "cordon draft apply ann-");
    assert!(!results[5].text.contains("by-") && !results[7].text.contains("by-"));
    assert!(!heard(&model, "ann").contains("hunter2"));
    assert_eq!(world.git_status(), "?? reader\n?? secret\n");
    let listed = world.cordon(["draft", "list"]).run().ok().stdout;
    assert!(!listed.contains("bob"), "{listed}");
    let name = listed
        .split_whitespace()
        .find(|word| word.starts_with("ann-"))
        .unwrap();
    world.cordon(["draft", "apply", "--yes", name]).run().ok();
    assert!(
        ["by-tool", "moved", "hooked"]
            .iter()
            .all(|file| world.exists(file))
    );
}

#[test]
fn a_rule_that_is_added_meanwhile_binds_a_member_in_a_draft() {
    let world = World::new();
    world.write("notes", "hunter2");
    world.write("reader", "cat notes");
    let model = script([
        start("ann", json!({"isolation": "draft"})),
        bash("sh reader"),
        wait_for("../outside/go"),
        bash("sh reader"),
        Reply::text("Read."),
    ]);
    let running = agent(&world, &model, &[]).spawn();
    support::wait_until("it waits", || model.requests().len() == 3);
    world.user_policy(&format!(
        "sandbox.filesystem.denyRead = [{:?}]",
        world.path("notes")
    ));
    world.write("../outside/go", "");
    running.wait().ok();
    let results = model.results();
    gave(&results[0], "hunter2");
    assert!(!results[2].text.contains("hunter2"), "{results:#?}");
}

#[test]
fn a_member_that_cannot_have_its_place_does_not_run_without_it() {
    let world = World::new();
    let draft = start("ann", json!({"isolation": "draft"}));
    failed(
        &results(&world, &["--draft", "d"], [draft])[0],
        "do not nest",
    );
    world.sh("rm -rf .git");
    let worktree = start("ann", json!({"isolation": "worktree"}));
    failed(&results(&world, &[], [worktree])[0], "git rev-parse failed");
    agent(&world, &script([]), &["--worktree"])
        .run()
        .exits(125)
        .stderr_has("cannot start in a worktree");
}

#[test]
fn the_flag_starts_in_a_worktree_which_a_later_run_finds_again() {
    let world = World::new();
    results(&world, &["--worktree"], [bash("true")]);
    assert_eq!(branches(&world), "main\n");
    results(&world, &["-w", "fix"], [bash("echo work > made")]);
    assert!(!world.exists("made"));
    gave(
        &results(&world, &["-w", "fix"], [bash("cat made")])[0],
        "work",
    );
    assert_eq!(branches(&world), "main\nworktree-fix\n");
}
