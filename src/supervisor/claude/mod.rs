//! Claude Code as the supervised agent.
//!
//! Claude Code starts each Bash call, hook and stdio MCP server through a program that two
//! variables name. Here that is the shim (`cli::shim`), which asks the supervisor to run it as a
//! sibling. `settings` keeps that in place, and `state` gives Claude Code somewhere to write.
//! `choices` saves what the user chooses in it.

mod choices;
mod first_run;
mod kept;
mod projects;
mod settings;
mod state;

pub(crate) use state::global_file;

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context as _, ensure};
pub use choices::Choices;

use super::Context;
pub use super::adapters::DISGUISE;
use super::adapters::{LAUNCHERS, Program, Releases};
use super::agent::{Adapter, Agent, fixed, make_folder, operators};
use cordon_policy::{Effect, Layer, Pattern, Rule};
use cordon_settings::Places;

/// The shim's names in the agent's folder. Claude Code takes only a shell that is named like bash.
pub const SHELL: &str = "cordon-bash";
pub const PREFIX: &str = "cordon-prefix";
pub const EXEC: &str = "cordon-exec";
/// The hook by which Claude Code tells of its prompts and its file tools.
pub const NOTE: &str = "cordon-note";
/// Beside them: where a command leaves what the shim carries back to Claude Code.
pub const OUTBOX: &str = "outbox";

const RELEASES: Releases<&str> = Releases {
    title: "Claude Code",
    packages: &["@anthropic-ai/claude-code"],
    versions: &["2.1"],
};

/// The index of the word that names Claude Code.
pub fn position(argv: &[OsString]) -> Option<usize> {
    let name = |word| {
        Path::new(word)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
    };
    let is_claude = |word| {
        let whole = OsStr::to_string_lossy(word);
        ["claude", "claude.exe", "claude-code"].contains(&&*name(word))
            || whole.contains("@anthropic-ai/claude-code")
            || whole.contains("/claude/versions/")
    };
    let reach = if LAUNCHERS.contains(&&*name(argv.first()?)) {
        argv.len()
    } else {
        1
    };
    argv[..reach].iter().position(|word| is_claude(word))
}

pub struct ClaudeCode;

impl Adapter for ClaudeCode {
    fn settings(&self, argv: &[OsString]) -> Option<OsString> {
        settings::given_settings(&mut argv.to_vec())
    }

    fn has_login(&self) -> bool {
        true
    }

    /// The gateway has no client certificate to show.
    fn takes_a_stand_in(&self, context: &Context) -> bool {
        operators(context, "CLAUDE_CODE_CLIENT_CERT").is_none()
    }

    /// Only a Bash call ends so.
    fn is_stray(&self, script: &str) -> bool {
        script.contains(" && pwd -P >| ") && !script.contains(PREFIX)
    }

    fn delegates_commands(&self) -> bool {
        true
    }

    fn prepare(&self, agent: &mut Agent, context: &Context, places: &Places) -> anyhow::Result<()> {
        let mut options = agent.argv.iter().take_while(|word| *word != "--");
        ensure!(
            !options.any(|word| word == "--bg" || word == "--background"),
            "a background job of Claude Code's would end with its session, which ends when `claude` returns: \
             run `cordon supervise -- claude` without --bg, in tmux, or with -p and a closing &"
        );
        install_shim(agent)?;
        share_temporary_folder(agent)?;
        let program = Program::find(&agent.argv[position(&agent.argv).unwrap_or(0)], context);
        agent.adopt(program.as_ref(), &RELEASES, context);
        let config = state::prepare(agent, context, places)?;
        settings::prepare(agent, context, &config)?;
        // Telemetry and updates go to hosts that no rule allows, and would only raise questions.
        for quiet in [
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
        ] {
            let value = context.variable(quiet).cloned().unwrap_or("1".into());
            agent.variables.insert(quiet.into(), value);
        }
        Ok(())
    }

    fn wraps_commands(&self) -> bool {
        true
    }

    /// It asks by its mode, and for the rules in its own files.
    fn asks_by_itself(&self, rule: &Rule) -> bool {
        match rule.origin.layer {
            Layer::Default => true,
            Layer::Flag => false,
            _ => rule.origin.file.ends_with(".json") && !rule.origin.file.contains("/policy.d/"),
        }
    }
}

fn install_shim(agent: &mut Agent) -> anyhow::Result<()> {
    let binary = std::env::current_exe().context("cannot find Cordon's own binary")?;
    for name in [SHELL, PREFIX, EXEC, NOTE] {
        symlink(&binary, agent.folder.join(name)).context("cannot install the shim")?;
    }
    agent
        .own_rules
        .push(fixed(Effect::AllowRead, &binary, "Cordon's binary"));
    for (variable, name) in [
        ("CLAUDE_CODE_SHELL", SHELL),
        ("CLAUDE_CODE_SHELL_PREFIX", PREFIX),
    ] {
        agent
            .variables
            .insert(variable.into(), agent.folder.join(name).into());
    }
    let outbox = agent.folder.join(OUTBOX);
    make_folder(&outbox)?;
    for effect in [Effect::AllowRead, Effect::AllowWrite] {
        let rule = fixed(effect, &outbox, "what commands hand back to the agent");
        agent.shared_rules.push(rule.clone());
        agent.own_rules.push(rule);
    }
    Ok(())
}

/// The model is given paths in here: background commands' output, and its scratchpad. Commands can
/// write only in the scratchpad, since Claude Code reads the rest without asking where it leads.
fn share_temporary_folder(agent: &mut Agent) -> anyhow::Result<()> {
    const WHY: &str = "the agent's temporary folder";
    let folder = agent.folder.join("tmp");
    let shared = folder.join(format!("claude-{}", rustix::process::geteuid().as_raw()));
    make_folder(&shared)?;
    agent
        .own_rules
        .push(fixed(Effect::AllowWrite, &folder, WHY));
    let mut scratchpad = fixed(Effect::AllowWrite, &shared, WHY);
    scratchpad.pattern = Pattern::new(&shared, "*/*/scratchpad/*");
    agent
        .shared_rules
        .extend([fixed(Effect::AllowRead, &shared, WHY), scratchpad]);
    agent
        .variables
        .insert("CLAUDE_CODE_TMPDIR".into(), folder.into());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claude_code_is_recognised_as_people_start_it() {
        for (line, expected) in [
            ("claude -p hello", Some(0)),
            ("./node_modules/.bin/claude", Some(0)),
            ("/home/u/.local/share/claude/versions/2.1.358", Some(0)),
            ("npx -y @anthropic-ai/claude-code@2.1.358 -p hello", Some(2)),
            ("env A=1 claude", Some(2)),
            ("aider --model claude", None),
            ("env A=1 aider", None),
        ] {
            let argv: Vec<_> = line.split(' ').map(OsString::from).collect();
            assert_eq!(position(&argv), expected, "{line}");
        }
    }
}
