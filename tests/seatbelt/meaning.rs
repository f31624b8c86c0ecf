//! The profile means what the policy does. A small evaluator stands in for the kernel: of the
//! statements that name an operation, the last that matches decides.

use std::collections::HashMap;
use std::path::Path;

use cordon_policy::{
    Backend, Effect, FileRule, FileRules, Filter, Layer, Leaning, Pattern, Policy, Rule,
};
use cordon_sandbox::seatbelt::{Particulars, Profile};
use cordon_sandbox::{Plan, Provisions, Role, Task};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use regex_automata::nfa::thompson::{self, pikevm::PikeVM};
use regex_automata::util::syntax;

/// Each rule is an effect and a pattern, which may start with `!`.
pub fn plan(rules: &[impl AsRef<str>]) -> Plan {
    let mut files = FileRules::default();
    for rule in rules {
        let (effect, text) = rule.as_ref().split_once(' ').unwrap();
        let effect = match effect {
            "allow-read" => Effect::AllowRead,
            "deny-read" => Effect::DenyRead,
            "allow-write" => Effect::AllowWrite,
            _ => Effect::DenyWrite,
        };
        let mut rule = Rule::built_in("test", text);
        rule.origin.layer = Layer::User;
        let pattern = Pattern::new(Path::new("/"), text.trim_start_matches('!'));
        files.add(FileRule {
            is_exception: text.starts_with('!'),
            list: effect as u32,
            ..FileRule::new(effect, pattern, rule)
        });
    }
    let policy = Policy {
        files,
        ..Policy::default()
    };
    let given = Provisions {
        task: Task {
            cwd: "/w".into(),
            ..Task::default()
        },
        store: "/state".into(),
        caches: None,
        stand_ins: Vec::new(),
        gateway: Default::default(),
        scratch: Some("/state/tmp".into()),
        in_cgroup: false,
        open_files: None,
    };
    Plan::new(&policy, Role::Run, Backend::Seatbelt, &given)
        .unwrap()
        .0
}

pub fn profile(plan: &Plan) -> Profile {
    let particulars = Particulars {
        tag: "cordon-TAG".to_owned(),
        proxy_port: 50000,
        terminal: Some("/dev/ttys001".into()),
    };
    Profile::new(plan, &particulars)
}

/// Reads bytes, as the kernel may.
#[derive(Default)]
struct Engine(HashMap<String, PikeVM>);

impl Engine {
    fn is_match(&mut self, regex: &str, path: &str) -> bool {
        let machine = self.0.entry(regex.to_owned()).or_insert_with(|| {
            let mut builder = PikeVM::builder();
            builder.syntax(syntax::Config::new().unicode(false).utf8(false));
            builder
                .thompson(thompson::Config::new().utf8(false))
                .build(regex)
                .unwrap()
        });
        machine.is_match(&mut machine.create_cache(), path)
    }

    fn holds(&mut self, filter: &Filter, path: &str) -> bool {
        match filter {
            Filter::Exactly(exact) => Path::new(path) == exact,
            Filter::Tree(top) => Path::new(path).starts_with(top),
            Filter::Regex(regex) => self.is_match(regex, path),
            Filter::Not(filter) => !self.holds(filter, path),
            Filter::All(filters) => filters.iter().all(|filter| self.holds(filter, path)),
            Filter::Any(filters) => filters.iter().any(|filter| self.holds(filter, path)),
        }
    }

    fn allows(&mut self, profile: &Profile, operation: &str, path: &str) -> bool {
        let names_it = |name: &str| {
            name.strip_suffix('*')
                .map_or(name == operation, |start| operation.starts_with(start))
        };
        let statements = profile.statements.iter().rev();
        let mut statements =
            statements.filter(|statement| statement.operations.split(' ').any(names_it));
        let deciding = statements.find(|statement| self.holds(&statement.filter, path));
        deciding.map_or(operation.starts_with("file-read"), |statement| {
            statement.allows
        })
    }
}

fn config(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(9),
        failure_persistence: None,
        ..Config::default()
    }
}

fn joined(part: impl Strategy<Value = String>, most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(part, 1..=most).prop_map(|parts| format!("/{}", parts.join("/")))
}

fn one_of(choices: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::sample::select(choices).prop_map(str::to_owned)
}

fn word(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(one_of(pieces), 1..=2).prop_map(|pieces| pieces.concat())
}

const GLOB_PIECES: &[&str] = &[
    "a", "S", "*", "*", "*", "?", "?", "**", "[a-s]", "[!a]", "[]^-]", "[!\\-]", "[Z-a]", "+", "(",
    "\\*", ".x", "$", "{", "|",
];
const NAME_PIECES: &[&str] = &[
    "a", "a", "A", "s", "S", "]", "^", "-", "\\", "+", "(", "*", ".x", "yx", "$", "{", "|", " ",
];

