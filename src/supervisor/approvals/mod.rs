//! Asks a person where the policy wants one, and remembers the answer.
//!
//! A question goes to every `cordon approve` (`socket`) and to every operator that listens on the
//! control socket. The first answer stands. `store` keeps those that last, and `unconfined` is what
//! an approved command leaves the sandbox by.

mod folders;
mod pending;
mod respondent;
pub mod socket;
mod store;
mod unconfined;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};
use tokio::sync::oneshot;

pub use folders::{approved_folders, folder_layer};
pub use respondent::Respondent;
pub use socket::user_name;
pub use store::{Grant, Store};
pub use unconfined::UnconfinedCommand;
pub(crate) use unconfined::{Writable, find_program};

use crate::context::Context;
use cordon_audit::{Event, Kind, Log};
use cordon_gateway::{Approval, ApprovalRequest, Approver, Refusal};
use cordon_policy::network::Host;
use cordon_policy::{Decision, Layer, Origin, Rule};
use cordon_protocol::approval::{Answer, Question, Subject};
use cordon_settings::keys::LOCAL_PORTS;
use cordon_text::printable;

/// Questions that wait at once.
const MOST_PENDING: usize = 16;
/// New questions within [`WINDOW`].
const MOST_RECENT: usize = 60;
/// Also how long a no stands, so that a program's retries do not ask again.
const WINDOW: Duration = Duration::from_secs(60);

type Outcome = Result<Approval, Refusal>;

/// One session's approvals. Making it does no I/O.
pub struct Approvals {
    this: Weak<Self>,
    log: Log,
    state_dir: PathBuf,
    workspace: PathBuf,
    store: Store,
    /// Questions go to every `cordon approve`.
    calls_out: bool,
    opens_local_ports: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    timeout: Duration,
    last_id: u64,
    pending: BTreeMap<u64, Pending>,
    listeners: Vec<Arc<dyn Respondent>>,
    recent: VecDeque<Instant>,
    declined: HashMap<Subject, Instant>,
    /// The locked files of the approvals that end with the session, by id.
    held: HashMap<String, File>,
}

struct Pending {
    question: Question,
    request: ApprovalRequest,
    waiters: Vec<oneshot::Sender<Outcome>>,
    /// Those who were called for this question alone.
    called: Vec<Arc<dyn Respondent>>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadAnswer {
    #[error("that question is not waiting for an answer")]
    Settled,
    #[error("the longest answer to that question is \"{}\"", .0.word())]
    TooLong(Answer),
}

impl Approvals {
    pub fn new(context: &Context, log: &Log) -> Arc<Self> {
        Self::with(context, log, true, false)
    }

    /// For `cordon run`, which asks only at its own terminal.
    pub fn for_run(context: &Context, log: &Log) -> Arc<Self> {
        let lock = context
            .settings
            .merged
            .locks
            .binding(Layer::User, LOCAL_PORTS);
        Self::with(context, log, false, lock.is_none())
    }

