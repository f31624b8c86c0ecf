//! The part of a rule that looks at an HTTP request's method and path.

use percent_encoding::percent_decode_str;

use super::pattern::wildcard;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Methods {
    All,
    /// `GET` and `HEAD`.
    Read,
    /// All but `GET` and `HEAD`.
    Write,
}

/// The requests that a rule covers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Requests {
    methods: Methods,
    /// `*` stays within a segment and `**` spans any number. `None` is every path.
    path: Option<Vec<String>>,
}

/// A request as rules see it.
#[derive(Debug)]
pub struct Request {
    reads: bool,
    /// Decoded, without empty segments.
    segments: Vec<String>,
    /// Servers disagree on where the path leads: it has dot segments, backslashes or NULs.
    ambiguous: bool,
}

impl Request {
    /// `path` is the target as sent, without its query.
    pub fn new(method: &str, path: &str) -> Self {
        let segments = segments(path);
        let ambiguous = segments.iter().any(|segment| {
            let twice = percent_decode_str(without_parameters(segment)).decode_utf8_lossy();
            twice.contains(['\\', '\0']) || twice.split('/').any(|s| s == "." || s == "..")
        });
        Self {
            reads: matches!(method, "GET" | "HEAD"),
            segments,
            ambiguous,
        }
    }
}

impl Requests {
    pub const ALL: Self = Self {
        methods: Methods::All,
        path: None,
    };

    pub fn new(methods: Methods, path: Option<&str>) -> Self {
        let path = path.map(segments).filter(|glob| glob != &["**"]);
        Self { methods, path }
    }

    pub fn is_all(&self) -> bool {
        *self == Self::ALL
    }

    /// For an allow: the request is covered however a server reads it.
    pub(super) fn surely_cover(&self, request: &Request) -> bool {
        self.covers_method(request)
            && self.path.as_ref().is_none_or(|glob| {
                !request.ambiguous && glob_matches(glob, &request.segments, wildcard)
            })
    }

    /// For a deny: some server could read the request as one that is covered.
    pub(super) fn may_cover(&self, request: &Request) -> bool {
        let loosely = |pattern: &str, segment: &str| {
            let (pattern, segment) = (pattern.to_lowercase(), segment.to_lowercase());
            wildcard(&pattern, &segment) || wildcard(&pattern, without_parameters(&segment))
        };
        self.covers_method(request)
            && self.path.as_ref().is_none_or(|glob| {
                request.ambiguous || glob_matches(glob, &request.segments, loosely)
            })
    }

    fn covers_method(&self, request: &Request) -> bool {
        match self.methods {
            Methods::All => true,
            Methods::Read => request.reads,
            Methods::Write => !request.reads,
        }
    }
}

fn segments(path: &str) -> Vec<String> {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let parts = decoded.split('/').filter(|part| !part.is_empty());
    parts.map(str::to_owned).collect()
}

/// Servlet containers drop `;name=value` from each segment.
fn without_parameters(segment: &str) -> &str {
    segment.split(';').next().unwrap_or(segment)
}

/// Only the latest `**` is ever retried, which keeps the cost to the product of the two lengths.
fn glob_matches(glob: &[String], path: &[String], same: impl Fn(&str, &str) -> bool) -> bool {
    let (mut g, mut p, mut retry) = (0, 0, None);
    while p < path.len() {
        match (glob.get(g), retry) {
            (Some(part), _) if part == "**" => {
                g += 1;
                retry = Some((g, p));
            }
            (Some(part), _) if same(part, &path[p]) => (g, p) = (g + 1, p + 1),
            (_, Some((after, from))) => {
                (g, p) = (after, from + 1);
                retry = Some((g, p));
            }
            (_, None) => return false,
        }
    }
    glob[g..].iter().all(|part| part == "**")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allow_needs_every_reading_and_a_deny_needs_one() {
        for (glob, path, allows, denies) in [
            ("/org/**", "/org", true, true),
            ("/org/**", "/org/a/b", true, true),
            ("/org/**", "/organic", false, false),
            ("/org/*", "/org/a/b", false, false),
            ("/**/*.tgz", "/a/-/a-1.tgz", true, true),
            ("/@org/*", "/@org%2fname", true, true),
            ("/org/**", "//%6frg/a", true, true),
            ("/org/**", "/ORG/a", false, true),
            ("/org/**", "/org;x=1/a", false, true),
            ("/org/**", "/org/../other", false, true),
            ("/org/**", "/org/%2e%2e%2fother", false, true),
            ("/org/**", "/org/%252e%252e/other", false, true),
            ("/org/**", "/org/..;/other", false, true),
            ("/org/**", "/org/..%5cother", false, true),
        ] {
            let rule = Requests::new(Methods::All, Some(glob));
            let request = Request::new("GET", path);
            let got = (rule.surely_cover(&request), rule.may_cover(&request));
            assert_eq!(got, (allows, denies), "{glob} {path}");
        }
    }
}
