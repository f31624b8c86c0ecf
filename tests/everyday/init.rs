//! `cordon init`, `cordon.presets` and `cordon policy learn --write`.

use serde_json::json;

use crate::{MANAGED, World, connected_world, may_reach, project_file};

fn init(world: &World) -> crate::support::Output {
    world.cordon(["init", "--yes"]).run()
}

#[test]
fn a_project_gets_its_toolchains_presets_in_one_step() {
    let world = World::new();
    for file in ["web/package.json", "Cargo.toml", "node_modules/a/go.mod"] {
        world.write(file, "");
    }
    assert!(!may_reach(&world, "registry.npmjs.org:443"));
    let shown = init(&world).ok().stdout_has("web/package.json");
    shown.stdout_has("allowedDomains: registry.npmjs.org:443");
    let expected = json!({"cordon": {"presets": ["cargo", "npm"]}});
    assert_eq!(project_file(&world), expected);
    assert!(
        may_reach(&world, "registry.npmjs.org:443") && may_reach(&world, "index.crates.io:443")
    );
    assert!(!may_reach(&world, "proxy.golang.org:443"));
    assert_eq!(world.confined("true").run().ok().stderr, "");
    world.cordon(["policy", "check"]).run().ok();

    let first = world.read(".cordon.toml");
    assert!(first.starts_with("# What commands may do"), "{first}");
    init(&world).ok().stderr_has("up to date");
    assert_eq!(world.read(".cordon.toml"), first);
}

