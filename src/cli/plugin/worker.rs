//! The confined half of a fetch. It runs git, npm or curl in the sandbox's own `/tmp`, and sends
//! what they brought as plain files, so that no link and no repository reaches the host.

use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, ensure};
use cordon_plugins::source::Source;
use cordon_plugins::{marketplace, within};
use cordon_protocol::Channel;
use cordon_text::printable;
use serde::{Deserialize, Serialize};

const LARGEST_FILE: u64 = 128 << 20;
const DEEPEST: usize = 40;

#[derive(Serialize, Deserialize)]
pub struct Sent {
    pub path: String,
    pub is_program: bool,
    pub bytes: Vec<u8>,
}

pub fn serve(source: &Source) -> anyhow::Result<()> {
    ensure!(
        std::env::var_os("CORDON_SESSION").is_some(),
        "this command is for Cordon's own use"
    );
    let channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    let scratch =
        std::env::temp_dir().join(format!("cordon-fetch-{}", cordon_protocol::agent::new_id()));
    fs::create_dir(&scratch)?;
    let (top, folder) = bring(source, &scratch)?;
    let sender = Sender {
        channel,
        top: top.canonicalize()?,
    };
    sender.send(&folder, "", &mut Vec::new())
}

/// Gives the folder within which links may lead, and the one that is wanted.
fn bring(source: &Source, scratch: &Path) -> anyhow::Result<(PathBuf, PathBuf)> {
    let run = |words: &[&str]| {
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .current_dir(scratch)
            .env("GIT_TERMINAL_PROMPT", "0");
        let status = command.stdin(Stdio::null()).stdout(Stdio::null()).status();
        ensure!(
            status
                .with_context(|| format!("cannot run {}", words[0]))?
                .success(),
            "{} has failed",
            words[0]
        );
        Ok(())
    };
    let folder = match source {
        Source::Git {
            url,
            r#ref,
            sha,
            path,
        } => {
            let wanted = sha.as_deref().or(r#ref.as_deref()).unwrap_or("HEAD");
            run(&["git", "init", "--quiet", "--template="])?;
            // Not every server gives a single commit.
            let head = match run(&["git", "fetch", "--quiet", "--depth=1", "--", url, wanted]) {
                Ok(()) if sha.is_some() => wanted,
                Ok(()) => "FETCH_HEAD",
                Err(_) if sha.is_some() => run(&[
                    "git",
                    "fetch",
                    "--quiet",
                    "--tags",
                    "--",
                    url,
                    "+refs/heads/*:refs/remotes/all/*",
                ])
                .map(|()| wanted)?,
                Err(error) => return Err(error),
            };
            run(&["git", "checkout", "--quiet", "--detach", head])?;
            within(scratch, path.as_deref().unwrap_or("."))?
        }
        Source::Npm { package, version } => {
            let wanted = format!("{package}@{}", version.as_deref().unwrap_or("latest"));
            run(&["npm", "pack", "--silent", "--ignore-scripts", "--", &wanted])?;
            run(&[
                "sh",
                "-c",
                "mkdir package && tar -xzf ./*.tgz --strip-components=1 -C package",
            ])?;
            scratch.join("package")
        }
        Source::Url { url } => {
            run(&[
                "curl",
                "-fsSL",
                "--proto",
                "=http,https",
                "--create-dirs",
                "-o",
                marketplace::FILE,
                "--url",
                url,
            ])?;
            scratch.to_owned()
        }
        Source::Directory { path } | Source::File { path } => {
            let marketplace = path
                .ancestors()
                .find(|dir| dir.join(marketplace::FILE).is_file());
            return Ok((marketplace.unwrap_or(path).to_owned(), path.clone()));
        }
    };
    Ok((scratch.to_owned(), folder))
}

struct Sender {
    channel: Channel,
    top: PathBuf,
}

impl Sender {
    /// `open` holds the real paths of the folders that `path` is in.
    fn send(&self, path: &Path, name: &str, open: &mut Vec<PathBuf>) -> anyhow::Result<()> {
        let real = path.canonicalize().ok();
        let Some(real) = real
            .filter(|it| it.starts_with(&self.top) && !open.contains(it) && open.len() < DEEPEST)
        else {
            ensure!(!name.is_empty(), "it has no such folder");
            say!(
                "{} is left out: it is a link that leads outside, or nowhere",
                printable(name)
            );
            return Ok(());
        };
        if !real.is_dir() {
            let bytes = cordon_files::read_regular(&real, LARGEST_FILE)
                .with_context(|| format!("cannot read {}", printable(name)))?;
            let is_program = real.metadata()?.permissions().mode() & 0o100 != 0;
            return Ok(self.channel.send(
                &Sent {
                    path: name.to_owned(),
                    is_program,
                    bytes,
                },
                &[],
            )?);
        }
        let mut names: Vec<_> = fs::read_dir(&real)?
            .map(|it| Ok(it?.file_name()))
            .collect::<io::Result<_>>()?;
        names.sort();
        open.push(real.clone());
        for own in names.iter().filter(|own| *own != ".git") {
            self.send(
                &real.join(own),
                &Path::new(name).join(own).to_string_lossy(),
                open,
            )?;
        }
        open.pop();
        Ok(())
    }
}
