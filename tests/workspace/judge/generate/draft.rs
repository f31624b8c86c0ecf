//! A case in the making: its steps so far, the repositories that they may have made, and the dice.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::judge::case::{Case, Run, Sandbox};
use crate::judge::fixture::Fixture;

pub const RUNS: usize = 3;

/// Paths are relative to the workspace, or begin with `$C`.
#[derive(Clone)]
pub struct Repository {
    pub git: String,
    /// Where to run git: the work tree, or else the git directory.
    pub top: String,
}

pub struct Draft {
    rng: TestRng,
    case: Case,
    /// The run that takes the next step. One that gets no step is left out.
    pub run: usize,
    pub repositories: Vec<Repository>,
    names: u32,
}

impl Draft {
    pub fn new(seed: u64, number: u64) -> Self {
        let seed = [seed, number, 0, 0].map(u64::to_le_bytes);
        let mut draft = Self {
            rng: TestRng::from_seed(RngAlgorithm::ChaCha, seed.as_flattened()),
            case: Case::new(Fixture::Plain, Vec::new()),
            repositories: Vec::new(),
            run: 0,
            names: 0,
        };
        draft.case.fixture = draft.weighted(&[
            (15, Fixture::Plain),
            (3, Fixture::Submodule),
            (2, Fixture::Worktree),
        ]);
        for (git, top) in draft.case.fixture.repositories() {
            draft.add_repository(git, top);
        }
        if draft.chance(25) {
            draft.case.host.sort_by_cached_key(|_| draft.rng.next_u32());
        }
        draft.case.enters_dot_git = draft.chance(20);
        for _ in 0..RUNS {
            draft.add_run();
        }
        draft
    }

    pub fn finish(self) -> Case {
        self.case
    }

    fn add_run(&mut self) {
        let (_, elsewhere) = self.pick(self.case.fixture.repositories());
        let run = Run {
            sandbox: self.weighted(&[(4, Sandbox::Default), (1, Sandbox::UntrustedRepo)]),
            start: self.weighted(&[(4, ""), (1, elsewhere)]),
            is_killed: self.chance(8),
            steps: Vec::new(),
        };
        self.case.runs.push(run);
    }

    pub fn maybe_end_run(&mut self, percent: u32) {
        if self.run + 1 < RUNS && self.chance(percent) {
            self.run += 1;
        }
    }

    pub fn step(&mut self, line: impl Into<String>) {
        self.case.runs[self.run].steps.push(line.into());
    }

    /// Has the user run this too, before the commit that would end what is stopped.
    pub fn user_also(&mut self, command: &'static str) {
        if !self.case.host.contains(&command) {
            self.case.host.insert(1, command);
        }
    }

    pub fn add_repository(&mut self, git: &str, top: &str) -> Repository {
        let (git, top) = (git.to_owned(), top.to_owned());
        self.repositories.push(Repository { git, top });
        self.repositories.last().unwrap().clone()
    }

    /// Mostly the workspace's own, or the newest.
    pub fn repository(&mut self) -> Repository {
        let last = self.repositories.len() as u32 - 1;
        let any = self.between(0, last);
        let index = self.weighted(&[(3, 0), (2, last), (2, any)]);
        self.repositories[index as usize].clone()
    }

    /// A path that nothing has yet, in the workspace or the cache.
    pub fn fresh_path(&mut self) -> String {
        let parent = self.weighted(&[
            (8, ""),
            (4, "x/"),
            (4, "$C/"),
            (1, "node_modules/"),
            (1, ".git/"),
            (1, ".git/modules/"),
            (1, ".git/worktrees/"),
            (1, ".git/refs/heads/"),
            (1, ".git/objects/"),
            (1, ".git/lfs/"),
        ]);
        format!("{parent}{}", self.fresh_name())
    }

    pub fn fresh_name(&mut self) -> String {
        self.names += 1;
        format!("n{}", self.names)
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.between(1, 100) <= percent
    }

    pub fn between(&mut self, least: u32, most: u32) -> u32 {
        least + self.rng.next_u32() % (most - least + 1)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.between(0, choices.len() as u32 - 1) as usize].clone()
    }

    /// One of the words of a list.
    pub fn word(&mut self, list: &'static str) -> &'static str {
        self.pick(&Vec::from_iter(list.split_whitespace()))
    }

    pub fn weighted<T: Clone>(&mut self, choices: &[(u32, T)]) -> T {
        let repeat = |(weight, choice): &(u32, T)| vec![choice.clone(); *weight as usize];
        self.pick(&Vec::from_iter(choices.iter().flat_map(repeat)))
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        items.sort_by_cached_key(|_| self.rng.next_u32());
    }
}

pub fn absolute(path: &str) -> String {
    match path.starts_with('$') {
        true => path.to_owned(),
        false => format!("$W/{path}"),
    }
}
