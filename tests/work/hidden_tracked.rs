//! Git takes a tracked file that a rule hides for unchanged.

use crate::support::World;

const DENY: [&str; 2] = ["--deny-read", "**/.env*"];

/// Git reads a file that is as young as its index, so these are older.
fn git_works_around_a_hidden_file(world: &World, flags: &[&str]) {
    world.write(".env.test", "SECRET\n");
    world.write_executable("app/deep/.env.sh", "#!/bin/sh\necho SECRET\n");
    world.sh("touch -d '1 hour ago' .env.test app/deep/.env.sh; git add -A; git commit -qm Hidden");
    let confined = |script: &str| world.confined_with(&[flags, &DENY].concat(), script).run();

    confined("git status --porcelain").ok().prints("");
    world.write("README.md", "Changed.\n");
    confined("git diff --name-only").ok().prints("README.md\n");
    confined("git stash -q && git status --porcelain && git stash pop -q")
        .ok()
        .prints("");
    confined("git add -A && git commit -qam Second").ok();
    world
        .sh("git show --name-only --format=%s; git show HEAD:.env.test")
        .prints("Second\n\nREADME.md\nSECRET\n");
    assert_eq!(world.git_status(), "");

    let ways = "cat .env.test; app/deep/.env.sh; cp .env.test copy; ln .env.test link; cat copy link
        python3 -ISc \"import os; print(open('/dev/fd/%d' % os.open('.env.test', os.O_PATH)).read())\"";
    confined(ways).fails().prints("");
    assert_eq!(world.sh(ways).stdout.matches("SECRET").count(), 5);
}

#[test]
fn status_diff_stash_and_commit_work_and_the_file_stays_hidden() {
    for level in ["walls", "logged", "exact"] {
        let settings = format!(r#"{{"cordon": {{"reads": "{level}"}}}}"#);
        git_works_around_a_hidden_file(&World::without_fuse(), &["--settings", &settings]);
    }
}

#[test]
fn so_they_do_with_no_mounts_at_all() {
    let world = World::new();
    world.write(".env", "SECRET\n");
    world.sh("touch -d '1 hour ago' .env; git add -A; git commit -qm Hidden");
    let flags = [&["--backend", "landlock"], &DENY[..]].concat();
    let script = "git status --porcelain && ! cat .env";
    world.confined_with(&flags, script).run().ok().prints("");
}

#[test]
fn a_hidden_file_outside_any_repository_shows_no_size() {
    let world = World::new();
    world.write(world.home.join(".pgpass"), "SECRET");
    let script = "stat -c %s ~/.pgpass";
    world.confined(script).run().prints("0\n");
    world.unconfined(script).run().prints("6\n");
}

#[cfg(target_os = "linux")]
mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn so_they_do_with_masks_that_report() {
        let world = World::with_fuse();
        git_works_around_a_hidden_file(&world, &[]);
        world.assert_masks_reported();
    }

    #[test]
    #[ignore = "needs root"]
    fn and_after_the_user_has_saved_and_committed_the_file_during_the_run() {
        let world = World::with_fuse();
        let commit = "touch -d '1 hour ago' .env; git add -A; git commit -qm Hidden";
        world.sh(format!("echo OLD > .env; {commit}"));
        let script = "echo ready; read _; git status --porcelain; cat .env";
        let running = world.confined_with(&DENY, script).spawn();
        running.wait_for("ready");
        world.sh(format!("echo SECRET > new; mv new .env; {commit}"));
        running.wait().fails().prints("ready\n");
    }
}
