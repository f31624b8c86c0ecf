//! The one thing that flows back to the user's files: a token that the agent has renewed, since
//! that makes the old one worthless.
//!
//! Only the value of a member that the adapter names can change. The agent cannot add an entry,
//! which for some agents would name a server whose configuration runs on the host.

use std::path::PathBuf;

use cordon_files::{read_regular, replace};
use serde_json::Value;

use super::config::{LARGEST, select};
use super::folder::Folder;

pub struct Login {
    /// The user's file, as a real path.
    users: PathBuf,
    folder: Folder,
    name: String,
    /// Each token's pointer, and the value on which both files last agreed.
    tokens: Vec<(String, Value)>,
}

impl Login {
    /// Gives nothing if `content`, which is the user's, has no such token.
    pub fn new(
        users: PathBuf,
        folder: Folder,
        name: &str,
        content: &Value,
        renewed: &[String],
    ) -> Option<Self> {
        let with_value = |pointer: String| Some((content.pointer(&pointer)?.clone(), pointer));
        let tokens = select(content, renewed).into_iter().filter_map(with_value);
        let tokens = Vec::from_iter(tokens.map(|(value, pointer)| (pointer, value)));
        (!tokens.is_empty()).then(|| Self {
            users,
            folder,
            name: name.to_owned(),
            tokens,
        })
    }

    /// Carries a renewal on either side to the other. After a failure, as when a file is half
    /// written, the next call tries again.
    pub fn exchange(&mut self) -> anyhow::Result<()> {
        let mut users: Value = serde_json::from_slice(&read_regular(&self.users, LARGEST)?)?;
        let mut agents: Value = serde_json::from_slice(&self.folder.read(&self.name)?.0)?;
        let (mut tokens, mut to_user, mut to_agent) = (self.tokens.clone(), false, false);
        for (pointer, agreed) in &mut tokens {
            let Some((users, agents)) = users.pointer_mut(pointer).zip(agents.pointer_mut(pointer))
            else {
                continue;
            };
            if users != agents && users != agreed {
                (*agents, to_agent) = (users.clone(), true);
            } else if users != agents && (agents.is_string() || agents.is_number()) {
                (*users, to_user) = (agents.clone(), true);
            }
            *agreed = users.clone();
        }
        if to_user {
            replace(&self.users, &serde_json::to_vec_pretty(&users)?)?;
        }
        if to_agent {
            self.folder
                .write(&self.name, &serde_json::to_vec_pretty(&agents)?)?;
        }
        self.tokens = tokens;
        Ok(())
    }
}
