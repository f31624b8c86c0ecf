//! With only a preset, each real tool fetches and builds a dependency from the test's own registry.

#[path = "../support/mod.rs"]
mod support;

mod registry;

use registry::world_with_registry;
use serde_json::json;
use support::World;

/// The build fails without the preset, naming it, and works with it, leaving the home untouched.
#[track_caller]
fn needs_only(world: &World, preset: &str, build: &str) {
    let home = || world.sh("find ~ -mindepth 1 -printf '%p %T@\\n'").stdout;
    let before = home();
    let build = format!("set -e\n{build}");
    let refused = world.confined(&build).run().fails();
    refused.stderr_has(&format!("to allow: --policy {preset}"));
    let built = world.confined_with(&["--policy", preset], &build).run();
    built
        .ok()
        .stdout_has("fetched and built")
        .stderr_lacks("cordon:");
    assert_eq!(home(), before);
}

/// Runs the build again with the registry emptied.
#[track_caller]
fn works_from_the_cache(world: &World, preset: &str, build: &str) {
    world.sh("rm -r ../outside/*/");
    let built = world.confined_with(&["--policy", preset], build).run();
    built.ok().stdout_has("fetched and built");
}

#[test]
fn cargo_fetches_and_builds_a_crate() {
    let world = world_with_registry(&["index.crates.io", "static.crates.io"]);
    world.add_rust();
    let manifest =
        |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    world.write("../greet-1.0.0/Cargo.toml", manifest("greet"));
    world.write(
        "../greet-1.0.0/src/lib.rs",
        r#"pub const TEXT: &str = "fetched and built";"#,
    );
    let packed = world.sh(
        "file=../outside/static.crates.io/crates/greet/1.0.0/download
        mkdir -p $(dirname $file); tar -C .. -czf $file greet-1.0.0; sha256sum $file",
    );
    let sum = &packed.stdout[..64];
    let entry =
        json!({ "name": "greet", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum });
    world.write("../outside/index.crates.io/gr/ee/greet", entry.to_string());
    let config = json!({ "dl": "https://static.crates.io/crates" });
    world.write("../outside/index.crates.io/config.json", config.to_string());

    world.write(
        "Cargo.toml",
        manifest("app") + "[dependencies]\ngreet = '1'\n",
    );
    world.write(
        "src/main.rs",
        r#"fn main() { println!("{}", greet::TEXT); }"#,
    );
    world.mkdir(world.home.join(".cargo/registry"));
    needs_only(&world, "cargo", "CARGO_NET_RETRY=0 cargo run -q");
    works_from_the_cache(&world, "cargo", "rm -r target; cargo run -q --offline");
}

