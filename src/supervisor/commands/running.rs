//! Attends one command of a live session: collects its refusals, and gives its result.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use anyhow::anyhow;
use cordon_audit::Record;
use cordon_policy::Decision;
use cordon_protocol::broker::Exit;

use super::{Finished, Handle, Running, lock};
use crate::context::Context;
use crate::session::{Command, KILLED, Outcome, Session};

/// A result holds no more. The log has them all.
const MOST_REFUSALS: usize = 256;

type Caller = SyncSender<anyhow::Result<Finished>>;

/// The threads that attend a session's commands.
pub struct Attendants {
    session: Arc<Session>,
    state: Mutex<State>,
    all_done: Condvar,
    begun: Condvar,
}

#[derive(Default)]
struct State {
    posts: usize,
    /// Those of them that have a command.
    commands: usize,
    /// For each command that has no result yet.
    refusals: HashMap<u64, Vec<Record>>,
    first_failure: Option<String>,
}

/// One command's place among the attendants.
pub struct Post {
    attendants: Arc<Attendants>,
    id: Option<u64>,
}

impl Attendants {
    pub fn hearing(session: &Arc<Session>) -> Arc<Self> {
        let attendants = Arc::new(Self {
            session: Arc::clone(session),
            state: Mutex::default(),
            all_done: Condvar::new(),
            begun: Condvar::new(),
        });
        let weak = Arc::downgrade(&attendants);
        session.log.observe(move |record| {
            if let (Some(id), Decision::Deny) = (record.command_id, record.decision)
                && let Some(attendants) = weak.upgrade()
                && let Some(refusals) = lock(&attendants.state).refusals.get_mut(&id)
                && refusals.len() < MOST_REFUSALS
            {
                refusals.push(record.clone());
            }
        });
        attendants
    }

    pub fn post(self: &Arc<Self>) -> Post {
        lock(&self.state).posts += 1;
        Post {
            attendants: Arc::clone(self),
            id: None,
        }
    }

    pub fn wait_for_a_command(&self) {
        drop(
            self.begun
                .wait_while(lock(&self.state), |state| state.commands == 0),
        );
    }

    pub fn wait_for_all(&self) -> anyhow::Result<()> {
        let busy = |state: &mut State| state.posts > 0;
        let done = self.all_done.wait_while(lock(&self.state), busy);
        let failure = done
            .unwrap_or_else(PoisonError::into_inner)
            .first_failure
            .take();
        failure.map_or(Ok(()), |failure| Err(anyhow!(failure)))
    }
}

impl Post {
    /// Starts collecting the refusals of command `id`.
    pub fn assign(mut self, id: u64) -> Self {
        let mut state = lock(&self.attendants.state);
        state.refusals.insert(id, Vec::new());
        state.commands += 1;
        drop(state);
        self.attendants.begun.notify_all();
        self.id = Some(id);
        self
    }

    pub(super) fn attend(self, command: Command, context: Arc<Context>) -> io::Result<Running> {
        let (to_caller, result) = sync_channel(1);
        let running = Running {
            id: self.id.unwrap_or_default(),
            handle: Handle::Sandbox(Arc::downgrade(&command.sandbox)),
            result,
        };
        std::thread::Builder::new().spawn(move || self.see_out(command, &context, to_caller))?;
        Ok(running)
    }

    fn see_out(&self, mut command: Command, context: &Context, caller: Caller) {
        let (session, mut caller) = (&self.attendants.session, Some(caller));
        let outlived = |outcome| self.answer(caller.take(), outcome);
        let outcome = command.follow(session, context, None, None, outlived);
        // With nothing on record there is nothing to scrub, and no need to wait for the kernel to
        // take the namespaces apart.
        if let Ok(Some(Outcome::Ended(exit @ Exit::Code(_)))) = outcome
            && command.journal.is_blank()
        {
            self.answer(caller.take(), Ok(Outcome::Ended(exit)));
        }
        let outcome = command.finish(&session.log).and(outcome);
        // When a broker dies, the kernel kills all that it brokered for.
        self.answer(caller, outcome.map(|outcome| outcome.unwrap_or(KILLED)));
    }

    /// Gives the result if the caller has none yet. A failure is kept for the session's end too.
    fn answer(&self, caller: Option<Caller>, outcome: anyhow::Result<Outcome>) {
        let mut state = lock(&self.attendants.state);
        if let Err(error) = &outcome {
            state.first_failure.get_or_insert(format!("{error:#}"));
        }
        let refusals = self.id.and_then(|id| state.refusals.remove(&id));
        if let Some(caller) = caller {
            let _ = caller.send(outcome.map(|outcome| Finished {
                outcome,
                refusals: refusals.unwrap_or_default(),
            }));
        }
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        let mut state = lock(&self.attendants.state);
        state.posts -= 1;
        state.commands -= usize::from(self.id.is_some());
        self.id.map(|id| state.refusals.remove(&id));
        self.attendants.all_done.notify_all();
    }
}
