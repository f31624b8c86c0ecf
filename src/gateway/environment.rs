//! The variables and files that lead confined programs to the gateway.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use cordon_protocol::net::PROXY_PORT;

use super::Environment;

/// Settings of single tools that beat the common variables, and would name the operator's proxy.
const OVERRIDING: [&str; 9] = [
    "CARGO_HTTP_PROXY",
    "FTP_PROXY",
    "GRPC_PROXY",
    "NPM_CONFIG_HTTPS_PROXY",
    "NPM_CONFIG_NOPROXY",
    "NPM_CONFIG_PROXY",
    "PIP_PROXY",
    "YARN_HTTPS_PROXY",
    "YARN_HTTP_PROXY",
];

pub fn point_at_proxy(env: &mut Environment) {
    env.retain(|name, _| !OVERRIDING.iter().any(|o| name.eq_ignore_ascii_case(o)));
    let http = format!("http://127.0.0.1:{PROXY_PORT}");
    for (name, value) in [
        ("HTTP_PROXY", http.as_str()),
        ("HTTPS_PROXY", &http),
        // The port speaks SOCKS too, but httpx fails to start if it is told so and lacks socksio.
        ("ALL_PROXY", &http),
        ("NO_PROXY", "localhost,.localhost,127.0.0.1,::1,0.0.0.0"),
    ] {
        env.insert(name.into(), value.into());
        env.insert(name.to_ascii_lowercase().into(), value.into());
    }
}

/// Such as an SSH agent's. A program that misses one would fail with no refusal to explain it.
pub fn sockets_in_tmp(env: &Environment) -> Vec<OsString> {
    let values = env.values().filter_map(|value| value.to_str());
    let paths = values.map(|value| Path::new(value.trim_start_matches("unix://")));
    let sockets = paths.filter(|path| path.starts_with("/tmp") && cordon_files::is_socket(path));
    sockets.map(OsString::from).collect()
}

/// Sends every lookup but the sandbox's own names to the DNS stub. An entry of the host's
/// `/etc/hosts` would give programs an address where the rules want a name, so the gateway alone
/// reads that file.
///
/// A file that is absent needs no stand-in: resolvers then ask 127.0.0.1.
pub fn resolver_files() -> Vec<(PathBuf, Vec<u8>)> {
    let system = rustix::system::uname();
    let hostname = system.nodename().to_string_lossy();
    let hosts = format!("127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.0.1 {hostname}\n");
    // Resolvers append the host name's domain to a name that fails, unless they are given another.
    let search = if hostname.contains('.') {
        "search .\n"
    } else {
        ""
    };
    let switch = fs::read_to_string("/etc/nsswitch.conf").ok();
    let files = [
        ("/etc/hosts", Some(hosts)),
        (
            "/etc/resolv.conf",
            Some(format!("nameserver 127.0.0.1\n{search}")),
        ),
        (
            "/etc/nsswitch.conf",
            switch.as_deref().and_then(plain_switch),
        ),
    ];
    let real = |(path, text): (&str, Option<String>)| {
        let bytes = text?.into_bytes();
        Some((fs::canonicalize(path).ok()?, bytes))
    };
    files.into_iter().filter_map(real).collect()
}

/// The name-service configuration with host lookups kept from daemons such as systemd-resolved,
/// which are out of reach. `None` if it is so already.
fn plain_switch(text: &str) -> Option<String> {
    let is_plain = |line: &str| match line.trim_start().strip_prefix("hosts:") {
        Some(sources) => sources.split_whitespace().eq(["files", "dns"]),
        None => true,
    };
    let lines = text.lines().map(|line| {
        if is_plain(line) {
            line
        } else {
            "hosts: files dns"
        }
    });
    (!text.lines().all(is_plain)).then(|| lines.flat_map(|line| [line, "\n"]).collect())
}
