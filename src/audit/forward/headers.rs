//! The admin's file of headers, which may be secret.

use std::io;
use std::path::Path;

use cordon_policy::audit::Forwarding;
use cordon_text::printable;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};

/// Read for each request, so that a token can be replaced. An error never quotes the file.
pub fn read(forwarding: &Forwarding) -> io::Result<HeaderMap> {
    let Some(file) = &forwarding.headers_file else {
        return Ok(HeaderMap::new());
    };
    parse(file).map_err(|why| io::Error::other(format!("{}: {why}", printable(file))))
}

fn parse(file: &Path) -> io::Result<HeaderMap> {
    let text = std::fs::read_to_string(file)?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let name: HeaderName = name.trim().parse().ok()?;
        Some((name, HeaderValue::from_str(value.trim()).ok()?))
    };
    let malformed = |number| io::Error::other(format!("line {number} is not `Name: value`"));
    (1..)
        .zip(lines)
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| header(line).ok_or_else(|| malformed(number)))
        .collect()
}