    fn with(context: &Context, log: &Log, calls_out: bool, opens_local_ports: bool) -> Arc<Self> {
        let timeout = context.policy.approval_timeout;
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            log: log.clone(),
            state_dir: context.state_dir.clone(),
            workspace: context.workspace.root.clone(),
            store: Store::new(&context.state_dir),
            calls_out,
            opens_local_ports,
            state: Mutex::new(State {
                timeout,
                ..State::default()
            }),
        })
    }

    /// For the questions from now on.
    pub fn set_timeout(&self, timeout: Duration) {
        self.state().timeout = timeout;
    }

    /// Tells `listener` of each question from now on, and gives those that are waiting.
    pub fn listen(&self, listener: Arc<dyn Respondent>) -> Vec<Question> {
        let mut state = self.state();
        state
            .listeners
            .retain(|other| !other.is_gone() && !Arc::ptr_eq(other, &listener));
        state.listeners.push(listener);
        state
            .pending
            .values()
            .map(|pending| pending.question.clone())
            .collect()
    }

    /// The approvals that hold in this session.
    pub fn list(&self) -> Vec<Grant> {
        let (mut grants, _) = self.store.list();
        grants.retain(|grant| self.find(&grant.subject, grant.lasts).as_ref() == Some(grant));
        grants
    }

    pub fn revoke(&self, id: &str, who: &str) -> anyhow::Result<()> {
        revoke(&self.store, &self.log, id, who)
    }

    /// Withdraws the questions that wait, and ends the session's own approvals.
    pub fn close(&self) {
        let waiting: Vec<_> = self.state().pending.keys().copied().collect();
        for id in waiting {
            self.give_up(id, Refusal::Withdrawn);
        }
        for (id, _file) in std::mem::take(&mut self.state().held) {
            let _ = self.store.remove(&id);
        }
    }

    fn find(&self, subject: &Subject, lasts: Answer) -> Option<Grant> {
        self.store
            .find(&self.workspace, subject, lasts, self.log.session())
    }

    fn standing(&self, subject: &Subject, longest: Answer) -> Option<Approval> {
        let terms = [Answer::Session, Answer::Always]
            .into_iter()
            .filter(|&lasts| lasts <= longest);
        let grant = terms.filter_map(|lasts| self.find(subject, lasts)).next()?;
        Some(approval(
            grant.subject,
            grant.lasts,
            &grant.approver,
            Some(&grant.id),
        ))
    }

    fn call_all(&self) -> Vec<socket::Connection> {
        match self.calls_out {
            true => socket::call_all(&self.state_dir),
            false => Vec::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Approver for Approvals {
    fn could_approve(&self, host: &str, port: Option<u16>, longest: Answer) -> bool {
        let is_approved = || match port {
            Some(port) => self
                .standing(
                    &Subject::Host {
                        host: host.to_owned(),
                        port,
                    },
                    longest,
                )
                .is_some(),
            None => self.store.list().0.iter().any(|grant| {
                matches!(&grant.subject, Subject::Host { host: approved, .. } if approved == host)
                    && self.standing(&grant.subject, longest).is_some()
            }),
        };
        let has_listeners = self.state().has_listeners();
        has_listeners || !self.call_all().is_empty() || is_approved()
    }

    fn ask(&self, request: ApprovalRequest) -> oneshot::Receiver<Outcome> {
        let (sender, receiver) = oneshot::channel();
        // Under the lock, an answer is either stored already or still to come.
        let mut state = self.state();
        state.forget_the_past();
        if let Some(approval) = self.standing(&request.subject, request.longest) {
            let _ = sender.send(Ok(approval));
        } else if request.call.is_none() && state.declined.contains_key(&request.subject) {
            let _ = sender.send(Err(Refusal::Declined));
        } else if let Some(same) = state
            .pending
            .values_mut()
            .find(|pending| pending.covers(&request))
        {
            same.waiters.push(sender);
        } else if state.pending.len() >= MOST_PENDING || state.recent.len() >= MOST_RECENT {
            let _ = sender.send(Err(Refusal::TooMany));
        } else {
            self.pose(&mut state, request, sender);
        }
        receiver
    }

    fn stands(&self, approval: &Approval) -> bool {
        approval.lasts == Answer::Once || self.find(&approval.subject, approval.lasts).is_some()
    }

    fn opens_local_ports(&self) -> bool {
        self.opens_local_ports
    }
}

impl State {
    fn has_listeners(&mut self) -> bool {
        self.listeners.retain(|listener| !listener.is_gone());
        !self.listeners.is_empty()
    }

    fn forget_the_past(&mut self) {
        self.recent.retain(|at| at.elapsed() < WINDOW);
        self.declined.retain(|_, at| at.elapsed() < WINDOW);
    }
}

fn approval(subject: Subject, lasts: Answer, approver: &str, id: Option<&str>) -> Approval {
    let rule = Rule {
        key: Rule::APPROVAL.to_owned(),
        text: format!("{}, by {approver}", lasts.word()),
        origin: Origin {
            layer: Layer::User,
            file: id.map_or("approval".to_owned(), |id| format!("approval {id}")),
            line: None,
        },
    };
    Approval {
        subject,
        lasts,
        rule,
    }
}

/// A `permission` event about `subject`.
pub fn event(subject: &Subject, operation: &str, decision: Decision, rule: Rule) -> Event {
    let mut event = Event::new(Kind::Permission, decision, rule);
    event.operation = Some(operation.to_owned());
    match subject {
        Subject::Host { host, port } | Subject::Request { host, port, .. } => {
            (event.domain, event.port) = (Some(host.clone()), Some(*port));
        }
        Subject::Command { command, cwd, .. } => {
            (event.command, event.path) = (Some(command.clone()), Some(Path::new(cwd).to_owned()));
        }
        Subject::Folder { path } => event.path = Some(path.into()),
        Subject::Port { port } => event.port = Some(*port),
        Subject::Tool { tool, target } => {
            let server = target
                .as_deref()
                .and_then(|target| Host::with_port(target).ok());
            match server {
                Some((host, port)) => (event.domain, event.port) = (Some(host.to_string()), port),
                None => event.path = target.as_ref().map(PathBuf::from),
            }
            event.process = Some(tool.clone());
        }
    }
    event
}

/// Removes an approval, and logs who did.
pub fn revoke(store: &Store, log: &Log, id: &str, who: &str) -> anyhow::Result<()> {
    let removed: io::Result<_> = store.remove(id);
    if removed
        .as_ref()
        .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    {
        bail!(
            "there is no approval \"{}\": `cordon approve --list` shows them",
            printable(id)
        );
    }
    if let Some(grant) = removed.with_context(|| format!("cannot revoke {id}"))? {
        let was = approval(grant.subject, grant.lasts, &grant.approver, Some(id));
        log.record(Event {
            approver: Some(who.to_owned()),
            ..event(&was.subject, "revoke", Decision::Ask, was.rule)
        });
    }
    Ok(())
}
