//! Mounts that the host makes after Cordon has started.

use crate::support::World;

/// Serves the folder `argv[1]`: each name gets a file system with a program `tool` in it.
const AUTOMOUNTER: &str = r#"
import fcntl, os, struct, subprocess, sys
top = sys.argv[1]
requests, theirs = os.pipe()
options = f"fd={theirs},pgrp={os.getpgrp()},minproto=5,maxproto=5,indirect"
subprocess.run(["mount", "--make-shared", "-t", "autofs", "-o", options, "map", top], pass_fds=[theirs], check=True)
control = os.open(top, os.O_RDONLY)
print("ready", flush=True)
while packet := os.read(requests, 304):
    token, length = struct.unpack_from("=8xI28xI", packet)
    folder = f"{top}/{packet[44 : 44 + length].decode()}"
    script = 'mkdir -p $0 && mount -t tmpfs -o mode=777 home $0 && echo "echo $0" > $0/tool && chmod 755 $0/tool'
    subprocess.run(["sh", "-c", script, folder], check=True)
    fcntl.ioctl(control, 0x9360, token)
"#;

#[test]
#[ignore = "needs root and autofs: run by ci/aarch64"]
fn what_the_path_and_the_rules_name_is_mounted_on_demand() {
    let world = World::new();
    let top = world.mkdir(world.root.join("net"));
    let serve = world.as_root(r#"exec python3 -ISc "$0" "$1""#);
    let automounter = serve.arg(AUTOMOUNTER).arg(&top).spawn();
    automounter.wait_for("ready");
    let path = format!("/usr/bin:/bin:{}/programs", top.display());
    let script = "sh ../net/programs/tool && touch ../net/data/new && ! touch ../net/programs/new";
    let flags = ["--backend", "native", "--allow-write", "../net/data"];
    let run = world.confined_with(&flags, script).env("PATH", path).run();
    run.ok().stdout_has("net/programs");
    world.sh("test -e ../net/data/new && touch ../net/programs/new");
}

#[test]
fn a_mount_that_the_host_makes_during_the_run_stays_out() {
    let world = World::new();
    let share =
        "mkdir shared && mount --make-shared -t tmpfs -o mode=755 top shared && mkdir shared/late";
    world.as_root(share).run().ok();
    let look = "ls ../shared/late";
    let running = world
        .confined(format!("echo ready; read _; {look}"))
        .spawn();
    running.wait_for("ready");
    let mount = "mount -t tmpfs late shared/late && touch shared/late/file";
    world.as_root(mount).run().ok();
    world.sh(look).prints("file\n");
    running.wait().ok().prints("ready\n");
}
