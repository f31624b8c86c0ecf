//! Which provider is used, and where it is.

use anyhow::{Context as _, bail, ensure};
use cordon_oauth::Store;
use cordon_policy::network::Host;
use cordon_policy::tools::host_and_port;
use cordon_policy::{Layer, Rule};
use cordon_protocol::models::Provider;
use cordon_settings::keys::models::PROVIDER;
use cordon_text::printable;
use hyper::Uri;

use super::operator::{self, first_variable, is_on, managed_variable, variable};
use super::{aws, google, login};
use crate::Context;
use crate::keys::opened;

const ANTHROPIC: &str = "https://api.anthropic.com";
const SWITCHES: [(&str, Provider); 2] = [
    ("CLAUDE_CODE_USE_BEDROCK", Provider::Bedrock),
    ("CLAUDE_CODE_USE_VERTEX", Provider::Vertex),
];
/// Claude Code's other providers. To pass over one would send the work where it was not meant to go.
const OTHER_SWITCHES: [&str; 3] = [
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
];

pub struct Address {
    pub provider: Provider,
    /// With no slash at its end.
    pub base: String,
    /// It is not the provider's own, but a gateway's or a local server's.
    pub is_custom: bool,
    /// At Bedrock and Vertex.
    pub(super) region: String,
    /// At Vertex.
    pub(super) project: String,
    pub(super) site: (Host, u16, Rule),
}

impl Address {
    pub fn new(context: &Context) -> anyhow::Result<Self> {
        let provider = choose(context)?;
        let (region, project) = match provider {
            Provider::Anthropic | Provider::OpenAi => Default::default(),
            Provider::Bedrock => (aws::region(context)?, String::new()),
            Provider::Vertex => (google::region(context)?, google::project(context)?),
        };
        // It becomes part of a host's name.
        ensure!(
            (region.bytes()).all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'),
            "\"{}\" is not a region's name",
            printable(&region)
        );
        let usual = usual_base(provider, &region);
        let names = base_variables(provider);
        let (name, base) = first_variable(context, names).unwrap_or((names[0], usual.clone()));
        let base = base.trim_end_matches('/').to_owned();
        let is_url = base.parse::<Uri>().is_ok_and(|url| {
            matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none()
        });
        let site = host_and_port(&base).filter(|_| is_url);
        let (host, port) =
            site.with_context(|| format!("{name} must be a URL, such as {usual}"))?;
        let is_custom = !base.eq_ignore_ascii_case(&usual);
        check_allowed(context, provider, is_custom.then_some(name))?;
        let rule = Rule::built_in("the agent's model endpoint", &host.authority(port));
        let site = (host, port, rule);
        opened(context, &site, "the model endpoint")?;
        Ok(Self {
            provider,
            base,
            is_custom,
            region,
            project,
            site,
        })
    }

    pub fn speaks_messages(&self) -> bool {
        self.provider != Provider::OpenAi
    }

    /// The scheme, host and port, to which a stored credential is bound.
    pub fn origin(&self) -> String {
        let scheme = self.base.split(':').next().unwrap_or_default();
        let (host, port, _) = &self.site;
        format!("{}://{}", scheme.to_lowercase(), host.authority(*port))
    }
}

/// The administrator's choice comes first, then the flag's, the variables' and the user's.
fn choose(context: &Context) -> anyhow::Result<Provider> {
    let named = |lowest: Layer| {
        let setting = context.settings.merged.value(PROVIDER);
        let setting = setting.filter(|it| it.layer() >= lowest)?;
        let mut all = Provider::ALL.into_iter();
        all.find(|provider| provider.name() == setting.text())
    };
    let switched = |read: fn(&Context, &str) -> Option<String>| -> anyhow::Result<_> {
        if let Some(name) = OTHER_SWITCHES.iter().find(|it| is_on(read(context, it))) {
            bail!(
                "{name} is set, and Cordon does not offer that provider: choose one with --provider"
            );
        }
        let mut on = SWITCHES.iter().filter(|it| is_on(read(context, it.0)));
        match (on.next(), on.next()) {
            (Some(one), Some(other)) => bail!("set only one of {} and {}", one.0, other.0),
            (one, _) => Ok(one.map(|it| it.1)),
        }
    };
    if let Some(provider) = named(Layer::Managed) {
        return Ok(provider);
    }
    if let Some(provider) = switched(managed_variable)? {
        let (name, flag) = (provider.name(), named(Layer::Flag));
        ensure!(
            flag.is_none_or(|flag| flag == provider),
            "the managed settings choose the provider {name}: leave out --provider"
        );
        return Ok(provider);
    }
    if let Some(provider) = named(Layer::Flag) {
        return Ok(provider);
    }
    Ok(match switched(variable)?.or_else(|| named(Layer::User)) {
        Some(provider) => provider,
        None if variable(context, "OPENAI_BASE_URL").is_some() && !has_anthropic(context) => {
            Provider::OpenAi
        }
        None => Provider::Anthropic,
    })
}

fn has_anthropic(context: &Context) -> bool {
    let names = [
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_BASE_URL",
    ];
    let name = login::name(&format!("{ANTHROPIC}:443"));
    let stored = || Store::new(&context.state_dir).get::<login::Stored>(&name);
    first_variable(context, &names).is_some()
        || operator::settings(context, "apiKeyHelper").next().is_some()
        || !matches!(stored(), Ok(None))
}

fn base_variables(provider: Provider) -> &'static [&'static str] {
    match provider {
        Provider::Anthropic => &["ANTHROPIC_BASE_URL"],
        Provider::OpenAi => &["OPENAI_BASE_URL"],
        Provider::Bedrock => &[
            "ANTHROPIC_BEDROCK_BASE_URL",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        ],
        Provider::Vertex => &["ANTHROPIC_VERTEX_BASE_URL"],
    }
}

fn usual_base(provider: Provider, region: &str) -> String {
    match (provider, region) {
        (Provider::Anthropic, _) => ANTHROPIC.to_owned(),
        (Provider::OpenAi, _) => "https://api.openai.com/v1".to_owned(),
        (Provider::Bedrock, _) => format!("https://bedrock-runtime.{region}.amazonaws.com"),
        (Provider::Vertex, "global") => "https://aiplatform.googleapis.com/v1".to_owned(),
        (Provider::Vertex, "us" | "eu") => {
            format!("https://aiplatform.{region}.rep.googleapis.com/v1")
        }
        (Provider::Vertex, _) => format!("https://{region}-aiplatform.googleapis.com/v1"),
    }
}

/// `custom` is the variable that names an address other than the provider's own.
fn check_allowed(
    context: &Context,
    provider: Provider,
    custom: Option<&str>,
) -> anyhow::Result<()> {
    let needed = custom.map_or(provider.name(), |_| "customEndpoint");
    for setting in context.settings.merged.list("allowedProviders") {
        let origin = printable(setting.rule().origin.to_string());
        ensure!(
            operator::texts(setting).iter().any(|name| name == needed),
            "{origin}: allowedProviders lacks \"{needed}\": choose a provider that it has, with --provider"
        );
        if let Some(name) = custom.filter(|name| managed_variable(context, name).is_none()) {
            bail!("{origin}: under allowedProviders only the managed layer may set {name}");
        }
    }
    Ok(())
}
