//! Tells the user and the log which backend a session has, and gives that what it lacks.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::Context as _;
use cordon_audit::{Event, Kind, Log};
use cordon_policy::{Backend, Decision, Effect, FileRules, Rule};
use cordon_sandbox::{Chosen, Plan, Sandbox, Scratch, coverage};
use cordon_text::printable;

use super::Context;
use super::agent::{Agent, Kind as AgentKind};

/// Where WSL2 has the sockets on which it starts Windows programs.
const WSL_INTEROP: &str = "/run/WSL";

/// Hides those whatever sockets a rule grants, since nothing confines a Windows program.
pub fn block_windows_interop(files: &mut FileRules) {
    if let Ok(sockets) = Path::new(WSL_INTEROP).canonicalize() {
        let why = "a Windows program would run outside the sandbox";
        files.deny_too(Effect::DenyRead, &sockets, Rule::built_in("protected", why));
    }
}

/// No step down is silent.
pub fn announce(context: &Context, log: &Log, chosen: Chosen) -> Sandbox {
    // An agent and its commands mostly have the same backend, and then once is enough.
    static SAID: AtomicU8 = AtomicU8::new(u8::MAX);
    let backend = chosen.sandbox.backend() as u8;
    if SAID.swap(backend, Ordering::Relaxed) == backend {
        return chosen.sandbox;
    }
    let mut remarks = Vec::from_iter(chosen.step_down());
    if chosen.sandbox.backend() == Backend::Walls {
        remarks.push(
            "walls only: file rules hold for what exists now, their refusals are not logged, and nothing can be undone"
                .to_owned(),
        );
    }
    for remark in remarks {
        let _ = writeln!(io::stderr(), "cordon: {}", printable(&remark));
        let rule = context.policy.platform.minimum.1.clone();
        log.record(Event {
            detail: Some(remark),
            ..Event::new(Kind::Policy, Decision::Allow, rule)
        });
    }
    chosen.sandbox
}

/// Gives `plan` a scratch folder if its backend needs one. Bubblewrap does only for siblings, which
/// share their `/tmp`.
pub fn furnish(
    context: &Context,
    plan: &mut Plan,
    is_live: bool,
) -> anyhow::Result<Option<Scratch>> {
    if !(plan.backend.shares_the_host() || is_live && plan.backend == Backend::Bwrap) {
        return Ok(None);
    }
    let scratch = Scratch::new(&context.state_dir)
        .and_then(|scratch| scratch.furnish(plan).map(|()| scratch));
    scratch
        .map(Some)
        .context("cannot make the session's temporary folder")
}

/// Fails if the siblings of a live session cannot have what `context` asks for.
pub fn check_live(context: &Context, backend: Backend) -> anyhow::Result<()> {
    coverage::require(&context.policy, backend)?;
    let (minimum, rule) = &context.policy.platform.minimum;
    if backend.level() < *minimum {
        let origin = printable(rule.origin.to_string());
        anyhow::bail!(
            "this session has {}, and {origin} now asks for {minimum}",
            backend.describe()
        );
    }
    let (options, limits) = (&context.policy.network.options, &context.policy.limits);
    let published = options.publish.first().map(|(_, rule)| rule);
    let published = published.or(options.local_binding.as_ref());
    let published = published.map(|rule| (rule, "each command has a loopback of its own"));
    let bounded = limits.tmp_mib.as_ref();
    let bounded = bounded.map(|limit| (&limit.rule, "the commands' /tmp is on the host's disk"));
    match published.or(bounded).filter(|_| backend == Backend::Bwrap) {
        Some((rule, why)) => anyhow::bail!(printable(format!(
            "in a live session the bwrap backend cannot follow {rule} ({}): {why}",
            rule.origin
        ))),
        None => Ok(()),
    }
}

/// Fails if `agent` could not have its commands run from a sandbox of `backend`.
pub fn check_agent(backend: Backend, agent: &Agent) -> anyhow::Result<()> {
    if backend == Backend::Walls && agent.kind != AgentKind::Other {
        anyhow::bail!(
            "the walls backend cannot give an agent its control socket and keep the host's other \
             sockets from it; use `cordon run`, or `cordon supervise --agent other`"
        );
    }
    if let (Backend::Seatbelt, Some(overlay)) = (backend, agent.overlays.first()) {
        anyhow::bail!(
            "the agent must be shown an edited {}, and macOS cannot show one file in place of another; \
             use `cordon run` or `cordon agent`",
            printable(&overlay.path)
        );
    }
    Ok(())
}
