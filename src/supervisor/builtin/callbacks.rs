//! The Agent SDK's hooks: functions in the client's own process. They join the settings' hooks, so
//! they are matched, merged and logged alike, and the front end carries each call.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc::{self, Sender};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context as _, bail};
use cordon_hooks::Ending;
use cordon_policy::hooks::{Action, Event, Handler, Hook, Matcher};
use cordon_policy::{Layer, Origin, Rule};
use cordon_protocol::frontend::Report;
use serde::Deserialize;
use serde_json::{Value, json};

use super::lock;
use crate::control::Peer;
use crate::{Context, Live};

/// In seconds.
const USUAL_TIME: f64 = 600.0;
const LONGEST_TIME: f64 = 24.0 * 60.0 * 60.0;

/// `None` if the client has gone.
type Answer = Option<Result<Value, String>>;

#[derive(Default)]
pub struct Callbacks {
    hooks: Mutex<Vec<Hook>>,
    pub to_frontend: OnceLock<Box<dyn Fn(Report) + Send + Sync>>,
    /// By the id of the hook's run.
    waiting: Mutex<HashMap<u64, Sender<Answer>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    matcher: Option<String>,
    hook_callback_ids: Vec<String>,
    timeout: Option<f64>,
    on_failure: Option<String>,
}

impl Callbacks {
    pub(super) fn apply(&self, context: &mut Context) {
        let all = &mut context.policy.hooks.all;
        all.retain(|hook| !matches!(hook.handler.action, Action::Callback(_)));
        let managed = all.partition_point(|hook| hook.rule.origin.layer < Layer::Managed);
        all.splice(managed..managed, lock(&self.hooks).iter().cloned());
    }

    pub fn answer(&self, id: u64, answer: Answer) {
        if let Some(asker) = lock(&self.waiting).remove(&id) {
            let _ = asker.send(answer);
        }
    }

    /// Calls one for the sake of `peer`, and waits.
    pub(crate) fn call(
        &self,
        id: u64,
        hook: &Hook,
        callback: &str,
        input: &[u8],
        peer: &Peer,
    ) -> anyhow::Result<Ending> {
        let report = self.to_frontend.get().context("there is no client")?;
        let input: Value = serde_json::from_slice(input)?;
        let (sender, answer) = mpsc::channel();
        lock(&self.waiting).insert(id, sender.clone());
        let _watch = peer.on_leaving(move || {
            drop(sender.send(Some(Err("the agent no longer waits for it".to_owned()))));
        });
        let request = json!({"subtype": "hook_callback", "callback_id": callback, "tool_use_id": input["tool_use_id"], "input": input});
        report(Report::Callback { id, request });
        let answer = answer.recv_timeout(hook.handler.timeout);
        if lock(&self.waiting).remove(&id).is_some() {
            report(Report::CallbackOver(id));
        }
        // A guard that is never heard may have refused.
        let is_guard = matches!(
            hook.event.name,
            "PreToolUse" | "PermissionRequest" | "UserPromptSubmit"
        );
        Ok(match answer {
            Ok(Some(Ok(Value::Null))) => Ending::Answered(Vec::new()),
            Ok(Some(Ok(reply @ Value::Object(_)))) => Ending::Answered(reply.to_string().into()),
            Ok(Some(Ok(_))) => Ending::Unreadable("its answer is no object".to_owned()),
            Ok(Some(Err(why))) => Ending::Failed(why),
            Ok(None) if is_guard => Ending::Unreadable("the client has gone".to_owned()),
            Ok(None) => Ending::Failed("the client has gone".to_owned()),
            Err(_) if is_guard => Ending::Unreadable("it did not answer in time".to_owned()),
            Err(_) => Ending::TimedOut,
        })
    }
}

impl Live {
    /// Puts the `hooks` of an `initialize` request in the place of the earlier ones.
    pub fn set_callbacks(&self, declared: &Value) -> anyhow::Result<()> {
        let callbacks = &self
            .built_in()
            .context("there is no built-in agent")?
            .callbacks;
        self.refresh();
        // Holding this keeps a reload from coming in between.
        let _seen = lock(&self.seen);
        let (context, mut hooks) = (self.context(), Vec::new());
        for (name, groups) in BTreeMap::<String, Option<Vec<Group>>>::deserialize(declared)? {
            for group in groups.into_iter().flatten() {
                hooks.extend(group.read(&name, &context)?);
            }
        }
        let locked = context.settings.merged.locks.binding(Layer::Flag, "hooks");
        if let Some(rule) = locked.filter(|_| !hooks.is_empty()) {
            bail!(
                "{rule} in {} allows only the administrator's hooks",
                rule.origin
            );
        }
        *lock(&callbacks.hooks) = hooks;
        self.amend(|context| callbacks.apply(context));
        Ok(())
    }
}

impl Group {
    fn read(self, event: &str, context: &Context) -> anyhow::Result<Vec<Hook>> {
        let event = Event::named(event).with_context(|| format!("there is no event {event}"))?;
        let matcher = Matcher::new(self.matcher.as_deref().unwrap_or_default());
        let matcher = matcher
            .with_context(|| format!("a matcher of {} is no regular expression", event.name))?;
        let seconds = self
            .timeout
            .filter(|seconds| *seconds > 0.0)
            .unwrap_or(USUAL_TIME);
        let goes_on = matches!(
            event.name,
            "Stop" | "SubagentStop" | "TaskCompleted" | "TeammateIdle"
        );
        let hook = |callback: &String| Hook {
            event,
            matcher: matcher.clone(),
            condition: None,
            handler: Handler {
                action: Action::Callback(callback.clone()),
                timeout: Duration::from_secs_f64(seconds.min(LONGEST_TIME)),
                blocks_on_failure: !goes_on
                    && self
                        .on_failure
                        .as_deref()
                        .is_some_and(|word| word != "continue"),
                is_async: false,
                rewakes: false,
                variables: BTreeMap::new(),
                project_dir: context.cwd.clone(),
            },
            rule: Rule {
                key: format!("hooks.{}", event.name),
                text: format!("callback {callback:.80}"),
                origin: Origin {
                    layer: Layer::Flag,
                    file: "the initialize request".to_owned(),
                    line: None,
                },
            },
        };
        Ok(self.hook_callback_ids.iter().map(hook).collect())
    }
}
