//! The operator's own proxies, to which allowed connections are chained.

use std::io;
use std::net::Ipv4Addr;

use base64::prelude::{BASE64_STANDARD, Engine};
use cordon_http::{Io, Route};
use cordon_policy::network::{Host, HostPattern, Upstreams};
use cordon_text::printable;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::{Position, Url};

use super::target::Target;
use super::{limits, socks};

pub struct Proxy {
    pub address: Target,
    pub protocol: Protocol,
    /// User name and password.
    pub login: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http,
    /// HTTP, spoken to the proxy over TLS.
    Https,
    Socks,
}

/// Whether a proxy has opened a tunnel.
pub enum Tunnelling {
    Open,
    /// The proxy answered 403, as Squid does for every port but 443.
    Forbidden(io::Error),
}

/// A proxy that is named wrongly fails the connections meant for it. It is never passed by.
type Named = Option<Result<Proxy, String>>;

pub struct Routes {
    plain: Named,
    tunnels: Named,
    /// For clients that did not speak HTTP to the gateway, if it differs.
    others: Named,
    /// The same, but not for the web's ports: a SOCKS proxy in `ALL_PROXY`.
    beyond_the_web: Named,
    bypass: Vec<HostPattern>,
}

impl Routes {
    pub fn new(settings: &Upstreams, variable: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| {
            let set = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
            set(&name.to_ascii_lowercase()).or_else(|| set(name))
        };
        let local = |port: Option<u16>, protocol| {
            let host = Host::Ip(Ipv4Addr::LOCALHOST.into());
            let address = Target { host, port: port? };
            Some(Ok(Proxy {
                address,
                protocol,
                login: None,
            }))
        };
        if settings.http_port.is_some() || settings.socks_port.is_some() {
            let web = || {
                local(settings.http_port, Protocol::Http)
                    .or(local(settings.socks_port, Protocol::Socks))
            };
            return Self {
                plain: web(),
                tunnels: web(),
                others: local(settings.socks_port, Protocol::Socks),
                beyond_the_web: None,
                bypass: Vec::new(),
            };
        }
        let from_variable = |name| Some(Proxy::parse(name, &variable(name)?));
        let from_setting = |url: &Option<String>| Some(Proxy::parse("parentProxy", url.as_ref()?));
        let in_settings = settings.http.is_some() || settings.https.is_some();
        // Where settings name the proxy, a variable cannot lead around it.
        let bypass = settings
            .no_proxy
            .clone()
            .or_else(|| variable("NO_PROXY").filter(|_| !in_settings));
        Self {
            plain: from_setting(&settings.http)
                .or_else(|| from_variable("HTTP_PROXY"))
                .or_else(|| from_variable("ALL_PROXY")),
            tunnels: from_setting(&settings.https)
                .or_else(|| from_setting(&settings.http))
                .or_else(|| {
                    ["HTTPS_PROXY", "ALL_PROXY", "HTTP_PROXY"]
                        .into_iter()
                        .find_map(from_variable)
                }),
            others: None,
            beyond_the_web: from_variable("ALL_PROXY")
                .filter(|proxy| !in_settings && proxy.as_ref().is_ok_and(Proxy::is_socks)),
            bypass: parse_bypass(&bypass.unwrap_or_default()),
        }
    }

    pub fn for_plain_http(&self, target: &Target) -> Option<io::Result<&Proxy>> {
        self.unless_bypassed(&self.plain, target)
    }

    pub fn for_tunnel(&self, target: &Target, speaks_http: bool) -> Option<io::Result<&Proxy>> {
        let is_web = matches!(target.port, 80 | 443) || speaks_http && target.port != 22;
        let proxy = match (&self.others, &self.beyond_the_web) {
            (Some(_), _) if !speaks_http => &self.others,
            (_, Some(_)) if !is_web => &self.beyond_the_web,
            _ => &self.tunnels,
        };
        self.unless_bypassed(proxy, target)
    }

