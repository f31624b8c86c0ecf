//! `cordon audit forward`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context as _, ensure};
use cordon_audit::export::Machine;
use cordon_audit::forward::{ATTENDING_FLAG, Courier};
use cordon_audit::{Account, Store};
use cordon_policy::audit::Forwarding;
use cordon_supervisor::managed_audit_policy;
use cordon_text::printable;
use serde::Serialize;

use super::select::store_at;
use super::write_json;

#[derive(clap::Args)]
pub struct Args {
    /// The folder of logs, such as the collector's, in place of your own
    store: Option<PathBuf>,
    /// Print a line of JSON for each receiver
    #[arg(long)]
    json: bool,
    #[arg(long = ATTENDING_FLAG, hide = true)]
    attending: bool,
}

/// How the last delivery to one receiver went.
#[derive(Serialize)]
pub struct Outcome {
    receiver: String,
    sent: u64,
    troubles: Vec<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if args.attending {
        // The supervisor reads these lines, and shows them when its session ends.
        let troubles = attend_session(&args).unwrap_or_else(|error| vec![format!("{error:#}")]);
        let mut lines = troubles.iter().map(printable);
        return Ok(lines.try_for_each(|line| writeln!(io::stdout(), "{line}"))?);
    }
    let forwarding = managed_audit_policy()?.forwarding;
    ensure!(
        !forwarding.destinations.is_empty(),
        "the managed layer names no receiver: see cordon.audit.forward"
    );
    let outcomes = during(&store(&args)?, &forwarding, |_| (), || ());
    for outcome in &outcomes {
        if args.json {
            write_json(&mut io::stdout(), &serde_json::to_vec(outcome)?)?;
        } else {
            let Outcome { receiver, sent, .. } = outcome;
            writeln!(io::stdout(), "{receiver}: {sent} record(s) sent")?;
        }
    }
    let troubles: Vec<_> = outcomes.into_iter().flat_map(|o| o.troubles).collect();
    ensure!(troubles.is_empty(), "{}", printable(troubles.join("; ")));
    Ok(())
}

fn store(args: &Args) -> anyhow::Result<Store> {
    match &args.store {
        None => Ok(Store::new(crate::state_dir()?)),
        Some(dir) => store_at(dir).with_context(|| format!("{} holds no logs", printable(dir))),
    }
}

fn attend_session(args: &Args) -> anyhow::Result<Vec<String>> {
    let forwarding = managed_audit_policy()?.forwarding;
    let session = || drop(io::copy(&mut io::stdin(), &mut io::sink()));
    let outcomes = during(&store(args)?, &forwarding, |_| (), session);
    Ok(outcomes.into_iter().flat_map(|o| o.troubles).collect())
}

/// Forwards while `work` runs, and once more after it. No receiver waits for another.
pub fn during(
    store: &Store,
    forwarding: &Forwarding,
    tell: fn(&str),
    work: impl FnOnce(),
) -> Vec<Outcome> {
    let machine = &Machine::this(Some(Account::current()));
    thread::scope(|scope| {
        let started = forwarding.destinations.iter().map(|destination| {
            let (running, stop) = mpsc::channel();
            let courier = scope.spawn(move || {
                let mut courier = Courier::new(store, machine, forwarding, destination);
                let failure = courier.attend(&stop, tell).err();
                let failure = failure.map(|failure| courier.describe(&failure));
                Outcome {
                    receiver: destination.to_string(),
                    sent: courier.sent,
                    troubles: failure.into_iter().chain(courier.complaint()).collect(),
                }
            });
            (running, courier)
        });
        let (running, couriers): (Vec<_>, Vec<_>) = started.unzip();
        work();
        drop(running);
        let finished = couriers.into_iter().map(|courier| courier.join());
        finished
            .map(|outcome| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
