//! A session that outlives its commands: what `cordon serve` and `cordon supervise` share.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

use anyhow::Context as _;
use cordon_audit::Log;
use cordon_gateway::{Ports, Rules};
use cordon_policy::{Effect, Rule};
use cordon_protocol::control::Role;
use cordon_sandbox::{self as sandbox, Prepared, Scratch};
use cordon_text::printable;

use super::agent::{Adapter, Agent};
use super::annex::Annexes;
use super::approvals::Approvals;
use super::attendant::Console;
use super::commands::{Commands, Launch, Running, lock};
use super::control::{Clients, Jobs, Listener, Parsing, Tickets};
use super::layers::{Layers, Loaded};
use super::reload::{self, Seen};
use super::{Context, JobControl, Notices, Outcome, Session};

const FOLDER: &str = "live";
const OPERATOR_SOCKET: &str = "control";

/// Shared by every connection's threads.
pub struct Live {
    pub log: Log,
    pub(super) session: Arc<Session>,
    pub clients: Clients,
    pub commands: Commands,
    pub(super) annexes: Annexes,
    pub jobs: Jobs,
    pub parsing: Parsing,
    pub tickets: Tickets,
    pub approvals: Arc<Approvals>,
    pub agent: Option<Agent>,
    pub(super) layers: Layers,
    /// `None` once the session has ended.
    pub(super) seen: Mutex<Option<Seen>>,
    /// The session's own folder, which is hidden from commands with the rest of Cordon's state.
    folder: PathBuf,
    /// Hidden from commands whatever the layers say.
    hidden: Vec<(PathBuf, Rule)>,
    context: RwLock<Arc<Context>>,
    /// What the agent's own sandbox is built from.
    agent_context: Option<Context>,
    agent_gateway: OnceLock<Arc<Rules>>,
    pub(super) agent_ports: OnceLock<Ports>,
    /// The newest policy of the agent's sandbox, of which the network's part is in force.
    agent_reloaded: Mutex<Option<Arc<Context>>>,
    /// Puts questions on the agent's terminal.
    console: OnceLock<Arc<Console>>,
    /// Removes the folder when it is dropped.
    claim: Mutex<Option<Scratch>>,
}

