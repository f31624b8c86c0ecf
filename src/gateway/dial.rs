//! From an allowed target to a connection: resolve, judge each address, connect to one of those.

use std::io;
use std::net::IpAddr;

use cordon_policy::Rule;
use cordon_policy::network::{Host, NetVerdict, NetworkPolicy, forms};
use cordon_protocol::remote::is_marked;
use hyper::StatusCode;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::gate::{Attempt, Failure, Via};
use super::limits;
use super::resolver::{is_own, race};
use super::upstream::{Protocol, Proxy, Tunnelling};

/// Judges the target, and gives a stream whose other end is the target.
pub async fn open(attempt: Attempt<'_>) -> Result<TcpStream, Failure> {
    match proxy_for_tunnel(attempt)? {
        None => directly(attempt).await,
        Some(proxy) => through(attempt, proxy).await,
    }
}

/// As [`open`], for a client that may go on to speak plain HTTP. `None` if the proxy forbids the
/// tunnel, but may take that client's requests.
pub async fn open_unless_http_only(attempt: Attempt<'_>) -> Result<Option<TcpStream>, Failure> {
    let Some(proxy) = proxy_for_tunnel(attempt)? else {
        return directly(attempt).await.map(Some);
    };
    let mut stream = to_proxy(attempt, proxy).await?;
    let Tunnelling::Forbidden(cause) =
        within(attempt, proxy.open_tunnel(&mut stream, attempt.target)).await?
    else {
        return Ok(Some(stream));
    };
    // After CONNECT a client can be told the reason, which is worth more than a guess.
    let may_be_http = match attempt.via {
        Via::Connect => attempt.target.port == 80,
        _ => attempt.target.port != 443,
    };
    match proxy_for_plain_http(attempt)? {
        Some(_) if may_be_http => Ok(None),
        _ => Err(attempt.unreachable(cause)),
    }
}

fn proxy_for_tunnel(attempt: Attempt<'_>) -> Result<Option<&Proxy>, Failure> {
    let speaks_http = matches!(attempt.via, Via::Http | Via::Connect);
    let proxy = attempt.gate.routes.for_tunnel(attempt.target, speaks_http);
    proxy
        .transpose()
        .map_err(|cause| attempt.unreachable(cause))
}

/// The proxy, if any, that takes the target's `http://` requests.
pub fn proxy_for_plain_http(attempt: Attempt<'_>) -> Result<Option<&Proxy>, Failure> {
    let proxy = attempt.gate.routes.for_plain_http(attempt.target);
    proxy
        .transpose()
        .map_err(|cause| attempt.unreachable(cause))
}

/// Judges the target, and gives a stream for requests that take [`Proxy::route`].
pub async fn for_plain_http(attempt: Attempt<'_>, proxy: &Proxy) -> Result<TcpStream, Failure> {
    match proxy.is_socks() {
        true => through(attempt, proxy).await,
        false => to_proxy(attempt, proxy).await,
    }
}

/// An HTTP proxy's demand for a login is no response for the client, which has none to give.
pub fn check_login(
    attempt: Attempt<'_>,
    proxy: Option<&Proxy>,
    status: StatusCode,
) -> Result<(), Failure> {
    match proxy {
        Some(proxy) if !proxy.is_socks() && status == StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
            let cause = io::Error::other("it answered 407: it wants a valid login");
            Err(attempt.unreachable(proxy.blame(cause)))
        }
        _ => Ok(()),
    }
}

pub async fn directly(attempt: Attempt<'_>) -> Result<TcpStream, Failure> {
    let Attempt { gate, target, .. } = attempt;
    let rule = attempt.admit().await?;
    let found = within(attempt, gate.resolver.resolve(&target.host)).await?;
    refuse_own_server(attempt, &found)?;
    let policy = gate.policy();
    let usable: Vec<_> = found
        .iter()
        .filter(|&&a| refusal(&policy, attempt, a).is_none())
        .copied()
        .collect();
    if usable.is_empty() {
        refuse_any(attempt, &found)?;
    }
    attempt.record_allowed(&rule, None);
    let stream = within(attempt, race(usable, target.port)).await?;
    let address = stream.peer_addr().ok().map(|peer| peer.ip());
    attempt.note(&policy, |reach| reach.address = address);
    Ok(stream)
}

