//! Read rules, at each of the three levels.

use crate::support::{Cmd, World};
use crate::{LEVELS, reads, snapshot};

fn at(world: &World, level: &str, flags: &[&str], script: &str) -> Cmd {
    world.confined_with(&[&["--settings", &reads(level)], flags].concat(), script)
}

const DENY_ENV: [&str; 2] = ["--deny-read", "**/.env"];

#[test]
fn credential_stores_are_unreadable_by_default() {
    let world = World::new();
    world.write(world.home.join(".ssh/id_ed25519"), "SECRET");
    world.write(world.home.join("notes"), "plain");
    for level in LEVELS {
        at(&world, level, &[], "cat ~/notes").run().prints("plain");
        at(&world, level, &[], "cat ~/.ssh/id_ed25519")
            .run()
            .fails()
            .prints("");
        at(&world, level, &[], "ls ~/.ssh").run().fails().prints("");
    }
    let events = world.events_of("fs_read");
    let keys: Vec<_> = events
        .iter()
        .filter(|event| event["path"].as_str().unwrap().ends_with("id_ed25519"))
        .collect();
    assert_eq!(keys.len(), 2, "one for each level but walls: {events:?}");
    assert_eq!(keys[0]["process"], "cat");
}

#[test]
fn a_hidden_file_is_reached_by_no_other_name() {
    let world = World::new();
    let ways = [
        "cat app/.env",
        "cd app && cat ../app/./.env",
        "ln -s app/.env a && cat a",
        "ln -s app a && cat a/.env",
        "ln app/.env a && cat a",
        "mv app/.env a && cat a",
        "mv app a && cat a/.env",
        "cat /proc/self/root$PWD/app/.env",
        "cat /proc/self/cwd/app/.env",
        "exec 3< app && cat /dev/fd/3/.env",
        "python3 -c \"import os; print(open('/proc/self/fd/%d' % os.open('app/.env', os.O_PATH)).read())\"",
    ];
    for way in ways {
        let reset = || world.sh("rm -rf a app; mkdir app; echo SECRET > app/.env");
        for level in LEVELS {
            reset();
            at(&world, level, &DENY_ENV, way).run().fails().prints("");
        }
        reset();
        world.confined(way).run().ok().stdout_has("SECRET");
    }
}

#[test]
fn renaming_a_parent_does_not_expose_a_denied_file() {
    let world = World::new();
    world.write("a/b/secret", "SECRET");
    for level in LEVELS {
        at(&world, level, &["--deny-read", "a/b/secret"], "mv a c")
            .run()
            .fails();
    }
    world.confined("mv a c").run().ok();
}

#[test]
fn a_write_to_a_hidden_place_fails_and_changes_nothing() {
    let world = World::new();
    world.write("vault/key", "SECRET");
    world.write("vault/open/file", "plain");
    world.write("app/.env", "SECRET");
    let before = snapshot(&world, "vault app");
    let hidden = ["--deny-read", "vault", "--deny-read", "**/.env"];
    for flags in [
        hidden.to_vec(),
        [&hidden[..], &["--allow-read", "vault/open"]].concat(),
    ] {
        for script in [
            "echo x > vault/new",
            "mkdir vault/new",
            "rm -f vault/key",
            "echo x > app/.env",
            "chmod 700 vault",
            "echo x > .env",
        ] {
            for level in LEVELS {
                at(&world, level, &flags, script).run().fails();
            }
        }
    }
    assert_eq!(snapshot(&world, "vault app"), before);
    world
        .confined("echo x > vault/new && echo x > app/.env")
        .run()
        .ok();
}

