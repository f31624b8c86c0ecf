//! The server that a client asks for.

use std::fmt;

use cordon_policy::network::Host;
use hyper::Uri;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.host.authority(self.port))
    }
}

/// The server that a request names, and whether it wants the gateway to speak TLS to it.
pub fn target_of(uri: &Uri, is_connect: bool) -> Result<(Target, bool), String> {
    let (default_port, secure) = match (uri.scheme_str(), is_connect) {
        (None, true) => (None, false),
        (Some("http" | "ws"), false) => (Some(80), false),
        (Some("https" | "wss"), false) => (Some(443), true),
        _ => {
            return Err(
                "this is a proxy: ask for an http:// or https:// URL, or CONNECT to host:port"
                    .into(),
            );
        }
    };
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let address = authority.rsplit('@').next().unwrap_or(authority);
    let (host, port) = Host::with_port(address).map_err(|error| error.to_string())?;
    let port = port.or(default_port).ok_or("CONNECT needs a port")?;
    Ok((Target { host, port }, secure))
}
