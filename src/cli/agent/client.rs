//! The flags by which a program, such as the Agent SDK, sets a session up. Each that the SDK can
//! pass is followed, or is named: with a notice if it only adds, and as an error otherwise.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use cordon_policy::Layer;
use cordon_protocol::frontend::LONGEST_INPUT;
use cordon_settings::{Flags, Given, Value as Setting};
use cordon_text::printable;
use serde::Deserialize;
use serde_json::Value;

use crate::flags::list;

const SOURCES: [(&str, Layer); 3] = [
    ("user", Layer::User),
    ("project", Layer::Project),
    ("local", Layer::Local),
];

#[derive(clap::Args)]
pub struct ClientFlags {
    /// Let the agent work in this folder too
    #[arg(long, value_name = "DIR", num_args = 1..)]
    add_dir: Vec<String>,
    /// Read only these of Claude Code's files: user, project, local. Managed settings always hold
    #[arg(long, value_name = "LIST")]
    setting_sources: Option<String>,
    /// Let the user change to the mode bypassPermissions during the session
    #[arg(long)]
    allow_dangerously_skip_permissions: bool,
    /// The same as --permission-mode bypassPermissions. The sandbox and deny rules still hold
    #[arg(long, conflicts_with = "permission_mode")]
    dangerously_skip_permissions: bool,
    /// With none, whatever needs a person is refused, and the client is not asked
    #[arg(long, value_name = "WHO", value_parser = ["host", "none"])]
    permission_prompts: Option<String>,
    /// With stream-json input, echo each prompt when its turn starts
    #[arg(long)]
    replay_user_messages: bool,
    /// Read settings from the initialize request, which must be the first line of input
    #[arg(long)]
    await_initialize: bool,
    /// Claude Code needs these three, so programs pass them.
    #[arg(long, hide = true)]
    verbose: bool,
    #[arg(long, hide = true, value_parser = ["stdio"])]
    permission_prompt_tool: Option<String>,
    #[arg(long, hide = true)]
    initialize_fields: Option<String>,
    #[command(flatten)]
    unfollowed: Unfollowed,
}

#[derive(clap::Args)]
struct Unfollowed {
    #[arg(long, hide = true)]
    task_budget: Option<String>,
    #[arg(long, hide = true)]
    channels: Vec<String>,
    #[arg(long, hide = true)]
    managed_settings: Option<String>,
    #[arg(long, hide = true)]
    managed_settings_in_initialize: bool,
    #[arg(long, hide = true)]
    project_config_root: Option<String>,
    #[arg(long, hide = true)]
    plugin_dir_no_mcp: Vec<String>,
    #[arg(long, hide = true)]
    resume_session_at: Option<String>,
    #[arg(long, hide = true)]
    resume_drops_turn: Option<String>,
    #[arg(long, hide = true)]
    session_mirror: bool,
}

/// Who drives the session.
pub struct Client {
    /// For the log.
    pub name: &'static str,
    pub answers_questions: bool,
    pub wants_replays: bool,
    pub may_bypass: bool,
    /// The `initialize` request, if it was awaited.
    pub first_request: Value,
    /// What has been taken from standard input for its sake.
    pub read_ahead: Vec<u8>,
}

/// The value of `--setting-sources`.
pub fn read_sources(given: &str) -> anyhow::Result<Vec<String>> {
    let names = given
        .split([',', ' '])
        .filter(|name| !name.is_empty())
        .map(str::to_lowercase);
    let names: Vec<_> = names.collect();
    if let Some(other) = names
        .iter()
        .find(|name| SOURCES.iter().all(|(known, _)| known != name))
    {
        bail!(
            "--setting-sources: \"{}\" is none of user, project and local",
            printable(other)
        );
    }
    Ok(names)
}

pub fn layers_left_out(chosen: &[String]) -> Vec<Layer> {
    let left_out = SOURCES
        .iter()
        .filter(|(name, _)| !chosen.iter().any(|it| it == name));
    left_out.map(|(_, layer)| *layer).collect()
}

impl ClientFlags {
    pub fn sources(&self) -> anyhow::Result<Option<Vec<String>>> {
        self.setting_sources
            .as_deref()
            .map(read_sources)
            .transpose()
    }

