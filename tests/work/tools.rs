//! Compilers, package managers and other everyday tools work confined.

use crate::support::World;
use crate::works;

#[test]
fn make_builds_with_gcc_and_the_result_runs_at_once() {
    let world = World::new();
    world.write(
        "main.c",
        "int answer(void);\nint main(void) { return answer(); }",
    );
    world.write("answer.c", "int answer(void) { return 42; }");
    world.write(
        "Makefile",
        "app: main.o libanswer.a\n\t$(CC) -o $@ $^\nlibanswer.a: answer.o\n\tar rcs $@ $^\n",
    );
    works(&world, "make -s -j2; ./app || echo $?; make -q").prints("42\n");
    world.unconfined("./app").run().exits(42);
    let made =
        "?? Makefile\n?? answer.c\n?? answer.o\n?? app\n?? libanswer.a\n?? main.c\n?? main.o\n";
    assert_eq!(world.git_status(), made);
}

#[test]
fn a_program_that_was_just_written_is_never_busy() {
    let world = World::new();
    let again = "for n in $(seq 150); do cp \"$(command -v env)\" env; ./env true; done";
    works(&world, again);
}

#[test]
fn cargo_builds_and_tests_a_small_crate() {
    let world = World::new();
    world.add_rust();
    world.write(
        "Cargo.toml",
        "[package]\nname = \"small\"\nedition = \"2021\"\n",
    );
    world.write(
        "build.rs",
        r#"fn main() {
            std::fs::write(std::env::var("OUT_DIR").unwrap() + "/word", "built").unwrap();
        }"#,
    );
    world.write(
        "src/main.rs",
        r#"fn main() { println!(include_str!(concat!(env!("OUT_DIR"), "/word"))); }"#,
    );
    works(&world, "cargo check -q");
    world.mkdir(world.home.join(".cargo"));
    let build = "cargo build -q; target/debug/small; touch src/main.rs; cargo test -q >&2";
    works(&world, build).prints("built\n");
    world
        .sh("target/debug/small; rm -r target")
        .prints("built\n");
    let made = "?? Cargo.lock\n?? Cargo.toml\n?? build.rs\n?? src/main.rs\n";
    assert_eq!(world.git_status(), made);
}

