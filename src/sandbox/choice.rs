//! Chooses a backend by trying each, the best first.

use std::fmt::Write;

use cordon_policy::{Backend, Layer, Level, Policy};
use cordon_protocol::broker::Failure;
use cordon_text::printable;

use super::coverage::{self, Enforcement};
use super::process::{Part, Sandbox};
use super::remedy;

/// A refusal names no more rules. `cordon doctor` has them all.
const MOST_NAMED: usize = 6;

/// A head start on the likeliest backend, whose namespaces need no policy and take a while.
pub struct Prepared(Option<Result<Sandbox, Failure>>);

pub struct Chosen {
    /// It has passed its probes, and waits for a plan.
    pub sandbox: Sandbox,
    /// The better backends, and why each cannot run here.
    pub passed_over: Vec<(Backend, Failure)>,
}

/// The backends of this operating system, the best first.
pub fn candidates() -> impl Iterator<Item = Backend> {
    let is_here = |backend: &Backend| (*backend == Backend::Seatbelt) == cfg!(target_os = "macos");
    Backend::ALL.into_iter().filter(is_here)
}

/// Tries what `backend` needs of this system.
pub fn probe(backend: Backend, policy: &Policy) -> Result<(), Failure> {
    Prepared(None).attempt(backend, Part::One, policy).map(drop)
}

impl Sandbox {
    pub fn prepare() -> Prepared {
        #[cfg(target_os = "linux")]
        return Prepared(Some(Self::in_namespaces(Backend::Native, Part::One)));
        #[cfg(not(target_os = "linux"))]
        Prepared(None)
    }
}

impl Chosen {
    /// The backend for a live session's commands.
    pub fn for_siblings(policy: &Policy) -> Result<Self, Failure> {
        Prepared(None).choose_for(Part::Zygote, policy)
    }

    /// What to tell the user and the log of a step down.
    pub fn step_down(&self) -> Option<String> {
        let (best, failure) = self.passed_over.first()?;
        let backend = self.sandbox.backend();
        Some(format!(
            "using the {backend} backend (level {}), since {best} fails: {}; see `cordon doctor`",
            backend.level(),
            failure.cause(),
        ))
    }
}

impl Prepared {
    /// The best backend that works here and that `policy` accepts.
    pub fn choose(self, policy: &Policy) -> Result<Chosen, Failure> {
        self.choose_for(Part::One, policy)
    }

    fn choose_for(mut self, part: Part, policy: &Policy) -> Result<Chosen, Failure> {
        let mut passed_over = Vec::new();
        if let Some((backend, rule)) = &policy.platform.backend {
            // Never `Unavailable`, or naming a backend would be a way to run bare.
            let refuse = |why| {
                let origin = printable(rule.origin.to_string());
                Failure::Setup(format!(
                    "{origin} asks for the {backend} backend, but {why}"
                ))
            };
            if let Some(why) = falls_short(*backend, policy) {
                return Err(refuse(why));
            }
            let sandbox = self.attempt(*backend, part, policy);
            let sandbox = sandbox.map_err(|failure| match failure {
                Failure::Unavailable { cause, remedy } => refuse(format!("{cause}. {remedy}")),
                other => other,
            })?;
            return admit(sandbox, passed_over, policy);
        }
        let mut too_low = None;
        for backend in candidates() {
            match self.attempt(backend, part, policy) {
                Ok(sandbox) => match falls_short(backend, policy) {
                    None => return admit(sandbox, passed_over, policy),
                    Some(why) => {
                        too_low = Some(format!("The {backend} backend works here, but {why}"));
                        break;
                    }
                },
                Err(failure @ Failure::Unavailable { .. }) => passed_over.push((backend, failure)),
                Err(failure) => return Err(failure),
            }
        }
        Err(refusal(passed_over, too_low, policy))
    }

    fn attempt(
        &mut self,
        backend: Backend,
        part: Part,
        policy: &Policy,
    ) -> Result<Sandbox, Failure> {
        let mut sandbox = match self.0.take().filter(|_| backend == Backend::Native) {
            Some(prepared) => prepared,
            None if candidates().any(|here| here == backend) => {
                Sandbox::begin(backend, part, policy)
            }
            None => Err(Failure::Unavailable {
                cause: "it is for another operating system".to_owned(),
                remedy: "Leave the choice to Cordon".to_owned(),
            }),
        }?;
        sandbox.await_probes()?;
        Ok(sandbox)
    }
}

fn admit(
    sandbox: Sandbox,
    passed_over: Vec<(Backend, Failure)>,
    policy: &Policy,
) -> Result<Chosen, Failure> {
    coverage::require(policy, sandbox.backend())?;
    Ok(Chosen {
        sandbox,
        passed_over,
    })
}

/// Why `policy` does not accept the level of `backend`.
fn falls_short(backend: Backend, policy: &Policy) -> Option<String> {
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

fn refusal(failures: Vec<(Backend, Failure)>, too_low: Option<String>, policy: &Policy) -> Failure {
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
    } else if std::env::var_os("CORDON_SESSION").is_some() {
        remedy = remedy::NESTED.to_owned();
    } else {
        for (cause, advice) in lines {
            let _ = write!(remedy, "\n  {cause}. {advice}");
        }
        remedy.extend(too_low.map(|line| format!("\n{line}")));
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
