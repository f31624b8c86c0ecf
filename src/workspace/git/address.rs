//! Where the address of a remote leads, by the rules of git's transports.

use bstr::ByteSlice;
use percent_encoding::percent_decode;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    /// A path on this machine, relative or not, perhaps from `~/`.
    Local(Vec<u8>),
    /// The same, on a machine that `ssh` reaches. That may well be this one.
    Ssh(Vec<u8>),
    /// A server that git speaks to by itself.
    Server,
}

impl Address {
    /// `None` for one that could run a program: git has a helper for `helper::address` and for an
    /// unknown scheme, `ext::` runs the address, and one that starts with `-` is an option.
    pub fn parse(text: &[u8]) -> Option<Self> {
        if text.iter().any(u8::is_ascii_control) || text.starts_with(b"-") {
            return None;
        }
        let is_scheme = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let (scheme, rest) = text.split_at(text.iter().take_while(is_scheme).count());
        if let Some(place) = rest.strip_prefix(b"://") {
            let place: Vec<u8> = percent_decode(place).collect();
            let (host, path) = place.split_at(place.find_byte(b'/').unwrap_or(place.len()));
            return match scheme {
                b"http" | b"https" => Some(Self::Server),
                b"git" | b"ftp" | b"ftps" => is_host(host).then_some(Self::Server),
                b"file" if !place.contains(&b'[') => local(path).map(Self::Local),
                b"ssh" | b"git+ssh" | b"ssh+git" => {
                    let from_home = path
                        .strip_prefix(b"/")
                        .filter(|path| path.starts_with(b"~"));
                    ssh(host, from_home.unwrap_or(path))
                }
                _ => None,
            };
        }
        // The colons of an IPv6 address, which stands in brackets, do not end the host.
        let start = text.find_byte(b']').filter(|_| text.contains_str("]:"));
        let colon = text.find_byte(b':');
        match colon.filter(|colon| !text[..*colon].contains(&b'/')) {
            _ if rest.starts_with(b"::") => None,
            Some(colon) => {
                let (host, path) = text.split_at(start.map_or(colon, |end| end + 1));
                ssh(host, path.strip_prefix(b":")?)
            }
            // Git cuts what looks like such a host off a path too.
            None if text.starts_with(b"[") || text.contains_str("@[") => None,
            None => local(text).map(Self::Local),
        }
    }
}

/// Older versions of ssh paste the user and the host into the shell line of a `ProxyCommand`.
fn is_host(host: &[u8]) -> bool {
    !host.starts_with(b"-")
        && !host.iter().any(u8::is_ascii_control)
        && host.find_byteset(b"`$;|&<>(){}'\"\\ /").is_none()
}

fn ssh(host: &[u8], path: &[u8]) -> Option<Address> {
    let path = match path {
        [b'/', ..] | [b'~'] | [b'~', b'/', ..] => path.to_vec(),
        // `~name` may be the user's own name.
        [b'~', ..] => [b"~", &path[path.find_byte(b'/').unwrap_or(path.len())..]].concat(),
        _ => [b"~/", path].concat(),
    };
    (is_host(host) && !path.iter().any(u8::is_ascii_control)).then_some(Address::Ssh(path))
}

/// Another user's home is not looked up.
fn local(path: &[u8]) -> Option<Vec<u8>> {
    let is_odd =
        path.iter().any(u8::is_ascii_control) || matches!(path, [b'~', next, ..] if *next != b'/');
    (!is_odd).then(|| path.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_as_git_reads_it() {
        let local = |path: &str| Some(Address::Local(path.into()));
        let ssh = |path: &str| Some(Address::Ssh(path.into()));
        for (text, address) in [
            ("https://u:p$@[::1]:8/a", Some(Address::Server)),
            ("../a (1)", local("../a (1)")),
            ("./a:b", local("./a:b")),
            ("file://host/a%2fb", local("/a/b")),
            ("git@host:a/b.git", ssh("~/a/b.git")),
            ("git@[::1]:/a", ssh("/a")),
            ("ssh://git@[::1]/~me/a", ssh("~/a")),
            ("ext::sh -c x", None),
            ("odd://x", None),
            ("--upload-pack=x", None),
            ("ssh://-oProxyCommand=x/a", None),
            ("`x`@host:a", None),
            ("file:///a%00b", None),
            ("a@[b]/c", None),
            ("~root/a", None),
        ] {
            assert_eq!(Address::parse(text.as_bytes()), address, "{text}");
        }
    }
}
