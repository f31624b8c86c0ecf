//! A session around the agent's loop. All that happens in it comes as one queue of events.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use cordon_audit::{self as audit, Kind as EventKind};
use cordon_policy::Decision;
use cordon_protocol::agent::{LOOP_ARGUMENT, Link, News, Objection, Options, Order};
use cordon_protocol::approval::{Answer, Question};
use cordon_protocol::control::Client;
use cordon_sandbox::Prepared;
use cordon_supervisor::agent::Kind;
use cordon_supervisor::builtin::transcripts::{Choice, Transcript};
use cordon_supervisor::builtin::{BuiltIn, lock};
use cordon_supervisor::{JobControl, Layers, Live, Loaded, Outcome, approvals};
use cordon_sys::signal::Signals;
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use serde_json::json;

/// How long the loop may take to leave once it is told to.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Start {
    pub layers: Layers,
    pub loaded: Loaded,
    pub sandbox: Prepared,
    pub options: Options,
    pub choice: Choice,
}

pub enum Event {
    Attached(Link),
    News(News),
    Asked(Box<Question>),
    /// The question with this id waits no longer.
    Settled(u64),
    Signal(i32),
    /// A line of the user's or the host's. `None` is the end.
    Input(Option<String>),
    /// The loop's sandbox has ended.
    Gone(anyhow::Result<Outcome>),
}

/// The queue, from before any thread starts.
pub struct Events {
    pub sender: Sender<Event>,
    receiver: Receiver<Event>,
}

pub struct Front {
    pub live: Arc<Live>,
    pub transcript: Transcript,
    /// Orders that the loop has not finished.
    pub unfinished: usize,
    events: Events,
    link: Option<Arc<Link>>,
    /// What came before the loop did.
    early: VecDeque<Event>,
    is_gone: bool,
}

impl Events {
    /// From here on these signals are events.
    pub fn begin() -> anyhow::Result<Self> {
        let signals = Signals::catch(&[libc::SIGHUP, libc::SIGINT, libc::SIGTERM])
            .context("cannot catch signals")?;
        let (sender, receiver) = mpsc::channel();
        let events = sender.clone();
        thread::spawn(move || {
            cordon_sys::signal::block(&[libc::SIGWINCH]);
            while retry_on_intr(|| poll(&mut [PollFd::new(&signals, PollFlags::IN)], None)).is_ok()
            {
                signals
                    .take()
                    .map(|arrival| events.send(Event::Signal(arrival.signal)));
            }
        });
        Ok(Self { sender, receiver })
    }
}

impl Start {
    /// Runs `talk` in a session, and closes that whatever happens.
    pub fn run(
        self,
        events: Events,
        talk: impl FnOnce(&mut Front) -> anyhow::Result<u8>,
    ) -> anyhow::Result<ExitCode> {
        let transcript = Transcript::open(&self.loaded.context, &self.choice)?;
        let argv = vec![std::env::current_exe()?.into(), LOOP_ARGUMENT.into()];
        let places = self.layers.places.clone();
        let live = Live::open(
            self.layers,
            self.loaded,
            Vec::new(),
            Some((Kind::BuiltIn, argv.clone())),
        )?;
        let mut front = Front {
            live: Arc::clone(&live),
            transcript,
            unfinished: 0,
            events,
            link: None,
            early: VecDeque::new(),
            is_gone: false,
        };
        let source = if matches!(self.choice, Choice::New(_)) {
            "startup"
        } else {
            "resume"
        };
        let status = front
            .launch(self.sandbox, self.options.is_attended)
            .and_then(|link| {
                link.send(&front.built_in().setup(self.options, &places), &[])?;
                front.open(source);
                talk(&mut front)
            });
        front.dismiss();
        let closed = live.close();
        crate::summary::print(
            &live.log.finish()?,
            &live.context(),
            &argv,
            !matches!(status, Ok(0)),
        );
        closed?;
        status.map(ExitCode::from)
    }
}

impl Front {
    fn built_in(&self) -> &BuiltIn {
        self.live
            .built_in()
            .expect("the session was opened for the built-in agent")
    }

