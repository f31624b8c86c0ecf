//! Lets a command change files that run later, in shadows that only its sandbox has.
//!
//! The policy denies these paths, so no ordinary handler ever writes there. A call that one would
//! refuse for no other reason starts again in `calls`, which acts on a shadow and never on the path.
//! If that cannot be done, it starts a third time and is refused.

mod calls;
mod mounter;
mod rules;
mod settings;
pub mod shadows;
mod top;

use std::path::Path;

use rustix::fs::FileType;
use rustix::io::{Errno, Result};

use super::call::Call;
use super::request::{Holding, Reply, Request};

/// Has `handle` answer `call`, unless it turns out to be for a shadow. `again` decodes it anew.
pub fn answer(
    request: &Request<'_>,
    call: Call,
    again: impl Fn() -> Result<Call>,
    handle: impl Fn(&Request<'_>, Call) -> Result<Reply>,
) -> Result<Reply> {
    let holder = &request.broker.holder;
    let (moves, creates) = (
        matches!(call, Call::Rename { .. }),
        matches!(call, Call::Open { .. } | Call::Make { .. }),
    );
    request.holding.set(Holding::Possible);
    let reply = handle(request, call);
    // These errors come before any verdict: from a shadow's mount, and from a file that only seems to
    // the command to be gone.
    let is_shadows_error = match reply {
        Err(Errno::XDEV) => moves && holder.is_active(),
        Err(Errno::EXIST) => creates && holder.has_pretended(),
        _ => false,
    };
    if request.holding.get() != Holding::Wanted && !is_shadows_error {
        return reply;
    }
    let was_wanted = request.holding.replace(Holding::UnderWay) == Holding::Wanted;
    match calls::handle(request, again()?)? {
        Some(reply) => Ok(reply),
        None if !was_wanted => reply,
        None => {
            request.holding.set(Holding::Impossible);
            handle(request, again()?)
        }
    }
}

impl Request<'_> {
    /// Fails, with no report, if a change to `path` has to start again for a shadow. Otherwise says
    /// whether to refuse it. `kind` is the type of what gets or loses the name, if anything does.
    pub fn divert(&self, path: &Path, kind: Option<FileType>, is_refused: bool) -> Result<bool> {
        let (holder, view) = (&self.broker.holder, &self.broker.view);
        match self.holding.get() {
            Holding::Possible | Holding::Wanted => {}
            Holding::UnderWay => return Ok(is_refused),
            // Git's exceptions are for the host's files.
            Holding::Impossible => {
                return Ok(is_refused || holder.covers(path, false) && !view.write(path).allowed);
            }
        }
        let is_link = kind == Some(FileType::Symlink);
        let is_guarded = is_refused || is_link && view.guards_beneath(path).is_some();
        if is_guarded && holder.top_of(self.scene(), path, is_link).is_some()
            || holder.covers(path, kind.is_some())
        {
            self.holding.set(Holding::Wanted);
            return Err(Errno::ACCESS);
        }
        Ok(is_refused)
    }
}
