//! The keys of `sandbox.network`.

use super::{ALLOW_READ, ALLOWED_DOMAINS};
use crate::key::Power::{Loosens, LoosensIf, Tightens};
use crate::key::Scope::Personal;
use crate::key::Shape::{Any, Either, Flag, Table};
use crate::key::{Key, Shape};

pub const DENIED_DOMAINS: &str = "sandbox.network.deniedDomains";
pub const CLOSED_RANGES: &str = "sandbox.network.deniedResolvedAddresses";
pub const REASONS: &str = "sandbox.network.deniedDomainReasons";
pub const PUBLISH: &str = "cordon.publish";
pub const LOCAL_BINDING: &str = "sandbox.network.allowLocalBinding";
pub const LOCAL_PORTS: &str = "sandbox.network.allowLocalPorts";
pub const UNIX_SOCKETS: &str = "sandbox.network.allowUnixSockets";
pub const SSH: &str = "cordon.ssh";
pub const ALL_UNIX_SOCKETS: &str = "sandbox.network.allowAllUnixSockets";
pub const HTTP_PORT: &str = "sandbox.network.httpProxyPort";
pub const SOCKS_PORT: &str = "sandbox.network.socksProxyPort";
pub const PARENT_PROXY: &str = "sandbox.network.parentProxy";
pub const STRIP_HEADERS: &str = "sandbox.network.stripResponseHeaders";
pub const REFUSE_OPAQUE: &str = "sandbox.network.refuseOpaqueTunnels";
pub const HOST_MATCH: &str = "sandbox.network.requireHostMatch";
pub const STRICT: &str = "sandbox.network.strictAllowlist";
pub const TERMINATE: &str = "sandbox.network.tlsTerminate";

const RULES: Shape = Shape::TEXTS_OR_TABLES;
/// A confined program cannot listen on a lower one.
const UNPRIVILEGED_PORTS: Shape = Shape::List(&Shape::Integer(1024, 65535));

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    Key::new(ALLOWED_DOMAINS, Shape::TEXTS, Loosens, "Hosts that may be reached."),
    Key::new(DENIED_DOMAINS, Shape::TEXTS, Tightens, "Hosts that may not be reached, whatever allows them."),
    Key::new(CLOSED_RANGES, Shape::TEXTS, Tightens, "Addresses and ranges that allowed names may not resolve to."),
    Key::new(REASONS, Shape::Map(&Shape::String), Tightens, "What to tell a client that an entry of deniedDomains refuses."),
    Key::new("sandbox.network.allow", RULES, Loosens, "Hosts or requests that are allowed.").acts_as(&[ALLOWED_DOMAINS]),
    Key::new("sandbox.network.allowRead", RULES, Loosens, "Where GET and HEAD are allowed.").acts_as(&[ALLOWED_DOMAINS]),
    Key::new("sandbox.network.allowWrite", RULES, Loosens, "Where every method is allowed.").acts_as(&[ALLOWED_DOMAINS]),
    Key::new("sandbox.network.ask", RULES, Tightens, "Hosts or requests that need a person's yes."),
    Key::new("sandbox.network.askRead", RULES, Tightens, "Where every request needs a person's yes."),
    Key::new("sandbox.network.askWrite", RULES, Tightens, "Where all but GET and HEAD need a person's yes."),
    Key::new("sandbox.network.deny", RULES, Tightens, "Hosts or requests that are refused."),
    Key::new("sandbox.network.denyRead", RULES, Tightens, "Where every request is refused."),
    Key::new("sandbox.network.denyWrite", RULES, Tightens, "Where all but GET and HEAD are refused."),
    Key::new(PUBLISH, UNPRIVILEGED_PORTS, Loosens, "Ports of confined servers to put on the host's loopback.").acts_as(&[LOCAL_BINDING]),
    Key::new(LOCAL_BINDING, Flag, Loosens, "Put every confined server on the host's loopback."),
    Key::new(LOCAL_PORTS, Shape::PORTS, Loosens, "Ports of the host's loopback that may be reached.").acts_as(&[ALLOWED_DOMAINS]),
    Key::new(UNIX_SOCKETS, Shape::TEXTS, Loosens, "The host's Unix sockets that may be reached, or folders of them."),
    Key::new(ALL_UNIX_SOCKETS, Flag, Loosens, "Every Unix socket with a readable path may be reached.").acts_as(&[UNIX_SOCKETS]),
    Key::new(SSH, Flag, Loosens, "ssh may use your agent, and read your configuration, known hosts and public keys.").acts_as(&[UNIX_SOCKETS, ALLOW_READ]),
    Key::new(HTTP_PORT, Shape::PORT, Loosens, "An HTTP proxy on the host's loopback to chain to.").scope(Personal),
    Key::new(SOCKS_PORT, Shape::PORT, Loosens, "A SOCKS5 proxy on the host's loopback to chain to.").scope(Personal),
    Key::new(PARENT_PROXY, Table, Loosens, "The proxy to chain to: http, https and noProxy.").scope(Personal),
    Key::new(TERMINATE, Either(&[Flag, Table]), LoosensIf(|_| true), "Read HTTPS traffic, for request rules and masked credentials.").scope(Personal),
    Key::new(STRIP_HEADERS, Shape::TEXTS, Tightens, "Headers to remove from responses."),
    Key::new(REFUSE_OPAQUE, Flag, Tightens, "Refuse all traffic but HTTP that the gateway can read."),
    Key::new(HOST_MATCH, Flag, Tightens, "A TLS server name must be the tunnel's own host."),
    Key::new(STRICT, Flag, Tightens, "Refuse an unlisted host without asking a person."),
    Key::ignored("sandbox.network.trustGitOverSsh", Any, "SSH follows the same rules as any other connection"),
    Key::ignored("sandbox.network.allowPlaintextHeaderSet", Flag, "there are no request callbacks"),
    Key::unenforced("sandbox.network.mitmProxy", Table),
    Key::irrelevant("sandbox.network.default"),
    Key::irrelevant("sandbox.network.covers"),
    Key::irrelevant("sandbox.network.ambiguousRequestTarget"),
];
