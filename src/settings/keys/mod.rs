//! Every key. A new one needs a line here or in a file beside this, a reader, and a row in the manual.

pub(crate) mod audit;
pub(crate) mod credentials;
pub(crate) mod extensions;
pub mod models;
pub(crate) mod network;
pub(crate) mod platform;
pub(crate) mod scope;
pub(crate) mod signed;

use std::sync::LazyLock;

use cordon_policy::tools::Mode;
use rustc_hash::FxHashMap;

use super::document::Node;
use super::key::Power::{Loosens, LoosensIf, LoosensOver, Reopens, Tightens};
use super::key::Scope::{ManagedOnly, Personal, UserOrManaged};
use super::key::Shape::{Any, Choice, Either, Flag, Integer, List, Map, Set, Table, Text};
use super::key::{Key, Shape, Support, is_beneath};

pub const ALLOW_READ: &str = "sandbox.filesystem.allowRead";
pub const DENY_READ: &str = "sandbox.filesystem.denyRead";
pub const ALLOW_WRITE: &str = "sandbox.filesystem.allowWrite";
pub const DENY_WRITE: &str = "sandbox.filesystem.denyWrite";
pub const ALLOWED_DOMAINS: &str = "sandbox.network.allowedDomains";
pub const PRESETS_KEY: &str = "cordon.presets";
pub const ADAPTERS: &str = "cordon.adapters";
pub const ASK: &str = "cordon.ask";
pub use extensions::{ENABLED_PLUGINS, PLUGIN_DIRS};
pub const DISABLE_SERVER: &str = "cordon.disableServer";
pub use network::{LOCAL_BINDING, LOCAL_PORTS, PUBLISH};

const PATHS: Shape = Shape::TEXTS_OR_TABLES;
const NUMBER: Shape = Integer(i64::MIN, i64::MAX);
const AMOUNT: Shape = Integer(1, 1_000_000_000);
/// An empty rule is malformed, which is a warning and no error.
const RULES: Shape = List(&Shape::String);
const MODES: Shape = Choice(&[
    "bypassPermissions",
    "acceptEdits",
    "auto",
    "default",
    "manual",
    "plan",
    "dontAsk",
]);
const SOURCES: Shape = Choice(&[
    "user",
    "project",
    "local",
    "flag",
    "managed",
    "userSettings",
    "projectSettings",
    "localSettings",
    "flagSettings",
    "policySettings",
]);
const MACOS_ONLY: &str = "it would let a command out of the sandbox on macOS";

