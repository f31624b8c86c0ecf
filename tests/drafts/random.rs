//! Random file calls give the same tree in a draft, once it is applied, as they do in place.

use crate::support::World;
use crate::{SNAPSHOT, apply, snapshot_of};

/// Makes `count` calls from a seed, and prints how each ended. Each argument is a seed and a count.
const CALLS: &str = r#"
import ctypes, errno, os, random, shutil, sys
seed, count, makes_links = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "links"
dice = random.Random(seed)
libc = ctypes.CDLL(None, use_errno=True)

def path():
    return "/".join(dice.choice(["a", "b", "c", "d \udcff"]) for _ in range(dice.choice([1, 1, 2, 2, 2, 3])))
def write(name, mode):
    with open(name, mode) as file:
        file.write(dice.choice([b"", b"\0\1", b"line\n", b"%d\n" % dice.randrange(1000)]))
def exchange(one, other):
    if libc.renameat2(-100, os.fsencode(one), -100, os.fsencode(other), 2):
        raise OSError(ctypes.get_errno(), "")
def remove_all(name):
    if not os.path.islink(name) and os.path.isdir(name):
        os.chmod(name, 0o755)
        for inner in sorted(os.listdir(name)):
            remove_all(name + "/" + inner)
        os.rmdir(name)
    else:
        os.unlink(name)

calls = [
    (5, "create", lambda: write(path(), "wb")),
    (2, "append", lambda: write(path(), "ab")),
    (1, "update", lambda: write(path(), "r+b")),
    (1, "truncate", lambda: os.truncate(path(), dice.randrange(8))),
    (7, "mkdir", lambda: os.mkdir(path())),
    (1, "unlink", lambda: os.unlink(path())),
    (1, "rmdir", lambda: os.rmdir(path())),
    (1, "remove", lambda: remove_all(path())),
    (5, "rename", lambda: os.rename(path(), path())),
    (1, "exchange", lambda: exchange(path(), path())),
    (1, "symlink", lambda: os.symlink(path(), path())),
    (makes_links, "link", lambda: os.link(path(), path(), follow_symlinks=False)),
    (2, "chmod", lambda: os.chmod(path(), dice.choice([0o755, 0o755, 0o700, 0o644, 0o555, 0]))),
    (1, "touch", lambda: os.utime(path())),
]
for _ in range(count):
    _, name, call = dice.choices(calls, [weight for weight, *_ in calls])[0]
    try:
        call()
        print(name)
    except OSError as error:
        print(name, errno.errorcode[error.errno])
"#;

#[test]
fn random_calls_in_a_draft_and_an_apply_give_the_tree_that_they_give_in_place() {
    let first: u64 = std::env::var("CORDON_DRAFT_SEED").map_or(0, |seed| seed.parse().unwrap());
    let cases = std::env::var("CORDON_DRAFT_CASES").map_or(12, |cases| cases.parse().unwrap());
    let mut world = World::new();
    let calls = world.write(world.root.join("calls.py"), CALLS);
    let look = world.write(world.root.join("look.py"), SNAPSHOT);
    let script = |seed: u64, count: u32, links: &str| {
        format!("python3 -IS {} {seed} {count} {links}", calls.display())
    };
    for seed in (first..first + cases).map(|number| number * 10) {
        let bare = world.mkdir(world.outside.join(format!("bare-{seed}")));
        let bare = bare.to_str().unwrap();
        world.project = world.mkdir(world.outside.join(format!("drafted-{seed}")));
        // A draft parts the names of a file that had several before it, so there are none yet.
        let start = script(seed, 120, "none");
        world.sh(format!("{start}; cd {bare}; {start}"));
        let before = snapshot_of(&world, ".", &[]);

        let exact = r#"--settings={"cordon": {"reads": "exact"}}"#;
        let flags = &["--draft", "d", exact][..2 + usize::from(seed % 30 == 0)];
        for run in 1..=2 {
            let steps = format!(
                "{}; python3 -IS {}",
                script(seed + run, 60, "links"),
                look.display()
            );
            let expected = world.unconfined(&steps).cwd(bare).run().ok().stdout;
            let found = world.confined_with(flags, &steps).run().ok().stdout;
            let difference = similar::TextDiff::from_lines(&expected, &found);
            assert!(
                expected == found,
                "seed {seed}, run {run}:\n{}",
                difference.unified_diff()
            );
        }
        assert_eq!(snapshot_of(&world, ".", &[]), before, "seed {seed}");
        let applied = apply(&world, "d");
        assert_eq!(applied.code, 0, "seed {seed}: {applied}");
        let (expected, found) = (
            snapshot_of(&world, bare, &[]),
            snapshot_of(&world, ".", &[]),
        );
        assert_ne!(expected, before, "seed {seed} changes nothing");
        assert!(
            expected == found,
            "seed {seed}:\n{expected}\n{found}\n{applied}"
        );
    }
}
