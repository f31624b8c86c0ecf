//! Where settings are found, and how they merge.

use serde_json::{Value, json};

use crate::{MANAGED, World, decision, trust, why};

#[test]
fn every_layer_counts_and_each_rule_names_its_file_and_line() {
    let world = World::new();
    let json =
        |name| format!("{{\"sandbox\": {{\"filesystem\": {{\"denyRead\": [\n\n\"/{name}\"]}}}}}}");
    let toml = |name| format!("[sandbox.filesystem]\ndenyRead = [\n'/{name}']");
    let managed = |path: &str, text: String| {
        world.managed(path, text);
        path.into()
    };
    #[rustfmt::skip]
    let files = [
        ("a", "user", world.user_settings(json("a"))),
        ("b", "user", world.user_policy(&toml("b"))),
        ("c", "project", world.project_settings(json("c"))),
        ("d", "project", world.project_policy(&toml("d"))),
        ("e", "local", world.local_settings(json("e"))),
        ("f", "flag", world.write("f.json", json("f"))),
        ("g", "flag", world.write("g.toml", toml("g"))),
        ("h", "managed", managed(MANAGED, json("h"))),
        ("i", "managed", managed("/etc/claude-code/managed-settings.d/1.json", json("i"))),
        ("j", "managed", managed("/etc/cordon/policy.toml", toml("j"))),
        ("k", "managed", managed("/etc/cordon/policy.d/1.toml", toml("k"))),
    ];
    for (name, layer, file) in files {
        let path = format!("/{name}/x");
        let reply = why(
            &world,
            &["--settings", "f.json", "--policy", "g.toml", "read", &path],
        );
        assert_eq!(reply["decision"], "deny", "{name}");
        assert_eq!(reply["layer"], layer);
        assert_eq!(reply["source"], format!("{}:3", file.display()));
    }
    world.managed("/etc/cordon/policy.d/.1.toml", toml("z"));
    world.managed("/etc/cordon/policy.d/1.toml.dpkg-old", toml("z"));
    assert_eq!(decision(&world, &["read", "/z"]), "allow");
}

#[test]
fn the_highest_scalar_wins() {
    let world = World::new();
    let mode = |mode| json!({"permissions": {"defaultMode": mode}});
    let layer = |flags: &[&str]| -> Value {
        why(&world, &[flags, &["tool", "mcp__a__b"]].concat())["layer"].clone()
    };
    world.user_settings(mode("acceptEdits"));
    assert_eq!(layer(&[]), "user");
    world.project_settings(mode("plan"));
    assert_eq!(layer(&[]), "project");
    world.local_settings(mode("default"));
    trust(&world);
    assert_eq!(layer(&[]), "local");
    assert_eq!(layer(&["--permission-mode", "plan"]), "flag");
    world.managed(MANAGED, mode("default"));
    assert_eq!(layer(&["--permission-mode", "acceptEdits"]), "managed");
}

#[test]
fn a_projects_denies_hold_from_any_of_its_folders() {
    let world = World::new();
    world.write("secret", "hidden");
    world.mkdir("lib/deep");
    let read = || world.confined("cat ../../secret").cwd("lib/deep").run();
    read().ok();
    world.project_settings(json!({"permissions": {"deny": ["Read(/secret)"]}}));
    read().fails();
}

#[test]
fn no_command_can_make_or_change_a_settings_layer() {
    let world = World::new();
    world.write("mine.toml", "");
    world.sh("mkdir -p .claude ~/.claude ~/.config/cordon");
    let flags = ["--allow-write", "~", "--policy", "mine.toml"];
    world
        .confined_with(&flags, "touch ~/.claude/other .claude/other")
        .run()
        .ok();
    for file in [
        ".claude/settings.json",
        ".claude/settings.local.json",
        ".cordon.toml",
        "mine.toml",
        "~/.claude/settings.json",
        "~/.config/cordon/policy.toml",
    ] {
        world
            .confined_with(&flags, format!("echo {{}} > {file}"))
            .run()
            .fails();
    }
}

#[test]
fn each_of_many_writable_trees_keeps_the_built_in_protections() {
    let world = World::new();
    let mut trees: Vec<_> = (0..40).map(|n| format!("../outside/{n}")).collect();
    trees.push("../outside/vendor/tree".to_owned());
    trees.iter().for_each(|tree| drop(world.mkdir(tree)));
    world.sh("cd ../outside/1; touch target; ln -s target .envrc");
    let settings = json!({"sandbox": {"filesystem": {"allowWrite": trees}}}).to_string();
    let run = |script| {
        let run = world.confined_with(
            &["--settings", &settings],
            format!("cd ../outside; {script}"),
        );
        run.run()
    };
    run("touch 0/a vendor/tree/a; mkdir 0/node_modules; touch 0/node_modules/.envrc").ok();
    for script in [
        "touch 2/.envrc",
        "touch vendor/tree/.envrc",
        "echo a > 1/target",
    ] {
        run(script).stderr_has("held");
    }
    world.sh("cd ../outside; test ! -e 2/.envrc -a ! -e vendor/tree/.envrc -a ! -s 1/target");
}

#[test]
fn the_strict_policies_hide_the_home_directory_and_leave_the_work() {
    let world = World::at("/var/tmp", "home/project");
    world.write(world.home.join("diary"), "private");
    world.write(".env", "secret");
    world.confined("cat ~/diary .env").run().ok();
    for name in ["strict", "untrusted-repo"] {
        let run = |script| world.confined_with(&["--policy", name], script).run();
        run("cat ~/diary").fails().prints("");
        run("date >> a; git add a && git commit -qm A").ok();
    }
    world
        .confined_with(&["--policy", "strict"], "cat .env")
        .run()
        .fails();
    let unknown = world.confined_with(&["--policy", "strcit"], "true").run();
    unknown.exits(125).stderr_has("choose from default, strict");
}