#[rustfmt::skip]
const KEYS: &[Key] = &[
    Key::new(PRESETS_KEY, Shape::TEXTS, Loosens, "Toolchain presets, each of which counts as if it were written out here."),

    // Files
    Key::new(ALLOW_WRITE, PATHS, Loosens, "Paths that are writable besides the workspace."),
    Key::new(DENY_WRITE, PATHS, Tightens, "Paths that are not writable, whatever allows them."),
    Key::new(DENY_READ, PATHS, Tightens, "Paths that are neither readable nor writable."),
    Key::new(ALLOW_READ, PATHS, Reopens, "Paths that are readable again inside a denied one."),
    Key::new("sandbox.filesystem.allow", PATHS, Loosens, "The same as allowWrite.").acts_as(&[ALLOW_WRITE]),
    Key::new("sandbox.filesystem.deny", PATHS, Tightens, "As denyRead, or as denyWrite with access = \"write\"."),
    Key::new("sandbox.filesystem.ask", PATHS, Tightens, "The same as deny: a running command cannot wait for an answer."),
    Key::new("sandbox.filesystem.disabled", Flag, Loosens, "Makes everything writable and shows credential stores. Written denies still hold.")
        .scope(Personal).acts_as(&[ALLOW_WRITE, ALLOW_READ, DENY_READ]),
    Key::new("cordon.caches", Shape::TEXTS, Loosens, "Folders that are copy-on-write: a command sees them, and its changes stay private. !FOLDER takes one out.").acts_as(&[ALLOW_WRITE]),
    Key::new("cordon.workspaceWritable", Flag, Loosens, "Whether the workspace is writable without a rule."),
    Key::new("cordon.requireWideWorkspaceGrant", Flag, Tightens, "A workspace that is the home folder, or holds several repositories, must be granted by a rule."),
    Key::new("cordon.draft", Choice(&["optional", "required"]), Tightens, "With required, every run's changes go to a draft, and reach the checkout only by `cordon draft apply`."),
    Key::new("cordon.gitControl", Shape::TEXTS, Tightens, "Git's control files: unwritable, except for changes that Cordon has vetted."),
    Key::new("cordon.reads", Choice(&["walls", "masks", "logged", "exact"]), Tightens, "How closely reads are watched.").scope(Personal),

    // Environment
    Key::new("env", Map(&Either(&[Shape::String, NUMBER, Flag])), Loosens, "Variables that are set for the command."),
    Key::new("cordon.cacheEnv", Map(&Text), Loosens, "Variables that point a tool at {cache}, the workspace's own cache folder. {inherited} is the old value.").acts_as(&["env"]),
    Key::new("cordon.dropEnv", Shape::TEXTS, Tightens, "Variables that the command does not inherit. * is a wildcard."),
    Key::new("cordon.passEnv", Shape::TEXTS, Loosens, "Variables that the command inherits although they look secret."),

    // Limits
    Key::new("cordon.limits.wallSeconds", AMOUNT, Tightens, "The time after which the command is ended."),
    Key::new("cordon.limits.memoryMiB", AMOUNT, Tightens, "The memory that the command's processes may use together."),
    Key::new("cordon.limits.processes", AMOUNT, Tightens, "How many processes and threads the command may have."),
    Key::new("cordon.limits.tmpMiB", AMOUNT, Tightens, "The size of the private /tmp, and of the private /dev/shm."),

    // Tool calls
    Key::new("permissions.allow", RULES, Loosens, "Tool calls that need no approval."),
    Key::new("permissions.ask", RULES, Tightens, "Tool calls that need approval, whatever allows them."),
    Key::new("permissions.deny", RULES, Tightens, "Tool calls that are refused."),
    Key::new("permissions.defaultMode", MODES, LoosensOver(mode_loosens), "What becomes of tool calls that no rule decides."),
    Key::new("permissions.additionalDirectories", Shape::TEXTS, Loosens, "Directories that count as part of the workspace.").acts_as(&[ALLOW_WRITE]),
    Key::new("permissions.disableBypassPermissionsMode", Choice(&["disable"]), Tightens, "Rules out the mode bypassPermissions."),
    Key::new("permissions.disableAutoMode", Any, Tightens, "With \"disable\", the mode auto behaves as default."),
    Key::new("disableAutoMode", Any, Tightens, "The same as permissions.disableAutoMode."),
    Key::new("autoMode", Any, Loosens, "Lists of sentences for the auto mode's model: environment, allow, soft_deny and hard_deny.").acts_as(&["permissions.allow"]),
    Key::new("permissions.blockReadsOutsideWorkingDirectories", Flag, Tightens, "File tools read only in the working directories."),
    Key::new("permissions.blockWritesOutsideWorkingDirectories", Flag, Tightens, "File tools write only in the working directories."),
    Key::new("sandbox.autoAllowBashIfSandboxed", Flag, Loosens, "A confined Bash call needs no approval unless a rule asks for it."),

    // Leaving the sandbox, and reports
    Key::new("sandbox.excludedCommands", RULES, Loosens, "Bash tool calls that run outside the sandbox. `cordon run` confines them all the same."),
    Key::new("sandbox.allowUnsandboxedCommands", Flag, Loosens, "A Bash tool call may ask a person to run it outside the sandbox."),
    Key::new(ASK, Flag, Loosens, "`cordon run` asks at the terminal about a host, a local port or a folder that no rule allows. If false, `cordon supervise` does not ask there either."),
    Key::new("cordon.approvalTimeoutSeconds", Integer(1, 86_400), Loosens, "How long a question waits for a person before the answer is no. 120 by default.").scope(Personal),
    Key::new(DISABLE_SERVER, Flag, Tightens, "`cordon agent --server` does not start, and one that runs stops."),
    Key::new("sandbox.failIfUnavailable", Flag, Tightens, "If false, a command runs unconfined where no sandbox can be built.").scope(UserOrManaged),
    Key::new("sandbox.enabled", Flag, Tightens, "Cordon always confines, so false is ignored.").support(Support::Ignored("Cordon always confines")),
    Key::new("sandbox.ignoreViolations", Map(&Shape::TEXTS), Loosens, "Refusals that are left out of the summary, by command. The log keeps them."),

    // Hooks and MCP servers
    Key::new("hooks", Map(&Shape::TABLES), Loosens, "Hooks, by event."),
    Key::new("disableAllHooks", Flag, Loosens, "Turns hooks off. Only the managed layer can turn off its own."),
    Key::new("allowedHttpHookUrls", Set(&Text), Loosens, "The only URLs that HTTP hooks may call."),
    Key::new("httpHookAllowedEnvVars", Set(&Text), Loosens, "The only variables that HTTP hooks may send."),
    Key::new("mcpServers", Map(&Table), Loosens, "The built-in agent's MCP servers, by name."),
    Key::new("managedMcpServers", Map(&Table), Loosens, "As mcpServers, under the name that Claude Code reads.").scope(ManagedOnly),
    Key::new("allowedMcpServers", Set(&Either(&[Text, Table])), Loosens, "The only MCP servers that may be used."),
    Key::new("deniedMcpServers", Shape::TEXTS_OR_TABLES, Tightens, "MCP servers that may not be used."),
    Key::new("enableAllProjectMcpServers", Flag, Loosens, "Approves every server in .mcp.json."),
    Key::new("enabledMcpjsonServers", Shape::TEXTS, Loosens, "Servers in .mcp.json that are approved."),
    Key::new("disabledMcpjsonServers", Shape::TEXTS, Tightens, "Servers in .mcp.json that are not."),

    // Supervised agents
    Key::new(ADAPTERS, Map(&Table), Loosens, "How `cordon supervise` runs an agent, by name. An entry with a built-in adapter's name adds to that one.")
        .scope(UserOrManaged).acts_as(&[ALLOW_READ, ALLOW_WRITE, DENY_READ, "cordon.passEnv"]),

    // The built-in agent
    Key::new("editorMode", Shape::String, Loosens, "The built-in agent's line editor takes vi's keys if this is \"vim\"."),
    Key::new("cordon.voice.url", Text, Loosens, "The speech-to-text endpoint for dictation, which is off without one.").scope(Personal),
    Key::new("cordon.voice.model", Text, Loosens, "The speech-to-text model. whisper-1 by default.").scope(Personal),
    Key::new("cordon.voice.language", Text, Loosens, "The language that is spoken, such as en.").scope(Personal),
    Key::new("cordon.voice.recorder", Text, Loosens, "A command that writes the microphone's sound to its output.").scope(Personal),

    // Locks
    Key::new("cordon.locked", Shape::TEXTS, Tightens, "Keys, or tables of keys, by which no lower layer may loosen.").scope(ManagedOnly),
    Key::new("cordon.allowTrust", Flag, Loosens, "If false, projects only tighten even after `cordon trust`.").scope(Personal),
    Key::new("allowedSettingSources", Set(&SOURCES), Tightens, "The only layers that may loosen.").scope(ManagedOnly),
    Key::new("allowManagedPermissionRulesOnly", Flag, Tightens, "Only managed permission rules allow.").scope(ManagedOnly),
    Key::new("allowManagedHooksOnly", Flag, Tightens, "Only managed hooks count.").scope(ManagedOnly),
    Key::new("disableSideloadFlags", Flag, Tightens, "No flag or client adds MCP servers, plugins or sub-agents.").scope(ManagedOnly),
    Key::new("allowManagedMcpServersOnly", Flag, Tightens, "Only the managed allowedMcpServers counts.").scope(ManagedOnly),
    Key::new("sandbox.allowManagedExcludedCommandsOnly", Flag, Tightens, "Only managed excludedCommands count.").scope(ManagedOnly),
    Key::new("sandbox.filesystem.allowManagedReadPathsOnly", Flag, Tightens, "Only managed allowRead entries count.").scope(ManagedOnly),
    Key::new("sandbox.network.allowManagedDomainsOnly", Flag, Tightens, "Only managed rules allow hosts.").scope(ManagedOnly),

    Key::new("strictPluginOnlyCustomization", Either(&[Flag, Set(&Text)]), Tightens, "With true, or a list of skills, agents, hooks and mcp, lower layers add those by plugins only.").scope(ManagedOnly),

    // Other programs' keys
    Key::unenforced("policyHelper", Any).scope(ManagedOnly),
    Key::unenforced("forceRemoteSettingsRefresh", Flag).scope(ManagedOnly),
    Key::ignored("permissions.webFetchAllowRulesSkipAsk", Flag, "ask always beats allow"),
    Key::ignored("sandbox.filesystem.allowGitConfig", Flag, "git configuration is vetted key by key"),
    Key::ignored("sandbox.enableWeakerNestedSandbox", Flag, "cordon.minimumLevel says how weak a sandbox may be"),
    Key::ignored("sandbox.allowNestedUserNamespaces", Flag, "a confined command cannot make user namespaces"),
    Key::ignored("sandbox.allowAppleEvents", Flag, MACOS_ONLY),
    Key::ignored("sandbox.allowNewRepositories", Flag, MACOS_ONLY),
    Key::ignored("sandbox.git.safeDirectories", Shape::TEXTS, "set safe.directory in git's own configuration"),
    files_stay_confined("sandbox.default", &["allow", "deny"]),
    files_stay_confined("sandbox.filesystem.default", &["allow", "deny"]),
    files_stay_confined("sandbox.limits", &["network", "all"]),
    Key::irrelevant("sandbox.allowPty"),
    Key::irrelevant("sandbox.mandatoryDenySearchDepth"),
    Key::irrelevant("sandbox.ripgrep"),
    Key::irrelevant("sandbox.seccomp"),
    Key::irrelevant("sandbox.bwrapPath"),
    Key::irrelevant("sandbox.socatPath"),
    Key::irrelevant("sandbox.javaAgentJarPath"),
    Key::irrelevant("sandbox.windows"),
];

