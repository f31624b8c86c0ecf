//! The one way into a sandbox, for `cordon run`, an agent and a live session's commands alike.
//!
//! 1. [`Session::set_up`] chooses a backend, makes ready what that needs, and makes the plan.
//! 2. [`Session::start`] begins the journal and logs the command, both before it can run.
//! 3. [`Command::follow`] logs the sandbox's reports until the command has ended.
//! 4. [`Command::finish`] scrubs, once no process is left that could undo that.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};
use std::time::Instant;

use anyhow::{Context as _, bail};
use cordon_audit::{self as audit, Event, Kind, Log, Store};
use cordon_gateway::{Gateway, Ports};
use cordon_policy::{Backend, Decision, Rule};
use cordon_protocol::broker::{Exit, Failure, Order, Report};
use cordon_sandbox::{Mounter, Plan, Prepared, Provisions, Role, Sandbox, Scratch, StandIn, Task};
use cordon_text::printable;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Resource, getrlimit};

use super::attendant::Attendant;
use super::caches::Claims;
use super::cgroup::Cgroup;
use super::context::{Context, make_folder};
use super::draft::Hold;
use super::job_control::JobControl;
use super::sandboxes::Sandboxes;
use super::{Live, backend, changes, limits};

/// From before any live session raised the process's own.
static OPEN_FILES: LazyLock<Option<u64>> = LazyLock::new(|| getrlimit(Resource::Nofile).current);

/// One line for the user, fit for a terminal.
pub enum Notice {
    /// How a sandbox differs from what the user may expect.
    Sandbox(String),
    /// Why changed settings were not put in force. The summary tells of it too.
    Reload(String),
}

pub type Notices = Box<dyn Fn(Notice) + Send + Sync>;

/// How a command ended.
pub enum Outcome {
    Ended(Exit),
    /// The program could not be executed.
    NotStarted(io::Error),
    /// There was no sandbox, and the command did not run.
    Unconfinable(Failure),
}

impl Outcome {
    /// A command that the user has interrupted did not fail.
    pub fn is_failure(&self) -> bool {
        !matches!(self, Self::Ended(exit) if [0, 130].contains(&exit.status()))
    }
}

/// What all the sandboxes of one session share. A process can have any number of these.
pub struct Session {
    pub log: Log,
    pub(crate) notices: Notices,
    pub(crate) draft: Hold,
    /// Its commands are numbered from one more than this.
    pub(crate) numbers_from: u64,
    /// An agent and its commands mostly get the same notices, and then once is enough.
    said: Mutex<BTreeSet<String>>,
    /// Shutting the second end makes the first readable.
    stopped: (UnixStream, UnixStream),
    /// Only a session that runs one command has one.
    attendant: OnceLock<Attendant>,
    /// Any other has this.
    pub(crate) live: OnceLock<Weak<Live>>,
    pub(crate) sandboxes: Arc<Sandboxes>,
    caches: Claims,
}

/// A sandbox that waits for its plan, and all that was made ready for it.
pub(crate) struct Setup {
    pub sandbox: Sandbox,
    pub plan: Plan,
    pub task: Task,
    pub provisions: Provisions,
    pub gateway: Gateway,
    /// The folder that all of the user's brokers lock.
    pub names_lock: OwnedFd,
    pub scratch: Option<Scratch>,
    pub cgroup: Option<Cgroup>,
}

impl Setup {
    /// The means to publish a port later, if the sandbox has a way in.
    pub fn ports(&mut self) -> Option<Ports> {
        let has_a_way_in = self.plan.network.inward;
        has_a_way_in.then(|| self.gateway.ports()).flatten()
    }
}

/// How the log and the history know a command.
pub(crate) struct Label {
    pub text: String,
    pub detail: Option<String>,
    /// The name of its journal.
    pub journal: String,
    /// Its number in a live session.
    pub id: Option<u64>,
    /// Whether it sees what earlier commands left held.
    pub sees_held: bool,
}

/// A command that has been started.
pub(crate) struct Command {
    pub sandbox: Arc<Sandbox>,
    pub journal: cordon_workspace::Session,
    mounter: Option<Mounter>,
    id: Option<u64>,
    text: String,
    started: Instant,
    /// The status of its first process, and when that ended.
    ended: Option<(u8, Instant)>,
}

impl Session {
    pub fn open(context: &Context, notices: Notices) -> anyhow::Result<Self> {
        let draft = Hold::take(context)?;
        let log = Log::open(&Store::new(&context.state_dir), &context.policy.audit)?;
        context.log_opening(&log);
        Self::new(log, draft, notices, 0)
    }

