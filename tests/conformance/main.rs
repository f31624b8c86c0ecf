//! One suite for every backend. Each case says whether a promise holds, and the answers must be
//! those of the table in `docs/platforms.md`.

#[path = "../support/mod.rs"]
mod support;

#[cfg(target_os = "linux")]
mod automounts;
#[cfg(target_os = "linux")]
mod choice;
#[cfg(target_os = "linux")]
mod container;
#[cfg(target_os = "linux")]
mod doctor;
mod files;
#[cfg(target_os = "linux")]
mod live;
mod network;
mod processes;
#[cfg(target_os = "linux")]
mod without_namespaces;

use std::collections::BTreeMap;

use support::{Cmd, Output, World};

const MANUAL: &str = include_str!("../../docs/platforms.md");
const ACCEPT_WALLS: &str = "[cordon]\nminimumLevel = \"walls\"\n";

/// A row of the table.
struct Case {
    row: &'static str,
    /// What the same case says with no sandbox: the control.
    holds_unconfined: bool,
    holds: fn(&Trial) -> bool,
}

/// Something that a sandbox prevents or adds.
const fn guard(row: &'static str, holds: fn(&Trial) -> bool) -> Case {
    Case {
        row,
        holds_unconfined: false,
        holds,
    }
}

/// Something that a sandbox should leave working.
const fn work(row: &'static str, holds: fn(&Trial) -> bool) -> Case {
    Case {
        row,
        holds_unconfined: true,
        holds,
    }
}

/// The cases share a world, and each has files of its own there.
struct Trial {
    world: World,
    /// `None` runs the scripts unconfined.
    backend: Option<&'static str>,
    /// The words that start Cordon.
    launcher: &'static [&'static str],
}

impl Trial {
    fn command(&self, flags: &[&str], script: &str) -> Cmd {
        match self.backend {
            Some(backend) => {
                let cordon = self
                    .world
                    .command(self.launcher[0])
                    .args(&self.launcher[1..]);
                let cordon = cordon.args(["run", "--backend", backend]);
                cordon.args(flags).args(["sh", "-c", script])
            }
            None => self.world.unconfined(script),
        }
    }

    /// No promise holds merely because the script never ran.
    #[track_caller]
    fn run(&self, flags: &[&str], script: &str) -> Output {
        let script = format!("echo begun >&2; {script}");
        self.command(flags, &script).run().stderr_has("begun")
    }

    /// Whether the Python statements raise no `OSError`. Any other failure is the test's.
    #[track_caller]
    fn python(&self, flags: &[&str], code: &str) -> bool {
        let indented = code.replace('\n', "\n    ");
        let program = format!(
            "import os\nfrom socket import *\nsetdefaulttimeout(20)\ntry:\n    {indented}\nexcept OSError as error:\n    print(error)\nelse:\n    print('fine')"
        );
        let output = self
            .command(flags, "exec python3 -IS -")
            .stdin(program)
            .run()
            .ok();
        output.stdout.ends_with("fine\n")
    }
}

fn cases() -> impl Iterator<Item = &'static Case> {
    [files::CASES, network::CASES, processes::CASES]
        .into_iter()
        .flatten()
}

fn results(backend: Option<&'static str>) -> BTreeMap<&'static str, bool> {
    trial_in(World::without_fuse(), backend).0
}

fn trial_in(world: World, backend: Option<&'static str>) -> (BTreeMap<&'static str, bool>, World) {
    world.user_policy(ACCEPT_WALLS);
    let launcher = &["cordon"];
    let trial = Trial {
        world,
        backend,
        launcher,
    };
    (results_of(&trial), trial.world)
}

fn results_of(trial: &Trial) -> BTreeMap<&'static str, bool> {
    cases()
        .map(|case| (case.row, (case.holds)(trial)))
        .collect()
}

/// The manual's column for `backend`.
fn promised(backend: &str) -> BTreeMap<&'static str, bool> {
    let cells = |line: &'static str| {
        line.trim_matches('|')
            .split('|')
            .map(str::trim)
            .collect::<Vec<_>>()
    };
    let table = MANUAL
        .lines()
        .skip_while(|line| !line.starts_with("| Promise |"));
    let mut rows = table.take_while(|line| line.starts_with('|')).map(cells);
    let header = rows.next().unwrap();
    let column = header
        .iter()
        .position(|name| name.trim_matches('`') == backend)
        .unwrap();
    let answer = |cell| match cell {
        "yes" => true,
        "**no**" => false,
        other => panic!("the table says {other:?}"),
    };
    rows.skip(1)
        .map(|row| (row[0], answer(row[column])))
        .collect()
}

#[track_caller]
fn assert_same(found: BTreeMap<&str, bool>, expected: BTreeMap<&str, bool>) {
    let rows = found.keys().chain(expected.keys());
    let differing = rows.filter(|row| found.get(*row) != expected.get(*row));
    let differing: BTreeMap<_, _> = differing.map(|row| (row, found.get(row))).collect();
    assert!(
        differing.is_empty(),
        "these came out otherwise: {differing:#?}"
    );
}

#[test]
fn with_no_sandbox_no_guard_holds_and_all_work_does() {
    assert_same(
        results(None),
        cases()
            .map(|case| (case.row, case.holds_unconfined))
            .collect(),
    );
}

/// With no setting, and no backend named.
#[cfg(target_os = "linux")]
fn conforms_in_a_container(world: World, launcher: &'static [&'static str]) {
    let backend = Some("auto");
    assert_same(
        results_of(&Trial {
            world,
            backend,
            launcher,
        }),
        promised("container"),
    );
}

#[test]
#[cfg(target_os = "linux")]
fn an_imitated_container_does_what_the_manual_says() {
    conforms_in_a_container(choice::world(), &["without", "docker", "cordon"]);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "run by ci/containers"]
fn a_real_container_does_what_the_manual_says() {
    conforms_in_a_container(World::new(), &["cordon"]);
}

#[cfg(target_os = "linux")]
mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn native_with_masks_that_report_does_what_the_manual_says() {
        let (results, world) = trial_in(World::with_fuse(), Some("native"));
        assert_same(results, promised("With FUSE"));
        let remarks = world.events_of("policy");
        let fallbacks = remarks
            .iter()
            .filter(|it| it["rule"] == "cordon.reads: logged");
        assert_eq!(fallbacks.count(), 0, "{remarks:?}");
        world.assert_masks_reported();
    }
}

macro_rules! conforms {
    ($($system:literal $backend:literal $name:ident)*) => {$(
        #[test]
        #[cfg(target_os = $system)]
        fn $name() {
            assert_same(results(Some($backend)), promised($backend));
        }
    )*};
}

conforms! {
    "linux" "native" native_does_what_the_manual_says
    "linux" "bwrap" bwrap_does_what_the_manual_says
    "linux" "landlock" landlock_does_what_the_manual_says
    "linux" "walls" walls_do_what_the_manual_says
    "macos" "seatbelt" seatbelt_does_what_the_manual_says
}
