//! `Skill`, and `/name`: both turn a skill or a command into words for the model.
//!
//! Its inline commands, the files that it names and its sub-agent are tool calls like the model's
//! own. So the same rules, hooks and people decide on them, and a skill can do nothing that the model could not.

use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use cordon_protocol::agent::new_id;
use serde_json::{Value, json};

use super::{Call, Output};
use crate::agent::Agent;
use crate::commands::Command;
use crate::commands::template::{Arguments, Piece, pieces};
use crate::halt::Halt;
use crate::lock;
use crate::message::{Block, Rest, ToolUse, text_of};

/// Inline commands in one skill.
const MOST: usize = 100;

pub enum Expansion {
    /// For the model to act on.
    Blocks(Vec<Block>),
    /// From the sub-agent that has acted on it.
    Report(String),
}

impl Agent<'_> {
    /// Has rules and hooks see the skill's own name, however the model has called it.
    pub fn name_skill(&self, call: &mut Call) -> anyhow::Result<()> {
        if call.tool.name == "Skill" {
            call.input["skill"] = self.skill(call)?.name.as_str().into();
        }
        Ok(())
    }

    fn skill(&self, call: &Call) -> anyhow::Result<Arc<Command>> {
        let name = call.text("skill").trim().trim_start_matches('/');
        let command = self.session.commands.named(name);
        let command = command.with_context(|| format!("there is no skill \"{name}\""))?;
        ensure!(
            command.header.is_for_model,
            "only the user can start the skill {name}: do not do its work by other means"
        );
        Ok(command)
    }

    pub(super) fn use_skill(&self, call: &Call) -> anyhow::Result<Output> {
        let (name, command) = (call.text("skill"), self.skill(call)?);
        ensure!(
            command.name == name,
            "call it by its own name, {}",
            command.name
        );
        let mut response = json!({"success": true, "commandName": name});
        Ok(
            match self.expand(&command, call.text("args").trim(), "claude")? {
                Expansion::Blocks(notes) => Output {
                    notes,
                    ..Output::text(format!("The skill {name} follows."))
                },
                Expansion::Report(report) => {
                    (response["status"], response["result"]) =
                        ("forked".into(), report.as_str().into());
                    Output::text(report)
                }
            }
            .with(response),
        )
    }

    /// `caller` is `user` or `claude`, as hooks know them.
    pub fn expand(
        &self,
        command: &Command,
        arguments: &str,
        caller: &str,
    ) -> anyhow::Result<Expansion> {
        let (session, header) = (self.session, &command.header);
        let model = header
            .model
            .as_ref()
            .filter(|name| session.may_switch_to(name))
            .map(|name| session.api.catalog.resolve(name));
        session
            .commands
            .begin(command, &session.supervisor, &session.frontend)?;
        let mut variables = command.variables();
        let mut text = variables
            .get("CLAUDE_SKILL_DIR")
            .map_or(String::new(), |dir| {
                format!("Base directory for this skill: {dir}\n\n")
            });
        variables.insert(
            "CLAUDE_SESSION_ID".to_owned(),
            lock(&session.current).opening.session_id.clone(),
        );
        variables.extend(
            session
                .setup
                .options
                .effort
                .clone()
                .map(|it| ("CLAUDE_EFFORT".to_owned(), it)),
        );
        let mut filler = Arguments::new(arguments, &header.arguments, variables);
        let (pieces, mut prose) = (pieces(&command.body), format!("{arguments} "));
        ensure!(
            pieces.len() <= 2 * MOST + 1,
            "it has more than {MOST} inline commands"
        );
        for piece in pieces {
            text += &match piece {
                Piece::Text(words) => {
                    let words = filler.fill(words);
                    prose.extend([&words, " "]);
                    words
                }
                Piece::Command(line) => self.run_inline(command, &filler.fill(line), caller)?,
            };
        }
        if !filler.are_placed && !arguments.is_empty() {
            text += &format!("\n\nARGUMENTS: {arguments}");
        }
        let before = model.map(|model| std::mem::replace(&mut lock(&self.state).model, model));
        let Some(kind) = &header.fork else {
            return Ok(Expansion::Blocks(
                [self.mentioned_files(&prose)?, vec![Block::text(text)]].concat(),
            ));
        };
        let input = json!({"description": format!("/{}", command.name), "prompt": text, "subagent_type": kind});
        let outcome = self.call_for_skill("Agent", &new_id(), input);
        if let Some(before) = before {
            lock(&self.state).model = before;
        }
        match outcome? {
            Ok(report) => Ok(Expansion::Report(report)),
            Err(why) => bail!("its sub-agent has failed: {why}"),
        }
    }

    fn run_inline(&self, command: &Command, line: &str, caller: &str) -> anyhow::Result<String> {
        if let Some(rule) = &command.folder.no_shell {
            return Ok(format!("[a command was not run here, by {rule}]"));
        }
        let (id, input, cwd) = (new_id(), json!({"command": line}), self.cwd());
        let hooked = self.hooks(
            "PreSkillShellCommand",
            json!({
                "tool_name": "Bash", "tool_input": input, "tool_use_id": id, "command_name": command.name,
                "command_source": command.folder.owner.source(), "invoked_by": caller,
            }),
        )?;
        ensure!(
            !hooked.blocked && hooked.updated_input.is_none(),
            "a hook has refused its command `{line}`: {}",
            hooked.why()
        );
        let outcome = self.call_for_skill("Bash", &id, input);
        self.change_directory(cwd);
        match outcome? {
            Ok(output) => Ok(output),
            Err(why) => bail!("its command `{line}` has failed: {why}"),
        }
    }

    /// Gives the call's text, or its error.
    fn call_for_skill(
        &self,
        name: &str,
        id: &str,
        input: Value,
    ) -> Result<Result<String, String>, Halt> {
        let (id, name, rest) = (id.to_owned(), name.to_owned(), Rest::new());
        let (result, _) = self.run_alone(&ToolUse {
            id,
            name,
            input,
            rest,
        })?;
        let text = text_of(&result.content.into_blocks(), "\n");
        Ok(if result.is_error == Some(true) {
            Err(text)
        } else {
            Ok(text)
        })
    }
}
