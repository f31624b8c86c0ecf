//! Which of a policy's rules a backend keeps.

use std::collections::HashMap;

use cordon_policy::network::Source;
use cordon_policy::{Backend, Effect, PathRule, Policy, Reads, Rule};
use cordon_protocol::broker::Failure;
use cordon_text::printable;

/// A later variant is worse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Enforcement {
    Fully,
    /// The command gets less than the rule would give it.
    Stricter(&'static str),
    /// It has a gap, which the backend's level stands for.
    Partly(&'static str),
    /// It stops the start.
    Not(&'static str),
}

const AT_THE_START: &str = "it holds only for what exists at the start";
const UNVETTED: &str = "no change is vetted, so `git init`, `git clone` and `git config` fail";

/// Each rule once, in the policy's order.
pub fn assess(policy: &Policy, backend: Backend) -> Vec<(Rule, Enforcement)> {
    let mut all: Vec<(Rule, Enforcement)> = Vec::new();
    let mut places = HashMap::new();
    let files = policy.files.rules();
    let files = files.map(|rule| (rule.rule.clone(), file_rule(policy, &rule, backend)));
    for (rule, enforcement) in files.chain(others(policy, backend)) {
        let place = *places.entry(rule.clone()).or_insert(all.len());
        match all.get_mut(place) {
            Some((_, worst)) => *worst = enforcement.max(*worst),
            None => all.push((rule, enforcement)),
        }
    }
    all
}

/// Fails if `backend` cannot keep a rule at all.
pub fn require(policy: &Policy, backend: Backend) -> Result<(), Failure> {
    if !backend.shares_the_host() {
        return Ok(());
    }
    let unenforced = others(policy, backend)
        .into_iter()
        .find_map(|(rule, enforcement)| match enforcement {
            Enforcement::Not(why) => Some(printable(format!(
                "the {backend} backend cannot enforce {rule} ({}): {why}",
                rule.origin
            ))),
            _ => None,
        });
    unenforced.map_or(Ok(()), |message| Err(Failure::Setup(message)))
}

fn file_rule(policy: &Policy, rule: &PathRule<'_>, backend: Backend) -> Enforcement {
    let is_whole_directory = || !rule.is_glob && rule.base.is_dir();
    let is_near_writes = || {
        let mut grants = policy.files.rules();
        grants.any(|grant| {
            grant.effect == Effect::AllowWrite
                && (rule.base.starts_with(grant.base) || grant.base.starts_with(rule.base))
        })
    };
    let reaches_into_writes = || {
        let mut grants = policy.files.rules();
        grants.any(|grant| grant.effect == Effect::AllowWrite && rule.base.starts_with(grant.base))
            || rule.is_glob && is_near_writes()
    };
    match (backend, rule.effect) {
        (Backend::Landlock, Effect::DenyRead) if reaches_into_writes() => {
            Enforcement::Partly("a hidden program in a writable folder can be run")
        }
        (Backend::Walls, Effect::AllowWrite) if is_whole_directory() => Enforcement::Partly(
            "a write reaches outside through an older hard link or, without Landlock, a FIFO",
        ),
        (Backend::Seatbelt, Effect::AllowWrite) => {
            Enforcement::Partly("a write reaches outside through an older hard link")
        }
        (Backend::Seatbelt, Effect::GitControl) => Enforcement::Stricter(UNVETTED),
        (Backend::Seatbelt, Effect::DenyWrite) if rule.is_glob => Enforcement::Partly(
            "a folder that holds such a name can be moved in from where the rule does not reach",
        ),
        (Backend::Seatbelt, Effect::DenyRead) if rule.is_glob && is_near_writes() => {
            Enforcement::Stricter("with a `**`, it hides these names in every writable folder")
        }
        (Backend::Walls, _) if is_whole_directory() => Enforcement::Fully,
        (Backend::Walls, Effect::DenyRead) => Enforcement::Partly(AT_THE_START),
        (Backend::Walls, Effect::DenyWrite | Effect::GitControl) if is_near_writes() => {
            Enforcement::Partly(AT_THE_START)
        }
        (Backend::Walls, Effect::AllowWrite) => Enforcement::Stricter(AT_THE_START),
        _ => Enforcement::Fully,
    }
}

fn others(policy: &Policy, backend: Backend) -> Vec<(Rule, Enforcement)> {
    let (options, limits) = (&policy.network.options, &policy.limits);
    let on = |which: Backend, enforcement| {
        if backend == which {
            enforcement
        } else {
            Enforcement::Fully
        }
    };
    let mut all = Vec::new();
    let mut add =
        |rule: Option<&Rule>, enforcement| all.extend(rule.map(|rule| (rule.clone(), enforcement)));

    if policy.reads == Reads::Exact {
        let rule = Rule::built_in("cordon.reads", "exact");
        add(
            Some(&rule),
            on(Backend::Walls, Enforcement::Partly(AT_THE_START)),
        );
    }
    for verdict in policy.network.rules() {
        add(Some(verdict.rule), Enforcement::Fully);
    }
    let needs_the_broker = on(
        Backend::Walls,
        Enforcement::Stricter("it needs the broker, and grants nothing"),
    );
    for (_, rule) in &options.unix_sockets {
        add(Some(rule), needs_the_broker);
    }
    let unreachable =
        Enforcement::Stricter("the command itself reaches only the ports that a rule names");
    add(
        options.local_binding.as_ref(),
        needs_the_broker.max(on(Backend::Seatbelt, unreachable)),
    );
    add(options.all_unix_sockets.as_ref(), Enforcement::Fully);
    for (_, rule) in &options.publish {
        add(Some(rule), Enforcement::Fully);
    }
    for credential in &options.credentials {
        let enforcement = match credential.source {
            Source::File(_) => Enforcement::Stricter("the file is hidden, and has no stand-in"),
            Source::Variable(_) => Enforcement::Fully,
        };
        add(Some(&credential.rule), on(Backend::Seatbelt, enforcement));
    }

    let unlimited = on(
        Backend::Seatbelt,
        Enforcement::Not("macOS has no such limit for a tree of processes"),
    );
    let uncounted = on(
        Backend::Landlock,
        Enforcement::Stricter("without a delegated cgroup it stops the start"),
    );
    let unbounded = match backend.shares_the_host() {
        true => Enforcement::Not("temporary files are on the host's disk"),
        false => Enforcement::Fully,
    };
    for (limit, enforcement) in [
        (&limits.wall_seconds, Enforcement::Fully),
        (&limits.memory_mib, unlimited),
        (&limits.processes, unlimited.max(uncounted)),
        (&limits.tmp_mib, unbounded),
    ] {
        add(limit.as_ref().map(|limit| &limit.rule), enforcement);
    }
    all
}
