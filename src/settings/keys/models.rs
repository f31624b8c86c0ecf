//! The keys for the built-in agent's provider, login and models.
//!
//! Those of Claude Code take any value here, since other commands have no use for them. The agent
//! checks each when it starts.

use crate::key::Power::{Loosens, Tightens};
use crate::key::Scope::{ManagedOnly, Personal};
use crate::key::Shape::{Any, Choice, Either, Map, Set, Table, Text};
use crate::key::{Key, Shape};

pub const PROVIDER: &str = "cordon.provider";
pub const ISSUER: &str = "cordon.login.issuer";
pub const CLIENT_ID: &str = "cordon.login.clientId";

/// The laxest first.
const EFFORTS: Shape = Choice(&["max", "xhigh", "high", "medium", "low"]);

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    Key::new(PROVIDER, Choice(&["anthropic", "openai", "bedrock", "vertex"]), Loosens, "The API that the built-in agent speaks.").scope(Personal),
    Key::new("allowedProviders", Set(&Text), Tightens, "The only providers that the built-in agent may use.").scope(ManagedOnly),
    Key::new("apiKeyHelper", Any, Loosens, "A command that prints the model's key. A project's is never run."),
    Key::new("awsCredentialExport", Any, Loosens, "A command that prints AWS credentials as JSON. A project's is never run."),

    Key::new(ISSUER, Text, Loosens, "The OpenID Connect server at which `cordon auth login` signs in.").scope(Personal),
    Key::new(CLIENT_ID, Text, Loosens, "Cordon's client id at that server.").scope(Personal),
    Key::new("cordon.login.scopes", Text, Loosens, "The scopes to ask for, parted by spaces.").scope(Personal),
    Key::new("cordon.login.audience", Text, Loosens, "The audience to ask for, where the server needs one.").scope(Personal),
    Key::new("cordon.login.callbackPort", Shape::PORT, Loosens, "The loopback port that the browser is sent back to, where the server needs a fixed one.").scope(Personal),
    Key::new("cordon.login.organizationClaim", Text, Tightens, "The ID token's claim that names the organisation. org_id by default.").scope(ManagedOnly),
    Key::new("forceLoginOrgUUID", Either(&[Text, Set(&Text)]), Tightens, "The built-in agent works only with a login to one of these organisations.").scope(ManagedOnly),
    Key::new("forceLoginMethod", Text, Tightens, "With gateway, the built-in agent works only with a login. Any other value stops it.").scope(ManagedOnly),

    Key::new("model", Shape::String, Loosens, "The built-in agent's model."),
    Key::new("fallbackModel", Any, Loosens, "The models that take over, in this order, while the first is not available."),
    Key::new("cordon.models", Map(&Table), Loosens, "Models' windows, prices and forms of thinking, by name.").scope(Personal),
    Key::new("cordon.modelAliases", Map(&Text), Loosens, "Other names for models.").scope(Personal),
    Key::new("modelOverrides", Any, Loosens, "What the provider is sent in place of each model's name. A project's is ignored."),
    Key::new("availableModels", Set(&Text), Tightens, "The only models that may be used."),
    Key::new("availableModelsMatch", Choice(&["prefix", "exact"]), Tightens, "With exact, an entry of availableModels allows no later version.").scope(ManagedOnly),
    Key::new("deniedModels", Shape::TEXTS, Tightens, "Models that may not be used."),

    Key::new("alwaysThinkingEnabled", Any, Loosens, "If false, the model does not think unless --thinking says so."),
    Key::new("effortLevel", Any, Loosens, "How hard the model works, unless --effort says so."),
    Key::new("maxEffortLevel", EFFORTS, Tightens, "The highest effort that is asked for."),
    Key::new("lockedEffortLevel", EFFORTS, Tightens, "The effort that is asked for, whatever the user chooses.").scope(ManagedOnly),
];