#[test]
fn a_file_that_appears_or_is_saved_later_is_refused_unless_reads_are_unwatched() {
    for level in LEVELS {
        let world = World::new();
        world.write("saved/.env", "OLD");
        let script = "echo ready; read _; cat saved/.env; cat late/.env; ln -s late a; cat a/.env; cat /proc/self/cwd/late/.env";
        let mut running = at(&world, level, &DENY_ENV, script).spawn();
        running.wait_for("ready");
        world.sh(
            "echo SECRET > saved/new; mv saved/new saved/.env; mkdir late; echo SECRET > late/.env",
        );
        running.send("\n");
        let leaks = running.wait().stdout.matches("SECRET").count();
        assert_eq!(leaks, if level == "walls" { 4 } else { 0 }, "{level}");
    }
}

#[test]
fn a_narrower_allow_reopens_part_of_a_hidden_folder() {
    let world = World::new();
    for file in ["key", "open/file", "open/inner/key"] {
        world.write(format!("../outside/{file}"), file);
    }
    let flags = [
        "--deny-read",
        "../outside",
        "--allow-read",
        "../outside/open",
        "--deny-read",
        "../outside/open/inner",
    ];
    for level in LEVELS {
        let script = "cd ../outside; cat key open/file open/inner/key; ls";
        at(&world, level, &flags, script)
            .run()
            .fails()
            .prints("open/file");
    }
    world.event("fs_read", world.root.join("outside/key"));
}

#[test]
fn work_goes_on_when_all_is_hidden_but_the_system_and_the_workspace() {
    let world = World::new();
    world.write("../outside/file", "SECRET");
    let flags = [
        "--deny-read",
        "/",
        "--allow-read",
        "/usr",
        "--allow-read",
        "/etc",
        "--allow-read",
        ".",
    ];
    for level in LEVELS {
        at(
            &world,
            level,
            &flags,
            "echo x > /tmp/a && cp /tmp/a b && (cat b > /dev/stdout 2> /dev/null) | cat",
        )
        .run()
        .ok()
        .prints("x\n");
        at(&world, level, &flags, "cat ../outside/file")
            .run()
            .fails();
    }
}

#[test]
fn a_hidden_symlink_hides_its_target() {
    let world = World::new();
    world.write("real.txt", "SECRET");
    world.sh("mkdir app; ln -s ../real.txt app/.env");
    for level in LEVELS {
        at(&world, level, &DENY_ENV, "cat app/.env real.txt")
            .run()
            .fails()
            .prints("");
    }
    world.confined("cat app/.env").run().prints("SECRET");
}

#[test]
fn a_hidden_file_is_not_read_through_a_hard_link_that_it_had_before() {
    let world = World::new();
    world.write(".env", "SECRET");
    world.sh("ln .env alias");
    for level in ["logged", "exact"] {
        at(&world, level, &DENY_ENV, "cat alias")
            .run()
            .fails()
            .prints("");
    }
    world.confined("cat alias").run().prints("SECRET");
}

#[test]
fn a_deny_ignores_letter_case() {
    let world = World::new();
    world.write("Keys/Note.txt", "SECRET");
    for level in LEVELS {
        at(
            &world,
            level,
            &["--deny-read", "keys/note.txt"],
            "cat Keys/Note.txt",
        )
        .run()
        .fails();
    }
    world.confined("cat Keys/Note.txt").run().ok();
}

#[test]
fn a_hidden_file_in_a_folder_that_is_closed_at_the_start_stays_hidden() {
    let world = World::new();
    world.write("app/.env", "SECRET");
    world.chmod("app", 0);
    at(&world, "walls", &DENY_ENV, "chmod 700 app; cat app/.env")
        .run()
        .fails();
    world.confined("cat app/.env").run().prints("SECRET");
}

#[test]
fn thousands_of_matches_are_all_hidden() {
    let world = World::new();
    world.sh("mkdir keys; cd keys; for n in $(seq 4000); do echo SECRET > $n.pem; done; echo plain > 1.txt");
    at(
        &world,
        "walls",
        &["--deny-read", "**/*.pem"],
        "cat keys/* 2> /dev/null",
    )
    .run()
    .prints("plain\n");
}