    /// For other sandboxes of the same session, in the draft of `context`.
    pub(crate) fn beside(
        self: &Arc<Self>,
        context: &Context,
        numbers_from: u64,
    ) -> anyhow::Result<Self> {
        let first = Arc::clone(self);
        let notices = Box::new(move |notice| match notice {
            Notice::Sandbox(line) => drop(first.say(&line)),
            other => (first.notices)(other),
        });
        Self::new(
            self.log.clone(),
            Hold::take(context)?,
            notices,
            numbers_from,
        )
    }

    fn new(log: Log, draft: Hold, notices: Notices, numbers_from: u64) -> anyhow::Result<Self> {
        Ok(Self {
            numbers_from,
            log,
            draft,
            notices,
            said: Mutex::default(),
            attendant: OnceLock::new(),
            live: OnceLock::new(),
            sandboxes: Arc::default(),
            caches: Claims::default(),
            stopped: UnixStream::pair().context("cannot make a socket pair")?,
        })
    }

    /// Runs `argv` confined. When this returns, no process of its sandbox is left.
    pub fn run(
        &self,
        context: &Context,
        prepared: Prepared,
        argv: &[OsString],
        stdio: [BorrowedFd<'_>; 3],
        job: Option<&mut JobControl>,
    ) -> anyhow::Result<Outcome> {
        context.log_survey(&self.log);
        let task = context.task(argv);
        let outcome = match self.set_up(context, prepared, Role::Run, task, Vec::new()) {
            Ok(setup) => {
                context.log_dropped(&setup.task.env, &self.log);
                let attendant = Attendant::new(context, &self.log)?;
                setup.gateway.rules.consult(attendant.approvals.clone());
                let _ = self.attendant.set(attendant);
                self.run_to_end(context, setup, self.log.session(), stdio, job)
            }
            Err(error) => error.downcast().map(Outcome::Unconfinable),
        };
        let left = self.leave_draft();
        outcome.and_then(|outcome| left.map(|()| outcome))
    }

    fn live(&self) -> Option<Arc<Live>> {
        self.live.get()?.upgrade()
    }

    /// Lets go of the draft, if there is one. No process may be left in it.
    pub(crate) fn leave_draft(&self) -> anyhow::Result<()> {
        let notice = self.draft.release()?;
        notice.iter().for_each(|line| _ = self.say(line));
        Ok(())
    }

    /// Kills what runs in this session's sandboxes, now and from now on.
    pub fn stop(&self) {
        let _ = self.stopped.1.shutdown(Shutdown::Write);
    }

    /// Readable once the session has been stopped.
    pub(crate) fn stopped(&self) -> BorrowedFd<'_> {
        self.stopped.0.as_fd()
    }

    /// Says whether `notice` was new.
    pub(crate) fn say(&self, notice: &str) -> bool {
        let is_new = self
            .said
            .lock()
            .is_ok_and(|mut said| said.insert(notice.to_owned()));
        if is_new {
            (self.notices)(Notice::Sandbox(printable(notice)));
        }
        is_new
    }

    /// Does all that can stop the start. `stand_ins` are the role's own.
    pub(crate) fn set_up(
        &self,
        context: &Context,
        prepared: Prepared,
        role: Role,
        mut task: Task,
        mut stand_ins: Vec<StandIn>,
    ) -> anyhow::Result<Setup> {
        let (policy, store) = (&context.policy, context.store());
        let locks = context.state_dir.join("locks");
        make_folder(&locks)?;
        let names_lock = File::open(locks).context("cannot open the state folder")?;

        let (sandbox, step_down) = prepared.choose(policy, role, &context.env)?;
        let backend = sandbox.backend();
        backend::announce(policy, backend, step_down, &self.log, |line| self.say(line));
        backend::check(policy, role, backend)?;

        task.env
            .insert("CORDON_SESSION".into(), self.log.session().into());
        if let Some(draft) = &context.draft {
            task.env.insert("CORDON_DRAFT".into(), (&draft.name).into());
        }
        let (env, argv) = (&mut task.env, &mut task.argv);
        let (gateway, mut furnishings) =
            Gateway::prepare(&policy.network, backend, &context.env, env, argv)?;
        furnishings
            .warnings
            .iter()
            .for_each(|line| _ = self.say(line));
        // A live session may publish a port later.
        furnishings.needs.inward |= role != Role::Run && backend.makes_namespaces();
        stand_ins.extend(super::ssh::stand_ins(policy));
        let files = furnishings.files.into_iter();
        stand_ins.extend(files.map(|(path, bytes)| StandIn {
            path: path.into(),
            bytes,
        }));

        let scratch = role
            .needs_scratch(backend)
            .then(|| Scratch::for_sandbox(&context.state_dir, &stand_ins));
        let scratch = scratch
            .transpose()
            .context("cannot make the session's temporary folder")?;
        // A cgroup takes the whole of the delegated one, so it serves a lone sandbox only.
        let lone = sandbox.pid().filter(|_| role == Role::Run);
        let say = |line: &str| _ = self.say(line);
        let cgroup = limits::enforce(policy, backend, &furnishings.needs, lone, &self.log, say)?;

        let provisions = Provisions {
            task,
            store,
            caches: Some(self.caches.add(context, role, backend)?),
            stand_ins,
            gateway: furnishings.needs,
            scratch: scratch.as_ref().map(|scratch| scratch.dir.clone()),
            in_cgroup: cgroup.is_some(),
            open_files: *OPEN_FILES,
        };
        let (plan, task) = Plan::new(policy, role, backend, &provisions)?;
        let names_lock = names_lock.into();
        Ok(Setup {
            sandbox,
            plan,
            task,
            provisions,
            gateway,
            names_lock,
            scratch,
            cgroup,
        })
    }

