//! What every package manager must manage, and the order in which it is tried.

use std::time::Duration;

use crate::programs;
use crate::registry::world_with_registry;
use crate::support::{Output, World};

/// The packages that a tool's registry has. Each prints its name and "works".
pub const PACKAGES: [&str; 2] = ["one", "two"];

pub struct Tool {
    /// As the table in the manual has it.
    pub name: &'static str,
    pub preset: &'static str,
    pub programs: &'static [&'static str],
    pub hosts: &'static [&'static str],
    /// Fills the registry, and writes the project's files.
    pub set_up: fn(&mut World),
    /// Adds the package `$P` to the project, and runs it. `$OFFLINE` is set if there is no registry.
    pub script: &'static str,
}

impl Tool {
    pub fn world(&self) -> World {
        let mut world = world_with_registry(self.hosts);
        programs::add(&world, self.programs);
        (self.set_up)(&mut world);
        world.sh("git add -A; git commit -q --allow-empty -m Project");
        world
    }

    /// Confined and unconfined uses alternate, in opposite order in two clones of one project.
    pub fn check(&self) {
        let world = self.world();
        world.sh("git clone -q . ../second; git clone -q . ../third");
        let home = || {
            world
                .sh("find ~ -mindepth 1 -printf '%p %s %m %T@\\n' | sort")
                .stdout
        };
        let status = |clone| {
            let status = world.unconfined("git status --porcelain --ignored");
            status.cwd(clone).run().ok().stdout
        };
        let run = |command: crate::support::Cmd, clone, package: &str| -> Output {
            let command = command.cwd(clone).env("P", package);
            let output = command.deadline(Duration::from_secs(300)).run();
            output.ok().stdout_has(&format!("{package} works"))
        };
        let script = format!("set -e\n{}", self.script);
        let confined = |command, clone, package| {
            let before = home();
            let output = run(command, clone, package).stderr_lacks("cordon:");
            let said = format!("{}{}", output.stdout, output.stderr).to_lowercase();
            assert!(!said.contains("falling back"), "{output}");
            assert!(home() == before, "the user's home has changed: {output}");
        };
        let with_preset = || world.confined_with(&["--policy", self.preset], &script);

        confined(with_preset(), ".", "one");
        run(world.unconfined(&script), "../second", "one");
        assert_eq!(status("."), status("../second"));

        // What the user has fetched needs neither a preset nor a registry.
        confined(
            world.confined(&script).env("OFFLINE", "1"),
            "../third",
            "one",
        );

        confined(with_preset(), "../second", "two");
        run(world.unconfined(&script), ".", "two");
        assert_eq!(status("."), status("../second"));
    }
}

/// Packs `files` into an archive that the registry serves. The name's ending chooses zip or tar.
pub fn publish_archive(world: &World, served: &str, files: &[(String, String)]) {
    const PACK: &str = r#"
import io, json, os, sys, tarfile, zipfile
path, files = sys.argv[1], json.load(sys.stdin)
os.makedirs(os.path.dirname(path), exist_ok=True)
if path.endswith((".zip", ".whl", ".jar")):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files: archive.writestr(name, text)
else:
    with tarfile.open(path, "w:gz", format=tarfile.USTAR_FORMAT) as archive:
        for name, text in files:
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.mtime = len(text), 0o755, 1_000_000_000
            archive.addfile(entry, io.BytesIO(text.encode()))
"#;
    let pack = world.command("/usr/bin/python3").args(["-c", PACK]);
    let files = serde_json::to_string(files).unwrap();
    pack.arg(world.outside.join(served)).stdin(files).run().ok();
}

/// The digest of a served file, by a program such as `sha256sum`.
pub fn digest(world: &World, program: &str, served: &str) -> String {
    let line = world.sh(format!("{program} ../outside/{served}")).stdout;
    line.split(' ').next().unwrap().to_owned()
}

/// Declares each tool's test, and the list from which the manual's table is checked.
macro_rules! tools {
    ($($test:ident: $tool:expr;)*) => {
        pub const TOOLS: &[$crate::tool::Tool] = &[$($tool),*];
        $(
            #[test]
            #[ignore = "run by ci/toolchains"]
            fn $test() {
                $tool.check();
            }
        )*
    };
}
pub(crate) use tools;