    /// Adds to the flag layer what these flags, and the request that they await, say.
    pub fn apply(&self, flags: &mut Flags, has_host: bool) -> anyhow::Result<Client> {
        self.unfollowed.name()?;
        ensure!(
            has_host || !self.await_initialize,
            "--await-initialize needs --input-format stream-json"
        );
        let (read_ahead, first_request) = match self.await_initialize {
            true => await_initialize().context("--await-initialize")?,
            false => Default::default(),
        };
        let texts = |name: &str| {
            let texts = Option::<Vec<String>>::deserialize(&first_request[name]);
            texts
                .map(Option::unwrap_or_default)
                .with_context(|| format!("{name} in the initialize request"))
        };
        match &first_request["settings"] {
            Value::Null => {}
            settings @ Value::Object(_) => flags.settings.push(settings.to_string().into()),
            _ => bail!("settings in the initialize request must be an object"),
        }
        add_rules(
            flags,
            "--disallowedTools",
            "permissions.deny",
            &texts("disallowedTools")?,
        );
        let folders = self
            .add_dir
            .iter()
            .cloned()
            .chain(texts("additionalDirectories")?);
        let folders = folders
            .map(|folder| absolute(folder.as_ref()))
            .collect::<io::Result<Vec<_>>>()?;
        let folders = folders
            .iter()
            .map(|folder| Setting::Text(folder.to_string_lossy().into()));
        let bypass = Setting::Text("bypassPermissions".to_owned());
        let given = [
            (
                "--add-dir",
                "permissions.additionalDirectories",
                list(folders),
            ),
            (
                "--dangerously-skip-permissions",
                "permissions.defaultMode",
                self.dangerously_skip_permissions.then_some(bypass),
            ),
        ];
        let given = given.into_iter().filter_map(|(flag, key, value)| {
            Some(Given {
                flag,
                key,
                value: value?,
            })
        });
        flags.given.extend(given);
        if let Some(chosen) = self.sources()? {
            flags.left_out = layers_left_out(&chosen);
        }
        Ok(Client {
            name: if has_host {
                "the program on standard input"
            } else {
                "terminal"
            },
            answers_questions: self.permission_prompts.as_deref() != Some("none"),
            wants_replays: self.replay_user_messages,
            may_bypass: self.allow_dangerously_skip_permissions,
            first_request,
            read_ahead,
        })
    }
}

impl Unfollowed {
    fn name(&self) -> anyhow::Result<()> {
        let managed = self.managed_settings.is_some() || self.managed_settings_in_initialize;
        let truncates = self.resume_session_at.is_some() || self.resume_drops_turn.is_some();
        #[rustfmt::skip]
        let refused = [
            (managed, "--managed-settings", "only an administrator's files are managed. Give the rules by --settings"),
            (self.project_config_root.is_some(), "--project-config-root", "start in that folder, with --worktree"),
            (!self.plugin_dir_no_mcp.is_empty(), "--plugin-dir-no-mcp", "use --plugin-dir with --strict-mcp-config"),
            (truncates, "--resume-session-at", "resume the conversation, and send the request cordon_rewind"),
            (self.session_mirror, "--session-mirror", "transcripts stay in Cordon's state folder, so leave out sessionStore"),
        ];
        if let Some((_, flag, remedy)) = refused.iter().find(|(is_given, ..)| *is_given) {
            bail!("Cordon cannot follow {flag}: {remedy}");
        }
        if self.task_budget.is_some() {
            say!("--task-budget is not supported, and is left out: --max-budget-usd sets a limit");
        }
        if !self.channels.is_empty() {
            say!("--channels is not supported, and is left out");
        }
        Ok(())
    }
}

/// A setting reads `~/` by itself.
fn absolute(folder: &Path) -> io::Result<PathBuf> {
    match folder.starts_with("~") {
        true => Ok(folder.to_owned()),
        false => std::path::absolute(folder),
    }
}

/// Gives all that was read, and the request on its first line.
fn await_initialize() -> anyhow::Result<(Vec<u8>, Value)> {
    // Standard input's own buffer would keep from the front end what comes after the line.
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (mut read, mut chunk) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        let count = input.read(&mut chunk)?;
        read.extend(&chunk[..count]);
        ensure!(
            read.len() as u64 <= LONGEST_INPUT,
            "the first line is longer than {} MiB",
            LONGEST_INPUT >> 20
        );
        if count == 0 || chunk[..count].contains(&b'\n') {
            break;
        }
    }
    let line = read.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let message: Value = serde_json::from_slice(line).context("the first line is not JSON")?;
    ensure!(
        message["request"]["subtype"] == "initialize",
        "the first line is no initialize request"
    );
    Ok((read, message["request"].clone()))
}

/// Rules are parted by commas or spaces, except inside their parentheses.
pub fn add_rules(flags: &mut Flags, flag: &'static str, key: &'static str, given: &[String]) {
    let rules = given.iter().flat_map(|text| {
        let mut depth = 0;
        text.split(move |c: char| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth <= 0 && (c == ',' || c.is_whitespace())
        })
    });
    let rules = rules
        .filter(|rule| !rule.is_empty())
        .map(|rule| Setting::Text(rule.to_owned()));
    flags
        .given
        .extend(list(rules).map(|value| Given { flag, key, value }));
}
