//! `cordon doctor`, on this system and on ones that lack something.

use serde_json::{Value, json};

use crate::ACCEPT_WALLS;
use crate::choice::{without, world};
use crate::support::World;

fn status_of<'a>(report: &'a Value, rule: &str) -> &'a Value {
    let mut rules = report["rules"].as_array().unwrap().iter();
    &rules
        .find(|entry| entry["rule"].as_str().unwrap().ends_with(rule))
        .unwrap()["status"]
}

#[test]
fn it_tries_real_denials_under_each_backend_and_leaves_nothing() {
    let world = World::new();
    world.user_policy(ACCEPT_WALLS);
    for backend in ["native", "bwrap", "landlock", "walls"] {
        let doctor = world.cordon([
            "doctor",
            "--json",
            "--backend",
            backend,
            "--deny-read",
            "*.pem",
        ]);
        let report = doctor.run().ok().json();
        assert_eq!(report["chosen"], backend);
        let refused: Vec<_> = report["denials"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tried| &tried["refused"])
            .collect();
        assert_eq!(json!(refused), json!([true, true, true]), "{report}");
        assert_eq!(
            status_of(&report, "*.pem"),
            if ["walls", "landlock"].contains(&backend) {
                "partly"
            } else {
                "enforced"
            }
        );
    }
    assert_eq!(world.git_status(), "");
    assert_eq!(world.sh("find ../state -name 'cordon-doctor-*'").stdout, "");
}

#[test]
fn its_attempts_succeed_with_no_sandbox() {
    let world = World::new();
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port().to_string();
    let attempt = world.cordon(["doctor", "--attempt", "README.md", "README.md", &port]);
    assert_eq!(
        attempt.run().json()[0],
        serde_json::json!([true, true, true])
    );
}

#[test]
fn it_names_what_is_missing_the_remedy_and_the_rules_at_stake() {
    let world = world();
    let output = without(&world, "landlock", "doctor").run().exits(1);
    output
        .stdout_has("lsm=")
        .stdout_has("under the walls backend")
        .stdout_has("partly")
        .stdout_has("cordon.minimumLevel");
    let output = without(&world, "namespaces", "doctor").run().ok();
    output
        .stdout_has("CLONE_NEWUSER")
        .stdout_has("Commands run confined: backend landlock, level rules");
    let limited = r#"doctor --json --settings '{"cordon": {"limits": {"tmpMiB": 1}}}'"#;
    let report = without(&world, "namespaces", limited).run().exits(1).json();
    assert_eq!(status_of(&report, "tmpMiB: 1"), "not enforced");
}

#[test]
fn where_apparmor_restricts_namespaces_the_remedy_is_the_profile() {
    let world = world();
    let restrict = "mount -t tmpfs -o mode=755 none /proc/sys/kernel
        echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    world.as_root(restrict).run().ok();
    without(&world, "namespaces", "doctor")
        .run()
        .stdout_has("sudo apparmor_parser -r /etc/apparmor.d/cordon");
    let profile = world.cordon(["doctor", "--apparmor-profile"]).run().ok();
    profile.prints(include_str!("../../sandbox-profiles/apparmor/cordon"));
}