#[test]
fn registries_are_found_where_each_tool_keeps_them_and_no_secret_is_copied() {
    let mut world = World::new();
    let files = [
        ("package.json", r#"{"homepage": "https://no.test"}"#),
        (
            ".npmrc",
            "\u{feff}@acme:registry=https://u:hunter2@NPM.Test/x\r\n; registry=https://no.test\r\n",
        ),
        (
            "requirements.txt",
            "--extra-index-url http://wheels.test:8080/simple\nsix # https://no.test\n",
        ),
        (
            "pyproject.toml",
            "[project.urls]\na = 'https://no.test'\n[[tool.uv.index]]\nurl = 'https://uv.test'\n",
        ),
        (
            "pom.xml",
            "<url>https://no.test</url><!-- <repository><url>https://no.test</url></repository> -->\
                     <repository>\n<url>https://maven.test/m2</url></repository>",
        ),
        (
            "build.gradle",
            "repositories {\n maven { url 'https://gradle.test' }\n}\n\
                          publishing { repositories { maven { url 'https://no.test' } } }",
        ),
        (
            "gradle/wrapper/gradle-wrapper.properties",
            "distributionUrl=https\\://wrapper.test/g.zip",
        ),
        (
            "../home/.npmrc",
            "registry=http://localhost:4873/\n//no.test/:_authToken=hunter2\n",
        ),
        (
            "../home/.config/pip/pip.conf",
            "[global]\nextra-index-url =\n  https://pip.test\nproxy = http://no.test\n",
        ),
        (
            "../home/.cargo/config.toml",
            "[source.m]\nregistry = 'sparse+https://no.test/'\n",
        ),
    ];
    for (name, text) in files {
        world.write(name, text);
    }
    world
        .env
        .insert("UV_INDEX".into(), "a=https://variable.test".into());
    let said = init(&world).ok();
    let all = world.read(".cordon.toml") + &said.stdout + &said.stderr;
    assert!(
        !all.contains("hunter2") && !all.contains("no.test"),
        "{all}"
    );
    for host in ["npm", "uv", "maven", "gradle", "wrapper", "pip", "variable"] {
        assert!(may_reach(&world, &format!("{host}.test:443")), "{host}");
        assert!(
            said.stdout
                .contains(&format!("allowedDomains: {host}.test:443"))
        );
    }
    assert!(may_reach(&world, "wheels.test:8080") && may_reach(&world, "localhost:4873"));
    assert!(!may_reach(&world, "npm.test:22"));
}

#[test]
fn a_hostile_repository_gets_no_wildcard_local_service_or_setting_of_its_own() {
    let world = World::new();
    world.write("a\n[env]\nA = 1 \u{1b}[2J/package.json", "{}");
    let urls = [
        "https://*",
        "https://*.test",
        "http://localhost:2375",
        "http://0x7f.1:81",
        "http://[::1]",
    ];
    world.write(
        ".npmrc",
        urls.map(|url| format!("registry={url}\n")).concat(),
    );
    world.write("../outside/private", "registry=https://private.test\n");
    world.sh("ln -s ../outside/private .yarnrc");
    world.project_settings(json!({"sandbox": {"network": {"allowedDomains": ["other.test"]}}}));
    let said = init(&world).ok().stdout_has("Not granted: localhost:2375");
    assert!(!said.stdout.contains('\u{1b}'));
    assert_eq!(
        project_file(&world),
        json!({"cordon": {"presets": ["npm"]}})
    );
    assert!(!may_reach(&world, "other.test"));

    world.sh("rm .cordon.toml; ln -s ../outside/private .cordon.toml");
    init(&world).exits(125).stderr_has("is a link");
    assert_eq!(
        world.read("../outside/private"),
        "registry=https://private.test\n"
    );
}

#[test]
fn grants_that_came_with_the_repository_are_not_trusted_unseen() {
    let world = World::new();
    world.write("package.json", "{}");
    world.project_policy("sandbox.filesystem.allowWrite = ['../outside']\n");
    let said = init(&world).exits(1).stdout_has("allowWrite: ../outside");
    said.stderr_has("NOT trusted");
    world.confined("touch ../outside/a").run().fails();

    let on_a_terminal = "import pty; pty.spawn(['cordon', 'init'])";
    for (answer, reply, status) in [("n\n", "nothing was changed", 1), ("y\n", "and trusted", 0)] {
        let mut asking = world.command("python3").args(["-c", on_a_terminal]).spawn();
        assert!(asking.wait_for("[y/N]").contains("allowWrite: ../outside"));
        asking.send(answer);
        asking.wait_for(reply);
        world.confined("touch ../outside/a").run().exits(status);
    }
}

#[test]
fn without_a_yes_nothing_is_written() {
    let world = World::new();
    world.write("go.mod", "module a\n");
    world
        .cordon(["init"])
        .stdin("y\n")
        .run()
        .exits(125)
        .stderr_has("cordon init --yes");
    let plan = world.cordon(["init", "--json"]).run().ok().json();
    assert_eq!(plan["grants"][0]["value"], "go");
    assert!(plan["trusted"] == false && !world.exists(".cordon.toml"));
    let done = world.cordon(["init", "--json", "--yes"]).run().ok().json();
    assert!(done["trusted"] == true && may_reach(&world, "proxy.golang.org:443"));
}

#[test]
fn a_named_preset_waits_for_trust_and_yields_to_locks() {
    let world = World::new();
    world.project_policy("[cordon]\npresets = ['NPM', 'nmp']\n");
    assert!(!may_reach(&world, "registry.npmjs.org:443"));
    world.cordon(["trust", "--yes"]).run().ok();
    assert!(may_reach(&world, "registry.npmjs.org:443"));
    world
        .confined("true")
        .run()
        .ok()
        .stderr_has("did you mean \"npm\"?");
    for lock in ["cordon.presets", "sandbox.network.allowedDomains"] {
        world.managed(MANAGED, json!({"cordon": {"locked": [lock]}}));
        assert!(!may_reach(&world, "registry.npmjs.org:443"), "{lock}");
    }
    world.project_policy("cordon.presets = ['strict']");
    world
        .confined("true")
        .run()
        .exits(125)
        .stderr_has("--policy strict");
}

#[test]
fn learning_merges_into_the_file_however_it_was_written_and_only_once() {
    let (world, _servers) = connected_world();
    let build = "curl -fs http://one.test:8080/; a=$?; curl -fs --noproxy '*' http://127.0.0.1:5433/; \
                 b=$?; mkdir -p ../outside/out && test $a$b = 00";
    let files = [
        "# mine\n",
        "\u{feff}# mine\r\n[sandbox.network]\r\nallowedDomains = [\r\n  'a.test' # kept\r\n]\r\n",
        "sandbox.network.deniedDomains = ['b.test'] # mine",
        "# mine\nsandbox = { network = { allowedDomains = ['a.test'] } }\n",
    ];
    for written in files {
        world.sh("rm -rf ../outside/out; cordon trust --revoke");
        world.project_policy(written);
        world.cordon(["trust", "--yes"]).run().ok();
        world.confined(build).run().fails();
        world.cordon(["policy", "learn", "--write"]).run().ok();
        let merged = world.read(".cordon.toml");
        world.cordon(["policy", "learn", "--write"]).run().ok();
        assert_eq!(world.read(".cordon.toml"), merged);
        for part in ["# mine", "# kept", "\u{feff}", "\r\n", "'a.test'"] {
            assert_eq!(merged.contains(part), written.contains(part), "{merged}");
        }
        assert_eq!(
            project_file(&world)["sandbox"]["network"]["allowLocalPorts"],
            json!([5433])
        );
        let built = world.confined(build).run().ok().prints("<remote><local>");
        assert_eq!(built.stderr, "");
    }
}

#[test]
fn learning_does_not_trust_what_the_file_already_asked_for() {
    let world = World::new();
    world.project_policy("sandbox.network.allowedDomains = ['a.test']\n");
    world.confined("touch ../outside/a").run().fails();
    for _ in 0..2 {
        let learnt = world.cordon(["policy", "learn", "--write"]).run().ok();
        learnt.stderr_has("NOT trusted");
    }
    assert_eq!(world.read(".cordon.toml").matches("outside/a").count(), 1);
    assert!(!may_reach(&world, "a.test"));
}
