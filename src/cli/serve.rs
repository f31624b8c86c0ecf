//! `cordon serve`: the control protocol, for a program that embeds Cordon.

use std::fs;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use cordon_files::resolve;
use cordon_policy::Rule;
use cordon_protocol::control::Role;
use cordon_supervisor::Live;
use cordon_supervisor::control::Listener;
use cordon_sys::signal::Signals;
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use super::flags::PolicyFlags;

#[derive(clap::Args)]
pub struct Args {
    /// Where to make the Unix socket
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    super::run::become_supervisor()?;
    let stop = Signals::catch(&[libc::SIGHUP, libc::SIGINT, libc::SIGTERM]);
    let stop = stop.context("cannot catch signals")?;
    let (layers, loaded) = super::supervise::read_layers(args.policy.into_flags())?;
    let socket = resolve(&loaded.context.cwd.join(&args.socket));
    let hidden = (
        socket.clone(),
        Rule::built_in("protected", "the control socket"),
    );
    let listener = Listener::bind(&socket)?;
    let served = Live::open(
        layers,
        loaded,
        vec![hidden],
        None,
        super::run::notices(false),
    )
    .and_then(|live| {
        let served = listener.serve(&live, Role::Operator).and_then(|()| {
            say!("listening on {}", printable(&socket));
            let sources = [stop.as_fd(), live.log.alarm().unwrap_or(stop.as_fd())];
            let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
            retry_on_intr(|| poll(&mut sources, None))?;
            Ok(())
        });
        let closed = live.close();
        live.log.finish()?;
        served.and(closed)
    });
    let _ = fs::remove_file(&socket);
    served.map(|()| ExitCode::SUCCESS)
}
