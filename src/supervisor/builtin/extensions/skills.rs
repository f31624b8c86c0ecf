//! What a skill's header adds to the policy once the skill is used: rules until the turn ends, and
//! hooks until the session does.

use anyhow::{Context as _, ensure};
use cordon_policy::hooks::Action;
use cordon_policy::{Decision, Layer, Policy, Rule};
use cordon_protocol::extensions::{Owner, Screened, Terms};
use cordon_settings::document::{self, Syntax};
use cordon_settings::extension::{self, Extension};
use cordon_settings::trust::{self, Trust};
use cordon_settings::{Merged, Places, Setting};
use serde_json::json;

use super::{Extensions, hooks_off, layer_of, left_out, lock};
use crate::Live;

const ALLOWS: &str = "allowed-tools";
const DENIES: &str = "disallowed-tools";

pub struct Skill {
    terms: Terms,
    read: Extension,
    layer: Layer,
    is_of_a_plugin: bool,
    /// It is a project's, and the user has not approved it.
    is_untrusted: bool,
    is_in_use: bool,
    was_used: bool,
}

impl Skill {
    fn distrust(&self, merged: &Merged) -> Option<Rule> {
        let is_projects = self.layer == Layer::Project && !self.is_of_a_plugin;
        let mut switches = merged.list("cordon.allowTrust");
        let never = switches
            .find(|it| is_projects && !it.is_true())
            .map(Setting::rule);
        let why = "a project's skill grants nothing before `cordon trust`";
        never.or_else(|| self.is_untrusted.then(|| Rule::built_in("default", why)))
    }

    fn bar_on_allows(&self, merged: &Merged) -> Option<Rule> {
        let lock = merged.locks.binding(self.layer, "permissions.allow");
        lock.cloned().or_else(|| self.distrust(merged))
    }

    fn bar_on_hooks(&self, merged: &Merged) -> Option<Rule> {
        let lock = match self.is_of_a_plugin {
            true => merged.locks.binding_plugin(self.layer, "hooks"),
            false => merged.locks.binding(self.layer, "hooks").cloned(),
        };
        lock.or_else(|| hooks_off(merged, self.layer))
            .or_else(|| self.distrust(merged))
    }
}

pub fn apply(skills: &[Skill], policy: &mut Policy, merged: &Merged) {
    let tools = &mut policy.tools;
    tools.retain(|rule| ![ALLOWS, DENIES].contains(&rule.key.as_str()));
    tools.granting_skills.clear();
    for skill in skills {
        let allows = !skill.terms.allow.is_empty() && skill.bar_on_allows(merged).is_none();
        let hooks = !skill.read.hooks.is_empty() && skill.bar_on_hooks(merged).is_none();
        if allows || hooks {
            tools.granting_skills.push(skill.terms.name.clone());
        }
        if skill.is_in_use {
            tools.adopt(&skill.read.tools, Decision::Deny, DENIES);
        }
        if skill.is_in_use && allows {
            tools.adopt(&skill.read.tools, Decision::Allow, ALLOWS);
        }
        if skill.was_used && hooks {
            policy.hooks.all.extend(skill.read.hooks.iter().cloned());
        }
    }
}