#[test]
fn npm_fetches_a_package() {
    let world = world_with_registry(&["registry.npmjs.org"]);
    world.write(
        "../package/package.json",
        r#"{ "name": "greet", "version": "1.0.0" }"#,
    );
    world.write("../package/index.js", "console.log('fetched and built');");
    let packed = world.sh("file=../outside/registry.npmjs.org/greet-1.0.0.tgz
        mkdir -p $(dirname $file); tar -C .. -czf $file package; sha1sum $file");
    let tarball = "https://registry.npmjs.org/greet-1.0.0.tgz";
    let dist = json!({ "tarball": tarball, "shasum": packed.stdout[..40] });
    let versions = json!({ "1.0.0": { "name": "greet", "version": "1.0.0", "dist": dist } });
    let entry =
        json!({ "name": "greet", "dist-tags": { "latest": "1.0.0" }, "versions": versions });
    world.write("../outside/registry.npmjs.org/greet", entry.to_string());

    world.write("package.json", r#"{ "dependencies": { "greet": "1" } }"#);
    let run = "node -e 'require(\"greet\")'";
    needs_only(
        &world,
        "npm",
        &format!("npm install --fetch-retries=0; {run}"),
    );
    works_from_the_cache(&world, "npm", &format!("npm ci --offline && {run}"));
}

#[test]
fn pip_fetches_and_builds_a_source_package() {
    let world = world_with_registry(&["pypi.org", "files.pythonhosted.org"]);
    let system = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n";
    world.write("../greet-1.0/pyproject.toml", system);
    world.write(
        "../greet-1.0/backend.py",
        r#"import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    name, info = "greet-1.0-py3-none-any.whl", "greet-1.0.dist-info/"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.writestr("greet.py", "print('fetched and built')")
        wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n")
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(info + "RECORD", "")
    return name
"#,
    );
    let file = "files.pythonhosted.org/greet-1.0.tar.gz";
    world.mkdir("../outside/files.pythonhosted.org");
    world.sh(format!("tar -C .. -czf ../outside/{file} greet-1.0"));
    let index = format!("<!DOCTYPE html><a href=\"https://{file}\">greet-1.0.tar.gz</a>");
    world.write("../outside/pypi.org/simple/greet/index.html", index);

    let build = "test -e env || python3 -m venv env
        env/bin/pip install --retries 0 greet; env/bin/python -m greet";
    needs_only(&world, "pip", build);
    world
        .sh("find ../state -name 'greet-1.0-*.whl'")
        .stdout_has("/.cache/pip/");
}

#[test]
fn git_clones_from_github() {
    let world = world_with_registry(&["github.com"]);
    world.write("note", "fetched and built");
    world.sh(
        "git add -A; git commit -qm Note; copy=../outside/github.com/some/project.git
        git clone -q --bare . $copy; git -C $copy update-server-info",
    );
    needs_only(
        &world,
        "github",
        "git clone -q https://github.com/some/project.git; cat project/note",
    );
}

#[test]
fn a_preset_opens_its_own_registry_and_no_other_host() {
    let world = world_with_registry(&["pypi.org", "registry.npmjs.org"]);
    world.write("../outside/pypi.org/file", "served");
    world.write("../outside/registry.npmjs.org/file", "served");
    let fetch = |flags: &[&str], host| {
        let script = format!("curl -fsS --cacert ../outside/ca.pem https://{host}/file");
        world.confined_with(flags, script).run()
    };
    fetch(&["--policy", "pip"], "pypi.org")
        .ok()
        .prints("served");
    fetch(&["--policy", "pip"], "registry.npmjs.org")
        .fails()
        .stderr_has("--policy npm");
    fetch(
        &["--policy", "pip", "--policy", "npm"],
        "registry.npmjs.org",
    )
    .ok()
    .prints("served");

    // What an administrator has closed stays closed, and no preset is offered for it.
    let lock = "sandbox.network.allowManagedDomainsOnly = true";
    world.managed("/etc/cordon/policy.toml", lock);
    fetch(&["--policy", "pip"], "pypi.org").fails();
    fetch(&[], "pypi.org")
        .fails()
        .stderr_has("administrator")
        .stderr_lacks("--policy");
}

#[test]
fn a_cache_is_its_workspaces_own_and_never_the_users() {
    let mut world = World::new();
    let real = world.mkdir(world.home.join(".cargo/registry"));
    world
        .env
        .insert("CARGO_HOME".into(), world.home.join(".cargo").into());
    world.sh("git init -q ../other; touch ~/.cargo/registry/control");
    let with_preset = |script| world.confined_with(&["--policy", "cargo"], script);

    with_preset("mkdir -p $CARGO_HOME && echo kept > $CARGO_HOME/mark")
        .run()
        .ok();
    with_preset("cat $CARGO_HOME/mark")
        .run()
        .ok()
        .prints("kept\n");
    with_preset("cat $CARGO_HOME/mark")
        .cwd("../other")
        .run()
        .fails();
    with_preset("touch ~/.cargo/registry/poison").run().ok();
    assert!(!world.exists(real.join("poison")) && !world.exists(world.home.join(".cargo/mark")));
}

#[test]
fn where_caches_are_redirected_a_refused_write_names_the_preset_and_not_the_cache() {
    let world = World::new();
    world.user_policy("cordon.caches = ['!~']");
    world.sh("mkdir ~/.cache ~/.cargo");
    for (preset, cache) in [
        ("cargo", ".cargo/registry"),
        ("go", "go/pkg/mod"),
        ("gradle", ".gradle"),
        ("maven", ".m2/repository"),
        ("npm", ".npm"),
        ("pip", ".cache/pip"),
    ] {
        let refused = world
            .confined(format!("mkdir -p ~/{cache}/new"))
            .run()
            .fails();
        let refused = refused.stderr_has(&format!("to allow: --policy {preset}"));
        refused.stderr_lacks("--allow-write");
    }
}

#[test]
fn an_untrusted_project_cannot_set_variables_by_way_of_the_cache() {
    let world = World::new();
    let setting = "cordon.cacheEnv.MARK = '{cache}/mark'";
    world.project_policy(setting);
    world.confined("printenv MARK").run().fails();
    world.user_policy(setting);
    world
        .confined("printenv MARK")
        .run()
        .ok()
        .stdout_has("/cache/mark");
}
