//! A prompt that starts with `/name`.

use cordon_protocol::agent::new_id;
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::halt::Halt;
use crate::lock;
use crate::message::Block;
use crate::session::Session;
use crate::tools::{self, Expansion};

const RELOAD: &str = "reload-skills";
/// Those that the loop has by itself, with what each does and takes.
const BUILT_IN: [[&str; 3]; 3] = [
    [
        "compact",
        "Replace the conversation by a summary",
        "[what to keep]",
    ],
    ["init", "Write a CLAUDE.md that describes this project", ""],
    [RELOAD, "Read the skills and commands again", ""],
];

/// What is to follow the prompt, and the turn's result if there is no need to ask the model.
type Outcome = (Vec<Block>, Option<String>);

impl Session {
    /// All that the user can type, as the Agent SDK's `SlashCommand`.
    pub fn slash_commands(&self) -> Vec<Value> {
        let describe = |[name, description, hint]: [&str; 3]| json!({"name": name, "description": description, "argumentHint": hint});
        let mut all = self.commands.list();
        all.retain(|it| BUILT_IN.iter().all(|[name, ..]| it["name"] != *name));
        all.extend(BUILT_IN.map(describe));
        all.extend(self.server_commands());
        all
    }

    pub fn reload_skills(&self) -> anyhow::Result<()> {
        self.commands
            .load(&self.setup, &self.supervisor, &self.frontend);
        tools::refresh(self)
    }
}

impl Agent<'_> {
    pub fn run_command(&self, prompt: &str) -> Result<Outcome, Halt> {
        let is_verbatim = lock(&self.session.current).is_verbatim;
        let Some(line) = prompt.strip_prefix('/').filter(|_| !is_verbatim) else {
            return Ok(Outcome::default());
        };
        let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        self.run_named(name, arguments.trim(), prompt)
            .map_err(|error| match error.downcast() {
                Ok(halt) => halt,
                Err(error) => Halt::Failed(format!("/{name} was not run: {error:#}")),
            })
    }

    fn run_named(&self, name: &str, arguments: &str, prompt: &str) -> anyhow::Result<Outcome> {
        let session = self.session;
        if name == RELOAD {
            session.reload_skills()?;
            let count = session.commands.list().len();
            return Ok((
                Vec::new(),
                self.answer(format!("There are {count} skills and commands.")),
            ));
        }
        if session
            .server_commands()
            .iter()
            .any(|it| it["name"] == name)
        {
            let mut blocks =
                self.before_expansion(["mcp_prompt", name, "mcp"], arguments, prompt)?;
            blocks.extend(self.server_prompt(name, arguments)?);
            return Ok((blocks, None));
        }
        let Some(command) = session.commands.named(name) else {
            // It may well be a path.
            if !name.is_empty()
                && !name.contains(['/', '.'])
                && BUILT_IN.iter().all(|it| it[0] != name)
            {
                session.frontend.notice(format!(
                    "there is no command /{name:.100}, so this goes to the model as it is"
                ));
            }
            return Ok(Outcome::default());
        };
        anyhow::ensure!(
            command.header.is_for_user,
            "it is switched off, or for the model alone"
        );
        let mut blocks = self.before_expansion(
            [
                "slash_command",
                &command.name,
                command.folder.owner.source(),
            ],
            arguments,
            prompt,
        )?;
        Ok(match self.expand(&command, arguments, "user")? {
            Expansion::Report(report) => {
                blocks.push(Block::note(format!(
                    "A sub-agent has done this, and has told the user:\n{report}"
                )));
                (blocks, self.answer(report))
            }
            Expansion::Blocks(more) => {
                blocks.extend(more);
                (blocks, None)
            }
        })
    }

    /// Shows `words` in the place of the model's answer.
    fn answer(&self, words: String) -> Option<String> {
        let (id, content) = (new_id(), [Block::text(&words)]);
        self.emit(
            "assistant",
            json!({"id": id, "type": "message", "role": "assistant", "content": content}),
        );
        Some(words)
    }

    /// What the hooks add for the model.
    fn before_expansion(
        &self,
        [kind, name, source]: [&str; 3],
        arguments: &str,
        prompt: &str,
    ) -> Result<Vec<Block>, Halt> {
        let input = json!({"expansion_type": kind, "command_name": name, "command_args": arguments, "command_source": source, "prompt": prompt});
        let hooked = self.hooks("UserPromptExpansion", input)?;
        match hooked.blocked {
            true => Err(Halt::Stopped(hooked.why())),
            false => Ok(hooked.notes()),
        }
    }
}
