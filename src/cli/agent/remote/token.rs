//! Where a server's token is kept.
//!
//! A token that Cordon makes is in its state, which no rule opens, and a file that the user names
//! elsewhere is a symbolic link to it. A file that exists is never changed, and must be hidden.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, ensure};
use cordon_files::{read_regular, resolve};
use cordon_protocol::remote::{Digest, Token};
use cordon_text::printable;

const LONGEST_FILE: u64 = 4096;

pub struct Kept {
    pub token: Token,
    /// As the user knows it.
    pub file: PathBuf,
    pub view_file: PathBuf,
}

pub fn usual_token_file(state_dir: &Path) -> PathBuf {
    state_dir.join("server/token")
}

impl Kept {
    /// `is_hidden` tells whether a path is closed to the commands of all the user's sessions.
    pub fn open(
        state_dir: &Path,
        named: Option<&Path>,
        is_hidden: impl Fn(&Path) -> bool,
    ) -> anyhow::Result<Self> {
        let file = named.map_or(Ok(usual_token_file(state_dir)), std::path::absolute)?;
        let (folder, name) = file
            .parent()
            .zip(file.file_name())
            .context("--token-file names no file")?;
        let file = resolve(folder).join(name);
        let kept = keep(state_dir, &file, is_hidden);
        let (own, token) = kept.with_context(|| format!("the token file {}", printable(&file)))?;
        let view_file = own.with_added_extension("view");
        write(&view_file, &token.for_viewing())?;
        Ok(Self {
            token,
            file,
            view_file,
        })
    }
}

/// Gives the token, and its name in Cordon's state.
fn keep(
    state_dir: &Path,
    file: &Path,
    is_hidden: impl Fn(&Path) -> bool,
) -> anyhow::Result<(PathBuf, Token)> {
    let is_in_state = file.starts_with(state_dir);
    let own = match is_in_state {
        true => file.to_owned(),
        false => {
            let name = Digest::of(file.as_os_str().as_encoded_bytes()).hex();
            state_dir.join("server/tokens").join(&name[..16])
        }
    };
    match fs::symlink_metadata(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            write(&own, &Token::random())?;
            if !is_in_state {
                symlink(&own, file).context("cannot make it")?;
            }
        }
        Err(error) => return Err(error.into()),
        Ok(_) if fs::read_link(file).is_ok_and(|to| to == own) => {
            if !own.exists() {
                write(&own, &Token::random())?;
            }
        }
        // A command could point a link that it can see at something else.
        Ok(_) => ensure!(
            is_hidden(file) && is_hidden(&resolve(file)),
            "confined commands can read it, or what it leads to: add it to \
             sandbox.filesystem.denyRead in your own or the managed settings, \
             or name a file that does not exist yet"
        ),
    }
    let real = resolve(file);
    let token = read(&real)?;
    ensure!(
        fs::metadata(&real)?.nlink() == 1,
        "it has another name, under which commands could read it: name a file of its own"
    );
    Ok((own, token))
}

fn read(path: &Path) -> anyhow::Result<Token> {
    let token = Token::parse(&read_regular(path, LONGEST_FILE)?);
    let token = token.map_err(|why| anyhow!("{why}. Remove the file to have one made"))?;
    ensure!(!token.only_views(), "it holds a token that only watches");
    Ok(token)
}

fn write(path: &Path, token: &Token) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    cordon_files::replace(path, format!("{}\n", token.expose()).as_bytes())
}
