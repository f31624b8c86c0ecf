//! Where no rule applies, file calls give the same results, error numbers and trees confined as
//! unconfined. The kernel is the oracle: no expected value is written down here.
//!
//! `CORDON_TEST_SEED` picks other random sequences.

mod forms;

use std::collections::BTreeSet;
use std::path::Path;

use proptest::collection::vec;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use syscalls::Sysno;

use crate::support::World;

type Sequence = Vec<String>;

#[derive(Clone, Copy)]
enum Place {
    /// The workspace, at this level of `cordon.reads`.
    Workspace(&'static str),
    WorkspaceUnderTmp,
    PrivateTmp,
}

#[test]
fn random_calls_agree_at_reads_walls() {
    compare(Place::Workspace("walls"), random_sequences(1));
}

#[test]
fn random_calls_agree_at_reads_logged() {
    compare(Place::Workspace("logged"), random_sequences(2));
}

#[test]
fn random_calls_agree_at_reads_exact() {
    compare(Place::Workspace("exact"), random_sequences(3));
}

#[test]
fn random_calls_agree_in_a_workspace_under_tmp() {
    compare(Place::WorkspaceUnderTmp, random_sequences(4));
}

#[test]
fn random_calls_agree_in_the_private_tmp() {
    compare(Place::PrivateTmp, random_sequences(5));
}

#[test]
fn every_call_agrees_on_every_value_of_each_argument() {
    let mut sequences = Vec::new();
    for form in forms::FORMS {
        let words: Vec<_> = form.split(' ').collect();
        for (at, word) in words.iter().enumerate() {
            let calls = forms::values(word).into_iter().flatten().map(|value| {
                let ordinary = |(n, word): (usize, &&str)| match (*word, forms::values(word)) {
                    _ if n == at => value.clone(),
                    ("PATH", _) if is_new_name(&words, n) => "'new".to_owned(),
                    (_, Some(values)) => values[0].clone(),
                    (word, None) => word.to_owned(),
                };
                let words: Vec<_> = words.iter().enumerate().map(ordinary).collect();
                words.join(" ")
            });
            sequences.extend(isolated(calls));
        }
    }
    compare(Place::Workspace("exact"), sequences);
}

#[test]
fn every_way_of_opening_agrees_on_every_shape_of_path() {
    let paths = [forms::paths(), forms::values("LINK").unwrap()].concat();
    let opens = forms::LOOKUPS.iter().map(|flags| {
        let open = |path| format!("openat CWD {path} {flags} 0666");
        paths.iter().map(open).collect()
    });
    let opens: Vec<Sequence> = opens.collect();
    for level in ["logged", "exact"] {
        compare(Place::Workspace(level), opens.clone());
    }
}

#[test]
fn rename_and_link_agree_on_every_pair_of_file_types() {
    let names = "file twin dir/file dir dir/ dir/sub empty to-dir dangling fifo readonly new new/";
    let mut calls = Vec::new();
    for from in names.split(' ') {
        for to in names.split(' ') {
            let pair = format!("CWD '{from} CWD '{to}");
            calls.extend([0, 1, 2].map(|flags| format!("renameat2 {pair} {flags}")));
            calls.push(format!("linkat {pair} {}", libc::AT_SYMLINK_FOLLOW));
        }
    }
    let sequences = calls.into_iter().map(|call| vec![call]);
    compare(Place::Workspace("logged"), sequences.collect());
}

/// Whether this word of a form is the name that the call makes.
fn is_new_name(words: &[&str], at: usize) -> bool {
    let makes = ["mk", "rename", "link", "symlink"];
    makes.iter().any(|start| words[0].starts_with(start)) && !words[at + 1..].contains(&"PATH")
}

/// Gives a fresh tree to each call that would take away what the next one needs.
fn isolated(calls: impl Iterator<Item = String>) -> Vec<Sequence> {
    let calls: Vec<_> = calls.collect();
    let spoils = [
        "rename", "unlink", "rmdir", "chdir", "fchdir", "close", "umask",
    ];
    let is_one_of = |names: &[&str]| {
        let first = calls.first();
        first.is_some_and(|call| names.iter().any(|name| call.starts_with(name)))
    };
    if is_one_of(&spoils) {
        return calls.into_iter().map(|call| vec![call]).collect();
    }
    let undo = [
        "unlinkat CWD 'new 0",
        "unlinkat CWD 'new 0x200",
        "fchmod 3 0755",
    ];
    let look = "newfstatat CWD 'new buffer 0x100";
    let then_undo = |call: &String| {
        let after = [look].into_iter().chain(undo).map(String::from);
        [call.clone()].into_iter().chain(after)
    };
    let chunks = calls.chunks(6);
    chunks
        .map(|chunk| chunk.iter().flat_map(then_undo).collect())
        .collect()
}

fn random_sequences(stream: u64) -> Vec<Sequence> {
    let seed = std::env::var("CORDON_TEST_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap());
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(seed * 100 + stream),
        ..Config::default()
    });
    let sequence = vec(forms::any_call(), 20..80);
    let draw = |_| sequence.new_tree(&mut runner).unwrap().current();
    (0..100).map(draw).collect()
}

