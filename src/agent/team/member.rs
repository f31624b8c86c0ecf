//! A sub-agent's life. It works in stints: the first from its task, and each later one from a message.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Context as _;
use cordon_protocol::agent::News;
use serde_json::{Value, json};

use super::isolation::Kept;
use super::record::{Member, Progress};
use super::{Resting, Status, message};
use crate::agent::{Agent, Loop, Role};
use crate::api::provider::Reply;
use crate::cancel::Cancel;
use crate::conversation::Conversation;
use crate::halt::Halt;
use crate::message::{Block, text_of};
use crate::session::Session;
use crate::{clip, lock};

/// The most of a report that the lead is shown, and of the progress that is kept, in bytes.
const LONGEST: usize = 50_000;
/// How often in a row a `TeammateIdle` hook may send a member back to work.
const MOST_SENT_BACK: u32 = 8;

/// How a stint ended.
pub struct Stint {
    /// The report, with where its work is kept.
    pub outcome: Result<String, Halt>,
    /// Claude Code's members of a finished call's result.
    pub totals: Value,
}

impl Session {
    /// Under the roster's lock, so that the last word which the front end hears is the true one.
    pub fn tell_of_mail(&self) {
        let roster = self.team.roster();
        self.frontend
            .tell(News::Mail(!roster.for_the_lead.is_empty()));
    }
}

impl Resting {
    /// Works one stint on this thread. The caller passes the report on.
    pub fn work(self, session: &Arc<Session>, run: Loop, prompt: &str) -> Stint {
        let (stint, again) = self.work_once(session, run, prompt, false);
        if let Some(Err(error)) = again.map(|again| again.start(session, run, "")) {
            session.frontend.notice(format!("{error:#}"));
        }
        stint
    }

    /// Works in the background, and reports to the lead. Gives the file that shows its progress.
    pub fn start(self, session: &Arc<Session>, run: Loop, prompt: &str) -> anyhow::Result<String> {
        let (id, theirs, mut prompt) = (
            self.member.id.clone(),
            Arc::clone(session),
            prompt.to_owned(),
        );
        let begin = || {
            let known = lock(&self.agent.state).progress.file.clone();
            let new = || {
                session
                    .supervisor
                    .call("agent.save", json!({"text": ""}), &Cancel::default())
            };
            let file: String = known.map_or_else(new, Ok)?;
            lock(&self.agent.state).progress.file = Some(file.clone());
            let work = move || {
                let mut next = Some(self);
                while let Some(resting) = next {
                    next = resting
                        .work_once(&theirs, run, &std::mem::take(&mut prompt), true)
                        .1;
                    theirs.tell_of_mail();
                }
            };
            std::thread::Builder::new()
                .spawn(work)
                .context("cannot start a thread")?;
            anyhow::Ok(file)
        };
        begin().inspect_err(|_| session.team.strike(&id))
    }

    fn work_once(
        self,
        session: &Arc<Session>,
        run: Loop,
        prompt: &str,
        is_background: bool,
    ) -> (Stint, Option<Self>) {
        let Self {
            member,
            agent,
            mut conversation,
        } = self;
        let mut agent = agent.attach(session, run);
        let mut state = lock(&agent.state);
        let file = state.progress.file.take();
        state.progress = Progress {
            start: Some(Instant::now()),
            file: file.clone(),
            ..Progress::default()
        };
        state.turns = 0;
        drop(state);
        agent.tell_of(
            &member,
            "task_started",
            json!({"task_type": "local_agent", "prompt": prompt, "is_backgrounded": is_background}),
        );

        let entered = agent
            .enter_isolation(&member)
            .map_err(|error| Halt::Failed(format!("{error:#}")));
        let outcome = entered.and_then(|note| {
            session.diagnose("subagent", json!({"background": is_background}), || {
                agent.serve(&member, &mut conversation, note, prompt)
            })
        });
        let status = match &outcome {
            Ok(_) => Status::Completed,
            Err(_) if agent.cancel.is_set() => Status::Stopped,
            Err(_) => Status::Failed,
        };
        // One that was stopped clears up too.
        agent.cancel = Cancel::default();
        let kept = agent.leave_isolation(&member);
        let place = kept
            .as_ref()
            .map_or(String::new(), |kept| format!("\n\n{kept}"));
        let outcome = match outcome {
            Ok(words) => Ok(agent.fit(&words, LONGEST) + &place),
            Err(halt) if kept.is_none() || matches!(halt, Halt::Stopped(_)) => Err(halt),
            Err(halt) => Err(Halt::Failed(format!("{halt}{place}"))),
        };
        let words = outcome.clone().unwrap_or_else(|halt| halt.to_string());
        agent.add_progress(&format!(
            "[{}]\n{words}",
            json!(status).as_str().unwrap_or_default()
        ));

        let state = lock(&agent.state);
        let usage = state.progress.totals();
        let mut totals = json!({
            "resolvedModel": state.model, "totalToolUseCount": usage["tool_uses"], "totalDurationMs": usage["duration_ms"],
            "totalTokens": usage["total_tokens"], "usage": state.progress.usage,
        });
        drop(state);
        match kept {
            Some(Kept::Worktree { path, branch }) => {
                (totals["worktreePath"], totals["worktreeBranch"]) = (json!(path), json!(branch))
            }
            Some(Kept::Draft(name)) => totals["draft"] = name.into(),
            None => {}
        }
        let ended = json!({"status": status, "summary": words, "output_file": file.unwrap_or_default(), "usage": usage});
        agent.tell_of(&member, "task_notification", ended);
        let heading = match status {
            Status::Stopped => "I was stopped",
            Status::Failed => "I have failed",
            _ => "I have finished",
        };
        let report = is_background.then(|| {
            message(
                member.address(),
                &format!("[{heading}: {}]\n{words}", member.description),
            )
        });
        let resting = Self {
            member,
            agent: agent.detach(),
            conversation,
        };
        (
            Stint { outcome, totals },
            session.team.rest(resting, status, &words, report),
        )
    }
}

