//! A live session with no model and no front end, in which servers are tried, signed in to or served.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};

use anyhow::{Context as _, anyhow, bail};
use cordon_protocol::agent::{Link, News, Options};
use cordon_protocol::broker::Exit;
use cordon_protocol::frontend::SIGNALS;
use cordon_protocol::mcp::{SERVE_ARGUMENT, Server};
use cordon_sandbox::{Prepared, Sandbox};
use cordon_settings::{Flags, Places};
use cordon_supervisor::builtin::servers::Choice;
use cordon_supervisor::builtin::{Loop, lock};
use cordon_supervisor::{Live, Outcome};
use cordon_sys::signal::Signals;
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::{Shutdown, shutdown};
use serde_json::Value;

use crate::agent::frontend::Frontend;

pub struct Session {
    pub live: Arc<Live>,
    places: Places,
    /// For the loop, with the argument that it is started with.
    sandbox: Option<(Prepared, &'static str)>,
    /// A client ends its server by a signal, and the log must be sealed all the same.
    signals: Option<Signals>,
}

impl Session {
    /// Closes it whatever `work` does. It has the servers of `choice`, and a loop if there is an `argument`.
    pub fn with<T>(
        flags: Flags,
        choice: Option<&Choice>,
        argument: Option<&'static str>,
        work: impl FnOnce(&mut Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        crate::run::become_supervisor()?;
        if argument.is_some() {
            Frontend::spawn()?.check_version()?;
        }
        let sandbox = argument.map(|argument| (Sandbox::prepare(), argument));
        let (layers, loaded) = crate::supervise::read_layers(flags)?;
        let signals = (argument == Some(SERVE_ARGUMENT)).then(|| Signals::catch(&SIGNALS));
        let signals = signals.transpose().context("cannot catch signals")?;
        let [_, binary] = cordon_supervisor::binaries()?;
        let argv = vec![
            cordon_files::resolve(&binary).into(),
            argument.unwrap_or("mcp").into(),
        ];
        let (places, agent) = (layers.places.clone(), Some((&Loop as _, argv)));
        let live = Live::open(layers, loaded, Vec::new(), agent, crate::run::notices(true))?;
        let mut session = Self {
            live: Arc::clone(&live),
            places,
            sandbox,
            signals,
        };
        let loaded = choice.map_or(Ok(()), |choice| {
            live.load_servers(choice)
                .and_then(|()| live.start_extensions())
        });
        let done = loaded.and_then(|()| work(&mut session));
        let closed = live.close();
        live.log.finish()?;
        closed.and(done)
    }

    /// Runs the loop to its end with the servers that `is_wanted`. Gives its answer, and its notices.
    pub fn run_loop(
        &mut self,
        is_wanted: impl Fn(&Server) -> bool,
    ) -> anyhow::Result<(Value, Vec<String>)> {
        let (sandbox, argument) = self.sandbox.take().context("the loop has run already")?;
        let built_in = self.live.built_in().context("the session has no loop")?;
        let mut setup = built_in.setup(Options::default(), &self.places);
        setup.servers.retain(is_wanted);
        let (sender, attached) = mpsc::channel::<Option<Link>>();
        let (welcome, live) = (sender.clone(), Arc::clone(&self.live));
        *lock(&built_in.welcome) = Some(Box::new(move |link| drop(welcome.send(Some(link)))));
        let null = File::options().read(true).write(true).open("/dev/null")?;
        let running = std::thread::spawn(move || {
            let stdio = match argument == SERVE_ARGUMENT {
                true => crate::run::stdio(),
                false => [null.as_fd(); 3],
            };
            let outcome = live.run_agent(sandbox, stdio, None);
            let _ = sender.send(None);
            outcome
        });
        let (mut answer, mut notices) = (Value::Null, Vec::new());
        if let Some(link) = attached.recv()? {
            link.send(&setup, &[])?;
            if let Some(signals) = self.signals.take() {
                let line = link.0.as_fd().try_clone_to_owned()?;
                std::thread::spawn(move || {
                    let _ =
                        retry_on_intr(|| poll(&mut [PollFd::new(&signals, PollFlags::IN)], None));
                    // The loop leaves when its line is closed.
                    shutdown(line, Shutdown::Write)
                });
            }
            while let Some((news, _)) = link.receive()? {
                match news {
                    News::Notice(notice) if argument == SERVE_ARGUMENT => {
                        say!("{}", printable(notice))
                    }
                    News::Notice(notice) => notices.push(printable(notice)),
                    News::Controlled {
                        result: Ok(body), ..
                    } => answer = body,
                    News::Controlled {
                        result: Err(why), ..
                    }
                    | News::Fatal(why) => bail!(printable(why)),
                    _ => {}
                }
            }
        }
        match running.join().map_err(|_| anyhow!("the loop was lost"))?? {
            Outcome::Ended(Exit::Code(0)) => Ok((answer, notices)),
            Outcome::Ended(exit) => {
                bail!("the agent's loop has ended with status {}", exit.status())
            }
            Outcome::NotStarted(error) => bail!("cannot start the agent's loop: {error}"),
            Outcome::Unconfinable(failure) => Err(failure.into()),
        }
    }
}
