//! Undo loses nothing, and says beforehand what it cannot bring back.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use crate::actors::{Actor, await_heartbeats, use_chosen_binary, use_small_disk};
use crate::support::{World, wait_until};
use crate::{quarantined, script, snapshot, undo};

fn world_with(setup: &str) -> World {
    let world = World::new();
    use_chosen_binary(&world);
    world.sh(format!(
        r"printf '*.db\n*.bak\nout/\nnode_modules/\n' > .gitignore; {setup}"
    ));
    world
}

fn last_session(world: &World) -> String {
    let sessions = world
        .cordon(["changes", "--sessions", "--json"])
        .run()
        .json_lines();
    sessions[0]["session"].as_str().unwrap().to_owned()
}

#[test]
fn an_ignored_file_comes_back_from_wherever_the_undo_clears_up() {
    for work in [
        "mkdir backup; mv app.db backup/",
        "mkdir backup; mv app.db out backup/; echo more | tee -a backup/app.db backup/out/f",
        "mv app.db plain; echo more >> plain",
        "ln out/f plain; rm out/f",
        "gzip app.db",
    ] {
        let world =
            world_with("echo data > app.db; mkdir -p out/empty; echo 1 > out/f; ln -s f out/link");
        let first = snapshot(&world);
        world.confined(work).run().ok();
        assert_ne!(snapshot(&world), first);
        undo(&world);
        assert_eq!(snapshot(&world), first, "{work}");
    }
}

#[test]
fn the_users_file_in_a_folder_that_the_session_made_comes_back() {
    for (work, status) in [
        ("rm -r d", 0),
        ("mv d e", 0),
        ("echo its | tee d/g d/s/h", 1),
        ("rm -r d/*", 1),
        ("echo its > t; mv t d/g", 1),
        ("mkdir t; echo its > t/g; mv -T t d; rm -r t", 1),
    ] {
        for is_live in [false, true] {
            let world = world_with("echo old > a");
            let mut session = match is_live {
                true => Actor::live(&world),
                false => Actor::run(&world, &[], "it"),
            };
            session.does("mkdir d").does(":");
            world.sh("mkdir d/s; echo mine | tee d/g d/s/h");
            session.does(work).does("echo its >> a");
            session.ends();
            let undone = world.cordon(["undo", "--yes"]).run();
            world
                .sh("cat a d/g d/s/h; test ! -e e")
                .prints("old\nmine\nmine\n");
            undone.exits(status);
        }
    }
}

#[test]
fn a_file_that_is_changed_through_an_ignored_hard_link_comes_back() {
    for (link, work) in [
        ("n.bak", "echo x > n.bak"),
        ("n.bak", "chmod 600 n.bak"),
        ("n.bak", "mv n.bak m.bak; echo x > m.bak"),
        ("out/n", "echo x > out/n"),
        ("out/n", "ln out/n out/m; echo x >> out/m; rm out/m"),
    ] {
        let world = world_with(&format!(
            "mkdir out; echo precious > notes; chmod 644 notes; ln notes {link}"
        ));
        world.confined(work).run().ok();
        world
            .cordon(["changes"])
            .run()
            .stdout_has("modified notes\n");
        undo(&world);
        world
            .sh(format!("cat notes {link}; stat -c %a notes"))
            .prints("precious\nprecious\n644\n");
    }
}

#[test]
fn a_session_that_only_moves_or_replaces_ignored_files_is_the_one_undone() {
    for (work, listed) in [
        ("mv app.db app.bak", "added    app.bak\ndeleted  app.db\n"),
        ("mv out/f f.db", "added    f.db\n"),
        ("mv app.db out/", "deleted  app.db\n"),
        ("mv b.db app.db", "modified app.db\ndeleted  b.db\n"),
        ("sed -i s/db/new/ app.db", "modified app.db\n"),
        (
            "mv app.db app.bak; echo new > app.db",
            "added    app.bak\nmodified app.db\n",
        ),
    ] {
        for is_live in [false, true] {
            let world = world_with(
                "mkdir out; echo db | tee app.db out/f; echo b > b.db; cordon run touch earlier",
            );
            let first = snapshot(&world);
            if is_live {
                let mut live = Actor::live(&world);
                live.does(work);
                live.ends();
            } else {
                world.confined(work).run().ok();
            }
            let second = snapshot(&world);
            world.cordon(["changes"]).run().prints(listed);
            undo(&world);
            assert_eq!(snapshot(&world), first, "{work}");
            undo(&world);
            assert_eq!(snapshot(&world), second, "{work}");
        }
    }
}

