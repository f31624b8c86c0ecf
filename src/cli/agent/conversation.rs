//! The flags that choose the conversation.

use anyhow::ensure;
use cordon_supervisor::builtin::transcripts::Choice;
use uuid::Uuid;

#[derive(clap::Args)]
pub struct ConversationFlags {
    /// Go on with this workspace's latest conversation
    #[arg(long = "continue", short, group = "earlier")]
    continues: bool,
    /// Go on with this conversation
    #[arg(long, short, value_name = "UUID", group = "earlier", value_parser = id)]
    resume: Option<Uuid>,
    /// With --resume or --continue, go on with a copy, and leave the conversation as it is
    #[arg(long)]
    fork_session: bool,
    /// Give a new conversation, or the copy, this id
    #[arg(long, value_name = "UUID", value_parser = id)]
    session_id: Option<Uuid>,
    /// Remove the transcript at the end. The audit log stays
    #[arg(long)]
    no_session_persistence: bool,
}

impl ConversationFlags {
    /// Also says whether the transcript is kept.
    pub fn choose(&self) -> anyhow::Result<(Choice, bool)> {
        let goes_on = self.continues || self.resume.is_some();
        ensure!(
            !goes_on || self.fork_session || self.session_id.is_none(),
            "--session-id cannot be used with --resume or --continue, unless --fork-session makes a copy"
        );
        let choice = match self.resume {
            _ if !goes_on => Choice::New(self.session_id),
            from if self.fork_session || self.no_session_persistence => Choice::Fork {
                from,
                id: self.session_id,
            },
            Some(id) => Choice::Resume(id),
            None => Choice::Latest,
        };
        Ok((choice, !self.no_session_persistence))
    }
}

fn id(text: &str) -> Result<Uuid, &'static str> {
    Uuid::try_parse(text.trim()).or(Err("it must be a UUID"))
}
