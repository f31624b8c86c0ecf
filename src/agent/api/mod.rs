//! The Messages API: one request, tried until it gives a whole reply.
//!
//! Nothing is done with a reply before its last event, so trying again repeats no tool call.

pub mod models;
mod stream;

use std::io;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use stream::Reply;

use super::cancel::Cancel;
use super::http::{self, Response};
use super::session::Session;
use super::turn::Halt;
use super::{clip, lock, text};
use cordon_protocol::agent::Request;
use models::{TABLE, Thinking, Usage};

pub const MAX_TOKENS: u64 = 32_000;
const THINKING_TOKENS: u64 = 16_000;
const RETRIES: u32 = 6;
/// Failed attempts after which a fallback model takes over.
const BEFORE_FALLBACK: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(8);
/// A server that asks for a longer wait has said no.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Query<'a> {
    pub system: &'a str,
    pub messages: &'a [Value],
    pub tools: Vec<Value>,
    /// It is one of a series, so it is worth thinking and caching.
    pub is_conversation: bool,
    pub on_text: Option<&'a dyn Fn(&str)>,
}

#[derive(Debug)]
pub struct Failure {
    status: Option<u16>,
    message: String,
    may_pass: bool,
    wait: Option<Duration>,
}

impl Session {
    /// `model` becomes the fallback model if that has to take over.
    pub fn query(&self, model: &mut String, query: &Query, cancel: &Cancel) -> Result<Reply, Halt> {
        let (mut attempt, mut has_thoughts) = (0, true);
        loop {
            self.check_budget(model)?;
            let failure = match self.attempt(model, query.body(model, has_thoughts), query, cancel)
            {
                Ok(reply) => return Ok(reply),
                Err(_) if cancel.is_set() => return Err(Halt::Interrupted),
                Err(failure) => failure,
            };
            attempt += 1;
            let says = |words| failure.status == Some(400) && failure.message.contains(words);
            let is_unavailable =
                failure.status == Some(404) || failure.may_pass && attempt >= BEFORE_FALLBACK;
            let delay = failure.wait.unwrap_or_else(|| back_off(attempt));
            if says("prompt is too long") || says("context limit") || failure.status == Some(413) {
                return Err(Halt::TooLong);
            } else if says("thinking") && has_thoughts {
                // Thoughts are signed for one model and one history, and a resumed session has others.
                has_thoughts = false;
            } else if let Some(fallback) = self
                .fallback
                .as_ref()
                .filter(|name| is_unavailable && *name != model)
            {
                self.desk.notice(format!(
                    "{model} is not available ({failure}), so {fallback} takes over"
                ));
                (*model, attempt) = (fallback.clone(), 0);
            } else if !failure.may_pass || attempt > RETRIES || delay > LONGEST_WAIT {
                return Err(Halt::Failed(failure.to_string()));
            } else {
                self.emit(json!({
                    "type": "system", "subtype": "api_retry", "attempt": attempt, "max_retries": RETRIES,
                    "retry_delay_ms": delay.as_millis(), "error_status": failure.status, "error": failure.message,
                }));
                cancel.sleep(delay);
            }
        }
    }

    fn attempt(
        &self,
        model: &str,
        body: String,
        query: &Query,
        cancel: &Cancel,
    ) -> Result<Reply, Failure> {
        let start = Instant::now();
        let mut response = http::send(&self.supervisor, &Request::Model { body }, cancel)?;
        if response.status != 200 {
            return Err(Failure::of(&mut response));
        }
        let mut reply = Reply::default();
        let read = reply.read(&mut response, query.on_text.unwrap_or(&|_| {}));
        // Half a reply is paid for too.
        lock(&self.ledger).add(model, Usage::read(&reply.message["usage"]), start.elapsed());
        read.map(|()| reply)
    }

    pub fn check_budget(&self, model: &str) -> Result<(), Halt> {
        match self.setup.options.max_budget_usd {
            Some(_) if TABLE.find(model).is_none() => Err(Halt::Failed(format!(
                "--max-budget-usd cannot be kept, because the price of {model} is not known"
            ))),
            Some(budget) if lock(&self.ledger).cost() >= budget => Err(Halt::Budget(budget)),
            _ => Ok(()),
        }
    }
}

