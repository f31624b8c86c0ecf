//! The DNS stub. An allowed name gets a synthetic address, and is really resolved only when a
//! program connects to that address. Only SRV and TXT questions are passed on, and only about
//! names that a rule allows.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use cordon_policy::Rule;
use cordon_policy::network::{Host, NetworkPolicy};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use super::gate::{Attempt, Gate, Via};
use super::lock::lock;
use super::records;
use super::target::Target;

const QUESTIONS_AT_ONCE: usize = 256;
const MAX_QUESTION: usize = 1232;
/// The most that every client takes over UDP.
const MAX_DATAGRAM: usize = 512;
/// RFC 6335, 5.1.
const LONGEST_SERVICE: usize = 15;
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
            if let Some(reply) = reply(&gate, &query, source, MAX_DATAGRAM).await {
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
        let Some(reply) = reply(gate, &query, source, u16::MAX.into()).await else {
            return Ok(());
        };
        let length = (reply.len() as u16).to_be_bytes();
        stream.write_all(&[&length[..], &reply].concat()).await?;
    }
}

async fn reply(gate: &Gate, query: &[u8], source: SocketAddr, most: usize) -> Option<Vec<u8>> {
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
                Ok(data) => reply.answers.extend(data.into_iter().map(|data| {
                    ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, data)
                })),
                Err(code) => *reply.rcode_mut() = code,
            }
        }
        _ => *reply.rcode_mut() = RCODE::NotImplemented,
    }
    let bytes = reply.build_bytes_vec_compressed().ok()?;
    if bytes.len() <= most {
        return Some(bytes);
    }
    reply.answers.clear();
    reply.set_flags(PacketFlag::TRUNCATION);
    reply.build_bytes_vec_compressed().ok()
}

async fn look_up(
    gate: &Gate,
    name: &str,
    kind: QTYPE,
    source: SocketAddr,
) -> Result<Vec<RData<'static>>, RCODE> {
    let (v4, v6) = (kind == TYPE::A.into(), kind == TYPE::AAAA.into());
    let host = match name.parse() {
        Ok(Host::Name(name)) if name.is_localhost() => {
            let v6 = v6.then(|| RData::AAAA(Ipv6Addr::LOCALHOST.into()));
            return Ok(v4
                .then(|| RData::A(Ipv4Addr::LOCALHOST.into()))
                .or(v6)
                .into_iter()
                .collect());
        }
        Ok(Host::Name(name)) if !name.as_str().ends_with(".arpa") || v4 || v6 => Host::Name(name),
        _ => return Err(RCODE::NameError),
    };
    let target = Target { host, port: 0 };
    let attempt = Attempt {
        gate,
        caller: None,
        passage: None,
        target: &target,
        via: Via::Dns,
    };
    if let Some(rule) = allowing_records(&gate.policy(), &target.host, kind) {
        let caller = gate.arrivals.asker(source).await;
        let caller = caller.as_ref();
        Attempt { caller, ..attempt }.record_allowed(rule, None);
        let found = records::look_up(&target.host.to_string(), kind).await;
        return found.map_err(|_| RCODE::ServerFailure);
    }
    // A resolver that never connects its socket, such as musl's, is unknown to the broker. It
    // gets an address even for a denied name, and is refused, by name, when it connects.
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
    let address = v4.then(|| lock(&gate.names).address_of(&target.host));
    Ok(Vec::from_iter(
        address.map(|address| RData::A(address.into())),
    ))
}

/// The rule, if any, by which this question may leave the machine. An allowed host's services,
/// such as `_ldap._tcp.HOST`, count as that host unless a rule names them.
fn allowing_records<'a>(policy: &'a NetworkPolicy, host: &Host, kind: QTYPE) -> Option<&'a Rule> {
    let is_srv = kind == TYPE::SRV.into();
    if !is_srv && kind != TYPE::TXT.into() {
        return None;
    }
    let mut verdict = policy.decide(host, None);
    if is_srv
        && verdict.is_unlisted()
        && let [service, "_tcp" | "_udp" | "_tls", rest] =
            host.to_string().splitn(3, '.').collect::<Vec<_>>()[..]
        && service
            .strip_prefix('_')
            .is_some_and(|name| name.len() <= LONGEST_SERVICE)
        && let Ok(rest @ Host::Name(_)) = rest.parse()
    {
        verdict = policy.decide(&rest, None);
    }
    verdict.allowed().then_some(verdict.rule)
}
