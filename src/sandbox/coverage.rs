//! Which of a policy's rules a backend keeps.

use std::collections::HashMap;

use cordon_policy::network::Source;
use cordon_policy::{Backend, Effect, PathRule, Policy, Reads, Rule};
use cordon_protocol::broker::Failure;
use cordon_text::printable;

/// A later variant is worse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kept {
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
pub fn assess(policy: &Policy, backend: Backend) -> Vec<(Rule, Kept)> {
    let mut all: Vec<(Rule, Kept)> = Vec::new();
    let mut places = HashMap::new();
    let files = policy.files.rules();
    let files = files.map(|rule| (rule.rule.clone(), file_rule(policy, &rule, backend)));
    for (rule, kept) in files.chain(others(policy, backend)) {
        let place = *places.entry(rule.clone()).or_insert(all.len());
        match all.get_mut(place) {
            Some((_, worst)) => *worst = kept.max(*worst),
            None => all.push((rule, kept)),
        }
    }
    all
}

/// Fails if `backend` cannot keep a rule at all.
pub fn require(policy: &Policy, backend: Backend) -> Result<(), Failure> {
    if !backend.shares_the_host() {
        return Ok(());
    }
    let unkept = others(policy, backend)
        .into_iter()
        .find_map(|(rule, kept)| match kept {
            Kept::Not(why) => Some(printable(format!(
                "the {backend} backend cannot enforce {rule} ({}): {why}",
                rule.origin
            ))),
            _ => None,
        });
    unkept.map_or(Ok(()), |message| Err(Failure::Setup(message)))
}

fn file_rule(policy: &Policy, rule: &PathRule<'_>, backend: Backend) -> Kept {
    let is_whole_directory = || !rule.is_glob && rule.base.is_dir();
    let is_near_writes = || {
        let mut grants = policy.files.rules();
        grants.any(|grant| {
            grant.effect == Effect::AllowWrite
                && (rule.base.starts_with(grant.base) || grant.base.starts_with(rule.base))
        })
    };
    match (backend, rule.effect) {
        (Backend::Seatbelt, Effect::GitControl) => Kept::Stricter(UNVETTED),
        (Backend::Seatbelt, Effect::DenyWrite) if rule.is_glob => Kept::Partly(
            "a folder that holds such a name can be moved in from where the rule does not reach",
        ),
        (Backend::Seatbelt, Effect::DenyRead) if rule.is_glob && is_near_writes() => {
            Kept::Stricter("with a `**`, it hides these names in every writable folder")
        }
        (Backend::Walls, _) if is_whole_directory() => Kept::Fully,
        (Backend::Walls, Effect::DenyRead) => Kept::Partly(AT_THE_START),
        (Backend::Walls, Effect::DenyWrite | Effect::GitControl) if is_near_writes() => {
            Kept::Partly(AT_THE_START)
        }
        (Backend::Walls, Effect::AllowWrite) => Kept::Stricter(AT_THE_START),
        _ => Kept::Fully,
    }
}

fn others(policy: &Policy, backend: Backend) -> Vec<(Rule, Kept)> {
    let (options, limits) = (&policy.network.options, &policy.limits);
    let on = |which: Backend, kept| if backend == which { kept } else { Kept::Fully };
    let mut all = Vec::new();
    let mut add = |rule: Option<&Rule>, kept| all.extend(rule.map(|rule| (rule.clone(), kept)));

    if policy.reads == Reads::Exact {
        let rule = Rule::built_in("cordon.reads", "exact");
        add(Some(&rule), on(Backend::Walls, Kept::Partly(AT_THE_START)));
    }
    for verdict in policy.network.rules() {
        add(Some(verdict.rule), Kept::Fully);
    }
    let needs_the_broker = on(
        Backend::Walls,
        Kept::Stricter("it needs the broker, and grants nothing"),
    );
    for (_, rule) in &options.unix_sockets {
        add(Some(rule), needs_the_broker);
    }
    let unreachable = Kept::Stricter("the command itself reaches only the ports that a rule names");
    add(
        options.local_binding.as_ref(),
        needs_the_broker.max(on(Backend::Seatbelt, unreachable)),
    );
    add(options.all_unix_sockets.as_ref(), Kept::Fully);
    for (_, rule) in &options.publish {
        add(Some(rule), Kept::Fully);
    }
    for credential in &options.credentials {
        let kept = match credential.source {
            Source::File(_) => Kept::Stricter("the file is hidden, and has no stand-in"),
            Source::Variable(_) => Kept::Fully,
        };
        add(Some(&credential.rule), on(Backend::Seatbelt, kept));
    }

    let unlimited = on(
        Backend::Seatbelt,
        Kept::Not("macOS has no such limit for a tree of processes"),
    );
    let uncounted = on(
        Backend::Landlock,
        Kept::Stricter("without a delegated cgroup it stops the start"),
    );
    let unbounded = match backend.shares_the_host() {
        true => Kept::Not("temporary files are on the host's disk"),
        false => Kept::Fully,
    };
    for (limit, kept) in [
        (&limits.wall_seconds, Kept::Fully),
        (&limits.memory_mib, unlimited),
        (&limits.processes, unlimited.max(uncounted)),
        (&limits.tmp_mib, unbounded),
    ] {
        add(limit.as_ref().map(|limit| &limit.rule), kept);
    }
    all
}
