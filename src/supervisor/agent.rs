//! What a supervised agent has beyond the policy, and its commands have not.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::bail;
use bstr::ByteSlice;
use cordon_gateway::HeldKey;
pub use cordon_policy::Environment;
use cordon_policy::network::Host;
use cordon_policy::{Backend, Decision, Effect, FileRule, Layer, Pattern, Rule, Standing};
use cordon_protocol::control::SOCKET_VARIABLE;
use cordon_sandbox::{StandIn, Task};
use cordon_settings::Places;
use cordon_text::printable;

use super::adapters::Additions;
use super::builtin::BuiltIn;
use super::commands::Launch;
use super::context::Context;
pub(super) use super::context::make_folder;
use super::keys::Server;

/// The agent's socket, in its folder.
pub const SOCKET: &str = "control";
/// The key of the rules that open an agent's own state. No undo may take back a transcript or a login.
pub const OWN_STATE: &str = "agent";
pub(super) const ENDPOINT: &str = "ANTHROPIC_BASE_URL";
pub(super) const USUAL_ENDPOINT: &str = "https://api.anthropic.com";
/// What the agent proves itself to its model with.
pub(super) const CREDENTIALS: [&str; 4] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_CUSTOM_HEADERS",
    "CLAUDE_CODE_OAUTH_TOKEN",
];
/// A shorter value is a placeholder for a local model, and would turn up in commands by chance.
pub(super) const SHORTEST_SECRET: usize = 16;

/// What Cordon knows of one kind of agent.
pub trait Adapter: Send + Sync {
    /// Settings that `argv` asks the agent's own sandbox to enforce, and so fall to Cordon.
    fn settings(&self, _argv: &[OsString]) -> Option<OsString> {
        None
    }

    /// Whether it is given Anthropic's key and endpoint as the operator has set them.
    fn uses_anthropic(&self) -> bool {
        true
    }

    /// Whether it works with a stand-in for that key, and the gateway's certificate authority.
    fn takes_a_stand_in(&self, _context: &Context) -> bool {
        false
    }

    /// Whether a shell that runs `script` in the agent's own sandbox has gone past the supervisor.
    fn is_stray(&self, _script: &str) -> bool {
        false
    }

    /// Whether it goes to the usual model endpoint even with no key, as with a stored login.
    fn has_login(&self) -> bool {
        false
    }

    /// Whether it has each of its commands run beside it. If not, it is confined as a whole.
    fn delegates_commands(&self) -> bool;

    /// Adds its state, its rules, its variables and its way to the control socket to `agent`.
    fn prepare(&self, agent: &mut Agent, context: &Context, places: &Places) -> anyhow::Result<()>;

    /// Whether it runs each of the model's commands inside a script of its own.
    fn wraps_commands(&self) -> bool {
        false
    }

    /// Whether it has put a question that `rule` asks for to its user already.
    fn asks_by_itself(&self, _rule: &Rule) -> bool {
        false
    }
}

/// A program of which Cordon knows nothing.
pub struct AnyProgram;

impl Adapter for AnyProgram {
    fn uses_anthropic(&self) -> bool {
        false
    }

    fn delegates_commands(&self) -> bool {
        false
    }

    fn prepare(&self, agent: &mut Agent, context: &Context, _: &Places) -> anyhow::Result<()> {
        agent.notices.extend(agent.word_on_dropped_keys(context));
        Ok(())
    }
}

pub struct Agent {
    pub(super) adapter: &'static dyn Adapter,
    pub argv: Vec<OsString>,
    /// In the session's folder. The agent can read it, and only the supervisor can change it.
    pub folder: PathBuf,
    /// Added to the policy for the agent.
    pub(super) own_rules: Vec<FileRule>,
    /// Added to the policy for its commands.
    pub(super) shared_rules: Vec<FileRule>,
    pub(super) endpoints: Vec<(Host, u16, Rule)>,
    /// Set for the agent, and kept from its commands.
    pub(super) variables: Environment,
    /// Set for the agent. Its commands keep the user's own values.
    pub(super) overrides: Environment,
    pub(super) stand_ins: Vec<StandIn>,
    /// What the gateway puts in place of the stand-ins that the agent holds.
    pub(super) keys: Vec<HeldKey>,
    pub(super) additions: Additions,
    /// For the user, at the start.
    pub(super) notices: Vec<String>,
    pub(super) built_in: Option<BuiltIn>,
    /// Files that it cannot write. `choices` or `additions` gets what it would save as one of them.
    pub(super) offered: Vec<PathBuf>,
    pub(super) choices: Option<super::claude::Choices>,
    /// No command gets a variable or an argument that holds one of these.
    pub(super) secrets: Vec<OsString>,
    /// The whole environment that the agent was started with.
    started_with: OnceLock<Environment>,
    /// More variables that no command gets, wherever they are set.
    pub(super) withheld: Vec<&'static str>,
}

