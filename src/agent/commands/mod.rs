//! The table of skills and custom commands. Both are Markdown files, and differ only in where they
//! lie. The user calls one by `/name`, and the model by the `Skill` tool.

mod find;
mod header;
pub mod template;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use cordon_protocol::agent::Setup;
use cordon_protocol::extensions::{Content, Folder, Screened, Terms};
use serde_json::{Value, json};

use crate::cancel::Cancel;
use crate::frontend::Frontend;
use crate::lock;
use crate::supervisor::Supervisor;

/// The most of one description, and of all together, that the model is shown, in characters.
const LONGEST_DESCRIPTION: usize = 1536;
const LONGEST_LISTING: usize = 40_000;

pub struct Command {
    pub name: String,
    pub path: PathBuf,
    pub folder: Folder,
    pub header: header::Header,
    pub body: String,
}

#[derive(Default)]
pub struct Commands {
    all: Mutex<BTreeMap<String, Arc<Command>>>,
    /// A skill's rules are in force.
    is_any_in_use: AtomicBool,
}

impl Command {
    pub fn is_skill(&self) -> bool {
        self.folder.content == Content::Skills
    }

    /// What `${NAME}` stands for in its text.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let mut variables = self.folder.variables.clone();
        let dir = self.path.parent().filter(|_| self.is_skill());
        variables.extend(dir.map(|dir| ("CLAUDE_SKILL_DIR".to_owned(), dir.display().to_string())));
        variables
    }

    fn terms(&self) -> Option<Terms> {
        let (header, variables) = (&self.header, self.variables());
        let fill = |rules: &[String]| {
            rules
                .iter()
                .map(|rule| cordon_protocol::extensions::substitute(rule, &variables))
                .collect()
        };
        let has_any = !header.allow.is_empty() || !header.deny.is_empty() || header.hooks.is_some();
        has_any.then(|| Terms {
            name: self.name.clone(),
            path: self.path.clone(),
            allow: fill(&header.allow),
            deny: fill(&header.deny),
            hooks: header.hooks.clone(),
        })
    }
}

impl Commands {
    /// Reads the folders, also anew.
    pub fn load(&self, setup: &Setup, supervisor: &Supervisor, frontend: &Frontend) {
        let mut all = find::all(setup, frontend);
        let terms: Vec<_> = all.values().filter_map(Command::terms).collect();
        if !terms.is_empty() {
            let asked =
                supervisor.call("agent.skills", json!({"skills": terms}), &Cancel::default());
            let screened = asked.unwrap_or_else(|error| Screened {
                notices: vec![format!(
                    "skills that name tools or hooks are left out: {error:#}"
                )],
                left_out: terms.into_iter().map(|it| it.name).collect(),
            });
            screened
                .notices
                .iter()
                .for_each(|notice| frontend.notice(notice));
            all.retain(|name, _| !screened.left_out.contains(name));
        }
        *lock(&self.all) = all
            .into_iter()
            .map(|(name, it)| (name, Arc::new(it)))
            .collect();
    }

    /// By its own name, by the one in its header, or without its plugin's if only one has that.
    pub fn named(&self, name: &str) -> Option<Arc<Command>> {
        let all = lock(&self.all);
        let only = |is_meant: &dyn Fn(&Command) -> bool| {
            let mut meant = all.values().filter(|it| is_meant(it));
            meant.next().filter(|_| meant.next().is_none())
        };
        let prefixed = |it: &Command, name: &str| it.folder.owner.prefix() + name;
        let alias = |it: &Command| {
            it.header
                .name
                .as_ref()
                .filter(|_| it.is_skill())
                .map(|alias| prefixed(it, alias))
        };
        all.get(name)
            .or_else(|| only(&|it| alias(it).as_deref() == Some(name)))
            .or_else(|| only(&|it| it.name == prefixed(it, name)))
            .cloned()
    }

    /// The names of the skills that the user can call.
    pub fn skills(&self) -> Vec<String> {
        let skills = self.for_the_user().into_iter().filter(|it| it.is_skill());
        skills.map(|it| it.name.clone()).collect()
    }

    fn for_the_user(&self) -> Vec<Arc<Command>> {
        let all = lock(&self.all);
        all.values()
            .filter(|it| it.header.is_for_user)
            .cloned()
            .collect()
    }

    /// The user's, as the Agent SDK's `SlashCommand`.
    pub fn list(&self) -> Vec<Value> {
        let describe = |it: Arc<Command>| json!({"name": it.name, "description": it.header.description, "argumentHint": it.header.argument_hint});
        self.for_the_user().into_iter().map(describe).collect()
    }

    /// The model's, a line each. Once the room is used up, the rest have only their names.
    pub fn listing(&self) -> String {
        let mut listing = String::new();
        for command in lock(&self.all).values().filter(|it| it.header.is_for_model) {
            listing += &format!("\n- {}", command.name);
            if listing.len() < LONGEST_LISTING && command.header.is_described {
                listing += &format!(": {:.LONGEST_DESCRIPTION$}", command.header.about());
            }
        }
        listing
    }

    /// Has the supervisor put the header's rules and hooks in force.
    pub fn begin(
        &self,
        command: &Command,
        supervisor: &Supervisor,
        frontend: &Frontend,
    ) -> anyhow::Result<()> {
        if command.terms().is_some() {
            self.is_any_in_use.store(true, Ordering::Relaxed);
            let notices: Vec<String> = supervisor.call(
                "agent.useSkill",
                json!({"name": command.name}),
                &Cancel::default(),
            )?;
            notices.iter().for_each(|notice| frontend.notice(notice));
        }
        Ok(())
    }

    pub fn end_turn(&self, supervisor: &Supervisor) -> anyhow::Result<()> {
        if self.is_any_in_use.swap(false, Ordering::Relaxed) {
            supervisor.call_with("agent.endSkills", json!({}), &[], &Cancel::default())?;
        }
        Ok(())
    }
}
