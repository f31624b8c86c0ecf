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

use super::session::{command_event, names_lock, prepare_gateway};
use super::{Context, backend, limits};
use cordon_audit::{Event, Log};
use cordon_gateway::{Gateway, Lobby};
use cordon_policy::Backend;
use cordon_protocol::net::Needs;
use cordon_sandbox::{Chosen, Ordered, Plan, Scratch, Task, Zygote};
use environment::{Changes, Overrides};
use running::Attendants;

/// One command, as a client asks for it. Nothing here changes its rights.
pub struct Launch {
    pub argv: Vec<OsString>,
    pub cwd: PathBuf,
    /// The command as the log and `cordon changes` show it.
    pub label: String,
    pub env: Changes,
    pub stdio: [OwnedFd; 3],
}

pub struct Commands {
    log: Log,
    /// `None` once closed.
    maker: Mutex<Option<Maker>>,
    gateway: RwLock<Gateway>,
    overrides: Overrides,
    attendants: Arc<Attendants>,
    pub backend: Backend,
    /// Until the session is closed.
    scratch: Mutex<Option<Scratch>>,
}

struct Maker {
    zygote: Zygote,
    lobby: Lobby,
    /// The session's first plan, which has what the gateway put in.
    first: Plan,
    /// The number of the next command, and its sandbox if that has been ordered.
    next: (u64, Option<Ordered>),
}

impl Commands {
    pub fn open(context: &Context, log: &Log) -> anyhow::Result<Self> {
        let names_lock = names_lock(context)?;
        let chosen = backend::announce(context, log, Chosen::for_siblings(&context.policy)?);
        let backend = chosen.backend();
        backend::check_live(context, backend)?;
        let mut plan = context.plan(Vec::new());
        plan.assign(backend, &context.policy);
        let mut gateway = prepare_gateway(context, log, &mut plan)?;
        let scratch = backend::furnish(context, &mut plan, true)?;
        limits::enforce(&mut plan, None, log)?;
        let lobby = gateway.lobby();
        let (zygote, sockets) = Zygote::open(chosen, &plan, names_lock.as_fd())?;
        gateway.start(sockets, log)?;
        context.log_survey(log);
        // Each running command takes a dozen descriptors. Commands keep the limit that was.
        let mut descriptors = getrlimit(Resource::Nofile);
        descriptors.current = descriptors.maximum;
        let _ = setrlimit(Resource::Nofile, descriptors);
        let overrides = Overrides::between(context, &plan.env);
        let mut maker = Maker {
            zygote,
            lobby,
            first: plan,
            next: (1, None),
        };
        maker.order_ahead();
        Ok(Self {
            log: log.clone(),
            maker: Mutex::new(Some(maker)),
            gateway: RwLock::new(gateway),
            overrides,
            attendants: Attendants::hearing(log),
            backend,
            scratch: Mutex::new(scratch),
        })
    }

    pub fn start(&self, context: &Arc<Context>, launch: Launch) -> anyhow::Result<Running> {
        // It is taken first, so that `close` waits for this command.
        let post = self.attendants.post();
        let (id, ordered) = lock(&self.maker).as_mut().context(ENDED)?.take()?;
        let task = Task {
            env: self.overrides.apply(context, launch.env),
            cwd: launch.cwd.clone().into(),
            argv: launch.argv,
        };
        let name = format!("{}.{id}", self.log.session());
        let session = context.begin_session(&name, launch.label.clone(), self.backend)?;
        let sandbox = ordered.wait()?;
        self.log.record(Event {
            command_id: Some(id),
            command: Some(launch.label),
            ..command_event(&[], &launch.cwd, self.backend)
        });
        let post = post.assign(id);
        sandbox.start(&task, launch.stdio, &session)?;
        let running = post.attend(sandbox, session, Arc::clone(context));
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
        backend::check_live(context, self.backend)?;
        let mut plan = context.plan(Vec::new());
        plan.assign(self.backend, &context.policy);
        plan.overlays = maker.first.overlays.clone();
        if let Some(scratch) = &maker.first.scratch {
            plan.settle_in(scratch.as_ref());
        }
        plan.network = Needs {
            unix_sockets: context.policy.network.options.granted_sockets(),
            ..maker.first.network.clone()
        };
        limits::enforce(&mut plan, None, &self.log)?;
        maker.zygote.rebuild(&plan)?;
        maker.next.1 = None;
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
    fn take(&mut self) -> anyhow::Result<(u64, Ordered)> {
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

    fn order(&mut self) -> anyhow::Result<Ordered> {
        Ok(self.zygote.fork(self.next.0, self.lobby.join()?)?)
    }
}

/// The data stays usable after a panic elsewhere: each change under a lock is a single step.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
