//! The way in: a port on the host's loopback that leads to a server in the sandbox.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use cordon_policy::Rule;
use cordon_protocol::net::{Caller, INWARD_V4, INWARD_V6};
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixDatagram};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::gate::{Attempt, Gate, Via};
use super::lock::lock;
use super::stream::Activity;
use super::target::Target;
use super::{Error, limits, relay};

/// Of the ports that `allowLocalBinding` published, the newest are kept.
const AUTOMATIC_PORTS: usize = 32;
const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

/// A port of the host's loopback.
pub struct Port {
    number: u16,
    listeners: Vec<std::net::TcpListener>,
}

impl Port {
    fn bind(number: u16) -> io::Result<Self> {
        let [v4, v6] = LOOPBACK.map(|address| std::net::TcpListener::bind((address, number)));
        let listeners = [v4?].into_iter().chain(v6).collect();
        Ok(Self { number, listeners })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.listeners.iter().map(AsFd::as_fd)
    }
}

pub fn bind_all(wanted: &[(u16, Rule)]) -> Result<Vec<Port>, Error> {
    let mut ports: Vec<Port> = Vec::new();
    for (port, rule) in wanted {
        if ports.iter().all(|bound| bound.number != *port) {
            ports.push(Port::bind(*port).map_err(|cause| Error::Publish {
                port: *port,
                rule: Box::new(rule.clone()),
                cause,
            })?);
        }
    }
    Ok(ports)
}

/// Whether what published a port still stands.
type Holds = Arc<dyn Fn() -> bool + Send + Sync>;
pub type Openings = mpsc::UnboundedReceiver<Port>;

/// Publishes ports on a gateway that may be running.
#[derive(Clone)]
pub struct Ports {
    bound: Arc<Mutex<HashMap<u16, Holds>>>,
    openings: mpsc::UnboundedSender<Port>,
}

impl Ports {
    /// `named` are published from the start to the end.
    pub(super) fn beside(named: &[Port]) -> (Self, Openings) {
        let (openings, receiver) = mpsc::unbounded_channel();
        let always = |port: &Port| (port.number, Arc::new(|| true) as Holds);
        let bound = Arc::new(Mutex::new(named.iter().map(always).collect()));
        (Self { bound, openings }, receiver)
    }

    pub fn is_open(&self, port: u16) -> bool {
        let holds = lock(&self.bound).get(&port).cloned();
        holds.is_some_and(|holds| holds())
    }

    /// A connection is let in only while `holds` says so. The port stays bound until the gateway stops.
    pub fn open(
        &self,
        port: u16,
        holds: impl Fn() -> bool + Send + Sync + 'static,
    ) -> io::Result<()> {
        let was_open = self.is_open(port);
        let mut bound = lock(&self.bound);
        if !bound.contains_key(&port) {
            let sent = self.openings.send(Port::bind(port)?);
            sent.map_err(|_| io::Error::other("the gateway has stopped"))?;
        }
        if !was_open {
            bound.insert(port, Arc::new(holds));
        }
        Ok(())
    }
}

pub struct Publisher {
    way: Arc<WayIn>,
    later: Option<Ports>,
    named: Vec<Published>,
    automatic: Mutex<VecDeque<Published>>,
}

/// Dropping it closes the port, and leaves its connections open.
struct Published {
    number: u16,
    accepting: JoinSet<()>,
}

struct WayIn {
    gate: Arc<Gate>,
    broker: tokio::sync::Mutex<UnixDatagram>,
}

impl Publisher {
    pub fn new(gate: &Arc<Gate>, broker: OwnedFd, ports: Vec<Port>) -> io::Result<Self> {
        let way = Arc::new(WayIn {
            gate: Arc::clone(gate),
            broker: UnixDatagram::from_std(broker.into())?.into(),
        });
        let named = ports.into_iter().map(|port| way.open(port, None, None));
        Ok(Self {
            named: named.collect::<io::Result<_>>()?,
            way,
            later: None,
            automatic: Mutex::default(),
        })
    }

