//! Random file operations under Cordon, then `undo`.

use std::fmt::Debug;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rustix::process::Signal;

use crate::support::World;
use crate::{quarantined, runs_marker, script, snapshot, undo};

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for a longer or another run.
pub fn check<T: Debug>(cases: u32, inputs: impl Strategy<Value = T>, test: impl Fn(T)) {
    let mut config = Config {
        failure_persistence: None,
        max_shrink_iters: 60,
        ..Config::default()
    };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let result = TestRunner::new(config).run(&inputs, |input| {
        test(input);
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
}

const TREE: &str = "mkdir -p a/a b; echo 1 > a/a/a; echo 2 > a/a/b; echo 3 > a/b; ln a/b b/a; ln -s ../a/a b/b; echo 4 > c; chmod 755 c; mkfifo a/c; : > b/c";

/// Performs its arguments three at a time, and passes over those that fail.
const OPERATE: &str = r#"
import ctypes, os, shutil, sys
def write(path, flags, text):
    descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK | flags, 0o644)
    os.write(descriptor, text.encode())
    os.close(descriptor)
operations = {
    "write": lambda p, q: write(p, os.O_CREAT | os.O_TRUNC, q),
    "append": lambda p, q: write(p, os.O_APPEND, q),
    "patch": lambda p, q: (write(p, 0, q[0]), os.utime(p, (1, 1))),
    "truncate": lambda p, q: os.truncate(p, len(q)),
    "chmod": lambda p, q: os.chmod(p, [0, 0o200, 0o500, 0o700, 0o755][sum(q.encode()) % 5]),
    "unlink": lambda p, q: os.unlink(p),
    "remove": lambda p, q: shutil.rmtree(p) if os.path.isdir(p) else None,
    "mkdir": lambda p, q: os.mkdir(p),
    "mkfifo": lambda p, q: os.mkfifo(p),
    "rename": os.rename,
    "exchange": lambda p, q: ctypes.CDLL(None).renameat2(-100, p.encode(), -100, q.encode(), 2),
    "link": lambda p, q: os.link(p, q, follow_symlinks=False),
    "symlink": os.symlink,
}
words = sys.argv[1:]
for name, p, q in zip(words[::3], words[1::3], words[2::3]):
    if name == "signal":
        print("now", flush=True)
        continue
    try:
        operations[name](p, q)
    except OSError:
        pass
"#;

fn operations(most: usize) -> impl Strategy<Value = Vec<[String; 3]>> {
    const NAMES: &[&str] = &[
        "write", "append", "patch", "truncate", "chmod", "unlink", "remove", "mkdir", "mkfifo",
        "rename", "rename", "exchange", "link", "symlink",
    ];
    let path = || {
        prop::collection::vec(
            prop::sample::select(&["a", "a", "b", "b", "c", "d"][..]),
            1..4,
        )
        .prop_map(|names| names.join("/"))
    };
    let operation = (prop::sample::select(NAMES), path(), path())
        .prop_map(|(name, p, q)| [name.to_owned(), p, q]);
    prop::collection::vec(operation, 1..most)
}

#[test]
fn undo_brings_back_content_modes_and_links_after_any_operations() {
    check(40, operations(80), |operations| {
        let world = World::new();
        world.sh(TREE);
        let first = snapshot(&world);
        world
            .cordon(["run", "python3", "-ISc", OPERATE])
            .args(operations.concat())
            .run()
            .ok();
        let second = snapshot(&world);
        undo(&world);
        assert_eq!(snapshot(&world), first);
        if second != first {
            undo(&world);
            assert_eq!(snapshot(&world), second);
        }
    });
}

/// Runs its first argument as a command for each few operations that follow.
const IN_COMMANDS: &str = r#"
cordon = Cordon(os.environ["CORDON_SOCKET"])
for at in range(2, len(sys.argv), 24):
    cordon.call("command.run", {"argv": ["python3", "-ISc", sys.argv[1], *sys.argv[at:at + 24]]})
"#;

#[test]
fn so_it_does_when_they_are_spread_over_a_live_sessions_commands() {
    let client = include_str!("../../examples/client.py");
    let agent = format!("import os\n__name__ = ''\n{client}{IN_COMMANDS}");
    check(20, operations(60), |operations| {
        let world = World::new();
        world.sh(TREE);
        let first = snapshot(&world);
        let session = world.cordon(["supervise", "python3", "-ISc", &agent, OPERATE]);
        session.args(operations.concat()).run().ok();
        undo(&world);
        assert_eq!(snapshot(&world), first);
    });
}

#[test]
fn a_kill_at_any_point_loses_nothing_and_leaves_nothing_armed() {
    check(
        25,
        (operations(120), any::<prop::sample::Index>()),
        |(mut operations, point)| {
            let world = World::new();
            world.sh(TREE);
            let first = snapshot(&world);
            // The command goes on meanwhile, so the kill lands in a later call, the scrub or the filing.
            operations.insert(
                point.index(operations.len() + 1),
                ["signal", "", ""].map(str::to_owned),
            );
            let work = script(r#"bare r; armed > r/config; exec python3 -ISc "$@""#);
            let running = world
                .cordon(["run", "sh", "-c", &work, "sh", OPERATE])
                .args(operations.concat())
                .spawn();
            running.wait_for("now");
            running.signal(Signal::KILL);
            running.wait();
            assert_eq!(quarantined(&world), ["r/config"]);
            assert!(!runs_marker(&world, "git -C r status"));
            undo(&world);
            assert_eq!(snapshot(&world), first);
        },
    );
}
