//! Skills, commands and plugins, as far as they bear on the policy.
//!
//! The loop reads their text. Here it is decided which folders it reads, and which of the hooks and
//! rules that they bring are in force. That is decided again for each policy, so that a new lock
//! binds a running session. None of them can change a sandbox's rules.

mod plugins;
mod skills;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

use cordon_audit::{Event, Kind};
use cordon_policy::{Decision, Layer, Rule};
use cordon_protocol::extensions::{self, Content, Folder, Owner};
use cordon_settings::{self as settings, Merged, Places};

use super::lock;
use crate::{Context, Live};

/// Hooks' events that Cordon has no occasion for.
const NEVER_FIRED: [&str; 3] = ["DirectoryAdded", "Elicitation", "ElicitationResult"];

#[derive(Default)]
pub struct Extensions {
    pub for_the_loop: extensions::Extensions,
    plugins: Vec<plugins::Loaded>,
    /// What a rule has kept out, for the log.
    refusals: Vec<(String, Rule)>,
    skills: Mutex<Vec<skills::Skill>>,
}

impl Extensions {
    pub fn find(context: &Context, places: &Places) -> Self {
        let (mut all, merged) = (Self::default(), &context.settings.merged);
        all.for_the_loop
            .notices
            .extend(context.settings.findings.passed_over());
        all.add_plugins(context, places);
        let projects = places.project_claude_dirs().into_iter();
        let managed = settings::managed_folders().swap_remove(0).join(".claude");
        let others = [
            (Owner::User, places.claude_dir.clone()),
            (Owner::Managed, managed),
        ];
        for (owner, dir) in projects.map(|dir| (Owner::Project, dir)).chain(others) {
            all.add_folders(&owner, &dir, merged, places);
        }
        for setting in merged.list("skillOverrides") {
            let name = setting.member.clone().unwrap_or_default();
            all.for_the_loop
                .overrides
                .insert(name, setting.text().to_owned());
        }
        let idle = context
            .policy
            .hooks
            .all
            .iter()
            .filter(|hook| NEVER_FIRED.contains(&hook.event.name));
        for hook in idle {
            all.notice(format!(
                "{}: {} does not occur in Cordon",
                hook.rule.origin, hook.event.name
            ));
        }
        all
    }

    fn add_folders(&mut self, owner: &Owner, dir: &Path, merged: &Merged, places: &Places) {
        let layer = layer_of(owner);
        for (content, name, locked_as) in [
            (Content::Commands, "commands", "skills"),
            (Content::Skills, "skills", "skills"),
            (Content::Agents, "agents", "agents"),
        ] {
            let path = dir.join(name);
            match merged.locks.binding(layer, locked_as) {
                Some(lock) if path.exists() => {
                    self.refuse(path.display().to_string(), lock.clone())
                }
                Some(_) => {}
                None => self.for_the_loop.folders.push(Folder {
                    content,
                    path,
                    owner: owner.clone(),
                    variables: project_variable(places),
                    no_shell: no_shell(merged).filter(|_| layer != Layer::Managed),
                }),
            }
        }
    }

    fn notice(&mut self, notice: String) {
        self.for_the_loop.notices.push(notice);
    }

    fn refuse(&mut self, what: String, rule: Rule) {
        self.notice(left_out(&what, &rule));
        self.refusals.push((what, rule));
    }

    /// Puts in force what the plugins and the skills in use add, in place of what they added before.
    pub(super) fn apply(&self, context: &mut Context) {
        let (policy, merged) = (&mut context.policy, &context.settings.merged);
        policy
            .hooks
            .all
            .retain(|hook| hook.handler.variables.is_empty());
        for plugin in self
            .plugins
            .iter()
            .filter(|it| it.bar_on_hooks(merged).is_none())
        {
            policy.hooks.all.extend(plugin.hooks.iter().cloned());
        }
        skills::apply(&lock(&self.skills), policy, merged);
        // The highest layer's rewrite stands.
        policy.hooks.all.sort_by_key(|hook| hook.rule.origin.layer);

        // A skill's instructions send the model to the files beside them.
        let tools = &mut policy.tools;
        if tools.block_outside_reads.is_none() && tools.block_outside_writes.is_none() {
            let folders = self.for_the_loop.folders.iter();
            let skills = folders.filter(|it| {
                it.content == Content::Skills && matches!(it.owner, Owner::User | Owner::Managed)
            });
            let skills = skills.filter_map(|it| it.path.canonicalize().ok());
            for dir in skills.chain(self.plugins.iter().map(|it| it.plugin.root.clone())) {
                if !tools.working_directories.contains(&dir) && !policy.files.write(&dir).allowed {
                    tools.working_directories.push(dir);
                }
            }
        }
    }
}

impl Live {
    /// Logs what was kept out, and declares the plugins' MCP servers. Call it before the loop starts.
    pub fn start_extensions(&self) -> anyhow::Result<()> {
        let Some(built_in) = self.built_in() else {
            return Ok(());
        };
        for (what, rule) in &built_in.extensions.refusals {
            self.log_left_out(what, rule);
        }
        for loaded in &built_in.extensions.plugins {
            for (file, servers) in loaded.servers() {
                self.add_plugin_servers(&loaded.plugin.name, loaded.layer, file, &servers)?;
            }
        }
        Ok(())
    }

    fn log_left_out(&self, what: &str, rule: &Rule) {
        self.log.record(Event {
            operation: Some("load".to_owned()),
            detail: Some(what.to_owned()),
            ..Event::new(Kind::Permission, Decision::Deny, rule.clone())
        });
    }
}

fn left_out(what: &str, rule: &Rule) -> String {
    format!("{what} is left out, by {rule} ({})", rule.origin)
}

/// A plugin's layer is that which has enabled it, and is not known here.
fn layer_of(owner: &Owner) -> Layer {
    match owner {
        Owner::Managed => Layer::Managed,
        Owner::User => Layer::User,
        Owner::Project | Owner::Plugin(_) => Layer::Project,
    }
}

fn project_variable(places: &Places) -> BTreeMap<String, String> {
    [(
        "CLAUDE_PROJECT_DIR".to_owned(),
        places.cwd.display().to_string(),
    )]
    .into()
}

fn no_shell(merged: &Merged) -> Option<String> {
    let rule = merged.switched_on("disableSkillShellExecution")?.rule();
    Some(format!("{} ({})", rule.key, rule.origin))
}

/// `disableAllHooks`, if it reaches the hooks of `layer`.
fn hooks_off(merged: &Merged, layer: Layer) -> Option<Rule> {
    let switch = merged.switched_on("disableAllHooks")?;
    (layer != Layer::Managed || switch.layer() == Layer::Managed).then(|| switch.rule())
}
