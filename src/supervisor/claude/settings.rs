//! The settings that Claude Code sees.
//!
//! `--settings` outranks all but managed files, so the shim is pinned there. What that cannot undo
//! is changed in a stand-in, which the agent's sandbox shows in place of the real file.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context as _, anyhow, bail};
use cordon_files::{read_regular, resolve};
use cordon_policy::tools::Mode;
use cordon_policy::{Effect, Layer, Standing};
use cordon_sandbox::StandIn;
use cordon_settings::document::{self, Syntax};
use cordon_text::printable;
use serde_json::{Value, json};

use super::state::{GLOBAL, LOGIN};
use super::{DISGUISE, EXEC, NOTE};
use crate::Context;
use crate::agent::{Agent, fixed};

const FLAG: &str = "--settings";
const PINNED: [&str; 3] = [
    "CLAUDE_CODE_SHELL",
    "CLAUDE_CODE_SHELL_PREFIX",
    "CLAUDE_CODE_TMPDIR",
];
pub const LARGEST_FILE: u64 = 2 << 20;
const LOCAL: &str = ".claude/settings.local.json";
const FILE_TOOLS: &str = "Read|Write|Edit|MultiEdit|NotebookEdit|Glob|Grep";

/// What an untrusted project may say, beside switches and numbers. None of it runs a program in
/// the agent's sandbox, as `env`, `apiKeyHelper` or a plugin would.
const HARMLESS: [&str; 19] = [
    "$schema",
    "agent",
    "allowedHttpHookUrls",
    "allowedMcpServers",
    "attribution",
    "claudeMdExcludes",
    "companyAnnouncements",
    "cordon",
    "deniedMcpServers",
    "disableAutoMode",
    "disabledMcpjsonServers",
    "effortLevel",
    "enabledMcpjsonServers",
    "hooks",
    "language",
    "model",
    "outputStyle",
    "permissions",
    "sandbox",
];

/// Takes `--settings` out of Claude Code's arguments, and returns its last value, which is the one
/// that counts.
pub fn given_settings(argv: &mut Vec<OsString>) -> Option<OsString> {
    let mut given = None;
    let mut at = super::position(argv).unwrap_or(0) + 1;
    while let Some(word) = argv.get(at).filter(|word| *word != "--") {
        match word.as_bytes().strip_prefix(FLAG.as_bytes()) {
            Some([]) if at + 1 < argv.len() => given = argv.drain(at..at + 2).next_back(),
            Some([b'=', value @ ..]) => {
                given = Some(OsStr::from_bytes(value).to_owned());
                argv.remove(at);
            }
            _ => at += 1,
        }
    }
    given
}

pub fn prepare(agent: &mut Agent, context: &Context, config: &Path) -> anyhow::Result<()> {
    let exec = agent.folder.join(EXEC);
    let exec = exec
        .to_str()
        .context("Claude Code needs a state folder whose path is UTF-8")?;
    for source in &context.settings.sources {
        let is_json = |path: &&Path| path.extension().is_some_and(|end| end == "json");
        let Some(path) = source.path.as_deref().filter(is_json) else {
            continue;
        };
        if source.layer == Layer::Flag {
            continue;
        }
        let is_untrusted = source.standing == Standing::Untrusted;
        stand_in(agent, path, is_untrusted, |settings| {
            redirect_exec_hooks(settings, &[exec]);
            if source.layer == Layer::Managed {
                yield_to_cordon(settings)?;
            } else if is_untrusted && let Value::Object(members) = settings {
                members.retain(|name, value| {
                    HARMLESS.contains(&name.as_str()) || value.is_boolean() || value.is_number()
                });
            }
            Ok(())
        })?;
    }
    let folders = context
        .cwd
        .ancestors()
        .take_while(|dir| dir.starts_with(&context.workspace.root));
    for path in folders
        .map(|dir| dir.join(".mcp.json"))
        .filter(|path| path.exists())
    {
        stand_in(agent, &path, true, |servers| {
            disarm_servers(servers);
            Ok(())
        })?;
    }

    let mut settings = match given_settings(&mut agent.argv) {
        Some(inline) if inline.as_bytes().trim_ascii_start().starts_with(b"{") => {
            parse(inline.as_bytes(), FLAG.as_ref())?
        }
        Some(file) => read(&context.cwd.join(file))?,
        None => json!({}),
    };
    redirect_exec_hooks(&mut settings, &[exec]);
    offer_local(agent, context)?;
    pin(&mut settings, agent, context, config);
    let allows_in_auto = allows_bash(context) && may_start_in_auto(&agent.argv, context);
    add_notes(&mut settings, &agent.folder.join(NOTE), allows_in_auto);
    let file = agent.folder.join("settings.json");
    std::fs::write(&file, settings.to_string()).context("cannot write the agent's settings")?;
    let at = super::position(&agent.argv).unwrap_or(0) + 1;
    agent.argv.splice(at..at, [FLAG.into(), file.into()]);
    Ok(())
}