    fn unless_bypassed<'a>(
        &self,
        proxy: &'a Named,
        target: &Target,
    ) -> Option<io::Result<&'a Proxy>> {
        let local = match &target.host {
            Host::Name(name) => name.is_localhost(),
            Host::Ip(address) => address.is_loopback(),
        };
        if local
            || self
                .bypass
                .iter()
                .any(|p| p.matches(&target.host, target.port))
        {
            return None;
        }
        Some(
            proxy
                .as_ref()?
                .as_ref()
                .map_err(|why| io::Error::other(why.clone())),
        )
    }
}

/// As curl reads `NO_PROXY`: a name covers itself and everything beneath it.
fn parse_bypass(list: &str) -> Vec<HostPattern> {
    let entries = list
        .split([',', ' ', ';'])
        .filter(|entry| !entry.is_empty());
    let spellings = entries.flat_map(|entry| {
        let bare = entry.trim_start_matches("*.").trim_start_matches('.');
        [bare.parse(), format!("*.{bare}").parse()]
    });
    spellings.flatten().collect()
}

impl Proxy {
    /// The error leaves the URL out, since it may hold a password.
    fn parse(source: &str, url: &str) -> Result<Self, String> {
        let url = url.trim();
        let assumed = if url.contains("://") { "" } else { "http://" };
        let malformed =
            || format!("{source} does not name a host and port (in a password, write / as %2F)");
        let url = format!("{assumed}{url}");
        // People leave these bare in a password, where a URL would end at them.
        let url = url
            .replace('#', "%23")
            .replace('?', "%3F")
            .replace('\\', "%5C");
        let url = Url::parse(&url).map_err(|_| malformed())?;
        let (protocol, default_port) = match url.scheme() {
            "http" => (Protocol::Http, 80),
            "https" => (Protocol::Https, 443),
            "socks5" | "socks5h" | "socks" => (Protocol::Socks, 1080),
            _ => {
                return Err(format!(
                    "{source} must start with http://, https:// or socks5://"
                ));
            }
        };
        // With a bare `/` in the password, the user's name would pass for the host.
        let host = url
            .host_str()
            .filter(|_| matches!(&url[Position::BeforePath..], "" | "/"));
        let host = host
            .and_then(|host| host.parse().ok())
            .ok_or_else(malformed)?;
        let decode = |text| percent_decode_str(text).collect();
        let has_login = !url.username().is_empty() || url.password().is_some();
        Ok(Self {
            address: Target {
                host,
                port: url.port().unwrap_or(default_port),
            },
            protocol,
            login: has_login.then(|| {
                (
                    decode(url.username()),
                    decode(url.password().unwrap_or_default()),
                )
            }),
        })
    }

    pub fn is_socks(&self) -> bool {
        self.protocol == Protocol::Socks
    }

    /// The value for `Proxy-Authorization`.
    fn authorization(&self) -> Option<String> {
        let (user, password) = self.login.as_ref()?;
        let pair = [&user[..], password].join(&b':');
        Some(format!("Basic {}", BASE64_STANDARD.encode(pair)))
    }

    /// How a plain HTTP request is worded for it.
    pub fn route(&self) -> Route {
        match self.is_socks() {
            true => Route::Server,
            false => Route::Proxy(self.authorization()),
        }
    }

    pub fn blame(&self, error: io::Error) -> io::Error {
        io::Error::new(
            error.kind(),
            format!("the upstream proxy {}: {error}", self.address),
        )
    }

    pub async fn open_tunnel(
        &self,
        stream: &mut TcpStream,
        target: &Target,
    ) -> io::Result<Tunnelling> {
        let opened = if self.is_socks() {
            socks::request(stream, target, self.login.as_ref())
                .await
                .map(|()| Tunnelling::Open)
        } else {
            self.request(stream, target).await
        };
        opened.map_err(|error| self.blame(error))
    }

