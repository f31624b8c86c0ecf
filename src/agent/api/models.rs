//! Models' names and prices, from `models.toml`, and the totals of what was used.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

const CACHE_WRITE: f64 = 1.25;

pub static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("models.toml")).expect("models.toml is tested"));

#[derive(Deserialize)]
pub struct Table {
    pub default: String,
    pub quick: String,
    web_search_usd: f64,
    aliases: BTreeMap<String, String>,
    models: Vec<Model>,
}

#[derive(Deserialize)]
pub struct Model {
    prefix: String,
    input: f64,
    output: f64,
    cache_read: f64,
    pub thinking: Thinking,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Thinking {
    Adaptive,
    Budget,
}

impl Table {
    pub fn full_name(&self, name: &str) -> String {
        let known = self.aliases.get(&name.to_ascii_lowercase());
        known.map_or(name, String::as_str).to_owned()
    }

    /// Gateways put their own words around a model's name.
    pub fn find(&self, name: &str) -> Option<&Model> {
        let fitting = self
            .models
            .iter()
            .filter(|model| name.contains(&model.prefix));
        fitting.max_by_key(|model| model.prefix.len())
    }
}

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

    fn cost(&self, model: &str) -> Option<f64> {
        let price = TABLE.find(model)?;
        let input = self.input as f64 + self.cache_write as f64 * CACHE_WRITE;
        let tokens = input * price.input
            + self.cache_read as f64 * price.cache_read
            + self.output as f64 * price.output;
        Some(tokens / 1e6 + self.searches as f64 * TABLE.web_search_usd)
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
    by_model: BTreeMap<String, Usage>,
    /// Since the last prompt.
    pub recent: Usage,
    pub recent_time: Duration,
}

impl Ledger {
    pub fn add(&mut self, model: &str, usage: Usage, time: Duration) {
        self.by_model
            .entry(model.to_owned())
            .or_default()
            .add(usage);
        self.recent.add(usage);
        self.recent_time += time;
    }

    /// Of the models whose prices are known.
    pub fn cost(&self) -> f64 {
        let costs = self
            .by_model
            .iter()
            .filter_map(|(model, usage)| usage.cost(model));
        costs.fold(0.0, |sum, cost| sum + cost)
    }

    /// The result's `modelUsage`.
    pub fn by_model(&self) -> Value {
        let row = |(model, usage): (&String, &Usage)| {
            let row = json!({
                "inputTokens": usage.input,
                "outputTokens": usage.output,
                "cacheCreationInputTokens": usage.cache_write,
                "cacheReadInputTokens": usage.cache_read,
                "webSearchRequests": usage.searches,
                "costUSD": usage.cost(model),
            });
            (model.clone(), row)
        };
        self.by_model.iter().map(row).collect()
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (model, usage) in &self.by_model {
            let Usage {
                input,
                output,
                cache_write,
                cache_read,
                ..
            } = usage;
            let cost = usage
                .cost(model)
                .map_or("price unknown".to_owned(), |cost| format!("${cost:.4}"));
            writeln!(
                f,
                "{model}: {input} tokens in, {output} out, {cache_read} read from the cache, {cache_write} written to it: {cost}"
            )?;
        }
        write!(f, "This run has cost ${:.4} at list prices.", self.cost())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_alias_has_a_price_and_the_longest_prefix_wins() {
        for alias in TABLE.aliases.keys().chain([&TABLE.default, &TABLE.quick]) {
            assert!(TABLE.find(&TABLE.full_name(alias)).is_some(), "{alias}");
        }
        assert_eq!(
            TABLE.find("us.claude-opus-5-5-v1").unwrap().prefix,
            "claude-opus-5-5"
        );
    }
}
