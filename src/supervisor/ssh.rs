//! What ssh needs of a sandbox.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cordon_audit::Event;
use cordon_files::resolve;
use cordon_policy::{Layer, Policy};
use cordon_sandbox::StandIn;
use cordon_settings::SshConfig;

use super::context::Context;

/// Whether only the default keeps a command from the socket of the user's agent.
pub fn is_about_the_agent(event: &Event, context: &Context) -> bool {
    let socket = context.variable("SSH_AUTH_SOCK").map(Path::new);
    event.rule.origin.layer == Layer::Default
        && (socket.zip(event.path.as_deref()))
            .is_some_and(|(socket, path)| path == socket || path == resolve(socket))
}

/// Copies of the configuration files with which it would not start there.
pub fn stand_ins(policy: &Policy) -> impl Iterator<Item = StandIn> {
    let files = &policy.files;
    // A stand-in shows through a mask, so what a command can write must not choose the files.
    let is_fixed = |path: &Path| files.read(path).allowed && !files.write(path).allowed;
    let configs = SshConfig::all(&policy.home, |path| {
        is_fixed(path) && is_fixed(&resolve(path))
    });
    configs.into_iter().filter_map(|config| {
        let shown = config.for_a_sandbox(|folder| files.read(folder).allowed);
        // ssh accepts the user's files and root's, and in a user namespace root's are nobody's.
        let is_own = config.path.metadata().ok()?.uid() == rustix::process::geteuid().as_raw();
        (!is_own || shown != config.text).then(|| StandIn {
            path: resolve(&config.path).into(),
            bytes: shown.into_bytes(),
        })
    })
}
