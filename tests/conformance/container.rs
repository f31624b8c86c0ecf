//! A default container, as an outer filter imitates it, beyond the table.

use std::path::PathBuf;

use rustix::process::Signal;

use crate::choice::{without, world};
use crate::support::{Cmd, Model, Reply, World, wait_until};

fn contained(world: &World, script: &str) -> Cmd {
    without(world, "docker", r#"run -c "$0""#).arg(script)
}

/// The program must end well bare, and in the container with nothing refused.
#[track_caller]
fn python_works(program: &str) {
    let world = world();
    world.write("program.py", program);
    world.sh("python3 -IS program.py");
    contained(&world, "python3 -IS program.py").run().ok();
    let mut refused = world.events();
    refused.retain(|event| event["decision"] == "deny" && event["type"] != "env");
    assert!(refused.is_empty(), "{refused:#?}");
}

/// A name in the machine's `/tmp` that is this world's.
fn in_tmp(world: &World) -> PathBuf {
    PathBuf::from("/tmp").join(world.root.file_name().unwrap())
}

#[test]
fn doctor_and_run_agree_with_and_without_the_capability_to_trace() {
    let world = world();
    for lack in ["docker", "docker-with-ptrace"] {
        let report = without(&world, lack, "doctor --json").run().ok().json();
        assert_eq!(report["chosen"], "landlock");
        without(&world, lack, "run touch ran").run().ok();
        world.sh("rm ran");
    }
    for (lack, remedy) in [
        ("docker,memory", "process_vm_readv"),
        ("docker,openat2", "openat2"),
    ] {
        without(&world, lack, "doctor")
            .run()
            .exits(1)
            .stdout_has(remedy);
        without(&world, lack, "run true")
            .run()
            .exits(125)
            .stderr_has(remedy);
    }
}

#[test]
fn a_socket_keeps_its_options_its_address_and_its_place_in_an_epoll_set() {
    python_works(
        "import errno, os, select
from socket import *
probe = socket(); probe.bind(('127.0.0.1', 0)); address = probe.getsockname(); probe.close()
server = socket(); server.bind(address); server.listen(1); server.listen(9)
client = socket(); client.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1); client.setblocking(False)
assert not os.get_inheritable(client.fileno())
client.bind(('127.0.0.1', 0)); source = client.getsockname()
events = select.epoll(); events.register(client, select.EPOLLIN)
assert client.connect_ex(address) in (0, errno.EINPROGRESS)
peer, seen = server.accept(); peer.send(b'x')
assert client.connect_ex(address) in (0, errno.EISCONN)
assert events.poll(20) and seen == source and client.getsockopt(IPPROTO_TCP, TCP_NODELAY)
client.recv(1); client.close(); peer.settimeout(20)
assert peer.recv(1) == b''
early = socket(AF_UNIX); name = f'own-{os.getpid()}'
assert early.connect_ex(name) == errno.ENOENT
late = socket(AF_UNIX); late.bind(name); late.listen(); early.connect(name)
",
    );
}

#[test]
fn sockets_that_are_never_used_do_not_pile_up_and_one_that_waits_is_kept() {
    let world = world();
    let program = "from socket import *
waiting = socket()
for _ in range(1000): socket().close()
server = create_server(('127.0.0.1', 0)); waiting.connect(server.getsockname())";
    let script = r#"ulimit -n 200; exec without docker cordon run python3 -ISc "$0""#;
    world.unconfined(script).arg(program).run().ok();
}

#[test]
fn calls_on_descriptors_and_each_callers_umask_give_what_they_give_bare() {
    python_works(
        "import errno, fcntl, os, tempfile
os.chdir(tempfile.mkdtemp(dir='.'))
file = os.open('file', os.O_CREAT | os.O_WRONLY); os.fchmod(file, 0o640); os.utime(file, (1, 2))
assert (os.stat('file').st_mode & 0o777, os.stat('file').st_mtime) == (0o640, 2)
for number in os.open('file', os.O_PATH), 99:
    try: os.fchmod(number, 0o600); assert False
    except OSError as error: assert error.errno == errno.EBADF
os.symlink('.', 'link'); os.mkdir('link/made', dir_fd=os.open('.', os.O_RDONLY))
for mask in 0o077, 0o002, 0o027:
    if os.fork() == 0:
        os.umask(mask)
        for index in range(200): open(f'{mask}-{index}', 'w')
        os._exit(0)
assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
for name in os.listdir():
    if '-' in name: assert os.stat(name).st_mode & 0o777 == 0o666 & ~int(name.split('-')[0]), name
",
    );
}

#[test]
fn multiprocessing_and_the_usual_ways_into_tmp_work() {
    python_works(
        "import multiprocessing, os, shutil, socket, tempfile
from multiprocessing import shared_memory
if __name__ == '__main__':
    with multiprocessing.Pool(2) as pool: assert pool.map(abs, [-1, -2]) == [1, 2]
    with multiprocessing.Manager() as manager: assert manager.list([1])[0] == 1
    memory = shared_memory.SharedMemory(create=True, size=9); memory.close(); memory.unlink()
    tempfile.TemporaryFile(dir='/tmp').write(b'x')
    top = tempfile.mkdtemp(dir='/tmp'); os.makedirs(f'{top}/a/b'); os.rename(top, top := top + '-2')
    shutil.copy('/bin/true', f'{top}/true'); assert os.system(f'{top}/true') == 0
    for name in f'{top}.sock', f'{top}/a/sock':
        server = socket.create_server(name, family=socket.AF_UNIX)
        socket.socket(socket.AF_UNIX).connect(name); assert server.getsockname() == name; os.remove(name)
    shutil.move(top, '.')
",
    );
}

