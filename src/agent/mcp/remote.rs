//! What the three remote transports share: a request by way of the supervisor, and its failures.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;

use cordon_protocol::agent::Request;
use cordon_protocol::mcp::{Action, Exchange};

use super::failure::{Failure, Kind};
use crate::cancel::Cancel;
use crate::http::{self, Response};
use crate::supervisor::Supervisor;

/// How much of an error's body is shown, in bytes.
const QUOTED: u64 = 600;

pub type Headers = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Remote {
    pub server: String,
    pub supervisor: Supervisor,
}

impl Remote {
    /// Only `cancel` limits how long this and the response last.
    pub fn send(
        &self,
        action: Action,
        headers: Headers,
        files: &[BorrowedFd<'_>],
        cancel: &Cancel,
    ) -> Result<Response, Failure> {
        let request = Request::Mcp(Exchange {
            server: self.server.clone(),
            action,
            headers,
        });
        let response = http::open(&self.supervisor, &request, files, cancel);
        let mut response = response.map_err(|error| Kind::Unreachable.because(error))?;
        match response.status {
            401 => Err(Kind::Unauthorized.because(match quote(&mut response) {
                said if said.is_empty() => "the server answered 401".to_owned(),
                said => said,
            })),
            _ => Ok(response),
        }
    }
}

/// The failure that an unwanted status stands for.
pub fn refusal(kind: Kind, response: &mut Response) -> Failure {
    let said = quote(response);
    kind.because(format!("the server answered {}: {said}", response.status))
}

fn quote(response: &mut Response) -> String {
    let body = response.bytes(QUOTED).unwrap_or_default();
    String::from_utf8_lossy(&body).trim().to_owned()
}
