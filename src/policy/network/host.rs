//! The one parser of host names and addresses. Rules, proxy requests, SOCKS requests, DNS
//! questions, TLS server names and `Host` headers all pass through it, so no two of them can read
//! one spelling in two ways.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;
/// Leaves room for a longest name that is spelt in four-byte characters.
const MAX_INPUT: usize = 4 * MAX_NAME;

/// A DNS name in lower-case ASCII, with no trailing dot, that no resolver takes for an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Name(Box<str>);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `localhost` and the names beneath it, which always mean loopback (RFC 6761).
    pub fn is_localhost(&self) -> bool {
        &*self.0 == "localhost" || self.0.ends_with(".localhost")
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Host {
    Name(Name),
    /// Never a v4-mapped IPv6 address: that is held as the IPv4 address it stands for.
    Ip(IpAddr),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    #[error("the host is empty")]
    Empty,
    #[error("a host name has at most {MAX_NAME} characters, and {MAX_LABEL} between dots")]
    TooLong,
    #[error("a host name has no empty part between dots")]
    EmptyLabel,
    #[error("a host name cannot contain {0:?}")]
    Character(char),
    #[error("not a valid international host name")]
    International,
    #[error("write an IPv4 address as four decimal numbers, such as 192.0.2.1")]
    Ipv4,
    #[error("not a valid IPv6 address")]
    Ipv6,
    #[error("a port is a number from 1 to 65535")]
    Port,
    #[error("write a host such as example.com, without a scheme or a path")]
    Url,
    #[error("not a valid address range, such as 10.0.0.0/8")]
    Range,
}

impl Host {
    /// Parses `host`, `host:port`, `[v6]`, `[v6]:port` or a bare IPv6 address.
    pub fn with_port(text: &str) -> Result<(Self, Option<u16>), HostError> {
        if text.contains('/') {
            return Err(HostError::Url);
        }
        let (host, port) = split_port(text)?;
        Ok((host.parse()?, port))
    }

    /// The form for a URL or a CONNECT request, with brackets around an IPv6 address.
    pub fn authority(&self, port: u16) -> String {
        match self {
            Self::Ip(IpAddr::V6(address)) => format!("[{address}]:{port}"),
            _ => format!("{self}:{port}"),
        }
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Ip(address.to_canonical())
    }
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        if text.len() > MAX_INPUT {
            return Err(HostError::TooLong);
        }
        let bracketed = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
        if let Some(address) = bracketed.or(text.contains(':').then_some(text)) {
            let address: Ipv6Addr = address.parse().map_err(|_| HostError::Ipv6)?;
            return Ok(IpAddr::V6(address).into());
        }
        let ascii = to_ascii(text)?;
        let name = ascii.strip_suffix('.').unwrap_or(&ascii);
        check_labels(name)?;
        if ends_in_number(name) {
            let address: Ipv4Addr = name.parse().map_err(|_| HostError::Ipv4)?;
            return Ok(Self::Ip(address.into()));
        }
        Ok(Self::Name(Name(name.into())))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name.as_str()),
            Self::Ip(address) => address.fmt(f),
        }
    }
}

/// Takes a trailing `:port` off. Two colons or more outside brackets are an IPv6 address.
pub(super) fn split_port(text: &str) -> Result<(&str, Option<u16>), HostError> {
    match text.rsplit_once(':') {
        Some((host, port))
            if !port.contains(']') && (host.ends_with(']') || !host.contains(':')) =>
        {
            let digits = port.bytes().all(|b| b.is_ascii_digit());
            match port.parse() {
                Ok(port @ 1..) if digits => Ok((host, Some(port))),
                _ => Err(HostError::Port),
            }
        }
        _ => Ok((text, None)),
    }
}

pub(super) fn to_ascii(text: &str) -> Result<String, HostError> {
    if text.is_ascii() {
        return Ok(text.to_ascii_lowercase());
    }
    idna::domain_to_ascii_cow(text.as_bytes(), idna::AsciiDenyList::EMPTY)
        .map(Cow::into_owned)
        .map_err(|_| HostError::International)
}

pub(super) fn check_labels(name: &str) -> Result<(), HostError> {
    if name.is_empty() {
        return Err(HostError::Empty);
    }
    let fits = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    if let Some(c) = name.chars().find(|c| !fits(c)) {
        return Err(HostError::Character(c));
    }
    if name.len() > MAX_NAME || name.split('.').any(|label| label.len() > MAX_LABEL) {
        return Err(HostError::TooLong);
    }
    if name.split('.').any(str::is_empty) {
        return Err(HostError::EmptyLabel);
    }
    Ok(())
}

/// `getaddrinfo` reads `2130706433`, `0x7f.1` and `0177.0.0.1` as addresses, so none is a name.
fn ends_in_number(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or(name);
    match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|b| b.is_ascii_hexdigit()),
        None => last.bytes().all(|b| b.is_ascii_digit()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_spelling_of_a_host_gives_one_value() {
        for (text, host, port) in [
            ("Example.COM.", "example.com", None),
            ("example.com:443", "example.com", Some(443)),
            ("bücher.example", "xn--bcher-kva.example", None),
            ("ｅｘａｍｐｌｅ。com", "example.com", None),
            ("_srv.intranet", "_srv.intranet", None),
            ("192.0.2.1.", "192.0.2.1", None),
            ("[2001:DB8:0::1]:22", "2001:db8::1", Some(22)),
            ("[2001:db8::1]", "2001:db8::1", None),
            ("2001:db8::1", "2001:db8::1", None),
            ("[::ffff:c000:201]:80", "192.0.2.1", Some(80)),
        ] {
            let parsed = Host::with_port(text).unwrap();
            assert_eq!((&*parsed.0.to_string(), parsed.1), (host, port), "{text}");
        }
    }

    #[test]
    fn what_could_be_read_in_two_ways_is_refused() {
        for (text, error) in [
            ("", HostError::Empty),
            (".", HostError::Empty),
            ("a..b", HostError::EmptyLabel),
            ("a.b..", HostError::EmptyLabel),
            ("a.test\0.b.test", HostError::Character('\0')),
            ("user@a.test", HostError::Character('@')),
            ("a%2etest", HostError::Character('%')),
            ("a.test ", HostError::Character(' ')),
            ("2130706433", HostError::Ipv4),
            ("0x7f.1", HostError::Ipv4),
            ("0177.0.0.1", HostError::Ipv4),
            ("127.1", HostError::Ipv4),
            ("[fe80::1%eth0]", HostError::Ipv6),
            ("[a.test]", HostError::Ipv6),
            ("a.test:0", HostError::Port),
            ("a.test:+80", HostError::Port),
            ("a.test:65536", HostError::Port),
            ("https://a.test", HostError::Url),
            (&"a".repeat(64), HostError::TooLong),
            (&"a.".repeat(200), HostError::TooLong),
        ] {
            assert_eq!(Host::with_port(text), Err(error), "{text:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn a_printed_host_parses_to_itself(text in r"[0-9a-fA-FxX.:\[\]_üß。-]{0,12}") {
            if let Ok((host, _)) = Host::with_port(&text) {
                prop_assert_eq!(Host::with_port(&host.authority(1)), Ok((host, Some(1))));
            }
        }
    }
}
