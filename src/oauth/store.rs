//! Keys and tokens: a file each, in the state folder, which no sandbox can read or write.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, ensure};
use cordon_text::printable;
use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const VERSION: u32 = 1;

#[derive(Debug, Clone)]
pub struct Store(PathBuf);

impl Store {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("secrets"))
    }

    /// `name` is any text. It should hold whatever the secret is bound to, such as a server's URL.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> anyhow::Result<Option<T>> {
        let path = self.file(name);
        let shown = printable(&path);
        let bytes = match cordon_files::read_regular(&path, 4 * crate::LARGEST as u64) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {shown}"))?,
        };
        // The parser's own message could quote the secret.
        let damaged = |_| anyhow!("{shown} is damaged: sign in again");
        let json: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        ensure!(
            json["v"].as_u64().is_none_or(|v| v == u64::from(VERSION)),
            "{shown} has version {}, which needs a newer Cordon",
            json["v"]
        );
        T::deserialize(&json["secret"]).map(Some).map_err(damaged)
    }

    pub fn put(&self, name: &str, secret: &impl Serialize) -> anyhow::Result<()> {
        let json = json!({"v": VERSION, "name": name, "secret": secret});
        let written = self.make().and_then(|()| {
            cordon_files::replace_at(rustix::fs::CWD, self.file(name), |file| {
                file.write_all(format!("{json}\n").as_bytes())?;
                // A server takes each refresh token once, so the new one must not be lost.
                file.sync_all()
            })
        });
        written.with_context(|| format!("cannot write in {}", printable(&self.0)))?;
        Ok(())
    }

    /// Whether it was there.
    pub fn remove(&self, name: &str) -> anyhow::Result<bool> {
        let path = self.file(name);
        match fs::remove_file(&path) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error).context(format!("cannot remove {}", printable(&path))),
        }
    }

    /// Keeps other processes from renewing `name` until the file is dropped. Read the secret
    /// again once this returns: one of them may have done it.
    pub fn lock(&self, name: &str) -> anyhow::Result<File> {
        let lock = || {
            self.make()?;
            let file = File::create(self.file(name).with_extension("lock"))?;
            file.lock().map(|()| file)
        };
        lock().with_context(|| format!("cannot lock a file in {}", printable(&self.0)))
    }

    fn make(&self) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700).create(&self.0)
    }

    fn file(&self, name: &str) -> PathBuf {
        let hash = hex::encode(digest(&SHA256, name.as_bytes()));
        self.0.join(format!("{}.json", &hash[..32]))
    }
}
