//! Headers that concern one connection, and so end at the gateway (RFC 9110, 7.6.1).

use hyper::header::{
    CONNECTION, CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue, TE, TRANSFER_ENCODING, UPGRADE,
};

const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "http2-settings",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "upgrade",
];

pub fn size(headers: &HeaderMap) -> usize {
    headers
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len())
        .sum()
}

pub fn overrides_method(headers: &HeaderMap) -> bool {
    let names = [
        "x-http-method",
        "x-http-method-override",
        "x-method-override",
    ];
    names.into_iter().any(|name| headers.contains_key(name))
}

/// Returns whether the request asks to switch protocols. A switch to another form of HTTP is
/// dropped, since the requests after it would pass unread.
pub fn prepare_request(headers: &mut HeaderMap) -> bool {
    let is_http = |protocol: String| {
        ["h2", "http", "tls"]
            .iter()
            .any(|name| protocol.starts_with(name))
    };
    let upgrade = headers
        .get(UPGRADE)
        .cloned()
        .filter(|_| !tokens(headers, &UPGRADE).any(is_http));
    let wants_trailers = tokens(headers, &TE).any(|token| token == "trailers");
    strip(headers, upgrade.clone());
    headers.remove(TE);
    if wants_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    upgrade.is_some()
}

pub fn prepare_response(headers: &mut HeaderMap, switched: bool, unwanted: &[String]) {
    let upgrade = headers.get(UPGRADE).cloned().filter(|_| switched);
    strip(headers, upgrade);
    if tokens(headers, &TRANSFER_ENCODING).eq(["chunked"]) {
        headers.remove(TRANSFER_ENCODING);
    }
    for name in unwanted {
        headers.remove(name);
    }
}

fn strip(headers: &mut HeaderMap, upgrade: Option<HeaderValue>) {
    // With both, the next server might find the end of the body elsewhere than we do.
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    let named: Vec<_> = tokens(headers, &CONNECTION).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}

fn tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = String> + use<'a> {
    let values = headers.get_all(name).into_iter();
    let tokens = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    tokens.map(|token| String::from_utf8_lossy(token.trim_ascii()).to_ascii_lowercase())
}
