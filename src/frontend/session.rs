//! The lines to the loop and to the supervisor. All that happens comes as one queue of events.

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context as _, bail};
use cordon_protocol::Channel;
use cordon_protocol::agent::{Initialization, Link, News, Objection, Order};
use cordon_protocol::approval::{Answer, Question, QuestionUpdate};
use cordon_protocol::control::Client;
use cordon_protocol::frontend::{Report, Request, Update};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::trace::Trace;

const SUPERVISOR_GONE: &str = "the supervisor has gone";

pub enum Event {
    News(News),
    Supervisor(Report),
    /// To the client's request with this number, from a thread of the front end's own.
    Answered(u64, Result<Value, String>),
    Asked(Box<Question>),
    /// The question with this id waits no longer.
    Settled(u64),
    Signal(i32),
    /// A line of the user's or the host's. `None` is the end.
    Input(Option<String>),
    /// The session cannot go on, for this reason.
    Failed(String),
}

pub struct Session {
    /// Orders that the loop has not finished.
    pub unfinished: usize,
    pub sender: Sender<Event>,
    pub trace: Option<Trace>,
    /// The client's `initialize` request, or null, once the loop has been told to begin.
    first_request: Option<Value>,
    events: Receiver<Event>,
    replies: Receiver<Result<String, String>>,
    supervisor: Arc<Link>,
    agent: Arc<OnceLock<Option<Link>>>,
}

impl Session {
    /// The line to the loop comes on `handover`, before the supervisor replies to anything.
    pub fn new(supervisor: Link, handover: Channel) -> Self {
        let ((sender, events), (replier, replies)) = (mpsc::channel(), mpsc::channel());
        let session = Self {
            // The supervisor has sent the first.
            unfinished: 1,
            trace: None,
            first_request: None,
            sender,
            events,
            replies,
            supervisor: Arc::new(supervisor),
            agent: Arc::default(),
        };
        let agent = Arc::clone(&session.agent);
        session.feed(move |events| {
            let Some(agent) = agent.get_or_init(|| {
                let ((), mut files) = handover.receive().ok()??;
                Some(Link(files.pop()?.into()))
            }) else {
                let _ = events.send(Event::Failed("the loop has not started".to_owned()));
                return;
            };
            while let Ok(Some((news, _))) = agent.receive() {
                if !is_forged(&news) {
                    let _ = events.send(Event::News(news));
                }
            }
        });
        let supervisor = Arc::clone(&session.supervisor);
        session.feed(move |events| {
            while let Ok(Some((update, _))) = supervisor.receive() {
                match update {
                    Update::Reply(reply) => drop(replier.send(reply)),
                    Update::Signal(signal) => drop(events.send(Event::Signal(signal))),
                    Update::Report(report) => drop(events.send(Event::Supervisor(report))),
                    Update::LoopEnded(how) => drop(events.send(Event::Failed(how))),
                }
            }
            let _ = events.send(Event::Failed(SUPERVISOR_GONE.to_owned()));
        });
        session
    }

    /// Runs a source of events on a thread of its own.
    fn feed(&self, source: impl FnOnce(Sender<Event>) + Send + 'static) {
        let events = self.sender.clone();
        thread::spawn(move || {
            // The line editor's handler must interrupt the editor's read, and no other thread's.
            cordon_sys::signal::block(&[libc::SIGWINCH]);
            source(events);
        });
    }

    /// As any operator would.
    pub fn listen_for_questions(&self, socket: &Path) -> anyhow::Result<()> {
        let mut client = Client::connect(socket)?;
        client.call("approvals.listen", json!({}))?;
        self.feed(move |events| {
            while let Ok((method, params)) = client.notification() {
                let event =
                    QuestionUpdate::from_notification(&method, params).map(|update| match update {
                        QuestionUpdate::Asked(question) => Event::Asked(question),
                        QuestionUpdate::Settled { id, .. } => Event::Settled(id),
                    });
                event.map(|event| events.send(event));
            }
        });
        Ok(())
    }

    /// If the loop has gone, an event says so.
    pub fn order(&mut self, order: &Order) {
        self.order_with(order, &[]);
    }

