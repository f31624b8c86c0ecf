//! What the loop tells its client of itself.

use std::sync::atomic::Ordering;

use cordon_protocol::agent::{LoopState, News};
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::conversation::{BYTES_PER_TOKEN, Conversation};
use crate::frontend::Answer;
use crate::session::Session;
use crate::{context, lock};

impl Session {
    /// Whether a person watches: they get every line, and a turn may begin without a prompt.
    pub fn is_interactive(&self) -> bool {
        self.client.is_interactive.load(Ordering::Relaxed)
    }

    pub fn context_window(&self) -> u64 {
        self.api.catalog.window(&self.model())
    }

    /// Where the main agent was when it was last looked at.
    pub fn cwd(&self) -> std::path::PathBuf {
        lock(&self.client.cwd)
            .clone()
            .unwrap_or_else(|| self.setup.cwd.clone())
    }

    fn state(&self) -> LoopState {
        let cwd = self.cwd();
        let top = cwd.ancestors().find(|dir| dir.join(".git").exists());
        let cost_usd = lock(&self.api.ledger).cost();
        LoopState {
            model: self.model(),
            branch: top.and_then(context::git::head),
            context_tokens: self.client.tokens.load(Ordering::Relaxed),
            context_window: self.context_window(),
            cost_usd,
            cwd,
        }
    }

    pub fn tell_state(&self) {
        self.frontend.tell(News::State(self.state()));
    }

    /// The members of the `init` line that do not depend on the turn.
    pub fn describe(&self, line: &mut Value) {
        let options = &self.setup.options;
        let members = json!({
            "apiKeySource": self.api.catalog.api_key_source(), "betas": options.betas, "output_style": "default",
            "claude_code_version": concat!("cordon-", env!("CARGO_PKG_VERSION")),
            "slash_commands": self.slash_commands().iter().map(|it| &it["name"]).collect::<Vec<_>>(),
            "skills": self.commands.skills(), "plugins": self.setup.extensions.plugins,
        });
        for (name, value) in members.as_object().into_iter().flatten() {
            if line[name].is_null() {
                line[name] = value.clone();
            }
        }
    }
}

impl Agent<'_> {
    /// Tells the client where the main agent stands.
    pub fn note_progress(&self, conversation: &Conversation) {
        if self.role.is_main() {
            let client = &self.session.client;
            client
                .tokens
                .store(conversation.tokens(), Ordering::Relaxed);
            client
                .prompt_bytes
                .store(self.system.len() as u64, Ordering::Relaxed);
            *lock(&client.cwd) = Some(self.cwd());
            self.session.tell_state();
        }
    }

    /// Passes on a piece of a reply, if the client has asked for those.
    pub fn emit_event(&self, event: &Value) {
        let is_wanted =
            self.session.setup.options.include_partial_messages || self.session.is_interactive();
        if is_wanted && !lock(&self.state).holds_text {
            self.emit_line(json!({"type": "stream_event", "event": event}));
        }
    }

    /// Tells the client that the main conversation is being compacted, while `work` runs.
    pub fn while_compacting<T>(&self, work: impl FnOnce() -> T) -> T {
        let tell = |status: Option<&str>| {
            if self.role.is_main() {
                self.session
                    .emit(json!({"type": "system", "subtype": "status", "status": status}));
            }
        };
        tell(Some("compacting"));
        let outcome = work();
        tell(None);
        outcome
    }
}

pub fn initialize(session: &Session, request: &Value) -> Answer {
    if request["cordon"]["interactive"] == true {
        session.client.is_interactive.store(true, Ordering::Relaxed);
    }
    let agents = session
        .subagents
        .iter()
        .map(|(name, kind)| kind.describe(name));
    Ok(json!({
        "commands": session.slash_commands(), "agents": agents.collect::<Value>(), "models": session.api.catalog.choices(),
        "output_style": "default", "available_output_styles": ["default"],
        "account": {"apiKeySource": session.api.catalog.api_key_source()},
        "cordon": session.state(),
    }))
}

/// The total is what the API last counted. Its parts are estimates.
pub fn context_usage(session: &Session, _: &Value) -> Answer {
    let tokens = |bytes: usize| bytes as u64 / BYTES_PER_TOKEN;
    let (mut own, mut servers, mut listed) = (0, 0, Vec::new());
    for tool in lock(&session.tools).iter().filter(|tool| !tool.is_hidden) {
        let size = tokens(tool.description.len() + tool.schema.to_string().len());
        match &tool.origin {
            Some((server, _)) => {
                servers += size;
                listed.push(json!({"name": tool.name, "serverName": server, "tokens": size}));
            }
            None => own += size,
        }
    }
    let prompt = session.client.prompt_bytes.load(Ordering::Relaxed) / BYTES_PER_TOKEN;
    let state = session.state();
    let (total, window) = (
        state.context_tokens.max(prompt + own + servers),
        state.context_window,
    );
    let categories = [
        ("system_prompt", "System prompt", prompt, "used"),
        ("system_tools", "System tools", own, "used"),
        ("mcp_tools", "MCP tools", servers, "used"),
        (
            "messages",
            "Messages",
            total - prompt - own - servers,
            "used",
        ),
        (
            "free_space",
            "Free space",
            window.saturating_sub(total),
            "free",
        ),
    ];
    let categories = categories.map(|(id, name, tokens, kind)| {
        json!({"id": id, "name": name, "tokens": tokens, "kind": kind, "color": "text"})
    });
    let files = session.instructions.iter().map(|file| {
        json!({"path": file.path, "type": file.owner, "tokens": tokens(file.to_string().len())})
    });
    Ok(json!({
        "categories": categories, "totalTokens": total, "maxTokens": window, "rawMaxTokens": window,
        "percentage": total * 100 / window.max(1), "model": state.model, "gridRows": [],
        "memoryFiles": files.collect::<Value>(), "mcpTools": listed, "agents": [],
        "isAutoCompactEnabled": true, "apiUsage": null,
    }))
}
