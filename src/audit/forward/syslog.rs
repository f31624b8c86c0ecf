//! Syslog over TCP (RFC 6587) or TLS (RFC 5425), with each message's length in front.
//!
//! The protocol has no answers. So a batch has a connection of its own, and counts as taken when
//! the receiver has closed its end in good order: one that closes with bytes unread sends a reset.

use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::connection::Stream;
use crate::Record;
use crate::export::{Machine, syslog};

pub async fn send(stream: Stream, records: &[Record], machine: &Machine) -> io::Result<()> {
    let framed = |record| {
        let message = syslog::message(record, machine);
        format!("{} {message}", message.len())
    };
    let batch: String = records.iter().map(framed).collect();
    match stream {
        Stream::Plain(mut stream) => {
            hand_over(&mut stream, &batch).await?;
            closed_in_order(&stream).await
        }
        Stream::Secure(mut stream) => {
            hand_over(&mut stream, &batch).await?;
            closed_in_order(stream.get_ref().0).await
        }
    }
}

async fn hand_over<S: AsyncRead + AsyncWrite + Unpin>(to: &mut S, batch: &str) -> io::Result<()> {
    to.write_all(batch.as_bytes()).await?;
    to.shutdown().await?;
    match tokio::io::copy(to, &mut tokio::io::sink()).await {
        // rsyslog closes without TLS's own farewell.
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
        other => other.map(drop),
    }
}

/// The receiver's close may have crossed the batch on its way, and then the reset comes after the
/// end of the stream. The socket has a peer until our own close is acknowledged or refused.
async fn closed_in_order(stream: &TcpStream) -> io::Result<()> {
    while stream.peer_addr().is_ok() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    stream.take_error()?.map_or(Ok(()), Err)
}
