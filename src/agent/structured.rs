//! `--json-schema`: the model gives its last answer by a tool, whose input is checked against the schema.

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::client_state::StructuredAnswer;
use crate::conversation::Conversation;
use crate::halt::Halt;
use crate::message::Block;
use crate::tool::Tool;
use crate::{clip, lock};

pub const TOOL: &str = "StructuredOutput";
/// Wrong answers and reminders together, in one turn.
const MOST_TRIES: u32 = 5;
/// The member that holds an answer which is no object, as a tool's input must be.
const WRAPPER: &str = "output";

/// No reference in it is fetched.
fn compile(schema: &Value) -> anyhow::Result<(Schemas, SchemaIndex)> {
    const ADDRESS: &str = "urn:cordon:answer";
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    let index = compiler
        .add_resource(ADDRESS, schema.clone())
        .and_then(|()| compiler.compile(ADDRESS, &mut schemas));
    let index =
        index.map_err(|error| anyhow::anyhow!("the JSON schema is not valid: {error:#}"))?;
    Ok((schemas, index))
}

fn needs_wrapper(schema: &Value) -> bool {
    schema["type"] != "object"
        || ["anyOf", "oneOf", "allOf"]
            .iter()
            .any(|name| schema.get(name).is_some())
}

pub fn tool(schema: &Value) -> anyhow::Result<Tool> {
    compile(schema)?;
    let mut offered = schema.clone();
    if needs_wrapper(schema) {
        let mut inner = std::mem::replace(
            &mut offered,
            json!({"type": "object", "required": [WRAPPER]}),
        );
        // References to them start at the top.
        for name in ["$schema", "$defs", "definitions"] {
            if let Some(moved) = inner
                .as_object_mut()
                .and_then(|inner| inner.shift_remove(name))
            {
                offered[name] = moved;
            }
        }
        offered["properties"] = json!({WRAPPER: inner});
    }
    Ok(Tool {
        name: TOOL.to_owned(),
        description:
            "Gives your final answer, in the shape that the user's program needs. Call it once, \
            when the work is done. It ends your turn."
                .to_owned(),
        schema: offered,
        is_for_main: true,
        ..Tool::default()
    })
}

impl Agent<'_> {
    /// Takes a call of the tool. It changes nothing, so no rule is asked. The error is for the model.
    pub fn take_answer(&self, input: &Value) -> (Result<String, String>, Option<Halt>) {
        let schema = self
            .session
            .setup
            .options
            .json_schema
            .as_ref()
            .unwrap_or(&Value::Null);
        let value = if needs_wrapper(schema) {
            input.get(WRAPPER)
        } else {
            Some(input)
        };
        let checked = value
            .ok_or(format!("the member {WRAPPER} is missing"))
            .and_then(|value| {
                let (schemas, index) = compile(schema).map_err(|error| error.to_string())?;
                schemas
                    .validate(value, index)
                    .map_err(|error| clip(&format!("{error:#}"), 4000))?;
                Ok(value.clone())
            });
        let answer = &mut lock(&self.session.current).answer;
        match checked {
            Ok(value) => {
                (answer.value, answer.is_fresh) = (Some(value), true);
                (Ok("The answer is taken.".to_owned()), None)
            }
            Err(why) => (
                Err(format!("The answer does not match the schema: {why}")),
                answer.miss().err(),
            ),
        }
    }

    /// Whether the last calls have given the answer, so that the model need not be asked again.
    pub fn has_just_answered(&self) -> bool {
        self.role.is_main() && std::mem::take(&mut lock(&self.session.current).answer.is_fresh)
    }

    /// As [`Self::converse`], until there is an answer in the shape that was asked for.
    pub fn converse_to_an_answer(&self, conversation: &mut Conversation) -> Result<String, Halt> {
        lock(&self.session.current).answer = StructuredAnswer::default();
        loop {
            let words = self.converse(conversation)?;
            let mut current = lock(&self.session.current);
            match &current.answer.value {
                _ if self.session.setup.options.json_schema.is_none() => return Ok(words),
                Some(value) => return Ok(value.to_string()),
                None => current.answer.miss()?,
            }
            drop(current);
            conversation.say(vec![Block::note(format!(
                "Give your answer by calling {TOOL}."
            ))])?;
        }
    }
}

impl StructuredAnswer {
    fn miss(&mut self) -> Result<(), Halt> {
        self.misses += 1;
        (self.misses < MOST_TRIES)
            .then_some(())
            .ok_or(Halt::NoAnswer(MOST_TRIES))
    }
}
