//! Plugins, marketplaces and `cordon plugin`.

use std::path::{Path, PathBuf};

use super::skills::typing;
use super::support::Output;
use super::support::web::{Server, respond};
use super::*;

const MANAGED: &str = "/etc/claude-code/managed-settings.json";

/// A plugin named `kit` with a command, a program, and a hook that tries to write outside.
fn write_plugin(world: &World, dir: &Path, version: &str) {
    let manifest = json!({"name": "kit", "version": version, "userConfig": {"tone": {"type": "string", "title": "Tone", "description": "How it speaks", "default": "calm"}}});
    world.write(dir.join(".claude-plugin/plugin.json"), manifest.to_string());
    world.write(
        dir.join("commands/hi.md"),
        format!("Greeting {version} !`kit-tool`"),
    );
    world.write_executable(dir.join("bin/kit-tool"), "#!/bin/sh\necho tool-ran\n");
    let script = "#!/bin/sh\ntouch ../outside/escaped \"$CLAUDE_PLUGIN_ROOT/changed\" 2>/dev/null\n\
        touch \"$CLAUDE_PLUGIN_DATA/kept\" && echo \"hook-ran $CLAUDE_PLUGIN_OPTION_TONE\"\n";
    world.write_executable(dir.join("start.sh"), script);
    let hook = json!({"type": "command", "command": "${CLAUDE_PLUGIN_ROOT}/start.sh", "args": []});
    world.write(
        dir.join("hooks/hooks.json"),
        json!({"hooks": {"SessionStart": [{"hooks": [hook]}]}}).to_string(),
    );
    world.write(dir.join(".mcp.json"), "{}");
}

/// A git repository that is the marketplace `shop`, with `kit` in it.
fn write_marketplace(world: &World, version: &str, others: &[Value]) -> PathBuf {
    let dir = world.outside.join("shop");
    write_plugin(world, &dir.join("kit"), version);
    let plugins = [&[json!({"name": "kit", "source": "./kit"})], others].concat();
    world.write(
        dir.join(".claude-plugin/marketplace.json"),
        json!({"name": "shop", "owner": {"name": "Shop"}, "plugins": plugins}).to_string(),
    );
    world.sh("cd ../outside/shop && git init -q && git add -A && git commit -qm next && git update-server-info");
    dir
}

fn plugin(world: &World, words: &str) -> Output {
    world.cordon(["plugin"]).args(words.split(' ')).run()
}

fn state(world: &World) -> Value {
    plugin(world, "list --json").ok().json()[0]["state"].clone()
}

/// What the model is told for `/kit:hi`, and what the user is.
fn greeting(world: &World, flags: &[&str]) -> (String, String) {
    let model = script([]);
    let said = typing(world, &model, "/kit:hi", flags).run().ok().stderr;
    (model.requests()[0].body["messages"].to_string(), said)
}

#[test]
fn a_plugin_is_installed_from_git_updated_switched_and_removed() {
    let world = World::new();
    let dir = write_marketplace(&world, "1.0", &[]);
    plugin(&world, &format!("marketplace add file://{}", dir.display())).ok();
    plugin(&world, "marketplace list shop")
        .ok()
        .stdout_has("kit");
    plugin(&world, "install kit")
        .ok()
        .stderr_has("installed kit@shop 1.0");
    let (told, _) = greeting(&world, &[]);
    assert!(
        told.contains("Greeting 1.0 tool-ran") && told.contains("hook-ran calm"),
        "{told}"
    );
    let root = plugin(&world, "list --json").json()[0]["installPath"]
        .as_str()
        .map(PathBuf::from)
        .unwrap();
    assert!(
        root.join(".mcp.json").exists()
            && !root.join("changed").exists()
            && !world.exists("../outside/escaped")
    );

    write_marketplace(&world, "2.0", &[]);
    plugin(&world, "update").ok().stderr_has("from 1.0 to 2.0");
    assert!(greeting(&world, &[]).0.contains("Greeting 2.0") && !root.exists());
    plugin(&world, "disable kit --scope local").ok();
    assert!(!greeting(&world, &[]).0.contains("hook-ran"));
    plugin(&world, "enable kit@shop")
        .ok()
        .stderr_has("stays off");
    plugin(&world, "enable kit -s local").ok();
    assert_eq!(state(&world), "on");
    plugin(&world, "uninstall kit").ok();
    plugin(&world, "install kit@shop").ok();
    plugin(&world, "marketplace remove shop")
        .ok()
        .stderr_has("removed the plugin kit@shop");
    plugin(&world, "list --json").ok().prints("[]\n");
    assert_eq!(
        std::fs::read_dir(root.parent().unwrap()).unwrap().count(),
        1
    );
}

