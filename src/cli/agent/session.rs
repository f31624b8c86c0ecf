//! The session around the built-in agent: it starts the loop, joins it to the front end, and serves
//! that. All that happens in it comes as one queue of events.

use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context as _, anyhow, bail};
use cordon_policy::Layer;
use cordon_policy::tools::Mode;
use cordon_protocol::agent::{LOOP_ARGUMENT, Link, Options, Order};
use cordon_protocol::frontend::{self, Interface, Request, SIGNALS, Update};
use cordon_sandbox::Prepared;
use cordon_settings::Status;
use cordon_supervisor::builtin::transcripts::{Choice, Transcript};
use cordon_supervisor::builtin::{BuiltIn, Loop, lock, servers};
use cordon_supervisor::{Layers, Live, Loaded, Outcome, approvals};
use cordon_sys::signal::Signals;
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use super::frontend::Frontend;
use super::undo::Turns;
use crate::job::JobFlags;

/// How long the loop may take to leave once it is told to.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Start {
    pub layers: Layers,
    pub loaded: Loaded,
    pub sandbox: Prepared,
    pub options: Options,
    pub servers: servers::Choice,
    pub choice: Choice,
    pub interface: Interface,
    pub prompt: Option<String>,
    pub job: JobFlags,
}

enum Event {
    Attached(Link),
    /// `None` once the front end has gone.
    Request(Option<Request>),
    LoopEnded(anyhow::Result<Outcome>),
}

struct Session {
    live: Arc<Live>,
    transcript: Transcript,
    turns: Turns,
    sender: Sender<Event>,
    events: Receiver<Event>,
    /// The line to the loop. Only the front end reads from it.
    link: Option<Link>,
    is_loop_running: bool,
}

/// Runs a whole session, and closes it whatever happens. Call it before any thread starts.
pub fn run(start: Start, frontend: Frontend) -> anyhow::Result<ExitCode> {
    let signals = Signals::catch(&SIGNALS).context("cannot catch signals")?;
    let transcript = Transcript::open(&start.loaded.context, &start.choice)?;
    let argv = vec![frontend.binary.clone().into(), LOOP_ARGUMENT.into()];
    let places = start.layers.places.clone();
    let agent = Some((&Loop as _, argv.clone()));
    let live = Live::open(
        start.layers,
        start.loaded,
        Vec::new(),
        agent,
        crate::run::notices(true),
    )?;
    start.job.prepare(&live.log);
    let (sender, events) = mpsc::channel();
    let mut session = Session {
        live: Arc::clone(&live),
        transcript,
        turns: Turns::default(),
        sender,
        events,
        link: None,
        is_loop_running: false,
    };
    let servers = live.load_servers(&start.servers);
    let launched = servers.and_then(|()| session.launch(start.sandbox));
    let status = launched.and_then(|()| {
        let greeting = frontend::Start {
            interface: start.interface,
            prompt: start.prompt,
            operator_socket: start.options.is_attended.then(|| live.operator_socket()),
        };
        let setup = session.built_in().setup(start.options, &places);
        session.link()?.send(&setup, &[])?;
        session.open(match start.choice {
            Choice::New(_) => "startup",
            _ => "resume",
        })?;
        let (stdin, stdout) = (io::stdin(), io::stdout());
        let files = [session.link()?.0.as_fd(), stdin.as_fd(), stdout.as_fd()];
        frontend.link.send(&greeting, &files)?;
        pass_on(signals, Arc::clone(&frontend.link));
        session.serve(&frontend.link)
    });
    drop(frontend);
    session.dismiss();
    let closed = live.close();
    let has_failed = !matches!(status, Ok(0));
    let tally = live.log.finish()?;
    crate::summary::print(&tally, &live.context(), &argv, has_failed);
    closed?;
    status.map(|status| start.job.judge(&tally, status.into()))
}

fn pass_on(signals: Signals, frontend: Arc<Link>) {
    thread::spawn(move || {
        while retry_on_intr(|| poll(&mut [PollFd::new(&signals, PollFlags::IN)], None)).is_ok() {
            if let Some(arrival) = signals.take() {
                let _ = frontend.send(&Update::Signal(arrival.signal), &[]);
            }
        }
    });
}

impl Session {
    fn built_in(&self) -> &BuiltIn {
        self.live
            .built_in()
            .expect("the session was opened for the built-in agent")
    }

    fn link(&self) -> anyhow::Result<&Link> {
        self.link.as_ref().context("the loop has not started")
    }

    /// Starts the loop's sandbox, and waits for the loop to call.
    fn launch(&mut self, sandbox: Prepared) -> anyhow::Result<()> {
        let (events, live) = (self.sender.clone(), Arc::clone(&self.live));
        *lock(&self.built_in().welcome) = Some(Box::new(move |link| {
            drop(events.send(Event::Attached(link)))
        }));
        let (events, stdio) = (self.sender.clone(), crate::run::stdio());
        thread::spawn(move || events.send(Event::LoopEnded(live.run_agent(sandbox, stdio, None))));
        self.is_loop_running = true;
        self.report_servers();
        while self.link.is_none() {
            match self.events.recv()? {
                Event::Attached(link) => self.link = Some(link),
                Event::LoopEnded(outcome) => return Err(self.note_end(outcome)),
                Event::Request(_) => {}
            }
        }
        Ok(())
    }

