//! Tickets carry what hooks and a person said of a Bash call from `tools.authorize` to
//! `command.run`, so that nobody is asked twice and no agent is taken at its word.

use std::collections::VecDeque;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use cordon_policy::tools::Opinions;
use cordon_protocol::control::Role;
use sha2::{Digest, Sha256};

use super::lock;

/// With more than this unspent, the oldest is forgotten.
const MOST_TICKETS: usize = 1024;
const LIFETIME: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Tickets(Mutex<VecDeque<Ticket>>);

struct Ticket {
    id: String,
    judged: Judged,
    opinions: Opinions,
    issued: Instant,
}

/// What a ticket is good for.
#[derive(PartialEq, Eq)]
pub struct Judged {
    role: Role,
    unsandboxed: bool,
    /// Of the command and of its directory.
    digests: [[u8; 32]; 2],
}

impl Judged {
    pub fn new(role: Role, command: &str, cwd: &Path, unsandboxed: bool) -> Self {
        let texts = [command.as_bytes(), cwd.as_os_str().as_bytes()];
        Self {
            role,
            unsandboxed,
            digests: texts.map(|text| Sha256::digest(text).into()),
        }
    }
}

impl Tickets {
    pub fn issue(&self, judged: Judged, opinions: Opinions) -> io::Result<String> {
        let id = hex::encode(cordon_sys::random::<16>()?);
        let mut tickets = lock(&self.0);
        tickets.truncate(MOST_TICKETS - 1);
        tickets.push_front(Ticket {
            id: id.clone(),
            judged,
            opinions,
            issued: Instant::now(),
        });
        Ok(id)
    }

    /// Spends the newest ticket that is good for `judged`, and has `id` if one is given.
    pub fn redeem(&self, id: Option<&str>, judged: &Judged) -> Option<Opinions> {
        let mut tickets = lock(&self.0);
        tickets.retain(|ticket| ticket.issued.elapsed() < LIFETIME);
        let fits =
            |ticket: &Ticket| ticket.judged == *judged && id.is_none_or(|id| id == ticket.id);
        let at = tickets.iter().position(fits)?;
        tickets.remove(at).map(|ticket| ticket.opinions)
    }
}