impl Agent<'_> {
    fn serve(
        &self,
        member: &Member,
        conversation: &mut Conversation,
        note: Option<Block>,
        prompt: &str,
    ) -> Result<String, Halt> {
        let mut first = self.hooks("SubagentStart", json!({}))?.notes();
        first.extend(note.into_iter().chain(self.changed_situation()));
        first.extend((!prompt.is_empty()).then(|| Block::text(prompt)));
        first.extend(self.messages());
        conversation.say(first)?;
        for _ in 0..=MOST_SENT_BACK {
            let words = (self.run)(self, conversation)?;
            let Some(name) = &member.name else {
                return Ok(words);
            };
            let hooked = self.hooks(
                "TeammateIdle",
                json!({"teammate_name": name, "team_name": member.team_name}),
            )?;
            if !hooked.blocked {
                return Ok(words);
            }
            conversation.say(vec![Block::note(format!(
                "A hook does not let you rest yet: {}",
                hooked.why()
            ))])?;
        }
        Err(Halt::Failed(format!(
            "a hook has sent it back {MOST_SENT_BACK} times in a row"
        )))
    }

    fn tell_of(&self, member: &Member, subtype: &str, more: Value) {
        let mut line = json!({
            "type": "system", "subtype": subtype, "task_id": member.id, "tool_use_id": member.call,
            "description": member.description, "subagent_type": member.kind,
        });
        for (name, value) in more.as_object().into_iter().flatten() {
            line[name] = value.clone();
        }
        self.session.emit(line);
    }

    /// What it was started with, if it is a member of the team.
    pub fn member(&self) -> Option<Member> {
        lock(&self.state).member.clone()
    }

    /// What other agents have sent it since it last looked.
    pub fn messages(&self) -> Vec<Block> {
        match &self.role {
            Role::Main => {
                let messages = self.session.team.collect(None);
                if !messages.is_empty() {
                    self.session.tell_of_mail();
                }
                messages
            }
            Role::Sub { id, .. } => self.session.team.collect(Some(id)),
            Role::Judge => Vec::new(),
        }
    }

    /// For an agent that would stop. Where no client could start another turn, the lead's turn lasts
    /// until its team has finished.
    pub fn last_messages(&self) -> Result<Vec<Block>, Halt> {
        if self.role.is_main() && !self.session.is_interactive() {
            self.session.team.wait_for_news(&self.cancel);
        }
        match self.cancel.is_set() {
            true => Err(Halt::Interrupted),
            false => Ok(self.messages()),
        }
    }

    pub fn report_progress(&self, reply: &Reply) {
        let Some(member) = self.member() else { return };
        let calls: Vec<_> = reply.content.iter().filter_map(Block::as_call).collect();
        let mut state = lock(&self.state);
        let progress = &mut state.progress;
        progress.tool_uses += calls.len();
        (progress.tokens, progress.usage) = (reply.usage.tokens(), reply.usage.to_json());
        let usage = progress.totals();
        drop(state);
        if let Some(last) = calls.last() {
            let lines = calls
                .iter()
                .map(|call| format!("\n{} {}", call.name, clip(&call.input.to_string(), 200)));
            self.add_progress((text_of(&reply.content, "\n") + &lines.collect::<String>()).trim());
            self.session
                .team
                .note_progress(&member.id, &lock(&self.state).progress.text.clone());
            self.tell_of(
                &member,
                "task_progress",
                json!({"usage": usage, "last_tool_name": last.name}),
            );
        }
    }

    fn add_progress(&self, more: &str) {
        let mut state = lock(&self.state);
        let progress = &mut state.progress;
        progress.text = clip(&format!("{}{more}\n", progress.text), 2 * LONGEST);
        let params = progress
            .file
            .as_ref()
            .map(|file| json!({"text": progress.text, "path": file}));
        drop(state);
        // The lead gets the report in any case.
        let _ = params.map(|params| {
            self.session
                .supervisor
                .call_with("agent.save", params, &[], &self.cancel)
        });
    }
}