#[test]
fn looking_for_a_store_that_does_not_exist_is_no_refusal() {
    let world = World::new();
    world
        .confined("cat ~/.aws/credentials ~/.netrc")
        .run()
        .fails()
        .stderr_lacks("denied");
    assert!(world.events_of("fs_read").is_empty());
}

#[test]
fn a_hidden_start_directory_stops_the_start() {
    let world = World::new();
    world
        .confined_with(&["--deny-read", ".."], "true")
        .run()
        .exits(125)
        .stderr_has("allowRead");
}

#[test]
fn secret_variables_are_nowhere_in_the_sandbox() {
    let world = World::new();
    for level in LEVELS {
        let script = "env; cat /proc/*/environ /proc/*/cmdline";
        let output = at(&world, level, &[], script)
            .env("MY_TOKEN", "hunter2")
            .env("MY_NAME", "plain")
            .run();
        assert!(
            output.stdout.contains("MY_NAME=plain") && !output.stdout.contains("hunter2"),
            "{output}"
        );
    }
}

/// Python that goes down into folders whose path is longer than the kernel can give.
const DESCEND: &str = "import os
for _ in range(22): os.makedirs('d' * 200, exist_ok=True); os.chdir('d' * 200)
";

#[test]
fn a_read_that_the_broker_cannot_follow_is_not_left_to_the_kernel() {
    let attempts = "
def show(*args, **keys):
    try: print(os.read(os.open(*args, **keys), 99).decode())
    except OSError: pass
up = '../' * 22
show(up + 'late', 0)
show('/proc/self/cwd/' + up + 'late', 0)
late = os.open(up + 'late', os.O_PATH)
show('', 1 << 26, dir_fd=late)
show('deep', 0)
show(up + 'README.md', 0)
import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
show('/dev/fd/%d' % late, 0)
show('/dev/fd/%d' % os.open(up + 'README.md', 0), 0)";
    let script = r#"echo ready; read _; python3 -ISc "$0""#;
    for level in ["logged", "exact"] {
        let world = World::new();
        world
            .command("python3")
            .arg("-c")
            .arg(format!("{DESCEND}open('deep', 'w').write('deep')"))
            .run()
            .ok();
        let flags = [
            "run",
            "--settings",
            &reads(level),
            "--deny-read",
            "late",
            "sh",
            "-c",
            script,
        ];
        let running = world
            .cordon(flags)
            .arg([DESCEND, attempts].concat())
            .spawn();
        running.wait_for("ready");
        world.write("late", "SECRET");
        running
            .wait()
            .prints("ready\ndeep\nA project.\n\nA project.\n\n");
        let control = world
            .unconfined(script)
            .arg([DESCEND, attempts].concat())
            .run();
        assert!(control.stdout.matches("SECRET").count() >= 3, "{control}");
    }
}

#[test]
fn a_glob_hides_a_file_at_any_depth_and_the_run_starts() {
    let world = World::new();
    let write =
        format!("{DESCEND}open('.env', 'w').write('SECRET'); open('plain', 'w').write('plain')");
    world.command("python3").args(["-c", &write]).run().ok();
    let script = format!("python3 -ISc \"{DESCEND}os.system('cat .env plain')\"");
    for level in LEVELS {
        at(&world, level, &DENY_ENV, &script).run().prints("plain");
    }
    world.confined(&script).run().prints("SECRETplain");
}

#[test]
fn a_folder_too_deep_for_a_path_outside_the_project_does_not_stop_the_start() {
    let world = World::new();
    world.write(".env", "SECRET");
    let descend = world.command("python3").args(["-c", DESCEND]);
    descend.cwd(&world.outside).run().ok();
    let glob = format!("{}/**/.env", world.root.display());
    let script = "cat .env || echo hidden";
    for level in LEVELS {
        at(&world, level, &["--deny-read", &glob], script)
            .run()
            .prints("hidden\n");
    }
    world.confined(script).run().prints("SECRET");
}
