//! Cache folders are copy-on-write: a command sees the user's files, and its changes stay private.

use serde_json::json;

use crate::support::{Running, World};
use crate::{snapshot, under};

/// A world whose user has one tool's files in each kind of cache folder.
fn world_with_caches() -> World {
    let world = World::new();
    world.sh("for d in .cache .local/share .cargo; do mkdir -p ~/$d/tool; echo real > ~/$d/tool/file; done");
    world
}

#[track_caller]
fn prints(world: &World, script: &str, expected: &str) {
    let run = world.confined(format!("set -e; {script}")).run();
    run.ok().prints(expected).stderr_lacks("cordon:");
}

/// Runs `before`, waits for the end of its input, and runs `after`.
fn paused(world: &World, flags: &[&str], before: &str, after: &str) -> Running {
    let script = format!("set -e; {before}; echo paused; cat; {after}");
    let running = world.confined_with(flags, script).spawn();
    running.wait_for("paused");
    running
}

#[test]
fn a_command_sees_the_users_caches_and_its_changes_stay_in_its_workspace() {
    let world = world_with_caches();
    world.sh("git init -q ../other");
    let before = snapshot(&world, "~");
    for folder in ["~/.cache", "~/.local/share", "~/.cargo"] {
        let change = "cat file; echo own >> file; echo new > new; chmod 600 file";
        prints(&world, &format!("cd {folder}/tool; {change}"), "real\n");
        let read = format!("cat {folder}/tool/*");
        prints(&world, &read, "real\nown\nnew\n");
        let elsewhere = world.confined(&read).cwd("../other");
        elsewhere.run().ok().prints("real\n");
        prints(&world, &format!("rm -r {folder}/tool"), "");
        prints(&world, &format!("ls {folder}"), "");
    }
    assert_eq!(snapshot(&world, "~"), before);
    assert_eq!(world.git_status(), "");
    world.confined("touch ~/.local/other").run().fails();
}

#[test]
fn a_folder_that_the_user_lacks_can_be_made_and_leaves_no_trace() {
    let world = World::new();
    let folders = "~/.cache/a ~/.gradle/a ~/.local/share/a ~/go/pkg/a";
    prints(&world, "test ! -e ~/.gradle", "");
    let make = format!("for d in {folders}; do mkdir -p $d & done; wait");
    prints(
        &world,
        &format!("{make}; for d in {folders}; do echo x > $d/f; done"),
        "",
    );
    world.sh("ls -A ~").prints(".gitconfig\n");
    prints(&world, &format!("find {folders} -type f | wc -l"), "4\n");
    world.confined("mkdir ~/.unlisted").run().fails();
    world.confined("touch ~/go/file").run().fails();
    world.sh("ls -A ~").prints(".gitconfig\n");
}

#[test]
fn a_folder_that_appears_or_is_replaced_during_a_run_is_not_written() {
    let world = world_with_caches();
    let run = paused(&world, &[], ":", "echo own > ~/.m2/file; cat ~/.m2/file");
    world.sh("mkdir ~/.m2");
    run.wait().ok().stdout_has("own");
    assert!(!world.exists(world.home.join(".m2/file")));

    // This rule leaves the host's mount of the home writable.
    let flags = ["--allow-write", "~/missing"];
    let write = "touch ~/.cargo/file || touch ~/.npm/file";
    let run = paused(&world, &flags, "touch ~/.cargo/control", write);
    world.sh("rm -r ~/.cargo; mkdir ~/.cargo ~/.npm");
    run.wait().fails();
    world.sh("find ~/.cargo ~/.npm -type f").prints("");
}

#[test]
fn variables_keep_their_usual_values_and_a_moved_cache_is_followed() {
    let mut world = world_with_caches();
    let script = r#"echo "${XDG_CACHE_HOME-unset} ${CARGO_HOME-unset}""#;
    let run = world.confined_with(&["--policy", "cargo"], script).run();
    run.ok().prints("unset unset\n");

    world.sh("cp -r ~/.cache ../outside/moved; cp -r ~/.cache ../outside/linked; ln -s $PWD/../outside/linked ~/.m2");
    let moved = world.outside.join("moved");
    world.env.insert("XDG_CACHE_HOME".into(), moved.into());
    let before = snapshot(&world, "../outside");
    let append =
        "for d in $XDG_CACHE_HOME ~/.m2; do echo own >> $d/tool/file; cat $d/tool/file; done";
    prints(&world, append, "real\nown\nreal\nown\n");
    assert_eq!(snapshot(&world, "../outside"), before);
}