impl Live {
    /// Starts a session, and serves operators on a socket in its folder, until it is closed.
    pub fn open(
        layers: Layers,
        loaded: Loaded,
        hidden: Vec<(PathBuf, Rule)>,
        agent: Option<(&'static dyn Adapter, Vec<OsString>)>,
        notices: Notices,
    ) -> anyhow::Result<Arc<Self>> {
        let session = Arc::new(Session::open(&loaded.context, notices)?);
        let opened = Self::build(layers, loaded, hidden, agent, &session);
        opened.inspect_err(|_| {
            session.stop();
            let _ = session.log.finish();
        })
    }

    fn build(
        layers: Layers,
        Loaded {
            context,
            hash,
            stamps,
        }: Loaded,
        hidden: Vec<(PathBuf, Rule)>,
        agent: Option<(&'static dyn Adapter, Vec<OsString>)>,
        session: &Arc<Session>,
    ) -> anyhow::Result<Arc<Self>> {
        let (log, all) = (&session.log, context.state_dir.join(FOLDER));
        let claim = Scratch::claim(&all, [log.session()]);
        let claim =
            claim.with_context(|| format!("cannot create a folder in {}", printable(&all)))?;
        let folder = &claim.dir.clone();
        reload::log_hash(log, "load", &hash);
        let mut context = hide(context, &hidden);
        let granted = agent.is_some().then(|| layers.agents_context(&context));
        let granted = granted.transpose()?;
        let prepare = |((adapter, argv), granted)| {
            Agent::prepare(adapter, argv, granted, &layers.places, folder)
        };
        let agent = agent.zip(granted.as_ref()).map(prepare).transpose()?;
        let findings = granted.iter().flat_map(|it| &it.notices);
        let notices = agent.iter().flat_map(|agent| agent.notices.clone());
        for notice in findings.map(ToString::to_string).chain(notices) {
            session.say(&notice);
        }
        if agent.as_ref().is_some_and(Agent::guards_credentials) {
            session.draft.keep_rules(&mut context)?;
        }
        let agent_context = agent.as_ref().zip(granted).map(|(agent, mut granted)| {
            granted.stay_with(&context);
            agent.widen(granted)
        });
        agent.iter().for_each(|agent| agent.narrow(&mut context));
        for (host, port, _) in agent.iter().flat_map(|agent| &agent.endpoints) {
            log.note_model(host.to_string(), *port);
        }
        let approvals = Approvals::new(&context, log);
        let commands = Commands::open(&context, session)?;
        commands.gateway().rules.consult(approvals.clone());
        let live = Arc::new(Self {
            clients: Clients::hearing(log),
            log: log.clone(),
            session: Arc::clone(session),
            commands,
            annexes: Annexes::default(),
            jobs: Jobs::default(),
            parsing: Parsing::default(),
            tickets: Tickets::default(),
            approvals,
            agent,
            layers,
            seen: Mutex::new(Some(Seen { stamps, hash })),
            folder: folder.to_owned(),
            hidden,
            context: RwLock::new(Arc::new(context)),
            agent_context,
            agent_gateway: OnceLock::new(),
            agent_ports: OnceLock::new(),
            agent_reloaded: Mutex::default(),
            console: OnceLock::new(),
            claim: Mutex::new(Some(claim)),
        });
        let _ = session.live.set(Arc::downgrade(&live));
        let argv = live.agent.as_ref().map(|agent| agent.argv.clone());
        live.context().mark_routine(log, argv.unwrap_or_default());
        Listener::bind(&folder.join(OPERATOR_SOCKET))?.serve(&live, Role::Operator)?;
        reload::watch(&live).context("cannot start a thread")?;
        Ok(live)
    }

    /// Runs the agent until it ends, or the session is closed.
    pub fn run_agent(
        self: &Arc<Self>,
        prepared: Prepared,
        stdio: [BorrowedFd<'_>; 3],
        job: Option<&mut JobControl>,
    ) -> anyhow::Result<Outcome> {
        let _post = self.commands.post();
        let agent = self.agent.as_ref().zip(self.agent_context.as_ref());
        let (agent, context) = agent.context("the session has no agent")?;
        let (role, task) = (sandbox::Role::Agent, agent.task(context));
        let mut stand_ins = agent.stand_ins.clone();
        stand_ins.extend(self.shell_covers(agent));
        let mut setup = self
            .session
            .set_up(context, prepared, role, task, stand_ins)?;
        agent.check(setup.plan.backend)?;
        agent.note_start(&setup.task.env);
        agent.keys.iter().for_each(|key| setup.gateway.hold(key));
        if self.serves_from_the_agent() {
            setup.ports().map(|ports| self.agent_ports.set(ports));
        }
        setup.gateway.rules.consult(self.approvals.clone());
        let _ = self.agent_gateway.set(Arc::clone(&setup.gateway.rules));
        Listener::bind(&agent.socket())?.serve(self, Role::Agent)?;
        let journal = format!("{}.0", self.log.session());
        self.watching(agent, setup.sandbox.pid(), || {
            (self.session).run_to_end(context, setup, &journal, stdio, job)
        })
    }

    /// From here on, questions are also shown on the terminal that the agent draws on.
    pub fn ask_at_the_terminal(&self) -> std::io::Result<()> {
        let console = Console::listening(&self.context(), &self.approvals)?;
        console.start(&self.session.sandboxes, &self.approvals)?;
        let _ = self.console.set(console);
        Ok(())
    }

    /// A program that drives the session publishes ports itself, and expects no such question.
    pub(super) fn asks_about_ports(&self) -> bool {
        self.agent.is_some() && self.built_in().is_none()
    }

    /// Whether servers run in the agent's own sandbox.
    pub(super) fn serves_from_the_agent(&self) -> bool {
        self.agent
            .as_ref()
            .is_some_and(|agent| !agent.delegates_commands())
    }

    /// The newest policy of the side on which servers run.
    pub(super) fn server_context(&self) -> Arc<Context> {
        let agents = lock(&self.agent_reloaded).clone();
        agents
            .filter(|_| self.serves_from_the_agent())
            .unwrap_or_else(|| self.context())
    }

    /// Starts a confined command. It gets nothing that is the agent's alone.
    pub fn start(&self, context: &Arc<Context>, mut launch: Launch) -> anyhow::Result<Running> {
        if let Some(agent) = &self.agent {
            agent.keep_secrets(context, &mut launch)?;
        }
        match context
            .draft
            .as_ref()
            .filter(|_| self.context().draft.is_none())
        {
            Some(draft) => self.annexes.start(&draft.name, context, launch),
            None => self.commands.start(context, launch),
        }
    }

    /// The commands' policy in force. Hold it for one decision, and no longer.
    pub fn context(&self) -> Arc<Context> {
        Arc::clone(&self.context.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// What the agent's sandbox was built from.
    pub fn agent_context(&self) -> Option<&Context> {
        self.agent_context.as_ref()
    }

    /// The network rules of the agent's sandbox, once that has started.
    pub(super) fn agent_rules(&self) -> Option<Arc<Rules>> {
        self.agent_gateway.get().cloned()
    }

    pub fn operator_socket(&self) -> PathBuf {
        self.folder.join(OPERATOR_SOCKET)
    }

    /// Changes a part of the policy in force that no sandbox and no gateway depends on.
    pub(super) fn amend(&self, change: impl FnOnce(&mut Context)) {
        change(Arc::make_mut(
            &mut self.context.write().unwrap_or_else(PoisonError::into_inner),
        ));
    }

    /// Puts another policy in force, with this session's own protections added. After a failure
    /// all of the old one still holds.
    pub(super) fn swap(&self, context: Context) -> anyhow::Result<()> {
        let mut context = hide(context, &self.hidden);
        context.stay_with(&self.context());
        let widen = |agent: &Agent| anyhow::Ok(agent.widen(self.layers.agents_context(&context)?));
        let for_agent = self.agent.as_ref().map(widen).transpose()?;
        self.agent
            .iter()
            .for_each(|agent| agent.narrow(&mut context));
        self.annexes.reload(&context)?;
        self.commands.reload(&context)?;
        self.commands.gateway().rules.swap(&context.policy.network);
        if let Some((rules, context)) = self.agent_gateway.get().zip(for_agent) {
            rules.swap(&context.policy.network);
            *lock(&self.agent_reloaded) = Some(Arc::new(context));
        }
        self.approvals.set_timeout(context.policy.approval_timeout);
        *self.context.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(context);
        Ok(())
    }

    /// Ends the session, its agent and every command. The caller then finishes the log.
    pub fn close(&self) -> anyhow::Result<()> {
        lock(&self.seen).take();
        self.approvals.close();
        self.console.get().inspect(|console| console.stop());
        self.jobs.kill_all();
        self.session.stop();
        let closed = self.commands.close().and(self.annexes.close());
        self.clients.dismiss();
        lock(&self.claim).take();
        closed.and(self.session.leave_draft())
    }
}

/// Where each of the user's live sessions listens for operators. Some may have crashed.
pub fn operator_sockets(state_dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let sessions = std::fs::read_dir(state_dir.join(FOLDER))
        .into_iter()
        .flatten();
    sessions
        .flatten()
        .map(|entry| entry.path().join(OPERATOR_SOCKET))
}

fn hide(mut context: Context, hidden: &[(PathBuf, Rule)]) -> Context {
    for (path, rule) in hidden {
        let files = &mut context.policy.files;
        files.deny_too(Effect::DenyRead, path, rule.clone());
    }
    context
}
