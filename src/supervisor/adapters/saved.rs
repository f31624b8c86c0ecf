//! Saves an agent's harmless choices in its copy of the settings, which it cannot write itself.
//!
//! An agent may read its settings again during a session. If its file tools could change them, the
//! model could name a program that then starts in the agent's own sandbox.

use std::fs::File;
use std::path::{Path, PathBuf};

use cordon_audit::{Event, Kind, Log};
use cordon_files::read_limited;
use cordon_policy::{Decision, Rule};
use serde_json::{Map, Value};

use super::config::{Config, LARGEST, overlay, retain, select};
use super::folder::Folder;
use crate::noise::CHORE;

pub struct Saved {
    /// Of the copy, as a real path.
    pub path: PathBuf,
    pub folder: Folder,
    pub name: String,
    /// The members that the agent may change.
    pub members: Vec<String>,
    /// What Cordon lays over them.
    pub set: Map<String, Value>,
}

impl Saved {
    /// Takes the harmless part of what the agent would save, and logs it if there was more.
    pub fn take(&self, text: File, log: &Log) -> anyhow::Result<()> {
        let name = Path::new(&self.name);
        let offered = Config::parse(name, &read_limited(text, LARGEST)?)?.value;
        let earlier = self.folder.read(&self.name).map(|(bytes, _)| bytes);
        let mut config = Config::parse(name, &earlier.unwrap_or_default())?;
        for pointer in select(&config.value, &self.members) {
            remove(&mut config.value, &pointer);
        }
        let mut choices = offered.clone();
        let members = Vec::from_iter(self.members.iter().map(String::as_str));
        retain(&mut choices, &members);
        overlay(&mut config.value, choices);
        overlay(&mut config.value, self.set.clone().into());
        self.folder.write(&self.name, &config.to_bytes()?)?;

        let offered = offered.as_object().into_iter().flatten();
        let lost = offered.filter(|(name, value)| config.value[name.as_str()] != **value);
        let lost = Vec::from_iter(lost.map(|(name, _)| name.as_str()));
        if !lost.is_empty() {
            let rule = Rule::built_in(CHORE, "the agent saves only harmless choices");
            log.record(Event {
                operation: Some("save".to_owned()),
                detail: Some(format!("a change of {} in {}", lost.join(", "), self.name)),
                remedy: Some("make this change outside the sandbox".to_owned()),
                ..Event::new(Kind::Permission, Decision::Deny, rule)
            });
        }
        Ok(())
    }
}

fn remove(value: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, name) = pointer.rsplit_once('/')?;
    let table = value.pointer_mut(parent)?.as_object_mut()?;
    table.shift_remove(&name.replace("~1", "/").replace("~0", "~"))
}
