//! Why a request gave no reply, and what can be done about that.

use std::io;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::usage::Usage;
use crate::http::Response;
use crate::{clip, text};

/// Servers give all their refusals of a request one status, so only the words tell them apart.
/// These are Anthropic's, Bedrock's, OpenAI's and vLLM's, and llama.cpp's.
const TOO_LONG: [&str; 7] = [
    "prompt is too long",
    "context limit",
    "input is too long",
    "maximum context length",
    "context_length_exceeded",
    "exceeds the context window",
    "context size",
];
const ATTACHMENTS: [&str; 5] = ["image", "multimodal", "pdf", "content[].type", "part type"];

#[derive(Debug, Default)]
pub struct Failure {
    pub kind: Kind,
    pub cause: Option<Cause>,
    pub status: Option<u16>,
    pub message: String,
    pub may_pass: bool,
    /// How long the server asks to be left alone.
    pub wait: Option<Duration>,
    /// Half a reply is paid for too.
    pub usage: Option<Box<Usage>>,
}

/// As the Agent SDK's `SDKAssistantMessageError`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    AuthenticationFailed,
    BillingError,
    RateLimit,
    Overloaded,
    InvalidRequest,
    ModelNotFound,
    ServerError,
    #[default]
    Unknown,
}

/// The failures that have a remedy of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    TooLong,
    ThinkingRefused,
    AttachmentRefused,
    NoSuchModel,
    /// The supervisor has not sent it.
    Withheld,
}

impl Failure {
    pub fn passing(message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            may_pass: true,
            ..Self::default()
        }
    }

    /// From a response whose status is not 200.
    pub fn of(response: &mut Response) -> Self {
        let body = response.bytes(64 << 10).unwrap_or_default();
        let json = serde_json::from_slice(&body);
        let json = json.unwrap_or_else(|_| String::from_utf8_lossy(&body).trim().into());
        // Google puts its error in a list.
        let json: &Value = Value::get(&json, 0).unwrap_or(&json);
        let usual = Self::with_status(response.status, json.get("error").unwrap_or(json));
        let span = |name, unit: f64| {
            Duration::try_from_secs_f64(response.header(name).parse::<f64>().ok()? * unit).ok()
        };
        let date = || {
            let date = jiff::fmt::rfc2822::parse(response.header("retry-after")).ok()?;
            Duration::try_from(date.timestamp().duration_since(Timestamp::now())).ok()
        };
        let wait = span("retry-after-ms", 0.001).or_else(|| span("retry-after", 1.0));
        let advice = response.header("x-should-retry").parse();
        Self {
            status: Some(response.status),
            may_pass: advice.unwrap_or(usual.may_pass),
            // With no wait at all, every attempt would be spent in a moment.
            wait: wait.or_else(date).filter(|wait| !wait.is_zero()),
            ..usual
        }
    }

    /// From an error that comes in a stream, after the status 200.
    pub fn in_stream(error: &Value) -> Self {
        let status = match text(&error["type"]) {
            "overloaded_error" => 529,
            "rate_limit_error" | "throttlingException" => 429,
            "invalid_request_error" | "validationException" => 400,
            "authentication_error" => 401,
            "billing_error" => 402,
            "permission_error" => 403,
            "not_found_error" => 404,
            "request_too_large" => 413,
            _ => error["code"].as_u64().map_or(500, |code| code as u16),
        };
        Self::with_status(status, error)
    }

    fn with_status(status: u16, error: &Value) -> Self {
        let named = [&error["message"], &error["Message"], error].map(Value::as_str);
        let named = named.into_iter().flatten().next().map(str::to_owned);
        let whole = named.unwrap_or_else(|| error.to_string());
        // After a blank line AWS quotes the request, with its session token.
        let message = clip(whole.split("\n\n").next().unwrap_or_default(), 1000);
        let code = text(&error["code"]);
        let words = format!("{message} {code}").to_lowercase();
        let says = |any: &[&str]| any.iter().any(|some| words.contains(some));
        let cause = match status {
            400 if says(&TOO_LONG) => Some(Cause::TooLong),
            400 if says(&["thinking", "reasoning"]) => Some(Cause::ThinkingRefused),
            400 | 415 | 422 | 500 if says(&ATTACHMENTS) => Some(Cause::AttachmentRefused),
            400 if says(&["model identifier is invalid"]) => Some(Cause::NoSuchModel),
            404 => Some(Cause::NoSuchModel),
            413 => Some(Cause::TooLong),
            _ => None,
        };
        let kind = match status {
            _ if cause == Some(Cause::NoSuchModel) => Kind::ModelNotFound,
            _ if status == 402 || says(&["insufficient_quota", "credit balance"]) => {
                Kind::BillingError
            }
            401 | 403 => Kind::AuthenticationFailed,
            429 => Kind::RateLimit,
            529 => Kind::Overloaded,
            408 | 409 | 500.. => Kind::ServerError,
            400.. => Kind::InvalidRequest,
            _ => Kind::Unknown,
        };
        Self {
            kind,
            cause,
            message,
            may_pass: matches!(kind, Kind::RateLimit | Kind::Overloaded | Kind::ServerError),
            ..Self::default()
        }
    }

    /// `credential` says where the key is set.
    pub fn describe(&self, credential: &str) -> String {
        let message = &self.message;
        match self.status {
            _ if self.cause == Some(Cause::Withheld) => {
                format!("the model was not asked: {message}")
            }
            Some(401) if credential == "no key" => {
                format!("the model's API wants a key ({message}): run `cordon auth login`")
            }
            Some(401) => format!("the model's API refused the key ({message}): check {credential}"),
            Some(status) => format!("the model's API answered {status}: {message}"),
            None => format!("no reply from the model's API: {message}"),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let is_withheld = error.kind() == io::ErrorKind::PermissionDenied;
        Self {
            may_pass: !is_withheld,
            cause: is_withheld.then_some(Cause::Withheld),
            ..Self::passing(error)
        }
    }
}
