//! Follows a session across cut connections, so that no line is lost or repeated in either direction.
//!
//! The server numbers its lines, and is told the last that came. A prompt or an answer is sent again
//! on each new connection until the server has shown that it has it; it takes each only once.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use cordon_protocol::agent::new_id;
use futures_util::{SinkExt, StreamExt};
use serde_json::Value;
use tokio::sync::mpsc::Receiver;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::Message;

use super::http::{Refused, Server, Socket};
use crate::lines::{self, begins_turn, items, kind, text};
use crate::server::limits::{KEEP_ALIVE_TIME, MESSAGE_BYTES};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A cut that is mended sooner is not mentioned.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// A viewer never gives up.
const PATIENCE: Duration = Duration::from_secs(600);
/// A connection on which nothing has come for this long is dead.
const SILENCE: Duration = KEEP_ALIVE_TIME.saturating_mul(3);
/// How many lines may be unconfirmed. It is within the server's limits.
const WINDOW: usize = 24;

pub enum Arrival<'a> {
    Line(Value),
    /// A question that was settled before this client could see it.
    Settled(Value),
    Notice(&'a str),
}

#[derive(Default)]
struct Progress {
    /// The number of the last line that came.
    after: u64,
    /// The number of the last line at the time of the latest connection, and the questions then open.
    backlog: Option<(u64, Vec<Value>)>,
    /// What was sent, and is not known to have arrived.
    unconfirmed: Vec<Value>,
    /// This client's prompts whose turn has not begun.
    queued: HashSet<String>,
    is_in_own_turn: bool,
    has_input_ended: bool,
    /// The user has left, and waits for no turn.
    is_leaving: bool,
}

