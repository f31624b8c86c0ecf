//! The loop's line to the front end, which owns the terminal and the output.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use anyhow::Context as _;
use cordon_protocol::Channel;
use cordon_protocol::agent::{Link, News, Order, Setup};
use serde_json::{Value, json};

use super::cancel::Cancel;
use super::lock;
use super::supervisor::Supervisor;

/// The body of a control response, or why there is none.
pub type Answer = Result<Value, String>;

/// An order, with its descriptors and the signal that interrupts it.
pub type Work = (Order, Vec<OwnedFd>, Cancel);

/// What the front end has sent.
pub struct Inbox {
    pub orders: Receiver<Work>,
    /// The control requests that do not wait for a turn's end, with their ids.
    pub requests: Receiver<(u64, Value)>,
}

pub struct Frontend {
    link: Link,
    is_closed: AtomicBool,
    waiting: Mutex<Option<Sender<Result<Value, String>>>>,
    last_request: AtomicU64,
    /// Those who wait for the client's answer, by the request's id.
    requests: Mutex<HashMap<u64, Sender<Answer>>>,
}

impl Frontend {
    /// Hands the supervisor a line to pass on, reads the set-up from it, and goes on reading orders.
    pub fn open(
        supervisor: &Supervisor,
        waits_for_idle: fn(&Value) -> bool,
    ) -> anyhow::Result<(Arc<Self>, Setup, Inbox)> {
        let (ours, theirs) = Channel::pair()?;
        supervisor.call_with(
            "agent.attach",
            json!({}),
            &[theirs.as_fd()],
            &Cancel::default(),
        )?;
        drop(theirs);
        let link = Link(ours);
        let (setup, _) = link.receive()?.context("the supervisor has gone")?;
        let frontend = Arc::new(Self {
            link,
            is_closed: AtomicBool::new(false),
            waiting: Mutex::default(),
            last_request: AtomicU64::new(0),
            requests: Mutex::default(),
        });
        let (queue, orders) = mpsc::channel();
        let (controls, requests) = mpsc::channel();
        let reader = Arc::clone(&frontend);
        std::thread::Builder::new()
            .spawn(move || reader.read(&queue, &controls, waits_for_idle))?;
        Ok((frontend, setup, Inbox { orders, requests }))
    }

    fn read(
        &self,
        queue: &Sender<Work>,
        controls: &Sender<(u64, Value)>,
        waits_for_idle: fn(&Value) -> bool,
    ) {
        let mut cancel = Cancel::default();
        while let Ok(Some((order, files))) = self.link.receive() {
            match order {
                Order::Interrupt => std::mem::take(&mut cancel).set(),
                Order::Answers(answers) => {
                    drop(lock(&self.waiting).take().map(|asker| asker.send(answers)))
                }
                Order::Response { id, result } => drop(
                    lock(&self.requests)
                        .remove(&id)
                        .map(|asker| asker.send(result)),
                ),
                Order::Control { id, request } if !waits_for_idle(&request) => {
                    drop(controls.send((id, request)))
                }
                order => drop(queue.send((order, files, cancel.clone()))),
            }
        }
        self.is_closed.store(true, Ordering::SeqCst);
        cancel.set();
        for (_, asker) in lock(&self.requests).drain() {
            let _ = asker.send(Err("the session has ended".to_owned()));
        }
    }

    /// The session has ended. That cancels the work in hand, though the user did not.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    /// If the other end has gone, the reader finds that out.
    pub fn tell(&self, news: News) {
        let _ = self.link.send(&news, &[]);
    }

    pub fn notice(&self, notice: impl ToString) {
        self.tell(News::Notice(notice.to_string()));
    }

    /// Puts a `control_request` to the client, and waits for the body of its response.
    pub fn request(&self, request: Value, cancel: &Cancel) -> Answer {
        let id = self.last_request.fetch_add(1, Ordering::Relaxed);
        let (sender, answer) = mpsc::channel();
        lock(&self.requests).insert(id, sender.clone());
        let _guard = cancel.on(move || drop(sender.send(Err("interrupted".to_owned()))));
        self.tell(News::Request { id, request });
        let answer = answer.recv();
        if lock(&self.requests).remove(&id).is_some() {
            self.tell(News::Withdrawn(id));
        }
        answer.map_err(|error| error.to_string())?
    }

    /// Puts the model's questions to the user.
    pub fn ask(&self, call: &str, input: &Value, cancel: &Cancel) -> Result<Value, String> {
        let (sender, answers) = mpsc::channel();
        *lock(&self.waiting) = Some(sender.clone());
        let _guard = cancel.on(move || drop(sender.send(Err("interrupted".to_owned()))));
        self.tell(News::Questions(call.to_owned(), input.clone()));
        answers.recv().map_err(|error| error.to_string())?
    }
}
