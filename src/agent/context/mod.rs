//! What the model is told before the first prompt.

pub mod front_matter;
pub mod git;
pub mod instructions;
pub mod subagents;

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use cordon_protocol::agent::Setup;

/// The largest file of instructions, in bytes.
const LARGEST: u64 = 256 << 10;

pub const BUILT_IN: &str = include_str!("system.md");

/// The facts of this session, and the instructions that hold in it. Nothing here changes with time:
/// another system prompt would lose the cache, and the thoughts that were signed for this one.
pub fn surroundings(setup: &Setup, instructions: &[instructions::File]) -> String {
    let mut text = format!(
        "This session\n- Start directory: {}\n- Workspace: {}\n- System: {}\n",
        setup.cwd.display(),
        setup.root.display(),
        std::env::consts::OS,
    );
    text.extend(instructions.iter().map(|file| format!("\n{file}\n")));
    text
}

/// `path` made absolute, as the permission rules read it.
pub fn locate(setup: &Setup, dir: &Path, path: &str) -> PathBuf {
    let whole = match Path::new(path).strip_prefix("~") {
        Ok(rest) => setup.home.join(rest),
        Err(_) => dir.join(path),
    };
    whole.components().collect()
}

/// A regular file's text. A FIFO in its place does not block.
pub fn read_small(path: &Path) -> io::Result<String> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    if file.take(LARGEST + 1).read_to_end(&mut bytes)? as u64 > LARGEST {
        return Err(io::Error::other(format!(
            "it is larger than {} KiB",
            LARGEST >> 10
        )));
    }
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
    match is_garbled || text.contains('\0') {
        true => Err(io::Error::other("it is not UTF-8 text: save it as UTF-8")),
        false => Ok(text.replace("\r\n", "\n")),
    }
}