#[test]
fn npm_installs_a_local_package_and_runs_its_script() {
    let world = World::new();
    world.write(
        "../outside/greet/package.json",
        r#"{ "name": "greet", "version": "1.0.0", "bin": { "greet": "cli.js" } }"#,
    );
    let cli = "#!/usr/bin/env node\nconsole.log('hello');\n";
    world.write("../outside/greet/cli.js", cli);
    world.write("package.json", r#"{ "scripts": { "start": "greet" } }"#);
    let install = "export npm_config_offline=true npm_config_update_notifier=false
        npm pack --silent --pack-destination /tmp ../outside/greet >&2
        npm install --no-audit /tmp/greet-1.0.0.tgz >&2; npm start --silent";
    works(&world, install).prints("hello\n");
    world
        .sh("node_modules/.bin/greet; rm -r node_modules")
        .prints("hello\n");
    assert_eq!(
        world.git_status(),
        "?? package-lock.json\n?? package.json\n"
    );
    assert!(!world.exists(world.home.join(".npm")));
}

#[test]
fn tar_and_cp_keep_modes_links_fifos_and_times() {
    let world = World::new();
    world.sh("mkdir -p ../outside/tree; cd ../outside/tree
        mkdir closed sticky; echo a > closed/file; echo b > tool; echo c > secret; mkfifo pipe
        ln tool hard; ln -s tool soft; ln -s /nowhere dangling; ln -s ../tool closed/up
        truncate -s 1M sparse
        chmod 2751 tool; chmod 400 secret; chmod 1777 sticky; chmod 620 pipe; chmod 555 closed
        find . -exec touch -hd '2001-02-03 04:05:06.789' {} +
        cd ..; tar --format=posix -Scf tree.tar tree");
    works(&world, "tar -xpf ../outside/tree.tar; cp -a tree copy");
    let listing = |dir: &str| {
        let find = "find . -printf '%p %y %m %n %T@ %l\\n' | sort; cat tool secret closed/file";
        world.sh(format!("cd {dir}; {find}; wc -c sparse")).stdout
    };
    assert_eq!(listing("tree"), listing("../outside/tree"));
    assert_eq!(listing("copy"), listing("../outside/tree"));
    works(&world, "chmod -R u+w tree copy; rm -r tree copy");
    assert_eq!(world.git_status(), "");
}

#[test]
fn sqlite_keeps_every_row_from_two_writers_in_both_journal_modes() {
    for mode in ["delete", "wal"] {
        let world = World::new();
        let script = format!(
            "sql() {{ sqlite3 -cmd '.timeout 60000' data.db \"$1\"; }}
            sql 'pragma journal_mode={mode}; create table t(n)'
            fill() {{ for n in $(seq 10); do sql \"insert into t values($n)\"; done; }}
            fill & fill; wait $!; sql vacuum"
        );
        works(&world, &script).prints(&format!("{mode}\n"));
        let check = world.sh("sqlite3 data.db 'pragma integrity_check; select sum(n) from t'");
        check.prints("ok\n110\n");
        assert_eq!(world.git_status(), "?? data.db\n");
    }
}

#[test]
fn a_lock_taken_inside_holds_outside_until_it_is_released() {
    let world = World::new();
    let mut holder = world
        .confined("exec 9> lock; flock 9; echo held; read x; exec 9>&-; echo freed; cat")
        .spawn();
    holder.wait_for("held");
    world.unconfined("flock -n lock true").run().exits(1);
    holder.send("\n");
    holder.wait_for("freed");
    world.sh("flock -n lock true");
}

#[test]
fn python_uses_shared_memory_temporary_files_and_a_virtual_environment() {
    let world = World::new();
    world.write(
        "job.py",
        "import multiprocessing, shutil, tempfile
if __name__ == '__main__':
    with multiprocessing.Pool(2) as pool, tempfile.NamedTemporaryFile('w') as file:
        print(sum(pool.map(abs, range(-4, 0))), file=file, flush=True)
        shutil.copy2(file.name, 'result')
",
    );
    works(
        &world,
        "python3 -m venv --without-pip env; env/bin/python job.py",
    );
    assert_eq!(world.read("result"), "10\n");
}

#[test]
fn files_are_edited_in_place_and_moved_to_and_from_tmp() {
    let world = World::new();
    let script = "sed -i s/project/test/ README.md; mkdir d; cp README.md d
        mv d /tmp/d; install -m 640 /tmp/d/README.md /tmp/d/other; mv /tmp/d back; gzip back/other";
    works(&world, script);
    let check = world.sh("cat back/README.md; zcat back/other.gz; stat -c %a back/other.gz");
    check.prints("A test.\nA test.\n640\n");
}

#[test]
fn opening_a_fifo_waits_for_its_other_end_and_holds_up_nothing_else() {
    let world = World::new();
    let script = "for n in $(seq 12); do mkfifo p$n; echo $n > p$n & done
        mkdir meanwhile; for n in $(seq 12); do cat p$n; done | wc -l; wait
        cat p1 & sleep 0.1; echo late > p1; wait
        timeout 0.1 sh -c 'echo never > p2' || echo $?; echo after > p2 & cat p2";
    for level in ["walls", "logged", "exact"] {
        world.user_policy(&format!("cordon.reads = '{level}'"));
        works(&world, script).prints("12\nlate\n124\nafter\n");
        world.sh("rm -r p* meanwhile");
    }
}

#[test]
fn file_calls_survive_a_storm_of_signals() {
    let world = World::new();
    world.compile_c(
        "storm",
        r#"#include <fcntl.h>
        #include <signal.h>
        #include <stdio.h>
        #include <sys/stat.h>
        #include <sys/time.h>
        #include <unistd.h>
        static void tick(int number) {}
        int main(void) {
            sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, 0);
            setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, 0);
            for (int n = 0; n < 1000; n++)
                if (mkdir("d", 0700) || open("d/f", O_CREAT | O_EXCL | O_WRONLY, 0600) != 3 ||
                    close(3) || rename("d/f", "d/g") || unlink("d/g") || rmdir("d"))
                    return perror("storm"), 1;
        }"#,
    );
    world.sh("storm");
    works(&world, "storm");
}
