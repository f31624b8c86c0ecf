//! HTTP responses, and the page's files.

use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde_json::{Value, json};

pub type Response = hyper::Response<Full<Bytes>>;

/// Nothing comes from elsewhere, nothing inline runs, and no string can become markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];
const SCRIPT: &str = "text/javascript; charset=utf-8";
#[rustfmt::skip]
const FILES: [(&str, &str, &str); 10] = [
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("../page/icon.svg")),
    ("/page.css", "text/css; charset=utf-8", include_str!("../page/page.css")),
    ("/page.js", SCRIPT, include_str!("../page/page.js")),
    ("/conversation.js", SCRIPT, include_str!("../page/conversation.js")),
    ("/draft.js", SCRIPT, include_str!("../page/draft.js")),
    ("/elements.js", SCRIPT, include_str!("../page/elements.js")),
    ("/questions.js", SCRIPT, include_str!("../page/questions.js")),
    ("/server.js", SCRIPT, include_str!("../page/server.js")),
    ("/session.js", SCRIPT, include_str!("../page/session.js")),
];

pub struct Refusal {
    pub status: StatusCode,
    pub why: String,
}

impl Refusal {
    pub fn new(status: StatusCode, why: impl Into<String>) -> Self {
        let why = why.into();
        Self { status, why }
    }

    pub fn response(&self) -> Response {
        let mut response = json(self.status, &json!({"v": 1, "error": self.why}));
        if self.status == StatusCode::UNAUTHORIZED {
            set(&mut response, "www-authenticate", "Bearer");
        }
        response
    }
}

impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            format!("{:#}", error.into()),
        )
    }
}

pub fn file(path: &str) -> Option<Response> {
    let (_, kind, content) = FILES.iter().find(|file| file.0 == path)?;
    Some(with_body(
        StatusCode::OK,
        kind,
        Bytes::from_static(content.as_bytes()),
    ))
}

pub fn json(status: StatusCode, body: &Value) -> Response {
    with_body(
        status,
        "application/json",
        cordon_text::json_line(body).into(),
    )
}

pub fn set(response: &mut Response, name: &'static str, value: &str) {
    if let Ok(value) = HeaderValue::from_str(value) {
        response.headers_mut().insert(name, value);
    }
}

fn with_body(status: StatusCode, kind: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}
