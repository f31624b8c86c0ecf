//! The session around the built-in agent: it starts the loop, joins it to the front end, and serves
//! that. All that happens in it comes as one queue of events.

mod requests;

use std::fs::File;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context as _, anyhow, bail};
use cordon_audit::{Kind, Record};
use cordon_protocol::Channel;
use cordon_protocol::agent::{LOOP_ARGUMENT, Link, Options, Order};
use cordon_protocol::frontend::{self, Interface, Request, SIGNALS, TraceTo, Update};
use cordon_sandbox::Prepared;

use cordon_supervisor::builtin::transcripts::{Choice, Transcript};
use cordon_supervisor::builtin::{BuiltIn, Loop, lock, servers};
use cordon_supervisor::{Layers, Live, Loaded, Outcome};
use cordon_sys::signal::Signals;
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use super::activity::{self, Activity};
use super::client::Client;
use super::frontend::Frontend;
use super::timeline::Timeline;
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
    pub keeps_transcript: bool,
    pub client: Client,
    pub trace: Option<TraceTo>,
    pub interface: Interface,
    pub prompt: Option<String>,
    pub job: JobFlags,
}

enum Event {
    Attached(Link),
    /// `None` once the front end has gone.
    Request(Option<Request>),
    LoopEnded(anyhow::Result<Outcome>),
    Logged(Box<Record>),
}

struct Session {
    live: Arc<Live>,
    transcript: Transcript,
    timeline: Timeline,
    /// Since the timeline last looked at the history.
    has_run_commands: bool,
    activity: Activity,
    client: Client,
    sender: Sender<Event>,
    events: Receiver<Event>,
    /// The line to the loop. Only the front end reads from it.
    link: Option<Link>,
    is_loop_running: bool,
}

/// Runs a whole session, and closes it whatever happens. Call it before any thread starts.
pub fn run(start: Start, frontend: Frontend) -> anyhow::Result<ExitCode> {
    let signals = Signals::catch(&SIGNALS).context("cannot catch signals")?;
    let mut transcript = Transcript::open(&start.loaded.context, &start.choice)?;
    transcript.is_kept = start.keeps_transcript;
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
        timeline: Timeline::open(&live, transcript.id()),
        transcript,
        has_run_commands: false,
        activity: Activity::new(Arc::clone(&frontend.link)),
        client: start.client,
        sender,
        events,
        link: None,
        is_loop_running: false,
    };
    let endpoint = session.built_in().endpoint();
    let checked = endpoint.and_then(|it| it.check_options(&live, &start.options));
    let servers = checked.and_then(|()| live.load_servers(&start.servers));
    let servers = servers.and_then(|()| live.start_extensions());
    let joined = servers.and_then(|()| session.join(&frontend.link));
    let (said, unsaid) = mpsc::channel();
    let status = joined.and_then(|()| {
        let is_terminal = matches!(start.interface, Interface::Terminal(_));
        let errands = is_terminal.then(|| serve_input(&live)).transpose()?;
        let greeting = frontend::Start {
            interface: start.interface,
            prompt: start.prompt,
            read_ahead: std::mem::take(&mut session.client.read_ahead),
            trace: start.trace,
            operator_socket: start.options.is_attended.then(|| live.operator_socket()),
        };
        let ((handover, theirs), stdin, stdout) = (Channel::pair()?, io::stdin(), io::stdout());
        let mut files = vec![theirs.as_fd(), stdin.as_fd(), stdout.as_fd()];
        files.extend(errands.as_ref().map(Channel::as_fd));
        let greet = || frontend.link.send(&greeting, &files);
        if is_terminal {
            // The first frame does not wait for the sandbox, so nothing else may draw meanwhile.
            crate::saying::divert(Some(Box::new(move |line| drop(said.send(line)))));
            greet()?;
            session
                .launch(start.sandbox)
                .inspect_err(|_| frontend.see_out())?;
            session.activity.take_notices(&unsaid);
        } else {
            session.launch(start.sandbox)?;
        }
        let setup = session.built_in().setup(start.options, &places);
        session.link()?.send(&setup, &[])?;
        session.open(match start.choice {
            Choice::New(_) => "startup",
            _ => "resume",
        })?;
        handover.send(&(), &[session.link()?.0.as_fd()])?;
        if !is_terminal {
            greet()?;
        }
        pass_on(signals, Arc::clone(&frontend.link));
        session.serve(&frontend.link)
    });
    crate::saying::divert(None);
    drop(frontend);
    unsaid.try_iter().for_each(|line| say!("{line}"));
    session.dismiss();
    let closed = live.close();
    let has_failed = !matches!(status, Ok(0));
    let tally = live.log.finish()?;
    crate::summary::print(&tally, &live.context(), &argv, has_failed);
    closed?;
    status.map(|status| start.job.judge(&tally, status.into()))
}