pub fn all() -> impl Iterator<Item = &'static Key> {
    let tables = [
        KEYS,
        network::KEYS,
        credentials::KEYS,
        models::KEYS,
        extensions::KEYS,
        audit::KEYS,
        scope::KEYS,
        signed::KEYS,
        platform::KEYS,
    ];
    tables.into_iter().flatten()
}

pub fn named(name: &str) -> Option<&'static Key> {
    static BY_NAME: LazyLock<FxHashMap<&str, &Key>> =
        LazyLock::new(|| all().map(|key| (key.name, key)).collect());
    BY_NAME.get(name).copied()
}

/// Whether `path` is a table of keys, as `sandbox.network` is.
pub fn is_table(path: &str) -> bool {
    all().any(|key| is_beneath(key.name, path))
}

const fn files_stay_confined(name: &'static str, words: &'static [&'static str]) -> Key {
    let why = "files stay confined unless sandbox.filesystem.disabled is set";
    let lifts = |node: &Node| matches!(node.text(), Some("allow" | "network"));
    Key::new(name, Choice(words), LoosensIf(lifts), why).support(Support::Ignored(why))
}

fn mode_loosens(new: &Node, old: &Node) -> bool {
    let mode = |node: &Node| node.text().and_then(Mode::named);
    mode(new)
        .zip(mode(old))
        .is_none_or(|(new, old)| !new.is_as_strict_as(old))
}