    pub fn order_with(&mut self, order: &Order, files: &[BorrowedFd<'_>]) {
        self.unfinished += usize::from(!matches!(
            order,
            Order::Interrupt
                | Order::Answers(_)
                | Order::Begin(_)
                | Order::Control { .. }
                | Order::Response { .. }
        ));
        self.note("to the loop", order);
        if let Some(agent) = self.agent.wait() {
            let _ = agent.send(order, files);
        }
    }

    /// Lets the loop start, with what `request` says. Only the first call counts.
    pub fn begin(&mut self, request: &Value) {
        if self.first_request.is_none() {
            self.first_request = Some(request.clone());
            let initialization = Initialization::deserialize(request).unwrap_or_default();
            self.order(&Order::Begin(Box::new(initialization)));
        }
    }

    pub fn first_request(&self) -> Option<&Value> {
        self.first_request.as_ref()
    }

    fn note(&self, route: &str, message: &impl serde::Serialize) {
        self.trace
            .iter()
            .for_each(|trace| trace.note(route, message));
    }

    /// As [`Self::request`], for a reply that is a value.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> anyhow::Result<T> {
        Ok(serde_json::from_str(&self.request(request)?)?)
    }

    /// Asks the supervisor, and waits until it has done the work.
    pub fn request(&self, request: &Request) -> anyhow::Result<String> {
        self.note("to the supervisor", request);
        self.supervisor.send(request, &[])?;
        let reply = self.replies.recv().context(SUPERVISOR_GONE)?;
        reply.map_err(anyhow::Error::msg)
    }

    /// The next event within `time`. Fails once the session cannot go on.
    pub fn next(&mut self, time: Duration) -> anyhow::Result<Option<Event>> {
        let event = self.events.recv_timeout(time).ok();
        match &event {
            Some(Event::News(news)) => self.note("from the loop", news),
            Some(Event::Supervisor(report)) => self.note("from the supervisor", report),
            _ => {}
        }
        match &event {
            Some(Event::News(News::Fatal(why)) | Event::Failed(why)) => bail!("{why}"),
            Some(Event::News(News::Idle)) => self.unfinished = self.unfinished.saturating_sub(1),
            _ => {}
        }
        Ok(event)
    }

    /// Settles a question, unless that has happened elsewhere. `via` says how the answer came.
    pub fn answer(
        &self,
        question: &Question,
        answer: Answer,
        objection: Option<Objection>,
        via: &str,
    ) {
        let call = question.call.as_ref();
        // If the supervisor has gone, an event says so.
        let _ = self.request(&Request::Settle {
            question: question.id,
            answer,
            objection: call
                .and_then(|call| call.tool_use_id.clone())
                .zip(objection),
            via: via.to_owned(),
        });
    }

    pub fn exit(self, status: anyhow::Result<u8>) -> io::Result<()> {
        let status = status.map_err(|error| format!("{error:#}"));
        self.supervisor.send(&Request::Exit(status), &[])
    }
}

/// Whether only an interactive client gets this line.
pub fn is_cordons(line: &Value) -> bool {
    line["subtype"]
        .as_str()
        .is_some_and(|subtype| subtype.starts_with("cordon_"))
}

/// The loop reads what the model says, so it may not speak for the supervisor, the front end or the user.
fn is_forged(news: &News) -> bool {
    let News::Line(line) = news else { return false };
    let word = |member| line[member].as_str().unwrap_or_default();
    let is_own = matches!(
        word("type"),
        "system" | "assistant" | "user" | "result" | "stream_event"
    );
    let sets_mode = word("subtype") == "status" && line.get("permissionMode").is_some();
    !is_own
        || sets_mode
        || line.get("isReplay").is_some()
        || matches!(
            word("subtype"),
            "cordon_refusal" | "cordon_activity" | "cordon_state"
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loop_cannot_speak_for_the_supervisor_the_front_end_or_the_user() {
        let system = |subtype| json!({"type": "system", "subtype": subtype});
        for line in [
            json!({"type": "control_request", "request": {"subtype": "can_use_tool"}}),
            json!({"type": "control_response"}),
            json!({"type": "control_cancel_request"}),
            json!({"type": "user", "isReplay": true}),
            json!({"type": "system", "subtype": "status", "permissionMode": "plan"}),
            json!(["assistant"]),
            system("cordon_refusal"),
            system("cordon_activity"),
            system("cordon_state"),
        ] {
            assert!(is_forged(&News::Line(line.clone())), "{line}");
        }
        for line in [
            json!({"type": "assistant"}),
            json!({"type": "user"}),
            json!({"type": "result", "subtype": "success"}),
            system("status"),
            system("cordon_tasks"),
        ] {
            assert!(!is_forged(&News::Line(line.clone())), "{line}");
        }
    }
}
