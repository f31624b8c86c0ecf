//! Brings in what unsupervised sessions have left for this project: their memory, and a conversation
//! that the user asks to resume. Nothing goes back, since Claude Code would act on it unconfined.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use cordon_files::{open_regular, replace_at};
use rustix::fs::AtFlags;

use super::state::folder;
use crate::Context;

/// Claude Code shortens a longer name, and adds a hash.
const LONGEST_NAME: usize = 200;
const DEEPEST: usize = 4;

pub fn bring_in(
    config: &OwnedFd,
    users: &Path,
    context: &Context,
    argv: &[OsString],
) -> io::Result<()> {
    let (ours, theirs) = (folder(config, "projects".as_ref())?, users.join("projects"));
    // The worktrees of one repository share a memory.
    let common = context
        .workspace
        .common_dir
        .as_deref()
        .filter(|dir| dir.ends_with(".git"));
    let root = common
        .and_then(Path::parent)
        .unwrap_or(&context.workspace.root);
    for name in named_for(&theirs, root).filter(|name| theirs.join(name).join("memory").is_dir()) {
        let project = folder(&ours, name.as_ref())?;
        copy(&theirs.join(&name).join("memory"), &project, DEEPEST)?;
    }
    let words = argv
        .iter()
        .filter_map(|word| word.to_str()?.rsplit('=').next());
    for id in words.filter(|word| uuid::Uuid::try_parse(word).is_ok()) {
        for name in named_for(&theirs, &context.cwd) {
            let transcript = theirs.join(&name).join(format!("{id}.jsonl"));
            if transcript.is_file() {
                copy(&transcript, &folder(&ours, name.as_ref())?, 0)?;
            }
        }
    }
    Ok(())
}

fn named_for(projects: &Path, dir: &Path) -> impl Iterator<Item = OsString> + use<> {
    let units: Vec<_> = dir.to_string_lossy().encode_utf16().collect();
    let plain = |unit| {
        u8::try_from(unit)
            .ok()
            .filter(u8::is_ascii_alphanumeric)
            .unwrap_or(b'-')
    };
    let mut name: String = units.into_iter().map(plain).map(char::from).collect();
    if name.len() <= LONGEST_NAME {
        return vec![name.into()].into_iter();
    }
    name.truncate(LONGEST_NAME);
    let all = fs::read_dir(projects).into_iter().flatten().flatten();
    let names = all.map(|entry| entry.file_name());
    Vec::from_iter(names.filter(|other| other.to_string_lossy().starts_with(&name))).into_iter()
}

/// A file is copied if it is newer than the one that is there.
fn copy(from: &Path, into: &OwnedFd, depth: usize) -> io::Result<()> {
    let (name, Ok(source)) = (from.file_name().unwrap_or_default(), fs::metadata(from)) else {
        return Ok(());
    };
    if source.is_dir() && depth > 0 {
        let into = folder(into, name.as_ref())?;
        return fs::read_dir(from)?.try_for_each(|entry| copy(&entry?.path(), &into, depth - 1));
    }
    let present = rustix::fs::statat(into, name, AtFlags::SYMLINK_NOFOLLOW);
    let seconds = std::os::unix::fs::MetadataExt::mtime(&source);
    if source.is_file() && !present.is_ok_and(|it| it.st_mtime >= seconds) {
        replace_at(into, name, |file| {
            io::copy(&mut open_regular(from)?, file)?;
            file.set_modified(source.modified()?)
        })?;
    }
    Ok(())
}
