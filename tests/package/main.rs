//! The Debian package, as `ci/package` makes it of the binary under test and `dpkg` installs it.

#[path = "../support/mod.rs"]
mod support;

mod ci;

use std::path::Path;
use std::process::{Command, Output};

use support::{Model, Reply, World};

fn package(out: &Path, kind: &str) -> Output {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("ci/package");
    let mut command = Command::new(script);
    command.arg("--binary").arg(support::cordon_under_test());
    command.args([kind, "--out"]);
    command.env("DPKG_DEB_COMPRESSOR_TYPE", "none");
    command.arg(out).output().unwrap()
}

/// A world whose only Cordon is the package's, under `../system`.
fn installed() -> World {
    let mut world = World::new();
    let made = package(&world.outside, "deb");
    assert!(made.status.success(), "{made:?}");
    std::fs::remove_file(world.binary()).unwrap();
    std::fs::remove_file(world.agent_binary()).unwrap();
    world.sh("mkdir -p ../system/var/lib/dpkg");
    dpkg(&world, "--install ../outside/cordon_*.deb");
    let path = world.env.get_mut(std::ffi::OsStr::new("PATH")).unwrap();
    let system = world.root.join("system/usr/bin");
    *path = format!("{}:{}", system.display(), path.display()).into();
    world
}

fn dpkg(world: &World, action: &str) {
    let force = "--force-not-root --force-script-chrootless --force-depends --log=/dev/null";
    world.sh(format!("dpkg --root=$PWD/../system {force} {action}"));
}

/// The README's first shell example.
fn example() -> &'static str {
    let (_, rest) = include_str!("../../README.md")
        .split_once("```sh\n")
        .unwrap();
    rest.split_once("```").unwrap().0
}

#[test]
fn the_package_runs_the_readmes_example_has_its_manual_and_goes_without_a_trace() {
    let world = installed();
    world.sh(example()).stdout_has("built\n").stdout_has("deny");
    world.event("scrub", ".git/hooks/pre-commit");
    assert!(!world.exists(".git/hooks/pre-commit") && !world.exists("result"));

    let model = Model::start([Reply::text("Done.")]);
    let agent = world.command(world.root.join("system/usr/bin/cordon"));
    model
        .point(agent.args(["agent", "-p", "go"]))
        .run()
        .ok()
        .prints("Done.\n");

    let page = |name| world.sh(format!("man -M ../system/usr/share/man {name}"));
    page("cordon").stdout_has("cordon-audit");
    page("cordon-agent").stdout_has("--max-turns");
    page("cordon-run").stdout_has("--allow-write");
    page("cordon-audit-collect").stdout_has("As root");

    let complete = "source ../system/usr/share/bash-completion/completions/cordon
        COMP_WORDS=(cordon audit ex) COMP_CWORD=2; _cordon cordon ex audit; echo ${COMPREPLY[@]}";
    let bash = world.command("bash").args(["-c", complete]);
    bash.run().ok().prints("export\n");

    let unit = "../system/usr/lib/systemd/system/cordon-audit.service";
    let start = world.sh(format!("sed -n s/^ExecStart=//p {unit}")).stdout;
    let help = world.sh(format!("../system{} --help", start.trim()));
    help.stdout_has("Usage: cordon audit collect");
    world.sh("zgrep -q '^rustls ' ../system/usr/share/doc/cordon/third-party-licences.gz");

    dpkg(&world, "--purge cordon");
    assert!(!world.exists("../system/usr"));
}

#[test]
fn a_binary_that_needs_libraries_is_not_passed_off_as_static() {
    let out = tempfile::tempdir().unwrap();
    let made = package(out.path(), "static");
    assert!(String::from_utf8_lossy(&made.stderr).contains("not linked statically"));
    assert!(!made.status.success() && out.path().read_dir().unwrap().next().is_none());
}

#[test]
fn each_shell_has_completions() {
    let world = World::new();
    for shell in ["bash", "zsh", "Fish"] {
        let script = world.cordon(["completions", shell]).run().ok();
        script.stdout_has("allow-domain");
    }
    let unknown = world.cordon(["completions", "csh"]).run();
    unknown.exits(125).stderr_has("zsh");
}
