//! Reads a client's first bytes, and the whole TLS hello if they start one.

use cordon_policy::network::Host;
use rustls::server::Acceptor;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Tls;
use crate::{limits, relay};

/// A fatal `access_denied` alert.
pub const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

pub enum Opening {
    Tls(Hello),
    /// It starts like TLS, so a server might find a name in it that we did not.
    Unreadable(String),
    Other,
}

pub struct Hello {
    pub name: Option<Host>,
    /// What the client offers by ALPN.
    pub protocols: Vec<Vec<u8>>,
}

impl Hello {
    pub fn may_carry_http(&self) -> bool {
        self.protocols.is_empty() || self.http_protocols().next().is_some()
    }

    pub fn http_protocols(&self) -> impl Iterator<Item = &Vec<u8>> {
        let is_http = |name: &&Vec<u8>| matches!(&name[..], b"h2" | b"http/1.1" | b"http/1.0");
        self.protocols.iter().filter(is_http)
    }
}

/// Reads until it is clear what the client speaks. All that was read is added to `bytes`.
pub async fn read_opening(from: &TcpStream, bytes: &mut Vec<u8>, tls: &Tls) -> Opening {
    if bytes.is_empty() {
        *bytes = relay::read_some(from).await.unwrap_or_default();
    }
    let read = async {
        let mut reader = Reader::default();
        loop {
            if let Some(opening) = reader.advance(bytes) {
                return opening;
            }
            match relay::read_some(from).await {
                Ok(more) if !more.is_empty() => bytes.extend(more),
                // Too few bytes to hold a name, and no more can follow.
                _ if reader.fed == 0 => return Opening::Other,
                _ => return Opening::Unreadable("the hello ends early".to_owned()),
            }
        }
    };
    let late = |_| Opening::Unreadable("the hello took too long".to_owned());
    timeout(tls.handshake_time, read).await.unwrap_or_else(late)
}

#[derive(Default)]
pub struct Reader {
    acceptor: Acceptor,
    fed: usize,
}

impl Reader {
    /// `bytes` is all that has arrived. `None` asks for more.
    pub fn advance(&mut self, bytes: &[u8]) -> Option<Opening> {
        if !starts_like_tls(bytes)? {
            return Some(Opening::Other);
        }
        while self.fed < bytes.len() {
            match self.acceptor.read_tls(&mut &bytes[self.fed..]) {
                Ok(length @ 1..) if self.fed < limits::HELLO_BYTES => self.fed += length,
                _ => return Some(Opening::Unreadable("the hello is too long".to_owned())),
            }
            match self.acceptor.accept() {
                Ok(None) => {}
                Ok(Some(accepted)) => return Some(describe(&accepted.client_hello())),
                Err((error, _)) => return Some(Opening::Unreadable(error.to_string())),
            }
        }
        None
    }
}

fn describe(hello: &rustls::server::ClientHello<'_>) -> Opening {
    let protocols = hello
        .alpn()
        .into_iter()
        .flatten()
        .map(<[u8]>::to_vec)
        .collect();
    match hello.server_name().map(str::parse).transpose() {
        Ok(name) => Opening::Tls(Hello { name, protocols }),
        Err(error) => Opening::Unreadable(format!("in the server name, {error}")),
    }
}

/// Servers are lenient about a first record's version, and some skip an alert or a
/// `change_cipher_spec` before the hello. `None` while too few bytes are there to tell.
fn starts_like_tls(bytes: &[u8]) -> Option<bool> {
    match bytes {
        [22, 3, ..]
        | [22, 0..16, _, _, _, 1, ..]
        | [22, 0..16, _, 0, 0, 22, ..]
        | [21, 0..16, _, 0, 2, 1, ..]
        | [20, 0..16, _, 0, 1, 1, ..] => Some(true),
        [20..=22] => None,
        [20..=22, 0..16, rest @ ..] if rest.len() < 4 => None,
        _ => Some(false),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The handshake message, without its record header, made long by its ALPN list.
    fn hello_for(name: &'static str) -> Vec<u8> {
        let config = cordon_http::tls::client_builder()
            .with_root_certificates(rustls::RootCertStore::empty());
        let mut config = config.with_no_client_auth();
        config.alpn_protocols = (0..20).map(|n| vec![b'a' + n; 200]).collect();
        let mut client =
            rustls::ClientConnection::new(Arc::new(config), name.try_into().unwrap()).unwrap();
        let mut record = Vec::new();
        client.write_tls(&mut record).unwrap();
        record.split_off(5)
    }

    fn records(message: &[u8], size: usize) -> Vec<u8> {
        let record =
            |part: &[u8]| [&[22, 3, 1], &(part.len() as u16).to_be_bytes()[..], part].concat();
        message.chunks(size).flat_map(record).collect()
    }

    fn read(bytes: &[u8], step: usize) -> Option<Opening> {
        let mut reader = Reader::default();
        let mut ends = (1..)
            .map(|n| (n * step).min(bytes.len()))
            .take(bytes.len().div_ceil(step));
        ends.find_map(|end| reader.advance(&bytes[..end]))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 40, ..Default::default() })]

        #[test]
        fn the_name_is_found_however_the_hello_is_cut(record in 1..5000usize, segment in 1..3000usize) {
            let Some(Opening::Tls(hello)) = read(&records(&hello_for("A.test"), record), segment) else {
                panic!("no hello");
            };
            prop_assert_eq!(hello.name, "a.test".parse().ok());
        }
    }

    #[test]
    fn a_record_before_the_hello_does_not_hide_its_name() {
        let hello = records(&hello_for("a.test"), 16384);
        for before in [
            &[21, 3, 1, 0, 2, 1, 90][..],
            &[20, 3, 3, 0, 1, 1],
            &[22, 3, 1, 0, 0],
        ] {
            match read(&[before, &hello].concat(), 1) {
                Some(Opening::Tls(hello)) => assert!(hello.name.is_some()),
                other => assert!(matches!(other, Some(Opening::Unreadable(_)))),
            }
        }
    }

    #[test]
    fn other_protocols_pass_at_once() {
        for first in [
            &b"S"[..],
            b"GET /",
            b"\0\0\0\x08",
            b"\x16\x01\0\0\x07\0\0\0",
        ] {
            assert!(matches!(read(first, first.len()), Some(Opening::Other)));
        }
    }
}
