//! The flags of `cordon agent` that only the loop reads.

use std::collections::BTreeMap;

use cordon_protocol::agent::Options;
use serde_json::Value;

#[derive(clap::Args)]
pub struct LoopFlags {
    /// Whether the model thinks before it answers
    #[arg(long, value_name = "MODE", ignore_case = true, value_parser = ["enabled", "adaptive", "disabled"])]
    thinking: Option<String>,
    /// The most tokens of thinking in one reply
    #[arg(long, value_name = "N")]
    max_thinking_tokens: Option<u32>,
    /// How much of its thinking the model shows
    #[arg(long, value_name = "HOW", value_parser = ["summarized", "omitted"])]
    thinking_display: Option<String>,
    /// How hard the model works
    #[arg(long, value_name = "LEVEL", ignore_case = true, value_parser = ["low", "medium", "high", "xhigh", "max"])]
    effort: Option<String>,
    /// Beta features of Anthropic's API to ask for
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    betas: Vec<String>,
    /// A JSON Schema that the last answer must match
    #[arg(long, value_name = "JSON", value_parser = object)]
    json_schema: Option<Value>,
    /// Run as this sub-agent, with its prompt, tools and model
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Define sub-agents, such as {"reviewer": {"description": "…", "prompt": "…"}}
    #[arg(long, value_name = "JSON", value_parser = object)]
    agents: Option<Value>,
    /// The only built-in tools that the model gets, such as "Read,Grep". "" is none, and "default" all
    #[arg(long, value_name = "NAMES", num_args = 1..)]
    tools: Option<Vec<String>>,
    /// Start in a new git worktree
    #[arg(long, short, value_name = "NAME", num_args = 0..=1, default_missing_value = "")]
    worktree: Option<String>,
    /// With stream-json, also print each piece of a reply as it comes
    #[arg(long)]
    include_partial_messages: bool,
    /// With stream-json, also print when each hook starts and ends
    #[arg(long)]
    include_hook_events: bool,
    /// Run the Setup hooks first, with the trigger init
    #[arg(long, conflicts_with = "maintenance")]
    init: bool,
    /// Run the Setup hooks first, with the trigger maintenance
    #[arg(long)]
    maintenance: bool,
    /// Read no skills and no custom commands
    #[arg(long)]
    disable_slash_commands: bool,
    /// Say on standard error what the session does
    #[arg(long, short)]
    debug: bool,
}

impl LoopFlags {
    pub fn into_options(self) -> Options {
        let agents = self.agents.as_ref().and_then(Value::as_object);
        Options {
            thinking: self.thinking.map(|mode| mode.to_lowercase()),
            max_thinking_tokens: self.max_thinking_tokens,
            thinking_display: self.thinking_display,
            effort: self.effort.map(|level| level.to_lowercase()),
            betas: self.betas,
            json_schema: self.json_schema,
            agent: self.agent,
            agents: BTreeMap::from_iter(agents.cloned().unwrap_or_default()),
            tools: self.tools.map(names).filter(|names| *names != ["default"]),
            worktree: self.worktree,
            include_partial_messages: self.include_partial_messages,
            include_hook_events: self.include_hook_events,
            debug: self.debug,
            setup_trigger: (self
                .init
                .then_some("init")
                .or(self.maintenance.then_some("maintenance")))
            .map(str::to_owned),
            omits_commands: self.disable_slash_commands,
            ..Options::default()
        }
    }
}

/// They are parted by commas or spaces.
fn names(given: Vec<String>) -> Vec<String> {
    let names = given.iter().flat_map(|text| text.split([',', ' ']));
    let names = names.filter(|name| !name.is_empty());
    names.map(str::to_owned).collect()
}

fn object(text: &str) -> Result<Value, String> {
    let parsed = serde_json::from_str(text).map(Value::Object);
    parsed.map_err(|error| format!("it must be a JSON object: {error}"))
}
