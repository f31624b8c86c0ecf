//! What the supervisor keeps for the built-in agent: its key, its MCP servers and its transcripts.

mod callbacks;
mod diagnostics;
pub mod endpoint;
mod extensions;
mod grants;
mod hook_state;
pub mod input;
mod mode;
pub mod papers;
pub mod relay;
pub mod servers;
pub mod transcripts;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cordon_hooks::Ending;
use cordon_policy::Effect;
use cordon_protocol::agent::{Link, Objection, Options, Setup};
use cordon_settings::{self as settings, Places};
use endpoint::Endpoint;
use servers::Servers;

use super::agent::{Adapter, Agent, fixed, make_folder};
use super::{Context, Live};

type Welcome = Box<dyn FnOnce(Link) + Send>;

pub struct BuiltIn {
    /// Or why there is none. A session that asks no model needs none.
    endpoint: Result<Endpoint, String>,
    pub servers: Servers,
    /// Commands can read it, and only the supervisor can change it.
    shared: PathBuf,
    last_saved: AtomicU64,
    /// Of the conversation that is open.
    transcript: Mutex<PathBuf>,
    pub diagnostics: Option<diagnostics::Diagnostics>,
    extensions: extensions::Extensions,
    pub hook_state: hook_state::HookState,
    pub mode: mode::ChosenMode,
    pub callbacks: callbacks::Callbacks,
    /// Takes the line that the loop hands over. There is one only.
    pub welcome: Mutex<Option<Welcome>>,
    /// By the id of the call.
    pub objections: Mutex<HashMap<String, Objection>>,
    /// The hooks that wait for the model's word, by id.
    pub judgements: Mutex<HashMap<u64, Sender<Ending>>>,
}

/// The confined half of `cordon agent`.
pub struct Loop;

impl Adapter for Loop {
    fn uses_anthropic(&self) -> bool {
        false
    }

    fn delegates_commands(&self) -> bool {
        true
    }

    fn prepare(&self, agent: &mut Agent, context: &Context, places: &Places) -> anyhow::Result<()> {
        let shared = agent.folder.with_file_name("shared");
        make_folder(&shared)?;
        // File tools are `cordon-agent`, run as commands.
        let binary = fixed(
            Effect::AllowRead,
            Path::new(&agent.argv[0]),
            "Cordon's binary",
        );
        agent.own_rules.push(binary.clone());
        agent.shared_rules.extend([
            binary,
            fixed(Effect::AllowRead, &shared, "the agent's saved output"),
        ]);
        let extensions = extensions::Extensions::find(context, places);
        for root in extensions.stored(places) {
            let rule = fixed(Effect::AllowRead, root, "an installed plugin");
            agent.own_rules.push(rule.clone());
            agent.shared_rules.push(rule);
        }
        let endpoint = Endpoint::open(agent, context);
        agent.built_in = Some(BuiltIn {
            hook_state: hook_state::HookState::new(&shared, extensions.programs())?,
            extensions,
            endpoint: endpoint.map_err(|why| format!("{why:#}")),
            servers: Servers::default(),
            shared,
            last_saved: AtomicU64::new(0),
            transcript: Mutex::default(),
            diagnostics: diagnostics::Diagnostics::open(context)?,
            mode: mode::ChosenMode::default(),
            callbacks: callbacks::Callbacks::default(),
            welcome: Mutex::default(),
            objections: Mutex::default(),
            judgements: Mutex::default(),
        });
        Ok(())
    }
}

impl BuiltIn {
    pub fn endpoint(&self) -> anyhow::Result<&Endpoint> {
        let endpoint = self.endpoint.as_ref();
        endpoint.map_err(|why| anyhow::anyhow!("{why}"))
    }

    /// What this session changes in each policy that it is given.
    pub(super) fn adjust(&self, context: &mut Context) {
        let tools = &mut context.policy.tools;
        if !tools.working_directories.contains(&self.shared) {
            tools.working_directories.push(self.shared.clone());
        }
        self.servers.restrict(tools);
        tools.plan_file = Some(self.plan_file());
        self.callbacks.apply(context);
        self.extensions.apply(context);
        self.mode.apply(context);
    }

    /// Puts `text` where the agent's tools can read it, until the session ends. It takes the place
    /// of `earlier`, if that is a path which this has given.
    pub fn save(&self, text: &str, earlier: Option<&str>) -> std::io::Result<PathBuf> {
        let number_of = |path: &str| path.strip_suffix(".txt")?.rsplit('-').next()?.parse().ok();
        let earlier = earlier
            .and_then(number_of)
            .filter(|&number: &u64| number <= self.last_saved.load(Ordering::Relaxed));
        let number = earlier.unwrap_or_else(|| self.last_saved.fetch_add(1, Ordering::Relaxed) + 1);
        let path = self.shared.join(format!("output-{number}.txt"));
        std::fs::write(&path, text).map(|()| path)
    }

    pub fn setup(&self, options: Options, places: &Places) -> Setup {
        Setup {
            options,
            catalog: (self.endpoint.as_ref())
                .map_or_else(|_| Default::default(), |it| it.catalog.clone()),
            cwd: places.cwd.clone(),
            root: places.workspace.root.clone(),
            home: places.home.clone(),
            managed_dir: settings::managed_folders().swap_remove(0),
            user_dir: places.claude_dir.clone(),
            plan_file: self.plan_file(),
            has_diagnostics: self.diagnostics.is_some(),
            extensions: self.extensions.for_the_loop.clone(),
            servers: self.servers.for_the_loop(),
        }
    }
}

/// Says where definitions are found, with no session and no model.
pub fn setup_for_listing(options: Options, context: &Context, places: &Places) -> Setup {
    Setup {
        options,
        catalog: Default::default(),
        cwd: places.cwd.clone(),
        root: places.workspace.root.clone(),
        home: places.home.clone(),
        managed_dir: settings::managed_folders().swap_remove(0),
        user_dir: places.claude_dir.clone(),
        plan_file: PathBuf::new(),
        has_diagnostics: false,
        servers: Vec::new(),
        extensions: extensions::Extensions::find(context, places).for_the_loop,
    }
}

impl Live {
    pub fn built_in(&self) -> Option<&BuiltIn> {
        self.agent.as_ref()?.built_in.as_ref()
    }
}

/// The data stays usable after a panic elsewhere: each change under a lock is a single step.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