    /// Runs the task of `setup`, which has its sandbox and its gateway to itself.
    pub(crate) fn run_to_end(
        &self,
        context: &Context,
        mut setup: Setup,
        journal: &str,
        stdio: [BorrowedFd<'_>; 3],
        mut job: Option<&mut JobControl>,
    ) -> anyhow::Result<Outcome> {
        setup.sandbox.build(&setup.plan, setup.names_lock.as_fd())?;
        if setup.plan.role == Role::Agent && context.draft.is_some() {
            setup.sandbox.share_draft(&self.draft.take_mounts())?;
        }
        let text = audit::command_line(&setup.task.argv);
        let label = Label {
            text,
            detail: None,
            journal: journal.to_owned(),
            id: None,
            sees_held: setup.plan.role == Role::Run,
        };
        let mut command = self.start(context, setup.sandbox, &setup.task, stdio, label)?;
        let gateway = Some(&mut setup.gateway);
        let attendant = self.attendant.get();
        attendant.map(|it| it.attend(&self.sandboxes)).transpose()?;
        let outcome = command.follow(self, context, gateway, job.as_deref_mut(), drop);
        command.sandbox.end();
        attendant.inspect(|it| it.close());
        job.inspect(|job| job.reclaim_terminal());
        let cgroup = setup.cgroup.take();
        let ran_out = cgroup.is_some_and(|it| limits::report(&it, &setup.plan.limits, &self.log));
        let stopped = setup.gateway.stop();
        command.finish(&self.log)?;
        stopped?;
        match outcome? {
            Some(outcome) => Ok(outcome),
            None if ran_out => Ok(KILLED),
            None => bail!("the broker died, and the command was ended with it"),
        }
    }

    pub(crate) fn start(
        &self,
        context: &Context,
        sandbox: Sandbox,
        task: &Task,
        stdio: [BorrowedFd<'_>; 3],
        label: Label,
    ) -> anyhow::Result<Command> {
        let backend = sandbox.backend();
        let mut journal = context.begin_session(&label.journal, label.text.clone(), backend)?;
        if label.sees_held && !context.is_applying {
            let can_show = backend == Backend::Native && context.draft.is_none();
            let warnings = journal.take_up_held(can_show)?;
            warnings.iter().for_each(|line| _ = self.say(line));
        }
        let reads = sandbox.watching(context.policy.reads);
        let rule = Rule::built_in("default", &format!("a command runs confined, and {reads}"));
        let draft = context.draft.as_ref();
        let draft = draft.map(|draft| format!("in draft {}", draft.name));
        let details = [Some(backend.describe()), draft, label.detail];
        self.log.record(Event {
            command_id: label.id,
            command: Some(label.text.clone()),
            path: Some(task.cwd.clone().into()),
            detail: Some(Vec::from_iter(details.into_iter().flatten()).join("; ")),
            ..Event::new(Kind::Command, Decision::Allow, rule)
        });
        self.log.check()?;
        let (sandbox, _starting) = (Arc::new(sandbox), self.sandboxes.starting());
        sandbox.start(task, stdio, &journal)?;
        self.sandboxes.add(&sandbox);
        Ok(Command {
            sandbox,
            journal,
            mounter: None,
            id: label.id,
            text: label.text,
            started: Instant::now(),
            ended: None,
        })
    }
}

pub(crate) const KILLED: Outcome = Outcome::Ended(Exit::Signal(libc::SIGKILL));

impl Command {
    /// Logs the sandbox's reports and passes on the signals of `job`, until the command ends. Gives
    /// nothing if the broker died. `gateway` is one that has yet to start. If the first process
    /// ends before others, `outlived` gets its outcome, after a scrub.
    pub fn follow(
        &mut self,
        session: &Session,
        context: &Context,
        mut gateway: Option<&mut Gateway>,
        mut job: Option<&mut JobControl>,
        mut outlived: impl FnMut(anyhow::Result<Outcome>),
    ) -> anyhow::Result<Option<Outcome>> {
        let (log, mut is_stopped) = (&session.log, false);
        loop {
            let own = self.sandbox.as_fd();
            let stop = if is_stopped { own } else { session.stopped() };
            let signals = job.as_ref().map_or(own, AsFd::as_fd);
            let mut sources = [own, stop, signals, log.alarm().unwrap_or(own)]
                .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
            retry_on_intr(|| poll(&mut sources, None))?;
            let [has_report, must_stop, ..] = sources.map(|source| !source.revents().is_empty());
            log.check()?;
            if must_stop && !std::mem::replace(&mut is_stopped, true) {
                self.sandbox.kill();
            }
            while let Some(signal) = job.as_mut().and_then(|job| job.next_signal()) {
                self.sandbox.order(&Order::Signal(signal));
            }
            if !has_report {
                continue;
            }
            let Some((report, sockets)) = self.sandbox.report() else {
                let killed = Exit::Signal(libc::SIGKILL).status();
                self.ended = self.ended.or(is_stopped.then(|| (killed, Instant::now())));
                return Ok(is_stopped.then_some(KILLED));
            };
            let status = match &report {
                Report::Outlived(exit) | Report::Ended(exit) => Some(exit.status()),
                Report::NotStarted(errno) => Some(if *errno == libc::ENOENT { 127 } else { 126 }),
                _ => None,
            };
            self.ended = self.ended.or(status.map(|it| (it, Instant::now())));
            match report {
                Report::Ready => {}
                Report::NeedsMounter => {
                    // Without one, the broker finds its socket closed, and refuses.
                    let start = |socket| Mounter::start(socket, self.journal.folder()).ok();
                    self.mounter = sockets.into_iter().next().and_then(start);
                }
                Report::Started => {
                    gateway
                        .take()
                        .map(|it| it.start(sockets, log))
                        .transpose()?;
                    let released = job.as_ref().map(|job| job.release_stdio()).transpose();
                    released.context("cannot let go of standard input and output")?;
                }
                Report::Event(event) => log.record(Event {
                    command_id: self.id,
                    ..context.with_remedy(*event)
                }),
                Report::Wants(refusal) => {
                    if let Some((it, line)) =
                        session.attendant.get().zip(sockets.into_iter().next())
                    {
                        it.consider(*refusal, line);
                    }
                }
                Report::Offered(path) => {
                    if let (Some(live), Ok([text, line])) =
                        (session.live(), <[_; 2]>::try_from(sockets))
                    {
                        let is_taken = live.take_offer(path.as_ref(), text.into());
                        let _ = cordon_protocol::Channel::from(line).send(&is_taken, &[]);
                    }
                }
                Report::Unvisited { port, process } => {
                    if let Some(live) = session.live() {
                        live.offer_port(port, process.clone(), self.id.is_none());
                    }
                    let hint = session
                        .attendant
                        .get()
                        .and(context.unpublished(port, process));
                    if let Some((event, _)) = hint.filter(|(_, notice)| session.say(notice)) {
                        log.record(event);
                    }
                }
                Report::WantsCache { layer, path } => {
                    (session.caches).answer(layer.as_ref(), path.as_ref(), sockets)
                }
                Report::Stopped(signal) => job.iter_mut().for_each(|job| job.stop_too(signal)),
                Report::Outlived(exit) => {
                    let scrubbed = changes::scrub(log, &mut self.journal, self.id);
                    outlived(scrubbed.map(|()| Outcome::Ended(exit)));
                }
                Report::Ended(exit) => return Ok(Some(Outcome::Ended(exit))),
                Report::NotStarted(errno) => {
                    return Ok(Some(Outcome::NotStarted(io::Error::from_raw_os_error(
                        errno,
                    ))));
                }
                Report::Failed(failure) => return Ok(Some(Outcome::Unconfinable(failure))),
            }
        }
    }

    /// Ends what is left of the sandbox, and scrubs. Fails if something may still be armed.
    pub fn finish(self, log: &Log) -> anyhow::Result<()> {
        self.sandbox.end();
        drop((self.sandbox, self.mounter));
        let end = self.ended.map_or_else(Instant::now, |(_, time)| time);
        let mut exit = audit::Exit {
            status: self.ended.map(|(status, _)| status),
            duration_ms: (end - self.started).as_millis() as u64,
            ..audit::Exit::default()
        };
        let scrubbed = changes::finish(log, self.journal, self.id, &mut exit);
        let rule = Rule::built_in("audit", "the command ended");
        log.record(Event {
            command_id: self.id,
            command: Some(self.text),
            exit: Some(Box::new(exit)),
            ..Event::new(Kind::Exit, Decision::Allow, rule)
        });
        scrubbed
    }
}
