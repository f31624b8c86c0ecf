//! What a backend cannot give a session: said where it is tolerable, and refused where it is not.

use cordon_audit::{Event, Kind, Log};
use cordon_policy::{Backend, Decision, Policy};
use cordon_sandbox::{Role, coverage};
use cordon_text::printable;

const WALLS_ONLY: &str = "walls only: file rules hold for what exists now, their refusals are not logged, and nothing can be undone";

/// No step down is silent. `say` tells whether a line was new.
pub fn announce(
    policy: &Policy,
    backend: Backend,
    step_down: Option<String>,
    log: &Log,
    say: impl Fn(&str) -> bool,
) {
    let walls = (backend == Backend::Walls).then(|| WALLS_ONLY.to_owned());
    for remark in step_down.into_iter().chain(walls).filter(|line| say(line)) {
        log.record(Event {
            detail: Some(remark),
            ..Event::new(
                Kind::Policy,
                Decision::Allow,
                policy.platform.minimum.1.clone(),
            )
        });
    }
}

/// Fails if `backend` cannot give `role` what `policy` asks for.
pub fn check(policy: &Policy, role: Role, backend: Backend) -> anyhow::Result<()> {
    coverage::require(policy, backend)?;
    super::draft::check(policy, backend)?;
    let (minimum, rule) = &policy.platform.minimum;
    if backend.level() < *minimum {
        let origin = printable(rule.origin.to_string());
        anyhow::bail!(
            "this session has {}, and {origin} now asks for {minimum}",
            backend.describe()
        );
    }
    let (options, limits) = (&policy.network.options, &policy.limits);
    let published = options.publish.first().map(|(_, rule)| rule);
    let published = published.or(options.local_binding.as_ref());
    let published = published.map(|rule| (rule, "each command has a loopback of its own"));
    let bounded = limits.tmp_mib.as_ref();
    let bounded = bounded.map(|limit| (&limit.rule, "the commands' /tmp is on the host's disk"));
    match published
        .or(bounded)
        .filter(|_| (role, backend) == (Role::Commands, Backend::Bwrap))
    {
        Some((rule, why)) => anyhow::bail!(printable(format!(
            "in a live session the bwrap backend cannot follow {rule} ({}): {why}",
            rule.origin
        ))),
        None => Ok(()),
    }
}