impl Agent {
    /// Makes what the agent needs on disk. `session` is the session's folder, and `context` has
    /// the grants that are the agent's alone.
    pub fn prepare(
        adapter: &'static dyn Adapter,
        argv: Vec<OsString>,
        context: &Context,
        places: &Places,
        session: &Path,
    ) -> anyhow::Result<Self> {
        let credentials = CREDENTIALS.into_iter();
        let credentials = credentials.filter_map(|n| Some((n.into(), operators(context, n)?)));
        let variables: Environment = credentials.collect();
        let mut agent = Self {
            adapter,
            argv,
            folder: session.join("agent"),
            own_rules: Vec::new(),
            shared_rules: Vec::new(),
            endpoints: Vec::new(),
            secrets: variables
                .values()
                .filter(|v| v.len() >= SHORTEST_SECRET)
                .cloned()
                .collect(),
            variables: Environment::new(),
            overrides: Environment::new(),
            stand_ins: Vec::new(),
            keys: Vec::new(),
            additions: Additions::default(),
            notices: Vec::new(),
            built_in: None,
            offered: Vec::new(),
            choices: None,
            started_with: OnceLock::new(),
            withheld: Vec::new(),
        };
        make_folder(&agent.folder)?;
        agent.take_granted_variables(context);
        if adapter.uses_anthropic() {
            agent.variables.extend(variables);
            agent.add_endpoint(context)?;
        }
        agent
            .variables
            .insert(SOCKET_VARIABLE.into(), agent.socket().into());
        agent.own_rules.push(fixed(
            Effect::AllowRead,
            &agent.folder,
            "the agent's session folder",
        ));
        adapter.prepare(&mut agent, context, places)?;
        Ok(agent)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join(SOCKET)
    }

    pub fn has_credentials(&self) -> bool {
        CREDENTIALS
            .iter()
            .any(|name| self.variables.contains_key(OsStr::new(name)))
    }

    fn add_endpoint(&mut self, context: &Context) -> anyhow::Result<()> {
        let url = match operators(context, ENDPOINT) {
            Some(url) => url,
            None if self.adapter.has_login() || self.has_credentials() => USUAL_ENDPOINT.into(),
            None => return Ok(()),
        };
        let Some(server) = url.to_str().and_then(Server::at) else {
            bail!("{ENDPOINT} must be a URL, such as {USUAL_ENDPOINT}");
        };
        self.open_endpoint(context, &server)?;
        if self.adapter.takes_a_stand_in(context) {
            for name in CREDENTIALS
                .iter()
                .filter(|name| !name.ends_with("_HEADERS"))
            {
                let real = self.variables.get(OsStr::new(name)).cloned();
                if let Some(real) = real.as_deref().and_then(OsStr::to_str) {
                    let shown = self.hold_key(context, real, std::slice::from_ref(&server));
                    self.variables.insert(name.into(), shown.into());
                }
            }
        }
        if url != USUAL_ENDPOINT {
            self.variables.insert(ENDPOINT.into(), url);
        }
        Ok(())
    }

    /// The agent's own policy. A lock and a deny hold against its endpoints as against any allow.
    pub fn widen(&self, mut context: Context) -> Context {
        self.read_keyed_traffic(&mut context);
        let policy = &mut context.policy;
        self.own_rules
            .iter()
            .for_each(|rule| policy.files.add(rule.clone()));
        for (host, port, rule) in &self.endpoints {
            if let Ok(hosts) = host.authority(*port).parse() {
                policy.network.add(Decision::Allow, hosts, rule.clone());
            }
        }
        self.additions.refuse_chores(&mut policy.network);
        let options = &mut policy.network.options;
        let rule = Rule::built_in("default", "the agent's control socket");
        options.unix_sockets.push((self.socket(), rule));
        // A port is published once, for the side on which servers run.
        if self.adapter.delegates_commands() {
            options.publish.clear();
            options.local_binding = None;
        }
        context
    }

    /// The policy of the agent's commands.
    pub(super) fn narrow(&self, context: &mut Context) {
        let policy = &mut context.policy;
        self.shared_rules
            .iter()
            .for_each(|rule| policy.files.add(rule.clone()));
        if !self.adapter.delegates_commands() {
            policy.network.options.publish.clear();
        }
        if let Some(built_in) = &self.built_in {
            built_in.adjust(context);
        }
    }

    /// What runs in the agent's sandbox, under the context that [`Self::widen`] gave.
    pub(super) fn task(&self, context: &Context) -> Task {
        let mut task = context.task(&self.argv);
        if self.built_in.is_some() {
            task.env.retain(|name, value| !self.withholds(name, value));
        }
        for value in task.env.values_mut().chain(&mut task.argv) {
            *value = OsString::from_vec(self.with_stand_ins(value.as_bytes()));
        }
        task.env.extend(self.overrides.clone());
        task.env.extend(self.variables.clone());
        task.offered = self.offered.iter().map(Into::into).collect();
        task
    }

