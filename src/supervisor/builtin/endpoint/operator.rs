//! What the user or the administrator has set. A project has no say in where a key or a prompt goes.

use cordon_policy::Layer;
use cordon_settings::{Setting, Status};
use cordon_text::printable;

use crate::Context;
use crate::agent::operators;

/// Claude Code's variables that Cordon does not follow, by how they start, and what to do instead.
const UNFOLLOWED: [(&str, &str); 3] = [
    ("CLAUDE_CODE_CLIENT_CERT", "no client certificate is sent"),
    ("VERTEX_REGION_", "every model is asked in CLOUD_ML_REGION"),
    (
        "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION",
        "every model is asked in AWS_REGION",
    ),
];

/// The gateway takes these from the shell alone.
const ROOTS: [&str; 2] = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"];

/// A value that was read from a file often ends in a line break, which is left out.
pub fn variable(context: &Context, name: &str) -> Option<String> {
    filled(&operators(context, name)?.to_string_lossy())
}

/// The first of `names` that is set, with its name.
pub fn first_variable(context: &Context, names: &[&'static str]) -> Option<(&'static str, String)> {
    let mut names = names.iter();
    names.find_map(|&name| Some((name, variable(context, name)?)))
}

/// The variable as the managed layer sets it, which is then its value.
pub fn managed_variable(context: &Context, name: &str) -> Option<String> {
    let mut settings = context.settings.merged.written("env");
    let setting =
        settings.rfind(|it| it.layer() == Layer::Managed && it.member.as_deref() == Some(name))?;
    filled(&setting.node.to_string())
}

pub fn is_on(value: Option<String>) -> bool {
    value.is_some_and(|it| ["1", "true", "yes", "on"].contains(&it.to_lowercase().as_str()))
}

/// The values of `key` in any layer but a project's, lowest first, unless a lock forbids them.
pub fn settings<'a>(
    context: &'a Context,
    key: &str,
) -> impl DoubleEndedIterator<Item = &'a Setting> + use<'a> {
    let written = context.settings.merged.written(key);
    written.filter(|it| !is_projects(it) && matches!(it.status, Status::InForce | Status::Replaced))
}

/// The text that `key` has in the highest of those layers.
pub fn text(context: &Context, key: &str) -> anyhow::Result<Option<String>> {
    let Some(setting) = settings(context, key).next_back() else {
        return Ok(None);
    };
    let text = setting.node.text();
    let text = text.ok_or_else(|| setting.error(&setting.node, "it must be a string"))?;
    Ok(filled(text))
}

/// The strings in a setting that is one string or a list.
pub fn texts(setting: &Setting) -> Vec<String> {
    let nodes = setting.node.items().iter().chain([&setting.node]);
    nodes.filter_map(|node| filled(node.text()?)).collect()
}

/// What has been set and is not followed, for the user.
pub fn remarks(context: &Context) -> Vec<String> {
    let keys = ["apiKeyHelper", "awsCredentialExport", "modelOverrides"].into_iter();
    let written = keys.flat_map(|key| context.settings.merged.written(key));
    let ignored = written.filter(|it| is_projects(it)).map(|it| {
        let (origin, key) = (it.rule().origin, it.key.name);
        format!("{origin}: {key} is ignored: a project cannot set it, even when trusted")
    });
    let settings = context.settings.merged.written("env");
    let names = settings.filter_map(|it| it.member.as_deref());
    let names = names.chain(context.env.keys().filter_map(|name| name.to_str()));
    let unfollowed = names.filter_map(|name| {
        let (_, instead) = UNFOLLOWED.iter().find(|it| name.starts_with(it.0))?;
        Some(format!("{name} is ignored: {instead}"))
    });
    let is_unseen =
        |name: &&str| operators(context, name).is_some() && context.variable(name).is_none();
    let unseen = ROOTS.into_iter().filter(is_unseen).map(|name| {
        format!("{name} in the settings does not reach Cordon's own requests: export it")
    });
    let all = ignored.chain(unfollowed).chain(unseen);
    all.map(printable).collect()
}

fn is_projects(setting: &Setting) -> bool {
    matches!(setting.layer(), Layer::Project | Layer::Local)
}

fn filled(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// A variable that names a file. One that is relative starts where the session did.
pub fn path(context: &Context, name: &str) -> Option<std::path::PathBuf> {
    let text = variable(context, name)?;
    Some(match text.strip_prefix("~/") {
        Some(inside) => context.home.join(inside),
        None => context.cwd.join(text),
    })
}
