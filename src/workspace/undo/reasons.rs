//! Why an undo leaves a path alone, and what it warns of.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::journal::{FILE_BUDGET, Loss, SESSION_BUDGET};

/// Why a path is left as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    ChangedSince,
    /// A directory that would have to go holds something that stays.
    NotEmpty,
    NoFolder,
    Unsaved(Loss),
    /// The old content stayed in the workspace, and has changed there.
    ContentGone,
    /// It holds the content of a file that cannot go back to its old place.
    OnlyCopy,
    /// A socket or a device.
    Special,
    /// Something else in the same git directory stays, and half an undo would corrupt it.
    Repository,
    /// It is in the working tree of a new repository or worktree whose git directory stays.
    WorkingTree,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ChangedSince => f.write_str("it has changed since"),
            Self::NotEmpty => f.write_str("it holds files that stay"),
            Self::NoFolder => f.write_str("its folder is gone"),
            Self::Unsaved(Loss::FileTooLarge) => write!(
                f,
                "its old content was past the budget of {} MiB a file",
                FILE_BUDGET >> 20
            ),
            Self::Unsaved(Loss::BudgetSpent) => write!(
                f,
                "its old content was past the budget of {} GiB a session",
                SESSION_BUDGET >> 30
            ),
            Self::Unsaved(Loss::CopyFailed) => f.write_str("its old content could not be kept"),
            Self::Unsaved(Loss::Ignored) => {
                f.write_str("git ignores it, so its old content was not kept")
            }
            Self::ContentGone => f.write_str("it was moved, and has changed since"),
            Self::OnlyCopy => f.write_str("it cannot go back to where it was moved from"),
            Self::Special => f.write_str("a socket or a device cannot be made again"),
            Self::Repository => f.write_str("the repository has changed since"),
            Self::WorkingTree => f.write_str("it is the working tree of a repository that stays"),
        }
    }
}

/// What the user should know before a step is taken.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Warning {
    /// This session changed the path too.
    Session(String),
    /// Somebody else did, while the session ran.
    Foreign,
    Touched,
    /// Somebody else has written the old file.
    Written,
    /// There is no room to save what is there now.
    Discarded,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Session(name) => {
                return write!(f, "session {name} also changed it, and that change may go too");
            }
            Self::Foreign => "you or another program also changed it during the session, and that change does not come back",
            Self::Touched => "it may have changed since",
            Self::Written => "another program wrote to the old file, so it does not come back as it was",
            Self::Discarded => "the disk is full, so what is there now cannot be brought back",
        })
    }
}
