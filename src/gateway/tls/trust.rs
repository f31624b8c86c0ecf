//! Makes confined programs trust the session's authority, beside the system's roots.

use std::ffi::OsString;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use cordon_http::tls::{Certificate, read_roots, system_roots};
use cordon_text::printable;
use ring::digest;

use crate::Environment;

const BUNDLE: &str = "/dev/cordon/ca-bundle.pem";
const JAVA_STORE: &str = "/dev/cordon/ca-bundle.jks";

const VARIABLES: [&str; 11] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// The roots in these files. Each file that gives none gets a warning.
pub fn read_extra(files: &[PathBuf], warnings: &mut Vec<String>) -> Vec<Certificate> {
    let read = |file: &PathBuf| {
        let why = match read_roots(file) {
            Ok(roots) if !roots.is_empty() => return roots,
            Ok(_) => "it holds no PEM certificate".to_owned(),
            Err(error) => error.to_string(),
        };
        let file = printable(file);
        warnings.push(format!(
            "extraCaCertPaths: {file} is not trusted: {}",
            printable(why)
        ));
        Vec::new()
    };
    files.iter().flat_map(read).collect()
}

/// Sets the variables, and gives the files that they name. The system's roots are in them too,
/// for hosts whose traffic is not read.
pub fn install(
    authority: &Certificate,
    extra: &[Certificate],
    env: &mut Environment,
) -> [(PathBuf, Vec<u8>); 2] {
    let mut roots = vec![authority.clone()];
    roots.extend(system_roots());
    roots.extend_from_slice(extra);
    // npm's `cafile`, if the user has one, replaces Node's roots.
    env.retain(|name, _| !name.eq_ignore_ascii_case("npm_config_cafile"));
    for name in VARIABLES.into_iter().chain(["npm_config_cafile"]) {
        env.insert(name.into(), BUNDLE.into());
    }
    let java: &mut OsString = env.entry("JAVA_TOOL_OPTIONS".into()).or_default();
    if !java.is_empty() {
        java.push(" ");
    }
    java.push(format!("-Djavax.net.ssl.trustStore={JAVA_STORE}"));
    [
        (BUNDLE.into(), pem(&roots)),
        (JAVA_STORE.into(), java_key_store(&roots)),
    ]
}

fn pem(roots: &[Certificate]) -> Vec<u8> {
    let mut text = String::new();
    for root in roots {
        text.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in root.chunks(48) {
            BASE64_STANDARD.encode_string(line, &mut text);
            text.push('\n');
        }
        text.push_str("-----END CERTIFICATE-----\n");
    }
    text.into_bytes()
}

/// The JKS format, version 2, with the customary password. Every Java reads it.
fn java_key_store(roots: &[Certificate]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, 2, roots.len() as u32]
        .map(u32::to_be_bytes)
        .concat();
    for (index, root) in roots.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("root-{index}")));
        store.extend(0u64.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((root.len() as u32).to_be_bytes());
        store.extend(root.iter());
    }
    let password: Vec<u8> = "changeit"
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();
    let sealed = [&password[..], b"Mighty Aphrodite", &store].concat();
    store.extend(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &sealed).as_ref());
    store
}
