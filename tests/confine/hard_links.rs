//! Files that have a name in the workspace and another outside it.

use crate::support::World;
use crate::{BROKERED, under};

const LINK: &str = "rm -rf lib; mkdir lib; ln ../outside/store lib/file";

/// All that a write could change of the store's file.
fn store(world: &World) -> String {
    let script = "cd ../outside; stat -c '%a %y' store; cat store
        python3 -ISc \"import os; print(os.listxattr('store'))\"";
    world.sh(script).stdout
}

fn python(code: &str) -> String {
    format!("python3 -ISc \"import os; f = 'lib/file'; {code}\"")
}

#[test]
fn a_change_goes_to_a_copy_and_leaves_the_name_outside_alone() {
    let ways = [
        "echo new >> lib/file && grep -q old lib/file && grep -q new lib/file".into(),
        ": > lib/file && test ! -s lib/file".into(),
        "chmod 751 lib/file && test -x lib/file".into(),
        "touch -d 2001-01-01 lib/file && date -r lib/file | grep -q 2001".into(),
        "exec 3< lib/file; echo new > /dev/fd/3 && grep -q new lib/file".into(),
        "ln lib/file lib/twin && rm lib/file && echo new >> lib/twin".into(),
        r#"mv lib/file "${TMPDIR:-/tmp}/a" && echo new >> "${TMPDIR:-/tmp}/a""#.into(),
        r#"mv lib "${TMPDIR:-/tmp}/$$" && echo new >> "${TMPDIR:-/tmp}/$$/file""#.into(),
        python("os.truncate(f, 1); assert open(f).read() == 'o'"),
        python("os.setxattr(f, 'user.a', b'1'); assert os.getxattr(f, 'user.a') == b'1'"),
        python(
            "d = os.open(f, 0); os.fchmod(d, 0o700); os.utime(d, (1, 1)); assert os.stat(f).st_mtime == 1",
        ),
    ];
    let world = World::new();
    for way in &ways {
        world.sh("cd ../outside; rm -f store; echo old > store");
        let before = store(&world);
        for backend in BROKERED {
            world.sh(LINK);
            under(&world, backend, &[], way).ok();
            assert_eq!(store(&world), before, "{backend}: {way}");
        }
        world.sh(LINK);
        world
            .unconfined(way)
            .env("TMPDIR", &world.outside)
            .run()
            .ok();
        assert_ne!(store(&world), before, "{way}");
    }
}

#[test]
fn a_change_that_no_copy_can_take_is_refused() {
    let ways = [
        python("d = os.open(f, 0); os.unlink(f); os.fchmod(d, 0o700)"),
        "exec 3< lib/file; rm lib/file; echo new >> /dev/fd/3".into(),
        "chmod 500 lib; echo new >> lib/file; s=$?; chmod 700 lib; exit $s".into(),
    ];
    let world = World::new();
    for way in &ways {
        world.sh("cd ../outside; rm -f store; echo old > store");
        let before = store(&world);
        for backend in BROKERED {
            world.sh(LINK);
            under(&world, backend, &[], way)
                .fails()
                .stderr_has("hard link");
            assert_eq!(store(&world), before, "{backend}: {way}");
        }
        world.sh(LINK);
        world.unconfined(way).run().ok();
        assert_ne!(store(&world), before, "{way}");
    }
}

#[test]
fn a_second_name_inside_does_not_pass_for_the_one_outside() {
    let world = World::new();
    world.sh("echo old > ../outside/store; ln ../outside/store a; ln a b; echo > c; ln c d");
    world
        .confined("echo new >> c; rm b; echo new >> a")
        .run()
        .ok();
    world.sh("cat ../outside/store a").prints("old\nold\nnew\n");
}

#[test]
fn a_name_beside_an_allowed_file_does_not_count_as_inside() {
    let world = World::new();
    world.write("../outside/open", "");
    world.write("../outside/store", "old\n");
    let script = "exec 3< lib/file; rm lib/file; echo new >> /dev/fd/3";
    for (allowed, content) in [("../outside/open", "old\n"), ("../outside", "old\nnew\n")] {
        world.sh(LINK);
        world
            .confined_with(&["--allow-write", allowed], script)
            .run();
        assert_eq!(world.read("../outside/store"), content);
    }
}

#[test]
fn links_that_lie_wholly_inside_stay_links() {
    let world = World::new();
    for backend in BROKERED {
        world.sh("rm -rf a b c d e; mkdir d; echo 1 > a; ln a d/b");
        let script =
            "echo 2 >> a; ln a e; echo 3 >> e; echo 4 > c; ln c d/c; echo 5 >> c; cat d/b d/c";
        under(&world, backend, &[], script).prints("1\n2\n3\n4\n5\n");
    }
}

#[test]
fn the_copy_keeps_the_mode_times_and_attributes_and_can_be_undone() {
    let world = World::new();
    world.sh("cd ../outside; echo old > store; chmod 750 store; touch -d 2001-01-01 store");
    world.sh(LINK);
    world.sh(python("os.setxattr(f, 'user.a', b'1')"));
    let show = "stat -c '%a %Y' lib/file; cat lib/file; ls -A lib";
    let before = world.sh(show).stdout;
    let script = format!(
        "{}; {show}; echo new >> lib/file",
        python("open(f, 'a'); os.getxattr(f, 'user.a')")
    );
    world
        .confined(format!("set -e; {script}"))
        .run()
        .ok()
        .prints(&before);
    assert_eq!(world.read("lib/file"), "old\nnew\n");
    world.cordon(["undo", "--yes"]).run().ok();
    world.sh(show).prints(&before);
}
