//! The confined half of an apply. It is an ordinary command, so the broker judges and records each
//! thing that it does. Its orders come over standard input, with the draft's files as descriptors.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, FileTimes, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context as _, ensure};
use cordon_protocol::Channel;
use cordon_workspace::state::{Node, State, Time};
use serde::{Deserialize, Serialize};

/// The most that is taken of git's output.
const LONGEST_OUTPUT: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Does `act` at `path`, if what stands there is still `expected`.
    Change {
        path: OsString,
        expected: State,
        act: Act,
    },
    Chmod(OsString, u32),
    Git {
        args: Vec<OsString>,
        input: Vec<u8>,
        /// A folder of further objects, as `GIT_ALTERNATE_OBJECT_DIRECTORIES` spells it.
        borrowed: Option<OsString>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Act {
    Remove,
    MakeDir(u32),
    Put(Source, Route),
}

#[derive(Serialize, Deserialize)]
pub enum Source {
    /// Its content is `bytes`, or else that of the descriptor that comes with the order.
    File {
        bytes: Option<Vec<u8>>,
        mode: u32,
        modified: Option<Time>,
    },
    Symlink(OsString),
    HardLink(OsString),
    Fifo(u32),
}

/// The name under which a file is made.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    /// One beside it, so that a kill leaves the old file or the new.
    Beside,
    /// `NAME.lock`, as git does it.
    Lock,
    /// Its own.
    Direct,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fault {
    pub is_refusal: bool,
    pub text: String,
}

pub type Reply = Result<Vec<u8>, Fault>;

pub fn serve(draft: &str) -> anyhow::Result<()> {
    let is_confined = std::env::var_os("CORDON_SESSION").is_some();
    ensure!(is_confined, "this command is for Cordon's own use");
    let channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    // It is the same each time, so an apply clears away what one that was killed has left.
    let temporary = format!(".cordon-apply-{draft}");
    while let Some((order, mut files)) = channel.receive().context("cannot read an order")? {
        let done = match order {
            Order::Change {
                path,
                expected,
                act,
            } => change(path.as_ref(), &expected, act, (&temporary, files.pop())).map(|()| vec![]),
            Order::Chmod(path, mode) => {
                fs::set_permissions(path, Permissions::from_mode(mode)).map(|()| vec![])
            }
            Order::Git {
                args,
                input,
                borrowed,
            } => git(&args, &input, borrowed),
        };
        let reply: Reply = done.map_err(|error| Fault {
            is_refusal: error.kind() == io::ErrorKind::PermissionDenied,
            text: error.to_string(),
        });
        channel.send(&reply, &[]).context("cannot answer")?;
    }
    Ok(())
}

fn change(
    path: &Path,
    expected: &State,
    act: Act,
    (temporary, content): (&str, Option<OwnedFd>),
) -> io::Result<()> {
    let is_there = require(path, expected)?;
    let (source, route) = match act {
        Act::Remove if expected.as_ref().is_some_and(Node::is_dir) => return fs::remove_dir(path),
        Act::Remove => return fs::remove_file(path),
        Act::MakeDir(mode) => {
            fs::DirBuilder::new().mode(mode).create(path)?;
            return set_mode(path, mode);
        }
        Act::Put(source, route) => (source, route),
    };
    let is_file = matches!(source, Source::File { .. });
    let name: PathBuf = match route {
        _ if !is_file && !is_there => return make(path, source, content),
        Route::Direct if is_file => {
            let mut options = OpenOptions::new();
            options.write(true).create_new(!is_there).truncate(true);
            let file = options.custom_flags(libc::O_NOFOLLOW).open(path)?;
            return fill(file, source, content);
        }
        Route::Lock => [path.as_os_str(), OsStr::new(".lock")]
            .join(OsStr::new(""))
            .into(),
        Route::Beside | Route::Direct => path.with_file_name(temporary),
    };
    if name.symlink_metadata().is_ok() {
        if route == Route::Lock {
            return Err(io::Error::other("git's lock on it is taken"));
        }
        fs::remove_file(&name)?;
    }
    let placed = make(&name, source, content)
        .and_then(|()| require(path, expected))
        .and_then(|_| fs::rename(&name, path));
    placed.inspect_err(|error| {
        if error.kind() != io::ErrorKind::AlreadyExists {
            let _ = fs::remove_file(&name);
        }
    })
}

/// Fails unless `path` is as it was when the plan was made. Says whether anything is there.
fn require(path: &Path, expected: &State) -> io::Result<bool> {
    let found = match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        found => Some(found?),
    };
    let is_unchanged = match (&found, expected) {
        (Some(found), Some(node)) if node.is_dir() => found.is_dir(),
        (Some(found), Some(node)) => {
            let modified = (found.mtime(), found.mtime_nsec() as u32);
            // Not by its inode: once one hook is held, the others are copies.
            (found.size(), modified) == (node.size, node.modified)
        }
        (found, expected) => found.is_none() && expected.is_none(),
    };
    match is_unchanged {
        true => Ok(found.is_some()),
        false => Err(io::Error::other("it has changed since the plan was made")),
    }
}