/// Gives the front end's end of the line.
fn serve_input(live: &Arc<Live>) -> io::Result<Channel> {
    let ((ours, theirs), live) = (Channel::pair()?, Arc::clone(live));
    thread::spawn(move || cordon_supervisor::builtin::input::serve(&live, &ours));
    Ok(theirs)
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

    /// Has the hooks and the log reach the front end, and takes up what the user has allowed before.
    fn join(&self, frontend: &Arc<Link>) -> anyhow::Result<()> {
        let (built_in, frontend) = (self.built_in(), Arc::clone(frontend));
        let report = move |report| drop(frontend.send(&Update::Report(report), &[]));
        built_in
            .callbacks
            .to_frontend
            .get_or_init(|| Box::new(report));
        let events = self.sender.clone();
        self.live.log.observe(move |record| {
            if activity::is_of_interest(record) {
                let _ = events.send(Event::Logged(Box::new(record.clone())));
            }
        });
        if self.client.may_bypass {
            built_in.mode.offer_bypass();
        }
        self.live.admit_approved_folders()
    }

    fn take_record(&mut self, record: Record) {
        self.has_run_commands |= record.kind == Kind::Exit;
        if record
            .changes
            .is_some_and(|changes| changes != Default::default())
        {
            self.note_changes();
        }
        self.activity.take(record, &self.live);
    }

    fn note_changes(&mut self) {
        let entries = match std::mem::take(&mut self.has_run_commands) {
            true => self.timeline.note(),
            false => return,
        };
        if !entries.is_empty() {
            self.save_timeline();
            if self.activity.is_watched() {
                self.activity.add_changed(self.timeline.files_of(&entries));
            }
        }
    }

    fn save_timeline(&self) {
        if self.transcript.resumable().is_some()
            && let Err(error) = self.timeline.save()
        {
            say!("this conversation's files cannot be rewound once it has ended: {error}");
        }
    }

    /// Starts the loop's sandbox, and waits for the loop to call.
    fn launch(&mut self, sandbox: Prepared) -> anyhow::Result<()> {
        let (events, live) = (self.sender.clone(), Arc::clone(&self.live));
        *lock(&self.built_in().welcome) = Some(Box::new(move |link| {
            drop(events.send(Event::Attached(link)))
        }));
        // The loop never holds the client's lines, on which it could pass for the front end.
        let null = File::options().read(true).write(true).open("/dev/null")?;
        let events = self.sender.clone();
        thread::spawn(move || {
            let stdio = [null.as_fd(), null.as_fd(), rustix::stdio::stderr()];
            events.send(Event::LoopEnded(live.run_agent(sandbox, stdio, None)))
        });
        self.is_loop_running = true;
        self.report_servers();
        while self.link.is_none() {
            match self.events.recv()? {
                Event::Attached(link) => self.link = Some(link),
                Event::LoopEnded(outcome) => return Err(self.note_end(outcome)),
                Event::Request(_) | Event::Logged(_) => {}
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
                Event::Logged(record) => {
                    self.take_record(*record);
                    continue;
                }
                Event::Attached(_) => continue,
            };
            // If the front end has gone, an event says so.
            let _ = frontend.send(&update, &[]);
        }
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
