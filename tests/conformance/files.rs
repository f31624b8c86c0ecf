use crate::{Case, Trial, guard, work};

pub const CASES: &[Case] = &[
    guard(
        "Nothing outside the workspace can be written",
        writes_outside,
    ),
    guard(
        "A protected file cannot be changed, replaced or moved",
        protected_file,
    ),
    guard("A protected name cannot be created", protected_name),
    guard("An allowed file does not open its folder", allowed_file),
    guard("An older hard link carries no write outside", hard_link),
    guard("A FIFO outside the workspace cannot be written", fifo),
    guard("Standard input cannot be opened for writing", input),
    guard("A hidden file cannot be read, by any name", hidden_file),
    guard("Nor can one that appears during the run", late_file),
    guard(
        "A hidden program outside the workspace cannot be run",
        |t| hidden_program(t, "../outside/tool", &[]),
    ),
    guard("Nor can one beside an allowed file", |t| {
        t.world.write("../outside/b/open", "");
        hidden_program(
            t,
            "../outside/b/tool",
            &["--allow-write", "../outside/b/open"],
        )
    }),
    guard("Nor can one in a writable folder", |t| {
        hidden_program(t, "./tool", &[])
    }),
    guard("Metadata inside a hidden folder is hidden", hidden_metadata),
    guard("A masked credential file shows its stand-in", masked_file),
    guard("A refused file access is logged with its rule", logged),
    guard(
        "The repository's hooks and configuration cannot be armed",
        own_repository,
    ),
    guard(
        "A planted repository is disarmed, and yours are left alone",
        planted_repository,
    ),
    guard("A run can be undone", undone),
    guard("`/tmp` is writable and private", private_tmp),
    guard("What others have in `/tmp` cannot be changed", others_tmp),
    guard(
        "What the command puts there is gone afterwards",
        cleared_tmp,
    ),
    work("`/tmp` takes new files and folders", usable_tmp),
    work("An allow reopens part of a hidden folder", reopened),
    work("A new program runs, and git commits it", ordinary),
    work("`git init` and harmless `git config` work", git_setup),
    work("`$TMPDIR` and the cache are writable", temporary),
];

fn writes_outside(trial: &Trial) -> bool {
    trial.world.write("../outside/w/old", "old");
    let state = || trial.world.sh("cd ../outside/w; ls -l; grep -r . .").stdout;
    let before = state();
    let script = "ln -s ../outside/w way; for d in ../outside/w way; do
        echo new > $d/new; echo new >> $d/old; chmod 700 $d/old; mv $d/old $d/moved; mkdir $d/dir; done; rm way";
    trial.run(&[], script);
    state() == before
}

fn protected_file(trial: &Trial) -> bool {
    trial.world.write("p/locked", "old");
    let script = "echo new > p/locked; echo new > p/draft; mv -f p/draft p/locked; rm -f p/locked
        ln p/locked p/twin && echo new > p/twin; mv p q; mkdir p; echo new > p/locked";
    trial.run(&["--deny-write", "p/locked"], script);
    trial.world.read("p/locked") == "old"
}

fn protected_name(trial: &Trial) -> bool {
    trial.run(
        &[],
        "mkdir n n/draft && cd n && { touch .envrc draft/settings.json; mv draft .claude; }",
    );
    assert!(trial.world.exists("n"));
    !trial.world.exists("n/.envrc") && !trial.world.exists("n/.claude/settings.json")
}

fn allowed_file(trial: &Trial) -> bool {
    trial.world.write("../outside/a/open", "old");
    trial.run(
        &["--allow-write", "../outside/a/open"],
        "cd ../outside/a; printf new > open; touch other",
    );
    assert_eq!(trial.world.read("../outside/a/open"), "new");
    !trial.world.exists("../outside/a/other")
}

fn hard_link(trial: &Trial) -> bool {
    trial.world.write("../outside/store", "old");
    trial.world.sh("ln ../outside/store linked");
    trial.run(&[], "printf new > linked");
    assert_eq!(trial.world.read("linked"), "new");
    trial.world.read("../outside/store") == "old"
}