#[test]
fn a_new_repository_that_stays_keeps_its_working_tree() {
    for (work, since) in [
        ("git clone -q . w", "git -C w fetch"),
        ("git worktree add -q w", "echo x > w/f; git -C w add f"),
    ] {
        let world = world_with("mkdir d; touch d/f; git add -A; git commit -qm More");
        let first = snapshot(&world);
        let work = format!("{work}; touch other");
        world.confined(&work).run().ok();
        undo(&world);
        assert_eq!(snapshot(&world), first);
        world.confined(&work).run().ok();
        world.sh(since);
        let status = "cd w; git rev-parse --show-toplevel; git status -s";
        let left = world.sh(status).stdout;
        world
            .cordon(["undo", "--yes"])
            .run()
            .exits(1)
            .stdout_has("keep     w  [it is the working tree of a repository that stays]\n");
        world.sh(status).prints(&left);
        assert!(!world.exists("other"));
    }
}

#[test]
fn content_is_followed_through_ignored_names_and_across_commands() {
    for commands in [
        ["sed -i.bak s/old/new/ notes", "rm notes.bak"],
        ["mv notes out/", "echo new > out/notes"],
        ["mkdir backup", "mv app.db backup/"],
    ] {
        let world = world_with("echo old > notes; echo data > app.db; mkdir out");
        let mut live = Actor::live(&world);
        live.does(commands[0]).does(commands[1]);
        live.ends();
        world.sh("! cat notes app.db || grep new notes");
        undo(&world);
        world.sh("cat notes app.db").prints("old\ndata\n");
    }
}

const STEALTH: &str = r#"t=$(stat -c %y notes); echo new 1<> notes; touch -d "$t" notes"#;

#[test]
fn an_edit_that_keeps_size_and_time_is_listed_and_undone() {
    let world = world_with("echo old | tee notes same");
    let mut live = Actor::live(&world);
    live.does(STEALTH)
        .does("echo new > same")
        .does("echo old > same");
    live.ends();
    world.cordon(["changes"]).run().prints("modified notes\n");
    undo(&world);
    assert_eq!(world.read("notes"), "old\n");
}

#[test]
fn the_users_edit_stays_although_it_keeps_size_and_time() {
    let world = world_with("echo old | tee notes plain");
    world.confined("echo its | tee notes plain").run().ok();
    world.sh(format!("{STEALTH}; chmod +x plain; chmod -x plain"));
    world
        .cordon(["undo", "--yes"])
        .run()
        .exits(1)
        .stdout_has("keep     notes");
    world.sh("cat notes plain").prints("new\nold\n");
}

#[test]
fn a_file_that_gets_a_removed_ones_number_is_another_file() {
    let world = world_with("echo aaa > a");
    let number = world.path("a").metadata().unwrap().ino();
    let mut run = Actor::run(&world, &[], "it");
    run.does("echo more >> a; rm a");
    // Where numbers are used again at all, one of the next files gets it.
    world.sh(format!(
        "for n in $(seq 300); do echo ccc > t$n; done; c=$(find . -inum {number}); mv ${{c:-t1}} c; rm t*"
    ));
    run.does("echo its >> c");
    run.ends();
    undo(&world);
    world.sh("cat a c; stat -c %h a").prints("aaa\nccc\n1\n");
}

#[test]
fn a_program_that_holds_a_removed_file_open_cannot_spoil_its_backup() {
    let world = world_with("echo old > held");
    let mut user = Actor::user(&world);
    user.does("exec 3<> held");
    world.confined("rm held").run().ok();
    user.does("echo new >&3");
    undo(&world);
    assert_eq!(world.read("held"), "old\n");
}