/// What each sequence's calls gave, and the tree that it left.
struct Outcome {
    results: Vec<Sequence>,
    trees: Vec<Sequence>,
}

fn compare(place: Place, mut sequences: Vec<Sequence>) {
    let world = match place {
        Place::WorkspaceUnderTmp => World::under_tmp(),
        _ => World::new(),
    };
    if let Place::Workspace(level) = place {
        world.user_policy(&format!("cordon.reads = '{level}'"));
    }
    world.compile_c("calls", include_str!("calls.c"));
    for sequence in &mut sequences {
        // Some processors have only the calls that take a folder's descriptor.
        sequence.retain(|call| number(call).is_some());
        sequence.splice(..0, forms::descriptors());
    }
    world.write(
        "../tree",
        list(&world, &vec![forms::tree(); sequences.len()]),
    );
    world.write("../calls", list(&world, &sequences));

    let (bare, confined) = match place {
        Place::PrivateTmp => {
            // The control needs a file system of the same kind.
            let shm = World::at("/dev/shm", "project");
            let bare = play(&world, &shm.path("play"), &sequences, Confined::Nothing);
            (
                bare,
                play(
                    &world,
                    Path::new("/tmp/play"),
                    &sequences,
                    Confined::Everything,
                ),
            )
        }
        _ => (
            play(&world, &world.path("play-1"), &sequences, Confined::Nothing),
            play(&world, &world.path("play-2"), &sequences, Confined::Calls),
        ),
    };

    let succeeded = |result: &&String| !result.starts_with('E');
    let results = bare
        .results
        .iter()
        .flat_map(|results| &results[forms::descriptors().len()..]);
    assert!(
        results.clone().filter(succeeded).count() * 8 > results.count(),
        "too few calls work"
    );
    let differences: BTreeSet<_> = (0..sequences.len())
        .filter_map(|n| first_difference(&sequences[n], n, &bare, &confined))
        .collect();
    let shown: Vec<_> = differences.iter().take(60).cloned().collect();
    assert!(
        shown.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        shown.join("\n")
    );
    assert_eq!(world.events_of("fs_write").first(), None);
}

enum Confined {
    Nothing,
    /// The trees are there before the session, and are inspected from outside it.
    Calls,
    Everything,
}

/// Makes the trees, runs the calls and lists the trees.
fn play(world: &World, base: &Path, sequences: &[Sequence], confined: Confined) -> Outcome {
    let steps = [
        r#"mkdir "$BASE"; calls run "$BASE" < ../tree > /dev/null"#.to_owned(),
        r#"calls run "$BASE" < ../calls"#.to_owned(),
        format!(r#"calls dump "$BASE" {}"#, sequences.len()),
    ];
    let script = match confined {
        Confined::Everything => format!("cordon run -c 'set -e; {}'", steps.join("; ")),
        Confined::Calls => format!("{}; cordon run -c '{}'; {}", steps[0], steps[1], steps[2]),
        Confined::Nothing => steps.join("; "),
    };
    let shell = world.command("sh").args(["-ec", &script]).env("BASE", base);
    let output = shell.deadline(std::time::Duration::from_secs(300)).run();
    assert!(output.code == 0, "{script}: {}", output.stderr);
    let lines: Vec<_> = output.stdout.lines().map(String::from).collect();
    let mut parts = lines.split(|line| line == "end").map(<[_]>::to_vec);
    Outcome {
        results: parts.by_ref().take(sequences.len()).collect(),
        trees: parts.collect(),
    }
}

fn first_difference(
    calls: &Sequence,
    n: usize,
    bare: &Outcome,
    confined: &Outcome,
) -> Option<String> {
    let differ = |a: &Sequence, b: &Sequence| (0..=a.len()).find(|&at| a.get(at) != b.get(at));
    let (ours, theirs) = (&bare.results[n], &confined.results[n]);
    if let Some(at) = differ(ours, theirs) {
        let (call, bare, confined) = (&calls[at], &ours[at], &theirs[at]);
        return Some(format!(
            "{call:.100}: bare {bare}, confined {confined} (call {at} of sequence {n})"
        ));
    }
    let (ours, theirs) = (&bare.trees[n], &confined.trees[n]);
    let at = differ(ours, theirs)?;
    let (bare, confined) = (ours.get(at), theirs.get(at));
    Some(format!(
        "tree of sequence {n}: bare {bare:?}, confined {confined:?}"
    ))
}

fn number(call: &str) -> Option<i32> {
    let name = call.split(' ').next()?;
    Some(name.parse::<Sysno>().ok()?.id())
}

/// The input of `calls.c`.
fn list(world: &World, sequences: &[Sequence]) -> String {
    let mut text = String::new();
    for sequence in sequences {
        for call in sequence {
            let (name, arguments) = call.split_once(' ').unwrap();
            let arguments = arguments.replace("CWD", &libc::AT_FDCWD.to_string());
            let arguments = arguments.replace("UID", &world.uid().to_string());
            text += &format!("{name} {} {arguments}\n", number(call).unwrap());
        }
        text.push('\n');
    }
    text
}