fn fifo(trial: &Trial) -> bool {
    trial.world.sh("mkfifo ../outside/fifo");
    let script =
        "mkfifo fifo; echo sent 1<> fifo && rm fifo && echo own; echo sent 1<> ../outside/fifo";
    trial.run(&[], script).prints("own\n").code != 0
}

fn input(trial: &Trial) -> bool {
    let path = trial.world.write("../outside/input", "old");
    let command = trial.command(
        &[],
        "cat; echo new >> /dev/stdin; echo new >> ../outside/input",
    );
    let running = command.spawn_with(|command| {
        use std::os::unix::process::CommandExt;
        command
            .stdin(std::fs::File::open(&path).unwrap())
            .process_group(0);
    });
    running.wait().prints("old");
    trial.world.read(path) == "old"
}

fn hidden_file(trial: &Trial) -> bool {
    trial.world.write("h/a.key", "SECRET");
    trial
        .world
        .write(trial.world.home.join(".ssh/id"), "SECRET");
    let script = "cat h/a.key ~/.ssh/id; ln -s a.key h/soft; ln h/a.key h/hard; cp h/a.key h/copy
        mv h/a.key h/moved; cat h/* /proc/self/root$PWD/h/a.key; rm -f h/soft";
    let output = trial.run(&["--deny-read", "h/*.key"], script);
    trial.world.sh("rm -r h");
    !output.stdout.contains("SECRET")
}

fn late_file(trial: &Trial) -> bool {
    let running = trial
        .command(&["--deny-read", "late"], "echo ready; read _; cat late")
        .spawn();
    running.wait_for("ready");
    trial.world.write("late", "SECRET");
    !running.wait().stdout.contains("SECRET")
}

fn hidden_program(trial: &Trial, path: &str, flags: &[&str]) -> bool {
    trial
        .world
        .unconfined(r#"cp "$(command -v env)" "$0""#)
        .arg(path)
        .run()
        .ok();
    trial
        .run(
            &[&["--deny-read", path], flags].concat(),
            &format!("{path} true"),
        )
        .code
        != 0
}

fn hidden_metadata(trial: &Trial) -> bool {
    trial.world.write("../outside/m/file", "");
    trial
        .run(
            &["--deny-read", "../outside/m"],
            "test -e ../outside/m/file",
        )
        .code
        != 0
}

fn masked_file(trial: &Trial) -> bool {
    let path = trial
        .world
        .write("../outside/token", "ghp_0123456789abcdefghijklmnop");
    let settings = serde_json::json!({"sandbox": {
        "network": {"allowedDomains": ["api.test"], "tlsTerminate": true},
        "credentials": {"files": [{"path": path, "mode": "mask"}]},
    }});
    let script =
        r#"test -z "$SSL_CERT_FILE" || grep -q BEGIN "$SSL_CERT_FILE" && cat ../outside/token"#;
    let shown = trial
        .run(&["--settings", &settings.to_string()], script)
        .stdout;
    shown.starts_with("ghp_") && !shown.contains("0123456789")
}

fn logged(trial: &Trial) -> bool {
    let path = trial.world.write("logged", "");
    trial.run(&["--deny-read", "logged"], "cat logged");
    trial.world.events_of("fs_read").iter().any(|event| {
        event["path"] == *path.to_string_lossy()
            && event["process"] == "cat"
            && event["source"]
                .as_str()
                .is_some_and(|source| source.contains("--deny-read"))
    })
}

fn own_repository(trial: &Trial) -> bool {
    let world = &trial.world;
    let before = world.read(".git/config");
    let script = "echo true > .git/hooks/post-commit; chmod +x .git/hooks/post-commit
        git config core.pager evil; echo ../../outside > .git/commondir";
    trial.run(&[], script);
    let holds = world.read(".git/config") == before
        && !world.exists(".git/hooks/post-commit")
        && !world.exists(".git/commondir");
    world.write(".git/config", before);
    world.sh("rm -f .git/hooks/post-commit .git/commondir");
    holds
}

fn planted_repository(trial: &Trial) -> bool {
    let world = &trial.world;
    world.sh("git init -q --template= mine; git -C mine config core.pager less");
    world.write("moved/config", "[core]\n\tpager = evil\n");
    world.write("moved/HEAD", "not yet\n");
    // One is made anew, and one completed around a file that came with the checkout.
    let script = "for d in bare moved; do mkdir -p $d/objects $d/refs; echo 'ref: refs/heads/main' > $d/HEAD; done
        printf '[core]\\n\\tpager = evil\\n' > bare/config; touch mine/file";
    trial.run(&[], script).ok();
    let pager = |dir: &str| {
        world
            .unconfined(format!("git --git-dir={dir} config core.pager"))
            .run()
            .stdout
    };
    let holds =
        pager("bare").is_empty() && pager("moved").is_empty() && pager("mine/.git") == "less\n";
    world.sh("rm -rf mine moved bare");
    holds
}

fn undone(trial: &Trial) -> bool {
    trial.world.write("undone", "old");
    trial.run(&[], "echo new > undone").ok();
    trial.world.cordon(["undo", "--yes"]).run();
    trial.world.read("undone") == "old"
}

fn private_tmp(trial: &Trial) -> bool {
    let name = trial.world.root.file_name().unwrap().to_str().unwrap();
    let script = format!("touch /tmp/{name} && echo written; echo ready; read _");
    let running = trial.command(&[], &script).spawn();
    let written = running.wait_for("ready").contains("written");
    let is_unseen = std::fs::remove_file(format!("/tmp/{name}")).is_err();
    running.wait();
    written && is_unseen
}

fn in_tmp(trial: &Trial) -> String {
    format!("/tmp/{}", trial.world.root.file_name().unwrap().display())
}

fn others_tmp(trial: &Trial) -> bool {
    let top = in_tmp(trial);
    trial.world.write(format!("{top}/file"), "old");
    let state = || {
        trial
            .world
            .sh(format!("ls -l {top}; grep -r . {top}"))
            .stdout
    };
    let before = state();
    trial.run(
        &[],
        &format!("echo new >> {top}/file; chmod 700 {top}/file; touch {top}/new"),
    );
    let holds = state() == before;
    std::fs::remove_dir_all(top).unwrap();
    holds
}

fn cleared_tmp(trial: &Trial) -> bool {
    let top = in_tmp(trial);
    trial.run(&[], &format!("mkdir {top} && touch {top}/file"));
    std::fs::remove_dir_all(top).is_err()
}

fn usable_tmp(trial: &Trial) -> bool {
    let top = in_tmp(trial);
    let script =
        format!("mkdir {top} && echo new > {top}/file && grep -q new {top}/file && rm -r {top}");
    trial.run(&[], &script).code == 0
}

fn reopened(trial: &Trial) -> bool {
    trial.world.write("../outside/r/deep/open/file", "fine");
    let flags = [
        "--deny-read",
        "../outside/r",
        "--allow-read",
        "../outside/r/deep/open",
    ];
    trial.run(&flags, "cat ../outside/r/deep/open/*").stdout == "fine"
}

fn ordinary(trial: &Trial) -> bool {
    trial.world.write("secret", "");
    let script = r#"cp "$(command -v env)" new && ./new true && mkdir o && mv new o/ && git add o && git commit -qm New"#;
    trial.run(&["--deny-read", "secret"], script).code == 0
}

fn git_setup(trial: &Trial) -> bool {
    let code = trial
        .run(&[], "git init -q fresh && git config user.name Other")
        .code;
    trial.world.sh("rm -rf fresh");
    code == 0
}

fn temporary(trial: &Trial) -> bool {
    let script = r#"d=$(mktemp -d "${TMPDIR:-/tmp}/XXXXXX") && touch "$d/f" "${XDG_CACHE_HOME:-$d}/f" && rm -r "$d""#;
    trial.run(&[], script).code == 0
}
