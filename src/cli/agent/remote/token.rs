//! Where a server's token is kept.
//!
//! Only Cordon's state is hidden from every sandbox, those that are running already included, and
//! whatever their rules allow. So the token is always there, and a file that the user names
//! elsewhere is a symbolic link to it.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail, ensure};
use cordon_files::{TEMPORARY_PREFIX, read_regular, resolve};
use cordon_protocol::agent::new_id;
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
    pub fn open(state_dir: &Path, named: Option<&Path>) -> anyhow::Result<Self> {
        let file = named.map_or(Ok(usual_token_file(state_dir)), std::path::absolute)?;
        let (folder, name) = file
            .parent()
            .zip(file.file_name())
            .context("--token-file names no file")?;
        let file = resolve(folder).join(name);
        let kept = keep(state_dir, &file);
        let (real, token) = kept.with_context(|| format!("the token file {}", printable(&file)))?;
        let view_file = real.with_added_extension("view");
        write(&view_file, &token.for_viewing())?;
        Ok(Self {
            token,
            file,
            view_file,
        })
    }
}

/// Gives the token, and its real place.
fn keep(state_dir: &Path, file: &Path) -> anyhow::Result<(PathBuf, Token)> {
    let is_hidden = file.starts_with(state_dir);
    let real = match is_hidden {
        true => file.to_owned(),
        false => {
            let name = Digest::of(file.as_os_str().as_encoded_bytes()).hex();
            state_dir.join("server/tokens").join(&name[..16])
        }
    };
    let found = match fs::symlink_metadata(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let token = Token::random();
            write(&real, &token)?;
            if !is_hidden {
                symlink(&real, file).context("cannot make it")?;
            }
            return Ok((real, token));
        }
        found => found?,
    };
    if found.is_symlink() {
        ensure!(
            !is_hidden && fs::read_link(file)? == real,
            "it is a link that this server did not make, and commands may be able to read what it \
             leads to: name a file of its own"
        );
        if !real.exists() {
            write(&real, &Token::random())?;
        }
        return Ok((real.clone(), read(&real)?));
    }
    let token = read(file)?;
    ensure!(
        found.nlink() == 1,
        "it has another name, under which commands could read it: name a file of its own"
    );
    if !is_hidden {
        adopt(file, &real, &token)?;
    }
    Ok((real, token))
}

fn adopt(file: &Path, real: &Path, token: &Token) -> anyhow::Result<()> {
    if read(real).is_ok_and(|earlier| earlier != *token) {
        bail!(
            "it has taken the place of this server's link, and a command may have put it there. \
             Remove it to get a new token, or remove {} if it is yours",
            printable(real)
        );
    }
    write(real, token)?;
    let link = file.with_file_name(TEMPORARY_PREFIX.to_owned() + &new_id());
    let linked = symlink(real, &link).and_then(|()| fs::rename(&link, file));
    if let Err(error) = linked {
        let _ = (fs::remove_file(&link), fs::remove_file(real));
        bail!(
            "commands could read it, and it cannot be replaced by a link ({error}): \
             leave out --token-file, or name a file in a folder that you can write"
        );
    }
    say!(
        "{} is now a link to {}, where no confined command can read the token",
        printable(file),
        printable(real)
    );
    Ok(())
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
