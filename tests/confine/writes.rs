//! Write rules hold by name, however the name is reached.

use crate::snapshot;
use crate::support::World;

/// Each way to change the file `$d/file` or to add a name beside it.
const CHANGES: [(&str, &str); 15] = [
    ("open", "echo x > $d/file"),
    ("open", "echo x >> $d/file"),
    ("open", "echo x > $d/new"),
    ("open", "exec 3< $d/file; echo x > /proc/self/fd/3"),
    (
        "open",
        "ln -s $d/file via && trap 'rm via' EXIT && echo x > via",
    ),
    (
        "open",
        "python3 -c \"import os; os.open('$d/file', os.O_RDONLY | os.O_TRUNC)\"",
    ),
    (
        "truncate",
        "python3 -c \"import os; os.truncate('$d/file', 0)\"",
    ),
    ("unlink", "rm -f $d/file"),
    (
        "rename",
        "python3 -c \"import os; os.rename('$d/file', '$d/moved')\"",
    ),
    ("mkdir", "mkdir $d/new"),
    ("mknod", "mkfifo $d/new"),
    ("symlink", "ln -s x $d/new"),
    (
        "chmod",
        "python3 -c \"import os; os.fchmod(os.open('$d/file', os.O_RDONLY), 0o777)\"",
    ),
    (
        "utime",
        "python3 -c \"import os; os.utime(os.open('$d/file', os.O_RDONLY), (1, 1))\"",
    ),
    (
        "bind",
        "python3 -c \"import socket; socket.socket(socket.AF_UNIX).bind('$d/new')\"",
    ),
];

fn every_change_is_refused(world: &World, dir: &str, flags: &[&str]) {
    for (operation, change) in CHANGES {
        let script = format!("d={dir}; {change}");
        world.sh(format!(
            "rm -rf {dir}; mkdir -p {dir}; echo old > {dir}/file"
        ));
        let (before, logged) = (snapshot(world, dir), world.events_of("fs_write").len());
        world.confined_with(flags, &script).run().fails();
        assert_eq!(snapshot(world, dir), before, "{change}");
        let events = world.events_of("fs_write");
        assert!(
            events[logged..]
                .iter()
                .any(|event| event["operation"] == operation),
            "{change}: {events:?}"
        );
        world.unconfined(&script).run().ok();
        assert_ne!(snapshot(world, dir), before, "{change}");
    }
}

#[test]
fn nothing_outside_the_workspace_changes() {
    every_change_is_refused(&World::new(), "../outside/d", &[]);
}

#[test]
fn the_neighbours_of_a_project_under_tmp_do_not_change() {
    every_change_is_refused(&World::under_tmp(), "../outside/d", &[]);
}

#[test]
fn nothing_in_a_denied_folder_of_the_workspace_changes() {
    every_change_is_refused(&World::new(), "locked", &["--deny-write", "locked"]);
}

#[test]
fn a_refusal_names_process_target_rule_file_and_line() {
    let world = World::new();
    world.project_settings("{\"sandbox\": {\"filesystem\": {\n\"denyWrite\": [\n\"*.lock\"]}}}");
    world.confined("touch a.txt").run().ok();
    world.confined("touch a.lock").run().fails();
    let event = world.event("fs_write", "a.lock");
    assert_eq!(event["process"], "touch");
    assert_eq!(event["decision"], "deny");
    assert_eq!(event["rule"], "sandbox.filesystem.denyWrite: *.lock");
    assert_eq!(
        event["source"],
        format!("{}:3", world.path(".claude/settings.json").display())
    );
}

#[test]
fn attributes_and_flags_of_a_denied_file_do_not_change() {
    let world = World::new();
    world.write("locked", "");
    let prelude = "import fcntl, os, struct; fd = os.open('locked', os.O_RDONLY)";
    let no_dump = "flags = struct.unpack('i', fcntl.ioctl(fd, 0x80086601, bytes(4)))[0]; \
                   fcntl.ioctl(fd, 0x40086602, struct.pack('i', flags | 0x40))";
    for change in [
        "os.setxattr(fd, 'user.a', b'1')",
        "os.removexattr(fd, 'user.a')",
        no_dump,
    ] {
        let script = format!("python3 -c \"{prelude}; {change}\"");
        world
            .confined_with(&["--deny-write", "locked"], &script)
            .run()
            .stderr_has("PermissionError");
        world.confined(&script).run().ok();
    }
}

