//! Checks a call's input against the keywords of JSON Schema that `tools.toml` uses.

use serde_json::Value;

use crate::{items, text};

/// The error names the field and what it must be.
pub fn check(schema: &Value, value: &Value, name: &str) -> Result<(), String> {
    let kind = text(&schema["type"]);
    let fits = match kind {
        "" => true,
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_i64(),
        "array" => value.is_array(),
        _ => value.is_object(),
    };
    if !fits {
        return Err(format!("{name} must be of type {kind}"));
    }
    if schema["enum"]
        .as_array()
        .is_some_and(|words| !words.contains(value))
    {
        return Err(format!("{name} must be one of {}", schema["enum"]));
    }
    let (size, least, most, unit) = match value {
        Value::Array(items) => (
            Some(items.len() as i64),
            "minItems",
            "maxItems",
            " items long",
        ),
        _ => (value.as_i64(), "minimum", "maximum", ""),
    };
    if let Some(least) = schema[least].as_i64().filter(|&least| size < Some(least)) {
        return Err(format!("{name} must be at least {least}{unit}"));
    }
    if let Some(most) = schema[most].as_i64().filter(|&most| size > Some(most)) {
        return Err(format!("{name} must be at most {most}{unit}"));
    }
    if let Some(missing) = items(&schema["required"])
        .iter()
        .find(|field| value[text(field)].is_null())
    {
        return Err(format!("{name} lacks {missing}"));
    }
    for (index, item) in items(value).iter().enumerate() {
        check(&schema["items"], item, &format!("{name}[{index}]"))?;
    }
    for (field, member) in value.as_object().into_iter().flatten() {
        match schema["properties"].get(field) {
            Some(_) if member.is_null() => {}
            Some(schema) => check(schema, member, field)?,
            None if schema["additionalProperties"] == false => {
                return Err(format!("there is no field \"{field}\""));
            }
            None => {}
        }
    }
    Ok(())
}
