//! Why a request has no result, in the terms that decide what is tried next.

use rmcp::model::{ErrorCode, ErrorData};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The server has read the request, and has said no.
    Refused,
    /// The server or the session is gone. The request was not run, and may go to a new one.
    Gone,
    /// The stream ended before the reply. The request may have been run.
    Broken,
    /// The user must sign in.
    Unauthorized,
    Unreachable,
    /// The address takes no such POST.
    NotFound,
    Other,
}

#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Failure {
    kind: Kind,
    why: String,
}

impl Kind {
    pub fn because(self, why: impl ToString) -> Failure {
        Failure {
            kind: self,
            why: why.to_string(),
        }
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error
            .downcast_ref()
            .map_or(Self::Other, |it: &Failure| it.kind)
    }
}

/// The form in which a failure passes through rmcp.
impl From<Failure> for ErrorData {
    fn from(failure: Failure) -> Self {
        Self::internal_error(failure.why, Some(json!(failure.kind)))
    }
}

impl From<ErrorData> for Failure {
    fn from(error: ErrorData) -> Self {
        let kind = error
            .data
            .and_then(|data| serde_json::from_value(data).ok());
        match error.code == ErrorCode::INTERNAL_ERROR {
            true => kind.unwrap_or(Kind::Other).because(error.message),
            false => Kind::Refused.because(error.message),
        }
    }
}