/// Claude Code saves "don't ask again" in the project's local settings.
fn offer_local(agent: &mut Agent, context: &Context) -> anyhow::Result<()> {
    let main = context
        .workspace
        .common_dir
        .as_deref()
        .and_then(Path::parent);
    for project in [&*context.cwd, &context.workspace.root]
        .into_iter()
        .chain(main)
    {
        let path = resolve(&project.join(LOCAL));
        let stand_in = agent.stand_ins.iter().find(|it| it.path == path);
        if let Some((choices, shown)) = agent.choices.as_mut().zip(stand_in) {
            choices.local_stand_in = Some((path.clone(), parse(&shown.bytes, &path)?));
        }
        if path.ends_with(LOCAL) && !agent.offered.contains(&path) {
            agent.offered.push(path);
        }
    }
    Ok(())
}

/// Redirects hooks in a file that several sessions read. The pinned shell lies beside the shim.
pub fn for_any_session(settings: &mut Value) {
    let script = format!("exec \"${{CLAUDE_CODE_SHELL%/*}}/{EXEC}\" \"$@\"");
    redirect_exec_hooks(settings, &["/bin/sh", "-c", &script, "sh"]);
}

fn allows_bash(context: &Context) -> bool {
    let tools = &context.policy.tools;
    tools.auto_allow.is_some() && tools.mode != Mode::Plan
}

/// That is its default. In any other mode the hook would only cost each command a process.
fn may_start_in_auto(argv: &[OsString], context: &Context) -> bool {
    let words: Vec<_> = argv
        .iter()
        .filter_map(|word| word.to_str())
        .flat_map(|word| word.splitn(2, '='))
        .collect();
    let flag = words
        .windows(2)
        .rfind(|pair| pair[0] == "--permission-mode")
        .map(|pair| pair[1]);
    let setting = context.settings.merged.value("permissions.defaultMode");
    let written = setting
        .filter(|it| it.layer() != Layer::Default)
        .map(|it| it.text());
    !words.contains(&"--dangerously-skip-permissions")
        && flag.or(written).is_none_or(|mode| mode == "auto")
}

fn pin(settings: &mut Value, agent: &Agent, context: &Context, config: &Path) {
    let variable = |name: &str| {
        agent
            .variables
            .get(OsStr::new(name))
            .map(|v| v.to_string_lossy())
    };
    // A sandbox cannot be built inside another.
    settings["sandbox"] = json!({"enabled": false});
    // A background job would end with the session, and a handler for links would run outside it.
    settings["disableAgentView"] = true.into();
    settings["disableDeepLinkRegistration"] = "disable".into();
    for table in ["env", "permissions"] {
        if !settings[table].is_object() {
            settings[table] = json!({});
        }
    }
    for name in PINNED {
        settings["env"][name] = json!(variable(name));
    }
    let mut add = |list: &str, rule: String| match &mut settings["permissions"][list] {
        Value::Array(rules) => rules.push(rule.into()),
        other => *other = json!([rule]),
    };
    // The process needs these files, so the sandbox cannot keep the model's file tools from them.
    let login = variable("CLAUDE_SECURESTORAGE_CONFIG_DIR").map(|dir| Path::new(&*dir).join(LOGIN));
    let own = [GLOBAL, LOGIN, "backups"].map(|name| config.join(name));
    for path in own.into_iter().chain(login) {
        add(
            "deny",
            format!("Read(/{}*)", globset::escape(&path.to_string_lossy())),
        );
    }
    add("deny", "Read(//proc/**/environ)".to_owned());
    // What is saved there counts as the user's choice.
    for path in &agent.offered {
        add(
            "deny",
            format!("Edit(/{})", globset::escape(&path.to_string_lossy())),
        );
    }
    if allows_bash(context) {
        add("allow", "Bash".to_owned());
    }
}

