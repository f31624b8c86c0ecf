//! A session's connection to the collector. Each record waits for its answer, so that a loss is
//! known when it happens.

use std::io::{self, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use cordon_files::Lines;
use cordon_sys as sys;

use super::{Request, Response, SOCKET, VERSION, lines, receive, send};
use crate::{Record, store};

/// How long an answer may take, and how long a required collector may be away, as for a restart.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(50);
/// After a failure, records are counted as missed for this many times as long as it took, so that a
/// collector that hangs slows the work by a tenth at most.
const REST: u32 = 10;

/// The connection to this process's own collector, while no session is using it.
static ADOPTED: OnceLock<Mutex<Option<UnixStream>>> = OnceLock::new();

/// Sends every session of this process to the collector at the other end of `stream`.
pub fn adopt(stream: UnixStream) {
    ADOPTED.get_or_init(|| Mutex::new(Some(stream)));
}

fn swap_adopted(stream: Option<UnixStream>) -> Option<UnixStream> {
    let mut place = ADOPTED
        .get()?
        .lock()
        .unwrap_or_else(PoisonError::into_inner);
    std::mem::replace(&mut place, stream)
}

pub struct Client {
    stream: Option<Lines<BufReader<UnixStream>>>,
    session: String,
    /// The number of the collector's last record.
    seq: u64,
    waits: bool,
    resting_until: Option<Instant>,
    /// Events that never reached the collector, and are in no gap there yet.
    missed: u64,
}

impl Client {
    pub fn is_adopted() -> bool {
        ADOPTED.get().is_some()
    }

    /// Begins a session. If the connection is lost later, one that `waits` holds up the work while
    /// it tries again.
    pub fn open(waits: bool) -> io::Result<Self> {
        let (stream, session, seq) = greet(None)?;
        if !store::is_session_name(&session) {
            return Err(io::Error::other("it gave no proper name to the session"));
        }
        Ok(Self {
            stream: Some(stream),
            session,
            seq,
            waits,
            resting_until: None,
            missed: 0,
        })
    }

    pub fn session(&self) -> &str {
        &self.session
    }

    pub fn record(&mut self, record: &Record) -> io::Result<()> {
        let request = Request::Record(Box::new(record.clone()));
        let answer = self.catch_up().and_then(|()| self.ask(&request));
        if answer.is_err() {
            self.missed = self.missed.saturating_add(record.count);
        }
        // What the collector refuses, it counts itself.
        answer?.map_err(io::Error::other)
    }

    pub fn seal(&mut self) -> io::Result<()> {
        // The last chance to tell of what was missed is worth a try, though not a second wait.
        if self.resting_until.take().is_some() {
            self.waits = false;
        }
        self.catch_up()?;
        self.ask(&Request::Seal {})?.map_err(io::Error::other)
    }

    fn catch_up(&mut self) -> io::Result<()> {
        if self.missed > 0 {
            let gap = Record::gap(self.missed, "the collector could not be reached");
            let _ = self.ask(&Request::Record(Box::new(gap)))?;
            self.missed = 0;
        }
        Ok(())
    }

    /// The outer error is the connection's, and the inner the collector's refusal.
    fn ask(&mut self, request: &Request) -> io::Result<Result<(), String>> {
        if self.resting_until.is_some_and(|end| Instant::now() < end) {
            return Err(io::Error::other("it cannot be reached"));
        }
        let start = Instant::now();
        let (mut is_sent, mut may_retry) = (false, self.stream.is_some());
        loop {
            match self.attempt(request, &mut is_sent) {
                Ok(answer) => {
                    self.resting_until = None;
                    return Ok(answer);
                }
                Err(_) if may_retry && start.elapsed() < PATIENCE => {}
                Err(error) => {
                    self.resting_until = Some(Instant::now() + start.elapsed() * REST);
                    return Err(error);
                }
            }
            may_retry = self.waits;
            std::thread::sleep(RETRY);
        }
    }

    fn attempt(&mut self, request: &Request, is_sent: &mut bool) -> io::Result<Result<(), String>> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                let (stream, _, seq) = greet(Some(&self.session))?;
                // It stored the record, and went before it could say so.
                if std::mem::replace(&mut self.seq, seq) < seq && *is_sent {
                    self.stream = Some(stream);
                    return Ok(Ok(()));
                }
                stream
            }
        };
        *is_sent = true;
        let answer = exchange(&mut stream, request)?;
        self.stream = Some(stream);
        Ok(match answer {
            Response::Stored { seq, .. } => {
                self.seq = seq;
                Ok(())
            }
            Response::Refused(why) => Err(why),
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        swap_adopted(self.stream.take().map(|lines| lines.source.into_inner()));
    }
}

fn greet(session: Option<&str>) -> io::Result<(Lines<BufReader<UnixStream>>, String, u64)> {
    let stream = connect()?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let mut stream = lines(stream);
    let request = Request::Open {
        v: VERSION,
        session: session.map(str::to_owned),
    };
    match exchange(&mut stream, &request)? {
        Response::Stored { session, seq } => Ok((stream, session, seq)),
        Response::Refused(why) => Err(io::Error::other(why)),
    }
}

fn connect() -> io::Result<UnixStream> {
    if Client::is_adopted() {
        return swap_adopted(None).ok_or_else(|| io::Error::other("its connection is gone"));
    }
    let stream = UnixStream::connect(SOCKET);
    let stream = stream.map_err(|error| io::Error::other(format!("{SOCKET}: {error}")))?;
    match sys::net::peer_of(&stream)? {
        (_, 0) => Ok(stream),
        _ => Err(io::Error::other(format!("{SOCKET} is not served by root"))),
    }
}

fn exchange(stream: &mut Lines<BufReader<UnixStream>>, request: &Request) -> io::Result<Response> {
    let answer = match send(stream.source.get_ref(), request) {
        // A collector that turns a connection away says why, and does not wait to be asked.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
        _ => receive(stream),
    };
    answer.map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => io::Error::other("it does not answer"),
        _ => error,
    })
}
