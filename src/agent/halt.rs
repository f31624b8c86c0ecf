//! What stops a turn, or one call.

use crate::api::failure::Kind;

/// Why a turn ended before the model was done.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Halt {
    #[error("interrupted")]
    Interrupted,
    #[error("stopped at the limit of {0} turns")]
    MaxTurns(u32),
    #[error("stopped at the budget of ${0}")]
    Budget(f64),
    #[error("the model gave no answer that matches the schema, in {0} tries")]
    NoAnswer(u32),
    #[error("stopped by a hook: {0}")]
    Stopped(String),
    #[error("the conversation is too long for the model, even as a summary")]
    TooLong,
    #[error("{0}")]
    Failed(String),
    /// The model's API gave no reply.
    #[error("{1}")]
    Api(Kind, String),
}

impl Halt {
    /// As the `StopFailure` event has it.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Api(kind, _) => *kind,
            Self::TooLong => Kind::InvalidRequest,
            _ => Kind::Unknown,
        }
    }
}

/// A call was refused. The text is for the model.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);
