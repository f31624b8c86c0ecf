//! `cordon policy sign` and `pull`, with keys and signatures from the real `ssh-keygen`.

use std::fs;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::Output;
use crate::{World, decision, why};

#[path = "../presets/registry.rs"]
mod registry;

const PINS: &str = "/etc/cordon/policy.d/pins.json";

fn new_key(world: &World, name: &str, kind: &str) -> String {
    // OpenSSH works for no user without an account.
    let (uid, home) = (world.uid(), world.home.display());
    let accounts = format!("root:x:0:0::{home}:/bin/sh\ntest:x:{uid}:{uid}::{home}:/bin/sh\n");
    world.managed("/etc/passwd", accounts);
    world.sh(format!("ssh-keygen -q -N '' -t {kind} -f {name}"));
    world.read(format!("{name}.pub")).trim().to_owned()
}

/// Gives the path of the installed policy, for the test to look at.
fn pin(world: &World, pins: Value) -> PathBuf {
    let file = world.managed(PINS, json!({"cordon": {"signedPolicy": pins}}));
    file.ancestors().nth(2).unwrap().join("signed-policy")
}

/// A world that trusts the key in the file `key`.
fn pinned() -> (World, PathBuf) {
    let world = World::new();
    let installed = pin(&world, json!({"keys": [new_key(&world, "key", "ed25519")]}));
    (world, installed)
}

fn hiding(path: &str) -> String {
    format!("[sandbox.filesystem]\ndenyRead = ['{path}']\n")
}

fn sign(world: &World, policy: &str, args: &str, output: &str) {
    world.write("policy.toml", policy);
    world.sh(format!("cordon policy sign policy.toml {args} -o {output}"));
}

/// Signs without Cordon, as docs/admin.md has it.
fn sign_by_hand(world: &World, policy: &str, age_in_days: i64, namespace: &str, output: &str) {
    let signed = Timestamp::now() - SignedDuration::from_hours(24 * age_in_days);
    let header = format!(
        "# cordon-signed-policy: 1\n# name: default\n# version: 9\n# signed: {signed}\n# syntax: toml\n"
    );
    world.write("message", header + policy);
    world.sh(format!(
        "ssh-keygen -q -Y sign -n {namespace} -f key < message | cat message - > {output}"
    ));
}

fn pull(world: &World, source: &str) -> Output {
    world
        .as_root(&format!(
            "cd project; umask 077; cordon policy pull {source}"
        ))
        .run()
}

#[test]
fn a_pulled_policy_is_a_managed_layer_and_nothing_starts_without_it() {
    let (world, _) = pinned();
    let run = world.confined("true").run().exits(125);
    run.stderr_has("a signed policy is required, but none is installed");
    sign(&world, &hiding("README.md"), "--key key", "signed");
    pull(&world, "signed")
        .ok()
        .stderr_has("installed \"default\", version 1");
    assert_eq!(
        pull(&world, "--json signed").ok().json()["installed"],
        false
    );

    let run = world.confined_with(&["--allow-read", "README.md"], "cat README.md");
    run.run().fails().prints("");
    let reply = why(&world, &["read", "README.md"]);
    assert_eq!(reply["layer"], "managed");
    assert_eq!(reply["source"], "/etc/cordon/signed-policy:7");
    assert!(
        world
            .read("signed")
            .lines()
            .nth(6)
            .unwrap()
            .contains("README.md")
    );
}

