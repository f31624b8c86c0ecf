//! Whoever answers for a person. A session treats them all alike: it sends each an `QuestionUpdate`, and
//! takes their answers through `Approvals::answer`.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cordon_protocol::approval::{Answer, Call, QuestionUpdate, Receipt, VERSION};
use rustix::net::{Shutdown, shutdown};

use super::socket::{self, Connection};

pub trait Respondent: Send + Sync {
    /// Never waits.
    fn tell(&self, update: &QuestionUpdate);
    fn is_gone(&self) -> bool;
}

/// A `cordon approve`, for the length of one question.
pub struct ApproveCommand {
    connection: Mutex<Connection>,
    reader: JoinHandle<()>,
}

impl ApproveCommand {
    /// `take` gets its answer and its name.
    pub fn new(
        connection: Connection,
        take: impl FnOnce(Answer, &str) -> Option<Receipt> + Send + 'static,
    ) -> io::Result<Self> {
        let mut reading = connection.try_clone()?;
        let reader = thread::Builder::new().spawn(move || {
            let answer = reading.receive(Duration::MAX).ok();
            if let Some(receipt) = answer.and_then(|answer| take(answer, &reading.approver())) {
                let _ = reading.send(&receipt);
            }
            let _ = shutdown(&reading, Shutdown::Both);
        })?;
        let connection = Mutex::new(connection);
        Ok(Self { connection, reader })
    }
}

impl Respondent for ApproveCommand {
    fn tell(&self, update: &QuestionUpdate) {
        let mut connection = self
            .connection
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let QuestionUpdate::Asked(question) = update {
            let mut call = Call {
                v: VERSION,
                question: (**question).clone(),
                terminal: socket::terminal(),
            };
            // The connection takes only what fits in its buffer.
            call.question.call.take_if(|told| {
                serde_json::to_vec(told).is_ok_and(|bytes| bytes.len() > socket::MAX_MESSAGE / 2)
            });
            if connection.send(&call).is_ok() {
                return;
            }
        }
        // The reader then hangs up, after any receipt that it owes.
        let _ = shutdown(&*connection, Shutdown::Read);
    }

    fn is_gone(&self) -> bool {
        self.reader.is_finished()
    }
}
