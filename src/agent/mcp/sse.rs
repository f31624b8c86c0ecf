//! The older HTTP transport: all that the server says comes on one stream of events, whose first
//! names the address for what we say.

use cordon_protocol::mcp::Action;
use rmcp::model::RequestId;
use serde_json::Value;

use super::events::{Events, Position};
use super::failure::{Failure, Kind};
use super::incoming::Incoming;
use super::remote::{Headers, Remote, refusal};
use super::transport::{Inbox, Wire};
use crate::cancel::Cancel;

pub struct Stream {
    remote: Remote,
    endpoint: String,
    closing: Cancel,
}

impl Stream {
    pub fn open(remote: Remote, inbox: Inbox, cancel: &Cancel) -> Result<Self, Failure> {
        let closing = Cancel::default();
        let linked = closing.clone();
        let _guard = cancel.on(move || linked.set());
        let mut response = remote.send(Action::Get, Headers::new(), &[], &closing)?;
        if response.status >= 300 {
            return Err(refusal(Kind::Other, &mut response));
        }
        let (mut events, mut position) = (Events::new(response), Position::default());
        let mut all = std::iter::from_fn(|| events.next(&mut position).ok()?);
        let endpoint = all.find(|event| event.name == "endpoint");
        let endpoint =
            endpoint.ok_or(Kind::Other.because("it has named no address for messages"))?;
        std::thread::spawn(move || {
            let why = loop {
                match events.next(&mut position) {
                    Ok(Some(event)) => Incoming::pass_on(&event.data, &inbox),
                    Ok(None) => break "the server has closed its stream".to_owned(),
                    Err(error) => break format!("the server's stream has broken: {error}"),
                }
            };
            let _ = inbox.blocking_send(Incoming::Ended(why));
        });
        Ok(Self {
            remote,
            endpoint: String::from_utf8_lossy(endpoint.data.trim_ascii()).into_owned(),
            closing,
        })
    }
}

impl Wire for Stream {
    fn send(&self, message: &Value, _: Option<&RequestId>, cancel: &Cancel) -> Result<(), Failure> {
        let post = Action::PostTo {
            endpoint: self.endpoint.clone(),
            body: message.to_string(),
        };
        let mut response = self.remote.send(post, Headers::new(), &[], cancel)?;
        match response.status {
            ..300 => {
                response.finish();
                Ok(())
            }
            404 => Err(refusal(Kind::Gone, &mut response)),
            _ => Err(refusal(Kind::Other, &mut response)),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.closing.set();
    }
}