#[test]
fn settings_add_a_folder_or_take_one_out_but_an_untrusted_project_cannot() {
    let world = world_with_caches();
    let setting = "cordon.caches = ['~/.mine', '!~/.cargo']";
    world.project_policy(setting);
    world.confined("mkdir ~/.mine").run().fails();
    world.confined("touch ~/.cargo/file").run().ok();
    world.sh("rm .cordon.toml");
    world.user_policy(setting);
    prints(&world, "mkdir ~/.mine; touch ~/.mine/file", "");
    world.confined("touch ~/.cargo/file").run().fails();
    world.user_policy("cordon.caches = ['~/.*']");
    let refused = world.confined("true").run().exits(125);
    refused.stderr_has("policy.toml:1").stderr_has("one folder");
}

#[test]
fn rules_hold_inside_a_cache() {
    let world = world_with_caches();
    world.sh("mkdir ~/.cache/huggingface; echo SECRET | tee ~/.cache/huggingface/token ~/.cache/tool/a.key");
    world.user_settings(json!({"sandbox": {"filesystem": {
        "denyRead": ["~/.cache/**/*.key"], "denyWrite": ["~/.cargo/tool"],
    }}}));
    for level in crate::LEVELS {
        for attempt in [
            "cat huggingface/token",
            "cat tool/a.key",
            "ln huggingface/token ~/../project/link",
            "mv huggingface/token moved",
            "mv huggingface moved; cat moved/token",
            "touch ~/.cargo/tool/new",
        ] {
            let flags = ["--settings", &crate::reads(level)];
            let run = world.confined_with(&flags, format!("cd ~/.cache; {attempt}"));
            assert!(!run.run().fails().stdout.contains("SECRET"), "{attempt}");
        }
    }
    prints(&world, "touch ~/.cache/huggingface/model ~/.cargo/new", "");
}

#[test]
fn a_hidden_files_second_name_in_a_cache_stays_hidden() {
    let world = world_with_caches();
    world.sh("echo SECRET > ~/.netrc; ln ~/.netrc ~/.cache/second");
    let run = world.confined("cd ~/.cache; cat second || { mv second third; cat third; }");
    assert!(!run.run().fails().stdout.contains("SECRET"));
    prints(&world, "touch $XDG_CACHE_HOME/file", "");
}

#[test]
fn what_a_rule_makes_writable_in_a_cache_reaches_the_host() {
    let world = world_with_caches();
    world.sh("git init -q ~/.cache/project");
    let inside = world.confined("touch kept ../private");
    inside.cwd(world.home.join(".cache/project")).run().ok();
    for folder in ["tool", "missing"] {
        let (folder, flag) = (format!("~/.cache/{folder}"), "--allow-write");
        let script = format!("mkdir -p {folder} && touch {folder}/kept");
        world.confined_with(&[flag, &folder], script).run().ok();
    }
    let found = world.sh("cd ~/.cache; find . -name kept -o -name private | sort");
    found.prints("./missing/kept\n./project/kept\n./tool/kept\n");
}

#[test]
fn a_granted_socket_in_a_cache_is_the_hosts() {
    let world = world_with_caches();
    let path = world.home.join(".cache/tool/s");
    let _server = std::os::unix::net::UnixListener::bind(&path).unwrap();
    world.give_to_user(&path);
    let connect = "socat -u /dev/null UNIX-CONNECT:$HOME/.cache/tool/s";
    world.confined(connect).run().fails();
    world.user_settings(json!({"sandbox": {"network": {"allowUnixSockets": [path]}}}));
    prints(&world, connect, "");
}

#[test]
fn the_users_later_changes_win_over_private_copies() {
    let world = world_with_caches();
    world.sh(
        "cd ~/.cache/tool; echo old | tee index removed untouched a.db; mkdir gone; touch gone/a",
    );
    let change =
        "for f in index untouched both a.db a.db-wal gone/b; do echo own > $f; done; rm removed";
    prints(&world, &format!("cd ~/.cache/tool; {change}"), "");
    world.sh("cd ~/.cache/tool; echo new | tee index removed both a.db; rm -r gone file");
    let expected = "a.db:new\nboth:new\nindex:new\nremoved:new\nuntouched:own\n";
    prints(&world, "cd ~/.cache/tool; grep . *", expected);
}

#[test]
fn runs_at_the_same_time_see_earlier_work_and_all_of_it_is_kept() {
    let world = world_with_caches();
    let write =
        |name| format!("for d in ~/.cache/tool ~/.npm/new; do mkdir -p $d; touch $d/{name}; done");
    prints(&world, &write("earlier"), "");
    let first = paused(&world, &[], &write("first"), &write("first-late"));
    let second = format!("{}; rm ~/.npm/new/earlier; ls ~/.npm/new", write("second"));
    prints(&world, &second, "first\nsecond\n");
    let third = paused(&world, &[], "ls ~/.npm/new", &write("third"));
    first.wait().ok();
    third.wait().ok().prints("first\nsecond\npaused\n");
    world
        .sh("ls ../state/cordon/workspaces/*/cache-layers")
        .prints("0\n1\n");

    prints(
        &world,
        "echo $(ls ~/.npm/new)",
        "first first-late second third\n",
    );
    prints(
        &world,
        "echo $(ls ~/.cache/tool)",
        "earlier file first first-late second third\n",
    );
    world
        .sh("ls ../state/cordon/workspaces/*/cache-layers")
        .prints("0\n");
    world
        .sh("ls ~/.cache/tool; test ! -e ~/.npm")
        .prints("file\n");
}

