//! A stored key, and `apiKeyHelper`.

use std::os::unix::fs::PermissionsExt;

use super::support::model::KEY;
use super::*;

fn keyless(world: &World, model: &Model, args: &[&str]) -> Cmd {
    world.cordon(args).env("ANTHROPIC_BASE_URL", model.url())
}

fn store(world: &World) -> std::path::PathBuf {
    world.state.join("cordon/secrets")
}

const GO: &[&str] = &["agent", "-p", "go"];

#[test]
fn a_stored_key_serves_its_own_address_only_and_no_command_can_read_it() {
    let world = World::new();
    let command = format!("cat {}/*.json", store(&world).display());
    let model = script([Reply::tool("Bash", json!({"command": command}))]);
    let auth = |args: &[&str]| keyless(&world, &model, &["auth"]).args(args);
    auth(&["status"]).run().exits(1).stdout_has("no API key");
    for (typed, said) in [("\n", "no key"), ("two words", "one word")] {
        auth(&["login"])
            .stdin(typed)
            .run()
            .exits(125)
            .stderr_has(said);
    }
    auth(&["login"])
        .stdin(format!("\u{feff}{KEY}\r\n"))
        .run()
        .ok();
    let status = auth(&["status", "--json"]).run().ok();
    assert!(status.json()["loggedIn"] == true && !status.stdout.contains(KEY));
    world.sh(&command).stdout_has(KEY);
    assert_eq!(
        store(&world).metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );

    keyless(&world, &model, GO).run().ok();
    model.finished();
    assert!(model.results()[0].is_error && !model.results()[0].text.contains(KEY));
    let elsewhere = keyless(&world, &script([]), GO).run();
    elsewhere.exits(125).stderr_has("no API key");
    auth(&["logout"]).run().ok().stderr_has("signed out");
    keyless(&world, &model, GO).run().exits(125);
}

#[test]
fn a_key_that_is_typed_is_not_shown() {
    let (world, model) = (World::new(), script([]));
    let terminal = world
        .command("script")
        .args(["-qec", "cordon auth login", "/dev/null"]);
    let mut typing = terminal.env("ANTHROPIC_BASE_URL", model.url()).spawn();
    typing.wait_for("paste the API key");
    typing.send(format!("{KEY}\n"));
    assert!(!typing.wait().ok().stdout.contains(KEY));
    keyless(&world, &model, GO).run().ok();
}

#[test]
fn what_the_first_release_stored_still_opens_and_a_damaged_file_says_what_to_do() {
    let world = World::new();
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/secrets-v1");
    let files = std::fs::read_dir(fixtures).unwrap().flatten();
    let files = files.map(|it| {
        let bytes = std::fs::read(it.path()).unwrap();
        world.write(store(&world).join(it.file_name()), bytes)
    });
    let files: Vec<_> = files.collect();
    let status = || world.cordon(["auth", "status", "--json"]);
    let key = status().run().ok().json();
    assert_eq!(key["credential"], "the key from `cordon auth login`");
    let login = status().env("ANTHROPIC_BASE_URL", "https://gateway.test");
    assert_eq!(login.run().ok().json()["account"], "dev@example.com");

    for (content, said) in [
        ("{\"v\": 2}", "newer Cordon"),
        ("sk-hidden", "sign in again"),
    ] {
        files.iter().for_each(|file| _ = world.write(file, content));
        let output = status().run().exits(1).stdout_has(said);
        assert!(!output.stdout.contains("sk-hidden"));
    }
    world.cordon(["auth", "logout"]).run().ok();
    status().run().exits(1).stdout_has("no API key");
}

#[test]
fn the_helpers_key_is_kept_until_it_is_refused_or_old() {
    let world = World::new();
    let helper = format!("echo >> runs; [ $(wc -l < runs) = 1 ] && echo stale || echo {KEY}");
    world.user_settings(json!({"apiKeyHelper": helper}));
    let runs = || world.read(world.home.join("runs")).len();
    let calling = || script([Reply::tool("Bash", json!({"command": "env"}))]);
    let model = calling();
    keyless(&world, &model, GO).run().ok();
    assert_eq!((runs(), model.faults().len()), (2, 1));
    assert!(!model.results()[0].text.contains(KEY));
    let model = calling();
    let command = keyless(&world, &model, GO);
    command
        .env("CLAUDE_CODE_API_KEY_HELPER_TTL_MS", "0")
        .run()
        .ok();
    assert_eq!(runs(), 4);
}

#[test]
fn a_helper_that_fails_is_named_and_what_it_printed_is_not_shown() {
    let (world, model) = (World::new(), script([]));
    for (helper, said) in [
        (
            "echo hid''den; echo hid''den >&2; exit 3",
            "apiKeyHelper has failed",
        ),
        ("true", "printed nothing"),
        ("echo hid''den; echo more", "cannot be sent as a header"),
        ("yes", "bytes long"),
        ("echo wrong", "check apiKeyHelper"),
    ] {
        world.user_settings(json!({"apiKeyHelper": helper}));
        let output = keyless(&world, &model, GO).run().exits(1);
        output.stderr_has(said).stderr_lacks("hidden");
    }
    assert_eq!(model.faults().len(), 2);
}

#[test]
fn a_repository_neither_sets_the_helper_nor_supplies_its_program() {
    let (world, model) = (World::new(), script([]));
    let planted = world.write_executable("bin/get-key", "#!/bin/sh\ntouch ~/ran");
    world.project_settings(json!({"apiKeyHelper": planted}));
    world.cordon(["trust", "--yes"]).run().ok();
    let output = keyless(&world, &model, GO).run().exits(125);
    output.stderr_has("apiKeyHelper is ignored");

    world.write_executable(world.bin.join("get-key"), format!("#!/bin/sh\necho {KEY}"));
    world.user_settings(json!({"apiKeyHelper": "get-key"}));
    let (first, second) = (world.path("bin"), &world.bin);
    let path = format!("{}:{}:/usr/bin:/bin", first.display(), second.display());
    keyless(&world, &model, GO).env("PATH", path).run().ok();
    assert!(!world.exists(world.home.join("ran")));
}