fn make(path: &Path, source: Source, content: Option<OwnedFd>) -> io::Result<()> {
    match source {
        Source::File { mode, .. } => {
            let mut options = OpenOptions::new();
            let file = options.write(true).create_new(true).mode(mode).open(path)?;
            fill(file, source, content)
        }
        Source::Symlink(target) => symlink(target, path),
        Source::HardLink(twin) => fs::hard_link(twin, path),
        #[cfg(target_os = "linux")]
        Source::Fifo(mode) => {
            rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::RUSR)?;
            set_mode(path, mode)
        }
        #[cfg(not(target_os = "linux"))]
        Source::Fifo(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}

fn fill(mut file: File, source: Source, content: Option<OwnedFd>) -> io::Result<()> {
    let Source::File {
        bytes,
        mode,
        modified,
    } = source
    else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    match (bytes, content.map(File::from)) {
        (Some(bytes), _) => file.write_all(&bytes)?,
        (None, Some(from)) if cordon_sys::portable::reflink(&from, &file) => {}
        (None, Some(mut from)) => drop(io::copy(&mut from, &mut file)?),
        (None, None) => return Err(io::ErrorKind::InvalidInput.into()),
    }
    if file.metadata()?.mode() & 0o7777 != mode {
        file.set_permissions(Permissions::from_mode(mode))?;
    }
    let age = modified.and_then(|(seconds, nanoseconds)| {
        UNIX_EPOCH.checked_add(Duration::new(seconds.try_into().ok()?, nanoseconds))
    });
    age.map_or(Ok(()), |time| {
        file.set_times(FileTimes::new().set_modified(time))
    })
}

/// The umask has had its say.
fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    match path.symlink_metadata()?.mode() & 0o7777 == mode {
        true => Ok(()),
        false => fs::set_permissions(path, Permissions::from_mode(mode)),
    }
}

/// Runs no hook, fetches nothing, and takes no file's word for what a commit's parents are.
fn git(args: &[OsString], input: &[u8], borrowed: Option<OsString>) -> io::Result<Vec<u8>> {
    let mut command = Command::new("git");
    for setting in [
        "hooksPath=/dev/null",
        "fsmonitor=false",
        "commitGraph=false",
    ] {
        command.arg("-c").arg(format!("core.{setting}"));
    }
    for variable in ["DIR", "WORK_TREE", "INDEX_FILE", "OBJECT_DIRECTORY"] {
        command.env_remove(format!("GIT_{variable}"));
    }
    command.args(args).env("GIT_NO_LAZY_FETCH", "1");
    command.env("GIT_NO_REPLACE_OBJECTS", "1");
    command.envs(borrowed.map(|dir| ("GIT_ALTERNATE_OBJECT_DIRECTORIES", dir)));
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let spawned = command.stderr(Stdio::piped()).spawn();
    let mut child =
        spawned.map_err(|error| io::Error::other(format!("cannot run git: {error}")))?;
    let read = |pipe: Option<OwnedFd>| {
        let mut bytes = Vec::new();
        let read = pipe.map(|it| File::from(it).take(LONGEST_OUTPUT).read_to_end(&mut bytes));
        read.transpose().map(|_| bytes)
    };
    let (stdin, stderr) = (child.stdin.take(), child.stderr.take());
    let (output, errors) = std::thread::scope(|scope| {
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
        let errors = scope.spawn(|| read(stderr.map(Into::into)));
        (read(child.stdout.take().map(Into::into)), errors.join())
    });
    if child.wait()?.success() {
        return output.and_then(|bytes| match bytes.len() as u64 {
            LONGEST_OUTPUT => Err(io::Error::other("git's answer is too long")),
            _ => Ok(bytes),
        });
    }
    let errors = errors.ok().and_then(Result::ok).unwrap_or_default();
    let errors = String::from_utf8_lossy(&errors);
    Err(io::Error::other(
        errors.lines().next().unwrap_or("git failed"),
    ))
}