    async fn request(&self, stream: &mut impl Io, target: &Target) -> io::Result<Tunnelling> {
        let login = self
            .authorization()
            .map(|value| format!("Proxy-Authorization: {value}\r\n"));
        let login = login.unwrap_or_default();
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
        stream.write_all(request.as_bytes()).await?;
        loop {
            let status = read_status(stream).await?;
            let code = status.split(' ').nth(1).and_then(|code| code.parse().ok());
            let refusal = io::Error::other(format!("it answered {:.100}", printable(status)));
            match code {
                // An interim answer precedes the real one (RFC 9110, 15.2).
                Some(100 | 102..200u16) => {}
                Some(200..300) => return Ok(Tunnelling::Open),
                Some(403) => return Ok(Tunnelling::Forbidden(self.blame(refusal))),
                _ => return Err(refusal),
            }
        }
    }
}

/// The first line of an answer. It reads single bytes, since what follows the head is the tunnel's.
async fn read_status(stream: &mut impl Io) -> io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if head.len() == limits::HEAD_BYTES {
            return Err(io::Error::other("its answer is too long"));
        }
        head.push(stream.read_u8().await?);
    }
    let head = String::from_utf8_lossy(&head);
    Ok(head.lines().next().unwrap_or_default().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(settings: &Upstreams, variables: &[(&str, &str)], target: &str) -> String {
        let variable = |name: &str| Some(variables.iter().find(|v| v.0 == name)?.1.to_owned());
        let (host, port) = Host::with_port(target).unwrap();
        let target = Target {
            host,
            port: port.unwrap(),
        };
        match Routes::new(settings, variable).for_tunnel(&target, true) {
            None => "direct".to_owned(),
            Some(Ok(proxy)) => format!(
                "{} {}",
                proxy.address,
                proxy.authorization().unwrap_or_default()
            ),
            Some(Err(error)) => error.to_string(),
        }
    }

    #[test]
    fn proxy_variables_are_read_as_people_write_them() {
        for (value, expected) in [
            ("proxy.test:3128", "proxy.test:3128 "),
            (" HTTP://Proxy.test/ ", "proxy.test:80 "),
            (
                "http://a%40b:p@ss@[2001:db8::1]:8080",
                "[2001:db8::1]:8080 Basic YUBiOnBAc3M=",
            ),
            ("http://a:b#c?@p.test", "p.test:80 Basic YTpiI2M/"),
            (
                "http://a:1/b@p.test",
                "HTTPS_PROXY does not name a host and port (in a password, write / as %2F)",
            ),
            ("", "direct"),
            (
                "ftp://me:secret@proxy.test",
                "HTTPS_PROXY must start with http://, https:// or socks5://",
            ),
        ] {
            assert_eq!(
                route(
                    &Upstreams::default(),
                    &[("HTTPS_PROXY", value)],
                    "a.test:443"
                ),
                expected
            );
        }
    }

    #[tokio::test]
    async fn an_interim_answer_is_passed_over_and_the_tunnels_bytes_are_left() {
        let proxy = Proxy::parse("", "p.test:1").unwrap();
        let (mut ours, mut theirs) = tokio::io::duplex(1024);
        let answer = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n\r\nS";
        theirs.write_all(answer).await.unwrap();
        proxy.request(&mut ours, &proxy.address).await.unwrap();
        assert_eq!(ours.read_u8().await.unwrap(), b'S');
    }

    #[test]
    fn no_proxy_covers_names_beneath_ranges_and_ports() {
        let variables = [
            ("https_proxy", "p.test:1"),
            ("NO_PROXY", "a.test, .b.test,10.0.0.0/8,c.test:22"),
        ];
        for (target, direct) in [
            ("x.a.test:443", true),
            ("xa.test:443", false),
            ("b.test:443", true),
            ("10.1.2.3:443", true),
            ("c.test:22", true),
            ("c.test:443", false),
            ("localhost:443", true),
        ] {
            assert_eq!(
                route(&Upstreams::default(), &variables, target) == "direct",
                direct,
                "{target}"
            );
        }
    }

    #[test]
    fn variables_do_not_lead_around_a_proxy_that_settings_name() {
        let settings = Upstreams {
            http: Some("corp.test:1".into()),
            ..Upstreams::default()
        };
        let variables = [("HTTPS_PROXY", "mine.test:2"), ("NO_PROXY", "*")];
        assert_eq!(route(&settings, &variables, "a.test:443"), "corp.test:1 ");
    }
}