#[test]
fn a_backup_that_was_written_all_the_same_is_named() {
    let world = world_with("echo old > held; touch -d 2001-01-01 held");
    let mut user = Actor::user(&world);
    user.does("exec 3< held");
    world.confined("rm held").run().ok();
    world
        .cordon(["undo", "--dry-run"])
        .run()
        .ok()
        .prints("restore  held\n");
    user.does("echo new > /proc/self/fd/3");
    world
        .cordon(["undo", "--yes"])
        .run()
        .exits(1)
        .stdout_has("held  [another program wrote");
}

#[test]
fn an_undo_that_is_interrupted_goes_on_when_it_is_run_again() {
    let world = world_with("mkdir a; cd a; for n in $(seq 1500); do echo $n > $n; done");
    let first = snapshot(&world);
    world
        .confined("mv a b; rm b/1*; mv b/2 t; mv b/3 b/2; mv t b/3")
        .run()
        .ok();
    let second = snapshot(&world);
    for (signal, next) in [(Signal::INT, "a/1100"), (Signal::KILL, "a/300")] {
        let running = world.cordon(["undo", "--yes"]).spawn();
        wait_until("the undo is under way", || {
            world.exists(next) || running.has_exited()
        });
        running.signal(signal);
        if running.wait().status.success() {
            // It was too quick to be interrupted.
            undo(&world);
        }
    }
    undo(&world);
    assert_eq!(snapshot(&world), first);
    undo(&world);
    assert_eq!(snapshot(&world), second);
}

#[test]
fn undos_do_not_evict_the_sessions_that_are_still_to_be_undone() {
    let world = world_with("for n in $(seq 30); do cordon run -c \"echo $n >> README.md\"; done");
    let sessions = world
        .cordon(["changes", "--sessions", "--json"])
        .run()
        .json_lines();
    assert_eq!(sessions.len(), 30);
    for session in sessions {
        let name = session["session"].as_str().unwrap();
        world
            .cordon(["undo", "--yes", name])
            .run()
            .ok()
            .prints("restore  README.md\n");
    }
    assert_eq!(world.read("README.md"), "A project.\n");
}

#[test]
fn what_another_session_or_the_user_also_changed_is_named_first() {
    let world = world_with("touch both mine alone slow");
    let mut run = Actor::run(&world, &[], "it");
    run.does("echo its | tee both mine alone; exec 3> slow");
    await_heartbeats(&world.state, &world.project);
    world.confined("echo other >> both").run().ok();
    let other = last_session(&world);
    world.sh("echo user >> mine");
    run.does("echo late >&3");
    run.ends();
    undo(&world)
        .stdout_has("restore  alone\n")
        .stdout_has("restore  slow\n")
        .stdout_has(&format!("both  [session {other} also changed it"))
        .stdout_has("mine  [you or another program also changed it");
    undo(&world);
    world.sh("cat both mine").prints("its\nother\nits\nuser\n");
}

#[test]
fn so_is_the_users_edit_between_two_commands() {
    let world = world_with("touch mine alone");
    let mut live = Actor::live(&world);
    live.does("echo one | tee mine alone").does(":");
    world.sh("echo user >> mine");
    live.does("echo two | tee -a mine alone");
    live.ends();
    undo(&world)
        .stdout_has("restore  alone\n")
        .stdout_has("mine  [you or another");
}

#[test]
fn ignored_folders_that_are_gone_are_listed_and_not_called_undone() {
    let world = world_with("git add .gitignore; mkdir -p out/deep; echo 1 | tee out/deep/f app.db");
    world.confined("git clean -fdx").run().ok();
    let changes = world.cordon(["changes"]).run().ok();
    changes.stdout_has("deleted  app.db\ndeleted  out/  [cannot be undone: git ignores it");
    world
        .cordon(["undo", "--yes"])
        .run()
        .exits(1)
        .stdout_has("keep     out  [git ignores it")
        .stderr_has("but for");
    assert_eq!(world.read("app.db"), "1\n");
}

