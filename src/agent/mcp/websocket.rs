//! A server that takes and gives one message a frame. The supervisor opens the connection, and then
//! only copies its bytes.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use anyhow::ensure;
use cordon_protocol::mcp::Action;
use rmcp::model::RequestId;
use serde_json::Value;
use tungstenite::handshake::{client::generate_key, derive_accept_key};
use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Message, WebSocket};

use super::failure::{Failure, Kind};
use super::incoming::Incoming;
use super::remote::{Remote, refusal};
use super::transport::{Inbox, LONGEST_MESSAGE, Wire};
use crate::cancel::Cancel;
use crate::lock;

pub struct Socket {
    writer: Mutex<WebSocket<Shared>>,
    stream: Shared,
}

/// The reader writes too, to answer pings. Each write is of whole frames, and is not divided.
#[derive(Clone)]
struct Shared(Arc<(UnixStream, Mutex<()>)>);

impl Socket {
    pub fn open(remote: &Remote, inbox: Inbox, cancel: &Cancel) -> anyhow::Result<Self> {
        let ((ours, theirs), key) = (UnixStream::pair()?, generate_key());
        let headers = [
            ("key", key.as_str()),
            ("version", "13"),
            ("protocol", "mcp"),
        ];
        let headers =
            headers.map(|(name, value)| (format!("sec-websocket-{name}"), value.to_owned()));
        let opening = Cancel::default();
        let linked = opening.clone();
        let _guard = cancel.on(move || linked.set());
        let mut response =
            remote.send(Action::Upgrade, headers.into(), &[theirs.as_fd()], &opening)?;
        ensure!(response.status == 101, refusal(Kind::Other, &mut response));
        ensure!(
            response.header("sec-websocket-accept") == derive_accept_key(key.as_bytes()),
            "the server's answer is not a WebSocket's"
        );
        let stream = Shared(Arc::new((ours, Mutex::default())));
        let config = WebSocketConfig::default()
            .max_message_size(Some(LONGEST_MESSAGE))
            .max_frame_size(Some(LONGEST_MESSAGE));
        let open = || WebSocket::from_raw_socket(stream.clone(), Role::Client, Some(config));
        let (mut reader, writer) = (open(), Mutex::new(open()));
        std::thread::spawn(move || {
            let why = loop {
                match reader.read() {
                    Ok(message @ (Message::Text(_) | Message::Binary(_))) => {
                        Incoming::pass_on(&message.into_data(), &inbox)
                    }
                    Ok(Message::Close(_)) => break "the server has hung up".to_owned(),
                    Ok(_) => {}
                    Err(error) => break format!("the connection has ended: {error}"),
                }
            };
            // The connection lasts as long as this does.
            drop(response);
            let _ = inbox.blocking_send(Incoming::Ended(why));
        });
        Ok(Self { writer, stream })
    }
}

impl Wire for Socket {
    fn send(&self, message: &Value, _: Option<&RequestId>, _: &Cancel) -> Result<(), Failure> {
        let sent = lock(&self.writer).send(Message::text(message.to_string()));
        sent.map_err(|error| Kind::Gone.because(format!("the connection has ended: {error}")))
    }

    fn close(&self) {
        let _ = self.stream.0.0.shutdown(Shutdown::Both);
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.close();
    }
}

impl Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.0.0).read(buffer)
    }
}

impl Write for Shared {
    fn write(&mut self, frames: &[u8]) -> io::Result<usize> {
        let _turn = lock(&self.0.1);
        (&self.0.0).write_all(frames).map(|()| frames.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
