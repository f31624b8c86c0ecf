//! What is known of the models in one session, and which of them may be used. The supervisor
//! makes the [`Catalog`] and enforces it. The loop has a copy, for names, sizes and prices.

use std::collections::BTreeMap;
use std::fmt;

use cordon_policy::Rule;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Lowest first.
pub const EFFORTS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];
/// After a name, asks for the window of a million tokens.
pub const LONG: &str = "[1m]";
pub const FAMILIES: [&str; 5] = ["sonnet", "opus", "haiku", "fable", "mythos"];
/// Opus in plan mode, and Sonnet otherwise.
pub const OPUS_PLAN: &str = "opusplan";
const USUAL_WINDOW: u64 = 200_000;
const LONG_WINDOW: u64 = 1_000_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    #[default]
    Anthropic,
    OpenAi,
    Bedrock,
    Vertex,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Catalog {
    pub provider: Provider,
    /// Where the credential comes from, for a person. It is never the credential.
    pub credential: String,
    /// By lower-case name.
    pub models: BTreeMap<String, Model>,
    /// By lower-case name. `default` is among them.
    pub aliases: BTreeMap<String, String>,
    /// What the provider is sent in place of a model's name.
    pub overrides: BTreeMap<String, Override>,
    pub restrictions: Restrictions,
    pub locked_effort: Option<String>,
    pub max_effort: Option<String>,
}

/// A row of `models.toml`, or an entry of `cordon.models`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Model {
    pub window: Option<u32>,
    pub max_output: Option<u32>,
    pub thinking: Option<Thinking>,
    /// The levels that it takes, where that is known.
    pub efforts: Option<Vec<String>>,
    pub price: Option<Price>,
    /// For a request whose prompt is over `long_prompt_tokens`.
    pub long_price: Option<Price>,
    pub long_prompt_tokens: Option<u32>,
    /// Its names at these providers, where they differ.
    pub bedrock: Option<String>,
    pub vertex: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Thinking {
    None,
    /// Up to a number of tokens.
    Budget,
    Adaptive,
    /// Adaptive, and it cannot be turned off.
    Always,
}

/// In US dollars for a million tokens.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Override {
    pub id: String,
    /// Only an administrator's word counts for which model is behind `id`.
    pub is_managed: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Restrictions {
    /// A model must be in each of these lists.
    pub available: Vec<(Vec<String>, Rule)>,
    /// An entry of those allows no later version.
    pub is_exact: bool,
    pub denied: Vec<(String, Rule)>,
}

#[derive(Debug)]
pub struct Refusal {
    pub model: String,
    pub rule: Box<Rule>,
}

impl Provider {
    pub const ALL: [Self; 4] = [Self::Anthropic, Self::OpenAi, Self::Bedrock, Self::Vertex];

    pub fn name(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::OpenAi => "openai",
            Self::Bedrock => "bedrock",
            Self::Vertex => "vertex",
        }
    }
}

impl Catalog {
    /// The model that a name or an alias stands for. It ends in [`LONG`] only where that matters.
    pub fn resolve(&self, name: &str) -> String {
        let (name, is_long) = split_long(name.trim());
        let alias = match name.to_ascii_lowercase().as_str() {
            "best" => "opus".to_owned(),
            OPUS_PLAN => "sonnet".to_owned(),
            other => other.to_owned(),
        };
        // A skill or a sub-agent may name a family that this provider does not have.
        let is_absent = self.provider == Provider::OpenAi && FAMILIES.contains(&alias.as_str());
        let usual = self.aliases.get("default").filter(|_| is_absent);
        let target = self.aliases.get(&alias).or(usual);
        let target = target.map_or(name, String::as_str);
        let (name, is_target_long) = split_long(target);
        match (is_long || is_target_long) && self.window(name) < LONG_WINDOW {
            true => format!("{name}{LONG}"),
            false => name.to_owned(),
        }
    }

    /// What is known of exactly this model, however a provider spells it.
    pub fn find(&self, name: &str) -> Option<&Model> {
        let name = split_long(name).0.to_ascii_lowercase();
        let behind = || {
            let mut overrides = self.overrides.iter();
            let (model, _) = overrides.find(|(_, it)| it.id.eq_ignore_ascii_case(&name))?;
            self.models.get(model)
        };
        let own = self.models.get(&name);
        own.or_else(|| self.models.get(&canonical(&name)))
            .or_else(behind)
    }

    /// In tokens.
    pub fn window(&self, name: &str) -> u64 {
        let known = self.find(name).and_then(|model| model.window);
        match split_long(name) {
            (_, true) => LONG_WINDOW,
            _ => known.map_or(USUAL_WINDOW, u64::from),
        }
    }

    pub fn overridden(&self, name: &str) -> Option<&Override> {
        let name = split_long(name).0.to_ascii_lowercase();
        let own = self.overrides.get(&name);
        own.or_else(|| self.overrides.get(&canonical(&name)))
    }

    pub fn check(&self, name: &str) -> Result<(), Refusal> {
        self.check_by(&self.restrictions, name)
    }

