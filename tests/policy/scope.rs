//! `cordon.scope`: for whom a managed file counts, and what it cannot undo.

use std::path::Path;

use cordon_policy::{Decision, Layer, Policy};
use cordon_settings::document::Syntax;
use cordon_settings::{self as settings, Audience, Document, Places, Which};
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::sample::subsequence;

use crate::{MANAGED, World, decision, seeded};

const BASE: &str = "/etc/cordon/policy.toml";
const SCOPED: &str = "/etc/cordon/policy.d/scoped.toml";
const HIDES: &str = "sandbox.filesystem.denyRead = ['README.md']";
const GRANTS: &str = "sandbox.network.allowedDomains = ['a.test']";

fn scoped(world: &World, rules: &str, scope: &str) {
    world.managed(SCOPED, format!("{rules}\n[cordon.scope]\n{scope}\n"));
}

fn in_hours(hours: i64) -> String {
    format!(
        "expires = '{}'",
        Timestamp::now() + SignedDuration::from_hours(hours)
    )
}

#[test]
fn an_exception_passes_a_lock_until_it_expires_in_whatever_time_zone() {
    let world = World::new();
    world.managed(BASE, "sandbox.network.allowManagedDomainsOnly = true");
    for (hours, expected, warns) in [
        (400, "allow", false),
        (2, "allow", true),
        (-2, "deny", false),
    ] {
        scoped(&world, GRANTS, &in_hours(hours));
        for zone in ["UTC", "EAST-14", "WEST+12"] {
            let why = world.cordon(["policy", "why", "--json", "net", "a.test"]);
            let why = why.env("TZ", zone).run().ok();
            assert_eq!(why.json()["decision"], expected, "{hours} {zone}");
            assert_eq!(why.stderr.contains("this file expires at"), warns);
        }
    }
    let shown = world.cordon(["policy", "show"]).run().ok();
    shown.stdout_has("scoped.toml  (left out: expired)");
    scoped(&world, GRANTS, "expires = 2031-03-31");
    for (time, expected) in [
        ("2031-03-31T23:59:59Z", "allow"),
        ("2031-04-01T00:00:00Z", "deny"),
        ("2031-03-31", "allow"),
        ("2031-04-01", "deny"),
    ] {
        assert_eq!(decision(&world, &["net", "a.test", "--at", time]), expected);
    }
}

#[test]
fn a_scope_that_would_not_hold_stops_the_start() {
    let world = World::new();
    for (scope, cause) in [
        ("expires = 2031-03-31T12:00:00", "with its offset"),
        ("expires = '31.3.2031'", "neither a day"),
        ("department = ['a']", "a scope has users"),
        ("users = 'alice'", "must be a list"),
        ("# users = ['alice']", "cordon.scope is empty"),
        ("hosts = ['a, b']", "is no host name"),
        ("hosts = ['build-[0-9]']", "is no host name"),
        (
            "hosts = ['*']\n[cordon.signedPolicy]\nkeys = ['x']",
            "signedPolicy",
        ),
    ] {
        scoped(&world, GRANTS, scope);
        world.confined("true").run().exits(125).stderr_has(cause);
    }
    scoped(&world, GRANTS, &in_hours(400));
    world.confined("true").run().ok();
    for own in [
        r#"{"cordon": {"reportOnly": true}}"#,
        r#"{"cordon": {"scope": {"users": []}}}"#,
    ] {
        let run = world.confined_with(&["--settings", own], "true").run();
        run.exits(125).stderr_has("only a managed file");
        world.managed(MANAGED, own);
        world
            .confined("true")
            .run()
            .exits(125)
            .stderr_has("Claude Code reads");
        world.managed(MANAGED, "");
    }
}

#[test]
fn an_admin_asks_about_another_user_and_machine() {
    let world = World::new();
    let scope = "users = ['alice']\ngroups = ['interns']\nhosts = ['Build-*']";
    scoped(&world, HIDES, scope);
    for (user, group, host, expected) in [
        ("alice", "interns", "build-7.corp.test", "deny"),
        ("bob", "interns", "build-7", "allow"),
        ("alice", "seniors", "build-7", "allow"),
        ("alice", "interns", "laptop", "allow"),
    ] {
        let whom = ["--for-user", user, "--for-group", group, "--for-host", host];
        let question = [&["read", "README.md"][..], &whom].concat();
        assert_eq!(decision(&world, &question), expected, "{whom:?}");
    }
    let suite = "[for]\nuser = 'alice'\ngroups = ['interns']\nhost = 'build-1'\n\
                 [[case]]\nread = 'README.md'\nexpect = 'deny'";
    world.write("suite.toml", suite);
    let test = || world.cordon(["policy", "test", "suite.toml"]);
    test().run().ok();
    test().args(["--for-user", "bob"]).run().exits(1);
    world
        .cordon(["run", "--for-user", "bob", "-c", "true"])
        .run()
        .exits(125);
}