    /// Fails if the agent could not have its commands run from a sandbox of `backend`.
    pub(super) fn check(&self, backend: Backend) -> anyhow::Result<()> {
        if backend == Backend::Walls && self.adapter.delegates_commands() {
            bail!(
                "the walls backend cannot give an agent its control socket and keep the host's other \
                 sockets from it; use `cordon run`, or `cordon supervise --agent other`"
            );
        }
        if let (Backend::Seatbelt, Some(stand_in)) = (backend, self.stand_ins.first()) {
            bail!(
                "the agent must be shown an edited {}, and macOS cannot show one file in place of another; \
                 use `cordon run` or `cordon agent`",
                printable(&stand_in.path)
            );
        }
        Ok(())
    }

    pub(super) fn note_start(&self, env: &Environment) {
        let _ = self.started_with.set(env.clone());
    }

    /// Whether it has credentials that its commands must not get at.
    pub(super) fn guards_credentials(&self) -> bool {
        self.adapter.delegates_commands() && self.built_in.is_none()
    }

    pub fn delegates_commands(&self) -> bool {
        self.adapter.delegates_commands()
    }

    pub fn wraps_commands(&self) -> bool {
        self.adapter.wraps_commands()
    }

    pub fn asks_by_itself(&self, rule: &Rule) -> bool {
        self.adapter.asks_by_itself(rule)
    }

    /// Takes what is the agent's alone out of a command's environment.
    pub(super) fn keep_secrets(
        &self,
        context: &Context,
        launch: &mut Launch,
    ) -> anyhow::Result<()> {
        if launch.argv.iter().any(|word| self.has_secret_in(word)) {
            bail!("the command line holds the agent's API key, which no command may see");
        }
        // What Cordon gave the agent describes the agent's own sandbox.
        let given = self.started_with.get();
        launch.env.retain(|name, value| {
            value.is_none() || given.and_then(|env| env.get(name)) != value.as_ref()
        });
        // An agent may have added to the search path that it was given.
        let path = OsStr::new("PATH");
        if let Some(Some(asked)) = launch.env.get_mut(path)
            && let Some((ours, users)) = self.overrides.get(path).zip(context.env.get(path))
        {
            *asked =
                OsString::from_vec(asked.as_bytes().replace(ours.as_bytes(), users.as_bytes()));
        }
        let asked = launch
            .env
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        let known = CREDENTIALS
            .iter()
            .chain(&self.withheld)
            .map(|name| (name.into(), OsString::new()));
        let all = asked.chain(context.env.clone()).chain(known);
        let withheld: Vec<_> = all
            .filter(|(name, value)| self.withholds(name, value))
            .collect();
        launch
            .env
            .extend(withheld.into_iter().map(|(name, _)| (name, None)));
        Ok(())
    }

    /// Whether a command may not have this variable, whatever the policy passes.
    pub(super) fn withholds(&self, name: &OsStr, value: &OsStr) -> bool {
        self.variables.contains_key(name)
            || is_about_the_model(name)
            || self.withheld.iter().any(|kept| name == *kept)
            || name.as_bytes().starts_with(b"CLAUDE_CODE_MESSAGING_")
            || self.has_secret_in(value)
    }

    /// An agent expands `${NAME}` in a repository's configuration, so a key can come under any name.
    pub(super) fn has_secret_in(&self, text: &OsStr) -> bool {
        let holds = |secret: &OsString| text.as_bytes().contains_str(secret.as_bytes());
        self.secrets.iter().any(holds)
    }
}

pub(super) fn is_about_the_model(name: &OsStr) -> bool {
    CREDENTIALS
        .iter()
        .chain([&ENDPOINT])
        .any(|kept| name == *kept)
}

/// A variable as the operator has set it: in `env` of any layer but a project's, else in the shell.
pub fn operators(context: &Context, name: &str) -> Option<OsString> {
    let settings = context.settings.merged.written("env");
    let mut settings = settings.filter(|s| !matches!(s.layer(), Layer::Project | Layer::Local));
    let written = settings.rfind(|setting| setting.member.as_deref() == Some(name));
    let value = written.map(|setting| setting.node.to_string().into());
    value
        .or_else(|| context.variable(name).cloned())
        .filter(|value| !value.is_empty())
}

/// A rule of Cordon's own, which holds inside its state folder too.
pub fn fixed(effect: Effect, real_path: &Path, why: &str) -> FileRule {
    let key = if effect == Effect::AllowWrite {
        OWN_STATE
    } else {
        "protected"
    };
    FileRule {
        standing: Standing::Absolute,
        ..FileRule::new(
            effect,
            Pattern::literal(real_path),
            Rule::built_in(key, why),
        )
    }
}
