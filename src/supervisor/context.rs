//! Where a command starts, and the policy that holds there.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context as _;
use cordon_audit::{Event, Kind as EventKind, Labels};
use cordon_files::resolve;
use cordon_parser::Parser;
use cordon_policy::tools::{Line, Situation};
use cordon_policy::{Access, Decision, Effect, Environment, Layer, Policy, Rule, View};
use cordon_sandbox::{Role, Task};
use cordon_settings::{self as settings, Document, Finding, Flags, Kind, Place, Places, Settings};
use cordon_text::printable;
use cordon_workspace::draft::Draft;
use cordon_workspace::{HostGit, Survey, Workspace};
use sha2::{Digest, Sha256};

/// Where WSL2 has the sockets on which it starts Windows programs.
const WSL_INTEROP: &str = "/run/WSL";
const NO_HOME: &str = "cannot find the home directory: set HOME to an absolute path";

/// All paths are real.
#[derive(Clone)]
pub struct Context {
    pub cwd: PathBuf,
    /// The environment that the session was given, with the user's secrets.
    pub env: Environment,
    pub home: PathBuf,
    pub state_dir: PathBuf,
    pub workspace: Workspace,
    /// The other repositories in the workspace.
    pub survey: Survey,
    pub policy: Policy,
    /// Where the changes go, if not to the checkout.
    pub draft: Option<Draft>,
    /// The command applies a draft, by a plan that was made of the checkout's own files.
    pub(super) is_applying: bool,
    /// Gives real paths as a command finds them.
    pub(super) resolver: Arc<dyn Fn(&Path) -> PathBuf + Send + Sync>,
    /// The few findings that are worth saying before a command runs.
    pub notices: Vec<Finding>,
    /// How the policy came about, with every finding.
    pub settings: Settings,
    pub hashes: Hashes,
    /// For the log of a session that starts with this context.
    pub labels: Labels,
}

/// SHA-256 of the layers' names, standing and content.
#[derive(Clone)]
pub struct Hashes {
    pub all: String,
    /// The same on every machine that has the same managed files.
    pub managed: Option<String>,
}

impl Hashes {
    fn of(documents: &[Document]) -> serde_json::Result<Self> {
        let (mut all, mut managed) = (Sha256::new(), None);
        for Document { source, root } in documents {
            let layer = (source.layer, &source.name, source.standing, root.to_json());
            let bytes = serde_json::to_vec(&layer)?;
            all.update(&bytes);
            if source.layer == Layer::Managed {
                managed.get_or_insert_with(Sha256::new).update(&bytes);
            }
        }
        let text = |hash: Sha256| hex::encode(hash.finalize());
        Ok(Self {
            all: text(all),
            managed: managed.map(text),
        })
    }

    /// The same files make another policy for another user, or once one of them has expired.
    fn note_scopes(&mut self, settings: &Settings) {
        for source in settings
            .sources
            .iter()
            .filter(|s| s.reach.left_out.is_some())
        {
            self.all = hex::encode(Sha256::digest(format!(
                "{} without {}",
                self.all, source.name
            )));
        }
    }
}

impl Context {
    /// Fails if the settings ask for anything that Cordon cannot enforce.
    pub fn load(flags: &Flags, places: Places) -> anyhow::Result<Self> {
        let mut documents = settings::gather(flags, &places)?;
        documents.extend(super::approvals::approved_folders(&places)?);
        let context = Self::build(documents, places)?.enforceable()?;
        context.in_draft(flags.draft.as_deref())
    }

    /// Makes the policy of these layers, and adds the protections that no layer can lift.
    pub fn build(documents: Vec<Document>, places: Places) -> anyhow::Result<Self> {
        let mut hashes = Hashes::of(&documents)?;
        let (mut policy, mut settings) = settings::build(documents, &places)?;
        hashes.note_scopes(&settings);
        let files = &mut policy.files;
        let [cordon, agent] = binaries()?;
        for binary in BTreeSet::from([cordon, resolve(&agent), agent]) {
            let rule = Rule::built_in("protected", "Cordon's binary");
            files.deny_too(Effect::DenyWrite, &binary, rule);
        }
        for (path, rule) in places.workspace.protected()? {
            files.deny_too(Effect::GitControl, &path, rule);
        }

        // Sessions without this one's XDG_STATE_HOME keep their tokens and logs in the usual place.
        let usual = places.home.join(".local/state/cordon");
        if usual != places.state_dir
            && let Ok(usual) = usual.canonicalize()
            && !places.state_dir.starts_with(&usual)
        {
            let rule = Rule::built_in("protected", "Cordon's state");
            files.deny_too(Effect::DenyRead, &usual, rule);
        }

        // Whatever sockets a rule grants, since nothing confines a Windows program.
        if let Ok(sockets) = Path::new(WSL_INTEROP).canonicalize() {
            let why = "a Windows program would run outside the sandbox";
            files.deny_too(Effect::DenyRead, &sockets, Rule::built_in("protected", why));
        }

        let survey = places.workspace.survey(&places.state_dir)?;
        // The scrub starts another, if there is anything to scrub.
        places.workspace.host.parser.release();
        for (path, rule) in survey.armed.iter().flat_map(|armed| &armed.protected) {
            files.deny_too(Effect::GitControl, path, rule.clone());
        }

        settings::guard_wide_workspace(files, &mut settings, &places, &survey.nested);

        let start = files.read(&places.cwd);
        if !start.allowed {
            let mut message = format!(
                "{} hides the start directory: add it to sandbox.filesystem.allowRead",
                start.rule
            );
            let mut allows = settings.merged.list(settings::keys::ALLOW_READ);
            let is_misread = |allow: &&settings::Setting| {
                allow.text().starts_with('.') && allow.source.base == places.claude_dir
            };
            if let Some(allow) = allows.find(is_misread) {
                message += &format!(
                    ". \"{}\" in {} means {}, since a relative path there starts at that file's \
                     folder: write the project's own path, or put the rule in ~/.config/cordon/policy.toml",
                    allow.text(),
                    allow.place(),
                    allow.path(allow.text(), &places).display()
                );
            }
            let place = Place::whole(start.rule.origin.to_string());
            settings.findings.add(Kind::Obstructive, place, message);
        }
        Ok(Self {
            cwd: places.cwd,
            env: places.env,
            home: places.home,
            state_dir: places.state_dir,
            workspace: places.workspace,
            survey,
            policy,
            draft: None,
            is_applying: false,
            resolver: Arc::new(resolve),
            notices: settings.findings.in_brief(),
            settings,
            hashes,
            labels: Labels::new(),
        })
    }