/// Whether the policy's own matcher finds `glob` at or above `path`, as a deny and as an allow.
fn matched(glob: &str, path: &str) -> [bool; 2] {
    let files = |effect| plan(&[format!("{effect} {glob}")]).view.files.clone();
    let path = Path::new(path);
    [
        !files("deny-read").read(path).allowed,
        files("allow-write").write(path).allowed,
    ]
}

fn expressions(glob: &str) -> [String; 2] {
    let mut pattern = Pattern::new(Path::new("/"), glob);
    pattern.drop_final_any_depth();
    [Leaning::Wide, Leaning::Narrow].map(|leaning| format!("{}(/|$)", pattern.regex(leaning)))
}

proptest! {
    #![proptest_config(config(250))]

    #[test]
    fn each_glob_and_its_regular_expression_match_the_same_paths(
        glob in joined(word(GLOB_PIECES), 2),
        paths in prop::collection::vec(joined(word(NAME_PIECES), 3), 30),
    ) {
        let mut engine = Engine::default();
        let expressions = expressions(&glob);
        let (deny, allow) = (plan(&[format!("deny-read {glob}")]), plan(&[format!("allow-write {glob}")]));
        for path in paths {
            let found = expressions.each_ref().map(|regex| engine.is_match(regex, &path));
            let at = Path::new(&path);
            let expected = [!deny.view.files.read(at).allowed, allow.view.files.write(at).allowed];
            prop_assert_eq!(found, expected, "{} as {:?} on {}", glob, expressions, path);
        }
    }

    #[test]
    fn a_profile_never_allows_what_its_policy_denies(
        rules in prop::collection::vec(
            (
                one_of(&["deny-read ", "deny-read ", "allow-read ", "deny-read !", "deny-write ", "deny-write !", "allow-write "]),
                joined(one_of(&["a", "a", "b", "*", "b*", "**"]), 3),
            ),
            1..=4,
        ),
        paths in prop::collection::vec(joined(one_of(&["a", "a", "b", "bc", "A"]), 5), 30),
    ) {
        let rules = rules.into_iter().map(|(effect, glob)| effect + &glob);
        let rules: Vec<_> = rules.chain(["allow-write /a".to_owned()]).collect();
        let (plan, mut engine) = (plan(&rules), Engine::default());
        let profile = profile(&plan);
        for path in paths {
            let at = Path::new(&path);
            prop_assert!(plan.view.read(at).allowed || !engine.allows(&profile, "file-read-data", &path), "read {}", path);
            prop_assert!(plan.view.write(at).allowed || !engine.allows(&profile, "file-write-data", &path), "write {}", path);
        }
    }
}

#[test]
fn a_deny_catches_other_spellings_and_an_allow_does_not_widen() {
    let mut engine = Engine::default();
    for (glob, path) in [
        ("/tasks.json", "/ta\u{17f}\u{212a}s.JSON"),
        ("/config", "/con\u{fb01}g"),
        ("/caf\u{e9}", "/CAFE\u{301}"),
        ("/cafe\u{301}", "/caf\u{e9}"),
        ("/?.key", "/\u{79d8}.key"),
        ("/[!a]", "/e\u{301}"),
    ] {
        let [deny, allow] = expressions(glob).map(|regex| engine.is_match(&regex, path));
        let [denied, allowed] = matched(glob, path);
        assert!(deny && denied && (allowed || !allow), "{glob} on {path}");
    }
}

#[test]
fn usual_rules_keep_their_holes_and_no_rename_undoes_them() {
    let profile = profile(&plan(&[
        "allow-write /w",
        "deny-write /w/**/.claude/skills",
        "deny-write !/w/**/vendor/**",
        "deny-read /state",
        "deny-read /w/**/.env*",
        "allow-read /w/**/.env.example",
        "deny-read /w/keys/**",
        "deny-read !/w/keys/public",
    ]));
    let mut engine = Engine::default();
    for (operation, path, allowed) in [
        ("file-write-create", "/w/src/main.rs", true),
        ("file-write-create", "/elsewhere", false),
        ("file-write-create", "/w/.claude/notes", true),
        ("file-write-create", "/w/.claude/skills/x", false),
        ("file-write-create", "/w/vendor/p/.claude/skills/x", true),
        ("file-write-create", "/w/.claude/skills/vendor/x", false),
        ("file-write-create", "/w/sub/.claude", false),
        ("file-write-create", "/w/vendor/p/.claude", true),
        ("file-write-unlink", "/w", false),
        ("file-read-data", "/w/a/.env.local", false),
        ("file-link", "/w/a/.env.local", false),
        ("file-read-data", "/w/a/.env.example", true),
        ("file-read-data", "/w/.env.d/.env.example", false),
        ("file-read-data", "/state/tmp/t/moved/.env", false),
        ("file-write-data", "/state/tmp/t/file", true),
        ("file-read-data", "/state/log", false),
        ("file-read-metadata", "/state", true),
        ("file-read-data", "/w/keys/private", false),
        ("file-read-data", "/w/keys/public/a", true),
    ] {
        assert_eq!(
            engine.allows(&profile, operation, path),
            allowed,
            "{operation} {path}"
        );
    }
}
