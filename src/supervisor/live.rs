//! A session that outlives its commands: what `cordon serve` and `cordon supervise` share.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::Context as _;

use super::Context;
use super::control::{Clients, Listener};
use crate::audit::Log;
use crate::policy::{Effect, Rule};
use crate::protocol::control::Role;
use crate::settings::Flags;
use crate::text::printable;

const FOLDER: &str = "live";
const OPERATOR_SOCKET: &str = "control";

/// Shared by every connection's threads.
pub struct Live {
    /// What the policy was loaded with, and is loaded with again.
    pub flags: Flags,
    pub log: Log,
    pub clients: Clients,
    /// The session's own folder, which is hidden from commands with the rest of Cordon's state.
    pub folder: PathBuf,
    /// Hidden from commands whatever the layers say.
    hidden: Vec<(PathBuf, Rule)>,
    context: RwLock<Arc<Context>>,
    /// Holds a lock on the folder, by which a later session knows that it is in use.
    _claim: File,
}

impl Live {
    /// Starts a session, and serves operators on the socket that [`sockets`] lists.
    pub fn open(
        flags: Flags,
        context: Context,
        hidden: Vec<(PathBuf, Rule)>,
    ) -> anyhow::Result<Arc<Self>> {
        let log = context.open_log()?;
        let folder = context.state_dir.join(FOLDER).join(log.session());
        let claim = claim(&folder);
        let claim = claim.with_context(|| format!("cannot create {}", printable(&folder)))?;
        let live = Arc::new(Self {
            flags,
            clients: Clients::hearing(&log),
            log,
            folder,
            context: RwLock::new(Arc::new(hide(context, &hidden))),
            hidden,
            _claim: claim,
        });
        Listener::bind(&live.folder.join(OPERATOR_SOCKET))?.serve(&live, Role::Operator)?;
        Ok(live)
    }

    /// The policy in force. Hold it for one decision, and no longer.
    pub fn context(&self) -> Arc<Context> {
        Arc::clone(&self.context.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Puts another policy in force, with this session's own protections added.
    pub fn swap(&self, context: Context) -> anyhow::Result<Arc<Context>> {
        let context = Arc::new(hide(context, &self.hidden));
        *self.context.write().unwrap_or_else(PoisonError::into_inner) = Arc::clone(&context);
        Ok(context)
    }

    /// Ends the session. The caller then finishes the log.
    pub fn close(&self) {
        let _ = fs::remove_dir_all(&self.folder);
        self.clients.dismiss();
    }
}

/// The operator's socket of each of the user's sessions, oldest first. One that refuses a
/// connection was left by a session that was killed.
pub fn sockets(state_dir: &Path) -> Vec<PathBuf> {
    let folders = fs::read_dir(state_dir.join(FOLDER)).into_iter().flatten();
    let sockets = folders.flatten().map(|f| f.path().join(OPERATOR_SOCKET));
    let mut sockets: Vec<_> = sockets.filter(|socket| socket.exists()).collect();
    sockets.sort();
    sockets
}

fn hide(mut context: Context, hidden: &[(PathBuf, Rule)]) -> Context {
    for (path, rule) in hidden {
        let files = &mut context.policy.files;
        files.deny_too(Effect::DenyRead, path, rule.clone());
    }
    context
}

/// Makes and locks the folder, and removes those of sessions that were killed.
fn claim(folder: &Path) -> std::io::Result<File> {
    let all = folder.parent().unwrap_or(folder);
    DirBuilder::new().recursive(true).mode(0o700).create(all)?;
    // Nobody may find a new folder before it is locked.
    let turn = File::open(all)?;
    turn.lock()?;
    for other in fs::read_dir(all)?.flatten().map(|entry| entry.path()) {
        if File::open(&other).is_ok_and(|other| other.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(other);
        }
    }
    DirBuilder::new().mode(0o700).create(folder)?;
    let claim = File::open(folder)?;
    claim.lock()?;
    Ok(claim)
}
