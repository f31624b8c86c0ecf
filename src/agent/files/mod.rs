//! The file tools' work, done by `cordon-agent` as a command in a sandbox of its own.
//!
//! So a file tool has exactly a command's rights, sees the same `/tmp`, follows a reloaded policy,
//! and is journalled and scrubbed after. What a hostile file does to a parser stays in there too.

mod glob;
mod grep;
mod names;
mod walk;
mod window;

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

pub use grep::{Grep, Show};
pub use walk::Scope;
pub use window::window;

use cordon_protocol::Channel;

/// The largest file that is held whole, in bytes.
pub const LARGEST: u64 = 20 << 20;

pub type Digest = [u8; 32];

#[derive(Serialize, Deserialize)]
pub enum Operation {
    Load(PathBuf),
    /// For a file that is too large to load.
    Window {
        path: PathBuf,
        offset: u64,
        limit: u64,
    },
    /// `old` is what the file must still hold. With `None` it must not exist.
    Store {
        path: PathBuf,
        bytes: Vec<u8>,
        old: Option<Digest>,
    },
    Glob(Scope, String),
    Grep(Scope, Grep),
    Names(Scope),
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    /// `path` is the real one.
    Loaded {
        path: PathBuf,
        bytes: Vec<u8>,
    },
    Absent,
    TooLarge,
    /// With the real path.
    Stored(PathBuf),
    Text(String),
    Found(Found),
}

/// What a search gives.
#[derive(Serialize, Deserialize)]
pub struct Found {
    pub lines: Vec<String>,
    /// There are more.
    pub is_cut: bool,
    /// For the model, after the lines.
    pub remarks: Vec<String>,
}

impl Found {
    pub fn text(&self) -> String {
        [&self.lines[..], &self.remarks].concat().join("\n")
    }
}

pub const CHANGED: &str = "the file has changed since you read it: read it again first";

pub fn digest(bytes: &[u8]) -> Digest {
    Sha256::digest(bytes).into()
}

/// Does the one operation that comes on `channel`.
pub fn serve(channel: &Channel) -> io::Result<()> {
    let (operation, _) = channel.receive()?.ok_or(ErrorKind::UnexpectedEof)?;
    channel.send(&work(operation).map_err(|error| format!("{error:#}")), &[])
}

fn work(operation: Operation) -> anyhow::Result<Outcome> {
    let failed = |verb, path: &Path| format!("cannot {verb} {}", path.display());
    match operation {
        Operation::Load(path) => load(&path).with_context(|| failed("read", &path)),
        Operation::Window {
            path,
            offset,
            limit,
        } => {
            let file = open(&path, false).with_context(|| failed("read", &path))?;
            Ok(Outcome::Text(window(BufReader::new(file), offset, limit)?))
        }
        Operation::Store { path, bytes, old } => {
            store(&path, &bytes, old).with_context(|| failed("write", &path))
        }
        Operation::Names(scope) => names::run(scope).map(Outcome::Found),
        Operation::Glob(scope, pattern) => glob::run(scope, &pattern).map(Outcome::Found),
        Operation::Grep(scope, grep) => grep.run(scope).map(Outcome::Found),
    }
}

/// A FIFO or a device neither blocks nor is read.
fn open(path: &Path, to_write: bool) -> io::Result<File> {
    let file = File::options()
        .read(true)
        .write(to_write)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(io::Error::other("it is a directory: list it with Glob")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

fn contents(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(LARGEST + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn load(path: &Path) -> anyhow::Result<Outcome> {
    let file = match open(path, false) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Outcome::Absent),
        file => file?,
    };
    if file.metadata()?.len() > LARGEST {
        return Ok(Outcome::TooLarge);
    }
    Ok(Outcome::Loaded {
        path: path.canonicalize()?,
        bytes: contents(&file)?,
    })
}

/// Writes in place, which keeps the mode, the owner and every link.
fn store(path: &Path, bytes: &[u8], old: Option<Digest>) -> anyhow::Result<Outcome> {
    let (file, before) = match old {
        Some(old) => {
            let file = open(path, true)?;
            let before = contents(&file)?;
            ensure!(digest(&before) == old, CHANGED);
            (file, before)
        }
        None => {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            (File::create_new(path)?, Vec::new())
        }
    };
    let put = |bytes: &[u8]| {
        file.write_all_at(bytes, 0)
            .and_then(|()| file.set_len(bytes.len() as u64))
    };
    if let Err(error) = put(bytes) {
        // The old content needs no new space.
        put(&before).context("the file is damaged, and `cordon undo` restores it")?;
        bail!(error);
    }
    Ok(Outcome::Stored(path.canonicalize()?))
}
