//! The approvals that outlast one use: a file each, in the state folder, which no sandbox can
//! read or write. Nothing is cached, so removing a file revokes it in every session at once.
//!
//! A session holds a lock on the files of its own approvals. One that nobody holds was left by a
//! session that was killed.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use cordon_protocol::approval::{Answer, Subject};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const VERSION: u32 = 1;
const ID_LENGTH: usize = 12;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub v: u32,
    pub id: String,
    pub workspace: String,
    pub subject: Subject,
    /// `session` or `always`.
    pub lasts: Answer,
    /// The session in which it was given.
    pub session: String,
    pub approver: String,
    /// RFC 3339.
    pub time: String,
}

#[derive(Debug, Clone)]
pub struct Store(PathBuf);

impl Grant {
    pub fn new(
        workspace: &Path,
        subject: Subject,
        lasts: Answer,
        session: &str,
        approver: &str,
    ) -> Self {
        Self {
            v: VERSION,
            id: id(workspace, &subject, lasts, session),
            workspace: workspace.to_string_lossy().into_owned(),
            subject,
            lasts,
            session: session.to_owned(),
            approver: approver.to_owned(),
            time: format!("{:.0}", jiff::Timestamp::now()),
        }
    }
}

/// An approval's name follows from what it covers, so finding one takes no search.
fn id(workspace: &Path, subject: &Subject, lasts: Answer, session: &str) -> String {
    let session = if lasts == Answer::Always { "" } else { session };
    let subject = serde_json::to_vec(subject).unwrap_or_default();
    let parts = [
        workspace.as_os_str().as_bytes(),
        &subject,
        session.as_bytes(),
    ];
    hex::encode(Sha256::digest(parts.join(&0)))[..ID_LENGTH].to_owned()
}

impl Store {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("approvals"))
    }

    /// The approval that lasts this long and covers `subject`. A damaged one covers nothing.
    pub fn find(
        &self,
        workspace: &Path,
        subject: &Subject,
        lasts: Answer,
        session: &str,
    ) -> Option<Grant> {
        let grant = read(&self.file(&id(workspace, subject, lasts, session))).ok()?;
        let is_the_same = grant.subject == *subject
            && grant.workspace == workspace.to_string_lossy()
            && grant.lasts == lasts
            && (lasts == Answer::Always || grant.session == session);
        is_the_same.then_some(grant)
    }

    /// Gives the file, locked.
    pub fn save(&self, grant: &Grant) -> io::Result<File> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)?;
        cordon_files::replace_at(rustix::fs::CWD, self.file(&grant.id), |file| {
            file.lock()?;
            writeln!(file, "{}", serde_json::to_string_pretty(grant)?)
        })
    }

    /// Every approval in force, oldest first, and a message for each file that cannot be read.
    pub fn list(&self) -> (Vec<Grant>, Vec<String>) {
        let (mut grants, mut faults) = (Vec::new(), Vec::new());
        let entries = fs::read_dir(&self.0).inspect_err(|cause| {
            if cause.kind() != ErrorKind::NotFound {
                faults.push(format!("{}: {cause}", self.0.display()));
            }
        });
        for path in entries
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            if path.extension().is_none_or(|extension| extension != "json") {
                continue;
            }
            let is_abandoned =
                || File::open(&path).is_ok_and(|file| file.try_lock_shared().is_ok());
            match read(&path) {
                Ok(grant) if grant.lasts != Answer::Always && is_abandoned() => {
                    drop(fs::remove_file(&path))
                }
                Ok(grant) => grants.push(grant),
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                Err(cause) => faults.push(format!("{}: {cause}", path.display())),
            }
        }
        grants.sort_by(|a, b| (&a.time, &a.id).cmp(&(&b.time, &b.id)));
        (grants, faults)
    }

    /// Gives what the approval was, if it could be read.
    pub fn remove(&self, id: &str) -> io::Result<Option<Grant>> {
        if id.len() != ID_LENGTH || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(ErrorKind::NotFound.into());
        }
        let file = self.file(&id.to_ascii_lowercase());
        let grant = read(&file).ok();
        fs::remove_file(file).map(|()| grant)
    }

    pub(crate) fn file(&self, id: &str) -> PathBuf {
        self.0.join(format!("{id}.json"))
    }
}

fn read(path: &Path) -> io::Result<Grant> {
    let json: serde_json::Value = serde_json::from_slice(&fs::read(path)?)?;
    if json["v"] != VERSION {
        return Err(io::Error::other(format!(
            "version {} needs a newer Cordon",
            json["v"]
        )));
    }
    Ok(serde_json::from_value(json)?)
}
