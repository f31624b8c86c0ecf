//! What to tell the user when a backend is passed over, or none can be had.

use std::ffi::OsStr;
use std::fmt::Write;

use cordon_policy::{Backend, Environment, Layer, Level, Policy, Rule};
use cordon_protocol::broker::Failure;
use cordon_text::printable;

use super::coverage::{self, Enforcement};
use super::remedy;

/// A refusal names no more rules. `cordon doctor` has them all.
const MOST_NAMED: usize = 6;

pub fn step_down(passed_over: &[(Backend, Failure)], backend: Backend) -> Option<String> {
    let (best, failure) = passed_over.first()?;
    Some(format!(
        "using the {backend} backend (level {}), since {best} fails: {}; see `cordon doctor`",
        backend.level(),
        failure.cause(),
    ))
}

/// Never `Unavailable`, or naming a backend would be a way to run bare.
pub fn of_named(backend: Backend, rule: &Rule, why: &str) -> Failure {
    let origin = printable(rule.origin.to_string());
    Failure::Setup(format!(
        "{origin} asks for the {backend} backend, but {why}"
    ))
}

/// The first process has exited with this error number before it could execute Cordon.
#[cfg(target_os = "linux")]
pub fn not_begun(errno: i32) -> Failure {
    use super::failure::{Needs, Step};
    use rustix::io::Errno;
    let cause = "cannot start the sandbox's first process";
    let Err(failure): Result<std::convert::Infallible, _> = match Errno::from_raw_os_error(errno) {
        Errno::NOSYS => Err(Errno::NOSYS).needs(cause, remedy::MOUNT_CALLS),
        errno @ (Errno::PERM | Errno::ACCESS) => Err(errno).needs_namespaces(cause),
        errno => Err(errno).step(cause),
    };
    failure
}

/// Why `policy` does not accept the level of `backend`.
pub fn falls_short(backend: Backend, policy: &Policy) -> Option<String> {
    let (minimum, rule) = &policy.platform.minimum;
    let level = backend.level();
    if level >= *minimum {
        return None;
    }
    let origin = printable(rule.origin.to_string());
    let mut why = format!(
        "its level is {level}, and {} is {minimum} ({origin})",
        rule.key
    );
    if level != Level::Walls {
        return Some(why);
    }
    let mut rules = coverage::assess(policy, backend);
    rules.retain(|(_, how)| matches!(how, Enforcement::Partly(_)));
    // The rules that somebody wrote come before the built-in ones.
    rules.sort_by_key(|(rule, _)| std::cmp::Reverse(rule.origin.layer));
    why += ". These rules need the broker:";
    for (rule, _) in rules.iter().take(MOST_NAMED) {
        let _ = write!(
            why,
            "\n  {}",
            printable(format!("{rule} ({})", rule.origin))
        );
    }
    if let Some(more @ 1..) = rules.len().checked_sub(MOST_NAMED) {
        let _ = write!(
            why,
            "\n  and {more} more, which `cordon doctor --backend walls` lists"
        );
    }
    if rule.origin.layer == Layer::Default {
        why += "\nTo accept that they hold only for what exists at the start, set \
                cordon.minimumLevel to \"walls\" in the user's or the managed settings";
    }
    Some(why)
}

/// `too_low` is the best backend that works.
pub fn of_all(
    failures: Vec<(Backend, Failure)>,
    too_low: Option<Backend>,
    policy: &Policy,
    env: &Environment,
) -> Failure {
    let mut lines: Vec<(String, String)> = Vec::new();
    for (backend, failure) in failures {
        if let Failure::Unavailable { cause, remedy } = failure
            && lines.iter().all(|(_, known)| *known != remedy)
        {
            lines.push((format!("{backend}: {cause}"), remedy));
        }
    }
    let mut remedy = String::from("`cordon doctor` has the details");
    if remedy::is_wsl1() {
        remedy = remedy::WSL1.to_owned();
    } else if env.contains_key(OsStr::new("CORDON_SESSION")) {
        remedy = remedy::NESTED.to_owned();
    } else {
        for (cause, advice) in lines {
            let _ = write!(remedy, "\n  {cause}. {advice}");
        }
        if let Some(backend) = too_low
            && let Some(why) = falls_short(backend, policy)
        {
            let _ = write!(remedy, "\nThe {backend} backend works here, but {why}");
        }
    }
    let cause = "no backend that the policy accepts works here".to_owned();
    match &policy.platform.minimum {
        // Whoever has asked for a level has not agreed to run bare.
        (Level::Rules | Level::Full, rule) if rule.origin.layer != Layer::Default => {
            Failure::Setup(format!("{cause}. {remedy}"))
        }
        _ => Failure::Unavailable { cause, remedy },
    }
}
