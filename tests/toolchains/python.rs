//! The clients of PyPI, pre-commit, and httpx.

use serde_json::json;

use crate::programs::python_with_httpx;
use crate::support::World;
use crate::tool::{PACKAGES, Tool, digest, publish_archive, tools};

const UV: Tool = Tool {
    name: "uv",
    preset: "pip",
    programs: &["uv", "uvx"],
    hosts: &["pypi.org", "files.pythonhosted.org"],
    set_up,
    script: "export UV_OFFLINE=${OFFLINE:-0}; uv add $P; uv run $P",
};

const PRE_COMMIT: Tool = Tool {
    name: "pre-commit",
    preset: "github",
    programs: &["pre-commit"],
    hosts: &["github.com"],
    set_up: publish_hooks,
    script: "echo \"repos: [{repo: 'https://github.com/hooks/$P', rev: v1, hooks: [{id: say}]}]\" > .pre-commit-config.yaml
        git add .pre-commit-config.yaml; pre-commit run --verbose",
};

tools! {
    pip_works_in_and_out: Tool {
        name: "pip",
        programs: &["pip"],
        // Its cache of downloads is of no use without the index.
        script: "test -e env || python3 -m venv --without-pip env
            pip --python env install ${OFFLINE:+--no-index --find-links ../outside/files.pythonhosted.org} $P; env/bin/$P",
        ..UV
    };
    uv_works_in_and_out: UV;
    uvx_works_in_and_out: Tool {
        name: "uvx",
        script: "uvx ${OFFLINE:+--offline} $P",
        ..UV
    };
    poetry_works_in_and_out: Tool {
        name: "Poetry",
        programs: &["poetry"],
        // It installs nothing without the index, but keeps each project's environment in its cache.
        script: "if test -n \"$OFFLINE\"; then cd ../second; else poetry add $P; fi; poetry run $P",
        ..UV
    };
    pre_commit_works_in_and_out: PRE_COMMIT;
}

fn set_up(world: &mut World) {
    for name in PACKAGES {
        let (wheel, info) = (
            format!("{name}-1.0-py3-none-any.whl"),
            format!("{name}-1.0.dist-info"),
        );
        let mut files = vec![
            (
                format!("{name}.py"),
                format!("def main(): print('{name} works')\n"),
            ),
            (
                format!("{info}/METADATA"),
                format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"),
            ),
            (
                format!("{info}/WHEEL"),
                "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".into(),
            ),
            (
                format!("{info}/entry_points.txt"),
                format!("[console_scripts]\n{name} = {name}:main\n"),
            ),
        ];
        let record: String = files
            .iter()
            .map(|(path, _)| format!("{path},,\n"))
            .collect();
        files.push((
            format!("{info}/RECORD"),
            format!("{record}{info}/RECORD,,\n"),
        ));
        let served = format!("files.pythonhosted.org/{wheel}");
        publish_archive(world, &served, &files);
        let hashes = json!({ "sha256": digest(world, "sha256sum", &served) });
        let file = json!({
            "filename": wheel, "url": format!("https://{served}"), "hashes": hashes,
            "digests": hashes, "packagetype": "bdist_wheel",
        });
        let index = json!({ "meta": { "api-version": "1.1" }, "name": name, "versions": ["1.0"], "files": [file] });
        world.write(
            format!("../outside/pypi.org/simple/{name}/index.json"),
            index.to_string(),
        );
        // Poetry asks for this too.
        let about = json!({ "name": name, "version": "1.0", "summary": "", "requires_dist": [], "requires_python": null, "yanked": false });
        let release = json!({ "info": about, "urls": [file] });
        world.write(
            format!("../outside/pypi.org/pypi/{name}/1.0/json"),
            release.to_string(),
        );
    }
    let project = "[project]\nname = 'app'\nversion = '0'\nrequires-python = '>=3.9'\n[tool.poetry]\npackage-mode = false\n";
    world.write("pyproject.toml", project);
    world.env.insert(
        "REQUESTS_CA_BUNDLE".into(),
        world.outside.join("ca.pem").into(),
    );
}

fn publish_hooks(world: &mut World) {
    for name in PACKAGES {
        let hook = "[{id: say, name: say, entry: say.sh, language: script, always_run: true}]";
        world.write(format!("../{name}/.pre-commit-hooks.yaml"), hook);
        world.write_executable(
            format!("../{name}/say.sh"),
            format!("#!/bin/sh\necho {name} works\n"),
        );
        world.sh(format!(
            "cd ../{name}; git init -q; git add -A; git commit -qm Hook; git tag v1
            copy=../outside/github.com/hooks/{name}; git clone -q --bare . $copy; git -C $copy update-server-info"
        ));
    }
}

#[test]
#[ignore = "run by ci/toolchains"]
fn a_commit_passes_a_hook_that_the_user_installs_after_a_confined_run() {
    let world = PRE_COMMIT.world();
    let confined = world.confined_with(&["--policy", "github"], PRE_COMMIT.script);
    confined.env("P", "one").run().ok();
    world.sh(format!("P=two; {}; pre-commit install", PRE_COMMIT.script));
    let commit = world.confined("git commit -m Hooks").run();
    commit.ok().stderr_has("Passed").stderr_lacks("cordon:");
}

#[test]
#[ignore = "run by ci/toolchains"]
fn uv_links_from_the_users_cache_and_from_the_private_one() {
    let world = UV.world();
    world.sh("uv add one; rm -r .venv");
    let add = world.confined_with(&["--policy", "pip"], "uv add two");
    add.run().ok().stderr_lacks("hardlink");
    let links = world.sh("stat -c %h .venv/lib/*/site-packages/[ot][nw][eo].py");
    links.prints("2\n2\n");
}

#[test]
#[ignore = "run by ci/toolchains"]
fn httpx_starts_without_its_socks_support() {
    const FETCH: &str = r#"
import http.server, importlib.util, threading, httpx
assert not importlib.util.find_spec("socksio")
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(httpx.get(f"http://127.0.0.1:{server.server_port}/README.md").text, end="")
"#;
    let world = World::new();
    for flags in [&[][..], &["--allow-domain", "api.example.invalid"]] {
        let run = world
            .cordon(["run"])
            .args(flags)
            .arg(python_with_httpx(&world));
        let output = run.args(["-c", FETCH]).run().ok();
        output.prints("A project.\n").stderr_lacks("cordon:");
    }
}
