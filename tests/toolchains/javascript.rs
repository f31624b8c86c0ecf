//! The clients of the npm registry.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;

use crate::support::World;
use crate::tool::{PACKAGES, Tool, digest, publish_archive, tools};

const NPM: Tool = Tool {
    name: "npm",
    preset: "npm",
    programs: &["node", "npm"],
    hosts: &["registry.npmjs.org", "registry.yarnpkg.com"],
    set_up,
    script: "npm install ${OFFLINE:+--offline} $P; node -e \"require('$P')\"",
};

const PNPM: Tool = Tool {
    name: "pnpm",
    programs: &["node", "pnpm"],
    script: "pnpm add ${OFFLINE:+--offline} $P; node -e \"require('$P')\"",
    ..NPM
};

tools! {
    npm_works_in_and_out: NPM;
    pnpm_works_in_and_out: PNPM;
    yarn_1_works_in_and_out: Tool {
        name: "Yarn 1",
        programs: &["node", "yarn"],
        // Without a lock file it asks the registry even for what it has.
        script: "test -z \"$OFFLINE\" || cp ../second/yarn.lock ../second/package.json .
            if test -n \"$OFFLINE\"; then yarn --offline; else yarn add $P; fi; node -e \"require('$P')\"",
        ..NPM
    };
    yarn_4_works_in_and_out: Tool {
        name: "Yarn 4",
        programs: &["node", "yarn4"],
        script: "test -z \"$OFFLINE\" || cp ../second/yarn.lock ../second/package.json .
            if test -n \"$OFFLINE\"; then yarn4; else yarn4 add $P; fi; yarn4 node -e \"require('$P')\"",
        ..NPM
    };
    bun_works_in_and_out: Tool {
        name: "bun",
        programs: &["bun"],
        script: "test -z \"$OFFLINE\" || cp ../second/bun.lock ../second/package.json .
            if test -n \"$OFFLINE\"; then bun install; else bun add $P; fi; bun -e \"require('$P')\"",
        ..NPM
    };
    deno_works_in_and_out: Tool {
        name: "Deno",
        preset: "deno",
        programs: &["deno"],
        script: "echo \"import 'npm:$P@1'\" > main.js; deno run --node-modules-dir=none ${OFFLINE:+--cached-only} main.js",
        ..NPM
    };
}

fn set_up(world: &mut World) {
    for name in PACKAGES {
        publish(world, name, "1.0.0");
    }
    world.write("package.json", r#"{ "name": "app", "license": "MIT" }"#);
    for name in ["NODE_EXTRA_CA_CERTS", "DENO_CERT"] {
        world
            .env
            .insert(name.into(), world.outside.join("ca.pem").into());
    }
}

/// A package that is also a program of its name.
fn publish(world: &World, name: &str, version: &str) {
    let mut manifest = json!({ "name": name, "version": version, "bin": { name: "index.js" } });
    let code = format!("#!/usr/bin/env node\nconsole.log('{name} works');\n");
    let files = [
        ("package/package.json".into(), manifest.to_string()),
        ("package/index.js".into(), code),
    ];
    for host in NPM.hosts {
        let served = format!("{host}/{name}/-/{name}-{version}.tgz");
        publish_archive(world, &served, &files);
        let integrity =
            BASE64_STANDARD.encode(hex::decode(digest(world, "sha512sum", &served)).unwrap());
        manifest["dist"] = json!({
            "tarball": format!("https://{served}"),
            "shasum": digest(world, "sha1sum", &served),
            "integrity": format!("sha512-{integrity}"),
        });
        let entry = json!({
            "name": name, "dist-tags": { "latest": version }, "versions": { version: manifest },
            "time": { version: "2020-01-01T00:00:00.000Z" },
        });
        world.write(
            format!("../outside/{host}/{name}/index.json"),
            entry.to_string(),
        );
    }
}

#[test]
#[ignore = "run by ci/toolchains"]
fn pnpm_fetches_the_version_that_a_project_pins() {
    let world = PNPM.world();
    publish(&world, "pnpm", "9.0.0");
    world.write("package.json", r#"{ "packageManager": "pnpm@9.0.0" }"#);
    let run = world
        .confined_with(&["--policy", "npm"], "pnpm install")
        .run();
    run.ok().stdout_has("pnpm works").stderr_lacks("cordon:");
    world.sh("ls -A ~").prints(".gitconfig\n");
}

#[test]
#[ignore = "run by ci/toolchains"]
fn pnpm_links_from_the_users_store_and_makes_none_in_the_project() {
    let world = PNPM.world();
    world.sh("pnpm add one; rm -r node_modules");
    world.confined("pnpm install --offline").run().ok();
    let same = "find ~/.local/share/pnpm -samefile node_modules/one/package.json | wc -l";
    world.sh(same).prints("1\n");
    assert!(!world.exists(".pnpm-store") && !world.exists("../.pnpm-store"));
}