    /// Starts the loop's sandbox, and waits for the loop to call.
    fn launch(&mut self, sandbox: Prepared, is_attended: bool) -> anyhow::Result<Arc<Link>> {
        let (events, live) = (self.events.sender.clone(), Arc::clone(&self.live));
        *lock(&self.built_in().welcome) = Some(Box::new(move |link| {
            drop(events.send(Event::Attached(link)))
        }));
        let (events, mut job) = (self.events.sender.clone(), JobControl::in_the_background()?);
        thread::spawn(move || events.send(Event::Gone(live.run_agent(&mut job, sandbox))));
        self.report_servers();
        if is_attended {
            self.listen_for_questions()?;
        }
        let link = loop {
            match self.receive(Duration::MAX)? {
                Some(Event::Attached(link)) => break Arc::new(link),
                other => self.early.extend(other),
            }
        };
        let (events, reader) = (self.events.sender.clone(), Arc::clone(&link));
        thread::spawn(move || {
            while let Ok(Some((news, _))) = reader.receive() {
                let _ = events.send(Event::News(news));
            }
        });
        Ok(Arc::clone(self.link.insert(link)))
    }

    fn report_servers(&self) {
        for server in &self.built_in().servers {
            if let Err(refusal) = &server.reach {
                say!(
                    "{}",
                    printable(format!(
                        "{}: the MCP server {} is left out: {}",
                        refusal.rule.origin, server.name, refusal.why
                    ))
                );
                self.live.log.record(audit::Event {
                    operation: Some(format!("MCP server {}", server.name)),
                    detail: Some(refusal.why.clone()),
                    ..audit::Event::new(EventKind::Permission, Decision::Deny, refusal.rule.clone())
                });
            }
        }
    }

    /// As any operator would.
    fn listen_for_questions(&self) -> anyhow::Result<()> {
        let mut client = Client::connect(&self.live.operator_socket())?;
        client.call("approvals.listen", json!({}))?;
        let events = self.events.sender.clone();
        thread::spawn(move || {
            while let Ok((method, params)) = client.notification() {
                let event = match method.as_str() {
                    "approvals.asked" => serde_json::from_value(params).ok().map(Event::Asked),
                    "approvals.settled" => params["id"].as_u64().map(Event::Settled),
                    _ => None,
                };
                event.map(|event| events.send(event));
            }
        });
        Ok(())
    }

    /// Has the loop take up the transcript.
    pub fn open(&mut self, source: &str) {
        let order = Order::Open(self.transcript.opening(self.built_in(), source));
        self.unfinished += 1;
        self.link
            .iter()
            .for_each(|link| drop(link.send(&order, &[self.transcript.file.as_fd()])));
    }

    /// If the loop has gone, an event says so.
    pub fn order(&mut self, order: &Order) {
        self.unfinished += usize::from(!matches!(order, Order::Interrupt | Order::Answers(_)));
        self.link
            .iter()
            .for_each(|link| drop(link.send(order, &[])));
    }

    /// The next event within `time`. Fails once the loop cannot go on.
    pub fn next(&mut self, time: Duration) -> anyhow::Result<Option<Event>> {
        self.early
            .pop_front()
            .map_or_else(|| self.receive(time), |event| Ok(Some(event)))
    }

    fn receive(&mut self, time: Duration) -> anyhow::Result<Option<Event>> {
        let event = self.events.receiver.recv_timeout(time).ok();
        self.is_gone |= matches!(event, Some(Event::Gone(_)));
        match event {
            Some(Event::News(News::Fatal(why))) => bail!(printable(why)),
            Some(Event::Gone(outcome)) => Err(match outcome? {
                Outcome::Ended(exit) => {
                    anyhow!("the agent's loop has ended with status {}", exit.status())
                }
                Outcome::NotStarted(error) => anyhow!("cannot start the agent's loop: {error}"),
                Outcome::Unconfinable(failure) => failure.into(),
            }),
            Some(Event::News(News::Idle)) => {
                self.unfinished = self.unfinished.saturating_sub(1);
                Ok(event)
            }
            event => Ok(event),
        }
    }

    /// Settles a question, unless that has happened elsewhere. `who` says how the answer came.
    pub fn answer(
        &self,
        question: &Question,
        answer: Answer,
        objection: Option<Objection>,
        who: &str,
    ) {
        if let Some((call, objection)) = question
            .call
            .as_ref()
            .and_then(|call| call.tool_use_id.clone())
            .zip(objection)
        {
            lock(&self.built_in().objections).insert(call, objection);
        }
        let _ = self.live.approvals.answer(
            question.id,
            answer,
            &format!("{} ({who})", approvals::user_name()),
        );
    }

    /// The loop leaves when its line is closed.
    fn dismiss(&mut self) {
        if let Some(link) = self.link.take() {
            let _ = rustix::net::shutdown(&link.0, rustix::net::Shutdown::Both);
        }
        while !self.is_gone && !matches!(self.receive(PATIENCE), Ok(None)) {}
    }
}
