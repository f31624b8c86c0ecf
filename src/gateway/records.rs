//! Asks the host's name servers for the records that `getaddrinfo` cannot give. It judges nothing.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use ring::rand::{SystemRandom, generate};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, Question, RCODE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

const PORT: u16 = 53;
/// As many as libc asks.
const SERVERS: usize = 3;
const SERVER_TIME: Duration = Duration::from_secs(3);

/// The query is made afresh, so nothing of a client's leaves but the name and the kind.
pub async fn look_up(name: &str, kind: QTYPE) -> io::Result<Vec<RData<'static>>> {
    let id = generate(&SystemRandom::new()).map_err(|_| ErrorKind::Other)?;
    let mut query = Packet::new_query(u16::from_be_bytes(id.expose()));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    let name = Name::new_unchecked(name);
    query
        .questions
        .push(Question::new(name, kind, CLASS::IN.into(), false));
    let bytes = query.build_bytes_vec().map_err(io::Error::other)?;

    let configuration = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    for server in name_servers(&configuration) {
        if let Ok(Ok(reply)) = timeout(SERVER_TIME, ask(server, &bytes)).await
            && let Ok(reply) = Packet::parse(&reply)
            && reply.id() == query.id()
            && matches!(reply.rcode(), RCODE::NoError | RCODE::NameError)
        {
            let wanted = reply
                .answers
                .into_iter()
                .filter(|record| record.match_qtype(kind));
            return Ok(wanted.map(|record| record.rdata.into_owned()).collect());
        }
    }
    Err(ErrorKind::TimedOut.into())
}

fn name_servers(configuration: &str) -> Vec<IpAddr> {
    let address = |line: &str| {
        line.strip_prefix("nameserver")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    let named: Vec<_> = configuration
        .lines()
        .filter_map(address)
        .take(SERVERS)
        .collect();
    match named.is_empty() {
        true => vec![Ipv4Addr::LOCALHOST.into()],
        false => named,
    }
}

/// Over UDP, and again over TCP if the reply did not fit.
async fn ask(server: IpAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let any: IpAddr = match server {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect((server, PORT)).await?;
    socket.send(query).await?;
    let mut reply = Vec::with_capacity(4096);
    socket.recv_buf(&mut reply).await?;
    if Packet::parse(&reply).is_ok_and(|reply| !reply.has_flags(PacketFlag::TRUNCATION)) {
        return Ok(reply);
    }
    let mut stream = TcpStream::connect((server, PORT)).await?;
    let length = (query.len() as u16).to_be_bytes();
    stream.write_all(&[&length[..], query].concat()).await?;
    reply.resize(stream.read_u16().await?.into(), 0);
    stream.read_exact(&mut reply).await?;
    Ok(reply)
}
