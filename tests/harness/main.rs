//! The harness keeps the promises that the other tests lean on.

#[path = "../support/mod.rs"]
mod support;

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use support::World;

#[test]
fn commands_run_as_an_ordinary_user_in_a_clean_project() {
    let world = World::new();
    world.sh("touch ../outside/made");
    let owner = world.outside.join("made").metadata().unwrap().uid();
    assert!(owner == world.uid() && owner != 0);
    assert_eq!(world.git_status(), "");
    assert!(!world.sh("env").stdout.contains("CARGO"));
    world.cordon(["--version"]).run().ok().stdout_has("cordon");
}

#[test]
fn a_world_leaves_nothing_behind() {
    let world = World::under_tmp();
    world.sh("mkdir -p a/b && chmod 0 a/b a");
    let root = world.root.clone();
    drop(world);
    assert!(!root.exists());
}

#[test]
#[should_panic(expected = "timed out")]
fn a_command_that_hangs_fails_its_test() {
    let world = World::new();
    let sleeper = world.unconfined("sleep 600");
    sleeper.deadline(Duration::from_millis(50)).run();
}

#[test]
fn managed_files_are_roots_and_stay_off_the_machine() {
    let world = World::new();
    let file = "/etc/cordon/policy.d/harness.toml";
    world.managed(file, "# managed\n");
    world.sh(format!("cat {file}")).prints("# managed\n");
    let owners = world.sh(format!("stat -c %u / /etc /etc/cordon {file}"));
    owners.prints("0\n0\n0\n0\n");
    world.sh("git status && unshare --map-root-user --mount --pid --fork --mount-proc true");
    assert!(!Path::new(file).exists());
}

#[test]
fn a_private_network_holds_the_tests_own_servers_and_nothing_else() {
    let world = World::with_private_network();
    world.sh("ip -o link | cut -d: -f2").prints(" lo\n");
    world.listen("2001:db8::7", 80);
    let listener = world.listen("192.0.2.7", 80);
    std::thread::spawn(move || listener.accept().unwrap().0.write_all(b"hello"));
    let client = world.sh("test $(id -u) != 0; bash -c 'cat < /dev/tcp/192.0.2.7/80'");
    client.prints("hello");
}

#[test]
fn the_user_can_run_c_helpers_scripts_and_rust() {
    let world = World::new();
    world.compile_c("seven", "int main(void) { return 7; }");
    world.command("seven").run().exits(7);
    world.write_executable("tools/eight", "#!/bin/sh\nexit 8\n");
    world.unconfined("tools/eight").run().exits(8);
    world.add_rust();
    world.sh("cargo -V && echo 'fn main() {}' | rustc -o empty - && ./empty");
}
