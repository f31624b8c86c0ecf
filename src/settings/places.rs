//! The directories that settings are found in and that their paths start from.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use cordon_files::resolve;
use cordon_policy::{Environment, Layer};
use cordon_workspace::{HostGit, Workspace};
use uzers::os::unix::UserExt;

use super::audience::Audience;

/// Variables that move something out of its usual place in the home directory. A name after a
/// variable is joined to its value.
const MOVERS: &[(&str, &str)] = &[
    (".config", "XDG_CONFIG_HOME"),
    (".local/share", "XDG_DATA_HOME"),
    (".local/state", "XDG_STATE_HOME"),
    (".cache", "XDG_CACHE_HOME"),
    (".gemini", "GEMINI_CLI_HOME/.gemini"),
    (".copilot", "COPILOT_HOME"),
    (".cursor", "CURSOR_CONFIG_DIR"),
    (".config/opencode", "OPENCODE_CONFIG_DIR"),
    (".config/opencode/opencode.json", "OPENCODE_CONFIG"),
    (".gradle", "GRADLE_USER_HOME"),
    (".config/pypoetry", "POETRY_CONFIG_DIR"),
    (".local/share/uv/credentials", "UV_CREDENTIALS_DIR"),
    (".config/composer", "COMPOSER_HOME"),
    (".cache/huggingface", "HF_HOME"),
    (".pgpass", "PGPASSFILE"),
    (".bash_history", "HISTFILE"),
    (".zsh_history", "ZDOTDIR/.zsh_history"),
    (".zshrc", "ZDOTDIR/.zshrc"),
    (".zshenv", "ZDOTDIR/.zshenv"),
    (".zprofile", "ZDOTDIR/.zprofile"),
    (".zlogin", "ZDOTDIR/.zlogin"),
    (".claude", "CLAUDE_CONFIG_DIR"),
    (".codex", "CODEX_HOME"),
    (".cargo", "CARGO_HOME"),
    (".gnupg", "GNUPGHOME"),
    (".docker", "DOCKER_CONFIG"),
    (".password-store", "PASSWORD_STORE_DIR"),
    (".config/gh", "GH_CONFIG_DIR"),
    (".config/gcloud", "CLOUDSDK_CONFIG"),
    (".azure", "AZURE_CONFIG_DIR"),
    (".npmrc", "NPM_CONFIG_USERCONFIG"),
    (".npmrc", "npm_config_userconfig"),
    (".netrc", "NETRC"),
    (".aws/credentials", "AWS_SHARED_CREDENTIALS_FILE"),
];

/// `cwd`, `home` and `state_dir` are real paths.
#[derive(Clone)]
pub struct Places {
    pub cwd: PathBuf,
    pub workspace: Workspace,
    pub home: PathBuf,
    /// The home directory that the account has, if `HOME` names another.
    pub account_home: Option<PathBuf>,
    pub claude_dir: PathBuf,
    /// `$XDG_CONFIG_HOME/cordon`.
    pub config_dir: PathBuf,
    pub state_dir: PathBuf,
    /// Paths in the home directory, and where variables have moved them.
    pub moved: Vec<(&'static str, PathBuf)>,
    /// The environment that they come from. It holds the user's secrets.
    pub env: Environment,
    pub audience: Audience,
}

impl Places {
    /// Everything in its usual place under `home`.
    pub fn new(cwd: PathBuf, workspace: Workspace, home: PathBuf) -> Self {
        Self {
            cwd,
            workspace,
            account_home: None,
            claude_dir: home.join(".claude"),
            config_dir: home.join(".config/cordon"),
            state_dir: home.join(".local/state/cordon"),
            moved: Vec::new(),
            env: Environment::new(),
            audience: Audience::default(),
            home,
        }
    }

