//! What a conversation keeps beside its transcript: the plan, and the team's tasks.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::{BuiltIn, lock};

/// In bytes.
const LARGEST: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Paper {
    Plan,
    Tasks,
}

impl BuiltIn {
    /// The copy of the plan that the agent's tools can read.
    pub fn plan_file(&self) -> PathBuf {
        self.shared.join("plan.md")
    }

    /// From now on the papers are those beside this transcript.
    pub(super) fn take_up_papers(&self, transcript: &Path) {
        *lock(&self.transcript) = transcript.to_owned();
        if fs::copy(self.place(Paper::Plan), self.plan_file()).is_err() {
            let _ = fs::remove_file(self.plan_file());
        }
    }

    fn place(&self, paper: Paper) -> PathBuf {
        lock(&self.transcript).with_extension(match paper {
            Paper::Plan => "plan.md",
            Paper::Tasks => "tasks.json",
        })
    }

    pub fn read_paper(&self, paper: Paper) -> io::Result<Option<String>> {
        match fs::read_to_string(self.place(paper)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }

    pub fn write_paper(&self, paper: Paper, text: &str) -> io::Result<()> {
        if text.len() > LARGEST {
            return Err(io::Error::other(format!(
                "it is larger than {} MiB",
                LARGEST >> 20
            )));
        }
        cordon_files::replace(&self.place(paper), text.as_bytes())?;
        match paper {
            Paper::Plan => fs::write(self.plan_file(), text),
            Paper::Tasks => Ok(()),
        }
    }
}
