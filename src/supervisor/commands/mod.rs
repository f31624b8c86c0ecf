//! The commands of a live session: sibling sandboxes that share a network, a gateway and `/tmp`.
//!
//! Each has its own broker, journal and scrub. The next command's sandbox is made while the last
//! one runs, so a start costs little more than the program's own.

mod environment;
mod handle;
mod running;

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard};

use anyhow::Context as _;
use rustix::process::{Resource, getrlimit, setrlimit};

pub use environment::masked;
pub use handle::{Finished, Handle, Running};

use super::session::{Label, Session};
use super::{Context, backend, limits};
use cordon_gateway::{Gateway, Lobby, Ports};
use cordon_policy::{Backend, Policy};
use cordon_sandbox::{Plan, Prepared, Provisions, Role, Sandbox, Scratch, Siblings, Task};
use environment::{Changes, Overrides};
use running::Attendants;

/// One command, as a client asks for it. Nothing here changes its rights.
pub struct Launch {
    pub argv: Vec<OsString>,
    pub cwd: PathBuf,
    /// The command as the log and `cordon changes` show it.
    pub label: String,
    /// What the log adds, where the label is not the whole story.
    pub detail: Option<String>,
    pub env: Changes,
    /// Whether it sees held files. A hook or a server must run as the user has it.
    pub sees_held: bool,
    pub stdio: [OwnedFd; 3],
    /// `stdio` is a new terminal, which is to be its controlling one.
    pub leads_terminal: bool,
}

pub struct Commands {
    session: Arc<Session>,
    /// `None` once closed.
    maker: Mutex<Option<Maker>>,
    gateway: RwLock<Gateway>,
    /// `None` if the backend has no way in.
    pub(super) ports: Option<Ports>,
    overrides: Overrides,
    attendants: Arc<Attendants>,
    pub(crate) backend: Backend,
    /// Until the session is closed.
    scratch: Mutex<Option<Scratch>>,
}

struct Maker {
    siblings: Siblings,
    lobby: Lobby,
    provisions: Provisions,
    /// What the siblings' walls are built from.
    policy: Policy,
    /// The number of the next command, and its sandbox if that has been ordered.
    next: (u64, Option<Sandbox>),
}

impl Commands {
    pub fn open(context: &Context, session: &Arc<Session>) -> anyhow::Result<Self> {
        let (prepared, task) = (Prepared::default(), context.task(&[]));
        let mut setup = session.set_up(context, prepared, Role::Commands, task, Vec::new())?;
        let (backend, lobby) = (setup.plan.backend, setup.gateway.lobby());
        let ports = setup.ports();
        let keep = |mounts| session.draft.keep_mounts(mounts);
        let (siblings, sockets) =
            Siblings::open(setup.sandbox, setup.plan, setup.names_lock, keep)?;
        setup.gateway.start(sockets, &session.log)?;
        context.log_survey(&session.log);
        // Each running command takes a dozen descriptors.
        let mut descriptors = getrlimit(Resource::Nofile);
        descriptors.current = descriptors.maximum;
        let _ = setrlimit(Resource::Nofile, descriptors);
        let mut maker = Maker {
            siblings,
            lobby,
            provisions: setup.provisions,
            policy: context.policy.clone(),
            next: (session.numbers_from + 1, None),
        };
        maker.order_ahead();
        Ok(Self {
            session: Arc::clone(session),
            maker: Mutex::new(Some(maker)),
            gateway: RwLock::new(setup.gateway),
            ports,
            overrides: Overrides::between(context, &setup.task.env),
            attendants: Attendants::hearing(session),
            backend,
            scratch: Mutex::new(setup.scratch),
        })
    }

    /// Gives a function that returns once any command runs.
    pub(super) fn waiter(&self) -> impl Fn() + Send + use<> {
        let attendants = Arc::clone(&self.attendants);
        move || attendants.wait_for_a_command()
    }

    /// While it is held, [`Self::close`] waits.
    pub(super) fn post(&self) -> running::Post {
        self.attendants.post()
    }

    pub fn start(&self, context: &Arc<Context>, launch: Launch) -> anyhow::Result<Running> {
        let post = self.post();
        let (id, sandbox) = lock(&self.maker)
            .as_mut()
            .context(ENDED)?
            .take(self.backend)?;
        let post = post.assign(id);
        let task = Task {
            env: self.overrides.apply(context, launch.env),
            cwd: launch.cwd.into(),
            argv: launch.argv,
            leads_terminal: launch.leads_terminal,
            offered: Vec::new(),
        };
        let journal = format!("{}.{id}", self.session.log.session());
        let label = Label {
            text: launch.label,
            detail: launch.detail,
            journal,
            id: Some(id),
            sees_held: launch.sees_held,
        };
        let stdio = launch.stdio.each_ref().map(AsFd::as_fd);
        let command = self.session.start(context, sandbox, &task, stdio, label)?;
        drop(launch.stdio);
        let running = post.attend(command, Arc::clone(context));
        if let Some(maker) = &mut *lock(&self.maker) {
            maker.order_ahead();
        }
        running.context("cannot start a thread")
    }

    /// Later commands get the file rules, limits and socket grants of `context`. After a failure
    /// they keep the old ones.
    pub fn reload(&self, context: &Context) -> anyhow::Result<()> {
        let mut maker = lock(&self.maker);
        let maker = maker.as_mut().context(ENDED)?;
        let (policy, backend, given) = (&context.policy, self.backend, &maker.provisions);
        backend::check(policy, Role::Commands, backend)?;
        let say = |line: &str| _ = self.session.say(line);
        limits::enforce(
            policy,
            backend,
            &given.gateway,
            None,
            &self.session.log,
            say,
        )?;
        maker.rebuild(policy.clone(), backend)?;
        maker.order_ahead();
        Ok(())
    }

    pub fn gateway(&self) -> RwLockReadGuard<'_, Gateway> {
        self.gateway.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends every process, and returns once each command has been scrubbed after. Fails if any
    /// scrub of the session was incomplete.
    pub fn close(&self) -> anyhow::Result<()> {
        drop(lock(&self.maker).take());
        let scrubbed = self.attendants.wait_for_all();
        drop(lock(&self.scratch).take());
        let mut gateway = self.gateway.write().unwrap_or_else(PoisonError::into_inner);
        gateway.stop()?;
        scrubbed
    }
}

const ENDED: &str = "the session has ended";

impl Maker {
    fn rebuild(&mut self, policy: Policy, backend: Backend) -> anyhow::Result<()> {
        let (plan, _) = Plan::new(&policy, Role::Commands, backend, &self.provisions)?;
        self.siblings.rebuild(plan)?;
        (self.policy, self.next.1) = (policy, None);
        Ok(())
    }

    fn take(&mut self, backend: Backend) -> anyhow::Result<(u64, Sandbox)> {
        // A cache folder that a command has made is mounted only in that command's sandbox.
        if (self.provisions.caches.as_ref()).is_some_and(|caches| caches.take_growth()) {
            self.rebuild(self.policy.clone(), backend)?;
        }
        let ordered = self.next.1.take().map_or_else(|| self.order(), Ok)?;
        self.next.0 += 1;
        Ok((self.next.0 - 1, ordered))
    }

    /// A failure shows when the next command orders its sandbox itself.
    fn order_ahead(&mut self) {
        if self.next.1.is_none() {
            self.next.1 = self.order().ok();
        }
    }

    fn order(&mut self) -> anyhow::Result<Sandbox> {
        Ok(self.siblings.order(self.next.0, self.lobby.join()?)?)
    }
}

/// The data stays usable after a panic elsewhere: each change under a lock is a single step.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