    /// For judging a file that is meant for other machines and users.
    pub fn nowhere() -> Self {
        let root = PathBuf::from("/nonexistent/home/project");
        let workspace = Workspace::plain(&root, &HostGit::new(&root, &Environment::new()));
        Self {
            audience: Audience::everyone(),
            ..Self::new(root, workspace, "/nonexistent/home".into())
        }
    }

    /// As `env` has it. Gives nothing if there is no home directory.
    pub fn from_environment(cwd: PathBuf, workspace: Workspace, env: Environment) -> Option<Self> {
        let variable = |name| variable(&env, name);
        let account_home = account_home();
        let home = home(&env)?;
        let usual = Self::new(cwd, workspace, home.clone());
        let moved = MOVERS.iter();
        let moved = moved.filter_map(|&(path, mover)| match mover.split_once('/') {
            Some((name, inside)) => Some((path, variable(name)?.join(inside))),
            None => Some((path, variable(mover)?)),
        });
        Some(Self {
            claude_dir: variable("CLAUDE_CONFIG_DIR").unwrap_or(usual.claude_dir),
            config_dir: variable("XDG_CONFIG_HOME").map_or(usual.config_dir, |d| d.join("cordon")),
            state_dir: state_dir(&env)?,
            moved: moved.filter(|(path, to)| home.join(path) != *to).collect(),
            account_home: account_home.filter(|other| *other != home),
            env,
            ..usual
        })
    }

    pub fn user_files(&self) -> [PathBuf; 2] {
        [
            self.claude_dir.join("settings.json"),
            self.config_dir.join("policy.toml"),
        ]
    }

    /// The project's `.claude` folders, from the workspace's root down to the start directory.
    pub fn project_claude_dirs(&self) -> Vec<PathBuf> {
        let files = self.project_files().into_iter().map(|(.., path)| path);
        let files = files.filter(|path| path.ends_with(".claude/settings.json"));
        files
            .filter_map(|path| Some(path.parent()?.to_owned()))
            .collect()
    }

    /// Every place for a project's file, with its layer and project directory, lowest first: in
    /// the workspace's root, and in each directory from there down to the start directory.
    pub fn project_files(&self) -> Vec<(Layer, &Path, PathBuf)> {
        let inside = |dir: &&Path| dir.starts_with(&self.workspace.root);
        let mut dirs: Vec<_> = self.cwd.ancestors().take_while(inside).collect();
        dirs.reverse();
        let mut files = Vec::new();
        for &dir in &dirs {
            // In the home directory, this is the user's file.
            if dir != self.home && dir.join(".claude") != self.claude_dir {
                files.push((Layer::Project, dir, dir.join(".claude/settings.json")));
            }
            files.push((Layer::Project, dir, dir.join(".cordon.toml")));
        }
        for &dir in &dirs {
            files.push((Layer::Local, dir, dir.join(".claude/settings.local.json")));
        }
        files
    }
}

/// `$XDG_STATE_HOME/cordon`, as a real path. It need not exist.
pub fn state_dir(env: &Environment) -> Option<PathBuf> {
    let usual = || Some(home(env)?.join(".local/state"));
    let state = variable(env, "XDG_STATE_HOME").or_else(usual)?;
    Some(resolve(&state.join("cordon")))
}

/// The real path of the home directory.
pub fn home(env: &Environment) -> Option<PathBuf> {
    variable(env, "HOME")
        .map(|home| resolve(&home))
        .or_else(account_home)
}

/// A relative path counts as unset, as the XDG specification has it.
fn variable(env: &Environment, name: &str) -> Option<PathBuf> {
    let path = env.get(OsStr::new(name)).map(PathBuf::from);
    path.filter(|path| path.is_absolute())
}

fn account_home() -> Option<PathBuf> {
    let user = uzers::get_user_by_uid(uzers::get_current_uid())?;
    let home = user.home_dir().canonicalize().ok()?;
    // Accounts without a home are often given `/`.
    home.parent().is_some().then_some(home)
}
