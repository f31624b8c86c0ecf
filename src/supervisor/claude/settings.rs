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
const LARGEST_FILE: u64 = 1 << 20;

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
            redirect_exec_hooks(settings, exec);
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
    redirect_exec_hooks(&mut settings, exec);
    pin(&mut settings, agent, context, config);
    add_notes(&mut settings, &agent.folder.join(NOTE));
    let file = agent.folder.join("settings.json");
    std::fs::write(&file, settings.to_string()).context("cannot write the agent's settings")?;
    let at = super::position(&agent.argv).unwrap_or(0) + 1;
    agent.argv.splice(at..at, [FLAG.into(), file.into()]);
    Ok(())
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
    let tools = &context.policy.tools;
    if tools.auto_allow.is_some() && tools.mode != Mode::Plan {
        add("allow", "Bash".to_owned());
    }
}

/// These hooks only write to the log, so they run in the agent's own sandbox.
fn add_notes(settings: &mut Value, program: &Path) {
    if !settings["hooks"].is_object() {
        settings["hooks"] = json!({});
    }
    let hook = json!({"type": "command", "command": program, "args": ["note"], "timeout": 5});
    let tools = "Read|Write|Edit|MultiEdit|NotebookEdit|Glob|Grep";
    for (event, matcher) in [("UserPromptSubmit", ""), ("PostToolUse", tools)] {
        let group = json!({"matcher": matcher, "hooks": [hook]});
        match &mut settings["hooks"][event] {
            Value::Array(groups) => groups.push(group),
            other => *other = json!([group]),
        }
    }
}

/// A hook with `args` is started with no shell, and so with no prefix.
fn redirect_exec_hooks(settings: &mut Value, exec: &str) {
    let groups = members(settings.get_mut("hooks")).flat_map(|event| items(Some(event)));
    for hook in groups.flat_map(|group| items(group.get_mut("hooks"))) {
        if let Some(program) = hook.get("command").cloned()
            && let Some(Value::Array(arguments)) = hook.get_mut("args")
        {
            arguments.insert(0, program);
            hook["command"] = exec.into();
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

fn parse(bytes: &[u8], name: &Path) -> anyhow::Result<Value> {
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
