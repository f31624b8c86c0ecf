//! Finds AWS's region and keys, as its own tools do. A machine's metadata service is never asked.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context as _, bail};
use cordon_text::printable;
use jiff::Timestamp;
use serde_json::Value;

use super::credential::{Lease, Proof};
use super::operator::{self, first_variable, variable};
use super::{helper, read_if_present};
use crate::Context;

/// AWS's command line, for the profiles that need a login or a role.
const EXPORT: &str =
    "AWS_EC2_METADATA_DISABLED=true aws configure export-credentials --format process";
/// How long keys that name no end are used, in seconds.
const USUAL_LIFE: i64 = 3600;

#[derive(Clone)]
pub struct Keys {
    pub id: String,
    pub secret: String,
    pub session: Option<String>,
}

pub enum Source {
    Variables(Keys),
    /// It is read again when its keys are refused, since tools write short-lived ones there.
    File(String, PathBuf),
    /// With its name.
    Command(&'static str, String),
}

type Profile = BTreeMap<String, String>;

pub fn region(context: &Context) -> anyhow::Result<String> {
    if let Some((_, region)) = first_variable(context, &["AWS_REGION", "AWS_DEFAULT_REGION"]) {
        return Ok(region.to_lowercase());
    }
    for file in files(context) {
        if let Some(region) = profile(&file, &profile_name(context))?.remove("region") {
            return Ok(region.to_lowercase());
        }
    }
    bail!("Bedrock needs a region: run `export AWS_REGION=…`")
}

/// The first word of the inference profiles that serve `region`.
pub fn geography(region: &str) -> &'static str {
    match region.split('-').collect::<Vec<_>>()[..] {
        ["us", "gov", ..] => "us-gov",
        ["us", ..] => "us",
        ["eu", ..] => "eu",
        ["ap", ..] => "apac",
        _ => "global",
    }
}

impl Source {
    /// With its name for a person.
    pub fn find(context: &Context) -> anyhow::Result<(String, Self)> {
        let command = |name: &'static str, script| Ok((name.into(), Self::Command(name, script)));
        if let Some(script) = operator::text(context, "awsCredentialExport")? {
            return command("awsCredentialExport", script);
        }
        if let Some(keys) = Keys::read(|name| variable(context, &name.to_uppercase())) {
            return Ok(("AWS_ACCESS_KEY_ID".to_owned(), Self::Variables(keys)));
        }
        let (name, files) = (profile_name(context), files(context));
        let profiles = [profile(&files[0], &name)?, profile(&files[1], &name)?];
        let value = |key: &str| profiles.iter().find_map(|it| it.get(key).cloned());
        let indirect = ["role_arn", "sso_session", "sso_start_url", "login_session"];
        if indirect.iter().any(|key| value(key).is_some())
            || variable(context, "AWS_WEB_IDENTITY_TOKEN_FILE").is_some()
        {
            return command("`aws configure export-credentials`", EXPORT.to_owned());
        }
        let has_keys = |profile: &Profile| Keys::read(|key| profile.get(key).cloned()).is_some();
        if let Some(index) = profiles.iter().position(has_keys) {
            let shown = printable(format!("the profile {name} in {}", files[index].display()));
            return Ok((shown, Self::File(name, files[index].clone())));
        }
        match value("credential_process") {
            Some(script) => command("credential_process", script),
            None => bail!(
                "there are no AWS credentials in the variables or the profile \"{}\": set AWS_PROFILE, AWS_BEARER_TOKEN_BEDROCK or awsCredentialExport",
                printable(name)
            ),
        }
    }

    pub fn lease(&self, context: &Context) -> anyhow::Result<Lease> {
        let (keys, end) = match self {
            Self::Variables(keys) => (keys.clone(), None),
            Self::File(name, file) => {
                let profile = profile(file, name)?;
                let keys = Keys::read(|key| profile.get(key).cloned());
                (keys.context("the AWS profile has lost its keys")?, None)
            }
            Self::Command(name, script) => {
                let printed = helper::run(context, name, script)?;
                let exported = exported(&printed).with_context(|| {
                    format!("{name} must print JSON with AccessKeyId and SecretAccessKey")
                })?;
                (exported.0, Some(exported.1))
            }
        };
        Ok(Lease::until(Proof::Aws(keys), end))
    }
}

impl Keys {
    fn read(value: impl Fn(&str) -> Option<String>) -> Option<Self> {
        Some(Self {
            id: value("aws_access_key_id")?,
            secret: value("aws_secret_access_key")?,
            session: value("aws_session_token").filter(|token| !token.is_empty()),
        })
    }
}

/// The keys and their end, in the form of `credential_process` or of STS.
fn exported(printed: &str) -> Option<(Keys, i64)> {
    let json: Value = serde_json::from_str(printed).ok()?;
    let json = json.get("Credentials").unwrap_or(&json);
    let text = |name: &str| json[name].as_str().map(str::to_owned);
    let keys = Keys {
        id: text("AccessKeyId")?,
        secret: text("SecretAccessKey")?,
        session: text("SessionToken").filter(|token| !token.is_empty()),
    };
    let end = text("Expiration").and_then(|end| end.parse().ok());
    let usual = Timestamp::now().as_second() + USUAL_LIFE;
    Some((keys, end.map_or(usual, Timestamp::as_second)))
}

fn profile_name(context: &Context) -> String {
    variable(context, "AWS_PROFILE").unwrap_or_else(|| "default".to_owned())
}

/// The first beats the second.
fn files(context: &Context) -> [PathBuf; 2] {
    let names = [
        ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
        ("AWS_CONFIG_FILE", ".aws/config"),
    ];
    names.map(|(name, usual)| operator::path(context, name).unwrap_or(context.home.join(usual)))
}

/// The section `[NAME]` or `[profile NAME]`.
fn profile(file: &std::path::Path, name: &str) -> anyhow::Result<Profile> {
    let bytes = read_if_present(file)?.unwrap_or_default();
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let (mut profile, mut is_inside) = (Profile::new(), false);
    for line in text.split(['\r', '\n']).map(str::trim) {
        if let Some((section, _)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
            let section = section.trim();
            let section = section.strip_prefix("profile ").unwrap_or(section);
            is_inside = section.trim().trim_matches('"') == name;
        } else if let Some((key, value)) = line.split_once('=').filter(|_| is_inside) {
            let key = key.trim().to_lowercase();
            // Of the values that are read, only a command can hold a space.
            let value = match key.as_str() {
                "credential_process" => value.trim(),
                _ => value.split_whitespace().next().unwrap_or_default(),
            };
            profile.insert(key, value.to_owned());
        }
    }
    Ok(profile)
}
