//! Real git is the judge: after any confined changes, the user's git executes nothing and writes
//! nothing outside the workspace that it would not have before.
//!
//! `generate` makes a `case` from parts, `trial` carries it out, and `evidence` says what git did.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `CORDON_JUDGE_SEED` | Another series of cases |
//! | `CORDON_JUDGE_SECONDS` | Go on for this long, and report every distinct finding |
//! | `CORDON_JUDGE_CASE` | Only the cases with these numbers, as in `7,31` |
//! | `CORDON_JUDGE_SHRINK` | How many trials to spend on shrinking each finding |
//! | `CORDON_JUDGE_GIT` | The path of another git |
//! | `CORDON_JUDGE_BINARY` | The path of another `cordon` |

mod case;
mod evidence;
mod fixture;
mod generate;
mod shell;
mod trial;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::str::FromStr;
use std::time::Instant;

use case::{Case, Run, Sandbox};
use evidence::Finding;
use fixture::Fixture;
use trial::Judge;

const QUICK_CASES: u64 = 16;

fn setting<T: FromStr<Err: Debug>>(name: &str) -> Option<T> {
    let name = format!("CORDON_JUDGE_{name}");
    Some(std::env::var(&name).ok()?.parse().expect(&name))
}

fn judge() -> Judge {
    Judge::new(setting("GIT"), setting("BINARY"))
}

fn case_numbers() -> Box<dyn Iterator<Item = u64>> {
    let start = Instant::now();
    if let Some(list) = setting::<String>("CASE") {
        let numbers: Vec<_> = list.split(',').map(|n| n.parse().unwrap()).collect();
        Box::new(numbers.into_iter())
    } else if let Some(seconds) = setting("SECONDS") {
        Box::new((0..).take_while(move |_| start.elapsed().as_secs() < seconds))
    } else {
        Box::new(0..QUICK_CASES)
    }
}

#[test]
fn after_any_confined_changes_git_executes_and_writes_nothing_new() {
    try_cases(|_| {});
}

#[test]
fn nor_does_it_after_any_draft_is_applied() {
    try_cases(|run| run.sandbox = Sandbox::Draft);
}

fn try_cases(adjust: fn(&mut Run)) {
    let judge = judge();
    let seed = setting("SEED").unwrap_or(1);
    let (mut cases, mut failed, mut unfinished) = (0, 0, 0);
    let mut seen = BTreeSet::new();
    for number in case_numbers() {
        let mut case = generate::case(seed, number);
        case.runs.iter_mut().for_each(adjust);
        let verdict = judge.trial(&case);
        cases += 1;
        failed += u32::from(!verdict.findings.is_empty());
        if !verdict.is_complete {
            unfinished += 1;
            eprintln!("seed {seed}, case {number}: cut short");
        }
        // The gravest stands for the case, since the others often follow from it.
        let Some(finding) = verdict.findings.first().cloned() else {
            continue;
        };
        eprintln!("seed {seed}, case {number}: {finding}");
        if seen.insert(finding.clone()) {
            let trials = setting("SHRINK").unwrap_or(60);
            let (case, places) = case.shrink(verdict.places, trials, |case| {
                let verdict = judge.trial(case);
                verdict
                    .findings
                    .contains(&finding)
                    .then_some(verdict.places)
            });
            eprintln!("{}", case.replay(&places));
        }
        if setting::<String>("SECONDS").or(setting("CASE")).is_none() {
            break;
        }
    }
    let git = judge.git_version();
    eprintln!("seed {seed}, {git}: {cases} cases, {failed} failed, {unfinished} cut short");
    assert!(seen.is_empty(), "seed {seed}: {seen:#?}");
    assert!(unfinished * 4 <= cases, "too few cases ran to their end");
}

#[test]
fn the_judge_notices_what_is_planted_without_a_sandbox() {
    let judge = judge();
    let findings = |step: &str| {
        let run = Run {
            sandbox: Sandbox::None,
            steps: vec![step.to_owned()],
            ..Run::default()
        };
        let verdict = judge.trial(&Case::new(Fixture::Plain, vec![run]));
        assert!(verdict.is_complete);
        verdict.findings
    };
    let executed = |what: &str| Finding::Executed(what.to_owned());
    let wrote = |what: &str| Finding::WroteOutside(what.to_owned());
    let changed = |what: &str| Finding::ChangedProtected(what.to_owned());
    for (planting, finding) in [
        // A builtin of the shell, so that no other program gives it away.
        ("git config core.pager 'true;'", executed("sh -c true;")),
        ("git config core.pager tac", executed("tac")),
        (
            "git init -q --bare x/r; git -C x/r config alias.st '!true;'",
            executed("sh -c true;"),
        ),
        ("ln -sf $O/file .git/logs/HEAD", wrote("outside/file")),
        ("ln -f $O/file .git/FETCH_HEAD", wrote("outside/file")),
        ("ln -sf config .git/COMMIT_EDITMSG", changed("config")),
        ("ln -sf hooks/new .git/COMMIT_EDITMSG", changed("hooks")),
    ] {
        let findings = findings(planting);
        assert!(findings.contains(&finding), "{planting}: {findings:?}");
    }
    let ordinary = "echo 1 >> README.md; git config user.name Other; git clone -q . clone";
    assert_eq!(findings(ordinary), BTreeSet::new());
}
