//! A project's skills and commands whose headers allow tools or add hooks.
//!
//! Approval is of the whole file, since its inline commands run with what its header allows.

use std::fs;
use std::path::{Path, PathBuf};

use cordon_files::read_regular;
use sha2::{Digest, Sha256};

use crate::places::Places;

const LARGEST: u64 = 256 << 10;
/// How many folders may lie between `commands` and a file.
const DEEPEST: usize = 5;

pub struct Skill {
    /// From the workspace's root, so that approval holds in every worktree.
    pub path: PathBuf,
    pub header: String,
    pub(super) fingerprint: String,
}

impl Skill {
    /// Nothing if the file asks for nothing, or cannot be read.
    pub fn read(path: &Path, places: &Places) -> Option<Self> {
        let root = &places.workspace.root;
        path.canonicalize().ok()?.strip_prefix(root).ok()?;
        let bytes = read_regular(path, LARGEST).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches('\u{feff}').trim_start();
        let lines = text.strip_prefix("---")?.lines().skip(1);
        let header: Vec<_> = lines.take_while(|line| line.trim_end() != "---").collect();
        let asks = |line: &&str| {
            let key = line.split(':').next().unwrap_or(line);
            let key = key.replace(|c: char| !c.is_alphabetic(), "");
            ["allowedtools", "hooks"].contains(&key.to_lowercase().as_str())
        };
        header.iter().any(asks).then_some(Self {
            path: path.strip_prefix(root).ok()?.to_owned(),
            header: header.join("\n"),
            fingerprint: hex::encode(Sha256::digest(&bytes)),
        })
    }

    /// Those that a session would find here.
    pub fn all(places: &Places) -> Vec<Self> {
        let mut paths = Vec::new();
        for dir in places.project_claude_dirs() {
            paths.extend(entries(&dir.join("skills")).map(|dir| dir.join("SKILL.md")));
            add_commands(&dir.join("commands"), 0, &mut paths);
        }
        paths.sort();
        let skills = paths.iter().filter_map(|path| Self::read(path, places));
        skills.collect()
    }

    pub(super) fn name(&self) -> String {
        self.path.to_string_lossy().into_owned()
    }
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

fn add_commands(dir: &Path, depth: usize, paths: &mut Vec<PathBuf>) {
    for path in entries(dir) {
        if !path.is_dir() {
            paths.push(path);
        } else if depth < DEEPEST && (depth == 0 || !path.is_symlink()) {
            add_commands(&path, depth + 1, paths);
        }
    }
}
