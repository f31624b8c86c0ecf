//! Machines and checkouts that are laid out unusually.

use super::*;

#[test]
fn a_symlinked_parent_of_a_masked_or_writable_path_gets_nothing_made_on_the_host() {
    let world = World::new();
    world.write("../outside/real/secret", "hidden\n");
    world.sh(
        "ln -s ../outside/real there; ln -s ../outside/absent nowhere; ln -s ../outside .claude",
    );
    let before = snapshot(&world, "../outside");
    let mut flags = Vec::new();
    for parent in ["there", "nowhere"] {
        flags.push(format!("--deny-read={parent}/secret"));
        flags.push(format!("--deny-read={parent}/missing/secret"));
        flags.push(format!("--deny-write={parent}/other/file"));
    }
    world.confined("cat there/secret").run().prints("hidden\n");
    for backend in ["native", "bwrap"] {
        let run = world.cordon(["run", "--backend", backend]).args(&flags);
        let script = "echo ran; cat there/secret ../outside/real/secret";
        run.args(["-c", script]).run().exits(1).prints("ran\n");
        assert_eq!(snapshot(&world, "../outside"), before);
    }
}

/// As on NixOS: programs and dotfiles are links into a read-only store, and `/bin` is bare.
#[test]
fn a_machine_whose_programs_and_dotfiles_lie_in_a_store_works() {
    let world = World::new();
    let store = world.mkdir("../outside/store");
    world.write(store.join("netrc"), "hidden\n");
    world.write(
        store.join("settings.json"),
        r#"{"permissions": {"deny": ["Edit(locked)"]}}"#,
    );
    world.sh(
        r#"cd ../outside/store; cp /usr/bin/bash /usr/bin/cat .; mkdir -p ~/.claude
        ln -s "$PWD/netrc" ~/.netrc; ln -s "$PWD/settings.json" ~/.claude"#,
    );
    let bare = r#"mount --bind -o ro outside/store outside/store
        for name in true sh bash git; do mount --bind /dev/null $(realpath /usr/bin/$name); done"#;
    let run = |script: &str| {
        let env = world
            .command("env")
            .arg(format!("PATH={}", store.display()));
        env.arg(world.binary()).args(["run", "-c", script]).run()
    };
    world.as_root(bare).run().ok();
    run("echo x > free; cat free").ok().prints("x\n");
    run("echo x > locked").exits(1).stderr_has("Edit(locked)");
    run("cat ~/.netrc ../outside/store/netrc")
        .exits(1)
        .prints("");
}

#[test]
fn cordon_inside_cordon_says_that_sandboxes_do_not_nest() {
    let world = World::new();
    let nested = world.confined("cordon run echo ran").run();
    nested.exits(125).prints("").stderr_has("do not nest");
}
