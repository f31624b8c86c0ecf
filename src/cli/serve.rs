//! `cordon serve`: the control protocol, for a program that embeds Cordon.

use std::fs::{self, File};
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use anyhow::Context as _;
use cordon_files::resolve;
use cordon_policy::Rule;
use cordon_protocol::control::Role;
use cordon_supervisor::Live;
use cordon_supervisor::control::{self, Listener};
use cordon_sys::signal::Signals;
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use super::flags::PolicyFlags;

/// How soon the parent's end is noticed, if another process keeps the input open.
const GLANCE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 500_000_000,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("transport").required(true))]
pub struct Args {
    /// Where to make the Unix socket
    #[arg(long, value_name = "PATH", group = "transport")]
    socket: Option<PathBuf>,
    /// Speak on standard input and output, and end when that input or the parent process does
    #[arg(long, group = "transport")]
    stdio: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let parent = parent_id();
    super::run::become_supervisor()?;
    let stop = Signals::catch(&[libc::SIGHUP, libc::SIGINT, libc::SIGTERM]);
    let stop = stop.context("cannot catch signals")?;
    let (layers, loaded) = super::supervise::read_layers(args.policy.into_flags())?;
    let socket = (args.socket).map(|path| resolve(&loaded.context.cwd.join(path)));
    let listener = socket.as_deref().map(Listener::bind).transpose()?;
    let rule = Rule::built_in("protected", "the control socket");
    let hidden = Vec::from_iter(socket.clone().map(|socket| (socket, rule)));
    let notices = super::run::notices(false);
    let served = Live::open(layers, loaded, hidden, None, notices).and_then(|live| {
        let served = match listener.zip(socket.as_ref()) {
            Some((listener, socket)) => listener.serve(&live, Role::Operator).and_then(|()| {
                say!("listening on {}", printable(socket));
                wait(&live, [stop.as_fd(); 2], None)
            }),
            None => join_stdio(&live, parent)
                .and_then(|ended| wait(&live, [stop.as_fd(), ended.as_fd()], Some(parent))),
        };
        let closed = live.close();
        live.log.finish()?;
        served.and(closed)
    });
    socket.map(fs::remove_file);
    served.map(|()| ExitCode::SUCCESS)
}

/// Until one of `ends` is readable, the log fails, or `parent` is this process's parent no more.
fn wait(live: &Live, ends: [BorrowedFd<'_>; 2], parent: Option<u32>) -> anyhow::Result<()> {
    let sources = [ends[0], ends[1], live.log.alarm().unwrap_or(ends[0])];
    let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
    let time = parent.map(|_| GLANCE);
    while retry_on_intr(|| poll(&mut sources, time.as_ref()))? == 0 && parent == Some(parent_id()) {
    }
    Ok(())
}

/// Makes standard input and output an operator's connection. What it gives is readable once that has ended.
fn join_stdio(live: &Arc<Live>, parent: u32) -> anyhow::Result<UnixStream> {
    let ((ours, theirs), (ended, alive)) = (UnixStream::pair()?, UnixStream::pair()?);
    let file = |stream: BorrowedFd<'_>| stream.try_clone_to_owned().map(File::from);
    let (mut input, mut output) = (file(io::stdin().as_fd())?, file(io::stdout().as_fd())?);
    let (mut inward, mut outward) = (ours.try_clone()?, ours);
    control::admit(live, theirs, Role::Operator, parent);
    thread::Builder::new().spawn(move || {
        let _ = copy(&mut input, &mut inward);
        inward.shutdown(Shutdown::Write)
    })?;
    thread::Builder::new().spawn(move || {
        let _ = copy(&mut outward, &mut output);
        drop(alive);
    })?;
    Ok(ended)
}

/// Without `splice`, which would hold a pipe's lock while it waits for the socket.
fn copy(from: &mut dyn io::Read, to: &mut dyn io::Write) -> io::Result<u64> {
    io::copy(from, to)
}