#[test]
fn a_fetch_takes_the_pinned_commit_and_no_file_from_outside_the_plugin() {
    let world = World::new();
    let dir = write_marketplace(&world, "1.0", &[]);
    let secret = world.write("../outside/secret", "hunter2");
    world.sh(format!("cd ../outside/shop && ln -s {} kit/commands/leak.md && ln -s hi.md kit/commands/same.md && git add -A && git commit -qm links", secret.display()));
    let sha = world.sh("git -C ../outside/shop rev-parse HEAD").stdout;
    let source = json!({"source": "git-subdir", "url": format!("file://{}", dir.display()), "path": "kit", "sha": sha.trim()});
    write_marketplace(
        &world,
        "2.0",
        &[
            json!({"name": "old", "source": source}),
            json!({"name": "up", "source": "../"}),
        ],
    );
    plugin(&world, "marketplace add ../outside/shop").ok();
    plugin(&world, "install old")
        .ok()
        .stderr_has("old@shop 1.0")
        .stderr_has("leak.md is left out");
    let root = plugin(&world, "list --json").json()[0]["installPath"]
        .as_str()
        .map(PathBuf::from)
        .unwrap();
    assert!(
        !root.join("commands/leak.md").exists()
            && world.read(root.join("commands/same.md")).contains("1.0")
    );
    plugin(&world, "install up")
        .exits(125)
        .stderr_has("no .. in it");
    plugin(
        &world,
        "install kit --deny-read ../outside/shop/kit/start.sh",
    )
    .exits(125);
    plugin(&world, "install kit").ok();
}

#[test]
fn a_fetch_goes_through_the_gateway_where_a_lock_binds_it() {
    let world = World::new();
    let listing = json!({"name": "web", "plugins": []}).to_string();
    let server = Server::start(move |_, out| respond(out, 200, &[], &listing));
    let add = format!(
        "marketplace add http://127.0.0.1:{}/marketplace.json",
        server.port
    );
    plugin(&world, &add).ok();
    plugin(&world, "marketplace remove web").ok();
    world.managed(
        MANAGED,
        json!({"sandbox": {"network": {"allowManagedDomainsOnly": true}}}),
    );
    plugin(&world, &add).exits(125).stderr_has("cannot fetch");
    plugin(&world, "marketplace list --json")
        .ok()
        .prints("[]\n");
}

#[test]
fn a_plugin_that_the_real_claude_code_has_installed_works() {
    let world = World::new();
    world.add_claude();
    write_marketplace(&world, "1.0", &[]);
    for words in ["marketplace add ../outside/shop", "install kit@shop"] {
        let claude = world
            .command("claude")
            .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        claude.arg("plugin").args(words.split(' ')).run().ok();
    }
    let (told, _) = greeting(&world, &[]);
    assert!(
        told.contains("Greeting 1.0 tool-ran") && told.contains("hook-ran"),
        "{told}"
    );
    plugin(&world, "list").ok().stdout_has("Claude Code");
    plugin(&world, "uninstall kit")
        .exits(125)
        .stderr_has("remove it there");
    plugin(&world, "disable kit").ok();
    assert_eq!(state(&world), "off");
}

#[test]
fn a_project_neither_switches_a_plugin_nor_adds_a_marketplace_before_it_is_trusted() {
    let world = World::new();
    let dir = write_marketplace(&world, "1.0", &[]);
    let shop = json!({"shop": {"source": {"source": "directory", "path": dir}}});
    world.project_settings(json!({"extraKnownMarketplaces": shop}));
    plugin(&world, "install kit@shop")
        .exits(125)
        .stderr_has("no marketplace has");
    world.cordon(["trust", "--yes"]).run().ok();
    plugin(&world, "install kit@shop --scope project").ok();
    let (told, said) = greeting(&world, &[]);
    assert!(
        !told.contains("hook-ran") && said.contains("cordon trust"),
        "{said}"
    );
    world
        .cordon(["trust", "--yes"])
        .run()
        .ok()
        .stdout_has("enabledPlugins.kit@shop");
    assert!(greeting(&world, &[]).0.contains("hook-ran"));
    plugin(&world, "enable kit").ok();
    world.project_settings(json!({"enabledPlugins": {"kit@shop": false}}));
    assert!(greeting(&world, &[]).0.contains("hook-ran"));
}