impl Extensions {
    /// Whose a skill is follows from where it lies, and not from what the loop says.
    fn read_skill(&self, terms: Terms, trust: &Trust, places: &Places) -> anyhow::Result<Skill> {
        let mut folders = self.for_the_loop.folders.iter();
        let folder = folders.rfind(|it| terms.path.starts_with(&it.path));
        let folder = folder.context("it lies in no folder of skills")?;
        let is_its = |name: &String| folder.owner == Owner::Plugin(name.clone());
        let plugin = self.plugins.iter().find(|it| is_its(&it.plugin.name));
        let layer = plugin.map_or(layer_of(&folder.owner), |it| it.layer);
        let written = json!({"permissions": {"allow": terms.allow, "deny": terms.deny}, "hooks": terms.hooks});
        let root = document::parse(written.to_string().as_bytes(), Syntax::Json);
        let mut root = root.map_err(|(_, why)| anyhow::anyhow!(why))?;
        root.forget_positions();
        let mut read = extension::read(layer, &terms.path, root, places)?;
        let dir = terms.path.parent().unwrap_or(&terms.path);
        let own = [("CLAUDE_PLUGIN_ROOT".to_owned(), dir.display().to_string())].into();
        for hook in &mut read.hooks {
            // Or the loop could have the user's variables sent out.
            ensure!(
                !matches!(hook.handler.action, Action::Http(_)),
                "a skill cannot have an HTTP hook: move that to the settings"
            );
            hook.handler
                .variables
                .clone_from(plugin.map_or(&own, |it| &it.variables));
        }
        let is_approved =
            || trust::Skill::read(&terms.path, places).is_some_and(|it| trust.covers_skill(&it));
        Ok(Skill {
            is_untrusted: folder.owner == Owner::Project && !is_approved(),
            is_of_a_plugin: plugin.is_some(),
            is_in_use: false,
            was_used: false,
            terms,
            read,
            layer,
        })
    }
}

impl Live {
    /// Takes the terms of all skills that have any, in place of the earlier ones.
    pub fn screen_skills(&self, all: Vec<Terms>) -> anyhow::Result<Screened> {
        let extensions = &self
            .built_in()
            .context("there is no built-in agent")?
            .extensions;
        let places = &self.layers.places;
        let trust = Trust::load(places)?;
        let (mut screened, mut skills) = (Screened::default(), Vec::new());
        for terms in all {
            let (name, path) = (terms.name.clone(), terms.path.display().to_string());
            let mut skill = match extensions.read_skill(terms, &trust, places) {
                Ok(skill) => skill,
                Err(why) => {
                    screened
                        .notices
                        .push(format!("{path} is left out: {why:#}"));
                    screened.left_out.push(name);
                    continue;
                }
            };
            screened.notices.append(&mut skill.read.remarks);
            skills.push(skill);
        }
        let asks = |it: &&Skill| !it.terms.allow.is_empty() || !it.read.hooks.is_empty();
        let waiting = skills
            .iter()
            .filter(asks)
            .filter(|it| it.is_untrusted)
            .count();
        self.change_skills(|known| {
            // A guard that is in force stays so.
            known.retain(|old| old.was_used);
            skills.retain(|new| known.iter().all(|old| old.terms.name != new.terms.name));
            known.append(&mut skills);
        });
        if waiting > 0 {
            screened.notices.push(format!("{waiting} of the project's skills and commands would allow tools or add hooks, and do not yet: review with `cordon trust`"));
        }
        Ok(screened)
    }

    /// Puts a skill's terms in force, and says which of them are not.
    pub fn use_skill(&self, name: &str) -> Vec<String> {
        let (context, mut notices) = (self.context(), Vec::new());
        let merged = &context.settings.merged;
        self.change_skills(|skills| {
            for skill in skills.iter_mut().filter(|it| it.terms.name == name) {
                (skill.is_in_use, skill.was_used) = (true, true);
                let allows = skill
                    .bar_on_allows(merged)
                    .filter(|_| !skill.terms.allow.is_empty());
                let hooks = skill
                    .bar_on_hooks(merged)
                    .filter(|_| !skill.read.hooks.is_empty());
                for (key, bar) in [(ALLOWS, allows), ("hooks", hooks)] {
                    let Some(bar) = bar else { continue };
                    let what = format!("\"{key}\" of {}", skill.terms.path.display());
                    self.log_left_out(&what, &bar);
                    notices.push(left_out(&what, &bar));
                }
            }
        });
        notices
    }

    /// The turn has ended.
    pub fn end_skills(&self) {
        self.change_skills(|skills| skills.iter_mut().for_each(|it| it.is_in_use = false));
    }

    fn change_skills(&self, change: impl FnOnce(&mut Vec<Skill>)) {
        // Holding this keeps a reload from coming in between.
        let _seen = lock(&self.seen);
        if let Some(built_in) = self.built_in() {
            change(&mut lock(&built_in.extensions.skills));
            self.amend(|context| built_in.extensions.apply(context));
        }
    }
}
