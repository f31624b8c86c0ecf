//! The servers that the program which drives the session gives, and takes away again.

use std::sync::Arc;

use cordon_policy::Layer;
use cordon_protocol::mcp::Scope;
use serde_json::{Value, json};

use super::{Declaration, Server, Source, lock, saved, sources};
use crate::Live;

impl Live {
    /// Takes the client's `servers`, which are entries by name. One that is as before goes on
    /// running. With `replaces`, those that it gave earlier and does not name now are dropped.
    /// Gives the names that are `added` and `removed`, and the `notices`.
    pub fn set_client_servers(&self, servers: &Value, replaces: bool) -> anyhow::Result<Value> {
        anyhow::ensure!(servers.is_object(), "the servers must be a table, by name");
        let origin = sources::whole(Layer::Flag, "the client");
        let mut new = sources::declare(servers, Scope::Client, Source::Client, &origin);
        // The processes and URLs of the start stand for --mcp-config, and stay unless they are named.
        let is_lasting = |it: &&mut Declaration| !replaces && it.written["type"] != "sdk";
        new.iter_mut()
            .filter(is_lasting)
            .for_each(|it| it.scope = Scope::Flag);
        let mut removed = Vec::new();
        lock(&self.servers()?.0).all.retain(|old| {
            let Declaration {
                name,
                written,
                source,
                ..
            } = &old.declaration;
            match servers.get(name) {
                _ if *source != Source::Client => return true,
                None if !replaces || old.declaration.scope == Scope::Flag => return true,
                Some(now) if now == written => {
                    new.retain(|declaration| declaration.name != *name);
                    return true;
                }
                _ => removed.push(name.clone()),
            }
            old.stop();
            false
        });
        let added: Vec<_> = new.iter().map(|it| it.name.clone()).collect();
        let all = self.servers()?.all();
        self.declare(new, &saved::Project::default())?;
        // One that another now stands in for does not go on running.
        let now = self.servers()?.all();
        let is_gone = |old: &&Arc<Server>| now.iter().all(|it| it.id != old.id);
        all.iter().filter(is_gone).for_each(|old| old.stop());
        let notices = self.servers()?.take_notices();
        Ok(json!({"added": added, "removed": removed, "notices": notices}))
    }
}
