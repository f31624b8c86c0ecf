//! Where every access is decided.

use std::path::{Path, PathBuf};

use cordon_audit::{Event, Kind};
use cordon_policy::{Access, Decision, Rule, Verdict};
use cordon_workspace::GIT_CONTROL;
use cordon_workspace::git::guard::{Act, Guard};
use rustix::fs::{FileType, Stat};
use rustix::io::{Errno, Result};

use super::object::{Entry, Object, Tie, kind_of};
use super::request::Request;

/// What is about to happen to a name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// Something of this type is made or linked there.
    Arrive(FileType),
    /// Something of this type is moved there.
    Move(FileType),
    /// Something of this type loses it: removed, replaced or moved away.
    Leave(FileType),
    /// An open makes a regular file there.
    Create { exclusive: bool },
    /// The file that has it is written, or its metadata changed.
    Edit(Act),
    /// The file that has it is opened to change in some other way, as by a second name.
    Alter,
}

impl Change {
    /// The type of what gets or loses the name.
    fn kind(self) -> Option<FileType> {
        match self {
            Self::Arrive(kind) | Self::Move(kind) | Self::Leave(kind) => Some(kind),
            _ => None,
        }
    }

    fn act(self) -> Act {
        match self {
            Self::Arrive(FileType::Directory) => Act::MakeDir,
            Self::Arrive(_) | Self::Move(_) | Self::Alter => Act::Place,
            Self::Leave(_) => Act::Leave,
            Self::Create { exclusive } => Act::Create { exclusive },
            Self::Edit(act) => act,
        }
    }
}

