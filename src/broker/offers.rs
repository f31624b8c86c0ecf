//! Lets an agent "save" a settings file that it may not write: the supervisor gets the text instead.
//!
//! Programs save by writing a temporary file and renaming it. For the paths that the task names, that
//! rename removes the temporary file and leaves the destination alone.

use std::os::fd::AsFd;

use cordon_policy::Access;
use cordon_protocol::Channel;
use cordon_protocol::broker::Report;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::call::Name;
use super::entries;
use super::moves::rename_end;
use super::object::Lookup;
use super::request::{Reply, Request};

/// Gives nothing if this is an ordinary rename.
pub fn rename(request: &Request<'_>, from: &Name, to: &Name) -> Option<Result<Reply>> {
    let offered = &request.broker.offered;
    let names_one = |path: &&std::path::PathBuf| {
        let name = path.file_name().unwrap_or_default();
        to.path.ends_with(name.as_encoded_bytes())
    };
    offered.iter().find(names_one)?;
    let path = rename_end(request, to).ok()?.path;
    let offer = || {
        let Lookup::Found(object) = request.lookup(from, false, false, Access::Read)? else {
            return Err(Errno::NOENT);
        };
        request.permit_read(&object)?;
        if object.kind() != FileType::RegularFile {
            return Err(Errno::ACCESS);
        }
        let file = rustix::fs::open(object.handle(), OFlags::CLOEXEC, Mode::empty())?;
        let (ours, theirs) = Channel::pair().or(Err(Errno::IO))?;
        let report = Report::Offered(path.clone().into());
        let supervisor = &request.broker.supervisor;
        let sent = supervisor.send(&report, &[file.as_fd(), theirs.as_fd()]);
        sent.or(Err(Errno::IO))?;
        drop(theirs);
        match ours.receive() {
            Ok(Some((true, _))) => entries::remove(request, from, AtFlags::empty()),
            _ => Err(Errno::ACCESS),
        }
    };
    offered.contains(&path).then(offer)
}