    /// Judges what would really be sent for `name`, so no alias or override gets round a list.
    pub fn check_by(&self, restrictions: &Restrictions, name: &str) -> Result<(), Refusal> {
        let (name, overridden) = (split_long(name).0, self.overridden(name));
        let sent = overridden.map_or(name, |it| &it.id);
        let is_vouched = overridden.is_some_and(|it| it.is_managed);
        let mut same = vec![name, sent];
        let behind = self.overrides.iter();
        let behind = behind.filter(|(_, it)| it.id.eq_ignore_ascii_case(sent));
        same.extend(behind.map(|(model, _)| model.as_str()));
        let mut denied = restrictions.denied.iter();
        let denied = denied.find(|(entry, _)| same.iter().any(|name| covers(entry, name, false)));
        let allows = |entry: &String| {
            let allows = |name: &str| match entry.contains('/') {
                // It names one route of a gateway, or one ARN.
                true => entry.eq_ignore_ascii_case(name),
                false => covers(entry, name, restrictions.is_exact),
            };
            allows(sent) || is_vouched && allows(name)
        };
        let mut lists = restrictions.available.iter();
        let unlisted = lists.find(|(entries, _)| !entries.iter().any(allows));
        let rule = denied.map(|it| &it.1).or(unlisted.map(|it| &it.1));
        rule.map_or(Ok(()), |rule| {
            Err(Refusal {
                model: sent.to_owned(),
                rule: Box::new(rule.clone()),
            })
        })
    }

    /// The model for hooks and other small questions.
    pub fn quick(&self) -> String {
        let small = Some(self.resolve("haiku")).filter(|name| self.check(name).is_ok());
        small.unwrap_or_else(|| self.resolve("default"))
    }

    /// The aliases and models that may be used, the usual choices first.
    pub fn allowed(&self) -> Vec<&str> {
        let families = FAMILIES.into_iter();
        let families = families.filter(|it| self.aliases.contains_key(*it));
        let listed = self.restrictions.available.iter().flat_map(|list| &list.0);
        // An entry such as `opus-4` is a pattern, and no model.
        let is_model = |name: &&String| {
            let is_pattern = FAMILIES.iter().any(|family| name.contains(family));
            !is_pattern || self.find(name).is_some()
        };
        let others = self.aliases.keys().chain(listed.filter(is_model));
        let others = others.chain(self.models.keys().rev()).map(String::as_str);
        let mut models = Vec::new();
        let mut names = Vec::from_iter(families.chain(others));
        names.retain(|name| {
            let model = self.resolve(name);
            let is_new = *name != "default" && !models.contains(&model);
            let is_kept = is_new && self.check(&model).is_ok();
            models.extend(is_kept.then_some(model));
            is_kept
        });
        names
    }

    /// What a person may choose, each as the Agent SDK's `ModelInfo`.
    pub fn choices(&self) -> Vec<Value> {
        let describe = |name: &str| {
            let resolved = self.resolve(name);
            let model = self.find(&resolved).cloned().unwrap_or_default();
            let price = model.price.map_or(String::new(), |it| {
                format!(", ${} in and ${} out per million", it.input, it.output)
            });
            let efforts = model.efforts.unwrap_or_default();
            json!({
                "value": name, "displayName": name, "resolvedModel": resolved,
                "description": format!("{resolved}: {}k tokens{price}", self.window(&resolved) / 1000),
                "supportsEffort": !efforts.is_empty(), "supportedEffortLevels": efforts,
                "supportsAdaptiveThinking": matches!(model.thinking, Some(Thinking::Adaptive | Thinking::Always)),
            })
        };
        let names = ["default"].into_iter().chain(self.allowed());
        names.map(describe).collect()
    }

    /// As the Agent SDK's `apiKeySource`.
    pub fn api_key_source(&self) -> &str {
        match self.credential.as_str() {
            name @ ("ANTHROPIC_API_KEY" | "apiKeyHelper") => name,
            _ => "none",
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { model, rule } = self;
        write!(
            f,
            "the model {model} is ruled out by {rule} ({})",
            rule.origin
        )
    }
}

impl std::error::Error for Refusal {}

/// The name without [`LONG`], and whether it had that.
pub fn split_long(name: &str) -> (&str, bool) {
    match name.split_at_checked(name.len().saturating_sub(LONG.len())) {
        Some((bare, end)) if end.eq_ignore_ascii_case(LONG) => (bare, true),
        _ => (name, false),
    }
}

/// A Claude model's name without what a provider or a gateway puts around it: a region, a route,
/// a date and a revision. Any other name is only put in lower case.
pub fn canonical(name: &str) -> String {
    let name = split_long(name.trim()).0.to_ascii_lowercase();
    let Some(start) = name.rfind("claude-") else {
        return name;
    };
    let version = name[start..].split(['@', ':']).next().unwrap_or_default();
    let is_extra = |word: &str| is_date(word) || word.strip_prefix('v').is_some_and(is_number);
    let words = version.split(['-', '.']).filter(|word| !is_extra(word));
    words.collect::<Vec<_>>().join("-")
}

fn is_date(word: &str) -> bool {
    word.len() == 8 && is_number(word)
}

fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether an entry of a list is about the model `name`.
fn covers(entry: &str, name: &str, is_exact: bool) -> bool {
    // A dated name is one model, and no line of them.
    let is_dated = entry.split(['-', '@']).any(is_date);
    let (mut entry, name) = (canonical(entry), canonical(name));
    if FAMILIES.contains(&entry.as_str()) {
        return name.split(['-', '/']).any(|word| word == entry);
    }
    if FAMILIES.iter().any(|family| entry.starts_with(family)) && name.starts_with("claude-") {
        entry.insert_str(0, "claude-");
    }
    name.strip_prefix(&entry).is_some_and(|rest| {
        matches!(rest, "" | "-fast")
            || !is_exact && !is_dated && rest.starts_with(['-', ':', '.', '@'])
    })
}