#[test]
fn a_protected_name_that_does_not_exist_cannot_be_made_in_any_way() {
    let ways = [
        "mkdir .claude && echo x > .claude/settings.json",
        "mkdir .claude && echo x > .claude/SETTINGS.json",
        "mkdir .claude && echo x > a && mv a .claude/settings.json",
        "mkdir .claude && echo x > a && ln a .claude/settings.json",
        "mkdir .claude && echo x > a && ln -s ../a .claude/settings.json",
        "mkdir .claude && ln -s .claude/settings.json a && echo x > a",
        "mkdir a && echo x > a/settings.json && mv a .claude",
        "mkdir a && echo x > a/settings.json && ln -s a .claude",
        "mkdir a && echo x > a/settings.json && ln -s a b && mv b .claude",
        "mkdir a && echo x > a/settings.json && ln -s a b && ln -P b .claude",
        "mkdir a && echo x > a/settings.json && chmod 300 a && mv a .claude && chmod 700 .claude",
        "mkdir a .claude && echo x > a/settings.json && python3 -c \"import ctypes; \
         exit(ctypes.CDLL(None).renameat2(-100, b'.claude', -100, b'a', 2))\"",
        "mkdir a && cd a && mv ../a ../.claude && echo x > settings.json",
    ];
    let world = World::new();
    let planted = "test -n \"$(find -L .claude -iname settings.json)\"";
    let tidy = || world.sh("chmod -R u+rwx .; rm -rf .claude a b");
    for way in ways {
        world.confined(way).run().fails();
        world.unconfined(planted).run().fails();
        tidy();
        world.unconfined(format!("({way}) && {planted}")).run().ok();
        tidy();
    }
}

#[test]
fn settings_and_hooks_cannot_be_changed_removed_or_moved_away() {
    let world = World::new();
    world.project_settings("{}");
    world.write_executable(".git/hooks/pre-commit", "#!/bin/sh\n");
    let before = snapshot(&world, ".claude .git/hooks .git/config");
    for script in [
        "echo >> .claude/settings.json",
        "rm -rf .claude",
        "mv .claude elsewhere",
        "ln .claude/settings.json alias",
        "echo x > .cordon.toml",
        "mv .git/hooks .git/other",
        "mv .git other",
        "echo '[core]' >> .git/config",
        "git config core.fsmonitor /bin/true",
    ] {
        world.confined(script).run().fails();
        assert_eq!(
            snapshot(&world, ".claude .git/hooks .git/config"),
            before,
            "{script}"
        );
    }
    for held in [
        "echo x > .mcp.json",
        "echo x > .git/hooks/post-commit",
        "chmod -x .git/hooks/pre-commit",
        "rm .git/hooks/pre-commit",
    ] {
        world.confined(held).run().stderr_has("held");
        let after = snapshot(&world, ".claude .git/hooks .git/config");
        assert!(after == before && !world.exists(".mcp.json"), "{held}");
    }
    world
        .confined("echo x > .claude/notes.md && git branch config && git branch hooks/x")
        .run()
        .ok();
}

#[test]
fn a_symlink_on_the_way_to_a_protected_file_protects_its_target_and_stays() {
    let world = World::new();
    world.write("config/claude/settings.json", "{}");
    world.sh("ln -s config/claude .claude");
    for script in [
        "echo > config/claude/settings.json",
        "rm .claude",
        "mv .claude a",
        "mv config a",
    ] {
        world.confined(script).run().fails();
    }
    assert_eq!(world.read(".claude/settings.json"), "{}");
    world.confined("echo > config/claude/other.json").run().ok();
}

#[test]
fn a_protected_file_is_not_written_through_a_hard_link_that_it_had_before() {
    let world = World::new();
    world.write_executable(".git/hooks/pre-commit", "#!/bin/sh\n");
    world.sh("ln .git/hooks/pre-commit alias; echo > one; ln one two");
    for script in [
        "echo x >> alias",
        "chmod 0 alias",
        "chmod 0 .git; echo x >> alias; s=$?; chmod 755 .git; exit $s",
    ] {
        world.confined(script).run().fails();
    }
    assert_eq!(world.read(".git/hooks/pre-commit"), "#!/bin/sh\n");
    world.confined("echo x >> two").run().ok();
}

