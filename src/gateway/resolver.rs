//! Looks names up on the host, and connects to the first address that answers. It judges nothing.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use cordon_policy::network::{Host, Name};
use rustix::io::Errno;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::lock::lock;

/// Spares a burst of connections all lookups but the first. Every use is still judged.
const CACHE_TIME: Duration = Duration::from_secs(5);
const CACHE_NAMES: usize = 1024;
/// The head start of one address over the next (RFC 8305).
const STAGGER: Duration = Duration::from_millis(250);
/// Behind a company proxy, outside names often do not resolve at all.
const PROXIED_LOOKUP_TIME: Duration = Duration::from_secs(1);
const UNRESOLVABLE_TIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Resolver {
    /// With the time until which each holds.
    cache: Mutex<HashMap<Name, (Vec<IpAddr>, Instant)>>,
}

impl Resolver {
    pub async fn resolve(&self, host: &Host) -> io::Result<Vec<IpAddr>> {
        let name = match host {
            Host::Ip(address) => return Ok(vec![*address]),
            Host::Name(name) if name.is_localhost() => {
                return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
            }
            Host::Name(name) => name,
        };
        if let Some((addresses, until)) = lock(&self.cache).get(name)
            && Instant::now() < *until
        {
            return Ok(addresses.clone());
        }
        let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
        let addresses: Vec<_> = found.map(|found| found.ip().to_canonical()).collect();
        self.remember(name, addresses.clone(), CACHE_TIME);
        Ok(addresses)
    }

    /// No address, where this machine's resolver does not know the host or takes too long.
    pub async fn resolve_if_quick(&self, host: &Host) -> Vec<IpAddr> {
        let found = timeout(PROXIED_LOOKUP_TIME, self.resolve(host)).await;
        if let Ok(Ok(addresses)) = found {
            return addresses;
        }
        if let Host::Name(name) = host {
            self.remember(name, Vec::new(), UNRESOLVABLE_TIME);
        }
        Vec::new()
    }

    fn remember(&self, name: &Name, addresses: Vec<IpAddr>, time: Duration) {
        let mut cache = lock(&self.cache);
        if cache.len() >= CACHE_NAMES {
            cache.clear();
        }
        cache.insert(name.clone(), (addresses, Instant::now() + time));
    }
}

/// Asks the kernel each time, since interfaces come and go. Only a local address can be bound;
/// with `ip_nonlocal_bind` any can, but only a local one is then routed. Nothing is sent.
pub fn is_own(address: IpAddr) -> bool {
    match UdpSocket::bind((address, 0)) {
        Ok(socket) => socket.connect((address, 9)).is_ok(),
        Err(error) => !matches!(
            Errno::from_io_error(&error),
            Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT)
        ),
    }
}

/// Connects to the first address that answers.
pub async fn race(addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    let connect = move |address| async move {
        let stream = TcpStream::connect(SocketAddr::new(address, port)).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    };
    if let [only] = addresses[..] {
        return connect(only).await;
    }
    let mut waiting = alternate_families(addresses).into_iter();
    let mut running = JoinSet::new();
    let mut error = io::Error::new(io::ErrorKind::NotFound, "it has no address");
    loop {
        if let Some(address) = waiting.next() {
            running.spawn(connect(address));
        }
        match timeout(STAGGER, running.join_next()).await {
            Ok(Some(Ok(Ok(stream)))) => return Ok(stream),
            Ok(Some(Ok(Err(failed)))) => error = failed,
            Ok(None) => return Err(error),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}

/// Keeps the resolver's order within each family, so that a broken family costs one step.
fn alternate_families(mut addresses: Vec<IpAddr>) -> Vec<IpAddr> {
    let mut seen = [0, 0];
    addresses.sort_by_cached_key(|address| {
        let count = &mut seen[usize::from(address.is_ipv6())];
        *count += 1;
        *count
    });
    addresses
}
