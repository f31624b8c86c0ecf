//! Spares the user the dialogs of a first start, which each workspace's own folder would bring back.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use cordon_files::read_regular;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::kept::{VERSION, member};
use super::state::{self, GLOBAL, Object};
use crate::Context;
use crate::agent::{Agent, operators};

const VARIABLE: &str = "ANTHROPIC_API_KEY";
const RESPONSES: &str = "customApiKeyResponses";
const LISTS: [(&str, bool); 2] = [("approved", true), ("rejected", false)];
/// In the state folder: whether to use each key, by its hash.
const ANSWERS: &str = "claude-keys.json";

/// The API key, of which Claude Code asks once whether to use it in place of a login.
pub struct Key {
    /// Claude Code's name for the user's key, and for the one that it holds, which may be a stand-in.
    names: [String; 2],
    hash: String,
    answers: PathBuf,
}

impl Key {
    pub fn of(agent: &Agent, context: &Context) -> Option<Self> {
        let (real, held) = (
            operators(context, VARIABLE)?,
            agent.variables.get(OsStr::new(VARIABLE))?,
        );
        let name = |key: &OsStr| {
            let key = key.to_string_lossy();
            let key = key.trim();
            key[key.ceil_char_boundary(key.len().saturating_sub(20))..].to_owned()
        };
        Some(Self {
            names: [name(&real), name(held)],
            hash: hex::encode(Sha256::digest(real.as_encoded_bytes())),
            answers: context.state_dir.join(ANSWERS),
        })
    }

    /// Gives `state` the answer that the user has given elsewhere. With no login there is only one.
    pub fn answer(&self, state: &mut Object, has_login: bool) {
        let remembered = self.remembered()["keys"][&self.hash].as_bool();
        let known = remembered
            .or(answer(state, &self.names[0]))
            .or((!has_login).then_some(true));
        let Some(known) = known else { return };
        let responses = state.entry(RESPONSES).or_insert(Value::Null);
        for (list, means) in LISTS {
            let list = member(responses, list);
            let mut names = list.as_array().cloned().unwrap_or_default();
            names.retain(|name| *name != self.names[1]);
            names.extend((means == known).then(|| json!(self.names[1])));
            *list = names.into();
        }
    }

    /// Carries this workspace's answer to the others.
    pub fn remember(&self, store: &Path) -> io::Result<()> {
        let given = answer(
            &state::get(store, GLOBAL).unwrap_or_default(),
            &self.names[1],
        );
        let mut all = self.remembered();
        if given.is_none() || given == all["keys"][&self.hash].as_bool() || all["v"] != VERSION {
            return Ok(());
        }
        *member(member(&mut all, "keys"), &self.hash) = given.into();
        cordon_files::replace(&self.answers, format!("{all:#}\n").as_bytes())
    }

    fn remembered(&self) -> Value {
        let bytes = read_regular(&self.answers, 1 << 20).unwrap_or_default();
        let stored = serde_json::from_slice(&bytes).ok().filter(Value::is_object);
        stored.unwrap_or(json!({"v": VERSION}))
    }
}

fn answer(state: &Object, name: &str) -> Option<bool> {
    let responses = state.get(RESPONSES)?;
    let has = |list: &str| {
        responses[list]
            .as_array()
            .is_some_and(|names| names.contains(&name.into()))
    };
    LISTS
        .into_iter()
        .find(|(list, _)| has(list))
        .map(|(_, means)| means)
}

/// The introduction leads to a login, and stops if Anthropic's own hosts cannot be reached.
pub fn skip_introduction(state: &mut Object, agent: &Agent, context: &Context) {
    if agent.has_credentials() || operators(context, "ANTHROPIC_BASE_URL").is_some() {
        state.insert("hasCompletedOnboarding".to_owned(), true.into());
    }
}