impl Request<'_> {
    /// Decides on a change to the name `path`. `aliases` are the other paths that the caller
    /// reached it by: a rule that names one of those refuses too.
    pub fn permit(&self, change: Change, path: &Path, aliases: &[PathBuf]) -> Result<()> {
        let view = &self.broker.view;
        let verdict = view.write(path);
        let is_on_the_way = || {
            change == Change::Arrive(FileType::Directory)
                && verdict.by_default
                && view.leads_to_a_grant(path)
        };
        let is_refused =
            !verdict.allowed && !is_on_the_way() && !self.is_excepted(verdict, change.act(), path);
        if self.divert(path, change.kind(), is_refused)? {
            return Err(self.refuse(Access::Write, path, verdict.rule));
        }
        self.require_private(path)?;
        let arrival = match change {
            Change::Arrive(kind) | Change::Move(kind) => Some(kind),
            _ => None,
        };
        self.check_git_dir(change.act(), arrival, path)?;
        self.check_reserved(path)?;
        self.check_aliases(Access::Write, aliases)?;
        if let Change::Arrive(FileType::Symlink)
        | Change::Move(FileType::Symlink)
        | Change::Leave(FileType::Symlink) = change
            && let Some(verdict) = view.guards_beneath(path)
        {
            return Err(self.refuse(Access::Write, path, verdict.rule));
        }
        self.note_trial(Access::Write, path);
        Ok(())
    }

    /// Decides on giving `entry`, which is vacant, to something of type `kind`.
    pub fn permit_creation(&self, entry: &Entry, kind: FileType) -> Result<()> {
        self.permit(Change::Arrive(kind), &entry.path, &entry.aliases)
    }

    /// Decides on taking `entry` from the file that `stat` describes.
    pub fn permit_removal(&self, entry: &Entry, stat: &Stat) -> Result<()> {
        self.permit(Change::Leave(kind_of(stat)), &entry.path, &entry.aliases)
    }

    /// Decides on changing the content or the metadata of an existing file.
    pub fn permit_alteration(&self, object: &Object, act: Act) -> Result<()> {
        match object.tie {
            Tie::Nameless => return Ok(()),
            // Nothing that anyone can find by name is changed.
            Tie::Unlinked if object.stat.st_nlink == 0 => return Ok(()),
            // It is the checkout's own file, which no overlay covers.
            Tie::Foreign if self.broker.view.draft.holds(&object.path) => {
                let stream = self.broker.stdio.find(&object.stat);
                if !stream.is_some_and(|stream| stream.writable) {
                    let why = "a run in a draft does not change the checkout's own files";
                    let rule = Rule::built_in("protected", why);
                    self.report(Event {
                        path: Some(object.path.as_path().into()),
                        remedy: Some("name the file by its path, not as standard input".into()),
                        ..Event::new(Kind::FsWrite, Decision::Deny, rule)
                    });
                    return Err(Errno::ACCESS);
                }
                let verdict = self.broker.view.files.write(&object.path);
                self.require(Access::Write, &object.path, verdict)?
            }
            // The host's `/tmp` is not the sandbox's.
            Tie::Foreign => self.require(
                Access::Write,
                &object.path,
                self.broker.view.files.write(&object.path),
            )?,
            Tie::Named | Tie::Unlinked => {
                self.permit(Change::Edit(act), &object.path, &object.aliases)?
            }
        }
        // One name that the file has lost does not count among its links.
        let has_another_name = object.stat.st_nlink > 1 || object.tie == Tie::Unlinked;
        if has_another_name
            && object.kind() == FileType::RegularFile
            && let Some(rule) = self
                .broker
                .aliases
                .protecting(&object.stat, &self.broker.view)
        {
            return Err(self.refuse(Access::Write, &object.path, rule));
        }
        Ok(())
    }

    /// Decides on reading an existing file.
    pub fn permit_read(&self, object: &Object) -> Result<()> {
        let broker = self.broker;
        let (stand_ins, device) = &broker.stand_ins;
        let verdict = match object.tie {
            Tie::Nameless => return Ok(()),
            Tie::Foreign
                if broker
                    .stdio
                    .find(&object.stat)
                    .is_some_and(|stream| stream.readable) =>
            {
                return Ok(());
            }
            Tie::Foreign => broker.view.files.read(&object.path),
            _ if object.stat.st_dev == *device && stand_ins.contains(&object.path) => return Ok(()),
            _ => broker.view.read(&object.path),
        };
        self.require(Access::Read, &object.path, verdict)?;
        self.check_aliases(Access::Read, &object.aliases)?;
        match broker.aliases.hiding(&object.stat) {
            Some(rule) => Err(self.refuse(Access::Read, &object.path, rule)),
            None => {
                self.note_trial(Access::Read, &object.path);
                Ok(())
            }
        }
    }

    /// Whether `act` may happen at `path` although `verdict` denies it.
    pub fn is_excepted(&self, verdict: Verdict<'_>, act: Act, path: &Path) -> bool {
        verdict.git_control && self.broker.guard.allows(act, path, &self.broker.journal)
    }

    /// Refuses what no git directory may contain. `arrival` is the type of what gets the name.
    pub fn check_git_dir(&self, act: Act, arrival: Option<FileType>, path: &Path) -> Result<()> {
        let broker = self.broker;
        let Some(what) = broker.guard.forbids(act, arrival, path, &broker.journal) else {
            return Ok(());
        };
        if broker.view.place_of(path).is_some() || broker.view.draft.defers(path) {
            return Ok(());
        }
        self.report(Event {
            path: Some(path.into()),
            remedy: Some(format!(
                "none, since it is {what}; make it outside Cordon if you want it"
            )),
            ..Event::new(
                Kind::FsWrite,
                Decision::Deny,
                Rule::built_in(GIT_CONTROL, what),
            )
        });
        Err(Errno::ACCESS)
    }

    /// Refuses the names under which vetted configuration waits to be installed.
    fn check_reserved(&self, path: &Path) -> Result<()> {
        if Guard::is_reserved(path) {
            let rule = Rule::built_in("protected", "the names of Cordon's own drafts");
            return Err(self.refuse(Access::Write, path, &rule));
        }
        Ok(())
    }

    fn require(&self, access: Access, path: &Path, verdict: Verdict<'_>) -> Result<()> {
        if verdict.allowed {
            Ok(())
        } else {
            Err(self.refuse(access, path, verdict.rule))
        }
    }

    pub fn check_aliases(&self, access: Access, aliases: &[PathBuf]) -> Result<()> {
        let view = &self.broker.view;
        for alias in aliases {
            if let Some(verdict) = view.refuses_alias(access, alias) {
                return Err(self.refuse(access, alias, verdict.rule));
            }
        }
        Ok(())
    }
}
