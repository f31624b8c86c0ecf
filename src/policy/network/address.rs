//! Addresses that lead to this machine or its surroundings, and so need a literal grant.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guarded {
    Loopback,
    LinkLocal,
    Metadata,
    /// Assigned to one of this machine's interfaces. Only the gateway can know that.
    Own,
    /// Unspecified, multicast or broadcast. Linux takes the first for loopback.
    NotUnicast,
}

/// Where clouds serve instance credentials.
const METADATA: [IpAddr; 9] = [
    IpAddr::V4(Ipv4Addr::new(169, 254, 169, 254)),
    IpAddr::V4(Ipv4Addr::new(169, 254, 170, 2)),
    IpAddr::V4(Ipv4Addr::new(169, 254, 170, 23)),
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

impl Guarded {
    /// The class of the address itself. See [`forms`] for an address inside it.
    pub fn of(address: IpAddr) -> Option<Self> {
        match address {
            _ if METADATA.contains(&address) => Some(Self::Metadata),
            _ if address.is_loopback() => Some(Self::Loopback),
            _ if address.is_unspecified() || address.is_multicast() => Some(Self::NotUnicast),
            IpAddr::V4(v4) if v4.is_broadcast() || v4.octets()[0] == 0 => Some(Self::NotUnicast),
            IpAddr::V4(v4) if v4.is_link_local() => Some(Self::LinkLocal),
            IpAddr::V6(v6) if v6.is_unicast_link_local() => Some(Self::LinkLocal),
            _ => None,
        }
    }

    /// Whether whoever allowed `range` meant the addresses of this class in it. `127.0.0.0/8`
    /// means loopback; `0.0.0.0/0` does not, and no range means a metadata service.
    pub(super) fn is_meant_by(self, range: IpNet) -> bool {
        let ends = [range.network(), range.broadcast()];
        ends[0] == ends[1]
            || matches!(self, Self::Loopback | Self::LinkLocal)
                && ends.iter().all(|&end| Self::of(end) == Some(self))
    }
}

impl fmt::Display for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Loopback => "loopback addresses",
            Self::LinkLocal => "link-local addresses",
            Self::Metadata => "cloud metadata addresses",
            Self::Own => "this machine's own addresses",
            Self::NotUnicast => "unspecified, multicast and broadcast addresses",
        })
    }
}

/// The address, then the IPv4 address that a translator or tunnel would deliver it to, if any.
pub fn forms(address: IpAddr) -> impl Iterator<Item = IpAddr> {
    let address = address.to_canonical();
    let inner = match address {
        IpAddr::V6(v6) => embedded(v6).map(IpAddr::V4),
        IpAddr::V4(_) => None,
    };
    std::iter::once(address).chain(inner)
}

fn embedded(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let join = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => None,
        // IPv4-compatible, SIIT, the two NAT64 prefixes, 6to4 and ISATAP.
        [0, 0, 0, 0, 0 | 0xffff, 0, high, low]
        | [0x64, 0xff9b, 0 | 1, _, _, _, high, low]
        | [0x2002, high, low, ..]
        | [_, _, _, _, 0 | 0x200, 0x5efe, high, low] => Some(join(high, low)),
        // Teredo stores the client's address inverted.
        [0x2001, 0, _, _, _, _, high, low] => Some(join(!high, !low)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_classed_by_where_it_leads() {
        for (text, class) in [
            ("127.9.9.9", Some(Guarded::Loopback)),
            ("::1", Some(Guarded::Loopback)),
            ("::ffff:127.0.0.1", Some(Guarded::Loopback)),
            ("::127.0.0.1", Some(Guarded::Loopback)),
            ("2002:7f00:1::", Some(Guarded::Loopback)),
            ("2001:0:1:2:3:4:80ff:fffe", Some(Guarded::Loopback)),
            ("64:ff9b::169.254.169.254", Some(Guarded::Metadata)),
            ("fd00:ec2::254", Some(Guarded::Metadata)),
            ("169.254.1.1", Some(Guarded::LinkLocal)),
            ("fe80::1", Some(Guarded::LinkLocal)),
            ("0.0.0.0", Some(Guarded::NotUnicast)),
            ("::", Some(Guarded::NotUnicast)),
            ("224.0.0.1", Some(Guarded::NotUnicast)),
            ("10.0.0.1", None),
            ("fd12::1", None),
            ("64:ff9b::192.0.2.1", None),
        ] {
            assert_eq!(
                forms(text.parse().unwrap()).find_map(Guarded::of),
                class,
                "{text}"
            );
        }
    }
}
