//! One request to a model, tried until it gives a whole reply.
//!
//! Nothing is done with a reply before its last event, so trying again repeats no tool call.

pub mod anthropic;
pub mod models;
pub mod provider;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use cordon_protocol::agent::Options;
use serde_json::{Value, json};

use crate::cancel::Cancel;
use crate::halt::Halt;
use crate::lock;
use models::{Ledger, TABLE};
use provider::{Cause, Failure, Provider, Query, Reply};

const RETRIES: u32 = 6;
/// Failed attempts after which a fallback model takes over.
const BEFORE_FALLBACK: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(8);
/// A server that asks for a longer wait has said no.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub struct Client {
    provider: Box<dyn Provider>,
    fallback: Option<String>,
    budget: Option<f64>,
    pub ledger: Mutex<Ledger>,
}

/// What the user should hear of while a request is still being tried.
pub enum Setback {
    /// With the line of `stream-json`.
    Retry(Value),
    /// With the notice.
    Fallback(String),
}

impl Client {
    pub fn new(provider: Box<dyn Provider>, options: &Options) -> Self {
        Self {
            provider,
            fallback: options
                .fallback_model
                .as_ref()
                .map(|name| TABLE.full_name(name)),
            budget: options.max_budget_usd,
            ledger: Mutex::default(),
        }
    }

    /// `model` becomes the fallback model if that has to take over.
    pub fn query(
        &self,
        model: &mut String,
        query: &Query,
        cancel: &Cancel,
        report: impl Fn(Setback),
    ) -> Result<Reply, Halt> {
        let (mut attempt, mut query) = (0, query.clone());
        loop {
            self.check_budget(model)?;
            let failure = match self.attempt(model, &query, cancel) {
                Ok(reply) => return Ok(reply),
                Err(_) if cancel.is_set() => return Err(Halt::Interrupted),
                Err(failure) => failure,
            };
            attempt += 1;
            let is_unavailable = failure.cause == Some(Cause::NoSuchModel)
                || failure.may_pass && attempt >= BEFORE_FALLBACK;
            let fallback = self
                .fallback
                .as_ref()
                .filter(|name| is_unavailable && *name != model);
            let delay = failure.wait.unwrap_or_else(|| back_off(attempt));
            if failure.cause == Some(Cause::TooLong) {
                return Err(Halt::TooLong);
            } else if failure.cause == Some(Cause::ThinkingRefused) && !query.omits_thinking {
                // Thoughts are signed for one model and one history, and a resumed session has others.
                query.omits_thinking = true;
            } else if let Some(fallback) = fallback {
                report(Setback::Fallback(format!(
                    "{model} is not available ({failure}), so {fallback} takes over"
                )));
                (*model, attempt) = (fallback.clone(), 0);
            } else if !failure.may_pass || attempt > RETRIES || delay > LONGEST_WAIT {
                return Err(Halt::Failed(failure.to_string()));
            } else {
                report(Setback::Retry(json!({
                    "type": "system", "subtype": "api_retry", "attempt": attempt, "max_retries": RETRIES,
                    "retry_delay_ms": delay.as_millis(), "error_status": failure.status, "error": failure.message,
                })));
                cancel.sleep(delay);
            }
        }
    }

    fn attempt(&self, model: &str, query: &Query, cancel: &Cancel) -> Result<Reply, Failure> {
        let start = Instant::now();
        let outcome = self.provider.complete(model, query, cancel);
        let usage = match &outcome {
            Ok(reply) => Some(&reply.usage),
            Err(failure) => failure.usage.as_deref(),
        };
        if let Some(&usage) = usage {
            lock(&self.ledger).add(model, usage, start.elapsed());
        }
        outcome
    }

    fn check_budget(&self, model: &str) -> Result<(), Halt> {
        match self.budget {
            Some(_) if TABLE.find(model).is_none() => Err(Halt::Failed(format!(
                "--max-budget-usd cannot be kept, because the price of {model} is not known"
            ))),
            Some(budget) if lock(&self.ledger).cost() >= budget => Err(Halt::Budget(budget)),
            _ => Ok(()),
        }
    }
}

/// Doubles with each attempt, less up to a quarter, so that clients do not return together.
fn back_off(attempt: u32) -> Duration {
    let jitter = f64::from(jiff::Timestamp::now().subsec_microsecond() % 1000) / 4000.0;
    LONGEST_DELAY
        .min(FIRST_DELAY * (1 << (attempt - 1)))
        .mul_f64(1.0 - jitter)
}
