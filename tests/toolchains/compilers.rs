//! Cargo and Go.

use serde_json::json;

use crate::support::World;
use crate::tool::{PACKAGES, Tool, digest, publish_archive, tools};

tools! {
    cargo_works_in_and_out: Tool {
        name: "Cargo",
        preset: "cargo",
        programs: &[],
        hosts: &["index.crates.io", "static.crates.io"],
        set_up: publish_crates,
        script: "echo \"$P = '1'\" >> Cargo.toml; echo \"fn main() { $P::say() }\" > src/main.rs
            cargo run ${OFFLINE:+--offline}",
    };
    go_works_in_and_out: Tool {
        name: "Go",
        preset: "go",
        programs: &["go"],
        hosts: &["proxy.golang.org"],
        set_up: publish_modules,
        script: "echo \"require example.com/$P v1.0.0\" >> go.mod
            echo \"package main; import \\\"example.com/$P\\\"; func main() { $P.Say() }\" > main.go
            go run -mod=mod . 2>&1",
    };
}

fn publish_crates(world: &mut World) {
    world.add_rust();
    let manifest =
        |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    for name in PACKAGES {
        let served = format!("static.crates.io/crates/{name}/1.0.0/download");
        let code = format!("pub fn say() {{ println!(\"{name} works\") }}");
        let files = [
            (format!("{name}-1.0.0/Cargo.toml"), manifest(name)),
            (format!("{name}-1.0.0/src/lib.rs"), code),
        ];
        publish_archive(world, &served, &files);
        let sum = digest(world, "sha256sum", &served);
        let entry =
            json!({ "name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum });
        world.write(
            format!("../outside/index.crates.io/3/{}/{name}", &name[..1]),
            entry.to_string(),
        );
    }
    let config = json!({ "dl": "https://static.crates.io/crates" });
    world.write("../outside/index.crates.io/config.json", config.to_string());
    world.write("Cargo.toml", manifest("app") + "[dependencies]\n");
    world.write("src/main.rs", "");
}

fn publish_modules(world: &mut World) {
    for name in PACKAGES {
        let (module, served) = (
            format!("example.com/{name}"),
            format!("proxy.golang.org/example.com/{name}/@v/v1.0.0"),
        );
        let (manifest, code) = (
            format!("module {module}\n"),
            format!("package {name}\nfunc Say() {{ println(\"{name} works\") }}\n"),
        );
        world.write(
            format!("../outside/{served}.info"),
            r#"{ "Version": "v1.0.0" }"#,
        );
        world.write(format!("../outside/{served}.mod"), &manifest);
        let files = [
            (format!("{module}@v1.0.0/go.mod"), manifest),
            (format!("{module}@v1.0.0/say.go"), code),
        ];
        publish_archive(world, &format!("{served}.zip"), &files);
    }
    world.write("go.mod", "module app\ngo 1.21\n");
    for (name, value) in [("GONOSUMDB", "example.com"), ("CGO_ENABLED", "0")] {
        world.env.insert(name.into(), value.into());
    }
}
