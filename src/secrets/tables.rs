//! Files of nested tables. One that changes is written afresh, without its comments.

use toml::{Table, Value};
use yaml_rust2::{Yaml, YamlEmitter, YamlLoader};

use super::signs;
use super::values::Values;

const CARGO_REGISTRY: &str = "//crates.io";
const YARN_REGISTRY: &str = "//registry.yarnpkg.com";

fn has_a_telling_comment(text: &str) -> bool {
    let mut comments = text.lines().filter_map(|line| line.split_once('#'));
    comments.any(|(_, comment)| signs::may_hold_a_secret(comment))
}

pub fn mask_toml(text: &str, values: &mut Values<'_>) -> Option<String> {
    let real: Table = text.parse().ok()?;
    let mut masked = real.clone();
    mask_table(&mut masked, "", values);
    Some(match masked == real && !has_a_telling_comment(text) {
        true => text.to_owned(),
        false => masked.to_string(),
    })
}

fn mask_table(table: &mut Table, name: &str, values: &mut Values<'_>) {
    if name == "http" {
        table.remove("proxy");
    }
    let address = table.get("url").or(table.get("index"));
    let usual = (name == "registry").then_some(CARGO_REGISTRY);
    let registry = address.and_then(Value::as_str).or(usual).map(str::to_owned);
    for (key, value) in table.iter_mut() {
        if value.is_str() && signs::names_a_hash(key) && name != "pypi-token" {
            continue;
        }
        // Poetry has `[pypi-token]`, with a member for each repository.
        let is_secret = signs::names_a_secret(key) && !matches!(name, "alias" | "scopes")
            || signs::names_a_secret(name) && !signs::names_a_plain_thing(key) && key != "git"
            || name == "pypi-token";
        mask_member(value, key, is_secret, registry.as_deref(), values);
    }
}

fn mask_member(
    value: &mut Value,
    name: &str,
    is_secret: bool,
    registry: Option<&str>,
    values: &mut Values<'_>,
) {
    match value {
        Value::String(text) => *text = values.mask(is_secret, text, registry),
        Value::Table(table) => mask_table(table, name, values),
        Value::Array(items) => {
            for item in items {
                mask_member(item, name, is_secret, registry, values);
            }
        }
        _ => {}
    }
}

pub fn mask_yarn(text: &str, values: &mut Values<'_>) -> Option<String> {
    let real = match &YamlLoader::load_from_str(text).ok()?[..] {
        [] => Yaml::Hash(Default::default()),
        [settings @ Yaml::Hash(_)] => settings.clone(),
        _ => return None,
    };
    let mut masked = real.clone();
    mask_node(&mut masked, "", YARN_REGISTRY, values);
    if masked == real && !has_a_telling_comment(text) {
        return Some(text.to_owned());
    }
    let mut written = String::new();
    YamlEmitter::new(&mut written).dump(&masked).ok()?;
    Some(written + "\n")
}

fn mask_node(node: &mut Yaml, name: &str, registry: &str, values: &mut Values<'_>) {
    // A member of `npmRegistries` is named by its address.
    let named = Some(name).filter(|name| name.contains("//"));
    let address = node["npmRegistryServer"].as_str().or(named);
    let registry = &address.unwrap_or(registry).to_owned();
    let is_secret = signs::names_a_secret(name);
    match node {
        Yaml::Hash(members) => {
            members.retain(|key, _| !key.as_str().is_some_and(signs::names_a_proxy));
            for (key, member) in members.iter_mut() {
                mask_node(member, key.as_str().unwrap_or_default(), registry, values);
            }
        }
        Yaml::Array(items) => {
            for item in items {
                mask_node(item, name, registry, values);
            }
        }
        Yaml::String(_) if signs::names_a_hash(name) => {}
        // Yarn encodes `user:password` itself, and sends any other login as it is.
        Yaml::String(text) => {
            let login = text.split_once(':');
            *text = match login.filter(|_| name == "npmAuthIdent" && !text.starts_with('$')) {
                Some((user, password)) => {
                    let user = values.mask(signs::looks_random(user), user, Some(registry));
                    format!("{user}:{}", values.mask(true, password, Some(registry)))
                }
                None => values.mask(is_secret, text, Some(registry)),
            }
        }
        Yaml::Real(digits) if is_secret => {
            *node = Yaml::String(values.mask(true, digits, Some(registry)))
        }
        Yaml::Integer(number) if is_secret => {
            *node = Yaml::String(values.mask(true, &number.to_string(), Some(registry)))
        }
        _ => {}
    }
}
