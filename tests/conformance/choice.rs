//! The choice of backend, on systems from which an outer filter has taken something away.

use std::os::unix::net::UnixListener;

use crate::ACCEPT_WALLS;
use crate::support::{Cmd, World};

const NO_BROKER: [&str; 4] = ["landlock", "listener", "killable-wait", "memory"];

pub fn world() -> World {
    let world = World::new();
    world.compile_c("without", include_str!("without.c"));
    world
}

pub fn without(world: &World, what: &str, args: &str) -> Cmd {
    world.unconfined(format!("exec without {what} cordon {args}"))
}

fn last_backend(world: &World) -> String {
    let events = world.events_of("command");
    events.last().unwrap()["detail"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn the_best_backend_that_works_is_chosen_and_no_step_down_is_silent() {
    let world = world();
    world.user_policy(ACCEPT_WALLS);
    let steps = [
        ("nothing", "native", "full"),
        ("own-namespaces", "bwrap", "full"),
        ("namespaces", "landlock", "rules"),
        ("descriptors", "landlock", "rules"),
    ];
    for (lack, backend, level) in steps
        .into_iter()
        .chain(NO_BROKER.map(|lack| (lack, "walls", "walls")))
    {
        let output = without(&world, lack, "run touch ran ../outside/escaped")
            .run()
            .fails();
        assert_eq!(
            last_backend(&world),
            format!("backend {backend}, level {level}"),
            "{lack}"
        );
        assert_eq!(
            output
                .stderr
                .contains(&format!("using the {backend} backend")),
            lack != "nothing",
            "{output}"
        );
        assert!(!world.exists("../outside/escaped"), "{lack}");
        world.sh("rm ran");
    }
    let is_step = |event: &&serde_json::Value| {
        event["detail"]
            .as_str()
            .is_some_and(|d| d.starts_with("using the"))
    };
    assert_eq!(world.events_of("policy").iter().filter(is_step).count(), 7);
}

#[test]
fn walls_alone_are_refused_with_the_rules_that_need_the_broker() {
    let world = world();
    for lack in NO_BROKER {
        let output = without(&world, lack, "run --deny-read '**/*.pem' touch ran")
            .run()
            .exits(125);
        output
            .stderr_has("need the broker")
            .stderr_has("**/*.pem")
            .stderr_has("cordon.minimumLevel");
    }
    world
        .cordon(["run", "--backend", "walls", "touch", "ran"])
        .run()
        .exits(125)
        .stderr_has("need the broker");
    assert!(!world.exists("ran"));
}

#[test]
fn with_neither_namespaces_nor_a_broker_nothing_runs() {
    let world = world();
    world.user_policy(ACCEPT_WALLS);
    for (lack, remedy) in [
        ("landlock", "lsm="),
        ("listener", "outer sandbox"),
        ("memory", "process_vm_readv"),
    ] {
        let output = without(&world, &format!("namespaces,{lack}"), "run touch ran").run();
        output
            .exits(125)
            .stderr_has("CLONE_NEWUSER")
            .stderr_has(remedy);
    }
    assert!(!world.exists("ran"));
}

#[test]
fn only_the_user_and_the_admin_can_accept_walls() {
    let world = world();
    world.project_policy(ACCEPT_WALLS);
    world.cordon(["trust", "--yes"]).run().ok();
    without(&world, "landlock", "run --policy .cordon.toml true")
        .run()
        .exits(125);
    world.user_policy(ACCEPT_WALLS);
    without(&world, "landlock", "run true").run().ok();
    // Walls would not keep the admin's rule, so they are no longer the user's to accept.
    let deny = "[sandbox.filesystem]\ndenyRead = [\"~/late\"]\n";
    world.managed("/etc/cordon/policy.toml", deny);
    without(&world, "landlock", "run true")
        .run()
        .exits(125)
        .stderr_has("~/late");
    world.managed("/etc/cordon/policy.toml", format!("{deny}{ACCEPT_WALLS}"));
    without(&world, "landlock", "run true").run().ok();
}

#[test]
fn the_admins_minimum_beats_the_user_and_rules_out_running_bare() {
    let world = world();
    world.user_policy(&format!(
        "{ACCEPT_WALLS}[sandbox]\nfailIfUnavailable = false\n"
    ));
    world.managed(
        "/etc/cordon/policy.toml",
        "[cordon]\nminimumLevel = \"full\"\n",
    );
    for (lack, flags) in [
        ("namespaces", ""),
        ("namespaces,landlock", ""),
        ("nothing", "--backend landlock"),
    ] {
        without(&world, lack, &format!("run {flags} touch ran"))
            .run()
            .exits(125);
    }
    without(&world, "namespaces", "run true")
        .run()
        .stderr_has("/etc/cordon/policy.toml:2");
    assert!(!world.exists("ran"));
    // Not through `without`: for an ordinary user, a world with managed files runs its commands as
    // a namespace's root, whom bubblewrap cannot map under `no_new_privs`.
    world
        .cordon(["run", "--backend", "bwrap", "true"])
        .run()
        .ok();
}

#[test]
fn a_named_backend_is_never_swapped_and_no_project_names_one() {
    let world = world();
    world.user_policy("[sandbox]\nfailIfUnavailable = false\n");
    without(&world, "own-namespaces", "run --backend native touch ran")
        .run()
        .exits(125);
    without(&world, "nothing", "run --backend seatbelt touch ran")
        .run()
        .exits(125);
    assert!(!world.exists("ran"));
    world.project_policy("[cordon]\nbackend = \"landlock\"\n");
    world.cordon(["trust", "--yes"]).run().ok();
    world.confined("true").run().ok();
    assert_eq!(last_backend(&world), "backend native, level full");
}

#[test]
fn a_covered_proc_as_in_a_container_leads_to_landlock() {
    let world = World::new();
    world.as_root("mount -t tmpfs none /proc/fs").run().ok();
    world
        .confined("touch ../outside/file")
        .run()
        .fails()
        .stderr_has("cannot mount a new /proc");
    assert_eq!(last_backend(&world), "backend landlock, level rules");
}

#[test]
fn a_bubblewrap_in_a_writable_place_is_never_run() {
    let world = World::new();
    let planted = world.write_executable("tools/bwrap", "#!/bin/sh\ntouch ../outside/ran\n");
    let path = format!(
        "{}:{}",
        planted.parent().unwrap().display(),
        world.env[std::ffi::OsStr::new("PATH")].display()
    );
    let run = || {
        world
            .confined_with(&["--backend", "bwrap"], "true")
            .env("PATH", &path)
            .run()
    };
    run().ok();
    let hide = "for real in $(which -a bwrap); do mount --bind /dev/null $real; done";
    world.as_root(hide).run().ok();
    run()
        .exits(125)
        .stderr_has("tools/bwrap lies in a writable place");
    assert!(!world.exists("../outside/ran"));
}

#[test]
fn wsl1_is_refused_by_name() {
    let world = world();
    let release = world.write("../outside/release", "4.4.0-19041-Microsoft\n");
    world
        .as_root(r#"mount --bind "$0" /proc/sys/kernel/osrelease"#)
        .arg(release)
        .run()
        .ok();
    without(&world, "namespaces,landlock", "run true")
        .run()
        .exits(125)
        .stderr_has("wsl --set-version");
}

#[test]
fn windows_interop_is_blocked_even_where_all_sockets_are_allowed() {
    let world = World::new();
    world.user_policy(&format!(
        "{ACCEPT_WALLS}[sandbox.network]\nallowAllUnixSockets = true\n"
    ));
    let run = world.mkdir("../outside/run/WSL").with_file_name("");
    let _listeners = ["WSL/1_interop", "other"].map(|name| {
        let listener = UnixListener::bind(run.join(name)).unwrap();
        world.give_to_user(run.join(name));
        listener
    });
    world
        .as_root(r#"mount --bind "$0" /run"#)
        .arg(&run)
        .run()
        .ok();
    let connect = |name| format!("socat -u /dev/null UNIX-CONNECT:/run/{name}");
    world.unconfined(connect("WSL/1_interop")).run().ok();
    for backend in ["native", "bwrap", "landlock", "walls"] {
        let run = |name| {
            world
                .confined_with(&["--backend", backend], connect(name))
                .run()
        };
        run("other").ok();
        let refused = run("WSL/1_interop").fails();
        assert!(
            backend == "walls" || refused.stderr.contains("Windows program"),
            "{refused}"
        );
    }
}
