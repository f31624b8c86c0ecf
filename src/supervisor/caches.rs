//! Answers a broker that wants a cache folder made.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::Context as _;
use cordon_policy::Backend;
use cordon_protocol::Channel;
use cordon_sandbox::Role;
use cordon_sandbox::caches::Caches;
use cordon_text::printable;

use super::Context;

/// The caches of a session's sandboxes. Each is given up with its own sandbox.
#[derive(Default)]
pub struct Claims(Mutex<Vec<Weak<Caches>>>);

impl Claims {
    pub fn add(
        &self,
        context: &Context,
        role: Role,
        backend: Backend,
    ) -> anyhow::Result<Arc<Caches>> {
        let (workspace, state_dir) = (&context.workspace, &context.state_dir);
        let caches = Caches::claim(&context.policy, (role, backend), workspace, state_dir);
        let failure = || format!("cannot create the caches in {}", printable(context.store()));
        let caches = Arc::new(caches.with_context(failure)?);
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.push(Arc::downgrade(&caches));
        Ok(caches)
    }

    /// The broker takes a closed socket for a failure.
    pub fn answer(&self, layer: &Path, path: &Path, descriptors: Vec<OwnedFd>) {
        let all = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        let caches = all
            .iter()
            .filter_map(Weak::upgrade)
            .find(|it| it.has_layer(layer));
        if let (Some(caches), Ok([answer, sandbox])) = (caches, <[_; 2]>::try_from(descriptors)) {
            let outcome = caches
                .provide(path, |part| cordon_sandbox::mount_in(sandbox, part, path))
                .map_err(|error| error.to_string());
            let _ = Channel::from(answer).send(&outcome, &[]);
        }
    }
}
