//! The DNS stub. It forwards nothing: an allowed name gets a synthetic address, and is really
//! resolved only when a program connects to that address.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use cordon_policy::network::Host;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use super::gate::{Attempt, Gate, Via};
use super::lock::lock;
use super::target::Target;

const QUESTIONS_AT_ONCE: usize = 256;
const MAX_QUESTION: usize = 1232;
const TTL_SECONDS: u32 = 60;

pub async fn serve(gate: Arc<Gate>, socket: UdpSocket) {
    let socket = Arc::new(socket);
    let turns = Arc::new(Semaphore::new(QUESTIONS_AT_ONCE));
    let mut buffer = [0; MAX_QUESTION];
    while let Ok(turn) = Arc::clone(&turns).acquire_owned().await {
        let Ok((length, source)) = socket.recv_from(&mut buffer).await else {
            continue;
        };
        let (gate, socket, query) = (
            Arc::clone(&gate),
            Arc::clone(&socket),
            buffer[..length].to_vec(),
        );
        tokio::spawn(async move {
            if let Some(reply) = reply(&gate, &query, source).await {
                let _ = socket.send_to(&reply, source).await;
            }
            drop(turn);
        });
    }
}

/// Answers over TCP, where each message follows its length, until the client falls silent.
pub async fn serve_stream(
    gate: &Gate,
    mut stream: TcpStream,
    source: SocketAddr,
) -> std::io::Result<()> {
    loop {
        let question = async {
            let mut query = vec![0; MAX_QUESTION.min(stream.read_u16().await?.into())];
            stream.read_exact(&mut query).await.map(|_| query)
        };
        let query = tokio::time::timeout(super::limits::HEAD_TIME, question).await??;
        let Some(reply) = reply(gate, &query, source).await else {
            return Ok(());
        };
        let length = (reply.len() as u16).to_be_bytes();
        stream.write_all(&[&length[..], &reply].concat()).await?;
    }
}

async fn reply(gate: &Gate, query: &[u8], source: SocketAddr) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok()?;
    if query.has_flags(PacketFlag::RESPONSE) {
        return None;
    }
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
    if query.has_flags(PacketFlag::RECURSION_DESIRED) {
        reply.set_flags(PacketFlag::RECURSION_DESIRED);
    }
    match &query.questions[..] {
        [question] if query.opcode() == OPCODE::StandardQuery => {
            reply.questions.push(question.clone());
            match look_up(gate, &question.qname.to_string(), question.qtype, source).await {
                Ok(data) => reply.answers.extend(data.map(|data| {
                    ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, data)
                })),
                Err(code) => *reply.rcode_mut() = code,
            }
        }
        _ => *reply.rcode_mut() = RCODE::NotImplemented,
    }
    // Compression keeps the longest answer within 512 bytes, so no client turns to TCP.
    reply.build_bytes_vec_compressed().ok()
}

async fn look_up(
    gate: &Gate,
    name: &str,
    kind: QTYPE,
    source: SocketAddr,
) -> Result<Option<RData<'static>>, RCODE> {
    let (v4, v6) = (kind == TYPE::A.into(), kind == TYPE::AAAA.into());
    let host = match name.parse() {
        Ok(Host::Name(name)) if name.is_localhost() => {
            let v6 = v6.then(|| RData::AAAA(Ipv6Addr::LOCALHOST.into()));
            return Ok(v4.then(|| RData::A(Ipv4Addr::LOCALHOST.into())).or(v6));
        }
        Ok(Host::Name(name)) if !name.as_str().ends_with(".arpa") || v4 || v6 => Host::Name(name),
        _ => return Err(RCODE::NameError),
    };
    // A resolver that never connects its socket, such as musl's, is unknown to the broker. It
    // gets an address even for a denied name, and is refused, by name, when it connects.
    let target = Target { host, port: 0 };
    let attempt = Attempt {
        gate,
        caller: None,
        passage: None,
        target: &target,
        via: Via::Dns,
    };
    if !attempt.has_a_chance()
        && let Some(caller) = gate.arrivals.asker(source).await
    {
        // Most lookups ask for both kinds of address, and that is one refusal.
        if !v6 {
            let caller = Some(&caller);
            Attempt { caller, ..attempt }.turn_away();
        }
        return Err(RCODE::NameError);
    }
    Ok(v4.then(|| RData::A(lock(&gate.names).address_of(&target.host).into())))
}