/// A stream to `proxy`, which will be given the target by name. The proxy picks the address, so
/// the target is refused if any that we know of is.
async fn to_proxy(attempt: Attempt<'_>, proxy: &Proxy) -> Result<TcpStream, Failure> {
    let Attempt { gate, target, .. } = attempt;
    let rule = attempt.admit().await?;
    let found = gate.resolver.resolve_if_quick(&target.host).await;
    refuse_own_server(attempt, &found)?;
    refuse_any(attempt, &found)?;
    attempt.record_allowed(&rule, Some(format!("through {}", proxy.address)));
    let connect = async {
        let addresses = gate.resolver.resolve(&proxy.address.host).await?;
        let stream = race(addresses, proxy.address.port).await?;
        if proxy.protocol != Protocol::Https {
            return Ok(stream);
        }
        let secured = gate
            .tls
            .connect(stream, &proxy.address.host, Vec::new())
            .await?;
        gate.relay.bridge(secured)
    };
    within(attempt, async { connect.await.map_err(|e| proxy.blame(e)) }).await
}

async fn through(attempt: Attempt<'_>, proxy: &Proxy) -> Result<TcpStream, Failure> {
    let mut stream = to_proxy(attempt, proxy).await?;
    match within(attempt, proxy.open_tunnel(&mut stream, attempt.target)).await? {
        Tunnelling::Open => Ok(stream),
        Tunnelling::Forbidden(cause) => Err(attempt.unreachable(cause)),
    }
}

/// No rule and no answer opens the way to `cordon agent --server`, where questions are answered.
/// A name with no known address may lead there by way of a proxy.
fn refuse_own_server(attempt: Attempt<'_>, addresses: &[IpAddr]) -> Result<(), Failure> {
    let is_here = |address: IpAddr| address.is_loopback() || is_own(address);
    let mut reached = addresses.iter().flat_map(|&address| forms(address));
    if !is_marked(attempt.target.port) || !addresses.is_empty() && !reached.any(is_here) {
        return Ok(());
    }
    let rule = Rule::built_in("protected", "Cordon's server");
    let remedy = "nothing allows it: a command could answer its own questions there";
    Err(attempt.refuse(&rule, None, remedy.to_owned()))
}

fn refusal<'a>(
    policy: &'a NetworkPolicy,
    attempt: Attempt<'_>,
    address: IpAddr,
) -> Option<NetVerdict<'a>> {
    let target = attempt.target;
    let is_approved = attempt.is_local(policy)
        && policy.lacks_local_port(&address.into(), target.port)
        && attempt
            .passage
            .is_some_and(|it| it.approval(target).is_some());
    let refusal = policy.refuse_address(&target.host, address, target.port, is_own);
    refusal.filter(|_| !is_approved)
}

fn refuse_any(attempt: Attempt<'_>, addresses: &[IpAddr]) -> Result<(), Failure> {
    let policy = attempt.gate.policy();
    let Some((address, verdict)) = addresses
        .iter()
        .find_map(|&a| Some((a, refusal(&policy, attempt, a)?)))
    else {
        return Ok(());
    };
    let named = matches!(attempt.target.host, Host::Name(_));
    let detail = named.then(|| format!("it resolves to {address}"));
    Err(attempt.refuse_by(verdict, &address.into(), detail))
}

async fn within<T>(
    attempt: Attempt<'_>,
    step: impl Future<Output = io::Result<T>>,
) -> Result<T, Failure> {
    let outcome = timeout(limits::DIAL_TIME, step).await;
    let outcome = outcome.unwrap_or_else(|elapsed| Err(elapsed.into()));
    outcome.map_err(|cause| attempt.unreachable(cause))
}
