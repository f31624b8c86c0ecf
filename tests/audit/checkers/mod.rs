//! Other people's readers of our formats, and logs that are hard on them.

use std::env;
use std::path::{Path, PathBuf};

use cordon_audit::{Event, Kind, Record, Store, Writer, new_session_name};
use cordon_policy::{AuditPolicy, Decision, Rule};

use crate::support::{Cmd, World};

/// Names that a page, a terminal or a spreadsheet would act on.
pub const HOSTILE_NAMES: [&str; 6] = [
    "<img src=x onerror=\"document.title='run'\"><script>document.title='run'<\\script>",
    "'\"><b id=planted>&amp;",
    "\u{1b}[2J\u{1b}]0;title\u{7}\u{9b}31m\u{202e}txt",
    "=cmd|' C calc'!A0",
    "a;=1+1,\"@SUM(1)",
    "two\nlines\r<13>1 forged",
];

/// Runs a script of this folder with the packages that `ci/setup` installs.
pub fn checker(world: &World, script: &str) -> Cmd {
    let home = || Path::new(&env::var_os("HOME").unwrap()).join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    let python = cache.join("cordon-ci/checkers/bin/python");
    assert!(python.exists(), "run ci/setup");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/audit/checkers");
    let command = world.as_root(r#"exec "$0" -I "$@""#);
    command.arg(python).arg(folder.join(script))
}

/// A real session, in which a program of each hostile name is refused a file of that name.
pub fn refuse_hostile_names(world: &World) -> crate::support::Output {
    let script = r#"for name; do cp /bin/bash "/tmp/$name"
        "/tmp/$name" -c 'true > "../outside/$0"' "$name" 2> /dev/null; done"#;
    let run = world.cordon(["run", "bash", "-c", script, "-"]);
    run.args(HOSTILE_NAMES).run().fails()
}

/// Stores a sealed session with these events.
pub fn store_session(world: &World, events: impl IntoIterator<Item = Event>) -> String {
    let store = Store::new(world.mkdir(world.state.join("cordon")));
    world.mkdir(store.root().join("audit"));
    world.mkdir(store.root().join("seals"));
    let name = new_session_name().unwrap();
    let mut log = Writer::create(&store, &name, &AuditPolicy::default()).unwrap();
    for event in events {
        log.append(&mut Record::new(event)).unwrap();
    }
    log.seal(&mut Record::seal()).unwrap();
    world.give_to_user(store.file(&name, 1));
    world.give_to_user(store.root().join("seals").join(&name[..8]));
    name
}

pub fn event(kind: Kind, decision: Decision) -> Event {
    Event::new(kind, decision, Rule::built_in("key", "entry"))
}

/// Every type and decision, bare and with every field, and every form of host.
pub fn every_sort_of_event() -> Vec<Event> {
    use Kind::*;
    let kinds = [
        FsRead, FsWrite, Network, Scrub, Command, Permission, Hook, Policy, Limit, Gap, Session,
        Prompt, Tool, Exit, Traffic, Unconfined,
    ];
    let mut events = Vec::new();
    for kind in kinds {
        for decision in [Decision::Allow, Decision::Ask, Decision::Deny] {
            let text = |text: &str| Some(text.to_owned());
            events.push(event(kind, decision));
            events.push(Event {
                path: Some("/".into()),
                process: text("cat"),
                command_id: Some(3),
                command: text("ls -l"),
                operation: text("rename"),
                detail: text("naïve"),
                remedy: text("ask"),
                approver: text("root"),
                count: 41,
                ..event(kind, decision)
            });
        }
    }
    let hosts = ["a.test", "_x.-y.test", "192.0.2.1", "[2001:db8::1]", ""];
    events.extend(hosts.map(|host| Event {
        domain: Some(host.to_owned()),
        port: Some(443),
        ..event(Network, Decision::Deny)
    }));
    events
}