    /// What to tell a user whose own command line is named by a rule for the agent's Bash tool.
    /// Such rules neither stop `cordon run` nor take it out of the sandbox.
    pub fn remark_on(&self, argv: &[OsString]) -> Option<String> {
        let tools = &self.policy.tools;
        let words: Vec<_> = argv.iter().map(|word| word.to_string_lossy()).collect();
        let script = match &words[..] {
            [shell, option, script] if shell.ends_with("sh") && option == "-c" => {
                script.to_string()
            }
            _ => words
                .iter()
                .map(|word| quoted(word))
                .collect::<Vec<_>>()
                .join(" "),
        };
        if !tools.may_bear_on(&script) {
            return None;
        }
        let parsed = cordon_shell::parse(&Parser::confined(), &script).ok()?;
        let (rule, outcome) = tools.bearing_on(&Line::new(&script, &parsed)).map(
            |(decision, rule)| match decision {
                Decision::Deny => (
                    rule,
                    "binds an agent's tool calls, and does not stop this run",
                ),
                _ => (
                    rule,
                    "is for an agent's tool calls: this run stays confined",
                ),
            },
        )?;
        Some(printable(format!("{}: {rule} {outcome}", rule.origin)))
    }

    pub fn situation<'a>(&'a self, cwd: &'a Path) -> Situation<'a> {
        let home = &self.home;
        Situation {
            cwd,
            home,
            resolve: &*self.resolver,
        }
    }

    /// Running `argv` here, with the environment that the policy lets through.
    pub fn task(&self, argv: &[OsString]) -> Task {
        Task {
            argv: argv.to_vec(),
            env: self.policy.env.apply(&self.env),
            cwd: self.cwd.clone().into(),
            ..Task::default()
        }
    }

    /// The file rules as they hold for a command here.
    pub fn view(&self) -> View {
        self.task(&[]).view(&self.policy, &self.cache_dir())
    }

    /// Cordon's folder for this workspace.
    pub fn store(&self) -> PathBuf {
        self.workspace.store(&self.state_dir)
    }

    /// Where this workspace's commands keep their caches.
    pub fn cache_dir(&self) -> PathBuf {
        Role::Commands.cache(&self.store())
    }

    pub(super) fn with_remedy(&self, mut event: Event) -> Event {
        if event.decision == Decision::Deny && super::ssh::is_about_the_agent(&event, self) {
            event.remedy = Some("to use your SSH agent's socket, add --policy ssh".to_owned());
        }
        let access = match event.kind {
            EventKind::FsRead => Access::Read,
            EventKind::FsWrite => Access::Write,
            _ => return event,
        };
        if let (None, Some(path)) = (&event.remedy, &event.path) {
            let policy = &self.policy;
            event.remedy = Some(match event.operation.as_deref() {
                Some("symlink") => policy.remedy_for_link(path),
                call if access == Access::Write && !path.exists() => {
                    policy.remedy_for_new(path, call == Some("mkdir"))
                }
                _ => policy.remedy(access, path),
            });
        }
        event
    }

    pub fn variable(&self, name: &str) -> Option<&OsString> {
        self.env.get(std::ffi::OsStr::new(name))
    }

    /// Fails if a finding is an error.
    pub fn enforceable(self) -> anyhow::Result<Self> {
        match self.settings.first_error() {
            Some(error) => Err(error.into()),
            None => Ok(self),
        }
    }
}

pub(super) fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+@%,:=".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

pub(super) fn make_folder(path: &Path) -> anyhow::Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot create {}", printable(path)))
}

/// The real path of `cordon`, and the place beside it of `cordon-agent`, which need not exist.
pub fn binaries() -> anyhow::Result<[PathBuf; 2]> {
    let cordon = resolve(&env::current_exe().context("cannot find Cordon's own binary")?);
    let agent = cordon.with_file_name("cordon-agent");
    Ok([cordon, agent])
}

/// The start directory, its workspace, and the user's directories.
pub fn places(cwd: &Path, env: Environment) -> anyhow::Result<Places> {
    let cwd = resolve(cwd);
    let host = host_git(&env)?;
    // It starts while the settings are read.
    host.parser.start();
    let workspace = Workspace::discover(&cwd, &host)?;
    Places::from_environment(cwd, workspace, env).context(NO_HOME)
}

pub fn host_git(env: &Environment) -> anyhow::Result<HostGit> {
    Ok(HostGit::new(&settings::home(env).context(NO_HOME)?, env))
}

/// `$XDG_STATE_HOME/cordon`, as a real path, for commands that need no policy. It need not exist.
pub fn state_dir(env: &Environment) -> anyhow::Result<PathBuf> {
    settings::state_dir(env).context(NO_HOME)
}
