//! The synthetic addresses that the DNS stub hands out.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};

use cordon_policy::network::Host;
use cordon_protocol::net::{SYNTHETIC_BASE, SYNTHETIC_PREFIX};

/// The addresses after the base, less the broadcast address.
const ADDRESSES: u32 = (1 << (32 - SYNTHETIC_PREFIX)) - 3;
/// Beyond this many the oldest name is forgotten. Its address is not reused for a long time.
const NAMES: usize = 16 * 1024;

/// Which synthetic address stands for which name.
#[derive(Default)]
pub struct Names {
    by_name: HashMap<Host, u32>,
    /// The names of consecutive addresses, starting at `first`.
    in_order: VecDeque<Host>,
    first: u32,
}

impl Names {
    pub fn address_of(&mut self, host: &Host) -> Ipv4Addr {
        let index = self.by_name.get(host).copied();
        let index = index.unwrap_or_else(|| self.add(host));
        (SYNTHETIC_BASE.to_bits() + 1 + index).into()
    }

    fn add(&mut self, host: &Host) -> u32 {
        if self.in_order.len() == NAMES
            && let Some(oldest) = self.in_order.pop_front()
        {
            self.by_name.remove(&oldest);
            self.first = (self.first + 1) % ADDRESSES;
        }
        let index = (self.first + self.in_order.len() as u32) % ADDRESSES;
        self.in_order.push_back(host.clone());
        self.by_name.insert(host.clone(), index);
        index
    }

    pub fn name_of(&self, address: IpAddr) -> Option<Host> {
        let IpAddr::V4(address) = address.to_canonical() else {
            return None;
        };
        let index = address.to_bits().wrapping_sub(SYNTHETIC_BASE.to_bits() + 1);
        let position = (index < ADDRESSES).then(|| (index + ADDRESSES - self.first) % ADDRESSES)?;
        self.in_order.get(position as usize).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_names_keeps_the_table_bounded_and_every_answer_right() {
        let host = |n: u32| format!("n{n}.test").parse::<Host>().unwrap();
        let mut names = Names::default();
        let first = names.address_of(&host(0));
        assert_eq!(names.address_of(&host(0)), first);
        let range = ipnet::Ipv4Net::new(SYNTHETIC_BASE, SYNTHETIC_PREFIX).unwrap();
        for n in 1..ADDRESSES + 10 {
            let address = names.address_of(&host(n));
            assert!(SYNTHETIC_BASE < address && address < range.broadcast());
            assert_eq!(names.name_of(address.into()), Some(host(n)));
            if n as usize == NAMES {
                assert_eq!(names.name_of(first.into()), None);
            }
        }
        assert_eq!((names.by_name.len(), names.in_order.len()), (NAMES, NAMES));
        assert_eq!(names.name_of(SYNTHETIC_BASE.into()), None);
    }
}
