//! A registry of the test's own, under a real registry's names, in a private network.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, thread};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::World;

const ADDRESS: &str = "192.0.2.7";

/// A world in which `https://HOST/PATH` is the file `../outside/HOST/PATH`, for these hosts.
/// A folder's is its `index.json` or `index.html`.
/// `../outside/ca.pem` holds the authority, and the variables of most tools name it.
pub fn world_with_registry(hosts: &[&str]) -> World {
    let mut world = World::with_private_network();
    let names = format!("127.0.0.1 localhost\n{ADDRESS} {}\n", hosts.join(" "));
    world.managed("/etc/hosts", names);
    let (authority, config) = certify(hosts);
    let authority = world.write(world.outside.join("ca.pem"), authority);
    for name in [
        "CARGO_HTTP_CAINFO",
        "GIT_SSL_CAINFO",
        "npm_config_cafile",
        "PIP_CERT",
        "SSL_CERT_FILE",
    ] {
        world.env.insert(name.into(), authority.clone().into());
    }
    let (listener, files) = (world.listen_elsewhere(ADDRESS, 443), world.outside.clone());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (config, files) = (Arc::clone(&config), files.clone());
            thread::spawn(move || serve(client, config, &files));
        }
    });
    world
}

/// Gives an authority's certificate, and a server's settings with one that it has signed.
pub fn certify(hosts: &[&str]) -> (String, Arc<ServerConfig>) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
    params
        .distinguished_name
        .push(DnType::CommonName, "Test authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();

    let names: Vec<_> = hosts.iter().map(|host| host.to_string()).collect();
    let mut params = CertificateParams::new(names).unwrap();
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate().unwrap();
    let chain = vec![params.signed_by(&key, &authority).unwrap().into()];
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    #[allow(deprecated, reason = "the provider that Cordon itself builds with")]
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    (
        authority.pem(),
        config.with_single_cert(chain, key).unwrap().into(),
    )
}

/// Answers one request.
fn serve(client: TcpStream, config: Arc<ServerConfig>, files: &Path) -> io::Result<()> {
    let mut tls = StreamOwned::new(ServerConnection::new(config).unwrap(), client);
    let lines = BufReader::new(&mut tls).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = head.first().and_then(|line| line.split([' ', '?']).nth(1));
    let (Some(host), Some(path)) = (tls.conn.server_name(), path) else {
        return Ok(());
    };
    let mut file = PathBuf::from(format!("{}/{host}{path}", files.display()));
    let mut kind = "application/octet-stream";
    if file.join("index.json").is_file() {
        kind = match path.starts_with("/simple/") {
            true => "application/vnd.pypi.simple.v1+json",
            false => "application/json",
        };
        file.push("index.json");
    } else if path.ends_with('/') {
        file.push("index.html");
        kind = "text/html";
    }
    let (status, body) = match fs::read(file) {
        Ok(body) => ("200 OK", body),
        Err(_) => ("404 Not Found", Vec::new()),
    };
    let length = body.len();
    write!(
        tls,
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n"
    )?;
    tls.write_all(b"Cache-Control: max-age=600\r\nConnection: close\r\n\r\n")?;
    if !head[0].starts_with("HEAD ") {
        tls.write_all(&body)?;
    }
    tls.conn.send_close_notify();
    tls.flush()
}