/// `input` has the client's lines. After a null it returns as soon as they have arrived, and after
/// its end once they have had their turns.
pub async fn follow(
    server: &Server,
    session: &str,
    mut input: Receiver<Value>,
    mut deliver: impl FnMut(Arrival<'_>) -> io::Result<()>,
) -> anyhow::Result<()> {
    let mut progress = Progress::default();
    let (mut cut, mut pause, mut has_told) = (Instant::now(), FIRST_PAUSE, false);
    loop {
        match server.join(session, progress.after).await {
            Ok(socket) => {
                if std::mem::take(&mut has_told) {
                    deliver(Arrival::Notice("connected again"))?;
                }
                if progress.converse(socket, &mut input, &mut deliver).await? {
                    return Ok(());
                }
                (cut, pause) = (Instant::now(), FIRST_PAUSE);
                progress.fail_requests(&mut deliver)?;
            }
            Err(error) if error.is::<Refused>() => return Err(error),
            Err(error) if cut.elapsed() > PATIENCE && !server.only_views() => return Err(error),
            Err(error) if cut.elapsed() > QUIET_TIME && !has_told => {
                has_told = true;
                deliver(Arrival::Notice(&format!("{error:#}; trying again")))?;
            }
            Err(_) => {}
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
        while progress.has_room()
            && let Ok(line) = input.try_recv()
        {
            progress.accept(line, &mut deliver)?;
        }
        if progress.is_leaving {
            let is_lost = |line: &Value| line["type"] != "control_request";
            let lost = progress.unconfirmed.iter().any(is_lost);
            return (!lost)
                .then_some(())
                .context("your last message may not have reached the server");
        }
    }
}

impl Progress {
    /// Whether all is done. If not, the connection was cut.
    async fn converse(
        &mut self,
        mut socket: Socket,
        input: &mut Receiver<Value>,
        deliver: &mut impl FnMut(Arrival<'_>) -> io::Result<()>,
    ) -> io::Result<bool> {
        self.backlog = None;
        let (mut unsent, mut heard) = (self.unconfirmed.clone(), Instant::now());
        loop {
            for line in unsent.drain(..) {
                let sent = timeout(SILENCE, socket.send(Message::text(line.to_string()))).await;
                if !matches!(sent, Ok(Ok(()))) {
                    return Ok(false);
                }
            }
            if self.is_done() {
                break;
            }
            tokio::select! {
                message = timeout(SILENCE.saturating_sub(heard.elapsed()), socket.next()) => {
                    let Ok(Some(Ok(message))) = message else { return Ok(false) };
                    heard = Instant::now();
                    if let Ok(line) = serde_json::from_slice(&message.into_data()) {
                        self.receive(line, deliver)?;
                    }
                }
                line = input.recv(), if !self.has_input_ended && self.has_room() => match line {
                    Some(line) => unsent.extend(self.accept(line, deliver)?),
                    None => self.has_input_ended = true,
                },
            }
        }
        let _ = timeout(QUIET_TIME, socket.close(None)).await;
        Ok(true)
    }

    /// Only `unconfirmed` counts, so that an answer is never stuck behind prompts that wait for it.
    fn has_room(&self) -> bool {
        self.unconfirmed.len() < WINDOW
    }

    fn is_done(&self) -> bool {
        if self.is_leaving {
            return self
                .unconfirmed
                .iter()
                .all(|line| line["type"] == "control_request");
        }
        let has_caught_up = self.backlog.as_ref().is_some_and(|it| self.after >= it.0);
        let waits = !self.unconfirmed.is_empty() || !self.queued.is_empty() || self.is_in_own_turn;
        self.has_input_ended && has_caught_up && !waits
    }

    /// Gives what is to be sent.
    fn accept(
        &mut self,
        mut line: Value,
        deliver: &mut impl FnMut(Arrival<'_>) -> io::Result<()>,
    ) -> io::Result<Option<Value>> {
        if line.to_string().len() > MESSAGE_BYTES - 64 {
            let why = format!(
                "a message holds {} MiB at most, so that one was not sent",
                MESSAGE_BYTES >> 20
            );
            return deliver(Arrival::Notice(&why)).map(|()| None);
        }
        match text(&line["type"]) {
            _ if line.is_null() => self.is_leaving = true,
            "user" => {
                let given = uuid::Uuid::try_parse(text(&line["uuid"]));
                line["uuid"] = given.map_or_else(|_| new_id(), |id| id.to_string()).into();
                // A prompt that the server has taken before gets no new line, so ask for a receipt.
                line["cordon_receipt"] = true.into();
                self.unconfirmed.push(line.clone());
            }
            "control_response" => {
                line["cordon_receipt"] = true.into();
                self.unconfirmed.push(line.clone());
            }
            "control_request" => self.unconfirmed.push(line.clone()),
            _ => {}
        }
        Ok(Some(line).filter(Value::is_object))
    }

    fn receive(
        &mut self,
        line: Value,
        deliver: &mut impl FnMut(Arrival<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let seq = line["cordon_seq"].as_u64();
        self.after = seq.unwrap_or(self.after);
        let uuid = text(&line["uuid"]);
        match kind(&line) {
            ("keep_alive", _) => return Ok(()),
            ("cordon_server", "hello") => {
                let last = line["session"]["last_seq"].as_u64().unwrap_or(0);
                self.backlog = Some((last, items(&line["open"]).to_vec()));
                return Ok(());
            }
            ("cordon_server", "receipt") => {
                self.confirm("user", "/uuid", &line["uuid"]);
                self.confirm(
                    "control_response",
                    "/response/request_id",
                    &line["request_id"],
                );
                return Ok(());
            }
            ("cordon_server", "queued") => {
                let is_own = self.confirm("user", "/uuid", &line["uuid"]);
                self.queued.extend(is_own.then(|| uuid.to_owned()));
            }
            ("cordon_server", "refused") => drop(self.confirm("user", "/uuid", &line["uuid"])),
            ("cordon_server", "failed" | "cancelled") => {
                let dropped = items(&line["dropped"]);
                self.queued
                    .retain(|own| !dropped.iter().any(|uuid| uuid == own));
            }
            ("user", _) if begins_turn(&line) => self.is_in_own_turn = self.queued.remove(uuid),
            ("result", _) => self.is_in_own_turn = false,
            ("system", "cordon_state") => self.is_in_own_turn &= line["busy"] == true,
            ("control_response", _) => {
                self.confirm(
                    "control_request",
                    "/request_id",
                    &line["response"]["request_id"],
                );
            }
            ("control_request", _) => match seq.zip(self.backlog.as_ref()) {
                // It came before the cut.
                None => return Ok(()),
                Some((seq, (last, open)))
                    if seq <= *last && !open.contains(&line["request_id"]) =>
                {
                    return deliver(Arrival::Settled(line));
                }
                Some(_) => {}
            },
            _ => {}
        }
        deliver(Arrival::Line(line))
    }

    /// Whether a line of this type was waiting that has `id` at `pointer`.
    fn confirm(&mut self, kind: &str, pointer: &str, id: &Value) -> bool {
        let is_it = |line: &mut Value| {
            line["type"] == kind && line.pointer(pointer).unwrap_or(&Value::Null) == id
        };
        self.unconfirmed.extract_if(.., is_it).count() > 0
    }

    /// A request may have been carried out, so it is not sent again unless that is harmless.
    fn fail_requests(
        &mut self,
        deliver: &mut impl FnMut(Arrival<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let is_lost = |line: &mut Value| {
            line["type"] == "control_request" && line["request"]["subtype"] != "initialize"
        };
        self.unconfirmed
            .extract_if(.., is_lost)
            .try_for_each(|request| {
                let why = "the connection was cut before the response came".to_owned();
                deliver(Arrival::Line(lines::response(
                    &request["request_id"],
                    Err(why),
                )))
            })
    }
}
