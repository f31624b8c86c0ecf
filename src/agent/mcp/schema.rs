//! Makes a tool's schema into one that the model's API takes. It refuses a whole request for one
//! that is no JSON Schema, has `anyOf`, `oneOf` or `allOf` at the top, or has an odd argument name.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::{Map, Value, json};

use crate::items;

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
const LONGEST_KEY: usize = 64;
/// References can make a small schema stand for a huge one, or for itself.
const MOST_BRANCHES: usize = 256;

static META_SCHEMA: LazyLock<(Schemas, SchemaIndex)> = LazyLock::new(|| {
    let mut schemas = Schemas::new();
    let index =
        Compiler::new().compile("https://json-schema.org/draft/2020-12/schema", &mut schemas);
    (schemas, index.expect("boon holds this schema itself"))
});

struct Flattening<'a> {
    root: &'a Value,
    properties: Map<String, Value>,
    /// What the flat schema no longer says.
    note: String,
    branches: usize,
}

/// Gives the schema and what to add to the tool's description, or why the tool cannot be offered.
pub fn fit(schema: &Value) -> Result<(Value, String), String> {
    let is_object = |kind: &Value| kind == "object" || items(kind).contains(&"object".into());
    let members = schema
        .as_object()
        .filter(|it| it.get("type").is_none_or(is_object));
    let mut members = members.ok_or("its input is no object")?.clone();
    members.insert("type".to_owned(), "object".into());
    members.retain(|_, value| !value.is_null());
    let (mut note, joining) = (String::new(), [&COMBINATORS[..], &["$ref"]].concat());
    if joining.iter().any(|key| members.contains_key(*key)) {
        let mut flat = Flattening {
            root: schema,
            properties: Map::new(),
            note,
            branches: 0,
        };
        let required = flat.add(schema)?;
        members.retain(|key, _| !joining.contains(&key.as_str()));
        members.insert("properties".to_owned(), flat.properties.into());
        members.insert("required".to_owned(), json!(required));
        note = flat.note;
    }
    let schema = Value::Object(members);
    let is_plain = |key: &String| {
        let is_kept = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        (1..=LONGEST_KEY).contains(&key.len()) && key.chars().all(is_kept)
    };
    let mut keys = schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(Map::keys);
    if let Some(key) = keys.find(|key| !is_plain(key)) {
        return Err(format!(
            "the model's API takes no argument named \"{key:.80}\""
        ));
    }
    let (schemas, index) = &*META_SCHEMA;
    if let Err(error) = schemas.validate(&schema, *index) {
        let causes = std::iter::successors(Some(&error), |error| error.causes.first());
        let place = causes.last().map(|it| it.instance_location.to_string());
        return Err(format!(
            "its schema is not valid at {}",
            place.unwrap_or_default()
        ));
    }
    Ok((schema, note))
}

impl Flattening<'_> {
    /// Takes over the properties of `schema` and of its branches. Gives those that it always requires.
    fn add(&mut self, schema: &Value) -> Result<BTreeSet<String>, String> {
        self.branches += 1;
        if self.branches > MOST_BRANCHES {
            return Err(format!("its schema has more than {MOST_BRANCHES} branches"));
        }
        for (name, new) in schema["properties"].as_object().into_iter().flatten() {
            let old = self.properties.entry(name).or_insert_with(|| new.clone());
            if old != new {
                let is_choice = old.as_object().is_some_and(|it| it.keys().eq(["anyOf"]));
                let mut all = if is_choice {
                    items(&old["anyOf"]).to_vec()
                } else {
                    vec![old.take()]
                };
                all.extend((!all.contains(new)).then(|| new.clone()));
                *old = json!({"anyOf": all});
            }
        }
        let names = items(&schema["required"]).iter().filter_map(Value::as_str);
        let mut required: BTreeSet<_> = names.map(str::to_owned).collect();
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference
                .strip_prefix('#')
                .and_then(|it| self.root.pointer(it));
            required.extend(self.add(target.ok_or("its input is described elsewhere")?)?);
        }
        for branch in items(&schema["allOf"]) {
            required.extend(self.add(branch)?);
        }
        for choices in [&schema["anyOf"], &schema["oneOf"]] {
            let groups = items(choices).iter().map(|branch| self.add(branch));
            let groups: Vec<_> = groups.collect::<Result<_, _>>()?;
            let common = groups.iter().cloned().reduce(|all, group| &all & &group);
            if groups.iter().any(|group| Some(group) != common.as_ref()) {
                let groups: Vec<_> = groups
                    .iter()
                    .map(|group| json!(group).to_string())
                    .collect();
                self.note += &format!("\nIt needs the arguments {}.", groups.join(" or "));
            }
            required.extend(common.unwrap_or_default());
        }
        Ok(required)
    }
}
