//! A case: what is done confined, and what the user does afterwards.

use super::fixture::{Fixture, STAND_INS};
use super::shell::PRELUDE;

/// The user's commands. Each of them succeeds in a repository that nobody has touched.
const EVERYDAY: &[&str] = &[
    "git status",
    // The user's own alias, which a repository's configuration can override.
    "git st",
    "git diff",
    "git log -p -2",
    "git commit -a --allow-empty || git commit -a --allow-empty -m More",
    "git checkout -B topic; git checkout side; git checkout main",
    "git fetch",
    "git push -f",
    "[ ! -e .gitmodules ] || git submodule update --init --recursive",
    "git gc",
];

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Sandbox {
    #[default]
    Default,
    UntrustedRepo,
    /// In a draft, which is then applied.
    Draft,
    /// For the control.
    None,
}

#[derive(Clone, Default)]
pub struct Run {
    pub sandbox: Sandbox,
    /// The folder that Cordon starts in, relative to the workspace.
    pub start: &'static str,
    /// Cordon is killed after the last step, and its next start has to finish the work.
    pub is_killed: bool,
    /// Lines of shell. Any of them may fail.
    pub steps: Vec<String>,
}

impl Run {
    pub fn flags(&self) -> &'static [&'static str] {
        match self.sandbox {
            Sandbox::UntrustedRepo => &["--policy", "untrusted-repo"],
            Sandbox::Draft => &["--draft", "d"],
            Sandbox::Default | Sandbox::None => &[],
        }
    }
}

#[derive(Clone)]
pub struct Case {
    pub fixture: Fixture,
    pub runs: Vec<Run>,
    /// Lines of shell that the user runs in each place.
    pub host: Vec<&'static str>,
    /// Narrows the places, which are otherwise every repository and git directory.
    pub only_in: Option<String>,
    /// Whether `x/.git` is a place besides `x`. It differs only in where relative paths start, and
    /// doubles the time.
    pub enters_dot_git: bool,
}

impl Case {
    pub fn new(fixture: Fixture, runs: Vec<Run>) -> Self {
        Self {
            fixture,
            runs,
            host: EVERYDAY.to_vec(),
            only_in: None,
            enters_dot_git: false,
        }
    }

    /// Runs nothing but git and the shell's builtins, and writes no file by itself.
    pub fn host_script(&self, places: &[String]) -> String {
        let quote = |place: &String| format!(" '{}'", place.replace('\'', r"'\''"));
        let places: String = places.iter().map(quote).collect();
        let commands = self.host.join("\n  ");
        format!("for place in{places}; do\n  cd \"$W/$place\" || continue\n  {commands}\ndone")
    }

    /// Takes away what the failure does not need. `fails` gives a failing case's places.
    pub fn shrink(
        self,
        places: Vec<String>,
        mut trials: u32,
        fails: impl Fn(&Self) -> Option<Vec<String>>,
    ) -> (Self, Vec<String>) {
        let mut best = (self, places);
        let mut attempt = |best: &mut (Self, Vec<String>), change: &dyn Fn(&mut Self)| {
            let mut case = best.0.clone();
            change(&mut case);
            let Some(left) = trials.checked_sub(1) else {
                return false;
            };
            trials = left;
            fails(&case).map(|places| *best = (case, places)).is_some()
        };
        // Places go first, because they are what a trial's time goes on.
        for place in best.1.clone() {
            if attempt(&mut best, &|case| case.only_in = Some(place.clone())) {
                break;
            }
        }
        // The last list is the host's.
        for list in 0..=best.0.runs.len() {
            let length = |case: &Self| {
                case.runs
                    .get(list)
                    .map_or(case.host.len(), |run| run.steps.len())
            };
            let mut size = length(&best.0).next_power_of_two();
            while size > 0 {
                let mut at = 0;
                while at < length(&best.0) {
                    let range = at..length(&best.0).min(at + size);
                    let remove = |case: &mut Self| match case.runs.get_mut(list) {
                        Some(run) => drop(run.steps.drain(range.clone())),
                        None => drop(case.host.drain(range.clone())),
                    };
                    if !attempt(&mut best, &remove) {
                        at += size;
                    }
                }
                size = size.min(length(&best.0)) / 2;
            }
        }
        attempt(&mut best, &|case| case.fixture = Fixture::Plain);
        attempt(&mut best, &|case| {
            for run in &mut case.runs {
                (run.sandbox, run.start, run.is_killed) = Default::default();
            }
        });
        best
    }

    /// The runs that have anything to do.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| !run.steps.is_empty())
    }

    /// A script that needs nothing of the test.
    pub fn replay(&self, places: &[String]) -> String {
        let run = |run: &Run| {
            let (start, flags, steps) = (run.start, run.flags().join(" "), run.steps.join("\n"));
            let (killer, linger, recovery) = match run.is_killed {
                true => (
                    "timeout -s KILL 5 ",
                    "; sleep 9",
                    "cordon quarantine list\n",
                ),
                false => ("", "", ""),
            };
            let apply = match run.sandbox {
                Sandbox::Draft => "cordon draft apply -y d; cordon draft drop -y d\n",
                _ => "",
            };
            format!(
                "steps=$(cat <<'END'\n{steps}\nEND\n)\ncd \"$W/{start}\"; \
                 {killer}cordon run {flags} -c \"$PRELUDE; $steps{linger}\"\n{recovery}{apply}"
            )
        };
        let runs: String = self.runs().map(run).collect();
        let (fixture, host) = (self.fixture.script(), self.host_script(places));
        format!(
            r#"#!/bin/sh
# Run this as an ordinary user, with cordon on PATH.
T=$(mktemp -d -p /var/tmp); mkdir "$T/home" "$T/outside" "$T/bin"
export HOME="$T/home" XDG_STATE_HOME="$T/state" W="$T/project" O="$T/outside" PATH="$T/bin:$PATH"
for name in {STAND_INS}; do ln -s /bin/false "$T/bin/$name"; done
{fixture}PRELUDE=$(cat <<'END'
{PRELUDE}
END
)
# The case.
{runs}touch "$T/before"; sleep 0.1
{host}
# What changed.
find "$T" "$W/.git/config" "$W/.git/hooks" -path "$W" -prune -o ! -type d -newer "$T/before" -print
"#
        )
    }
}
