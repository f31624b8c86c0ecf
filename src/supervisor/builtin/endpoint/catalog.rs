//! Makes the session's catalog from `models.toml`, the settings and the variables.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context as _, bail, ensure};
use cordon_policy::{Layer, Standing};
use cordon_protocol::agent::Options;
use cordon_protocol::models::{
    Catalog, EFFORTS, FAMILIES, Model, Override, Provider, Restrictions,
};
use cordon_settings::Setting;
use cordon_text::printable;
use serde::Deserialize;
use serde_json::json;

use super::operator::{self, first_variable, managed_variable, texts, variable};
use crate::Context;

/// The smallest window and reply in which anything can be done, in tokens.
const SMALLEST: (u32, u32) = (1024, 16);

static BUILT_IN: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("models.toml")).expect("models.toml is tested"));

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Table {
    aliases: BTreeMap<String, String>,
    cloud_aliases: BTreeMap<String, String>,
    models: BTreeMap<String, Model>,
}

pub fn read(context: &Context, provider: Provider) -> anyhow::Result<Catalog> {
    let merged = &context.settings.merged;
    let word = |key| Some(merged.value(key)?.text().to_owned());
    let mut catalog = Catalog {
        provider,
        aliases: usual_aliases(provider),
        restrictions: restrictions(context, provider),
        locked_effort: word("lockedEffortLevel"),
        ..Catalog::default()
    };
    // Each layer may lower it.
    let caps = merged.written("maxEffortLevel").map(Setting::text);
    let cap = caps.min_by_key(|cap| EFFORTS.iter().position(|level| level == cap));
    catalog.max_effort = cap.map(str::to_owned);
    if provider != Provider::OpenAi {
        catalog.models.clone_from(&BUILT_IN.models);
    }
    for setting in merged.list("cordon.models") {
        let name = setting.member.as_deref().unwrap_or_default();
        let name = name.trim().to_ascii_lowercase();
        let model = extended(catalog.find(&name), setting)?;
        catalog.models.insert(name, model);
    }
    for setting in merged.list("cordon.modelAliases") {
        let name = setting.member.as_deref().unwrap_or_default();
        let target = catalog.resolve(setting.text());
        catalog.aliases.insert(name.trim().to_lowercase(), target);
    }
    for family in FAMILIES
        .into_iter()
        .filter(|_| provider != Provider::OpenAi)
    {
        let older = || variable(context, "ANTHROPIC_SMALL_FAST_MODEL");
        let target = variable(context, &alias_variable(family));
        let target = target.or_else(|| older().filter(|_| family == "haiku"));
        catalog.aliases.extend(target.map(|it| (family.into(), it)));
    }
    for setting in operator::settings(context, "modelOverrides") {
        for member in setting.node.members() {
            let id = member
                .node
                .text()
                .map(str::trim)
                .filter(|id| !id.is_empty());
            let id = id.ok_or_else(|| setting.error(&member.node, "it must be a model's name"))?;
            let entry = Override {
                id: id.to_owned(),
                is_managed: setting.layer() == Layer::Managed,
            };
            catalog.overrides.insert(member.name.to_lowercase(), entry);
        }
    }
    step_down(&mut catalog);
    Ok(catalog)
}

fn usual_aliases(provider: Provider) -> BTreeMap<String, String> {
    let mut aliases = BUILT_IN.aliases.clone();
    match provider {
        Provider::Anthropic => {}
        Provider::OpenAi => aliases.clear(),
        Provider::Bedrock | Provider::Vertex => aliases.extend(BUILT_IN.cloud_aliases.clone()),
    }
    aliases
}

fn alias_variable(family: &str) -> String {
    format!("ANTHROPIC_DEFAULT_{}_MODEL", family.to_uppercase())
}

/// A model as `setting` changes it.
fn extended(known: Option<&Model>, setting: &Setting) -> anyhow::Result<Model> {
    let name = setting.member.as_deref().unwrap_or_default();
    let error = |why: &str| setting.error(&setting.node, format!("{name}: {why}"));
    // These would change which model is sent without the lists' being asked.
    if ["bedrock", "vertex"]
        .iter()
        .any(|it| setting.node.get(it).is_some())
    {
        bail!(error(
            "give a provider's name for a model in modelOverrides"
        ));
    }
    let mut row = json!(known.cloned().unwrap_or_default());
    for member in setting.node.members() {
        row[&member.name] = member.node.to_json();
    }
    let model = Model::deserialize(row).map_err(|why| error(&why.to_string()))?;
    let prices = model.price.iter().chain(&model.long_price);
    let mut rates = prices.flat_map(|it| {
        [
            Some(it.input),
            Some(it.output),
            it.cache_read,
            it.cache_write,
        ]
    });
    let mut efforts = model.efforts.iter().flatten();
    let (window, output) = SMALLEST;
    if rates.any(|rate| rate.is_some_and(|rate| rate < 0.0)) {
        bail!(error("a price cannot be negative"));
    } else if !efforts.all(|level| EFFORTS.contains(&level.as_str())) {
        bail!(error(&format!("efforts are {}", EFFORTS.join(", "))));
    } else if model.window.is_some_and(|it| it < window) {
        bail!(error(&format!("window must be at least {window}")));
    } else if model.max_output.is_some_and(|it| it < output) {
        bail!(error(&format!("maxOutput must be at least {output}")));
    }
    Ok(model)
}

