//! The hosts and ports that one rule covers.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};

use super::host::{self, Host, HostError, Name};

/// `host`, `*.host`, `a-*.host`, `*`, an address or a CIDR range, each with an optional `:port`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    Any,
    Name(Name),
    /// In each label `*` stands for any characters but a dot. With `beneath`, one label or more
    /// must come before these.
    Wild {
        beneath: bool,
        labels: Vec<String>,
    },
    Range(IpNet),
}

impl HostPattern {
    /// Whether the host is covered, on some port at least.
    pub fn matches_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::Any, _) => true,
            (Hosts::Name(ours), Host::Name(name)) => ours == name,
            (Hosts::Wild { beneath, labels }, Host::Name(name)) => {
                let mut given = name.as_str().rsplit('.');
                let mut wanted = labels.iter().rev();
                wanted.all(|label| given.next().is_some_and(|g| wildcard(label, g)))
                    && given.next().is_some() == *beneath
            }
            (Hosts::Range(range), Host::Ip(address)) => range.contains(address),
            _ => false,
        }
    }

    pub fn matches(&self, host: &Host, port: u16) -> bool {
        self.covers_port(port) && self.matches_host(host)
    }

    pub fn covers_port(&self, port: u16) -> bool {
        self.port.is_none_or(|ours| ours == port)
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The addresses, if the pattern is a literal address or range.
    pub fn range(&self) -> Option<IpNet> {
        match self.hosts {
            Hosts::Range(range) => Some(range),
            _ => None,
        }
    }

    /// The whole labels that every name it covers ends in, which may be none, or else its range.
    pub(super) fn ending(&self) -> String {
        match &self.hosts {
            Hosts::Name(name) => name.as_str().to_owned(),
            Hosts::Wild { labels, .. } => {
                let wild = labels.iter().rposition(|label| label.contains('*'));
                labels[wild.map_or(0, |wild| wild + 1)..].join(".")
            }
            Hosts::Range(range) => range.to_string(),
            Hosts::Any => String::new(),
        }
    }

    /// Whether the pattern spells out `localhost` or names beneath it.
    pub fn names_localhost(&self) -> bool {
        match &self.hosts {
            Hosts::Name(name) => name.is_localhost(),
            Hosts::Wild { labels, .. } => labels.last().is_some_and(|last| last == "localhost"),
            Hosts::Any | Hosts::Range(_) => false,
        }
    }
}

impl FromStr for HostPattern {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let text = text.trim();
        if text.contains("://") {
            return Err(HostError::Url);
        }
        if let Some((address, rest)) = text.split_once('/') {
            return parse_range(address, rest);
        }
        let (text, port) = host::split_port(text)?;
        let hosts = if text == "*" {
            Hosts::Any
        } else if text.contains('*') {
            parse_wild(text)?
        } else {
            match text.parse()? {
                Host::Name(name) => Hosts::Name(name),
                Host::Ip(address) => Hosts::Range(address.into()),
            }
        };
        Ok(Self { hosts, port })
    }
}

/// `10.0.0.0/8`, `fd00::/8`, `[fd00::]/8` or `[fd00::/8]`, split at the slash.
fn parse_range(address: &str, rest: &str) -> Result<HostPattern, HostError> {
    let address = address.trim_start_matches('[').trim_end_matches(']');
    let address: IpAddr = address.parse().map_err(|_| HostError::Url)?;
    let (length, port) = host::split_port(rest)?;
    let length = length.trim_end_matches(']').parse();
    let length: u8 = length.map_err(|_| HostError::Range)?;
    let range = match (address, address.to_canonical()) {
        (IpAddr::V6(_), IpAddr::V4(mapped)) if length >= 96 => {
            Ipv4Net::new(mapped, length - 96).map(IpNet::V4)
        }
        _ => IpNet::new(address, length),
    };
    let hosts = Hosts::Range(range.map_err(|_| HostError::Range)?.trunc());
    Ok(HostPattern { hosts, port })
}

fn parse_wild(text: &str) -> Result<Hosts, HostError> {
    let text = host::to_ascii(text)?;
    let text = text.strip_suffix('.').unwrap_or(&text);
    host::check_labels(&text.replace('*', "x"))?;
    // `192.168.*.*` looks like a range, but as a pattern over names it would match no address.
    if text
        .bytes()
        .all(|b| b.is_ascii_digit() || b"*.".contains(&b))
        && text.bytes().any(|b| b.is_ascii_digit())
    {
        return Err(HostError::Range);
    }
    let rest = text.strip_prefix("*.");
    Ok(Hosts::Wild {
        beneath: rest.is_some(),
        labels: rest.unwrap_or(text).split('.').map(str::to_owned).collect(),
    })
}

/// Matches `text` against a pattern in which `*` stands for any run of characters.
pub fn wildcard(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|t| t.strip_suffix(last));
    between.is_some_and(|between| {
        let mut parts = middle.split('*');
        let found = parts.try_fold(between, |left, part| Some(left.split_once(part)?.1));
        found.is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_what_it_says_and_no_more() {
        for (pattern, target, expected) in [
            ("a.test", "A.test.:1", true),
            (" A.Test. ", "a.test:1", true),
            ("a.test", "b.a.test:1", false),
            ("*.a.test", "c.b.a.test:1", true),
            ("*.a.test", "a.test:1", false),
            ("*.a.test", "xa.test:1", false),
            ("*.bücher.test", "www.xn--bcher-kva.test:1", true),
            ("api-*.a.test", "api-eu.a.test:1", true),
            ("api-*.a.test", "api-eu.x.a.test:1", false),
            ("a*b*a.test", "aba.test:1", true),
            ("a*a.test", "a.test:1", false),
            ("a.*", "a.test:1", true),
            ("a.*", "a.b.test:1", false),
            ("a.test:443", "a.test:22", false),
            ("*:22", "192.0.2.1:22", true),
            ("*:22", "a.test:23", false),
            ("10.0.0.0/8", "10.9.8.7:1", true),
            ("10.0.0.0/8:5432", "10.9.8.7:1", false),
            ("10.0.0.0/8", "[::ffff:10.0.0.1]:1", true),
            ("::ffff:10.0.0.0/104", "10.0.0.1:1", true),
            ("10.0.0.0/8", "10.0.0.1.a.test:1", false),
            ("fd00::/8", "[fd12::1]:1", true),
            ("[fd00::/8]:22", "[fd12::1]:22", true),
            ("[fd00::]/8:22", "[fd12::1]:23", false),
            ("[2001:db8::1]:22", "[2001:db8:0::1]:22", true),
        ] {
            let (host, port) = Host::with_port(target).unwrap();
            let parsed: HostPattern = pattern.parse().unwrap();
            assert_eq!(
                parsed.matches(&host, port.unwrap()),
                expected,
                "{pattern} {target}"
            );
        }
    }

    #[test]
    fn a_pattern_that_would_match_nothing_is_an_error() {
        for (pattern, error) in [
            ("https://a.test", HostError::Url),
            ("a.test/path", HostError::Url),
            ("10.0.0.0/33", HostError::Range),
            ("192.168.*.*", HostError::Range),
            (".a.test", HostError::EmptyLabel),
            ("a.test,b.test", HostError::Character(',')),
        ] {
            assert_eq!(pattern.parse::<HostPattern>(), Err(error), "{pattern}");
        }
    }
}
