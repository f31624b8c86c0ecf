//! The gateway's side of its talk with the broker: who connects, and where to.

use std::io::{self, BufRead};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use cordon_policy::network::Host;
use cordon_protocol::net::{
    Admission, Caller, DNS_PORT, MAX_MESSAGE, Report, TRANSPARENT_PORT, is_sandbox_local,
};
use tokio::net::UnixDatagram;
use tokio::time::timeout;

use super::arrivals::{Arrival, Granted};
use super::dial;
use super::gate::{Attempt, Gate, Via};
use super::lock::lock;
use super::publish::Publisher;
use super::target::Target;

/// How long a `connect` waits to learn whether a port of the host is open.
const LOOPBACK_TIME: Duration = Duration::from_millis(200);
/// How long the list of the host's servers is trusted.
const SERVERS_TIME: Duration = Duration::from_secs(1);

/// Serves the broker until it is gone.
pub async fn serve(gate: &Gate, socket: OwnedFd, publisher: &Publisher) -> io::Result<()> {
    let socket = UnixDatagram::from_std(socket.into())?;
    let mut buffer = [0; MAX_MESSAGE];
    let mut servers = HostServers::default();
    // The broker follows a `Wants` that may proceed with its `Connected`, and nothing between.
    let mut granted = None;
    loop {
        let length = match socket.recv(&mut buffer).await {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(()),
            other => other?,
        };
        let answer = match postcard::from_bytes(&buffer[..length]).map_err(io::Error::other)? {
            Report::Connected {
                source,
                port,
                caller,
            } => {
                let granted = granted.take_if(|_| port == TRANSPARENT_PORT);
                let at = Instant::now();
                gate.arrivals.add(
                    source,
                    port,
                    Arrival {
                        caller,
                        granted,
                        at,
                    },
                );
                continue;
            }
            Report::Wants {
                destination,
                caller,
            } => {
                let judged = if is_sandbox_local(destination.ip()) {
                    let own = publisher.publishes(destination.port());
                    reach_loopback(gate, destination, &caller, own, &mut servers).await
                } else {
                    judge(gate, destination, &caller)
                };
                let answer = judged.as_ref().err().copied();
                granted = judged.ok();
                answer.unwrap_or(Admission::Proceed)
            }
            Report::Listening { address, caller } => {
                publisher.listening(address, caller);
                Admission::Proceed
            }
        };
        let answer = postcard::to_slice(&answer, &mut buffer).map_err(io::Error::other)?;
        // If the broker has died, the next read says so.
        let _ = socket.send(answer).await;
    }
}

fn judge(gate: &Gate, destination: SocketAddr, caller: &Caller) -> Result<Granted, Admission> {
    let named = lock(&gate.names).name_of(destination.ip());
    let target = Target {
        host: named.unwrap_or_else(|| destination.ip().into()),
        port: destination.port(),
    };
    // A person is asked once the connection is made, so that the broker waits for nobody.
    let attempt = attempt(gate, caller, &target);
    if !attempt.has_a_chance() {
        attempt.turn_away();
        return Err(Admission::Denied);
    }
    Ok(Granted::Target(target, None))
}

/// Nothing in the sandbox listens at `destination`, so the program may have meant the host.
/// A granted port is dialled at once, so that a loop that waits for a database sees the truth.
async fn reach_loopback(
    gate: &Gate,
    destination: SocketAddr,
    caller: &Caller,
    published: bool,
    servers: &mut HostServers,
) -> Result<Granted, Admission> {
    let (address, port) = (destination.ip().to_canonical(), destination.port());
    let is_localhost = [
        IpAddr::from(Ipv4Addr::LOCALHOST),
        Ipv6Addr::LOCALHOST.into(),
    ]
    .contains(&address);
    let by_name = "localhost".parse().ok().filter(|_| is_localhost);
    let spellings = [Host::from(address)].into_iter().chain(by_name);
    let spellings: Vec<_> = spellings.map(|host| Target { host, port }).collect();
    let policy = gate.policy();
    let verdict = |target: &Target| policy.decide(&target.host, Some(port));
    if published || !address.is_loopback() {
        return Err(Admission::Unserved);
    }
    if let Some(target) = spellings.iter().find(|target| verdict(target).allowed()) {
        let server = timeout(LOOPBACK_TIME, dial::open(attempt(gate, caller, target))).await;
        let server = server.ok().transpose().map_err(|_| Admission::Unserved)?;
        return Ok(Granted::Target(target.clone(), server));
    }
    if address == Ipv4Addr::LOCALHOST && port == DNS_PORT {
        return Ok(Granted::Dns);
    }
    // Programs try closed ports all the time. It is a refusal only if the host has a server there.
    if servers.listen_on(port) {
        let attempt = attempt(gate, caller, &spellings[0]);
        if attempt.is_local(&policy) && attempt.has_a_chance() {
            return Ok(Granted::Target(spellings[0].clone(), None));
        }
        attempt.turn_away();
    }
    Err(Admission::Unserved)
}

fn attempt<'a>(gate: &'a Gate, caller: &'a Caller, target: &'a Target) -> Attempt<'a> {
    let (caller, via) = (Some(caller), Via::Transparent);
    Attempt {
        gate,
        caller,
        passage: None,
        target,
        via,
    }
}

/// The TCP ports that the host listens on, learnt without touching any of them.
#[derive(Default)]
struct HostServers {
    ports: Vec<u16>,
    read: Option<Instant>,
}

impl HostServers {
    fn listen_on(&mut self, port: u16) -> bool {
        if self.read.is_none_or(|read| read.elapsed() > SERVERS_TIME) {
            let tables = ["/proc/self/net/tcp", "/proc/self/net/tcp6"].map(std::fs::File::open);
            // The kernel lists the listeners first.
            let listeners = tables.into_iter().flatten().flat_map(|table| {
                let rows = io::BufReader::new(table).lines().skip(1);
                rows.map_while(|row| listening_port(&row.ok()?))
            });
            self.ports = listeners.collect();
            self.read = Some(Instant::now());
        }
        self.ports.contains(&port)
    }
}

fn listening_port(row: &str) -> Option<u16> {
    const LISTEN: &str = "0A";
    let mut columns = row.split_whitespace();
    let (local, state) = (columns.nth(1)?, columns.nth(1)?);
    let port = u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?;
    (state == LISTEN).then_some(port)
}