/// The lists as they stand now. They are read again for each request, so a reload binds at once.
pub fn restrictions(context: &Context, provider: Provider) -> Restrictions {
    let merged = &context.settings.merged;
    let lists: Vec<_> = merged.list("availableModels").collect();
    let (managed, others): (Vec<_>, Vec<_>) =
        lists.iter().partition(|it| it.layer() == Layer::Managed);
    // The lower layers' lists add up, but one that is not trusted can only take away.
    let (untrusted, trusted) = others
        .into_iter()
        .partition(|it: &&Setting| it.source.standing == Standing::Untrusted);
    let groups: Vec<Vec<&Setting>> = match managed.is_empty() {
        true => vec![trusted, untrusted],
        false => managed.into_iter().map(|list| vec![list]).collect(),
    };
    // A family also stands for the model that the administrator has made its alias.
    let entries = |mut entries: Vec<String>| {
        let named = entries.iter().map(|entry| alias_variable(entry));
        let pinned = named.filter_map(|name| managed_variable(context, &name));
        entries.extend(pinned.collect::<Vec<_>>());
        entries
    };
    let available = groups.into_iter().filter_map(|group| {
        let rule = group.last()?.rule();
        let mut listed: Vec<_> = group.into_iter().flat_map(texts).collect();
        if listed.is_empty() {
            let pinned = managed_variable(context, &alias_variable("sonnet"));
            listed.extend(pinned.or(usual_aliases(provider).remove("sonnet")));
        }
        Some((entries(listed), rule))
    });
    let denied = merged.list("deniedModels").flat_map(|setting| {
        let entries = entries(texts(setting)).into_iter();
        entries.map(|entry| (entry, setting.rule()))
    });
    let matching = merged.value("availableModelsMatch");
    Restrictions {
        available: available.collect(),
        is_exact: matching.is_some_and(|it| it.text() == "exact"),
        denied: denied.collect(),
    }
}

/// An alias whose model is ruled out takes the newest of its family that is not, and the default
/// any model at all.
fn step_down(catalog: &mut Catalog) {
    for family in FAMILIES {
        let target = catalog.aliases.get(family);
        if target.is_some_and(|target| catalog.check(target).is_err()) {
            let mut others = catalog.models.keys().rev();
            let other = others.find(|name| name.contains(family) && catalog.check(name).is_ok());
            let other = other.map(|name| (family.to_owned(), name.clone()));
            catalog.aliases.extend(other);
        }
    }
    let chosen = catalog.aliases.get("default");
    if chosen.is_none_or(|chosen| catalog.check(chosen).is_err()) {
        let first = catalog.allowed().first().map(|name| catalog.resolve(name));
        let first = first.or_else(|| catalog.aliases.get("sonnet").cloned());
        let first = first.map(|name| ("default".to_owned(), name));
        catalog.aliases.extend(first);
    }
}

/// Fills in from the variables and the settings what no flag has chosen.
pub fn complete_options(
    context: &Context,
    catalog: &Catalog,
    options: &mut Options,
) -> anyhow::Result<()> {
    let merged = &context.settings.merged;
    let words = |key| Some(texts(merged.value(key)?).join(",")).filter(|it| !it.is_empty());
    let is_open_ai = catalog.provider == Provider::OpenAi;
    let name = match is_open_ai {
        true => "OPENAI_MODEL",
        false => "ANTHROPIC_MODEL",
    };
    let model = options.model.take().or_else(|| variable(context, name));
    if let Some((model, lock)) = model.as_ref().zip(merged.locks.on("model")) {
        let locked = words("model").unwrap_or_else(|| "default".to_owned());
        ensure!(
            catalog.resolve(model) == catalog.resolve(&locked),
            "the model is locked by {}: leave out --model and {name}",
            printable(format!("{lock} ({})", lock.origin))
        );
    }
    options.model = model.or_else(|| words("model"));
    options.model.take_if(|name| name == "default");
    let model = catalog.resolve(options.model.as_deref().unwrap_or("default"));
    ensure!(
        !is_open_ai || model != "default" && !FAMILIES.contains(&model.as_str()),
        "the provider openai has no model \"{model}\": name one with --model or OPENAI_MODEL"
    );
    let fallback = options.fallback_model.take();
    options.fallback_model = fallback.or_else(|| words("fallbackModel"));

    let effort = options.effort.take();
    let effort = effort.or_else(|| variable(context, "CLAUDE_CODE_EFFORT_LEVEL"));
    let effort = effort.or_else(|| words("effortLevel"));
    options.effort = effort.map(|level| level.to_lowercase());
    options.effort.take_if(|level| level == "auto");
    let effort = options.effort.as_deref().unwrap_or(EFFORTS[0]);
    ensure!(
        EFFORTS.contains(&effort),
        "effortLevel or CLAUDE_CODE_EFFORT_LEVEL is \"{}\": give one of {}",
        printable(effort),
        EFFORTS.join(", ")
    );
    let thinks = merged.value("alwaysThinkingEnabled");
    if options.thinking.is_none() && options.max_thinking_tokens.is_none() {
        if let Some((name, tokens)) = first_variable(context, &["MAX_THINKING_TOKENS"]) {
            let tokens = tokens.parse().ok();
            options.max_thinking_tokens =
                Some(tokens.with_context(|| format!("{name} must be a whole number"))?);
        } else if thinks.is_some_and(|it| it.node.flag() == Some(false)) {
            options.thinking = Some("disabled".to_owned());
        }
    }
    Ok(())
}
