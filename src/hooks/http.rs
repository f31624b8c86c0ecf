//! Words the request of an HTTP hook, under `allowedHttpHookUrls` and `httpHookAllowedEnvVars`.

use bytes::Bytes;
use cordon_policy::Rule;
use cordon_policy::hooks::{Hooks, Post};
use cordon_policy::network::wildcard;
use hyper::header::{
    CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderName, HeaderValue, TRANSFER_ENCODING,
};
use hyper::{Request, Uri};

/// No message quotes the URL or a header's value: either may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its URL must be http:// or https://, with no login and no . or .. in its path")]
    Url,
    #[error("its URL is not in allowedHttpHookUrls ({})", .0.origin)]
    Unlisted(Box<Rule>),
    #[error("its header \"{0}\" has a name or value that cannot be sent")]
    Header(String),
}

/// `variable` looks a name up in the operator's environment.
pub fn request(
    post: &Post,
    hooks: &Hooks,
    input: &[u8],
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Request<Bytes>, Error> {
    let url = post.url.parse().ok().filter(is_plain).ok_or(Error::Url)?;
    if let Some((patterns, rule)) = &hooks.only_urls
        && !patterns.iter().any(|pattern| covers(pattern, &url))
    {
        return Err(Error::Unlisted(Box::new(rule.clone())));
    }
    let sendable = |name: &str| {
        let mut lists = [&post.variables].into_iter().chain(&hooks.only_variables);
        lists
            .all(|list| list.iter().any(|listed| listed == name))
            .then(|| variable(name))?
    };
    let mut request = Request::new(Bytes::copy_from_slice(input));
    *request.method_mut() = hyper::Method::POST;
    *request.uri_mut() = url;
    let headers = request.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    for (name, value) in &post.headers {
        let header = HeaderName::try_from(name).ok();
        let header =
            header.filter(|header| ![HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(header));
        let value = HeaderValue::try_from(expand(value, sendable)).ok();
        let (header, value) = header
            .zip(value)
            .ok_or_else(|| Error::Header(name.clone()))?;
        headers.insert(header, value);
    }
    Ok(request)
}

/// Whether every reader takes the URL to mean the same.
pub fn is_plain(url: &Uri) -> bool {
    let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
    matches!(url.scheme_str(), Some("http" | "https"))
        && url
            .authority()
            .is_some_and(|authority| !authority.as_str().contains('@'))
        && !path
            .split(['/', '\\'])
            .any(|segment| matches!(segment, "." | ".."))
}

/// A `*` stays within the scheme, the host and port, or the path, so that `https://*.a.test/*`
/// cannot match a path on another host. A pattern with no path that ends in `*` covers every path.
pub fn covers(pattern: &str, url: &Uri) -> bool {
    let (scheme, rest) = pattern.split_once("://").unwrap_or(("*", pattern));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let path = match path {
        "" if authority.ends_with('*') => "*",
        "" => "/",
        path => path,
    };
    let matches_in_any_case = |pattern: &str, text: Option<&str>| {
        text.is_some_and(|text| wildcard(&pattern.to_ascii_lowercase(), &text.to_ascii_lowercase()))
    };
    let query = url
        .query()
        .map(|query| format!("?{query}"))
        .unwrap_or_default();
    matches_in_any_case(scheme, url.scheme_str())
        && matches_in_any_case(
            authority,
            url.authority().map(|authority| authority.as_str()),
        )
        && wildcard(path, &format!("{}{query}", url.path()))
}

/// Replaces `$NAME` and `${NAME}`, by nothing where `value` gives none.
fn expand(text: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let braced = piece
            .strip_prefix('{')
            .and_then(|rest| rest.split_once('}'));
        let (name, rest) = braced.unwrap_or(piece.split_at(end.unwrap_or(piece.len())));
        match name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            true => expanded.extend([&value(name).unwrap_or_default(), rest]),
            false => expanded.extend(["$", piece]),
        }
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stays_within_its_part_of_the_url() {
        for (pattern, url, expected) in [
            ("https://a.test/*", "https://A.test/x?y", true),
            ("https://a.test/*", "https://a.test", true),
            ("https://a.test/*", "http://a.test/x", false),
            ("https://a.test/*", "https://a.test.b.test/x", false),
            ("https://a.test", "https://a.test/x", false),
            ("https://a.test/x", "https://a.test/x?y", false),
            ("https://*.a.test/*", "https://b.a.test/x", true),
            ("https://*.a.test/*", "https://b.test/.a.test/x", false),
            ("http://localhost:*", "http://localhost:8080/x", true),
            ("*", "https://a.test/x", true),
        ] {
            assert_eq!(
                covers(pattern, &url.parse().unwrap()),
                expected,
                "{pattern} on {url}"
            );
        }
    }

    #[test]
    fn a_url_that_hides_where_it_leads_is_refused() {
        for url in [
            "http://a.test:1@b.test/",
            "http://a.test/x/../y",
            "http://a.test/%2e%2E/",
            "ftp://a.test/",
        ] {
            assert!(!is_plain(&url.parse().unwrap()), "{url}");
        }
        assert!(is_plain(&"https://a.test/x..y".parse().unwrap()));
    }

    #[test]
    fn variables_expand_once_and_unknown_ones_to_nothing() {
        let value = |name: &str| (name == "A").then(|| "$B".to_owned());
        assert_eq!(expand("$A ${A}x $B/ $5 $ ${", value), "$B $Bx / $5 $ ${");
    }
}