#[test]
fn a_link_out_of_a_cache_is_real_and_no_change_passes_through_it() {
    let world = world_with_caches();
    let link = "echo own > ~/.cache/own; ln ~/.cache/own ~/.cache/tool/file .; stat -c %h own file";
    prints(&world, link, "2\n2\n");
    world.sh("test file -ef ~/.cache/tool/file");
    prints(
        &world,
        "echo more >> file; cat ~/.cache/tool/file",
        "real\n",
    );
    world.sh("cat ~/.cache/tool/file").prints("real\n");

    prints(
        &world,
        "ln ~/.cache/own ~/.cache/again; echo more >> ~/.cache/own",
        "",
    );
    let nameless = "exec 3< ~/.cache/again; rm ~/.cache/again; echo more >> /proc/self/fd/3";
    world.confined(nameless).run().fails();
    assert_eq!(world.read("own"), "own\n");
    world.confined("ln ~/.cache/own .envrc").run();
    assert!(!world.exists(".envrc"));
}

#[test]
fn a_link_into_a_cache_is_a_copy() {
    let world = world_with_caches();
    let script = "ln README.md ~/.cache/a; ln ~/.cache/a ~/.cargo/b; echo more | tee -a ~/.cache/a; cat ~/.cargo/b";
    prints(&world, script, "more\nA project.\n");
    assert_eq!(world.git_status(), "");
}

#[test]
fn a_repository_in_a_cache_works_inside_and_is_out_of_the_users_gits_reach() {
    let world = World::new();
    world.sh("git clone -q --bare --no-local . ~/.cache/real.git; git remote add origin ~/.cache/real.git; git commit -q --allow-empty -m More");
    let plant = r#"hook=~/.cache/real.git/hooks/pre-receive
        printf '#!/bin/sh\necho planted\n' > $hook; chmod +x $hook; git push -q origin main 2>&1"#;
    world.confined(plant).run().ok().stdout_has("planted");
    world.sh("git push origin main").stderr_lacks("planted");
    let clones = "git clone -q . ~/.cache/a; git clone -q ~/.cache/real.git ~/.cache/b; git clone -q ~/.cache/b c";
    prints(&world, clones, "");
    let hidden = "git remote add other $XDG_STATE_HOME/cordon/workspaces/x/cache-layers/0";
    world.confined(hidden).run().fails();
}

#[test]
fn a_mount_beneath_the_home_costs_only_the_cache_that_holds_it() {
    let world = World::with_private_network();
    world.sh("mkdir -p ~/.cache/disk ~/.cargo; echo real > ~/.cargo/file");
    let disk = world.home.join(".cache/disk");
    let mount = world.as_root(&format!("mount -t tmpfs disk {}", disk.display()));
    mount.run().ok();
    prints(
        &world,
        "echo own >> ~/.cargo/file; cat ~/.cargo/file",
        "real\nown\n",
    );
    let redirected = world.confined("touch $XDG_CACHE_HOME/file && echo $XDG_CACHE_HOME");
    redirected.run().ok().stdout_has("/cordon/workspaces/");
    let event = world.event("policy", world.home.join(".cache"));
    assert!(event["detail"].as_str().unwrap().contains("overlay"));
    let doctor = world.cordon(["doctor", "--json"]).run().ok();
    assert_eq!(doctor.json()["caches"], "redirected");
}

#[test]
fn other_backends_and_a_hidden_home_redirect_tools_by_variables() {
    let world = world_with_caches();
    let script = "mkdir -p $CARGO_HOME $XDG_CACHE_HOME/a && echo $CARGO_HOME && ! touch ~/.cargo/a";
    for (backend, policy) in [
        ("bwrap", "default"),
        ("landlock", "default"),
        ("walls", "default"),
        ("native", "strict"),
    ] {
        let run = under(
            &world,
            backend,
            &["--policy", policy, "--policy", "cargo"],
            script,
        );
        run.ok().stdout_has("/cache/cargo");
    }
    for (backend, caches) in [("native", "copy-on-write"), ("bwrap", "redirected")] {
        let doctor = world.cordon(["doctor", "--backend", backend]).run().ok();
        doctor.stdout_has(&format!("caches are {caches}"));
    }
}