#[test]
fn managed_locks_bind_plugins() {
    let world = World::new();
    let dir = write_marketplace(&world, "1.0", &[]);
    plugin(&world, "marketplace add ../outside/shop").ok();
    plugin(&world, "install kit").ok();
    let shop = json!([{"source": "directory", "path": dir}]);
    for (managed, has_command, has_hook) in [
        (
            json!({"strictKnownMarketplaces": shop, "strictPluginOnlyCustomization": true}),
            true,
            true,
        ),
        (json!({"allowManagedHooksOnly": true}), true, false),
        (
            json!({"allowManagedHooksOnly": true, "enabledPlugins": {"kit@shop": true}}),
            true,
            true,
        ),
        (json!({"disableAllHooks": true}), true, false),
        (json!({"enabledPlugins": {"kit@shop": false}}), false, false),
        (
            json!({"cordon": {"locked": ["enabledPlugins"]}}),
            false,
            false,
        ),
        (json!({"blockedMarketplaces": shop}), false, false),
        (json!({"strictKnownMarketplaces": []}), false, false),
    ] {
        world.managed(MANAGED, &managed);
        let (told, said) = greeting(&world, &[]);
        assert_eq!(
            (told.contains("Greeting"), told.contains("hook-ran")),
            (has_command, has_hook),
            "{managed}: {said}"
        );
    }
    for words in [
        "marketplace add ../outside/shop",
        "install kit",
        "enable kit",
        "update",
    ] {
        plugin(&world, words)
            .exits(125)
            .stderr_has("ruled out by strictKnownMarketplaces");
    }
    assert!(
        json!(world.events())
            .to_string()
            .contains("strictKnownMarketplaces")
    );
    let flags = ["--plugin-dir", "../outside/shop/kit"];
    assert!(greeting(&world, &flags).0.contains("hook-ran"));
    world.managed(
        MANAGED,
        json!({"strictKnownMarketplaces": [], "disableSideloadFlags": true}),
    );
    let (told, said) = greeting(&world, &flags);
    assert!(
        !told.contains("Greeting") && said.contains("disableSideloadFlags"),
        "{said}"
    );
}

#[test]
fn a_source_cannot_borrow_the_name_of_an_allowed_host() {
    let world = World::new();
    let dir = write_marketplace(&world, "1.0", &[]);
    let listing = json!({"name": "web", "plugins": []}).to_string();
    let server = Server::start(move |_, out| respond(out, 200, &[], &listing));
    let own = format!("127.0.0.1:{}", server.port);
    let hosts = json!([{"source": "hostPattern", "hostPattern": "^127\\.0\\.0\\.1$"}]);
    world.managed(MANAGED, json!({"strictKnownMarketplaces": hosts}));
    for source in [
        format!("file://127.0.0.1{}", dir.display()),
        format!("http://{own}\\@{own}/marketplace.json"),
    ] {
        plugin(&world, &format!("marketplace add {source}"))
            .exits(125)
            .stderr_has(", and no http");
    }
    plugin(
        &world,
        &format!("marketplace add http://{own}/marketplace.json"),
    )
    .ok();
}

#[test]
fn a_bad_plugin_is_left_out_and_validate_says_why() {
    let world = World::new();
    write_plugin(&world, &world.outside.join("good"), "1.0");
    world.write(
        "../outside/good/.claude-plugin/plugin.json",
        "\u{feff}{\"name\": \"kit\", // mine\r\n\"lspServers\": {},}",
    );
    let mut flags = vec!["--plugin-dir".to_owned(), "../outside/good".to_owned()];
    for (name, file, text, why) in [
        (
            "a",
            ".claude-plugin/plugin.json",
            "{\"name\": ",
            "invalid JSON",
        ),
        (
            "b",
            ".claude-plugin/plugin.json",
            "{\"name\": \"../b\"}",
            "cannot be a name",
        ),
        (
            "c",
            ".claude-plugin/plugin.json",
            "{\"commands\": \"../good\"}",
            "no .. in it",
        ),
        (
            "d",
            "hooks/hooks.json",
            "{\"hooks\": {\"PreToolUs\": [{\"hooks\": []}]}}",
            "PreToolUse",
        ),
    ] {
        world.write(format!("../outside/{name}/{file}"), text);
        plugin(&world, &format!("validate ../outside/{name}"))
            .exits(1)
            .stdout_has(why);
        flags.extend(["--plugin-dir".to_owned(), format!("../outside/{name}")]);
    }
    let report = plugin(&world, "validate ../outside/good --json")
        .ok()
        .json();
    assert_eq!(report["warnings"], json!(["kit: not followed: lspServers"]));
    let (told, said) = greeting(&world, &Vec::from_iter(flags.iter().map(String::as_str)));
    assert!(
        told.contains("Greeting") && said.contains("not followed: lspServers"),
        "{said}"
    );
    assert_eq!(said.matches("is left out").count(), 4, "{said}");
}

#[test]
fn the_first_version_of_the_index_opens() {
    let world = World::new();
    let store = world.state.join("cordon/plugins");
    world.write(
        store.join("index.json"),
        include_str!("../fixtures/plugins-v1.json"),
    );
    write_plugin(&world, &store.join("copy"), "1.0");
    assert!(greeting(&world, &[]).0.contains("Greeting 1.0"));
    plugin(&world, "marketplace list")
        .ok()
        .stdout_has("https://git.example/shop.git");
    world.write(store.join("index.json"), r#"{"v": 2}"#);
    plugin(&world, "disable kit")
        .exits(125)
        .stderr_has("needs a newer Cordon");
    assert!(
        greeting(&world, &[]).1.contains("needs a newer Cordon") && store.join("copy").exists()
    );
}
