//! The totals of what was used, and what that has cost.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use cordon_protocol::models::{Catalog, Model};
use serde_json::{Value, json};

use super::tuning::USUAL_OUTPUT;

/// Writing to the cache costs this many times the input, unless a model's price says otherwise.
const CACHE_WRITE: f64 = 1.25;
/// In US dollars.
const WEB_SEARCH: f64 = 0.01;

#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    input: u64,
    output: u64,
    cache_write: u64,
    cache_read: u64,
    searches: u64,
}

impl Usage {
    /// From the API's `usage` object.
    pub fn read(usage: &Value) -> Self {
        // The sums of such numbers cannot overflow.
        let count = |value: &Value| value.as_u64().unwrap_or(0).min(u32::MAX.into());
        Self {
            input: count(&usage["input_tokens"]),
            output: count(&usage["output_tokens"]),
            cache_write: count(&usage["cache_creation_input_tokens"]),
            cache_read: count(&usage["cache_read_input_tokens"]),
            searches: count(&usage["server_tool_use"]["web_search_requests"]),
        }
    }

    /// The size of the conversation, with the reply.
    pub fn tokens(&self) -> u64 {
        self.input + self.cache_write + self.cache_read + self.output
    }

    fn add(&mut self, more: Self) {
        self.input += more.input;
        self.output += more.output;
        self.cache_write += more.cache_write;
        self.cache_read += more.cache_read;
        self.searches += more.searches;
    }

    /// Of one request.
    fn cost(&self, model: &Model) -> Option<f64> {
        let prompt = self.tokens() - self.output;
        let is_long = model
            .long_prompt_tokens
            .is_some_and(|it| prompt > it.into());
        let price = model.long_price.filter(|_| is_long).or(model.price)?;
        let tokens = self.input as f64 * price.input
            + self.cache_write as f64 * price.cache_write.unwrap_or(price.input * CACHE_WRITE)
            + self.cache_read as f64 * price.cache_read.unwrap_or(price.input)
            + self.output as f64 * price.output;
        Some(tokens / 1e6 + self.searches as f64 * WEB_SEARCH)
    }

    pub fn to_json(self) -> Value {
        json!({
            "input_tokens": self.input,
            "output_tokens": self.output,
            "cache_creation_input_tokens": self.cache_write,
            "cache_read_input_tokens": self.cache_read,
            "server_tool_use": {"web_search_requests": self.searches},
        })
    }
}

/// What this run has used, with its sub-agents, hooks and summaries.
#[derive(Default)]
pub struct Ledger {
    by_model: BTreeMap<String, Account>,
    /// Since the last prompt.
    pub recent: Usage,
    pub recent_time: Duration,
}

#[derive(Default)]
struct Account {
    usage: Usage,
    /// `None` if the price is not known.
    cost: Option<f64>,
    window: u64,
    max_output: u32,
}

impl Ledger {
    pub fn add(&mut self, catalog: &Catalog, model: &str, usage: Usage, time: Duration) {
        let known = catalog.find(model);
        let account = self.by_model.entry(model.to_owned()).or_default();
        account.usage.add(usage);
        let cost = known.and_then(|known| usage.cost(known));
        account.cost = cost.map(|cost| cost + account.cost.unwrap_or(0.0));
        account.window = catalog.window(model);
        account.max_output = known.and_then(|it| it.max_output).unwrap_or(USUAL_OUTPUT);
        self.recent.add(usage);
        self.recent_time += time;
    }

    /// Of the models whose prices are known.
    pub fn cost(&self) -> f64 {
        let costs = self.by_model.values().filter_map(|account| account.cost);
        costs.fold(0.0, |sum, cost| sum + cost)
    }

    /// The result's `modelUsage`.
    pub fn by_model(&self) -> Value {
        let row = |(model, account): (&String, &Account)| {
            let usage = &account.usage;
            let row = json!({
                "inputTokens": usage.input,
                "outputTokens": usage.output,
                "cacheCreationInputTokens": usage.cache_write,
                "cacheReadInputTokens": usage.cache_read,
                "webSearchRequests": usage.searches,
                "costUSD": account.cost,
                "contextWindow": account.window,
                "maxOutputTokens": account.max_output,
            });
            (model.clone(), row)
        };
        self.by_model.iter().map(row).collect()
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (model, account) in &self.by_model {
            let Usage {
                input,
                output,
                cache_write,
                cache_read,
                ..
            } = account.usage;
            let cost = account
                .cost
                .map_or("price unknown".to_owned(), |cost| format!("${cost:.4}"));
            writeln!(
                f,
                "{model}: {input} tokens in, {output} out, {cache_read} read from the cache, {cache_write} written to it: {cost}"
            )?;
        }
        write!(f, "This run has cost ${:.4} at list prices.", self.cost())
    }
}
