//! A conversation's turns: where each begins, what they look like to a client, and going back.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use cordon_protocol::agent::Prompt;
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::conversation::Conversation;
use crate::frontend::Answer;
use crate::halt::Halt;
use crate::message::{Block, Content, Message, Speaker};
use crate::session::Session;
use crate::transcript::{self, Entry};
use crate::{clip, lock, text};

const INIT: &str = include_str!("context/init.md");
/// How much of one result a client gets back, in bytes.
const LONGEST_RESULT: usize = 8000;

impl Session {
    /// What the transcript holds, without the turns that were rewound.
    fn entries(&self) -> Result<Vec<Entry>, String> {
        let current = lock(&self.current);
        let (file, path) = (
            current.transcript.as_ref().map(File::try_clone),
            current.opening.path.clone(),
        );
        drop(current);
        let Some(file) = file else {
            return Ok(Vec::new());
        };
        let read = file
            .map_err(anyhow::Error::from)
            .and_then(|file| transcript::read(&file, &path));
        read.map(|(entries, _)| entries)
            .map_err(|error| format!("{error:#}"))
    }
}

/// `check_transcript`, which the front end sends with the file before it leaves a conversation for that.
pub fn check(file: Option<OwnedFd>, request: &Value) -> Answer {
    let file = File::from(file.ok_or("no transcript came")?);
    let read = transcript::read(&file, Path::new(text(&request["path"])));
    read.map(|_| json!({}))
        .map_err(|error| format!("{error:#}"))
}

/// `cordon_turns`
pub fn turns(session: &Session, _: &Value) -> Answer {
    let turns = session
        .entries()?
        .into_iter()
        .filter_map(|entry| match entry {
            Entry::Turn { uuid, prompt } => Some(json!({"uuid": uuid, "prompt": prompt})),
            _ => None,
        });
    Ok(json!({"turns": turns.collect::<Value>()}))
}

/// `cordon_history`
pub fn lines(session: &Session, _: &Value) -> Answer {
    let (mut lines, mut has_marks) = (Vec::new(), false);
    let line = |role, block| json!({"type": role, "message": Message { role, content: vec![block] }, "parent_tool_use_id": null});
    for entry in session.entries()? {
        match entry {
            Entry::Turn { uuid, prompt } => {
                has_marks = true;
                let message = json!({"role": "user", "content": prompt});
                lines.push(json!({"type": "user", "message": message, "parent_tool_use_id": null, "isReplay": true, "uuid": uuid}));
            }
            Entry::Assistant { message } => {
                lines.extend(
                    message
                        .content
                        .into_iter()
                        .map(|block| line(Speaker::Assistant, block)),
                );
            }
            Entry::User { message } => {
                for block in message.content {
                    match block {
                        Block::ToolResult(mut result) => {
                            let said = crate::message::text_of(&result.content.into_blocks(), "\n");
                            result.content = Content::Text(clip(&said, LONGEST_RESULT));
                            lines.push(line(Speaker::User, Block::ToolResult(result)));
                        }
                        // Older transcripts do not mark their prompts.
                        Block::Text { ref text, .. }
                            if !has_marks && !text.starts_with("<cordon-note>") =>
                        {
                            let mut prompt = line(Speaker::User, block);
                            prompt["isReplay"] = true.into();
                            lines.push(prompt);
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    Ok(json!({"lines": lines}))
}

/// `cordon_rewind`. The files are the supervisor's business.
pub fn rewind(agent: &Agent<'_>, conversation: &mut Conversation, request: &Value) -> Answer {
    let (mut entries, turn) = (agent.session.entries()?, text(&request["turn"]));
    let at = transcript::start_of(&entries, turn).ok_or("this conversation has no such turn")?;
    let prompt = json!(entries[at])["prompt"].take();
    if request["conversation"] == true {
        entries.truncate(at);
        conversation
            .rewind(turn, entries)
            .map_err(|halt| halt.to_string())?;
        let mut state = lock(&agent.state);
        state.seen.clear();
        state.instructed.clear();
        state.situation.clear();
        state.knows_of_plan_mode = false;
        drop(state);
        agent.note_progress(conversation);
    }
    Ok(json!({"prompt": prompt}))
}

impl Agent<'_> {
    /// Marks the start of a turn, and gives the content that it starts with.
    pub fn begin_turn(&self, prompt: Prompt, conversation: &mut Conversation) -> Value {
        let typed = prompt.text();
        self.session.note_prompt(&typed);
        self.session.client.forget_names();
        let mut current = lock(&self.session.current);
        (current.prompt_id, current.is_verbatim) = (Some(prompt.uuid.clone()), prompt.is_verbatim);
        let content = match arguments_of("/init", &typed).filter(|_| !prompt.is_verbatim) {
            Some(wishes) => format!("{INIT}\n{wishes}").into(),
            None => prompt.content,
        };
        conversation.mark_turn(Some(Entry::Turn {
            uuid: prompt.uuid,
            prompt: typed,
        }));
        content
    }

    /// Does what `/compact [FOCUS]` asks, if that is the prompt.
    pub fn compact_on_request(
        &self,
        content: &Value,
        conversation: &mut Conversation,
    ) -> Option<Result<String, Halt>> {
        let typed = Prompt::from(content.clone()).text();
        let focus = arguments_of("/compact", &typed)
            .filter(|_| !lock(&self.session.current).is_verbatim)?;
        if conversation.messages().is_empty() {
            self.session.frontend.notice("there is nothing to compact");
            return Some(Ok(String::new()));
        }
        Some(
            self.compact(conversation, Some(focus))
                .map(|()| String::new()),
        )
    }
}

fn arguments_of<'a>(command: &str, prompt: &'a str) -> Option<&'a str> {
    let prompt = prompt.trim();
    let (name, rest) = prompt
        .split_once(char::is_whitespace)
        .unwrap_or((prompt, ""));
    name.eq_ignore_ascii_case(command).then(|| rest.trim())
}
