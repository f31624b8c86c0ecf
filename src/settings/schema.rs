//! The JSON Schema of a settings file, for editors.

use serde_json::{Value, json};

use super::key::Shape;
use super::keys;

pub fn schema() -> Value {
    // The top level is shared with other programs, so it stays open.
    let mut root = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Cordon settings",
        "type": "object",
    });
    for key in keys::all() {
        let mut at = &mut root;
        for name in key.name.split('.') {
            if at.is_null() {
                *at = json!({
                    "type": "object",
                    "additionalProperties": false,
                    "patternProperties": {"^[$_/#]": {}},
                });
            }
            at = &mut at["properties"][name];
        }
        *at = of(key.shape);
        at["description"] = key.about.into();
    }
    root
}

fn of(shape: Shape) -> Value {
    match shape {
        Shape::Any => json!({}),
        Shape::Flag => json!({"type": "boolean"}),
        Shape::Integer(i64::MIN, _) => json!({"type": "integer"}),
        Shape::Integer(least, i64::MAX) => json!({"type": "integer", "minimum": least}),
        Shape::Integer(least, most) => {
            json!({"type": "integer", "minimum": least, "maximum": most})
        }
        Shape::String => json!({"type": "string"}),
        Shape::Text => json!({"type": "string", "minLength": 1}),
        Shape::Choice(words) => json!({"enum": words}),
        Shape::Table => json!({"type": "object"}),
        Shape::Either(shapes) => {
            json!({"anyOf": shapes.iter().copied().map(of).collect::<Value>()})
        }
        Shape::List(entry) | Shape::Set(entry) => json!({"type": "array", "items": of(*entry)}),
        Shape::Map(entry) => json!({"type": "object", "additionalProperties": of(*entry)}),
    }
}