#[test]
fn no_slip_in_a_scope_drops_a_restriction_in_silence() {
    let world = World::new();
    let ask = |scope: &str, host: &str| {
        scoped(&world, HIDES, scope);
        let why = world.cordon(["policy", "why", "--json", "read", "README.md"]);
        why.args(["--for-user", "0", "--for-host", host]).run()
    };
    for key in ["users", "groups", "hosts"] {
        let run = ask(&format!("{key} = []"), "a");
        run.exits(125).stderr_has("the list is empty");
    }
    let run = ask("users = ['rooot']", "a");
    run.ok().stderr_has("has no user \"rooot\"");
    let run = ask("expires = 2020-01-01", "a");
    run.ok().stderr_has("restrictions no longer hold");
    let builders = "hosts = ['build-*.corp.test']";
    let run = ask(builders, "build-7");
    run.exits(125).stderr_has("has no domain");
    for (host, expected) in [("build-7.corp.test", "deny"), ("laptop", "allow")] {
        assert_eq!(ask(builders, host).ok().json()["decision"], expected);
    }
}

#[test]
fn a_grant_whose_scope_is_blank_reaches_nobody() {
    let world = World::new();
    scoped(&world, GRANTS, "users = []");
    let question = ["net", "a.test", "--for-user", "0"];
    assert_eq!(decision(&world, &question), "deny");
    for scope in ["null", r#"{"users": null, "expires": "2999-01-01"}"#] {
        let text = format!(r#"{{"cordon": {{"scope": {scope}}}}}"#);
        world.managed("/etc/cordon/policy.d/blank.json", text);
        let run = world.confined("true").run();
        run.exits(125).stderr_has("is empty");
    }
}

fn policy_of(files: &[&str]) -> Policy {
    let audience = Audience {
        user: Which::Named("1000".into()),
        ..Audience::default()
    };
    let places = Places {
        audience,
        ..Places::nowhere()
    };
    let document = |(number, text): (usize, &&str)| {
        let name = format!("{number}.toml");
        Document::from_text(
            Layer::Managed,
            &name,
            text.as_bytes(),
            Syntax::Toml,
            &places,
        )
        .unwrap()
    };
    let documents = files.iter().enumerate().map(document).collect();
    settings::build(documents, &places).unwrap().0
}

const DENIES: [&str; 5] = [
    "sandbox.filesystem.denyRead = ['/data/secret']",
    "sandbox.filesystem.denyWrite = ['/data/frozen']",
    "sandbox.network.deniedDomains = ['*.evil.test']",
    "cordon.dropEnv = ['CORP_*']",
    "permissions.deny = ['Read(//data/*.pem)']",
];
const LOOSENINGS: [&str; 11] = [
    "sandbox.filesystem.allowRead = ['/data/secret/a', '/data/k.pem']",
    "sandbox.filesystem.allowWrite = ['/data', '/data/frozen/a', '/data/secret/a']",
    "sandbox.filesystem.denyRead = ['!/data/secret', '!/data/secret/a']",
    "sandbox.filesystem.denyWrite = ['!/data/frozen']",
    "sandbox.filesystem.disabled = true",
    "sandbox.network.allowedDomains = ['a.evil.test']",
    "sandbox.failIfUnavailable = false",
    "cordon.passEnv = ['CORP_KEY']",
    "env.CORP_KEY = 'set'",
    "permissions.allow = ['Read(//data/secret/a)', 'Edit(//data/frozen/a)', 'WebFetch(domain:a.evil.test)']",
    "permissions.additionalDirectories = ['/data/secret/a']",
];

/// Whether what each of `DENIES` forbids is open.
fn openings(policy: &Policy) -> [bool; 5] {
    let host = "a.evil.test".parse().unwrap();
    let env = policy.env.apply(&[("CORP_KEY".into(), "x".into())].into());
    [
        policy.files.read(Path::new("/data/secret/a")).allowed,
        policy.files.write(Path::new("/data/frozen/a")).allowed,
        policy.network.decide(&host, Some(443)).decision != Decision::Deny,
        !env.is_empty(),
        policy.files.read(Path::new("/data/k.pem")).allowed,
    ]
}

#[test]
fn no_scoped_or_report_only_file_loosens_what_another_denies() {
    let marks = vec![
        "cordon.reportOnly = true",
        "cordon.scope.users = [1000]",
        "cordon.scope.expires = 2999-01-01",
    ];
    let all = format!("{}\n{}", marks[1], LOOSENINGS.join("\n"));
    assert_eq!(openings(&policy_of(&[&all])), [true; 5]);
    let cases = (
        subsequence((0..DENIES.len()).collect::<Vec<_>>(), 1..=DENIES.len()),
        subsequence(LOOSENINGS.to_vec(), 1..=LOOSENINGS.len()),
        subsequence(marks, 1..=3),
        any::<bool>(),
    );
    let result = seeded(100).run(&cases, |(denied, loosenings, marks, is_first)| {
        let base: Vec<_> = denied.iter().map(|&index| DENIES[index]).collect();
        let (base, other) = (base.join("\n"), [marks, loosenings].concat().join("\n"));
        let policy = policy_of(&if is_first {
            [&*other, &*base]
        } else {
            [&*base, &*other]
        });
        let open = openings(&policy);
        prop_assert!(denied.iter().all(|&index| !open[index]), "{open:?}");
        prop_assert!(policy.may_run_bare.is_none());
        if other.contains("reportOnly") {
            prop_assert_eq!(open, openings(&policy_of(&[&base])));
        }
        Ok(())
    });
    result.unwrap();
}

#[test]
fn a_scoped_file_reopens_its_own_denies() {
    let text = format!(
        "cordon.scope.users = [1000]\n{}\n{}",
        DENIES[0], LOOSENINGS[0]
    );
    let files = policy_of(&[&text]).files;
    assert!(files.read(Path::new("/data/secret/a")).allowed);
    assert!(!files.read(Path::new("/data/secret/b")).allowed);
}

/// Without root, a world with managed files is in a user namespace, where no id is believed.
mod as_root {
    use super::*;

    /// The user is `dev`, and the database has them in `interns`, which their process is not in.
    fn with_accounts() -> World {
        let world = World::new();
        let (uid, home) = (world.uid(), world.home.display());
        let accounts = format!("dev:x:{uid}:{uid}::{home}:/bin/sh\nboss:x:777:777::/:/bin/sh\n");
        world.managed("/etc/passwd", accounts);
        world.managed(
            "/etc/group",
            format!("dev:x:{uid}:\ninterns:x:900:dev\nseniors:x:901:boss\n"),
        );
        world
    }

    #[test]
    #[ignore = "needs root"]
    fn a_file_counts_where_all_that_it_names_match_whatever_the_variables_say() {
        let world = with_accounts();
        let host = world.sh("uname -n").stdout.trim().to_uppercase();
        for (scope, counts) in [
            ("users = ['boss', 'dev']".to_owned(), true),
            (format!("users = [{}]", world.uid()), true),
            ("users = ['boss']".to_owned(), false),
            ("groups = ['interns']".to_owned(), true),
            ("groups = ['seniors']".to_owned(), false),
            (format!("groups = [900]\nhosts = ['{host}']"), true),
            ("groups = [900]\nhosts = ['elsewhere']".to_owned(), false),
        ] {
            scoped(&world, HIDES, &scope);
            let run = world.confined("cat README.md").env("USER", "boss");
            let run = run
                .env("LOGNAME", "boss")
                .env("HOSTNAME", "elsewhere")
                .run();
            run.exits(i32::from(counts));
        }
        scoped(&world, HIDES, "groups = ['seniors']");
        assert_eq!(
            decision(&world, &["read", "README.md", "--for-user", "boss"]),
            "deny"
        );
        scoped(&world, HIDES, "groups = ['unheard-of']");
        world
            .confined("true")
            .run()
            .exits(125)
            .stderr_has("has no group");
    }

    #[test]
    #[ignore = "needs root"]
    fn in_a_user_namespace_nobody_gains_a_grant_or_sheds_a_restriction() {
        let world = with_accounts();
        let as_boss = "unshare --map-user=777 --map-group=901";
        let elsewhere = r#"unshare -ru sh -c 'hostname elsewhere && exec "$@"' sh"#;
        let host = format!("hosts = ['{}']", world.sh("uname -n").stdout.trim());
        for (disguise, theirs, own) in [
            (as_boss, "users = ['boss']", "users = ['dev']"),
            (as_boss, "groups = ['seniors']", "groups = ['interns']"),
            (elsewhere, "hosts = ['elsewhere']", &*host),
        ] {
            let ask = || {
                world
                    .unconfined(format!("{disguise} cordon policy why --json net a.test"))
                    .run()
            };
            scoped(&world, GRANTS, own);
            assert_eq!(decision(&world, &["net", "a.test"]), "allow");
            scoped(&world, GRANTS, theirs);
            assert_eq!(ask().ok().json()["decision"], "deny");
            scoped(&world, HIDES, own);
            ask().exits(125).stderr_has("this is a user namespace");
        }
    }
}