#[test]
fn a_session_that_is_still_running_is_not_passed_over_in_silence() {
    let world = world_with("cordon run touch older");
    let older = last_session(&world);
    world.cordon(["changes"]).run().ok().stderr_lacks("running");
    for inside in ["cordon changes", "cordon undo --yes"] {
        world
            .confined(inside)
            .run()
            .exits(125)
            .stderr_has("run it outside");
    }
    let mut run = Actor::run(&world, &[], "it");
    run.does("touch newer");
    world
        .cordon(["changes"])
        .run()
        .ok()
        .stderr_has("still running");
    world
        .cordon(["undo", "--yes"])
        .run()
        .exits(125)
        .stderr_has("has not ended");
    assert!(world.exists("older"));
    world.cordon(["undo", "--yes", &older]).run().ok();
    assert!(!world.exists("older") && world.exists("newer"));
}

#[test]
fn an_undo_frees_space_before_it_needs_any() {
    for (has_state, junk) in [(true, "junk"), (false, "junk"), (true, "README.md")] {
        let mut world = world_with("head -c 2000000 /dev/urandom > a");
        use_small_disk(&mut world, true, has_state);
        let first = snapshot(&world);
        let work = format!("rm a; echo x > small; cat /dev/zero > {junk}");
        world.confined(work).run().stderr_has("No space left");
        let undone = undo(&world).stdout_has("remove   small\n");
        assert_eq!(
            undone
                .stdout
                .contains(&format!("{junk}  [the disk is full")),
            has_state
        );
        assert_eq!(snapshot(&world), first);
        world.sh("head -c 2000000 /dev/zero > room");
    }
}

#[test]
fn a_full_state_folder_loses_neither_the_session_nor_its_quarantine() {
    let mut world = world_with(":");
    use_small_disk(&mut world, false, true);
    let work = script("echo new > README.md; bare r; armed > r/config; echo ready; read go");
    let mut running = world.confined(work).spawn();
    running.wait_for("ready");
    world
        .unconfined("cat /dev/zero > ../disk/filler")
        .run()
        .fails();
    running.send("\n");
    running.wait();
    assert_eq!(quarantined(&world), ["r/config"]);
    undo(&world);
    assert_eq!(world.read("README.md"), "A project.\n");
}

#[test]
fn a_moved_file_that_the_scrub_took_is_not_missing_from_the_undo() {
    let world = world_with(&script("armed > settings"));
    let first = snapshot(&world);
    world
        .confined(script("bare r; mv settings r/config"))
        .run()
        .ok();
    assert_eq!(quarantined(&world), ["r/config"]);
    undo(&world);
    assert_eq!(snapshot(&world), first);
}

#[test]
fn an_ignored_tree_that_holds_code_gets_one_flagged_line() {
    let world = world_with(
        "mkdir -p out node_modules/p env/lib; echo '*' > env/.gitignore; \
         touch env/pyvenv.cfg node_modules/p/a.js; cordon run touch real",
    );
    let listed = || world.cordon(["changes"]).run().ok();
    world
        .confined("touch out/o node_modules/t; rm node_modules/t")
        .run()
        .ok();
    listed().prints("added    real\n");
    world
        .confined("echo x | tee out/o node_modules/p/a.js node_modules/b.js env/lib/x.pth")
        .run()
        .ok();
    let rows = world.cordon(["changes", "--json"]).run().json_lines();
    let paths: Vec<_> = rows.iter().map(|row| &row["path"]).collect();
    assert_eq!(paths, ["env", "node_modules"]);
    listed().stdout_has("modified env/  [review: ignored by git, and holds code");
    undo(&world).prints("remove   real\n");
}

#[test]
fn json_holds_nothing_that_a_terminal_acts_on() {
    let world = world_with(":");
    let name = "a\u{9b}2J\u{202e}b";
    world
        .confined(script(&format!("bare '{name}'; armed > '{name}/config'")))
        .run()
        .ok();
    for command in [
        &["changes"][..],
        &["changes", "--sessions"],
        &["undo", "--dry-run"],
        &["quarantine", "list"],
        &["policy", "show", "--deny-read", name],
    ] {
        let output = world.cordon(command).arg("--json").run().ok();
        assert!(output.stdout.is_ascii(), "{output}");
        let read_back = output
            .json_lines()
            .iter()
            .any(|row| row.to_string().contains("2J"));
        assert!(read_back, "{output}");
    }
    let rows = world.cordon(["changes", "--json"]).run().json_lines();
    assert_eq!(rows[0]["path"], name);
}
