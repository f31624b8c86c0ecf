//! Answers the front end's requests.

use anyhow::{Context as _, bail};
use cordon_audit::{Event, Kind};
use cordon_policy::tools::Mode;
use cordon_policy::{Decision, Layer, Rule};
use cordon_protocol::agent::Order;
use cordon_protocol::frontend::{Description, Request, START_MEMBERS};
use cordon_settings::Status;
use cordon_supervisor::approvals;
use cordon_supervisor::builtin::lock;
use cordon_supervisor::builtin::transcripts::{self, Choice, Transcript};
use cordon_text::printable;
use serde_json::{Value, json};

use super::Session;
use crate::agent::timeline::Timeline;

fn who(via: &str) -> String {
    format!("{} ({via})", approvals::user_name())
}

impl Session {
    pub(super) fn reply(&mut self, request: Request) -> anyhow::Result<String> {
        let live = &std::sync::Arc::clone(&self.live);
        match request {
            Request::Settle {
                question,
                answer,
                objection,
                via,
            } => {
                lock(&self.built_in().objections).extend(objection);
                let _ = live.approvals.answer(question, answer, &who(&via));
            }
            Request::Describe => return Ok(serde_json::to_string(&self.describe())?),
            Request::Initialize(members) => return Ok(self.initialize(&members)?.to_string()),
            Request::Called { id, answer } => self.built_in().callbacks.answer(id, answer),
            Request::Servers { servers, replaces } => {
                return Ok(self
                    .live
                    .set_client_servers(&servers, replaces)?
                    .to_string());
            }
            Request::Watch => self.activity.start(),
            Request::Grant {
                refusal,
                lasts,
                via,
            } => {
                return live.grant(self.activity.refusal(&refusal)?, lasts, &who(&via));
            }
            Request::Open(id) => return self.change_conversation(id.as_deref()),
            Request::Conversations => {
                return Ok(serde_json::to_string(&transcripts::saved(
                    &live.context(),
                )?)?);
            }
            Request::ResumableId => return Ok(self.transcript.resumable().unwrap_or("").into()),
            Request::SetMode { mode, via } => {
                let named =
                    Mode::named(&mode).with_context(|| format!("there is no mode {mode}"))?;
                live.set_mode(named, &who(&via))
                    .map_err(anyhow::Error::msg)?;
            }
            Request::MayChangeModel { model, via } => {
                live.refresh();
                if let Some(lock) = live.context().settings.merged.locks.on("model") {
                    self.log_model(Decision::Deny, lock.clone(), &model, &via);
                    bail!("the model is locked by {lock} ({})", lock.origin);
                }
            }
            Request::ModelChanged {
                model,
                via,
                refusal,
            } => {
                let decision = refusal.as_ref().map_or(Decision::Allow, |_| Decision::Deny);
                let why = refusal.as_deref().unwrap_or("chosen during the session");
                self.log_model(decision, Rule::built_in("model", why), &model, &via);
            }
            Request::Policy => return Ok(self.describe_policy()),
            Request::Turn(uuid) => {
                self.note_changes();
                self.timeline.mark(uuid);
                self.activity.forget_repeats();
                self.save_timeline();
            }
            Request::TurnFiles => {
                self.note_changes();
                return Ok(json!(self.timeline.files_by_turn()).to_string());
            }
            Request::Diff(turn) => {
                self.note_changes();
                return self.timeline.diff(turn.as_deref());
            }
            Request::Rewind { turn, is_dry_run } => return self.rewind(&turn, is_dry_run),
            Request::Exit(_) => {}
        }
        Ok(String::new())
    }

    fn describe(&self) -> Description {
        self.live.refresh();
        let context = self.live.context();
        Description {
            session_id: self.transcript.id().to_owned(),
            workspace: context.workspace.root.clone(),
            operator_socket: self.live.operator_socket(),
            mode: context.policy.tools.mode.name().to_owned(),
            modes: self
                .live
                .modes()
                .iter()
                .map(|mode| mode.name().to_owned())
                .collect(),
            client: self.client.name.to_owned(),
            asks: self.client.answers_questions,
            replays_prompts: self.client.wants_replays,
        }
    }

    /// Gives the members by which the response confirms each. An error names what cannot be kept.
    fn initialize(&self, members: &Value) -> anyhow::Result<Value> {
        let mut applied = json!({"hook_on_failure_supported": true});
        for (name, confirmation) in START_MEMBERS {
            let value = &members[name];
            let is_empty = *value == json!([]) || *value == json!({});
            if is_empty || !value.is_null() && *value == self.client.first_request[name] {
                applied[confirmation] = true.into();
            } else if !value.is_null() {
                bail!("{name} in an initialize request that was not awaited (--await-initialize)");
            }
        }
        if let Some(hooks) = members.get("hooks") {
            let set = self.live.set_callbacks(hooks);
            set.map_err(|why| anyhow::anyhow!("hooks in its initialize request ({why:#})"))?;
            applied["hooks_applied"] = true.into();
        }
        Ok(applied)
    }

    /// The conversation in hand goes on if the other cannot be opened.
    fn change_conversation(&mut self, id: Option<&str>) -> anyhow::Result<String> {
        let (choice, reason) = match id {
            Some(id) => (
                Choice::Resume(id.parse().context("a conversation's id is a UUID")?),
                "resume",
            ),
            None => (Choice::New(None), "clear"),
        };
        let mut next = Transcript::open(&self.live.context(), &choice)?;
        next.is_kept = self.transcript.is_kept || id.is_some();
        self.link()?.send(&Order::End(reason.to_owned()), &[])?;
        self.note_changes();
        self.transcript = next;
        self.timeline = Timeline::open(&self.live, self.transcript.id()).after(&mut self.timeline);
        self.open(reason)?;
        Ok(self.transcript.id().to_owned())
    }

    fn rewind(&mut self, turn: &str, is_dry_run: bool) -> anyhow::Result<String> {
        self.note_changes();
        let rewound = self.timeline.rewind(turn, is_dry_run, &self.live);
        if !is_dry_run {
            self.has_run_commands = true;
            self.note_changes();
            let changed = self.timeline.files().unwrap_or_default();
            self.activity.replace_changed(changed);
        }
        Ok(serde_json::to_string(&rewound?)?)
    }

    fn log_model(&self, decision: Decision, rule: Rule, model: &str, via: &str) {
        self.live.log.record(Event {
            operation: Some("model".to_owned()),
            detail: Some(format!("to {model:.200}, by {}", who(via))),
            ..Event::new(Kind::Policy, decision, rule)
        });
    }

    fn describe_policy(&self) -> String {
        self.live.refresh();
        let context = self.live.context();
        let mut text = format!(
            "The permission mode is {}. Over the default policy:\n",
            context.policy.tools.mode.name()
        );
        for setting in context
            .settings
            .merged
            .all()
            .filter(|setting| setting.layer() != Layer::Default)
        {
            let status = match setting.status {
                Status::InForce => "",
                Status::Replaced => continue,
                Status::Untrusted => ", not trusted",
                Status::Locked(_) | Status::Ignored => ", not in force",
            };
            let rule = setting.rule();
            text += &format!(
                "  {}\n",
                printable(format!("{rule}  ({}{status})", rule.origin))
            );
        }
        text + "`cordon policy show` lists the defaults too.\n"
    }
}
