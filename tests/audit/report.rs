//! `cordon audit report`, in Chromium, in a network with nothing in it.

use cordon_audit::{Event, Kind};
use cordon_policy::Decision;
use cordon_text::printable;
use serde_json::{Value, json};

use crate::checkers::{HOSTILE_NAMES, checker, event, refuse_hostile_names, store_session};
use crate::support::World;

fn browse(world: &World, filters: &[&str]) -> Value {
    world.sh("cordon audit report -o report.html");
    let browser = checker(world, "browser.py").arg(world.path("report.html"));
    let seen = browser.args(filters).run().ok().json();
    assert_eq!(seen["errors"], json!([]));
    assert_eq!(seen["requests"].as_array().unwrap().len(), 1, "only itself");
    assert_eq!(seen["overflows"], false);
    seen
}

#[track_caller]
fn shows(seen: &Value, part: &str, text: &str) {
    let shown = seen[part].as_str().unwrap();
    assert!(shown.contains(text), "no {text:?} in {part}: {shown}");
}

fn refusal(path: &str, count: u64) -> Event {
    Event {
        path: Some(path.into()),
        count,
        ..event(Kind::FsWrite, Decision::Deny)
    }
}

#[test]
fn a_reviewer_sees_totals_rankings_scrubs_and_approvals_and_can_filter_in_light_and_dark() {
    let world = World::with_private_network();
    world.write("old.jsonl", include_str!("../fixtures/audit/v1.jsonl"));
    let approval = Event {
        domain: Some("asked.test".to_owned()),
        approver: Some("admin".to_owned()),
        ..event(Kind::Network, Decision::Allow)
    };
    store_session(&world, [refusal("/work/app/.env", 1200), approval]);
    world.sh("cp old.jsonl ../state/cordon/audit/20260102T030405000Z-0a1b2c3d.jsonl");
    let filters = [
        ".ENV,,",
        ".env cat,,",
        ",allow,",
        ",deny,network",
        "nothing,,",
    ];
    let seen = browse(&world, &filters);
    assert_eq!(seen["filtered"], json!([2, 1, 2, 1, 0]));
    let totals = "Sessions 2 Events 1,246 Refused 1,243 Scrubs 1 Approvals 1";
    shows(&seen, "totals", totals);
    shows(&seen, "paths", r"/work/app/.env 1,201 /srv/caf\xe9 41");
    shows(&seen, "hosts", "files.test:443 1");
    shows(&seen, "rules", "/srv /etc/cordon/policy.toml:2 41");
    shows(&seen, "scrubs", "/work/app/docs/HEAD moved to quarantine");
    shows(&seen, "approvals", "asked.test admin");
    let bars = seen["bars"].as_array().unwrap();
    assert!(bars[0].as_str().unwrap().ends_with("43 refused, 2 other"));
    assert_eq!(bars.len(), 2);
    let figure = |scheme: &str, name: &str| seen[scheme][name].as_f64().unwrap();
    assert!(figure("light", "ground") > 0.8 && figure("dark", "ground") < 0.1);
    assert!(figure("light", "contrast") >= 4.5 && figure("dark", "contrast") >= 4.5);
}

#[test]
fn markup_and_escape_sequences_stay_text_in_every_part_of_the_page() {
    let world = World::with_private_network();
    // Anybody can write a log, so no field of one is trusted.
    let markup = "</code></script></title>'\"><img id=planted src=x>";
    let mut forged = json!({ "v": 1, "seq": 1, "decision": "deny", "layer": "user", "count": 1 });
    let fields = "time session rule source domain process command operation detail approver user";
    for field in fields.split(' ') {
        forged[field] = markup.into();
    }
    forged["type"] = "scrub".into();
    let file = "cordon/audit/0'><img id=planted src=x>.jsonl";
    world.write(world.state.join(file), forged.to_string());
    refuse_hostile_names(&world);
    let seen = browse(&world, &[]);
    assert_eq!(seen["title"], "Cordon audit report");
    assert_eq!(seen["planted"], 0);
    assert!(!seen["tags"].as_array().unwrap().contains(&json!("img")));
    for name in HOSTILE_NAMES {
        shows(&seen, "paths", &printable(name));
        shows(&seen, "sessions", &printable(name));
    }
    shows(&seen, "scrubs", markup);
    shows(&seen, "totals", "Altered logs 1");
}

#[test]
fn a_large_log_gives_a_bounded_page_with_exact_totals_that_says_what_it_left_out() {
    let world = World::new();
    store_session(&world, (0..5000).map(|n| refusal(&format!("/{n}"), 3)));
    let page = world.sh("cordon audit report -o -").stdout;
    assert_eq!(page.matches("<tr data").count(), 2000);
    for text in [
        "Refused<dd>15,000",
        "3,000 more record(s)",
        "And 4,990 more",
    ] {
        assert!(page.contains(text), "{text}");
    }
}

#[test]
fn a_filter_hides_no_altered_log_and_the_page_admits_the_filter() {
    let world = World::new();
    store_session(&world, [refusal("/a", 1)]);
    world.sh("rm ../state/cordon/audit/*");
    store_session(&world, [refusal("/b", 1)]);
    world
        .sh("cordon audit report -o - --type network")
        .stdout_has("Sessions<dd>1<")
        .stdout_has("its log is gone")
        .stdout_has("Filters were applied");
}

#[test]
fn the_page_is_private_needs_no_log_and_never_replaces_one() {
    let world = World::new();
    world.sh("cordon audit report -o empty.html; grep -q 'No events' empty.html");
    world.sh("stat -c %a empty.html").prints("600\n");
    store_session(&world, [refusal("/a", 1)]);
    let report = world.unconfined("cordon audit report -o ../state/cordon/audit/*");
    report.run().exits(125).stderr_has("is a log");
    world.sh("cordon audit verify");
}