#[test]
fn each_kind_of_key_signs_and_openssh_verifies_the_result() {
    let world = World::new();
    for (number, kind) in ["ed25519", "ecdsa -b 256", "ecdsa -b 384", "rsa -b 2048"]
        .iter()
        .enumerate()
    {
        let key = new_key(&world, &format!("key{number}"), kind);
        pin(&world, json!({"keys": [key]}));
        world.write(
            "policy.json",
            "\u{feff}{\"permissions\":\r\n{\"deny\": [\"Read(//a)\"]}}",
        );
        world.sh(format!(
            "cordon policy sign policy.json --key key{number} > signed"
        ));
        pull(&world, "signed").ok();
        assert_eq!(decision(&world, &["read", "/a"]), "deny");
        world.write("signers", format!("admin {key}\n"));
        world.sh("sed -n '/^-----BEGIN SSH/,$p' signed > signature
            sed '/^-----BEGIN SSH/,$d' signed | ssh-keygen -Y verify -f signers -I admin -n cordon-policy -s signature
            sed 's,//a,//b,' signed > edited");
        pull(&world, "edited")
            .exits(125)
            .stderr_has("changed after it was signed");
    }
    new_key(&world, "odd", "ecdsa -b 521");
    let odd = world
        .cordon(["policy", "sign", "policy.json", "--key", "odd"])
        .run();
    odd.exits(125).prints("").stderr_has("is not supported");
}

#[test]
fn a_failed_pull_keeps_the_last_good_policy() {
    let (world, installed) = pinned();
    new_key(&world, "stranger", "ed25519");
    let lax = hiding("/other");
    sign(&world, &lax, "--key key --version 2", "earlier");
    sign(&world, &hiding("/a"), "--key key --version 2", "good");
    sign(&world, &lax, "--key key --version 1", "older");
    sign(&world, &lax, "--key stranger --version 3", "foreign");
    sign(
        &world,
        &lax,
        "--key key --version 3 --name contractors",
        "misnamed",
    );
    world
        .sh("sed 's/version: 1/version: 3/' older > renumbered; head -c -40 good > cut; : > empty");
    sign_by_hand(&world, &lax, 31, "cordon-policy", "stale");
    sign_by_hand(&world, &lax, -2, "cordon-policy", "future");
    sign_by_hand(&world, &lax, 0, "git", "commit");
    sign_by_hand(
        &world,
        "sandbox.filesystem.denyread = ['a']\n",
        0,
        "cordon-policy",
        "broken",
    );
    sign_by_hand(
        &world,
        "cordon.signedPolicy.maxAgeDays = 999\n",
        0,
        "cordon-policy",
        "repinning",
    );
    pull(&world, "good").ok();

    for (source, message) in [
        ("older", "not newer than the installed version 2"),
        ("earlier", "not newer than the installed version 2"),
        ("foreign", "which cordon.signedPolicy.keys does not list"),
        ("misnamed", "signed as \"contractors\""),
        ("renumbered", "changed after it was signed"),
        ("cut", "signature is missing, cut off or damaged"),
        ("empty", "no signed policy"),
        ("policy.toml", "no signed policy"),
        ("stale", "more than 30 days ago"),
        ("future", "in the future"),
        ("commit", "not in the namespace cordon-policy"),
        ("broken", "broken:6:20: unknown key \"denyread\""),
        (
            "repinning",
            "only the machine's own managed files can set it",
        ),
        ("absent", "cannot get absent"),
        ("/dev/zero", "not a regular file"),
        ("http://policy.test/a", "give an https:// URL"),
    ] {
        pull(&world, source)
            .exits(125)
            .stderr_has(message)
            .stderr_has("nothing was changed");
        assert_eq!(world.read(&installed), world.read("good"), "{source}");
    }
    assert_eq!(decision(&world, &["read", "/a"]), "deny");

    sign(&world, &lax, "--key key --version 2", "renewed");
    world.write("renewed", world.read("renewed").replace('\n', "\r\n"));
    pull(&world, "renewed").ok();
    assert_eq!(decision(&world, &["read", "/a"]), "allow");
}

#[test]
fn a_policy_that_has_expired_or_lost_its_key_stops_the_start_but_not_its_replacement() {
    let (world, installed) = pinned();
    let start = || world.confined("true").run();
    sign_by_hand(&world, "", 10, "cordon-policy", "aging");
    pull(&world, "aging").ok();
    start().ok();
    pin(
        &world,
        json!({"keys": [world.read("key.pub")], "maxAgeDays": 7}),
    );
    start()
        .exits(125)
        .stderr_has("more than 7 days ago")
        .stderr_has("cordon policy pull");
    sign(&world, "", "--key key --version 8", "older");
    pull(&world, "older").exits(125);
    sign(&world, "", "--key key --version 9", "fresh");
    pull(&world, "fresh").ok();
    start().ok();

    fs::write(
        &installed,
        world.read("fresh").replace("version: 9", "version: 99"),
    )
    .unwrap();
    start().exits(125).stderr_has("changed after it was signed");
    pull(&world, "fresh").ok();

    pin(
        &world,
        json!({"keys": [new_key(&world, "next", "ed25519")]}),
    );
    start().exits(125).stderr_has("does not list");
    sign(&world, "", "--key next", "rekeyed");
    pull(&world, "rekeyed").ok();
    start().ok();
}

#[test]
fn a_policy_is_pulled_over_https_from_a_server_that_proves_its_name() {
    let mut world = registry::world_with_registry(&["policy.test"]);
    let key = new_key(&world, "key", "ed25519");
    pin(
        &world,
        json!({"keys": [key], "url": "https://policy.test/signed?token=hunter2"}),
    );
    world.mkdir("../outside/policy.test");
    pull(&world, "")
        .exits(125)
        .stderr_has("404")
        .stderr_lacks("hunter2");
    sign(
        &world,
        &hiding("/a"),
        "--key key",
        "../outside/policy.test/signed",
    );
    pull(&world, "").ok();
    assert_eq!(decision(&world, &["read", "/a"]), "deny");

    world.write("../outside/policy.test/signed", vec![b'#'; 5 << 20]);
    pull(&world, "").exits(125).stderr_has("bytes long");
    world.env.remove(std::ffi::OsStr::new("SSL_CERT_FILE"));
    pull(&world, "").exits(125).stderr_has("certificate");
    assert_eq!(decision(&world, &["read", "/a"]), "deny");
    assert!(!world.exists("../state/cordon/audit"));
}

#[test]
fn only_the_managed_layer_pins_a_key() {
    let world = World::new();
    let key = new_key(&world, "key", "ed25519");
    world.user_settings(json!({"cordon": {"signedPolicy": {"keys": [key]}}}));
    sign(&world, "", "--key key", "signed");
    pull(&world, "signed")
        .exits(125)
        .stderr_has("no key is pinned");
    for (pins, message) in [
        (
            json!({"keys": ["SHA256:abc"]}),
            "write the line of a .pub file",
        ),
        (json!({"url": "/a"}), "lists no key"),
    ] {
        pin(&world, pins);
        world.confined("true").run().exits(125).stderr_has(message);
    }
}

#[test]
fn a_broken_policy_is_not_signed_and_no_source_is_overwritten() {
    let world = World::new();
    new_key(&world, "key", "ed25519");
    let sign = |args: &[&str]| {
        world
            .cordon(["policy", "sign", "policy.toml"])
            .args(args)
            .run()
    };
    world.write("policy.toml", "permissions.deny = 'Bash'");
    sign(&["--key", "key"])
        .exits(125)
        .prints("")
        .stderr_has("policy.toml:1:20");
    world.write("policy.toml", hiding("/a"));
    sign(&["--key", "absent"])
        .exits(125)
        .prints("")
        .stderr_has("could not sign");
    sign(&["--key", "key", "--name", "a\n# version: 9"])
        .exits(125)
        .prints("");
    sign(&["--key", "key", "-o", "./policy.toml"]).exits(125);
    assert_eq!(world.read("policy.toml"), hiding("/a"));
}

#[test]
fn the_first_format_stays_readable() {
    let world = World::new();
    let key = include_str!("../fixtures/signed-policy-v1.pub");
    pin(&world, json!({"keys": [key], "maxAgeDays": 36_500}));
    world.write("signed", include_str!("../fixtures/signed-policy-v1"));
    pull(&world, "signed").ok();
    assert_eq!(decision(&world, &["read", "/srv/secret"]), "deny");
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root, to be another user than the managed files' owner"]
    fn only_root_installs_a_policy() {
        let (world, installed) = pinned();
        sign(&world, &hiding("README.md"), "--key key", "signed");
        let as_user = world.cordon(["policy", "pull", "signed"]).run();
        as_user.exits(125).stderr_has("only root can install");
        assert!(!installed.exists());
        pull(&world, "signed").ok();
    }
}

#[test]
fn a_policy_whose_scope_would_stop_every_start_is_not_installed() {
    let (world, installed) = pinned();
    let policy = format!("cordon.scope.groups = ['unheard-of']\n{}", hiding("/a"));
    sign(&world, &policy, "--key key", "signed");
    let run = pull(&world, "signed").exits(125);
    run.stderr_has("cannot tell whether this file applies");
    assert!(!installed.exists());
}

#[test]
fn a_policy_near_its_end_warns_and_one_past_it_stops_no_forwarding() {
    let (world, installed) = pinned();
    let policy = "cordon.audit.forward.syslog = 'tcp://127.0.0.1:5141'\n";
    let install = |policy: &str, age| {
        sign_by_hand(&world, policy, age, "cordon-policy", "signed");
        fs::write(&installed, world.read("signed")).unwrap();
    };
    install("", 10);
    world.confined("true").run().ok().stderr_lacks("expires");
    install("", 29);
    let run = world.confined("true").run().ok();
    run.stderr_has("the signed policy expires at");
    pull(&world, "signed").ok().stderr_has("expires at");
    install(policy, 31);
    let run = world.confined("true").run().exits(125);
    run.stderr_has("must sign it again");
    // Nothing waits to be sent, so no connection is made.
    let forward = world.cordon(["audit", "forward"]).run();
    forward.ok().stdout_has("0 record(s) sent");
}
