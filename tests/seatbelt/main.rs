//! All of the macOS backend that can be tested without a Mac: the profile, and the log's lines.

#[path = "../support/mod.rs"]
mod support;

mod meaning;
mod violations;

use std::path::Path;

use serde_json::json;
use support::World;

/// What `cordon policy show` prints after the base profile, with names that are the same each run.
fn shown(settings: serde_json::Value) -> String {
    let world = World::new();
    let show = ["policy", "show", "--backend", "seatbelt", "--settings"];
    let text = world
        .cordon(show)
        .arg(settings.to_string())
        .run()
        .ok()
        .stdout;
    let root = cordon_policy::Pattern::literal(&world.root);
    let store = text.split("/workspaces/").nth(1).unwrap()[..32].to_owned();
    [cordon_policy::Leaning::Wide, cordon_policy::Leaning::Narrow]
        .iter()
        .fold(text, |text, &leaning| {
            text.replace(&root.regex(leaning), "^ROOT")
        })
        .replace(world.root.to_str().unwrap(), "ROOT")
        .replace(&store, "STORE")
}

/// `CORDON_TEST_BLESS=1` writes the snapshot instead.
#[track_caller]
fn assert_snapshot(name: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/seatbelt/{name}.snap"));
    if std::env::var_os("CORDON_TEST_BLESS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    let old = std::fs::read_to_string(&path).unwrap();
    let diff = similar::TextDiff::from_lines(old.as_str(), text);
    assert!(old == text, "{}", diff.unified_diff());
}

#[test]
fn the_profile_of_a_small_policy_is_as_reviewed() {
    let rules = [
        "allow-write /w",
        "deny-write /w/**/.tool/config",
        "deny-write !/w/**/vendor/**",
        "deny-read /home/u/.ssh",
        "allow-read /home/u/.ssh/known_hosts",
        "deny-read /w/**/*.pem",
    ];
    assert_snapshot(
        "small",
        &meaning::profile(&meaning::plan(&rules)).to_string(),
    );
}

fn network_section(network: serde_json::Value) -> String {
    let text = shown(json!({"sandbox": {"network": network}, "cordon": {"publish": [3000]}}));
    let lines = text
        .lines()
        .skip_while(|line| !line.starts_with("; The gateway"));
    lines
        .take_while(|line| !line.is_empty())
        .flat_map(|line| [line, "\n"])
        .collect()
}

#[test]
fn no_network_option_opens_a_way_out_but_its_own() {
    let mut all = String::new();
    for network in [
        json!({"allowedDomains": ["example.com", "localhost:9000"]}),
        json!({"allowLocalBinding": true}),
        json!({"allowLocalPorts": [5432, 6379], "deniedDomains": ["localhost:6379"]}),
        json!({"allowMachLookup": ["com.example.*"], "allowUnixSockets": ["/srv/db.sock"]}),
    ] {
        let section = network_section(network.clone());
        for line in section
            .lines()
            .filter(|line| line.contains("network-outbound"))
        {
            assert!(!line.contains("(local ") && !line.contains('*'), "{line}");
        }
        all += &format!("{network}\n{section}\n");
    }
    assert_snapshot("network", &all);
}

#[test]
fn no_text_from_a_rule_or_a_path_is_part_of_the_profile() {
    let world = World::at("/var/tmp", "x\") (allow default) ;\n(allow network*)");
    let hostile = "a\"))(allow default)((\"\\";
    let settings = json!({"sandbox": {"filesystem": {"denyRead": [hostile]}, "network": {"allowMachLookup": [hostile]}}});
    let show = || {
        world.cordon([
            "policy",
            "show",
            "--backend",
            "seatbelt",
            "--settings",
            &settings.to_string(),
        ])
    };
    let shown = show().arg("--json").run().ok().json();
    let profile = shown["profile"].as_str().unwrap();
    assert!(
        shown["parameters"]
            .as_array()
            .unwrap()
            .contains(&json!(hostile))
    );
    assert!(
        !profile.contains("allow default") && !profile.contains("cordon-test"),
        "{profile}"
    );
    let code: String = profile
        .lines()
        .filter(|line| !line.starts_with(';'))
        .collect();
    assert_eq!(code.matches('(').count(), code.matches(')').count());
    assert!(!show().run().ok().stdout.contains("\n(allow network*)"));
}

/// The operations, filters and symbols that a profile uses.
fn names(profile: &str) -> std::collections::BTreeSet<&str> {
    let code = profile.lines().filter(|line| !line.starts_with(';'));
    let unquoted = code.flat_map(|line| line.split('"').step_by(2));
    let words = unquoted.flat_map(|part| part.split(['(', ')', ' ', '#']));
    words
        .filter(|word| word.starts_with(char::is_alphabetic))
        .collect()
}

#[test]
fn the_probe_loads_every_name_that_a_real_profile_has_and_each_is_known() {
    let network = json!({"allowUnixSockets": ["/s"], "allowMachLookup": ["a", "b*"], "allowLocalBinding": true});
    let real = shown(json!({"sandbox": {"network": network}}));
    let probe = cordon_sandbox::seatbelt::Profile::for_probe().text;
    assert_eq!(names(&real), names(&probe));
    // A name belongs here once a profile that is in use on macOS has been seen to have it.
    let known = "AF_UNIX allow default deny extension fcntl-command file-clone file-ioctl file-link
        file-map-executable file-read* file-read-data file-read-metadata file-write* file-write-create
        file-write-data file-write-unlink global-name global-name-prefix ioctl-command ipc-posix-name
        ipc-posix-sem ipc-posix-shm-read-data literal local mach-lookup message network-bind
        network-inbound network-outbound nvram* param process-exec process-fork process-info* pseudo-tty
        regex remote require-all require-any require-not same-sandbox signal socket-domain subpath
        sysctl-name sysctl-name-prefix sysctl-read system-fcntl system-socket target tcp version with";
    assert_eq!(names(&probe), known.split_whitespace().collect());
}

#[test]
fn the_certificate_service_is_a_named_grant() {
    let has_it =
        |on| shown(json!({"sandbox": {"enableWeakerNetworkIsolation": on}})).contains("trustd");
    assert!(has_it(true) && !has_it(false));
}