impl Query<'_> {
    fn body(&self, model: &str, has_thoughts: bool) -> String {
        let mut body = json!({"model": model, "max_tokens": MAX_TOKENS, "stream": true});
        let mut messages = self.messages.to_vec();
        if !has_thoughts {
            let mut contents = messages
                .iter_mut()
                .filter_map(|m| m["content"].as_array_mut());
            contents
                .by_ref()
                .for_each(|blocks| blocks.retain(|b| !text(&b["type"]).ends_with("thinking")));
            messages.retain(|message| message["content"] != json!([]));
        }
        let mut system = vec![super::text_block(self.system)];
        system.retain(|_| !self.system.trim().is_empty());
        if self.is_conversation {
            // The one before last is where the previous request left its mark.
            let users = messages
                .iter_mut()
                .rev()
                .filter(|m| m["role"] == "user")
                .take(2);
            let ends = users.filter_map(|message| message["content"].as_array_mut()?.last_mut());
            for block in ends.chain(&mut system) {
                block["cache_control"] = json!({"type": "ephemeral"});
            }
            if let Some(known) = TABLE.find(model).filter(|_| has_thoughts) {
                body["thinking"] = match known.thinking {
                    Thinking::Adaptive => json!({"type": "adaptive"}),
                    Thinking::Budget => {
                        json!({"type": "enabled", "budget_tokens": THINKING_TOKENS})
                    }
                };
            }
        }
        for (name, list) in [
            ("system", system),
            ("tools", self.tools.clone()),
            ("messages", messages),
        ] {
            if !list.is_empty() {
                body[name] = list.into();
            }
        }
        body.to_string()
    }
}

/// Doubles with each attempt, less up to a quarter, so that clients do not return together.
fn back_off(attempt: u32) -> Duration {
    let jitter = f64::from(jiff::Timestamp::now().subsec_microsecond() % 1000) / 4000.0;
    LONGEST_DELAY
        .min(FIRST_DELAY * (1 << (attempt - 1)))
        .mul_f64(1.0 - jitter)
}

impl Failure {
    fn passing(message: impl ToString) -> Self {
        Self {
            status: None,
            message: message.to_string(),
            may_pass: true,
            wait: None,
        }
    }

    fn of(response: &mut Response) -> Self {
        let body = response.bytes(64 << 10).unwrap_or_default();
        let json: Value = serde_json::from_slice(&body).unwrap_or_default();
        let message = json["error"]["message"].as_str().map(str::to_owned);
        let wait = |name, unit: f64| {
            Duration::try_from_secs_f64(response.header(name).parse::<f64>().ok()? * unit).ok()
        };
        let is_passing = matches!(response.status, 408 | 409 | 429 | 500..);
        Self {
            status: Some(response.status),
            message: message.unwrap_or_else(|| clip(String::from_utf8_lossy(&body).trim(), 400)),
            may_pass: response
                .header("x-should-retry")
                .parse()
                .unwrap_or(is_passing),
            wait: wait("retry-after-ms", 0.001).or_else(|| wait("retry-after", 1.0)),
        }
    }

    fn in_stream(event: &Value) -> Self {
        let kind = text(&event["error"]["type"]);
        Self {
            may_pass: matches!(
                kind,
                "overloaded_error" | "api_error" | "rate_limit_error" | "timeout_error"
            ),
            ..Self::passing(text(&event["error"]["message"]))
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self {
            may_pass: error.kind() != io::ErrorKind::PermissionDenied,
            ..Self::passing(error)
        }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.status {
            Some(401) => write!(
                f,
                "the model's API refused the key ({}): check ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN",
                self.message
            ),
            Some(status) => write!(f, "the model's API answered {status}: {}", self.message),
            None => write!(f, "no reply from the model's API: {}", self.message),
        }
    }
}