    fn report_servers(&self) {
        for notice in self.built_in().servers.take_notices() {
            say!("{notice}");
        }
    }

    /// Has the loop take up the transcript. The front end must not be writing to it meanwhile.
    fn open(&self, source: &str) -> anyhow::Result<()> {
        let order = Order::Open(self.transcript.opening(self.built_in(), source));
        Ok(self.link()?.send(&order, &[self.transcript.file.as_fd()])?)
    }

    /// Gives the exit status.
    fn serve(&mut self, frontend: &Arc<Link>) -> anyhow::Result<u8> {
        let (events, reader) = (self.sender.clone(), Arc::clone(frontend));
        thread::spawn(move || {
            while let Ok(Some((request, _))) = reader.receive() {
                let _ = events.send(Event::Request(Some(request)));
            }
            events.send(Event::Request(None))
        });
        loop {
            let update = match self.events.recv()? {
                Event::Request(None) => bail!("the agent's front end has ended without a word"),
                Event::Request(Some(Request::Exit(status))) => {
                    return status.map_err(|why| anyhow!(printable(why)));
                }
                Event::Request(Some(request)) => {
                    Update::Reply(self.reply(request).map_err(|error| format!("{error:#}")))
                }
                Event::LoopEnded(outcome) => {
                    Update::LoopEnded(format!("{:#}", self.note_end(outcome)))
                }
                Event::Attached(_) => continue,
            };
            // If the front end has gone, an event says so.
            let _ = frontend.send(&update, &[]);
        }
    }

    fn reply(&mut self, request: Request) -> anyhow::Result<String> {
        match request {
            Request::Settle {
                question,
                answer,
                objection,
                via,
            } => {
                lock(&self.built_in().objections).extend(objection);
                let who = format!("{} ({via})", approvals::user_name());
                let _ = self.live.approvals.answer(question, answer, &who);
            }
            Request::NewConversation => {
                self.transcript = Transcript::open(&self.live.context(), &Choice::New(None))?;
                self.open("clear")?;
            }
            Request::ResumableId => return Ok(self.transcript.resumable().unwrap_or("").into()),
            Request::Mode => return Ok(self.live.context().policy.tools.mode.name().into()),
            Request::SetMode { mode, via } => {
                let named =
                    Mode::named(&mode).with_context(|| format!("there is no mode {mode}"))?;
                let who = format!("{} ({via})", approvals::user_name());
                self.live
                    .set_mode(named, &who)
                    .map_err(anyhow::Error::msg)?;
            }
            Request::Policy => return Ok(self.describe_policy()),
            Request::EndTurn => self.turns.note(&self.live),
            Request::Undo => return self.turns.undo(&self.live),
            Request::Exit(_) => {}
        }
        Ok(String::new())
    }

    fn describe_policy(&self) -> String {
        self.live.refresh();
        let context = self.live.context();
        let mut text = format!(
            "The permission mode is {}. Over the default policy:\n",
            context.policy.tools.mode.name()
        );
        for setting in context
            .settings
            .merged
            .all()
            .filter(|setting| setting.layer() != Layer::Default)
        {
            let status = match setting.status {
                Status::InForce => "",
                Status::Replaced => continue,
                Status::Untrusted => ", not trusted",
                Status::Locked(_) | Status::Ignored => ", not in force",
            };
            let rule = setting.rule();
            text += &format!(
                "  {}\n",
                printable(format!("{rule}  ({}{status})", rule.origin))
            );
        }
        text + "`cordon policy show` lists the defaults too.\n"
    }

    /// The loop ends only when it is dismissed, so any other end is a failure.
    fn note_end(&mut self, outcome: anyhow::Result<Outcome>) -> anyhow::Error {
        self.is_loop_running = false;
        match outcome {
            Ok(Outcome::Ended(exit)) => {
                anyhow!("the agent's loop has ended with status {}", exit.status())
            }
            Ok(Outcome::NotStarted(error)) => anyhow!("cannot start the agent's loop: {error}"),
            Ok(Outcome::Unconfinable(failure)) => failure.into(),
            Err(error) => error,
        }
    }

    /// The loop leaves when its line is closed.
    fn dismiss(&mut self) {
        if let Some(link) = self.link.take() {
            let _ = rustix::net::shutdown(&link.0, rustix::net::Shutdown::Both);
        }
        while self.is_loop_running
            && let Ok(event) = self.events.recv_timeout(PATIENCE)
        {
            self.is_loop_running = !matches!(event, Event::LoopEnded(_));
        }
    }
}
