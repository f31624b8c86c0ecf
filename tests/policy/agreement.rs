//! `cordon policy why` says of any path what the real sandbox then does.

use std::cell::RefCell;
use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};

use crate::{MANAGED, World, decision, seeded};

#[rustfmt::skip]
const FILES: &[&str] = &[
    "a", "a.key", "lib/a", "lib/B.KEY", "lib/in/a", "lib/in/a.key", "doc/lib/a", "doc/[a]",
    "../outside/a", "../outside/lib/a.key", "../home/.ssh/id", "../home/.ssh/known",
];
/// Links, and names that do not exist yet.
const LINKS: &[&str] = &["to-lib/a", "to-key", "to-outside/a"];
const NEW: &[&str] = &[
    "new",
    "lib/new.key",
    ".claude/settings.local.json",
    "../outside/new",
    "to-outside/lib/new",
];

#[rustfmt::skip]
const PATTERNS: &[&str] = &[
    "a", "lib", "lib/**", "lib/*", "lib/in", "LIB/in/a", "*.key", "**/*.key", "**/in", "lib/?.key",
    "doc/[a]", "{lib,doc}/a", "to-lib", "to-key", "../outside", "../outside/**/*.key",
    "../outside/lib", "../outside/new", "~/.ssh", "~/.ssh/known", "!lib/in", "!**/a.key",
];
#[rustfmt::skip]
const LISTS: &[&str] = &["allowRead", "denyRead", "allowWrite", "denyWrite", "deny Read", "deny Edit", "allow Edit"];

/// Tries each path, and prints `allow` or `deny`.
const PROBE: &str = r#"
while [ $# -gt 0 ]; do
    if [ $1 = read ]; then (: < "$2"); else (: >> "$2"); fi 2>/dev/null && echo allow || echo deny
    shift 2
done"#;

fn settings(rules: &[(&str, &str)]) -> Value {
    let mut lists: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (list, pattern) in rules {
        let pattern = if list.starts_with("allow") {
            pattern.trim_start_matches('!')
        } else {
            pattern
        };
        let (key, entry) = match list.split_once(' ') {
            Some((list, tool)) => (format!("permissions.{list}"), format!("{tool}({pattern})")),
            None => (format!("sandbox.filesystem.{list}"), pattern.to_owned()),
        };
        lists.entry(key).or_default().push(entry);
    }
    json!(lists)
}

#[test]
fn why_and_the_sandbox_agree_on_generated_rules_and_paths() {
    let world = World::new();
    FILES
        .iter()
        .for_each(|file| drop(world.write(file, "text")));
    world.sh("ln -s lib to-lib; ln -s lib/in/a.key to-key; ln -s ../outside to-outside");
    let reads = [FILES, LINKS]
        .concat()
        .into_iter()
        .map(|path| ["read", path]);
    let writes = [FILES, LINKS, NEW]
        .concat()
        .into_iter()
        .map(|path| ["write", path]);
    let questions = subsequence(reads.chain(writes).collect::<Vec<_>>(), 14);
    let rules = |most| vec((select(LISTS), select(PATTERNS)), 0..most);
    let cases = (
        rules(4),
        rules(7),
        rules(3),
        select(&["walls", "logged", "exact"][..]),
        questions,
    );

    let answers = RefCell::new(BTreeMap::new());
    let result = seeded(30).run(&cases, |(project, flag, managed, level, questions)| {
        for path in NEW {
            let _ = std::fs::remove_file(world.path(path));
        }
        world.project_settings(settings(&project));
        world.managed(MANAGED, settings(&managed));
        let mut flag = settings(&flag);
        flag["cordon.reads"] = level.into();
        let flags = ["--settings", &flag.to_string()];

        let ask = |question: &[&str; 2]| decision(&world, &[&flags[..], question].concat());
        let said: Vec<_> = questions.iter().map(ask).collect();
        let probe = world
            .cordon(["run"])
            .args(flags)
            .args(["sh", "-c", PROBE, "probe"]);
        let done = probe.args(questions.concat()).run().ok().stdout;
        prop_assert_eq!(done.lines().count(), questions.len());
        for ((question, said), done) in questions.iter().zip(said).zip(done.lines()) {
            prop_assert_eq!(&said, done, "{:?}", question);
            *answers.borrow_mut().entry((question[0], said)).or_insert(0) += 1;
        }
        Ok(())
    });
    result.unwrap();
    let answers = answers.into_inner();
    assert!(
        answers.len() == 4 && answers.values().all(|&count| count > 30),
        "{answers:?}"
    );
}

#[test]
fn why_knows_that_a_deny_also_names_the_way_through_a_link() {
    let world = World::new();
    world.write("../outside/a", "text");
    world.sh("ln -s ../outside link");
    for (level, expected, status) in [("walls", "allow", 0), ("logged", "deny", 1)] {
        world.user_settings(
            json!({"permissions": {"deny": ["Read(a)"]}, "cordon": {"reads": level}}),
        );
        assert_eq!(decision(&world, &["read", "link/a"]), expected);
        world.confined("cat link/a").run().exits(status);
        assert_eq!(decision(&world, &["read", "../outside/a"]), "allow");
        world.confined("cat ../outside/a").run().ok();
    }
}