    pub fn take_orders(&mut self, ports: Ports, mut openings: Openings) {
        let (way, ports) = (Arc::clone(&self.way), self.later.insert(ports).clone());
        tokio::spawn(async move {
            let mut open = Vec::new();
            while let Some(port) = openings.recv().await {
                open.push(way.open(port, None, Some(ports.clone())));
            }
        });
    }

    pub fn publishes(&self, port: u16) -> bool {
        let automatic = lock(&self.automatic);
        let mut all = self.named.iter().chain(&*automatic);
        let later = self.later.as_ref();
        all.any(|published| published.number == port)
            || later.is_some_and(|ports| lock(&ports.bound).contains_key(&port))
    }

    /// A confined program has started to listen at `address`.
    pub fn listening(&self, address: SocketAddr, caller: Caller) {
        let gate = &self.way.gate;
        let policy = gate.policy();
        let Some(rule) = &policy.options.local_binding else {
            return;
        };
        let port = address.port();
        if self.publishes(port) {
            return;
        }
        let target = Target {
            host: LOOPBACK[0].into(),
            port,
        };
        let attempt = Attempt {
            gate,
            caller: Some(&caller),
            passage: None,
            target: &target,
            via: Via::Listen,
        };
        match Port::bind(port).and_then(|port| self.way.open(port, Some(address.ip()), None)) {
            Ok(published) => {
                attempt.record_allowed(rule, None);
                let mut automatic = lock(&self.automatic);
                automatic.push_front(published);
                automatic.truncate(AUTOMATIC_PORTS);
            }
            Err(error) => {
                let detail = format!("the server runs, but is not published on the host: {error}");
                attempt.refuse(
                    rule,
                    Some(detail),
                    "use a port that is free on the host".to_owned(),
                );
            }
        }
    }
}

impl WayIn {
    /// `bound` is the server's own address, where that is known. `later` may close the port again.
    fn open(
        self: &Arc<Self>,
        port: Port,
        bound: Option<IpAddr>,
        later: Option<Ports>,
    ) -> io::Result<Published> {
        let mut published = Published {
            number: port.number,
            accepting: JoinSet::new(),
        };
        let bound = bound
            .map(|a| a.to_canonical())
            .filter(|a| !a.is_unspecified());
        for listener in port.listeners {
            listener.set_nonblocking(true)?;
            let (way, listener) = (Arc::clone(self), TcpListener::from_std(listener)?);
            let later = later.clone();
            published.accepting.spawn(async move {
                loop {
                    let (outside, _) = relay::accept(&listener).await;
                    if later.as_ref().is_none_or(|it| it.is_open(port.number)) {
                        tokio::spawn(Arc::clone(&way).lead_in(outside, bound, port.number));
                    } else {
                        relay::reset(&outside);
                    }
                }
            });
        }
        Ok(published)
    }

    async fn lead_in(self: Arc<Self>, outside: TcpStream, bound: Option<IpAddr>, port: u16) {
        let Some(_slot) = self.gate.slot() else {
            self.gate.record_full(None);
            return relay::reset(&outside);
        };
        for address in bound.into_iter().chain(LOOPBACK) {
            if let Ok(inside) = self.connect(SocketAddr::new(address, port)).await {
                let (opening, unflushed) = (async { Some(Vec::new()) }, self.gate.relay.hold());
                return self
                    .gate
                    .relay
                    .run(
                        &Activity::default(),
                        [&inside, &outside],
                        opening,
                        unflushed,
                    )
                    .await;
            }
        }
        relay::reset(&outside);
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = self
            .socket(if address.is_ipv4() {
                INWARD_V4
            } else {
                INWARD_V6
            })
            .await?;
        let socket = TcpSocket::from_std_stream(socket.into());
        let stream = timeout(limits::DIAL_TIME, socket.connect(address)).await??;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    /// A socket stays in the network namespace that it was made in, so the broker makes it.
    async fn socket(&self, family: u8) -> io::Result<OwnedFd> {
        let broker = self.broker.lock().await;
        broker.send(&[family]).await?;
        let receive = || {
            Ok(cordon_protocol::receive_descriptors(&*broker, &mut [0])?
                .1
                .pop())
        };
        let socket = broker.async_io(Interest::READABLE, receive).await?;
        socket.ok_or_else(|| io::ErrorKind::AddrNotAvailable.into())
    }
}
