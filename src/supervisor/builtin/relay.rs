//! Makes the agent's HTTP requests at the gateway, and passes each answer back as it comes.
//!
//! The agent chooses no address for what carries a secret. A page is fetched under the commands'
//! rules, which do not have the model's endpoint.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use bytes::Bytes;
use cordon_gateway::{self as gateway, Arrival, Rules};
use cordon_protocol::Channel;
use cordon_protocol::agent::{Piece, Request};
use hyper::header::{ACCEPT, HeaderValue, USER_AGENT};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::BuiltIn;
use super::servers::remote;
use crate::Live;

/// How soon a request ends once the agent has hung up.
const GLANCE: Duration = Duration::from_millis(100);

pub fn serve(live: &Live, built_in: &BuiltIn, channel: &Channel) -> io::Result<()> {
    let (wanted, mut files) = channel.receive()?.ok_or(ErrorKind::UnexpectedEof)?;
    let is_for_model = matches!(wanted, Request::Model { .. });
    let pass_on = |arrival: Arrival| {
        let piece = match arrival {
            Arrival::Data(data) => Piece::Data(data.into()),
            Arrival::Head(mut head) => {
                let endpoint = built_in.endpoint.iter().find(|_| is_for_model);
                if endpoint.is_some_and(|it| it.note_answer(head.status.as_u16())) {
                    let yes = HeaderValue::from_static("true");
                    head.headers.insert("x-should-retry", yes);
                }
                let headers = head.headers.iter().filter_map(|(name, value)| {
                    Some((name.to_string(), value.to_str().ok()?.to_owned()))
                });
                Piece::Head {
                    status: head.status.as_u16(),
                    headers: headers.collect(),
                }
            }
        };
        channel.send(&piece, &[]).is_ok()
    };
    // The agent says nothing more, so anything to read is the end.
    let hung_up = async || {
        while poll(
            &mut [PollFd::new(channel, PollFlags::IN)],
            Some(&Timespec::default()),
        ) != Ok(1)
        {
            tokio::time::sleep(GLANCE).await;
        }
    };
    let sent = match wanted {
        Request::Mcp(exchange) => remote::send(live, &exchange, files.pop(), hung_up, pass_on),
        wanted => match prepare(live, built_in, wanted) {
            Ok((rules, request)) => gateway::stream(rules, &live.log, request, hung_up(), pass_on),
            Err(error) => {
                // A server that gives tokens may be out of reach for a moment.
                let kind = match error.downcast_ref().map(io::Error::kind) {
                    Some(kind @ (ErrorKind::Other | ErrorKind::TimedOut)) => kind,
                    _ => ErrorKind::PermissionDenied,
                };
                Err(io::Error::new(kind, format!("{error:#}")))
            }
        },
    };
    let last = match sent {
        Ok(()) => Piece::End,
        Err(error) => Piece::Failed {
            may_pass: match error.kind() {
                ErrorKind::PermissionDenied => false,
                // Waiting mends no certificate.
                ErrorKind::InvalidData => !is_for_model,
                _ => true,
            },
            why: error.to_string(),
        },
    };
    channel.send(&last, &[])
}

fn prepare(
    live: &Live,
    built_in: &BuiltIn,
    wanted: Request,
) -> anyhow::Result<(Arc<Rules>, hyper::Request<Bytes>)> {
    live.refresh();
    live.log.check()?;
    let commands = Arc::clone(&live.commands.gateway().rules);
    let (rules, mut request) = match wanted {
        Request::Model { model, betas, body } => (
            live.agent_rules().context("the agent has not started")?,
            built_in.endpoint()?.request(live, &model, &betas, &body)?,
        ),
        Request::Page { url } => {
            let request =
                hyper::Request::get(url).header(ACCEPT, "text/markdown, text/html, */*;q=0.5");
            (commands, request.body(Bytes::new())?)
        }
        Request::Mcp(_) => anyhow::bail!("that is a request to a server"),
    };
    let name = HeaderValue::from_static(concat!("cordon/", env!("CARGO_PKG_VERSION")));
    request.headers_mut().entry(USER_AGENT).or_insert(name);
    Ok((rules, request))
}