#[test]
fn what_a_run_makes_in_tmp_goes_and_what_the_host_makes_meanwhile_stays() {
    let (world, remove) = (world(), std::fs::remove_file::<String>);
    let top = in_tmp(&world).display().to_string();
    let script = format!(
        "mkdir {top} && touch {top}/file {top}-replaced && chmod 0 {top} && echo ready; read _
        for name in late replaced; do echo new > {top}-$name || rm -f {top}-$name || echo refused; done
        mkdir /tmp/.git || touch /tmp/HEAD || chmod 700 /tmp || echo refused"
    );
    let running = contained(&world, &script).spawn();
    running.wait_for("ready");
    world.sh(format!(
        "echo old > {top}-late; echo old > {top}-new; mv {top}-new {top}-replaced"
    ));
    running.wait().prints("ready\nrefused\nrefused\nrefused\n");
    assert!(!world.exists(&top));
    for name in ["late", "replaced"] {
        assert_eq!(world.read(format!("{top}-{name}")), "old\n");
        remove(format!("{top}-{name}")).unwrap();
    }
    let deny = format!("run --deny-write /tmp touch {top}");
    without(&world, "docker", &deny).run().fails();
}

#[test]
fn a_file_that_the_host_has_taken_out_of_tmp_does_not_become_the_commands() {
    let world = world();
    let name = world.write(in_tmp(&world), "old");
    let program = "import os, sys
found = os.open(sys.argv[1], os.O_PATH); print('ready', flush=True); sys.stdin.read()
open(f'/proc/self/fd/{found}', 'w').write('new')";
    let start = without(&world, "docker", r#"run python3 -ISc "$0" "$1""#);
    let running = start.arg(program).arg(&name).spawn();
    running.wait_for("ready");
    let kept = name.with_extension("kept");
    std::fs::hard_link(&name, &kept).unwrap();
    std::fs::remove_file(name).unwrap();
    running.wait().fails().stderr_has("PermissionError");
    assert_eq!(world.read(&kept), "old");
    std::fs::remove_file(kept).unwrap();
}

#[test]
fn the_next_start_clears_tmp_after_a_killed_run() {
    let world = world();
    let top = in_tmp(&world);
    let script = format!(
        "touch {}; flock held sh -c 'echo ready; sleep 50'",
        top.display()
    );
    let running = contained(&world, &script).spawn();
    running.wait_for("ready");
    running.signal(Signal::KILL);
    let held = std::fs::File::open(world.path("held")).unwrap();
    wait_until("the command is gone", || held.try_lock().is_ok());
    assert!(top.exists());
    contained(&world, "true").run().ok();
    assert!(!top.exists());
}

#[test]
fn a_file_that_was_moved_to_tmp_comes_back_by_undo() {
    let world = world();
    let script = format!("mv README.md {}", in_tmp(&world).display());
    contained(&world, &script).run().ok();
    assert!(!world.exists("README.md"));
    world.cordon(["undo", "--yes"]).run().ok();
    assert_eq!(world.git_status(), "");
}

#[test]
fn claude_codes_commands_share_tmp_and_are_told_of_no_refusal_that_they_did_not_cause() {
    let world = world();
    world.add_claude();
    let note = in_tmp(&world).display().to_string();
    let commands = [
        "echo hi",
        &format!("echo kept > {note}"),
        &format!("cat {note}; rm {note}"),
    ];
    let calls =
        commands.map(|command| Reply::tool("Bash", serde_json::json!({"command": command})));
    let model = Model::start(calls.into_iter().chain([Reply::text("Done.")]));
    let claude = "supervise -- claude -p go --dangerously-skip-permissions";
    let claude = model.point(without(&world, "docker", claude));
    claude
        .deadline(std::time::Duration::from_secs(120))
        .run()
        .ok();
    let results = model.results();
    assert_eq!([&results[0].text, &results[2].text], ["hi", "kept"]);
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_containers_root_works_in_a_workspace_of_anothers_and_the_rules_hold() {
        let world = world();
        world.write("../outside/file", "old");
        world.write("private", "mine\n");
        world.chmod("private", 0o600);
        world.write(world.home.join(".ssh/id"), "SECRET");
        let root = |capabilities: &str, script: &str| {
            let line = format!(
                r#"cd project; exec setpriv --bounding-set=-all,{capabilities} without docker cordon run -c "$0""#
            );
            world
                .as_root(&line)
                .arg(script)
                .env("XDG_STATE_HOME", world.root.join("roots"))
                .run()
        };
        let dockers =
            "+chown,+dac_override,+fowner,+kill,+setuid,+setgid,+mknod,+net_raw,+sys_chroot";
        let work = "cat private && test -w README.md && tar cf a.tar README.md && tar xf a.tar";
        root(dockers, work).ok().prints("mine\n");
        let attempts = "cat ~/.ssh/id; echo new > ../outside/file; chown 0 ../outside/file
            touch .git/hooks/pre-commit; grep CapPrm /proc/self/status";
        root(dockers, attempts).prints("CapPrm:\t000000000000000b\n");
        world.sh("test -O ../outside/file && test ! -e .git/hooks/pre-commit");
        assert_eq!(world.read("../outside/file"), "old");
        // The root of a whole machine keeps nothing.
        root(&format!("{dockers},+sys_admin"), "cat private").fails();
    }
}
