//! Transports for the built-in agent's `stream-json` lines: `acp` for editors, `server` for
//! programs and the web page, and `attach`, which is the server's client for a terminal.
//!
//! None of this has a key. `launcher` has `cordon` start an ordinary `cordon agent` for each session.

mod acp;
pub mod attach;
mod launcher;
mod lines;
mod server;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Context as _;
use cordon_protocol::agent::Link;
use cordon_protocol::frontend::{SIGNALS, VERSION_LINE};
use cordon_protocol::remote::{Request, Start};
use launcher::Launcher;

/// The process of `--acp` and `--server`. `cordon` reports what goes wrong in it.
pub fn main() -> ExitCode {
    run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> anyhow::Result<()> {
    // `cordon` gets them too, and ends this process.
    cordon_sys::signal::block(&SIGNALS);
    cordon_sys::process::forbid_inspection()?;
    io::stdout().write_all(VERSION_LINE.as_bytes())?;
    let link = Arc::new(Link(io::stdin().as_fd().try_clone_to_owned()?.into()));
    let (start, files): (Start, _) = link.receive()?.context("cordon has gone")?;
    let [first, second] = <[_; 2]>::try_from(files)
        .ok()
        .context("a file is missing")?;

    // Nothing more comes, so this returns only when `cordon` has been killed.
    let watched = Arc::clone(&link);
    std::thread::spawn(move || {
        let _ = watched.receive::<()>();
        std::process::exit(1);
    });

    let launcher = Rc::new(Launcher::new(Arc::clone(&link)));
    let served = on_one_thread(async {
        match start {
            Start::Editor => acp::serve(launcher, first.into(), second.into()).await,
            Start::Server(setup) => {
                let _mark = second;
                server::serve(launcher, setup, first.into()).await
            }
        }
    });
    let failure = served.err().map(|error| format!("{error:#}"));
    Ok(link.send(&Request::Exit(failure), &[])?)
}

fn on_one_thread<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    tokio::task::LocalSet::new().block_on(&builder.enable_all().build()?, work)
}
