//! The client's side, for Cordon's own subcommands.

use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Fault, Incoming, LineReader, VERSION, send_line};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the session has ended")]
    Closed,
    #[error(transparent)]
    Fault(#[from] Fault),
}

/// One connection, with one call at a time.
pub struct Client {
    reader: LineReader<UnixStream>,
    last_id: u64,
    notifications: VecDeque<(String, Value)>,
    /// What `initialize` answered.
    pub greeting: Value,
}

impl Client {
    pub fn connect(socket: &Path) -> Result<Self, ClientError> {
        let mut client = Self {
            reader: LineReader::new(super::connect(socket)?),
            last_id: 0,
            notifications: VecDeque::new(),
            greeting: Value::Null,
        };
        client.greeting = client.call("initialize", json!({"version": VERSION}))?;
        Ok(client)
    }

    /// To poll, to shut down, or to send notifications from another thread.
    pub fn stream(&self) -> &UnixStream {
        self.reader.socket()
    }

    pub fn call(&mut self, method: &str, params: impl Serialize) -> Result<Value, ClientError> {
        self.call_with(method, params, &[])
    }

    pub fn call_with(
        &mut self,
        method: &str,
        params: impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Value, ClientError> {
        self.send(method, params, descriptors)?;
        loop {
            if let Some(result) = self.receive()? {
                return Ok(result);
            }
        }
    }

    /// As [`Self::call_with`], but `hear` gets each notification as it comes.
    pub fn call_hearing(
        &mut self,
        method: &str,
        params: impl Serialize,
        descriptors: &[BorrowedFd<'_>],
        mut hear: impl FnMut(String, Value),
    ) -> Result<Value, ClientError> {
        self.send(method, params, descriptors)?;
        loop {
            if let Some(result) = self.receive()? {
                return Ok(result);
            }
            self.notifications
                .drain(..)
                .for_each(|(method, params)| hear(method, params));
        }
    }

    fn send(
        &mut self,
        method: &str,
        params: impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        self.last_id += 1;
        let id = self.last_id;
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        match send_line(self.stream(), &super::line(request), descriptors) {
            // A server that turns a client away says why first.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            sent => sent,
        }
    }

    /// The next notification's method and parameters. Those that came during a call come first.
    pub fn notification(&mut self) -> Result<(String, Value), ClientError> {
        loop {
            match self.notifications.pop_front() {
                Some(notification) => return Ok(notification),
                None => self.receive()?,
            };
        }
    }

    /// Queues a notification, or returns a result.
    fn receive(&mut self) -> Result<Option<Value>, ClientError> {
        let line = match self.reader.read()? {
            Some(Incoming::Line(line, _)) => line,
            Some(_) => return Err(io::Error::other("the answer is too large").into()),
            None => return Err(ClientError::Closed),
        };
        let mut message: serde_json::Map<_, _> =
            serde_json::from_slice(&line).map_err(io::Error::other)?;
        if let Some(Value::String(method)) = message.remove("method") {
            let params = message.remove("params").unwrap_or_default();
            self.notifications.push_back((method, params));
            return Ok(None);
        }
        match message.remove("error").map(serde_json::from_value::<Fault>) {
            Some(fault) => Err(fault.map_err(io::Error::other)?.into()),
            None => Ok(Some(message.remove("result").unwrap_or_default())),
        }
    }
}
