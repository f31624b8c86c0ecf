//! SOCKS5 (RFC 1928, RFC 1929): as a server to the sandbox, and as a client of an upstream proxy.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use cordon_http::Io;
use cordon_policy::network::Host;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::target::Target;

pub const VERSION: u8 = 5;
const LOGIN_VERSION: u8 = 1;
const CONNECT: u8 = 1;

const NO_LOGIN: u8 = 0;
const PASSWORD: u8 = 2;
const NO_METHOD: u8 = 0xff;

const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

pub const SUCCEEDED: u8 = 0;
pub const NOT_ALLOWED: u8 = 2;
pub const HOST_UNREACHABLE: u8 = 4;
pub const CONNECTION_REFUSED: u8 = 5;
const UNSUPPORTED_COMMAND: u8 = 7;
const UNSUPPORTED_ADDRESS: u8 = 8;

pub async fn read_request(stream: &mut impl Io) -> io::Result<Result<Target, u8>> {
    stream.read_u8().await?;
    if !read_counted(stream).await?.contains(&NO_LOGIN) {
        stream.write_all(&[VERSION, NO_METHOD]).await?;
        return Err(ErrorKind::Unsupported.into());
    }
    stream.write_all(&[VERSION, NO_LOGIN]).await?;
    let [version, command, _] = read_array(stream).await?;
    let target = read_address(stream).await?;
    Ok(match (version, command) {
        (VERSION, CONNECT) => target.filter(|t| t.port != 0).ok_or(UNSUPPORTED_ADDRESS),
        _ => Err(UNSUPPORTED_COMMAND),
    })
}

pub async fn reply(stream: &mut TcpStream, code: u8) -> io::Result<()> {
    stream
        .write_all(&[VERSION, code, 0, IPV4, 0, 0, 0, 0, 0, 0])
        .await
}

/// Asks the proxy at the other end of `stream` for `target`.
pub async fn request(
    stream: &mut TcpStream,
    target: &Target,
    login: Option<&(Vec<u8>, Vec<u8>)>,
) -> io::Result<()> {
    let methods: &[u8] = if login.is_some() {
        &[NO_LOGIN, PASSWORD]
    } else {
        &[NO_LOGIN]
    };
    stream
        .write_all(&[vec![VERSION], counted(methods)?].concat())
        .await?;
    match (read_array(stream).await?, login) {
        ([VERSION, NO_LOGIN], _) => {}
        ([VERSION, PASSWORD], Some((user, password))) => {
            let login = [vec![LOGIN_VERSION], counted(user)?, counted(password)?];
            stream.write_all(&login.concat()).await?;
            if !matches!(read_array(stream).await?, [_, SUCCEEDED]) {
                return Err(io::Error::other("it refused the user name or password"));
            }
        }
        _ => return Err(io::Error::other("it wants a login that was not given")),
    }
    let (kind, address) = match &target.host {
        Host::Name(name) => (NAME, counted(name.as_str().as_bytes())?),
        Host::Ip(IpAddr::V4(address)) => (IPV4, address.octets().to_vec()),
        Host::Ip(IpAddr::V6(address)) => (IPV6, address.octets().to_vec()),
    };
    let request = [
        &[VERSION, CONNECT, 0, kind],
        &address[..],
        &target.port.to_be_bytes(),
    ];
    stream.write_all(&request.concat()).await?;
    match read_array(stream).await? {
        [VERSION, SUCCEEDED, _] => read_address(stream).await.map(drop),
        [_, code, _] => Err(io::Error::other(format!(
            "it answered with SOCKS code {code}"
        ))),
    }
}

/// `None` for an address that is no valid host.
async fn read_address(stream: &mut impl Io) -> io::Result<Option<Target>> {
    let host = match stream.read_u8().await? {
        IPV4 => Some(IpAddr::from(read_array::<4>(stream).await?).into()),
        IPV6 => Some(IpAddr::from(read_array::<16>(stream).await?).into()),
        NAME => String::from_utf8_lossy(&read_counted(stream).await?)
            .parse()
            .ok(),
        _ => return Ok(None),
    };
    let port = stream.read_u16().await?;
    Ok(host.map(|host| Target { host, port }))
}

async fn read_array<const N: usize>(stream: &mut impl Io) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

async fn read_counted(stream: &mut impl Io) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

fn counted(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let length =
        u8::try_from(bytes.len()).map_err(|_| io::Error::other("the login is too long"))?;
    Ok([&[length], bytes].concat())
}
