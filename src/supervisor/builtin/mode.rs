//! Changes the permission mode of a running session, as far as the settings let its user.

use std::sync::Mutex;

use cordon_audit::{Event, Kind};
use cordon_policy::tools::Mode;
use cordon_policy::{Decision, Layer, Rule};
use cordon_settings::Setting;

use super::lock;
use crate::{Context, Live};

const KEY: &str = "permissions.defaultMode";
/// In the order in which a front end goes through them.
const MODES: [Mode; 6] = [
    Mode::Default,
    Mode::AcceptEdits,
    Mode::Plan,
    Mode::Auto,
    Mode::DontAsk,
    Mode::BypassPermissions,
];

/// What has been chosen during the session. It outlasts a reload, while the settings allow it.
#[derive(Default)]
pub struct ChosenMode(Mutex<State>);

#[derive(Default)]
struct State {
    chosen: Option<(Mode, Rule)>,
    before_plan: Option<Mode>,
    /// The command line has offered `bypassPermissions`.
    may_bypass: bool,
}

impl ChosenMode {
    pub fn offer_bypass(&self) {
        lock(&self.0).may_bypass = true;
    }

    pub(super) fn apply(&self, context: &mut Context) {
        let chosen = lock(&self.0).chosen.clone();
        if let Some((mode, rule)) = chosen.filter(|(mode, _)| self.bar(context, *mode).is_none()) {
            let tools = &mut context.policy.tools;
            (tools.mode, tools.mode_rule) = (mode, Some(rule));
        }
    }

    /// The rule that keeps the user from choosing `mode`, if any.
    fn bar(&self, context: &Context, mode: Mode) -> Option<Rule> {
        if let (Mode::Auto, Some(rule)) = (mode, &context.policy.tools.auto_forbidden) {
            return Some(rule.clone());
        }
        let merged = &context.settings.merged;
        let setting = merged.value(KEY);
        let configured = setting.and_then(|setting| Mode::named(setting.text()));
        let is_barred =
            |mode: &Mode| *mode == Mode::Auto && context.policy.tools.auto_forbidden.is_some();
        let configured = configured.filter(|mode| !is_barred(mode));
        if mode.is_as_strict_as(configured.unwrap_or_default()) {
            return None;
        }
        let managed = setting.filter(|setting| setting.layer() == Layer::Managed);
        let locked = managed
            .map(Setting::rule)
            .or_else(|| merged.locks.binding(Layer::Flag, KEY).cloned());
        match mode {
            Mode::BypassPermissions => locked.or(merged.locks.on_bypass().cloned()).or_else(|| {
                let why = "bypassPermissions needs --allow-dangerously-skip-permissions";
                (!lock(&self.0).may_bypass).then(|| Rule::built_in("default", why))
            }),
            _ => locked,
        }
    }
}

impl Live {
    /// The modes that the user may choose now.
    pub fn modes(&self) -> Vec<Mode> {
        let allowed = |mode: &Mode| self.mode_bar(*mode).is_none();
        MODES.into_iter().filter(allowed).collect()
    }

    fn mode_bar(&self, mode: Mode) -> Option<Rule> {
        match self.built_in() {
            Some(built_in) => built_in.mode.bar(&self.context(), mode),
            None => Some(Rule::built_in("default", "only `cordon agent` has modes")),
        }
    }

    /// The mode that follows an accepted plan. An administrator's plan mode has none.
    pub fn mode_after_plan(&self) -> Option<Mode> {
        let before = lock(&self.built_in()?.mode.0).before_plan;
        let mut wanted = before.into_iter().chain([Mode::Default]);
        wanted.find(|mode| self.mode_bar(*mode).is_none())
    }

    /// Puts `mode` in force and logs that, or logs and gives the reason why not. The caller must
    /// have a person's word for any mode that is not stricter: `who` names them.
    pub fn set_mode(&self, mode: Mode, who: &str) -> Result<(), String> {
        self.refresh();
        // Holding this keeps a reload from coming in between.
        let _seen = lock(&self.seen);
        let (before, name) = (self.context().policy.tools.mode, mode.name());
        if mode == before {
            return Ok(());
        }
        let record = |decision, rule| {
            self.log.record(Event {
                operation: Some("permission mode".to_owned()),
                detail: Some(format!("from {} to {name}, by {who}", before.name())),
                ..Event::new(Kind::Policy, decision, rule)
            });
        };
        if let Some(rule) = self.mode_bar(mode) {
            let why = format!("the mode {name} is ruled out by {rule} ({})", rule.origin);
            record(Decision::Deny, rule);
            return Err(why);
        }
        let rule = Rule::built_in(KEY, &format!("{name}, chosen during the session"));
        record(Decision::Allow, rule.clone());
        if let Some(built_in) = self.built_in() {
            let mut state = lock(&built_in.mode.0);
            state.chosen = Some((mode, rule));
            state.before_plan = (mode == Mode::Plan).then_some(before);
            drop(state);
            self.amend(|context| built_in.mode.apply(context));
        }
        Ok(())
    }
}
