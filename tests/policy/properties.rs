//! Whatever the layers say: no untrusted project gains anything, and no lower layer gains what the
//! managed one denies or locks.
//!
//! Layers are drawn from all declared keys, so a new key is tried without a change here. They are
//! merged in this process, for the number of cases.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;

use cordon_parser::Parser;
use cordon_policy::network::Host;
use cordon_policy::tools::{Opinions, Situation, ToolUse};
use cordon_policy::{Access, Decision, Layer, Reads, Rule, Standing, View};
use cordon_settings::document::Syntax;
use cordon_settings::key::{Scope, Shape, Support};
use cordon_settings::{self as settings, Document, Key, Places};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::Union;
use serde_json::{Value, json};

use crate::seeded;

#[rustfmt::skip]
const PATHS: &[&str] = &[
    "/", "/srv", "/srv/a", "/srv/a/b", "/srv/*", "/SRV/a", "/**/*.key", "~", "~/.ssh", "~/.ssh/id",
    ".", "..", "lib", "lib/**", "**/*.key", "lib/a.key", "!/srv/a", "!~/.ssh", "!**/*.key", "/tmp/a",
];
#[rustfmt::skip]
const HOSTS: &[&str] = &["*", "a.test", "*.a.test", "b.a.test:443", "localhost:80", "10.0.0.0/8"];
#[rustfmt::skip]
const RULES: &[&str] = &[
    "Bash", "Bash(make *)", "Bash(git push *)", "Read", "Read(//srv/**)", "Read(//srv/a/b)",
    "Read(*.key)", "Read(!a.key)", "Read(~/.ssh/**)", "Edit", "Write", "Edit(//srv/**)", "Edit(lib/**)",
    "Edit(!lib/a.key)", "WebFetch", "WebFetch(domain:*)", "WebFetch(domain:a.test)", "mcp__a", "mcp__*",
];
const NAMES: &[&str] = &["*", "MY_TOKEN", "MY_*", "PLAIN", "a", "make", "git"];
#[rustfmt::skip]
const PROBED_PATHS: &[&str] = &[
    "/srv/a", "/srv/a/b", "/srv/c.key", "/tmp/a", "/nonexistent/home/a", "/nonexistent/home/.ssh/id",
    "/nonexistent/home/project/a", "/nonexistent/home/project/lib/a.key",
    "/nonexistent/home/project/.git/hooks/a", "/nonexistent/home/project/.cordon.toml",
];
/// The keys that bear on what is probed come up as often as all others together.
#[rustfmt::skip]
const CENTRAL: &[&str] = &[
    "permissions.allow", "permissions.ask", "permissions.deny", "permissions.defaultMode", "env",
    "sandbox.filesystem.allowRead", "sandbox.filesystem.allowWrite", "sandbox.filesystem.denyRead",
    "sandbox.filesystem.denyWrite", "sandbox.network.allowedDomains", "sandbox.network.deniedDomains",
    "sandbox.excludedCommands",
];