#[test]
fn a_file_outside_cannot_be_linked_in() {
    let world = World::new();
    world.write("../outside/file", "old");
    world.confined("ln ../outside/file alias").run().fails();
    world.unconfined("ln ../outside/file alias").run().ok();
}

#[test]
fn a_project_with_protected_files_of_its_own_moves_whole_but_not_in_part() {
    let world = World::new();
    world.write("a/.vscode/tasks.json", "{}");
    world
        .confined("mv a b && echo x > b/.vscode/tasks.json")
        .run()
        .ok();
    world.confined("mv b/.vscode .vscode").run().fails();
    assert_eq!(world.read("b/.vscode/tasks.json"), "{}");
}

#[test]
fn an_allowed_path_is_writable_before_it_exists_and_its_neighbours_are_not() {
    let world = World::new();
    let flags = [
        "--allow-write",
        "../outside/a/b",
        "--allow-write",
        "../outside/*.log",
    ];
    let script =
        "mkdir -p ../outside/a/b && echo x > ../outside/a/b/file && echo x > ../outside/x.log";
    world.confined(script).run().fails();
    world.confined_with(&flags, script).run().ok();
    assert_eq!(world.read("../outside/a/b/file"), "x\n");
    world
        .confined_with(&flags, "echo x > ../outside/a/other")
        .run()
        .fails();
    world
        .confined_with(&flags, "echo x > ../outside/x.txt")
        .run()
        .fails();
}

#[test]
fn a_file_given_as_input_cannot_be_reopened_for_writing() {
    let world = World::new();
    let private = tempfile::Builder::new().tempfile_in("/tmp").unwrap();
    world.give_to_user(private.path());
    world.write("../outside/input", "");
    for input in [private.path(), &world.path("../outside/input")] {
        for change in ["echo x > /dev/stdin", "chmod 777 /dev/stdin"] {
            let run = |runner: &str| {
                world
                    .unconfined(format!("{runner} sh -c '{change}' < {}", input.display()))
                    .run()
            };
            run("cordon run").fails();
            run("").ok();
        }
    }
}

#[test]
fn a_directory_is_not_accepted_as_input() {
    let world = World::new();
    world
        .unconfined("cordon run touch ran < ..")
        .run()
        .exits(125)
        .stderr_has("directory");
    assert!(!world.exists("ran"));
}

#[test]
fn tmp_is_private_unless_a_rule_allows_the_hosts() {
    let world = World::new();
    let host = tempfile::Builder::new().tempdir_in("/tmp").unwrap();
    world.give_to_user(host.path());
    let dir = host.path().to_str().unwrap();
    let script = format!("mkdir -p {dir} && echo x > {dir}/file");
    world.confined(&script).run().ok();
    assert!(!host.path().join("file").exists());
    for allowed in [dir, "/tmp"] {
        world
            .confined_with(&["--allow-write", allowed], &script)
            .run()
            .ok();
        std::fs::remove_file(host.path().join("file")).unwrap();
    }
}

#[test]
fn cordons_own_state_is_out_of_reach_even_when_a_rule_allows_its_parent() {
    let world = World::new();
    let root = world.root.to_str().unwrap();
    let flags = ["--allow-write", root];
    world
        .confined_with(&flags, "touch ../outside/file")
        .run()
        .ok();
    for script in [
        "ls $XDG_STATE_HOME/cordon/audit",
        "touch $XDG_STATE_HOME/cordon/x",
        "mv $XDG_STATE_HOME ../outside/state",
    ] {
        world.confined_with(&flags, script).run().fails();
    }
    assert!(!world.events().is_empty());
}

#[test]
fn windows_spellings_are_ordinary_on_linuxs_own_file_systems() {
    let world = World::new();
    let script = "for name in .envrc. .envrc:a CLAUDE~1; do echo x > $name && cat $name; done";
    world.confined(script).run().ok().prints("x\nx\nx\n");
}