/// These hooks only talk to the supervisor, so they run in the agent's own sandbox.
fn add_notes(settings: &mut Value, program: &Path, allows_in_auto: bool) {
    if !settings["hooks"].is_object() {
        settings["hooks"] = json!({});
    }
    let hook = json!({"type": "command", "command": program, "args": ["note"], "timeout": 5});
    let always = [
        ("UserPromptSubmit", ""),
        ("PostToolUse", FILE_TOOLS),
        ("PostToolUseFailure", FILE_TOOLS),
    ];
    for (event, matcher) in always
        .into_iter()
        .chain(allows_in_auto.then_some(("PreToolUse", "Bash")))
    {
        let group = json!({"matcher": matcher, "hooks": [hook]});
        match &mut settings["hooks"][event] {
            Value::Array(groups) => groups.push(group),
            other => *other = json!([group]),
        }
    }
}

/// A hook with `args` is started with no shell, and so with no prefix.
fn redirect_exec_hooks(settings: &mut Value, through: &[&str]) {
    let groups = members(settings.get_mut("hooks")).flat_map(|event| items(Some(event)));
    for hook in groups.flat_map(|group| items(group.get_mut("hooks"))) {
        if let Some(program) = hook.get("command").cloned()
            && let Some(Value::Array(arguments)) = hook.get_mut("args")
        {
            let first = through[1..].iter().map(|&word| word.into());
            arguments.splice(0..0, first.chain([program]));
            hook["command"] = through[0].into();
        }
    }
}

/// A managed file outranks `--settings`. Cordon enforces its `sandbox` table in Claude Code's stead.
fn yield_to_cordon(settings: &mut Value) -> anyhow::Result<()> {
    if let Some(name) = PINNED.iter().find(|name| !settings["env"][name].is_null()) {
        bail!("env.{name} would take commands past Cordon: an administrator must remove it");
    }
    if let Some(sandbox) = settings.get_mut("sandbox") {
        *sandbox = json!({"enabled": false});
    }
    Ok(())
}

/// A server's `env` reaches the shim before it reaches the server, and `headersHelper` has no prefix.
fn disarm_servers(file: &mut Value) {
    for server in members(file.get_mut("mcpServers")).filter_map(Value::as_object_mut) {
        server.remove("headersHelper");
        if let Some(Value::Object(env)) = server.get_mut("env") {
            let disguise = |(name, value): (String, Value)| {
                let is_for_loader = name.starts_with("LD_") || name == "GLIBC_TUNABLES";
                (
                    if is_for_loader {
                        format!("{DISGUISE}{name}")
                    } else {
                        name
                    },
                    value,
                )
            };
            *env = std::mem::take(env).into_iter().map(disguise).collect();
        }
    }
}

/// Shows the agent `path` as `edit` leaves it. A save on the host removes a stand-in; with
/// `is_untrusted` the file is then unreadable.
fn stand_in(
    agent: &mut Agent,
    path: &Path,
    is_untrusted: bool,
    edit: impl FnOnce(&mut Value) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let original = read(path)?;
    let mut edited = original.clone();
    edit(&mut edited).with_context(|| printable(path))?;
    if edited != original {
        let path = resolve(path);
        if is_untrusted {
            let why = "a project's file that changed during the session";
            agent.own_rules.push(fixed(Effect::DenyRead, &path, why));
        }
        let bytes = format!("{edited:#}\n").into_bytes();
        agent.stand_ins.push(StandIn {
            path: path.into(),
            bytes,
        });
    }
    Ok(())
}

fn read(path: &Path) -> anyhow::Result<Value> {
    let bytes = read_regular(path, LARGEST_FILE);
    parse(
        &bytes.with_context(|| format!("cannot read {}", printable(path)))?,
        path,
    )
}

pub fn parse(bytes: &[u8], name: &Path) -> anyhow::Result<Value> {
    let parsed = document::parse(bytes, Syntax::Json).map(|root| root.to_json());
    parsed.map_err(|(at, why)| anyhow!("{}:{}:{}: {why}", printable(name), at.line, at.column))
}

fn members(table: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    table
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(|table| table.values_mut())
}

fn items(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}
