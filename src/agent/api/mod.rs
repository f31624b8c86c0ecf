//! One request to a model, tried until it gives a whole reply.
//!
//! Nothing is done with a reply before its last event, so trying again repeats no tool call.

mod anthropic;
mod attachments;
pub mod failure;
mod openai;
pub mod provider;
mod tuning;
pub mod usage;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use cordon_protocol::agent::Options;
use cordon_protocol::models::{self, Catalog};
use serde_json::{Value, json};

use crate::cancel::Cancel;
use crate::halt::Halt;
use crate::lock;
use crate::supervisor::Supervisor;
use attachments::Refused;
use failure::{Cause, Failure};
use provider::{Provider, Query, Reply};
use tuning::Wishes;
use usage::Ledger;

const RETRIES: u32 = 6;
/// Failed attempts after which a fallback model takes over.
const BEFORE_FALLBACK: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(8);
/// A server that asks for a longer wait has said no.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub struct Client {
    provider: Box<dyn Provider>,
    pub catalog: Catalog,
    /// The model that the session started with.
    first: String,
    fallbacks: Vec<String>,
    budget: Option<f64>,
    wishes: Mutex<Wishes>,
    refused: Mutex<Refused>,
    pub ledger: Mutex<Ledger>,
}

/// What the user should hear of while a request is still being tried.
pub enum Setback {
    /// With the line of `stream-json`.
    Retry(Value),
    /// With the notice.
    Changed(String),
}

impl Client {
    pub fn new(supervisor: Supervisor, mut catalog: Catalog, options: &Options) -> Self {
        let first = catalog.resolve(options.model.as_deref().unwrap_or("default"));
        let provider: Box<dyn Provider> = match catalog.provider {
            models::Provider::OpenAi => {
                catalog.aliases.insert("default".to_owned(), first.clone());
                Box::new(openai::Chat(supervisor))
            }
            host => Box::new(anthropic::Messages { supervisor, host }),
        };
        let fallbacks = options.fallback_model.iter().flat_map(|it| it.split(','));
        Self {
            provider,
            first,
            fallbacks: fallbacks.map(|name| catalog.resolve(name)).collect(),
            budget: options.max_budget_usd,
            wishes: Mutex::new(Wishes::new(options)),
            refused: Mutex::default(),
            ledger: Mutex::default(),
            catalog,
        }
    }

    /// Zero turns thinking off, and `None` leaves its length to the model.
    pub fn set_thinking_tokens(&self, tokens: Option<u32>) {
        lock(&self.wishes).set_thinking_tokens(tokens);
    }

    /// Whether the provider runs searches for the model.
    pub fn has_web_search(&self) -> bool {
        use models::Provider::{Anthropic, Vertex};
        matches!(self.catalog.provider, Anthropic | Vertex)
    }

    /// The size at which a conversation is compacted. The rest of the window is for a reply, and
    /// for the error of the estimate.
    pub fn threshold(&self, model: &str) -> u64 {
        self.catalog.window(model) / 5 * 4
    }

    /// `model` becomes another if that has to take over.
    pub fn query(
        &self,
        model: &mut String,
        query: &Query,
        cancel: &Cancel,
        report: impl Fn(Setback),
    ) -> Result<Reply, Halt> {
        let (mut attempt, mut query) = (0, query.clone());
        let used = self.fallbacks.iter().rposition(|name| name == model);
        let mut fallbacks = self.fallbacks[used.map_or(0, |last| last + 1)..].iter();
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
            let delay = failure.wait.unwrap_or_else(|| back_off(attempt));
            let said = failure.describe(&self.catalog.credential);
            if let Err(refusal) = self.catalog.check(model)
                && *model != self.first
            {
                // The supervisor has refused it, and logged that. To fail here would let a hook
                // that names such a model pass unheard.
                let first = &self.first;
                report(Setback::Changed(format!(
                    "{refusal}, so {first} takes over"
                )));
                (*model, attempt) = (first.clone(), 0);
            } else if failure.cause == Some(Cause::TooLong) {
                return Err(Halt::TooLong);
            } else if failure.cause == Some(Cause::ThinkingRefused) && !query.omits_thinking {
                // Thoughts are signed for one model and one history, and a resumed session has others.
                query.omits_thinking = true;
            } else if failure.cause == Some(Cause::AttachmentRefused)
                && lock(&self.refused).add(model, query.messages)
            {
                report(Setback::Changed(format!(
                    "images and PDFs are left out, because {said}"
                )));
            } else if is_unavailable && let Some(next) = fallbacks.next() {
                report(Setback::Changed(format!(
                    "{model} is not available ({said}), so {next} takes over"
                )));
                (*model, attempt) = (next.clone(), 0);
            } else if !failure.may_pass || attempt > RETRIES || delay > LONGEST_WAIT {
                return Err(Halt::Api(failure.kind, said));
            } else {
                report(Setback::Retry(json!({
                    "type": "system", "subtype": "api_retry", "attempt": attempt, "max_retries": RETRIES,
                    "retry_delay_ms": delay.as_millis(), "error_status": failure.status, "error": failure.kind,
                    "cordon": {"message": failure.message},
                })));
                cancel.sleep(delay);
            }
        }
    }

    fn attempt(&self, model: &str, query: &Query, cancel: &Cancel) -> Result<Reply, Failure> {
        let thinks = query.is_conversation && !query.omits_thinking;
        let tuning = lock(&self.wishes).tuning(&self.catalog, model, thinks);
        let shown = lock(&self.refused).without(model, query.messages);
        let mut query = query.clone();
        query.messages = shown.as_deref().unwrap_or(query.messages);
        let start = Instant::now();
        let outcome = self.provider.complete(&tuning, &query, cancel);
        let usage = match &outcome {
            Ok(reply) => Some(&reply.usage),
            Err(failure) => failure.usage.as_deref(),
        };
        if let Some(&usage) = usage {
            lock(&self.ledger).add(&self.catalog, model, usage, start.elapsed());
        }
        outcome
    }

    fn check_budget(&self, model: &str) -> Result<(), Halt> {
        let is_priced = || {
            self.catalog
                .find(model)
                .is_some_and(|it| it.price.is_some())
        };
        match self.budget {
            Some(_) if !is_priced() => Err(Halt::Failed(format!(
                "--max-budget-usd cannot be kept, because the price of {model} is not known: give it in cordon.models"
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
