//! The session's way to the parser helper.

use std::collections::VecDeque;
use std::sync::Mutex;

use cordon_parser::Parser;
use cordon_policy::tools::ToolUse;
use cordon_policy::tools::script::Unparsed;
use serde_json::Value;

use super::lock;

const MOST_FAILURES: usize = 64;
const LONGEST_ID: usize = 256;

pub struct Parsing {
    pub parser: Parser,
    /// By the id of the tool call.
    failures: Mutex<VecDeque<(String, Unparsed)>>,
}

impl Default for Parsing {
    fn default() -> Self {
        Self {
            parser: Parser::confined(),
            failures: Mutex::default(),
        }
    }
}

impl Parsing {
    /// A client asks about one call several times, and skips steps for a call that it was told is
    /// refused. So a failure stands for the call `id` until it is [settled](Self::settle), though
    /// a new helper might succeed.
    pub fn tool_use<'a>(&self, id: Option<&str>, tool: &'a str, input: &'a Value) -> ToolUse<'a> {
        ToolUse::new(tool, input, |line| {
            let id = id.filter(|id| id.len() <= LONGEST_ID);
            let is_this = |failure: &&(String, Unparsed)| Some(failure.0.as_str()) == id;
            if let Some((_, why)) = lock(&self.failures).iter().find(is_this) {
                return Err(why.clone());
            }
            cordon_shell::parse(&self.parser, line).inspect_err(|why| {
                let mut failures = lock(&self.failures);
                failures.truncate(MOST_FAILURES - 1);
                if let Some(id) = id {
                    failures.push_front((id.to_owned(), why.clone()));
                }
            })
        })
    }

    pub fn settle(&self, id: &str) {
        lock(&self.failures).retain(|failure| failure.0 != id);
    }
}
