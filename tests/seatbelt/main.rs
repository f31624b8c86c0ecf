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
        json!({"allowUnixSockets": ["/srv/db.sock"], "allowMachLookup": ["com.example.*"]}),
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

#[test]
fn the_certificate_service_is_a_named_grant() {
    let has_it =
        |on| shown(json!({"sandbox": {"enableWeakerNetworkIsolation": on}})).contains("trustd");
    assert!(has_it(true) && !has_it(false));
}
