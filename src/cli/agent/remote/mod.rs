//! `cordon agent --acp` and `--server`: the side that holds the keys.
//!
//! A `cordon-agent` with no key in its environment reads the editor's or the network's bytes. This
//! process starts a `cordon agent` for each session that it asks for, and keeps the log.

mod flags;
mod jobs;
mod listen;
mod token;

use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context as _, anyhow, bail};
use cordon_protocol::agent::Link;
use cordon_protocol::frontend::SIGNALS;
use cordon_protocol::remote::{ARGUMENT, Request, Start};
use cordon_settings::Flags;
use cordon_sys::signal::Signals;
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use super::frontend::Frontend;
pub use flags::RemoteFlags;
use jobs::Jobs;
use listen::Listening;
pub use token::usual_token_file;

/// How often a server looks whether it has been locked off.
const CHECK_TIME: Duration = Duration::from_secs(5);

enum Event {
    Request(Request, Vec<OwnedFd>),
    Gone,
    Signal,
}

pub fn run(remote: RemoteFlags, policy: Flags) -> anyhow::Result<ExitCode> {
    crate::run::become_supervisor()?;
    let signals = Signals::catch(&SIGNALS).context("cannot catch signals")?;
    let mut passed = flags::for_sessions()?;
    let frontend = Frontend::spawn_as(ARGUMENT)?;
    frontend.check_version()?;
    let server = match remote.server {
        true => Some(Listening::start(&remote, policy, &frontend.link)?),
        false => {
            let (stdin, stdout) = (io::stdin(), io::stdout());
            let files = [stdin.as_fd(), stdout.as_fd()];
            frontend.link.send(&Start::Editor, &files)?;
            None
        }
    };
    if let Some(key) = &remote.tls_key {
        passed.push(flags::joined("deny-read", std::path::absolute(key)?));
    }
    let mut jobs = Jobs::new(passed)?;
    let events = watch(signals, Arc::clone(&frontend.link));
    let served = serve(&events, &mut jobs, server.as_ref());
    drop(frontend);
    jobs.finish();
    let closed = server.map_or(Ok(()), Listening::finish);
    served.and(closed).map(|()| ExitCode::SUCCESS)
}

fn watch(signals: Signals, link: Arc<Link>) -> Receiver<Event> {
    let (sender, events) = mpsc::sync_channel(64);
    let requests = sender.clone();
    thread::spawn(move || {
        while let Ok(Some((request, files))) = link.receive() {
            let _ = requests.send(Event::Request(request, files));
        }
        requests.send(Event::Gone)
    });
    thread::spawn(move || {
        let _ = retry_on_intr(|| poll(&mut [PollFd::new(&signals, PollFlags::IN)], None));
        sender.send(Event::Signal)
    });
    events
}

fn serve(
    events: &Receiver<Event>,
    jobs: &mut Jobs,
    server: Option<&Listening>,
) -> anyhow::Result<()> {
    let mut checked = Instant::now();
    loop {
        let event = events.recv_timeout(CHECK_TIME);
        let starts_a_job = matches!(event, Ok(Event::Request(Request::Run { .. }, _)));
        if let Some(server) = server.filter(|_| starts_a_job || checked.elapsed() >= CHECK_TIME) {
            server.check()?;
            checked = Instant::now();
        }
        let (request, files) = match event {
            Ok(Event::Request(request, files)) => (request, files),
            Ok(Event::Signal) => return Ok(()),
            Ok(Event::Gone) => bail!("cordon-agent has ended without a word"),
            Err(_) => continue,
        };
        match (request, server) {
            (Request::Run { cwd, .. }, Some(server)) if !server.serves(&cwd) => {
                bail!("{} is no workspace of this server", printable(cwd))
            }
            (Request::Run { id, cwd, job }, _) => jobs.run(id, cwd, job, files),
            (Request::Stop { id }, _) => jobs.stop(id),
            (Request::Ready, Some(server)) => server.announce(),
            (Request::Log(note), Some(server)) => server.record(note),
            (Request::Ready | Request::Log(_), None) => {}
            (Request::Exit(why), _) => {
                return why.map_or(Ok(()), |why| Err(anyhow!(printable(why))));
            }
        }
    }
}