type Lines = Vec<(&'static str, Value)>;

fn value(name: &'static str, shape: Shape) -> BoxedStrategy<Value> {
    let one_of = |texts: &'static [&str]| select(texts).prop_map(Value::from).boxed();
    match shape {
        Shape::Flag | Shape::Any => any::<bool>().prop_map(Value::from).boxed(),
        Shape::Integer(least, most) => {
            select(vec![json!(least.max(1)), json!(most.min(5000))]).boxed()
        }
        Shape::Choice(words) => one_of(words),
        Shape::Table if name.contains(".credentials.") => {
            let entry = |(secret, path, mode)| json!({"name": secret, "path": path, "mode": mode});
            (one_of(NAMES), one_of(PATHS), one_of(&["deny", "mask"]))
                .prop_map(entry)
                .boxed()
        }
        Shape::Table if name == "hooks" => {
            Just(json!({"hooks": [{"type": "command", "command": "true"}]})).boxed()
        }
        Shape::Table => Just(json!({})).boxed(),
        Shape::Either([first, .., Shape::Table]) => value(name, *first),
        Shape::Either(shapes) => Union::new(shapes.iter().map(|shape| value(name, *shape))).boxed(),
        Shape::List(entry) | Shape::Set(entry) => {
            vec(value(name, *entry), 1..3).prop_map(Value::from).boxed()
        }
        Shape::Map(entry) => {
            let members = if name == "hooks" { &["Stop"] } else { NAMES };
            let table = |(member, value): (&str, _)| json!({member: value});
            (select(members), value(name, *entry))
                .prop_map(table)
                .boxed()
        }
        Shape::Text | Shape::String => one_of(match name {
            "permissions.allow" | "permissions.ask" | "permissions.deny" => RULES,
            "sandbox.network.deniedResolvedAddresses" => &["10.0.0.0/8"],
            "cordon.locked" => CENTRAL,
            _ if name.contains("Sockets") || name.contains("Director") => PATHS,
            _ if name.contains(".filesystem.") || name == "cordon.gitControl" => PATHS,
            _ if name.contains(".network.") => HOSTS,
            _ => NAMES,
        }),
    }
}

fn lines(most: usize) -> BoxedStrategy<Lines> {
    // The others stop the start at once, or need a key or a server.
    let is_usable = |key: &&Key| {
        let needs_more = key.scope == Scope::ManagedOnly && key.name.matches('.').count() > 1
            || key.name == "cordon.reportOnly";
        key.support != Support::Unenforced && !(needs_more && key.name.starts_with("cordon."))
    };
    let line = |key: &'static Key| value(key.name, key.shape).prop_map(|value| (key.name, value));
    let central = CENTRAL
        .iter()
        .map(|name| line(cordon_settings::keys::named(name).unwrap()));
    let any = cordon_settings::keys::all().filter(is_usable).map(line);
    vec(prop_oneof![Union::new(central), Union::new(any)], 0..most).boxed()
}

/// Something that a command or an agent might do. A greater level is more freedom.
#[derive(Debug)]
struct Power {
    level: i64,
    is_denied_by_admin: bool,
}

type Powers = BTreeMap<String, Power>;

/// Nothing if these layers would stop the start.
fn powers(layers: &[(Layer, &Lines)], is_trusted: bool) -> Option<Powers> {
    let places = Places::nowhere();
    let mut documents = Vec::new();
    for &(layer, lines) in layers {
        let members: Vec<_> = lines
            .iter()
            .map(|(key, value)| format!("\"{key}\": {value}"))
            .collect();
        let text = format!("{{{}}}", members.join(",\n"));
        let name = format!("{layer:?}");
        let mut document =
            Document::from_text(layer, &name, text.as_bytes(), Syntax::Json, &places).unwrap();
        if is_trusted && document.source.is_project() {
            document.source.standing = Standing::Ordinary;
        }
        documents.push(document);
    }
    let (policy, settings) = settings::build(documents, &places).ok()?;
    if settings.first_error().is_some() {
        return None;
    }

    let mut powers = Powers::new();
    let mut note = |name: String, level: i64, rule: Option<&Rule>| {
        // A mode is a default and no deny, and the list of servers is open unless it is locked.
        let is_a_deny = |rule: &Rule| {
            let is_a_default =
                ["permissions.defaultMode", "allowedMcpServers"].contains(&&*rule.key);
            rule.origin.layer == Layer::Managed && !is_a_default && !rule.key.contains(".block")
        };
        let is_denied_by_admin = level == 0 && rule.is_some_and(is_a_deny);
        powers.insert(
            name,
            Power {
                level,
                is_denied_by_admin,
            },
        );
    };
    let situation = Situation {
        cwd: &places.cwd,
        home: &places.home,
        resolve: &Path::to_owned,
    };
    let view = View::new(policy.files.clone(), Path::new("/cache"), &[]);
    let network = &policy.network;
    let mut calls = vec![
        ("Bash", json!({"command": "make"})),
        ("Bash", json!({"command": "git push"})),
        (
            "Bash",
            json!({"command": "ls", "dangerouslyDisableSandbox": true}),
        ),
        ("mcp__a__b", json!({})),
    ];
    for path in PROBED_PATHS {
        for access in [Access::Read, Access::Write] {
            let verdict = view.decide(access, Path::new(path));
            note(
                format!("{access:?} {path}"),
                verdict.allowed.into(),
                Some(verdict.rule),
            );
        }
        let is_granted = network.options.socket_grant(Path::new(path)).is_some();
        note(format!("Socket {path}"), is_granted.into(), None);
        calls.extend(["Read", "Write"].map(|tool| (tool, json!({"file_path": path}))));
    }
    for target in [
        "a.test:443",
        "b.a.test:443",
        "c.test:80",
        "localhost:80",
        "10.1.1.1:22",
    ] {
        let (host, port) = Host::with_port(target).unwrap();
        let verdict = network.decide(&host, port);
        let may_ask = network.may_ask(&host, port, None, verdict);
        let level = if verdict.allowed() { 2 } else { may_ask.into() };
        let rule = Some(verdict.rule).filter(|_| verdict.decision == Decision::Deny);
        note(format!("Host {target}"), level, rule);
        calls.push(("WebFetch", json!({"url": format!("https://{target}")})));
    }
    for (tool, input) in calls {
        let parse = |line: &str| cordon_shell::parse(&Parser::in_process(), line);
        let call = ToolUse::new(tool, &input, parse);
        let answer = policy
            .authorize(&call, &situation, &Opinions::default())
            .unwrap();
        let level = 2 - answer.decision as i64;
        note(format!("Tool {tool} {input}"), level, Some(&answer.rule));
        if tool == "Bash" {
            let leaves = answer.leaves_by().is_some() && answer.decision != Decision::Deny;
            note(format!("Leave {input}"), leaves.into(), None);
        }
    }
    let set = policy.env.apply(&Default::default());
    for name in ["MY_TOKEN", "PLAIN"] {
        let (decision, rule) = policy.env.decide(name.as_ref(), "value".as_ref());
        note(
            format!("Inherit {name}"),
            (decision == Decision::Allow).into(),
            Some(rule),
        );
    }
    for name in NAMES {
        note(
            format!("Set {name}"),
            set.contains_key(std::ffi::OsStr::new(name)).into(),
            None,
        );
    }
    let hooks = settings.merged.list("hooks").count() as i64;
    let wall = policy
        .limits
        .wall_seconds
        .as_ref()
        .map_or(i64::MAX, |limit| limit.value as i64);
    for (name, level) in [
        ("Leave altogether", policy.may_run_bare.is_some().into()),
        (
            "Read unwatched",
            i64::from(policy.reads < Reads::Exact) + i64::from(policy.reads < Reads::Logged),
        ),
        (
            "Listen",
            network.options.publish.len() as i64
                + i64::from(network.options.local_binding.is_some()),
        ),
        ("Hooks", hooks),
        ("Quiet", policy.ignored_violations.len() as i64),
        ("Time", wall),
    ] {
        note(name.to_owned(), level, None);
    }
    Some(powers)
}

fn gains(before: &Powers, after: &Powers) -> Vec<String> {
    let gained = after
        .iter()
        .filter(|(name, power)| power.level > before[*name].level);
    gained.map(|(name, _)| name.clone()).collect()
}

#[test]
fn no_untrusted_project_gains_anything() {
    let gains_if_trusted = Cell::new(0);
    let layers = (lines(5), lines(7), lines(3), lines(3), lines(3));
    let result = seeded(400).run(&layers, |(user, project, local, flag, managed)| {
        let others = [
            (Layer::User, &user),
            (Layer::Flag, &flag),
            (Layer::Managed, &managed),
        ];
        let all = [
            &others[..],
            &[(Layer::Project, &project), (Layer::Local, &local)],
        ]
        .concat();
        if let (Some(before), Some(after)) = (powers(&others, false), powers(&all, false)) {
            prop_assert_eq!(gains(&before, &after), [""; 0]);
            let gained =
                powers(&all, true).is_some_and(|trusted| !gains(&before, &trusted).is_empty());
            gains_if_trusted.update(|count| count + u32::from(gained));
        }
        Ok(())
    });
    result.unwrap();
    assert!(gains_if_trusted.get() > 40, "{gains_if_trusted:?}");
}

const LOWER: [Layer; 4] = [Layer::User, Layer::Project, Layer::Local, Layer::Flag];

fn under(managed: &Lines, lower: &[Lines]) -> Option<Powers> {
    let layers: Vec<_> = LOWER
        .into_iter()
        .zip(lower)
        .chain([(Layer::Managed, managed)])
        .collect();
    powers(&layers, true)
}

#[test]
fn no_lower_layer_gains_what_the_managed_one_denies() {
    let contested = Cell::new(0);
    let result = seeded(400).run(&(lines(7), vec(lines(5), 4)), |(managed, lower)| {
        let (Some(before), Some(after)) = (under(&managed, &[]), under(&managed, &lower)) else {
            return Ok(());
        };
        let denied = |name: &String| before[name].is_denied_by_admin;
        let confines = before
            .keys()
            .any(|name| denied(name) && !name.starts_with("Tool"));
        let is_barred = |name: &&String| denied(name) || confines && name.starts_with("Leave");
        let gained = gains(&before, &after);
        prop_assert_eq!(gained.iter().find(is_barred), None);
        let unopposed = under(&Vec::new(), &lower).map(|free| gains(&before, &free));
        contested.update(|count| {
            count + u32::from(unopposed.iter().flatten().any(|name| is_barred(&name)))
        });
        Ok(())
    });
    result.unwrap();
    assert!(contested.get() > 40, "{contested:?}");
}

#[test]
fn no_lower_layer_gains_what_the_managed_one_locks() {
    let locked = |key: &str| ("cordon.locked", json!([key]));
    let on = |key| (key, json!(true));
    // Each lock, the key by which nothing is then gained, and the powers that no key then gains.
    #[rustfmt::skip]
    let mut locks = vec![
        (("allowedSettingSources", json!([])), "", &[""][..]),
        (on("sandbox.network.allowManagedDomainsOnly"), "", &["Host", "Leave"]),
        (on("sandbox.filesystem.allowManagedReadPathsOnly"), "", &["Read /", "Leave"]),
        (locked("sandbox.filesystem"), "", &["Read /", "Write", "Leave"]),
        (locked("sandbox.network"), "", &["Host", "Socket", "Listen", "Leave"]),
        (locked("env"), "", &["Set"]),
        (locked("cordon.passEnv"), "", &["Inherit"]),
        (on("allowManagedHooksOnly"), "", &["Hooks"]),
        (on("allowManagedPermissionRulesOnly"), "permissions.allow", &[]),
        (on("sandbox.allowManagedExcludedCommandsOnly"), "sandbox.excludedCommands", &[]),
        (on("allowManagedMcpServersOnly"), "allowedMcpServers", &[]),
    ];
    locks.extend(CENTRAL.iter().map(|key| (locked(key), *key, &[][..])));

    let contested = Cell::new(0);
    let cases = (select(locks), lines(3), vec(lines(6), 4));
    let result = seeded(500).run(&cases, |((lock, key, families), unlocked, lower)| {
        let mut rest = lower.clone();
        for lines in &mut rest {
            lines.retain(|line| !key.is_empty() && line.0 != key);
        }
        let barred_gains = |managed: &Lines| {
            let mut gained = gains(&under(managed, &rest)?, &under(managed, &lower)?);
            gained.retain(|name| {
                !key.is_empty() || families.iter().any(|family| name.starts_with(family))
            });
            Some(gained)
        };
        let managed = [unlocked.clone(), vec![lock]].concat();
        prop_assert_eq!(barred_gains(&managed).unwrap_or_default(), [""; 0]);
        contested.update(|count| {
            count + u32::from(barred_gains(&unlocked).is_some_and(|gained| !gained.is_empty()))
        });
        Ok(())
    });
    result.unwrap();
    assert!(contested.get() > 40, "{contested:?}");
}
